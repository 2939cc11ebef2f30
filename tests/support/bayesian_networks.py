"""Random Bayesian networks, and the truncated factorization by enumeration."""

from itertools import product

import numpy as np
import pytest

from markovdce._chain.pgmpy_adapter import NetworkNode, build_network


def create_random_network(seed):
    """Return the nodes of a network of 3 to 6 variables, with parents in random order, and its pgmpy form."""
    pytest.importorskip("pgmpy")
    rng, nodes = np.random.default_rng(seed), {}
    for name in "abcdef"[: rng.integers(3, 7)]:
        parents = [str(parent) for parent in rng.permutation(list(nodes)) if rng.random() < 0.5]
        size = rng.integers(2, 4)
        table = rng.dirichlet(np.ones(size), [len(nodes[parent].labels) for parent in parents])
        nodes[name] = NetworkNode([f"{name}{label}" for label in range(size)], parents, table)
    return nodes, build_network(nodes)


def query_by_enumeration(nodes, targets, do, given):
    """Return the joint distribution of `targets`. A value in `do` is a label or a list of probabilities."""
    result = np.zeros([len(nodes[name].labels) for name in targets])
    for indices in product(*(range(len(node.labels)) for node in nodes.values())):
        state, weight = dict(zip(nodes, indices, strict=True)), 1.0
        for name, (labels, parents, table) in nodes.items():
            if name not in do:
                weight *= table[(*(state[parent] for parent in parents), state[name])]
            else:
                weight *= do[name][state[name]] if isinstance(do[name], list) else labels[state[name]] == do[name]
            weight *= given.get(name, labels[state[name]]) == labels[state[name]]
        result[tuple(state[name] for name in targets)] += weight
    return result / result.sum()
