"""The notation of reactions, their rate equations, and the interventions of Peters, Bauer and Pfister, 3.3."""

import math
import pickle
import random

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import solve_ivp
from support.reaction_networks import ENZYME, GENE, PREDATION

import markovdce as md

INTERVENTIONS = {  # (intervention, expected right-hand side, expected initial state)
    "none": (lambda n: n, lambda t, a, b: (0.1 * a - 0.05 * a * b, 0.05 * a * b - 0.05 * b), (1, 2)),
    "start": (
        lambda n: n.with_start({"A": 3}),
        lambda t, a, b: (0.1 * a - 0.05 * a * b, 0.05 * a * b - 0.05 * b),
        (3, 2),
    ),
    "rate": (
        lambda n: n.with_parameters({"k2": 0.2}),
        lambda t, a, b: (0.1 * a - 0.2 * a * b, 0.2 * a * b - 0.05 * b),
        (1, 2),
    ),
    "rate law": (
        lambda n: n.with_equations({"predation": "; B*A/(1 + A)"}),
        lambda t, a, b: (0.1 * a - a * b / (1 + a), a * b / (1 + a) - 0.05 * b),
        (1, 2),
    ),
    "reaction": (
        lambda n: n.with_equations({"predation": "2 A + B -> 4 B @ k2"}),
        lambda t, a, b: (0.1 * a - 0.1 * a * a * b, 0.15 * a * a * b - 0.05 * b),
        (1, 2),
    ),
    "equation": (
        lambda n: n.with_equations({"A": "B - A"}),
        lambda t, a, b: (b - a, 0.05 * a * b - 0.05 * b),
        (1, 2),
    ),
    "clamp": (lambda n: n.do({"A": 3}), lambda t, a, b: (0, 0.1 * b), (3, 2)),
    "pull": (
        lambda n: n.pull({"A": 3}, strength=2),
        lambda t, a, b: (0.1 * a - 0.05 * a * b + 2 * (3 - a), 0.05 * a * b - 0.05 * b),
        (1, 2),
    ),
    "function of time": (
        lambda n: n.do({"A": "2 + sin(t)"}),
        lambda t, a, b: (math.cos(t), 0.05 * a * b - 0.05 * b),
        (2, 2),
    ),
    "function of others": (
        lambda n: n.do({"A": "B/4"}),
        lambda t, a, b: ((0.05 * a * b - 0.05 * b) / 4, 0.05 * a * b - 0.05 * b),
        (0.5, 2),
    ),
}


@pytest.mark.parametrize("name", INTERVENTIONS)
def test_interventions_match_explicit_rate_equations(name):
    intervene, rhs, start = INTERVENTIONS[name]
    end = 5 if name == "equation" else 20  # this case diverges later
    times = np.linspace(0, end, 5)
    expected = solve_ivp(lambda t, x: rhs(t, *x), (0, end), start, "DOP853", times, rtol=1e-12, atol=1e-15).y
    for model in (intervene(PREDATION), intervene(PREDATION).to_ode()):
        np.testing.assert_allclose(model.simulate(times)[["A", "B"]].T, expected, rtol=1e-7, atol=1e-10)
    assert PREDATION.start == {"A": 1, "B": 2}


def test_simulate_handles_stiff_kinetics():
    """Robertson's network, whose rates span nine orders of magnitude."""
    network = md.ReactionNetwork(
        {"a": "A -> B @ 0.04", "b": "2 B -> B + C @ 3e7", "c": "B + C -> A + C @ 1e4"}, start={"A": 1}
    )
    path = network.simulate([40, 1e11])
    evaluate_drift = network.to_ode().compiled.evaluate_drift
    reference = solve_ivp(lambda t, x: evaluate_drift(x), (0, 40), [1, 0, 0], "Radau", rtol=1e-9, atol=1e-14)
    np.testing.assert_allclose(path[["A", "B", "C"]].iloc[0], reference.y[:, -1], rtol=1e-6)
    # In the end B = 4e-6 A, so dA/dt = −3e7 B², and A falls as 1/t.
    assert path["A"].iloc[1] == pytest.approx(1 / (3e7 * 4e-6**2 * 1e11), rel=1e-3)


def test_simulate_samples_start_and_measurement_noise():
    decay = md.ReactionNetwork({"r": "A -> B @ 1"}, start={"A": stats.uniform(1, 2)})
    path = decay.simulate([0, 1], measurement_noise={"B": 0.1}, repetitions=300, seed=1)
    first, last = (path[path["time"] == time].set_index("repetition") for time in (0, 1))
    assert stats.kstest(first["A"], stats.uniform(1, 2).cdf).pvalue > 0.01
    np.testing.assert_allclose(last["A"], first["A"] / math.e, rtol=1e-8)
    assert stats.kstest(last["B"] - first["A"] + last["A"], stats.norm(0, 0.1).cdf).pvalue > 0.01
    assert path.equals(decay.simulate([0, 1], {"B": 0.1}, 300, seed=1))


