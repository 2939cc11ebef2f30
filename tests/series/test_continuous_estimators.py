"""The Gaussian and nearest-neighbour estimators, confidence intervals and local values."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support.time_series import simulate_one_way

import markovdce as md
from markovdce._estimators import gaussian, ksg

FORWARD = {"source": "x", "target": "y"}
EXACT = md.transfer_entropy(md.VAR([[[0.9, 0], [0.5, 0.5]]], np.eye(2), ["x", "y"]), **FORWARD).value


def test_gaussian_estimate_is_half_of_granger_causality():
    data = simulate_one_way(np.random.default_rng(0), 500)
    estimate = md.series.transfer_entropy(data, **FORWARD, history=3, estimator="gaussian")
    assert 2 * estimate.value == pytest.approx(md.series.granger_causality(data, **FORWARD, order=3).value, rel=1e-9)
    assert estimate.p_value == md.series.transfer_entropy(data, **FORWARD, history=3).p_value


def test_ksg_matches_literal_definition():
    values = np.random.default_rng(0).normal(size=(4, 200)).cumsum(axis=0) ** 3
    conditions = gaussian.whiten_residuals(values[:2])
    parts = [conditions, *(gaussian.whiten_residuals(row[None], conditions) for row in values[2:])]
    z, y, x = (abs(part[:, :, None] - part[:, None]).max(axis=0) for part in parts)
    radii = np.sort(np.maximum.reduce([x, y, z]))[:, [3]]
    terms = [special.digamma((distances < radii).sum(axis=1)) for distances in (z, np.maximum(x, z), np.maximum(y, z))]
    result = ksg.compute_local_information(values[[2]], values[[3]], values[:2], 3, np.random.default_rng(0))
    np.testing.assert_allclose(result, special.digamma(3) + terms[0] - terms[1] - terms[2], atol=1e-12)


def test_ksg_is_invariant_under_monotone_transformation():
    data = simulate_one_way(np.random.default_rng(0), 10_000)
    for x in data["x"], np.sinh(data["x"] / 2):
        estimate = md.series.transfer_entropy(data | {"x": x}, **FORWARD, estimator="ksg", surrogates=0)
        assert estimate.value == pytest.approx(EXACT, rel=0.06)


@pytest.mark.parametrize("estimator", ["gaussian", "ksg", "granger"])
def test_interval_covers_exact_value(estimator):
    intervals = []
    for seed in range(30):
        data, options = simulate_one_way(np.random.default_rng(seed), 500), FORWARD | {"confidence": 0.9}
        if estimator == "granger":
            intervals.append(
                np.divide(md.series.granger_causality(data, **options, order=1, covariates=False).interval, 2)
            )
        else:
            intervals.append(md.series.transfer_entropy(data, **options, estimator=estimator, surrogates=0).interval)
    low, high = np.transpose(intervals)
    assert np.mean((low < EXACT) & (high > EXACT)) >= 0.75 and np.mean(high - low) < 0.6 * EXACT


@pytest.mark.parametrize("estimator", ["frequency", "gaussian", "ksg"])
def test_local_values_locate_coupling_in_time(estimator):
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    days = pd.date_range("2000-01-01", periods=2000)
    data = pd.DataFrame({"x": x, "y": np.where(days.year >= 2002, np.roll(x, 1) + noise / 4, noise)}, days)
    estimate = md.series.transfer_entropy(data, **FORWARD, estimator=estimator, surrogates=0, local=True, base=2)
    values = estimate.local_values
    assert values.index.equals(days[1:]) and values.mean() == pytest.approx(estimate.value)
    assert values["2002":].mean() > 0.5 > 0 > values[:"2001"].mean()
    assert estimate.value == pytest.approx(
        md.series.transfer_entropy(data, **FORWARD, estimator=estimator, surrogates=0, base=2).value
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidence": 95}, "confidence"),
        ({"local": True, "estimator": "operator"}, "no local values"),
        ({"estimator": "ksg", "given": "label"}, "categorical"),
        ({"estimator": "ksg", "neighbours": 100}, "only 59 samples"),
        ({"source_lag": 0}, "source_lag"),
        ({"source_lag": "auto", "lag": 2}, "Omit `lag`"),
        ({"max_lag": 2}, "auto"),
    ],
)
def test_transfer_entropy_rejects_invalid_options(options, message):
    data = simulate_one_way(np.random.default_rng(0), 60) | {"label": list("abc") * 20}
    with pytest.raises(md.Error, match=message):
        md.series.transfer_entropy(data, **FORWARD, **options)
