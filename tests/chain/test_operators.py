"""Every representation of a transition operator agrees with the explicit matrix."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm
from support.systems import KINDS, build_reference_matrix, make_random_mechanisms, make_random_system

import markovdce as md
from markovdce._chain.operators.contraction import Contraction
from markovdce._chain.operators.deterministic_map import DeterministicMap

SIZES = {"a": 2, "b": 3, "c": 1, "d": 4, "e": 2}
seeds = st.integers(0, 2**32)


@given(seeds, st.sampled_from([(), (3,)]), st.sampled_from([Contraction, DeterministicMap]), st.booleans())
def test_factored_products_match_matrix(seed, columns, implementation, few_rows):
    rng = np.random.default_rng(seed)
    mechanisms = make_random_mechanisms(rng, SIZES, few_rows)
    chain, matrix = md.MarkovChain.from_mechanisms(SIZES, mechanisms), build_reference_matrix(SIZES, mechanisms)
    block = rng.random((48, *columns))
    np.testing.assert_allclose(chain.matrix.toarray(), matrix, rtol=1e-13)
    np.testing.assert_allclose(implementation(chain.rules).push_forward(block), matrix.T @ block, rtol=1e-13)
    np.testing.assert_allclose(implementation(chain.rules).pull_back(block), matrix @ block, rtol=1e-13)


def test_contraction_supports_instantaneous_parents():
    rng = np.random.default_rng(0)
    parents = {
        "a": [("d", 0), "a"],
        "b": [("a", 0), ("d", 0)],
        "c": [],
        "d": ["b", "d"],
        "e": [("b", 0), "a"],
    }
    mechanisms = make_random_mechanisms(rng, SIZES, parents=parents)
    chain, matrix = md.MarkovChain.from_mechanisms(SIZES, mechanisms), build_reference_matrix(SIZES, mechanisms)
    block = rng.random((48, 2))
    np.testing.assert_allclose(chain.matrix.toarray(), matrix, rtol=1e-13)
    np.testing.assert_allclose(Contraction(chain.rules).push_forward(block), matrix.T @ block, rtol=1e-13)
    np.testing.assert_allclose(Contraction(chain.rules).pull_back(block), matrix @ block, rtol=1e-13)
    values = [
        md.effects(system, ["causation_entropy"], [1, 2]).value for system in (chain, md.MarkovChain(matrix, SIZES))
    ]
    np.testing.assert_allclose(*values, atol=1e-13)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("time", [0, 1, 7, 1000])
def test_propagate_matches_matrix_power_or_exponential(kind, time):
    system = make_random_system(kind, time, SIZES)
    start = np.random.default_rng(0).dirichlet(np.ones(48))
    step = expm(system.matrix * time) if system.continuous else np.linalg.matrix_power(system.matrix, time)
    distribution = system.chain.propagate(system.chain.distribution(start.reshape(*SIZES.values())), time)
    np.testing.assert_allclose(distribution.to_numpy().ravel(), start @ step, rtol=1e-10)


def test_propagate_is_accurate_on_stiff_chains_at_long_horizons():
    slow, fast = 1e-12, 1e3
    generator = [[-fast, fast, 0], [fast, -fast - slow, slow], [0, 0, 0]]
    distribution = md.MarkovChain.from_generator(generator).propagate({"state": 0}, 2e12)
    assert distribution.prob({"state": 2}) == pytest.approx(1 - np.exp(-1), rel=1e-10)
    distribution = md.MarkovChain([[1 - slow, slow], [0, 1]]).propagate({"state": 0}, 10**12)
    assert distribution.prob({"state": 1}) == pytest.approx(1 - np.exp(-1), rel=1e-10)
