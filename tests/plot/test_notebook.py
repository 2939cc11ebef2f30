"""HTML representations of results in a notebook."""

from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import markovdce as md

SCRIPT = "<script>alert(1)</script>"
CHAIN = md.MarkovChain.from_mechanisms(
    {SCRIPT: ["<b>", "&"], "y": 2}, {SCRIPT: (["y"], [[0.9, 0.1], [0.2, 0.8]]), "y": ([], [0.5, 0.5])}
)
RESULTS = {
    "chain": lambda: CHAIN,
    "distribution": CHAIN.stationary,
    "linear": lambda: md.VAR([np.eye(2) / 2], np.eye(2), [SCRIPT, "y"]),
    "effect": lambda: md.Effect(1.0, 0.0, SCRIPT),
    "identifiability": lambda: md.has_natural_effect(nx.DiGraph([(SCRIPT, "y")]), source=SCRIPT, target="y"),
    "estimate": lambda: md.series.Estimate(0.1, 0.5, "bits", 10, {"given": [SCRIPT]}),
    "ranking": lambda: md.series.Ranking(
        "y", pd.DataFrame({"variable": [SCRIPT]}), pd.DataFrame({"model": [SCRIPT]}), 1
    ),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_repr_html_escapes_names(kind):
    tree = ElementTree.fromstring(RESULTS[kind]()._repr_html_())
    assert SCRIPT in "".join(tree.itertext())
    assert not {"script", "b"} & {element.tag for element in tree.iter()}


def test_repr_html_truncates_to_most_probable_states():
    distribution = md.MarkovChain(np.eye(100)).distribution(np.arange(100) / 4950)
    tree = ElementTree.fromstring(distribution._repr_html_())
    assert [cell.text for cell in tree.find(".//tbody/tr")] == ["99", "0.02"]
    assert "and 68 more rows" in tree.itertext()
