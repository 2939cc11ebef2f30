"""The backend "monte_carlo" on equations at finite horizons and in the long run, against closed forms."""

import math
from functools import partial

import numpy as np
import pytest
from scipy import stats
from support import coupled_models as models
from support.effects import assert_error_covers
from support.exact_systems import SYSTEMS

import markovdce as md

COARSE = {"method": "monte_carlo", "tolerance": 0.25}
MATRIX = np.array([[-1, 1, 0.5, 0], [0, -1, 1, 0], [-0.5, 0, -1, 1], [0.5, 0, 0, -1]])
VAR, TRANSFORMED_MAP = models.create_transformed_autoregression(0.8 * np.eye(4) + MATRIX / 2)
LINEAR = md.LinearSDE([[-1, 1], [-0.5, -1]], [[1, 0.3], [0.3, 1]], ["x", "y"])
PAIR, FIRST_PAIR = {"source": "y", "target": "x"}, {"source": "x1", "target": "x0"}
NORMALS = {"a": stats.norm(), "b": stats.norm()}


assert_covers = partial(assert_error_covers, method="monte_carlo")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("transfer_entropy", FIRST_PAIR | {"given": "x2", "horizon": 2}),
        ("transfer_entropy", FIRST_PAIR | {"history": 2}),
        ("transfer_entropy", {"source": "x2", "target": ["x0", "x1"]}),
        ("ay_polani_flow", FIRST_PAIR | {"horizon": 2}),
        ("liang_kleeman_flow", FIRST_PAIR),
    ],
)
def test_information_in_map_is_invariant_under_monotone_transformation(name, arguments):
    function = getattr(md, name)
    assert_covers(function(TRANSFORMED_MAP, **arguments, **COARSE), function(VAR, **arguments).value)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("transfer_entropy", {"horizon": (0.5, 1)}),
        ("causation_entropy", {"horizon": 0.01}),
        ("frozen_source_flow", {"horizon": 0.5, "initial": {"x": 1, "y": stats.norm(0, 2)}}),
        ("average_causal_effect", {"horizon": 1, "initial": {"x": 0.2, "y": 0.1}}),
        ("variance_effect", {}),
    ],
)
def test_effect_in_sde_covers_closed_form(name, arguments):
    function = getattr(md, name)
    assert_covers(function(LINEAR, **PAIR, **arguments, **COARSE), function(LINEAR, **PAIR, **arguments).value)


def test_transfer_entropy_uses_known_density_of_uniform_noise():
    case = SYSTEMS["map, uniform noise"]()
    effect = md.transfer_entropy(case.model, **PAIR, method="monte_carlo")
    assert_covers(effect, case.exact["transfer_entropy", 1])


def test_effects_samples_table_of_large_map_by_default():
    table, exact = (
        md.effects(model, source=["x1", "x2"], target="x0", tolerance=0.25) for model in (TRANSFORMED_MAP, VAR)
    )
    for row, expected in zip(table.itertuples(), exact["value"], strict=True):
        assert_covers(row, expected)


@pytest.mark.parametrize(
    "distinction", ["mean", "variance", "relative_variance", "entropy", "kl", "js", "total_variation", "wasserstein"]
)
def test_dce_covers_closed_form(distinction):
    model, state = md.VAR([[0.5, 0.6], [0, 0.5]], np.eye(2), ["x", "y"]), {"x": 0.3, "y": 0}
    variations = [md.Variation(state, state | {"y": stats.norm(2, 2)}, weight=3), md.Variation(state, state | {"y": 1})]
    arguments = {"target": "x", "distinction": distinction, "horizon": 2}
    assert_covers(md.dce(model, variations, **arguments, **COARSE), md.dce(model, variations, **arguments).value)


def test_derivative_of_mean_includes_jump_of_update():
    """E sign(y + δ) has the derivative 2 φ(0), although the derivative along every trajectory is 0."""
    model = md.Map({"x": "x/2 + sign(y) + y^3/3 + a", "y": "b"}, NORMALS)
    effect = md.average_causal_effect(model, **PAIR, horizon=(1, 2), method="monte_carlo")
    assert_covers(effect, (1 + 2 * stats.norm.pdf(0)) * np.array([1, 0.5]))


def test_effects_samples_derivatives_of_large_sde_by_default():
    """The source a has the variance 1/2, and the mean derivative of a³ is three times that."""
    model = md.SDE({"x": "a^3 + b + c - x", "a": "-a", "b": "-b", "c": "-c"}, dict.fromkeys("xabc", 1))
    for row in md.effects(model, "average_causal_effect", ["rate", 1], target="x", tolerance=0.1).itertuples():
        # Given a(0), the mean of a(t)³ is a(0)³ exp(−3t) + 3 a(0) exp(−t) (1 − exp(−2t)) / 2.
        assert_covers(row, (1.5 if row.source == "a" else 1) * (1 if row.horizon == "rate" else math.exp(-1)))


