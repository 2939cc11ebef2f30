"""Tests of do, with_equations, cut and the variance effect on all three representations of a chain."""

import numpy as np
import pytest
from support.systems import build_reference_matrix, make_boolean_network, make_random_mechanisms, make_random_system

import markovdce as md

SIZES = {"x": 3, "y": 2, "z": 3}
ALL_PARENTS = dict.fromkeys(SIZES, ("z", "y", "x"))


def make_equivalent_chains(continuous):
    """Return random mechanisms, and their chain in each representation."""
    mechanisms = make_random_mechanisms(np.random.default_rng(1), SIZES, parents=ALL_PARENTS)
    matrix, order = build_reference_matrix(SIZES, mechanisms, continuous), np.random.default_rng(0).permutation(18)
    constructor = md.MarkovChain.from_generator if continuous else md.MarkovChain
    factored = md.MarkovChain.from_mechanisms(SIZES, mechanisms, update="asynchronous" if continuous else "synchronous")
    return mechanisms, [
        factored,
        constructor(matrix, SIZES),
        constructor(matrix[np.ix_(order, order)], SIZES, states=order),
    ]


def assert_has_mechanisms(chain, mechanisms):
    order = np.arange(18) if chain.states is None else np.ravel_multi_index(chain.states.T, (3, 2, 3))
    expected = build_reference_matrix(SIZES, mechanisms, chain.continuous)[np.ix_(order, order)]
    np.testing.assert_allclose((chain.generator if chain.continuous else chain.matrix).toarray(), expected, atol=1e-13)


@pytest.mark.parametrize("continuous", [False, True])
def test_do_and_with_equations_replace_mechanisms(continuous):
    mechanisms, chains = make_equivalent_chains(continuous)
    new = {"x": (["y"], [[0.2, 0.3, 0.5], [1, 0, 0]])}
    for chain in chains:
        assert_has_mechanisms(chain.with_equations(new), mechanisms | new)
        intervened = chain.do({"y": 1, "z": {0: 0.25, 2: 0.75}})
        assert_has_mechanisms(intervened, mechanisms | {"y": ([], [0, 1]), "z": ([], [0.25, 0, 0.75])})
        assert intervened.stationary().prob({"y": 1, "z": 2}) == pytest.approx(0.75)
        assert_has_mechanisms(
            chain.do({"z": chain.stationary()}),
            mechanisms | {"z": ([], chain.stationary().marginal("z").to_numpy())},
        )
        assert_has_mechanisms(chain, mechanisms)


@pytest.mark.parametrize("continuous", [False, True])
def test_cut_averages_tables_over_source_marginal(continuous):
    mechanisms, chains = make_equivalent_chains(continuous)
    marginal = chains[0].stationary().marginal("y").to_numpy()
    cut = {name: (["z", "x"], np.einsum("zyxn,y->zxn", mechanisms[name][1], marginal)) for name in "xz"}
    for chain in chains:
        assert_has_mechanisms(md.cut(chain, source="y", target=["x", "z"]), mechanisms | cut)
        decoupled = md.cut(chain, source="y", target="x")
        assert_has_mechanisms(decoupled, mechanisms | {"x": cut["x"]})
        assert md.causation_entropy(decoupled, source="y", target="x").value < 1e-25
        ratio = chain.stationary().variance("x") / decoupled.stationary().variance("x")
        assert md.variance_effect(chain, source="y", target="x").value == pytest.approx(ratio - 1, abs=1e-13)


@pytest.mark.parametrize("kind", ["matrix", "generator"])
def test_cut_rejects_target_with_dependent_noise(kind):
    with pytest.raises(md.Undefined, match="no separate table to average"):
        md.cut(make_random_system(kind, 0, SIZES).chain, source="y", target="x")


def test_do_preserves_other_components_of_joint_jump():
    """Species a converts to b at rate 2, and b decays at rate 1."""
    generator = np.array([[0, 0, 0, 0], [1, -1, 0, 0], [0, 2, -2, 0], [0, 0, 1, -1]])
    intervened = md.MarkovChain.from_generator(generator, {"a": 2, "b": 2}).do({"a": 1})
    assert intervened.stationary().mean("b") == pytest.approx(2 / 3)
    assert intervened.propagate("uniform", 0.01).mean("a") == 1


def test_do_preserves_factored_form():
    intervened = md.MarkovChain.from_mechanisms(*make_boolean_network(200, 0.01)).do({"n3": 1})
    assert intervened.simulate(5, "uniform").n3[1:].all()


def test_do_rejects_transition_to_unlisted_state():
    chain = md.MarkovChain([[0.9, 0.1], [0.1, 0.9]], {"x": 2, "y": 2}, states=[0, 3])
    for attempt in (lambda: chain.do({"y": 1}), lambda: md.query(chain, [("x", 1)], do={("y", 0): 1})):
        with pytest.raises(md.Undefined, match="does not list"):
            attempt()


def test_do_rejects_invalid_settings():
    chain = make_equivalent_chains(False)[1][0]
    for settings, message in [
        ({"Y": 1}, "Did you mean 'y'"),
        ({"y": [0.5, 0.6]}, "sums to 1.1"),
        ({("y", 0): 1}, "md.query"),
    ]:
        with pytest.raises(md.InputError, match=message):
            chain.do(settings)
