"""Large lattices and networks, long horizons, sweeps, and the first run."""

import os
import shutil
import tempfile
from pathlib import Path

from bench_chains import time_double_well, time_published_network
from harness import format_slowdown, format_speedup, get_reference_path, run_benchmarks, run_python, time_functions
from support.systems import make_boolean_network, make_double_well, make_random_matrix

import markovdce as md


def benchmark_wells_1000x1000():
    return "".join(f"\n  {barrier} kT: {time_double_well((1000, 1000), barrier, 2, 1)}" for barrier in (3, 30))


def benchmark_wells_40x40x40():
    return "".join(f"\n  {barrier} kT: {time_double_well((40, 40, 40), barrier, 2, 1)}" for barrier in (3, 30))


def benchmark_network_of_28():
    return time_published_network("calzone_cellfate", 20)


def benchmark_ancestors():
    variables, mechanisms = make_boolean_network(12, 0.01)
    all_variables, all_mechanisms = make_boolean_network(200, 0.01)

    def compute_pair(*network):
        return md.transfer_entropy(md.MarkovChain.from_mechanisms(*network), source="n1", target="n0").value

    (seconds, value), (baseline_seconds, expected) = time_functions(
        lambda: compute_pair(all_variables, all_mechanisms | mechanisms),
        lambda: compute_pair(variables, mechanisms),
        repeats=20,
    )
    assert abs(value - expected) < 1e-12
    return format_slowdown(seconds, baseline_seconds, "its 12 ancestors alone", 2)


def benchmark_horizons():
    def compare_horizons(matrix):
        chain = md.MarkovChain(matrix, {"x": 2, "y": 5000})
        (long, _), (short, _) = time_functions(
            *(
                lambda steps=steps: md.transfer_entropy(chain, source="y", target="x", horizon=steps)
                for steps in (10**6, 10**3)
            )
        )
        return format_slowdown(long, short, "1,000 steps", 5)

    slow = make_double_well((100, 100), 5)[0]
    return f"\n  random chain: {compare_horizons(make_random_matrix(10**4))}\n  double well: {compare_horizons(slow)}"


def make_noisy_network(noise):
    return md.MarkovChain.from_mechanisms(*make_boolean_network(15, noise))


def benchmark_sweep():
    grid = {"noise": [0.01 + 0.001 * point for point in range(200)]}
    (parallel_seconds, table), (serial_seconds, expected) = time_functions(
        *(lambda n_jobs=n_jobs: md.sweep(make_noisy_network, grid, n_jobs=n_jobs) for n_jobs in (2, 1)), repeats=1
    )
    assert abs(table.value - expected.value).max() < 1e-12
    return format_speedup(parallel_seconds, serial_seconds, "one worker", 1.7)


def benchmark_first_run():
    """Time a fresh copy of the package, which has no bytecode and no compiled kernels."""
    command = "-m", "markovdce", "effects", get_reference_path("boolean/faure_cellcycle.bnet"), "--noise=0.01"
    with tempfile.TemporaryDirectory() as directory:
        package = Path(md.__file__).parent
        shutil.copytree(package, Path(directory, package.name), ignore=shutil.ignore_patterns("__pycache__"))
        first, second = (
            run_python(*command, cwd=directory, env=os.environ | {"PYTHONPATH": directory})[0] for _ in "12"
        )
    return format_slowdown(first, second, "the second run", 3)


if __name__ == "__main__":
    run_benchmarks(
        benchmark_ancestors,
        benchmark_horizons,
        benchmark_sweep,
        benchmark_first_run,
        benchmark_wells_1000x1000,
        benchmark_wells_40x40x40,
        benchmark_network_of_28,
    )
