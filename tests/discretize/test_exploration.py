"""Features that a uniform grid would miss: narrow wells, subgrid discontinuities and peaks, and discrete noise."""

import math

import numpy as np
import pytest
from scipy import stats

import markovdce as md

PAIR = {"source": "y", "target": "x"}
NORMAL = stats.norm()
NODES = np.linspace(-12, 12, 48_001)


def assert_within_error(effect, expected):
    assert abs(effect.value - expected) <= effect.error <= 1e-4 * abs(expected)


def compute_variance(values, density):
    return np.cov(values, aweights=density, ddof=0)


def compute_entropy(density):
    return -density @ np.log(density + 1e-300) * (NODES[1] - NODES[0])


@pytest.mark.parametrize(("centre", "width", "depth"), [(3, 0.05, 7), (-6, 0.1, 21)])
def test_ay_polani_flow_includes_remote_narrow_well(centre, width, depth):
    well_gradient = f"{depth / width**2}*(y - {centre})*exp(-(y - {centre})^2/{2 * width**2})"
    model = md.SDE({"x": "0.05*y - x", "y": f"-y - {well_gradient}"}, {"x": 1, "y": 1})
    density = np.exp(-(NODES**2) + 2 * depth * np.exp(-((NODES - centre) ** 2) / (2 * width**2)))
    assert_within_error(md.ay_polani_flow(model, **PAIR, method="grid"), compute_variance(0.05 * NODES, density) / 2)


def test_ay_polani_flow_resolves_narrow_coupling_peak():
    model = md.SDE({"x": "-x + y + 3*exp(-(y - 0.77)^2/0.002)", "y": "-y"}, {"x": 1, "y": 1})
    coupling = NODES + 3 * np.exp(-((NODES - 0.77) ** 2) / 0.002)
    assert_within_error(
        md.ay_polani_flow(model, **PAIR, method="grid"), compute_variance(coupling, np.exp(-(NODES**2))) / 2
    )


def test_transfer_entropy_error_covers_subgrid_discontinuity():
    model = md.Map({"x": "sign(y - 0.3) + a", "y": "b"}, {"a": NORMAL, "b": NORMAL})
    mixture = NORMAL.cdf(0.3) * NORMAL.pdf(NODES + 1) + NORMAL.sf(0.3) * NORMAL.pdf(NODES - 1)
    effect = md.transfer_entropy(model, **PAIR, tolerance=0.1, method="grid")
    assert abs(effect.value - compute_entropy(mixture) + NORMAL.entropy()) <= effect.error


def test_transfer_entropy_of_noise_free_threshold_is_one_bit():
    assert_within_error(
        md.transfer_entropy(md.Map({"x": "sign(y)", "y": "b"}, {"b": NORMAL}), **PAIR, method="grid"), math.log(2)
    )


def test_ay_polani_flow_accepts_exponential_coupling():
    model = md.SDE({"x": "-x + exp(y)", "y": "-y"}, {"x": 1, "y": 0.5})
    assert_within_error(md.ay_polani_flow(model, **PAIR, method="grid"), stats.lognorm(math.sqrt(0.125)).var() / 2)


def test_transfer_entropy_does_not_treat_slow_manifold_as_well():
    """The transfer entropy x → y of the Van der Pol oscillator is invariant under the substitution x → -2x."""
    model = md.SDE({"x": "y", "y": "(1 - x^2)*y - x"}, {"x": 0.3, "y": 0.3})
    rescaled = md.SDE({"x": "-2*y", "y": "(1 - x^2/4)*y + x/2"}, {"x": 0.6, "y": 0.3})
    original, transformed = (
        md.transfer_entropy(system, source="x", target="y", method="grid") for system in (model, rescaled)
    )
    assert_within_error(original, transformed.value)


