"""The estimators of differential entropy, against closed forms and quadrature."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

from markovdce._estimators.entropy.blocks import estimate_block_entropy
from markovdce._estimators.entropy.conditional import Variable, estimate_entropies
from markovdce._estimators.entropy.extrapolation import Entropy, NoDensityError, subtract_entropies

SAMPLE_COUNT = 81_920
NORMAL_ENTROPY = math.log(2 * math.pi * math.e) / 2
ZERO = Entropy(np.zeros(20), np.zeros(2))


@pytest.fixture
def normals():
    return np.random.default_rng(1).standard_normal((4, SAMPLE_COUNT))


def assert_covers(first, second, expected, max_error=0.03):
    value, sampling_error, bias = subtract_entropies(first, second)
    assert abs(value - expected) <= sampling_error + bias <= max_error


def test_entropy_with_nonlinear_mean_and_scale_is_that_of_noise(normals):
    x, y, noise, _ = normals
    outcome = np.sin(2 * x) * y + np.exp(y / 2) * noise
    assert_covers(*estimate_entropies([Variable(outcome)], [Variable(x), Variable(y)]), ZERO, NORMAL_ENTROPY)


def test_information_in_shape_alone_is_found(normals):
    """The outcome has mean 0 and variance 1 under either sign of the source, but opposite skewness."""
    sign, skewed = np.sign(normals[0]), stats.skewnorm(4)
    noise = (skewed.rvs(SAMPLE_COUNT, random_state=0) - skewed.mean()) / skewed.std()
    grid = np.linspace(-8, 8, 4001)
    density = skewed.std() * skewed.pdf(skewed.mean() + skewed.std() * grid)
    expected = integrate.trapezoid(special.entr((density + density[::-1]) / 2) - special.entr(density), grid)
    assert expected > 0.04
    assert_covers(*estimate_entropies([Variable(sign * noise)], [Variable(normals[0])], [0, 1]), expected)


def test_entropy_of_heavy_tailed_correlated_pair_has_jacobian(normals):
    outcomes = [Variable(np.exp(2 * normals[0])), Variable(normals[0] + 0.1 * normals[1])]
    assert_covers(*estimate_entropies(outcomes), ZERO, 2 * NORMAL_ENTROPY + math.log(0.2), 0.05)


def test_entropy_of_angle_ignores_cut_of_circle():
    rng = np.random.default_rng(0)
    phase, noise = rng.uniform(0, 3, SAMPLE_COUNT), rng.vonmises(0, 2, SAMPLE_COUNT) * 3 / (2 * math.pi)
    (entropy,) = estimate_entropies([Variable((2 * phase + noise) % 3, 3)], [Variable(phase, 3)])
    assert_covers(entropy, ZERO, stats.vonmises(2).entropy() + math.log(3 / (2 * math.pi)))


def test_cross_entropy_evaluates_density_at_further_points(normals):
    x, noise, other_x, other_y = normals
    outcome, condition = np.append(x / 2 + noise, other_y / 2), np.append(x, other_x)
    (entropy,) = estimate_entropies([Variable(outcome)], [Variable(condition)], sample_count=SAMPLE_COUNT)
    assert_covers(entropy, ZERO, math.log(2 * math.pi) / 2 + 1 / 4)


@pytest.mark.parametrize("dimension", [1, 2])
def test_block_entropies_differ_by_shape_and_scale(dimension):
    rng, shape = np.random.default_rng(0), (dimension, SAMPLE_COUNT // 8)
    first, second = (
        estimate_block_entropy([Variable(row) for row in values], 128)
        for values in (rng.laplace(size=shape), rng.standard_normal(shape) + np.arange(shape[1]) // 128)
    )
    assert_covers(first, second, dimension * (1 + math.log(2) - NORMAL_ENTROPY), 0.15)


def test_samples_without_density_are_rejected(normals):
    with pytest.raises(NoDensityError, match="point masses"):
        estimate_entropies([Variable(np.maximum(normals[0], 0))])
    with pytest.raises(NoDensityError, match="surface"):
        estimate_entropies([Variable(normals[0] - normals[1])], [Variable(row) for row in normals[:2]])
