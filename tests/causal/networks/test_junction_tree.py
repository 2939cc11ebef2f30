import numpy as np
import pytest

from markovdce._causal.networks import elimination_order, junction_tree
from markovdce._causal.networks.elimination_order import build_graph, find_elimination_order
from markovdce._causal.networks.junction_tree import JunctionTree


@pytest.mark.parametrize("seed", range(10))
def test_junction_tree_with_fill_in_order_matches_full_product(monkeypatch, seed):
    monkeypatch.setattr(elimination_order, "ENTRIES_PER_VARIABLE", 0)
    monkeypatch.setattr(junction_tree, "_MATMUL_MIN_SIZE", 10)
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 4, 9).tolist()
    scopes = [[0, 1], *([x] for x in range(9)), *(rng.choice(9, 3, replace=False).tolist() for _ in range(10))]
    factors = [(scope, 1e-40 * rng.random([sizes[x] for x in scope])) for scope in scopes]  # their product underflows
    joint = np.einsum(*(item for scope, table in factors for item in (1e40 * table, scope)), list(range(9)))
    joint /= joint.sum()
    orders = [find_elimination_order(build_graph(scopes), sizes, keep, 2).variables for keep in ([1, 0], [])]
    root = JunctionTree(factors, sizes, orders[0], [1, 0], rescale=True).root_table
    np.testing.assert_allclose(root / root.sum(), np.einsum(joint, list(range(9)), [1, 0]), rtol=1e-12)
    tree = JunctionTree(factors, sizes, orders[1], rescale=True)
    marginals = tree.compute_marginals(range(9))
    for variable in range(9):
        np.testing.assert_allclose(marginals[variable], np.einsum(joint, list(range(9)), [variable]), rtol=1e-12)


def test_find_elimination_order_adds_no_edge_to_chordal_graph():
    """The bridge, 8, has the smallest table, but eliminating it first would join two cliques."""
    order = find_elimination_order(build_graph([[0, 1, 2, 3], [4, 5, 6, 7], [0, 8], [8, 4]]), [100] * 9).variables
    assert order.index(8) > min(order.index(0), order.index(4))
