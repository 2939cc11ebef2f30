"""Compare the BIF reader with pgmpy's, and run the commands, on published networks under a 4 GB memory cap.

Usage: python tests/benchmarks/corpus_bayes.py DIRECTORY...
"""

import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from harness import measure_call

import markovdce as md
from markovdce._cli import main
from markovdce._io.registry import read_model


def compare_with_pgmpy(path):
    with warnings.catch_warnings(action="ignore"):
        from pgmpy.readwrite import BIFReader

    expected, pgmpy_seconds = measure_call(lambda: BIFReader(str(path)).get_model())
    actual, seconds = measure_call(lambda: md.load(path))
    is_equal = (list(actual), set(actual.edges)) == (list(expected), set(expected.edges)) and all(
        (table.variables, table.state_names) == (other.variables, other.state_names)
        and np.array_equal(table.values, other.values)
        for table, other in zip(actual.cpds, expected.cpds, strict=True)
    )
    return f"{'equal' if is_equal else 'DIFFERENT'}, {seconds:.3f} s, pgmpy {pgmpy_seconds:.2f} s"


def iter_command_results(path, output_directory):
    """Yield the outcome of each command. A raw exception propagates."""
    network = read_model(path)
    parents = {parent for parent, _ in network.list_edges()}
    leaves = [name for name in network if name not in parents][:25]
    root = next(name for name in network if name in parents)
    evidence = [f"--given={name}={network.nodes[name].labels[0]}" for name in leaves]
    for command, *options in [
        ["describe"],
        ["simulate", "--repetitions=10"],
        ["query", leaves[0], f"--do={root}={network.nodes[root].labels[0]}"],
        ["query", root, *evidence],
        ["report", f"--output={output_directory}/report.html"],
    ]:
        start = time.process_time()
        result = CliRunner().invoke(main, [command, str(path), *options], catch_exceptions=False)
        outcome = result.stderr.strip().splitlines()[-1][:100] if result.exit_code else "ok"
        yield f"{command}: {outcome} ({time.process_time() - start:.2f} s)"


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, 4 * 10**9))
    for path in sorted(path for directory in sys.argv[1:] for path in Path(directory).rglob("*.bif*")):
        with tempfile.TemporaryDirectory() as output_directory:
            print(f"{path.name}: {compare_with_pgmpy(path)}", flush=True)
            for line in iter_command_results(path, output_directory):
                print(f"  {line}", flush=True)
