"""Every effect on an SDE or a Map, against the closed form of the same system."""

import gc
import math
import weakref

import numpy as np
import pytest
from scipy import stats
from support.effects import INFORMATION_FUNCTIONS
from support.exact_systems import NORMALS, create_double_well_case, create_one_way_case

import markovdce as md
from markovdce._discretize.refinement.hierarchy import GridHierarchy

PAIR = {"source": "y", "target": "x"}
NORMAL = stats.multivariate_normal([0.5, -1], [[1, 0.3], [0.3, 0.6]])
EQUIVALENT_SDES = (
    md.SDE({"x": "-x + y", "y": "-0.4*x - 0.7*y"}, {"x": 1, "y": 1.5}, correlation={("x", "y"): 0.2}),
    md.LinearSDE([[-1, 1], [-0.4, -0.7]], [[1, 0.3], [0.3, 2.25]], ["x", "y"]),
)
EQUIVALENT_MAPS = (
    md.Map({"x": "0.5*x + 0.4*y + a", "y": lambda x, y, b: -0.2 * x + 0.6 * y + 2 * b}, NORMALS),
    md.VAR([[0.5, 0.4], [-0.2, 0.6]], [[0.25, 0], [0, 1]], ["x", "y"]),
)
SDE_AND_MAP = pytest.mark.parametrize("equivalent_models", [EQUIVALENT_SDES, EQUIVALENT_MAPS], ids=["sde", "map"])
POINTS = md.Variation({"x": 0.2, "y": 0}, {"x": 0.2, "y": 1.3})
SET_SOURCE = md.Variation({}, {"y": 1.3})


def assert_effects_agree(equivalent_models, effect, *arguments, method="grid", **options):
    result, exact = (
        effect(equivalent_models[0], *arguments, method=method, **options),
        effect(equivalent_models[1], *arguments, **options),
    )
    assert np.max(abs(result.value - exact.value)) <= result.error + exact.error + 1e-13
    assert result.error <= options.get("tolerance", 1e-4) * max(np.max(np.abs(exact.value)), 1e-3)
    assert result.unit == exact.unit
    assert result.method == ("gaussian" if method == "auto" else method)


@SDE_AND_MAP
@pytest.mark.parametrize("effect", INFORMATION_FUNCTIONS)
@pytest.mark.parametrize("options", [{"base": 2}, {"horizon": 1, "tolerance": 1e-2}, {"initial": NORMAL}])
def test_information_quantifiers_match_closed_form(equivalent_models, effect, options):
    assert_effects_agree(equivalent_models, effect, **PAIR, **options)


def test_error_of_weak_effect_covers_time_propagation():
    model = md.SDE({"x": "0.01*y - x", "y": "-y"}, {"x": 1, "y": 1})
    assert_effects_agree((model, model), md.transfer_entropy, **PAIR, horizon=1)


@pytest.mark.parametrize("effect", INFORMATION_FUNCTIONS)
def test_quantifiers_accept_initial_value_between_cell_centres(effect):
    assert_effects_agree(EQUIVALENT_MAPS, effect, **PAIR, horizon=2, initial={"x": 0.3})


@SDE_AND_MAP
def test_variance_and_average_effects_match_closed_form(equivalent_models):
    assert_effects_agree(equivalent_models, md.variance_effect, **PAIR)
    for horizon in (None, (1, 2), math.inf):
        assert_effects_agree(
            equivalent_models, md.average_causal_effect, **PAIR, values=(0, 1.5), horizon=horizon, tolerance=1e-3
        )


def test_transfer_entropy_with_history_and_joint_horizon_matches_closed_form():
    assert_effects_agree(EQUIVALENT_MAPS, md.transfer_entropy, **PAIR, history=3)
    assert_effects_agree(EQUIVALENT_MAPS, md.transfer_entropy, **PAIR, horizon=(1, 3))
    equivalent_models = create_one_way_case().model, md.LinearSDE([[-1, 1], [0, -1]], 0.25)
    assert_effects_agree(equivalent_models, md.transfer_entropy, **PAIR, horizon=(2, 4), tolerance=1e-2)


@pytest.mark.parametrize("windows", [(1, 0.5), (0, 0), (0, math.inf), (math.inf, 0), (math.inf, math.inf)])
def test_windowed_flow_matches_closed_form(windows):
    assert_effects_agree(
        EQUIVALENT_MAPS, md.windowed_flow, **PAIR, initial_window=windows[0], distinction_window=windows[1]
    )


