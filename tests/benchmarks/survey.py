"""Every public function and command beside a peer, in CPU time, with the largest ratio first.

python tests/benchmarks/survey.py [PATTERN...] runs the rows whose names match any PATTERN. The names of the rows that
have a fixed goal begin with "goal". Set OPENBLAS_NUM_THREADS=1, because waiting threads count as CPU time.

The rows are the cases of scaling_cases.py at two sizes, the commands as whole processes, and the benchmarks of other
scripts that have a peer. Progress goes to the standard error.
"""

import math
import os
import re
import signal
import sys
import tempfile
import time
import warnings
from contextlib import chdir, redirect_stdout
from functools import partial
from importlib import import_module

import bench_solvers
import harness
import numpy as np
from harness import COMPARISONS, TESTS, BenchmarkSkipped, Comparison, format_slowdown, get_reference_path
from scaling_cases import CASES, find_uncovered_names, make_linear_arguments
from scipy.linalg import solve_continuous_lyapunov
from survey_peers import PEERS

import markovdce as md
from markovdce._cli import main as run_command

SCALES = (1, 20)
TIMEOUT = 120  # elapsed seconds; a timer of CPU time would coarsen the process clock
MAX_REPEATED_SECONDS = 0.3
NETWORK = f"{TESTS.parent}/examples/gene_circuit.bnet --noise 0.05"
COMMANDS = {
    "effects": f"{NETWORK} --bits",
    "describe": NETWORK,
    "query": f"{NETWORK} Kinase --do Repressor=0",
    "screen": NETWORK,
    "simulate": f"{NETWORK} --until 1000",
    "sweep": f"{NETWORK} --over noise=0.02:0.2:3",
    "report": f"{NETWORK} --output report.html",
    "series": f"{TESTS.parent}/examples/recording.csv",
    "parents": f"{TESTS.parent}/examples/experiments.csv --target P",
}
OTHER_BENCHMARKS = {  # each is "script.benchmark", by the job that it times
    "goal; read_series, 3 files": "read_series.times",
    "import markovdce": "chains.importing",
    "MarkovChain.simulate, matrix": "chains.simulation",
    "compute_committor, 300 × 300": "coarse_graining.committor_against_scipy",
    "compute_eigenvectors, 300 × 300": "coarse_graining.eigenvectors",
    "find_metastable_sets, 40 × 40": "coarse_graining.metastable_sets_on_40_by_40",
    "transfer_entropy, double well": "equations.double_well",
    "SDE, 1,000 paths": "equations.many_paths",
    "SDE, one path of 3 lengths": "equations.sde_path",
    "Map, one path of 3 lengths": "equations.map_path",
    "ReactionNetwork, one Gillespie run of 3 models": "gillespie.single_runs",
    "load, SBML and its trajectory": "kinetics.repressilator",
    "ReactionNetwork, stiff, 2 accuracies": "kinetics.loaded",
    "series.transfer_entropy, 1e7 symbols": "series.four_symbols",
    "series.transfer_entropy, KSG": "networks.ksg",
    "series.network, 20 series": "networks.pcmci",
    "estimate_chain, 100 states": "series.chain_of_100",
}


def time_case(prepare, run_peer=None):
    """Return the minimum time and the result of two or more runs. Each has a new input, because chains have caches."""
    times, start = [], time.process_time()
    while len(times) < 2 or (len(times) < 6 and time.process_time() - start < MAX_REPEATED_SECONDS):
        function, argument = prepare().args
        run_start = time.process_time()
        result = (run_peer or function)(argument)
        times.append(time.process_time() - run_start)
    return min(times), result


def compare_case(name, scale):
    (peer_name, run_peer), prepare = PEERS[name], partial(CASES[name], scale)
    seconds, actual = time_case(prepare)
    peer_seconds, expected = time_case(prepare, run_peer)
    if expected is not None:
        actual = actual.matrix.toarray() if isinstance(actual, md.MarkovChain) else getattr(actual, "value", actual)
        actual = np.ravel(actual.to_numpy() if hasattr(actual, "to_numpy") else actual)
        np.testing.assert_allclose(actual, np.ravel(expected), rtol=1e-5, atol=1e-9)
    COMPARISONS.append(Comparison(seconds, peer_seconds, peer_name, None))


