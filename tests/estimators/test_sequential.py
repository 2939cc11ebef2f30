"""The statistics of sampling, on normal samples instead of a dynamical system."""

import numpy as np
import pytest

import markovdce as md
from markovdce._estimators.jackknife import GROUP_COUNT, compute_jackknife, create_pseudo_counts
from markovdce._estimators.sequential import Estimator, estimate_to_tolerance


def compute_ratio(sums):
    return sums[..., 1:] / sums[..., :1]


class NormalSampler:
    """Batches of 100 standard normal samples for each group."""

    batch_work = 1e5

    def draw_samples(self, batch_count, rng):
        return 100 * batch_count, rng.normal(size=GROUP_COUNT) * np.sqrt(100 * batch_count)


def create_mean_estimator(means):
    def accumulate_sums(samples, items, rng):
        count, noise = samples
        return np.stack(np.broadcast_arrays(count, noise[:, None] + count * np.array(means)[items]), axis=-1)

    return Estimator(
        accumulate=accumulate_sums, evaluate=compute_ratio, pseudo_counts=np.zeros((1, 2)), item_count=len(means)
    )


def test_jackknife_interval_has_nominal_coverage():
    sums = np.ones((GROUP_COUNT, 40_000, 2))
    sums[..., 1] = np.random.default_rng(0).normal(size=sums.shape[:2])
    estimate = compute_jackknife(sums, np.zeros((1, 2)), compute_ratio)
    assert np.mean(abs(estimate.values) > estimate.sampling_errors) == pytest.approx(0.0027, abs=0.0008)


def test_jackknife_error_covers_an_unobserved_event():
    sums = np.tile([[500.0, 0.0]], (GROUP_COUNT, 1, 1))
    estimate = compute_jackknife(sums, create_pseudo_counts((2,)), compute_ratio)
    assert estimate.sampling_errors.item() == 0
    assert (1 - estimate.biases.item()) ** 10_000 < 0.003


def test_estimate_to_tolerance_stops_each_item_at_its_own_limit():
    estimator = create_mean_estimator([0, 0.5, 10])
    ((values, errors),) = estimate_to_tolerance(NormalSampler(), [estimator], 0.02, np.random.default_rng(0))
    assert (abs(values[:, 0] - [0, 0.5, 10]) <= errors).all()
    assert errors[0] <= 0.002 < errors[1] <= 0.0102 < errors[2]


def test_estimate_to_tolerance_rejects_unreachable_tolerance():
    with pytest.raises(md.NotConverged, match="tolerance=1e-06"):
        estimate_to_tolerance(NormalSampler(), [create_mean_estimator([1])], 1e-6, np.random.default_rng(0))
