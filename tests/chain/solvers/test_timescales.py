import numpy as np
import pytest
from scipy import sparse
from support.systems import (
    KINDS,
    make_birth_death_matrix,
    make_boolean_network,
    make_double_well,
    make_random_matrix,
    make_random_system,
)

import markovdce as md
from markovdce._chain.solvers import timescales


@pytest.mark.parametrize("kind", KINDS)
def test_timescales_match_dense_eigenvalues(kind):
    system = make_random_system(kind, 1, {"a": 5, "b": 3, "c": 6}, {"a": ["a", "b"], "b": ["c", "b"], "c": ["a", "c"]})
    values = np.linalg.eigvals(system.matrix)
    decay_rates = np.sort(-values.real if system.continuous else -np.log(abs(values) + 1e-300))
    np.testing.assert_allclose(system.chain.timescales(3), 1 / decay_rates[1:4], rtol=1e-8)


def test_timescales_are_infinite_for_periodic_and_reducible_chains():
    assert md.MarkovChain([[0, 1], [1, 0]]).timescales(5).tolist() == [np.inf]
    absorbing = md.MarkovChain([[1, 0, 0], [0.25, 0.5, 0.25], [0, 0, 1]])
    assert absorbing.timescales(2) == pytest.approx([np.inf, 1 / np.log(2)])


def test_timescales_with_tiny_transition_probabilities():
    assert md.MarkovChain([[1 - 1e-12, 1e-12], [2e-12, 1 - 2e-12]]).timescales(1) == pytest.approx([1 / 3e-12], 1e-10)


@pytest.mark.parametrize("shape", [(200,), (60, 50)])
def test_timescales_of_double_well_match_crossing_rates(shape):
    """The slowest decay rate is the sum of the two crossing rates, to within the ratio of the timescales."""
    chain = md.MarkovChain(make_double_well(shape, 35)[0], dict(zip("xy", shape, strict=False)))
    left, right = shape[0] // 7, shape[0] - shape[0] // 7
    crossing_rate = sum(1 / chain.hitting_time({"x": b}, start={"x": a}) for a, b in [(left, right), (right, left)])
    slow, fast = chain.timescales(2)
    assert slow == pytest.approx(1 / crossing_rate, rel=1e-8)
    assert fast < 1e4


@pytest.mark.parametrize(("n", "up", "down"), [(400, 0.005, 0.5), (5000, 0.25, 0.25), (3000, 0.5, 0.5)])
def test_timescales_of_birth_death_chain_match_closed_form(n, up, down):
    values = 1 - up - down + 2 * np.sqrt(up * down) * np.cos(np.pi * np.arange(1, n) / n)
    chain = md.MarkovChain(make_birth_death_matrix(np.full(n - 1, up), np.full(n - 1, down)))
    np.testing.assert_allclose(chain.timescales(3), -1 / np.log(np.sort(abs(values))[:-4:-1]), rtol=1e-7)


def test_timescales_of_lazy_ring_match_closed_form():
    n = 4000
    ring = (sparse.eye_array(n, format="csr")[np.roll(np.arange(n), -1)] + sparse.eye_array(n)) / 2
    expected = -1 / np.log(np.cos(np.pi * np.array([1, 1, 2]) / n))
    np.testing.assert_allclose(md.MarkovChain(ring).timescales(3), expected, rtol=1e-7)


def test_timescales_of_matrix_free_network():
    variables, mechanisms = make_boolean_network(14, 0.1)
    mechanisms |= {
        "n0": (["n0"], [[0.999, 0.001], [0.001, 0.999]]),
        "n1": (["n1"], [[0.99, 0.01], [0.01, 0.99]]),
    }
    times = md.MarkovChain.from_mechanisms(variables, mechanisms).timescales(3)
    np.testing.assert_allclose(times, -1 / np.log([0.998, 0.98, 0.998 * 0.98]), rtol=1e-8)


@pytest.mark.parametrize("continuous", [False, True])
def test_decay_rates_by_powers_resolve_clustered_eigenvalues(continuous):
    matrix = make_random_matrix(400, 12)
    generator = 3 * (matrix - sparse.eye_array(400))
    values = np.linalg.eigvals(generator.toarray() if continuous else matrix.toarray())
    expected = np.sort(-values.real if continuous else -np.log(abs(values)))[1:4]
    actual = timescales._compute_decay_rates_by_powers(generator if continuous else generator / 3, 3, 1, continuous)
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


@pytest.mark.parametrize(("length", "dimension", "k"), [(50, 2, 2), (13, 3, 3)])
def test_timescales_include_repeated_eigenvalues(length, dimension, k):
    matrix = line = make_birth_death_matrix(np.full(length - 1, 0.2), np.full(length - 1, 0.2))
    for _ in range(dimension - 1):
        matrix = sparse.kron(matrix, line)
    slowest = -1 / np.log(0.6 + 0.4 * np.cos(np.pi / length))
    np.testing.assert_allclose(md.MarkovChain(matrix).timescales(k), [slowest] * k, rtol=1e-8)


def test_timescales_include_slowly_decaying_oscillation():
    oscillator, switch = [[1e-9, 1 - 1e-9], [1 - 1e-9, 1e-9]], [[1 - 3e-9, 3e-9], [3e-9, 1 - 3e-9]]
    times = md.MarkovChain(np.kron(oscillator, switch)).timescales(3)
    np.testing.assert_allclose(times, [1 / 2e-9, 1 / 6e-9, 1 / 8e-9], rtol=1e-6)


