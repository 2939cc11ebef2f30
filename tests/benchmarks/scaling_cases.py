"""The cases of scaling.py. Each takes a scale of 1, 10 or 100, and returns the call to be timed."""

import math
import operator
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import io, signal, sparse, stats
from support.systems import make_boolean_network, make_double_well, make_random_matrix

import markovdce as md
from markovdce._cli import main

CASES = {}
UNMEASURED = {  # results, arguments and modules, which other cases cover
    *("Classes", "Effect", "GrangerMap", "Variation", "Verdict", "plot", "series", "show_progress"),
    *("Eigenvectors", "InitialCondition", "Interval", "series.Estimate", "series.Ranking"),
}
PAIR = {"source": "y", "target": "x"}


def find_uncovered_names(case_names):
    """Return the public names with which none of `case_names` begins."""
    modules = {"": md, "series.": md.series, "plot.": md.plot}
    public = {prefix + name: getattr(module, name) for prefix, module in modules.items() for name in module.__all__}
    covered = {re.match(r"(series\.|plot\.)?\w*", name)[0] for name in case_names}
    errors = {name for name, value in public.items() if isinstance(value, type) and issubclass(value, Exception)}
    return public.keys() - covered - errors - UNMEASURED


def register_cases(build, calls):
    """Register each of `calls`, applied to the object that `build` returns for a scale."""
    for name, call in calls.items():
        assert name not in CASES
        CASES[name] = lambda scale, call=call: partial(operator.call, call, build(scale))


def make_random_chain(scale):
    """Return a rapidly mixing chain with 2,000 states per unit of scale."""
    return md.MarkovChain(make_random_matrix(2000 * scale, 5, seed=7), {"x": 4, "y": 5, "z": 100 * scale})


def make_lattice(scale):
    """Return the matrix and variables of a double well with 2,000 states per unit of scale."""
    shape = round(50 * scale**0.5), round(40 * scale**0.5)
    return make_double_well(shape, 8)[0], dict(zip("xy", shape, strict=True))


def make_stiff_chain(scale):
    matrix, variables = make_lattice(scale)
    return md.MarkovChain.from_generator(1e4 * (matrix - sparse.eye_array(matrix.shape[0])), variables)


def get_node_count(scale):
    """Return a node count that grows by 3, which multiplies the states by 8, for each factor of 10 in `scale`."""
    return 11 + 3 * round(math.log10(scale))


def make_network(scale, noise=0.02):
    return md.MarkovChain.from_mechanisms(*make_boolean_network(get_node_count(scale), noise, seed=11))


def make_driven_chain(scale):
    """Return a chain in which y drives x, and has 20 values per unit of scale."""
    n, rng = 20 * scale, np.random.default_rng(0)
    steps = (np.eye(n) + np.roll(np.eye(n), 1, 1) + np.roll(np.eye(n), 7, 1)) / 3
    return md.MarkovChain.from_mechanisms(
        {"x": 3, "y": n}, {"x": (["y"], rng.dirichlet([1] * 3, n)), "y": (["y"], steps)}
    )


def register_effect_cases(kind, build, **options):
    quantifiers = [
        "transfer_entropy",
        "causation_entropy",
        "ay_polani_flow",
        "liang_kleeman_flow",
        "frozen_source_flow",
    ]
    register_cases(build, {f"{name}, {kind}": partial(getattr(md, name), **options) for name in quantifiers})


def register_long_run_cases(kind, build, start):
    calls = {
        "stationary": lambda chain: chain.stationary(),
        "classes": lambda chain: chain.classes().periods,
        "timescales": lambda chain: chain.timescales(3),
        "hitting_time": lambda chain: chain.hitting_time(start, "uniform"),
        "propagate": lambda chain: chain.propagate("uniform", 10**5),
        "do": lambda chain: chain.do(start).stationary("uniform"),
    }
    register_cases(build, {f"MarkovChain.{name}, {kind}": call for name, call in calls.items()})


