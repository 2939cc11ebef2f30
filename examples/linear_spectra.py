"""Figure 8 of Smirnov (2022): a coupling that changes the spectrum of x but not its variance.

The system is dx = (−x − a y) dt + dW, dy = (−y + a x) dt + dW.
Usage: python linear_spectra.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import markovdce as md

figure, panels = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained", sharey=True)
for ax, a, max_frequency in zip(panels, (0.5**0.5, 10), (4, 16), strict=True):
    model = md.LinearSDE([[-1, -a], [a, -1]], [1, 1], ["x", "y"])
    coupled, uncoupled = (
        md.spectrum(system, target="x", frequencies=np.linspace(0, max_frequency, 200))
        for system in (model, md.cut(model, source="y", target="x"))
    )
    ax.plot(coupled / uncoupled.iloc[0], color="#D55E00", linewidth=2, label="coupled")
    ax.plot(uncoupled / uncoupled.iloc[0], "--", color="#0072B2", label="uncoupled")
    ax.set(title=f"a = {a:.3g}", xlabel="angular frequency ω")
panels[0].set_ylabel("spectrum of x / uncoupled at 0")
panels[0].legend(frameon=False)
figure.savefig(Path(*sys.argv[1:2], "linear_spectra.png"), dpi=100)
