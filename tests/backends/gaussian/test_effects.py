import itertools
import math

import numpy as np
import pytest
from pytest import approx
from scipy import linalg, stats
from support.effects import INFORMATION_FUNCTIONS
from support.linear_systems import (
    Y_TO_X,
    compute_mutual_information,
    create_coupled_pair,
    create_oscillators,
    create_random_sde,
    create_random_var,
    discretize_on_lattice,
    list_past_nodes,
    rescale_model,
)

import markovdce as md

GROUPS = {"source": ["z", "y"], "target": ["x", "u"]}


def test_effects_match_smirnov_values():
    rotating, one_way = create_coupled_pair(-10, 10), create_coupled_pair(10)
    assert md.transfer_entropy(rotating, **Y_TO_X).value == approx(25, rel=1e-13)
    for zero in (md.liang_kleeman_flow(rotating, **Y_TO_X), md.variance_effect(rotating, **Y_TO_X)):
        assert abs(zero.value) <= zero.error < 1e-13
    assert md.variance_effect(one_way, **Y_TO_X).value == approx(50, rel=1e-13)
    assert md.transfer_entropy(one_way, **Y_TO_X).value == approx(650 / 51, rel=1e-13)  # 12.745
    assert md.ay_polani_flow(one_way, **Y_TO_X, base=2).value == approx(25 / math.log(2), rel=1e-13)


@pytest.mark.parametrize("seed", range(8))
def test_effects_match_smirnov_equations_13_to_15(seed):
    rng = np.random.default_rng(seed)
    (a_x, a_y, g_x, g_y), b_xy = np.exp(rng.uniform(-3, 3, 4)), rng.uniform(-5, 5)
    b_yx, m, ratio = rng.uniform(-3, 0.9) / b_xy, a_y / a_x, math.sqrt(g_x / a_x / (g_y / a_y))
    model = create_coupled_pair(b_xy * a_x * ratio, b_yx * a_y / ratio, a_x, a_y, (g_x, g_y))
    s_yx = (b_xy**2 + m * b_xy * b_yx) / ((1 + m) * (1 - b_xy * b_yx))
    s_xy = (b_yx**2 + b_xy * b_yx / m) / ((1 + 1 / m) * (1 - b_xy * b_yx))
    c = linalg.solve_continuous_lyapunov(model.drift, -model.noise)
    assert md.variance_effect(model, **Y_TO_X).value == approx(s_yx, rel=1e-11)
    assert md.liang_kleeman_flow(model, **Y_TO_X).value / a_x == approx(s_yx / (1 + s_yx), rel=1e-11)
    tau = a_x * b_xy**2 * (1 - c[0, 1] ** 2 / c[0, 0] / c[1, 1]) * (1 + s_xy) / 4
    assert md.transfer_entropy(model, **Y_TO_X).value == approx(tau, rel=1e-10)


@pytest.mark.parametrize("horizon", ["rate", 0.3])
def test_windowed_flow_limits_match_theorem_3(horizon):
    model = create_coupled_pair(2, -0.5, 1, 0.7)

    def compute_flow(initial, distinction):
        windows = {"initial_window": initial, "distinction_window": distinction}
        return md.windowed_flow(model, **Y_TO_X, **windows, horizon=horizon).value

    tau, flow_l = (f(model, **Y_TO_X, horizon=horizon).value for f in (md.transfer_entropy, md.liang_kleeman_flow))
    assert (compute_flow(0, math.inf), compute_flow(math.inf, 0)) == approx((tau, flow_l), rel=1e-12)
    assert (compute_flow(0, 50), compute_flow(50, 1e-3)) == approx((tau, flow_l), rel=1e-5)
    assert abs(compute_flow(2, 1) - flow_l) > 0.01


@pytest.mark.parametrize("windows", [(1, 2), (2, 1), (1, 1), (0, 1), (1, 0)])
def test_windowed_flow_rate_equals_short_horizon_limit(windows):
    options = dict(zip(["initial_window", "distinction_window"], windows, strict=True), **Y_TO_X)
    rate, short = (md.windowed_flow(create_coupled_pair(2, -0.5), **options, horizon=h).value for h in ("rate", 1e-6))
    assert short / 1e-6 == approx(rate, rel=1e-3)