@pytest.mark.parametrize("distinction", ["mean", "variance", "entropy", "kl", "js", "total_variation", "wasserstein"])
def test_dce_distinctions_match_closed_form(distinction):
    assert_effects_agree(
        EQUIVALENT_MAPS, md.dce, [POINTS, SET_SOURCE], target="x", distinction=distinction, horizon=2, tolerance=1e-3
    )
    assert_effects_agree(EQUIVALENT_SDES, md.dce, SET_SOURCE, target="x", distinction=distinction)


@pytest.mark.parametrize("distinction", ["mean", "variance", "kl", "js", "wasserstein", "same_noise"])
def test_dce_rates_from_single_states_match_closed_form(distinction):
    assert_effects_agree(EQUIVALENT_SDES, md.dce, POINTS, target="x", distinction=distinction)


@SDE_AND_MAP
def test_dce_same_noise_matches_closed_form(equivalent_models):
    assert_effects_agree(
        equivalent_models, md.dce, POINTS, target="x", distinction="same_noise", horizon=(1, 2), tolerance=1e-2
    )


def test_dce_same_noise_with_multiplicative_noise():
    growth = md.SDE({"x": "y*x", "y": "0"}, {"x": "0.3*x"})
    variation = md.Variation({"x": 1, "y": 0}, {"x": 1, "y": -1})
    result = md.dce(growth, variation, target="x", distinction="same_noise", horizon=1, tolerance=1e-2, method="grid")
    assert abs(result.value - (1 - math.exp(-1)) ** 2 * math.exp(0.09)) <= result.error


@SDE_AND_MAP
def test_dce_compares_intervened_and_original_models(equivalent_models):
    def compute_effect(model, method="auto"):
        variation = md.Variation({}, {}, reference_system=model.do({"y": 1}))
        return md.dce(model, variation, target="x", distinction="kl", horizon=math.inf, method=method)

    assert_effects_agree(equivalent_models, compute_effect)
    assert md.transfer_entropy(equivalent_models[0].do({"y": 1}), **PAIR, method="grid").value == 0


def test_transfer_entropy_from_source_intervened_with_distribution():
    assert_effects_agree([model.do({"y": stats.norm(1, 2)}) for model in EQUIVALENT_MAPS], md.transfer_entropy, **PAIR)


def test_transfer_entropy_of_second_order_map_matches_var():
    update = {"x": lambda x, y, u, a: 0.5 * x - 0.3 * u + 0.4 * y + a, "y": "0.6*y + b", "u": "x"}
    equivalent_var = md.VAR([[[0.5, 0.4], [0, 0.6]], [[-0.3, 0], [0, 0]]], 0.25, ["x", "y"])
    for horizon in (1, 2):
        assert_effects_agree((md.Map(update, NORMALS), equivalent_var), md.transfer_entropy, **PAIR, horizon=horizon)


def test_transfer_entropy_of_unstable_system_with_initial():
    equivalent_models = md.SDE({"x": "0.5*x + y", "y": "0"}, {"x": 1, "y": 1}), md.LinearSDE([[0.5, 1], [0, 0]], 1)
    assert_effects_agree(equivalent_models, md.transfer_entropy, **PAIR, horizon=1, initial=NORMAL)


def test_dce_entropy_is_independent_of_axis_transform():
    """The logarithm of x is normal, so h(x) = h(ln x) + E ln x."""
    model = md.Map({"x": "sqrt(x)*exp(0.4*y + a)", "y": "0.6*y + b"}, NORMALS)
    variation = md.Variation({"x": 1, "y": 0}, {"x": 1, "y": 1})
    assert md.dce(model, variation, target="x", distinction="entropy", method="grid").value == pytest.approx(
        0.4, rel=1e-4
    )


OSCILLATORS = {"x": "v", "v": "-x - 0.5*v + 0.5*y - k*x^3", "y": "w", "w": "-y - 0.5*w + back*x"}
SUBSYSTEMS = {"source": ["y", "w"], "target": ["x", "v"]}


def create_oscillators(k=0, back=0):
    return md.SDE(OSCILLATORS, {"v": 1, "w": 1}, parameters={"k": k, "back": back})


def test_effects_of_linear_oscillators_use_closed_form():
    drift = [[0, 1, 0, 0], [-1, -0.5, 0.5, 0], [0, 0, 0, 1], [0, 0, -1, -0.5]]
    equivalent_models = create_oscillators(), md.LinearSDE(drift, [0, 1, 0, 1], ["x", "v", "y", "w"])
    assert_effects_agree(equivalent_models, md.transfer_entropy, **SUBSYSTEMS, method="auto")
    assert_effects_agree(equivalent_models, md.variance_effect, **PAIR, method="auto")


