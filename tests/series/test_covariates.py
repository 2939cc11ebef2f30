"""Tests that condition on trends, cycles and the response that trials share."""

import numpy as np
import pytest
from scipy import stats
from support import networks
from support.time_series import simulate_independent

import markovdce as md

ESTIMATORS = [md.series.transfer_entropy, md.series.granger_causality, md.series.liang_kleeman_flow]
FORWARD = {"source": "x", "target": "y"}
STEPS = np.arange(800)


@pytest.mark.parametrize("estimate", ESTIMATORS)
@pytest.mark.parametrize("name", networks.SHARED_SIGNALS)
def test_shared_signal_is_not_significant(estimate, name):
    p_values = [
        estimate(networks.SHARED_SIGNALS[name](np.random.default_rng(seed)), **FORWARD).p_value for seed in range(8)
    ]
    assert sum(p_value <= 0.05 for p_value in p_values) <= stats.binom.ppf(0.99, 8, 0.05)


@pytest.mark.parametrize("estimate", ESTIMATORS)
@pytest.mark.parametrize(
    ("simulate", "label"),
    [
        (networks.simulate_shared_cycle, "cycle of 12 steps"),
        (networks.simulate_shared_trend, "trend"),
        (networks.simulate_shared_response, "response"),
    ],
)
def test_covariates_change_test_but_not_value(estimate, simulate, label):
    data = simulate(np.random.default_rng(0))
    conditioned, unconditioned = estimate(data, **FORWARD), estimate(data, **FORWARD, covariates=False)
    assert [text.startswith(label) for text in conditioned.settings["covariates"]] == [True]
    assert conditioned.value == unconditioned.value and not unconditioned.settings["covariates"]
    assert conditioned.p_value != unconditioned.p_value
    assert conditioned.corrected is None or abs(conditioned.corrected) < 0.02


@pytest.mark.parametrize("estimate", ESTIMATORS)
def test_link_is_found_under_shared_cycle(estimate):
    data = networks.simulate_delayed_link(np.random.default_rng(0), 1, len(STEPS), 0.6)
    data = {name: values + 5 * np.sin(STEPS / 5 + len(name) * (name == "y")) for name, values in data.items()}
    assert estimate(data, **FORWARD).p_value <= 0.005


def test_discrete_series_with_shared_cycle_are_not_linked():
    rates = 0.5 + 0.45 * np.sin(STEPS / 7)
    data_sets = (
        dict(zip("xy", np.random.default_rng(seed).random((2, len(STEPS))) < rates, strict=True)) for seed in range(8)
    )
    assert sum(md.series.transfer_entropy(data, **FORWARD).p_value <= 0.05 for data in data_sets) <= 2


@pytest.mark.parametrize("memory", [(0.0,), (0.9,), (1.8, -0.9)])
def test_stationary_series_have_no_covariates(memory):
    data_sets = (simulate_independent(np.random.default_rng(seed), 500, memory) for seed in range(15))
    assert sum(bool(md.series.granger_causality(data, **FORWARD).settings["covariates"]) for data in data_sets) <= 1


@pytest.mark.parametrize("method", ["transfer_entropy", "granger_causality", "liang_kleeman_flow"])
@pytest.mark.parametrize("kind", ["pulses", "sinusoid", "trials"])
def test_stimulus_is_significant_but_not_confirmed(method, kind):
    rng = np.random.default_rng(0)
    stimuli = {
        "pulses": (STEPS % 25 < 3) * 2.0,
        "sinusoid": np.sin(STEPS / 3),
        "trials": np.tile(rng.normal(size=80), 10),
    }
    data = {"x": stimuli[kind], "y": np.roll(stimuli[kind], 2) + rng.normal(size=len(STEPS))}
    table = md.series.network(data | ({"repetition": STEPS // 80} if kind == "trials" else {}), method)
    assert table["significant"].tolist() == [True, False] and not table["confirmed"].any()


def test_granger_causality_controls_false_positives_between_random_walks():
    data_sets = (simulate_independent(np.random.default_rng(seed), 200, (1.0,)) for seed in range(100))
    p_values = np.array([md.series.granger_causality(data, **FORWARD, max_lag=3).p_value for data in data_sets])
    assert (p_values <= 0.05).sum() <= stats.binom.ppf(0.99, 100, 0.05)
