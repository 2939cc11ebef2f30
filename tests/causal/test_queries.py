import re
import sys

import numpy as np
import pytest
from scipy.linalg import expm
from support.bayesian_networks import create_random_network, query_by_enumeration
from support.systems import make_binary_chain, make_random_mechanisms, make_random_system

import markovdce as md
from markovdce._chain.pgmpy_adapter import NetworkNode, build_network, read_nodes


def test_query_matches_enumeration_on_random_networks():
    for seed in range(300):
        nodes, network = create_random_network(seed)
        rng = np.random.default_rng(seed)
        names = [str(name) for name in rng.permutation(list(nodes))]
        do = {name: nodes[name].labels[1] for name in names[1 : rng.integers(1, 4)]}
        given = {name: nodes[name].labels[0] for name in names[3 : rng.integers(3, 6)]}
        if seed % 3 == 0:
            do[names[1]] = rng.dirichlet(np.ones(len(nodes[names[1]].labels))).tolist()
        targets = [names[-1], names[0]] if seed % 2 else names[:1]
        actual = md.query(network, targets, do=do, given=given).to_numpy()
        np.testing.assert_allclose(actual, query_by_enumeration(nodes, targets, do, given), atol=1e-13)


def test_query_matches_reference_values_on_published_networks(reference, values):
    pytest.importorskip("pgmpy")
    networks = {}
    entries = [entry for entry in values.values() if str(entry["file"]).endswith(".bif")]
    assert len(entries) == 9
    for entry in entries:
        if entry["file"] not in networks:
            networks[entry["file"]] = md.load(reference / entry["file"])
        target, do, given = re.fullmatch(r"P\((.*) \| (?:do\((.*)\))?(?:, )?(.*)\)", entry["quantity"]).groups()
        target, do, given = (dict(re.findall(r"(\w+)=([^,]+)", text or "")) for text in (target, do, given))
        distribution = md.query(networks[entry["file"]], list(target), do=do, given=given)
        assert distribution.prob(target) == pytest.approx(entry["value"], abs=1e-12), entry["id"]


def test_query_matches_reference_values_on_cell_cycle(reference, values):
    chain = md.load(reference / "boolean/faure_cellcycle.bnet", noise=0.01)
    for name, keywords in [
        ("do_Rb0", {"do": {"Rb": 0}}),
        ("do_Rb1", {"do": {"Rb": 1}}),
        ("given_Rb0", {"given": {"Rb": 0}}),
    ]:
        assert md.query(chain, ["E2F"], **keywords).mean() == pytest.approx(
            values[f"faure.E2F_{name}"]["value"], abs=1e-12
        )


@pytest.fixture(scope="module")
def sprinkler():
    pytest.importorskip("pgmpy")
    return build_network(
        {
            "rain": NetworkNode(["no", "yes"], [], np.array([0.8, 0.2])),
            "wet": NetworkNode(["no", "yes"], ["rain"], np.array([[0.9, 0.1], [0, 1]])),
        }
    )


def test_query_intervention_leaves_ancestor_marginal_unchanged(sprinkler):
    assert md.query(sprinkler, "rain", do={"wet": "no"}).to_numpy() == pytest.approx([0.8, 0.2])


def test_query_raises_on_zero_probability_evidence(sprinkler):
    with pytest.raises(md.Undefined, match="probability 0"):
        md.query(sprinkler, "rain", do={"rain": "yes"}, given={"wet": "no"})
    with pytest.raises(md.Undefined, match="probability 0"):
        md.query(make_binary_chain(0.9, 1), [("x", 5)], do={("y", 0): 0}, given={("x", 1): 1})


def test_query_suggests_close_matches_for_unknown_names(sprinkler):
    with pytest.raises(md.InputError, match="Did you mean 'rain'"):
        md.query(sprinkler, ["rian"])
    with pytest.raises(md.InputError, match="Did you mean 'yes'"):
        md.query(sprinkler, ["wet"], do={"rain": "Yes"})
    with pytest.raises(md.InputError, match="Did you mean 'x'"):
        md.query(make_binary_chain(0.9, 1), [("X", 1)])