def test_transfer_entropy_reports_exceeded_work_limit():
    sheared = md.SDE({"x": "10*y - x", "y": "-y"}, {"x": 1, "y": 1})
    with pytest.raises(md.NotConverged, match="multiplications"):
        md.transfer_entropy(sheared, **PAIR, horizon=(0.3, 0.6), method="grid")


def test_ay_polani_flow_with_bernoulli_driven_uniform_source():
    model = md.Map({"x": "0.5*x + y + a", "y": "0.5*y + b"}, {"a": NORMAL, "b": stats.bernoulli(0.5)})
    expected = compute_entropy((NORMAL.cdf(NODES) - NORMAL.cdf(NODES - 2)) / 2) - NORMAL.entropy()
    assert_within_error(md.ay_polani_flow(model, **PAIR, method="grid"), expected)


def test_variance_effect_with_bernoulli_noise():
    model = md.Map({"x": "2*y + a", "y": "b"}, {"a": NORMAL, "b": stats.bernoulli(0.3)})
    assert_within_error(md.variance_effect(model, **PAIR, method="grid"), 4 * 0.3 * 0.7)


def test_transfer_entropy_with_rv_discrete_noise():
    two_point = stats.rv_discrete(values=([-1, 0.37], [0.3, 0.7]))(loc=2)
    model = md.Map({"x": "y + a", "y": "b"}, {"a": NORMAL, "b": two_point})
    expected = compute_entropy(0.3 * NORMAL.pdf(NODES + 1) + 0.7 * NORMAL.pdf(NODES - 0.37)) - NORMAL.entropy()
    assert_within_error(md.transfer_entropy(model, **PAIR, method="grid"), expected)


def test_discretize_matches_moments_with_poisson_noise():
    stationary = md.discretize(md.Map({"x": "0.5*x + b"}, {"b": stats.poisson(2)}), tolerance=1e-3).stationary()
    assert (stationary.mean(), stationary.variance()) == pytest.approx((4, 8 / 3), rel=1e-3)


def test_transfer_entropy_with_only_discrete_target_noise():
    bernoulli = stats.bernoulli(0.5)
    with pytest.warns(md.Note, match="only discrete noise"):
        effect = md.transfer_entropy(
            md.Map({"x": "y + a", "y": "b"}, {"a": bernoulli, "b": NORMAL}), **PAIR, method="grid"
        )
    assert effect.value == math.inf
    discrete_model = md.Map({"x": "y + a", "y": "b"}, {"a": bernoulli, "b": bernoulli})
    with pytest.raises(md.Undefined, match="No continuous noise reaches 'x'"):
        md.transfer_entropy(discrete_model, **PAIR, method="grid")


def test_transfer_entropy_at_short_horizon_matches_closed_form():
    model = md.SDE({"x": "0.7*y - x", "y": "-1.5*y"}, {"x": 1, "y": 1})
    linear = md.LinearSDE([[-1, 0.7], [0, -1.5]], np.eye(2), ["x", "y"])
    expected = md.transfer_entropy(linear, **PAIR, horizon=0.01).value
    assert_within_error(md.transfer_entropy(model, **PAIR, horizon=0.01, method="grid"), expected)


def test_discretize_error_covers_density_singularities():
    chain = md.discretize(md.Map({"x": "4*x*(1 - x)"}, bounds={"x": (0, 1)}), cells=500)
    assert abs(8 * chain.stationary().variance() - 1) <= chain.error < 0.1


def create_remote_well_sde(centre, width, depth, **options):
    """Return the gradient system of (x² + y²)/2 minus a Gaussian well at (`centre`, `centre`)."""
    well = f"{depth / width**2}*exp(-((x - {centre})^2 + (y - {centre})^2)/{2 * width**2})"
    return md.SDE({v: f"-{v} - ({v} - {centre})*{well}" for v in "xy"}, dict.fromkeys("xy", 2**0.5), **options)