def test_windowed_flow_matches_lattice_sum():
    model, cell = md.VAR([[0.5, 0.6], [0.2, 0.3]], [1, 1], ["x", "y"]), 0.1
    x, y = np.arange(-80, 81) * cell, np.arange(-20, 21) * 0.3
    joint = model.stationary().pdf(np.stack(np.meshgrid(x, y, indexing="ij"), axis=-1))
    joint /= joint.sum()
    transition, total = stats.norm.pdf(x - 0.5 * x[:, None, None] - 0.6 * y[:, None]), 0
    for centre, weights in zip(x, joint, strict=True):
        start, end = (abs(x - centre) < width for width in (0.75, 1.25))
        inside = joint[start] / joint[start].sum()
        intervened, free = (
            np.einsum("x,xyo->yo", inside.sum(axis=1), transition[start]),
            np.tensordot(inside, transition[start]),
        )
        before, after = (-(p * np.log(p))[..., end].sum(axis=-1) / p[..., end].sum(axis=-1) for p in (intervened, free))
        total += weights @ (after - before)
    flow = md.windowed_flow(model, **Y_TO_X, initial_window=0.75, distinction_window=1.25)
    assert flow.value == approx(total, rel=2e-3)


@pytest.mark.parametrize("horizon", [0.4, (0.2, 0.5, 1.5)])
def test_transfer_entropy_of_subsystems_matches_covariance_formula(horizon):
    model = create_random_sde(1)
    future = [(name, time) for time in np.atleast_1d(horizon) for name in "xu"]
    for function, options, conditioning in [
        (md.transfer_entropy, {}, "xu"),
        (md.transfer_entropy, {"given": "v"}, "xuv"),
        (md.causation_entropy, {}, "xuv"),
    ]:
        exact = compute_mutual_information(model, future, list_past_nodes("zy", 1), list_past_nodes(conditioning, 1))
        assert function(model, **GROUPS, horizon=horizon, **options).value == approx(exact, rel=1e-9)


@pytest.mark.parametrize("history", [1, 2, 5])
def test_transfer_entropy_with_history_matches_covariance_formula(history):
    model = create_random_var(2, "xyzu", order=3)
    exact = compute_mutual_information(
        model, [("x", 1), ("x", 3)], list_past_nodes("y", history), list_past_nodes("xz", history)
    )
    effect = md.transfer_entropy(model, **Y_TO_X, given="z", history=history, horizon=(1, 3))
    assert effect.value == approx(exact, rel=1e-9)


@pytest.mark.parametrize("function", INFORMATION_FUNCTIONS)
@pytest.mark.parametrize("stationary", [True, False])
def test_flow_rate_equals_derivative(function, stationary):
    initial = None if stationary else stats.multivariate_normal(np.arange(5.0), create_random_sde(9).noise)
    rate, long, short = (
        function(create_random_sde(3), **GROUPS, initial=initial, horizon=h) for h in ("rate", 2e-6, 1e-6)
    )
    assert rate.value == approx((4 * short.value - long.value) / 2e-6, rel=1e-6)
    assert rate.unit == "nats per unit time"


def test_flows_of_second_order_var_match_lattice_chain():
    model = md.VAR([[[0.3, 0.3], [0.2, 0.3]], [[0, -0.25], [0, 0.2]]], [1, 1], ["x", "y"])
    chain, cases = (
        discretize_on_lattice(model, 15, 5.2),
        [(Y_TO_X, 1), (Y_TO_X, (1, 2)), ({"source": "x", "target": "y"}, 2)],
    )
    for function, (pair_, horizon) in itertools.product(INFORMATION_FUNCTIONS, cases):
        exact = function(model, **pair_, horizon=horizon).value
        assert function(chain, **pair_, horizon=horizon).value == approx(exact, rel=3e-4)


@pytest.mark.parametrize("function", [*INFORMATION_FUNCTIONS, md.variance_effect, md.granger_causality])
@pytest.mark.parametrize("model", [create_random_sde(4), create_random_var(4, "xyzuv")], ids=["sde", "var"])
def test_effects_are_invariant_under_rescaling(function, model):
    original, scaled = (function(m, **GROUPS) for m in (model, rescale_model(model, [1e-9, 1e9, 1, 1e4, 1e-5])))
    assert abs(original.value - scaled.value) <= original.error + scaled.error < 1e-9 * abs(original.value)