def test_too_large_error_reports_cell_count_for_nonlinear_oscillators():
    with pytest.raises(md.TooLarge, match=r"would need [\d,]+ cells"):
        md.transfer_entropy(create_oscillators(k=1), **SUBSYSTEMS, method="grid")
    with pytest.raises(md.TooLarge, match=r"would need [\d,]+ cells"):
        md.discretize(create_oscillators(k=1), step=0.5)


@pytest.mark.parametrize("back", [0, 0.2])
def test_transfer_entropy_rate_between_positions_is_infinite(back):
    with pytest.warns(md.Note, match=r"\(position, velocity\)"):
        assert md.transfer_entropy(create_oscillators(k=1, back=back), **PAIR, method="grid").value == math.inf


def test_transfer_entropy_rate_between_positions_is_undecided_in_equilibrium():
    with pytest.raises(md.Undefined, match="cannot be decided numerically"):
        md.transfer_entropy(create_oscillators(k=1, back=0.5), **PAIR, method="grid")


def test_causation_entropy_rate_to_position_matches_closed_form():
    model = md.SDE({"x": "v - x", "v": "-2*v + y", "y": "-y"}, {"v": 1, "y": 1})
    equivalent_models = model, md.LinearSDE([[-1, 1, 0], [0, -2, 1], [0, 0, -1]], [0, 1, 1], ["x", "v", "y"])
    assert_effects_agree(equivalent_models, md.causation_entropy, **PAIR, tolerance=1e-2)


def test_transfer_entropy_rate_is_infinite_if_noise_depends_on_source():
    with pytest.warns(md.Note, match="noise of 'x' depends on 'y'"):
        assert (
            md.transfer_entropy(md.SDE({"x": "-x", "y": "-y"}, {"x": "1 + y^2", "y": 1}), **PAIR, method="grid").value
            == math.inf
        )


def test_transfer_entropy_excludes_non_ancestors_from_grid():
    others = {f"z{k}": f"x^2 - z{k}" for k in range(5)}
    model = md.SDE({"x": "-x + y", "y": "-y", **others}, {"x": 0.5, "y": 0.5})
    assert md.transfer_entropy(model, **PAIR, method="grid").value == pytest.approx(5 / 24, rel=1e-4)


def test_effects_table_shares_grids_and_releases_them_with_model(monkeypatch):
    model, calls, coarsest = create_double_well_case().model, [], GridHierarchy._build_coarsest_level
    monkeypatch.setattr(GridHierarchy, "_build_coarsest_level", lambda self: calls.append(1) or coarsest(self))
    table = md.effects(model, ["transfer_entropy", "ay_polani_flow", "liang_kleeman_flow"], method="grid")
    assert len(table) == 6
    assert len(calls) == 1
    model_reference = weakref.ref(model)
    del model
    gc.collect()
    assert model_reference() is None


def test_cut_averages_right_hand_side():
    squared = md.cut(md.SDE({"x": "-x + y^2", "y": "-y"}, {"x": 1, "y": 1}), **PAIR)
    assert squared.compiled.evaluate_drift(np.array([[2.0], [7.0]]))[0] == pytest.approx(-1.5, abs=1e-6)
    assert md.transfer_entropy(squared, **PAIR, method="grid").value == 0
    shifted = md.cut(md.Map({"x": "x*y + a", "y": "m + 0.2*b"}, NORMALS, {"m": 0.5}), **PAIR)
    assert shifted.compiled.evaluate_update(np.array([[2.0], [7.0]]), np.ones((2, 1)))[0] == pytest.approx(2, abs=1e-6)
    with pytest.raises(md.InputError, match="built in 'm'"):
        shifted.with_parameters({"m": 0})
    assert "dx = -x dt" in repr(md.cut(create_one_way_case().model.with_equations({"x": "-x + y"}), **PAIR))


def test_variance_effect_of_quadratic_coupling_matches_closed_form():
    """y² has the variance 1/2 and decays at the rate 2, so it adds 1/2 / 3 to the variance 1/2."""
    model = md.SDE({"x": "-x + y^2", "y": "-y"}, {"x": 1, "y": 1})
    assert md.variance_effect(model, **PAIR, method="grid").value == pytest.approx(1 / 3, rel=1e-4)
