import math
import pickle

import numpy as np
import pytest
from scipy import integrate, stats
from support.commands import run_command, run_json_command
from support.metastable_chains import create_double_well

import markovdce as md

POSITIVE = md.Interval(0, math.inf)


def compute_escape_time(barrier, start, goal):
    x = np.linspace(-1.8, goal, 200_001)
    potential = barrier * (x**2 - 1) ** 2
    occupation = integrate.cumulative_trapezoid(np.exp(-potential), x, initial=0)
    times = integrate.cumulative_trapezoid(np.exp(potential) * occupation, x, initial=0)
    return times[-1] - np.interp(start, x, times)


@pytest.fixture(scope="module")
def counter():
    rng = np.random.default_rng(0)
    return md.MarkovChain(rng.dirichlet(np.ones(8), 8), {"n": [0, 1, 2, 5], "y": 2})


def test_interval_matches_labels_from_low_to_below_high(counter):
    interval, labels, stationary = md.Interval(1, 5), [1, 2], counter.stationary()
    assert stationary.prob({"n": interval}) == stationary.prob({"n": labels})
    assert stationary.prob({"n": [interval, 5]}) == stationary.prob({"n": [1, 2, 5]})
    assert stationary.given({"n": interval}).mean("y") == stationary.given({"n": labels}).mean("y")
    assert counter.hitting_time({"n": interval}, {"n": 0}) == counter.hitting_time({"n": labels}, {"n": 0})
    first, second = (md.query(counter, [("y", 1)], given={("n", 0): x}).mean() for x in (interval, labels))
    assert first == second


def test_interval_as_setting_is_restricted_stationary_marginal(counter):
    interval = md.Interval(1, 5)
    marginal = counter.stationary().given({"n": interval}).marginal("n")
    for compute in (
        lambda x: counter.propagate({"n": x}, 1),
        lambda x: counter.do({"n": x}).stationary(),
        lambda x: md.query(counter, [("y", 1)], do={("n", 0): x}),
    ):
        assert compute(interval).to_numpy() == pytest.approx(compute(marginal).to_numpy(), rel=1e-12)
    effect = md.average_causal_effect(counter, source="n", target="y", values=(0, interval))
    means = [counter.propagate({"n": x}, 1).mean("y") for x in (0, marginal)]
    assert effect.value == pytest.approx(means[1] - means[0], rel=1e-12)


def test_invalid_intervals_and_points_raise(counter):
    with pytest.raises(md.InputError, match="`low` < `high`"):
        md.Interval(1, math.nan)
    with pytest.raises(md.InputError, match="contains no value of 'n'"):
        counter.propagate({"n": md.Interval(3, 4)}, 1)
    with pytest.raises(md.InputError, match="needs numeric labels"):
        md.MarkovChain([[1]], {"sky": ["clear"]}).stationary().prob({"sky": POSITIVE})
    with pytest.raises(md.InputError, match="Unknown label"):
        counter.propagate({"n": 0.5}, 1)
    with pytest.raises(md.InputError, match=r"No cell of 'x' contains 2\. The cells span -1\.8 to 1\.8"):
        md.discretize(create_double_well(1), cells=20).propagate({"x": 2}, 1)


def test_number_selects_its_cell_after_saving_and_pickling(tmp_path):
    chain = md.discretize(create_double_well(1), cells=18)
    md.save(chain, tmp_path / "well.npz")
    for copy in (chain, md.load(tmp_path / "well.npz"), pickle.loads(pickle.dumps(chain))):
        for value, index in [(-1.8, 0), (0.01, 9), (0.19, 9), (0.21, 10), (1.8, 17)]:
            assert copy.propagate({"x": value}, 0).to_numpy().argmax() == index
    assert chain.propagate({"x": {0.01: 0.25, 0.02: 0.75}}, 0).prob({"x": 0.1}) == 1
    arguments = "query", tmp_path / "well.npz", "x@1", "--given"
    for text, value in [("0.3", 0.3), ("0..", POSITIVE), ("-1..0.25", md.Interval(-1, 0.25))]:
        probabilities = [row["probability"] for row in run_json_command(*arguments, f"x@0={text}")]
        assert probabilities == pytest.approx(md.query(chain, [("x", 1)], given={("x", 0): value}).to_numpy())
    assert "`low` < `high`" in run_command(*arguments, "x@0=1..0", exit_code=2).stderr


def test_interval_wraps_on_periodic_axis():
    chain = md.discretize(md.SDE({"x": "0"}, {"x": math.sqrt(2)}, periodic={"x": (0, 1)}), cells=50)
    assert chain.stationary().prob({"x": md.Interval(-0.105, 0.2)}) == pytest.approx(0.305)
    assert chain.propagate({"x": -0.01}, 0).to_numpy().argmax() == 49
    time = chain.hitting_time({"x": md.Interval(-0.003, 0.2)}, {"x": 0.51})
    assert time == pytest.approx((0.51 - 0.2) * (0.997 - 0.51) / 2, rel=1e-3)


@pytest.mark.parametrize("barrier", [2, 30])
def test_escape_time_matches_quadrature_within_its_error(barrier):
    chain = md.discretize(create_double_well(barrier), cells=1600)
    for goal in (-0.3, 0.8):
        time, expected = (
            chain.hitting_time({"x": md.Interval(goal, math.inf)}, {"x": -1}),
            compute_escape_time(barrier, -1, goal),
        )
        assert abs(time - expected) <= time.error < 0.03 * expected


def test_interval_bound_inside_cell_converges_at_second_order():
    model = md.SDE({"x": "-x"}, {"x": math.sqrt(2)}, bounds={"x": (-7.5, 7.5)})
    expected_time = integrate.quad(lambda x: stats.norm.cdf(x) / stats.norm.pdf(x), 0, 1.234)[0]
    for cells in (75, 151, 301):
        chain, goal = md.discretize(model, cells=cells), {"x": md.Interval(1.234, math.inf)}
        time, probability = chain.hitting_time(goal, {"x": 0}), chain.stationary().prob(goal)
        assert abs(time - expected_time) < min(time.error, 1.5 * (15 / cells) ** 2)
        assert abs(probability - stats.norm.sf(1.234)) < min(probability.error, 0.05 * (15 / cells) ** 2)
    times = chain.timescales(2)
    assert (abs(times - [1, 0.5]) <= times.error).all() and (times.error < 1e-2).all()
    assert type(2 * times) is type(pickle.loads(pickle.dumps(times))) is np.ndarray


def test_hitting_time_of_map_matches_integral_equation():
    chain = md.discretize(md.Map({"x": "0.5*x + e"}, noise={"e": stats.norm()}), cells=150)
    nodes, weights = np.polynomial.legendre.leggauss(80)
    nodes, weights = 5 * nodes - 3.7, 5 * weights  # from −8.7 to 1.3
    times = np.linalg.solve(np.eye(80) - stats.norm.pdf(nodes - 0.5 * nodes[:, None]) * weights, np.ones(80))
    expected = 1 + stats.norm.pdf(nodes) * weights @ times
    time = chain.hitting_time({"x": md.Interval(1.3, math.inf)}, {"x": 0})
    assert abs(time - expected) <= time.error < 0.1 * expected
