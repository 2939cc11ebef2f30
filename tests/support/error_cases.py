"""Random models with known results, for comparing each stated error with the true error."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, stats

import markovdce as md

from . import exact_systems

REFERENCE_ERROR = 1e-12  # of the expected values, which come from quadrature in double precision
PAIR = {"source": "y", "target": "x"}


class Comparison(NamedTuple):
    quantity: str
    true_error: float
    stated_error: float


def compare_effect(quantity, effect, expected):
    return Comparison(quantity, abs(effect.value - expected), effect.error)


def compare_cells(quantity, distribution, expected):
    """Compare the marginal of x on a uniform grid with the cell probabilities of the scipy distribution `expected`."""
    marginal = distribution.marginal(distribution.space.names[:1])
    centres = np.array(*marginal.variables.values())
    width = centres[1] - centres[0]
    probabilities = expected.cdf(centres + width / 2) - expected.cdf(centres - width / 2)
    true_error = abs(marginal.to_numpy() - probabilities).sum() + 1 - probabilities.sum()
    return Comparison(quantity, true_error, marginal.error)


def compare_exact_case(case, settings):
    """Yield the effects of an `ExactCase` on the discretized chain or, for {"direct": tolerance}, on the model."""
    system = case.model if "direct" in settings else md.discretize(case.model, **settings)
    options = {"method": "grid", "tolerance": settings["direct"]} if "direct" in settings else {}
    for (name, horizon), expected in case.exact.items():
        if name == "variance_effect" and isinstance(system, md.MarkovChain) and not system.continuous:
            continue  # `cut` raises an error, because it would not approximate the model's cut
        yield compare_effect(name, getattr(md, name)(system, **PAIR, horizon=horizon, **options), expected)


def compare_linear_model(case, matrix, stds, settings, rng):
    """Yield the results whose arguments are labels, for a linear SDE or map with independent noise."""
    chain, continuous, noise = md.discretize(case.model, **settings), case.model.continuous, np.diag(stds**2)
    solve = linalg.solve_continuous_lyapunov if continuous else linalg.solve_discrete_lyapunov
    covariance = solve(matrix, -noise if continuous else noise)
    yield compare_cells("stationary", chain.stationary(), stats.norm(0, covariance[0, 0] ** 0.5))
    x, low, high = (
        labels[int(len(labels) * rng.uniform(*limits))]
        for labels, limits in (
            (chain.variables["x"], (0.35, 0.65)),
            (chain.variables["y"], (0.3, 0.45)),
            (chain.variables["y"], (0.55, 0.75)),
        )
    )
    propagator = linalg.expm(matrix) if continuous else matrix
    effect = md.average_causal_effect(chain, **PAIR, values=(low, high), horizon=1)
    yield compare_effect("average_causal_effect", effect, propagator[0, 1] * (high - low))
    std = (covariance - propagator @ covariance @ propagator.T)[0, 0] ** 0.5
    yield compare_cells(
        "propagate", chain.propagate({"x": x, "y": high}, 1), stats.norm(propagator[0] @ [x, high], std)
    )
    decay, variance_decay = (
        (-matrix[0, 0], -2 * matrix[0, 0]) if continuous else (1 - matrix[0, 0], 1 - matrix[0, 0] ** 2)
    )
    expected = stats.norm(matrix[0, 1] * high / decay, stds[0] / variance_decay**0.5)
    yield compare_cells("do", chain.do({"y": high}).stationary(), expected)


def compare_linear_sde(settings, rng):
    coupling = rng.uniform(0.3, 1.5)
    matrix = np.array([[-rng.uniform(0.7, 2), coupling], [rng.uniform(-1, 0.2), -rng.uniform(0.7, 2)]])
    stds = rng.uniform(0.6, 1.5, 2)
    case = exact_systems.create_linear_case(matrix, np.diag(stds**2))
    yield from compare_exact_case(case, settings)
    if "direct" not in settings:
        yield from compare_linear_model(case, matrix, stds, settings, rng)


def compare_double_well(settings, rng):
    noise, coupling, rotation, quartic, tilt = rng.uniform([0.4, 0.2, 0, 0, -0.2], [1.2, 0.7, 1, 0.3, 0.2])
    return compare_exact_case(exact_systems.create_double_well_case(noise, coupling, rotation, quartic, tilt), settings)


def compare_phases(settings, rng):
    return compare_exact_case(exact_systems.create_phase_case(*rng.uniform([0, 0.3, 0, 0.5], [1, 1, 0.5, 1])), settings)


def compare_linear_map(settings, rng):
    matrix, stds = rng.uniform([[-0.6, 0.2], [-0.3, -0.6]], [[0.7, 0.7], [0.1, 0.7]]), rng.uniform(0.6, 1.5, 2)
    case = exact_systems.create_autoregression_case(matrix, np.diag(stds), horizon=2)
    yield from compare_exact_case(case, settings)
    if "direct" not in settings:
        yield from compare_linear_model(case, matrix, stds, settings, rng)


def compare_nonlinear_map(settings, rng):
    noise = (stats.norm, stats.logistic, stats.laplace)[rng.integers(3)](scale=rng.uniform(0.5, 1))
    term = f"{rng.uniform(0.5, 2)}*{rng.choice(['sin', 'tanh'])}(x)"
    return compare_exact_case(exact_systems.create_driven_map_case(term, noise), settings)


def compare_network(settings, rng):
    """Compare gene expression, in which y makes x, with its means and its Poisson marginal."""
    birth, translation, decay = rng.uniform([1, 0.5, 0.5], [8, 2, 1.5])
    reactions = {"a": f"-> y @ {birth}", "b": "y -> @ 1", "c": f"y -> y + x @ {translation}", "d": f"x -> @ {decay}"}
    network, gain = md.ReactionNetwork(reactions), translation * (math.exp(-1) - math.exp(-decay)) / (decay - 1)
    if "direct" in settings:
        effect = md.average_causal_effect(network, **PAIR, values=(0, 20), horizon=1, tolerance=settings["direct"])
        yield compare_effect("average_causal_effect", effect, 20 * gain)
        return
    chain = md.discretize(network, **settings)
    marginal = chain.stationary().marginal("y")
    expected = stats.poisson(birth).pmf(marginal.variables["y"])
    yield Comparison("stationary", abs(marginal.to_numpy() - expected).sum() + 1 - expected.sum(), marginal.error)
    for quantity, count in ("average_causal_effect", int(3 * birth)), ("at the boundary", max(chain.variables["y"])):
        effect = md.average_causal_effect(chain, **PAIR, values=(0, count), horizon=1)
        yield compare_effect(quantity, effect, count * gain)


def compare_fitted_chain(settings, rng):
    """Fit a chain to (x, y), which may omit a slow hidden variable. The truth is the chain of the pair frequencies."""
    size, hidden_size, sample_count = int(rng.integers(2, 5)), int(rng.integers(1, 3)), settings["samples"]
    count = size * size * hidden_size
    hidden, x, y = np.unravel_index(np.arange(count), (hidden_size, size, size))
    source_index = y * rng.integers(2)  # half of the chains have no coupling
    x_table, y_table = rng.dirichlet(np.full(size, 2), (hidden_size, size, size)), rng.dirichlet(np.full(size, 2), size)
    hidden_table = 0.8 * np.eye(hidden_size) + 0.2 / hidden_size
    matrix = hidden_table[hidden][:, hidden] * x_table[hidden, x, source_index][:, x] * y_table[y][:, y]
    process = md.MarkovChain(matrix, {"hidden": hidden_size, "x": size, "y": size})
    indicator = sparse.csr_array((np.ones(count), (np.arange(count), x * size + y))).toarray()
    pairs = indicator.T @ (process.stationary().probabilities[:, None] * matrix) @ indicator
    limit = md.MarkovChain(pairs / pairs.sum(axis=1, keepdims=True), {"x": size, "y": size})
    chain = md.estimate_chain(process.simulate(sample_count, seed=int(rng.integers(2**31)))[["x", "y"]])
    yield compare_effect(
        "transfer_entropy", *(md.transfer_entropy(chain, **PAIR), md.transfer_entropy(limit, **PAIR).value)
    )
    if chain.size < limit.size:  # interventions lead to states that were not observed
        return
    for name, options in ("ay_polani_flow", {}), ("average_causal_effect", {"values": (0, 1)}):
        effect, expected = (getattr(md, name)(system, **PAIR, **options) for system in (chain, limit))
        yield compare_effect(name, effect, expected.value)
    for quantity, compute in {
        "stationary": lambda system: system.stationary(),
        "do": lambda system: md.query(system, "x", do={"y": 1}),
        "propagate": lambda system: system.propagate({"x": 0, "y": 1}, 1),
    }.items():
        distribution, expected = compute(chain), compute(limit)
        yield Comparison(quantity, abs(distribution.to_numpy() - expected.to_numpy()).sum(), distribution.error)


def summarize_comparisons(comparisons):
    """Return the fraction that is covered, the fraction of finite errors, and the median of stated over true error."""
    true_errors, stated_errors = np.array([comparison[1:] for comparison in comparisons]).T
    ratios = stated_errors / np.maximum(true_errors, REFERENCE_ERROR)
    return np.mean(true_errors <= stated_errors + REFERENCE_ERROR), np.isfinite(stated_errors).mean(), np.median(ratios)
