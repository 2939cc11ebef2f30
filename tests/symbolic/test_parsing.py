import math
import pickle
import random

import numpy as np
import pytest
from pytest import approx

import markovdce as md
from markovdce._symbolic.codegen import CompiledFunction
from markovdce._symbolic.differentiation import differentiate_expressions
from markovdce._symbolic.operations import FUNCTIONS
from markovdce._symbolic.parsing import parse_expression

X, Y = 0.3, 1.7


def value(text):
    return md.SCM({"x": X, "y": Y, "z": text}).solve()["z"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2 + 2**-y", -(X**2) + 2**-Y),
        ("y^y^2", Y ** (Y**2)),
        ("1/2*x - y/4/2", X / 2 - Y / 8),
        ("2 × x − 1e-1·y", 2 * X - 0.1 * Y),
        ("y – x", Y - X),
        ("007 + .5 + 5. + pi", 12.5 + math.pi),
        ("-x % 1", 0.7),
        ("ln(y) + arctan2(y, x)", math.log(Y) + math.atan2(Y, X)),
        ("min(y, 1, x) + clip(y, 0, 1)", X + 1),
        ("(0 < x < y) + 2*(x > 1 or not y > 1)", 1),
        ("x if y < 1 else 5", 5),
        ("piecewise(1, x > 1, 2, y > 1, 3)", 2),
        ("where(x > 1, log(x - 1), 4)", 4),
        ("x\n + y", X + Y),
    ],
)
def test_parse_expression_evaluates_notation(text, expected):
    assert value(text) == approx(expected, rel=1e-15)


@pytest.mark.parametrize("name", ["lambda", "E", "I", "gamma", "pi", "t", "if", "None", "心拍", "β_1", "np"])
def test_model_names_override_builtin_names(name):
    assert md.ODE({"x": name}, {name: 2}, {"x": 0}).simulate([1])["x"][0] == approx(2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("-k*x", "Unknown symbol 'k' in the drift of 'x'"),
        ("-rat*x", "Did you mean 'rate'"),
        ("sinn(x)", "Unknown function 'sinn'.*Did you mean 'sin"),
        ("__import__('os').getcwd()", "Unknown function '__import__' in the drift of 'x'"),
        ("__import__", "Unknown symbol '__import__'"),
        ("x.real", "'.' is not allowed"),
        ("[x][0]", r"'\[' is not allowed"),
        ("2x", r"every product with \*"),
        ("2(x + 1)", r"write 2\*"),
        ("0,5*x", "decimals with a point"),
        ("(x + 1", "Check the parentheses"),
        ("", "invalid syntax"),
        ("exp(x, 2)", "takes 1 argument"),
        ("x + 1/0", "evaluates to inf"),
        ("9**9**9**9", "evaluates to inf"),
        pytest.param("(" * 10_000 + "x" + ")" * 10_000, "nested too deeply", id="brackets"),
        pytest.param("-" * 10_000 + "x", "nested too deeply", id="signs"),
        pytest.param("x" + "**x" * 10_000, "nested too deeply", id="powers"),
        pytest.param("x+" * 100_000 + "x", "longer than 100,000", id="length"),
    ],
)
def test_parse_expression_reports_invalid_text(text, message):
    with pytest.raises(md.InputError, match=message):
        md.SDE({"x": text}, {"x": 1}, parameters={"rate": 1})


def test_long_sum_parses_and_pickles():
    model = pickle.loads(pickle.dumps(md.SCM({"x": 2, "z": " + ".join(["x"] * 2000)})))
    assert model.solve()["z"] == 4000


def generate_formula(rng, depth):
    """Return random text that is valid both as an equation and as Python."""
    if not depth:
        return rng.choice(["x", "y", "0", "1", "2", "0.5"])
    a, b = (generate_formula(rng, rng.randrange(depth)) for _ in "ab")
    return rng.choice([f"{a} + {b}", f"{a} - {b}", f"{a}*{b}", f"{a}/{b}", f"({a})**2", f"-{a}", f"({a})", f"sin({a})"])


def test_parse_expression_matches_python_and_round_trips():
    rng, compared_count = random.Random(0), 0
    for _ in range(400):
        text = generate_formula(rng, 6)
        try:
            expected = eval(text, {"x": X, "y": Y, "sin": math.sin})
        except ZeroDivisionError:
            continue
        tree = parse_expression(text, "xy", "a test")
        function = CompiledFunction([tree, parse_expression(repr(tree), "xy", "a test")], "xy")
        assert [*function(X, Y), *function.create_solver_callback()(np.array([X]), Y)] == approx(
            [expected] * 4, rel=1e-12, abs=1e-12
        )
        compared_count += 1
    assert compared_count > 300


def test_parse_expression_accepts_or_rejects_fuzzed_text():
    fragments = [
        *"xyt()(),+-*/^%<>=.e_ \n\0\\'#:[]~@!0129−π²٣\ud800",
        "**",
        "//",
        "1e999",
        "==",
        "()",
        "f(",
        "exp(",
    ]
    fragments += [
        " and ",
        " or ",
        " not ",
        " if ",
        " else ",
        " in ",
        " is ",
        "lambda",
        "min(",
        "piecewise(",
        "(*",
    ]
    rng, outcomes = random.Random(1), {"result": 0, "error": 0}
    for _ in range(4000):
        text = list(generate_formula(rng, 4))
        for _ in range(rng.randrange(1, 4)):
            index = rng.randrange(len(text) + 1)
            text[index : index + rng.randrange(3)] = [rng.choice(fragments)]
        try:
            model = md.Map({"x": "".join(text), "y": "y"}, start={"x": X, "y": Y})
            assert repr(model) and np.shape(model.compiled.evaluate_update(np.ones((2, 3)), np.empty((0, 3)))) == (2, 3)
            outcomes["result"] += 1
        except md.Error:
            outcomes["error"] += 1
    assert min(outcomes.values()) > 100


@pytest.mark.parametrize("name", FUNCTIONS)
def test_compiled_function_scalar_array_and_derivative_agree(name):
    first_argument = "1 + x*x" if name == "acosh" else "x*x"
    tree = parse_expression(
        f"{name}({', '.join([first_argument, 'y - x', 'x'][: FUNCTIONS[name].arity])})", "xy", "a test"
    )
    function = CompiledFunction([tree, *differentiate_expressions([tree], "x")], "xy")
    assert function.create_solver_callback()(np.array([X]), Y) == approx(function(X, Y), rel=1e-14)
    assert function(X, Y)[1] == approx((function(X + 1e-6, Y)[0] - function(X - 1e-6, Y)[0]) / 2e-6, abs=1e-6)


def test_callable_equations_are_evaluated_and_validated():
    model = md.ODE({"x": lambda x, y, k, t: -k * x + 0 * y + np.cos(t), "y": 0}, {"k": 2}, {"x": 0.4, "y": 1})
    assert model.simulate([1])["x"][0] == approx((2 * math.cos(1) + math.sin(1)) / 5, rel=1e-8)
    assert not md.causal_graph(model).edges
    with pytest.raises(md.InputError, match="Unknown symbol 'z'"):
        md.ODE({"x": lambda z: z})
    with pytest.raises(md.InputError, match="arrays of points"):
        md.SCM({"x": 1, "y": lambda x: math.sin(x)}).sample(3)
