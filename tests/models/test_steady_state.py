"""Steady states and the linear noise approximation, against closed forms and the master equation."""

import math

import numpy as np
import pytest
from click.testing import CliRunner

import markovdce as md
from markovdce._cli import main
from markovdce._models.deterministic import long_run

GENE = {"on": "off -> on @ 1", "off": "on -> off @ 2", "make": "on -> on + P @ 4", "decay": "P -> @ 1"}
PAIR = {"source": "on", "target": "P"}


@pytest.fixture(scope="module")
def equivalent_systems():
    """Return the approximation with the total on + off = 3, and the system without `off`, derived by hand."""
    reduced = md.LinearSDE([[-3, 0], [4, -1]], [4, 8], ["on", "P"], intercept=[3, 0])
    return md.linearize_model(md.ReactionNetwork(GENE, start={"off": 3})), reduced


@pytest.mark.parametrize(("start", "expected"), [(0.1, 1), (-3, -1)])
def test_find_steady_state_follows_start(start, expected):
    for model in (md.ODE({"x": "x - x^3"}), md.SDE({"x": "x - x^3"}, {"x": 1}), md.Map({"x": "x + (x - x^3)/20"})):
        assert md.find_steady_state(model.with_start({"x": start})) == {"x": pytest.approx(expected, rel=1e-9)}


def test_find_steady_state_finds_final_size_of_epidemic():
    network = md.ReactionNetwork({"infect": "S + I -> 2 I @ 2", "recover": "I -> R @ 1"}, start={"S": 0.99, "I": 0.01})
    state = md.find_steady_state(network)
    assert state["I"] == 0
    assert state["S"] == pytest.approx(0.99 * math.exp(-2 * (1 - state["S"])), rel=1e-8)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (md.ODE({"x": "y", "y": "(1 - x^2)*y - x"}, start={"x": 1, "y": 0}), "oscillates"),
        (md.Map({"x": "3.2*x*(1 - x)"}, start={"x": 0.3}), "oscillates"),
        (md.ODE({"x": "x - x^3"}, start={"x": 0}), "unstable"),
        (md.ODE({"x": "1"}, start={"x": 0}), "no steady state"),
    ],
)
def test_find_steady_state_names_cause_of_failure(model, message):
    with pytest.raises(md.Undefined, match=message):
        md.find_steady_state(model)


def test_linearize_model_has_moments_of_master_equation(equivalent_systems):
    stationary = equivalent_systems[0].stationary()
    exact = md.discretize(md.ReactionNetwork(GENE, start={"off": 3})).stationary()
    assert stationary.mean == pytest.approx([exact.mean(x) for x in ("off", "on", "P")])
    assert np.diag(stationary.cov) == pytest.approx([exact.variance(x) for x in ("off", "on", "P")])


@pytest.mark.parametrize("name", ["transfer_entropy", "liang_kleeman_flow", "granger_causality", "variance_effect"])
def test_closed_forms_allow_conserved_total(equivalent_systems, name):
    actual, expected = (getattr(md, name)(system, **PAIR).value for system in equivalent_systems)
    assert actual == pytest.approx(expected, rel=1e-8)


def test_spectra_allow_conserved_total(equivalent_systems):
    for function, arguments in ((md.spectrum, {"target": "P"}), (md.spectral_effect, PAIR)):
        actual, expected = (np.asarray(function(x, **arguments, frequencies=[0, 1])) for x in equivalent_systems)
        assert actual == pytest.approx(expected, rel=1e-8)


def test_intervention_changes_conserved_total(equivalent_systems):
    assert md.average_causal_effect(equivalent_systems[0], **PAIR, horizon=math.inf).value == pytest.approx(4 / 3)
    assert equivalent_systems[0].do({"off": 4}).stationary().mean == pytest.approx([4, 2, 8])
    assert equivalent_systems[0].do({"P": 1}).stationary().mean == pytest.approx([2, 1, 1])


def test_linearize_model_approaches_master_equation():
    network = md.ReactionNetwork({"in": "-> A @ 2", "out": "2 A -> @ 1"}, start={"A": 0.5})
    with pytest.raises(md.Undefined, match="system_size"):
        md.linearize_model(network)
    scaled = network.with_system_size(200)
    assert md.linearize_model(scaled).stationary().cov.item() == pytest.approx(150)
    assert md.discretize(scaled).stationary().variance("A") == pytest.approx(150, rel=2e-3)


def test_sweep_varies_initial_values():
    model = md.ODE({"x": "k*y^2 - x", "y": "0"}, {"k": 1}, {"x": 0, "y": 1})
    table = md.sweep(model, {"y": [1, 2], "k": [3]}, "average_causal_effect", math.inf, source="y")
    assert table["value"].tolist() == pytest.approx([6, 12])


def test_commands_linearize_and_sweep(tmp_path):
    path = tmp_path / "model.toml"
    reactions = "\n".join(f'{name} = "{text}"' for name, text in GENE.items())
    path.write_text(f'kind = "reactions"\nstart = {{off = 0.3}}\n[reactions]\n{reactions}')
    result = CliRunner().invoke(main, ["effects", str(path), "--system-size", "10", "--linearize"])
    assert "Method: gaussian" in result.output
    arguments = "--over off=3,6 --source off --target P --horizon inf --format csv"
    result = CliRunner().invoke(main, ["sweep", str(path), *arguments.split()])
    assert [float(line.split(",")[5]) for line in result.stdout.splitlines()[1:]] == pytest.approx([4 / 3] * 2)


def test_find_steady_state_limits_work_before_late_input(monkeypatch):
    monkeypatch.setattr(long_run, "_MAX_EVALUATION_COUNT", 1e4)
    model = md.ODE({"x": "y", "y": "-x - where(t < 1e7, 0, y)"}, start={"x": 1, "y": 0})
    with pytest.raises(md.NotConverged, match="No steady state was confirmed"):
        md.find_steady_state(model)


def test_describe_omits_conserved_total_from_relaxation_times(tmp_path):
    path = tmp_path / "model.toml"
    path.write_text('kind = "reactions"\nreactions = {f = "A -> B @ 1", r = "B -> A @ 3"}\nstart = {A = 100}\n')
    assert "units of time: 0.25\n" in CliRunner().invoke(main, ["describe", str(path), "--linearize"]).output
