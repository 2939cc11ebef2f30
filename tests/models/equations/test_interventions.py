"""The interventions of Peters, Bauer and Pfister, section 3.3, against analytical solutions."""

import math
import pickle

import numpy as np
import pytest
from joblib.externals.loky.backend.reduction import dumps
from pytest import approx
from scipy import stats

import markovdce as md

DRIFT, OPTIONS = (
    {"x": "c*y - x", "y": "-y", "z": "0"},
    {"parameters": {"c": 1}, "start": {"x": 0, "y": 1, "z": 3}},
)
ODE = md.ODE(DRIFT, **OPTIONS)
SDE = md.SDE(DRIFT, {"x": 0.1, "y": 0.1}, **OPTIONS)
LINEAR = md.LinearSDE([[-1, 1, 0], [0, -1, 0], [0, 0, 0]], [0.01, 0.01, 0], start=OPTIONS["start"])
E = math.exp(-1)

# (intervention, expected mean of x at time 1)
CASES = {
    "none": (lambda m: m, E),
    "start": (lambda m: m.with_start({"y": 2}), 2 * E),
    "equation": (lambda m: m.with_equations({"y": "0"}), 1 - E),
    "clamp": (lambda m: m.do({"y": 2}), 2 * (1 - E)),
    "pull": (lambda m: m.pull({"y": 2}, strength=1), 1 - E),
    "of time": (lambda m: m.do({"y": "t"}), E),
    "of others": (lambda m: m.do({"y": "z - x"}), 1.5 * (1 - E * E)),
    "function": (lambda m: m.do({"y": lambda z, t: z * t}), 3 * E),
    "chained": (lambda m: m.do({"z": "t^2"}).do({"y": "z"}), 1 - 2 * E),
    "released": (lambda m: m.do({"y": 5}).with_equations({"y": "-y"}).with_start({"y": 1}), E),
    "released at assigned value": (lambda m: m.do({"y": 5}).with_equations({"y": "-y"}), 5 * E),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("model", [ODE, SDE, LINEAR], ids=["ode", "sde", "linear"])
def test_intervention_matches_analytical_mean(model, case):
    intervene, expected = CASES[case]
    original_repr, samples = repr(model), intervene(model).simulate([1], repetitions=400).x
    assert samples.mean() == approx(expected, abs=1e-8 + 4 * samples.std() / 20)
    assert repr(model) == original_repr


@pytest.mark.parametrize("model", [SDE, LINEAR])
def test_do_removes_noise_and_pull_keeps_it(model):
    assert set(model.do({"y": 2}).simulate([0, 1], repetitions=3).y.round(12)) == {2}
    assert model.pull({"y": 2}).simulate([1], repetitions=400).y.var() == approx(0.01 / 22, rel=0.3)


def test_with_parameters_updates_assignments_and_start():
    model = ODE.do({"y": "c"}).with_start({"x": "c^2"}).with_parameters({"c": 3})
    assert model.simulate([0, 1]).x.tolist() == approx([9, 9])
    with pytest.raises(md.InputError, match=r"Unknown parameter 'C'.*Did you mean 'c'"):
        ODE.with_parameters({"C": 1})


def test_do_samples_distribution_once_in_sde_and_each_step_in_map():
    sde_values = SDE.do({"y": stats.uniform()}).simulate([0, 1], repetitions=5).y
    map_path = md.Map({"x": "y", "y": "y"}).do({"y": stats.uniform()}).simulate(6)
    assert sde_values[::2].tolist() == sde_values[1::2].tolist() and sde_values.nunique() == 5
    assert map_path.y.nunique() == 6 and map_path.x[1:].tolist() == map_path.y[:-1].tolist()


def test_pull_uses_shorter_arc_for_periodic_variable():
    model = md.ODE({"p": 0}, start={"p": 0.9}, periodic={"p": (0, 1)}).pull({"p": 0.2}, strength=1)
    assert model.simulate([1]).p[0] == approx(0.2 - 0.3 * E, rel=1e-8)


def test_invalid_interventions_raise():
    with pytest.raises(md.InputError, match="in a cycle"):
        ODE.do({"x": "y", "y": "x"})
    with pytest.raises(md.InputError, match="'y' is fixed by `do`"):
        ODE.do({"y": 1}).pull({"y": 2})
    with pytest.raises(md.InputError, match="Unknown variable 'w'"):
        SDE.do({"w": 1})


NORMAL = stats.norm()
UNIDIRECTIONAL = {
    "ode": md.ODE({"x": "y^2 - x", "y": "-y"}),
    "sde": md.SDE({"x": "y^2 - x", "y": "-y"}, {"x": 1, "y": 1}),
    "through the noise": md.SDE({"x": "-x", "y": "-y"}, {"x": "1 + y^2", "y": 1}),
    "map": md.Map({"x": "tanh(y) + a", "y": "y/2 + b"}, {"a": NORMAL, "b": NORMAL}),
    "functions": md.Map({"x": lambda y, a: y + a, "y": lambda x, y, b: y / 2 + b}, {"a": NORMAL, "b": NORMAL}),
    "scm": md.SCM({"x": "y + a", "y": "b"}, {"a": NORMAL, "b": NORMAL}),
    "linear": md.LinearSDE([[-1, 1], [0, -1]], [1, 1]),
    "var": md.VAR([[[0.5, 0], [0, 0.5]], [[0, 1], [0, 0]]], [1, 1]),
}
CONFOUNDED = [
    md.SDE({"x": "y - x", "y": "-y"}, {"x": 1, "y": 1}, correlation=0.5),
    md.SDE({"x": "y - x", "y": "-y"}, {"x": {"w": 1}, "y": {"w": 1}}),
    md.Map({"x": "y + a", "y": "a"}, {"a": NORMAL}),
    md.SCM({"x": "y + a", "y": "a"}, {"a": NORMAL}),
    md.LinearSDE([[-1, 1], [0, -1]], [[1, 0.5], [0.5, 1]]),
    md.VAR([[0, 1], [0, 0]], [[1, 0.5], [0.5, 1]]),
]


@pytest.mark.parametrize("kind", UNIDIRECTIONAL)
def test_causal_graph_and_natural_effect_follow_coupling(kind):
    model = UNIDIRECTIONAL[kind]
    assert list(md.causal_graph(model).edges) == [("y", "x")]
    assert not md.causal_graph(model.do({"x": 1})).edges
    assert md.has_natural_effect(model, source="y", target="x")
    assert not md.has_natural_effect(model.with_equations({"y": "x/4"}), source="y", target="x")
    assert all(md.causal_graph(model, scale).edges for scale in ("meso", "micro"))


@pytest.mark.parametrize("model", CONFOUNDED)
def test_causal_graph_shows_shared_noise_as_hidden_cause(model):
    assert any(hidden for _, hidden in md.causal_graph(model).nodes(data="hidden"))
    assert not md.has_natural_effect(model, source="y", target="x")
    assert md.has_natural_effect(model.do({"y": NORMAL}), source="y", target="x")


@pytest.mark.parametrize(
    "model",
    [
        md.SDE({"x": "y + z - x", "y": "z - y", "z": "-z"}, dict.fromkeys("xyz", 1)),
        md.Map({"x": "y + z + a", "y": "z + b", "z": "c"}, dict.fromkeys("abc", NORMAL)),
        md.SCM({"x": "y + z + a", "y": "z + b", "z": "c"}, dict.fromkeys("abc", NORMAL)),
        md.LinearSDE([[-1, 1, 1], [0, -1, 1], [0, 0, -1]], 1),
        md.VAR([[0, 1, 1], [0, 0, 1], [0, 0, 0.5]], 1),
    ],
)
def test_do_with_constant_removes_confounding(model):
    assert not md.has_natural_effect(model, source="y", target="x")
    assert md.has_natural_effect(model.do({"z": 1}), source="y", target="x")
    assert not md.has_natural_effect(model.do({"z": NORMAL}), source="y", target="x")


def test_causal_graph_omits_zero_coupling():
    assert not md.causal_graph(ODE.with_parameters({"c": 0})).edges


def sample_model(model):
    table = model.sample(3) if isinstance(model, md.SCM) else model.with_start({"x": 1, "y": 1}).simulate([1, 2])
    return np.asarray(table)


@pytest.mark.parametrize("kind", [kind for kind in UNIDIRECTIONAL if kind != "functions"])
def test_pickle_round_trips_after_simulation(kind):
    model = UNIDIRECTIONAL[kind]
    first, copy = sample_model(model), pickle.loads(pickle.dumps(model))
    assert repr(copy) == repr(model) and (sample_model(copy) == first).all()


def test_joblib_pickles_callable_equations():
    model = UNIDIRECTIONAL["functions"]
    path = model.simulate(3)
    assert pickle.loads(dumps(model)).simulate(3).equals(path)
