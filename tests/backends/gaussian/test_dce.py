import math

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, linalg, special, stats
from support.linear_systems import Y_TO_X, compute_covariance, create_coupled_pair, create_random_sde

import markovdce as md

FLIP = md.Variation({"x": -0.5, "y": 1}, {"x": -0.5, "y": -1})
GAUSSIAN_VARIATION = md.Variation(
    stats.multivariate_normal([0, 1], [[1, 0.3], [0.3, 0.5]]),
    stats.multivariate_normal([0, -0.5], [[1, -0.6], [-0.6, 2]]),
)


def integrate_distinction(distinction, p, q, cell):
    middle = (p + q) / 2
    return (
        cell
        * {
            "kl": special.rel_entr(p, q),
            "js": (special.rel_entr(p, middle) + special.rel_entr(q, middle)) / 2,
            "total_variation": abs(p - q) / 2,
            "entropy": special.entr(q) - special.entr(p),
        }[distinction].sum()
    )


@pytest.mark.parametrize("distinction", ["kl", "js", "total_variation", "entropy"])
def test_dce_divergences_match_quadrature(distinction):
    model = create_coupled_pair(2, -0.5)
    x = np.linspace(-14, 14, 200_001)
    distributions = [
        model.propagate(start, 0.6) for start in (GAUSSIAN_VARIATION.reference, GAUSSIAN_VARIATION.alternative)
    ]
    p, q = (
        stats.norm.pdf(x, distribution.mean[0], math.sqrt(distribution.cov[0, 0])) for distribution in distributions
    )
    effect = md.dce(model, GAUSSIAN_VARIATION, target="x", distinction=distinction, horizon=0.6)
    assert effect.value == approx(integrate_distinction(distinction, p, q, x[1] - x[0]), rel=1e-7)
    other = create_coupled_pair(0.5, 0.3).pull({"x": 1}, 0.5)
    grid = np.stack(np.meshgrid(x[::400] * 0.6, x[::400] * 0.6), axis=-1)
    exact = integrate_distinction(
        distinction, model.stationary().pdf(grid), other.stationary().pdf(grid), (0.056 * 0.6) ** 2
    )
    switch = md.Variation({}, {}, alternative_system=other)
    effect = md.dce(model, switch, target=["x", "y"], distinction=distinction, horizon=math.inf)
    assert effect.value == approx(exact, rel=3e-5)
    assert effect.error < 1e-5


def test_dce_moments_and_wasserstein_match_scipy():
    model = create_coupled_pair(2, -0.5)
    first, second = (
        model.propagate(start, 0.6) for start in (GAUSSIAN_VARIATION.reference, GAUSSIAN_VARIATION.alternative)
    )
    p, q = (stats.norm(distribution.mean[0], math.sqrt(distribution.cov[0, 0])) for distribution in (first, second))
    exact = {
        "mean": q.mean() - p.mean(),
        "variance": q.var() - p.var(),
        "relative_variance": q.var() / p.var() - 1,
        "wasserstein": integrate.quad(lambda x: abs(p.cdf(x) - q.cdf(x)), -20, 20, limit=200)[0],
        lambda a, b: b.entropy() - a.entropy(): q.entropy() - p.entropy(),
    }
    for distinction, value in exact.items():
        assert md.dce(model, GAUSSIAN_VARIATION, target="x", distinction=distinction, horizon=0.6).value == approx(
            value, rel=1e-7
        )


@pytest.mark.parametrize(
    "distinction",
    [
        "mean",
        "variance",
        "relative_variance",
        "entropy",
        "kl",
        "js",
        "total_variation",
        "wasserstein",
        lambda p, q: q.cov[0, 0] / p.cov[0, 0],
    ],
)
def test_dce_rate_equals_derivative(distinction):
    rate, initial, long, short = (
        md.dce(create_coupled_pair(2, -0.5), GAUSSIAN_VARIATION, target="x", distinction=distinction, horizon=h).value
        for h in ("rate", 0, 2e-5, 1e-5)
    )
    assert rate == approx((4 * short - long - 3 * initial) / 2e-5, rel=1e-6, abs=1e-7)


def test_dce_rates_from_single_states_match_closed_form():
    def compute_rate(distinction, variation=FLIP):
        return md.dce(create_coupled_pair(3, noise=(2, 1)), variation, target="x", distinction=distinction).value

    assert [compute_rate(name) for name in ("kl", "js", "mean", "wasserstein")] == approx([9, 9 / 4, -6, 6], rel=1e-7)
    assert compute_rate("total_variation") == math.inf
    assert [compute_rate(name) for name in ("entropy", "variance", "same_noise")] == [0, 0, 0]
    noisier = md.Variation(FLIP.reference, FLIP.reference, alternative_system=create_coupled_pair(3, noise=(8, 1)))
    assert (
        compute_rate("kl", noisier),
        compute_rate("same_noise", noisier),
        compute_rate("variance", noisier),
    ) == approx((math.inf, 2, 6))


