"""`simulate(method="gillespie")` against closed forms, the master equation and the deterministic event solver."""

import math

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import markovdce as md
from markovdce._cli import main
from markovdce._models.reactions.gillespie import simulator
from markovdce._models.reactions.gillespie.time_bounds import WINDOW_END, bound_in_time
from markovdce._models.reactions.jump_process import JumpProcess
from markovdce._models.simulation.events import Event
from markovdce._symbolic.codegen import CompiledFunction
from markovdce._symbolic.expressions import TIME
from markovdce._symbolic.parsing import parse_expression

MIN_P_VALUE = 1e-4


def sample_counts(network, name, time, repetitions=4000, **options):
    return network.simulate([time], method="gillespie", repetitions=repetitions, **options)[name].to_numpy()


def assert_distribution(counts, cdf):
    """Apply the Dvoretzky-Kiefer-Wolfowitz bound, which also holds for a discrete distribution."""
    values = np.arange(counts.max() + 1)
    distance = abs(stats.ecdf(counts).cdf.evaluate(values) - cdf(values)).max()
    assert distance < math.sqrt(math.log(2 / MIN_P_VALUE) / (2 * len(counts)))


def create_event(trigger, assignments, delay="0", priority=None, **options):
    def parse(text):
        return text and parse_expression(text, ["A", "B", "C"], "the event")

    formulas = {name: parse(text) for name, text in assignments.items()}
    conditions = {"trigger": parse(trigger), "delay": parse(delay), "priority": parse(priority)}
    return Event(name="pulse", assignments=formulas, **conditions, **options)


@pytest.mark.parametrize(
    "reactions",
    [
        {"in": "-> A @ 6", "bind": "2 A -> B @ 0.3", "unbind": "B -> 2 A @ 1", "out": "A -> @ 0.5"},
        {"in": "-> A ; 20/(1 + (B/3)^2.5)", "make": "3 A -> B @ 0.02", "out": "A -> ; 3", "decay": "B -> @ 1"},
        {"in": "-> A ; 4*gamma(1 + 1/(1 + B))", "make": "A -> B @ 0.4", "decay": "B -> @ 1"},  # gamma has no opcode
    ],
)
def test_simulate_matches_master_equation(reactions):
    network = md.ReactionNetwork(reactions, start={"A": 2})
    chain = md.discretize(network, until=1.5)
    marginal = chain.propagate(chain.start, 1.5).marginal("A")
    exact = stats.rv_discrete(values=(marginal.variables["A"], marginal.probabilities))
    assert_distribution(sample_counts(network, "A", 1.5), exact.cdf)


def test_simulate_long_cascade_matches_erlang_distribution():
    network = md.ReactionNetwork({f"r{k}": f"X{k} -> X{k + 1} @ 1" for k in range(37)}, start={"X0": 10})
    assert_distribution(sample_counts(network, "X37", 36, 2000), stats.binom(10, stats.gamma(37).cdf(36)).cdf)


@pytest.mark.parametrize(
    ("rate", "integral"),
    [
        ("4*(1 + sin(5*t))", 8 + 0.8 * (1 - math.cos(10))),
        ("where(abs(t - 1.3) < 1e-7, 3e7, 0)", 6),
        ("1e5*exp(-((t - 0.7)/2e-5)^2)", 2 * math.sqrt(math.pi)),
        ("9*(mod(t, 0.5) < 0.1) + t^2/(1 + t)", 3.6 + math.log(3)),
    ],
)
def test_simulate_time_dependent_inflow_is_poisson(rate, integral):
    assert_distribution(
        sample_counts(md.ReactionNetwork({"in": f"-> A ; {rate}"}), "A", 2), stats.poisson(integral).cdf
    )


def test_simulate_timed_parameter_with_random_start():
    network = md.ReactionNetwork({"out": "A -> @ k"}, parameters={"k": 1}, start={"A": stats.poisson(30)})
    counts = sample_counts(network.with_parameters({"k": "where(t < 5, 0.1, 0)"}), "A", 50)
    assert_distribution(counts, stats.poisson(30 * math.exp(-0.5)).cdf)


@pytest.mark.parametrize(
    "text",
    ["sin(3*t)*cos(x*t)", "(t - x)^2/(t - 1)", "where(t > x and t < 3, -t, tan(t))", "mod(t, x) + (t == x)", "x^t"],
)
def test_bound_in_time_contains_values(text):
    formula, rng = parse_expression(text, ["x"], "the formula"), np.random.default_rng(0)
    x, begin, width, fraction = rng.random((4, 5000)) * [[3], [5], [2], [1]]
    lower, upper = CompiledFunction(bound_in_time(formula), ["x", TIME, WINDOW_END])(x, begin, begin + width**3)
    (values,) = CompiledFunction([formula], ["x", TIME])(x, begin + fraction * width**3)
    assert ((lower <= values) & (values <= upper)).all()
    np.testing.assert_allclose(
        CompiledFunction(bound_in_time(formula), ["x", TIME, WINDOW_END])(x, begin, begin)[1],
        CompiledFunction([formula], ["x", TIME])(x, begin)[0],
    )


