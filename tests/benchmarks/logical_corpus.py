"""Load every model of the logical corpus, and compare the .bnet and SBML-qual files of each model.

    python tests/benchmarks/logical_corpus.py DIRECTORY      # which contains bnet/, qual/ and multivalued/

Two rules are compared on all inputs if there are at most 16, and otherwise on 60,000 random ones at three densities.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np

import markovdce as md


def find_difference(first, second):
    """Return a description of the first difference between two logical chains, or None."""
    graph = second.mechanisms.get_parent_graph()
    connected = {node for name, parents in graph.items() if parents != [name] for node in (name, *parents)}
    if isolated := [name for name in graph if name not in connected and name not in first.variables]:
        print(f"The .bnet file lacks the inputs {isolated}, which no rule reads. They are left out of the comparison.")
    names = [name for name in second.variables if name not in isolated]
    if list(first.variables) != names:
        return "the variables or their order differ"
    rng = np.random.default_rng(0)
    for name in names:
        mechanisms = [chain.mechanisms.definitions[name] for chain in (first, second)]
        inputs = sorted({parent for parents, _ in mechanisms for parent in parents})
        if len(inputs) <= 16:
            rows = np.arange(2 ** len(inputs)) >> np.arange(len(inputs))[:, None] & 1
        else:
            rows = rng.random((len(inputs), 60_000)) < np.repeat([0.1, 0.5, 0.9], 20_000)
        levels = [
            rule.compute_levels([rows[inputs.index(x)] for x in parents], rows.shape[1]) for parents, rule in mechanisms
        ]
        if not np.array_equal(*levels):
            return f"the rules of {name} differ"
    return None


def main(directory):
    warnings.simplefilter("ignore", md.Note)
    chains, seconds = {}, {}
    for path in sorted(Path(directory).glob("*/*.*")):
        start = time.process_time()
        chains[path.parent.name, path.stem] = md.load(path, noise=0.01)
        seconds[f"{path.parent.name}/{path.name}"] = time.process_time() - start
    slowest = max(seconds, key=seconds.get)
    median = np.median(list(seconds.values()))
    print(f"{len(chains)} files load: median {median:.3f} s, slowest {seconds[slowest]:.2f} s ({slowest})")
    models = [stem for kind, stem in chains if kind == "qual" and ("bnet", stem) in chains]
    differences = {
        stem: text for stem in models if (text := find_difference(chains["bnet", stem], chains["qual", stem]))
    }
    for stem, text in differences.items():
        print(f"{stem}: {text}")
    print(f"{len(models) - len(differences)} of {len(models)} models give the same chain from both formats")
    return bool(differences)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
