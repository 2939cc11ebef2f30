"""Each case triggers an error or a note, applies fixes that its message suggests, and gets a result.

A case is (a part of the suggestion, a function of one argument, the argument that fails, arguments that work...).
`python tests/benchmarks/coverage_suggestions.py` lists the suggestions in the source that no case triggers.
"""

import gzip
import math
import os
import warnings
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse, stats
from support.commands import EXAMPLES

import markovdce as md
from markovdce._cli import main
from markovdce._io.registry import read_model
from markovdce._utils import memory

AVAILABLE_BYTES = 2 * 10**8
INF, XY, YX, NORMAL = math.inf, {"x": 2, "y": 2}, {"source": "y", "target": "x"}, stats.norm()
COPY, IDENTITY, COIN = [[0.9, 0.1], [0.1, 0.9]], [[1, 0], [0, 1]], [0.5, 0.5]
ORIGIN, ONE_ZERO, COARSE = {"x": 0, "y": 0}, {"x": 1, "y": 0}, {"tolerance": 0.2}
GRID = {"method": "grid", "tolerance": 0.3}


def make_chain(x=(["y"], COPY), y=(["y"], COPY), **options):
    return md.MarkovChain.from_mechanisms(XY, {"x": x, "y": y}, **options)


def make_sde(x="-x + y", y="-y", noise=(1, 1), **options):
    return md.SDE({"x": x, "y": y}, dict(zip("xy", noise, strict=True)), **options)


def make_map(x="x/2 + y + u", y="y/2 + v", u=NORMAL, v=NORMAL, **options):
    return md.Map({"x": x, "y": y}, {"u": u, "v": v}, **options)


def make_linear(drift=((-1, 1), (0, -1)), noise=(1, 1)):
    return md.LinearSDE(drift, np.diag(noise), ["x", "y"])


def make_network(*reactions, **options):
    return md.ReactionNetwork({f"r{index}": text for index, text in enumerate(reactions)}, **options)


def make_line(drift="-x", noise=1, **options):
    return md.SDE({"x": drift}, {"x": noise}, **options)


def make_walk(size, up=0.25, down=0.25):
    rates = sparse.diags_array([np.broadcast_to(up, size - 1), np.broadcast_to(down, size - 1)], offsets=[1, -1])
    return md.MarkovChain(rates + sparse.diags_array(1 - rates.sum(axis=1)), {"x": size})


def make_batch_queue(size):
    rates = sparse.diags_array([0.2, 0.1, 0.3], offsets=[1, -1, -2], shape=(size, size))
    return md.MarkovChain.from_generator(rates - sparse.diags_array(rates.sum(axis=1)))


def make_shift_register(size):
    names = [f"n{index}" for index in range(size)]
    mechanisms = {name: ([names[index - 1]], COPY) for index, name in enumerate(names)}
    return md.MarkovChain.from_mechanisms(dict.fromkeys(names, 2), mechanisms)


def bind(function, system=None, /, **defaults):
    """Return `function` of a dict of keywords that override `defaults`. The key "system" replaces `system`."""

    def call(overrides):
        keywords = defaults | overrides
        return function(keywords.pop("system", system), **keywords)

    return call


def bind_effect(function, system=None, /, **defaults):
    return bind(function, system, **YX | defaults)


def compute_dce(system, variation=({"x": 0, "y": 0}, {"x": 0, "y": 1}), target="x", **options):
    return md.dce(system, [md.Variation(*variation)], target=target, **{"horizon": 1} | options)


