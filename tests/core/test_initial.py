import math

import numpy as np
import pytest
from scipy import stats

import markovdce as md

LATCH = "Trigger, Trigger\nFate, Trigger | Fate"


@pytest.fixture(params=["synchronous", "asynchronous", "matrix", "generator"])
def latch(request, tmp_path):
    (path := tmp_path / "latch.bnet").write_text(LATCH)
    chain = md.load(path, update="asynchronous" if request.param in ("asynchronous", "generator") else "synchronous")
    if request.param == "matrix":
        return md.MarkovChain(chain.matrix, chain.variables)
    return md.MarkovChain.from_generator(chain.generator, chain.variables) if request.param == "generator" else chain


def test_do_applies_at_time_zero_on_every_route(latch):
    knockout, start = latch.do({"Trigger": 0}), {"Trigger": 1, "Fate": 0}
    assert knockout.stationary(start).mean("Fate") == 0
    assert knockout.stationary({"Fate": 0}).mean("Fate") == 0
    assert knockout.stationary("uniform").mean("Fate") == pytest.approx(0.5)
    assert knockout.propagate(latch.propagate(start, 0), 3).mean("Fate") == 0
    assert knockout.hitting_time({"Fate": 1}, start) == math.inf
    assert md.query(latch, "Fate", do={"Trigger": 0}, start=start).mean() == 0
    assert not knockout.simulate(3, start, repetitions=20)[["Trigger", "Fate"]].any(axis=None)
    names = ["transfer_entropy", "ay_polani_flow", "frozen_source_flow", "average_causal_effect"]
    table = md.effects(knockout, names, 1, initial="uniform", source="Trigger")
    assert table["value"].tolist() == pytest.approx([0] * 4, abs=1e-14)
    variation = md.Variation(start | {"Trigger": 0}, start)
    assert md.dce(knockout, variation, target="Fate", distinction="mean", horizon=2).value == 0
    variation = md.Variation(start, start, reference_system=knockout)
    assert md.dce(latch, variation, target="Fate", distinction="mean", horizon=math.inf).value == pytest.approx(1)


def test_do_draws_distribution_at_time_zero(latch):
    initial = latch.do({"Trigger": [0.75, 0.25]}).propagate({"Trigger": 1, "Fate": 0}, 0)
    assert initial.to_numpy() == pytest.approx(np.array([[0.75, 0], [0.25, 0]]))


def test_with_equations_ends_intervention(tmp_path):
    (path := tmp_path / "latch.bnet").write_text(LATCH)
    restored = md.load(path).do({"Trigger": 0}).with_equations({"Trigger": (["Trigger"], np.eye(2))})
    assert restored.stationary({"Trigger": 1, "Fate": 0}).mean("Fate") == 1


def test_do_keeps_asynchronous_mechanisms_factorized():
    copy = [[0.9, 0.1], [0.1, 0.9]]
    mechanisms = {f"n{index}": ([f"n{(index - 1) % 40}"], copy) for index in range(40)}
    ring = md.MarkovChain.from_mechanisms(dict.fromkeys(mechanisms, 2), mechanisms, update="asynchronous")
    assert md.query(ring.do({"n0": 1}), "n2").mean() == pytest.approx(0.82)


@pytest.mark.parametrize(
    "system",
    [
        md.VAR([[0.5, 1], [0, 0.5]], np.eye(2), ["x", "y"]),
        md.LinearSDE([[-1, 1], [0, -1]], np.eye(2), ["x", "y"]),
        md.SDE({"x": "y - x**3", "y": "-y"}, {"x": 1, "y": 1}),
        md.Map({"x": "0.5*x + y + u", "y": "0.5*y + v"}, {"u": stats.norm(), "v": stats.norm()}),
        md.ReactionNetwork({"a": " -> y @ 2", "b": "y -> @ 1", "c": "y -> y + x @ 1", "d": "x -> @ 1"}),
    ],
    ids=lambda system: type(system).__name__,
)
def test_source_fixed_by_do_has_no_effect_on_equations(system):
    fixed = system.do({"y": 1})
    assert md.average_causal_effect(fixed, source="y", target="x", values=(0, 3), horizon=1).value == 0
    variation = md.Variation({"x": 0, "y": 0}, md.InitialCondition({"y": 3}, rest=0))
    assert md.dce(fixed, variation, target="x", distinction="mean", horizon=1).value == pytest.approx(0, abs=1e-12)
    assert fixed.simulate([0, 1])["y"].tolist() == pytest.approx([1, 1])


