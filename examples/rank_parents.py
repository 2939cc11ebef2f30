"""Rank the parents of species P from five simulated experiments on a small pathway.

experiments.csv is the table that `simulate_experiments` returns.
Usage: python rank_parents.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import markovdce as md

PATHWAY = md.ReactionNetwork(
    {
        "activation": "Precursor -> A @ k1",
        "side": "A -> Waste @ k2",
        "release": "Store -> B @ k3",
        "binding": "A + B -> P @ 0.5",
        "decay": "P -> Q @ 0.2",
    },
    parameters={"k1": 0.6, "k2": 0.2, "k3": 0.4},
    start={"Precursor": 2, "Store": 2, "B": 0.5},
)
# No environment modifies the two reactions that change P.
ENVIRONMENTS = {
    "control": PATHWAY,
    "more precursor": PATHWAY.with_start({"Precursor": 4}),
    "slow release": PATHWAY.with_parameters({"k3": 0.08}),
    "fast side reaction": PATHWAY.with_parameters({"k2": 0.9}),
    "spiked": PATHWAY.with_start({"A": 1.5, "Store": 3.5}),
}


def simulate_experiments():
    tables = {
        name: model.simulate(np.linspace(0, 10, 11), measurement_noise=0.02, repetitions=3, seed=seed)
        for seed, (name, model) in enumerate(ENVIRONMENTS.items())
    }
    return pd.concat(tables, names=["environment"]).reset_index("environment").round(3)


experiments = simulate_experiments()
ranking = md.series.rank_parents(experiments, target="P")
print(ranking)
print("True model: d(P)/dt = 0.5*A*B - 0.2*P")

plt.style.use("tableau-colorblind10")
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for (name, rows), marker in zip(experiments.groupby("environment", sort=False), "os^vD", strict=True):
    (line,) = left.plot(rows.groupby("time")["P"].mean(), label=name)
    left.plot(rows["time"], rows["P"], marker, color=line.get_color(), markersize=3)
left.set(xlabel="time", ylabel="concentration of P", title="Five simulated environments", ylim=(-0.1, 1.75))
left.legend(frameon=False, fontsize="small", ncols=3, loc="upper center")
md.plot.parents(ranking, right).set_title("Parents of P (truly A, B and P)")
figure.savefig(Path(*sys.argv[1:2], "rank_parents.png"), dpi=150)
