"""Regression on piecewise polynomials, against known conditional variances."""

import numpy as np
import pytest

from markovdce._estimators.piecewise import Partition, TensorRegression, TreeRegression


def fit_response(points, response, depth):
    """Fit `response` [group, sample] on `points` [variable, group, sample], each of which is split `depth` times."""
    offset, flat = response.mean(), points.reshape(len(points), -1)
    if len(points) > 2:
        partition = Partition(flat, depth * len(points))
        regression = TreeRegression(partition, offset)
        for group, row in enumerate(response):
            regression.add_samples(group, row[None], partition.locate_points(points[:, group, None]))
    else:
        partitions = [Partition(x[None], depth) for x in flat]
        regression = TensorRegression(partitions, offset)
        for group, row in enumerate(response):
            locations = [p.locate_points(x[None, group, None]) for p, x in zip(partitions, points, strict=True)]
            regression.add_samples(group, row[None], locations, [0] * len(points))
    return regression.fit_conditional_mean()


@pytest.mark.parametrize("dimension", [1, 2, 3, 4])
def test_polynomial_is_exact_at_every_resolution_and_offset(dimension):
    points = np.random.default_rng(0).exponential(size=(dimension, 20, 400))
    fit = fit_response(points * 1e-3 + 50, 1e6 + points[0] * points[-1] - points[-1], 2)
    assert max(abs(fit.variances).max(), fit.resolution_bias, fit.overfit_bias) < 1e-7


def test_fit_corrects_overfitting_of_repeated_samples():
    *points, noise = np.random.default_rng(0).uniform(-1, 1, (3, 20, 100)).repeat(5, axis=2)
    fit = fit_response(np.array(points), points[0] * points[1] ** 2 + noise, 2)
    assert fit.overfit_bias > 0.015 * noise.var()
    assert fit.variances.mean() == pytest.approx(noise.var(), rel=0.02)


@pytest.mark.parametrize("function", [lambda x: np.sin(4 * x), lambda x: abs(x - 0.3), lambda x: np.sign(x - 0.3)])
@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_bias_covers_unresolved_part_of_conditional_mean(function, dimension):
    points = np.random.default_rng(0).standard_normal((dimension, 20, 4000))
    fit = fit_response(points, function(points.sum(axis=0) / dimension**0.5), 3)
    assert 0 < abs(fit.variances.mean()) <= fit.resolution_bias + fit.overfit_bias
