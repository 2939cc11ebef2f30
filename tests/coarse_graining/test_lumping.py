import math
import pickle

import numpy as np
import pytest
from scipy import linalg, stats
from support.effects import INFORMATION_FUNCTIONS
from support.metastable_chains import create_double_well, create_three_well_lattice

import markovdce as md

GROUPS = {"x": {0: md.Interval(0, 2), 1: [2, 3]}, "y": {0: 0, 1: [1, 2]}}
X_GROUP, Y_GROUP = np.eye(2)[[0, 0, 1, 1]], np.eye(2)[[0, 1, 1]]
PAIR = {"source": "y", "target": "x"}
QUANTIFIERS = (*INFORMATION_FUNCTIONS, md.average_causal_effect)


def create_fine_chain(seed, is_autonomous=False):
    rng = np.random.default_rng(seed)
    y = (["y"], rng.dirichlet(np.ones(3), 3)) if is_autonomous else (["x", "y"], rng.dirichlet(np.ones(3), (4, 3)))
    x = ["x", "y"], rng.dirichlet(np.full(4, 0.4), (4, 3))
    return md.MarkovChain.from_mechanisms({"x": 4, "y": 3}, {"x": x, "y": y})


def compute_conditional_information(joint):
    """Return I(A; B | C) for an array indexed [a, b, c]."""
    entropies = [stats.entropy(np.ravel(joint.sum(axis=axes))) for axes in (0, 1, (), (0, 1))]
    return entropies[0] + entropies[1] - entropies[2] - entropies[3]


def assert_covers(effect, expected):
    assert abs(effect.value - expected) <= effect.error < 0.5


@pytest.mark.parametrize("continuous", [False, True])
def test_exactly_lumpable_chain_keeps_its_effects(continuous):
    rng = np.random.default_rng(0)
    tables = {name: rng.dirichlet(np.ones(2), (2, 2)) for name in "xy"}
    update = {"update": "asynchronous" if continuous else "synchronous"}
    coarse = md.MarkovChain.from_mechanisms(
        {"x": 2, "y": 2}, {name: (["x", "y"], tables[name]) for name in "xy"}, **update
    )
    mechanisms = {}
    for name, group in (("x", X_GROUP), ("y", Y_GROUP)):
        within = rng.random((4, 3, len(group), 1)) * group
        within /= within.sum(axis=2, keepdims=True)
        mechanisms[name] = ["x", "y"], np.einsum("ia,jb,abc,ijkc->ijk", X_GROUP, Y_GROUP, tables[name], within)
    lumped = md.lump_states(md.MarkovChain.from_mechanisms({"x": 4, "y": 3}, mechanisms, **update), GROUPS)
    assert lumped.memory_error == 0 and lumped.continuous == continuous
    calls = [(function, {"horizon": horizon}) for function in QUANTIFIERS for horizon in (None, 3, (1, 2))]
    calls += [(md.variance_effect, {}), (md.average_causal_effect, {"horizon": 2, "initial": {"x": 1}})]
    for function, options in calls + [(md.transfer_entropy, {"history": 3})] * (not continuous):
        effect = function(lumped, **PAIR, **options)
        assert effect.value == pytest.approx(function(coarse, **PAIR, **options).value, abs=1e-12)
        assert effect.error < 1e-11, (function, options)
    for do in ({"y": 1}, {("y", 1): 1}):
        result = md.query(lumped, [("x", 3)], do=do, start={"x": 0})
        assert result.mean() == pytest.approx(md.query(coarse, [("x", 3)], do=do, start={"x": 0}).mean())
        assert result.error < 1e-11


