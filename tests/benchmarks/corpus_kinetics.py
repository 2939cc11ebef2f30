"""Robustness and accuracy on corpora of SBML models.

    python tests/benchmarks/corpus_kinetics.py DIRECTORY...

Each `*.xml` file under the directories is loaded, simulated, and passed to the commands `describe` and `effects`, in a
forked process with 4 GB of address space and a CPU timeout for each stage. The script fails if an exception other than
`md.Error` escapes, or if a semantic case of the SBML Test Suite is simulated outside its stated tolerance.
Any other model is compared with libRoadRunner at 101 times up to 100, to 1e-4 of each variable's largest magnitude.
A difference is inconclusive if libRoadRunner's own results at two tolerances differ by a tenth as much.
"""

import argparse
import contextlib
import io
import json
import os
import re
import resource
import signal
import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path

import click
import numpy as np
import pandas as pd
import roadrunner

import markovdce as md
from markovdce._cli import main
from markovdce._symbolic.expressions import iter_nodes

ADDRESS_SPACE_BYTES = 4 * 10**9
DEADLOCK_SECONDS = 600
STAGES = ("load", "simulate", "describe", "effects")
SUCCESSFUL_OUTCOMES = ("ok", "error", "timeout", "unsupported", "random", "inconclusive")
UNSUPPORTED_CONSTRUCT = re.compile("(algebraic rules|fast reactions|delay functions) are not supported|package 'fbc'")
REFERENCE_TIMES, REFERENCE_TOLERANCE = np.linspace(0, 100, 101), 1e-4
WARM_UP_MODEL = Path(__file__).parents[2] / "examples" / "gene_expression.toml"


def get_column(table, name):
    return table.get(f"{name} (variable)", table.get(f"{name} (parameter)", table.get(name)))


def check_semantic_case(model, path):
    """Compare every variable of a case of the SBML Test Suite with its expected results."""
    stem = path.with_name(path.name.partition("-")[0])
    tags = (path.parents[2] / "tags.csv").read_text()
    if re.search(f"^{stem.name},.*RandomEventExecution", tags, re.MULTILINE):
        return "random", "the order of its events is random"
    lines = Path(f"{stem}-settings.txt").read_text().splitlines()
    settings = {key: value.replace(",", " ").split() for key, _, value in (line.partition(":") for line in lines)}
    times, *expected = np.loadtxt(f"{stem}-results.csv", delimiter=",", skiprows=1, ndmin=2).T
    units = {name in settings["amount"] for name in settings["variables"]}
    tables = {amounts: model.simulate(times, amounts=amounts, fluxes=True, parameters=True) for amounts in units}
    tolerances = float(settings["relative"][0]), float(settings["absolute"][0])
    for name, column in zip(settings["variables"], expected, strict=True):
        if (values := get_column(tables[name in settings["amount"]], name)) is None:
            return "wrong", f"{name} is not reported"
        if not np.allclose(values, column, *tolerances, equal_nan=True):
            return "wrong", f"{name} differs by {np.abs(values - column).max():.3g}"
    return "ok", ""


def simulate_reference(path, selections, tolerance):
    runner = roadrunner.RoadRunner(str(path))
    runner.integrator.relative_tolerance, runner.integrator.absolute_tolerance = tolerance, 1e-10 * tolerance
    runner.integrator.maximum_num_steps = 10**6
    return np.array(runner.simulate(0, REFERENCE_TIMES[-1], len(REFERENCE_TIMES), selections))


def check_simulation(model, path):
    """Return the outcome of a simulation, and its details."""
    if "semantic" in path.parts:
        return check_semantic_case(model, path)
    table = model.simulate(REFERENCE_TIMES)
    names = [name for name in model.variables if name not in model.derivative_variables]
    values = np.transpose([get_column(table, name) for name in names])
    selections = [f"[{name}]" if model.species_compartments.get(name) else name for name in names]
    try:
        reference = simulate_reference(path, selections, 1e-10)
        scales = np.abs(np.nan_to_num(reference, posinf=0, neginf=0)).max(axis=0)

        def compute_distances(other):
            is_equal = np.isclose(other, reference, 0, 1e-17, equal_nan=True)
            with np.errstate(all="ignore"):
                return np.where(is_equal, 0, np.nan_to_num(np.abs(other - reference) / scales, nan=np.inf)).max(axis=0)

        if (distances := compute_distances(values)).max() <= REFERENCE_TOLERANCE:
            return "ok", ""
        is_wrong = distances > np.maximum(
            REFERENCE_TOLERANCE, 10 * compute_distances(simulate_reference(path, selections, 1e-8))
        )
        if any(node.kind == "eq" for node in iter_nodes(event.trigger for event in model.events)):
            return "inconclusive", "the results differ, and libRoadRunner can step over a trigger that is an equality"
    except RuntimeError as error:
        return "inconclusive", f"libRoadRunner fails: {error}"
    index = np.argmax(distances * is_wrong if is_wrong.any() else distances)
    return (
        "wrong" if is_wrong.any() else "inconclusive",
        f"{names[index]} differs by {distances[index]:.2g} of {scales[index]:.2g}",
    )


