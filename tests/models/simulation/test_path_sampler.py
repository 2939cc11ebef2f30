"""The variants of the compiled kernel behind `simulate`: one path, SIMD vectors, Python functions and workers."""

import numpy as np
import pytest
from scipy import stats

import markovdce as md
from markovdce._models.equations.simulator import EquationSimulator
from markovdce._models.simulation.normal_draws import draw_normal


def test_normal_draws_are_normal_and_independent():
    draws = draw_normal((2, 400_000), np.random.default_rng(0), 1.0, 2.0)
    assert stats.kstest(draws.ravel(), stats.norm(1, 2).cdf).pvalue > 0.01
    scores = (draws - 1) / 2  # the two rows share their uniform numbers
    assert np.mean(abs(scores) > 3.5) == pytest.approx(2 * stats.norm.sf(3.5), rel=0.2)
    assert abs(np.corrcoef([*scores, *scores**2]) - np.eye(4)).max() < 0.011  # 4 standard errors of a skewness


@pytest.mark.parametrize("repetitions", [1, 5, 130])
@pytest.mark.parametrize("update", ["3.9*x*(1 - x)", lambda x: 3.9 * np.asarray(x) * (1 - np.asarray(x))])
def test_chaotic_map_matches_python_loop_exactly(update, repetitions):
    times = [0, 3, 4, 700]
    table = md.Map({"x": update}, start={"x": stats.uniform()}).simulate(times, repetitions=repetitions)
    paths = table["x"].to_numpy().reshape(repetitions, -1).T
    expected = [paths[0]]
    for _ in range(times[-1]):
        expected.append(3.9 * expected[-1] * (1 - expected[-1]))
    np.testing.assert_array_equal(paths, np.array(expected)[times])


@pytest.mark.parametrize("repetitions", [3, 60])
def test_opaque_function_with_individual_step_sizes_matches_solution(repetitions):
    drift = {"x": lambda x: -(np.asarray(x) ** 3), "y": 0}
    table = md.SDE(drift, {"y": 1}, start={"x": stats.uniform(0.1, 5)}).simulate([0, 0.5, 2], repetitions=repetitions)
    starts = table["x"].to_numpy()[::3].repeat(3)
    np.testing.assert_allclose(table["x"], starts / np.sqrt(1 + 2 * starts**2 * table["time"]), rtol=1e-5)


def test_exception_of_python_function_stops_kernel():
    def update(x):
        if np.max(np.asarray(x)) > 5:
            raise KeyboardInterrupt
        return x + 1

    with pytest.raises(KeyboardInterrupt):
        md.Map({"x": update}).simulate(10)


def test_random_python_function_is_called_at_every_step():
    rng = np.random.default_rng(0)
    assert md.Map({"x": lambda x: 0 * x + rng.random()}).simulate(20)["x"].nunique() == 20


@pytest.mark.parametrize(
    ("model", "repetitions"),
    [
        (md.SDE({"x": "x - x^3"}, {"x": 1}), 300),
        (md.Map({"x": "x/2 + e"}, {"e": stats.gamma(2)}), 300),
        (md.LinearSDE([[-1]], 1, ["x"]), 1100),
        (md.ODE({"x": "-x"}, start={"x": stats.norm()}), 3),
    ],
)
def test_simulate_is_independent_of_n_jobs(model, repetitions):
    from joblib import parallel_config

    with parallel_config("threading"):
        serial, parallel = (model.simulate([1, 2], repetitions=repetitions, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert serial.equals(parallel) and serial["x"].nunique() == 2 * repetitions
    with pytest.raises(md.InputError, match="`n_jobs`"):
        model.simulate([1], n_jobs=0)


@pytest.mark.parametrize(("snapshot_count", "interval"), [(3, 100_001), (50_000, 7)])
def test_record_steps_counts_steps_across_chunks(snapshot_count, interval):
    states = np.zeros((2, 5))
    simulator = EquationSimulator(md.SDE({"x": 1, "y": 0}, {"y": 1}), states)
    x, _ = simulator.record_steps(states, snapshot_count, interval, 0.75, np.random.default_rng(0))
    assert (0.75 * interval * np.arange(1, snapshot_count + 1) == x.T).all()
