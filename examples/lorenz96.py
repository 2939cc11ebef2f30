"""The rate of transfer entropy between all pairs of variables in the noisy Lorenz-96 model.

The drift of variable i contains i − 2, i − 1 and i + 1. The other variables also carry information about it, because
they are correlated with those three. One ensemble of trajectories serves all pairs.

Usage: python lorenz96.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import markovdce as md

SIZE, FORCING = 8, 8
names = [f"x{i}" for i in range(SIZE)]
drift = {x: f"({names[(i + 1) % SIZE]} - {names[i - 2]})*{names[i - 1]} - {x} + {FORCING}" for i, x in enumerate(names)}
table = md.effects(md.SDE(drift, dict.fromkeys(names, 1)), tolerance=0.3)
rates = table.pivot(index="source", columns="target", values="value")
print(rates.round(1).to_string())
print(f"The largest error is {table['error'].max():.2g} nats per unit time.")

figure, ax = plt.subplots(figsize=(5.5, 4.5), layout="constrained")
figure.colorbar(ax.imshow(rates, vmin=0), label="nats per unit time")
ax.set_xticks(range(SIZE), names)
ax.set_yticks(range(SIZE), names)
ax.set(xlabel="target", ylabel="source", title="Transfer entropy in Lorenz-96")
figure.savefig(Path(*sys.argv[1:2], "lorenz96.png"), dpi=150)
