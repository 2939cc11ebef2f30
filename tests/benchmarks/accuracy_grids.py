"""Effects on SDEs and maps with default settings, compared with their exact values.

Usage: python accuracy_grids.py [PARTS OF NAMES]. It fails if a value misses its tolerance, or if a true error is
above the estimate.
"""

import sys
import time

import harness  # noqa: F401 (adds tests/ to sys.path)
from support.exact_systems import SYSTEMS

import markovdce as md

selected = [name for name in SYSTEMS if any(part in name for part in sys.argv[1:] or [""])]
print(f"{'system':30} {'effect':19} {'horizon':>7} {'exact':>12} {'true error':>10} {'estimate':>9} {'seconds':>7}")
tolerance_fractions, ratios, failures = [], [], 0
for name in selected:
    case = SYSTEMS[name]()
    for (effect, horizon), exact in case.exact.items():
        row, start = f"{name:30} {effect:19} {horizon or '':>7} {exact:12.6g}", time.process_time()
        try:
            result = case.compute_effect(effect, horizon)
        except md.Error as error:
            print(f"{row} RAISED after {time.process_time() - start:.1f} s: {error}", flush=True)
            failures += 1
            continue
        true_error, scale = abs(result.value - exact), abs(exact) if abs(exact) > 1e-12 else 1.0
        tolerance_fractions.append(true_error / scale / case.tolerance)
        ratios.append(true_error / (result.error + 1e-15))
        failures += (missed := tolerance_fractions[-1] > 1 or ratios[-1] > 1)
        errors = f"{true_error / scale:10.1e} {result.error / scale:9.1e}"
        print(f"{row} {errors} {time.process_time() - start:7.2f}{' MISSED' * int(missed)}", flush=True)
print(
    f"{len(tolerance_fractions)} effects on {len(selected)} systems, {failures} missed or raised. "
    f"Errors are relative. The largest is {max(tolerance_fractions):.2g} of its tolerance, and "
    f"{max(ratios):.2g} times its estimate."
)
sys.exit(bool(failures))
