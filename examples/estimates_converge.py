"""Transfer entropy estimates from simulated time series converge to the exact value of the generating model.

Lines are medians over the repetitions, and bands span the central 80%. Binned estimates converge slowly, because
the bin width must decrease as the sample size increases.

Usage: python estimates_converge.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import markovdce as md

LENGTHS, REPETITIONS = [100, 300, 1000, 3000, 10_000, 30_000], 10
EFFECT_ARGUMENTS = {"source": "x", "target": "y", "base": 2}

# The next y copies the current x (first axis) with weight 0.25, and the current y with weight 0.35.
table = 0.4 / 4 + 0.25 * np.eye(4)[:, None] + 0.35 * np.eye(4)[None]
chain = md.MarkovChain.from_mechanisms(
    {"x": 4, "y": 4}, {"x": (["x"], 0.1 + 0.6 * np.eye(4)), "y": (["x", "y"], table)}
)
var = md.VAR([[[0.5, 0], [0.5, 0.5]]], np.eye(2), ["x", "y"])


def compute_estimates(model, data):
    plug_in = md.series.transfer_entropy(data, **EFFECT_ARGUMENTS, surrogates=9)
    estimates = {"plug-in": plug_in.value, "plug-in, bias-corrected": plug_in.corrected}
    if model is var:
        estimates["closed form of the fitted VAR"] = md.transfer_entropy(
            md.estimate_var(data, order=1), **EFFECT_ARGUMENTS
        ).value
    return estimates


figure, panels = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
titles = "A chain of 4 × 4 states", "A Gaussian autoregression, binned"
for ax, model, title in zip(panels, (chain, var), titles, strict=True):
    max_length = LENGTHS[-1]
    time_series = model.simulate(REPETITIONS * max_length)[["x", "y"]]
    runs = [
        [compute_estimates(model, time_series.iloc[k * max_length :][:n]) for k in range(REPETITIONS)] for n in LENGTHS
    ]
    exact = md.transfer_entropy(model, **EFFECT_ARGUMENTS).value
    ax.axhline(exact, color="black", linewidth=1, label="exact")
    for name, colour, marker in zip(runs[0][0], ["#D55E00", "#0072B2", "#009E73"], "os^", strict=False):
        low, median, high = np.quantile(
            [[run[name] for run in repetitions] for repetitions in runs], [0.1, 0.5, 0.9], axis=1
        )
        ax.plot(LENGTHS, median, marker=marker, markersize=4, color=colour, label=name)
        ax.fill_between(LENGTHS, low, high, color=colour, alpha=0.15, linewidth=0)
        print(f"{title}; {name}: {median[0]:.3f} to {median[-1]:.3f} bits, exact value {exact:.3f}")
    ax.set(title=title, xscale="log", xlabel="length of the time series", ylabel="transfer entropy x → y (bits)")
    ax.legend(frameon=False)
figure.savefig(Path(*sys.argv[1:2], "estimates_converge.png"), dpi=150)
