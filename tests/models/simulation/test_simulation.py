import math

import numpy as np
import pytest
from pytest import approx
from scipy import linalg, stats

import markovdce as md

PATH_COUNT = 3000


def assert_mean(samples, expected):
    """Assert that the sample mean is within 4 standard errors of `expected`."""
    assert abs(np.mean(samples) - expected) < 4 * np.std(samples) / math.sqrt(len(samples))


def simulate_final_states(model, time):
    return model.simulate([time], repetitions=PATH_COUNT)


def test_simulate_ode_conserves_invariant():
    model = md.ODE({"a": "a - a*b", "b": "a*b - b"}, start={"a": 8, "b": 0.01})
    path = model.simulate(np.linspace(0, 60, 200))
    assert np.ptp(path.a - np.log(path.a) + path.b - np.log(path.b)) < 1e-6
    assert list(path) == ["repetition", "time", "a", "b"]


def test_simulate_ode_handles_stiffness_and_small_units():
    model = md.ODE({"x": "-1e7*(x - y)", "y": "-y"}, start={"x": 0, "y": 1e-15})
    expected = linalg.expm(np.array([[-1e7, 1e7], [0, -1]]) * 3) @ [0, 1]
    assert model.simulate([3])[["x", "y"]].to_numpy()[0] * 1e15 == approx(expected, rel=1e-7)


def test_simulate_ode_resolves_short_pulse():
    model = md.ODE({"x": "1000*(mod(t, 24) < 0.001)"}, start={"x": 0})
    assert model.simulate([100])["x"][0] == approx(5, rel=1e-7)


def test_simulate_ode_applies_bounds_and_period():
    model = md.ODE({"x": "cos(t)", "p": 1}, start={"x": 0, "p": 0}, bounds={"x": (None, 0.5)}, periodic={"p": (0, 2)})
    assert model.simulate([math.pi])[["x", "p"]].to_numpy()[0] == approx([-0.5, math.pi - 2], abs=1e-7)


def test_simulate_sde_with_correlated_noise_matches_covariance():
    model = md.SDE({"x": "-x + y", "y": "-2*y"}, {"x": 1, "y": 2}, correlation={("x", "y"): -0.6})
    expected, samples = (
        md.LinearSDE([[-1, 1], [0, -2]], [[1, -1.2], [-1.2, 4]]).propagate({"x": 0, "y": 0}, 1),
        simulate_final_states(model, 1),
    )
    for (i, j), product in {(0, 0): samples.x**2, (0, 1): samples.x * samples.y, (1, 1): samples.y**2}.items():
        assert_mean(product, expected.cov[i, j])


def test_simulate_sde_uses_ito_interpretation():
    samples = simulate_final_states(md.SDE({"x": "0.2*x"}, {"x": "0.8*x"}, start={"x": 1}), 1).x
    assert_mean(samples, math.exp(0.2))
    assert_mean(np.log(samples), 0.2 - 0.32)


def test_simulate_sde_with_square_root_noise_stays_nonnegative():
    samples = simulate_final_states(md.SDE({"x": "0.3 - x"}, {"x": "sqrt(x)"}, start={"x": 0.3}), 1).x
    assert samples.min() >= 0
    assert_mean(samples, 0.3)
    assert_mean((samples - 0.3) ** 2, 0.15 * (1 - math.exp(-2)))


def test_simulate_sde_reflects_at_boundary():
    samples = simulate_final_states(
        md.SDE({"x": -1}, {"x": 1}, start={"x": stats.expon(scale=0.5)}, bounds={"x": (0, None)}), 0.5
    ).x
    assert samples.min() >= 0
    assert_mean(samples, 0.5)


def test_simulate_sde_wraps_periodic_variable():
    samples = simulate_final_states(md.SDE({"p": 3}, {"p": 1}, periodic={"p": (-math.pi, math.pi)}), 1).p
    assert samples.abs().max() <= math.pi
    assert_mean(np.cos(samples), math.cos(3) * math.exp(-0.5))


def test_simulate_double_well_matches_stationary_moment():
    path = md.SDE({"x": "x - x^3"}, {"x": 1}).simulate(np.arange(1, 801) * 2.0).x
    x = np.linspace(-4, 4, 401)
    assert_mean(path**2, np.average(x**2, weights=np.exp(x**2 - x**4 / 2)))


def test_simulate_map_updates_simultaneously():
    path = md.Map({"a": "b", "b": "a + b", "c": "t"}, start={"a": 0, "b": 1}).simulate(7)
    assert (path.a.tolist(), path.c.tolist()[-1], path.time.tolist()) == (
        [0, 1, 1, 2, 3, 5, 8],
        5,
        list(range(7)),
    )


