"""Simulation and one sampled rate, beside a handwritten numba loop and ennemi's nearest-neighbour estimate.

Usage: python bench_ensemble_peers.py. The times are CPU seconds, without compilation.
"""

import ennemi
import numba
import numpy as np
from harness import measure_call
from support.coupled_models import NOISE, ROTATION, SPRING, compute_well_chain_rate, create_well_chain

import markovdce as md
from markovdce._models.equations.simulator import EquationSimulator

SIZE, STEP_SIZE, LAG = 8, 0.02, 5


@numba.njit(inline="always")
def evaluate_drift(x, gradient, drift):
    for i in range(SIZE):
        springs = 2 * x[i] - x[max(i - 1, 0)] - x[min(i + 1, SIZE - 1)]
        gradient[i + 1] = x[i] ** 3 - x[i] + SPRING * springs
    for i in range(SIZE):
        drift[i] = -gradient[i + 1] - ROTATION * (gradient[i + 2] - gradient[i])


@numba.njit
def simulate_by_hand(path_count, output_count, interval, rng):
    """Take the same steps as markovdce: half of the noise, a Runge-Kutta step, and the other half."""
    paths, scale = np.empty((path_count, output_count, SIZE)), np.sqrt(NOISE * STEP_SIZE / 2)
    gradient, trial, stages = np.zeros(SIZE + 2), np.empty(SIZE), np.empty((4, SIZE))
    for path in range(path_count):
        x = np.zeros(SIZE)
        for step in range(output_count * interval):
            for i in range(SIZE):
                x[i] += scale * rng.standard_normal()
                trial[i] = x[i]
            for stage in range(4):
                evaluate_drift(trial, gradient, stages[stage])
                for i in range(SIZE):
                    trial[i] = x[i] + (0.5 if stage < 2 else 1.0) * STEP_SIZE * stages[stage, i]
            for i in range(SIZE):
                x[i] += STEP_SIZE / 6 * (stages[0, i] + 2 * (stages[1, i] + stages[2, i]) + stages[3, i])
                x[i] += scale * rng.standard_normal()
                paths[path, step // interval, i] = x[i]
    return paths


def estimate_with_ennemi(sample_count):
    (path,) = simulate_by_hand(1, sample_count, LAG, rng)
    information = ennemi.estimate_mi(path[1:, 3], path[:-1, 4], cond=path[:-1, 3], max_threads=1)
    return information.item() / (LAG * STEP_SIZE)


def measure_time(label, function):
    result, seconds = measure_call(function)
    print(f"{label:60} {seconds:6.2f} s", result if isinstance(result, float) else "", flush=True)


rng, model, origin = np.random.default_rng(0), create_well_chain(SIZE), np.zeros((SIZE, 1000))
simulator = EquationSimulator(model, origin)
simulator.run_steps(origin, 1, STEP_SIZE, rng)
simulate_by_hand(1, 1, 1, rng)
measure_time("1,000 paths of 2,000 steps, by hand", lambda: simulate_by_hand(1000, 1, 2000, rng))
measure_time("1,000 paths of 2,000 steps, markovdce", lambda: simulator.run_steps(origin, 2000, STEP_SIZE, rng))
measure_time(
    "1,000 paths to the same time, simulate with adaptive steps", lambda: model.simulate([40], repetitions=1000)
)
print(f"The exact rate from x4 to x3 is {compute_well_chain_rate(SIZE, 4, 3):.5f}.")
md.transfer_entropy(model, source="x4", target="x3", tolerance=0.5)
measure_time("markovdce, to 2%", lambda: md.transfer_entropy(model, source="x4", target="x3").value)
measure_time("ennemi, 200,000 samples", lambda: estimate_with_ennemi(200_000))
