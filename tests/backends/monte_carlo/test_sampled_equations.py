"""The backend "monte_carlo" on equations, against quadrature and closed forms."""

import math
import re
from functools import partial

import numpy as np
import pytest
from scipy import linalg, stats
from support import coupled_models as models
from support.effects import assert_error_covers
from support.exact_systems import SYSTEMS

import markovdce as md
from markovdce._backends import selection
from markovdce._backends.monte_carlo.equations import streaming

COARSE = {"method": "monte_carlo", "tolerance": 0.1}
MATRIX = np.array([[-1, 1, 0.5, 0], [0, -1, 1, 0], [-0.5, 0, -1, 1], [0.5, 0, 0, -1]])
NAMES = ["x0", "x1", "x2", "x3"]
LINEAR = md.LinearSDE(MATRIX, np.eye(4) + 0.3, NAMES)


def assert_covers(effect, expected, tolerance=0.1):
    assert_error_covers(effect, expected, tolerance * max(np.max(np.abs(expected)), 0.1) * 1.2, method="monte_carlo")


def test_quadrature_matches_published_rates_of_well_chain():
    rates = [models.compute_well_chain_rate(8, *pair) for pair in ((4, 3), (3, 4), (5, 3), (1, 0))]
    assert rates == pytest.approx([0.08947, 0.50950, 0.02472, 0.09438], rel=1e-3)


def test_effects_samples_four_wells_by_default_within_error():
    table = md.effects(models.create_well_chain(4), tolerance=0.15)
    assert len(table) == 12
    for row in table.itertuples():
        assert_covers(row, models.compute_well_chain_rate(4, int(row.source[1]), int(row.target[1])), 0.15)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("transfer_entropy", {"source": "x1", "target": "x0", "given": "x3"}),
        ("transfer_entropy", {"source": ["x2", "x3"], "target": ["x0", "x1"]}),
        ("transfer_entropy", {"source": "x1", "target": "x0", "initial": {"x0": 1}}),
        ("causation_entropy", {"source": "x1", "target": "x0"}),
        ("ay_polani_flow", {"source": "x2", "target": ["x0", "x1"]}),
        ("liang_kleeman_flow", {"source": "x1", "target": "x0"}),
        ("frozen_source_flow", {"source": "x2", "target": ["x0", "x1"]}),
        ("average_causal_effect", {"source": "x1", "target": "x0", "values": (0, 2)}),
        ("average_causal_effect", {"source": "x2", "target": ["x0", "x1"], "values": (0, 2), "horizon": (0.5, 2)}),
    ],
)
def test_sampled_effect_covers_closed_form(name, arguments):
    function = getattr(md, name)
    assert_covers(function(LINEAR, **arguments, **COARSE), function(LINEAR, **arguments).value)


@pytest.mark.parametrize("name", ["transfer_entropy", "liang_kleeman_flow"])
def test_rate_is_invariant_under_monotone_transformation(name):
    linear, transformed = models.create_transformed_linear(np.array([[-2.0, 2], [-0.5, -2]]))
    function, pair = getattr(md, name), {"source": "x1", "target": "x0"}
    assert_covers(function(transformed, **pair, **COARSE), function(linear, **pair).value)


def test_rate_to_position_and_velocity_with_hidden_integrator_covers_closed_form():
    model = md.SDE({"x": "v - x", "v": "y - x - v", "y": "-y"}, {"v": 1, "y": 1})
    arguments = {"source": "y", "target": "x", "given": "v"}
    assert_covers(md.transfer_entropy(model, **arguments, **COARSE), md.transfer_entropy(model, **arguments).value)


def test_liang_kleeman_rate_of_ode_follows_from_initial_density():
    """Only the term −c·b contains b. Its flow is −E[c ∂E[b | a]/∂a], and b is linear in a under a normal density."""
    burgers = md.ODE({"a": "a*d - c*b", "b": "-a*c - b*d", "c": "2*a*b", "d": "b^2 - a^2"})
    initial = stats.multivariate_normal([1, 1, 2, 1], np.eye(4) + 0.5)
    assert_covers(md.liang_kleeman_flow(burgers, source="b", target="a", initial=initial), -2 * 0.5 / 1.5, 0.02)


def test_conditioning_on_noise_free_phase_removes_periodic_forcing():
    drift = {"x": "y - x + 2*sin(p)", "y": "-y + cos(p)", "p": 1}
    model = md.SDE(drift, {"x": 1, "y": 1}, periodic={"p": models.CIRCLE})
    assert_covers(md.transfer_entropy(model, source="y", target="x", given="p", tolerance=0.1), 5 / 24)