@pytest.mark.parametrize("noise", [stats.poisson(2), stats.gamma(2), stats.uniform(1, 2)])
def test_simulate_map_shares_samples_of_any_noise(noise):
    samples = simulate_final_states(md.Map({"x": "0.5*x + xi", "y": "0.5*y + xi"}, {"xi": noise}), 2)
    assert (samples.x == samples.y).all()
    assert_mean(samples.x, 3)
    assert_mean((samples.x - 3) ** 2, 1.25 * noise.var())


def test_simulate_samples_start_and_measurement_noise():
    model = md.ODE({"x": "-x", "y": 0}, start={"x": stats.norm(3, 1), "y": 1})
    path = model.simulate([0, 1], measurement_noise={"y": 0.5}, repetitions=200)
    assert path.x[1::2].to_numpy() == approx(path.x[::2] / math.e, rel=1e-8)
    assert_mean((path.x[::2] - 3) ** 2, 1)
    assert_mean((path.y - 1) ** 2, 0.25)


def test_simulate_is_reproducible_with_seed():
    model = md.SDE({"x": "-x"}, {"x": 1})
    first, repeated, other = (model.simulate([1, 2], seed=seed) for seed in (1, 1, 2))
    assert first.equals(repeated) and not first.equals(other)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (md.ODE({"x": "log(x)"}, start={"x": -1}), "drift of 'x' is NaN at time 0"),
        (md.ODE({"x": "sqrt(1 - t)"}, start={"x": 0}), "drift of 'x' is NaN at time 1"),
        (md.SDE({"x": "sqrt(x) - 5"}, {"x": 1}, start={"x": 1}), "drift of 'x' is NaN"),
        (md.SDE({"x": "-5"}, {"x": "log(x)"}, start={"x": 2}), "diffusion of 'x' is NaN"),
        (md.Map({"x": "log(x)"}, start={"x": 2}), "update of 'x' is NaN"),
        (md.ODE({"x": "x^2"}, start={"x": 1}), "'x'.*diverges"),
        (md.SDE({"x": "x^3"}, {"x": 1}, start={"x": 2}), "'x'.*diverges"),
        (md.ODE({"x": "-x"}), "no start for 'x'"),
    ],
)
def test_simulate_reports_location_of_failure(model, message):
    with pytest.raises(md.Error, match=message):
        model.simulate([0, 10])


@pytest.mark.parametrize("times", [[], [2, 1], [-1, 0], [0, math.nan], "long", 10])
def test_simulate_rejects_invalid_times(times):
    with pytest.raises(md.InputError, match="times"):
        md.SDE({"x": "-x"}, {"x": 1}).simulate(times)


def test_simulate_rejects_too_many_rows():
    with pytest.raises(md.TooLarge):
        md.Map({"x": "x"}).simulate(10**13)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"diffusion": {"z": 1}}, "Unknown variable 'z' in `diffusion`"),
        ({"parameters": {"x": 1}}, "both a variable and a parameter"),
        ({"parameters": {"k": math.nan}}, "parameter 'k'"),
        ({"correlation": [[1, 2], [2, 1]]}, "from -1 to 1"),
        ({"bounds": {"x": (1, 0)}}, "low < high"),
        ({"periodic": {"x": (0, math.inf)}}, "periodic"),
        ({"bounds": {"x": (0, 1)}, "start": {"x": 2}}, "start of 'x' must be .* got 2"),
        ({"start": {"x": stats.norm(scale=-1)}}, "not valid"),
    ],
)
def test_sde_rejects_invalid_arguments(options, message):
    with pytest.raises(md.InputError, match=message):
        md.SDE(**{"drift": {"x": "-x", "y": "-y"}, "diffusion": {"x": 1}} | options)


@pytest.mark.parametrize("step_limit", [10, 10**6])
def test_simulate_ode_resumes_after_step_limit(monkeypatch, step_limit):
    for name in ("_MIN_STEP_LIMIT", "_MAX_STEP_LIMIT"):
        monkeypatch.setattr(f"markovdce._models.simulation.ode_solver.{name}", step_limit)
    path = md.ODE({"x": "v", "v": "-x"}, start={"x": 0, "v": 1}).simulate(np.arange(20))
    assert path["x"].to_numpy() == pytest.approx(np.sin(np.arange(20)), abs=1e-8)


def test_simulate_sde_with_initially_zero_drift():
    path = md.SDE({"x": "y^2", "y": "1", "z": "-z"}, {"z": 1}).simulate([1])
    assert path["x"].item() == pytest.approx(1 / 3)


def test_simulate_sde_with_repeatedly_vanishing_drift():
    """Y is Brownian, so the mean of the integral of y⁴ is t³."""
    samples = md.SDE({"x": "y^4", "y": 0}, {"y": 1}).simulate([1], repetitions=400)["x"]
    assert samples.mean() == pytest.approx(1, abs=4 * samples.std() / 20)
