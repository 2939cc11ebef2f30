"""Closed classes, absorption probabilities and hitting times."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support.systems import KINDS, make_birth_death_matrix, make_boolean_network, make_random_system

import markovdce as md
from markovdce._chain.communicating_classes import _find_classes_matrix_free


def make_sparse_matrix(seed, n=9):
    rng = np.random.default_rng(seed)
    matrix = rng.random((n, n)) * (rng.random((n, n)) < 0.06) + np.eye(n)[rng.integers(n, size=n)]
    return matrix / matrix.sum(axis=1)[:, None]


@given(st.integers(0, 2**32))
def test_classes_and_long_run_match_matrix_powers(seed):
    matrix = make_sparse_matrix(seed)
    powers = [np.linalg.matrix_power(matrix, k) > 0 for k in range(1, 82)]
    is_reachable = np.any(powers, axis=0)
    closed = sorted({tuple(np.flatnonzero(row)) for i, row in enumerate(is_reachable) if is_reachable[row, i].all()})
    periods = [math.gcd(*(k for k, power in enumerate(powers, 1) if power[c[0], c[0]])) for c in closed]
    chain = md.MarkovChain(matrix)
    for classes in (chain.classes(), _find_classes_matrix_free(chain.operator)):
        assert ([tuple(c) for c in classes.closed], classes.periods) == (closed, periods)
        assert set(classes.transient) == set(range(9)).difference(*closed)
    limit = np.linalg.matrix_power((matrix + np.eye(9)) / 2, 2**20)
    np.testing.assert_allclose(chain.stationary("uniform").to_numpy(), limit.mean(axis=0), atol=1e-9)
    np.testing.assert_allclose(chain.long_run.pull_back(np.eye(9)), limit, atol=1e-9)


def test_stationary_and_hitting_time_with_two_closed_classes():
    chain = md.MarkovChain([[1, 0, 0, 0], [0.1, 0.6, 0.3, 0], [0, 0, 0, 1], [0, 0, 1, 0]], {"s": list("abcd")})
    with pytest.raises(md.Undefined, match=r"2 closed classes, \[\{'s': 'a'\}\], \[\{'s': 'c'\}, \{'s': 'd'\}\]"):
        chain.stationary()
    assert chain.stationary({"s": "b"}).to_numpy() == pytest.approx([0.25, 0, 0.375, 0.375])
    assert chain.hitting_time({"s": "a"}, start={"s": "b"}) == math.inf
    assert chain.hitting_time({"s": ["a", "d"]}, start={"s": "b"}) == pytest.approx(3.25)
    assert chain.hitting_time({"s": "b"}, start={"s": "b"}) == 0


def test_classes_of_matrix_free_chain_match_explicit_matrix():
    variables, mechanisms = make_boolean_network(9, 0.05)
    mechanisms |= {
        "n0": (["n0"], np.eye(2)),
        "n1": (["n1"], np.eye(2)[::-1]),
        "n2": (["n2"], [[0.7, 0.3], [0, 1]]),
    }
    chain = md.MarkovChain.from_mechanisms(variables, mechanisms)
    explicit = md.MarkovChain(chain.matrix, variables)
    assert not chain.operator.materialize().is_explicit
    assert chain.classes().periods == [2, 2]
    np.testing.assert_array_equal(chain.classes().labels, explicit.classes().labels)
    start = chain.distribution(np.random.default_rng(0).dirichlet(np.ones(512)))
    np.testing.assert_allclose(chain.stationary(start).to_numpy(), explicit.stationary(start).to_numpy(), rtol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_hitting_time_matches_linear_solve(kind):
    system = make_random_system(kind, 3, {"a": 5, "b": 3, "c": 6})
    generator = system.matrix if system.continuous else system.matrix - np.eye(90)
    expected = np.linalg.solve(-generator[:72, :72], np.ones(72)).sum() / 90
    assert system.chain.hitting_time({"a": 4}, start="uniform") == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(("n", "up"), [(30, 0.005), (5000, 0.49)])
def test_hitting_time_against_drift_matches_recursion(n, up):
    chain, step, total = md.MarkovChain(make_birth_death_matrix(np.full(n - 1, up), np.full(n - 1, 0.5))), 0, 0
    for _ in range(n - 1):
        step = (1 + 0.5 * step) / up
        total += step
    assert chain.hitting_time({"state": n - 1}, start={"state": 0}) == pytest.approx(total, rel=1e-10)


def test_hitting_time_of_rare_state_in_large_network():
    names, probability = [f"n{i}" for i in range(15)], 0.01
    chain = md.MarkovChain.from_mechanisms(
        dict.fromkeys(names, 2), dict.fromkeys(names, ([], [1 - probability, probability]))
    )
    time = chain.hitting_time(dict.fromkeys(names, 1), start=dict.fromkeys(names, 0))
    assert time == pytest.approx(probability**-15, rel=1e-9)


def test_long_run_raises_if_absorption_probability_underflows():
    n = 2001
    up = np.where(np.arange(n - 1) < n // 2, 0.45, 0.05)
    down = 0.5 - up
    up[0] = down[-1] = 0
    off_diagonal = sparse.diags_array([down, up], offsets=[-1, 1])
    chain = md.MarkovChain(off_diagonal + sparse.diags_array(1 - off_diagonal.sum(axis=1)))
    with pytest.raises(md.NotConverged, match="floating point"):
        chain.long_run.pull_back(np.arange(n)[:, None] * 1.0)


@pytest.mark.parametrize("matrix", [[[0, 1, 0], [0, 0, 1], [0, 1, 0]], [[0.5, 0.5], [0.5, 0.5]]])
def test_classes_can_be_pickled(matrix):
    restored = pickle.loads(pickle.dumps(md.MarkovChain(matrix).classes()))
    assert repr(restored) == repr(md.MarkovChain(matrix).classes())
