import math
import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import linalg, stats
from support.linear_systems import (
    Y_TO_X,
    compute_covariance,
    convert_to_var,
    create_coupled_pair,
    create_oscillators,
    create_random_sde,
    create_random_var,
    list_past_nodes,
)

import markovdce as md


@pytest.mark.parametrize(
    "model", [create_random_sde(0), create_random_var(0), create_oscillators()], ids=["sde", "var", "singular"]
)
def test_stationary_matches_reference_and_is_invariant(model):
    distribution = model.stationary()
    assert distribution.cov == approx(
        compute_covariance(model, list_past_nodes(model.variables, 1)), rel=1e-10, abs=1e-13
    )
    assert model.propagate(distribution, 3).cov == approx(distribution.cov, rel=1e-11, abs=1e-13)


def test_propagate_matches_sampled_system():
    model, start = create_random_sde(1), stats.multivariate_normal(np.arange(5.0), create_random_sde(2).noise)
    step, distribution = convert_to_var(model, 0.8), model.propagate(start, 0.8)
    propagator = step.coefficients[0]
    assert distribution.mean == approx(propagator @ start.mean, rel=1e-11)
    assert distribution.cov == approx(propagator @ start.cov @ propagator.T + step.noise, rel=1e-10)
    assert step.propagate(start, 5).cov == approx(model.propagate(start, 4).cov, rel=1e-9)
    assert model.propagate(start, math.inf).cov == approx(model.stationary().cov)


def test_propagate_from_mapping_sets_without_conditioning():
    distribution = create_coupled_pair(10).propagate({"y": stats.norm(2, 3)}, 0)
    assert (distribution.mean, distribution.cov) == (approx([0, 2]), approx(np.diag([25.5, 9])))
    model = md.VAR([[[0.5]], [[0.25]]], 1, ["x"], intercept=[1])
    assert model.propagate({"x": 2, ("x", -1): 8}, 1).mean == approx([4])


def test_stationary_has_density_across_scales():
    distribution = md.LinearSDE(-np.eye(2) / 2, [1e-12, 1e12], ["x", "y"]).stationary()
    assert distribution.logpdf([1e-6, 0]) == approx(-math.log(2 * math.pi) - 0.5)


def test_interventions_match_analytical_moments():
    model = create_coupled_pair(2, -1)
    intervened = model.do({"y": 3})
    assert (intervened.stationary().mean, intervened.stationary().cov) == (approx([6, 3]), approx(np.diag([0.5, 0])))
    assert intervened.propagate({"x": 0, "y": -5}, 1).mean == approx([6 * (1 - math.exp(-1)), 3])
    assert list(md.causal_graph(intervened).edges) == [("y", "x")]
    assert np.allclose(intervened.simulate([0, 1, 2])["y"], 3)
    pulled = model.pull({"x": 3}, strength=10)
    assert pulled.stationary().mean == approx(np.linalg.solve([[11, -2], [1, 1]], [30, 0]))
    cut = md.cut(pulled, **Y_TO_X)
    assert cut.drift[0, 1] == 0 and cut.stationary().mean == approx(pulled.stationary().mean)
    randomized = md.VAR([[0, 2], [1, 0]], 1, ["x", "y"]).do({"y": stats.norm(1, 3)}).stationary()
    assert (randomized.mean, randomized.cov) == (approx([2, 1]), approx(np.diag([37, 9])))
    assert isinstance(model.do({"y": "sin(t)"}), md.SDE) and isinstance(model.with_equations({"x": "-x^3"}), md.SDE)
    assert model.drift.tolist() == [[-1, 2], [-1, -1]]


def test_to_equations_is_equivalent():
    model, points = create_random_sde(3).pull({"y": 2}), np.random.default_rng(0).normal(size=(5, 4))
    equations = model.to_equations()
    assert equations.compiled.evaluate_drift(points) == approx(model.drift @ points + model.intercept[:, None])
    assert equations.compiled.evaluate_noise_covariance(points)[:, :, 0] == approx(model.noise)
    var = create_random_var(3, "xy")
    paths = var.to_equations().simulate([60], repetitions=20_000)
    assert paths[["x", "y"]].cov().to_numpy() == approx(var.stationary().cov, abs=0.05 * var.stationary().cov.max())


