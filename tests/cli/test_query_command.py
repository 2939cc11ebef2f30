"""`query` on networks, linear systems and structural models, and the option --history."""

import math
import subprocess
import sys

import pytest
from support.commands import EXAMPLES, run_command, run_json_command

import markovdce as md

NETWORK = """
variable rain { type discrete [ 2 ] { no, yes }; }
variable grass { type discrete [ 2 ] { dry, wet }; }
probability ( rain ) { table 0.8, 0.2; }
probability ( grass | rain ) { (no) 0.75, 0.25; (yes) 0, 1; }
"""


@pytest.fixture
def network_path(tmp_path):
    (path := tmp_path / "grass.bif").write_text(NETWORK)
    return path


def test_query_without_target_lists_all_posteriors(network_path):
    rows = run_json_command("query", network_path, "--given", "grass=wet")
    actual = {(row["variable"], row["label"]): row["probability"] for row in rows}
    assert actual == pytest.approx(
        {("rain", "no"): 0.5, ("rain", "yes"): 0.5, ("grass", "dry"): 0, ("grass", "wet"): 1}
    )
    assert "P(variable | do(grass=wet))" in run_command("query", network_path, "--do", "grass=wet").stdout
    assert "needs a TARGET" in run_command("query", EXAMPLES / "irrigation.toml", exit_code=2).stderr


def test_query_of_network_skips_slow_imports(network_path):
    script = "import sys; from markovdce._cli import main; main(standalone_mode=False); print(*sys.modules)"
    arguments = [sys.executable, "-c", script, "query", network_path, "grass", "--do", "rain=no"]
    words = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout.split()
    assert "0.2500" in words
    assert not {"scipy", "pgmpy", "pandas", "networkx", "numba"} & set(words)


def test_screen_of_network_lists_changes_of_probabilities(network_path):
    rows = run_json_command("screen", network_path, "--intervention", "rain=yes", "--target", "grass")
    assert {row["target"]: row["change"] for row in rows} == pytest.approx({"grass=dry": -0.6, "grass=wet": 0.6})
    assert "rain=yes" in run_command("screen", network_path, "--kind", "each-label").stdout


def test_query_of_linear_system_prints_normal_distribution():
    path = EXAMPLES / "coupled_linear.toml"
    arguments = "query", path, "x@1", "y@1", "--do", "y@0=2", "--method", "gaussian"
    expected = md.query(md.load(path), [("x", 1), ("y", 1)], do={("y", 0): 2})
    assert [row["cov(y@1)"] for row in run_json_command(*arguments)] == expected.cov[1].tolist()
    assert "normal distribution" in run_command(*arguments).stdout


def test_query_of_structural_model(tmp_path):
    (path := tmp_path / "model.toml").write_text('kind = "SCM"\n[equations]\ny = "2"\nx = "y^2"\n')
    assert run_json_command("query", path, "x", "--do", "y=3") == [{"x": 9, "probability": 1}]


@pytest.mark.parametrize("history", [2, math.inf])
def test_history_option_selects_transfer_entropy(history):
    path, pair = EXAMPLES / "irrigation.toml", {"source": "rain", "target": "soil"}
    (row,) = run_json_command("effects", path, "--source", "rain", "--target", "soil", "--history", history)
    assert row["value"] == md.transfer_entropy(md.load(path), **pair, history=history).value


def test_screen_of_bayesian_network_defaults_to_each_label():
    output = run_command("screen", EXAMPLES / "sprinkler.bif", "--target", "grass", "--format", "csv").stdout
    row = next(line.split(",") for line in output.splitlines() if line.startswith("sprinkler=on,grass=wet"))
    assert float(row[3]) == pytest.approx(0.64 * 0.8 + 0.36 * 0.98)
