"""Each quantifier against a direct implementation of its definition, for every operator."""

import math

import numpy as np
import pytest
from support.effects import INFORMATION_NAMES
from support.literal import DefinitionOracle
from support.systems import KINDS, make_binary_chain, make_random_system

import markovdce as md

SIZES = {"a": 2, "b": 3, "c": 4}
PAIRS = [(["b"], ["a"]), (["a"], ["c"]), (["c", "a"], ["b"]), (["b"], ["c", "a"])]
CASES = [
    (kind, horizon)
    for kind in KINDS
    for horizon in (["rate", 0.7, (0.3, 1.1)] if kind in ("generator", "asynchronous") else [1, 3, (1, 3)])
]


def approximate_value(expected):
    return pytest.approx(expected, abs=1e-11, rel=1e-9)


def create_case(kind, horizon, source, target, seed, sizes=SIZES):
    """Return a chain, the keyword arguments of an effect, and the oracle. Odd seeds add an initial distribution."""
    system = make_random_system(kind, seed, sizes)
    initial = np.random.default_rng(seed).dirichlet(np.ones(len(system.matrix))).reshape(tuple(sizes.values()))
    keywords = {"source": source, "target": target, "horizon": horizon}
    keywords["initial"] = system.chain.distribution(initial) if seed % 2 else None
    return system.chain, keywords, DefinitionOracle(system, source, target, horizon, initial if seed % 2 else None)


@pytest.mark.parametrize(("kind", "horizon"), CASES)
@pytest.mark.parametrize("seed", range(len(PAIRS)))
def test_quantifiers_match_definitions(kind, horizon, seed):
    source, target = PAIRS[seed]
    chain, keywords, oracle = create_case(kind, horizon, source, target, seed)
    for name in INFORMATION_NAMES:
        assert getattr(md, name)(chain, **keywords).value == approximate_value(getattr(oracle, name)()), name
    values = ((0,) * len(source), (1,) * len(source))
    effect = md.average_causal_effect(chain, values=values, **keywords)
    assert np.ravel(effect.value).tolist() == approximate_value(oracle.average_causal_effect(values))


@pytest.mark.parametrize(("kind", "horizon"), CASES)
def test_transfer_entropy_with_given_matches_definition(kind, horizon):
    chain, keywords, oracle = create_case(kind, horizon, ["b"], ["a"], 1, {"a": 2, "d": 2, "b": 3, "c": 2})
    assert md.transfer_entropy(chain, given="d", **keywords).value == approximate_value(oracle.transfer_entropy(["d"]))


@pytest.mark.parametrize(("kind", "horizon"), CASES)
@pytest.mark.parametrize(("source", "target"), [(["a", "b"], ["c"]), (["c"], ["b", "a"])])
def test_windowed_flow_matches_definition(kind, horizon, source, target):
    chain, keywords, oracle = create_case(kind, horizon, source, target, 5)
    for windows in [(0, math.inf), (math.inf, 0)] if horizon == "rate" else [(1, 1), (0, 2), (2, 0)]:
        effect = md.windowed_flow(chain, initial_window=windows[0], distinction_window=windows[1], **keywords)
        assert effect.value == approximate_value(oracle.windowed_flow(*windows))


@pytest.mark.parametrize("kind", ["matrix", "listed", "mechanisms"])
@pytest.mark.parametrize(("history", "given", "horizon", "seed"), [(2, [], 2, 0), (3, [], 1, 1), (2, ["c"], (1, 2), 3)])
def test_transfer_entropy_with_history_matches_definition(kind, history, given, horizon, seed):
    chain, keywords, oracle = create_case(kind, horizon, ["b"], ["a"], seed, {"a": 2, "b": 3, "c": 2})
    effect = md.transfer_entropy(chain, history=history, given=given, **keywords)
    assert effect.value == approximate_value(oracle.transfer_entropy_with_history(history, given))


@pytest.mark.parametrize("kind", ["matrix", "mechanisms", "routed", "generator"])
def test_quantifiers_match_definitions_with_sparse_responses(kind):
    """The chain is large enough that responses are initially sparse and mechanisms stay factored."""
    for source, target in [(["b"], ["a"]), (["a"], ["b"])]:
        chain, keywords, oracle = create_case(kind, 2, source, target, 7, {"a": 17, "b": 3, "c": 2})
        for name in INFORMATION_NAMES:
            assert getattr(md, name)(chain, **keywords).value == approximate_value(getattr(oracle, name)()), name


@pytest.mark.parametrize("kind", KINDS)
def test_effects_table_equals_single_calls(kind):
    chain = make_random_system(kind, 11, {"a": 2, "b": 3, "c": 2, "d": 4}).chain
    horizons = [2, "rate" if chain.continuous else 1, (1, 2), 5]
    table = md.effects(chain, INFORMATION_NAMES, horizons, base=2)
    assert list(table.columns) == ["source", "target", "quantifier", "horizon", "value", "error", "unit", "method"]
    assert len(table) == 12 * len(INFORMATION_NAMES) * len(horizons)
    for row in table.itertuples():
        single = getattr(md, row.quantifier)(chain, source=row.source, target=row.target, horizon=row.horizon, base=2)
        assert (row.value, row.unit) == (approximate_value(single.value), single.unit)


@pytest.mark.parametrize(
    ("d", "g", "bits"),
    [
        (1 / 2, 0.5, 0.18872),
        (1 / 2, 1, 1),
        (1 / 15, 0.8, 0.24130),
        (1 / 100, 0.5, 0.09942),
        (1 / 100, 0.8, 0.09638),
        (1 / 100, 1, 0.08079),
    ],
)
def test_transfer_entropy_matches_chicharro_ledberg_values(d, g, bits):
    effect = md.transfer_entropy(make_binary_chain(d, g), source="y", target="x", history=3, base=2)
    assert effect.value == pytest.approx(bits, abs=5e-6)


def test_effects_match_cell_cycle_reference(reference, values):
    chain = md.load(reference / "boolean/faure_cellcycle.bnet", noise=0.01)
    table = md.effects(chain, base=2).set_index(["source", "target"])
    for pair in [("CycB", "Cdc20"), ("Cdc20", "CycB"), ("Rb", "E2F"), ("Rb", "CycD")]:
        assert table.value[pair] == approximate_value(values["faure.te.{}_to_{}".format(*pair)]["value"])
    distribution = chain.stationary()
    assert {name: distribution.mean(name) for name in chain.variables} == approximate_value(
        values["faure.stationary_on"]["value"]
    )
    assert distribution.given({"Rb": 0}).prob({"E2F": 1}) == approximate_value(values["faure.E2F_given_Rb0"]["value"])
