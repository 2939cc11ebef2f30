"""Local Granger causality in a bistable system (Hlinka, Eqs. 16 and 17).

Two units inhibit each other, so one of them is high. The local rate is largest where the coupling function is steep.
Usage: python bistable_granger_map.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import markovdce as md

switch = md.SDE({"x": "-x - 1.5*tanh(y)", "y": "-y - 1.2*tanh(x)"}, diffusion={"x": 0.6, "y": 0.6})
x, y = np.meshgrid(np.linspace(-2.5, 2.5, 301), np.linspace(-2.5, 2.5, 301))
trajectory = switch.simulate(np.arange(1, 301) * 2.0)

figure, panels = plt.subplots(1, 2, figsize=(9.5, 4.4), layout="constrained", sharey=True)
for ax, (source, target) in zip(panels, ["yx", "xy"], strict=True):
    granger_map = md.granger_map(switch, source=source, target=target, tolerance=1e-3)
    image = ax.pcolormesh(x, y, granger_map.over({"x": x, "y": y}), vmin=0, vmax=0.8)
    ax.plot(trajectory.x, trajectory.y, "o", color="white", markeredgecolor="black", markersize=3, markeredgewidth=0.4)
    ax.set(title=f"{source} → {target}: average {granger_map.average:.3f}", xlabel="x", facecolor="0.85", aspect=1)
    print(granger_map)
panels[0].set_ylabel("y")
figure.colorbar(image, ax=panels, label=f"local Granger causality, {granger_map.unit}")
figure.supxlabel("Grey: outside the stable set. Dots: a simulated path.", fontsize="medium")
figure.savefig(Path(*sys.argv[1:2], "bistable_granger_map.png"), dpi=100)
