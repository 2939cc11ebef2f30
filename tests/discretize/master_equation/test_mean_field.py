"""Modes of reaction networks that lie behind a high barrier."""

import numpy as np
import pytest
from scipy import special

import markovdce as md


def create_joint_switch(threshold):
    rate = f"1 + 100*A^4/({threshold}^4 + A^4)*B^4/({threshold}^4 + B^4)"
    return md.ReactionNetwork({"a": f"-> A; {rate}", "b": f"-> B; {rate}", "c": "A -> @ 1", "d": "B -> @ 1"})


def test_average_causal_effect_includes_mode_that_needs_two_species():
    effect = md.average_causal_effect(create_joint_switch(18), source="A", target="B", values=(0, 30))
    assert effect.value == pytest.approx(88.42, abs=0.01)


def test_discretize_includes_mode_that_needs_two_species():
    assert md.discretize(create_joint_switch(20)).stationary().mean("A") == pytest.approx(19.04, abs=0.01)


def test_discretize_includes_mode_of_narrow_basin():
    """Production rises again only between 60 and 130 molecules. Detailed balance gives the distribution."""
    network = md.ReactionNetwork({"in": "-> A; 20 + 4000*exp(-(A - 95)^2/200)", "out": "A -> @ 1"})
    counts = np.arange(400)
    log_ratios = np.log((20 + 4000 * np.exp(-((counts - 95) ** 2) / 200)) / (counts + 1))
    expected = special.softmax(np.cumsum(log_ratios) - log_ratios) @ counts
    assert expected > 100
    assert md.discretize(network).stationary().mean() == pytest.approx(expected, rel=1e-8)


def test_discretize_ignores_steady_state_of_absent_species():
    reactions = {"a": "-> S @ 5", "b": "S -> @ 1", "c": "S + I -> S + 2 I @ 1", "d": "2 I -> I @ 1e-8"}
    assert md.discretize(md.ReactionNetwork(reactions)).stationary().mean("S") == pytest.approx(5)


@pytest.mark.parametrize("infected_count", [0, 5])
def test_discretize_reports_counts_of_oversize_network(infected_count):
    reactions = {"a": "-> S @ 2e7", "b": "S -> @ 1", "c": "S + I -> 2 I @ 1e-7", "d": "I -> @ 1"}
    with pytest.raises(md.TooLarge, match=r"counts reach 'S' 2e\+07"):
        md.discretize(md.ReactionNetwork(reactions, start={"I": infected_count}))
