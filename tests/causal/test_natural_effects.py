"""Causal graphs, the existence of natural effects, and their changes between systems."""

import math
from itertools import product

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.bayesian_networks import create_random_network, query_by_enumeration
from support.systems import make_binary_chain, make_random_mechanisms, make_random_system

import markovdce as md

PAIR = {"source": "y", "target": "x"}


def make_chain(parents, kind="mechanisms"):
    sizes = dict.fromkeys(parents, 2)
    if kind == "mechanisms":
        return md.MarkovChain.from_mechanisms(
            sizes, make_random_mechanisms(np.random.default_rng(0), sizes, parents=parents)
        )
    return make_random_system(kind, 0, sizes, parents).chain


def test_has_natural_effect_matches_enumeration_on_random_networks():
    """Conditioning equals intervening unless a back-door path is open, and each adjustment set is valid."""
    counts = {"yes": 0, "back door": 0, "hold": 0}
    for seed in range(400):
        (nodes, network), rng = create_random_network(seed), np.random.default_rng(seed)
        names = [str(name) for name in rng.permutation(list(nodes))]
        size = 1 + (seed % 4 == 0)
        target, source, conditioned = names[0], names[1 : 1 + size], names[1 + size : 1 + size + seed % 3]
        verdict = md.has_natural_effect(network, source=source, target=target, given=conditioned)
        intervention, evidence = ({name: nodes[name].labels[0] for name in group} for group in (source, conditioned))
        difference = abs(
            query_by_enumeration(nodes, [target], {}, intervention | evidence)
            - query_by_enumeration(nodes, [target], intervention, evidence)
        ).max()
        if verdict:
            assert difference < 1e-12
            counts["yes"] += 1
        elif "is open" in verdict.reason:
            assert difference > 1e-9
            assert nx.is_path(nx.Graph(network.edges()), verdict.path)
            counts["back door"] += 1
        if verdict.hold is not None:
            assert md.has_natural_effect(network, source=source, target=target, given=list(verdict.hold))
            counts["hold"] += 1
    assert min(counts.values()) > 50


@given(st.integers(0, 2**32), st.sampled_from(["mechanisms", "matrix", "asynchronous"]))
def test_has_natural_effect_implies_conditioning_equals_intervention(seed, kind):
    rng = np.random.default_rng(seed)
    chain = make_chain({name: [p for p in "xyz" if rng.random() < 0.4] for name in "xyz"}, kind)
    for target, conditioned in product([("x", 1), ("x", 2), ("z", 0)], [[], [("x", 0)], [("x", 0), ("z", -1)]]):
        verdict = md.has_natural_effect(chain, source=("y", 0), target=target, given=conditioned)
        if verdict or verdict.hold is not None:
            evidence = dict.fromkeys(conditioned if verdict else verdict.hold, 0)
            conditional = md.query(chain, [target], given=evidence | {("y", 0): 1}).mean()
            assert conditional == pytest.approx(
                md.query(chain, [target], do={("y", 0): 1}, given=evidence).mean(), abs=1e-11
            )


@pytest.mark.parametrize("kind", ["mechanisms", "matrix", "asynchronous"])
def test_has_natural_effect_with_bidirectional_coupling(kind):
    chain = make_chain({"x": ["x", "y"], "y": ["x", "y"]}, kind)
    verdict = md.has_natural_effect(chain, **PAIR)
    assert not verdict and "y <- x" in verdict.reason and verdict.hold is None
    assert "Eq. 11" in md.has_natural_effect(chain, given="x", **PAIR).reason
    with pytest.raises(md.NoNaturalEffect, match="y <- x"):
        md.natural_effect(chain, history=2, **PAIR)
    step = {"source": ("y", 0), "target": ("x", 1)}
    assert md.has_natural_effect(chain, **step).hold == (("x", 0),)
    distribution = md.natural_effect(chain, given={("x", 0): 1}, **step).given({("y", 0): 0})
    assert distribution.mean(("x", 1)) == pytest.approx(chain.propagate({"x": 1, "y": 0}, 1).mean("x"))


def test_has_natural_effect_with_unidirectional_coupling():
    chain = make_chain({"x": ["x", "y"], "y": ["y"]})
    assert md.has_natural_effect(chain, **PAIR) and md.has_natural_effect(chain, source="y", target=("x", 1))
    assert not md.has_natural_effect(chain, source="x", target="y")
    assert md.has_natural_effect(chain, source=("y", 0), target=("x", 1000)).hold == (("x", 0),)
    with pytest.raises(md.InputError, match="give `history`"):
        md.natural_effect(chain, **PAIR)


def test_has_natural_effect_finds_confounder_at_long_lag():
    chain = make_chain({"x": ["y", "c"], "y": [("z", -9)], "c": [("z", -9)], "z": []})
    assert md.has_natural_effect(chain, source=("y", 0), target=("x", 1)).path[1] == ("z", -9)
    assert md.has_natural_effect(chain, source=("y", 0), target=("x", 2))
    assert not md.has_natural_effect(chain, **PAIR) and md.has_natural_effect(chain, given="z", **PAIR)


