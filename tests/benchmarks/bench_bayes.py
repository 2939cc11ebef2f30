"""Queries on Bayesian networks beside pyAgrum's LazyPropagation, in CPU time, with one thread each.

Usage: python tests/benchmarks/bench_bayes.py FILE.bif...

The evidence is a forward sample of up to 25 leaves. The single queries are those of 5 random targets.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pyagrum
from harness import format_slowdown, format_speedup

import markovdce as md
from markovdce._io.registry import read_model

PEER_PROGRAM = """
import sys, pyagrum
network = pyagrum.loadBN(sys.argv[1])
engine = pyagrum.LazyPropagation(network)
engine.makeInference()
for name in network.names():
    print(engine.posterior(name))
"""


def sample_leaves(nodes, rng):
    state = {}
    for name in TopologicalSorter({name: node.parents for name, node in nodes.items()}).static_order():
        row = nodes[name].table[tuple(state[parent] for parent in nodes[name].parents)]
        state[name] = rng.choice(len(row), p=row / row.sum())
    leaves = sorted(nodes.keys() - {parent for node in nodes.values() for parent in node.parents})
    return {name: nodes[name].labels[state[name]] for name in map(str, rng.permutation(leaves)[:25])}


def measure_cpu_time(function):
    """Return the mean time of as many runs as take 0.2 s, and the result."""
    start, run_count = time.process_time(), 0
    while (seconds := time.process_time() - start) < 0.2:
        result, run_count = function(), run_count + 1
    return seconds / run_count, result


def compute_peer_posteriors(network, targets, given):
    engine = pyagrum.LazyPropagation(network)
    engine.setNumberOfThreads(1)
    engine.setEvidence(given)
    engine.setTargets(set(targets))
    engine.makeInference()
    return [engine.posterior(name).toarray() for name in targets]


def compare_with_peer(compute, compute_peer):
    seconds, actual = measure_cpu_time(compute)
    try:
        peer_seconds, expected = measure_cpu_time(compute_peer)
    except Exception as error:  # pyAgrum reports a lack of memory as a bare Exception
        return f"{seconds:.3g} s; pyAgrum fails with {error!r:.60}"
    difference = max(abs(item.to_numpy() - other).max() for item, other in zip(actual, expected, strict=True))
    assert difference < 1e-6, difference  # pyAgrum reads single precision
    return f"{format_speedup(seconds, peer_seconds, 'pyAgrum', 2)}; values within {difference:.0e}"


def benchmark_network(path):
    network, peer, rng = md.load(path), pyagrum.loadBN(str(path)), np.random.default_rng(0)
    given = sample_leaves(read_model(path).nodes, rng)
    names = [name for name in network if name not in given]
    md.query(network, names[0])  # imports the modules
    targets = list(map(str, rng.permutation(names)[:5]))
    for evidence in [dict(list(given.items())[:2]), given][len(given) <= 2 :]:
        result = compare_with_peer(
            lambda evidence=evidence: [md.query(network, name, given=evidence) for name in targets],
            lambda evidence=evidence: [compute_peer_posteriors(peer, [name], evidence)[0] for name in targets],
        )
        print(f"{path.stem}, single queries, {len(evidence)} observed: {result}", flush=True)
    result = compare_with_peer(
        lambda: md.compute_posteriors(network, names, given=given).values(),
        lambda: compute_peer_posteriors(peer, names, given),
    )
    print(f"{path.stem}, all posteriors, {len(given)} observed: {result}", flush=True)


def benchmark_process(path):
    """Time whole processes that print all posteriors. Both use cached bytecode, as after an installation."""
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": cache_directory, "PYTHONDONTWRITEBYTECODE": ""}

        def measure_process(*arguments):
            child = subprocess.Popen([sys.executable, *arguments, path], stdout=subprocess.DEVNULL, env=environment)
            _, child.returncode, usage = os.wait4(child.pid, 0)
            assert not child.returncode
            return usage.ru_utime + usage.ru_stime

        runs = [(measure_process("-m", "markovdce", "query"), measure_process("-c", PEER_PROGRAM)) for _ in range(6)]
    print(f"{path.stem}, whole process: {format_slowdown(*np.min(runs, axis=0), 'pyAgrum', 2.5)}", flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9, 6 * 10**9))
    for argument in map(Path, sys.argv[1:]):
        benchmark_network(argument)
        if argument.stem == "alarm":
            benchmark_process(argument)
