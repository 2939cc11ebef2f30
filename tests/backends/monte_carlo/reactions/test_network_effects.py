"""Sampled effects on reaction networks, against the master equation and closed forms."""

import math

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats
from support.reaction_networks import ENZYME, GENE, TELEGRAPH

import markovdce as md
from markovdce._backends.monte_carlo.reactions import context
from markovdce._cli import main
from markovdce._discretize.master_equation import state_enumeration

SAMPLING = {"method": "monte_carlo", "tolerance": 0.08}
PAIR = {"source": "m", "target": "p"}
VARIATION = {"variations": md.Variation({"m": 0}, {"m": 4}), "target": "p", "horizon": 0.5}
EPIDEMIC = md.ReactionNetwork({"infect": "S + I -> 2 I @ 0.1", "recover": "I -> R @ 1"}, start={"S": 20, "I": 1})
BINDING = md.ReactionNetwork({"bind": "A + B -> C @ 0.2", "unbind": "C -> A + B @ 1"}, start={"A": 6, "B": 5})
RELAY = md.ReactionNetwork(TELEGRAPH.reactions | {"read": "m -> m + p @ 1", "clear": "p -> @ 2"}, start={"off": 1})
LONG_RUN = {"horizon": math.inf, "initial": "start"}


@pytest.mark.parametrize(
    ("name", "network", "arguments"),
    [
        ("average_causal_effect", TELEGRAPH, {"source": "on", "target": "m", "horizon": (0.5, 1)}),
        ("average_causal_effect", GENE, PAIR | {"values": (0, 3), "horizon": math.inf}),
        ("average_causal_effect", EPIDEMIC, {"source": "I", "target": "R", "values": (1, 3)} | LONG_RUN),
        ("average_causal_effect", BINDING, {"source": "A", "target": "C", "values": (2, 9)} | LONG_RUN),
        ("transfer_entropy", RELAY, {"source": "on", "target": "p"}),  # the rate depends on the hidden `m`
        ("transfer_entropy", TELEGRAPH, {"source": "on", "target": "m", "horizon": 0.3}),
        ("dce", GENE, VARIATION | {"distinction": "total_variation"}),
        ("dce", GENE, VARIATION | {"distinction": "variance"}),
    ],
)
def test_sampled_effect_covers_master_equation(name, network, arguments):
    sampled, exact = (getattr(md, name)(network, **arguments | options) for options in (SAMPLING, {"method": "exact"}))
    assert sampled.method == "monte_carlo"
    assert np.max(abs(sampled.value - exact.value)) <= sampled.error + exact.error


def test_auto_samples_timed_parameter_for_any_n_jobs():
    network = GENE.with_parameters({"kp": "where(t < 1, 2, 0)"})
    arguments = PAIR | {"values": (0, 10), "horizon": 2, "initial": "start"}
    effect = md.average_causal_effect(network, **arguments)
    assert abs(effect.value - 100 * math.exp(-1.6) * (1 - math.exp(-0.2))) <= effect.error <= 0.02 * effect.value
    assert md.average_causal_effect(network, **arguments, n_jobs=2) == effect
    with pytest.raises(md.Undefined, match=r"depends on time.* such as 'start'"):
        md.transfer_entropy(network, **PAIR)


def test_average_effect_without_values_adds_one_molecule():
    with pytest.warns(md.Note, match="one additional molecule"):
        effect = md.average_causal_effect(GENE, **PAIR, horizon=1)
    assert effect.value == pytest.approx(7.5 * (math.exp(-0.8) - math.exp(-1)), rel=1e-7)


def test_auto_samples_table_of_large_network(monkeypatch):
    """Each molecule passes through the stages independently, so it is at stage k with a Poisson probability."""
    monkeypatch.setattr(state_enumeration, "_LIMITED_STATE_COUNT", 100)
    stages = {f"r{k}": f"x{k} -> x{k + 1} @ 1" for k in range(12)}
    network = md.ReactionNetwork(stages, start={f"x{k}": 3 for k in range(12)})
    with pytest.warns(md.Note, match="one additional molecule"):
        table = md.effects(network, "average_causal_effect", 1, initial="start", source="x1", tolerance=0.1)
    expected = [*stats.poisson(1).pmf([-1, *range(1, 11)]), stats.poisson(1).sf(10)]
    assert set(table["method"]) == {"monte_carlo"}
    assert (abs(table["value"] - expected) <= table["error"]).all()


