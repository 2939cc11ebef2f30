import io
import json
import subprocess
import sys

import pandas as pd
import pytest
from support.commands import CIRCUIT, run_command
from support.systems import make_binary_chain

import markovdce as md
from markovdce._utils import progress


def test_effects_prints_cell_cycle_table(reference):
    lines = run_command(
        "effects", reference / "boolean/faure_cellcycle.bnet", "--noise", 0.01, "--bits"
    ).stdout.splitlines()
    rows = [line.split() for line in lines if len(line.split()) == 8 and line.split()[2][0].isdigit()]
    assert ["CycB", "Cdc20", "0.4884"] in [row[:3] for row in rows]
    assert [float(row[2]) for row in rows] == sorted((float(row[2]) for row in rows), reverse=True)
    assert "bits" in lines[4] and max(map(len, lines)) <= 100 and len(lines) < 70


@pytest.mark.parametrize("output_format", ["csv", "json"])
def test_effects_rows_equal_python_result(output_format):
    options = ["--quantifier", "causation_entropy", "--horizon", 1, "--horizon", 3, "--format", output_format]
    text = run_command("effects", CIRCUIT, "--noise", 0.05, *options).stdout
    table = (
        pd.DataFrame(json.loads(text))
        if output_format == "json"
        else pd.read_csv(io.StringIO(text), converters={"value": float, "error": float})
    )
    expected = md.effects(md.load(CIRCUIT, noise=0.05), ["causation_entropy"], [1, 3])
    pd.testing.assert_frame_equal(table, expected, check_exact=True)


def test_effects_omits_undefined_quantifier_unless_requested(tmp_path):
    md.save(md.MarkovChain([[0.9, 0.1], [0.1, 0.9]], {"x": 2, "y": 2}, states=[0, 3]), path := tmp_path / "m.npz")
    assert "Omitted: ay_polani_flow" in run_command("effects", path).stderr
    assert "does not list" in run_command("effects", path, "--quantifier", "ay_polani_flow", exit_code=2).stderr


def test_effects_encodes_infinity_as_valid_json(tmp_path):
    md.save(make_binary_chain(0.9, 1), path := tmp_path / "m.npz")
    text = run_command(
        "effects", path, "--source", "y", "--quantifier", "liang_kleeman_flow", "--format", "json"
    ).stdout
    assert json.loads(text)[0]["value"] == "-Infinity"


def test_describe_lists_closed_classes(tmp_path):
    md.save(
        md.MarkovChain([[0, 1, 0], [1, 0, 0], [0, 0, 1]], {"=s": ["a", "b", "=c"]}),
        path := tmp_path / "m.npz",
    )
    result = run_command("describe", path)
    assert "2 closed classes" in result.stderr
    assert "=s=a                      2       2       0.6667" in result.stdout
    assert run_command("describe", path, "--start", "=s==c", "--format", "csv").stdout.endswith("'=s,'=c,1.0\n")


def test_simulate_equals_python_result():
    table = pd.read_csv(
        io.StringIO(run_command("simulate", CIRCUIT, "--noise", 0.05, "--until", 9, "--format", "csv").stdout)
    )
    pd.testing.assert_frame_equal(table, md.load(CIRCUIT, noise=0.05).simulate(10).reset_index())
    options = ["--update", "asynchronous", "--start", "uniform", "--step", 0.1]
    assert run_command("simulate", CIRCUIT, "--until", 0.3, *options).stdout.splitlines()[-1].split()[0] == "0.3"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["effects", "absent.bnet"], "cannot be read"),
        (["effects", CIRCUIT, "--noise", 2], "noise"),
        (["effects", CIRCUIT], "--initial uniform"),
        (["describe", CIRCUIT, "--set", "Kinase=1"], "Intervene on it with --do Kinase=1"),
        (["describe", CIRCUIT, "--plot", "absent/graph.png"], "cannot be written"),
        (["effects", CIRCUIT, "--quantifier", "transfer"], "Did you mean 'transfer_entropy'"),
        (["effects", CIRCUIT, "--horizon", "soon"], "--horizon is 'soon'"),
        (["simulate", CIRCUIT, "--until", -1], "--until is -1"),
        (["simulate", CIRCUIT, "--until", 1, "--start", "nothing"], "NAME=VALUE"),
    ],
)
def test_commands_reject_invalid_input(arguments, message):
    assert message in run_command(*arguments, exit_code=2).stderr