def test_dce_compares_long_runs_of_two_systems_with_custom_distinction():
    first, second = (md.Map({"x": f"{gain}*x + a"}, {"a": stats.norm()}) for gain in (0, 0.6))
    arguments = {"target": "x", "horizon": math.inf, "distinction": lambda p, q: q.entropy() - p.entropy()}
    effect = md.dce(first, md.Variation({}, {}, alternative_system=second), **arguments, **COARSE)
    assert_covers(effect, -math.log(0.8))


def test_dce_rejects_different_initial_distributions_of_target():
    with pytest.raises(md.Undefined, match="different initial distributions"):
        md.dce(VAR, md.Variation({}, {"x0": stats.norm(1, 1)}), target="x0", **COARSE)


def test_variance_effect_averages_coupling_that_does_not_factorize():
    """With x' = g(x, y) + a and white y, the cut has the mean of g over y, which is known for this g."""
    update = {"x": "x*exp(-(x - y)^2/2) + a", "y": "b"}
    rng, (coupled, cut) = np.random.default_rng(0), np.zeros((2, 200_000))
    for _ in range(12):
        y, noise = rng.standard_normal((2, len(cut)))
        coupled, cut = coupled * np.exp(-((coupled - y) ** 2) / 2) + noise, cut * np.exp(-(cut**2) / 4) / 2**0.5 + noise
    effect = md.variance_effect(md.Map(update, NORMALS), **PAIR, method="monte_carlo")
    assert_covers(effect, coupled.var() / cut.var() - 1)
    assert effect.value > 3 * effect.error


@pytest.mark.parametrize(
    ("name", "model", "arguments"),
    [
        ("spectrum", LINEAR, {"target": "x"}),
        ("spectral_effect", VAR, {"source": "x2", "target": ["x0", "x1"]}),
        ("spectral_effect", VAR, FIRST_PAIR | {"variation": "noise"}),
    ],
)
def test_sampled_spectrum_covers_closed_form(name, model, arguments):
    function, arguments = getattr(md, name), arguments | {"frequencies": [0, 1, 3]}
    sampled, exact = function(model, **arguments, **COARSE), function(model, **arguments)
    assert abs(sampled - exact).max() <= sampled.attrs["error"]
    offset = name == "spectral_effect"
    assert (sampled + offset).to_numpy() == pytest.approx((exact + offset).to_numpy(), rel=0.1)


def compute_cell_probabilities(distribution, node, exact):
    faces = distribution.variables[node].faces
    return np.diff(exact.cdf([-math.inf, *faces[0, 1:], math.inf]))


def test_query_applies_timed_and_permanent_interventions():
    model = md.SDE({"x": "y^2 + u - x", "y": "0", "u": "-u^3"}, {"x": math.sqrt(2), "u": 1})
    result = md.query(model, [("x", 1.5)], do={"u": 1, ("y", 0.5): 2}, start={"x": 0, "y": 0}, tolerance=0.1)
    mean = 1 - math.exp(-1.5) + 4 * (1 - math.exp(-1))
    expected = compute_cell_probabilities(result, ("x", 1.5), stats.norm(mean, math.sqrt(1 - math.exp(-3))))
    assert result.method == "monte_carlo"
    assert abs(result.probabilities - expected).max() <= result.error <= 0.1 * expected.max() * 1.1


def test_query_conditions_on_interval():
    model = md.Map({"x": "y^3", "y": "b"}, NORMALS)
    result = md.query(model, [("y", 0)], given={("x", 1): md.Interval(1, 8)}, tolerance=0.25)
    assert (
        abs(result.probabilities - compute_cell_probabilities(result, ("y", 0), stats.truncnorm(1, 2))).max()
        <= result.error
    )
    with pytest.raises(md.InputError, match=r"md\.Interval"):
        md.query(model, [("y", 0)], given={("x", 1): 1})


def test_exact_copy_has_infinite_transfer_entropy():
    with pytest.warns(md.Note, match="shows the source exactly"):
        assert md.transfer_entropy(md.Map({"x": "y^3", "y": "b"}, NORMALS), **PAIR, **COARSE).value == math.inf


@pytest.mark.parametrize(
    ("name", "update", "reason"),
    [
        ("transfer_entropy", "max(y + a, 0)", "point masses"),
        ("liang_kleeman_flow", "y + u", "may be −inf"),
    ],
)
def test_information_without_bounded_bias_is_unsupported(name, update, reason):
    model = md.Map({"x": update, "y": "y/2 + b"}, NORMALS | {"u": stats.uniform()})
    with pytest.raises(md.Unsupported, match=reason):
        getattr(md, name)(model, **PAIR, **COARSE)