def test_to_sde_shares_noise_within_reaction():
    sde = ENZYME.to_sde()
    assert sde.variables == ("E", "S", "C", "P")
    changes, rates = np.array([[-1, -1, 1, 0], [1, 1, -1, 0], [1, 0, -1, 1]]), np.array([2 * 3, 5, 0.5 * 5])
    point = np.array([[2.0], [3], [5], [7]])
    np.testing.assert_allclose(sde.compiled.evaluate_drift(point)[:, 0], rates @ changes)
    np.testing.assert_allclose(sde.compiled.evaluate_noise_covariance(point)[..., 0], (changes.T * rates) @ changes)
    with pytest.raises(md.Undefined, match="net rate of a reversible reaction"):
        md.ReactionNetwork({"r": "A -> B ; A - B"}).to_sde()


def test_causal_graph_follows_rate_equations():
    assert set(md.causal_graph(GENE).edges) == {("m", "p")}
    assert set(md.causal_graph(ENZYME).predecessors("P")) == {"C"}
    assert not list(md.causal_graph(ENZYME.do({"C": 1})).predecessors("C"))
    assert not md.causal_graph(GENE.with_parameters({"kp": 0})).edges


def test_do_with_constant_removes_confounding():
    fork = md.ReactionNetwork({"a": "-> Z @ 1", "b": "Z -> Z + X @ 1", "c": "X + Z -> X + Z + Y @ 1"})
    assert not md.has_natural_effect(fork, source="X", target="Y")
    assert md.has_natural_effect(fork.do({"Z": 2}), source="X", target="Y")


@pytest.mark.parametrize(
    "text", ["2 A -> B @ k", "2A->B@k", "A + A → B @ k", "2*A -> 1 B @ k", " 2.0 A\t-> B ; k*A^2 "]
)
def test_parse_reaction_accepts_equivalent_notations(text):
    path = md.ReactionNetwork({"r": text}, {"k": 0.5}, {"A": 1}).simulate([1])
    assert (path["A"].item(), path["B"].item()) == pytest.approx((0.5, 0.25), rel=1e-8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A -> B", "has no rate"),
        ("A = B @ 1", "exactly one '->'"),
        ("A <-> B @ 1", "one reaction for each direction"),
        ("A - B -> @ 1", "'A - B' is not a species"),
        ("0 A -> B @ 1", "positive coefficient"),
        ("A -> B @ -1", "must be finite and >= 0"),
        ("A -> B @ kk", "'kk'"),
        ("A -> B ; __import__('os')", "__import__"),
        ("A -> k @ 1", "'k'"),
        ("5000 A -> @ 1", "up to order"),
        ("A -> B @ 9**9**9**9", "'r'"),
        ("A -> B ; " + "(" * 10_000 + "A" + ")" * 10_000, "'r'"),
        (3, "must be a string"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_parse_reaction_reports_invalid_text(text, message):
    with pytest.raises(md.InputError, match=message):
        md.ReactionNetwork({"r": text}, {"k": 1})


FRAGMENTS = [
    *"ABCkt+-*/^@;().,0129 e_<>=→∅\n\x00é心²½'[]#\\",
    "->",
    "->",
    "1e999",
    "1e-400",
    "**",
    "exp(",
    "nan",
    "time",
]
FRAGMENTS += ["min(", "lambda", "9" * 400, "if", "٣", "\ud800", "A ", " + B"]


def generate_mutated_reaction(rng):
    text = list(rng.choice(["A + B -> 2 B @ k", " -> A @ 0.4", "A -> B ; k*A/(2 + A)", "2 A -> ; exp(-B)*A^2"]))
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(len(text) + 1)
        text[index : index + rng.randint(0, 2)] = rng.choices(FRAGMENTS, k=rng.randint(0, 2))
    return "".join(text)


def test_fuzzed_reactions_round_trip_or_raise():
    rng, valid_count = random.Random(0), 0
    for _ in range(1500):
        try:
            network = md.ReactionNetwork(
                {"r": generate_mutated_reaction(rng), "other": "A -> B @ 1"}, {"k": 1}, {"A": 2}
            )
        except md.Error:
            continue
        valid_count += 1
        restored = md.ReactionNetwork(network.reactions, network.parameters, network.start)
        assert repr(restored.to_ode()) == repr(pickle.loads(pickle.dumps(network)).to_ode())
    assert 100 < valid_count < 1400


def test_with_equations_accepts_callable_rate_law():
    network = md.ReactionNetwork({"in": "-> A @ 2", "out": "A -> @ k"}, {"k": 0.5})
    network = network.with_equations({"out": lambda A, k: 2 * k * A})  # noqa: N803 (the species name)
    assert network.simulate([1])["A"].item() == pytest.approx(2 - 2 / np.e)
    assert md.discretize(network).stationary().variance() == pytest.approx(2)


def test_to_sde_preserves_conserved_totals():
    network = md.ReactionNetwork({"on": "A + B -> C @ 1", "off": "C -> A + B @ 1"}, start={"A": 2, "B": 6})
    paths = network.to_sde().simulate([0.5], repetitions=2)
    assert paths["C"].std() > 0
    assert (paths["A"] + paths["C"]).to_numpy() == pytest.approx(2)
