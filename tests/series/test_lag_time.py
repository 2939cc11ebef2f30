import numpy as np
import pytest

import markovdce as md

MATRIX = np.array([[0.96, 0.04, 0], [0.1, 0.8, 0.1], [0, 0.02, 0.98]])


@pytest.fixture(scope="module")
def states():
    return md.MarkovChain(MATRIX).simulate(30_000)["state"].to_numpy()


def test_estimate_chain_counts_pairs_within_each_trial(states):
    trials, counts = [states[:3], states[3:5000], states[5000:5002], states[5002:9000], states[-4:]], np.zeros((3, 3))
    for trial in trials:
        np.add.at(counts, (trial[:-7], trial[7:]), 1)
    chain = md.estimate_chain(trials, lag=7)
    assert chain.matrix.toarray() == pytest.approx(counts / counts.sum(axis=1, keepdims=True))
    assert (md.estimate_chain(states.tolist(), lag=7).matrix != md.estimate_chain(states, lag=7).matrix).nnz == 0
    with pytest.raises(md.Undefined, match="Reduce"):
        md.estimate_chain([states[:5], states[5:10]], lag=7)


@pytest.mark.parametrize("history", [1, 2])
@pytest.mark.filterwarnings("ignore::markovdce.Note")
def test_errors_at_lag_cover_matrix_power(states, history):
    chain, truth = (
        md.estimate_chain(states, history=history, lag=10),
        md.MarkovChain(np.linalg.matrix_power(MATRIX, 10), {"x1": 3}),
    )
    result = md.query(chain, [("x1", 1)], given={("x1", 0): 0})
    assert abs(result.to_numpy() - truth.propagate({"x1": 0}, 1).to_numpy()).sum() <= result.error < 0.15
    time = chain.hitting_time({"x1": 2})
    assert abs(time - truth.hitting_time({"x1": 2})) <= time.error < time


def test_implied_timescales_of_markov_chain_are_constant(states):
    table = md.estimate_timescales(states, [1, 3, 6], 2)
    expected = np.tile(md.MarkovChain(MATRIX).timescales(2), 3)
    assert table["lag"].tolist() == [1, 1, 3, 3, 6, 6] and table["mode"].tolist() == [1, 2] * 3
    assert (abs(table["timescale"] - expected) <= table["error"]).all() and (table["error"] < 0.4 * expected).all()


def test_number_selects_its_bin():
    chain = md.estimate_chain(np.random.default_rng(0).normal(size=500), {"x1": [-1, 0.5]})
    assert [chain.propagate({"x1": x}, 0).to_numpy().argmax() for x in (-9, -1, 0.49, 0.5)] == [0, 1, 1, 2]


def test_estimate_matches_deeptime(states):
    msm = pytest.importorskip("deeptime.markov.msm")
    model = msm.MaximumLikelihoodMSM(reversible=False, lagtime=5).fit_fetch(2 * states)
    chain, converted = md.estimate_chain(2 * states, lag=5), md.MarkovChain.from_deeptime(model)
    assert chain.matrix.toarray() == pytest.approx(converted.matrix.toarray())
    assert converted.variables["state"] == chain.variables["x1"] == (0, 2, 4)
    assert md.estimate_timescales(states, [5])["timescale"].tolist() == pytest.approx(model.timescales())


def test_from_deeptime_rejects_other_objects():
    with pytest.raises(md.InputError, match="fetch_model"):
        md.MarkovChain.from_deeptime(MATRIX)
