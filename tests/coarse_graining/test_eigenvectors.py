import mpmath
import numpy as np
import pytest
from scipy import sparse
from support.metastable_chains import build_metropolis_matrix, create_three_well_lattice

import markovdce as md


def assert_modes_are_valid(chain, modes, tolerance=1e-9):
    values, left, right = modes
    matrix = chain.generator if chain.continuous else chain.matrix
    assert (abs(matrix @ right - right * values).max(axis=0) <= tolerance * abs(right).max(axis=0)).all()
    assert (abs(matrix.T @ left - left * values).max(axis=0) <= tolerance * abs(left).max(axis=0)).all()
    scales = np.outer(np.linalg.norm(left, axis=0), np.linalg.norm(right, axis=0))
    assert (abs(left.T @ right - np.eye(len(values))) < 1e-10 * scales).all()


def create_ring(size, forward, backward):
    shift = sparse.eye_array(size, k=1) + sparse.eye_array(size, k=1 - size)
    return forward * shift + backward * shift.T - (forward + backward) * sparse.eye_array(size)


@pytest.mark.parametrize("seed", [*range(6), 10, 11])
def test_eigenvectors_of_random_chain_match_dense_eigenvalues(seed):
    rng = np.random.default_rng(seed)
    size = 320 if seed >= 10 else int(rng.integers(3, 30))
    matrix = rng.random((size, size)) * (rng.random((size, size)) < 4 / size) + np.diag(rng.random(size))
    matrix /= matrix.sum(axis=1, keepdims=True)
    count, expected = min(size, 5), np.linalg.eigvals(matrix)
    chain = md.MarkovChain.from_generator(matrix - np.eye(size)) if seed % 2 else md.MarkovChain(matrix)
    assert_modes_are_valid(chain, modes := md.compute_eigenvectors(chain, count))
    key, offset = (np.real, 1) if seed % 2 else (np.abs, 0)
    assert key(modes.eigenvalues + offset) == pytest.approx(np.sort(key(expected))[::-1][:count])


@pytest.mark.parametrize(("size", "forward", "backward"), [(12, 1, 1), (400, 1, 1), (400, 3, 1)])
def test_ring_has_repeated_or_complex_fourier_modes(size, forward, backward):
    chain = md.MarkovChain.from_generator(create_ring(size, forward, backward))
    phases = np.exp(2j * np.pi * np.array([0, 1, -1, 2, -2]) / size)
    assert_modes_are_valid(chain, modes := md.compute_eigenvectors(chain, 5))
    assert modes.eigenvalues == pytest.approx(forward * (phases - 1) + backward * (1 / phases - 1), rel=1e-8)
    assert np.isrealobj(modes.right) == (forward == backward)


def test_alternating_mode_is_among_slowest():
    chain = md.MarkovChain(create_ring(401, 0.5, 0.5) + sparse.eye_array(401))
    assert_modes_are_valid(chain, modes := md.compute_eigenvectors(chain, 4))
    assert modes.eigenvalues == pytest.approx(np.cos(2 * np.pi * np.array([0, 200, 200, 1]) / 401), rel=1e-10)


def test_strong_drift_keeps_eigenvalues_of_queue():
    size, rates = 120, sparse.diags_array([np.full(119, 0.1), np.ones(119)], offsets=[1, -1])
    chain = md.MarkovChain.from_generator(rates - sparse.diags_array(rates.sum(axis=1)))
    expected = -1.1 + 2 * 0.1**0.5 * np.cos(np.pi * np.arange(1, 3) / size)
    assert md.compute_eigenvectors(chain, 3).eigenvalues[1:] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(("size", "barrier"), [(21, 30), (21, 70), (331, 30), (331, 200)])
