"""How often md.series.network reports a link that a confound made, and how often it confirms a true one.

python tests/benchmarks/confounds_series.py [RUNS [FIRST_SEED]]
"""

import sys

import harness  # noqa: F401 (adds tests/ to sys.path)
import numpy as np
from support.networks import MEASUREMENT_EFFECTS, SHARED_SIGNALS, simulate_delayed_link, simulate_feedback

import markovdce as md

METHODS = ["transfer_entropy", "granger_causality", "liang_kleeman_flow"]


def print_rates(name, data_sets, source, column):
    """Print, for each method, the fraction of `data_sets` in which the link from `source` has `column`.

    For `significant`, the last cell is the fraction in which md.series.transfer_entropy alone has p ≤ 0.05.
    """
    flags = []
    for data in data_sets:
        flags.append([md.series.network(data, method).set_index("source")[column][source] for method in METHODS])
        if column == "significant":
            flags[-1].append(md.series.transfer_entropy(data, source="x", target="y").p_value <= 0.05)
    print(f"| {name} | {column} |" + "".join(f" {rate:.1%} |" for rate in np.mean(flags, axis=0)), flush=True)


if __name__ == "__main__":
    run_count, first_seed = (*map(int, sys.argv[1:]), 0)[:2] if sys.argv[1:] else (1000, 0)
    seeds = range(first_seed, first_seed + run_count)
    print("| data | column | transfer entropy | Granger | Liang | one pair |\n|---|---|--:|--:|--:|--:|")
    for row, (name, simulate) in enumerate((SHARED_SIGNALS | MEASUREMENT_EFFECTS).items()):
        data_sets = (simulate(np.random.default_rng([row, seed])) for seed in seeds)
        if name.startswith("reverse"):
            print_rates(name, data_sets, "y", "confirmed")
        else:
            print_rates(name, data_sets, "x", "significant" if name in SHARED_SIGNALS else "confirmed")
    data_sets = (simulate_delayed_link(np.random.default_rng(seed), 1 + seed % 20) for seed in seeds)
    print_rates("a true link, delays 1 to 20", data_sets, "x", "confirmed")
    data_sets = (simulate_feedback(np.random.default_rng(seed), 0.25, (1, 1 + seed % 5)) for seed in seeds)
    print_rates("the weaker direction of feedback, delays 1 to 5", data_sets, "y", "confirmed")