def test_load_bif_with_crlf_and_byte_order_mark(tmp_path):
    pytest.importorskip("pgmpy")
    text = (
        "network n {\n}\nvariable a {\n type discrete [ 2 ] { no, yes };\n}\n"
        "variable b {\n type discrete [ 2 ] { no, yes };\n}\nprobability ( a ) {\n table 0.25, 0.75;\n}\n"
        "probability ( b | a ) {\n (no) 1.0, 0.0;\n (yes) 0.2, 0.8;\n}"
    )
    (path := tmp_path / "n.bif").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert md.query(md.load(path), "b").prob({"b": "yes"}) == pytest.approx(0.6)
    for broken in (text[:-60], "nothing"):
        path.write_text(broken)
        with pytest.raises(md.InputError, match=r"n\.bif"):
            md.load(path)


@pytest.mark.parametrize("kind", ["matrix", "listed", "mechanisms", "generator", "asynchronous"])
def test_query_on_chain_matches_matrix_products(kind):
    system = make_random_system(kind, 0, {"x": 2, "y": 3})
    step = (expm(system.matrix) if system.continuous else system.matrix).reshape(2, 3, 2, 3)
    start = system.chain.stationary().to_numpy()
    # Evidence on x(0) and y(3), a fixed intervention on y(0), a random one on y(1); the targets are x(2) and y(1).
    joint = (
        np.einsum("ab,c,acde,de->dc", step[0, 2], [0.2, 0.3, 0.5], step, step[:, :, :, 1].sum(axis=2)) * start[0].sum()
    )
    do, given = {("y", 0): 2, ("y", 1): [0.2, 0.3, 0.5]}, {("x", 0): 0, ("y", 3): 1}
    distribution = md.query(system.chain, [("x", 2), ("y", 1)], do=do, given=given)
    np.testing.assert_allclose(distribution.to_numpy(), joint / joint.sum(), atol=1e-13)


@pytest.mark.parametrize("kind", ["matrix", "first_order", "lagged", "instantaneous"])
def test_query_on_unrolled_network_matches_chain(kind):
    pytest.importorskip("pgmpy")
    sizes, rng = {"x": 2, "y": 3}, np.random.default_rng(0)
    parents = {"x": ["x", {"lagged": ("y", -2), "instantaneous": ("y", 0)}.get(kind, "y")], "y": ["x", "y"]}
    chain = md.MarkovChain.from_mechanisms(sizes, make_random_mechanisms(rng, sizes, parents=parents))
    chain = make_random_system("matrix", 0, sizes).chain if kind == "matrix" else chain
    network = chain.to_pgmpy(3)
    assert network.check_model()
    arguments = ([("x", 3), ("x", 1)], {("y", 0): 1, ("y", 1): 2}, {("x", 0): 1, ("y", 3): 0})
    expected = (
        query_by_enumeration(read_nodes(network, [("x", 3), ("y", 3)]), *arguments) if kind == "first_order" else None
    )
    actual = [md.query(model, *arguments).to_numpy() for model in (chain, network)]
    np.testing.assert_allclose(actual[0], actual[1] if expected is None else expected, atol=1e-13)
    from pgmpy.inference import VariableElimination

    pgmpy_result = VariableElimination(network).query([("x", 2)], {("y", 0): 1}, show_progress=False).values
    np.testing.assert_allclose(md.query(chain, [("x", 2)], given={("y", 0): 1}).to_numpy(), pgmpy_result, atol=1e-13)


