"""F1 score and false discovery rate of md.series.network with default settings, against PCMCI.

python tests/benchmarks/network_series.py [--seeds 50] [--methods NAME,...] [--rows TEXT] [--cache DIRECTORY]

The methods are `default`, `granger`, `one_step` (the binned test at lag 1) and `pcmci` (ParCorr, with the true
longest lag and the Benjamini-Hochberg procedure). `--cache` stores the links of the last two for each seed.
"""

import argparse
import json
import time
from pathlib import Path

import harness  # noqa: F401 (adds tests/ to sys.path)
import numpy as np
from support.networks import NETWORKS, score_links

import markovdce as md


def run_pcmci(table, max_lag):
    from tigramite.data_processing import DataFrame
    from tigramite.independence_tests.parcorr import ParCorr
    from tigramite.pcmci import PCMCI

    pcmci = PCMCI(DataFrame(table.to_numpy(dtype=float)), ParCorr())
    p_values = pcmci.run_pcmci(tau_min=1, tau_max=max_lag, pc_alpha=0.05, fdr_method="fdr_bh")["p_matrix"]
    pairs = np.argwhere((p_values[:, :, 1:] <= 0.05).any(axis=2))
    return [(table.columns[source], table.columns[target]) for source, target in pairs if source != target]


def find_links(method, name, table):
    if method == "pcmci":
        return run_pcmci(table, 5 if name.startswith(("random", "half", "spike")) else 2 if "Hénon" in name else 1)
    options = {"default": {}, "granger": {"method": "granger_causality"}, "one_step": {"lag": 1}}[method]
    return list(md.series.network_graph(md.series.network(table, **options)).edges)


def score_method(method, row, name, seed, cache_directory):
    """Return the F1 score, the false discovery proportion and the CPU seconds of one run."""
    path = cache_directory / f"{method}-{row}-{seed}.json" if cache_directory else None
    if path and path.exists():
        return json.loads(path.read_text())
    table, true_links = NETWORKS[name](np.random.default_rng([row, seed]))
    start = time.process_time()
    result = [*score_links(find_links(method, name, table), true_links), time.process_time() - start]
    if path and method in ("pcmci", "one_step"):
        path.write_text(json.dumps(result))
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--methods", default="default,granger,one_step,pcmci")
    parser.add_argument("--rows", default="")
    parser.add_argument("--cache", type=Path)
    arguments = parser.parse_args()
    for row, name in enumerate(NETWORKS):
        for method in arguments.methods.split(",") if arguments.rows in name else ():
            runs = [score_method(method, row, name, seed, arguments.cache) for seed in range(arguments.seeds)]
            f1, false_discovery_rate, seconds = np.mean(runs, axis=0)
            print(f"{name}; {method}: F1 {f1:.3f}, FDR {false_discovery_rate:.1%}, {seconds:.2f} s", flush=True)
