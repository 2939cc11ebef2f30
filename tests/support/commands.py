"""Helpers that run a command in the test process."""

import json
from pathlib import Path

from click.testing import CliRunner

from markovdce._cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"
CIRCUIT = EXAMPLES / "gene_circuit.bnet"


def run_command(*arguments, exit_code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def run_json_command(*arguments):
    return json.loads(run_command(*arguments, "--format", "json").stdout)
