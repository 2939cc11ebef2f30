"""Transition matrices with the graph structures that users bring: queues, bands, scale-free and geometric graphs."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree


def normalize_rows(weights):
    weights = sparse.csr_array(weights)
    return sparse.csr_array(sparse.diags_array(1 / weights.sum(axis=1)) @ weights)


def make_tandem_queues(queue_count, capacity, load=0.8):
    """Return the uniformized chain of queues in series, in which a full queue blocks its predecessor."""
    shape = (capacity + 1,) * queue_count
    lengths = np.indices(shape).reshape(queue_count, -1)
    moves = np.eye(queue_count + 1, queue_count, dtype=int) - np.eye(queue_count + 1, queue_count, -1, dtype=int)
    weights, states = sparse.csr_array((lengths.shape[1],) * 2), np.arange(lengths.shape[1])
    for move, rate in zip(moves, [load, *np.linspace(1, 1.3, queue_count)], strict=True):
        shifted = lengths + move[:, None]
        shifted = np.where(((shifted >= 0) & (shifted <= capacity)).all(axis=0), shifted, lengths)
        entries = np.full(len(states), rate), (states, np.ravel_multi_index(shifted, shape))
        weights = weights + sparse.csr_array(entries, shape=weights.shape)
    return normalize_rows(weights)


def make_band_matrix(size, half_width, seed=0):
    """Return a chain with random, irreversible jumps to the states within `half_width`."""
    rng, offsets = np.random.default_rng(seed), range(-half_width, half_width + 1)
    return normalize_rows(sparse.diags_array([0.5 + rng.random(size - abs(k)) for k in offsets], offsets=offsets))


def _weigh_edges(rows, columns, size, rng, reversible):
    graph = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(size, size))
    graph = graph + graph.T
    if not reversible:
        graph.data = 0.5 + rng.random(graph.nnz)
    return normalize_rows(graph)


def make_power_law_graph(size, reversible=False, seed=0):
    """Return a walk on a graph that grows by preferential attachment, with three edges for each node."""
    rng = np.random.default_rng(seed)
    rows = np.repeat(np.arange(1, size), 3)
    return _weigh_edges(rows, (rows * rng.random(len(rows)) ** 2).astype(int), size, rng, reversible)


def make_neighbor_graph(size, dimension, reversible=False, seed=0):
    """Return a walk between the eight nearest neighbors of random points in a cube."""
    rng = np.random.default_rng(seed)
    points = rng.random((size, dimension))
    neighbors = KDTree(points).query(points, 9)[1][:, 1:]
    return _weigh_edges(np.repeat(np.arange(size), 8), neighbors.ravel(), size, rng, reversible)


def make_dense_matrix(size, block_count=1, coupling=1.0, seed=0):
    """Return a positive matrix whose entries between `block_count` blocks are multiplied by `coupling`."""
    blocks = np.arange(size) * block_count // size
    weights = np.random.default_rng(seed).random((size, size)) * np.where(blocks[:, None] == blocks, 1, coupling)
    return weights / weights.sum(axis=1, keepdims=True)
