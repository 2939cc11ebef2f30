"""Maps with bounded noise whose trajectories diverge outside the basin of their attractor."""

import numpy as np
import pytest
from scipy import stats

import markovdce as md


def test_discretize_restricts_coupled_logistic_maps_to_attractor():
    mixture = "((y + 0.25*(x + 0.05*u))/1.2625)"
    update = {"x": "3.7*x*(1 - x)", "y": f"3.8*{mixture}*(1 - {mixture})"}
    model = md.Map(update, {"u": stats.uniform()}, start={"x": 0.3, "y": 0.4})
    chain, path = md.discretize(model, cells=24), model.simulate(20_000)
    means = [chain.stationary().marginal([name]).mean() for name in "xy"]
    assert means == pytest.approx(np.mean(path[["x", "y"]], axis=0), abs=0.02)
    forward, reverse = (md.transfer_entropy(chain, source=a, target=b) for a, b in ("xy", "yx"))
    assert forward.value > 0.3 and reverse.value <= reverse.error < 1e-6
