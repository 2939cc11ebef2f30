import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from support.literal import compute_stationary
from support.systems import KINDS, make_boolean_network, make_random_system

import markovdce as md


@pytest.mark.parametrize("kind", KINDS)
def test_simulate_matches_transition_probabilities(kind):
    system, steps = make_random_system(kind, 0, {"a": 2, "b": 3}), 400_000
    step = {"step": 0.4} if system.continuous else {}
    path = system.chain.simulate(steps, **step)
    state = (3 * path.a + path.b).to_numpy()
    counts = np.bincount(6 * state[:-1] + state[1:], minlength=36).reshape(6, 6)
    expected = counts.sum(axis=1)[:, None] * (expm(0.4 * system.matrix) if system.continuous else system.matrix)
    assert (abs(counts - expected) <= 5 * np.sqrt(expected)).all()
    np.testing.assert_allclose(counts.sum(axis=1) / steps, compute_stationary(system), atol=0.01)
    pd.testing.assert_frame_equal(system.chain.simulate(50, **step), path.head(50))  # short runs are not compiled
    assert not system.chain.simulate(50, seed=1, **step).equals(path.head(50))


def test_simulate_returns_labels_and_applies_lags():
    mechanisms = {"x": ([("y", -2)], np.eye(2)), "y": ([], [0.5, 0.5])}
    path = md.MarkovChain.from_mechanisms({"x": [-1.5, 2], "y": ["off", "on"]}, mechanisms).simulate(100)
    assert list(path.columns) == ["x", "y"]
    assert path.x[2:].tolist() == [{"off": -1.5, "on": 2}[y] for y in path.y[:-2]]


def test_simulate_needs_no_vector_over_all_states():
    chain = md.MarkovChain.from_mechanisms(*make_boolean_network(200, 0.01))
    assert chain.simulate(20, "uniform").shape == (20, 200)
    assert chain.simulate(1, dict.fromkeys(chain.variables, 1)).to_numpy().all()


def test_simulate_stays_in_absorbing_state_in_continuous_time():
    path = md.MarkovChain.from_generator([[-50, 50], [0, 0]]).simulate(4, {"state": 0})
    assert path.state.tolist() == [0, 1, 1, 1]
