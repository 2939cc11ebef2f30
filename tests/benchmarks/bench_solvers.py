"""Stationary distributions, hitting times and timescales on many structures, each beside its fastest peer.

python tests/benchmarks/bench_solvers.py [TEXT...] runs the rows whose names contain every TEXT.

Times are CPU seconds, and include the construction of the chain. A peer is accurate if it agrees with markovdce to
1e-10 in every entry. The goal is to be twice as fast as an accurate peer, and as fast as another.
"""

import sys
import time
from functools import cache, partial

import numpy as np
from harness import format_slowdown, format_speedup
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, bicgstab, eigs, spsolve
from support import structures
from support.systems import make_boolean_network

import markovdce as md

MODE_COUNT = 3
MAX_REPEATED_SECONDS = 5


def normalize(vector):
    return (vector / vector.sum()).real.ravel()


def run_arpack_stationary(matrix):
    return normalize(eigs(matrix.T, k=1, which="LR")[1])


def run_lu_stationary(matrix):
    system = (sparse.eye_array(matrix.shape[0]) - matrix).T.tocsc()
    return normalize(np.append(1, spsolve(system[1:, 1:], -system[1:, [0]].toarray())))


def run_lapack_stationary(matrix):
    return np.linalg.solve(np.eye(len(matrix)) - matrix.T + 1, np.ones(len(matrix)))


def get_transient_system(matrix):
    """Return I − P without the last state, which is the goal."""
    return sparse.eye_array(matrix.shape[0] - 1, format="csr") - matrix[:-1, :-1], np.ones(matrix.shape[0] - 1)


def run_bicgstab_hitting_time(matrix):
    return bicgstab(*get_transient_system(matrix), rtol=1e-11, maxiter=2000)[0][0]


def run_lu_hitting_time(matrix):
    return spsolve(*get_transient_system(matrix))[0]


def run_lapack_hitting_time(matrix):
    return np.linalg.solve(np.eye(len(matrix) - 1) - matrix[:-1, :-1], np.ones(len(matrix) - 1))[0]


def run_arpack_timescales(matrix, sigma=None):
    values = eigs(matrix, k=MODE_COUNT + 1, sigma=sigma, tol=1e-12, return_eigenvectors=False)
    return -1 / np.log(np.sort(abs(values))[-2::-1])


JOBS = {
    "stationary": lambda chain: chain.stationary().to_numpy().ravel(),
    "hitting time": lambda chain: chain.hitting_time({"state": chain.size - 1}, {"state": 0}),
    "timescales": lambda chain: chain.timescales(MODE_COUNT),
}
ITERATIVE = (
    {"ARPACK": run_arpack_stationary},
    {"BiCGSTAB": run_bicgstab_hitting_time},
    {"ARPACK": run_arpack_timescales},
)
DIRECT = (
    {"SuperLU": run_lu_stationary},
    {"SuperLU": run_lu_hitting_time},
    {"shift-invert ARPACK": partial(run_arpack_timescales, sigma=1 + 1e-12)},
)
DENSE = {"LAPACK": run_lapack_stationary}, {"LAPACK": run_lapack_hitting_time}, {"ARPACK": run_arpack_timescales}
MATRICES = {  # each with the faster of the two families of peers
    "4 queues of capacity 15": (partial(structures.make_tandem_queues, 4, 15, 1.2), ITERATIVE),
    "3 queues of capacity 30": (partial(structures.make_tandem_queues, 3, 30, 1.0), ITERATIVE),
    "2 queues of capacity 200": (partial(structures.make_tandem_queues, 2, 200, 1.1), DIRECT),
    "21 bands, 1e5 states": (partial(structures.make_band_matrix, 10**5, 10), DIRECT),
    "power law, 9e4 states": (partial(structures.make_power_law_graph, 90_000), ITERATIVE),
    "reversible power law, 9e4 states": (partial(structures.make_power_law_graph, 90_000, True), ITERATIVE),
    "neighbors in 2 dimensions, 5e4 states": (partial(structures.make_neighbor_graph, 50_000, 2), DIRECT),
    "neighbors in 5 dimensions, 5e4 states": (partial(structures.make_neighbor_graph, 50_000, 5), ITERATIVE),
    "dense, 3,000 states": (partial(structures.make_dense_matrix, 3000), DENSE),
    "dense and metastable, 3,000 states": (partial(structures.make_dense_matrix, 3000, 4, 1e-9), DENSE),
}