def compare_processes(arguments, peer_arguments, peer_name, goal=None):
    """Time whole processes, with cached bytecode as after an installation."""
    runs = [[harness.measure_process_time(*item) for item in (arguments, peer_arguments)] for _ in range(3)]
    COMPARISONS.append(Comparison(*np.min(runs, axis=0), peer_name, goal))


def compare_command(name):
    options = COMMANDS[name].split()
    peer_arguments = TESTS / "benchmarks" / "peer_commands.py", name, options[0]
    compare_processes(["-m", "markovdce", name, *options], peer_arguments, "a script")


def compare_linear_pairs():
    coupling, noise, names = make_linear_arguments(400)
    (seconds, _), (peer_seconds, _) = harness.time_functions(
        lambda: md.effects(md.LinearSDE(coupling - noise, noise, names)),
        lambda: solve_continuous_lyapunov(coupling - noise, -noise),
    )
    format_slowdown(seconds, peer_seconds, "one Lyapunov solve", 3)


def run_other_benchmark(reference, *paths):
    script, name = reference.split(".")
    getattr(import_module(f"bench_{script}"), f"benchmark_{name}")(*map(get_reference_path, paths))


def list_rows():
    """Return the function of each row. It appends one or more comparisons to COMPARISONS."""
    rows = {f"goal; {name}": run for name, run in bench_solvers.iter_rows()}
    rows["goal; effects, linear system of 200 variables"] = compare_linear_pairs
    rows["goal; command --help"] = partial(
        compare_processes, ["-m", "markovdce", "--help"], ["-c", "import click"], "import click", 2
    )
    rows["goal; command query, alarm.bif"] = partial(run_other_benchmark, "bayes.process", "bayes/alarm.bif")
    rows["compute_posteriors, and 2 queries"] = partial(run_other_benchmark, "bayes.network", "bayes/alarm.bif")
    rows |= {name: partial(run_other_benchmark, reference) for name, reference in OTHER_BENCHMARKS.items()}
    rows |= {f"command {name}": partial(compare_command, name) for name in COMMANDS}
    return rows | {f"{name}; scale {scale}": partial(compare_case, name, scale) for name in PEERS for scale in SCALES}


def format_row(name, comparison):
    seconds, peer_seconds, peer_name, goal = comparison
    ratio = seconds / peer_seconds
    status = f"; goal {goal:.2g} {'met' if ratio <= goal else 'MISSED'}" if name.startswith("goal") else ""
    return f"{ratio:7.2f}  {name}: {seconds:.2g} s; {peer_name} {peer_seconds:.2g} s{status}"


def raise_timeout(*_):
    raise TimeoutError(f"over {TIMEOUT} s")


def run_row(name, run):
    """Return the ratio and the text of each comparison. A failure has the ratio inf, and a skipped row 0."""
    COMPARISONS.clear()
    signal.alarm(TIMEOUT)
    try:
        run()
    except (BenchmarkSkipped, ImportError) as reason:
        return [(0, f"skipped  {name}: {reason}")]
    except Exception as error:
        return [(math.inf, f" failed  {name}: {type(error).__name__}: {' '.join(str(error).split())[:250]}")]
    finally:
        signal.alarm(0)
    return [
        (item.seconds / item.baseline_seconds, format_row(f"{name} [{index}]" if len(COMPARISONS) > 1 else name, item))
        for index, item in enumerate(COMPARISONS, 1)
    ]


def main():
    rows, results = list_rows(), []
    assert not (missing := find_uncovered_names(name.removeprefix("goal; ") for name in rows)), f"no peer for {missing}"
    assert set(run_command.list_commands(None)) == COMMANDS.keys()
    harness.DEFAULTS["clock"], os.environ["PYTHONPATH"] = time.process_time, str(TESTS.parent)
    signal.signal(signal.SIGALRM, raise_timeout)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as directory, chdir(directory), redirect_stdout(sys.stderr):
        os.environ.setdefault("PYTHONPYCACHEPREFIX", f"{directory}/bytecode")
        os.environ["PYTHONDONTWRITEBYTECODE"] = ""
        for name, run in rows.items():
            if any(re.search(pattern, name) for pattern in sys.argv[1:] or [""]):
                for result in run_row(name, run):
                    results.append(result)
                    print(result[1], flush=True)
    print(*(text for _, text in sorted(results, reverse=True)), sep="\n")
    print(f"{len(results)} comparisons in {sum(os.times()[:4]):.0f} s of CPU time")
    return any(ratio == math.inf for ratio, _ in results)


if __name__ == "__main__":
    sys.exit(main())
