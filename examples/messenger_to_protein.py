"""Compute the exact transfer entropy between mRNA and protein from the master equation.

Usage: python messenger_to_protein.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import markovdce as md

gene = md.load(Path(__file__).with_name("gene_expression.toml")).with_parameters({"k_p": 1})
pair = {"source": "mRNA", "target": "protein"}
print("Transfer entropy, mRNA to protein:", md.transfer_entropy(gene, **pair, base=2))
print("Transfer entropy, protein to mRNA:", md.transfer_entropy(gene, source="protein", target="mRNA", base=2))

chain = md.discretize(gene)
table = md.effects(chain, horizons=np.geomspace(0.01, 5, 18).tolist(), base=2)
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
image = left.imshow(chain.stationary().to_numpy()[:9, :19], origin="lower", aspect="auto", cmap="Blues")
left.set(xlabel="protein molecules", ylabel="mRNA molecules", title="Stationary distribution", xticks=range(0, 19, 3))
figure.colorbar(image, label="probability")
for ((source, target), rows), line_style, color in zip(
    table.groupby(["source", "target"]), ["-", "--"], ["#0072B2", "#D55E00"], strict=True
):
    right.semilogx(rows["horizon"], rows["value"], line_style, color=color, label=f"{source} → {target}")
right.set(xlabel="horizon, in lifetimes of the mRNA", ylabel="bits", title="Transfer entropy")
right.legend(frameon=False)
figure.savefig(Path(*sys.argv[1:2], "messenger_to_protein.png"), dpi=120)