def test_has_natural_effect_is_false_given_mediator():
    verdict = md.has_natural_effect(nx.DiGraph(["ym", "mx"]), given="m", **PAIR)
    assert (bool(verdict), verdict.path, verdict.hold) == (False, ("y", "m"), ())


@given(st.integers(0, 2**32), st.sampled_from(["matrix", "listed", "mechanisms", "generator"]))
def test_causal_graph_infers_parents_from_matrix(seed, kind):
    rng, sizes = np.random.default_rng(seed), {"x": 2, "y": 3, "z": 2}
    parents = {name: [p for p in sizes if rng.random() < 0.5] for name in sizes}
    graph = md.causal_graph(make_random_system(kind, seed, sizes, parents).chain)
    assert set(graph) == set(sizes)
    assert set(graph.edges) == {(p, name) for name in sizes for p in parents[name] if p != name}


def test_causal_graph_at_each_scale():
    chain = make_chain({"x": ["x", "y"], "y": ["y"]})
    micro = {((a, t), (b, t + 1)) for a, b in ["xx", "yx", "yy"] for t in range(2)}
    assert set(md.causal_graph(chain, "micro", 2).edges) == micro
    meso = {((a, "past"), (b, "next")) for a, b in ["xx", "yx", "yy"]} | {(("y", "past"), ("x", "past"))}
    assert set(md.causal_graph(chain, "meso").edges) == meso
    assert not md.causal_graph(make_binary_chain(0.9, 0)).edges


def test_causal_graph_adds_hidden_cause_for_dependent_noise():
    correlated = md.MarkovChain([[0.4, 0.1, 0.1, 0.4]] * 4, {"x": 2, "y": 2})
    graph = md.causal_graph(correlated)
    (hidden,) = (node for node, flag in graph.nodes(data="hidden") if flag)
    assert set(graph.edges) == {(hidden, "x"), (hidden, "y")}
    verdict = md.has_natural_effect(correlated, **PAIR)
    assert (bool(verdict), verdict.path, verdict.hold) == (False, ("y", hidden, "x"), None)
    parity = md.MarkovChain([[0.25, 0, 0, 0.25, 0, 0.25, 0.25, 0]] * 8, dict.fromkeys("xyz", 2))
    assert len(md.causal_graph(parity).edges) == 3


@pytest.mark.parametrize(
    ("d", "g", "natural", "distribution"),
    [
        (1 / 2, 0.5, 0.04879, 0),
        (1 / 2, 1, 0.31128, 0),
        (1 / 15, 0.8, 0.14679, 0.12064),
        (1 / 100, 1, 0.31128, 0.49071),
    ],
)
def test_effect_changes_match_chicharro_and_ledberg(d, g, natural, distribution):
    systems, options = (make_binary_chain(d, g), make_binary_chain(d, 0)), {"target": "x", "history": 3, "base": 2}
    assert md.natural_effect_change(*systems, source="y", **options).value == pytest.approx(natural, abs=5e-6)
    assert md.distribution_change(*systems, **options).value == pytest.approx(distribution, abs=5e-6)


def test_natural_effect_change_kl_is_asymmetric_and_can_be_infinite():
    options = {"history": 2, "distinction": "kl", **PAIR}
    assert md.natural_effect_change(make_binary_chain(0.7, 1), make_binary_chain(0.7, 0), **options).value == math.inf
    change = md.natural_effect_change(make_binary_chain(0.7, 0), make_binary_chain(0.7, 1), **options)
    assert change.value == pytest.approx(math.log(2)) and change.error < 1e-12


def test_natural_effect_change_error_includes_history_truncation():
    chain = make_chain({"x": ["x", "y"], "y": ["y"]})
    short, long = (md.natural_effect_change(chain, md.cut(chain, **PAIR), history=k, **PAIR) for k in (1, 2))
    assert long.error == pytest.approx(abs(long.value - short.value), abs=1e-12) and long.error > 1e-6


@pytest.mark.parametrize("as_matrix", [False, True])
def test_has_natural_effect_ignores_constant_confounder(as_matrix):
    copy, table = [[0.9, 0.1], [0.1, 0.9]], [[[0.9, 0.1], [0.6, 0.4]], [[0.3, 0.7], [0.2, 0.8]]]
    mechanisms = {"z": (["z"], copy), "y": (["z"], copy), "x": (["z", "y"], table)}
    chain = md.MarkovChain.from_mechanisms(dict.fromkeys(mechanisms, 2), mechanisms)
    chain = md.MarkovChain(chain.matrix, chain.variables) if as_matrix else chain
    intervened = chain.do({"z": 1})
    for pair in ({"source": "y", "target": "x"}, {"source": ("y", 0), "target": ("x", 1)}):
        assert not md.has_natural_effect(chain, **pair) and md.has_natural_effect(intervened, **pair)
    conditional, interventional = (
        md.query(intervened, [("x", 1)], **{parameter: {("y", 0): 0}}).mean() for parameter in ("given", "do")
    )
    assert conditional == pytest.approx(interventional)
