"""Higher-order chains, reducible chains, explicit state lists, and undefined effects."""

import math

import numpy as np
import pytest
from support.systems import make_binary_chain, make_boolean_network, make_random_system

import markovdce as md

PAIR = {"source": "y", "target": "x"}
COIN, COPY = [0.5, 0.5], np.eye(2)


def test_transfer_entropy_detects_delayed_copy():
    chain = md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": ([("y", -3)], COPY), "y": ([], COIN)})
    by_history = [md.transfer_entropy(chain, history=k, base=2, **PAIR).value for k in (1, 2, 3, 4)]
    by_horizon = [md.transfer_entropy(chain, horizon=k, base=2, **PAIR).value for k in (1, 2, 3, 4)]
    assert by_history == pytest.approx([0, 0, 1, 1])
    assert by_horizon == pytest.approx([0, 0, 1, 0])
    assert md.causation_entropy(chain, base=2, **PAIR).value == pytest.approx(1)
    assert md.average_causal_effect(chain, horizon=3, **PAIR).value == pytest.approx(1)
    assert len(md.effects(chain)) == 2


def test_transfer_entropy_history_removes_target_memory():
    noisy_copy = [[0.9, 0.1], [0.1, 0.9]]
    chain = md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": ([("x", -2)], noisy_copy), "y": (["x"], noisy_copy)})
    assert md.transfer_entropy(chain, **PAIR).value > 0.1
    assert md.transfer_entropy(chain, history=2, **PAIR).value < 1e-20
    assert md.causation_entropy(chain, **PAIR).value == 0


@pytest.mark.parametrize("probability", [0.5, 1e-9])
def test_transfer_entropy_on_reducible_chain_requires_initial(probability):
    """The variable y never changes, and x converges to it."""
    table = [[[1, 0], [1 - probability, probability]], [[probability, 1 - probability], [0, 1]]]
    chain = md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": (["x", "y"], table), "y": (["y"], COPY)})
    with pytest.raises(md.Undefined, match=r"2 closed classes.*'x': 1, 'y': 1.*`initial`.*`noise`"):
        md.transfer_entropy(chain, **PAIR)
    effect = md.transfer_entropy(chain, horizon=math.inf, initial="uniform", base=2, **PAIR)
    assert effect.value == pytest.approx(1, abs=1e-12)


def test_effects_raises_for_single_absorbing_state():
    chain = md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": (["y"], COPY), "y": ([], [1, 0])})
    with pytest.raises(md.Undefined, match="absorbing state"):
        md.effects(chain)
    assert md.transfer_entropy(chain, initial="uniform", **PAIR).value == pytest.approx(math.log(2))


def test_liang_kleeman_flow_can_be_negative_infinity():
    assert md.liang_kleeman_flow(make_binary_chain(0.9, 1), **PAIR).value == -math.inf


def test_flows_raise_for_unlisted_states():
    chain = md.MarkovChain([[0.9, 0.1], [0.1, 0.9]], {"x": 2, "y": 2}, states=[0, 3])
    assert md.transfer_entropy(chain, **PAIR).value == 0
    for effect in (md.ay_polani_flow, md.liang_kleeman_flow, md.frozen_source_flow, md.average_causal_effect):
        with pytest.raises(md.Undefined, match="does not list"):
            effect(chain, **PAIR)


def test_effect_reports_unit():
    discrete, continuous = make_binary_chain(0.9, 0.5), make_random_system("generator", 0, {"x": 2, "y": 2}).chain
    assert md.transfer_entropy(discrete, **PAIR).unit == "nats"
    assert md.transfer_entropy(continuous, base=2, **PAIR).unit == "bits per unit time"
    assert f"{md.average_causal_effect(discrete, **PAIR):.2f}" == "0.50"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"source": "Y"}, "Did you mean 'y'"),
        ({"source": "x"}, "both `source` and `target`"),
        ({"source": []}, "`source` is empty"),
        ({"given": "y"}, "both `source` and `given`"),
        ({"horizon": "rate"}, "no rate"),
        ({"horizon": 1.5}, "must be an integer"),
        ({"horizon": -1}, "0 or more"),
        ({"horizon": (2, 1)}, "increase"),
        ({"history": 0}, "`history` must be an integer >= 1, got 0"),
        ({"base": 1}, "`base` is 1"),
        ({"initial": [0.25] * 4}, "chain.distribution"),
    ],
)
def test_transfer_entropy_rejects_invalid_arguments(keywords, message):
    with pytest.raises(md.InputError, match=message):
        md.transfer_entropy(make_binary_chain(0.9, 0.5), **PAIR | keywords)


def test_windowed_flow_rejects_omitted_variables_and_undefined_rates():
    chain, windows = make_random_system("generator", 0, {"x": 4, "y": 2, "z": 2}).chain, {"distinction_window": 1}
    with pytest.raises(md.InputError, match="Add 'z'"):
        md.windowed_flow(chain, initial_window=1, **windows, **PAIR)
    with pytest.raises(md.Undefined, match="rate only"):
        md.windowed_flow(chain, source=["y", "z"], target="x", initial_window=1, **windows)


def test_effects_too_large_error_reports_size():
    with pytest.raises(md.TooLarge, match=r"1\.27e\+30 states would need about .* GB"):
        md.effects(md.MarkovChain.from_mechanisms(*make_boolean_network(100, 0.01)), method="exact")
    with pytest.raises(md.TooLarge, match="history of 40"):
        md.transfer_entropy(make_binary_chain(0.9, 0.5), history=40, **PAIR)
    with pytest.raises(md.TooLarge, match="50 times"):
        md.transfer_entropy(make_binary_chain(0.9, 0.5), horizon=tuple(range(50)), **PAIR)


def test_memory_error_in_backend_becomes_too_large(monkeypatch):
    from markovdce._backends.chain import backend

    monkeypatch.setattr(backend, "prepare_chain", lambda _: np.empty(2**59))
    chain = md.MarkovChain(np.random.default_rng(0).dirichlet(np.ones(4), 4), {"x": 2, "y": 2})
    with pytest.raises(md.TooLarge, match="'chain' ran out of memory while computing transfer_entropy"):
        md.transfer_entropy(chain, source="y", target="x")
