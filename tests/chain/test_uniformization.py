import math

import numpy as np
import pytest
from scipy import sparse, special

import markovdce as md
from markovdce._chain.operators.sparse import SparseGenerator
from markovdce._chain.propagation import dispatch


def compute_poisson_probabilities(mean, size):
    counts = np.arange(size)
    return np.exp(counts * math.log(mean) - mean - special.gammaln(counts + 1))


@pytest.mark.parametrize("use_squaring", [False, True])
@pytest.mark.parametrize(("horizon", "size"), [(1, 200), (20, 400), (150, 300)])
def test_propagate_birth_process_keeps_both_poisson_tails(monkeypatch, horizon, size, use_squaring):
    monkeypatch.setattr(dispatch, "_is_squaring_faster", lambda *_: use_squaring)
    rates = sparse.eye_array(size + 1, k=1)
    chain = md.MarkovChain.from_generator(rates - sparse.diags_array(rates.sum(axis=1)), {"n": size + 1})
    actual, expected = chain.propagate({"n": 0}, horizon).probabilities, compute_poisson_probabilities(horizon, size)
    assert expected.min() < 1e-60
    np.testing.assert_allclose(actual[:-1], expected, rtol=1e-11, atol=1e-310)


def test_propagate_death_process_matches_binomial_distribution():
    """The exit rates differ, so the uniformized chain has self-loops."""
    size, horizon = 150, 0.01
    counts = np.arange(size + 1.0)
    chain = md.MarkovChain.from_generator(sparse.diags_array([-counts, counts[1:]], offsets=[0, -1]), {"n": size + 1})
    log_binomials = special.gammaln(size + 1) - special.gammaln(counts + 1) - special.gammaln(size - counts + 1)
    expected = np.exp(log_binomials - counts * horizon + (size - counts) * math.log(-math.expm1(-horizon)))
    assert 1e-305 < expected[0] < 1e-295
    np.testing.assert_allclose(chain.propagate({"n": size}, horizon).probabilities, expected, rtol=1e-11)


@pytest.mark.parametrize("forward", [True, False])
@pytest.mark.parametrize("time", [0.01, 3])
def test_front_on_large_lattice_keeps_relative_accuracy(forward, time):
    """Two independent pure birth processes have a product of Poisson distributions."""
    size, identity = 200, sparse.eye_array(200)
    births = sparse.eye_array(size, k=1 if forward else -1)
    rates = sparse.csr_array(sparse.kron(births, identity) + 2 * sparse.kron(identity, births))
    start = np.zeros((size, size))
    start[1, 1] = 1
    result = SparseGenerator(rates).propagate_block(start.ravel(), time, forward=forward).reshape(size, size)
    expected = np.outer(*(compute_poisson_probabilities(rate * time, size - 2) for rate in (1, 2)))
    np.testing.assert_allclose(result[1:-1, 1:-1], expected, rtol=1e-11, atol=1e-300)
