"""Coverage of the errors of method="monte_carlo" on equations, at finite horizons, on maps and in the long run.

Usage: python calibration_horizons.py TOLERANCE [PARTS OF NAMES]. It fails unless 95% of the values are within their
error, and all are within twice their error. The truth is a closed form, quadrature or, for "nonlinear", a grid.
"""

import sys
import time
from functools import partial

import harness  # noqa: F401 (adds tests/ to sys.path)
import numpy as np
from scipy import stats
from support import coupled_models as models
from support.exact_systems import SYSTEMS

import markovdce as md

OPTIONS = {"method": "monte_carlo", "tolerance": float(sys.argv[1])}
PAIR = {"source": "y", "target": "x"}
NORMALS = {"a": stats.norm(), "b": stats.norm()}


def sample_effect(name, model, **arguments):
    return partial(getattr(md, name), model, **arguments, **OPTIONS, seed=len(ratios))


def iter_transformed(size, continuous):
    """Yield effects that are invariant under monotone functions of each variable."""
    matrix = np.eye(size, k=1) - 0.5 * np.eye(size, k=-1) - 1.5 * np.eye(size)
    if continuous:
        (linear, transformed), horizon = models.create_transformed_linear(matrix), 0.5
    else:
        (linear, transformed), horizon = models.create_transformed_autoregression(np.eye(size) + 0.4 * matrix), 2
    names = linear.variables[size // 2 - 1 :]
    pair = {"source": names[1], "target": names[0], "horizon": horizon}
    calls = [(name, pair) for name in ("transfer_entropy", "ay_polani_flow", "liang_kleeman_flow")]
    calls += [("transfer_entropy", pair | {"source": names[0], "target": names[1], "horizon": 2 * horizon})]
    if size > 2:
        other = linear.variables[size // 2 - 2]
        calls += [("transfer_entropy", pair | {"given": names[2]})]
        calls += [("transfer_entropy", pair | {"source": [names[1], names[2]], "target": [names[0], other]})]
    if size <= 4:
        calls += [("causation_entropy", pair)]
    for name, arguments in calls:
        yield sample_effect(name, transformed, **arguments), getattr(md, name)(linear, **arguments).value
    # An entropy is not invariant, so the frozen-source flow is compared on the linear system itself.
    yield sample_effect("frozen_source_flow", linear, **pair), md.frozen_source_flow(linear, **pair).value


def iter_grid_system(name):
    case = SYSTEMS[name]()
    for (effect, horizon), exact in case.exact.items():
        if horizon is not None or effect == "variance_effect":
            yield sample_effect(effect, case.model, **PAIR, horizon=horizon), exact


def iter_nonlinear(create_model, horizon):
    model = create_model()
    for name in ("transfer_entropy", "ay_polani_flow", "liang_kleeman_flow", "frozen_source_flow"):
        exact = getattr(md, name)(model, **PAIR, horizon=horizon, method="grid", tolerance=3e-3)
        yield sample_effect(name, model, **PAIR, horizon=horizon), exact.value


NONLINEAR = {
    "double well": (lambda: SYSTEMS["double well, rotation"]().model, 1),
    "phases": (lambda: SYSTEMS["phases, drifting"]().model, 1),
    "bistable map": (lambda: md.Map({"x": "2*tanh(x) + 0.6*y + 0.6*a", "y": "0.5*y + b"}, NORMALS), 2),
    "sine map": (lambda: md.Map({"x": "2*sin(x + y) + 0.5*a", "y": "0.5*y + 0.7*b"}, NORMALS), 2),
    "source in the noise": (lambda: md.Map({"x": "0.5*x + (1.5 + tanh(y))*a", "y": "0.7*y + b"}, NORMALS), 1),
}
CASES = {
    **{
        f"transformed {kind}, {size} variables": partial(iter_transformed, size, kind == "SDE")
        for kind in ("map", "SDE")
        for size in (2, 4, 10, 30)
    },
    **{f"grid: {name}": partial(iter_grid_system, name) for name in SYSTEMS},
    **{f"nonlinear: {name}": partial(iter_nonlinear, *arguments) for name, arguments in NONLINEAR.items()},
}
ratios, failure_count = [], 0
for name, iter_calls in CASES.items():
    if any(part in name for part in sys.argv[2:] or [""]):
        entries = []
        for compute_effect, exact in iter_calls():
            start = time.process_time()
            try:
                effect = compute_effect()
            except md.Error as error:
                failure_count += 1
                entries.append(f"\n    {compute_effect.func.__name__} RAISED {type(error).__name__}: {error}\n   ")
            else:
                ratios.append(abs(effect.value - exact) / (effect.error + 1e-12))
                entries.append(f"{ratios[-1]:.2f} ({time.process_time() - start:.1f} s)")
        if entries:
            print(f"{name:38}", *entries, flush=True)
coverage = np.mean(np.array(ratios) <= 1)
print(
    f"{coverage:.1%} of {len(ratios)} values are within their error. The largest ratio of the true error to the stated "
    f"one is {max(ratios):.2f}. {failure_count} calls raised."
)
sys.exit(bool(coverage < 0.95 or max(ratios) > 2))
