"""Relative accuracy of small variables, and switches and pulses in time, against closed forms."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import linalg, special, stats

import markovdce as md

DUTY_CYCLE = math.acos(0.99) / math.pi  # of sin(2πt) > 0.99


def solve_final_value(drift, start, end, **options):
    return md.ODE(drift, start=start).simulate([end], **options)[next(iter(drift))].item()


def relative(expected, tolerance=1e-6):
    return approx(expected, rel=tolerance, abs=0)


@pytest.mark.parametrize(
    ("forcing", "end", "integral"),
    [
        ("max(0, sin(2*pi*t))", 1000, 1000 / math.pi),
        ("sin(2*pi*t) > 0.99", 3650, 3650 * DUTY_CYCLE),
        ("abs(t - 777.7) < 1e-4", 1e4, 2e-4),
        ("t - 24*floor(t/24) < 0.01", 100, 0.05),
        ("exp(-((t - 503.3)/1e-5)^2)", 1000, 1e-5 * math.sqrt(math.pi)),
        ("1/(1 + ((t - 20)/1e-7)^4)", 100, 1e-7 * math.pi / math.sqrt(2)),
        ("tanh(1e4*(t - 50)) - tanh(1e4*(t - 50.01))", 100, 0.02),
        ("t^0.3 + 1e9*exp(-pi*((t - 1e-7)/1e-9)^2)", 10, 10**1.3 / 1.3 + 1),
        ("1e12*exp(-1e12*t)", 1000, 1),
        ("sin(t)^1000", 20 * math.pi, 20 * special.beta(500.5, 0.5)),
        ("(abs(t - 5) + t - 5)^2", 8, 36),
        ("where(t < pi/1e4, sin(1e4*t), 0) + (t < pi/1e5)*sin(1e5*t)", 1e4, 2.2e-4),  # fast only while in use
        ("where(max(0, 1e-3 - abs(t - 7)), 1, 0)", 100, 2e-3),
        (lambda t: 1.0 * (abs(t - 33.3) < 1e-6), 1000, 2e-6),
        (lambda t: 1.0 * (np.sin(2 * np.pi * np.asarray(t)) > 0.99), 20, 20 * DUTY_CYCLE),  # opaque to tracing
    ],
)
def test_simulate_ode_integrates_forcing(forcing, end, integral):
    assert solve_final_value({"x": forcing}, {"x": 0}, end) == relative(integral)


@pytest.mark.parametrize("seed", range(8))
def test_simulate_ode_integrates_random_pulses(seed):
    rng = np.random.default_rng(seed)
    centers, widths = rng.uniform(10, 990, 3).tolist(), (10 ** rng.uniform(-4, 0, 3)).tolist()
    shapes = ["(abs({0}) < 0.5)", "max(0, 1 - abs({0}))", "exp(-pi*({0})^2)"]  # each has the integral 1
    pulses = [f"{s.format(f'(t - {c})/{w}')}/{w}" for s, c, w in zip(shapes, centers, widths, strict=True)]
    assert solve_final_value({"x": f"x*({' + '.join(pulses)})"}, {"x": 1e-20}, 1000) == relative(1e-20 * math.exp(3))


@pytest.mark.parametrize(
    ("drift", "start", "integral"),
    [
        ({"x": "sin(2*pi*c) > 0.99", "c": 1}, {"c": 0}, 100 * DUTY_CYCLE),
        ({"x": "abs(y - 50) < 0.001", "y": "exp(1e-12*y)"}, {"y": 0}, 0.002),
        ({"x": "exp(-((y - 30)/0.01)^2)", "y": "1 + y/100"}, {"y": 0}, 0.01 * math.sqrt(math.pi) / 1.3),
        ({"x": "erf(1e3*(y - 70)) - erf(1e3*(y - 70.01))", "y": "exp(1e-12*y)"}, {"x": 1, "y": 0}, 1.02),
        ({"x": "abs(t - y) < 0.001", "y": "30 - y"}, {"y": 31}, 0.002),
        ({"x": lambda t, y: np.asarray(y) * (abs(t - 33.3) < 0.002), "y": "1 - y"}, {"y": 0}, 0.004),
    ],
)
def test_simulate_ode_finds_pulses_that_depend_on_state(drift, start, integral):
    assert solve_final_value(drift, {"x": 0, **start}, 100) == relative(integral)


def test_simulate_ode_finds_brief_crossings_of_threshold():
    """The duration of a crossing is 5,000 times as sensitive as the amplitude, so the tolerance is tight."""
    drift, start = {"x": "y > 0.9999", "y": "v", "v": "-y"}, {"x": 0, "y": 0, "v": 1}
    assert solve_final_value(drift, start, 10 * math.pi, tolerance=1e-12) == relative(10 * math.acos(0.9999))


def test_simulate_ode_finds_pulse_at_random_time():
    model = md.ODE({"x": "1e4*(abs(t - y) < 5e-5)", "y": 0}, start={"x": 0, "y": stats.uniform(1, 98)})
    assert model.simulate([100], repetitions=3)["x"].tolist() == relative([1, 1, 1])


@pytest.mark.parametrize(
    ("forcing", "integral"),
    [
        ("sin(0.2*pi*t) > 0.999", 1000 * math.acos(0.999) / math.pi),
        ("exp(-((t - 503.3)/1e-3)^2)", 1e-3 * math.sqrt(math.pi)),
        ("tanh(1e4*(t - 50)) - tanh(1e4*(t - 50.01))", 0.02),
        (lambda t, y: (abs(t - 333.3) < 0.02) + 0 * np.asarray(y), 0.04),
    ],
)
def test_simulate_sde_integrates_forcing(forcing, integral):
    assert md.SDE({"x": forcing, "y": 0}, {"y": 1}).simulate([1000])["x"].item() == relative(integral, 1e-3)


def test_simulate_sde_integrates_pulses_of_noise():
    model = md.SDE({"x": 0}, {"x": "100*(abs(mod(t, 1) - 0.37) < 5e-5)"})
    increments = model.simulate(np.arange(201))["x"].diff()
    assert increments.var() == approx(1, abs=4 * math.sqrt(2 / 200))


def test_simulate_sde_stays_stable_after_switch_to_fast_dynamics():
    model = md.SDE({"x": "-1000*x*(t > 50 and t < 50.002)", "y": 0}, {"y": 1}, start={"x": 1})
    assert model.simulate([100])["x"].item() == relative(math.exp(-2), 1e-3)


def test_simulate_network_integrates_pulses():
    network = md.ReactionNetwork({"dose": "-> A ; sin(2*pi*t) > 0.99"})
    assert network.simulate([200], tolerance=1e-11)["A"].item() == relative(200 * DUTY_CYCLE)


def test_simulate_rejects_too_many_switches(monkeypatch):
    monkeypatch.setattr("markovdce._symbolic.forcing._MAX_CELL_COUNT", 2**12)
    model = md.ODE({"x": "sin(1e9*t) > 0"}, start={"x": 0})
    with pytest.raises(md.TooLarge, match=r"switches or oscillates too often.*Shorten `times`"):
        model.simulate([10])
    assert model.simulate([2e-8 * math.pi])["x"].item() == relative(1e-8 * math.pi)
    assert solve_final_value({"x": "abs(t - 5) > t - 5"}, {"x": 0}, 10) == relative(5)  # an identity after t = 5


@pytest.mark.parametrize("delay", [60, 250])
def test_simulate_ode_regrows_from_tiny_values(delay):
    minimum = np.array([delay + 1, 1]) * math.exp(-delay)
    expected = linalg.expm(np.array([[-1, 1], [4, -1]]) * delay) @ minimum
    drift = {"V": "I - V", "I": f"where(t < {delay}, 0, 4)*V - I"}
    assert solve_final_value(drift, {"V": 1, "I": 1}, 2 * delay) == relative(expected[0])


@pytest.mark.parametrize("rate", ["where(t < 800, -1, 1)", "(t - 800)/400", "where(t < 800, -20, 20)"])
def test_simulate_ode_rejects_growth_after_underflow(rate):
    with pytest.raises(md.NotConverged, match="'x' falls below 1e-280"):
        solve_final_value({"x": f"{rate}*x"}, {"x": 1}, 1600)
    assert solve_final_value({"log_x": rate}, {"log_x": 0}, 1600) == approx(0, abs=1e-5)


def test_simulate_ode_accepts_inflow_after_underflow():
    assert solve_final_value({"x": "where(t < 800, -x, 0.25 + x - 3*x^2)"}, {"x": 1}, 1e5) == relative(0.5)


@pytest.mark.parametrize("seed", range(5))
def test_simulate_network_has_relative_accuracy_in_cascade(seed):
    """In a cascade with equal rates, the amounts are Poisson probabilities."""
    rng = np.random.default_rng(seed)
    rate, amount = (10 ** rng.uniform(-6, 6, 2)).tolist()
    reactions = {f"r{k}": f"X{k} -> X{k + 1} @ {rate}" for k in range(12)}
    times = np.array([0.05, 1, 30, 200])
    table = md.ReactionNetwork(reactions, start={"X0": amount}).simulate(times / rate)
    expected = amount * stats.poisson.pmf(np.arange(12), times[:, None])
    assert table[[f"X{k}" for k in range(12)]].to_numpy() == relative(expected)


@pytest.mark.parametrize(
    ("drift", "start", "end", "expected"),
    [
        ({"x": "1e-30 + 1e4*x*(t < 0.01)"}, {"x": 0}, 1e4, 1e-34 * math.exp(100)),
        ({"z": "x", "x": "y > 2", "y": "y"}, {"z": 0, "x": 0, "y": 1}, 5, (5 - math.log(2)) ** 2 / 2),
        ({"z": "x^4/(x^4 + y^4)", "x": "-x", "y": "-y"}, {"z": 0, "x": 1, "y": 1}, 150, 75),
        # The drift of v consists of rounding errors in the end, which must not affect the accuracy of z.
        ({"z": "-z", "x": "v", "v": "1 - x - v"}, {"z": 1, "x": 0, "v": 0}, 200, math.exp(-200)),
        ({"z": "-z", "x": lambda x, z: 1 - np.exp(-z) - 2 * x}, {"z": 1, "x": 0}, 100, math.exp(-100)),
    ],
)
def test_simulate_ode_handles_onsets_and_rounding_errors(drift, start, end, expected):
    assert solve_final_value(drift, start, end) == relative(expected)


def test_simulate_large_stiff_network_matches_matrix_exponential():
    rates = np.geomspace(0.1, 1e4, 40)
    reactions = {f"r{k}": f"X{k} -> X{(k + 1) % 40} @ {rate}" for k, rate in enumerate(rates)}
    table = md.ReactionNetwork(reactions, start={"X0": 1}).simulate([3])
    expected = linalg.expm(3 * (np.roll(np.diag(rates), 1, axis=0) - np.diag(rates)))[:, 0]
    assert table[[f"X{k}" for k in range(40)]].to_numpy()[0] == relative(expected)


def test_simulate_ode_error_follows_tolerance():
    for tolerance in (1e-4, 1e-8, 1e-12):
        error = abs(solve_final_value({"x": "-x^2"}, {"x": 1}, 9, tolerance=tolerance) / 0.1 - 1)
        assert tolerance / 100 < error < 100 * tolerance


@pytest.mark.parametrize("tolerance", [0, -1, 1e-16, 1, math.nan, "tight"])
def test_simulate_rejects_invalid_tolerance(tolerance):
    with pytest.raises(md.InputError, match="`tolerance` must be a number"):
        solve_final_value({"x": "-x"}, {"x": 1}, 1, tolerance=tolerance)


def test_simulate_sde_rejects_tolerance():
    with pytest.raises(md.InputError, match="only to equations without noise"):
        md.SDE({"x": "-x"}, {"x": 1}).simulate([1], tolerance=1e-6)
