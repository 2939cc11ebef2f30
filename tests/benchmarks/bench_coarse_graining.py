"""Committors, eigenvectors and PCCA+ on a lattice with three wells, against deeptime. The times are CPU seconds."""

import multiprocessing
import resource
import time

import numpy as np
from deeptime.markov import pcca
from deeptime.markov.tools.analysis import committor, rdl_decomposition
from harness import format_speedup, run_benchmarks
from scipy.sparse import eye_array
from scipy.sparse.linalg import spsolve
from support.metastable_chains import create_three_well_lattice

import markovdce as md

SIZE, DEPTH, COUNT = 300, 12, 3
PEER_TIMEOUT = 20  # CPU seconds
PEER_MEMORY_BYTES = 4 * 2**30
LEFT, RIGHT = {"x": md.Interval(-1, -0.6)}, {"x": md.Interval(0.6, 2)}


def time_on_lattice(compute, size=SIZE):
    """Return the minimum time and the result of `compute` on a new chain, after a run that loads the libraries."""
    compute(create_three_well_lattice(45, DEPTH))
    times = []
    for _ in range(2):
        chain, start = create_three_well_lattice(size, DEPTH), time.process_time()
        result = compute(chain)
        times.append(time.process_time() - start)
    return min(times), result


def run_peer(compute, size, connection):
    compute(create_three_well_lattice(10, DEPTH))
    chain, start = create_three_well_lattice(size, DEPTH), time.process_time()
    resource.setrlimit(resource.RLIMIT_CPU, (int(start) + PEER_TIMEOUT + 1,) * 2)
    resource.setrlimit(resource.RLIMIT_DATA, (PEER_MEMORY_BYTES,) * 2)
    try:
        result = compute(chain)
        connection.send((time.process_time() - start, result))
    except MemoryError as error:
        connection.send((None, f"fails: {error}"))


def compare(compute, compute_with_peer, size=SIZE, peer="deeptime"):
    seconds, result = time_on_lattice(compute, size)
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=run_peer, args=(compute_with_peer, size, sender))
    process.start()
    sender.close()
    try:
        peer_seconds, expected = receiver.recv()
    except EOFError:
        peer_seconds, expected = None, f"does not finish in {PEER_TIMEOUT} s"
    process.join()
    if peer_seconds is None:
        return f"{seconds:.3g} s; {peer} {expected}"
    return f"{format_speedup(seconds, peer_seconds, peer, 2)}; difference {abs(result - expected).max():.1g}"


def compare_committors(solve_with_peer, size=SIZE, peer="deeptime"):
    def compute_with_peer(chain):
        x = np.repeat(chain.variables["x"], len(chain.variables["y"]))
        return solve_with_peer(chain.matrix, np.flatnonzero(x < -0.6), np.flatnonzero(x >= 0.6))

    return compare(lambda chain: md.compute_committor(chain, LEFT, RIGHT).ravel(), compute_with_peer, size, peer)


def benchmark_committor():
    return compare_committors(committor)


def benchmark_committor_on_50_by_50():
    return compare_committors(committor, 50)


def benchmark_committor_against_scipy():
    def solve(matrix, start, goal):
        values, free = np.zeros(matrix.shape[0]), np.setdiff1d(np.arange(matrix.shape[0]), [*start, *goal])
        values[goal], rows = 1, matrix[free]
        values[free] = spsolve((eye_array(len(free)) - rows[:, free]).tocsc(), rows @ values)
        return values

    return compare_committors(solve, peer="spsolve")


def benchmark_eigenvectors():
    return compare(
        lambda chain: md.compute_eigenvectors(chain, COUNT).eigenvalues,
        lambda chain: np.diag(rdl_decomposition(chain.matrix, COUNT)[1]),
    )


def compare_memberships(size):
    return compare(
        lambda chain: np.sort(md.find_metastable_sets(chain, COUNT)),
        lambda chain: np.sort(pcca(chain.matrix, COUNT).memberships),
        size,
    )


def benchmark_metastable_sets():
    return compare_memberships(SIZE)


def benchmark_metastable_sets_on_40_by_40():
    return compare_memberships(40)


if __name__ == "__main__":
    run_benchmarks(
        benchmark_committor,
        benchmark_committor_on_50_by_50,
        benchmark_committor_against_scipy,
        benchmark_eigenvectors,
        benchmark_metastable_sets,
        benchmark_metastable_sets_on_40_by_40,
    )
