"""The commands on equations, reactions and static models, against closed forms."""

import math

import numpy as np
import pytest
from scipy import stats
from support.commands import EXAMPLES, run_command, run_json_command

LINEAR, GENE, MAP = (EXAMPLES / f"{name}.toml" for name in ("coupled_linear", "gene_expression", "noisy_map"))
MODELS = {
    "ode": 'kind = "ode"\ndrift = {x = "y - k*x", y = "-y"}\nparameters = {k = 1}\nstart = {x = 1, y = 0}',
    "scm": 'kind = "scm"\nequations = {y = "u", x = "a*y"}\nnoise = {u = "norm"}\nparameters = {a = 2}',
    "market": 'kind = "scm"\nequations = {price = "10 - supply", supply = "price/4"}',
}


@pytest.fixture
def write_model(tmp_path):
    def write_file(name):
        (path := tmp_path / f"{name}.toml").write_text(MODELS[name])
        return path

    return write_file


def test_effects_of_linear_system_match_closed_form():
    values = {row["quantifier"]: row["value"] for row in run_json_command("effects", LINEAR, "--source", "y")}
    assert values["variance_effect"] == pytest.approx(50)
    assert values["transfer_entropy"] == pytest.approx(12.745, abs=1e-3)
    assert {row["value"] for row in run_json_command("effects", LINEAR, "--do", "y=1")} == {0}


def test_describe_gives_stationary_moments():
    x, _ = run_json_command("describe", LINEAR, "--do", "y=1")
    assert (x["mean"], x["deviation"]) == pytest.approx((10, 0.5**0.5))
    _, y = run_json_command("describe", MAP, "--set", "b=0.8")
    assert y["deviation"] == pytest.approx(1 / 0.6, rel=1e-2)
    messenger, _ = run_json_command("describe", GENE, "--set", "k_m=1", "--set", "k_p=0.5")
    assert (messenger["mean"], messenger["deviation"]) == pytest.approx((1, 1), rel=1e-2)


def test_query_of_reactions_gives_poisson_distribution(tmp_path):
    rows = run_json_command("query", GENE, "protein", "--do", "mRNA=3", "--plot", tmp_path / "distribution.svg")
    assert [row["probability"] for row in rows[:30]] == pytest.approx(stats.poisson(15).pmf(range(30)))
    assert "protein: mean 15.0000" in run_command("query", GENE, "protein", "--do", "mRNA=3").stdout


def test_query_discretizes_map():
    rows = run_json_command("query", MAP, "x", "--do", "y=1")
    assert sum(row["x"] * row["probability"] for row in rows) == pytest.approx(1.6 * math.tanh(1), rel=1e-2)
    assert "'y' is fixed by --do" in run_command("query", MAP, "y", "--do", "y=1", exit_code=2).stderr


def test_simulate_applies_set_and_do_to_ode(write_model):
    rows = run_json_command("simulate", write_model("ode"), "--until", 1, "--set", "k=2", "--set", "x=3", "--do", "y=4")
    assert rows[-1]["x"] == pytest.approx(2 + math.exp(-2), rel=1e-6)
    rows = run_json_command("simulate", write_model("ode"), "--until", 1, "--step", 0.5, "--do", "y=t^2")
    assert [row["y"] for row in rows] == [0, 0.25, 1]


def test_commands_sample_and_solve_static_models(write_model, tmp_path):
    rows = run_json_command("simulate", write_model("scm"), "--set", "a=3", "--plot", tmp_path / "samples.svg")
    assert len(rows) == 100 and all(row["x"] == pytest.approx(3 * row["y"]) for row in rows)
    assert [row["value"] for row in run_json_command("describe", write_model("market"))] == pytest.approx([8, 2])


def test_sweep_equals_effects_at_each_point():
    rows = run_json_command("sweep", MAP, "--over", "c=0,0.8", "--source", "y", "--tolerance", 1e-2)
    (single_row,) = run_json_command(
        "effects", MAP, "--source", "y", "--quantifier", "transfer_entropy", "--tolerance", 1e-2
    )
    assert [row["value"] for row in rows] == pytest.approx([0, single_row["value"]], abs=1e-9)


def test_do_intervenes_on_bayesian_network(reference):
    pytest.importorskip("pgmpy")
    asia, intervention = reference / "bayes/asia.bif", ["--do", "lung=yes"]
    marginals = {
        (row["variable"], row["value"]): row["probability"] for row in run_json_command("describe", asia, *intervention)
    }
    assert (marginals["smoke", "yes"], marginals["dysp", "yes"]) == pytest.approx((0.5, 0.45 * 0.9 + 0.55 * 0.7))
    rows = run_json_command("simulate", asia, *intervention, "--repetitions", 10_000)
    for (name, label), probability in marginals.items():
        assert np.mean([row[name] == label for row in rows]) == pytest.approx(probability, abs=0.02)


def test_commands_read_sbml(reference):
    maillard = reference / "sbml/BIOMD0000000052.xml"
    rows = run_json_command("simulate", maillard, "--until", 10, "--do", "Glu=0")
    assert {row["Melanoidin"] for row in rows} == {0}
    assert {row["variable"]: row["parents"] for row in run_json_command("describe", maillard)}["Melanoidin"] == "AMP"


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("ode", ["query", "x"], "markovdce simulate"),
        ("ode", ["simulate"], "--until is required"),
        ("ode", ["simulate", "--until=1", "--amounts"], "does not accept --amounts"),
        ("ode", ["simulate", "--until=1", "--set=K=1"], "Did you mean 'k'"),
        ("ode", ["simulate", "--until=1", "--do=y=1", "--do=y=2"], "set twice"),
        ("ode", ["describe", "--start=x=1"], "does not accept --start"),
        ("scm", ["effects"], "has no time"),
        ("scm", ["sweep", "--over=a=1,2"], "has no time"),
        ("scm", ["simulate", "--until=1"], "does not accept --until"),
        ("market", ["describe", "--set=a=1"], "no named parameters"),
    ],
)
def test_commands_reject_unsupported_model_kind(write_model, name, arguments, message):
    assert message in run_command(arguments[0], write_model(name), *arguments[1:], exit_code=2).stderr


def test_simulate_passes_tolerance_to_solver():
    def simulate_mrna(*options):
        arguments = "simulate", EXAMPLES / "gene_expression.toml", "--until", 1, "--step", 1, *options
        return run_json_command(*arguments)[-1]["mRNA"]

    assert 1e-9 < abs(simulate_mrna("--tolerance", 1e-3) / simulate_mrna() - 1) < 1e-2
