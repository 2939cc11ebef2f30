"""CPU time of the default network against PCMCI, and the speed and accuracy of the KSG estimator.

python tests/benchmarks/bench_networks.py [NAME...]
"""

import numpy as np
from harness import format_slowdown, format_speedup, measure_call, run_benchmarks
from network_series import run_pcmci
from support.networks import simulate_random_network
from support.time_series import simulate_one_way

import markovdce as md

FORWARD = {"source": "x", "target": "y"}


def measure_cpu_time(function, repeats=1):
    return min(measure_call(function)[1] for _ in range(repeats))


def benchmark_pcmci():
    data = simulate_random_network(np.random.default_rng(0), 20, 2000)[0]
    seconds = measure_cpu_time(lambda: md.series.network(data, max_lag=5), 3)
    return format_speedup(seconds, measure_cpu_time(lambda: run_pcmci(data, 5)), "PCMCI", 10)


def benchmark_scaling():
    small, large = (simulate_random_network(np.random.default_rng(0), count, 2000)[0] for count in (20, 100))
    baseline_seconds = measure_cpu_time(lambda: md.series.network(small), 3)
    return format_slowdown(measure_cpu_time(lambda: md.series.network(large)), baseline_seconds, "20 series", 30)


def benchmark_ksg():
    from ennemi import estimate_mi

    data = simulate_one_way(np.random.default_rng(0), 50_000)
    seconds = measure_cpu_time(lambda: md.series.transfer_entropy(data, **FORWARD, estimator="ksg", surrogates=0), 3)
    x, y = data["x"], data["y"]
    baseline_seconds = measure_cpu_time(lambda: estimate_mi(y[1:], x[:-1], cond=y[:-1], k=4, max_threads=1), 2)
    return format_speedup(seconds, baseline_seconds, "ennemi", 2)


def benchmark_ksg_accuracy():
    exact = md.transfer_entropy(md.VAR([[[0.9, 0], [0.5, 0.5]]], np.eye(2), ["x", "y"]), **FORWARD).value
    results = []
    for history in 1, 2:  # the system has order 1, so a longer history of the source adds only dimensions
        errors, is_covered = [], []
        for seed in range(20):
            data = simulate_one_way(np.random.default_rng(seed), 10_000)
            options = FORWARD | {"surrogates": 0, "source_history": history, "confidence": 0.95}
            estimate = md.series.transfer_entropy(data, **options, estimator="ksg")
            errors.append(estimate.value / exact - 1)
            is_covered.append(estimate.interval[0] < exact < estimate.interval[1])
        results.append(
            f"source_history {history}: error {np.mean(errors):.1%} ± {np.std(errors):.1%}, "
            f"coverage {np.mean(is_covered):.0%}"
        )
    return "; ".join(results)


if __name__ == "__main__":
    run_benchmarks(benchmark_pcmci, benchmark_scaling, benchmark_ksg, benchmark_ksg_accuracy)
