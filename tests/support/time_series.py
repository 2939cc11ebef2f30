"""Simulated time series with known links. Each simulator takes a random generator and a length."""

import numpy as np
from scipy.signal import lfilter

BURN_IN_STEPS = 500


def apply_ar_filter(drive, *coefficients):
    """Return z with z[t] = Σ coefficients[k] z[t − 1 − k] + drive[t]."""
    return lfilter([1], [1, *(-weight for weight in coefficients)], drive)


def simulate_response(rng, source, coupling, *coefficients):
    return apply_ar_filter(coupling * np.roll(source, 1) + rng.normal(size=len(source)), *coefficients)


def discard_burn_in(**columns):
    return {name: values[BURN_IN_STEPS:] for name, values in columns.items()}


def simulate_independent(rng, row_count, memory=(0.95,)):
    x, y = apply_ar_filter(rng.normal(size=(2, row_count + BURN_IN_STEPS)), *memory)
    return discard_burn_in(x=x, y=y)


def simulate_one_way(rng, row_count, coupling=0.5, memory=(0.9,)):
    """Simulate a system in which x drives y."""
    x = apply_ar_filter(rng.normal(size=row_count + BURN_IN_STEPS), *memory)
    return discard_burn_in(x=x, y=simulate_response(rng, x, coupling, 0.5))


def simulate_relay(rng, row_count):
    """Simulate a system in which x drives z, and z drives y."""
    x = apply_ar_filter(rng.normal(size=row_count + BURN_IN_STEPS), 0.8)
    z = simulate_response(rng, x, 0.8, 0.5)
    return discard_burn_in(x=x, y=simulate_response(rng, z, 0.8, 0.5), z=z)


def simulate_common_driver(rng, row_count):
    """Simulate a system in which z drives x and y."""
    z = apply_ar_filter(rng.normal(size=row_count + BURN_IN_STEPS), 0.9)
    return discard_burn_in(x=simulate_response(rng, z, 0.8, 0.5), y=simulate_response(rng, z, 0.8, 0.5), z=z)


def simulate_stimulus_locked(rng, row_count, coupling=0.0):
    """Simulate two units whose rates follow one stimulus, in trials of 50 to 250 steps. x may drive y."""
    length = int(np.clip(row_count // 20, 50, 250))
    rate = 0.05 + 0.6 * np.exp(-(((np.arange(length) / length - 0.4) / 0.12) ** 2))
    x = rng.random((row_count // length, length)) < rate
    y = rng.random(x.shape) < rate + coupling * np.roll(x, 1, axis=1)
    return {"repetition": np.repeat(np.arange(len(x)), length), "x": x.ravel() * 1, "y": y.ravel() * 1}


def simulate_refractory(rng, row_count):
    """Simulate spikes: x fires less for three steps after a spike, and y tends to fire two steps after x."""
    x, last_spike = [], -9
    for step, uniform in enumerate(rng.random(row_count).tolist()):
        x.append(uniform < (0.05 if step - last_spike <= 3 else 0.5))
        last_spike = step if x[-1] else last_spike
    return {"x": np.array(x) * 1, "y": (rng.random(row_count) < 0.1 + 0.7 * np.roll(x, 2)) * 1}


def simulate_nonlinear_driver(rng, row_count):
    """Simulate a system in which z drives x and y nonlinearly."""
    z = apply_ar_filter(rng.normal(size=row_count + BURN_IN_STEPS), 0.8)
    return discard_burn_in(x=simulate_response(rng, z**2, 0.5, 0.3), y=simulate_response(rng, np.sin(z), 1.5, 0.5), z=z)


def simulate_logistic_maps(rng, row_count, two_way=False):
    """Simulate the CausalityTools tutorial's maps: x drives y and, if `two_way`, y drives x more weakly."""
    r_x, r_y, c_xy, c_yx = (3.78, 3.66, 0.5, 0.2) if two_way else (3.7, 3.8, 0.25, 0.0)
    (x, y), trajectory = rng.random(2).tolist(), []
    for u, v in (0.05 * rng.random((1000 + row_count, 2))).tolist():
        f, g = (x + c_yx * (y + u)) / (1 + 1.05 * c_yx), (y + c_xy * (x + v)) / (1 + 1.05 * c_xy)
        x, y = r_x * f * (1 - f), r_y * g * (1 - g)
        trajectory.append((x, y))
    return dict(zip("xy", np.array(trajectory[1000:]).T, strict=True))
