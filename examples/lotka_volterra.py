"""Figure 1 of Peters, Bauer and Pfister: prey and predators, before and after an intervention.

Usage: python lotka_volterra.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import markovdce as md

observed = md.ReactionNetwork(
    {"birth": "A -> 2 A @ k1", "predation": "A + B -> 2 B @ k2", "death": "B -> @ k3"},
    parameters={"k1": 0.1, "k2": 0.05, "k3": 0.05},
    start={"A": 1, "B": 1.5},
)
intervened = observed.with_parameters({"k1": 0.05}).with_start({"B": 2})
print(observed.to_ode())

figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), sharey=True, layout="constrained")
titles = "Observed: k₁ = 0.1, [B]₀ = 1.5", "Intervened: k₁ = 0.05, [B]₀ = 2"
for ax, title, model in zip(axes, titles, (observed, intervened), strict=True):
    trajectory = model.simulate(np.linspace(0, 300, 601))
    ax.plot(trajectory["time"], trajectory["A"], color="#0072B2", label="prey A")
    ax.plot(trajectory["time"], trajectory["B"], "--", color="#D55E00", label="predators B")
    ax.set(title=title, xlabel="time", ylim=(0, 3.2))
axes[0].set_ylabel("concentration")
axes[1].legend(frameon=False, ncols=2)
figure.savefig(Path(*sys.argv[1:2], "lotka_volterra.png"), dpi=150)