def test_average_causal_effect_on_map_covers_matrix_power():
    matrix = np.eye(4) + MATRIX / 2
    update = {
        x: " + ".join(f"{a}*{y}" for a, y in zip(row, NAMES, strict=True)) for x, row in zip(NAMES, matrix, strict=True)
    }
    model = md.Map({x: f"{rhs} + {x}*e/4 + u" for x, rhs in update.items()}, {"e": stats.norm(), "u": stats.laplace()})
    effect = md.average_causal_effect(model, source="x2", target="x0", values=(0, 1), horizon=3)
    assert_covers(effect, np.linalg.matrix_power(matrix, 3)[0, 2], 0.02)


def test_average_causal_effect_from_point_has_no_step_size_bias():
    model = md.SDE({"x": "y^2 - x", "y": "-y"}, {"x": 1, "y": 1})
    effect = md.average_causal_effect(
        model, source="y", target="x", values=(0, 2), horizon=1, initial={"x": 0}, **COARSE
    )
    assert_covers(effect, 4 * linalg.expm([[-1, 1], [0, -2]])[0, 1])


def test_screen_samples_long_run_mean():
    model = md.SDE({"x": "y^2 + u - x", "y": "-y", "u": "-u"}, {"x": 1, "y": 1, "u": 1})
    (row,) = md.screen_interventions(model, [{"u": 1}], target="x", **COARSE).itertuples()
    assert abs(row.value - 1.5) <= row.error < 0.2


def test_black_box_drift_is_sampled():
    model = md.SDE({"x": lambda x, y: np.asarray(y, float) - x, "y": "-y"}, {"x": 1, "y": 1})
    assert_covers(md.transfer_entropy(model, source="y", target="x", **COARSE), 5 / 24)


def test_result_depends_on_seed_but_not_on_n_jobs():
    arguments = {"source": "y", "target": "x", **COARSE}
    model = md.SDE({"x": "y - x^3", "y": "-y"}, {"x": 1, "y": 1})
    first, second, third = (md.ay_polani_flow(model, **arguments, **x) for x in ({}, {"n_jobs": 2}, {"seed": 1}))
    assert first.value == second.value != third.value


def test_deep_wells_do_not_mix():
    model = md.SDE({"x": "x - x^3 + y/20", "y": "-y"}, {"x": 0.1, "y": 0.1}, start={"x": 1})
    with pytest.raises(md.NotConverged, match="do not mix"):
        md.transfer_entropy(model, source="y", target="x", **COARSE)


@pytest.mark.parametrize(
    "remote_basin",
    [
        {"x5": "x0/10 - x5 - 8000*(x5 - 300)*exp(-(x5 - 300)^2/50)/50"},
        {"x4": "x5 - x4", "x5": "x0/100 - x5 + 200*(1 + tanh(x4/10 - 25))"},
        {"x4": "x5 - x4", "x5": "x0/100 - x5 + 310*exp(-((x4 - 300)/40)^2)"},
    ],
)
def test_remote_basin_among_many_variables_does_not_mix(remote_basin):
    drift = {f"x{k}": f"x{(k + 1) % 6}/2 - x{k}" for k in range(6)} | remote_basin
    with pytest.raises(md.NotConverged, match="do not mix"):
        md.transfer_entropy(md.SDE(drift, dict.fromkeys(drift, 1)), source="x1", target="x0", tolerance=0.1)


def test_slowly_escaping_starts_are_excluded_with_note():
    """Beyond the barrier of 100 kT at |y| = 10, y grows without becoming stiff."""
    model = md.SDE({"x": "y - x", "y": "where(abs(y) < 10, -y, y/50)"}, {"x": 1, "y": 1})
    with pytest.warns(md.Note, match="diverge"):
        assert_covers(md.transfer_entropy(model, source="y", target="x", **COARSE), 5 / 24)


def test_unreachable_tolerance_is_not_converged():
    with pytest.raises(md.NotConverged, match="cannot reach tolerance=1e-06"):
        md.transfer_entropy(LINEAR, source="x1", target="x0", method="monte_carlo", tolerance=1e-6)


def test_source_in_noise_amplitude_gives_infinite_rate():
    model = md.SDE({"x": "-x", "y": "-y"}, {"x": "sqrt(1 + y^2)", "y": 1})
    with pytest.warns(md.Note, match="amplitude"):
        assert md.transfer_entropy(model, source="y", target="x", **COARSE).value == math.inf


