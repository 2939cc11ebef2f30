import json
from pathlib import Path

import numpy as np
import pytest

import markovdce as md

VERSION_1 = Path(__file__).parent / "version1"
TABLE = [[0.75, 0.25], [0.5, 0.5]]
CHAINS = {
    "matrix": lambda: md.MarkovChain(TABLE, {"心拍": ["1", "=1+1"], "on": [True], "level": [2.0]}),
    "generator": lambda: md.MarkovChain.from_generator(
        [[-1, 1], [2, -2]], {"x": 2, "y": [-3, 7]}, states=[[1, 0], [0, 1]]
    ),
    "mechanisms": lambda: md.MarkovChain.from_mechanisms(
        {"x": 2, "y": ["low", "high"]}, {"y": ([], [0.25, 0.75]), "x": ([("y", -2)], TABLE)}
    ),
    "asynchronous": lambda: md.MarkovChain.from_mechanisms(
        {"x": 2, "y": 2}, {"x": (["y"], TABLE), "y": (["x"], TABLE)}, update="asynchronous"
    ),
}


def get_contents(chain):
    if chain.mechanisms is None:
        numbers = (chain.generator if chain.continuous else chain.matrix).toarray().tolist()
    else:
        numbers = {name: (parents, table.tolist()) for name, (parents, table) in chain.mechanisms.items()}
    states = None if chain.states is None else chain.states.tolist()
    return repr(dict(chain.variables)), chain.continuous, states, numbers  # repr distinguishes 1 from 1.0 and True


@pytest.fixture
def saved_path(tmp_path):
    md.save(CHAINS["matrix"](), tmp_path / "m.npz")
    return tmp_path / "m.npz"


@pytest.mark.parametrize("kind", CHAINS)
def test_save_round_trips(tmp_path, kind):
    md.save(CHAINS[kind](), tmp_path / "m.NPZ")
    assert get_contents(md.load(tmp_path / "m.NPZ")) == get_contents(CHAINS[kind]())


@pytest.mark.parametrize("kind", CHAINS)
def test_load_reads_format_version_1(kind):
    assert get_contents(md.load(VERSION_1 / f"{kind}.npz")) == get_contents(CHAINS[kind]())


def test_save_keeps_mechanisms_factored(load_text, tmp_path):
    chain = load_text("ring.bnet", "\n".join(f"n{i}, n{(i + 1) % 100}" for i in range(100)), noise=0.01)
    md.save(chain, tmp_path / "m.npz")
    assert get_contents(md.load(tmp_path / "m.npz")) == get_contents(chain)


def test_save_interrupted_keeps_existing_file(saved_path, monkeypatch):
    def interrupt(file, **arrays):
        file.write(b"PK")
        raise KeyboardInterrupt

    before = saved_path.read_bytes()
    monkeypatch.setattr(np, "savez_compressed", interrupt)
    with pytest.raises(KeyboardInterrupt):
        md.save(CHAINS["generator"](), saved_path)
    assert [path.read_bytes() for path in saved_path.parent.iterdir()] == [before]


@pytest.mark.parametrize(("name", "message"), [("m.csv", "must have the extension"), ("no/m.npz", "cannot be written")])
def test_save_rejects_invalid_path(tmp_path, name, message):
    with pytest.raises(md.InputError, match=message):
        md.save(CHAINS["matrix"](), tmp_path / name)


def test_load_rejects_truncated_archive(load_text, saved_path):
    content = saved_path.read_bytes()
    for length in range(1, len(content), 37):
        with pytest.raises(md.InputError, match="truncated"):
            load_text("cut.npz", content[:length])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"markovdce": np.frombuffer(json.dumps({"version": 3}).encode(), np.uint8)}, "version 3.*Upgrade"),
        ({"indices": np.array([0, 1, 0, 10**9])}, "corrupt"),
        ({"data": np.array([0.75, 0.25, 0.5, 0.5], dtype=object)}, "allow_pickle"),
    ],
)
def test_load_rejects_altered_archive(saved_path, changes, message):
    with np.load(saved_path) as archive:
        arrays = {**archive, **changes}
    np.savez(saved_path, **arrays)
    with pytest.raises(md.InputError, match=message):
        md.load(saved_path)


def test_load_rejects_foreign_archive(tmp_path):
    np.savez(tmp_path / "m.npz", matrix=np.eye(2))
    with pytest.raises(md.InputError, match="not written by"):
        md.load(tmp_path / "m.npz")


def test_save_preserves_history_of_estimated_chain(tmp_path):
    y = np.random.default_rng(0).integers(2, size=3000)
    chain = md.estimate_chain({"x": np.roll(y, 2), "y": y}, history=2)
    md.save(chain, tmp_path / "m.npz")
    loaded = md.load(tmp_path / "m.npz")
    assert get_contents(loaded) == get_contents(chain)
    effect = md.transfer_entropy(loaded, source="y", target="x", history=2, base=2)
    assert effect.value == pytest.approx(1, abs=0.01)
    graph = md.causal_graph(loaded, "micro", steps=2)
    assert {name for name, _ in graph} == {"x", "y"} and list(graph.pred["x", 2]) == [("y", 0)]


def test_save_keeps_logical_rules_rates_and_interventions(load_text, tmp_path):
    inputs = [f"n{index}" for index in range(60)]
    text = f"a, {' & '.join(inputs)}\nb, !b, 0.5\nb, n0, 0.5\n" + "".join(f"{name}, {name}\n" for name in inputs)
    chain = load_text("wide.bnet", text, noise=0.01, update="asynchronous", rates={"b": 2}).do({"n0": 1})
    md.save(chain, tmp_path / "wide.npz")
    restored = md.load(tmp_path / "wide.npz")
    assert restored.mechanisms.definitions == chain.mechanisms.definitions
    assert restored.simulate(20, md.InitialCondition(rest=0)).equals(chain.simulate(20, md.InitialCondition(rest=0)))
