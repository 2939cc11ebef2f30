"""The option --method, which selects a backend for a model and an estimator for a time series."""

import pytest
from support.commands import CIRCUIT, EXAMPLES, run_command, run_json_command

MAP, GENE = EXAMPLES / "noisy_map.toml", EXAMPLES / "gene_expression.toml"


@pytest.fixture
def linear_sde_path(tmp_path):
    path = tmp_path / "linear.toml"
    path.write_text('kind = "sde"\ndrift = {x = "-x + y", y = "-y"}\ndiffusion = {x = "1", y = "1"}')
    return path


def test_effects_exact_equals_auto_on_chain():
    arguments = "effects", CIRCUIT, "--noise=0.05"
    rows = run_json_command(*arguments, "--method=exact")
    assert rows == run_json_command(*arguments) and {row["method"] for row in rows} == {"chain"}
    assert "Method: chain." in run_command(*arguments).stdout


def test_effects_uses_closed_forms_for_linear_sde_unless_grid_is_requested(linear_sde_path):
    rows = {row["quantifier"]: row for row in run_json_command("effects", linear_sde_path, "--source=y")}
    assert "granger_causality" in rows and {row["method"] for row in rows.values()} == {"gaussian"}
    options = "--source=y", "--quantifier=transfer_entropy", "--method=grid", "--tolerance=0.01"
    (row,) = run_json_command("effects", linear_sde_path, *options)
    assert (row["method"], row["value"]) == ("grid", pytest.approx(rows["transfer_entropy"]["value"], rel=1e-2))


def test_sweep_table_has_method_column():
    lines = run_command(
        "sweep", CIRCUIT, "--over=noise=0.1,0.2", "--source=Kinase", "--method=exact"
    ).stdout.splitlines()
    assert (lines[0].split()[-1], lines[-1].split()[-1]) == ("method", "chain")


def test_query_accepts_backend_of_model():
    arguments = "query", GENE, "protein", "--do=mRNA=3"
    assert run_json_command(*arguments, "--method=master-equation") == run_json_command(*arguments)


def test_report_passes_method_to_model(tmp_path):
    run_command("report", EXAMPLES / "irrigation.toml", "--method=exact", "-o", path := tmp_path / "r.html")
    assert "method exact" in path.read_text() and "Method: chain." in path.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["effects", CIRCUIT, "--noise=0.1", "--method=gaussian"], "--method auto"),
        (["effects", CIRCUIT, "--method=exakt"], "Did you mean 'exact'"),
        (["query", CIRCUIT, "Kinase", "--noise=0.1", "--method=grid"], "--method auto"),
        (["query", MAP, "x", "--method=gaussian"], "--method auto"),
        (["report", CIRCUIT, "--method=granger"], "Unknown method 'granger' for a model"),
        (["report", EXAMPLES / "recording.csv", "--method=exact"], "Unknown method 'exact'"),
    ],
)
def test_commands_reject_inapplicable_method(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in run_command(*arguments, exit_code=2).stderr
