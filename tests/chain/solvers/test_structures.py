"""The solvers that the structure of a chain selects, against closed forms and literal GTH elimination."""

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import eigvalsh_tridiagonal
from support import structures

import markovdce as md
from markovdce._chain.operators.sparse_sweeps import SparseSweeps
from markovdce._chain.solvers import first_passage, graph_structure, stationary
from markovdce._chain.solvers.frequency_bounds import FrequencyBounds
from markovdce._linalg.gth import factorize_gth
from markovdce._utils.arrays import drop_diagonal


def run_literal_gth(matrix):
    rates = np.array(matrix, dtype=float)
    for last in range(len(rates) - 1, 0, -1):
        rates[:last, last] /= rates[last, :last].sum()
        rates[:last, :last] += np.outer(rates[:last, last], rates[last, :last])
    weights = np.ones(len(rates))
    for state in range(1, len(rates)):
        weights[state] = weights[:state] @ rates[:state, state]
    return weights / weights.sum()


def solve_by_sweeps(matrix):
    return stationary._solve_by_relative_refinement(SparseSweeps(drop_diagonal(matrix)).get_embedded_chain(), 2000)


@pytest.mark.parametrize("size", [2, 7, 128, 130, 300])
@pytest.mark.parametrize("coupling", [1, 1e-4, 1e-30])
def test_dense_stationary_is_accurate_in_every_entry(size, coupling):
    matrix = structures.make_dense_matrix(size, 3, coupling, seed=size)
    expected = run_literal_gth(matrix)
    np.testing.assert_allclose(md.MarkovChain(matrix).stationary().to_numpy(), expected, rtol=1e-12)
    generator = 1e6 * (matrix - np.diag(matrix.diagonal()))
    chain = md.MarkovChain.from_generator(generator - np.diag(generator.sum(axis=1)))
    np.testing.assert_allclose(chain.stationary().to_numpy(), expected, rtol=1e-12)


@pytest.mark.parametrize(("size", "coupling"), [(6, 1), (6, 1e-25), (200, 1e-25)])
def test_dense_hitting_time_satisfies_kac_formula(size, coupling):
    matrix = structures.make_dense_matrix(size, 2, coupling)
    matrix[0] = np.eye(size)[-1]  # the return to state 0 then crosses between the blocks
    time = md.MarkovChain(matrix).hitting_time({"state": 0}, {"state": size - 1})
    assert 1 + time == pytest.approx(1 / run_literal_gth(matrix)[0], rel=1e-12)


def test_dense_chain_does_not_alias_its_argument():
    matrix = np.array([[0.9, 0.1], [0.3, 0.7]])
    chain = md.MarkovChain(matrix)
    matrix[:] = 0.5
    assert chain.stationary().to_numpy() == pytest.approx([0.75, 0.25])


def test_sweeps_match_product_form_of_closed_queues():
    """A cycle of queues with a fixed number of jobs has a product form (Gordon and Newell 1967)."""
    job_count, service_rates = 18, np.array([1.0, 3.0, 9.0, 30.0])
    states = [(*state, job_count - sum(state)) for state in np.ndindex((job_count + 1,) * 3) if sum(state) <= job_count]
    indices, rates = {state: index for index, state in enumerate(states)}, sparse.lil_array((len(states),) * 2)
    for state in states:
        for queue in np.flatnonzero(state):
            rates[indices[state], indices[tuple(state + np.roll([-1, 1, 0, 0], queue))]] = service_rates[queue]
    weights = np.prod(service_rates ** -np.array(states), axis=1)
    assert weights.min() < 1e-25
    np.testing.assert_allclose(solve_by_sweeps(rates.tocsr()).probabilities, weights / weights.sum(), rtol=1e-10)


@pytest.mark.parametrize("coupling", [1e-1, 1e-4, 1e-7, 1e-10, 1e-13, 1e-20])
def test_sweeps_are_accurate_or_fail_on_metastable_chain(coupling):
    blocks = [structures.make_power_law_graph(150, seed=seed) for seed in range(2)]
    matrix = sparse.block_diag(blocks, format="lil")
    matrix[70, 200], matrix[280, 30] = coupling, 7 * coupling
    order = np.random.default_rng(0).permutation(300)
    matrix = sparse.csr_array(matrix)[order][:, order]
    if solution := solve_by_sweeps(matrix):
        np.testing.assert_allclose(solution.probabilities, run_literal_gth(matrix.toarray()), rtol=1e-10)
    assert solution or coupling < 1e-1


def test_detailed_balance_matches_elimination_and_rejects_perturbed_chain():
    matrix = structures.make_neighbor_graph(400, 3, reversible=True)
    rates = drop_diagonal(matrix)
    np.testing.assert_allclose(graph_structure.solve_detailed_balance(rates), run_literal_gth(rates.toarray()), 1e-13)
    rates.data[17] *= 1 + 1e-11
    assert graph_structure.solve_detailed_balance(rates) is None


def test_hitting_time_on_large_graph_matches_elimination():
    matrix = structures.make_power_law_graph(1700)
    expected = factorize_gth(drop_diagonal(matrix), 5, store_upper=True).solve_expected_reward(np.ones(1700))[-1]
    assert md.MarkovChain(matrix).hitting_time({"state": 5}, {"state": 1699}) == pytest.approx(expected, rel=1e-10)


