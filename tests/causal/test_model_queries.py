"""Queries and natural effects on linear systems and structural models, and changes given variables or a whole past."""

import math

import numpy as np
import pytest
from scipy import integrate, stats
from support.systems import make_binary_chain

import markovdce as md
from markovdce._backends.chain import whole_past

PAIR = {"source": "y", "target": "x"}
NORMAL = stats.norm()
COVARIANCE = np.array([[3 / 4, 1 / 4], [1 / 4, 1 / 2]])


def assert_normal(distribution, mean, covariance):
    np.testing.assert_allclose(distribution.mean, mean, atol=1e-12)
    np.testing.assert_allclose(distribution.cov, covariance, atol=1e-12)


@pytest.mark.parametrize(
    "model", [md.LinearSDE([[-1, 1], [0, -1]], 1), md.SDE({"x": "y - x", "y": "-y"}, {"x": 1, "y": 1})]
)
def test_query_on_linear_system_matches_closed_forms(model):
    assert_normal(md.query(model, ["y", "x"]), [0, 0], COVARIANCE[::-1, ::-1])
    assert_normal(md.query(model, ["x"], do={"y": 2}), [2], [[1 / 2]])
    assert_normal(md.query(model, ["x"], given={"y": 2}), [1], [[5 / 8]])
    decay = math.exp(-0.5)
    assert md.query(model, [("x", 1.5)], do={("y", 1): 2}).mean == pytest.approx([2 * 0.5 * decay])
    assert_normal(md.query(model, [("y", 0.5)], start={"x": 0, "y": 2}), [2 * decay], [[(1 - decay**2) / 2]])
    assert_normal(md.query(model, [("y", 0.5), ("y", 0)]), [0, 0], np.array([[1, decay], [decay, 1]]) / 2)
    assert_normal(md.query(model, [("y", 0)], given={("y", 0.5): 2}), [2 * decay], [[(1 - decay**2) / 2]])


def test_query_on_var_sets_lagged_value_once():
    system = md.VAR([[[0, 0], [0, 0]], [[0, 3], [0, 0]]], 1, intercept=[1, 0])
    assert md.query(system, [("x", 1), ("x", 2), ("x", 3)], do={("y", 0): 2}).mean.tolist() == [1, 7, 1]
    with pytest.raises(md.Undefined, match="probability 0"):
        md.query(system, "x", do={"y": 1}, given={"y": 2})


def test_natural_effect_at_single_times_equals_intervention():
    system = md.VAR([[0.5, 1], [0, 0.5]], 1)
    joint = md.natural_effect(system, source=("y", 0), target=("x", 1), given={("x", 0): 1})
    slope = joint.cov[0, 1] / joint.cov[0, 0]
    expected = md.query(system, [("x", 1)], do={("y", 0): 3}, given={("x", 0): 1}).mean
    assert joint.mean[1] + slope * (3 - joint.mean[0]) == pytest.approx(expected.item())


def test_query_on_linear_structural_model_separates_seeing_from_doing():
    model = md.SCM({"z": "a", "y": "z + b", "x": "2*y + z + c + 1"}, noise=dict.fromkeys("abc", NORMAL))
    assert_normal(md.query(model, "x", do={"y": 2}), [5], [[2]])
    assert_normal(md.query(model, "x", given={"y": 2}), [6], [[1.5]])
    assert_normal(md.natural_effect(model, **PAIR, given={"z": 1}), [1, 4], [[1, 2], [2, 5]])
    with pytest.raises(md.NoNaturalEffect):
        md.natural_effect(model, **PAIR)
    market = md.SCM({"price": "10 - supply + a", "supply": "price/4"}, noise={"a": NORMAL})
    assert_normal(md.query(market, "price"), [8], [[0.64]])


def test_query_on_structural_model_enumerates_discrete_noise():
    noise = {"a": stats.bernoulli(0.25), "b": stats.poisson(2), "unused": NORMAL}
    model = md.SCM({"y": "a", "x": "y*b", "z": "x + unused"}, noise=noise)
    assert md.query(model, "x", do={"y": 1}).prob({"x": 3}) == pytest.approx(stats.poisson(2).pmf(3))
    assert md.query(model, "y", given={"x": 0}).mean() == pytest.approx(1 / (1 + 3 * math.exp(2)))
    assert md.natural_effect(model, **PAIR).mean("x") == pytest.approx(0.5)