def test_progress_goes_to_standard_error(monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    result = run_command("effects", CIRCUIT, "--noise", 0.05, "--format", "json")
    assert "Effects" in result.stderr and json.loads(result.stdout)


@pytest.mark.parametrize(
    "program",
    [
        "import markovdce",
        f"from markovdce._cli import main; main(['effects', {str(CIRCUIT)!r}, '--noise=0.1'], standalone_mode=False)",
    ],
)
def test_small_jobs_skip_slow_imports(program):
    check = "import sys; assert not {'numba', 'pandas', 'matplotlib', 'scipy.linalg', 'scipy.stats'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", f"{program}; {check}"], check=True, capture_output=True)


def test_query_chain_matches_closed_form(tmp_path):
    md.save(make_binary_chain(0.9, 0.8), path := tmp_path / "m.npz")
    rows = json.loads(run_command("query", path, "x@2", "--do", "y@0=1", "--given", "x@0=0", "--format", "json").stdout)
    assert rows[1] == {"x@2": 1, "probability": pytest.approx(0.82)}
    assert run_command("query", path, "x", "--do", "y=1").stdout.split()[-1] == "0.9000"
    assert "Did you mean 'x'" in run_command("query", path, "X@1", exit_code=2).stderr


def test_query_bayesian_network_equals_python_result(reference):
    pytest.importorskip("pgmpy")
    options = ["--do", "HypoxiaInO2=Severe", "--given", "CO2Report=>=7.5", "--format", "json"]
    rows = json.loads(run_command("query", reference / "bayes/child.bif", "LowerBodyO2", *options).stdout)
    distribution = md.query(
        md.load(reference / "bayes/child.bif"),
        "LowerBodyO2",
        {"HypoxiaInO2": "Severe"},
        {"CO2Report": ">=7.5"},
    )
    assert [row["probability"] for row in rows] == distribution.to_numpy().tolist()


def test_describe_applies_set_and_do_to_chain():
    chain = md.load(CIRCUIT, noise=0.1)
    first_name = next(iter(chain.variables))
    rows = json.loads(
        run_command("describe", CIRCUIT, "--set", "noise=0.1", "--do", f"{first_name}=1", "--format", "json").stdout
    )
    distribution = chain.do({first_name: 1}).stationary()
    assert [row["probability"] for row in rows] == pytest.approx(
        [distribution.prob({r["variable"]: r["value"]}) for r in rows]
    )


@pytest.mark.parametrize(
    "command",
    [["describe"], ["effects"], ["effects", "--horizon=1", "--horizon=2"], ["simulate", "--until=20"]],
)
def test_plot_option_writes_figure(command, tmp_path):
    run_command(*command, CIRCUIT, "--noise", 0.05, "--plot", tmp_path / "p.svg")
    assert next(iter(md.load(CIRCUIT).variables)) in (tmp_path / "p.svg").read_text()


def test_error_message_names_command_option(tmp_path):
    (path := tmp_path / "m.csv").write_text("0.9,0.3\n0.1,0.7\n")
    assert "--transpose" in run_command("describe", path, exit_code=2).stderr
    assert "0: 0.7500" in run_command("describe", path, "--transpose").stdout


@pytest.mark.parametrize(
    "command", [["effects", "--method=exact"], ["describe", "--method=exact"], ["simulate", "--until=3"]]
)
def test_commands_reject_network_of_100_nodes(command, tmp_path):
    (path := tmp_path / "ring.bnet").write_text("".join(f"n{k}, n{(k + 1) % 100}\n" for k in range(100)))
    assert "1.27e+30 states" in run_command(*command, path, "--noise", 0.01, exit_code=2).stderr


def test_effects_plot_reports_omitted_horizon(tmp_path):
    horizons = ["--horizon=1", "--horizon=2", "--horizon=inf"]
    result = run_command("effects", CIRCUIT, "--noise=0.05", *horizons, "--plot", tmp_path / "p.pdf")
    assert "omits the horizon inf" in result.stderr
