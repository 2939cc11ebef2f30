"""Effects and screens in Bayesian networks."""

import numpy as np
import pytest
from support.bayesian_networks import create_random_network, query_by_enumeration

import markovdce as md
from markovdce._chain.bayesian_network import BayesianNetwork, NetworkNode

# The diamond of Ay and Polani (2008): x and y copy w, and z is their exclusive or.
COPY = NetworkNode((0, 1), ["w"], np.eye(2))
DIAMOND = BayesianNetwork(
    {
        "w": NetworkNode((0, 1), [], np.array([0.5, 0.5])),
        "x": COPY,
        "y": COPY,
        "z": NetworkNode((0, 1), ["x", "y"], np.array([[[1.0, 0], [0, 1]], [[0, 1], [1, 0]]])),
    }
)


@pytest.mark.parametrize(
    ("source", "target", "imposing", "bits"),
    [
        ("x", "y", (), 0),
        ("x", "y", "w", 0),
        ("w", "z", "y", 1),
        ("w", "z", (), 0),
        ("x", "z", "y", 1),
        ("w", "x", (), 1),
    ],
)
def test_ay_polani_flow_in_diamond(source, target, imposing, bits):
    flow = md.ay_polani_flow(DIAMOND, source=source, target=target, imposing=imposing, base=2)
    assert flow.value == pytest.approx(bits, abs=1e-14)


@pytest.mark.parametrize("seed", range(5))
def test_network_effects_match_enumeration(seed):
    nodes, network = create_random_network(seed)
    target, labels = list(nodes)[-1], nodes["b"].labels
    rows = np.array([query_by_enumeration(nodes, [target], {"b": label}, {}) for label in labels])
    weights = query_by_enumeration(nodes, ["b"], {}, {})
    flow = md.ay_polani_flow(network, source="b", target=target)
    assert flow.value == pytest.approx(weights @ (rows * np.log(rows / (weights @ rows))).sum(axis=1), abs=1e-13)
    effect = md.average_causal_effect(network, source="b", target=target, values=labels[:2])
    assert (effect.value, effect.unit) == (pytest.approx(rows[1] - rows[0], abs=1e-13), "probability")
    table = md.screen_interventions(network, "each_label", target=target).query("intervention == 'b=b1'")
    assert table["target"].tolist() == [f"{target}={label}" for label in nodes[target].labels]
    np.testing.assert_allclose(table["value"], rows[1], atol=1e-13)


def test_numeric_labels_give_means():
    assert md.average_causal_effect(DIAMOND, source="w", target="x").value == 1
    assert md.average_causal_effect(DIAMOND, source="y", target="x").value == 0  # although they are equal
    table = md.screen_interventions(DIAMOND, "knockout", target="z")
    assert dict(zip(table["intervention"], table["change"], strict=True)) == {
        "w=0": 0,
        "x=0": 0.5,
        "y=0": 0.5,
        "z=0": 0,
    }


def test_invalid_arguments_name_their_fix():
    with pytest.raises(md.InputError, match="`horizon` does not apply"):
        md.average_causal_effect(DIAMOND, source="w", target="x", horizon=1)
    with pytest.raises(md.InputError, match="'each_label'"):
        md.screen_interventions(create_random_network(0)[1])
    with pytest.raises(md.InputError, match="only to a Bayesian network"):
        md.ay_polani_flow(md.VAR(np.eye(2) / 2, 1), source="y", target="x", imposing="x")
