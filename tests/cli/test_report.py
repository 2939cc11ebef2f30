import base64
import csv
import hashlib
import io
import json
import shlex
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from support.commands import CIRCUIT, EXAMPLES, run_command

import markovdce as md

SPECIAL_NAMES = ["<script>alert(1)</script>", "=1+1", "$x^$", "心拍"]


class ParsedReport(HTMLParser):
    """The tags of a report, the texts in each kind of tag, and the texts in each figure."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.figures = [], {}, []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        if tag == "img":
            kind, _, content = dict(attrs)["src"].partition(",")
            assert kind == "data:image/svg+xml;base64"
            self.figures.append(set(ElementTree.fromstring(base64.b64decode(content)).itertext()))

    def handle_data(self, data):
        if data.strip():
            self.texts.setdefault(self.tags[-1], []).append(data)


@pytest.fixture
def run_report(tmp_path):
    def run_and_parse(*arguments):
        run_command("report", *arguments, "--output", tmp_path / "report.html")
        return ParsedReport(tmp_path / "report.html")

    return run_and_parse


@pytest.fixture
def special_chain_path(tmp_path):
    """Save a ring in which each variable copies its predecessor."""
    copy_table = [[0.9, 0.1], [0.2, 0.8]]
    mechanisms = {name: ([SPECIAL_NAMES[index - 1]], copy_table) for index, name in enumerate(SPECIAL_NAMES)}
    md.save(md.MarkovChain.from_mechanisms(dict.fromkeys(SPECIAL_NAMES, 2), mechanisms), tmp_path / "m.npz")
    return tmp_path / "m.npz"


def test_report_of_chain_is_complete_and_reproducible(run_report, tmp_path):
    path = EXAMPLES / "irrigation.toml"
    page = run_report(path, "--bits")
    assert page.texts["h2"][:4] == ["Causal graph", "Effects", "Against the horizon", "Natural effects"]
    assert f"{md.transfer_entropy(md.load(path), source='soil', target='pump', base=2):.4f}" in page.texts["td"]
    assert md.has_natural_effect(md.load(path), source="pump", target="soil").reason in page.texts["span"]
    assert hashlib.sha256(path.read_bytes()).hexdigest() in page.texts["dd"]
    assert not {"script", "link", "iframe"} & set(page.tags)
    original_bytes = (tmp_path / "report.html").read_bytes()
    run_command(*shlex.split(page.texts["pre"][-1])[1:])  # the command on the page reproduces it
    assert (tmp_path / "report.html").read_bytes() == original_bytes


def test_report_escapes_model_names(run_report, special_chain_path):
    page = run_report(special_chain_path)
    assert "script" not in page.tags
    assert set(SPECIAL_NAMES) <= set(page.texts["span"]) & page.figures[0] & page.figures[-1]


def test_csv_and_json_escape_special_names(special_chain_path):
    rows = list(csv.DictReader(io.StringIO(run_command("effects", special_chain_path, "--format", "csv").stdout)))
    escaped_names = [name.replace("=", "'=") for name in SPECIAL_NAMES]
    assert {row["source"] for row in rows} == set(escaped_names)
    header = run_command(
        "simulate", special_chain_path, "--until", 1, "--do", "=1+1=1", "--format", "csv"
    ).stdout.split()[0]
    assert header.split(",") == ["time", *escaped_names]
    assert {
        row["target"] for row in json.loads(run_command("effects", special_chain_path, "--format", "json").stdout)
    } == set(SPECIAL_NAMES)


def test_report_escapes_time_series_names(run_report, tmp_path):
    noise = np.random.default_rng(0).normal(size=(400, 4))
    noise[1:, 1] += 2 * noise[:-1, 0]
    pd.DataFrame(noise, columns=SPECIAL_NAMES).to_csv(tmp_path / "data.csv", index=False)
    page = run_report(tmp_path / "data.csv", "--method", "granger", "--alpha", 0.001)
    assert "4 variables over 400 steps. Significant links, by Granger causality: 1 of 12." in page.texts["p"][0]
    assert "script" not in page.tags
    assert set(SPECIAL_NAMES) <= set(page.texts["span"]) & page.figures[0] & page.figures[-1]


def test_report_joins_time_series_files(run_report, tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    frame = pd.DataFrame({"x": x, "y": np.roll(x, 1) + noise}, pd.date_range("2020-01-01", periods=200, name="date"))
    paths = [tmp_path / "x.csv", tmp_path / "y.csv"]
    frame["x"][:180].to_csv(paths[0])
    frame["y"][30:].to_csv(paths[1])
    page = run_report(*paths, "--method", "granger", "--history", 2)
    assert any("2 variables over 150 steps. Significant links, by Granger causality: 1" in p for p in page.texts["p"])
    html = (tmp_path / "report.html").read_text("utf-8")
    assert all(hashlib.sha256(path.read_bytes()).hexdigest() in html for path in paths) and "history 2;" in html
    assert "takes one file" in run_command("report", CIRCUIT, CIRCUIT, "-o", tmp_path / "r.html", exit_code=2).stderr


def test_report_reads_square_table_as_matrix(run_report, tmp_path):
    assert run_report(EXAMPLES / "weather.csv").texts["p"][0] == "A Markov chain of 1 variable."
    (path := tmp_path / "m.csv").write_text("0.5,0.3\n0.1,0.9\n")
    message = run_command("report", path, "-o", tmp_path / "r.html", exit_code=2).stderr
    assert "sums to 0.8" in message and "--as recording" in message


def test_report_shows_effects_without_noise(run_report, tmp_path):
    (path := tmp_path / "m.toml").write_text('kind = "ode"\ndrift = {x = "y", y = "-x"}\nstart = {x = 1, y = 0}')
    page = run_report(path, "--until", 10)
    assert any("from the model's start" in text for text in page.texts["p"]) and len(page.figures) == 3
    assert "after a time of 1 is from x to y: -0.8415. It is computed without sampling." in page.texts["p"][0]
    assert "second value" not in (tmp_path / "report.html").read_text("utf-8")  # the effect is a derivative
    assert "--horizon" in page.texts["code"]


def test_report_samples_many_variables(run_report, tmp_path):
    drift = '{a = "-a", b = "tanh(a) - b", c = "b - c", d = "c - d"}'
    (path := tmp_path / "m.toml").write_text(
        f'kind = "sde"\ndrift = {drift}\ndiffusion = {{a = 1, b = 1, c = 1, d = 1}}'
    )
    subtitle = run_report(path, "--method", "monte_carlo", "--tolerance", 0.5).texts["p"][0]
    assert "The largest transfer entropy" in subtitle and "estimated from sampled trajectories" in subtitle


def test_report_wraps_long_names(run_report, tmp_path):
    (path := tmp_path / "m.bnet").write_text("Inactivation_of_Protein_Synthesis, !a_b\na_b, !a_b")
    page = run_report(path, "--noise", 0.1)
    assert {"Inactivation_of_", "Protein_Synthesis", "a_b"} <= page.figures[0]
    assert "Synthesis" in page.texts["wbr"] and "a_b" in page.texts["span"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "closed classes"),
        (["--bins=3"], "--bins is for a time series"),
        (["--noise=0.1", "--source=a"], "Unknown"),
    ],
)
def test_report_failure_preserves_existing_file(tmp_path, options, message):
    (path := tmp_path / "r.html").write_text("old")
    assert message in run_command("report", CIRCUIT, *options, "-o", path, exit_code=2).stderr
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
