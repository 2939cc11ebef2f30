"""Figures 5 to 7 of Smirnov (2022): the variance effect S, transfer entropy τ and the Liang-Kleeman flow l.

The system is dx = (−x + a_xy y) dt + dW, dy = (−m y + a_yx x) dt + √m dW, so each uncoupled variance is 1/2.
Usage: python linear_effects.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import markovdce as md

LINES = [
    (md.variance_effect, "#000000", "-"),
    (md.transfer_entropy, "#D55E00", ":"),
    (md.liang_kleeman_flow, "#0072B2", "--"),
]


def create_system(a_xy, a_yx=0.0, m=1.0):
    return md.LinearSDE([[-1, a_xy], [a_yx, -m]], [1, m], ["x", "y"])


def plot_effects(ax, values, systems, scales, source="y", target="x"):
    for (effect, colour, dashes), (label, scale) in zip(LINES, scales.items(), strict=True):
        effects = np.array([effect(model, source=source, target=target).value for model in systems])
        ax.plot(values, scale * effects, dashes, color=colour, linewidth=2, label=label)
    ax.axhline(0, color="0.85", zorder=0)


figure, (one_way, weak, strong) = plt.subplots(3, 2, figsize=(9, 9), layout="constrained")

ratios = np.geomspace(0.01, 100, 25)
shortest = np.minimum(1, 1 / ratios)  # of the two relaxation times
for ax, size in zip(one_way, (0.2, 1), strict=True):
    systems = [create_system(np.sqrt(size * (1 + m)), m=m) for m in ratios]  # Eq. 13, solved for the coupling
    plot_effects(ax, ratios, systems, {"S": 1, r"4τ $t_\min$": 4 * shortest, r"l $t_\min$": shortest})
    ax.set(title=f"Figure 5: one way, S = {size}", xlabel="ratio of relaxation rates, m", xscale="log")

for row, number, a_yx, ends in [(weak, 6, 0.5**0.5, (-3, 1)), (strong, 7, 10, (-20, 0))]:
    couplings = ends[1] - np.ptp(ends) * np.linspace(0, 1, 40) ** 3  # denser where the curves are steep
    systems = [create_system(a_xy, a_yx) for a_xy in couplings]
    for ax, (source, target) in zip(row, ["yx", "xy"], strict=True):
        plot_effects(ax, couplings, systems, {"S": 1, "2τ": 2, "l": 1}, source, target)
        ax.plot(-a_yx, 0, "o", color="#CC79A7", label="S = l = 0, while τ > 0")
        ax.set(title=f"Figure {number}: {source} → {target}, $a_{{yx}}$ = {a_yx:.3g}", xlabel="coupling $a_{xy}$")
for ax in strong:
    ax.set_yscale("asinh")
    ax.set_xticks(range(-20, 1, 5))
    ax.set_yticks([-1, 0, 1, 10, 100], ["−1", "0", "1", "10", "100"])
for row in (one_way, weak, strong):
    row[0].set_ylabel("effect (τ and l in nats per time)")
    row[0].legend(frameon=False)
figure.savefig(Path(*sys.argv[1:2], "linear_effects.png"), dpi=100)
