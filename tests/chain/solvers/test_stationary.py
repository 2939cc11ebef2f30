"""Stationary distributions of periodic, reducible, metastable and large chains."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support.literal import compute_stationary
from support.systems import (
    KINDS,
    make_birth_death_matrix,
    make_boolean_network,
    make_double_well,
    make_random_matrix,
    make_random_system,
)

import markovdce as md
from markovdce._chain.solvers import stationary as solver
from markovdce._linalg import gth


def assert_stationary(matrix, expected, rtol=1e-10):
    distribution = md.MarkovChain(matrix).stationary().to_numpy()
    np.testing.assert_allclose(distribution, expected / np.sum(expected), rtol=rtol, atol=1e-290)


def make_graph_walk(weights):
    """Return the random walk on an undirected weighted graph, and its unnormalized stationary distribution."""
    weights = (weights + weights.T).tocsr()
    degrees = weights.sum(axis=1)
    return sparse.diags_array(1 / degrees) @ weights, degrees


@given(st.sampled_from(KINDS), st.integers(0, 2**32))
def test_stationary_matches_dense_reference(kind, seed):
    system = make_random_system(kind, seed, {"a": 2, "b": 3, "c": 4})
    np.testing.assert_allclose(system.chain.stationary().to_numpy().ravel(), compute_stationary(system), atol=1e-13)


@pytest.mark.parametrize("n", [2, 10_000])
def test_stationary_of_cycle_is_uniform(n):
    cycle = sparse.eye_array(n, format="csr")[np.roll(np.arange(n), -1)]
    assert_stationary(cycle, np.ones(n))
    assert md.MarkovChain(cycle).classes().periods == [n]


def test_stationary_with_tiny_transition_probabilities():
    assert_stationary([[1 - 1e-12, 1e-12], [2e-12, 1 - 2e-12]], np.array([2, 1]), rtol=1e-14)


@pytest.mark.parametrize("n", [30, 1000, 10_000])
@pytest.mark.parametrize("direction", [1, -1])
def test_stationary_of_birth_death_chain_with_underflow(n, direction):
    assert_stationary(
        make_birth_death_matrix(*[np.full(n - 1, 0.005), np.full(n - 1, 0.5)][::direction]),
        0.01 ** np.arange(n)[::direction],
    )


@pytest.mark.parametrize("shape", [(200,), (30, 30), (150, 120), (16, 15, 14)])
@pytest.mark.parametrize("barrier", [1, 30, 300])
def test_stationary_of_double_well_is_boltzmann(shape, barrier):
    assert_stationary(*make_double_well(shape, barrier))


@pytest.mark.parametrize("shape", [(500,), (3000,), (200, 40)])
def test_stationary_is_correct_or_raises_if_barrier_underflows(shape):
    matrix, expected = make_double_well(shape, 1000)
    try:
        actual = md.MarkovChain(matrix).stationary().to_numpy()
    except md.NotConverged as error:
        assert "floating point" in str(error)
    else:
        assert abs(actual - expected).sum() < 1e-10


@pytest.mark.parametrize("shape", ["tree", "star", "ring with chords", "dense"])
def test_stationary_of_graph_walk_is_proportional_to_degree(shape):
    rng, n = np.random.default_rng(0), 1600 if shape == "dense" else 20_000
    nodes = np.arange(1, n)
    edges = {
        "tree": (nodes, (nodes - 1) // 2),
        "star": (nodes, nodes // 2000),
        "ring with chords": (
            np.r_[nodes, rng.integers(n, size=200)],
            np.r_[nodes - 1, rng.integers(n, size=200)],
        ),
        "dense": np.triu_indices(1600, 1),
    }[shape]
    assert_stationary(
        *make_graph_walk(sparse.coo_array((np.exp(6 * rng.normal(size=len(edges[0]))), edges), shape=(n, n)))
    )


def test_factorize_gth_sparse_solves_irreversible_chain(monkeypatch):
    rates = md.MarkovChain(0.5 * make_random_matrix(400, 2) + 0.5 * np.roll(np.eye(400), 1, axis=1)).operator.rates
    generator = rates.toarray() - np.diag(rates.sum(axis=1))
    monkeypatch.setattr(gth, "MAX_DENSE_SIZE", 0)
    factor, source = gth.factorize_gth(rates, 399, store_upper=True), np.random.default_rng(0).random(400)
    assert abs(factor.solve_stationary() @ generator).max() < 1e-16
    np.testing.assert_allclose(
        factor.solve_expected_reward(source)[:-1], np.linalg.solve(-generator[:-1, :-1], source[:-1])
    )
    np.testing.assert_allclose(
        factor.solve_occupation_times(source)[:-1], np.linalg.solve(-generator[:-1, :-1].T, source[:-1])
    )


def test_stationary_of_large_rapidly_mixing_chain():
    matrix = make_random_matrix(200_000)
    distribution = md.MarkovChain(matrix).stationary()
    np.testing.assert_allclose(distribution.to_numpy() @ matrix, distribution.to_numpy(), rtol=1e-10)
    assert distribution.error < 1e-12


@pytest.mark.parametrize("coupling", [1e-3, 1e-9, 1e-20])
def test_stationary_of_weakly_coupled_clusters(coupling):
    """Elimination has too much fill-in, and a small residual does not imply a small error."""
    weights = sparse.block_diag([scale * make_random_matrix(15_000, 4, scale) for scale in (1, 2, 5)], format="lil")
    weights[0, 20_000] = weights[20_001, 40_000] = coupling
    assert_stationary(*make_graph_walk(weights), rtol=1e-9)


def test_stationary_of_disconnected_clusters_is_not_unique():
    chain = md.MarkovChain(sparse.block_diag([make_random_matrix(5000, seed=seed) for seed in (1, 2)]))
    with pytest.raises(md.Undefined, match="2 closed classes"):
        chain.stationary()
    assert chain.stationary("uniform").prob({"state": range(5000)}) == pytest.approx(0.5, abs=1e-13)


@pytest.mark.parametrize(
    ("size", "noise", "seed"),
    [*((10, noise, seed) for noise in (0.1, 1e-3, 1e-6, 1e-12) for seed in range(4)), (8, 1e-4, 10)],
)
def test_stationary_matrix_free_iteration_matches_elimination(size, noise, seed, monkeypatch):
    network = make_boolean_network(size, noise, seed)
    expected = md.MarkovChain(md.MarkovChain.from_mechanisms(*network).matrix).stationary().to_numpy()
    monkeypatch.setattr(solver, "_solve_by_elimination", lambda *_: None)
    distribution = md.MarkovChain.from_mechanisms(*network).stationary()
    np.testing.assert_allclose(distribution.to_numpy().ravel(), expected, rtol=1e-9)
    assert abs(distribution.to_numpy().ravel() - expected).sum() <= distribution.error


def test_stationary_of_low_temperature_glauber_dynamics():
    """The barrier between the two magnetised states is made of many moderate steps."""
    n, coupling, field = 15, 0.5, 0.03
    spins = np.indices((2,) * n) * 2 - 1
    up = 1 / (1 + np.exp(-2 * (coupling * spins[1:, 0].sum(axis=0) + field)))
    down = 1 / (1 + np.exp(2 * (coupling * spins[1:, 0].sum(axis=0) + field)))
    names = [f"s{i}" for i in range(n)]
    mechanisms = {name: ([o for o in names if o != name], np.stack([down, up], axis=-1)) for name in names}
    chain = md.MarkovChain.from_mechanisms(dict.fromkeys(names, 2), mechanisms, update="asynchronous")
    boltzmann = np.exp(coupling * spins.sum(axis=0) ** 2 / 2 + field * spins.sum(axis=0))
    np.testing.assert_allclose(chain.stationary().to_numpy(), boltzmann / boltzmann.sum(), rtol=1e-9)


@pytest.mark.parametrize("barrier", [2, 40])
def test_stationary_of_double_well_with_wide_band(barrier):
    x = np.linspace(-1.5, 1.5, 1600)
    energy = barrier * (x**2 - 1) ** 2 + 0.5 * x
    off_diagonal = np.exp(np.minimum(energy[:, None] - energy, 0)) * (abs(x[:, None] - x) < 0.15) / 200
    distribution = md.MarkovChain(off_diagonal + np.diag(1 - off_diagonal.sum(axis=1))).stationary().to_numpy()
    np.testing.assert_allclose(distribution, np.exp(-energy) / np.exp(-energy).sum(), rtol=1e-10)