def time_function(function, repeats):
    """Return the minimum time and the result. A slow function runs once, so its time includes any loading."""
    start = time.process_time()
    result, seconds = function(), time.process_time() - start
    for _ in range(repeats if seconds < MAX_REPEATED_SECONDS else 0):
        start = time.process_time()
        function()
        seconds = min(seconds, time.process_time() - start)
    return seconds, result


def compare(compute, peer_name, run_peer, max_slowdown=None, repeats=1):
    (seconds, actual), (peer_seconds, expected) = (time_function(item, repeats) for item in (compute, run_peer))
    difference = np.max(abs(np.asarray(expected) / actual - 1))
    if max_slowdown:
        text = format_slowdown(seconds, peer_seconds, peer_name, max_slowdown)
    else:
        text = format_speedup(seconds, peer_seconds, peer_name, 2 if difference <= 1e-10 else 1)
    return f"{text}; they differ by {difference:.0e}"


def compare_on_matrix(make_matrix, job, peers):
    matrix, ((peer_name, run_peer),) = make_matrix(), peers.items()
    max_slowdown = None if sparse.issparse(matrix) else 1.4
    return compare(lambda: job(md.MarkovChain(matrix)), peer_name, partial(run_peer, matrix), max_slowdown)


def compare_small_chains(size, job_name):
    from deeptime.markov.tools import analysis

    matrices = [structures.make_dense_matrix(size, seed=seed) for seed in range(200)]
    run_peer = {
        "stationary": analysis.stationary_distribution,
        "hitting time": lambda matrix: analysis.mfpt(matrix, size - 1)[0],
        "timescales": lambda matrix: analysis.timescales(matrix)[1 : MODE_COUNT + 1],
    }[job_name]
    return compare(
        lambda: [JOBS[job_name](md.MarkovChain(matrix)) for matrix in matrices],
        "deeptime",
        lambda: [run_peer(matrix) for matrix in matrices],
        repeats=3,
    )


def compare_boolean_network(node_count, update):
    """Compare with ARPACK on the operator, whose construction is not timed."""
    build = partial(md.MarkovChain.from_mechanisms, *make_boolean_network(node_count, 0.001, seed=1), update=update)
    operator = build().operator
    matrix = operator.to_matrix() if operator.continuous else None
    if matrix is None:
        matrix = LinearOperator((operator.size,) * 2, operator.pull_back, operator.push_forward, dtype=float)
    return compare(lambda: JOBS["stationary"](build()), "ARPACK", partial(run_arpack_stationary, matrix))


def iter_rows():
    for name, (make_matrix, peers) in MATRICES.items():
        make_matrix = cache(make_matrix)
        for (job_name, job), job_peers in zip(JOBS.items(), peers, strict=True):
            yield f"{name}; {job_name}", partial(compare_on_matrix, make_matrix, job, job_peers)
    for size in (4, 15, 50):
        for job_name in JOBS:
            yield f"200 small chains of {size} states; {job_name}", partial(compare_small_chains, size, job_name)
    for node_count in (12, 15, 18):
        for update in ("synchronous", "asynchronous"):
            yield f"Boolean, {node_count} nodes, {update}", partial(compare_boolean_network, node_count, update)


if __name__ == "__main__":
    for row_name, run_row in iter_rows():
        if all(text in row_name for text in sys.argv[1:]):
            print(f"{row_name}: {run_row()}", flush=True)
