import math

import numpy as np
import pytest
from pytest import approx
from scipy import integrate
from support.linear_systems import (
    Y_TO_X,
    compute_mutual_information,
    convert_to_var,
    create_coupled_pair,
    create_oscillators,
    create_random_sde,
    create_random_var,
    list_past_nodes,
)
from support.systems import make_binary_chain

import markovdce as md


def test_granger_causality_matches_known_rates():
    assert md.granger_causality(create_coupled_pair(1), **Y_TO_X).value == approx(math.sqrt(2) - 1, rel=1e-13)
    correlated = create_coupled_pair(2, -0.5, 1, 0.7, [[1, 0.4], [0.4, 2]])
    assert md.granger_causality(correlated, **Y_TO_X).value == approx(1.6, rel=1e-13)
    assert md.granger_causality(create_coupled_pair(1), source="x", target="y").value == 0
    rates = [
        md.granger_causality(convert_to_var(create_coupled_pair(1), h), **Y_TO_X).value / h for h in (1, 0.1, 0.01)
    ]
    assert rates == approx([0.103843, 0.366210, 0.409233], abs=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_granger_causality_matches_scalar_formula(seed):
    model = create_random_sde(seed, "xy")
    (_, a), (_, d), s = *model.drift, model.noise
    b = d - a * s[0, 1] / s[0, 0]
    exact = b + math.sqrt(b**2 + a**2 * np.linalg.det(s) / s[0, 0] ** 2)
    assert md.granger_causality(model, **Y_TO_X).value == approx(exact, rel=1e-9)


@pytest.mark.parametrize(("target", "given", "horizon"), [("x", "", 1), ("x", "z", 1), ("xz", "", 1), ("x", "zu", 2)])
def test_granger_causality_is_twice_transfer_entropy_with_long_history(target, given, horizon):
    model = create_random_var(1, "xyzu")
    exact = compute_mutual_information(
        model, [(name, horizon) for name in target], list_past_nodes("y", 60), list_past_nodes(target + given, 60)
    )
    effect = md.granger_causality(model, source="y", target=list(target), given=list(given), horizon=horizon)
    assert effect.value == approx(2 * exact, rel=1e-6)


def test_granger_causality_given_mediator_is_zero():
    relay = md.VAR([[0.5, 0, 0.8], [0, 0.5, 0], [0, 0.8, 0.5]], 1, ["x", "y", "z"])
    assert md.granger_causality(relay, **Y_TO_X).value > 0.1
    assert md.granger_causality(relay, **Y_TO_X, given="z").value == 0


def test_granger_causality_ignores_delayed_copy_of_target():
    echo = md.VAR([[0.5, 0.7, 0], [0.2, 0.3, 0], [1, 0, 0]], [1, 1, 0], ["x", "y", "echo"])
    expected = md.granger_causality(md.VAR([[0.5, 0.7], [0.2, 0.3]], 1, ["x", "y"]), **Y_TO_X).value
    assert md.granger_causality(echo, **Y_TO_X, given="echo").value == approx(expected, rel=1e-12)
    assert md.granger_causality(echo, source="echo", target="x").value == 0


@pytest.mark.parametrize(
    ("model", "source", "target", "given"),
    [
        (create_random_sde(2), "yz", "xu", ""),
        (create_random_sde(2), "y", "x", "v"),
        (create_oscillators(), "yw", "xv", ""),
        (create_oscillators(), "y", "x", ""),
        (create_oscillators(), "y", "x", "v"),
        (create_coupled_pair(-2, 4, 3, -1, (1, 0)), "y", "x", ""),
    ],
)
def test_granger_causality_rate_equals_short_sampling_limit(model, source, target, given):
    names = {"source": list(source), "target": list(target), "given": list(given)}
    long, short = (md.granger_causality(convert_to_var(model, h), **names).value / h for h in (2e-3, 1e-3))
    assert md.granger_causality(model, **names).value == approx(2 * short - long, rel=3e-4)


def test_granger_causality_from_velocity_to_position_is_infinite():
    with pytest.warns(md.Note, match="infinite"):
        assert md.granger_causality(create_oscillators(), source="v", target="x").value == math.inf
    assert md.granger_causality(create_oscillators(), source="x", target="v").value == approx(0, abs=1e-13)


@pytest.mark.parametrize(
    "model",
    [
        create_coupled_pair(2, -0.5, 1, 0.7, [[1, 0.4], [0.4, 2]]),
        md.VAR([[0.5, 0.6], [-0.2, 0.3]], [[1, 0.3], [0.3, 2]]),
    ],
)
def test_granger_causality_equals_integral_of_geweke_spectrum(model):
    def compute_geweke_spectrum(frequency):
        return math.log1p(md.spectral_effect(model, **Y_TO_X, frequencies=frequency, variation="noise").iloc[0])

    total = integrate.quad(compute_geweke_spectrum, 0, math.inf if model.continuous else math.pi)[0] / math.pi
    assert md.granger_causality(model, **Y_TO_X).value == approx(total, rel=1e-8)


def test_granger_causality_rejects_nonlinear_systems():
    for system in (make_binary_chain(0.5, 0.5), create_coupled_pair(1).with_equations({"x": "y - x^3"})):
        with pytest.raises(md.Undefined, match=r"transfer_entropy.*granger_map"):
            md.granger_causality(system, **Y_TO_X)
    with pytest.raises(md.InputError, match="both"):
        md.granger_causality(create_coupled_pair(1), **Y_TO_X, given="y")
