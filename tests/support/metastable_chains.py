"""Chains with wells, whose stationary distribution is known."""

import numpy as np
from scipy import sparse

import markovdce as md


def compute_three_wells(x, y):
    """Return a potential on [−1, 1]² with wells of unequal depth."""
    wells = [(1.0, -0.55, -0.4), (0.9, 0.55, -0.35), (0.8, 0.0, 0.55)]
    return -sum(depth * np.exp(-((x - a) ** 2 + (y - b) ** 2) / 0.18) for depth, a, b in wells)


def build_metropolis_matrix(potential):
    """Return the transition matrix of a walk between the neighbours of an array of energies."""
    states, rows, columns = np.arange(potential.size).reshape(potential.shape), [], []
    for axis in range(potential.ndim):
        lower, upper = np.delete(states, -1, axis).ravel(), np.delete(states, 0, axis).ravel()
        rows, columns = [*rows, lower, upper], [*columns, upper, lower]
    rows, columns, energies = np.concatenate(rows), np.concatenate(columns), potential.ravel()
    probabilities = np.exp(np.minimum(energies[rows] - energies[columns], 0)) / (2 * potential.ndim)
    moves = sparse.csr_array((probabilities, (rows, columns)))
    return sparse.csr_array(moves + sparse.diags_array(np.maximum(1 - moves.sum(axis=1), 0)))


def create_three_well_lattice(size, depth):
    axis = np.linspace(-1, 1, size)
    matrix = build_metropolis_matrix(depth * compute_three_wells(*np.meshgrid(axis, axis, indexing="ij")))
    return md.MarkovChain(matrix, {"x": axis, "y": axis})


def create_double_well(barrier):
    return md.SDE({"x": f"-4*{barrier}*x*(x^2 - 1)"}, {"x": 2**0.5}, bounds={"x": (-1.8, 1.8)})
