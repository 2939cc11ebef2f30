import io
import math

import numpy as np
import pandas as pd
import pytest
from support.commands import run_command

import markovdce as md

SWITCH = "Signal, Signal\nDeath, Signal & !Life\nLife, Signal & !Death\n"
START = md.InitialCondition({"Signal": 1}, rest=0)


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "switch.bnet").write_text(SWITCH)
    return path


def test_screen_interventions_gives_fates_of_race(path):
    switch = md.load(path, update="asynchronous", rates={"Death": 3})
    table = md.screen_interventions(switch, "knockout", target="Death", initial=START)
    assert list(table) == ["intervention", "target", "baseline", "value", "change", "error", "method"]
    assert table["intervention"].tolist() == ["Signal=0", "Death=0", "Life=0"]
    assert table["baseline"].tolist() == pytest.approx([0.75] * 3)
    assert table["change"].tolist() == pytest.approx([-0.75, -0.75, 0.25])
    table = md.screen_interventions(switch, "overexpression", target="Life", initial=START)
    assert table["value"].tolist() == pytest.approx([0.25, 0, 1])
    pairs = md.screen_interventions(switch.do({"Signal": 1}), "double_knockout", target="Life", initial=START)
    assert pairs["intervention"].tolist() == ["Death=0, Life=0"]


@pytest.mark.parametrize("as_matrix", [False, True])
def test_screen_interventions_starts_from_unperturbed_stationary_distribution(as_matrix):
    copy = {"z": (["x"], np.eye(2)), "x": (["y"], np.eye(2)), "y": ([], [0.25, 0.75])}
    chain = md.MarkovChain.from_mechanisms(dict.fromkeys(copy, 2), copy)
    chain = md.MarkovChain(chain.matrix, chain.variables) if as_matrix else chain
    table = md.screen_interventions(chain, [{"y": 0}], target=["z", "x"], horizon=1)
    assert table["value"].tolist() == pytest.approx([0.75, 0])


@pytest.mark.parametrize("update", ["synchronous", "asynchronous"])
def test_screen_interventions_samples_unperturbed_stationary_start(tmp_path, update):
    (path := tmp_path / "cascade.bnet").write_text("a, 1\nb, a\nc, b\nd, c & !a | b")
    cascade, options = md.load(path, noise=0.05, update=update), {"target": ["c", "d"], "horizon": 1}
    exact, sampled = (md.screen_interventions(cascade, method=x, **options) for x in ("exact", "monte_carlo"))
    assert (abs(sampled["change"] - exact["change"]) <= sampled["error"]).all()
    assert sampled["error"].max() < 0.05


def test_screen_interventions_on_linear_system_starts_from_unperturbed_mean():
    system = md.LinearSDE([[-1, 1], [0, -1]], np.eye(2), ["x", "y"], intercept=[0, 2])
    table = md.screen_interventions(system, [{"y": 0}], horizon=1)
    assert table["value"].tolist() == pytest.approx([2 * math.exp(-1), 0])


def test_screen_interventions_varies_parameters():
    network = md.ReactionNetwork({"in": " -> A @ k", "out": "A -> @ 1"}, {"k": 3})
    table = md.screen_interventions(network, [{"k": 5}, {"A": 1}])
    assert table["change"].tolist() == pytest.approx([2, -2])


def test_screen_interventions_names_invalid_arguments(path):
    with pytest.raises(md.InputError, match="Did you mean 'knockout'"):
        md.screen_interventions(md.load(path), "knock-out")
    with pytest.raises(md.InputError, match="Under the intervention Life=2: Unknown label 2"):
        md.screen_interventions(md.load(path), [{"Life": 2}], initial=START)
    with pytest.raises(md.Undefined, match="Give `initial`"):
        md.screen_interventions(md.load(path))


def test_screen_command_prints_changes_and_draws_heat_map(path):
    arguments = ["screen", path, "--update=asynchronous", "--initial=Signal=1", "--initial=rest=0", "--target=Death"]
    lines = run_command(*arguments, "--plot", path.with_suffix(".svg")).stdout.splitlines()
    assert ["Life=0", "Death", "0.5000", "1.0000", "0.5000"] in [line.split()[:5] for line in lines]
    assert path.with_suffix(".svg").stat().st_size
    table = pd.read_csv(io.StringIO(run_command(*arguments, "--intervention=Life=0,Signal=1", "--format=csv").stdout))
    assert table["value"].tolist() == [1]
    assert md.plot.screen(table).images[0].get_array().tolist() == [[0.5]]


@pytest.mark.parametrize("horizon", [2, math.inf])
def test_sampled_screen_gives_zero_change_upstream_of_intervention(path, horizon):
    switch, arguments = md.load(path, noise=0.2), {"target": ["Signal", "Life"], "horizon": horizon, "initial": START}
    sampled = md.screen_interventions(switch, [{"Death": 0}], method="monte_carlo", tolerance=0.2, **arguments)
    expected = switch.do({"Death": 0}).propagate(START, min(horizon, 200))
    assert sampled["change"][0] == 0
    assert sampled["change"][1] > sampled["error"][1]
    assert (abs(sampled["value"] - [expected.mean("Signal"), expected.mean("Life")]) <= sampled["error"]).all()
