"""Properties of the quantifiers that are true for every chain."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.effects import INFORMATION_NAMES
from support.systems import KINDS, make_binary_chain, make_random_system

import markovdce as md

kinds, seeds, sizes = st.sampled_from(KINDS), st.integers(0, 2**32), st.integers(2, 4)
horizons = st.sampled_from([None, 2, (1, 2), math.inf])


@given(kinds, seeds, sizes, sizes, horizons)
def test_effects_are_zero_without_coupling(kind, seed, m, n, horizon):
    chain = make_random_system(kind, seed, {"x": m, "y": n}, {"x": ["x"], "y": ["y", "x"]}).chain
    pair = {"source": "y", "target": "x", "horizon": horizon}
    effects = [getattr(md, name)(chain, **pair) for name in INFORMATION_NAMES]
    effects.append(md.average_causal_effect(chain, values=(0, 1), **pair))
    effects.append(md.windowed_flow(chain, initial_window=0, distinction_window=math.inf, **pair))
    for effect in effects:
        assert np.abs(effect.value).max() <= effect.error < 1e-11


@given(kinds, seeds, sizes, sizes, horizons)
def test_transfer_entropy_is_nonnegative(kind, seed, m, n, horizon):
    chain = make_random_system(kind, seed, {"x": m, "y": n, "z": 2}).chain
    assert not np.signbit(md.effects(chain, INFORMATION_NAMES[:3], [horizon]).value).any()


@given(kinds, seeds, sizes, sizes, st.sampled_from([None, 1, 3, (1, 2)]))
def test_windowed_flow_limits_equal_named_flows(kind, seed, m, n, horizon):
    chain, pair = (
        make_random_system(kind, seed, {"x": m, "y": n}).chain,
        {"source": "y", "target": "x", "horizon": horizon},
    )
    for (start, end), limit in [((0, math.inf), md.transfer_entropy), ((math.inf, 0), md.liang_kleeman_flow)]:
        flow = md.windowed_flow(chain, initial_window=start, distinction_window=end, **pair)
        assert flow.value == pytest.approx(limit(chain, **pair).value, abs=1e-12)


@given(kinds, seeds, st.permutations(range(3)), horizons)
def test_effects_are_invariant_under_relabelling_and_reordering(kind, seed, order, horizon):
    system, rng = make_random_system(kind, seed, {"x": 2, "y": 3, "z": 4}), np.random.default_rng(seed)
    shuffled = np.arange(24).reshape(2, 3, 4)[np.ix_(*map(rng.permutation, (2, 3, 4)))].transpose(order).ravel()
    variables = {"xyz"[axis]: list("pqrs"[: axis + 2]) for axis in order}
    create_chain = md.MarkovChain.from_generator if system.continuous else md.MarkovChain
    before, after = (
        md.effects(chain, INFORMATION_NAMES, [horizon]).sort_values(["source", "target", "quantifier"]).value.tolist()
        for chain in (system.chain, create_chain(system.matrix[np.ix_(shuffled, shuffled)], variables))
    )
    assert after == pytest.approx(before, abs=1e-11)


@given(kinds, seeds)
def test_liang_kleeman_rate_is_zero_for_product_distribution(kind, seed):
    chain = make_random_system("generator" if kind != "asynchronous" else kind, seed, {"x": 3, "y": 2}).chain
    assert abs(md.liang_kleeman_flow(chain, source="y", target="x", initial="uniform").value) < 1e-13


@pytest.mark.parametrize("as_rows", [False, True])
def test_transfer_entropy_keeps_relative_accuracy_for_weak_coupling(as_rows):
    chain = make_binary_chain(0.5, 1e-7)
    if as_rows:
        chain = md.MarkovChain(chain.matrix, chain.variables, states=range(4))
    assert md.transfer_entropy(chain, source="y", target="x").value == pytest.approx(0.5e-14, rel=1e-7, abs=0)
