"""Diffusion in the Müller-Brown potential: from equations to three states, and the effects between them."""

import math
import sys
from pathlib import Path

import matplotlib.pyplot as plt

import markovdce as md

# The potential is the sum of the terms A exp(a u² + b u v + c v²), with u = x − x0 and v = y − y0.
TERMS = [  # A, a, b, c, x0, y0
    (-200, -1, 0, -10, 1, 0),
    (-100, -1, 0, -10, 0, 0.5),
    (-170, -6.5, 11, -6.5, -0.5, 1.5),
    (15, 0.7, 0.6, 0.7, -1, 1),
]
TEMPERATURE, LAG = 10, 0.005

drift = {"x": "0", "y": "0"}
for amplitude, a, b, c, x0, y0 in TERMS:
    u, v = f"(x - ({x0}))", f"(y - ({y0}))"
    term = f"({amplitude})*exp(({a})*{u}^2 + ({b})*{u}*{v} + ({c})*{v}^2)"
    drift["x"] += f" - {term}*(({2 * a})*{u} + ({b})*{v})"
    drift["y"] += f" - {term}*(({b})*{u} + ({2 * c})*{v})"
noise = dict.fromkeys("xy", math.sqrt(2 * TEMPERATURE))
model = md.SDE(drift, noise, bounds={"x": (-1.4, 1.1), "y": (-0.4, 2.1)})
chain = md.discretize(model, cells=60)
modes = md.compute_eigenvectors(chain, 4)
print("Timescales:", -1 / modes.eigenvalues[1:].real)

memberships = md.find_metastable_sets(chain, 3)
states = md.lump_states(chain, memberships, lag=LAG)
print(f"Three states, with a memory error of {states.memory_error:.2g}:\n{states.matrix.toarray()}")
arrivals = [states.propagate({"state": start}, 4).prob({"state": 2}) for start in range(3)]
for start in (1, 2):
    effect = md.Effect(arrivals[start] - arrivals[0], arrivals[start].error + arrivals[0].error, "probability")
    print(f"Effect of setting the state to {start}, against 0, on being in state 2 after 4 steps: {effect}")

# Two binary variables also separate the three wells, and every effect applies to them.
groups = {
    "x": {0: md.Interval(-math.inf, 0.25), 1: md.Interval(0.25, math.inf)},
    "y": {0: md.Interval(-math.inf, 0.8), 1: md.Interval(0.8, math.inf)},
}
coordinates = md.lump_states(chain, groups, lag=LAG)
for source, target in ("xy", "yx"):
    effect = md.transfer_entropy(coordinates, source=source, target=target, horizon=4)
    print(f"Transfer entropy from coarse {source} to coarse {target}: {effect}")

committor = md.compute_committor(
    chain,
    start={"y": md.Interval(1.3, math.inf)},
    goal={"x": md.Interval(0.55, math.inf), "y": md.Interval(-math.inf, 0.2)},
)
figure, axes = plt.subplots(1, 3, figsize=(13, 3.7), layout="constrained")
md.plot.eigenvectors(chain, modes, 2, ax=axes[0])
md.plot.committor(chain, committor, ax=axes[1])
md.plot.metastable_sets(chain, memberships, ax=axes[2])
figure.savefig(Path(*sys.argv[1:2], "muller_brown.png"), dpi=100)
