"""Traces of Python callables, and the dependencies that follow from them."""

import numpy as np
import pytest
from scipy import special, stats

import markovdce as md
from markovdce._symbolic.callables import wrap_callable
from markovdce._symbolic.codegen import CompiledFunction
from markovdce._symbolic.tracing import inline_callables


def accumulate_in_place(x, y):
    total = alias = 2 * x
    total += y
    return alias


@pytest.mark.parametrize(
    ("function", "is_opaque"),
    [
        (lambda x, y: np.where((x > 0) & ~(y > 1), np.arctan(x), abs(y) ** 1.5) % 2, False),
        (lambda x, y: np.clip(x, -1, y**2) // 0.3 + special.expit(y) * np.float64(2) - special.ndtr(x), False),
        (lambda **values: np.maximum(values["x"], 0) + np.ones_like(values["y"]), False),
        (accumulate_in_place, False),
        (lambda x, y: (x > 0) + (y > 0), True),
        (lambda x, y: stats.norm.pdf(x) + y, True),
        (lambda x, y: x - np.mean(y), True),
        (np.vectorize(lambda x, y: x if x > y else y), True),
    ],
)
def test_inline_callables_preserves_values(function, is_opaque):
    call = wrap_callable(function, ["x", "y"], [], "a test", allow_time=False)
    (trace,) = inline_callables([call])
    expected, actual = CompiledFunction([call, trace], ["x", "y"])(*np.random.default_rng(0).normal(size=(2, 200)))
    assert trace.has_callable == is_opaque
    np.testing.assert_allclose(actual, expected, atol=1e-14)


def test_causal_graph_omits_only_provably_unused_arguments():
    equations = {"x": lambda x, y, z: np.exp(-((y - 300) ** 2)), "y": lambda x, z: np.interp(z, [9e9, 1e10], [0, 1])}
    graph = md.causal_graph(md.SCM({"x": equations["x"], "y": equations["y"], "z": 1}))
    assert set(graph.edges) == {("y", "x"), ("x", "y"), ("z", "y")}


@pytest.mark.parametrize("bump", [lambda y: np.exp(-((y - 300) ** 2)), lambda y: np.exp(-((np.array(y) - 300) ** 2))])
def test_ay_polani_flow_finds_remote_dependence_of_callable(bump):
    model = md.SDE({"x": lambda x, y: bump(y) - x, "y": lambda y: 300 - y}, {"x": 1, "y": 1})
    effect = md.ay_polani_flow(model, source="y", target="x")
    assert abs(effect.value - (3**-0.5 - 0.5) / 2) <= effect.error < 1e-5
