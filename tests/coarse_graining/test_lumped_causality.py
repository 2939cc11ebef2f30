import math

import numpy as np
import pytest
from scipy import linalg, stats

import markovdce as md

HALVES = {0: md.Interval(-math.inf, 0), 1: md.Interval(0, math.inf)}
PAIR = {"source": "y", "target": "x"}


def create_chain(parents, seed=0):
    rng, variables = np.random.default_rng(seed), dict.fromkeys(parents, (-2, -1, 1, 2))
    tables = {name: (list(names), rng.dirichlet([0.4] * 4, [4] * len(names))) for name, names in parents.items()}
    return md.MarkovChain.from_mechanisms(variables, tables)


def test_natural_effect_exists_between_halves_of_driven_diffusion():
    model = md.SDE({"x": "x - x^3 + y", "y": "-y"}, {"x": 1, "y": 1}, bounds={"x": (-2, 2), "y": (-2, 2)})
    fine = md.discretize(model, cells=8)
    lumped = md.lump_states(fine, {"x": HALVES, "y": HALVES}, lag=0.5)
    assert list(md.causal_graph(lumped).edges) == [("y", "x")]
    joint = fine.stationary().to_numpy().reshape(-1, 1) * linalg.expm(0.5 * fine.generator.toarray())
    expected = joint.reshape(8, 2, 4, 2, 4, 8).sum(axis=(0, 2, 4, 5))
    assert md.natural_effect(lumped, **PAIR, history=1).to_numpy() == pytest.approx(expected, abs=1e-9)
    with pytest.raises(md.NoNaturalEffect, match="x <- y"):
        md.natural_effect(lumped, source="x", target="y", history=1)


def test_coarsened_confounder_blocks_no_path():
    fine = create_chain({"x": "xyz", "y": "yz", "z": "z"})
    assert md.has_natural_effect(md.lump_states(fine, {"x": HALVES, "y": HALVES}), **PAIR, given="z")
    verdict = md.has_natural_effect(md.lump_states(fine, {"z": HALVES}), **PAIR, given="z")
    assert not verdict and verdict.hold is None and "fine state of z" in verdict.reason
    assert not md.has_natural_effect(md.lump_states(fine, {"x": HALVES}, lag=2), **PAIR, given="z")


@pytest.mark.parametrize("horizon", [2, math.inf])
def test_variance_effect_cuts_fine_chain(horizon):
    fine = create_chain({"x": "xy", "y": "y"})
    lumped = md.lump_states(fine, {"x": HALVES, "y": HALVES}, lag=2)
    stationary = fine.stationary()
    uncoupled = md.cut(fine, **PAIR).propagate(stationary, 2 * horizon)
    coupled_fraction, uncoupled_fraction = (x.prob({"x": HALVES[1]}) for x in (stationary, uncoupled))
    expected = coupled_fraction * (1 - coupled_fraction) / (uncoupled_fraction * (1 - uncoupled_fraction)) - 1
    effect = md.variance_effect(lumped, **PAIR, horizon=horizon)
    assert abs(effect.value - expected) <= effect.error < abs(expected) / 5
    if horizon == math.inf:
        assert md.cut(lumped, **PAIR).stationary().prob({"x": 1}) == pytest.approx(uncoupled_fraction, rel=1e-10)


@pytest.mark.parametrize("max_filtered_states", [64, 0])
def test_error_of_whole_past_change_covers_fine_chains(monkeypatch, max_filtered_states):
    monkeypatch.setattr("markovdce._causal.effect_change._MAX_FILTERED_STATES", max_filtered_states)
    fine_chains = [create_chain({"x": "xy", "y": "y"}, seed) for seed in (1, 2)]
    first, second = (md.query(x, [*(("y", t) for t in range(-6, 1)), ("x", 1)]).to_numpy() for x in fine_chains)
    q, p = (x.reshape((2, 2) * 8).sum(axis=tuple(range(1, 16, 2))).reshape(-1, 2) for x in (first, second))
    expected = p.sum(axis=1) @ stats.entropy(p, q, axis=1)
    lumped = [md.lump_states(x, {"x": HALVES, "y": HALVES}) for x in fine_chains]
    effect = md.natural_effect_change(*lumped, **PAIR, history=math.inf, distinction="kl")
    assert abs(effect.value - expected) <= 1.02 * effect.error < 3 * abs(effect.value - expected)
