"""An enzyme E turns S into P: the full mechanism, Michaelis and Menten's rate law, and an intervention on S.

Usage: python michaelis_menten.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import markovdce as md

BINDING, UNBINDING, RELEASE, ENZYME = 100, 150, 50, 0.05
mechanism = md.ReactionNetwork(
    {
        "binding": f"E + S -> ES @ {BINDING}",
        "unbinding": f"ES -> E + S @ {UNBINDING}",
        "release": f"ES -> E + P @ {RELEASE}",
    },
    start={"E": ENZYME, "S": 10},
)
c1, c2 = RELEASE * ENZYME, (UNBINDING + RELEASE) / BINDING
reduced = md.ReactionNetwork({"release": "S -> P ; c1*S/(c2 + S)"}, {"c1": c1, "c2": c2}, start={"S": 10})

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
full, approximate = mechanism.simulate(np.linspace(0, 8, 161)), reduced.simulate(np.linspace(0, 8, 17))
for name, color in [("S", "#0072B2"), ("P", "#D55E00")]:
    left.plot(full["time"], full[name], color=color, label=f"{name}, mechanism")
    left.plot(approximate["time"], approximate[name], "o", color=color, markersize=4, label=f"{name}, rate law")
left.set(xlabel="time", ylabel="concentration", title="Free substrate")

# With S fixed, the mechanism produces P at a constant rate, which follows the rate law.
fixed_levels, levels = np.array([0.5, 1, 2, 4, 8, 12, 16, 20]), np.linspace(0, 20, 201)
rates = [mechanism.do({"S": level}).simulate([1, 2])["P"].diff().iloc[-1] for level in fixed_levels]
print(f"Largest difference from the rate law: {abs(rates - c1 * fixed_levels / (c2 + fixed_levels)).max():.0e}")
right.plot(levels, c1 * levels / (c2 + levels), color="#009E73", label="c₁ S / (c₂ + S)")
right.plot(fixed_levels, rates, "o", color="black", markersize=4, label="mechanism under do(S)")
right.set(xlabel="fixed concentration of S", ylabel="d[P]/dt", title="Fixed substrate")
for ax in (left, right):
    ax.legend(frameon=False, loc="center right")
figure.savefig(Path(*sys.argv[1:2], "michaelis_menten.png"), dpi=150)