def write_file(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def load_text(name, content, **options):
    return read_model(write_file(name, content), **options)


def edit_file(name, text, old):
    """Return a function that loads `text` with its argument instead of `old`."""
    assert old in text
    return lambda new: load_text(name, text.replace(old, new, 1))


def run_command(template, addition=""):
    """Run a command line, in which `@name` is an example file. Raise its error, and emit its notes as a warning."""
    words = [str(EXAMPLES / word[1:]) if word[0] == "@" else word for word in f"{template} {addition}".split()]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    if result.exit_code:
        raise md.Error(result.stderr)
    warnings.warn(md.Note(result.output), stacklevel=1)


def bind_command(template, **files):
    """Return a function that writes `files`, whose names have _ for a dot, and runs `template` with more words."""

    def run(addition):
        for name, content in files.items():
            write_file(name.replace("_", "."), content)
        run_command(template, addition)

    return run


CHAIN, FROZEN = make_chain(), make_chain(y=(["y"], IDENTITY))
ASYNCHRONOUS, MATRIX = make_chain(update="asynchronous"), md.MarkovChain(make_chain().matrix, XY)
LISTED = md.MarkovChain(np.full((3, 3), 1 / 3), XY, states=[0, 1, 3])
CORRELATED = md.MarkovChain(np.kron(COPY, [[0.4, 0.1, 0.1, 0.4]] * 4), {"y": 2, "x": 2, "z": 2})
THREE_VARIABLES = md.SDE({"x": "-x + y", "y": "-y", "z": "-z"}, dict.fromkeys("xyz", 1))
LINEAR, SDE, MAP = make_linear(), make_sde(), make_map()
UNSTABLE, INDIRECT = make_linear(((-1, 1), (0, 1))), make_linear(noise=(0, 1))
VAR, UNSTABLE_VAR = (md.VAR([[[0.5, 0.5], [0, rate]]], np.eye(2), ["x", "y"]) for rate in (0.5, 2))
REACTIONS = make_network("-> y @ 1", "y -> @ 1", "y -> x + y @ 1", "x -> @ 2")
CONVERSION = make_network("y -> x @ 1", start={"y": 3})
SCM = md.SCM({"x": "y + u", "y": "v"}, {"u": NORMAL, "v": NORMAL})
WINDOWS = {"initial_window": 1, "distinction_window": 1}
HORIZON, SAME_NOISE = {"horizon": 1}, {"distinction": "same_noise"}
NOISE_SPECTRUM, COUPLING = {"frequencies": [0.1], "variation": "noise"}, {"variation": "coupling"}
PARTIAL_VARIATION = {"variation": ({"y": 0}, {"y": 1})}

CHAIN_CASES = [
    ("fewer states along the drift", lambda size: make_batch_queue(size).timescales(1), 1510, 100),
    ("by its name alone", lambda p: make_chain(x=([p], COPY), update="asynchronous"), ("y", -2), "y"),
    ("Use chain.generator", partial(getattr, ASYNCHRONOUS), "matrix", "generator"),
    ("Use chain.matrix", partial(getattr, CHAIN), "generator", "matrix"),
    ("Give `start`, such as start='uniform'", FROZEN.stationary, None, "uniform"),
    ("Give `start`.", partial(FROZEN.simulate, 3), None, ORIGIN),
    ("Name one of", lambda name: CHAIN.stationary().mean(name), None, "x"),
    ("Divide it by its sum", CHAIN.distribution, np.ones(4), np.ones(4) / 4),
    ("chain.distribution(array)", partial(CHAIN.propagate, horizon=1), np.eye(4)[0], CHAIN.distribution(np.eye(4)[0])),
    ("use md.query", lambda f: f({("y", 0): 1}), CHAIN.do, partial(md.query, CHAIN, [("x", 1)])),
    ("Give each parent of 'x'", lambda p: MATRIX.with_equations({"x": ([p], COPY)}), ("y", -2), "y"),
    ("Check `given`", lambda y: md.query(FROZEN, [("x", 1)], given={("y", 1): y}, start=ORIGIN), 1, 0),
    ("has a row for that state", lambda chain: chain.do({"y": 0}), LISTED, MATRIX),
    ("give every variable's value", partial(LISTED.propagate, horizon=1), {"y": 0}, ORIGIN),
    (
        "such as transfer or causation",
        lambda f: f(LISTED, **YX),
        md.ay_polani_flow,
        md.transfer_entropy,
        md.causation_entropy,
    ),
    ("or omit `rates`", lambda o: make_chain(**o), {"rates": XY}, {"rates": XY, "update": "asynchronous"}, {}),
    ("(parents, table)", partial(md.MarkovChain.from_mechanisms, XY), {"x": ([], COIN)}, dict.fromkeys(XY, ([], COIN))),
    ("duplicate. Remove it", make_chain, (["y", "y"], [COPY, COPY]), (["y"], COPY)),
    ("the offset -1", lambda step: make_chain(([("y", 0)], COPY), ([("x", step)], COPY)), 0, -1),
    ("Omit it", lambda step: CHAIN.simulate(3, step=step), 0.5, None),
    ("Reduce `steps`", CHAIN.simulate, 10**12, 10),
    ("on the chain itself", lambda f: f(ASYNCHRONOUS), lambda c: c.to_pgmpy(1), lambda c: md.query(c, [("x", 1)])),
    (
        "Give one row for each state",
        lambda o: md.MarkovChain(COPY, **o),
        {"variables": XY},
        {"variables": XY, "states": [0, 3]},
    ),
    ("divide each row by its sum", md.MarkovChain, [[1, 3], [2, 5]], [[1 / 4, 3 / 4], [2 / 7, 5 / 7]]),
    ("Make them distinct", lambda labels: md.MarkovChain(COPY, {"x": labels}), ["a", "a"], ["a", "b"]),
    ("as a row with the index", lambda s: md.MarkovChain(COPY, XY, states=s), [0, 7], [0, 3], [[0, 0], [1, 1]]),
    ("List each state once", lambda s: md.MarkovChain(COPY, XY, states=s), [1, 1], [1, 2]),
    ("Give it numbers as labels", lambda x: md.MarkovChain(COPY, {"x": x}).stationary().mean(), ["a", "b"], [1, 2]),
    ("as a dict by label", lambda values: CHAIN.stationary().prob(values), 1, {"x": 1}),
    ("Name it once", lambda names: CHAIN.stationary().marginal(names), ["x", "x"], ["x"]),
    ("Use horizon=1", bind_effect(md.transfer_entropy, CHAIN), {"horizon": "rate"}, HORIZON),
    ("Use a shorter history", bind_effect(md.transfer_entropy, CHAIN, method="exact"), {"history": 40}, {"history": 3}),
    ("fewer times", bind_effect(md.transfer_entropy, CHAIN), {"horizon": tuple(range(1, 40))}, {"horizon": (1, 2)}),
    (
        "Set every variable in `start`",
        lambda start: make_shift_register(40).simulate(2, start),
        None,
        "uniform",
        md.InitialCondition(rest=0),
    ),
    ("Use a smaller model", lambda size: make_shift_register(size).stationary(), 40, 4),
    (
        "Use to_pandas or a marginal",
        lambda name: getattr(md.MarkovChain(COPY, dict.fromkeys("abc", 2000), states=[0, 1]).stationary(), name)(),
        "to_numpy",
        "to_pandas",
    ),
    (
        "Lower the barrier",
        lambda p: make_walk(41, [p] * 20 + [0.4] * 20, [0.4] * 20 + [p] * 20).stationary(),
        1e-20,
        1e-5,
    ),
    (
        "Use md.query with `start` and `given`",
        lambda f: f(make_walk(1600, 0.01, 0.5), {"x": 0}),
        lambda chain, start: chain.propagate(start, 4000).given({"x": 10}),
        lambda chain, start: md.query(chain, [("x", 4000)], given={("x", 4000): 10}, start=start),
    ),
    (
        "Give a chain a Distribution",
        partial(CHAIN.propagate, horizon=1),
        stats.multivariate_normal([0, 0]),
        CHAIN.stationary(),
    ),
    (
        "Pass it as `joint`",
        lambda o: md.InitialCondition(**o),
        {"values": CHAIN.stationary()},
        {"joint": CHAIN.stationary()},
    ),
    ("Give a number", lambda rest: LINEAR.propagate(md.InitialCondition({"x": 1}, rest=rest), 1), "uniform", 0),
    (
        "Use a shorter horizon.",
        lambda t: md.query(make_walk(9000, 0.01, 0.5), [("x", t)], given={("x", t): 10}, start={"x": 0}),
        10**7,
        100,
    ),
]

SAMPLING = {"method": "monte_carlo", "tolerance": 0.5}
CHAIN_EFFECT_CASES = [
    ("a value for every variable", bind(compute_dce, CHAIN, **SAME_NOISE, **SAMPLING), PARTIAL_VARIATION, {}),
    ("as 'uniform' does", bind_effect(md.transfer_entropy, FROZEN, **SAMPLING), {}, {"initial": "uniform"}),
    ("such as [{'x': 10}]", partial(md.screen_interventions, SDE), "overexpression", [{"x": 10}]),
    (
        "Add them to `initial`",
        lambda initial: md.screen_interventions(SDE, "knockout", horizon=1, initial=initial),
        {"x": 1},
        ONE_ZERO,
    ),
    (
        "MarkovChain.from_mechanisms, or",
        bind(compute_dce, MATRIX, **SAME_NOISE),
        {},
        {"system": CHAIN},
        {"distinction": "js"},
    ),
    ("Give a value for each of", bind(compute_dce, make_chain(([], COIN)), **SAME_NOISE), PARTIAL_VARIATION, {}),
    ("initial='uniform', or", bind_effect(md.transfer_entropy, FROZEN), {}, {"initial": "uniform"}),
    ("the same distribution in both", bind(compute_dce, CHAIN), {"variation": (ORIGIN, ONE_ZERO)}, {}),
    (
        "Use distinction='variance'",
        bind(compute_dce, make_chain((["y"], IDENTITY))),
        {"distinction": "relative_variance"},
        {"distinction": "variance"},
    ),
    (
        "Give a finite `horizon`",
        bind(compute_dce, ASYNCHRONOUS, distinction=lambda p, q: abs(p.mean() - q.mean()) ** 0.5),
        {"horizon": "rate"},
        HORIZON,
    ),
    ("Use variation='coupling'", bind_effect(md.spectral_effect, CHAIN, **NOISE_SPECTRUM), {}, COUPLING),
    (
        "Change `frequencies`",
        bind(md.spectrum, md.MarkovChain([[0, 1], [1, 0]], {"x": 2}), target="x"),
        {"frequencies": [math.pi]},
        {"frequencies": [0.2]},
    ),
    (
        "Give a finite `horizon`",
        bind_effect(md.windowed_flow, ASYNCHRONOUS, initial_window=INF, distinction_window=1),
        {},
        HORIZON,
    ),
    (
        "Use a narrower window",
        bind_effect(md.windowed_flow, LISTED, **WINDOWS),
        {"initial_window": INF},
        {"initial_window": 0},
    ),
    (
        "List the times as separate",
        bind(md.effects, CHAIN, quantifiers="average_causal_effect"),
        {"horizons": [(1, 2)]},
        {"horizons": [1, 2]},
    ),
    ("Give at least one.", bind(md.effects, CHAIN), {"horizons": []}, {"horizons": [1]}),
    ("a weight above 0", lambda w: compute_dce(CHAIN, (ORIGIN, {"x": 0, "y": 1}, None, None, w)), 0, 1),
    (
        "to `source` or `target`",
        bind(md.windowed_flow, make_shift_register(3), target="n1", **WINDOWS),
        {"source": "n0"},
        {"source": ["n0", "n2"]},
    ),
    (
        "give values=(a, b)",
        bind_effect(md.average_causal_effect, md.MarkovChain(np.full((6, 6), 1 / 6), {"x": 2, "y": 3})),
        {},
        {"values": (0, 2)},
    ),
    ("Use md.transfer_entropy, which", lambda f: f(CHAIN, **YX), md.granger_causality, md.transfer_entropy),
    (
        "Read `.value`",
        lambda read: read(md.average_causal_effect(CHAIN, **YX, horizon=(1, 2))),
        float,
        lambda e: e.value,
    ),
    ("Compute each", bind(md.spectrum, CHAIN, frequencies=[0.1]), {"target": ["x", "y"]}, {"target": "x"}),
    ("Name one or more", bind_effect(md.transfer_entropy, CHAIN), {"source": []}, {}),
    ("Create one with md.load", bind_effect(md.transfer_entropy), {"system": CHAIN.matrix}, {"system": MATRIX}),
    ("Use method='auto'", bind_effect(md.transfer_entropy, CHAIN), {"method": "gaussian"}, {"method": "auto"}),
    ("Give a Map", bind_effect(md.transfer_entropy), {"system": SCM}, {"system": MAP}),
    ("set `noise`", lambda p: md.cut(load_text("m.bnet", "x, y\ny, y", noise=p), **YX), 0, 0.01),
    ("which needs no cut", lambda f: f(LISTED, **YX), md.cut, md.transfer_entropy),
    ("which needs no cut", lambda f: f(make_chain(([("y", 0)], COPY)), **YX), md.cut, md.transfer_entropy),
    (
        "Add those variables to the target",
        bind(md.cut, CORRELATED, source="y"),
        {"target": "x"},
        {"target": ["x", "z"]},
    ),
    (
        "Use a `target` with fewer states",
        bind(
            compute_dce,
            md.MarkovChain.from_mechanisms(
                dict.fromkeys("abcy", 30), {name: (["y"], 0.5 * np.eye(30) + 1 / 60) for name in "abcy"}
            ),
            variation=({"y": 0}, {"y": 1}),
            distinction="wasserstein",
        ),
        {"target": list("abc")},
        {"target": "a"},
    ),
    (
        "for every combination of values",
        bind_effect(md.cut),
        {"system": md.MarkovChain([[0.5, 0.5, 0], [0, 0, 1], [0.5, 0.5, 0]], XY, states=[0, 2, 1])},
        {"system": MATRIX},
    ),
]

BIF = """variable a { type discrete [2] { no, yes }; }
variable b { type discrete [2] { no, yes }; }
probability (a) { table 0.25, 0.75; }
probability (b | a) { (no) 1, 0; (yes) 0.2, 0.8; }
"""


def import_pgmpy(module_name):
    with warnings.catch_warnings(action="ignore"):
        return pytest.importorskip(f"pgmpy.{module_name}")


def make_pgmpy_network(parent_states, table_count=2):
    """Return the network a → b, in which the table of b gives `parent_states` to a."""
    network, make_table = (
        import_pgmpy("models").DiscreteBayesianNetwork(["ab"]),
        import_pgmpy("factors.discrete").TabularCPD,
    )
    prior = make_table("a", 2, [[0.5], [0.5]], state_names={"a": ["no", "yes"]})
    network.add_cpds(*[prior, make_table("b", 2, COPY, ["a"], [2], {"a": parent_states, "b": [0, 1]})][:table_count])
    return network


CAUSAL_CASES = [
    (
        "Swap the two systems",
        lambda pair: md.natural_effect_change(*pair, **YX, history=2),
        (constant := make_chain(y=([], [1, 0])), CHAIN),
        (CHAIN, constant),
    ),
    ("Add damping", lambda system: md.natural_effect(system, **YX, history=1), UNSTABLE_VAR, VAR),
    ("or a networkx DiGraph", md.causal_graph, nx.Graph(["yx"]), nx.DiGraph(["yx"]), CHAIN),
    (
        "Pass a list of names",
        bind(
            md.natural_effect,
            md.MarkovChain.from_mechanisms(XY | {"z": 2}, dict.fromkeys("xyz", ([], COIN))),
            **YX,
            history=1,
        ),
        {"given": {"z": 0}},
        {"given": ["z"]},
    ),
    (
        "Omit it",
        bind(md.natural_effect, make_chain(y=([], COIN)), source=("y", 0), target=("x", 1)),
        {"history": 1},
        {},
    ),
    ("Use one form", bind_effect(md.natural_effect, CHAIN, history=1), {"target": ("x", 1)}, {}),
    (
        "Name its variables at times",
        bind_effect(md.natural_effect, ASYNCHRONOUS),
        {},
        {"source": ("y", 0), "target": ("x", 1), "given": ("x", 0)},
    ),
    ("give `history`", bind_effect(md.natural_effect, CHAIN), {}, {"history": 1}),
    ("Pass `start`", bind(md.query, FROZEN, targets="x"), {}, {"start": ORIGIN}),
    ("Use method='auto'", bind(md.query, CHAIN, targets="x"), {"method": "grid"}, {"method": "auto"}),
    ("Name one or more", partial(md.query, CHAIN), [], ["x"]),
    ("Omit it", lambda start: md.query(load_text("n.bif", BIF), "b", start=start), "uniform", None),
    (
        "Query the chain from md.discretize",
        lambda f: md.query(f(make_line("-x^3")), "x", method="exact"),
        lambda m: m,
        partial(md.discretize, cells=20),
    ),
    ("Give each variable a time", partial(md.query, CHAIN), [("x", 1), "y"], [("x", 1), ("y", 1)]),
    ("Remove one of the two", partial(md.query, CHAIN, [("x", 1)]), {"y": 1, ("y", 0): 0}, {"y": 1}, {("y", 0): 0}),
    ("at a late time", partial(md.query, FROZEN, do={("y", 1): 1}, start=ORIGIN), "x", [("x", 1000)]),
    ("Remove the duplicate", partial(md.query, CHAIN), [("x", 1), ("x", 1)], [("x", 1)]),
    (
        "fewer variables in `targets`",
        lambda n: md.query(
            load_text(
                "n.bif",
                "".join(
                    f"variable v{i} {{ type discrete [2] {{ a, b }}; }} probability (v{i}) {{ table 1, 0; }}"
                    for i in range(40)
                ),
            ),
            [f"v{i}" for i in range(n)],
        ),
        40,
        3,
    ),
    (
        "Orient every edge",
        lambda f: md.causal_graph(f(import_pgmpy("base").PDAG([], [("y", "x")]))),
        lambda graph: graph,
        lambda graph: graph.to_dag(),
    ),
    ("Add it with add_cpds", lambda count: md.query(make_pgmpy_network(["no", "yes"], count), "b"), 1, 2),
    (
        "Use the same states in both",
        lambda states: md.query(make_pgmpy_network(states), "b"),
        ["off", "on"],
        ["no", "yes"],
    ),
    (
        "directly to md.query",
        lambda f: f(make_pgmpy_network(["no", "yes"])),
        md.MarkovChain.from_pgmpy,
        partial(md.query, targets="b"),
    ),
]

GAUSSIAN_CASES = [
    (
        "add to the target the variable",
        bind(
            md.transfer_entropy, md.LinearSDE([[-1, 1, 0], [0, -1, 1], [0, 0, -1]], np.diag([0, 1, 1]), ["x", "v", "y"])
        ),
        {"source": "v", "target": "x"},
        {"source": "v", "target": "x", "horizon": 1},
        {"source": "y", "target": ["x", "v"]},
    ),
    (
        "Give a value for each of",
        bind(compute_dce, LINEAR, **SAME_NOISE),
        {"variation": ({"x": 0}, {"x": 0, "y": 1})},
        {},
    ),
    (
        "Use fewer times in `horizon`",
        bind_effect(md.transfer_entropy, VAR),
        {"horizon": tuple(range(1, 20000))},
        {"horizon": (1, 2)},
    ),
    ("Use a shorter one", bind_effect(md.transfer_entropy, VAR), {"history": 10**6}, {"history": 3}),
    ("Give a finite horizon.", bind_effect(md.windowed_flow, INDIRECT, **WINDOWS), {}, HORIZON | COARSE),
    (
        "Use another quantifier",
        lambda f: f(make_linear(((0.5, -2), (2, -2))), **YX),
        md.variance_effect,
        md.transfer_entropy,
    ),
    (
        "Increase `horizon`",
        bind_effect(
            md.windowed_flow, md.VAR([[[0.5, 0.5], [0, 0.5]]], np.diag([0, 1]), ["x", "y"]), **WINDOWS, **COARSE
        ),
        HORIZON,
        {"horizon": 2},
    ),
    (
        "Give `initial` and a finite horizon",
        bind_effect(md.transfer_entropy, UNSTABLE),
        {},
        {"initial": dict.fromkeys("xy", NORMAL), "horizon": 1},
        {"system": LINEAR},
    ),
    (
        "Use `propagate` with a finite horizon",
        lambda f: f(),
        UNSTABLE.stationary,
        partial(UNSTABLE.propagate, ORIGIN, 1),
        LINEAR.stationary,
    ),
    ("Give a finite horizon, or add damping", partial(UNSTABLE.propagate, ORIGIN), INF, 1),
    ("Reduce `horizon`", partial(UNSTABLE.propagate, ORIGIN), 1e4, 1),
    ("Call `pull` before `do`", lambda f: f({"y": 1}), lambda v: LINEAR.do(v).pull(v), lambda v: LINEAR.pull(v).do(v)),
    (
        "write the model as an SDE",
        lambda m: m.with_parameters({"c": 2}),
        LINEAR,
        make_sde("-x + c*y", parameters={"c": 1}),
    ),
    ("Reduce `times` or `repetitions`", lambda n: LINEAR.simulate([0, 1], repetitions=n), 10**12, 2),
    ("Shorten `times`", UNSTABLE_VAR.simulate, range(2000), range(20)),
    ("Give a list of names", partial(md.LinearSDE, [[-1]], [[1]]), [1], ["x"]),
    ("Name each row", partial(md.LinearSDE, [[-1]], [[1]]), ["x", "y"], ["x"]),
    (
        "B @ B.T",
        partial(md.LinearSDE, -np.eye(2)),
        amplitudes := np.array([[1, 0], [0.5, 1]]),
        amplitudes @ amplitudes.T,
    ),
    ("Leave out `initial`", bind(md.spectrum, LINEAR, target="x", frequencies=[0.1]), {"initial": ORIGIN}, {}),
    (
        "use it on md.discretize(model)",
        lambda f: md.variance_effect(f(SDE), **YX, horizon=1),
        lambda m: m,
        partial(md.discretize, cells=8),
    ),
]

GRID_CASES = [
    (
        "Give a finite `horizon`",
        bind_effect(md.windowed_flow, SDE.with_equations({}, diffusion={"x": "1 + tanh(y)/4"}), **WINDOWS, **GRID),
        {},
        HORIZON,
    ),
    ("Give a value for each of", bind(compute_dce, SDE, **SAME_NOISE, **GRID), PARTIAL_VARIATION, {}),
    (
        "Reduce `horizon`",
        bind(compute_dce, make_map("x^2 + 2 + y + u/100"), **SAME_NOISE, **GRID),
        {"horizon": 30},
        HORIZON,
    ),
    (
        "Use 'js' or 'total_variation'",
        bind(compute_dce, MAP, horizon=(1, 2), **GRID),
        {"distinction": "wasserstein"},
        {"distinction": "js"},
        {"distinction": "total_variation"},
    ),
    (
        "all of the target varies",
        bind_effect(md.liang_kleeman_flow, SDE, **GRID),
        {"initial": {"x": 0}},
        {"initial": {"x": NORMAL}},
    ),
    ("as in the subsystem", bind_effect(md.transfer_entropy, make_sde(noise=(0, 1)), **GRID), {}, HORIZON),
    (
        "Use a finite `horizon`",
        bind_effect(md.transfer_entropy, make_sde("-x", noise=("2 + tanh(y)", 1)), **GRID),
        {},
        HORIZON,
    ),
    (
        "Name the variables in that formula",
        bind(
            md.transfer_entropy,
            md.SDE({"x": "-x + z", "y": "-y", "z": "-z"}, dict.fromkeys("xyz", 1)).do({"z": "tanh(y)"}),
            target="x",
            **GRID,
        ),
        {"source": "z"},
        {"source": "y"},
    ),
    (
        "Name that formula's variables",
        bind(
            md.cut, md.SDE({"x": "-x + z", "y": "-y", "z": "-z"}, dict.fromkeys("xyz", 1)).do({"z": "2*y"}), target="x"
        ),
        {"source": "z"},
        {"source": "y"},
    ),
    (
        "Compute it on md.discretize(model, cells=",
        lambda f: md.transfer_entropy(
            f(
                md.Map(
                    {"x": "0.7*4*x*(1 - x) + 0.3*y", "y": "3.9*y*(1 - y)"},
                    bounds=dict.fromkeys("xy", (0, 1)),
                    start={"x": 0.2, "y": 0.3},
                )
            ),
            **YX,
        ),
        lambda m: m,
        partial(md.discretize, cells=6),
    ),
    ("Omit the time 0", bind_effect(md.transfer_entropy, MAP, **GRID), {"horizon": (0, 1)}, {"horizon": (1,)}),
    (
        "Use md.granger_causality for a VAR",
        lambda f: f(VAR, **YX),
        md.granger_map,
        md.granger_causality,
        md.transfer_entropy,
    ),
    (
        "to_sde() for a reaction network",
        bind_effect(md.granger_map),
        {"system": REACTIONS},
        {"system": REACTIONS.to_sde()},
    ),
    ("no drift to linearize. Omit it", bind_effect(md.granger_map, THREE_VARIABLES.do({"z": 0})), {"given": "z"}, {}),
    ("use `over`", lambda name: getattr(md.granger_map(SDE, **YX), name)({"x": [0, 1], "y": [0, 1]}), "at", "over"),
    ("Give one for each variable", lambda point: md.granger_map(SDE, **YX).at(point), {"x": 0}, ORIGIN),
    (
        "Use numpy.meshgrid",
        lambda f: md.granger_map(SDE, **YX).over(dict(zip("xy", f([0, 1], [0, 1, 2]), strict=True))),
        lambda *a: a,
        np.meshgrid,
    ),
    ("Use fewer points", lambda n: md.granger_map(SDE, **YX).over({"x": np.zeros((n, 1)), "y": np.zeros(n)}), 10**5, 3),
    ("exclude that point", lambda y: md.granger_map(make_sde("-x + sqrt(y)"), **YX).at({"x": 0, "y": y}), -1, 1),
    ("Omit it from `target`", bind(compute_dce, THREE_VARIABLES.do({"z": 0}), **GRID), {"target": ["x", "z"]}, {}),
    (
        "Use a longer horizon, or md.discretize",
        bind_effect(md.transfer_entropy, make_map("y"), **GRID),
        {},
        {"horizon": 2},
    ),
    (
        "Add it to `given`",
        bind_effect(
            md.transfer_entropy,
            md.SDE({"x": "-x + y", "y": "-y", "z": "-z"}, {"x": "2 + tanh(z)", "y": 1, "z": 1}),
            **GRID,
        ),
        {},
        {"given": "z"},
    ),
    (
        "Give each target variable one term",
        bind_effect(md.spectral_effect, **NOISE_SPECTRUM, **GRID),
        {"system": make_map("x/2 + y + u + v")},
        {"system": MAP},
    ),
    (
        "Use variation='coupling'",
        bind_effect(md.spectral_effect, make_sde(y="y - y^3"), **NOISE_SPECTRUM, **GRID),
        {},
        COUPLING,
    ),
    (
        "Add noise, or use `at`",
        lambda f: f(md.granger_map(make_sde("-x + y - y^3", noise=(0, 1)), **YX)),
        lambda m: m.average,
        lambda m: m.at(ORIGIN),
    ),
]

DISCRETIZE_CASES = [
    ("Pass equations or a reaction network", partial(md.discretize, **COARSE), CHAIN, make_line(), CONVERSION),
    ("Omit `cells` and `step`", bind(md.discretize, CONVERSION), {"cells": 5, "step": 1}, {}),
    ("reaction networks, got 1. Omit it", bind(md.discretize, make_line(), cells=9), {"until": 1}, {}),
    ("for a map. Omit it", bind(md.discretize, MAP, cells=6), {"step": 1}, {}),
    (
        "Pass `cells`",
        bind(md.discretize, md.Map({"x": "3.9*x*(1 - x)"}, bounds={"x": (0, 1)}, start={"x": 0.3})),
        {},
        {"cells": 10},
    ),
    ("Pass `step` to use Ulam's method, or", bind(md.discretize, make_sde(noise=(0, 1))), {}, {"step": 1, "cells": 6}),
    (
        "Pass `step` to use Ulam's method.",
        bind(md.discretize, md.ODE({"x": "2 + sin(x)"}, periodic={"x": (0, 2 * math.pi)}, start={"x": 0}), cells=10),
        {},
        {"step": 0.5},
    ),
    (
        "Increase `tolerance`, pass `cells`",
        bind(md.discretize, make_sde("-x^3 + y")),
        {"tolerance": 1e-12},
        COARSE,
        {"cells": 10},
    ),
    (
        "Set `bounds` for it",
        lambda b: md.discretize(md.Map({"x": "x/2 + 1"}, bounds=b, start={"x": 0}), cells=5),
        None,
        {"x": (0, 3)},
    ),
    (
        "Add a restoring term, or set",
        partial(md.discretize, cells=8),
        make_line("x"),
        make_line("x - x^3"),
        make_line("x", bounds={"x": (0, 1)}),
        make_line("x", periodic={"x": (0, 1)}),
    ),
    (
        "exclude that state with `bounds`",
        lambda b: md.discretize(make_line("1 - sqrt(x)", bounds=b, start={"x": 1}), cells=8),
        None,
        {"x": (0, 20)},
    ),
    (
        "Add a small diagonal term",
        lambda d: md.transfer_entropy(
            MAP,
            **YX,
            initial=stats.multivariate_normal([0, 0], np.ones((2, 2)) + d * np.eye(2), allow_singular=True),
            **GRID,
        ),
        0,
        0.1,
    ),
    (
        "a number or a continuous one",
        lambda x: md.transfer_entropy(MAP, **YX, initial={"x": x}, **GRID),
        stats.poisson(1),
        0,
        NORMAL,
    ),
    (
        "whose support lies within",
        lambda y: md.transfer_entropy(make_sde(bounds={"y": (0, 1)}), **YX, initial={"y": y}, **GRID),
        NORMAL,
        stats.beta(3, 3),
    ),
    ("Pass an SDE, a Map or an ODE", partial(md.discretize, cells=6), SCM, MAP),
    (
        "add its phase as a `periodic`",
        partial(md.discretize, cells=8, step=0.5),
        make_line("-x + sin(t)"),
        make_sde("-x + sin(y)", "1", (1, 0), periodic={"y": (0, 2 * math.pi)}),
    ),
    ("Pass a number to `do`", lambda y: md.discretize(make_sde("-x^3 + y").do({"y": y}), cells=8), NORMAL, 1),
    (
        "Use a continuous distribution",
        lambda u: md.discretize(md.Map({"x": "x/2 + u"}, {"u": u}), **COARSE),
        stats.randint(0, 10**7),
        stats.norm(0, 10**7),
    ),
    (
        "Use md.discretize with `step`",
        bind(
            md.discretize,
            make_sde("-x", noise=(1, 1), correlation={("x", "y"): 0.999}, bounds={"x": (-1, 1), "y": (-9, 9)}),
            cells=8,
        ),
        {},
        {"step": 0.5},
    ),
    (
        "Restrict `bounds` to one class",
        lambda b: md.discretize(
            md.Map({"x": "2*tanh(x) + 0.3 + u"}, {"u": stats.uniform(-0.2, 0.4)}, bounds=b), **COARSE
        ),
        None,
        {"x": (1, 3)},
    ),
    (
        "Add noise to it, or set `bounds`",
        bind_effect(md.transfer_entropy, **GRID),
        {"system": make_sde(noise=(1, 0))},
        {"system": SDE},
    ),
    ("Reduce it", lambda step: md.discretize(SDE, cells=4, step=step), 10**5, 0.5),
]

BIRTH = make_network("-> x @ 1")
NETWORK_CASES = [
    (
        "Give a wider `initial`",
        lambda f: md.transfer_entropy(REACTIONS, **YX, initial=f()),
        lambda: "start",
        lambda: md.discretize(REACTIONS).propagate(ORIGIN, 1),
    ),
    (
        "the network's to_sde()",
        bind(
            compute_dce,
            dense := make_network("-> y @ 99", "y -> @ 1", "y -> x + y @ 1", "x -> @ 2"),
            variation=({"x": 50, "y": 90}, {"x": 50, "y": 99}),
            **SAME_NOISE,
            **COARSE,
            method="exact",
        ),
        {},
        {"system": dense.to_sde()},
    ),
    (
        "Use variation='coupling', or the",
        bind_effect(md.spectral_effect, REACTIONS, **NOISE_SPECTRUM, **COARSE),
        {},
        COUPLING,
    ),
    (
        "initial='uniform', if the state space",
        bind_effect(md.transfer_entropy, CONVERSION, horizon=1),
        {},
        {"initial": "uniform"},
    ),
    (
        "Give counts, or a distribution",
        bind_effect(md.transfer_entropy, REACTIONS, horizon=1),
        {"initial": "uniform"},
        {"initial": {"x": 1}},
    ),
    (
        "Pass integer counts to `do`",
        lambda f: f(md.discretize(make_network("x -> @ 1", "-> y @ 1", "y -> @ 1", "y -> x + y @ 1"), tolerance=0.01)),
        lambda c: c.do({"y": np.eye(len(c.variables["y"]))[-1]}),
        lambda c: c.do({"y": 1}),
    ),
    ("with a larger `until`", lambda until: md.discretize(BIRTH, until=until).propagate({"x": 0}, 5), 1, 5),
    (
        "Add a decay, or limit the time",
        bind(md.discretize, BIRTH),
        {},
        {"until": 1},
        {"system": make_network("-> x @ 1", "x -> @ 1")},
    ),
    (
        "as one reaction for each direction",
        lambda r: md.discretize(make_network(*r, start={"x": 3, "y": 4})),
        ["x -> y ; x - y"],
        ["x -> y ; x", "y -> x ; y"],
    ),
    (
        "a discrete distribution such as",
        lambda y: md.discretize(CONVERSION.with_start({"y": y})),
        NORMAL,
        5,
        stats.poisson(5),
    ),
    (
        "Use a narrower distribution",
        lambda n: md.discretize(CONVERSION.with_start({"y": stats.randint(0, n)})),
        10**12,
        4,
    ),
    ("nonnegative integer with `with_start`", lambda y: md.discretize(CONVERSION.with_start({"y": y})), 2.5, 2),
    ("Give reactions such as", md.ReactionNetwork, {}, {"decay": "A -> @ 0.1"}),
    (
        "Use `do` or `with_start`",
        lambda name: getattr(CONVERSION, name)({"y": 2}),
        "with_parameters",
        "do",
        "with_start",
    ),
    ("noise amplitude. Write one", lambda r: make_network(*r).to_sde(), ["x -> y ; -1"], ["y -> x ; 1"]),
    ("Write it as 'A + B -> 2 B @ k'", make_network, "A to B", "A + B -> 2 B @ 1", "S -> P ; S/(1 + S)"),
    ("Give a rate law after ';'", make_network, "5000 A -> B @ 1", "5000 A -> B ; A"),
    ("reversible. Write one", lambda r: make_network(*r), ["A <-> B @ 1"], ["A -> B @ 1", "B -> A @ 1"]),
    ("as in '2 B'", make_network, "A -> 2*B! @ 1", "A -> 2 B @ 1"),
    (
        "Use to_sde",
        lambda f: compute_dce(f(REACTIONS), (ORIGIN, ORIGIN, None, SDE), distinction="mean", **COARSE),
        lambda m: m,
        lambda m: SDE,
    ),
    (
        "Use `simulate` or `to_sde`",
        lambda f: f(make_network("-> x @ 1 + sin(t)")),
        md.discretize,
        lambda m: m.simulate([1]),
        lambda m: m.to_sde(),
    ),
    (
        "Correct the rate law",
        lambda law: md.cut(make_network("-> y @ 1", "y -> @ 1", f"-> x ; {law}", "x -> @ 2"), **YX),
        "1/y",
        "1/(1 + y)",
    ),
    ("Correct its formula", lambda rule: md.discretize(CONVERSION.do({"x": rule})), "1/y", "1/(1 + y)"),
]


def make_ode(drift, **options):
    return md.ODE({"x": drift}, **{"start": {"x": 1}} | options)


COUPLED = make_sde("-x + c*y", parameters={"c": 1})
EQUATION_CASES = [
    ("as in {'x': '-x'}", md.ODE, {}, {"x": "-x"}),
    (
        "Call `with_parameters` before `cut`",
        lambda f: f(make_sde(y="-c*y + 1", parameters={"c": 1})),
        lambda m: md.cut(m, **YX).with_parameters({"c": 2}),
        lambda m: md.cut(m.with_parameters({"c": 2}), **YX),
    ),
    ("or pairs, as in", lambda c: make_sde(correlation=c), [1, 2, 3], [[1, 0.5], [0.5, 1]], {("x", "y"): 0.5}),
    ("Call with_start", lambda m: m.simulate([1]), md.ODE({"x": "-x"}), md.ODE({"x": "-x"}).with_start({"x": 1})),
    (
        "end the intervention with `with_equations`",
        lambda m: m.with_start({"y": 2}),
        SDE.do({"y": 1}),
        SDE.do({"y": 1}).with_equations({"y": "-y"}),
    ),
    ("Change one of them in `do`", SDE.do, {"x": "y", "y": "x"}, {"x": "y", "y": 1}),
    ("or use `sample`", lambda f: f(), SCM.solve, partial(SCM.solve, {"u": 0, "v": 0}), partial(SCM.sample, 2)),
    ("Reduce `n`", SCM.sample, 10**12, 2),
    ("Use fewer times", SDE.simulate, range(10**12), range(2)),
    ("Rename it", lambda name: md.ODE({name: "1"}, start={name: 0}).simulate([1]), "time", "clock"),
    ("Reduce `times` or `repetitions`", lambda n: MAP.simulate([0, 1], repetitions=n), 10**12, 2),
    ("logarithm of a negative number", lambda x: md.Map({"x": "log(x)"}, start={"x": x}).simulate([1]), -1, 2),
    ("Check the signs and the parameter", lambda x: md.Map({"x": "1/x"}, start={"x": x}).simulate([1]), 0, 2),
    ("Rename one of them", lambda name: make_ode("-x", parameters={name: 1}), "x", "k"),
    ("and a scale > 0", lambda u: make_map(u=u), stats.norm(0, -1), stats.norm(0, 1)),
    ("a finite number or a function", make_ode, None, "-x", 1.5, lambda x: -x),
    ("Shorten it", make_ode, "x + " * 10**6 + "x", "1000001*x"),
    ("Check the parentheses", make_ode, "(x", "(x)"),
    ("Remove it", make_ode, "x$", "x"),
    ("For a product, write x*(...)", make_ode, "x(1 - x)", "x*(1 - x)"),
    ("Write products with *", make_ode, "0,5*x", "0.5*x"),
]


def resume_sweep(output):
    md.sweep(COUPLED, {"c": [1]}, output="old.csv")
    return md.sweep(COUPLED, {"c": [2]}, output=output)


def make_effects(**options):
    return md.effects(CHAIN, **options)


OUTPUT_CASES = [
    ("change `output`", resume_sweep, "old.csv", "new.csv"),
    ("Pass a function that builds it", lambda build: md.sweep(build, {"p": [1]}), CHAIN, lambda p: CHAIN),
    ("Rename the parameter", lambda name: md.sweep(lambda **_: CHAIN, {name: [1]}), "value", "p"),
    ("Use a coarser grid", lambda n: md.sweep(lambda a, b: CHAIN, dict.fromkeys("ab", range(n))), 10**4, 1),
    (
        "Pass a marginal",
        lambda f: md.plot.distribution(f(make_shift_register(10).stationary())),
        lambda d: d,
        lambda d: d.marginal("n0"),
    ),
    ("at least one value", lambda n: md.plot.matrix(make_effects()[:n]), 0, 2),
    (
        "Select one horizon, or use",
        lambda f: f(make_effects(horizons=[1, 2])),
        md.plot.matrix,
        md.plot.against,
        lambda t: md.plot.matrix(t[t.horizon == 1]),
    ),
    ("such as horizons=[1, 2]", lambda h: md.plot.against(md.effects(LINEAR, horizons=h)), None, [1, 2]),
    ("at least one variable", md.plot.graph, nx.DiGraph(), nx.DiGraph(["yx"])),
    (
        "from md.series.network",
        lambda f: md.plot.links(f()),
        make_effects,
        lambda: md.series.network(DATA, "granger_causality"),
    ),
    (
        "Compute all with the same `base`",
        lambda b: md.plot.asymmetry([md.series.predictive_asymmetry(DATA, **YX, lags=2, base=base) for base in (2, b)]),
        10,
        2,
    ),
    (
        "in which they differ as `x`",
        lambda x: md.plot.links(
            pd.concat(md.series.network(DATA, "granger_causality", order=n).assign(n=n) for n in (1, 2)), x
        ),
        None,
        "n",
    ),
]

SBML = """<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2"><model>
<listOfCompartments><compartment id="cell" size="1" constant="true"/></listOfCompartments>
<listOfSpecies><species id="A" compartment="cell" initialAmount="6" hasOnlySubstanceUnits="true"
 boundaryCondition="false" constant="false"/></listOfSpecies>
<listOfParameters><parameter id="k" value="1" constant="true"/></listOfParameters>
<listOfReactions><reaction id="decay" reversible="false">
<listOfReactants><speciesReference species="A" stoichiometry="1" constant="true"/></listOfReactants>
<kineticLaw><math xmlns="http://www.w3.org/1998/Math/MathML"><apply><times/><ci>k</ci><ci>A</ci></apply></math>
</kineticLaw></reaction></listOfReactions></model></sbml>"""
KINETIC_LAW = SBML[SBML.index("<kineticLaw>") : SBML.index("</reaction>")]
MATH = SBML[SBML.index("<math") : SBML.index("</kineticLaw>")]
ASSIGNMENTS = """<listOfInitialAssignments>
<initialAssignment symbol="k"><math xmlns="http://www.w3.org/1998/Math/MathML"><ci>A</ci></math></initialAssignment>
<initialAssignment symbol="A"><math xmlns="http://www.w3.org/1998/Math/MathML">{}</math></initialAssignment>
</listOfInitialAssignments><listOfReactions>"""
LOCAL_PARAMETER = '<listOfLocalParameters><localParameter id="k" {}/></listOfLocalParameters></kineticLaw>'
edit_sbml, edit_bif = partial(edit_file, "m.xml", SBML), partial(edit_file, "n.bif", BIF)
CHAIN_TOML = 'kind = "chain"\n[variables]\nx = 2\n[mechanisms.x]\nparents = ["x"]\ntable = [[0.5, 0.5], [0.5, 0.5]]\n'
MAP_TOML = 'kind = "map"\n[update]\nx = "x/2 + e"\n[noise]\ne = "norm(scale=0.5)"\n'
MTX = "%%MatrixMarket matrix coordinate real general\n2 2 2\n1 2 1\n2 1 1\n"


def load_prism_states(text):
    write_file("m.sta", text)
    return load_text("m.tra", "2 2\n0 1 1\n1 0 1\n")


def load_foreign_npz(load):
    sparse.save_npz("m.npz", sparse.csr_array(COPY))
    return load("m.npz")


def load_saved_chain(byte_count):
    md.save(CHAIN, "m.npz")
    return load_text("m.npz", Path("m.npz").read_bytes()[:byte_count])


def save_beside_directory(path):
    Path("directory.npz").mkdir(exist_ok=True)
    md.save(CHAIN, path)


QUAL = """<sbml xmlns="http://www.sbml.org/sbml/level3/version1/core" level="3" version="1"
 xmlns:qual="http://www.sbml.org/sbml/level3/version1/qual/version1" qual:required="true"><model>
<qual:listOfQualitativeSpecies><qual:qualitativeSpecies qual:id="a" qual:maxLevel="1"/>
<qual:qualitativeSpecies qual:id="b" qual:maxLevel="1"/></qual:listOfQualitativeSpecies>
<qual:listOfTransitions><qual:transition><qual:listOfOutputs><qual:output qual:qualitativeSpecies="b"/>
</qual:listOfOutputs><qual:listOfFunctionTerms><qual:defaultTerm qual:resultLevel="0"/>
<qual:functionTerm qual:resultLevel="1">
<math xmlns="http://www.w3.org/1998/Math/MathML"><apply><eq/><ci>a</ci><cn>1</cn></apply></math></qual:functionTerm>
</qual:listOfFunctionTerms></qual:transition></qual:listOfTransitions></model></sbml>"""
CONDITION = QUAL[QUAL.index("<math") : QUAL.index("</qual:functionTerm>")]
edit_qual = partial(edit_file, "m.sbml", QUAL)
FILE_CASES = [
    ("Give each its own id", edit_qual('id="b"'), 'id="a"', 'id="b"'),
    ("Remove its DOCTYPE", edit_qual("<sbml"), '<!DOCTYPE sbml [<!ENTITY one "1">]><sbml', "<sbml"),
    ("or export the model again", edit_qual("</model>"), "", "</model>"),
    ("Add its condition", edit_qual(CONDITION), "", CONDITION),
    ("Write an integer level", edit_qual("<cn>1"), "<cn>high", "<cn>1"),
    ("Correct the condition", edit_qual("<eq/>"), "<not/>", "<neq/>"),
    ("Save or export it again", partial(load_text, "m.bnet"), "", "a, !a"),
    ("Check the path", md.load, "missing.bnet", EXAMPLES / "gene_circuit.bnet"),
    ("Give another path", save_beside_directory, "directory.npz", "file.npz"),
    ("that its directory exists", partial(md.save, CHAIN), "missing/m.npz", "m.npz"),
    ("takes no options. Omit", lambda o: (md.save(CHAIN, "m.npz"), md.load("m.npz", **o)), {"noise": 0.1}, {}),
    (
        "such as encoding='shift_jis'",
        lambda e: load_text("n.bif", BIF.replace("yes", "はい、").encode("shift_jis"), encoding=e),
        None,
        "shift_jis",
    ),
    (
        "such as encoding='cp1251'",
        lambda e: load_text("n.bif", BIF.replace("yes", "да").encode("cp1251"), encoding=e),
        None,
        "cp1251",
    ),
    ("Copy or save it again", load_saved_chain, 200, None),
    ("scipy.sparse.load_npz", load_foreign_npz, md.load, lambda path: md.MarkovChain(sparse.load_npz(path))),
    ("file contains. Correct it", edit_file("m.mtx", MTX, "2 2 2"), "2 2 999", "2 2 2"),
    ("Write only decimal", edit_file("m.mtx", MTX, "1 2 1"), "1 2 1/1", "1 2 1.0"),
    ("Correct its header", edit_file("m.mtx", MTX, "2 2 2"), "99999 99999 2", "2 2 2"),
    ("Name each variable once", load_prism_states, "(x,x)\n0:(0,0)\n1:(1,1)", "(x,y)\n0:(0,0)\n1:(1,1)"),
    ("Export both files again", load_prism_states, "(x)\n0:(0)", "(x)\n0:(0)\n1:(1)"),
    ("a number, true or false", load_prism_states, "(x)\n0:(a)\n1:(b)", "(x)\n0:(true)\n1:(false)"),
    ("Omit continuous=", lambda c: load_text("m.tra", "dtmc\n0 1 1\n1 0 1", continuous=c), True, None),
    ("pass continuous=True", lambda c: load_text("m.tra", "2 2\n0 1 3\n1 0 2", continuous=c), None, True),
    ("Write two state numbers", partial(load_text, "m.tra"), "dtmc\n0 1 -1\n1 0 1", "dtmc\n0 1 1\n1 0 1"),
    ("Write one on each line, as in '0 1 0.5'", partial(load_text, "m.tra"), "dtmc", "dtmc\n0 1 1\n1 0 1"),
    ("or correct the count", partial(load_text, "m.tra"), "2 3\n0 1 1\n1 0 1", "2 2\n0 1 1\n1 0 1"),
    ("Copy or download it again", partial(load_text, "n.bif.gz"), (packed := gzip.compress(BIF.encode()))[:50], packed),
    ("Export the network as BIF again", partial(load_text, "n.bif"), "network n {}", BIF),
    (
        "Remove one of the two",
        edit_bif("probability (a)"),
        "probability (a) { table 1, 0; } probability (a)",
        "probability (a)",
    ),
    ("Add one for each variable", partial(load_text, "n.bif"), BIF.partition("probability")[0], BIF),
    ("Remove one of its edges", edit_bif("(a) { table"), "(a | b) { default", "(a) { default"),
    ("rename one declaration", edit_bif("variable b"), "variable a", "variable b"),
    ("Correct the count or the list", edit_bif("[2]"), "[3]", "[2]"),
    ("Rename one.", edit_bif("no, yes"), "no, no", "no, yes"),
    ("List each once", edit_bif("b | a"), "b | a, a", "b | a"),
    ("Remove one definition", edit_bif("(no) 1, 0;"), "(no) 1, 0; (no) 0, 1;", "(no) 0, 1;"),
    ("or a `default` row", edit_bif("(no) 1, 0;"), "", "(no) 1, 0;", "default 1, 0;"),
    ("write decimals with a point", edit_bif("0.25, 0.75"), "0,1 0,0", "0.1 0.9", "0.1, 0.9"),
    ("as plain BIF", partial(load_text, "n.bif"), '<BIF VERSION="0.3"></BIF>', BIF),
    ("or export the file again", partial(load_text, "n.bif"), BIF[:-9], BIF),
    ("Start a comment with #", partial(load_text, "m.bnet"), "a, a\nmy model", "a, a\n# my model"),
    ("Write one on each line, as in 'a, b & !c'", partial(load_text, "m.bnet"), "# empty", "a, b & !c"),
    ("with its probability", partial(load_text, "m.bnet"), "a, a\na, !a", "a, a", "a, a, 0.5\na, !a, 0.5"),
    ("Make them sum to 1", partial(load_text, "m.bnet"), "a, a, 0.5\na, !a, 0.2", "a, a, 0.5\na, !a, 0.5"),
    ("Add the missing ')'", partial(load_text, "m.bnet"), "a, (a", "a, (a)"),
    ("the noise as a dict by node", lambda p: load_text("m.bnet", "a, b", noise=p), 0.1, {"a": 0.1}),
    ("Export it again", partial(load_text, "m.xml"), SBML.partition("<model>")[0] + "</sbml>", SBML),
    ("download it again as SBML", partial(load_text, "m.xml"), "Not Found", SBML),
    ("no kinetic law, and is given the rate 0", edit_sbml(MATH), "", MATH),
    ("is not defined. Define it", edit_sbml('parameter id="k"'), 'parameter id="j"', 'parameter id="k"'),
    ("Correct the call", edit_sbml("<times/>"), "<exp/>", "<power/>"),
    (
        "no species, parameters or compartments. Add one",
        partial(load_text, "m.xml"),
        SBML.partition("<listOfCompartments>")[0] + "</model></sbml>",
        SBML,
    ),
    ("Add one", edit_sbml('value="1"'), "", 'value="1"'),
    ("no kinetic law. Add one", edit_sbml(KINETIC_LAW), "", KINETIC_LAW),
    (
        "has no value, initial assignment or rule. Add one",
        edit_sbml("</kineticLaw>"),
        LOCAL_PARAMETER.format(""),
        LOCAL_PARAMETER.format('value="2"'),
    ),
    (
        "Keep one",
        edit_sbml("</listOfParameters>"),
        '<parameter id="k" value="2" constant="true"/></listOfParameters>',
        "</listOfParameters>",
    ),
    ("Replace one reference by a formula", edit_sbml("<ci>k</ci>"), "<ci>decay</ci>", "<ci>k</ci>"),
    ('such as "norm(scale=0.5)"', edit_file("m.toml", MAP_TOML, '"norm(scale=0.5)"'), "true", '"norm(scale=0.5)"'),
    ("Add it", partial(load_text, "m.toml"), 'kind = "map"', MAP_TOML),
    (
        "Move it above the first table",
        lambda f: load_text(
            "m.toml", f('kind = "linear_sde"\ndrift = [[-1]]\n', "noise = [[1]]\n", "[start]\nx = 0\n")
        ),
        lambda a, b, c: a + c + b,
        lambda a, b, c: a + b + c,
    ),
    ("Correct the TOML syntax", edit_file("m.toml", MAP_TOML, '"map"'), "map", '"map"'),
    ('such as kind = "chain"', edit_file("m.toml", CHAIN_TOML, 'kind = "chain"'), "", 'kind = "chain"'),
    ("Remove it", edit_file("m.toml", CHAIN_TOML, "[variables]"), "states = [0]\n[variables]", "[variables]"),
    (
        "Move it above that line",
        edit_file("m.toml", CHAIN_TOML, "[variables]"),
        '[variables]\nupdate = "asynchronous"',
        'update = "asynchronous"\n[variables]',
    ),
    ("a nested list of a name and a step", edit_file("m.toml", CHAIN_TOML, '["x"]'), '["x", -2]', '[["x", -2]]'),
    (
        "Remove or replace it",
        edit_sbml("<ci>k</ci>"),
        '<apply><csymbol encoding="text" definitionURL="http://www.sbml.org/sbml/symbols/delay">d</csymbol><ci>A</ci><ci>k</ci></apply>',
        "<ci>A</ci>",
    ),
    (
        "Set one of them to a number",
        edit_sbml("<listOfReactions>"),
        ASSIGNMENTS.format("<ci>k</ci>"),
        ASSIGNMENTS.format("<cn>2</cn>"),
    ),
]

DATA = VAR.simulate(range(300))[["x", "y"]]
EXPERIMENTS = pd.DataFrame(
    [(group, time, math.exp(-time / (4 + group)), math.sin(time + group)) for group in range(3) for time in range(12)],
    columns=["environment", "time", "x", "y"],
)
estimate_transfer = bind_effect(md.series.transfer_entropy, DATA, surrogates=0, bins=2)
estimate_granger = bind_effect(md.series.granger_causality, DATA, order=1)
rank_parents = bind(md.series.rank_parents, EXPERIMENTS, target="x", terms=1)


def estimate_from(data):
    return estimate_transfer({"system": data})


def rank_from(experiments):
    return rank_parents({"system": experiments})


SERIES_CASES = [
    (
        "pandas.to_datetime",
        lambda f: estimate_from(
            DATA[:10].assign(date=f([f"0{month}/01/2024" for month in range(1, 10)] + ["10/01/2024"]))
        ),
        list,
        partial(pd.to_datetime, dayfirst=True),
    ),
    (
        "Convert the column to numbers",
        lambda f: estimate_from(DATA.assign(x=f([f"1,{index + 100}" for index in range(300)]))),
        list,
        lambda texts: [int(text[2:]) % 7 for text in texts],
    ),
    (
        "or history=1",
        bind_effect(md.series.predictive_asymmetry, DATA, bins=2),
        {"history": 3, "lags": 2},
        {"history": 3, "lags": 8},
        {"lags": 2},
    ),
    ("a row for each step", estimate_from, DATA[:0], DATA),
    ("Name it once", estimate_transfer, {"given": "y"}, {}),
    ("analyse the differences", estimate_from, trending := DATA.add(np.arange(300), axis=0), trending.diff()),
    ("the same columns", estimate_from, [DATA, DATA.assign(z=1)], [DATA, DATA]),
    ("all of one length", estimate_from, {"x": DATA.x.to_numpy(), "y": [1, 2]}, [dict(DATA), dict(DATA)]),
    ("Use md.read_series", lambda f: md.estimate_var(f(str(EXAMPLES / "recording.csv")), 1), str, md.read_series),
    ("distinct names", lambda name: estimate_from(DATA.assign(z=-DATA.x).set_axis(["x", "y", name], axis=1)), "y", "z"),
    ("real and imaginary parts", estimate_from, DATA.assign(x=DATA.x + 1j), DATA.assign(x_imaginary=1.0)),
    ("no values. Remove it", lambda data: md.estimate_var(data, 1), DATA.assign(z=np.nan), DATA),
    ("NaN if it is missing", lambda value: estimate_from(DATA.replace(DATA.x[5], value)), INF, np.nan),
    (
        "Remove it or",
        partial(md.estimate_chain, bins=2),
        DATA.assign(label=[f"r{index}" for index in range(300)]),
        DATA,
    ),
    (
        "Remove it from `bins`",
        lambda bins: estimate_transfer({"system": DATA.assign(y=np.where(DATA.y > 0, "a", "b")), "bins": bins}),
        {"x": 2, "y": [0, 1]},
        {"x": 2},
    ),
    (
        "another `delay` or `lag`",
        estimate_transfer,
        {"lag": -1, "history": 2},
        {"lag": -1},
        {"lag": -1, "history": 2, "delay": 2},
    ),
    ("or pass a longer series", estimate_transfer, {"lag": 400}, {"lag": 2}),
    (
        "or use transfer entropy",
        lambda f: f({"system": DATA.assign(y=np.resize(list("abcb"), 300))}),
        estimate_granger,
        estimate_transfer,
    ),
    ("Use a lower order, fewer variables or", estimate_granger, {"order": 140}, {"order": 2}),
    (
        "Pass each separately",
        bind(md.series.granger_causality, DATA.assign(z=DATA.x[::-1].to_numpy()), source="y"),
        {"target": ["x", "z"]},
        {"target": "x"},
    ),
    (
        "Pass `step` to rescale it",
        bind_effect(md.series.liang_kleeman_flow, DATA.assign(time=np.arange(300) / 2)),
        {},
        {"step": 0.5},
    ),
    ("Remove one of them", lambda data: md.estimate_var(data, 1), DATA.assign(z=2 * DATA.x), DATA),
    (
        "Use transfer entropy, or remove",
        lambda f: f({"system": DATA.assign(x=DATA.y.shift())}),
        estimate_granger,
        estimate_transfer,
    ),
    ("Add a column", partial(md.series.network, method="granger_causality"), DATA[["x"]], DATA),
    (
        "or pass direct=False",
        bind(md.series.network, DATA.assign(z=DATA.x[::-1].to_numpy()), surrogates=0, bins=2),
        {},
        {"direct": False},
        {"surrogates": 99},
    ),
    ("Use fewer bins, a shorter history or more", estimate_transfer, {"bins": 12}, {"bins": 2}),
    (
        "Use fewer bins or variables",
        estimate_transfer,
        {"estimator": "operator", "bins": 100, "history": 4},
        {"estimator": "operator"},
    ),
    (
        "or the frequency estimator",
        bind_effect(
            md.series.transfer_entropy, DATA.assign(x=np.where(DATA.index < 150, 9, DATA.x > 0)), surrogates=0, bins=3
        ),
        {"estimator": "operator"},
        {"estimator": "frequency"},
    ),
    ("Reduce `surrogates`", estimate_transfer, {"surrogates": 10**12}, {"surrogates": 19}),
    (
        "Use the criterion 'fit'",
        lambda c: rank_parents({"system": EXPERIMENTS[:12], "criterion": c}),
        "invariance",
        "fit",
    ),
    ("or reduce `terms`", lambda n: rank_parents({"system": EXPERIMENTS[EXPERIMENTS.time < 3], "terms": n}), 4, 1),
    ("Give one for each time", rank_from, EXPERIMENTS[:0], EXPERIMENTS),
    ("Correct or remove it", rank_from, EXPERIMENTS.assign(z="high"), EXPERIMENTS),
    (
        "in the column `repetition`",
        rank_from,
        twice := pd.concat([EXPERIMENTS] * 2),
        twice.assign(repetition=np.repeat([1, 2], 36)),
    ),
    ("time course", rank_from, EXPERIMENTS[EXPERIMENTS.time == 1], EXPERIMENTS),
    ("Keep one of them", rank_from, EXPERIMENTS.assign(z=2 * EXPERIMENTS.x), EXPERIMENTS),
    (
        "name that column `repetition`",
        lambda name: estimate_from(pd.concat(DATA.assign(time=DATA.index, **{name: label}) for label in "ab")),
        "site",
        "repetition",
    ),
    (
        "Remove one of them",
        lambda names: md.series.granger_causality(DATA.assign(z=2 * DATA.y), **YX, given=names, order=1),
        ["z"],
        [],
    ),
    (
        "Use one spelling",
        lambda name: rank_from(
            pd.concat([EXPERIMENTS.astype({"environment": str}).replace({"environment": {"0": "wild type"}})]).pipe(
                lambda t: t.assign(environment=t.environment.mask(t.index < 4, name))
            )
        ),
        "Wild Type",
        "wild type",
    ),
]

ODE_TOML = 'kind = "ode"\n[drift]\nx = "-k*x"\n[start]\nx = 1\n[parameters]\nk = 1\n'
SDE_TOML = ODE_TOML.replace('"ode"', '"sde"') + "[diffusion]\nx = 1\n"
COUPLED_TOML = 'kind = "sde"\n[drift]\nx = "c*y - x"\ny = "-y"\n[diffusion]\nx = 1\ny = 1\n[parameters]\nc = 1\n'
run_with_files = partial(
    bind_command, c_toml=COUPLED_TOML, o_toml=ODE_TOML, s_toml=SDE_TOML, n_bif=BIF, m_bnet="a, b\nb, !a"
)
LONG_BNET = "\n".join(f"n{index}, n{(index + 1) % 40}" for index in range(40))


def run_parents_command(dropped_columns):
    EXPERIMENTS.assign(dose=EXPERIMENTS.environment).drop(columns=dropped_columns).to_csv("e.csv", index=False)
    run_command("parents e.csv --target x --terms 1 --environment dose")


COMMAND_CASES = [
    (
        "the screen 'each_label'",
        run_with_files("screen n.bif"),
        "--kind knockout",
        "--kind each-label",
        "--intervention a=no",
    ),
    ("Omit one.", run_with_files("screen m.bnet --noise 0.1 --kind knockout"), "--intervention a=1", ""),
    (
        "as --environment",
        bind_command(
            "parents e.csv --target x --terms 1",
            e_csv=EXPERIMENTS.rename(columns={"environment": "dose"}).to_csv(index=False),
        ),
        "",
        "--environment dose",
    ),
    ("List each once", run_with_files("query n.bif"), "a a", "a"),
    ("Run `markovdce simulate`, with --do", run_with_files(""), "query o.toml x", "simulate o.toml --until 1 --do x=2"),
    ("Use --method grid", run_with_files("query s.toml x"), "--method chain", "--method grid"),
    ("Omit it", run_with_files("simulate n.bif"), "--until 1", ""),
    (
        "Pass --start uniform",
        bind_command("simulate m.bnet --noise 0.1 --until 1", m_bnet=LONG_BNET),
        "",
        "--start uniform",
    ),
    ("pass NAME=VALUE or omit it", run_with_files("simulate o.toml --until 1"), "--start uniform", "--start x=2", ""),
    ("Reduce --repetitions", run_with_files("simulate n.bif --repetitions"), "1000000000000", "2"),
    ("Pass the final time", run_with_files("simulate o.toml"), "", "--until 1"),
    (
        "or a larger --step",
        run_with_files("simulate o.toml"),
        "--until 1 --step 1e-12",
        "--until 1 --step 0.5",
        "--until 1e-11 --step 1e-12",
    ),
    ("List each once", run_with_files("sweep m.bnet --over noise=0.1"), "--over noise=0.2", ""),
    ("Remove one.", run_with_files("sweep m.bnet --over noise=0.1"), "--set noise=0.2", ""),
    ("Use a coarser grid", run_with_files("sweep m.bnet --over"), "noise=0:1:1000000000000", "noise=0.1:0.2:2"),
    ("NAME=START:STOP:COUNT", run_with_files("sweep m.bnet --over"), "noise=0:1", "noise=0.1:0.2:2", "noise=0.1,0.2"),
    ("Change an initial value with --set", run_with_files("describe o.toml"), "--start x=2", "--set x=2"),
    ("with and without --do", run_with_files(""), "effects n.bif", "query n.bif b", "query n.bif b --do a=no"),
    ("Write it as NAME=VALUE", run_with_files("query n.bif b --do"), "a", "a=no"),
    ("Set it once", run_with_files("query n.bif b --do a=no"), "--do a=yes", ""),
    ("run `markovdce series` on it", bind_command("", d_csv=DATA.to_csv(index=False)), "effects d.csv", "series d.csv"),
    ("with a [parameters] table", run_with_files("sweep --over c=1,2"), "@weather.csv", "c.toml"),
    ("Intervene on it with --do a=no", run_with_files("query n.bif b"), "--set a=no", "--do a=no"),
    (
        "or choose another --method",
        bind_command("series d.csv --order 1", d_csv=DATA.to_csv(index=False)),
        "--method transfer_entropy",
        "--method granger_causality",
    ),
    ("Omit it", run_with_files("report n.bif --output r.html"), "--until 1", ""),
    (
        "Give the name of a file",
        lambda path: (os.makedirs("d.html", exist_ok=True), run_with_files("report n.bif --output")(path)),
        "d.html",
        "r.html",
    ),
    (
        "Remove one column",
        run_parents_command,
        [],
        ["environment"],
    ),
    (
        "pass --as recording",
        bind_command("report d.csv", d_csv=DATA[:12].round(2).to_csv(index=False)),
        "",
        "--as recording --bins 2",
    ),
    (
        "`markovdce series` with --plot",
        bind_command("", d_csv=DATA.to_csv(index=False)),
        "report d.csv --method asymmetry",
        "series d.csv --method asymmetry --plot a.svg",
    ),
]

CASES = CHAIN_CASES + CHAIN_EFFECT_CASES + CAUSAL_CASES + GAUSSIAN_CASES + GRID_CASES + DISCRETIZE_CASES
CASES += NETWORK_CASES + EQUATION_CASES + OUTPUT_CASES + FILE_CASES + SERIES_CASES + COMMAND_CASES


def collect_messages(function, argument):
    """Return the message of the error that `function` raises, or None, and the text of its notes."""
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", md.Note)
        try:
            result = function(argument)
        except md.Error as error:
            return str(error), ""
    if isinstance(result, md.Effect):
        assert not np.isnan(result.value).any()
    result_notes = result.notes if isinstance(result, md.series.Estimate) else ()
    return None, " ".join([*(str(note.message) for note in notes), *result_notes])


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_suggested_fix_gives_result(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(memory, "get_available_bytes", lambda: AVAILABLE_BYTES)
    suggestion, function, failing_argument, *fixed_arguments = case
    error, notes = collect_messages(function, failing_argument)
    assert suggestion in " ".join((error or notes).split())
    for argument in fixed_arguments:
        error, notes = collect_messages(function, argument)
        assert error is None
        assert suggestion not in notes
