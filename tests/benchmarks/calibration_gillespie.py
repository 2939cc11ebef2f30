"""Gillespie sampling, the rate equations and the linear noise approximation, against the master equation.

python tests/benchmarks/calibration_gillespie.py [sampling] [rate_equations] [linear_noise]
"""

import math
import warnings
from functools import partial

import numpy as np
from harness import run_benchmarks

import markovdce as md
from markovdce._quantifiers.options import RATE_EQUATION_METHOD

SEED_COUNT, TOLERANCE = 8, 0.1
FEEDBACK = md.ReactionNetwork(
    {"make": "-> x ; 2/(1 + y^2)", "lose": "x -> @ 1", "read": "x -> x + y @ 1", "pair": "2 y -> @ 0.5"}
)
SWITCH = md.ReactionNetwork(  # its two modes mix within about 50 lifetimes
    {"make": "-> x ; 1 + 14*x^4/(2000 + x^4)", "lose": "x -> @ 1", "read": "x -> x + y @ 0.5", "clear": "y -> @ 1"}
)
EPIDEMIC = md.ReactionNetwork({"infect": "S + x -> 2 x @ 0.05", "recover": "x -> y @ 1"}, start={"S": 40, "x": 1})
BINDING = md.ReactionNetwork({"bind": "x + B -> y @ 1", "unbind": "y -> x + B @ 1"}, start={"x": 1, "B": 2})
PAIR = {"source": "x", "target": "y"}
SMALL = FEEDBACK.with_system_size(4)
SHIFT = md.Variation({"x": 0}, {"x": 8})
CASES = {
    "transfer entropy rate": partial(md.transfer_entropy, SMALL, **PAIR),
    "transfer entropy at a horizon": partial(md.transfer_entropy, SMALL, **PAIR, horizon=0.3),
    "Ay-Polani rate": partial(md.ay_polani_flow, SMALL, **PAIR),
    "average effect": partial(md.average_causal_effect, SMALL, **PAIR, values=(2, 6), horizon=1),
    "variance effect": partial(md.variance_effect, SMALL, **PAIR),
    "Jensen-Shannon divergence": partial(md.dce, SMALL, SHIFT, target="y", horizon=0.5),
    "bimodal transfer entropy rate": partial(md.transfer_entropy, SWITCH, **PAIR),
    "final size": partial(md.average_causal_effect, EPIDEMIC, **PAIR, values=(1, 2), horizon=math.inf, initial="start"),
}
LINEAR_NOISE_CASES = {
    "variance effect": md.variance_effect,
    "transfer entropy at a horizon": partial(md.transfer_entropy, horizon=0.5),
    "transfer entropy rate": md.transfer_entropy,
}


def compute_error_ratio(effect, exact):
    return np.max(abs(effect.value - exact.value)) / (effect.error + exact.error)


def benchmark_sampling():
    covered_count = 0
    for title, compute in CASES.items():
        exact = compute(method="exact")
        effects = (compute(method="monte_carlo", tolerance=TOLERANCE, seed=seed) for seed in range(SEED_COUNT))
        ratios = np.array([compute_error_ratio(effect, exact) for effect in effects])
        print(f"{title}: at most {ratios.max():.2f} errors off", flush=True)
        covered_count += np.count_nonzero(ratios <= 1)
    return f"the error covers the exact value in {covered_count} of {SEED_COUNT * len(CASES)} runs"


def benchmark_rate_equations():
    lines = []
    for size in (10, 100, 300, 1000):
        arguments = PAIR | {"values": (size, 3 * size), "horizon": 0.5, "initial": "start"}
        compute = partial(md.average_causal_effect, BINDING.with_system_size(size), **arguments)
        try:
            effect = compute(method=RATE_EQUATION_METHOD)
            lines.append(
                f"\n  size {size}: {effect}, {compute_error_ratio(effect, compute(method='exact')):.2f} errors off"
            )
        except md.NotConverged as error:
            lines.append(f"\n  size {size}: {error}")
    return "".join(lines)


def benchmark_linear_noise():
    lines = []
    for size in (5, 15, 45):
        network, differences = FEEDBACK.with_system_size(size), []
        for title, compute in LINEAR_NOISE_CASES.items():
            exact, linear = compute(network, **PAIR, method="exact"), compute(md.linearize_model(network), **PAIR)
            differences.append(f"{title} {linear.value / exact.value - 1:+.2%}")
        lines.append(f"\n  size {size}: {', '.join(differences)}")
    return "".join(lines)


if __name__ == "__main__":
    warnings.simplefilter("ignore", md.Note)
    run_benchmarks(benchmark_linear_noise, benchmark_rate_equations, benchmark_sampling)
