"""The transfer entropy of the entire past."""

import math

import numpy as np
import pytest
from scipy import integrate, linalg
from support.systems import make_binary_chain, make_random_system

import markovdce as md
from markovdce._backends.chain import whole_past

PAIR = {"source": "y", "target": "x", "history": math.inf}


def test_whole_past_of_sticky_chain_matches_published_value():
    effect = md.transfer_entropy(make_binary_chain(1 / 100, 0.5), **PAIR, base=2)
    assert (round(effect.value, 5), effect.method) == (0.04518, "chain")
    assert effect.error < 5e-6


@pytest.mark.parametrize("arguments", [{}, {"horizon": (1, 3)}, {"given": "z"}], ids=str)
def test_whole_past_is_limit_of_finite_histories(arguments):
    chain = make_random_system("matrix", 1, {"x": 2, "y": 2, "z": 2}).chain
    effect = md.transfer_entropy(chain, **PAIR, **arguments, tolerance=1e-3)
    shorter, longer = (md.transfer_entropy(chain, **PAIR | {"history": n}, **arguments).value for n in (6, 7))
    assert abs(effect.value - longer) <= effect.error + 2 * abs(longer - shorter) <= 1e-2 * longer


def compute_renewal_rate(on_rate, off_rate, firing_rate):
    """X flips at `firing_rate` while y is on. Each flip reveals y, so the filter is a function of the time since."""
    between_flips = np.array([[-on_rate, on_rate], [off_rate, -off_rate - firing_rate]])

    def compute_surprisal_density(time):
        belief = linalg.expm(time * between_flips)[1]
        return -firing_rate * belief[1] * math.log(belief[1] / belief.sum())

    flip_rate = firing_rate * on_rate / (on_rate + off_rate)
    end = 40 / abs(np.linalg.eigvals(between_flips)).min()
    return flip_rate * integrate.quad(compute_surprisal_density, 0, end, epsabs=1e-12, points=[0.1, 1], limit=200)[0]


@pytest.mark.parametrize("rates", [(1, 2, 5), (0.02, 0.5, 30)])
def test_path_information_rate_matches_renewal_integral(rates):
    on_rate, off_rate, firing_rate = rates
    expected = compute_renewal_rate(*rates)
    generator = np.kron(np.eye(2), [[-on_rate, on_rate], [off_rate, -off_rate]])
    generator = generator + np.kron([[-1, 1], [1, -1]], np.diag([0, firing_rate]))
    reactions = {"on": f"-> y @ {on_rate}*(1 - y)", "off": f"y -> @ {off_rate}"}
    reactions |= {"up": f"-> x @ {firing_rate}*y*(1 - x)", "down": f"x + y -> y @ {firing_rate}"}
    for system in (md.MarkovChain.from_generator(generator, {"x": 2, "y": 2}), md.ReactionNetwork(reactions)):
        effect = md.transfer_entropy(system, **PAIR)
        assert abs(effect.value - expected) <= effect.error <= 1e-4 * expected


@pytest.mark.parametrize(("kind", "horizon"), [("matrix", 1), ("generator", 0.3)])
def test_sampled_filter_agrees_with_bounds(kind, horizon):
    chain = make_random_system(kind, 2, {"x": 2, "y": 2}).chain
    bounded = md.transfer_entropy(chain, **PAIR, horizon=horizon, tolerance=1e-2)
    sampled = md.transfer_entropy(chain, **PAIR, horizon=horizon, method="monte_carlo", tolerance=0.05)
    assert (bounded.method, sampled.method) == ("chain", "monte_carlo")
    assert abs(sampled.value - bounded.value) <= sampled.error + bounded.error <= 0.07 * bounded.value


def test_bounds_that_do_not_close_pass_to_sampling(monkeypatch):
    monkeypatch.setattr(whole_past, "_AUTO_WORK_LIMIT", 10)
    monkeypatch.setattr(whole_past, "_EXACT_WORK_LIMIT", 10)
    chain = make_binary_chain(0.2, 0.5)
    table = md.effects(chain, source="y", history=math.inf)
    expected = md.transfer_entropy(chain, **PAIR | {"history": 8}).value
    assert table["method"].item() == "monte_carlo"
    assert abs(table["value"].item() - expected) <= table["error"].item()
    with pytest.raises(md.NotConverged, match="method='monte_carlo'"):
        md.transfer_entropy(chain, **PAIR, method="exact")


def test_whole_past_of_linear_system_is_half_of_granger_causality():
    assert md.transfer_entropy(md.LinearSDE([[-1, 1], [0, -1]], 1), **PAIR).value == pytest.approx(0.5**0.5 - 0.5)
    system = md.VAR([[0.5, 0.4, 0.2], [0.1, 0.6, 0.3], [0, 0.2, 0.5]], 1)
    expected = md.transfer_entropy(system, **PAIR | {"history": 40}).value
    assert md.transfer_entropy(system, **PAIR).value == pytest.approx(expected, rel=1e-10)
    assert md.granger_causality(system, source="y", target="x").value == pytest.approx(2 * expected, rel=1e-10)


def test_whole_past_is_zero_without_path_and_rejects_initial():
    chain = make_binary_chain(0.1, 0.5)
    assert md.transfer_entropy(chain, source="x", target="y", history=math.inf).value == 0
    with pytest.raises(md.InputError, match="Omit `initial`"):
        md.transfer_entropy(chain, **PAIR, initial="uniform")
    with pytest.raises(md.Undefined, match="Add noise"):
        md.transfer_entropy(make_binary_chain(1, 0.5), **PAIR)
    with pytest.raises(md.Unsupported, match="finite `history`"):
        md.transfer_entropy(md.SDE({"x": "y - x^3", "y": "-y"}, {"x": 1, "y": 1}), **PAIR)


def test_whole_past_error_on_grid_covers_linear_value():
    model = md.VAR([[0.5, 0.4], [0, 0.7]], np.eye(2), ["x", "y"])
    effect = md.transfer_entropy(md.discretize(model, cells=12), source="y", target="x", history=math.inf)
    assert abs(effect.value - md.granger_causality(model, source="y", target="x").value / 2) <= effect.error < 1e-3
