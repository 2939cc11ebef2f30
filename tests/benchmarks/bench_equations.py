"""Effects of an SDE on a grid, and simulation beside handwritten numba loops. The times are CPU seconds.

To compare the effects on a grid with another version, run `finite_horizon` and `three_variables` with it in PYTHONPATH.
"""

import math
import time
from functools import partial

import numba
import numpy as np
import pandas as pd
from harness import format_speedup, run_benchmarks, time_functions
from scipy import stats

import markovdce as md

EXACT = 0.5625
STEPS, STEP, BINS = 10**7, 0.01, 32
WELL = {"x": "x - x^3 + 0.5*y", "y": "-y"}, {"x": 0.7, "y": 1}
TWO_VARIABLE_MODELS = {
    "double well": WELL,
    "tanh coupling": ({"x": "-x + 2*tanh(y)", "y": "y - y^3 - 0.3*x"}, {"x": 0.5, "y": 0.8}),
    "van der Pol": ({"x": "3*y", "y": "(1 - x^2)*y - 3*x"}, {"x": 0.5, "y": 0.5}),
}
THREE_VARIABLE_MODELS = {
    "well with feedback": ({"x": "x - x^3 + 0.5*y", "y": "-y + 0.5*z", "z": "-z - 0.3*x"}, {"x": 0.7, "y": 1, "z": 1}),
    "cascade": ({"x": "-x + tanh(y)", "y": "-y + sin(z)", "z": "z - z^3"}, dict.fromkeys("xyz", 0.7)),
}


def time_on_cpu(*functions):
    return time_functions(*functions, clock=time.process_time)


def compute_on_grid():
    model = md.SDE(
        {"x": "-(x^3 - x - c*y) + w*(y - c*x)", "y": "-(y - c*x) - w*(x^3 - x - c*y)"},
        {"x": "sqrt(noise)", "y": "sqrt(noise)"},
        parameters={"c": 0.5, "w": 1, "noise": 0.5},
    )
    return md.transfer_entropy(model, source="y", target="x")


@numba.njit
def simulate_binned_path(rng):
    """Simulate with the Euler-Maruyama scheme, and return the indices of bins that span −3 to 3."""
    x, y, noise_scale, cells = 1.0, 0.5, math.sqrt(0.5 * STEP), np.empty((2, STEPS), dtype=np.int32)
    for step in range(STEPS):
        gradient_x, gradient_y = x**3 - x - 0.5 * y, y - 0.5 * x
        x += (gradient_y - gradient_x) * STEP + noise_scale * rng.standard_normal()
        y -= (gradient_y + gradient_x) * STEP - noise_scale * rng.standard_normal()
        cells[0, step] = min(max(int((x + 3) / 6 * BINS), 0), BINS - 1)
        cells[1, step] = min(max(int((y + 3) / 6 * BINS), 0), BINS - 1)
    return cells


def estimate_by_simulation():
    from pyinform import transfer_entropy

    x, y = simulate_binned_path(np.random.default_rng(0))
    return transfer_entropy(y, x, k=1) * math.log(2) / STEP


def benchmark_double_well():
    (seconds, effect), (baseline_seconds, estimate) = time_on_cpu(compute_on_grid, estimate_by_simulation)
    return (
        f"{format_speedup(seconds, baseline_seconds, 'Euler and PyInform', 2)}; "
        f"relative error {abs(effect.value / EXACT - 1):.1e} "
        f"(estimated {effect.error / EXACT:.1e}), baseline {abs(estimate / EXACT - 1):.1e}"
    )


def time_effects(models, effect, **options):
    """Time one call on each of `models`, with cold caches of grids."""
    parts = []
    for name, arguments in models.items():
        start = time.process_time()
        result = effect(md.SDE(*arguments), source="y", target="x", tolerance=1e-4, **options)
        parts.append(f"{name} {time.process_time() - start:.2f} s ({result.value:.7f} ± {result.error:.0e})")
    return "; ".join(parts)


