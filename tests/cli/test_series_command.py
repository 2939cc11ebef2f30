import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from support.commands import EXAMPLES, run_command

import markovdce as md
from markovdce._cli import main

TIME_SERIES = EXAMPLES / "recording.csv"


def run_series(*arguments, exit_code=0):
    return run_command("series", *arguments, exit_code=exit_code)


def run_series_as_csv(*arguments):
    return pd.read_csv(io.StringIO(run_series(*arguments, "--format", "csv").stdout))


def test_series_prints_santa_fe_table(reference):
    text = run_series(reference / "series/SFI-heartRate_breathVol_bloodOx-extract.txt", "--bits").stdout
    title, _, header, _, *lines = text.splitlines()
    assert "bits" in title and {"value", "bias", "p", "significant"} <= set(header.split())
    significance = {tuple(line.split()[:2]): line.split()[-2] for line in lines[:6]}
    assert (significance["x2", "x1"], significance["x1", "x2"]) == ("yes", "no")  # breath drives the heart
    assert "history 1" in text and "surrogates 199" in text and max(map(len, lines)) <= 100


def test_series_skips_slow_imports():
    script = "import sys; from markovdce._cli import main; main(standalone_mode=False); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script, "series", TIME_SERIES], capture_output=True, text=True)
    assert "significant" in output.stdout
    assert not {"numba", "matplotlib", "sympy", "scipy.stats", "networkx"} & set(output.stdout.split())


@pytest.mark.parametrize("method", ["transfer_entropy", "granger_causality", "liang_kleeman_flow"])
def test_series_rows_equal_python_result(method):
    expected = md.series.network(md.read_series(TIME_SERIES), method, base=2)
    records = json.loads(run_series(TIME_SERIES, "--method", method, "--bits", "--format", "json").stdout)
    pd.testing.assert_frame_equal(pd.DataFrame(records)[list(expected)], expected, check_exact=True)
    assert {("rain", "soil"), ("soil", "river")} <= set(md.series.network_graph(expected).edges)


def test_series_sweeps_listed_options():
    rows = run_series_as_csv(
        TIME_SERIES, "--columns", "rain,soil", "--bins", "2,3", "--history", "1,2", "--lag", 1, "--lag", 2
    )
    assert len(rows) == 16 == len(rows.drop_duplicates(["source", "bins", "history", "lag"]))
    row, data = rows.iloc[-1], md.read_series(TIME_SERIES)
    estimate = md.series.transfer_entropy(data, **row[["source", "target", "bins", "history", "lag"]])
    assert (row["value"], row["p_value"], row["bias"]) == pytest.approx(
        (estimate.value, estimate.p_value, estimate.bias)
    )


def test_series_asymmetry_equals_python_result():
    rows = run_series_as_csv(TIME_SERIES, "--method", "asymmetry", "--lag", 3).query(
        "source == 'rain' and target == 'soil'"
    )
    expected = md.series.predictive_asymmetry(md.read_series(TIME_SERIES), source="rain", target="soil", lags=3)
    assert rows["value"].tolist() == pytest.approx(expected.tolist())


@pytest.mark.parametrize("options", [[], ["--lag", "1,2"], ["--method", "asymmetry"], ["--method", "liang"]])
def test_series_plot_draws_literal_names(tmp_path, options):
    run_series(TIME_SERIES, "--names", "date,$x^$,=1+1,<b>", *options, "--plot", tmp_path / "links.svg")
    assert "$x^$ → =1+1" in (tmp_path / "links.svg").read_text()


def test_series_prints_notes_to_stderr(tmp_path):
    data = md.read_series(TIME_SERIES)
    data.assign(river=data["river"] + np.arange(len(data))).drop(data.index[9]).to_csv(tmp_path / "drift.csv")
    result = run_series(tmp_path / "drift.csv", "--bins", 9, "--no-direct")
    assert all(result.stderr.count(fragment) == 1 for fragment in ("unevenly", "trend makes up", "too sparse"))
    assert "Note" not in result.stdout


def test_series_hides_insignificant_links_of_many_variables(tmp_path):
    data = md.read_series(TIME_SERIES)
    data.join(data[::-1].set_axis(data.index).add_suffix("_reversed")).to_csv(tmp_path / "six.csv")
    arguments = tmp_path / "six.csv", "--method", "granger"
    significant_count = run_series_as_csv(*arguments)["significant"].sum()
    assert f"{30 - significant_count} of 30 pairs" in run_series(*arguments).stdout
    assert run_series(*arguments, "--all").stdout.count(" no ") == 30 - significant_count


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--columns", "rain,sol"], "Did you mean 'soil'"),
        (["--columns", "rain"], "needs two"),
        (["--bins", "2,x"], "not an integer"),
        (["--method", "granger", "--bins", 4], "--bins does not apply"),
        (["--method", "pearson"], "method"),
        (["--history", 5000], "long enough"),
        (["--surrogates", 0], "--no-direct"),
        (["--names", "a,b"], "4 columns"),
    ],
)
def test_series_rejects_invalid_options(options, cause):
    assert cause in run_series(TIME_SERIES, *options, exit_code=2).stderr


def test_series_accepts_missing_value_code(tmp_path):
    md.read_series(TIME_SERIES).to_csv(path := tmp_path / "coded.csv", na_rep="-99.99")
    assert "--missing=-99.99" in run_series(path, exit_code=2).stderr
    assert (
        run_series(path, "--missing=-99.99").stdout
        == run_series(TIME_SERIES).stdout
        != run_series(path, "--missing", "none").stdout
    )


def test_series_accepts_list_of_missing_value_codes(tmp_path):
    coded = md.read_series(TIME_SERIES).fillna({"rain": -999}).fillna(-9999)
    coded.to_csv(path := tmp_path / "coded.csv")
    assert run_series(path, "--missing", "-999,-9999").stdout == run_series(TIME_SERIES).stdout


@pytest.mark.parametrize("output_format", ["csv", "json"])
def test_series_writes_utf_8_on_windows_1252_console(tmp_path, output_format):
    (path := tmp_path / "a.csv").write_text(TIME_SERIES.read_text().replace(",soil,", ",NFκB,"), "cp1253")
    arguments = ["series", str(path), "--method=granger", "--encoding=cp1253", f"--format={output_format}"]
    output = io.BytesIO(CliRunner(charset="cp1252").invoke(main, arguments).stdout_bytes)
    assert "NFκB" in set((pd.read_csv if output_format == "csv" else pd.read_json)(output)["source"])