@pytest.mark.parametrize(
    "arguments",
    [
        {"targets": "m", "given": {"on": 1}},
        {"targets": [("m", 1)], "do": {("m", 0.5): 3}, "given": {("on", -1): [1]}},
        {"targets": [("on", 0.5), ("m", 1)], "given": {("m", 0.5): md.Interval(0, 2)}, "start": "start"},
        {"targets": "m", "do": {"on": 2}},
    ],
)
def test_sampled_query_covers_master_equation(arguments):
    sampled, exact = md.query(TELEGRAPH, **arguments, **SAMPLING), md.query(TELEGRAPH, **arguments)
    assert (sampled.method, exact.method) == ("monte_carlo", "chain")
    assert abs(sampled.to_pandas().sub(exact.to_pandas(), fill_value=0)).max() <= sampled.error


def test_query_samples_intervention_outside_truncation():
    result = md.query(GENE, [("m", 1)], do={("m", 0): 500}, start="start", tolerance=0.1)
    assert result.mean() == pytest.approx(498 / math.e + 2, abs=0.5)


def test_query_command_samples_timed_network(tmp_path):
    path = tmp_path / "pulse.toml"
    path.write_text('kind = "reactions"\nreactions = {make = "-> A ; where(t < 1, 2, 0)"}\n')
    result = CliRunner().invoke(main, ["query", str(path), "A@3", "--start", "A=0", "--format", "csv"])
    assert float(result.stdout.splitlines()[1].split(",")[1]) == pytest.approx(math.exp(-2), abs=0.006)


def test_variance_effect_samples_marginal_of_source(monkeypatch):
    monkeypatch.setattr(state_enumeration, "_LIMITED_PLANAR_STATE_COUNT", 2)
    effect = md.variance_effect(GENE.with_start({"m": 1}), **PAIR, tolerance=0.08)
    assert effect.method == "monte_carlo"
    assert abs(effect.value - 1.5 / 1.8) <= effect.error


@pytest.mark.parametrize(
    "reactions",
    [
        {"a": "-> A ; 60/(1 + (B/8)^4)", "b": "-> B ; 50/(1 + (A/8)^4)", "c": "A -> @ 1", "d": "B -> @ 1"},
        {"birth": "A -> 2 A @ 2", "death": "A -> @ 1", "crowd": "2 A -> A @ 0.015", "b": "B -> @ 1"},
        {"in": "-> A ; 10 + 10*B", "out": "A -> @ 1", "on": "-> B ; 1e-12*(1 - B)", "off": "B -> @ 1e-12"},
        {"in": "-> A @ 1", "b": "B -> @ 1"},
    ],
    ids=["toggle switch", "extinction", "slow switch", "growth"],
)
def test_long_run_without_mixing_is_not_converged(reactions, monkeypatch):
    monkeypatch.setattr("markovdce._estimators.mixing.MAX_MIXING_OPERATION_COUNT", 2e9)
    network = md.ReactionNetwork(reactions, start={"A": 60})
    with pytest.raises(md.NotConverged, match=r"do not mix|grows without bound"):
        md.screen_interventions(network, [{"B": 0}], target="A", initial="start", method="monte_carlo")


def test_sampling_rejects_undefined_and_costly_effects(monkeypatch):
    with pytest.raises(md.Undefined, match="absorbing state"):
        md.transfer_entropy(ENZYME, source="C", target="P", method="monte_carlo")
    with pytest.raises(md.Undefined, match="'same_noise' is not defined"):
        md.dce(GENE, **VARIATION, distinction="same_noise", method="monte_carlo")
    with pytest.raises(md.Error, match="'p' is 0 ± 0 in the reference"):
        md.dce(GENE, md.Variation({"m": 0, "p": 0}, {"m": 0, "p": 1}), target="p", horizon=1, method="monte_carlo")
    monkeypatch.setattr(context, "MAX_WORK", 1e6)
    with pytest.raises(md.NotConverged, match="larger `tolerance`"):
        md.average_causal_effect(GENE, **PAIR, values=(0, 1), horizon=1, initial="start", method="monte_carlo")