@pytest.mark.parametrize("coupling", [1e-4, 1e-9, 1e-20])
def test_effects_keep_relative_accuracy_for_weak_coupling(coupling):
    model, square = create_coupled_pair(coupling), coupling**2
    assert md.transfer_entropy(model, **Y_TO_X).value / square == approx((4 + square) / (8 + 4 * square) / 2)
    assert md.variance_effect(model, **Y_TO_X).value / square == approx(1 / 2, rel=1e-12)
    assert md.liang_kleeman_flow(model, **Y_TO_X).value / square == approx(1 / (2 + square), rel=1e-12)
    assert md.granger_causality(model, **Y_TO_X).value / square == approx(1 / (1 + math.hypot(1, coupling)), rel=1e-12)


def test_effects_are_accurate_near_synchrony_and_for_stiff_systems():
    assert md.transfer_entropy(create_coupled_pair(1e6), **Y_TO_X).value == approx(
        1e12 * (4 + 1e12) / (8 + 4e12) / 2, rel=1e-11
    )
    for fast in (1e-10, 1e10):
        exact = 1 / fast / (1 + fast)  # Eq. 13
        assert md.variance_effect(create_coupled_pair(1, a_y=fast), **Y_TO_X).value == approx(exact, rel=1e-11, abs=0)


@pytest.mark.parametrize("function", INFORMATION_FUNCTIONS)
def test_flows_are_zero_without_coupling_and_at_extreme_horizons(function):
    for horizon in ("rate", 0.7, (0.5, 1)):
        assert (
            function(create_coupled_pair(3, noise=[[1, 0.5], [0.5, 2]]), source="x", target="y", horizon=horizon).value
            == 0
        )
    assert [function(create_coupled_pair(3, -1), **Y_TO_X, horizon=h).value for h in (0, math.inf, 1e9)] == [0, 0, 0]


def test_flows_between_oscillators_with_velocity_noise():
    model, subsystems = create_oscillators(), {"source": ["y", "w"], "target": ["x", "v"]}
    c = linalg.solve_continuous_lyapunov(model.drift, -model.noise)
    conditional_variance = c[2, 2] - c[2, :2] @ np.linalg.solve(c[:2, :2], c[:2, 2])
    assert md.transfer_entropy(model, **subsystems).value == approx(0.5**2 * conditional_variance / 2, rel=1e-12)
    assert md.ay_polani_flow(model, **subsystems).value == approx(0.5**2 * c[2, 2] / 2, rel=1e-12)
    with pytest.warns(md.Note, match="position, velocity"):
        assert md.transfer_entropy(model, **Y_TO_X).value == math.inf
    exact = compute_mutual_information(model, [("x", 0.5)], [("y", 0)], [("x", 0)])
    assert md.transfer_entropy(model, **Y_TO_X, horizon=0.5).value == approx(exact, rel=1e-9)
    # Given the velocity, the signal c y t²/2 competes with noise of variance t³/3.
    assert md.causation_entropy(model, **Y_TO_X).value == approx(3 / 8 * 0.5**2 / np.linalg.inv(c)[2, 2], rel=1e-12)
    assert md.transfer_entropy(create_oscillators(to_y=0), source=["x", "v"], target=["y", "w"]).value == 0


def test_effects_are_infinite_for_noise_free_copy():
    copy = md.VAR([[0, 1], [0, 0.5]], [0, 1], ["x", "y"])
    for function, sign in [(md.transfer_entropy, 1), (md.liang_kleeman_flow, -1), (md.variance_effect, 0)]:
        if sign:
            with pytest.warns(md.Note, match="infinite"):
                assert function(copy, **Y_TO_X).value == sign * math.inf
        else:
            assert function(copy, **Y_TO_X).value == math.inf
    exact = compute_mutual_information(copy, [("x", 2)], [("y", 0)], [("x", 0)])
    assert md.transfer_entropy(copy, **Y_TO_X, horizon=2).value == approx(exact, rel=1e-12)


def test_transfer_entropy_is_zero_if_target_determines_source():
    synchronized = md.LinearSDE([[-2, 1], [1, -2]], [[1, 1], [1, 1]], ["x", "y"])
    assert md.transfer_entropy(synchronized, **Y_TO_X).value == md.granger_causality(synchronized, **Y_TO_X).value == 0
    assert md.ay_polani_flow(synchronized, **Y_TO_X).value == approx(1 / 4)


