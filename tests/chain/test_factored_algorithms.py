"""Algorithms that exploit the structure of mechanisms agree with those on the full chain."""

import numpy as np
import pytest
from support.systems import build_reference_matrix, make_boolean_network, make_random_mechanisms

import markovdce as md
from markovdce._chain import response
from markovdce._chain.operators import deterministic_map

FLOWS = ["transfer_entropy", "ay_polani_flow", "liang_kleeman_flow", "frozen_source_flow"]


@pytest.mark.parametrize("seed", range(4))
def test_decision_diagram_matches_matrix_product(seed):
    rng, sizes = np.random.default_rng(seed), {"a": 2, "b": 3, "c": 1, "d": 4, "e": 2}
    mechanisms = make_random_mechanisms(rng, sizes, few_rows=True)
    mapping = deterministic_map.DeterministicMap(md.MarkovChain.from_mechanisms(sizes, mechanisms).rules)
    image, image_index = np.unique(mapping.image_index, return_inverse=True)
    distribution = rng.dirichlet(np.ones(len(image_index)))
    actual = deterministic_map.DecisionDiagram(mapping.channels, image, image_index).push_forward(
        np.bincount(image_index, distribution)
    )
    np.testing.assert_allclose(
        actual, np.bincount(image_index, distribution @ build_reference_matrix(sizes, mechanisms)), rtol=1e-13
    )


def test_effects_by_bisection_match_single_effects(monkeypatch):
    monkeypatch.setattr(response, "_BISECTION_MIN_STATES", 1)
    chain = md.MarkovChain.from_mechanisms(*make_boolean_network(11, 0.05))
    for row in md.effects(chain, target=["n0", "n7"]).itertuples():
        single_effect = md.transfer_entropy(chain, source=row.source, target=row.target)
        assert row.value == pytest.approx(single_effect.value, abs=1e-11)


@pytest.mark.parametrize("seed", range(6))
def test_restrict_to_ancestors_preserves_effects(seed):
    variables, mechanisms = make_boolean_network(8, 0.05, seed, inputs=2)
    mechanisms["n5"] = (["n6", "n7"], np.eye(2)[[[0, 0], [0, 1]]])  # constant once n6 is set to 0
    chain = md.MarkovChain.from_mechanisms(variables, mechanisms).do({"n6": 0})
    full_chain = md.MarkovChain(chain.matrix, variables)
    for initial in (None, "uniform"):
        actual, expected = (
            md.effects(system, FLOWS, [1, 3], source="n1", target="n0", initial=initial).value
            for system in (chain, full_chain)
        )
        np.testing.assert_allclose(actual, expected, atol=1e-10)


def test_do_removes_ancestors_behind_constant_gate():
    variables, mechanisms = make_boolean_network(200, 0.01)
    flip = np.array([[0.9, 0.1], [0.1, 0.9]])
    variables |= {"gate": 2, "x": 2, "y": 2}
    mechanisms |= {
        "gate": ([], [0.5, 0.5]),
        "y": ([], [0.5, 0.5]),
        "x": (["gate", "n0", "y"], flip[[[[0, 1], [0, 1]], [[0, 0], [1, 1]]]]),
    }
    chain = md.MarkovChain.from_mechanisms(variables, mechanisms)
    with pytest.raises(md.TooLarge):
        md.transfer_entropy(chain, source="y", target="x", method="exact")
    effect = md.transfer_entropy(chain.do({"gate": 0}), source="y", target="x", base=2)
    assert effect.value == pytest.approx(1 + 0.9 * np.log2(0.9) + 0.1 * np.log2(0.1))
