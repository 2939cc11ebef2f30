"""A peer for the cases of scaling_cases.py: a library, or a few lines of SciPy. Each takes the input of its case.

A peer that returns an array or a number is compared with markovdce. One that returns None computes a comparable
result by another method or, if its name ends in "only", just the part of the job that no method can omit.
"""

from functools import partial
from itertools import permutations

import networkx as nx
import numba
import numpy as np
import pandas as pd
from bench_solvers import run_arpack_stationary, run_arpack_timescales, run_lu_stationary
from matplotlib.figure import Figure
from peer_commands import compute_information, fit_subsets
from scaling_cases import PAIR, make_network, make_reaction_network
from scipy import integrate, io, linalg, optimize, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, bicgstab, spsolve

PEERS = {}  # by case: the name of the peer, and its function


def register_peers(peer_name, functions, *, is_compared=True):
    def discard_result(function, argument):
        function(argument)

    for name, function in functions.items():
        PEERS[name] = peer_name, function if is_compared else partial(discard_result, function)


def get_matrix(chain):
    """Return P, which is I + Q in continuous time. A network is never stored, so it lends its operator."""
    if chain.continuous:
        return chain.generator + sparse.eye_array(chain.size)
    if chain.mechanisms is None or chain.size < 1500:
        return chain.matrix
    operator = chain.operator
    return LinearOperator((chain.size,) * 2, operator.pull_back, operator.push_forward, operator.pull_back, float)


def get_column(chain, name):
    shape = [len(labels) for labels in chain.variables.values()]
    return np.unravel_index(np.arange(chain.size), shape)[list(chain.variables).index(name)]


def solve_stationary(chain):
    is_direct = chain.continuous or chain.size < 1500
    return (run_lu_stationary if is_direct else run_arpack_stationary)(get_matrix(chain))


def apply_power(matrix, block, count):
    for _ in range(count):
        block = matrix @ block
    return block