def test_simulate_is_exact_at_irregular_times():
    model, times = create_oscillators(), [0, 0.3, 5.0]
    data = model.simulate(times, repetitions=40_000, seed=1)
    assert list(data) == ["repetition", "time", *model.variables]
    expected = compute_covariance(model, [(name, time) for time in times for name in model.variables])
    actual = np.cov(data[list(model.variables)].to_numpy().reshape(40_000, -1).T)
    assert abs((actual - expected) / np.sqrt(np.outer(np.diag(expected), np.diag(expected)))).max() < 0.025
    assert data.equals(model.simulate(times, repetitions=40_000, seed=1))


def test_simulate_uses_start_and_measurement_noise():
    noise_free = create_coupled_pair(-10, 10, noise=0).with_start({"x": 1, "y": 0})
    times = np.linspace(0, 2, 201)
    expected = np.array([linalg.expm(noise_free.drift * time)[0, 0] for time in times])
    data = noise_free.simulate(times, measurement_noise={"y": 0.5})
    assert data["x"].to_numpy() == approx(expected, abs=1e-12)
    assert (data["y"] - noise_free.simulate(times)["y"]).std() == approx(0.5, rel=0.15)
    with pytest.raises(md.Error, match="unstable"):
        md.VAR([[2]], 1, ["x"]).simulate(2000)


def test_repr_and_pickle_round_trip():
    for model in (create_coupled_pair(2).do({"y": 1}), create_random_var(0, "xy")):
        restored = eval(repr(model), {"LinearSDE": md.LinearSDE, "VAR": md.VAR})
        assert restored.stationary().cov == approx(model.stationary().cov, rel=1e-4)
        assert pickle.loads(pickle.dumps(model)).stationary().mean == approx(model.stationary().mean)
    assert "order 3 in 8 variables" in repr(create_random_var(0, "abcdefgh", 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 2]], 1, ["x"]), "square"),
        (([[1, 2], [3]], 1, ["x", "y"]), "equal length"),
        (([[math.nan]], 1, ["x"]), r"\[0, 0\] is nan"),
        (([[1j]], 1, ["x"]), "real numbers"),
        ((-np.eye(2), np.eye(3), ["x", "y"]), "2 × 2"),
        ((-np.eye(2), [1, -1], ["x", "y"]), "'y' the variance -1"),
        ((-np.eye(2), [[1, 0], [0.5, 1]], ["x", "y"]), "not symmetric"),
        ((-np.eye(2), [[1, 2], [2, 1]], ["x", "y"]), "correlation"),
        ((-np.eye(3), 1.9 * np.eye(3) - 0.9, ["x", "y", "z"]), "eigenvalue"),
        ((-np.eye(2), 1, ["x"]), "2 rows"),
        ((-np.eye(2), 1, ["x", "x"]), "twice"),
        ((-np.eye(2), 1, [1, 2]), "names"),
    ],
)
@pytest.mark.parametrize("kind", ["LinearSDE", "VAR"])
def test_constructor_rejects_invalid_input(kind, arguments, message):
    with pytest.raises(md.InputError, match=message):
        getattr(md, kind)(*arguments)


@pytest.mark.parametrize(
    "start", ["uniform", {"q": 1}, {"x": "a"}, {"x": stats.uniform()}, stats.multivariate_normal([0])]
)
def test_propagate_rejects_invalid_start(start):
    with pytest.raises(md.InputError):
        create_coupled_pair(1).propagate(start, 1)


@pytest.mark.parametrize(
    "model", [create_coupled_pair(1, 1), md.VAR([[[2]], [[-1]]], 1, ["x"]), create_coupled_pair(-1, 1, 0, 0)]
)
def test_stationary_rejects_marginally_stable_system(model):
    with pytest.raises(md.Undefined, match="unstable"):
        model.stationary()