@pytest.mark.parametrize("uses_trigger_values", [False, True])
@pytest.mark.parametrize("is_persistent", [False, True])
def test_simulate_events_match_deterministic_solver(uses_trigger_values, is_persistent):
    options = {"uses_trigger_values": uses_trigger_values, "is_persistent": is_persistent}
    events = (
        create_event("sin(2*t) > 0.5", {"A": "A + 1"}),
        create_event("A >= 2 and A < 3", {"B": "B + 10*A"}, delay="4", **options),
        create_event("t >= 5", {"C": "2*C"}, priority="1", **options),
        create_event("t >= 5", {"C": "C + B + 3"}, priority="2", **options),
        create_event("C > 0", {"B": "1"}, is_initially_true=False),
    )
    network = md.ReactionNetwork({"none": "A + B -> C @ 0"}, start={"C": 1}).replace_attributes(events=events)
    times = np.arange(0, 12, 0.37)
    np.testing.assert_allclose(network.simulate(times, method="gillespie"), network.simulate(times))


def test_simulate_event_triggered_by_count():
    event = create_event("A >= 3", {"A": "0", "B": "B + 1"})
    network = md.ReactionNetwork({"in": "-> A @ 5", "none": "B -> @ 0"}).replace_attributes(events=(event,))
    assert_distribution(sample_counts(network, "B", 2), lambda count: stats.poisson(10).cdf(3 * count + 2))
    cycle = event, create_event("A < 3", {"A": "3"})
    with pytest.raises(md.NotConverged, match="triggering each other"):
        sample_counts(network.replace_attributes(events=cycle), "B", 20, 1)


def test_run_trajectories_couples_processes_without_changing_marginals():
    network = md.ReactionNetwork({"in": "-> A @ k", "out": "A -> @ 1"}, parameters={"k": 10})
    pair = simulator.GillespieSimulator(JumpProcess(network), JumpProcess(network.with_parameters({"k": 11})))
    first, second = pair.advance_states(np.zeros((2, 4000)), 1, np.random.default_rng(0))
    for counts, rate in ((first, 10), (second, 11), (second - first, 1)):
        assert_distribution(counts, stats.poisson(rate * (1 - math.exp(-1))).cdf)


def test_simulate_depends_only_on_seed(monkeypatch):
    network = md.ReactionNetwork({"in": "-> A @ 50", "out": "A -> @ 1"})
    expected = sample_counts(network, "A", 3, 40, seed=4)
    assert (sample_counts(network, "A", 3, 40, seed=4, n_jobs=2) == expected).all()
    assert (sample_counts(network, "A", 3, 40, seed=5) != expected).any()
    monkeypatch.setattr(simulator, "_PAUSE_WORK", 1000)
    assert (sample_counts(network, "A", 3, 40, seed=4) == expected).all()


def test_simulate_calls_opaque_function():
    def compute_rate(A):  # noqa: N803
        if np.max(A) > 100:
            raise ValueError("too many")
        return np.array([3.0, 3.0])[np.asarray(A, int) % 2]

    network = md.ReactionNetwork({"in": "-> A @ 1"}).with_equations({"in": compute_rate})
    assert_distribution(sample_counts(network, "A", 1, 500), stats.poisson(3).cdf)
    with pytest.raises(Exception, match="too many"):
        sample_counts(network, "A", 1000, 1)


def test_simulate_rejects_invalid_input(monkeypatch):
    with pytest.raises(md.Undefined, match=r"is -0.5 at the counts \{'A': 3\}"):
        sample_counts(md.ReactionNetwork({"in": "-> A ; 2.5 - A"}), "A", 100, 1)
    with pytest.raises(md.InputError, match=r"initial amount of 'A' is 0\.5"):
        sample_counts(md.ReactionNetwork({"out": "A -> @ 1"}, start={"A": 0.5}), "A", 1)
    growth = md.ReactionNetwork({"birth": "A -> 2 A @ 1"}, start={"A": 1})
    with pytest.raises(md.InputError, match="Unknown method"):
        growth.simulate([1], method="ssa")
    monkeypatch.setattr(simulator, "_PAUSE_WORK", 1e5)
    monkeypatch.setattr(simulator, "MAX_TRAJECTORY_WORK", 1e6)
    with pytest.raises(md.NotConverged, match="too large for Gillespie"):
        sample_counts(growth, "A", 100, 1)


def test_simulate_command_samples_counts(tmp_path):
    path = tmp_path / "decay.toml"
    path.write_text('kind = "reactions"\n[reactions]\nout = "A -> @ 1"\n[start]\nA = 50\n')
    arguments = f"simulate {path} --until 1 --step 1 --method gillespie --repetitions 9 --jobs 2 --format csv"
    rows = CliRunner().invoke(main, arguments).output.splitlines()[2::2]
    assert [float(row.split(",")[-1]) for row in rows] == md.load(path).simulate(
        [0, 1], method="gillespie", repetitions=9
    )["A"][1::2].tolist()
