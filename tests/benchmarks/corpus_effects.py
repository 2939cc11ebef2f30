"""The command `effects` on a corpus of SBML models, and one finite effect on each beside libRoadRunner.

    python tests/benchmarks/corpus_effects.py DIRECTORY [--stride 10]

Each model runs in a forked process with a CPU timeout. The finite effect is that of the strongest pair at the middle
default horizon. The script fails if it differs from two libRoadRunner runs by more than 1e-4 of its size, unless the
difference is below 1e-8 of the target's value, which is the accuracy of those runs.
"""

import argparse
import io
import os
import signal
import sys
import time
import warnings
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import click
import numpy as np
import pandas as pd
import roadrunner

import markovdce as md
from markovdce._cli import main
from markovdce._symbolic.expressions import iter_nodes

WARM_UP_MODEL = Path(__file__).parents[2] / "examples" / "gene_expression.toml"
OUTCOMES = ("agrees", "not loaded", "error", "differs", "exception", "no comparison")


def simulate_reference(path, model, source, value, target, horizon):
    runner = roadrunner.RoadRunner(str(path))
    runner.integrator.relative_tolerance, runner.integrator.absolute_tolerance = 1e-11, 1e-18
    runner.integrator.maximum_num_steps = 10**6
    concentrations = set() if model.counts_molecules else set(model.species) - model.amount_species
    source, target = (f"[{name}]" if name in concentrations else name for name in (source, target))
    runner[source] = value
    # libRoadRunner sees a trigger such as `t == 2` only if it is an output time.
    nodes = iter_nodes(model.expand_formulas(event.trigger for event in model.events))
    instants = [x.value for node in nodes if node.kind == "eq" for x in node.arguments if x.kind == "number"]
    runner.timeCourseSelections = [target]
    times = np.union1d(np.linspace(0, horizon, 11), np.clip(instants, 0, horizon))
    return runner.simulate(times=times.tolist())[-1, 0]


def run_effects(path, *options):
    """Return the output and the notes of the command."""
    with redirect_stdout(output := io.StringIO()), redirect_stderr(notes := io.StringIO()):
        main(["effects", str(path), *options], standalone_mode=False)
    return output.getvalue(), notes.getvalue()


def check_model(path, timeout):
    """Return the outcome and its details."""
    try:
        model = md.load(path)
    except md.Error as error:
        return "not loaded", str(error).removeprefix(f"{path}: ")
    signal.setitimer(signal.ITIMER_PROF, timeout)
    try:
        _, notes = run_effects(path)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(f"{path.name}: answered in {time.process_time():.1f} s{', with omissions' * ('Omitted' in notes)}.")
        text, _ = run_effects(path, "--method", "trajectory", "--format", "csv")
    except (md.Error, click.ClickException) as error:
        return "error", str(error)
    table = pd.read_csv(io.StringIO(text), keep_default_na=False)
    horizon, start = table["horizon"].median(), model.start
    table = table[(table["horizon"] == horizon) & table["source"].isin(start)]
    if table.empty:
        return "no comparison", "no variable has an initial value of its own"
    row = table.loc[(table["value"] * table["source"].map(start)).abs().idxmax()]
    source, target = row["source"], row["target"]
    values = start[source], 0.5 * start[source]
    try:
        effect = md.average_causal_effect(
            model, source=source, target=target, values=values, horizon=horizon, method="trajectory"
        )
        first, second = (simulate_reference(path, model, source, value, target, horizon) for value in values)
    except (md.Error, RuntimeError) as error:
        return "no comparison", str(error)
    if abs(effect.value - (second - first)) <= max(1e-4 * abs(second - first), 1e-8 * abs(first)):
        return "agrees", ""
    return "differs", f"{source} on {target} at {horizon:g}: {effect}, but {second - first:.8g}"


def check_corpus():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--stride", type=int, default=1, help="check every n-th file")
    parser.add_argument("--offset", type=int, default=0, help="the index of the first file")
    parser.add_argument("--timeout", type=float, default=20, help="CPU seconds for the command")
    options, counts = parser.parse_args(), Counter()
    warnings.simplefilter("ignore")
    os.environ["PYTHONWARNINGS"] = "ignore"  # a worker exits without releasing the lock of its progress bar
    roadrunner.Logger.disableLogging()
    paths = sorted(options.directory.rglob("*.xml"))
    md.load(WARM_UP_MODEL).simulate([1])  # the workers inherit the imports
    run_effects(WARM_UP_MODEL, "--method", "trajectory")
    for path in paths[options.offset :: options.stride]:
        if not (pid := os.fork()):
            try:
                outcome, detail = check_model(path, options.timeout)
            except Exception as error:
                outcome, detail = "exception", repr(error)
            print(f"{path.name}: {outcome} in {time.process_time():.1f} s. {detail:.250}", flush=True)
            os._exit(OUTCOMES.index(outcome))
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        counts[OUTCOMES[exit_code] if exit_code >= 0 else "timeout" if exit_code == -signal.SIGPROF else "crash"] += 1
        if exit_code < 0:
            print(f"{path.name}: {signal.Signals(-exit_code).name}", flush=True)
    print(dict(counts))
    return any(counts[outcome] for outcome in ("differs", "exception", "crash"))


if __name__ == "__main__":
    sys.exit(check_corpus())
