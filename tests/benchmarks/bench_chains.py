"""Stationary distributions, transfer entropy of all pairs, simulation and import time."""

import numpy as np
from harness import (
    format_slowdown,
    format_speedup,
    get_reference_path,
    measure_process_time,
    run_benchmarks,
    run_python,
    time_functions,
)
from scipy.sparse.linalg import eigs
from scipy.special import rel_entr
from support.systems import make_boolean_network, make_double_well, make_random_matrix

import markovdce as md

# By default deeptime checks its input, and falls back to eigs on negative entries (minutes at 1e6 states).
FASTEST_OPTIONS = {"mode": "backward", "check_inputs": False}


def compute_all_pairs(network):
    return md.effects(md.MarkovChain.from_mechanisms(*network)).value.to_numpy()


def compute_all_pairs_dense(network, checks):
    from deeptime.markov.tools.analysis import stationary_distribution

    variables, mechanisms = network
    bits = dict(zip(variables, np.indices((2,) * len(variables)).reshape(len(variables), -1), strict=True))
    next_distributions = {name: table[tuple(bits[p] for p in parents)] for name, (parents, table) in mechanisms.items()}
    matrix = np.ones((2 ** len(variables), 1))
    for distribution in reversed(next_distributions.values()):
        matrix = (distribution[:, :, None] * matrix[:, None]).reshape(len(matrix), -1)
    stationary, values = stationary_distribution(matrix, check_inputs=checks), []
    for source in variables:
        for target in [name for name in variables if name != source]:
            cell = 2 * bits[target] + bits[source]
            joint = np.stack([np.bincount(cell, stationary * p) for p in next_distributions[target].T], 1).reshape(
                2, 2, 2
            )
            pooled = joint.sum(1, keepdims=True) / joint.sum((1, 2), keepdims=True)
            values.append(rel_entr(joint, joint.sum(2, keepdims=True) * pooled).sum())
    return values


def benchmark_network_of_12(checks=True):
    networks = [make_boolean_network(12, 0.01, seed) for seed in range(5)]
    ((seconds, actual),) = time_functions(lambda: [compute_all_pairs(network) for network in networks], repeats=5)
    ((baseline_seconds, expected),) = time_functions(
        lambda: [compute_all_pairs_dense(network, checks) for network in networks], repeats=1
    )
    np.testing.assert_allclose(actual, expected, atol=1e-9)
    return format_speedup(seconds / 5, baseline_seconds / 5, "dense deeptime", 100)


def benchmark_network_of_12_unchecked():
    return benchmark_network_of_12(checks=False)


def benchmark_network_of_20():
    def make_call(nodes):
        return lambda: [compute_all_pairs(make_boolean_network(nodes, 0.01, seed)) for seed in range(3)]

    (large, _), (small, _) = time_functions(make_call(20), make_call(16), repeats=1)
    return format_slowdown(large / 3, small / 3, "16 nodes", 40)


def time_published_network(name, goal):
    model = get_reference_path(f"boolean/{name}.bnet")
    elapsed, peak = run_python("-m", "markovdce", "effects", model, "--noise=0.01", "--quantifier=transfer_entropy")
    return f"{elapsed:.3g} s, {peak:.2f} GB; goal {goal} GB {'met' if peak < goal else 'MISSED'}"


def benchmark_network_of_23():
    return time_published_network("dahlhaus_neuroplastoma", 2)


def benchmark_random_chain():
    matrix = make_random_matrix(10**6)
    (seconds, distribution), (baseline_seconds, (_, vector)) = time_functions(
        lambda: md.MarkovChain(matrix).stationary().to_numpy(), lambda: eigs(matrix.T, k=1), repeats=2
    )
    assert abs(distribution - vector[:, 0] / vector.sum()).sum() < 1e-10
    return format_speedup(seconds, baseline_seconds, "eigs", 2)


def time_double_well(shape, barrier, goal, repeats, options=FASTEST_OPTIONS):
    from deeptime.markov.tools.analysis import stationary_distribution
    from scipy.sparse import csr_matrix

    matrix, exact = make_double_well(shape, barrier)
    (seconds, distribution), (baseline_seconds, baseline) = time_functions(
        lambda: md.MarkovChain(matrix).stationary().to_numpy(),
        lambda: stationary_distribution(csr_matrix(matrix), **options),
        repeats=repeats,
    )
    error, baseline_error = (abs(result / exact - 1).max() for result in (distribution, baseline))
    errors = f"worst relative error {error:.0e}, deeptime's {baseline_error:.0e}"
    return f"{format_speedup(seconds, baseline_seconds, 'deeptime', goal)}; {errors}"


def benchmark_wells_300x300():
    return time_double_well((300, 300), 30, 4, 1, options={})


def benchmark_wells_300x300_unchecked():
    return time_double_well((300, 300), 30, 4, 3)


def benchmark_simulation():
    import quantecon

    matrix = make_random_matrix(10**4)
    (seconds, _), (baseline_seconds, _) = time_functions(
        lambda: md.MarkovChain(matrix).simulate(10**7, {"state": 0}),
        lambda: quantecon.MarkovChain(matrix).simulate(10**7, init=0, random_state=0),
    )
    return format_speedup(seconds, baseline_seconds, "QuantEcon", 2)


def benchmark_importing():
    programs = "import markovdce; markovdce.MarkovChain", "import numpy, scipy.sparse"
    seconds, baseline_seconds = np.min([[measure_process_time("-c", code) for code in programs] for _ in range(5)], 0)
    return format_slowdown(seconds, baseline_seconds, "NumPy and scipy.sparse", 1.5)


if __name__ == "__main__":
    run_benchmarks(
        benchmark_network_of_12,
        benchmark_network_of_12_unchecked,
        benchmark_network_of_20,
        benchmark_network_of_23,
        benchmark_random_chain,
        benchmark_wells_300x300,
        benchmark_wells_300x300_unchecked,
        benchmark_simulation,
        benchmark_importing,
    )