def make_ring_matrix(size, steps):
    """Return the walk on a ring that takes each step with its probability, and its eigenvalues from the FFT."""
    identity, row = sparse.eye_array(size, format="csr"), np.zeros(size)
    np.add.at(row, list(steps), list(steps.values()))
    return sum(p * identity[np.roll(np.arange(size), -step)] for step, p in steps.items()), np.fft.fft(row)


@pytest.mark.parametrize(
    ("size", "steps", "continuous"),
    [
        (2000, {100: 0.5, 101: 0.5}, False),
        (1601, {800: 0.3, 801: 0.3, 803: 0.4}, False),
        (1800, {61: 0.5, 64: 0.5}, False),  # period 3
        (1700, {0: 0.6, 37: 0.2, 38: 0.2}, False),
        (1700, {1: 0.9, -1: 0.1}, True),
    ],
)
def test_timescales_include_slow_rotation_of_ring(size, steps, continuous):
    matrix, values = make_ring_matrix(size, steps)
    chain = md.MarkovChain.from_generator(matrix - sparse.eye_array(size)) if continuous else md.MarkovChain(matrix)
    decay_rates = np.sort(1 - values.real if continuous else -np.log(abs(values) + 1e-300))[1:8]
    np.testing.assert_allclose(1 / chain.timescales(7), decay_rates, rtol=1e-7, atol=1e-14)


def test_timescales_include_fast_rotation_of_generator():
    """The ring's slowest mode, at frequency 3.1, decays more slowly than all but a few modes of the line."""
    (ring, values), size = make_ring_matrix(200, {1: 1.0}), 20
    line = make_birth_death_matrix(np.full(size - 1, 0.1), np.full(size - 1, 0.1)) - sparse.eye_array(size)
    chain = md.MarkovChain.from_generator(sparse.kronsum(100 * (ring - sparse.eye_array(200)), line))
    line_rates = 0.2 * (1 - np.cos(np.pi * np.arange(size) / size))
    expected = np.sort(np.add.outer(100 * (1 - values.real), line_rates), axis=None)[1:8]
    np.testing.assert_allclose(1 / chain.timescales(7), expected, rtol=1e-7)


def test_timescales_include_repeated_slow_rotations():
    ring, values = make_ring_matrix(260, {10: 0.5, 11: 0.5})
    chain = md.MarkovChain(sparse.kron(ring, np.full((6, 6), 1e-6) + (1 - 6e-6) * np.eye(6)))
    expected = np.sort(-np.log(np.outer(abs(values) + 1e-300, [1] + [1 - 6e-6] * 5)), axis=None)[1:13]
    np.testing.assert_allclose(1 / chain.timescales(12), expected, rtol=1e-7)


def test_timescales_of_slow_ring_with_fast_internal_states():
    """The slow eigenvalues are complex, and far below the rounding error of a dense eigensolver."""
    ring, values = make_ring_matrix(12, {1: 0.9, 5: 0.06, 0: 0.04})
    generator = sparse.kronsum(1e-12 * (ring - sparse.eye_array(12)), np.array([[-1.0, 1], [1, -1]]))
    expected = 1e-12 * np.sort(1 - values.real)[1:4]
    np.testing.assert_allclose(1 / md.MarkovChain.from_generator(generator).timescales(3), expected, rtol=1e-7)


@pytest.mark.parametrize("is_absorbing", [False, True])
def test_timescales_of_irreversible_queue_with_strong_drift(is_absorbing):
    """As the queue gets longer, the slowest decay rate falls to the edge of the Toeplitz spectrum, like 1 / size²."""
    size, z = 200, np.linspace(1, 3, 9999)
    rates = sparse.diags_array([0.2, 0.1, 0.3], offsets=[1, -1, -2], shape=(size, size)).tolil()
    rates[0, 1] *= not is_absorbing
    chain = md.MarkovChain.from_generator(rates - sparse.diags_array(rates.sum(axis=1)))
    edge = 0.6 - (0.2 * z + 0.1 / z + 0.3 / z**2).min()
    assert edge < 1 / chain.timescales(1)[0] < edge + 10 / size**2


def test_timescales_of_tandem_queue_approach_spectral_gap_of_first_queue():
    size, arrival_rate = 60, 0.2
    up, identity = sparse.eye_array(size, k=1), sparse.eye_array(size)
    rates = arrival_rate * sparse.kron(up, identity) + sparse.kron(up.T, up) + 1.1 * sparse.kron(identity, up.T)
    chain = md.MarkovChain.from_generator(rates - sparse.diags_array(rates.sum(axis=1)))
    expected = 1 + arrival_rate - 2 * np.sqrt(arrival_rate) * np.cos(np.pi / size)  # that queue on its own
    assert 1 / chain.timescales(1)[0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("holding_probability", [0.35, 0])
def test_clustered_timescales_of_long_drifting_walk(holding_probability):
    size, (up, down) = 2000, np.array([12, 1]) / 13 * (1 - holding_probability)
    rates = sparse.diags_array([up, down], offsets=[1, -1], shape=(size, size))
    chain = md.MarkovChain((rates + sparse.diags_array((1 - rates.sum(axis=1)).clip(0))).tocsr())
    eigenvalues = holding_probability + 2 * np.sqrt(up * down) * np.cos(np.pi * np.arange(1, size) / size)
    assert chain.timescales(3) == pytest.approx(-1 / np.log(np.sort(abs(eigenvalues))[:-4:-1]), rel=1e-11)
