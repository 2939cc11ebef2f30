"""Stated errors against true errors, on random SDEs, maps, reaction networks and fitted chains.

Usage: python calibration_errors.py [MODEL COUNT] [PARTS OF FAMILY NAMES]. It fails if a true error exceeds the stated
one (for fitted chains, in over 1% of the results), if a stated error is infinite, or if the median ratio on a
chain exceeds 30. The setting "direct" is the tolerance of an effect on the model itself, which is extrapolated.
"""

import sys
import time
import warnings

import harness  # noqa: F401 (adds tests/ to sys.path)
import numpy as np
from support import error_cases

import markovdce as md

GRID_SETTINGS = [{"cells": 10}, {"cells": 24}, {"tolerance": 1e-2}, {}, {"direct": 1e-2}, {"direct": 1e-4}]
FAMILIES = {
    "linear SDE": (error_cases.compare_linear_sde, GRID_SETTINGS, 1),
    "double well": (error_cases.compare_double_well, GRID_SETTINGS, 1),
    "phases": (error_cases.compare_phases, GRID_SETTINGS, 1),
    "linear map": (error_cases.compare_linear_map, GRID_SETTINGS, 1),
    "nonlinear map": (error_cases.compare_nonlinear_map, GRID_SETTINGS, 1),
    "network": (error_cases.compare_network, [{"tolerance": 1e-1}, {}, {"direct": 1e-2}, {"direct": 1e-4}], 1),
    "fitted chain": (error_cases.compare_fitted_chain, [{"samples": count} for count in (100, 1000, 30_000)], 10),
}

warnings.simplefilter("ignore", md.Note)
model_count, parts, failure_count = int(sys.argv[1]) if sys.argv[1:] else 5, sys.argv[2:] or [""], 0
print("family         settings               results raised  covered  finite   ratio seconds")
for family, (compare, all_settings, multiplier) in FAMILIES.items():
    for settings in all_settings if any(part in family for part in parts) else ():
        comparisons, raised_count, start = [], 0, time.process_time()
        for seed in range(model_count * multiplier):
            try:
                comparisons.extend(compare(settings, np.random.default_rng(seed)))
            except md.NotConverged, md.TooLarge, md.Undefined:
                raised_count += 1
        if not comparisons:
            print(f"{family:14} {settings!s:22} {0:7} {raised_count:6}", flush=True)
            continue
        covered, finite, ratio = error_cases.summarize_comparisons(comparisons)
        # These cells can be much wider than the noise even on the finest companion, and then `inf` is correct.
        has_invalid_inf = finite < 1 and (family, settings) != ("nonlinear map", {"cells": 10})
        is_too_wide = ratio > 30 and "direct" not in settings
        failure_count += (failed := covered < (0.99 if multiplier > 1 else 1) or has_invalid_inf or is_too_wide)
        counts, seconds = f"{len(comparisons):7} {raised_count:6}", time.process_time() - start
        row = f"{family:14} {settings!s:22} {counts} {covered:8.1%} {finite:7.1%} {ratio:7.1f} {seconds:7.1f}"
        print(row + " FAILED" * int(failed), flush=True)
        for quantity, true_error, stated_error in comparisons:
            if not true_error - error_cases.REFERENCE_ERROR <= stated_error < np.inf:
                print(f"    {quantity}: true error {true_error:.2g}, stated {stated_error:.2g}")
sys.exit(bool(failure_count))
