"""The stochastic cases of the SBML Test Suite, judged by the suite's own statistics.

    python tests/benchmarks/corpus_stochastic.py DIRECTORY

With n runs, Z = sqrt(n) (mean - μ) / σ and Y = sqrt(n / 2) (S² / σ² - 1) must lie in the ranges of the case's
settings, where S² is the mean square around μ. A correct simulator misses a range of ±3 at 0.27% of the times, and
neighbouring times are correlated. So a case fails if it misses a range with each of three seeds.

Y has the standard deviation 1 only for normal counts. For a nearly extinct population it is much larger, so that exact
samples miss the range. The script therefore also counts the misses of Y divided by its estimated standard deviation.
"""

import argparse
import sys
import warnings
from ast import literal_eval
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import markovdce as md

SEED_COUNT = 3


def count_misses(network, stem, repetitions, seed):
    """Return the numbers of statistics outside their ranges, and the number of statistics."""
    lines = Path(f"{stem}-settings.txt").read_text().splitlines()
    settings = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    expected = pd.read_csv(f"{stem}-results.csv")
    table = network.simulate(expected["time"], None, repetitions, seed, method="gillespie", amounts=True)
    mean_misses = variance_misses = scaled_misses = total = 0
    for name in settings["variables"].replace(",", " ").split():
        deviations = table[name].to_numpy().reshape(repetitions, -1) - expected[f"{name}-mean"].to_numpy()
        is_random = (sigma := expected[f"{name}-sd"].to_numpy()) > 0
        scores = deviations[:, is_random] / sigma[is_random]
        z, y = np.sqrt(repetitions) * scores.mean(axis=0), np.sqrt(repetitions / 2) * ((scores**2).mean(axis=0) - 1)
        mean_misses += np.count_nonzero(abs(z) >= literal_eval(settings["meanRange"])[1])
        mean_misses += np.count_nonzero(abs(deviations[:, ~is_random]).max(axis=0) > 1e-9)
        variance_misses += np.count_nonzero(abs(y) >= literal_eval(settings["sdRange"])[1])
        scaled_y = y / np.maximum((scores**2).std(axis=0) / np.sqrt(2), 1)
        scaled_misses += np.count_nonzero(abs(scaled_y) >= literal_eval(settings["sdRange"])[1])
        total += len(sigma)
    return int(mean_misses), int(variance_misses), int(scaled_misses), total


def check_corpus():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--repetitions", type=int, default=10_000)
    options, outcomes = parser.parse_args(), Counter()
    warnings.simplefilter("ignore", md.Note)
    for path in sorted(path for path in options.directory.rglob("*.xml") if "stochastic" in path.parts):
        stem, results = path.with_name(path.name.partition("-")[0]), []
        try:
            network = md.load(path)
        except md.InputError as error:
            outcomes[
                "uses the package distrib" if "/distrib/" in path.read_text("utf-8") else f"not read: {error}"
            ] += 1
            continue
        while len(results) < SEED_COUNT and (not results or any(results[-1][:2])):
            results.append(count_misses(network, stem, options.repetitions, len(results)))
        outcome = "failed" if any(results[-1][:2]) else f"passed with seed {len(results) - 1}"
        if outcome == "failed" and not any(result[0] or result[2] for result in results):
            outcome = "missed only the unscaled Y"
        outcomes[outcome] += 1
        print(f"{stem.name}{' (events)' * bool(network.events)}: {outcome}; (Z, Y, scaled Y, of) {results}")
    print(dict(outcomes))
    return "failed" in outcomes


if __name__ == "__main__":
    sys.exit(check_corpus())