@pytest.mark.parametrize(
    ("name", "arguments", "reason"),
    [("causation_entropy", {}, "given 7 variables"), ("causation_entropy", {"horizon": 1}, "given 8 variables")],
)
def test_estimate_with_unbounded_bias_is_unsupported(name, arguments, reason):
    with pytest.raises(md.Unsupported, match=reason):
        getattr(md, name)(models.create_well_chain(8), source="x1", target="x0", **arguments, **COARSE)


def test_rate_with_vanishing_noise_is_unsupported():
    model = md.SDE({"x": "y - x", "y": "-y"}, {"x": "1 + x", "y": 1})
    with pytest.raises(md.Unsupported, match="nearly vanishes"):
        md.transfer_entropy(model, source="y", target="x", **COARSE)


def test_weak_rate_beyond_default_limit_on_work_needs_strong_rate_in_its_table(monkeypatch):
    monkeypatch.setattr(streaming, "MAX_DEFAULT_OPERATION_COUNT", 3e8)
    model, sampling = md.LinearSDE([[-1, 10, 0.5], [0, -1, 0], [0, 0, -1]], np.eye(3)), {"method": "monte_carlo"}
    target, *sources = model.variables
    with pytest.warns(md.Note, match="Weak rates have errors of up to"):
        table = md.effects(model, target=target, **sampling)
    assert (abs(table["value"] - md.effects(model, target=target)["value"]) <= table["error"]).all()
    with pytest.raises(md.NotConverged, match=r"cannot reach tolerance=0\.02") as error:
        md.transfer_entropy(model, source=sources[1], target=target, **sampling)
    tolerance = float(re.search(r"Use tolerance=([\d.]+\d)", str(error.value))[1])
    assert md.transfer_entropy(model, source=sources[1], target=target, tolerance=tolerance, **sampling).error > 0


def test_auto_samples_where_grid_does_not_converge():
    lorenz = md.SDE({"x": "10*(y - x)", "y": "x*(28 - z) - y", "z": "x*y - 8/3*z"}, dict.fromkeys("xyz", 2))
    assert_covers(md.transfer_entropy(lorenz, source="y", target="x"), 208.7, 0.02)


def test_auto_samples_when_grid_exceeds_its_budget_and_repeats(monkeypatch):
    monkeypatch.setattr(selection, "MAX_GRID_OPERATION_COUNT", 1e7)
    model, pair = md.SDE({"x": "sin(y) - x", "y": "-y"}, {"x": 1, "y": 1}), {"source": "y", "target": "x"}
    effects = [md.ay_polani_flow(model, **pair) for _ in range(3)]
    assert_covers(effects[0], (1 - math.exp(-1)) / 4, 0.02)
    assert len({effect.value for effect in effects}) == 1
    assert md.ay_polani_flow(model, **pair, method="exact").method == "grid"


def test_auto_resumes_grid_beyond_its_budget_if_sampling_fails(monkeypatch):
    monkeypatch.setattr(selection, "MAX_GRID_OPERATION_COUNT", 1.0)
    model = md.SDE({"x": "sin(y) - x", "y": "-y"}, {"x": 1, "y": 1})
    effect = md.ay_polani_flow(model, source="y", target="x", tolerance=1e-5)
    assert effect.method == "grid" and abs(effect.value - (1 - math.exp(-1)) / 4) <= effect.error


def test_relaxation_oscillator_is_sampled_despite_its_stiff_slow_manifold():
    oscillator = md.SDE({"x": "v", "v": "3*(1 - x^2)*v - x + y", "y": "-y"}, {"x": 0.1, "v": 0.5, "y": 0.5})
    assert_covers(md.ay_polani_flow(oscillator, source="y", target="v", **COARSE), 0.25)


def test_starts_remain_inside_open_domain_of_equations():
    case = SYSTEMS["target tanh(x)"]()
    effect = md.transfer_entropy(case.model, source="y", target="x", **COARSE)
    assert_covers(effect, case.exact["transfer_entropy", None])


@pytest.mark.parametrize("name", ["transfer_entropy", "ay_polani_flow"])
def test_threshold_that_no_sample_crosses_is_not_reported_as_zero(name, monkeypatch):
    monkeypatch.setattr(streaming, "MAX_DEFAULT_OPERATION_COUNT", 1e8)
    compute_rate = partial(getattr(md, name), source="y", target="x", method="monte_carlo")
    with pytest.raises(md.NotConverged):  # the rate is about 0.04
        compute_rate(md.SDE({"x": "200*(y > 4.6) - x", "y": "-y"}, {"x": 1, "y": 2**0.5}))
    assert compute_rate(md.SDE({"x": "200*(y > 20) - x", "y": "-y"}, {"x": 1, "y": 2**0.5})).value == 0