def compute_chain_information(chain, source, target, horizon=1, *, kind="transfer_entropy", stationary=None):
    stationary = solve_stationary(chain) if stationary is None else stationary
    sources, targets = get_column(chain, source), get_column(chain, target)
    indicators = (
        np.eye(targets.max() + 1)[targets]
        if targets.max() < 10
        else sparse.eye_array(targets.max() + 1, format="csr")[targets]
    )
    response, count = apply_power(get_matrix(chain), indicators, horizon), sources.max() + 1
    if chain.continuous:  # the rates of the target's jumps
        response = response - response * indicators
    conditions = targets
    if kind != "transfer_entropy":
        stride = np.flatnonzero(sources)[0]
        conditions = np.arange(chain.size) // (stride * count) * stride + np.arange(chain.size) % stride
    if kind == "ay_polani_flow":
        stationary = np.bincount(sources, stationary)[sources] * np.bincount(conditions, stationary)[conditions]
    grouping = sparse.csr_array((stationary, (conditions * count + sources, np.arange(chain.size))))
    joint = sparse.coo_array(grouping @ response)
    pooled = sparse.csr_array((joint.data, (joint.row // count, joint.col)))[joint.row // count, joint.col]
    weights = grouping.sum(axis=1)[joint.row] / np.bincount(conditions, stationary)[joint.row // count]
    return joint.data @ np.log(joint.data / pooled / weights, where=joint.data > 0, out=np.zeros(joint.nnz))


for structure, options in {
    "random chain": PAIR | {"horizon": 3},
    "generator": PAIR,
    "network": {"source": "n1", "target": "n0", "horizon": 4},
}.items():
    compute = partial(compute_chain_information, **options)
    exact_kinds = "transfer_entropy", "causation_entropy", "ay_polani_flow"
    register_peers("SciPy", {f"{kind}, {structure}": partial(compute, kind=kind) for kind in exact_kinds})
    flows = {f"{kind}, {structure}": compute for kind in ("liang_kleeman_flow", "frozen_source_flow")}
    register_peers("SciPy's transfer entropy", flows, is_compared=False)


def solve_hitting_time(chain, goal, solve):
    is_free = np.any([get_column(chain, name) != value for name, value in goal.items()], axis=0)
    system = sparse.eye_array(is_free.sum()) - chain.matrix[is_free][:, is_free]
    return solve(system, np.ones(is_free.sum())).sum() / chain.size


def iterate_to_convergence(chain):
    current, previous = np.full(chain.size, 1 / chain.size), 0
    while abs(current - previous).sum() > 1e-14:
        current, previous = current @ chain.matrix, current
    return current


def compute_average_effect(chain):
    response = apply_power(chain.matrix, get_column(chain, "x") * 1.0, 2).reshape(4, 5, -1)
    return ((response[:, 1] - response[:, 0]) * solve_stationary(chain).reshape(4, 5, -1).sum(axis=1)).sum()


def compute_all_pairs(chain):
    stationary = solve_stationary(chain)
    return [compute_chain_information(chain, *pair, stationary=stationary) for pair in permutations(chain.variables, 2)]


def find_parents(chain):
    responses = (chain.matrix @ np.eye(5)[get_column(chain, name) % 5] for name in chain.variables)
    return [[np.ptp(response.reshape(4, 5, -1, 5), axis=axis).any() for axis in range(3)] for response in responses]


def answer_query(chain):
    start = solve_stationary(chain).reshape(4, 5, -1).sum(axis=1, keepdims=True) * np.eye(5)[1][:, None]
    targets = get_column(chain, "x")
    final = apply_power(chain.matrix.T, apply_power(chain.matrix.T, start.ravel(), 2) * (targets == 0), 3)
    return np.bincount(targets, final) / final.sum()


def compute_spectrum(chain, frequencies):
    stationary, values = solve_stationary(chain), get_column(chain, "x")
    response = values = values - stationary @ values
    covariances = [stationary @ values**2 / 2]
    while abs(response := chain.matrix @ response).max() > 1e-12 and len(covariances) < 2000:
        response -= stationary @ response
        covariances.append(stationary @ (values * response))
    return np.cos(np.outer(frequencies, range(len(covariances)))) @ covariances / np.pi


def solve_resolvents(chain, shifts):
    stationary, values, matrix = solve_stationary(chain), get_column(chain, "x") * 1.0, get_matrix(chain)
    return [stationary @ spsolve((shift * sparse.eye_array(chain.size) - matrix).tocsc(), values) for shift in shifts]


def save_and_load(chain):
    sparse.save_npz("peer.npz", chain.matrix)
    sparse.load_npz("peer.npz")


def condition_distribution(chain):
    table = (np.full(chain.size, 1 / chain.size) @ chain.matrix).reshape(4, 5, -1)[1].T
    return pd.Series((table / table.sum()).ravel(), pd.MultiIndex.from_product(map(range, table.shape))).to_numpy()


def lump_matrix(chain):
    indicators = sparse.csr_array(np.eye(4)[get_column(chain, "x")])
    flows = (indicators.T @ sparse.diags_array(solve_stationary(chain)) @ chain.matrix @ indicators).toarray()
    return flows / flows.sum(axis=1, keepdims=True)


def solve_granger_causality(parts, is_table=False):
    matrix, noise = parts[:2]
    variances = [
        linalg.solve_discrete_are(matrix.T, np.eye(len(matrix))[:, observed], noise, np.zeros((len(observed),) * 2))[
            0, 0
        ]
        for observed in ([0], *([0, source] for source in range(1, len(matrix) if is_table else 2)))
    ]
    return np.log(variances[0] / variances[1:])


def solve_variance_effects(parts):
    (matrix, noise), identity = parts[:2], np.eye(len(parts[0]))
    cuts = (matrix * (1 - np.outer(identity[0], row)) for row in identity[1:])
    variances = [linalg.solve_discrete_lyapunov(item, noise)[0, 0] for item in (matrix, *cuts)]
    return variances[0] / variances[1:] - 1


def compute_linear_effects(parts):
    drift = parts[0] - parts[1]
    covariance, step = linalg.solve_continuous_lyapunov(drift, -parts[1]), linalg.expm(drift)
    lagged, variances = (step @ covariance)[0], covariance.diagonal()
    explained = (lagged - lagged[0] * covariance[0] / variances[0])[1:] ** 2
    explained /= (variances - covariance[0] ** 2 / variances[0])[1:]
    return -np.log1p(-explained / (variances[0] - lagged[0] ** 2 / variances[0])) / 2


register_peers(
    "SciPy",
    {
        "MarkovChain.stationary, random chain": solve_stationary,
        "MarkovChain.stationary, lattice": lambda chain: run_lu_stationary(chain.matrix),
        "MarkovChain.stationary, network": solve_stationary,
        "MarkovChain.timescales, lattice": lambda chain: run_arpack_timescales(chain.matrix, 1 + 1e-6),
        "MarkovChain.hitting_time, random chain": partial(
            solve_hitting_time, goal={"x": 0, "y": 1}, solve=lambda *system: bicgstab(*system, rtol=1e-11)[0]
        ),
        "MarkovChain.hitting_time, lattice": partial(solve_hitting_time, goal={"x": 3}, solve=spsolve),
        "MarkovChain.propagate, random chain": iterate_to_convergence,
        "average_causal_effect": compute_average_effect,
        "effects, random chain": compute_all_pairs,
        "query, matrix": answer_query,
        "spectrum, random chain": partial(compute_spectrum, frequencies=np.linspace(0, 3, 10)),
        "Distribution": condition_distribution,
        "lump_states": lump_matrix,
        "granger_causality": solve_granger_causality,
        "effects, Granger causality": partial(solve_granger_causality, is_table=True),
        "effects, variance": solve_variance_effects,
        "LinearSDE": compute_linear_effects,
    },
)


def solve_ring(size, derivative, start):
    solution = integrate.odeint(lambda x, _: derivative(x, np.roll(x, 1)), start, np.linspace(0, 10, 50), rtol=1e-10)
    return pd.DataFrame(solution, columns=[f"v{i}" for i in range(size)])


def get_ring_residual(values):
    return np.sin(np.roll(values, 1)) / 2 - values + np.arange(len(values)) / 100


def linearize_ring(model):
    state = optimize.fsolve(get_ring_residual, np.ones(len(model.variables)), xtol=1e-12)
    return optimize.approx_fprime(state, get_ring_residual)


def solve_lattice(shape, moves):
    """Return the stationary distribution of jumps between neighbors. `moves` maps each step to an array of rates."""
    indices, rates = np.indices(shape).reshape(2, -1), sparse.eye_array(np.prod(shape))
    for step, values in moves.items():
        successors = np.ravel_multi_index(indices + np.array(step)[:, None], shape, mode="clip")
        jumps = sparse.csr_array((values.ravel(), (np.arange(values.size), successors)), shape=rates.shape)
        rates = rates + jumps - sparse.diags_array(values.ravel())
    return run_lu_stationary(rates).reshape(shape)


def solve_reactions(model):
    mean = model.simulate([0, 50]).iloc[-1]["y"]
    x, y = np.indices((round(mean + 8 * mean**0.5),) * 2) * 1.0
    stationary = solve_lattice(x.shape, {(0, 1): 0 * y + mean, (1, -1): y, (-1, 0): x})
    return (stationary * y * np.log(np.maximum(y, 1) / mean)).sum()


def solve_bistable_sde(cell_count):
    (x, y), width = np.meshgrid(*[np.linspace(-3, 3, cell_count)] * 2, indexing="ij"), 6 / (cell_count - 1)
    drifts, moves = (x - x**3 + 0.3 * y, -y - 0.2 * x), {}
    for sign in (1, -1):
        for step, drift, diffusion in zip([(sign, 0), (0, sign)], drifts, (0.18, 0.5), strict=True):
            moves[step] = diffusion / width**2 * np.exp(sign * drift * width / diffusion / 2)
    stationary = solve_lattice(x.shape, moves)
    means = (stationary * drifts[0]).sum(axis=1, keepdims=True) / stationary.sum(axis=1, keepdims=True)
    return (stationary * (drifts[0] - means) ** 2).sum() / 0.72


def sample_feedback_loop(scale):
    noise, x, previous = np.random.default_rng(0).normal(size=1000 * scale), 0.0, np.inf
    while np.max(abs(x - previous)) > 1e-12:
        x, previous = np.tanh(noise + x / 4), x
    return pd.DataFrame({"x": x, "y": noise + x / 4})


@numba.njit
def simulate_var(matrix, noise):
    for row in range(1, len(noise)):
        noise[row] += matrix @ noise[row - 1]
    return noise


def check_separation(scale):
    parents = {name: mechanism[0] for name, mechanism in make_network(1).mechanisms.items()}
    edges = (((parent, t), (name, t + 1)) for t in range(20 * scale) for name in parents for parent in parents[name])
    graph = nx.DiGraph(edges)
    return nx.ancestors(graph, ("n0", 20 * scale)), nx.descendants(graph, ("n1", 0))


def estimate_transfer_entropy(data, shifts, delays=(1,)):
    x, y, z = (pd.qcut(data[name], 4, labels=False).to_numpy() for name in "xyz")
    return [
        compute_information(np.bincount(cells + 4 * np.roll(y, shift), minlength=256).reshape(16, 4, 4) * 1.0)
        for cells in (64 * x + 16 * z + np.roll(x, -delay) for delay in delays)
        for shift in shifts
    ]


def fit_var(data):
    from statsmodels.tsa.api import VAR

    return VAR(data).fit(8, ic="bic")


def estimate_flow(data):
    covariance = np.cov(data[:-1].T, data["x"].diff()[1:])
    return np.linalg.solve(covariance[:-1, :-1], covariance[:-1, -1])[1] * covariance[0, 1] / covariance[0, 0]


def estimate_timescales(data):
    x, y = (pd.qcut(data[name], 4, labels=False).to_numpy() for name in "xy")
    states = 4 * x + y
    counts = [np.bincount(16 * states[:-lag] + states[lag:], minlength=256).reshape(16, 16) for lag in (1, 2, 4)]
    return [np.linalg.eigvals(table / table.sum(axis=1, keepdims=True)) for table in counts]


def read_transitions(path):
    rows, columns, values = pd.read_csv(path, sep=" ", skiprows=1, header=None).to_numpy().T
    return sparse.csr_array((values, (rows.astype(int), columns.astype(int))))


register_peers(
    "SciPy",
    {
        "MarkovChain.classes, random chain": lambda chain: csgraph.connected_components(chain.matrix, True, "strong"),
        "MarkovChain.classes, lattice": lambda chain: csgraph.connected_components(chain.matrix, True, "strong"),
        # ARPACK misses a pair of eigenvalues at the larger scale.
        "MarkovChain.timescales, network": lambda chain: run_arpack_timescales(get_matrix(chain)),
        "causal_graph, matrix": find_parents,
        "spectrum, generator": partial(solve_resolvents, shifts=1 + 1j * np.array([1e-6, 1, 10])),
        "save": save_and_load,
        "load, mtx": lambda path: io.mmread(path, spmatrix=False).tocsr(),
        "ODE, variables": lambda scale: solve_ring(
            3 * scale, lambda x, left: np.sin(left) - x + np.arange(len(x)) / 100, np.ones(3 * scale)
        ),
        "ReactionNetwork, species": lambda scale: solve_ring(3 * scale, lambda x, left: left - x, np.eye(3 * scale)[0]),
        "find_steady_state": lambda model: optimize.fsolve(get_ring_residual, np.ones(len(model.variables))),
        "linearize_model": linearize_ring,
        "transfer_entropy, reactions": lambda scale: solve_reactions(make_reaction_network(scale)),
        "discretize, cells": lambda scale: solve_bistable_sde(round(40 * scale**0.5)),
        "transfer_entropy, SDE, digits": lambda scale: solve_bistable_sde(round(100 * scale**0.5)),
        "granger_map, digits": lambda scale: solve_bistable_sde(round(32 * scale**0.5)),
        "screen_interventions": lambda chain: [solve_stationary(chain.do({name: 0})) for name in chain.variables],
        "sweep": lambda scale: [compute_all_pairs(make_network(1, p)) for p in np.linspace(0.01, 0.2, 2 * scale)],
        "effects, network": compute_all_pairs,
    },
    is_compared=False,
)
register_peers(
    "SciPy's solves only",
    {
        "windowed_flow": partial(compute_chain_information, **PAIR),
        "dce": partial(compute_chain_information, **PAIR, horizon=3),
        "cut": solve_stationary,
        "variance_effect, network": lambda chain: [solve_stationary(chain) for _ in range(2)],
        "distribution_change": lambda chain: [solve_stationary(item) for item in (chain, chain.do({"n1": 0}))],
        "natural_effect": solve_stationary,
        "natural_effect_change": lambda chain: [solve_stationary(chain) for _ in range(2)],
        "spectral_effect": lambda chain: [solve_resolvents(chain, np.exp([1e-6j, 1j, 2j])) for _ in range(2)],
    },
    is_compared=False,
)
register_peers(
    "NumPy",
    {
        "VAR": lambda parts: pd.DataFrame(
            simulate_var(parts[0], np.random.default_rng(0).normal(size=(1000, len(parts[0]))))
        ),
        "SCM, samples": sample_feedback_loop,
        "series.transfer_entropy": partial(estimate_transfer_entropy, shifts=range(0, 4000, 20)),
        "series.predictive_asymmetry": partial(estimate_transfer_entropy, shifts=[0], delays=range(-8, 9)),
    },
    is_compared=False,
)
register_peers(
    "NumPy's point estimate only",
    {
        "series.liang_kleeman_flow": estimate_flow,
        "series.rank_parents": partial(fit_subsets, target="P"),
        "estimate_timescales": estimate_timescales,
    },
    is_compared=False,
)
register_peers(
    "statsmodels",
    {
        "estimate_var": fit_var,
        "series.granger_causality": lambda data: fit_var(data[["x", "y"]]).test_causality("x", "y"),
    },
    is_compared=False,
)
register_peers(
    "pandas",
    {
        "load, csv": partial(pd.read_csv, index_col=0),
        "load, xlsx": partial(pd.read_excel, index_col=0),
        "load, tra": read_transitions,
    },
    is_compared=False,
)
register_peers(
    "NetworkX",
    {
        "has_natural_effect": check_separation,
        "series.network_graph": lambda table: nx.from_pandas_edgelist(
            table[table.significant], edge_attr=True, create_using=nx.DiGraph
        ),
    },
    is_compared=False,
)


def save_figure(draw, data):
    figure = Figure(layout="constrained")
    draw(figure.subplots(), data)
    figure.savefig("peer.png")


def draw_image(axes, table):
    axes.figure.colorbar(axes.imshow(table))


def draw_links(axes, table):
    nx.draw_networkx(nx.from_pandas_edgelist(table[table.significant], create_using=nx.DiGraph), ax=axes)


def draw_parents(axes, chain):
    edges = [(parent, name) for name, mechanism in chain.mechanisms.items() for parent in mechanism[0]]
    nx.draw_networkx(nx.DiGraph(edges), ax=axes)


def draw_lattice(axes, arguments):
    draw_image(axes, get_column(arguments[0], "x").reshape(len(arguments[0].variables["x"]), -1))


def draw_numbers(axes, table):
    axes.plot(pd.DataFrame(table).select_dtypes("number").to_numpy())


DRAWINGS = {
    "plot.graph": draw_parents,
    "plot.links": draw_links,
    "plot.matrix": lambda axes, table: draw_image(axes, table.pivot(index="source", columns="target", values="value")),
    "plot.screen": lambda axes, table: draw_image(axes, table.select_dtypes("number")),
    "plot.against": lambda axes, table: axes.plot([1, 2], [table.value[:7]] * 2),
    "plot.distribution": lambda axes, distribution: axes.stairs(distribution.to_numpy(), fill=True),
    "plot.parents": lambda axes, ranking: draw_numbers(axes, ranking.variables),
    **dict.fromkeys(["plot.trajectory", "plot.asymmetry", "plot.timescales"], draw_numbers),
    **dict.fromkeys(["plot.committor", "plot.eigenvectors", "plot.metastable_sets"], draw_lattice),
}
register_peers("matplotlib", {name: partial(save_figure, draw) for name, draw in DRAWINGS.items()})
