"""The logistic maps of the CausalityTools tutorial: predictive asymmetry finds the direction in 300 points.

The asymmetry is positive where the source drives the target. Pale lines are single realisations, and bold
ones their mean.
Usage: python logistic_maps.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import markovdce as md

NOISE, BURN_IN_STEPS, POINT_COUNT = 0.05, 1000, 300
SYSTEMS = {
    "x drives y": {"rates": [3.7, 3.8], "couplings": [0, 0.25]},
    "x drives y, and y drives x more weakly": {"rates": [3.78, 3.66], "couplings": [0.2, 0.5]},
}


def simulate_maps(rates, couplings, seed):
    """Simulate two maps, each applied to a weighted mean of its state and the other's noisy state."""
    rng, couplings = np.random.default_rng(seed), np.array(couplings)
    trajectory = [rng.random(2)]
    for noise in NOISE * rng.random((BURN_IN_STEPS + POINT_COUNT, 2)):
        weighted_mean = (trajectory[-1] + couplings * (trajectory[-1][::-1] + noise)) / (1 + couplings * (1 + NOISE))
        trajectory.append(rates * weighted_mean * (1 - weighted_mean))
    return dict(zip("xy", np.transpose(trajectory[-POINT_COUNT:]), strict=True))


def estimate_both_directions(data):
    options = {"lags": 8, "binning": "width", "estimator": "operator", "base": 2}
    return [md.series.predictive_asymmetry(data, source=a, target=b, **options) for a, b in ("xy", "yx")]


figure, panels = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
for ax, (title, system) in zip(panels, SYSTEMS.items(), strict=True):
    runs = [estimate_both_directions(simulate_maps(**system, seed=seed)) for seed in range(6)]
    means = [sum(curves) / len(curves) for curves in zip(*runs, strict=True)]
    md.plot.asymmetry(means, ax=ax).set_title(title)
    colours = {line.get_label(): line.get_color() for line in ax.lines}
    for curve in (curve for pair in runs for curve in pair):
        ax.plot(curve, color=colours[curve.name], alpha=0.25, linewidth=1)
    print(f"{title}: " + ", ".join(f"{curve.name} {curve[8]:+.2f} bits" for curve in means))
figure.savefig(Path(*sys.argv[1:2], "logistic_maps.png"), dpi=150)
