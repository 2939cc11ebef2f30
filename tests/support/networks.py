"""Simulated networks and confounds. A network simulator returns a table and a dict {(source, target): delay}."""

from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd
from numpy.polynomial import Polynomial
from scipy import signal

from .time_series import BURN_IN_STEPS, apply_ar_filter, simulate_independent, simulate_one_way

COUPLING_FUNCTIONS = (
    lambda x: x,
    lambda x: x + 5 * x**2 * np.exp(-(x**2) / 20),
    lambda x: (1 - 4 * np.exp(-(x**2) / 2)) * x,
)


def label_network(values, delays):
    table = pd.DataFrame(values[BURN_IN_STEPS:]).add_prefix("v")
    return table, {(f"v{source}", f"v{target}"): int(delay) for (source, target), delay in delays.items()}


def draw_links(rng, variable_count, link_count):
    pairs = np.array(list(permutations(range(variable_count), 2)))
    return rng.choice(pairs, link_count, replace=False).T


def simulate_random_network(rng, variable_count, row_count, nonlinear=False):
    """Simulate a stable network after Runge et al. (2019), with as many links as variables."""
    while True:
        sources, targets = draw_links(rng, variable_count, variable_count)
        delays, weights = rng.integers(1, 6, variable_count), rng.choice([-0.4, 0.4], variable_count)
        memory = rng.choice([0, 0.2, 0.4, 0.6, 0.8, 0.9, 0.95], variable_count)
        companion = np.eye(5 * variable_count, k=-variable_count)
        companion[:variable_count, :variable_count] = np.diag(memory)
        companion[targets, (delays - 1) * variable_count + sources] = weights
        if abs(np.linalg.eigvals(companion)).max() < 0.99:
            break
    kinds = rng.permutation(np.resize([0, 1, 0, 2] if nonlinear else [0], variable_count))
    values = rng.normal(size=(row_count + BURN_IN_STEPS, variable_count))
    for step in range(5, len(values)):
        inputs = values[step - delays, sources]
        if nonlinear:
            inputs = np.choose(kinds, [function(inputs) for function in COUPLING_FUNCTIONS])
        values[step] += memory * values[step - 1] + np.bincount(targets, weights * inputs, variable_count)
    return label_network(values, dict(zip(zip(sources, targets, strict=True), delays, strict=True)))


def simulate_spike_trains(rng, variable_count=8, row_count=30_000):
    """Simulate units that fire at 2% a step and are refractory for 2 steps. A spike adds 6% to a target's rate."""
    sources, targets = draw_links(rng, variable_count, variable_count)
    delays, uniform = rng.integers(1, 6, variable_count), rng.random((row_count + BURN_IN_STEPS, variable_count))
    spikes = np.zeros(uniform.shape, dtype=int)
    for step, unit in np.argwhere(uniform < 0.02 + 0.06 * np.bincount(targets, minlength=variable_count)).tolist():
        if step >= 5 and not spikes[step - 1, unit] and not spikes[step - 2, unit]:
            input_count = spikes[step - delays, sources] @ (targets == unit)
            spikes[step, unit] = uniform[step, unit] < 0.02 + 0.06 * input_count
    return label_network(spikes, dict(zip(zip(sources, targets, strict=True), delays, strict=True)))


def simulate_kuramoto(rng, variable_count=5, row_count=2000):
    """Simulate noisy phase oscillators, sampled every 0.5 and observed as sines with 5% noise."""
    sources, targets = draw_links(rng, variable_count, variable_count)
    frequencies, phases = rng.uniform(0.5, 1.5, variable_count), rng.uniform(0, 2 * np.pi, variable_count)
    values = np.empty((row_count + BURN_IN_STEPS, variable_count))
    for row in values:
        for noise in 0.3 * 0.25**0.5 * rng.normal(size=(2, variable_count)):
            coupling = np.bincount(targets, 0.3 * np.sin(phases[sources] - phases[targets]), variable_count)
            phases = phases + 0.25 * (frequencies + coupling) + noise
        row[:] = np.sin(phases)
    values += 0.05 * rng.normal(size=values.shape)
    return label_network(values, dict.fromkeys(zip(sources, targets, strict=True), 1))


def simulate_logistic_chain(rng, variable_count=5, row_count=1000, noise=0.01):
    """Simulate logistic maps, each driven by its predecessor with coupling 0.1, with measurement `noise`."""
    rates, values = rng.uniform(3.7, 3.9, variable_count), np.empty((row_count + BURN_IN_STEPS, variable_count))
    state = rng.uniform(0.2, 0.8, variable_count)
    for row in values:
        row[:] = state = state * (rates * (1 - state) - 0.1 * np.concatenate([[0], state[:-1]]))
    values += noise * rng.normal(size=values.shape)
    return label_network(values, {(index, index + 1): 1 for index in range(variable_count - 1)})


def simulate_henon_chain(rng, variable_count=5, row_count=1000, noise=0.0):
    """Simulate Hénon maps, each driven by its predecessor with coupling 0.2, with measurement `noise`."""
    values = rng.uniform(0, 0.1, (row_count + BURN_IN_STEPS, variable_count))
    for step in range(2, len(values)):
        state = values[step - 1]
        values[step] = 1.4 - (0.8 * state + 0.2 * np.concatenate([state[:1], state[:-1]])) ** 2 + 0.3 * values[step - 2]
    values += noise * rng.normal(size=values.shape)
    return label_network(values, {(index, index + 1): 1 for index in range(variable_count - 1)})


