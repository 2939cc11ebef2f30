"""The compiled kernel, against NumPy's evaluation of the same expressions."""

import numpy as np
import pytest

from markovdce._symbolic.codegen import CompiledFunction
from markovdce._symbolic.expressions import apply_operation, make_symbol
from markovdce._symbolic.native import program
from markovdce._symbolic.native.loader import load_function
from markovdce._symbolic.native.program import UpdateProgram
from markovdce._symbolic.operations import OPERATIONS

X, Y, Z = map(make_symbol, "xyz")


@pytest.mark.parametrize("kind", OPERATIONS)
def test_operation_matches_numpy(kind):
    values = np.random.default_rng(0).standard_normal((3, 300)) * np.geomspace(0.01, 100, 300)
    values[:, :6] = [[0, 1, 2, np.nan, 1e9, 1], [0, 1, 0, 1, 1, np.nan], [1, 2, 3, 4, 5, 6]]
    formula = apply_operation(kind, *(X, Y, Z)[: OPERATIONS[kind].arity])
    result = UpdateProgram({"x": formula, "y": Y}, ["z"]).apply_updates(values[:2], values[None, 2:])
    np.testing.assert_allclose(result[0], CompiledFunction([formula], list("xyz"))(*values)[0], rtol=1e-14, atol=1e-15)


def test_updates_are_simultaneous_and_use_one_draw_for_each_step():
    draws = np.random.default_rng(0).standard_normal((5, 1, 200))
    x, y = states = np.random.default_rng(1).standard_normal((2, 200))
    for (z,) in draws:
        x, y = 0.1 * y**3 + z * x, x
    result = UpdateProgram({"x": 0.1 * Y**3 + Z * X, "y": X}, ["z"]).apply_updates(states, draws)
    np.testing.assert_allclose(result, [x, y], rtol=1e-10)


@pytest.mark.parametrize("kind", ["sin", "cos", "exp", "log", "tanh"])
def test_vector_function_is_accurate_over_whole_range(kind):
    magnitudes = np.concatenate([np.geomspace(1e-320, 1e308, 2000), np.linspace(0, 800, 20_001), [np.inf]])
    values = np.concatenate([magnitudes, -magnitudes])
    formula = apply_operation(kind, X)
    (result,) = UpdateProgram({"x": formula}, []).apply_updates(values[None], np.empty((1, 0, len(values))))
    floor = 1e-15 if kind in ("sin", "cos") else 0
    np.testing.assert_allclose(result, CompiledFunction([formula], ["x"])(values)[0], rtol=1e-15, atol=floor)


def test_sine_and_cosine_of_reversed_difference_keep_their_signs():
    x, y, _ = states = np.random.default_rng(0).standard_normal((3, 7))
    updates = {
        "x": apply_operation("sin", X - Y),
        "y": apply_operation("sin", Y - X),
        "z": apply_operation("cos", Y - X),
    }
    result = UpdateProgram(updates, []).apply_updates(states, np.empty((1, 0, 7)))
    np.testing.assert_allclose(result, [np.sin(x - y), np.sin(y - x), np.cos(y - x)], atol=1e-15)


def test_cache_is_shared_between_parameters_and_survives_corruption(tmp_path, monkeypatch):
    def multiply_by(factor):
        load_function.cache_clear()
        return UpdateProgram({"x": factor * X}, []).apply_updates(np.ones((1, 1)), np.empty((2, 0, 1))).item()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert (multiply_by(2), multiply_by(3)) == (4, 9)
    (path,) = (tmp_path / "markovdce" / "kernels").iterdir()
    content = path.read_bytes()
    path.write_bytes(content[:-40])
    assert multiply_by(4) == 16 and path.read_bytes() == content
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))  # not a directory
    assert multiply_by(5) == 25


def test_kernel_source_has_no_name_or_number_from_model(monkeypatch):
    sources = []
    monkeypatch.setattr(program, "load_function", lambda source: load_function(sources.append(source) or source))
    update = UpdateProgram({"prey_count": 1234.5 * make_symbol("prey_count")}, [])
    assert update.apply_updates(np.ones((1, 1)), np.empty((1, 0, 1))).item() == 1234.5
    assert sources and not any(text in source for source in sources for text in ("prey_count", "1234", "40934A"))
