"""Every code block of the manual, and every example script, runs. Sample outputs are what the commands print."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from click.testing import CliRunner

from markovdce._cli import main

ROOT = Path(__file__).resolve().parents[1]
CODE_BLOCK_PATTERN = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SAMPLE_OUTPUT_PATTERN = re.compile(
    r"^```(?:bash|sh)\n[^`]*?markovdce ([^`\n]*)[^`]*```\n\n```text\n([^`]*)```", re.MULTILINE
)
SAMPLE_OUTPUTS = [
    pytest.param(command, sample, id=f"{page.name}: {command}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for command, sample in SAMPLE_OUTPUT_PATTERN.findall(page.read_text("utf-8"))
]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if CODE_BLOCK_PATTERN.search(page.read_text("utf-8"))
]

pytestmark = pytest.mark.filterwarnings("default::markovdce.Note")


@pytest.fixture(autouse=True)
def use_directory_with_examples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual_code_blocks_run(page):
    namespace = {}
    for language, code in CODE_BLOCK_PATTERN.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True) or [""]
            if program == "markovdce":
                result = CliRunner().invoke(main, arguments, catch_exceptions=False)
                assert result.exit_code == 0, f"{line}\n{result.output}"


@pytest.mark.parametrize(("command", "sample"), SAMPLE_OUTPUTS)
def test_sample_output_matches_command(command, sample):
    output_lines = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False).stdout.splitlines()
    assert [line for line in sample.splitlines() if line != "..." and line not in output_lines] == []


@pytest.mark.parametrize("script", sorted(path.name for path in ROOT.glob("examples/*.py")))
def test_example_script_runs(script, tmp_path, monkeypatch, capsys):
    (output_directory := tmp_path / "output").mkdir()
    monkeypatch.setattr(sys, "argv", [script, str(output_directory)])
    monkeypatch.syspath_prepend(tmp_path / "examples")
    runpy.run_path(f"examples/{script}", run_name="__main__")
    assert capsys.readouterr().out or any(output_directory.iterdir())
