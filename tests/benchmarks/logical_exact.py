"""Exact results on published logical models: CPU times, beside MaBoSS where it applies.

pip install cmaboss
python tests/benchmarks/logical_exact.py DIRECTORY [screen] [fates] [asynchronous]      # DIRECTORY contains bnet/
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas  # noqa: F401 (its import is not part of any timing)
from harness import measure_call

import markovdce as md


def run_maboss(path, nodes, active, knockout):
    """Return the final mean of each node from 10,000 runs of one mutant, on one thread."""
    import cmaboss

    lines = (line.split(",", 1) for line in path.read_text().splitlines()[1:] if line.strip())
    rules = {name: name for name in nodes} | dict(lines) | ({knockout: "0"} if knockout else {})
    network = "".join(
        f"node {name} {{ logic = {rule}; rate_up = @logic ? 1 : 0; rate_down = @logic ? 0 : 1; }}\n"
        for name, rule in rules.items()
    )
    config = "".join(f"{name}.istate = {int(name in active and name != knockout)};\n" for name in nodes)
    config += "sample_count = 10000; max_time = 100; time_tick = 1; thread_count = 1; seed_pseudorandom = 1;"
    result = cmaboss.MaBoSSSim(network_str=network, config_str=config).run(only_last_state=True)
    probabilities, _, names = result.get_last_nodes_probtraj()[:3]
    means = dict(zip(names, np.ravel(probabilities), strict=True))
    return [means.get(name, 0.0) for name in nodes]


def compare_screen(directory):
    path, active = directory / "086.bnet", dict.fromkeys(["v_DNAdamage", "v_ECMicroenv"], 1)
    initial = md.InitialCondition(active, rest=0)
    table, seconds = measure_call(
        lambda: md.screen_interventions(md.load(path, update="asynchronous"), initial=initial, method="exact")
    )
    nodes = list(dict.fromkeys(table["target"]))
    sampled, peer_seconds = measure_call(lambda: [run_maboss(path, nodes, active, name) for name in (None, *nodes)])
    difference = abs(np.ravel(sampled[1:]) - table["value"]).max()
    print(
        f"086, {len(nodes)} mutants: {seconds:.2f} s, MaBoSS {peer_seconds:.2f} s, ratio {peer_seconds / seconds:.1f}"
    )
    print(f"  largest difference {difference:.4f}; the standard error of MaBoSS is at most 0.005")


def compute_fates(directory):
    chain, fates = md.load(directory / "008.bnet", update="asynchronous"), ["v_apoptosis", "v_survival", "v_NonACD"]
    start = md.InitialCondition(dict.fromkeys(["v_ATP", "v_cIAP", "v_FADD", "v_TNF"], 1), rest=0)
    distribution, seconds = measure_call(md.query, chain, fates, start=start, method="exact")
    print(f"008: {', '.join(f'{name} {distribution.mean(name):.6f}' for name in fates)} in {seconds:.1f} s")


def compare_updates(directory):
    """Time all pairs on the models of 19 nodes. The first model is run twice, because that run loads numba."""
    for model in ("055", "055", "049", "099", "119", "139", "187", "191"):
        chains = (
            md.load(directory / f"{model}.bnet", noise=0.01, update=f"{prefix}synchronous") for prefix in ("", "a")
        )
        first, second = (measure_call(md.effects, chain, method="exact")[1] for chain in chains)
        print(
            f"{model}: synchronous {first:.2f} s, asynchronous {second:.2f} s, ratio {second / first:.1f}", flush=True
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", md.Note)
    jobs = {"screen": compare_screen, "fates": compute_fates, "asynchronous": compare_updates}
    for name in sys.argv[2:] or jobs:
        jobs[name](Path(sys.argv[1], "bnet"))