def simulate_lorenz96(rng, variable_count=10, row_count=1000):
    """Simulate Lorenz-96 at F = 10, sampled every 0.1 with measurement noise 0.1."""
    indices = np.arange(variable_count)

    def compute_drift(x):
        return (x[indices + 1 - variable_count] - x[indices - 2]) * x[indices - 1] - x + 10

    state, values = rng.normal(size=variable_count), np.empty((row_count + BURN_IN_STEPS, variable_count))
    for row in values:
        for _ in range(3):  # Runge-Kutta steps of 1/30
            k1 = compute_drift(state)
            k2 = compute_drift(state + k1 / 60)
            k3 = compute_drift(state + k2 / 60)
            state = state + (k1 + 2 * k2 + 2 * k3 + compute_drift(state + k3 / 30)) / 180
        row[:] = state
    values += 0.1 * rng.normal(size=values.shape)
    return label_network(values, {((i + offset) % variable_count, i): 1 for i in indices for offset in (-2, -1, 1)})


NETWORKS = {
    "random linear, 10 × 500": partial(simulate_random_network, variable_count=10, row_count=500),
    "random linear, 20 × 2,000": partial(simulate_random_network, variable_count=20, row_count=2000),
    "half nonlinear, 10 × 500": partial(simulate_random_network, variable_count=10, row_count=500, nonlinear=True),
    "half nonlinear, 20 × 2,000": partial(simulate_random_network, variable_count=20, row_count=2000, nonlinear=True),
    "spike trains, 8 × 30,000": simulate_spike_trains,
    "Kuramoto, 5 × 2,000": simulate_kuramoto,
    "logistic maps, 5 × 1,000": simulate_logistic_chain,
    "Hénon maps, 5 × 1,000": simulate_henon_chain,
    "Lorenz-96, 10 × 1,000": simulate_lorenz96,
}


def score_links(links, true_links):
    """Return the F1 score and the false discovery proportion of a set of (source, target) pairs."""
    true_count = len(set(links) & set(true_links))
    return 2 * true_count / (len(links) + len(true_links)), (len(links) - true_count) / max(len(links), 1)


def add_shared_signal(rng, shared_x, shared_y):
    noise = simulate_independent(rng, len(shared_x), memory=(0.5,))
    return {"x": noise["x"] + shared_x, "y": noise["y"] + shared_y}


def simulate_shared_cycle(rng, row_count=600):
    phase = 2 * np.pi * np.arange(row_count) / 12
    return add_shared_signal(
        rng, 2 * np.sin(phase) + 0.5 * np.cos(2 * phase), 2 * np.sin(phase - 1) + np.sin(2 * phase)
    )


def simulate_shared_trend(rng, row_count=600):
    time = np.linspace(0, 1, row_count)
    return add_shared_signal(rng, 5 * time, 3 * time + 2 * time**2)


def simulate_shared_response(rng, trial_count=40, length=50):
    time = np.tile(np.arange(length), trial_count)
    data = add_shared_signal(rng, 3 * np.exp(-(((time - 20) / 4) ** 2)), 3 * np.exp(-(((time - 24) / 4) ** 2)))
    return data | {"repetition": np.repeat(np.arange(trial_count), length)}


def simulate_noisy_driver(rng, row_count=2000):
    """Simulate x → y, with measurement noise of 25% of the variance of x."""
    data = simulate_one_way(rng, row_count)
    return data | {"x": data["x"] + 0.5 * data["x"].std() * rng.normal(size=row_count)}


def simulate_mixing(rng, row_count=2000):
    """Simulate instantaneous mixtures of two independent series."""
    x, y = (apply_ar_filter(rng.normal(size=row_count), memory) for memory in (0.9, 0.3))
    return {"x": x + 0.3 * y, "y": y + 0.3 * x}


def simulate_averaged_link(rng, row_count=2000):
    data = simulate_one_way(rng, row_count + 3)
    return {name: np.convolve(values, np.full(4, 0.25), "valid") for name, values in data.items()}


def simulate_filtered_link(rng, row_count=2000):
    sections = signal.butter(4, [0.1, 0.4], "bandpass", output="sos")
    return {name: signal.sosfiltfilt(sections, values) for name, values in simulate_one_way(rng, row_count).items()}


def simulate_delayed_link(rng, delay, row_count=1000, coupling=0.4):
    x = apply_ar_filter(rng.normal(size=row_count + delay), 0.5)
    return {"x": x[delay:], "y": apply_ar_filter(coupling * x[:-delay] + rng.normal(size=row_count), 0.5)}


def simulate_feedback(rng, coupling, delays=(1, 1), memory=(0.5,), row_count=2000):
    """Simulate x → y with coupling 0.4 and y → x with `coupling`, at `delays`. `memory` is the autoregression of x."""
    own_x, own_y = Polynomial([1, *np.negative(memory)]), Polynomial([1, -0.5])
    forward, reverse = 0.4 * Polynomial.basis(delays[0]), coupling * Polynomial.basis(delays[1])
    noise, determinant = rng.normal(size=(2, row_count + BURN_IN_STEPS)), own_x * own_y - forward * reverse
    return {
        name: sum(signal.lfilter(p.coef, determinant.coef, e) for p, e in zip(row, noise, strict=True))[BURN_IN_STEPS:]
        for name, row in {"x": (own_y, reverse), "y": (forward, own_x)}.items()
    }


# There is no link from y to x in any of these.
SHARED_SIGNALS = {
    "a shared annual cycle": simulate_shared_cycle,
    "a shared trend": simulate_shared_trend,
    "a response that 40 trials share": simulate_shared_response,
    "independent AR(2) oscillators": partial(simulate_independent, row_count=1000, memory=(1.8, -0.9)),
}
MEASUREMENT_EFFECTS = {
    "reverse of a link, noisy driver": simulate_noisy_driver,
    "instantaneous mixing": simulate_mixing,
    "reverse of a link, averaged over 4 steps": simulate_averaged_link,
    "reverse of a link, band-pass filter": simulate_filtered_link,
}