def test_var_applies_random_intervention_at_time_zero():
    system = md.VAR([[0.5, 1], [0, 0.5]], np.eye(2), ["x", "y"]).do({"y": stats.norm(2, 3)})
    final = system.propagate({"x": 0, "y": -7}, 1)
    assert (final.mean[0], final.cov[0, 0]) == pytest.approx((2, 10))


def test_initial_condition_combines_joint_values_and_rest():
    chain = md.MarkovChain(np.full((12, 12), 1 / 12), {"x": 2, "y": 3, "z": 2})
    joint = chain.distribution(np.arange(12) / 66)
    initial = md.InitialCondition({"y": {0: 0.5, 2: 0.5}}, joint=joint.marginal(["z", "x"]))
    expected = joint.to_numpy().sum(axis=1, keepdims=True) * np.array([0.5, 0, 0.5])[:, None]
    assert chain.propagate(initial, 0).to_numpy() == pytest.approx(expected)
    uniform_rest = chain.propagate(md.InitialCondition({"y": 1}, rest="uniform"), 0)
    assert uniform_rest.to_numpy()[:, 1].tolist() == [[0.25] * 2] * 2
    with pytest.raises(md.InputError, match="Unknown label 2 for variable 'x'"):
        chain.propagate(md.InitialCondition(rest=2), 0)
    with pytest.raises(md.InputError, match="Unknown variable 'w' in the initial condition"):
        chain.propagate(md.InitialCondition({"w": 1}), 0)


@pytest.mark.parametrize("update", ["synchronous", "asynchronous"])
def test_simulate_repetitions_match_theory_for_rule_without_table(tmp_path, update):
    inputs = [f"n{index}" for index in range(41)]
    text = f"vote, maj({', '.join(inputs)}), 0.75\nvote, 0, 0.25\n" + "".join(f"{x}, {x}\n" for x in inputs)
    (path := tmp_path / "vote.bnet").write_text(text)
    is_continuous = update == "asynchronous"
    chain = md.load(path, update=update, rates={"vote": 2} if is_continuous else None)
    paths = chain.simulate(2, md.InitialCondition({"vote": 0}, rest="uniform"), repetitions=1000)
    assert paths["repetition"].tolist()[:4] == [0, 0, 1, 1]
    final = paths.loc[1]
    votes = final["vote"].groupby(final[inputs].sum(axis=1) > 20).mean()
    assert votes.tolist() == [0, pytest.approx(0.75 * (1 - math.exp(-2) * is_continuous), abs=0.06)]


@pytest.mark.parametrize("as_matrix", [False, True])
def test_simulate_repetitions_do_not_depend_on_n_jobs(as_matrix):
    chain = md.MarkovChain.from_mechanisms({"x": 2}, {"x": (["x"], [[0.5, 0.5], [0.25, 0.75]])})
    chain = md.MarkovChain(chain.matrix, chain.variables) if as_matrix else chain
    serial, parallel = (chain.simulate(40, {"x": 0}, repetitions=50, n_jobs=n_jobs) for n_jobs in (1, 3))
    assert serial.equals(parallel)
    assert not serial.loc[0, "x"].any()
    assert serial.groupby("repetition")["x"].agg(tuple).nunique() == 50
    with pytest.raises(md.InputError, match="n_jobs"):
        chain.simulate(2, n_jobs=0)
