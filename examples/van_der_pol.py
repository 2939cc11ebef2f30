"""Information flows between two noisy van der Pol oscillators, where (y, w) drives (x, v).

The model has four variables, so the rates are sampled. The Ay-Polani flow grows with the square of the coupling.
Transfer entropy falls behind it as the oscillators synchronize, because the target then predicts its source.

Usage: python van_der_pol.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import markovdce as md

COUPLINGS = [0, 0.1, 0.2, 0.3]
oscillators = md.SDE(
    drift={"x": "v", "v": "0.2*(1 - x^2)*v - 1.04*x + k*(y - x)", "y": "w", "w": "0.2*(1 - y^2)*w - 0.96*y"},
    diffusion={"v": 0.3, "w": 0.3},
    parameters={"k": 0},
)

figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
for function, label, marker in (
    (md.ay_polani_flow, "Ay-Polani flow", "s"),
    (md.transfer_entropy, "transfer entropy", "o"),
):
    effects = [
        function(oscillators.with_parameters({"k": k}), source=["y", "w"], target=["x", "v"], tolerance=0.1)
        for k in COUPLINGS
    ]
    print(label, *effects, sep="\n    ")
    ax.errorbar(COUPLINGS, [x.value for x in effects], [x.error for x in effects], marker=marker, label=label)
ax.set(xlabel="coupling", ylabel="nats per unit time", title="Effects between two van der Pol oscillators")
ax.legend(loc="upper left")
figure.savefig(Path(*sys.argv[1:2], "van_der_pol.png"), dpi=150)