def test_dce_kappa_is_twice_transfer_entropy_rate():
    """κ is the rate of the KL divergence between two sources drawn independently, given the target."""
    model = create_coupled_pair(2, -0.5, 1, 0.7, (1.5, 0.8))
    c = linalg.solve_continuous_lyapunov(model.drift, -model.noise)
    nodes, weights = np.polynomial.hermite_e.hermegauss(2)
    y = nodes * math.sqrt(c[1, 1] - c[0, 1] ** 2 / c[0, 0])
    variations = [
        md.Variation({"x": 0, "y": y[i]}, {"x": 0, "y": y[j]}, weight=weights[i] * weights[j])
        for i, j in np.ndindex(2, 2)
    ]
    kappa = md.dce(model, variations, target="x", distinction="kl")
    assert kappa.value == approx(2 * md.transfer_entropy(model, **Y_TO_X).value, rel=1e-9)


def test_dce_reproduces_transfer_entropy():
    model = create_coupled_pair(2, -0.5)
    c = model.stationary().cov
    free = stats.norm(0, math.sqrt(c[1, 1] - c[0, 1] ** 2 / c[0, 0]))
    variation = md.Variation({"x": 0, "y": 1}, {"x": 0, "y": free})
    for horizon in ("rate", 0.4, (0.2, 1)):
        effect = md.dce(model, variation, target="x", distinction="entropy", horizon=horizon)
        assert effect.value == approx(md.transfer_entropy(model, **Y_TO_X, horizon=horizon).value, rel=1e-8)


def test_dce_same_noise_matches_closed_form():
    model = create_coupled_pair(-10, 10)
    exact = sum((2 * linalg.expm(model.drift * time)[0, 1]) ** 2 for time in (0.1, 0.5))
    assert md.dce(model, FLIP, target="x", distinction="same_noise", horizon=(0.1, 0.5)).value == approx(exact)
    # The difference from the uncoupled copy is the response of x to y alone.
    switch = md.Variation(FLIP.reference, FLIP.reference, reference_system=create_coupled_pair(0))
    assert md.dce(
        create_coupled_pair(10), switch, target="x", distinction="same_noise", horizon=math.inf
    ).value == approx(25)
    with pytest.raises(md.Undefined, match="single starting states"):
        md.dce(model, GAUSSIAN_VARIATION, target="x", distinction="same_noise", horizon=1)


def test_dce_handles_disjoint_supports():
    copy = md.VAR([[0, 1], [0, 0.5]], [0, 1], ["x", "y"])
    values = [
        md.dce(copy, FLIP, target="x", distinction=name).value
        for name in ("kl", "js", "total_variation", "wasserstein")
    ]
    assert values == [math.inf, math.log(2), 1, 2]


def test_dce_rejects_different_initial_targets():
    with pytest.raises(md.Undefined, match="different initial distributions: 'x'"):
        md.dce(create_random_sde(0), md.Variation({"x": 0}, {"x": 1}), target="x", horizon=1)


def create_driven_var(coupling, memory=0.4, intercept=(0, 0)):
    return md.VAR([[0.3, coupling], [0, memory]], [1, 1], ["x", "y"], intercept=intercept)


def test_natural_effect_matches_stationary_covariance():
    distribution = md.natural_effect(create_driven_var(0.7), **Y_TO_X, history=3)
    assert distribution.cov == approx(
        compute_covariance(create_driven_var(0.7), [("y", -2), ("y", -1), ("y", 0), ("x", 1)]), rel=1e-11
    )


@pytest.mark.parametrize("history", [1, 3])
def test_natural_effect_change_matches_equation_22(history):
    system, reference = create_driven_var(0.7, intercept=(0.2, 0.3)), create_driven_var(0.2, 0.6)

    def compute_kl(nodes):
        first, second = compute_covariance(reference, nodes), compute_covariance(system, nodes)
        mean_difference = np.array([system.stationary().mean["xy".index(name)] for name, _ in nodes])
        ratio = np.linalg.solve(second, first)
        return (
            np.trace(ratio)
            - len(nodes)
            - np.linalg.slogdet(ratio)[1]
            + mean_difference @ np.linalg.solve(second, mean_difference)
        ) / 2

    causes, options = [("y", -step) for step in range(history)], {"history": history, "distinction": "kl"}
    change = md.natural_effect_change(system, reference, **Y_TO_X, **options)
    assert change.value == approx(compute_kl([*causes, ("x", 1)]) - compute_kl(causes), rel=1e-10)
    change = md.distribution_change(system, reference, target="x", **options)
    assert change.value == approx(compute_kl([("x", step) for step in range(history)]), rel=1e-10)


def test_natural_effect_change_js_matches_quadrature():
    system, reference = create_driven_var(0.7, intercept=(0.2, 0.3)), create_driven_var(0.2, 0.6)
    y, x, nodes = *np.ix_(np.linspace(-9, 9, 181), np.linspace(-18, 18, 361)), [("y", 0), ("x", 1)]
    weight, densities = stats.norm.pdf(y, 0, math.sqrt(compute_covariance(reference, nodes)[0, 0])), []
    for model in (reference, system):
        c, (mean_x, mean_y) = compute_covariance(model, nodes), model.stationary().mean
        coefficient = c[0, 1] / c[0, 0]
        densities.append(
            weight * stats.norm.pdf(x, mean_x + coefficient * (y - mean_y), math.sqrt(c[1, 1] - coefficient * c[0, 1]))
        )
    change = md.natural_effect_change(system, reference, **Y_TO_X, history=1)
    assert change.value == approx(integrate_distinction("js", *densities, 0.01), rel=1e-9)
    assert md.natural_effect_change(system, system, **Y_TO_X, history=4).value < 1e-25
