import itertools

import numpy as np
import pytest

import markovdce as md

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture
def pgmpy():
    for module in ("pgmpy.base", "pgmpy.models", "pgmpy.factors.discrete"):
        pytest.importorskip(module)
    return pytest.importorskip("pgmpy")


def test_bidirected_edges_are_hidden_causes(pgmpy):
    graph = pgmpy.base.ADMG([("X", "Y")], [("X", "Z"), ("Z", "Y")])
    assert md.has_natural_effect(graph, source="X", target="Y")
    assert not md.has_natural_effect(graph, source="X", target="Y", given="Z")  # Z is a collider
    verdict = md.has_natural_effect(pgmpy.base.ADMG([("X", "Y")], [("X", "Y")]), source="X", target="Y")
    assert verdict.path == ("X", "hidden cause of X, Y", "Y") and verdict.hold is None


def test_undirected_edges_are_rejected(pgmpy):
    graph = pgmpy.base.PDAG([("X", "Y")], [("X", "Z")])
    with pytest.raises(md.InputError, match="has no direction"):
        md.has_natural_effect(graph, source="X", target="Y")
    assert md.has_natural_effect(graph.to_dag(), source="X", target="Y")


@pytest.mark.parametrize("slice_index", [0, 1])
@pytest.mark.parametrize("parents", list(itertools.permutations("abc")))
def test_from_pgmpy_is_unchanged_by_initialize_initial_state(pgmpy, parents, slice_index):
    make_table = pgmpy.factors.discrete.TabularCPD
    network = pgmpy.models.DynamicBayesianNetwork([((name, 0), ("y", 0)) for name in "abc"])
    rng, marginals = np.random.default_rng(0), dict(zip("abc", ([0.1, 0.9], [0.7, 0.3], [0.4, 0.6]), strict=True))
    table = rng.dirichlet([1, 1], (2, 2, 2))
    for name, time in itertools.product("abc", (0, 1)):
        network.add_cpds(make_table((name, time), 2, np.array(marginals[name])[:, None]))
    evidence = [(name, slice_index) for name in parents]
    network.add_cpds(make_table(("y", slice_index), 2, table.reshape(8, 2).T, evidence, [2, 2, 2]))
    network.initialize_initial_state()
    expected = np.einsum("i,j,k,ijk", *(marginals[name] for name in parents), table[..., 1])
    assert md.MarkovChain.from_pgmpy(network).stationary().prob({"y": 1}) == pytest.approx(expected)


def test_from_pgmpy_aligns_states_that_the_slices_list_in_different_orders(pgmpy):
    make_table = pgmpy.factors.discrete.TabularCPD
    network = pgmpy.models.DynamicBayesianNetwork([(("x", 0), ("x", 1))])
    states = {("x", 0): ["off", "on"], ("x", 1): ["on", "off"]}
    network.add_cpds(
        make_table(("x", 0), 2, [[0.5], [0.5]], state_names=states),
        make_table(("x", 1), 2, [[0.1, 0.8], [0.9, 0.2]], [("x", 0)], [2], state_names=states),
    )
    assert md.MarkovChain.from_pgmpy(network).propagate({"x": "off"}, 1).prob({"x": "on"}) == pytest.approx(0.1)
