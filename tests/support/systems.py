"""Test systems, each with the reference data that an oracle needs."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

import markovdce as md

KINDS = ["matrix", "listed", "mechanisms", "routed", "generator", "asynchronous"]


class ReferenceSystem(NamedTuple):
    chain: md.MarkovChain
    sizes: dict
    matrix: np.ndarray  # P or Q over the product space, written out independently of the chain
    continuous: bool


def list_states(sizes):
    return [dict(zip(sizes, state, strict=True)) for state in product(*map(range, sizes.values()))]


def make_random_mechanisms(rng, sizes, few_rows=False, parents=None):
    mechanisms = {}
    for name, size in sizes.items():
        parent_names = (
            parents[name] if parents else [str(p) for p in rng.permutation(list(sizes))[: rng.integers(1, 4)]]
        )
        shape = [sizes[parent if isinstance(parent, str) else parent[0]] for parent in parent_names]
        if few_rows:
            table = rng.dirichlet(np.ones(size), size)[rng.integers(size, size=shape)]
        else:
            table = rng.dirichlet(np.ones(size), shape)
        mechanisms[name] = (parent_names, table)
    return mechanisms


def build_reference_matrix(sizes, mechanisms, asynchronous=False):
    """Compute the transition matrix or generator of `mechanisms` entry by entry."""
    states = list_states(sizes)
    matrix = np.zeros((len(states), len(states)))
    for (i, state), (j, next_state) in product(enumerate(states), repeat=2):
        probabilities = {
            name: np.asarray(table)[
                (*(state[p] if isinstance(p, str) else next_state[p[0]] for p in parents), next_state[name])
            ]
            for name, (parents, table) in mechanisms.items()
        }
        changed = [name for name in sizes if state[name] != next_state[name]]
        if not asynchronous:
            matrix[i, j] = np.prod(list(probabilities.values()))
        elif len(changed) == 1:
            matrix[i, j] = probabilities[changed[0]]
    return matrix - np.diag(matrix.sum(axis=1)) if asynchronous else matrix


def make_random_system(kind, seed, sizes, parents=None):
    rng = np.random.default_rng(seed)
    n, continuous = int(np.prod(list(sizes.values()))), kind in ("generator", "asynchronous")
    if kind in ("mechanisms", "routed", "asynchronous") or parents:
        mechanisms = make_random_mechanisms(rng, sizes, kind == "routed", parents)
        matrix = build_reference_matrix(sizes, mechanisms, continuous)
    else:
        matrix = rng.random((n, n)) * (rng.random((n, n)) < 0.6) + np.roll(np.eye(n), 1, axis=1) + np.eye(n)
        matrix = matrix - np.diag(matrix.sum(axis=1)) if continuous else matrix / matrix.sum(axis=1)[:, None]
    if kind == "matrix":
        chain = md.MarkovChain(sparse.coo_array(matrix), sizes)
    elif kind == "listed":
        order = rng.permutation(n)
        chain = md.MarkovChain(matrix[np.ix_(order, order)], sizes, states=order)
    elif kind == "generator":
        chain = md.MarkovChain.from_generator(matrix, sizes)
    else:
        update = "asynchronous" if continuous else "synchronous"
        chain = md.MarkovChain.from_mechanisms(sizes, mechanisms, update=update)
    return ReferenceSystem(chain, sizes, matrix, continuous)


def make_boolean_network(nodes, noise, seed=0, inputs=3):
    """Return the variables and mechanisms of a random noisy Boolean network."""
    rng = np.random.default_rng(seed)
    names = [f"n{node}" for node in range(nodes)]
    flips = np.array([[1 - noise, noise], [noise, 1 - noise]])
    mechanisms = {
        name: (
            [names[i] for i in rng.choice(nodes, inputs, replace=False)],
            flips[rng.integers(2, size=(2,) * inputs)],
        )
        for name in names
    }
    return dict.fromkeys(names, 2), mechanisms


def make_double_well(shape, barrier):
    """Return a Metropolis random walk on a lattice with two unequal wells, and its exact stationary distribution."""
    x, *others = np.meshgrid(*(np.linspace(-1.4, 1.4, length) for length in shape), indexing="ij")
    energy = (barrier * (x**2 - 1) ** 2 + 0.5 * x + sum(2 * y**2 for y in others)).ravel()
    index = np.arange(energy.size).reshape(shape)
    low = np.concatenate([np.delete(index, -1, axis).ravel() for axis in range(len(shape))])
    high = np.concatenate([np.delete(index, 0, axis).ravel() for axis in range(len(shape))])
    rows, columns = np.concatenate([low, high]), np.concatenate([high, low])
    probabilities = np.exp(np.minimum(energy[rows] - energy[columns], 0)) / (2 * len(shape))
    transitions = sparse.csr_array((probabilities, (rows, columns)))
    weights = np.exp(energy.min() - energy)
    return (
        transitions + sparse.diags_array(np.maximum(1 - transitions.sum(axis=1), 0))
    ).tocsr(), weights / weights.sum()


def make_random_matrix(size, per_row=8, seed=0):
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet(np.ones(per_row), size).ravel()
    rows = np.repeat(np.arange(size, dtype=np.int32), per_row)
    return sparse.csr_array((probabilities, (rows, rng.integers(size, size=len(rows), dtype=np.int32))), (size, size))


def make_birth_death_matrix(up, down):
    """Return the tridiagonal transition matrix with the superdiagonal `up` and the subdiagonal `down`."""
    transitions = sparse.diags_array([down, up], offsets=[-1, 1])
    return (transitions + sparse.diags_array(1 - transitions.sum(axis=1))).tocsr()


def make_binary_chain(d, g):
    """Return Chicharro and Ledberg's example: x copies y with probability (1 + g)/2; y stays with probability d."""
    copy, stay = ([[p, 1 - p], [1 - p, p]] for p in ((1 + g) / 2, d))
    return md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": (["y"], copy), "y": (["y"], stay)})