@pytest.mark.parametrize(("seed", "lag"), [(0, 1), (1, 2), (2, 1)])
def test_errors_cover_values_of_fine_chain(seed, lag):
    fine = create_fine_chain(seed)
    lumped, stationary = md.lump_states(fine, GROUPS, lag), fine.stationary().to_numpy()
    step = np.linalg.matrix_power(fine.matrix.toarray(), lag)
    groups = np.kron(X_GROUP, Y_GROUP)
    weights = (groups.T * stationary.ravel()) / (stationary.ravel() @ groups)[:, None]
    assert lumped.matrix.toarray() == pytest.approx(matrix := weights @ step @ groups)
    assert lumped.memory_error == pytest.approx(abs(weights @ step @ step @ groups - matrix @ matrix).sum(1).max() / 2)
    for horizon in (1, 3):
        response = np.linalg.matrix_power(step, horizon).reshape(4, 3, 4, 3).sum(axis=3) @ X_GROUP
        joint = np.einsum("ij,ijf,ia,jb->fba", stationary, response, X_GROUP, Y_GROUP)
        effect = md.transfer_entropy(lumped, **PAIR, horizon=horizon)
        assert effect.error == pytest.approx(abs(effect.value - compute_conditional_information(joint)), abs=1e-12)
        y_weights = Y_GROUP.T * stationary.sum(axis=0) / (stationary.sum(axis=0) @ Y_GROUP)[:, None]
        intervened = np.einsum("i,bj,ijf->bf", stationary.sum(axis=1), y_weights, response)
        assert_covers(md.average_causal_effect(lumped, **PAIR, horizon=horizon), intervened[1, 1] - intervened[0, 1])
        frozen = stats.entropy(joint.sum(axis=(1, 2))) - joint.sum(axis=(0, 2)) @ stats.entropy(intervened, axis=1)
        assert_covers(md.frozen_source_flow(lumped, **PAIR, horizon=horizon), frozen)
        for result in (
            md.query(lumped, [("x", horizon)], do={("y", 0): 1}),
            lumped.propagate({"y": 1}, horizon).marginal("x"),
        ):
            assert abs(result.to_numpy() - intervened[1]).sum() <= result.error < 0.5
    paths = np.einsum("i,ia,ij,jb,jk,kc->abc", stationary.ravel(), groups, step, groups, step, groups).reshape([2] * 6)
    expected = compute_conditional_information(paths.sum(axis=5).transpose(4, 1, 3, 0, 2).reshape(2, 4, 4))
    assert_covers(md.transfer_entropy(lumped, **PAIR, history=2), expected)
    result, expected = lumped.do({"y": 0}).stationary().marginal("x"), fine.do({"y": 0}).stationary().marginal("x")
    assert abs(result.to_numpy() - expected.to_numpy() @ X_GROUP).sum() == pytest.approx(result.error, abs=1e-12)
    time = lumped.hitting_time({"x": 1}, {"x": 0})
    assert abs(time - fine.hitting_time({"x": [2, 3]}, {"x": md.Interval(0, 2)}) / lag) <= time.error
    times = lumped.timescales(1)
    assert abs(times - fine.timescales(1) / lag) == pytest.approx(times.error, rel=1e-6)


def test_natural_effect_error_covers_fine_chain():
    fine = create_fine_chain(3, is_autonomous=True)
    result = md.natural_effect(md.lump_states(fine, {"x": GROUPS["x"]}), **PAIR, history=3)
    expected = md.natural_effect(fine, **PAIR, history=3).to_numpy() @ X_GROUP
    assert abs(result.to_numpy() - expected).sum() == pytest.approx(result.error, rel=1e-6)


def test_lumpable_chain_keeps_transfer_entropy_of_entire_past():
    rng = np.random.default_rng(6)
    x = np.einsum("ia,ajc,kc->ijk", X_GROUP, table := rng.dirichlet([1, 1], (2, 3)), X_GROUP / 2)
    y = ["y"], rng.dirichlet([0.3] * 3, 3)
    fine = md.MarkovChain.from_mechanisms({"x": 4, "y": 3}, {"x": (["x", "y"], x), "y": y})
    exact = md.MarkovChain.from_mechanisms({"x": 2, "y": 3}, {"x": (["x", "y"], table), "y": y})
    effect = md.transfer_entropy(md.lump_states(fine, {"x": GROUPS["x"]}), **PAIR, history=math.inf)
    assert_covers(effect, md.transfer_entropy(exact, **PAIR, history=math.inf).value)
    assert effect.error < 1e-4


def test_lumping_keeps_interventions_of_fine_chain():
    fine = create_fine_chain(5).do({"y": 2})
    result = md.lump_states(fine, GROUPS).propagate({"x": 0, "y": 0}, 1)
    expected = fine.propagate({"x": md.Interval(0, 2), "y": 0}, 1).to_numpy()
    assert result.to_numpy() == pytest.approx(X_GROUP.T @ expected @ Y_GROUP) and result.error < 1e-12


