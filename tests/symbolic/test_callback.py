"""The bytecode interpreter and compiled programs, against NumPy."""

from itertools import product

import numpy as np
import pytest

from markovdce._symbolic.codegen import CompiledFunction
from markovdce._symbolic.expressions import TIME, apply_operation, make_symbol
from markovdce._symbolic.native.callback import create_callback, create_total_callback
from markovdce._symbolic.operations import OPERATIONS

A, B, T = map(make_symbol, ["a", "b", TIME])
PADDING = sum((T * k for k in range(2, 50)), T)  # a short program would run in Python


@pytest.mark.parametrize("kind", sorted(OPERATIONS.keys() - {"digamma"}))
def test_operation_matches_numpy(kind):
    operation = apply_operation(kind, *[A, B, T][: OPERATIONS[kind].arity])
    function = CompiledFunction([operation, PADDING], ["a", "b", TIME])
    callback = create_callback(function)
    for point in product([-2.5, -1.0, 0.0, 0.3, 2.0, np.nan], repeat=2):
        if np.isfinite(expected := function(*point, 7.0)).all():
            assert callback(np.array(point), 7.0) == pytest.approx(expected, rel=1e-14)
        else:
            with pytest.raises(FloatingPointError):
                callback(np.array(point), 7.0)


def test_compiled_program_matches_interpreter(monkeypatch):
    monkeypatch.setattr("markovdce._symbolic.native.callback._COMPILATION_OVERHEAD", 0)
    monkeypatch.setattr("markovdce._symbolic.native.callback._COMPILATION_COST", 2)
    kinds = sorted(OPERATIONS.keys() - {"digamma", "acosh"})
    roots = [apply_operation(kind, *[A, B, T][: OPERATIONS[kind].arity]) for kind in kinds]
    callback = create_callback(CompiledFunction([*roots, A**3, B], ["a", "b", TIME]))
    interpreted, compiled = (callback(np.array([0.3, -2.0]), 7.0).tolist() for _ in range(2))
    assert compiled == interpreted
    with pytest.raises(FloatingPointError):
        callback(np.array([-0.3, -2.0]), 7.0)


def test_integer_powers_and_repeated_results():
    function = CompiledFunction([*(A**k for k in range(-1, 8)), B, B, PADDING], ["a", "b", TIME])
    assert create_callback(function)(np.array([-1.5, 4]), 2.0) == pytest.approx(function(-1.5, 4.0, 2.0), rel=1e-15)
    assert create_total_callback(function)(np.array([0.0, 4]), 2.0)[:3].tolist() == [np.inf, 1, 0]