def test_from_pgmpy_converts_dynamic_network():
    pytest.importorskip("pgmpy")
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DynamicBayesianNetwork

    network = DynamicBayesianNetwork([(("y", 0), ("x", 0)), (("y", 0), ("y", 1)), (("x", 0), ("y", 1))])
    y_next = np.random.default_rng(0).dirichlet(np.ones(3), (3, 2))
    x_now = np.array([[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]])
    network.add_cpds(
        TabularCPD(("y", 0), 3, [[0.2], [0.3], [0.5]]),
        TabularCPD(("x", 0), 2, x_now.T, [("y", 0)], [3]),
        TabularCPD(("y", 1), 3, y_next.reshape(6, 3).T, [("y", 0), ("x", 0)], [3, 2]),
    )
    chain = md.MarkovChain.from_pgmpy(network)
    assert list(chain.variables) == ["y", "x"]
    np.testing.assert_allclose(chain.matrix.toarray(), np.einsum("abc,cd->abcd", y_next, x_now).reshape(6, 6))


def test_query_with_long_evidence_does_not_underflow():
    given = {("x", time): 1 for time in range(3000)}
    distribution = md.query(make_binary_chain(0.5, 0.5), [("y", 1500)], given=given)
    assert distribution.mean() == pytest.approx(0.75)


def test_query_with_start_on_absorbing_chain():
    ruin = md.MarkovChain([[1, 0, 0, 0], [0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5], [0, 0, 0, 1]], {"x": 4})
    assert md.query(ruin, ["x"], start={"x": 1}).prob({"x": 3}) == pytest.approx(1 / 3)
    distribution = md.query(ruin, [("x", 2)], given={("x", 1): [1, 2]}, start={"x": 1})
    assert distribution.to_numpy().tolist() == [0, 0.5, 0, 0.5]
    assert md.query(ruin, [("x", 1)], do={("x", 0): 2}, start={"x": 0}).mean() == 2
    with pytest.raises(md.InputError, match="before `start`"):
        md.query(ruin, [("x", -1)], start={"x": 1})
    with pytest.raises(md.InputError, match="late time"):
        md.query(ruin, ["x"], given={("x", 1): 2}, start={"x": 1})


def test_query_uses_only_ancestors():
    copy = [[0.9, 0.1], [0.1, 0.9]]
    mechanisms = {f"n{k}": ([f"n{max(k - 1, 0)}"], copy) for k in range(100)}
    chain = md.MarkovChain.from_mechanisms(dict.fromkeys(mechanisms, 2), mechanisms)
    assert md.query(chain, ["n52"], do={"n50": 1}).mean() == pytest.approx(0.82)


@pytest.mark.parametrize("update", ["synchronous", "asynchronous"])
def test_query_permanent_intervention_overrides_start(update):
    mechanisms = {"x": (["y"], [[0.9, 0.1], [0.1, 0.9]]), "y": (["y"], [[0.9, 0.1], [0.1, 0.9]])}
    chain = md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, mechanisms, update=update)
    redrawn = 1 if update == "synchronous" else 1 - np.exp(-1)
    for start, x in [("uniform", 0.5), (chain.stationary(), 0.5), ({"x": 0, "y": 0}, 0), ({"x": 0}, 0)]:
        distribution = md.query(chain, [("y", 0), ("x", 1)], do={"y": 1}, start=start)
        assert distribution.mean(("y", 0)) == pytest.approx(1)
        assert distribution.mean(("x", 1)) == pytest.approx(x + (0.9 - x) * redrawn)


def test_query_single_intervention_preserves_lagged_parents():
    copy = np.eye(2)
    mechanisms = {"z": ([], [0.5, 0.5]), "y": ([("z", -2)], copy), "x": ([("y", 0)], copy)}
    chain = md.MarkovChain.from_mechanisms(dict.fromkeys(mechanisms, 2), mechanisms)
    distribution = md.query(chain, [("x", 0), ("x", 1)], do={("y", 0): 1}, given={("z", -1): 0})
    assert distribution.prob({("x", 0): 1, ("x", 1): 0}) == pytest.approx(1)


def test_to_pgmpy_without_pgmpy_names_the_python_version(monkeypatch):
    monkeypatch.setitem(sys.modules, "pgmpy", None)
    with pytest.raises(md.Error, match=r"need pgmpy.*Python 3\.14"):
        md.MarkovChain([[0.5, 0.5], [0.5, 0.5]]).to_pgmpy(1)