def test_suggested_lag_and_start_work():
    chain, groups = md.discretize(create_double_well(1), cells=10), np.arange(10) // 5
    with pytest.raises(md.InputError, match="`lag` is required"):
        md.lump_states(chain, groups)
    assert md.lump_states(chain, groups, lag=1).stationary().to_numpy() == pytest.approx([0.5, 0.5])
    absorbing = md.MarkovChain([[1, 0, 0, 0], [0.3, 0.2, 0.5, 0], [0, 0.3, 0.2, 0.5], [0, 0, 0, 1]])
    with pytest.raises(md.Undefined, match="start='uniform'"):
        md.lump_states(absorbing, [0, 1, 1, 2])
    lumped = md.lump_states(absorbing, [0, 1, 1, 2], start="uniform")
    assert lumped.matrix.toarray()[1] == pytest.approx([0.15, 0.6, 0.25])


def test_lumped_chain_keeps_errors_when_saved_or_pickled(tmp_path):
    def compute_errors(chain):
        effect = md.average_causal_effect(chain, **PAIR, horizon=2)
        return [chain.memory_error, effect.value, effect.error, chain.propagate({"x": 0}, 3).error]

    lumped = md.lump_states(create_fine_chain(4), GROUPS, 2)
    for chain in (lumped, lumped.do({"y": [0.3, 0.7]})):
        md.save(chain, tmp_path / "lumped.npz")
        for copy in (md.load(tmp_path / "lumped.npz"), pickle.loads(pickle.dumps(chain))):
            assert compute_errors(copy) == pytest.approx(compute_errors(chain), rel=1e-9, abs=1e-13)


def test_groups_of_memberships_and_indices_agree():
    chain = create_three_well_lattice(12, 10)
    memberships = md.find_metastable_sets(chain, 3)
    first, second = (md.lump_states(chain, x, 200) for x in (memberships, memberships.argmax(axis=1).reshape(12, 12)))
    assert first.variables == {"state": (0, 1, 2)} and (first.matrix != second.matrix).nnz == 0
    assert 200 * first.timescales(2) == pytest.approx(np.asarray(chain.timescales(2)), rel=0.1)
    committor = md.compute_committor(first, {"state": 0}, {"state": 2})
    values = md.compute_eigenvectors(first, 3).eigenvalues
    assert 0 < committor.error < 0.5
    assert abs(values - md.compute_eigenvectors(chain, 3).eigenvalues ** 200) == pytest.approx(values.error, abs=1e-8)


def test_boundary_inside_cell_divides_its_probability():
    chain = md.discretize(create_double_well(2), cells=60)
    lumped = md.lump_states(
        chain, {"x": {"left": md.Interval(-math.inf, 0.1), "right": md.Interval(0.1, math.inf)}}, 0.5
    )
    left = np.clip((0.1 - np.linspace(-1.8, 1.8, 61)[:-1]) / 0.06, 0, 1)
    weights = chain.stationary().to_numpy() * left
    assert lumped.stationary().prob({"x": "left"}) == pytest.approx(weights.sum())
    expected = weights @ linalg.expm(1.5 * chain.generator.toarray()) @ left / weights.sum()
    probability = lumped.propagate({"x": "left"}, 3).prob({"x": "left"})
    assert abs(probability - expected) == pytest.approx(probability.error, rel=1e-6)


def test_rare_transitions_keep_relative_accuracy():
    chain = md.discretize(create_double_well(30), cells=200)
    lumped = md.lump_states(chain, {"x": {0: md.Interval(-math.inf, 0), 1: md.Interval(0, math.inf)}}, lag=10)
    assert 10 * lumped.timescales(1) == pytest.approx(np.asarray(chain.timescales(1)), rel=0.01)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"x": {0: [0, 1], 1: [1, 2, 3]}}, "More than one group of 'x' contains 1"),
        ({"x": {0: [0, 1], 1: 3}}, "No group of 'x' contains 2"),
        ({"x": {0: md.Interval(0, 4), 1: md.Interval(4, 5)}}, "group 1 of 'x' contains no state"),
        ({"x": [0, 1]}, "must be a dict"),
        ([0, 1], r"integers of shape \(12,\)"),
    ],
)
def test_invalid_groups_raise(groups, message):
    with pytest.raises(md.InputError, match=message):
        md.lump_states(create_fine_chain(0), groups)
