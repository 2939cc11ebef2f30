"""Information flows between two noisy phase oscillators, where y drives x and x does not drive y.

When the coupling exceeds the detuning, the phases lock and the phase of x nearly determines that of y. Transfer
entropy then falls far below the Ay-Polani flow, which draws y independently of x. All flows from x to y are 0.

Usage: python phase_oscillators.py [OUTPUT_DIRECTORY]
"""

import math
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import markovdce as md

DETUNING = 0.5
oscillators = md.SDE(
    drift={"x": "1 + coupling*sin(y - x)", "y": "1 + detuning"},
    diffusion={"x": 0.4, "y": 0.4},
    parameters={"coupling": 0, "detuning": DETUNING},
    periodic={"x": (0, 2 * math.pi), "y": (0, 2 * math.pi)},
)
CURVES = {
    "ay_polani_flow": ("Ay-Polani flow", "#D55E00", "s"),
    "transfer_entropy": ("transfer entropy", "#0072B2", "o"),
    "liang_kleeman_flow": ("Liang-Kleeman flow", "#009E73", "^"),
}
table = md.sweep(oscillators, {"coupling": np.linspace(0, 1.2, 7)}, quantifiers=list(CURVES))
print(table.pivot(index="coupling", columns=["source", "quantifier"], values="value").round(4).to_string())
print(f"The largest error estimate is {table['error'].max():.1g} nats per unit time.")

figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
for name, (label, colour, marker) in CURVES.items():
    rows = table[(table["quantifier"] == name) & (table["source"] == "y")]
    ax.plot(rows["coupling"], rows["value"], marker=marker, color=colour, label=f"{label}, y → x")
reverse_flow = table[table["source"] == "x"].groupby("coupling")["value"].max()
ax.plot(reverse_flow.index, reverse_flow, "--", color="0.4", label="all three, x → y")
ax.axvline(DETUNING, color="0.8", zorder=0)
ax.annotate("  phase locking", (DETUNING, 0.65), xycoords=("data", "axes fraction"), color="0.4")
ax.set(xlabel="coupling", ylabel="nats per unit time", title="Effects between two phase oscillators")
ax.legend(loc="upper left")
figure.savefig(Path(*sys.argv[1:2], "phase_oscillators.png"), dpi=150)