def test_query_on_nonlinear_structural_model_covers_quadrature():
    model = md.SCM({"y": "a", "x": "y^2 + y + 0.5*b"}, noise={"a": NORMAL, "b": NORMAL})

    def integrate_posterior(low, high):
        return integrate.quad(lambda y: math.exp(-(y**2) / 2 - 2 * (1 - y**2 - y) ** 2), low, high)[0]

    result = md.query(model, "y", given={"x": 1}, tolerance=0.05)
    faces = result.space.labels["y"].faces
    expected = np.array([integrate_posterior(*cell) for cell in faces.T]) / integrate_posterior(-9, 9)
    assert result.method == "monte_carlo"
    assert abs(result.to_numpy() - expected).max() <= result.error <= 0.05 * result.to_numpy().max()
    half_normal = md.query(model, "y", given={"y": md.Interval(0, math.inf)}, tolerance=0.05)
    assert half_normal.mean() == pytest.approx(math.sqrt(2 / math.pi), abs=0.01)
    with pytest.raises(md.Unsupported, match="method='auto'"):
        md.query(model, "x", method="exact")


def test_changes_given_confounder_match_closed_forms():
    system, reference = (
        md.SCM({"z": "a", "y": "z + b", "x": f"{gain}*y + z + c"}, noise=dict.fromkeys("abc", NORMAL))
        for gain in (3, 0)
    )
    arguments = {"system": system, "reference": reference, "distinction": "kl"}
    assert md.natural_effect_change(**arguments, **PAIR, given="z").value == pytest.approx(9 * 2 / 2)
    assert md.natural_effect_change(**arguments, **PAIR, given={"z": 2}).value == pytest.approx(9 * 5 / 2)
    expected = (math.log(10) + (1 + 9) / 10 - 1) / 2
    assert md.distribution_change(**arguments, target="x", given="z").value == pytest.approx(expected)


def create_driven_chain(seed):
    """Return a chain in which y and z are autonomous and drive x, which has memory."""
    rng = np.random.default_rng(seed)
    parents = {"x": ["x", "y", "z"], "y": ["y"], "z": ["z"]}
    mechanisms = {x: (names, rng.dirichlet([4, 4], [2] * len(names))) for x, names in parents.items()}
    return md.MarkovChain.from_mechanisms(dict.fromkeys("xyz", 2), mechanisms)


def test_distribution_change_given_variable_obeys_chain_rule():
    arguments = {
        "system": create_driven_chain(0),
        "reference": create_driven_chain(1),
        "distinction": "kl",
        "history": 2,
    }
    joint, marginal = (md.distribution_change(**arguments, target=names).value for names in (["x", "z"], "z"))
    assert md.distribution_change(**arguments, target="x", given="z").value == pytest.approx(joint - marginal)


@pytest.mark.parametrize(("distinction", "given"), [("js", ()), ("kl", "z")])
def test_natural_effect_change_of_whole_past_is_limit_of_finite_histories(monkeypatch, distinction, given):
    systems, arguments = map(create_driven_chain, (0, 1)), PAIR | {"distinction": distinction, "given": given}
    arguments |= dict(zip(("system", "reference"), systems, strict=True))
    finite, bounded = (md.natural_effect_change(**arguments, history=history) for history in (7, math.inf))
    assert abs(bounded.value - finite.value) <= bounded.error + finite.error <= 1e-3 * finite.value
    monkeypatch.setattr(whole_past, "_AUTO_WORK_LIMIT", 10)
    sampled = md.natural_effect_change(**arguments, history=math.inf)
    assert (bounded.method, sampled.method) == ("chain", "monte_carlo")
    assert abs(sampled.value - bounded.value) <= sampled.error


def test_natural_effect_change_of_whole_past_with_new_paths_is_undefined():
    system, reference = make_binary_chain(0, 0.5), make_binary_chain(0.5, 0)
    with pytest.raises(md.Undefined, match="Swap the two systems"):
        md.natural_effect_change(system, reference, **PAIR, history=math.inf)
    expected = md.natural_effect_change(reference, system, **PAIR, history=2).value
    assert md.natural_effect_change(reference, system, **PAIR, history=math.inf).value == pytest.approx(expected)


@pytest.mark.parametrize("distinction", ["js", "kl"])
def test_natural_effect_change_of_whole_past_in_var_is_limit_of_finite_histories(distinction):
    system = md.VAR([[0.6, 0.8, 0], [0, 0.5, 0.4], [0, 0, 0.7]], [1, 2, 1], intercept=[1, 0.5, 0])
    reference = md.VAR([[0.2, 0.3, 0], [0, 0.1, 0.9], [0, 0, 0.3]], [2, 1, 1], intercept=[0, 0, 1])
    finite, whole = (
        md.natural_effect_change(system, reference, **PAIR, history=history, distinction=distinction)
        for history in (50, math.inf)
    )
    assert whole.value == pytest.approx(finite.value, rel=1e-8)
