from itertools import combinations

import numpy as np
import pytest
from support.bayesian_networks import create_random_network, query_by_enumeration

import markovdce as md
from markovdce._chain.bayesian_network import BayesianNetwork, NetworkNode

COIN = NetworkNode((0, 1), [], np.array([0.5, 0.5]))
XOR = np.array([[[1.0, 0], [0, 1]], [[0, 1], [1, 0]]])


def test_compute_posteriors_matches_enumeration_on_random_networks():
    for seed in range(40):
        nodes, network = create_random_network(seed)
        names = list(map(str, np.random.default_rng(seed).permutation(list(nodes))))
        do, given = ({name: nodes[name].labels[1] for name in part} for part in (names[: seed % 2], names[3:5]))
        posteriors = md.compute_posteriors(network, do=do, given=given)
        assert list(posteriors) == list(nodes)
        for name, actual in posteriors.items():
            np.testing.assert_allclose(actual.to_numpy(), query_by_enumeration(nodes, [name], do, given), atol=1e-13)


def test_compute_posteriors_divides_tree_whose_unobserved_leaves_join_all_roots():
    """One tree would have a clique of 2^40 entries."""
    roots = {f"r{index}": COIN._replace(table=np.array([0.1, 0.9])) for index in range(40)}
    leaves = {f"{a}{b}": NetworkNode((0, 1), [a, b], XOR) for a, b in combinations(roots, 2)}
    posteriors = md.compute_posteriors(BayesianNetwork(roots | leaves), given={"r0r1": 1})
    assert [posteriors[name].mean() for name in ("r0", "r0r2", "r7r9")] == pytest.approx([0.5, 0.5, 0.18])


def test_compute_posteriors_with_opposed_evidence_does_not_underflow():
    sensor = NetworkNode((0, 1), ["cause"], np.array([[0.99, 0.01], [0.01, 0.99]]))
    network = BayesianNetwork({"cause": COIN} | {f"s{index}": sensor for index in range(801)})
    given = {f"s{index}": int(index >= 400) for index in range(801)}
    assert md.compute_posteriors(network, "cause", given=given)["cause"].mean() == pytest.approx(0.99)


def test_impossible_evidence_is_reported_although_irrelevant_to_target():
    copy = NetworkNode((0, 1), ["a"], np.eye(2))
    network = BayesianNetwork({"a": COIN, "b": copy, "c": copy, "target": COIN})
    for compute in (md.query, md.compute_posteriors):
        with pytest.raises(md.Undefined, match="probability 0"):
            compute(network, "target", given={"b": 0, "c": 1})


def test_query_sees_modifications_of_network():
    _, network = create_random_network(0)
    table = network.get_cpds("a")
    md.query(network, "a")
    table.values[:] = np.arange(len(table.values)) == 0
    assert md.query(network, "a").prob({"a": "a0"}) == 1
    table.state_names["a"][0] = "renamed"
    assert md.query(network, "a").prob({"a": "renamed"}) == 1
    network.add_node("new")
    network.add_edge("new", "a")
    with pytest.raises(md.InputError, match="no table over its parents"):
        md.query(network, "a")


def test_compute_posteriors_rejects_chain():
    with pytest.raises(md.InputError, match="not a Bayesian network"):
        md.compute_posteriors(md.MarkovChain([[1]]))
