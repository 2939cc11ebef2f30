"""Figures 1 to 3 of Chicharro and Ledberg (2012): the graphs in which a natural effect of y on x exists."""

import networkx as nx

import markovdce as md


def print_verdict(title, model, source="y", target="x", given=()):
    print(f"{title}\n    {md.has_natural_effect(model, source=source, target=target, given=given)}\n")


confounded, spurious = nx.DiGraph(["zy", "zx", "yx"]), nx.DiGraph(["zy", "zx"])
print_verdict("Figure 1A: y acts on x, and z on both", confounded)
print_verdict("Figure 1B: z acts on both, and y does not act on x", spurious)
print_verdict("Figure 1C: 1A after an intervention on y", nx.restricted_view(confounded, [], [("z", "y")]))
print_verdict("Figure 1D: 1B after an intervention on y", nx.restricted_view(spurious, [], [("z", "y")]))
print_verdict("Figure 2A: y acts on x, directly and through z", nx.DiGraph(["yx", "yz", "zx"]))
print_verdict("Figure 2B: z is a common driver", confounded)
print_verdict("Figure 2B, given z", confounded, given="z")

table = [[[0.9, 0.1], [0.4, 0.6]], [[0.6, 0.4], [0.1, 0.9]]]  # indexed by [current value, other variable, next value]
bidirectional = md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": (["x", "y"], table), "y": (["y", "x"], table)})
for title, chain in [
    ("Figure 3A-C, unidirectional", md.cut(bidirectional, source="x", target="y")),
    ("Figure 3D-F, bidirectional", bidirectional),
]:
    print(f"{title}: the macroscopic graph has the edges {list(md.causal_graph(chain).edges)}\n")
    print_verdict("  Between the entire processes", chain)
    print_verdict("  Between the processes, given the past of x", chain, given="x")
    print_verdict("  At a single step", chain, ("y", 0), ("x", 1))
    print_verdict("  At a single step, given x", chain, ("y", 0), ("x", 1), [("x", 0)])