def run_command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        main(list(map(str, arguments)), standalone_mode=False)


def run_stages(path, stages, timeout, output):
    """Write the outcome of each stage as a line of JSON. The kernel ends the process at a timeout."""
    model = None
    for stage in stages:
        signal.setitimer(signal.ITIMER_PROF, timeout * (10 if stage in ("load", "simulate") else 1))
        signal.alarm(DEADLOCK_SECONDS)
        outcome, detail = "ok", ""
        try:
            if stage in ("describe", "effects"):
                run_command(stage, path)
            elif stage == "load":
                model = md.load(path)
            else:
                outcome, detail = check_simulation(model, path)
        except (md.Error, click.ClickException) as error:
            # The command line also converts a MemoryError to a message.
            is_converted = isinstance(error, click.ClickException) and str(error).startswith("Out of memory.")
            outcome, detail = "exception" if is_converted else "error", str(error).removeprefix(f"{path}: ")
            if match := UNSUPPORTED_CONSTRUCT.search(detail):
                outcome, detail = "unsupported", match[1] or "fbc"
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            outcome, detail = "exception", f"{error!r:.200} at {frame.filename}:{frame.lineno}"
        print(json.dumps([stage, outcome, detail[:300]]), file=output, flush=True)
        if model is None and stage == "load":
            return


def check_model(path, stages, timeout):
    """Return (stage, outcome, detail) for each stage. A new process continues after a timeout or a crash."""
    read_descriptor, write_descriptor = os.pipe()
    if not (pid := os.fork()):
        try:
            resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_BYTES, ADDRESS_SPACE_BYTES))
            run_stages(path, stages, timeout, os.fdopen(write_descriptor, "w"))
        finally:
            os._exit(0)
    os.close(write_descriptor)
    with os.fdopen(read_descriptor) as pipe:
        results = [tuple(json.loads(line)) for line in pipe]
    if (exit_code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) and len(results) < len(stages):
        stage, *remaining = stages[len(results) :]
        results.append((stage, "timeout" if exit_code == -signal.SIGPROF else "crash", f"exit code {exit_code}"))
        if remaining and stage != "load":
            results += check_model(path, remaining, timeout)
    return results


def check_corpora():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("paths", nargs="+", type=Path, help="directories or SBML files")
    parser.add_argument("--timeout", type=float, default=3, help="CPU seconds for a command; ten times that otherwise")
    parser.add_argument("--stages", nargs="+", choices=STAGES[1:], default=STAGES[1:])
    parser.add_argument("--verbose", action="store_true", help="also print each md.Error of a command")
    options = parser.parse_args()
    os.nice(10)
    warnings.simplefilter("ignore", md.Note)
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)  # the other threads are idle
    # The workers inherit the imports and the compiled kernels.
    import libsbml  # noqa: F401

    md.load(WARM_UP_MODEL).simulate([1])
    run_command("describe", WARM_UP_MODEL)
    run_command("effects", WARM_UP_MODEL)
    roadrunner.Logger.disableLogging()
    counts, constructs = Counter(), Counter()
    for path in (file for root in options.paths for file in sorted(root.rglob("*.xml")) or [root]):
        for stage, outcome, detail in check_model(path, ["load", *options.stages], options.timeout):
            counts[stage, outcome] += 1
            constructs[detail] += outcome == "unsupported"
            if outcome not in ("ok", "unsupported") and (options.verbose or outcome != "error" or stage in STAGES[:2]):
                print(f"{path.name}, {stage}: {outcome}: {detail}", flush=True)
    print(pd.Series(counts).unstack(fill_value=0), f"Unsupported: {dict(+constructs)}", sep="\n")
    return any(outcome not in SUCCESSFUL_OUTCOMES for _, outcome in counts)


if __name__ == "__main__":
    sys.exit(check_corpora())
