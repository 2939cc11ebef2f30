"""How often the default test of transfer entropy finds a link, as a Markdown table.

python tests/benchmarks/calibration_series.py [LENGTH:RUNS...]

The whole table takes about ten minutes on one core.
"""

import sys
from functools import partial

import harness  # noqa: F401 (adds tests/ to sys.path)
import numpy as np
from support.time_series import (
    simulate_common_driver,
    simulate_independent,
    simulate_logistic_maps,
    simulate_nonlinear_driver,
    simulate_one_way,
    simulate_refractory,
    simulate_relay,
    simulate_stimulus_locked,
)

import markovdce as md

ALPHA, LIMIT = 0.05, 0.075
RUNS = {500: 1000, 5000: 1000, 50_000: 400}
OSCILLATOR = (1.8, -0.9)
FORWARD, REVERSE = {"source": "x", "target": "y"}, {"source": "y", "target": "x"}
CONDITIONAL = FORWARD | {"given": "z"}

NO_LINK = {
    "independent, autocorrelation 0.95": (simulate_independent, FORWARD),
    "independent oscillators": (partial(simulate_independent, memory=OSCILLATOR), FORWARD),
    "reverse of a link, slow driver": (partial(simulate_one_way, coupling=1, memory=(0.99,)), REVERSE),
    "reverse of a link, oscillating driver": (partial(simulate_one_way, memory=OSCILLATOR), REVERSE),
    "reverse of a link, logistic maps": (simulate_logistic_maps, REVERSE),
    "reverse of a link, refractory spike trains": (simulate_refractory, REVERSE),
    "unconnected units, stimulus-locked trials": (simulate_stimulus_locked, FORWARD),
    "indirect link, conditioned on the mediator": (simulate_relay, CONDITIONAL),
    "common driver, conditioned on": (simulate_common_driver, CONDITIONAL),
    "nonlinear common driver, conditioned on": (simulate_nonlinear_driver, CONDITIONAL),
}
LINK = {
    "weak link, coupling 0.1": (partial(simulate_one_way, coupling=0.1, memory=(0.5,)), FORWARD),
    "weak link, coupling 0.2": (partial(simulate_one_way, coupling=0.2, memory=(0.5,)), FORWARD),
    "weak link, stimulus-locked trials": (partial(simulate_stimulus_locked, coupling=0.1), FORWARD),
}


def compute_rejection_rate(row, simulate, options, length, runs):
    """Return the fraction of runs with p ≤ ALPHA. Only the data vary: the test keeps its default seed."""
    rngs = (np.random.default_rng([row, length, run]) for run in range(runs))
    return np.mean([md.series.transfer_entropy(simulate(rng, length), **options).p_value <= ALPHA for rng in rngs])


if __name__ == "__main__":
    runs = dict(map(int, text.split(":")) for text in sys.argv[1:]) or RUNS
    print("| series |" + "".join(f" {length:,} samples |" for length in runs) + "\n|---|" + "--:|" * len(runs))
    max_false_positive_rate = 0.0
    for row, (name, (simulate, options)) in enumerate((NO_LINK | LINK).items()):
        rates = [compute_rejection_rate(row, simulate, options, length, count) for length, count in runs.items()]
        print(f"| {name} |" + "".join(f" {rate:.1%} |" for rate in rates), flush=True)
        max_false_positive_rate = max(max_false_positive_rate, *rates) if name in NO_LINK else max_false_positive_rate
    sys.exit(
        f"The false positive rate reaches {max_false_positive_rate:.1%}, above {LIMIT:.1%}."
        if max_false_positive_rate > LIMIT
        else 0
    )
