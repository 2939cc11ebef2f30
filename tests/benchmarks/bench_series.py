"""Estimates from data, each from a DataFrame to the result."""

from itertools import permutations

import numpy as np
import pandas as pd
from harness import format_speedup, run_benchmarks, time_functions
from support.systems import make_random_matrix

import markovdce as md


def make_copying_series(series_count, length, symbol_count):
    """Return symbolic series, each of which copies its predecessor's last value with probability 0.3."""
    rng = np.random.default_rng(0)
    values = rng.integers(symbol_count, size=(series_count, length))
    for row in range(1, series_count):
        values[row] = np.where(rng.random(length) < 0.3, np.roll(values[row - 1], 1), values[row])
    return pd.DataFrame({f"x{row}": column for row, column in enumerate(values)})


def time_one_pair(symbols, history, goal):
    import pyinform

    data = make_copying_series(2, 10**7, symbols)
    options = {"history": history, "source_history": 1, "surrogates": 0, "base": 2}
    (seconds, actual), (baseline_seconds, expected) = time_functions(
        lambda: md.series.transfer_entropy(data, source="x0", target="x1", **options).value,
        lambda: pyinform.transfer_entropy(data["x0"], data["x1"], k=history),
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-8)
    return format_speedup(seconds, baseline_seconds, "PyInform", goal)


def benchmark_four_symbols():
    return time_one_pair(4, 3, 2)


def benchmark_eight_symbols():
    return time_one_pair(8, 6, 4)


def benchmark_all_pairs():
    import pyinform

    data, rng = make_copying_series(20, 20_000, 4), np.random.default_rng(0)

    def run_pyinform():
        columns, values = {name: data[name].to_numpy(np.int32) for name in data}, []
        for source, target in permutations(columns.values(), 2):
            shifts = [0, *rng.integers(1, len(data), size=99)]
            values.append([pyinform.transfer_entropy(np.roll(source, shift), target, k=2) for shift in shifts])
        return np.array(values)[:, 0]

    options = {"direct": False, "history": 2, "source_history": 1, "surrogates": 99, "base": 2}
    ((seconds, actual),) = time_functions(lambda: md.series.network(data, **options))
    ((baseline_seconds, expected),) = time_functions(run_pyinform, repeats=1)
    np.testing.assert_allclose(actual["value"], expected, rtol=1e-8)
    return (
        format_speedup(seconds, baseline_seconds, "PyInform", 10)
        + f"; {actual['significant'].sum()} links found, 19 direct"
    )


def benchmark_granger_network():
    from statsmodels.tsa.api import VAR

    data = make_copying_series(20, 10**5, 4) + np.random.default_rng(1).normal(size=(10**5, 20))

    def run_statsmodels():
        fit = VAR(data).fit(5)
        return [fit.test_causality(target, source).test_statistic for source, target in permutations(data, 2)]

    ((seconds, actual),) = time_functions(lambda: md.series.network(data, "granger_causality", order=5), repeats=5)
    ((baseline_seconds, expected),) = time_functions(run_statsmodels, repeats=1)
    np.testing.assert_allclose(np.expm1(actual["value"]) * (len(data) - 106) / 5, expected, rtol=1e-7)
    return format_speedup(seconds, baseline_seconds, "statsmodels", 200)


def time_estimate_chain(states):
    from deeptime.markov import TransitionCountEstimator
    from deeptime.markov.tools.estimation import transition_matrix

    data, large = md.MarkovChain(make_random_matrix(states)).simulate(10**7), states > 1000

    def run_deeptime():
        counts = TransitionCountEstimator(1, "sliding", sparse=large).fit_fetch(data["state"].to_numpy())
        return transition_matrix(counts.submodel_largest().count_matrix)  # its MSM would also solve the chain

    (seconds, actual), (baseline_seconds, expected) = time_functions(
        lambda: md.estimate_chain(data).matrix, run_deeptime, repeats=2
    )
    assert abs(actual - expected).max() < 1e-12
    return format_speedup(seconds, baseline_seconds, "deeptime", 3)


def benchmark_chain_of_100():
    return time_estimate_chain(100)


def benchmark_chain_of_100000():
    return time_estimate_chain(100_000)


if __name__ == "__main__":
    run_benchmarks(
        benchmark_four_symbols,
        benchmark_eight_symbols,
        benchmark_all_pairs,
        benchmark_granger_network,
        benchmark_chain_of_100,
        benchmark_chain_of_100000,
    )