def test_discretize_reports_well_that_is_narrow_in_two_variables():
    with pytest.raises(md.TooLarge, match=r"well at \(x = 5, y = 5\).*Restrict `bounds`"):
        md.discretize(create_remote_well_sde(5, 0.02, 50))
    bounded = create_remote_well_sde(5, 0.02, 50, bounds=dict.fromkeys("xy", (4.95, 5.05)))
    assert md.discretize(bounded, tolerance=1e-2).stationary().mean("x") == pytest.approx(5, abs=1e-4)


def test_discretize_ignores_well_of_negligible_probability():
    stationary = md.discretize(create_remote_well_sde(40, 0.02, 50), tolerance=1e-2).stationary()
    assert stationary.variance("x") == pytest.approx(1, rel=1e-2)


@pytest.mark.parametrize("is_opaque", [False, True])
def test_discretize_weights_remote_well_of_callable(is_opaque):
    def evaluate_drift(y):
        y = np.asarray(y) if is_opaque else y
        return -y - 4400 * (y - 9) * np.exp(-((y - 9) ** 2) / 0.02)

    density = np.exp(-(NODES**2) / 2 + 44 * np.exp(-((NODES - 9) ** 2) / 0.02))
    stationary = md.discretize(md.SDE({"y": evaluate_drift}, {"y": 2**0.5}), tolerance=1e-3).stationary()
    assert stationary.mean() == pytest.approx(np.average(NODES, weights=density), abs=4e-3)


@pytest.mark.parametrize("start", [{}, {"y": -2}, {"y": 2}])
@pytest.mark.parametrize("update", ["2*tanh(y) + 0.3 + u", "y/2 + 3000*(abs(y - 6000) < 1) + u"])
def test_discretize_rejects_map_with_two_closed_classes(update, start):
    with pytest.raises(md.Undefined, match="two closed classes"):
        md.discretize(md.Map({"y": update}, {"u": stats.uniform(-0.2, 0.4)}, start=start))


def test_discretize_accepts_map_bounded_to_one_class():
    model = md.Map({"y": "2*tanh(y) + 0.3 + u"}, {"u": stats.uniform(-0.2, 0.4)}, bounds={"y": (0.5, 3)})
    expected = model.simulate([40], repetitions=40_000).y.mean()
    assert md.discretize(model, tolerance=1e-2).stationary().mean() == pytest.approx(expected, abs=3e-3)


def test_discretize_includes_plateau_around_narrow_main_mode():
    model = md.SDE({"x": "-x - 2e5*x*exp(-x^2/2e-4)"}, {"x": 2**0.5})
    density = np.exp(-(NODES**2) / 2 + 20 * np.exp(-(NODES**2) / 2e-4))
    variance = md.discretize(model, tolerance=1e-2).stationary().variance()
    assert variance == pytest.approx(compute_variance(NODES, density), rel=1e-2)
    with pytest.raises(md.TooLarge, match="Restrict `bounds`"):
        md.discretize(create_remote_well_sde(0, 0.01, 28))


def test_discretize_rejects_cells_that_step_over_well():
    model = md.SDE({"x": "-x - 8e4*(x - 3)*exp(-(x - 3)^2/5e-4)"}, {"x": 2**0.5}, bounds={"x": (-6, 6)})
    with pytest.raises(md.InputError, match=r"well at x = .*Increase `cells`"):
        md.discretize(model, cells=30)
    assert md.discretize(model, cells=30 * 120).stationary().mean() == pytest.approx(3, abs=1e-3)


def test_discretize_resolves_narrow_dip_of_noise():
    model = md.SDE({"x": "-x"}, {"x": "1/sqrt(1 + 20*exp(-(x - 0.03)^2/2e-4))"})
    precision = 1 + 20 * np.exp(-((NODES - 0.03) ** 2) / 2e-4)
    density = precision * np.exp(-2 * np.cumsum(NODES * precision) * (NODES[1] - NODES[0]))
    variance = md.discretize(model, tolerance=1e-2).stationary().variance()
    assert variance == pytest.approx(compute_variance(NODES, density), rel=1e-2)
