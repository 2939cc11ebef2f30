"""Figures 1 and 2 of Smirnov (2022): the effect of the initial condition of y on the future of x.

The system is dx = (−x + a y) dt + dW, dy = (−y − a x) dt + dW, with a = 0 or −10. The paths are simulated.
Usage: python linear_ensembles.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import markovdce as md

REFERENCE, ALTERNATIVE = {"color": "#D55E00", "linewidth": 2}, {"color": "#0072B2", "linewidth": 1}
START = {"x": -0.5, "y": 1}
free, coupled = (md.LinearSDE([[-1, a], [-a, -1]], [1, 1], ["x", "y"], start=START) for a in (0, -10))
times = np.linspace(0, 2, 161)

figure, panels = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained", sharey=True)
for ax, model, title in zip(panels, (free, coupled), ("(a) Uncoupled", "(b) Coupled both ways"), strict=False):
    path = model.simulate(np.linspace(0, 5, 501))
    ax.plot(path.time, path.x, label="x", **REFERENCE)
    ax.plot(path.time, path.y, label="y", **ALTERNATIVE)
    ax.set(title=title, xlabel="time")
for seed, (y, style) in enumerate([(1, REFERENCE), (-1, ALTERNATIVE)]):
    paths = coupled.with_start({"y": y}).simulate(times, repetitions=8, seed=seed)
    lines = panels[2].plot(times, paths.pivot(index="time", columns="repetition", values="x"), alpha=0.7, **style)
    lines[0].set_label(f"from y = {y}")
panels[2].set(title="(c) Ensembles of x, coupled", xlabel="time")
panels[0].set(ylabel="value", ylim=(-1.8, 2.3))
for ax in panels[::2]:
    ax.legend(frameon=False, ncols=2, loc="upper right")
figure.savefig(Path(*sys.argv[1:2], "linear_paths.png"), dpi=100)

# A variable that an initial condition omits keeps its stationary distribution, in which x and y are independent here.
VARIATIONS = {
    "(a) Two single states": {"y = 1": START, "y = −1": {"x": -0.5, "y": -1}},
    "(b) As in transfer entropy": {"y = 1": START, "y free": {"x": -0.5}},
    "(c) As in the Liang-Kleeman flow": {"y = 1, x free": {"y": 1}, "both free": {}},
}
figure, panels = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained", sharey=True)
for ax, (title, starts) in zip(panels, VARIATIONS.items(), strict=True):
    for (label, start), style in zip(starts.items(), (REFERENCE, ALTERNATIVE), strict=True):
        distributions = [coupled.propagate(start, time) for time in times]
        mean, deviation = np.array([(normal.mean[0], normal.cov[0, 0] ** 0.5) for normal in distributions]).T
        ax.plot(times, mean, label=label, **style)
        ax.plot(times, np.transpose([mean - deviation, mean + deviation]), "--", **style)
    ax.set(title=title, xlabel="time", ylim=(-1.7, 2))
    ax.legend(frameon=False, ncols=2, loc="upper right")
panels[0].set_ylabel("mean of x ± one standard deviation")
figure.savefig(Path(*sys.argv[1:2], "linear_ensembles.png"), dpi=100)
