"""Every kind of scipy.stats distribution, wherever a model accepts one."""

import math
import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import markovdce as md

MIXTURE = stats.Mixture([stats.Normal(mu=-1, sigma=0.7), stats.Normal(mu=1, sigma=0.7)], weights=[0.3, 0.7])
NOISES = [
    (stats.poisson(0.5, loc=-0.5), 0, 0.5),
    (stats.binom(4, 0.5, -1.25), 0.75, 1),
    (stats.rv_discrete(values=([-0.5, 1.5], [0.75, 0.25]))(loc=0.25), 0.25, 0.75),
    (stats.Normal(mu=1, sigma=2), 1, 4),
    (2 * stats.Uniform(a=0, b=3) - 1, 2, 3),
    (stats.Binomial(n=4, p=0.5), 2, 1),
    (MIXTURE, 0.4, 1.33),
]


@pytest.mark.parametrize(("noise", "mean", "variance"), NOISES)
def test_samples_have_moments_of_noise(noise, mean, variance):
    count, constant = 20_000, md.Map({"x": "x"})
    samples = [
        pickle.loads(pickle.dumps(md.Map({"x": "e"}, {"e": noise}))).simulate([1], repetitions=count),
        md.SCM({"x": "e"}, {"e": noise}).sample(count),
        md.SCM({"x": 0}).do({"x": noise}).sample(count),
        constant.with_start({"x": noise}).simulate([1], repetitions=count),
        constant.do({"x": noise}).simulate([1], repetitions=count),
        constant.simulate([1], measurement_noise=noise, repetitions=count),
    ]
    for table in samples:
        assert table["x"].mean() == approx(mean, abs=4 * math.sqrt(variance / count))
        assert table["x"].var() == approx(variance, rel=0.06)


@pytest.mark.parametrize(("noise", "mean", "variance"), NOISES[3:6:2])
def test_discretize_with_random_variable_as_noise(noise, mean, variance):
    model = md.Map({"x": "0.5*x + e"}, {"e": noise})
    distribution = md.discretize(model).stationary()
    assert (distribution.mean("x"), distribution.variance("x")) == approx((2 * mean, variance / 0.75), rel=5e-3)


def test_linear_system_accepts_normal_random_variable():
    system, value = md.VAR([[0.5]], [[1]], variables=["x"]), stats.Normal(mu=2, sigma=3)
    distribution = system.propagate({"x": value}, 1)
    assert (distribution.mean.item(), distribution.cov.item()) == approx((1, 1 + 9 / 4))
    assert system.do({"x": value}).stationary().cov.item() == approx(9)


def test_master_equation_accepts_discrete_random_variable_as_start():
    network = md.ReactionNetwork({"decay": "A -> @ 1"}, start={"A": stats.Binomial(n=10, p=0.5)})
    chain = md.discretize(network)
    assert chain.propagate(chain.start, 1).variance("A") == approx(10 * (p := 0.5 / math.e) * (1 - p))


def test_repr_names_random_variable():
    assert "e: Uniform(a=0.0, b=3.0)" in repr(md.Map({"x": "e"}, {"e": stats.Uniform(a=0, b=3)}))


@pytest.mark.parametrize("noise", [stats.Normal, stats.Normal(mu=np.zeros(2)), stats.Normal(sigma=-1)])
def test_map_rejects_invalid_random_variable(noise):
    with pytest.raises(md.InputError, match="The noise 'e'"):
        md.Map({"x": "e"}, {"e": noise})
