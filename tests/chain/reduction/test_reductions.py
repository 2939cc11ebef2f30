"""Reduced computations against the same ones on the explicit matrix, to which no reduction applies."""

import math
import random

import numpy as np
import pytest

import markovdce as md
from markovdce._backends.chain import backend, dce, planning
from markovdce._chain.reduction import submodel
from markovdce._quantifiers.definitions import TransferEntropy

NAMES = list("abcdefgh")
QUANTIFIERS = ["transfer_entropy", "causation_entropy", "ay_polani_flow", "frozen_source_flow", "average_causal_effect"]


@pytest.fixture
def load_rules(tmp_path):
    def load_rules(rules, **options):
        (path := tmp_path / "net.bnet").write_text("".join(f"{name}, {rule}\n" for name, rule in rules.items()))
        return md.load(path, **options)

    return load_rules


@pytest.fixture(params=range(12))
def case(request, load_rules, monkeypatch):
    """Return a random network, the chain of its matrix, and an initial condition."""
    monkeypatch.setattr(submodel, "MIN_REDUCED_STATES", 1)
    monkeypatch.setattr(dce, "_MAX_SHARED_STATES", 1)
    monkeypatch.setattr(planning, "_OVERHEAD_STATES", 0)
    rng, is_continuous = random.Random(request.param), request.param % 2
    rules = {
        name: rng.choice([" & ", " | "]).join(
            rng.choice(["", "!"]) + x for x in rng.sample(NAMES[:6], rng.randint(1, 2))
        )
        for name in NAMES
    }
    options = {"update": "asynchronous", "rates": {"b": 2.5}} if is_continuous else {}
    chain = load_rules(rules | {"a": "a"}, noise={"c": 0.1 * (request.param % 3 == 0)}, **options)
    matrix = chain.generator if is_continuous else chain.matrix
    explicit = (md.MarkovChain.from_generator if is_continuous else md.MarkovChain)(matrix, chain.variables)
    values = {name: rng.choice([0, 1, 1, {0: 0.3, 1: 0.7}]) for name in NAMES[:6]}
    joint = md.query(explicit, ["b", "d"], start="uniform") if request.param % 4 == 1 else None
    initial = md.InitialCondition({x: v for x, v in values.items() if not joint or x not in "bd"}, 0, joint=joint)
    settings = {"e": 1} if request.param % 5 == 0 else {}
    return chain.do(settings), explicit.do(settings), initial


def test_effects_match_explicit_matrix(case):
    horizons = ["rate", 0.7] if case[0].continuous else [1, 3]
    for batch in (QUANTIFIERS[:4], QUANTIFIERS[4:]):
        options = {"initial": case[2], "source": NAMES[:5], "target": ["b", "h"], "method": "exact"}
        actual, expected = (md.effects(chain, batch, horizons, **options)["value"] for chain in case[:2])
        assert actual.tolist() == pytest.approx(expected.tolist(), abs=1e-10)


def test_distributions_match_explicit_matrix(case):
    def compute_results(chain, initial):
        variation = md.Variation(initial, md.InitialCondition(initial.values | {"a": 0}, joint=initial.joint, rest=0))
        return [
            *md.query(chain, ["g", "h", "c"], start=initial).to_numpy().ravel(),
            *md.query(chain, [("g", 3), ("b", 1)], do={("d", 1): 0}, start=initial).to_numpy().ravel(),
            *chain.propagate(initial, 2).to_numpy().ravel(),
            *chain.stationary(initial).to_numpy().ravel(),
            chain.hitting_time({"g": 1, "h": 1}, initial),
            md.dce(chain, variation, target=["g", "h"], distinction="total_variation", horizon=2).value,
            chain.continuous or md.transfer_entropy(chain, source="c", target="h", history=2, initial=initial).value,
        ]

    assert compute_results(case[0], case[2]) == pytest.approx(compute_results(case[1], case[2]), abs=1e-10)


def test_effects_from_product_distribution_need_only_near_ancestors(load_rules):
    ring = load_rules({f"n{index}": f"n{(index - 1) % 70}" for index in range(70)}, noise=0.1)
    table = md.effects(ring, horizons=2, initial="uniform", method="exact").query("value > 1e-12")
    assert len(table) == 70
    assert table["value"].tolist() == pytest.approx([math.log(2) + 0.82 * math.log(0.82) + 0.18 * math.log(0.18)] * 70)
    for initial, is_cheap in [("uniform", True), (None, False)]:
        quantifier = TransferEntropy(source=["n0"], target=["n2"], horizon=2, initial=initial).validate(ring)
        assert (backend.BACKEND.estimate_cost(ring, quantifier).operation_count < 1e9) == is_cheap


@pytest.mark.parametrize("update", ["synchronous", "asynchronous"])
def test_reachable_states_of_150_nodes_give_closed_form(load_rules, update):
    rules = {"n0": "1"} | {f"n{index}": f"n{index - 1} | n{index}" for index in range(1, 150)}
    cascade, start = load_rules(rules, update=update), md.InitialCondition(rest=0)
    assert cascade.hitting_time({"n149": 1}, start) == pytest.approx(150)
    assert cascade.stationary(start).mean("n149") == 1
    assert cascade.propagate(start, 2).mean("n1") == pytest.approx(1 - 3 * np.exp(-2) * cascade.continuous)


def test_long_run_leaves_out_unread_outputs(load_rules):
    rules = {"a": "!b", "b": "!a"} | {f"out{index}": "a" for index in range(40)}
    switch = load_rules(rules, update="asynchronous", rates={"a": 3})
    assert switch.stationary(md.InitialCondition(rest=0)).prob({"out0": 1, "out39": 1}) == pytest.approx(0.75)


@pytest.mark.parametrize("seed", range(6))
def test_multivalued_tables_with_partial_start_match_explicit_matrix(monkeypatch, seed):
    monkeypatch.setattr(submodel, "MIN_REDUCED_STATES", 1)
    rng, sizes, is_continuous = (
        np.random.default_rng(seed),
        dict(zip("abcdef", [3, 2, 5, 3, 4, 3], strict=True)),
        seed % 2,
    )
    mechanisms = {"a": ([], [0.2, 0.3, 0.5])}
    for name, parents in {"b": "a", "c": "ab", "d": "bc", "e": "d", "f": "be"}.items():
        mechanisms[name] = (
            list(parents),
            np.eye(sizes[name])[rng.integers(2, size=[sizes[x] for x in parents]) * (sizes[name] - 1)],
        )
    chain = md.MarkovChain.from_mechanisms(sizes, mechanisms, update="asynchronous" if is_continuous else "synchronous")
    explicit = (
        md.MarkovChain.from_generator(chain.generator, sizes) if is_continuous else md.MarkovChain(chain.matrix, sizes)
    )

    def compute_results(system):
        options = {"source": "c", "target": "f", "horizon": 3, "initial": {"d": 1, "e": 2, "f": 0}}
        return [
            md.ay_polani_flow(system, **options).value,
            md.average_causal_effect(system, values=(1, 4), **options).value,
            *md.query(system, [("f", 2), ("c", 1)], start=options["initial"]).to_numpy().ravel(),
        ]

    assert compute_results(chain) == pytest.approx(compute_results(explicit), abs=1e-10)
