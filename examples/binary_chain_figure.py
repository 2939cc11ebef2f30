"""Figure 4 of Chicharro and Ledberg (2012): transfer entropy does not measure the strength of a cause.

x copies y with probability (1 + g)/2, and y keeps its value with probability d.
Usage: python binary_chain_figure.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import markovdce as md


def make_binary_chain(d, g):
    copy, persistence = ([[p, 1 - p], [1 - p, p]] for p in ((1 + g) / 2, d))
    return md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": (["y"], copy), "y": (["y"], persistence)})


OPTIONS = {"target": "x", "history": 3, "base": 2}
PANELS = {
    "A  Transfer entropy": lambda chain, _: md.transfer_entropy(chain, source="y", **OPTIONS),
    "B  Change of the natural effect": lambda *systems: md.natural_effect_change(*systems, source="y", **OPTIONS),
    "C  Change of the distribution of x": lambda *systems: md.distribution_change(*systems, **OPTIONS),
}
couplings = np.linspace(0, 1, 26)
figure, panels = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
for ax, (title, compute_effect) in zip(panels, PANELS.items(), strict=True):
    for period, color, line_style in [(2, "#0072B2", "-"), (15, "#009E73", "--"), (100, "#D55E00", ":")]:
        reference = make_binary_chain(1 / period, 0)
        values = [compute_effect(make_binary_chain(1 / period, g), reference).value for g in couplings]
        ax.plot(couplings, values, line_style, color=color, linewidth=2, label=f"d = 1/{period}")
    ax.set(title=title, xlabel="coupling g", ylabel="bits")
panels[0].legend(frameon=False)
figure.savefig(Path(*sys.argv[1:2], "binary_chain_figure.png"), dpi=150)