def test_average_causal_effect_matches_matrix_exponential():
    model = create_random_sde(5)
    effect = md.average_causal_effect(model, **GROUPS, values=[(0, 1), {"y": 3, "z": -1}], horizon=0.7)
    assert effect.value == approx(linalg.expm(0.7 * model.drift)[[0, 3]] @ [0, 2, -1, 0, 0], rel=1e-11)
    assert md.average_causal_effect(create_coupled_pair(3), **Y_TO_X, values=(1, 3)).value == 6
    assert md.average_causal_effect(model, **Y_TO_X).value == approx(model.drift[0, 1])
    with pytest.raises(md.InputError, match="one source"):
        md.average_causal_effect(model, **GROUPS)


def test_variance_effect_of_subsystem_uses_determinant():
    model = create_random_var(6, "xyzuv")
    coupled, cut = (np.linalg.det(m.stationary().cov[np.ix_([0, 3], [0, 3])]) for m in (model, md.cut(model, **GROUPS)))
    assert md.variance_effect(model, **GROUPS).value == approx(coupled / cut - 1, rel=1e-10)


def test_effects_on_unstable_system_require_initial():
    unstable = create_coupled_pair(2, 1)
    with pytest.raises(md.Undefined, match=r"unstable.*'x', 'y'.*0\.414"):
        md.transfer_entropy(unstable, **Y_TO_X)
    start = stats.multivariate_normal([0, 0], [1, 3])
    assert md.transfer_entropy(unstable, **Y_TO_X, initial=start).value == approx(2**2 * 3 / 2)
    with pytest.raises(md.Undefined, match="floating point"):
        md.transfer_entropy(unstable, **Y_TO_X, initial=start, horizon=1e5)
    with pytest.raises(md.Undefined, match="Without the coupling"):
        md.variance_effect(create_coupled_pair(-4, 4, a_x=-0.5), **Y_TO_X)


def test_effects_table_matches_closed_forms():
    names = [
        "transfer_entropy",
        "ay_polani_flow",
        "liang_kleeman_flow",
        "variance_effect",
        "granger_causality",
    ]
    table = md.effects(create_coupled_pair(10), names).set_index(["source", "quantifier"]).value
    assert table["y"][names].tolist() == approx([650 / 51, 25, 50 / 51, 50, math.sqrt(101) - 1], rel=1e-12)
    assert not table["x"].any()


def test_sweep_matches_closed_form_and_gives_nan_if_unstable():
    table = md.sweep(create_coupled_pair, {"a_xy": [1, 10], "a_yx": [0, 0.5]}, ["variance_effect"])
    rows = table[table.source == "y"].set_index(["a_xy", "a_yx"]).value
    assert [rows[1, 0], rows[1, 0.5], rows[10, 0]] == approx([0.5, 1.5, 50], rel=1e-12)
    assert table[(table.a_xy == 10) & (table.a_yx == 0.5)].value.isna().all()  # unstable


def test_causation_entropy_is_accurate_for_many_badly_scaled_variables():
    names = ["x", "y", *"abcdefghijkl"]
    model = create_random_sde(0, names)
    precision = np.linalg.inv(linalg.solve_continuous_lyapunov(model.drift, -model.noise))
    exact = model.drift[0, 1] ** 2 / (2 * model.noise[0, 0] * precision[1, 1])
    result = md.causation_entropy(rescale_model(model, np.geomspace(1e-6, 1e6, len(names))), **Y_TO_X)
    assert result.value == approx(exact, rel=1e-10)


def test_effects_converts_granger_causality_to_base_and_rejects_initial():
    model, pair = md.VAR([[0.5, 0.4], [0, 0]], np.eye(2), ["x", "y"]), {"source": "y", "target": "x"}
    (row,) = md.effects(model, "granger_causality", base=2, **pair).itertuples()
    assert abs(row.value - math.log2(1.16)) <= row.error == md.granger_causality(model, **pair, base=2).error
    with pytest.raises(md.InputError, match="has no `initial`"):
        md.effects(model, "granger_causality", initial={"x": 0})


def test_closed_form_of_equations_is_within_error_of_exact_value():
    """The expected value solves the Lyapunov equation in rational arithmetic."""
    model = md.SDE({"x": "-x + 30*y", "y": "-30*x - y"}, {"x": 1, "y": 2})
    effect = md.liang_kleeman_flow(model, source="y", target="x")
    assert abs(effect.value - 2700 / 4502) <= effect.error < 1e-14
