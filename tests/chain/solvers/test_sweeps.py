import numpy as np
import pytest
from scipy import sparse

import markovdce as md
from markovdce._chain.operators import asynchronous
from markovdce._chain.solvers.absorption_sweeps import absorb_by_sweeps
from markovdce._chain.solvers.stationary import solve_accelerated_chain


@pytest.mark.parametrize("seed", range(3))
def test_hypercube_sweeps_match_elimination_in_every_entry(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(asynchronous, "_SWEEP_BIT_COUNTS", range(6, 33))
    parents = np.random.default_rng(seed).integers(8, size=(8, 3))
    (path := tmp_path / "net.bnet").write_text(
        "".join(f"n{k}, n{a} & !n{b} | !n{c}\n" for k, (a, b, c) in enumerate(parents))
    )
    chain = md.load(path, noise=0.01, update="asynchronous", rates={"n0": 3, "n7": 0.5})
    explicit = md.MarkovChain.from_generator(chain.generator, chain.variables)
    assert solve_accelerated_chain(chain.operator).probabilities == pytest.approx(
        explicit.stationary().probabilities, rel=1e-9, abs=0
    )
    actual, expected = (
        md.effects(x, ["transfer_entropy", "liang_kleeman_flow"], target="n3") for x in (chain, explicit)
    )
    assert actual["value"].tolist() == pytest.approx(expected["value"].tolist(), abs=1e-11)


@pytest.mark.parametrize(("size", "converges"), [(9, True), (400, False)])
def test_absorb_by_sweeps_gives_gamblers_ruin_or_gives_up(size, converges):
    jumps = sparse.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(size, size), format="csr")
    states = np.arange(size)
    result = absorb_by_sweeps(jumps, states % (size - 1) == 0, (states == 2) * 1.0, 1e-17)
    assert result[[0, -1]].tolist() == pytest.approx([0.75, 0.25], rel=1e-14) if converges else result is None