def benchmark_finite_horizon():
    compute_on_grid()  # loads SciPy's modules
    entropies = time_effects(TWO_VARIABLE_MODELS, md.transfer_entropy, horizon=1)
    means = time_effects(TWO_VARIABLE_MODELS, md.average_causal_effect, horizon=1, values=(0, 1))
    return f"transfer entropy: {entropies}. Average effect: {means}"


def benchmark_three_variables():
    return time_effects(THREE_VARIABLE_MODELS, md.transfer_entropy)


@numba.njit
def simulate_well_by_hand(path_count, row_count, steps_per_row, h, rng):
    """Take markovdce's steps with a fixed size: half of the noise, a Runge-Kutta step, and the other half."""
    paths, scale = np.zeros((2, path_count, row_count)), math.sqrt(h / 2)
    for path in range(path_count):
        x = y = 0.0
        for row in range(1, row_count):
            for _ in range(steps_per_row):
                x, y = x + 0.7 * scale * rng.standard_normal(), y + scale * rng.standard_normal()
                u, v, sum_x, sum_y = x, y, 0.0, 0.0
                for weight, fraction in ((1.0, 0.5), (2.0, 0.5), (2.0, 1.0), (1.0, 0.0)):
                    drift_x, drift_y = u - u**3 + 0.5 * v, -v
                    u, v = x + fraction * h * drift_x, y + fraction * h * drift_y
                    sum_x, sum_y = sum_x + weight * drift_x, sum_y + weight * drift_y
                x += h / 6 * sum_x + 0.7 * scale * rng.standard_normal()
                y += h / 6 * sum_y + scale * rng.standard_normal()
            paths[0, path, row], paths[1, path, row] = x, y
    return paths


@numba.njit
def iterate_map_by_hand(row_count, rng):
    paths = np.zeros((2, 1, row_count))
    for row in range(1, row_count):
        x, y = paths[0, 0, row - 1], paths[1, 0, row - 1]
        paths[0, 0, row] = 0.5 * x + 0.3 * math.sin(y) + rng.standard_normal()
        paths[1, 0, row] = 0.8 * y + rng.standard_normal()
    return paths


def build_table(paths, times):
    index = {"repetition": np.repeat(np.arange(paths.shape[1]), len(times)), "time": np.tile(times, paths.shape[1])}
    return pd.DataFrame({**index, "x": paths[0].ravel(), "y": paths[1].ravel()}, copy=False)


def compare_with_loop(model, times, path_count, loop):
    """Time `simulate` beside `loop`, whose result is put in the same table."""
    (seconds, _), (loop_seconds, _) = time_on_cpu(
        lambda: model.simulate(times, repetitions=path_count),
        lambda: build_table(loop(np.random.default_rng(0)), times),
    )
    return format_speedup(seconds, loop_seconds, "numba", 1)


def benchmark_many_paths():
    """Use rows that are closer than the adaptive step size, so that both take about 1,000 steps."""
    return compare_with_loop(
        md.SDE(*WELL), 0.01 * np.arange(1001), 1000, lambda rng: simulate_well_by_hand(1000, 1001, 1, 0.01, rng)
    )


def benchmark_sde_path():
    return "\n  ".join(
        f"{n} rows: "
        + compare_with_loop(md.SDE(*WELL), 0.01 * np.arange(n), 1, partial(simulate_well_by_hand, 1, n, 1, 0.01))
        for n in (10**4, 10**5, 10**6)
    )


def benchmark_map_path():
    model = md.Map({"x": "0.5*x + 0.3*sin(y) + a", "y": "0.8*y + b"}, {"a": stats.norm(), "b": stats.norm()})
    return "\n  ".join(
        f"{n} rows: " + compare_with_loop(model, np.arange(n), 1, partial(iterate_map_by_hand, n))
        for n in (10**4, 10**5, 10**6)
    )


if __name__ == "__main__":
    run_benchmarks(
        benchmark_double_well,
        benchmark_finite_horizon,
        benchmark_three_variables,
        benchmark_many_paths,
        benchmark_sde_path,
        benchmark_map_path,
    )
