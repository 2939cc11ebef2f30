"""Sampled results on published logical models: CPU times, the coverage of the errors, and low noise.

    pip install cmaboss
    python tests/benchmarks/logical_sampling.py DIRECTORY [corpus] [coverage] [low_noise] [fates] [large]

DIRECTORY contains bnet/. With the environment variable STRIDE=3, `coverage` and `low_noise` take every third model.
The times exclude the import of numba and pandas.
"""

import multiprocessing
import os
import resource
import sys
import time
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from harness import measure_call

import markovdce as md

UPDATES = "synchronous", "asynchronous"
QUANTIFIERS = "transfer_entropy", "ay_polani_flow", "liang_kleeman_flow", "frozen_source_flow", "average_causal_effect"
MAX_CPU_SECONDS = 60


def list_small_models(directory, max_node_count):
    paths = [path for path in sorted(directory.glob("*.bnet")) if path.read_bytes().count(b"\n") <= max_node_count + 1]
    return [path for path in paths if len(md.load(path).variables) <= max_node_count][:: int(os.getenv("STRIDE", "1"))]


def measure_model(path, connection):
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
    try:
        outcome = md.effects(md.load(path, noise=0.01))["method"][0]
    except md.Error as error:
        outcome = type(error).__name__
    connection.send((outcome, time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9))


def run_corpus(directory):
    """Load each model and compute all pairs' transfer entropy, in a process of its own."""
    context, results = multiprocessing.get_context("fork"), []
    for path in sorted(directory.glob("*.bnet")):
        receiver, sender = context.Pipe()
        process = context.Process(target=measure_model, args=(path, sender))
        process.start()
        process.join()
        results.append(receiver.recv() if receiver.poll() else ("timeout", MAX_CPU_SECONDS, 0))
        print(f"{path.stem}: {results[-1][0]}, {results[-1][1]:.2f} s, {results[-1][2]:.2f} GB", flush=True)
    outcomes, seconds, _ = zip(*results, strict=True)
    memory = max(size for outcome, _, size in results if outcome == "monte_carlo")
    print(f"{dict(Counter(outcomes))}: median {np.median(seconds):.2f} s, at most {max(seconds):.1f} s")
    print(f"peak memory when sampled: {memory:.2f} GB")


def compare_tables(chain, *arguments, seed, **options):
    """Return, for each sampled value that is not exactly 0, its quantifier and whether its error covers the truth."""
    sampled = md.effects(chain, *arguments, **options, method="monte_carlo", seed=seed)
    exact = md.effects(chain, *arguments, **options, method="exact")
    is_covered = abs(sampled["value"] - exact["value"]) <= sampled["error"] + exact["error"]
    is_counted = (sampled["error"] > 0) | ~is_covered
    return list(zip(sampled["quantifier"][is_counted], is_covered[is_counted], strict=True))


def run_coverage(directory):
    """Compare with exact values at noise 0.01: all pairs at the default horizon, and one link for the slow cases."""
    results = defaultdict(list)
    for seed, path in enumerate(list_small_models(directory, 18)):
        for update in UPDATES:
            chain = md.load(path, noise=0.01, update=update)
            links = [edge for edge in md.causal_graph(chain).edges if edge[0] != edge[1]]
            link = dict(zip(["source", "target"], links[seed % len(links)], strict=True))
            for name, is_covered in compare_tables(chain, QUANTIFIERS, seed=seed):
                results[update, name, "default"].append(is_covered)
            for name, is_covered in compare_tables(chain, QUANTIFIERS, 2, seed=seed, **link):
                results[update, name, "2"].append(is_covered)
            for name, is_covered in compare_tables(chain, "variance_effect", seed=seed, **link):
                results[update, name, "inf"].append(is_covered)
        pooled = [flag for flags in results.values() for flag in flags]
        print(f"{path.stem}: {np.mean(pooled):.2%} of {len(pooled):,} so far", flush=True)
    for (update, name, horizon), flags in sorted(results.items()):
        print(f"{update} {name}, horizon {horizon}: {np.mean(flags):.2%} of {len(flags):,}")


def run_low_noise(directory):
    """Sample the small models that have several attractors. A table is wrong if its errors cover less than 95%."""
    outcomes = Counter()
    for seed, path in enumerate(list_small_models(directory, 10)):
        if len(md.load(path).classes()) < 2:
            continue
        for noise, update in ((1e-4, "synchronous"), (1e-6, "synchronous"), (1e-6, "asynchronous")):
            try:
                pairs = compare_tables(md.load(path, noise=noise, update=update), seed=seed)
                outcome = "right" if np.mean([flag for _, flag in pairs]) >= 0.95 else "WRONG"
            except md.NotConverged:
                outcome = "NotConverged"
            outcomes[noise, outcome] += 1
            print(f"{path.stem} {update} at noise {noise:g}: {outcome}", flush=True)
    print(dict(outcomes))


def run_fates(directory):
    """Compare the fates of model 008, to 0.005, with 100,000 runs of MaBoSS. Both use one thread."""
    import cmaboss

    path, fates = directory / "008.bnet", ["v_apoptosis", "v_survival", "v_NonACD"]
    active = dict.fromkeys(["v_ATP", "v_cIAP", "v_FADD", "v_TNF"], 1)
    chain, start = md.load(path, update="asynchronous"), md.InitialCondition(active, rest=0)
    lines = (line.split(",", 1) for line in path.read_text().splitlines()[1:] if line.strip())
    network = "".join(
        f"node {name} {{ logic = {rule}; rate_up = @logic ? 1 : 0; rate_down = @logic ? 0 : 1; }}\n"
        for name, rule in ({name: name for name in chain.variables} | dict(lines)).items()
    )
    config = "".join(
        f"{name}.istate = {active.get(name, 0)}; {name}.is_internal = {int(name not in fates)};\n"
        for name in chain.variables
    )
    config += "sample_count = 100000; max_time = 100; time_tick = 1; thread_count = 1; seed_pseudorandom = 1;"
    times = []
    for _ in range(3):
        result, seconds = measure_call(md.query, chain, fates, start=start, method="monte_carlo", tolerance=0.0096)
        simulation = cmaboss.MaBoSSSim(network_str=network, config_str=config)
        times.append((seconds, measure_call(simulation.run, only_last_state=True)[1]))
    seconds, peer_seconds = np.min(times, axis=0)
    print(f"008: {', '.join(f'{name} {result.mean(name):.4f}' for name in fates)} ± {result.error:.4f}")
    print(f"  {seconds:.2f} s, MaBoSS {peer_seconds:.2f} s, ratio {peer_seconds / seconds:.1f}", flush=True)


def run_large(directory):
    chain = md.load(directory / "001.bnet", noise=0.01)
    seconds = min(measure_call(md.effects, chain)[1] for _ in range(2))
    print(f"001, all pairs of {len(chain.variables)} nodes: {seconds:.2f} s", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", md.Note)
    models = Path(sys.argv[1], "bnet")
    md.effects(md.load(models / "023.bnet", noise=0.01), QUANTIFIERS, method="monte_carlo")  # loads the kernels
    jobs = {
        function.__name__.removeprefix("run_"): function
        for function in (run_corpus, run_coverage, run_low_noise, run_fates, run_large)
    }
    for name in sys.argv[2:] or jobs:
        jobs[name](models)
