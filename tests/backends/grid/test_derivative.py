"""The derivative of the target's mean with respect to the source, against closed forms."""

import math

import numpy as np
import pytest
from scipy import special, stats

import markovdce as md


def make_sde(x, y="-y", **options):
    return md.SDE({"x": x, "y": y}, {"x": 1, "y": 1}, **options)


CUBIC, SQUARE = make_sde("-x + y^3/3"), make_sde("-x + y^2")
PHASE = make_sde("-x + sin(y)", "-sin(y)", periodic={"y": (-math.pi, math.pi)})
MAP = md.Map({"x": "0.5*x + sin(y) + a", "y": "0.6*y + 0.8*b"}, dict.fromkeys("ab", stats.norm()))


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        (CUBIC, {}, 0.5),  # the mean of the Jacobian y², whose variance is 1/2
        (CUBIC, {"horizon": (0.5, 1), "values": "derivative"}, [t * math.exp(-t) / 2 for t in (0.5, 1)]),
        (CUBIC, {"horizon": math.inf}, 0),
        (SQUARE, {"initial": {"y": 0.7}}, 1.4),
        (SQUARE, {"initial": {"x": 0, "y": 0.7}}, 1.4),
        (make_sde("-x + y^2", "0", bounds={"y": (0, 1)}), {}, 1),
        (PHASE, {}, special.i1(2) / special.i0(2)),
        (MAP, {"horizon": 2}, 1.1 * math.exp(-0.5)),
    ],
)
def test_average_causal_effect_defaults_to_derivative(model, options, expected):
    effect = md.average_causal_effect(model, source="y", target="x", method="grid", **options)
    assert np.abs(effect.value - np.array(expected)).max() <= effect.error <= 2e-4


def test_derivative_is_zero_without_path():
    assert md.average_causal_effect(CUBIC, source="x", target="y", horizon=1, method="grid").value == 0
