"""`markovdce parents`."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import markovdce as md
from markovdce._cli import main

EXPERIMENTS = Path(__file__).parents[2] / "examples" / "experiments.csv"


def run_parents(*arguments):
    return CliRunner().invoke(main, ["parents", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def ranking():
    return md.series.rank_parents(pd.read_csv(EXPERIMENTS), target="P")


def test_parents_rows_equal_python_result(ranking):
    printed_table = pd.read_csv(io.StringIO(run_parents(EXPERIMENTS, "--target", "P", "--format", "csv").stdout))
    pd.testing.assert_frame_equal(printed_table, ranking.variables)
    best_model = json.loads(run_parents(EXPERIMENTS, "--target", "P", "--models", "--format", "json").stdout)[0]
    assert (best_model["model"], best_model["variables"]) == (ranking.models["model"][0], "A, B, P")


def test_parents_reads_custom_table_layout(ranking, tmp_path):
    path = tmp_path / "assay.csv"
    table = pd.read_csv(EXPERIMENTS).rename(columns={"environment": "Condition", "repetition": "Well"})
    path.write_text("Assay 7\n\n" + table.to_csv(sep=";", decimal=",", index=False))
    failed_result = run_parents(path, "--target", "P", "--trial", "Well")
    assert (failed_result.exit_code, "--environment" in failed_result.stderr) == (2, True)
    options = "--target", "P", "--environment", "Condition", "--trial", "Well"
    assert ranking.models["model"][0] in run_parents(path, *options).stdout
    assert "Waste" not in run_parents(path, *options, "--columns", "A,B").stdout


def test_parents_escapes_special_names(tmp_path):
    path, figure_path = tmp_path / "odd.csv", tmp_path / "odd.svg"
    pd.read_csv(EXPERIMENTS).rename(columns={"A": "=1+1", "P": "$x^$"}).to_csv(path, index=False)
    assert "'=1+1," in run_parents(path, "--target", "$x^$", "--format", "csv", "--plot", figure_path).stdout
    assert "Parents of $x^$" in figure_path.read_text()


def test_parents_rejects_unknown_target():
    result = run_parents(EXPERIMENTS, "--target", "waste")
    assert (result.exit_code, "Did you mean 'Waste'" in result.stderr) == (2, True)