def test_eigenvalues_behind_high_barrier_have_relative_accuracy(size, barrier):
    x = np.linspace(-1.3, 1.3, size)
    rates = sparse.triu(matrix := build_metropolis_matrix(barrier * (x**2 - 1) ** 2 + x), 1) + sparse.tril(matrix, -1)
    chain = md.MarkovChain.from_generator(rates - sparse.diags_array(rates.sum(axis=1)))
    values, left, right = modes = md.compute_eigenvectors(chain, 4)
    assert_modes_are_valid(chain, modes, 1e-7)
    up, down = ([mpmath.mpf(rate) for rate in rates.diagonal(k)] for k in (1, -1))

    def count_slower_modes(value):  # by the Sturm sequence
        pivot, count = 1, 0
        for i in range(size):
            diagonal = (up[i] if i < size - 1 else 0) + (down[i - 1] if i else 0) + value
            pivot = diagonal - (up[i - 1] * down[i - 1] / pivot if i else 0)
            count += pivot < 0
        return count

    with mpmath.workdps(120):
        for index in (1, 2, 3):
            assert [count_slower_modes(values[index] * (1 + x)) for x in (-1e-7, 1e-7)] == [index, index + 1]
    assert left[:, 1] == pytest.approx(left[:, 0] * right[:, 1], abs=1e-10)


def test_closed_classes_give_absorption_probabilities():
    chain = md.MarkovChain([[1, 0, 0], [0.1, 0.6, 0.3], [0, 0, 1]])
    assert_modes_are_valid(chain, modes := md.compute_eigenvectors(chain, 3))
    assert modes.right == pytest.approx(np.array([[1, 0, 0], [0.25, 0.75, 1], [0, 1, 0]]))
    assert md.find_metastable_sets(chain, 2) == pytest.approx(modes.right[:, :2])


def test_eigenvalues_of_factored_chain_need_no_matrix():
    flips = dict(zip("abcdefghijkl", np.linspace(0.02, 0.4, 12), strict=True))
    mechanisms = {name: ([name], [[1 - p, p], [p, 1 - p]]) for name, p in flips.items()}
    chain = md.MarkovChain.from_mechanisms(dict.fromkeys(flips, 2), mechanisms)
    first, second = 1 - 2 * flips["a"], 1 - 2 * flips["b"]
    assert md.compute_eigenvectors(chain, 4).eigenvalues == pytest.approx([1, first, second, first * second])


def test_error_of_discretized_eigenvalues_covers_closed_form():
    chain = md.discretize(md.SDE({"x": "-x"}, {"x": 1}), cells=60)
    values = md.compute_eigenvectors(chain, 4).eigenvalues
    assert (abs(values + np.arange(4)) <= values.error).all() and values.error.max() < 0.2


def test_invalid_counts_raise():
    with pytest.raises(md.InputError, match="at most the number of states, 2"):
        md.compute_eigenvectors(md.MarkovChain(np.eye(2)), 3)
    with pytest.raises(md.Undefined, match="Reduce `count`"):
        md.compute_eigenvectors(md.MarkovChain([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]), 3)
    cycle = md.MarkovChain.from_generator(create_ring(3, 1, 0))
    with pytest.raises(md.Undefined, match="Use count=3"):
        md.find_metastable_sets(cycle, 2)
    assert md.find_metastable_sets(cycle, 3) == pytest.approx(np.eye(3))


@pytest.mark.parametrize("depth", [15, 45])
def test_memberships_are_slow_and_separate_the_wells(depth):
    chain = create_three_well_lattice(21, depth)
    memberships, right = md.find_metastable_sets(chain, 3), md.compute_eigenvectors(chain, 3).right
    assert memberships.min() >= 0 and memberships.sum(axis=1) == pytest.approx(1)
    assert right @ np.linalg.lstsq(right, memberships)[0] == pytest.approx(memberships, abs=1e-6)
    states = np.ravel_multi_index(([4, 10, 15], [6, 15, 6]), (21, 21))
    assert memberships[states] == pytest.approx(np.eye(3), abs=0.05 if depth == 15 else 1e-4)


def test_modes_and_sets_match_deeptime():
    msm = pytest.importorskip("deeptime.markov.msm")
    chain = create_three_well_lattice(18, 10)
    model, modes = msm.MarkovStateModel(chain.matrix.toarray()), md.compute_eigenvectors(chain, 3)
    assert modes.eigenvalues == pytest.approx(model.eigenvalues(3), abs=1e-12)
    assert abs(modes.right) == pytest.approx(abs(model.eigenvectors_right(3)), abs=1e-7)
    assert abs(modes.left) == pytest.approx(abs(model.eigenvectors_left(3).T), abs=1e-7)
    memberships, expected = md.find_metastable_sets(chain, 3), model.pcca(3).memberships
    assert memberships == pytest.approx(expected[:, (memberships.T @ expected).argmax(axis=1)], abs=2e-3)