def test_timescales_spanning_forty_orders_of_magnitude_match_closed_form():
    """The rates of independent switches add."""
    switch, rates = np.array([[-1.0, 1.0], [1.0, -1.0]]), [1e-50, 1e-30, 1e-10]
    generator = np.zeros((1, 1))
    for rate in [*rates, 1]:
        generator = np.kron(generator, np.eye(2)) + np.kron(np.eye(len(generator)), rate * switch)
    expected = 0.5 / np.array(rates)[[0, 1, 1, 2]]
    np.testing.assert_allclose(md.MarkovChain.from_generator(generator).timescales(4), expected, rtol=1e-10)


def test_timescales_within_deep_wells_match_tridiagonal_solver():
    """The slowest mode crosses a barrier of 73 kT, which no inverse can resolve together with the others."""
    up, down = (np.where(np.arange(1599) // 400 % 2 == side, 0.3, 0.25) for side in (0, 1))
    exit_rates = np.append(up, 0) + np.append(0, down)
    generator = sparse.diags_array([down, -exit_rates, up], offsets=[-1, 0, 1])
    times = md.MarkovChain.from_generator(generator).timescales(4)
    assert times[0] > 1e30
    np.testing.assert_allclose(1 / times[1:], eigvalsh_tridiagonal(exit_rates, np.sqrt(up * down))[2:5], rtol=1e-10)


@pytest.mark.parametrize("coupling", [1, 1e-4, 1e-9, 1e-14, 0])
def test_backward_hitting_time_is_accurate_or_declines(coupling):
    size, block = 1600, structures.make_power_law_graph(800)
    bridge = sparse.csr_array(([coupling], ([5], [7])), shape=block.shape)
    chain = md.MarkovChain(structures.normalize_rows(sparse.block_array([[block, bridge], [bridge, block]])))
    goal, start, rates = np.arange(size) == size - 1, np.eye(1, size)[0], chain.operator.rates.copy()
    actual = first_passage.solve_hitting_time_iteratively(chain.operator, goal, start)
    assert not (rates != chain.operator.rates).nnz
    assert actual is not None or coupling < 1e-4
    if actual is not None:
        factor = factorize_gth(rates, size - 1, store_upper=True)
        assert actual == pytest.approx(factor.solve_expected_reward(np.ones(size))[0], rel=5e-11)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("kind", ["band", "neighbors", "queues", "ring", "bipartite"])
def test_frequency_bounds_keep_every_eigenvalue(kind, continuous):
    shift = sparse.eye_array(120, k=1) + sparse.eye_array(120, k=-119)
    matrix = {
        "band": lambda: structures.make_band_matrix(150, 3),
        "neighbors": lambda: structures.make_neighbor_graph(150, 2),
        "queues": lambda: structures.make_tandem_queues(2, 11, 1.1),
        "ring": lambda: structures.normalize_rows(shift + 0.01 * shift @ shift),
        "bipartite": lambda: structures.normalize_rows(shift + 0.9 * shift.T + 1e-4 * sparse.eye_array(120)),
    }[kind]()
    rates, values = drop_diagonal(matrix), np.linalg.eigvals(matrix.toarray())
    bounds = FrequencyBounds(rates, factorize_gth(rates).solve_stationary, 1, continuous)
    for value in values[(abs(values - 1) > 1e-9) & (values.imag >= 0)]:
        frequency, depth = (value.imag, 1 - value.real) if continuous else (abs(np.angle(value)), 1 - abs(value))
        intervals = bounds.restrict_interval(1e-12, np.pi, depth)
        assert frequency < 1e-12 or any(low <= frequency <= high for low, high in intervals)
    if kind in ("band", "neighbors"):
        assert all(low >= high for low, high in bounds.restrict_interval(3e-3, np.pi, 1e-3))


def test_timescales_include_slow_rotation_beside_strong_drift():
    """The eigenvalues of independent generators add. The ring's slow modes are far from 0, on the imaginary side."""
    ring = 50 * (sparse.eye_array(60, k=1) + sparse.eye_array(60, k=-59) - sparse.eye_array(60))
    queue = sparse.diags_array([np.full(29, 0.9), np.full(29, 0.2)], offsets=[-1, 1])
    queue = queue - sparse.diags_array(queue.sum(axis=1))
    queue_rates = 1.1 - 2 * np.sqrt(0.18) * np.cos(np.pi * np.arange(1, 30) / 30)
    expected = np.sort([*queue_rates, *[50 * (1 - np.cos(2 * np.pi / 60))] * 2])[:4]
    chain = md.MarkovChain.from_generator(sparse.kronsum(ring, queue))
    np.testing.assert_allclose(1 / chain.timescales(4), expected, rtol=1e-8)


def test_timescales_of_large_metastable_dense_chain_match_lumped_chain():
    """The blocks are exactly lumpable, so the slow eigenvalue is that of two states."""
    block, coupling = structures.make_dense_matrix(760), 1e-13
    chain = md.MarkovChain(np.kron([[1 - coupling, coupling], [3 * coupling, 1 - 3 * coupling]], block))
    assert chain.timescales(1) == pytest.approx([1 / (4 * coupling)], rel=1e-10)
