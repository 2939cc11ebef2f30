"""The number of seeds, of 100, that reproduce the signs of the CausalityTools tutorial at 300 samples."""

import harness  # noqa: F401 (adds tests/ to sys.path)
import numpy as np
from support.time_series import simulate_logistic_maps

import markovdce as md

DIRECTIONS = {"source": "x", "target": "y"}, {"source": "y", "target": "x"}


def count_expected_signs(two_way, **options):
    """Count the seeds with the expected signs at the longest lag, at all lags, and with x → y the larger."""
    last_lag_count = all_lags_count = dominant_count = 0
    for seed in range(100):
        data = simulate_logistic_maps(np.random.default_rng(seed), 300, two_way)
        forward, reverse = (
            md.series.predictive_asymmetry(data, **direction, **options).to_numpy() for direction in DIRECTIONS
        )
        has_expected_sign = (forward > 0) & (reverse > 0 if two_way else reverse < 0)
        last_lag_count, all_lags_count, dominant_count = (
            last_lag_count + has_expected_sign[-1],
            all_lags_count + has_expected_sign.all(),
            dominant_count + (forward[-1] > reverse[-1]),
        )
    return last_lag_count, all_lags_count, dominant_count


if __name__ == "__main__":
    print("| maps | estimator, binning | signs at lag 8 | signs at all lags | x → y the larger |")
    print("|---|---|--:|--:|--:|")
    for two_way in False, True:
        for estimator, binning in ("operator", "width"), ("frequency", "width"), ("frequency", "quantile"):
            counts = " | ".join(map(str, count_expected_signs(two_way, estimator=estimator, binning=binning)))
            print(f"| {'two-way' if two_way else 'one-way'} | {estimator}, {binning} | {counts} |", flush=True)
