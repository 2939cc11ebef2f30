"""Construction and validation of chains, and the methods of distributions."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from support.systems import KINDS, make_binary_chain, make_random_system

import markovdce as md

UNIFORM, COIN = np.full((4, 4), 0.25), [0.5, 0.5]
LABELLED = {"x": [10, 20], "y": ["low", "high"]}


@pytest.mark.parametrize("array_type", [np.array, sparse.csc_array])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[0.9, 0.5], [0.1, 0.5]], "Row 0 sums to 1.4, not 1. The columns do sum to 1: transpose"),
        ([[0.5, 0.5], [0.5, 0.43]], "Row 1 sums to 0.93"),
        ([[0.5, 0.5], [1.1, -0.1]], "Row 1 has the entry -0.1"),
        ([[0.5, 0.5], [np.nan, 1]], "Row 1 has NaN"),
        ([[0.5, 0.5], [0, 0]], "Row 1 is empty"),
        ([[0.5, 0.5, 0], [0, 0, 1]], "square"),
    ],
)
def test_constructor_rejects_invalid_matrix(array_type, matrix, message):
    with pytest.raises(md.InputError, match=message):
        md.MarkovChain(array_type(matrix))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: md.MarkovChain(UNIFORM, {"x": 2, "y": 3}), "4 rows, but the variables have 6 states"),
        (lambda: md.MarkovChain(UNIFORM, {"x": list("abca")}), "'a' more than once"),
        (lambda: md.MarkovChain(UNIFORM, ["x", "y"]), "must be a dict"),
        (lambda: md.MarkovChain(UNIFORM, {"x": 5}, states=[0, 1, 1, 2]), "more than once"),
        (lambda: md.MarkovChain(UNIFORM, {"x": 5}, states=[0, 1, 2, 5]), "does not fit"),
        (lambda: md.MarkovChain([[1], [0, 1]]), "rectangular"),
        (lambda: md.MarkovChain.from_generator([[-1, 2], [1, -2]]), "columns do sum to 0"),
        (lambda: md.MarkovChain.from_generator([[1, -1], [1, -1]]), "Row 0 has the entry -1"),
        (lambda: md.MarkovChain.from_mechanisms({"x": 2}, {}), "no mechanism for 'x'"),
        (lambda: md.MarkovChain.from_mechanisms({"x": 2}, {"x": (["x"], COIN)}), r"must have shape \(2, 2\)"),
        (lambda: md.MarkovChain.from_mechanisms({"x": 2}, {"x": (["X"], np.eye(2))}), "Did you mean 'x'"),
        (lambda: md.MarkovChain.from_mechanisms({"x": 2}, {"x": ([("x", 0)], np.eye(2))}), "cycle"),
        (
            lambda: md.MarkovChain.from_mechanisms({"x": 2}, {"x": (["x"], [COIN, [1, 1]])}),
            r"at \{'x': 1\} sums to 2",
        ),
        (lambda: md.MarkovChain(UNIFORM).distribution([1, 1, 0, 0]), "sums to 2"),
        (lambda: md.MarkovChain(UNIFORM, LABELLED).propagate({"y": "hihg"}, 1), "Did you mean 'high'"),
    ],
)
def test_chain_rejects_invalid_arguments(build, message):
    with pytest.raises(md.InputError, match=message):
        build()


@pytest.mark.parametrize("states", [None, [3, 0, 1, 2]])
def test_distribution_methods_match_closed_forms(states):
    distribution = md.MarkovChain(UNIFORM, LABELLED, states=states).distribution([[0.1, 0.2], [0.3, 0.4]])
    assert distribution.variables == {"x": (10, 20), "y": ("low", "high")}
    assert distribution.marginal(["y", "x"]).to_numpy() == pytest.approx(np.array([[0.1, 0.3], [0.2, 0.4]]))
    assert (distribution.mean("x"), distribution.variance("x")) == pytest.approx((17, 21))
    assert distribution.given({"x": 10}).to_numpy() == pytest.approx(np.array([[1 / 3, 2 / 3], [0, 0]]))
    assert distribution.to_pandas()[20, "low"] == pytest.approx(0.3)
    assert distribution.marginal("y").entropy() == pytest.approx(-0.4 * np.log(0.4) - 0.6 * np.log(0.6))
    with pytest.raises(md.Undefined, match="not numbers"):
        distribution.mean("y")
    with pytest.raises(md.Undefined, match="probability 0"):
        distribution.given({"x": 10}).given({"x": 20})


@pytest.mark.parametrize("kind", KINDS)
def test_propagate_keeps_stationary_marginal_of_omitted_variables(kind):
    chain = make_random_system(kind, 0, {"a": 2, "b": 3, "c": 2}).chain
    expected = np.zeros((2, 3, 2))
    expected[:, 1] = chain.stationary().to_numpy().sum(axis=1)
    np.testing.assert_allclose(chain.propagate({"b": 1}, 0).to_numpy(), expected)
    reordered = chain.stationary().marginal(["c", "a", "b"])
    np.testing.assert_allclose(chain.propagate(reordered, 3).to_numpy(), chain.stationary().to_numpy())


def test_constructor_accepts_listed_states_of_huge_product():
    variables = {f"v{i}": 10 for i in range(70)}
    chain = md.MarkovChain([[0, 1], [0.5, 0.5]], variables, states=[[0] * 70, [9] * 70])
    assert chain.stationary().mean("v3") == pytest.approx(6)
    assert chain.propagate(dict.fromkeys(variables, 0), 1).prob({"v69": 9}) == 1
    with pytest.raises(md.InputError, match="not a state of this chain"):
        chain.propagate(dict.fromkeys(variables, 1), 1)


def test_from_mechanisms_hides_lagged_variables():
    chain = md.MarkovChain.from_mechanisms({"x": 2}, {"x": ([("x", -2)], [[0.9, 0.1], [0.3, 0.7]])})
    distribution = chain.stationary()
    assert (list(chain.variables), chain.size, distribution.to_numpy().shape) == (["x"], 4, (2,))
    assert chain.propagate({"x": 1}, 1).mean("x") == pytest.approx(0.25)
    assert chain.propagate({"x": 1}, 2).mean("x") == pytest.approx(0.7)
    assert chain.propagate({"x": 0, ("x", -1): 1}, 1).mean("x") == pytest.approx(0.7)


def test_chain_copies_input_and_output_arrays():
    matrix = sparse.csr_array([[0.5, 0.5], [0.5, 0.5]])
    chain = md.MarkovChain(matrix)
    matrix.data[:] = chain.matrix.data[:] = chain.stationary().to_numpy()[:] = 0
    assert (chain.matrix.sum(), chain.stationary().to_numpy().sum()) == (2, 1)


def test_pickle_round_trips_chain_with_cached_results():
    chain = make_binary_chain(0.9, 0.5)
    assert chain.classes().periods == [1] and chain.variables
    copy, distribution = pickle.loads(pickle.dumps((chain, chain.stationary())))
    np.testing.assert_array_equal(copy.stationary().to_numpy(), distribution.to_numpy())
