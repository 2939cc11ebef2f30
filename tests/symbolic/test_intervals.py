"""Interval evaluation against pointwise evaluation."""

import numpy as np
import pytest

from markovdce._symbolic.expressions import apply_operation, make_symbol
from markovdce._symbolic.intervals import evaluate_intervals
from markovdce._symbolic.operations import OPERATIONS, compile_operation

BOX_COUNT = 2000


def sample_boxes(arity, rng):
    """Return sorted endpoints on several scales, including integers, zeros and zero widths."""
    endpoints = rng.normal(size=(arity, 1, BOX_COUNT)) * 3
    endpoints = endpoints + rng.normal(size=(arity, 2, BOX_COUNT)) * rng.choice([0, 0.1, 5], (arity, 1, BOX_COUNT))
    return np.sort(np.where(rng.random((arity, 1, BOX_COUNT)) < 0.4, np.round(endpoints), endpoints), axis=1) + 0.0


def bound_operation(name, boxes):
    symbols = "abc"[: len(boxes)]
    formula = apply_operation(name, *map(make_symbol, symbols))
    lower, upper = evaluate_intervals([formula], dict(zip(symbols, boxes, strict=True)))
    return lower[0], upper[0]


@pytest.mark.parametrize("name", OPERATIONS)
def test_evaluate_intervals_encloses_pointwise_values(name):
    rng = np.random.default_rng(0)
    boxes = sample_boxes(OPERATIONS[name].arity, rng)
    lower, upper = bound_operation(name, boxes)
    for _ in range(30):
        points = rng.uniform(boxes[:, 0] - 1e-3, boxes[:, 1] + 1e-3)
        points = np.clip(np.where(rng.random(points.shape) < 0.3, np.round(points), points), boxes[:, 0], boxes[:, 1])
        values = compile_operation(name)(*(points + 0.0))
        is_finite = np.isfinite(values)
        values, margin = values[is_finite], 1e-14 * np.abs(values[is_finite])
        assert np.all((lower[is_finite] <= values + margin) & (values - margin <= upper[is_finite]))


@pytest.mark.parametrize("name", OPERATIONS)
def test_evaluate_intervals_is_exact_on_points(name):
    points = np.random.default_rng(1).normal(size=(OPERATIONS[name].arity, 200)) * 2
    for bound in bound_operation(name, np.stack([points, points], axis=1)):
        np.testing.assert_allclose(bound, compile_operation(name)(*points), rtol=1e-14)


def test_evaluate_intervals_accepts_unbounded_symbols():
    x = make_symbol("x")
    formulas = [2 * apply_operation("tanh", x) + 1, apply_operation("exp", -(x * x)), 1 / (1 + x**2), x - x]
    lower, upper = evaluate_intervals(formulas, {})
    assert lower.tolist() == [-1, 0, 0, -np.inf]
    assert upper.tolist() == [3, 1, 1, np.inf]
