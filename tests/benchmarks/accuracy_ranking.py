"""How well `rank_parents` finds the true parents: the area under the ROC curve of its p-values.

Each seed is one data set of 5 environments, 3 repetitions and 11 times. The target cycles through the species.
The defaults were chosen on seeds from 1000 on, which are disjoint from the seeds used here.
"""

import re
import time
import warnings
from unittest.mock import patch

import numpy as np
import pandas as pd
from harness import get_reference_path, run_benchmarks

import markovdce as md
from markovdce.series._ranking import api as ranking

SEEDS = range(50)


def parse_reaction(reaction):
    """Return the reactants, the species that change, and the rate constant of a mass-action reaction."""
    left, right, constant = re.split("->|[;@]", reaction)
    reactants, products = (set(re.findall(r"[A-Za-z]\w*", terms)) for terms in (left, right))
    return reactants, reactants ^ products, constant.split("*")[0].strip()


def simulate_experiments(model, target, times, noise, rng):
    """Return the experiments and the target's parents. `noise` is a fraction of each curve's range.

    The first environment is the model. The others scale each initial value by 0.2 to 3, and the rate of each
    reaction that does not change the target by 1/e to e.
    """
    reactions = [parse_reaction(reaction) for reaction in model.reactions.values()]
    parents = {name for reactants, changed, _ in reactions if target in changed for name in reactants}
    free_constants = [constant for _, changed, constant in reactions if target not in changed]
    tables, changed = [], model
    for environment in range(5):
        exact = changed.simulate(times)
        deviations = {name: noise * np.ptp(exact[name]) for name in model.species}
        table = changed.simulate(times, deviations, repetitions=3, seed=int(rng.integers(2**32)))
        tables.append(table.assign(environment=environment))
        changed = model.with_start({name: value * rng.uniform(0.2, 3) for name, value in model.start.items()})
        changed = changed.with_parameters({k: model.parameters[k] * np.exp(rng.uniform(-1, 1)) for k in free_constants})
    return pd.concat(tables), parents


def compute_auc(experiments, parents, target, criterion):
    """Return the probability that a parent has a smaller p-value than another variable. A tie counts half."""
    ranked = md.series.rank_parents(experiments, target=target, criterion=criterion).variables
    p, is_parent = ranked["p_value"].to_numpy(), ranked["variable"].isin(parents).to_numpy()
    return (np.sign(p[~is_parent] - p[is_parent, None]).mean() + 1) / 2


def compare_criteria(make_model, times, noise):
    aucs = []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        model = make_model(rng)
        name = model.species[seed % len(model.species)]
        experiments, parents = simulate_experiments(model, name, times, noise, rng)
        seed_aucs = [compute_auc(experiments, parents, name, criterion) for criterion in ("invariance", "fit")]
        with patch.multiple(ranking, _TERM_PENALTY=1, _NONPROPORTIONAL_LOSS_PENALTY=1):
            aucs.append([*seed_aucs, compute_auc(experiments, parents, name, "fit")])
    labels = "by invariance", "by fit, with the same costs for terms", "by the residual of the fit alone"
    lines, invariance_aucs = [], np.transpose(aucs)[0]
    for label, a in zip(labels, np.transpose(aucs), strict=True):
        gain = invariance_aucs - a
        lines.append(
            f"{label}: median {np.median(a):.3f}, mean {a.mean():.3f}, min {a.min():.3f}, perfect in {sum(a == 1)}"
            + f"; invariance gains {gain.mean():+.3f} ± {gain.std(ddof=1) / len(gain) ** 0.5:.3f}"
            * (label != labels[0])
        )
    return "\n  ".join(["", *lines])


def compare_on_maillard(noise):
    model = md.load(get_reference_path("sbml/BIOMD0000000052.xml"))
    return compare_criteria(lambda _: model, np.linspace(0, 100, 11), noise)


def benchmark_maillard():
    """Compare the criteria. The goal is a median AUC of 0.95 by invariance, higher than by fit alone."""
    return compare_on_maillard(0.03)


def benchmark_maillard_noisy():
    return compare_on_maillard(0.1)


def make_random_network(rng, size=10):
    """Return a network with one reaction that consumes each species. A third have a second reactant."""
    names, reactions = [f"x{i}" for i in range(size)], {}
    for name in names:
        partner, product = rng.permutation([other for other in names if other != name])[:2]
        reactions[f"r{name}"] = f"{name}{f' + {partner}' * (rng.random() < 1 / 3)} -> {product} @ k{name}"
    rates = {f"k{name}": 0.05 * 16 ** rng.random() for name in names}
    return md.ReactionNetwork(reactions, parameters=rates, start={name: rng.uniform(0.5, 2) for name in names})


def benchmark_random_networks():
    return compare_criteria(make_random_network, np.linspace(0, 10, 11), 0.03)


def benchmark_speed():
    rng, lines = np.random.default_rng(0), []
    for size in (11, 11, 30, 60):  # the first warms up
        experiments, _ = simulate_experiments(make_random_network(rng, size), "x0", np.linspace(0, 10, 11), 0.03, rng)
        start = time.process_time()
        md.series.rank_parents(experiments, target="x0")
        lines.append(f"{size} variables {time.process_time() - start:.2f} s")
    return "; ".join(lines[1:])


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    run_benchmarks(benchmark_maillard, benchmark_maillard_noisy, benchmark_random_networks, benchmark_speed)