register_long_run_cases("random chain", make_random_chain, {"x": 0, "y": 1})
register_long_run_cases("lattice", lambda scale: md.MarkovChain(*make_lattice(scale)), {"x": 3})
register_long_run_cases("network", make_network, {"n0": 1, "n1": 0})
register_effect_cases("random chain", make_random_chain, **PAIR, horizon=3)
register_effect_cases("generator", make_stiff_chain, **PAIR)
register_effect_cases("network", make_network, source="n1", target="n0", horizon=4)
register_cases(
    make_random_chain,
    {
        "transfer_entropy, history 2": partial(md.transfer_entropy, **PAIR, history=2),
        "transfer_entropy, joint future": partial(md.transfer_entropy, **PAIR, horizon=(1, 3)),
        "average_causal_effect": partial(md.average_causal_effect, **PAIR, values=(0, 1), horizon=2),
        "windowed_flow": partial(
            md.windowed_flow, source=["y", "z"], target="x", initial_window=1, distinction_window=1
        ),
        "dce": lambda chain: md.dce(chain, [md.Variation({"y": 0}, {"y": v}) for v in range(5)], target="x", horizon=3),
        "effects, random chain": md.effects,
        "causal_graph, matrix": md.causal_graph,
        "query, matrix": lambda chain: md.query(chain, [("x", 5)], do={("y", 0): 1}, given={("x", 2): 0}),
        "spectrum, random chain": partial(md.spectrum, target="x", frequencies=np.linspace(0, 3, 10)),
        "Distribution": lambda chain: chain.propagate("uniform", 1).given({"x": 1}).marginal(["z", "y"]).to_pandas(),
        "lump_states": lambda chain: md.lump_states(chain, np.eye(4).repeat(chain.size // 4, axis=0)),
        "save": lambda chain: (md.save(chain, "chain.npz"), md.load("chain.npz")),
    },
)
register_cases(
    make_stiff_chain,
    {
        "MarkovChain.propagate, generator": lambda chain: chain.propagate({"x": 0, "y": 0}, 100),
        "spectrum, generator": partial(md.spectrum, target="x", frequencies=[0, 1, 10]),
    },
)
register_cases(
    make_network,
    {
        "effects, network": partial(md.effects, quantifiers=["transfer_entropy", "liang_kleeman_flow"]),
        "variance_effect, network": partial(md.variance_effect, source=["n1", "n2", "n3"], target="n0"),
        "cut": lambda chain: md.cut(chain, source="n1", target="n0"),
        "dce, same noise": lambda chain: md.dce(
            chain,
            [md.Variation(zeros := dict.fromkeys(chain.variables, 0), zeros | {"n1": 1})],
            target="n0",
            distinction="same_noise",
            horizon=1,
        ),
        "distribution_change": lambda chain: md.distribution_change(chain, chain.do({"n1": 0}), target="n0", history=3),
        "screen_interventions": md.screen_interventions,
        "plot.graph": lambda chain: md.plot.graph(chain).figure.savefig("figure.png"),
    },
)
register_cases(
    lambda scale: make_network(scale, 1e-6),
    {"MarkovChain.stationary, noise 1e-6": lambda chain: chain.stationary()},
)
register_cases(
    lambda scale: make_network(scale, 0),
    {"MarkovChain.stationary, no noise": lambda chain: chain.stationary("uniform")},
)
register_cases(
    make_driven_chain,
    {
        "natural_effect": partial(md.natural_effect, **PAIR, history=1),
        "natural_effect_change": lambda chain: md.natural_effect_change(
            chain, md.cut(chain, **PAIR), **PAIR, history=1
        ),
        "spectral_effect": partial(md.spectral_effect, **PAIR, frequencies=[0, 1, 2], variation="coupling"),
    },
)


def make_linear_arguments(scale):
    """Return the drift, noise and names of a linear system with 100 matrix entries per unit of scale."""
    n, rng = round(10 * scale**0.5), np.random.default_rng(0)
    return rng.normal(size=(n, n)) / 3 / n**0.5, np.eye(n), ["x", "y", *(f"z{i}" for i in range(n - 2))]


register_cases(
    make_linear_arguments,
    {
        "LinearSDE": lambda parts: md.effects(md.LinearSDE(parts[0] - parts[1], *parts[1:]), target="x", horizons=[1]),
        "effects, Granger causality": lambda parts: md.effects(
            md.VAR([parts[0]], *parts[1:]), "granger_causality", target="x"
        ),
        "effects, variance": lambda parts: md.effects(md.VAR([parts[0]], *parts[1:]), "variance_effect", target="x"),
        "VAR": lambda parts: md.VAR([parts[0]], *parts[1:]).simulate(range(1000)),
        "granger_causality": lambda parts: md.granger_causality(md.VAR([parts[0]], *parts[1:]), **PAIR),
    },
)


def make_ring_formulas(count, formula):
    return {f"v{i}": formula.format(name=f"v{i}", left=f"v{(i - 1) % count}", i=i) for i in range(count)}


def make_ring_ode(scale):
    formulas = make_ring_formulas(3 * scale, "sin({left})/2 - {name} + {i}/100")
    return md.ODE(formulas, start=dict.fromkeys(formulas, 1))


register_cases(make_ring_ode, {"find_steady_state": md.find_steady_state, "linearize_model": md.linearize_model})


def make_bistable_sde():
    return md.SDE({"x": "x - x**3 + 0.3*y", "y": "-y - 0.2*x"}, {"x": "0.6", "y": "1"})


def make_reaction_network(scale):
    """Return a network of two species whose state count is proportional to `scale`."""
    reactions = {"in": f" -> y @ {3 * scale**0.5}", "turn": "y -> x @ 1", "out": "x -> @ 1"}
    return md.ReactionNetwork(reactions, start={"x": 0, "y": 0})


register_cases(
    lambda scale: scale,
    {
        "MarkovChain.simulate, matrix": lambda scale: make_random_chain(1).simulate(10**5 * scale),
        "MarkovChain.simulate, network": lambda scale: make_network(1).simulate(10**4 * scale),
        "MarkovChain.to_pgmpy": lambda scale: md.MarkovChain.from_mechanisms(*make_boolean_network(4, 0.1)).to_pgmpy(
            2 * scale
        ),
        "has_natural_effect": lambda scale: md.has_natural_effect(
            make_network(1), source=("n1", 0), target=("n0", 20 * scale)
        ),
        "ODE, variables": lambda scale: md.ODE(
            make_ring_formulas(3 * scale, "sin({left}) - {name} + {i}/100"),
            start=dict.fromkeys(make_ring_formulas(3 * scale, ""), 1),
        ).simulate(np.linspace(0, 10, 50)),
        "SDE, duration": lambda scale: make_bistable_sde().simulate(np.arange(100 * scale)),
        "Map, steps": lambda scale: md.Map({"x": "0.5*x + xi"}, {"xi": stats.norm()}).simulate(range(10**4 * scale)),
        "SCM, samples": lambda scale: md.SCM({"y": "u + x/4", "x": "tanh(y)"}, noise={"u": stats.norm()}).sample(
            1000 * scale
        ),
        "ReactionNetwork, species": lambda scale: md.ReactionNetwork(
            make_ring_formulas(3 * scale, "{left} -> {name} @ 1"),
            start=dict.fromkeys(make_ring_formulas(3 * scale, ""), 0) | {"v0": 1},
        ).simulate(np.linspace(0, 10, 50)),
        "transfer_entropy, reactions": lambda scale: md.transfer_entropy(make_reaction_network(scale), **PAIR),
        "discretize, cells": lambda scale: md.discretize(
            make_bistable_sde(), cells=round(40 * scale**0.5)
        ).stationary(),
        "transfer_entropy, SDE, digits": lambda scale: md.transfer_entropy(
            make_bistable_sde(), **PAIR, tolerance=1e-3 / scale
        ),
        "transfer_entropy, SDE, horizon": lambda scale: md.transfer_entropy(
            make_bistable_sde(), **PAIR, horizon=0.1 * scale
        ),
        "granger_map, digits": lambda scale: (
            md.granger_map(make_bistable_sde(), **PAIR, tolerance=1e-2 / scale).average
        ),
        "sweep": lambda scale: md.sweep(lambda p: make_network(1, p), {"p": np.linspace(0.01, 0.2, 2 * scale)}),
    },
)


def make_time_series(scale, samples=5000):
    series = signal.lfilter([1], [1, -0.7], np.random.default_rng(3).normal(size=(4, samples * scale)))
    series[0, 1:] += 0.3 * series[1, :-1]
    return pd.DataFrame(dict(zip("xyzw", series, strict=True)))


def make_experiments(scale):
    """Return `scale` copies of the example's 15 runs, with added noise."""
    table, rng = (
        pd.read_csv(Path(__file__).parents[2] / "examples" / "experiments.csv"),
        np.random.default_rng(0),
    )
    copies = pd.concat(
        [table.assign(repetition=table.repetition + 3 * copy) for copy in range(scale)], ignore_index=True
    )
    copies.iloc[:, 3:] += rng.normal(0, 0.01, copies.iloc[:, 3:].shape)
    return copies


register_cases(
    make_time_series,
    {
        "series.transfer_entropy": partial(md.series.transfer_entropy, **PAIR, given="z"),
        "series.transfer_entropy, operator": partial(
            md.series.transfer_entropy, **PAIR, estimator="operator", surrogates=0
        ),
        "series.predictive_asymmetry": partial(md.series.predictive_asymmetry, **PAIR),
        "series.granger_causality": partial(md.series.granger_causality, **PAIR),
        "series.liang_kleeman_flow": partial(md.series.liang_kleeman_flow, **PAIR),
        "estimate_chain": lambda data: md.estimate_chain(data, history=2).stationary(),
        "estimate_timescales": lambda data: md.estimate_timescales(data[["x", "y"]], [1, 2, 4], bins=4),
        "estimate_var": md.estimate_var,
        "plot.trajectory": lambda data: md.plot.trajectory(data).figure.savefig("figure.png"),
    },
)
register_cases(partial(make_time_series, samples=1000), {"series.network": md.series.network})
register_cases(make_experiments, {"series.rank_parents": partial(md.series.rank_parents, target="P")})
register_cases(
    lambda scale: md.series.rank_parents(make_experiments(scale), target="P"),
    {"plot.parents": lambda ranking: md.plot.parents(ranking).figure.savefig("figure.png")},
)


def make_effects_table(scale):
    """Return a table of effects with about 12 rows per unit of scale."""
    names = [f"v{i}" for i in range(round(4 * scale**0.5))]
    rows = [
        (a, b, "transfer_entropy", 1, hash((i, j)) % 97 / 97, 0.0, "nats")
        for i, a in enumerate(names)
        for j, b in enumerate(names)
        if a != b
    ]
    table = pd.DataFrame(rows, columns=["source", "target", "quantifier", "horizon", "value", "error", "unit"])
    return table.assign(p_value=1 - table.value, significant=table.value > 0.9)


def make_plot_call(draw):
    return lambda table: draw(table).figure.savefig("figure.png")


register_cases(
    make_effects_table,
    {
        "plot.matrix": make_plot_call(md.plot.matrix),
        "plot.links": make_plot_call(md.plot.links),
        "plot.against": make_plot_call(lambda table: md.plot.against(pd.concat([table, table.assign(horizon=2)]))),
        "series.network_graph": md.series.network_graph,
    },
)
register_cases(
    lambda scale: md.series.predictive_asymmetry(make_time_series(1), **PAIR, lags=2 * scale),
    {"plot.asymmetry": make_plot_call(md.plot.asymmetry)},
)
register_cases(
    lambda scale: make_driven_chain(scale).stationary().marginal("y"),
    {"plot.distribution": make_plot_call(md.plot.distribution)},
)


def make_lattice_result(compute, scale):
    chain = md.MarkovChain(*make_lattice(scale))
    return chain, compute(chain)


for function_name, (plot_name, options) in {
    "compute_committor": ("committor", {"start": {"x": 3}, "goal": {"x": 45}}),
    "compute_eigenvectors": ("eigenvectors", {"count": 3}),
    "find_metastable_sets": ("metastable_sets", {"count": 2}),
}.items():
    analyze, draw = partial(getattr(md, function_name), **options), getattr(md.plot, plot_name)
    register_cases(lambda scale: md.MarkovChain(*make_lattice(scale)), {function_name: analyze})
    register_cases(
        partial(make_lattice_result, analyze),
        {f"plot.{plot_name}": make_plot_call(lambda pair, draw=draw: draw(*pair))},
    )
register_cases(
    lambda scale: md.screen_interventions(md.MarkovChain.from_mechanisms(*make_boolean_network(4 + scale // 20, 0.1))),
    {"plot.screen": make_plot_call(md.plot.screen)},
)
register_cases(
    lambda scale: md.estimate_timescales(make_time_series(1)[["x"]], range(1, 3 + scale), bins=4),
    {"plot.timescales": make_plot_call(md.plot.timescales)},
)
register_cases(
    lambda scale: md.MarkovChain.from_mechanisms(*make_boolean_network(4, 0.1)).to_pgmpy(2 * scale),
    {"compute_posteriors": md.compute_posteriors},
)


def make_file_builder(name, write):
    def build(scale):
        write(scale, Path(name))
        return name

    return build


def write_bnet(scale, path):
    variables, mechanisms = make_boolean_network(get_node_count(scale), 0, seed=5)
    path.write_text(
        "".join(
            "{}, {} & !{} | !{} & {}\n".format(name, *(p := mechanisms[name][0])[:2], p[0], p[2]) for name in variables
        )
    )


def write_tra(scale, path):
    matrix = make_random_matrix(2000 * scale, 5).tocoo()
    rows = pd.DataFrame({"from": matrix.row, "to": matrix.col, "p": matrix.data})
    path.write_text(f"{matrix.shape[0]} {matrix.nnz}\n" + rows.to_csv(sep=" ", header=False, index=False))


def make_dense_table(scale):
    n = round(30 * scale**0.5)
    return pd.DataFrame(np.random.default_rng(0).dirichlet(np.ones(n), n), *[[f"s{i}" for i in range(n)]] * 2)


def make_command_call(text):
    name, *options = text.split()
    return lambda path: main([name, path, *options], standalone_mode=False)


for extension, write in {
    "csv": lambda scale, path: make_dense_table(scale).to_csv(path),
    "xlsx": lambda scale, path: make_dense_table(scale).to_excel(path),
    "mtx": lambda scale, path: io.mmwrite(path, make_random_matrix(2000 * scale, 5)),
    "tra": write_tra,
}.items():
    register_cases(make_file_builder(f"model.{extension}", write), {f"load, {extension}": md.load})
register_cases(
    make_file_builder("model.bnet", write_bnet),
    {
        f"command {text.split()[0]}": make_command_call(f"{text} --noise 0.02")
        for text in (
            "effects",
            "describe",
            "screen",
            "query n0 --do n1=0",
            "simulate --until 1000",
            "report --output report.html",
        )
    }
    | {"command sweep": make_command_call("sweep --over noise=0.02:0.2:3")},
)
register_cases(
    make_file_builder("data.csv", lambda scale, path: make_time_series(scale, 1000).to_csv(path, index=False)),
    {"read_series": md.read_series, "command series": make_command_call("series")},
)
register_cases(
    make_file_builder("runs.csv", lambda scale, path: make_experiments(scale).to_csv(path, index=False)),
    {"command parents": make_command_call("parents --target P")},
)
