"""Linear equations have the same effects in closed form as on a grid."""

import math

import pytest
from pytest import approx
from scipy import stats

import markovdce as md

DRIFT = {"x": "y - x", "y": "-2*y"}
PAIR = md.SDE(DRIFT, {"x": 1, "y": 1})
WITH_DESCENDANTS = md.SDE(DRIFT | {"z": "x - z", "w": "z - w"}, dict.fromkeys("xyzw", 1))
ORIGIN = {"x": 0, "y": 0}
STEP = md.Variation(ORIGIN, {"x": 0, "y": 1})
RESPONSE = math.exp(-1) - math.exp(-2)  # of x at time 1 to a unit step of y


def compute_same_noise(model, variation):
    return md.dce(model, [variation], target="x", distinction="same_noise", horizon=1, tolerance=1e-2)


def test_distinction_function_receives_distributions_despite_descendants():
    def subtract_means(reference, alternative):
        return alternative.mean("x") - reference.mean("x")

    effect = md.dce(WITH_DESCENDANTS, [STEP], target="x", distinction=subtract_means, horizon=1, tolerance=1e-2)
    assert effect.value == approx(RESPONSE, rel=1e-3)


def test_same_noise_needs_no_initial_value_of_descendants():
    effect = compute_same_noise(WITH_DESCENDANTS, STEP)
    assert (effect.value, effect.method) == (approx(RESPONSE**2, rel=1e-12), "gaussian")


def test_same_noise_keeps_the_sign_of_a_noise_term():
    plus, minus = (md.Map({"x": f"x/2 {sign} e"}, noise={"e": stats.norm()}) for sign in "+-")
    effect = compute_same_noise(plus, md.Variation({"x": 0}, {"x": 0}, alternative_system=minus))
    assert effect.value == approx(4, rel=1e-2)  # E[(2e)^2]


def test_same_noise_matches_variables_by_name():
    reordered = md.SDE({"y": "-2*y", "x": "y - x"}, {"x": 1, "y": 1})
    assert compute_same_noise(PAIR, md.Variation(ORIGIN, ORIGIN, alternative_system=reordered)).value == 0


@pytest.mark.parametrize("method", ["gaussian", "grid"])
def test_average_causal_effect_rejects_distributions_as_values(method):
    values = stats.norm(0), stats.norm(1)
    with pytest.raises(md.InputError, match="`values` gives 'y'"):
        md.average_causal_effect(PAIR, source="y", target="x", values=values, horizon=1, method=method)


@pytest.mark.parametrize(("intercept", "coupling", "gain"), [(1e9, 1e-3, 1), (1, 1e-12, 1), (1, 1e-17, 1e17)])
def test_map_coefficients_keep_their_digits_beside_an_intercept(intercept, coupling, gain):
    updates = {"x": f"0.5*x + {coupling}*y + {intercept} + e", "y": f"0.3*y + {gain}*f"}
    model = md.Map(updates, noise={"e": stats.norm(), "f": stats.norm()})
    linear = md.VAR([[0.5, coupling * gain], [0, 0.3]], [1, 1], ["x", "y"])
    actual, expected = (md.transfer_entropy(system, source="y", target="x").value for system in (model, linear))
    assert actual == approx(expected, rel=1e-10, abs=0)
