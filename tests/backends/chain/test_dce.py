"""Variations, distinctions and assemblages."""

import math
from itertools import product

import mpmath
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.stats import wasserstein_distance_nd
from support.literal import DefinitionOracle, compute_entropy, compute_log
from support.systems import KINDS, list_states, make_binary_chain, make_random_mechanisms, make_random_system

import markovdce as md

SIZES = {"x": 3, "y": 2, "z": 2}


def compute_variance(distribution):
    mean = sum(np.array(path) * p for path, p in distribution.items())
    covariance = sum(np.outer(path - mean, path - mean) * p for path, p in distribution.items())
    return mpmath.det(covariance.tolist())


def compute_kl(p, q):
    return sum(p[x] * compute_log(p[x] / q[x]) for x in p if p[x] > 0)


def compute_js(p, q):
    middle = {x: (p[x] + q[x]) / 2 for x in p}
    return (compute_kl(p, middle) + compute_kl(q, middle)) / 2


def compute_wasserstein(p, q):
    if len(next(iter(p))) == 1:
        return sum(abs(sum(p[x] - q[x] for x in p if x <= cut)) for cut in p)
    return wasserstein_distance_nd(list(p), list(p), list(p.values()), [q[x] for x in p])


REFERENCE_DISTINCTIONS = {
    "mean": lambda p, q: sum(np.array(x) * (q[x] - p[x]) for x in p),
    "variance": lambda p, q: compute_variance(q) - compute_variance(p),
    "relative_variance": lambda p, q: compute_variance(q) / compute_variance(p) - 1,
    "entropy": lambda p, q: compute_entropy(q) - compute_entropy(p),
    "kl": compute_kl,
    "js": compute_js,
    "total_variation": lambda p, q: sum(abs(p[x] - q[x]) for x in p) / 2,
    "wasserstein": compute_wasserstein,
}


@pytest.mark.parametrize("distinction", REFERENCE_DISTINCTIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_dce_distinctions_match_definitions(kind, distinction):
    reference = make_random_system(kind, 2, SIZES, dict.fromkeys(SIZES, tuple(SIZES)))
    for horizon, target in [("rate" if reference.continuous else 1, ["x"]), (2, ["z", "x"]), ((1, 2), ["x"])]:
        oracle = DefinitionOracle(reference, ["y"], target, horizon)
        distributions = [oracle.predict_target(oracle.intervene_on_source(oracle.rho, (y,))) for y in (0, 1)]
        expected = [
            oracle.convert_result(value) for value in np.ravel(REFERENCE_DISTINCTIONS[distinction](*distributions))
        ]
        variation = md.Variation({"y": 0}, {"y": 1})
        effect = md.dce(reference.chain, variation, target=target, distinction=distinction, horizon=horizon)
        assert np.ravel(effect.value).tolist() == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("distinction", ["kl", "js", "total_variation", "variance"])
def test_dce_rates_from_single_states_match_definitions(distinction):
    reference = make_random_system("asynchronous", 2, SIZES, dict.fromkeys(SIZES, tuple(SIZES)))
    oracle, starts = DefinitionOracle(reference, ["y"], ["x"], "rate"), [{"x": 1, "y": y, "z": 0} for y in (0, 1)]
    distributions = [
        oracle.predict_target(oracle.rho * oracle.match_states(SIZES, tuple(start.values()))) for start in starts
    ]
    effect = md.dce(reference.chain, md.Variation(*starts), target="x", distinction=distinction)
    assert effect.value == pytest.approx(
        oracle.convert_result(REFERENCE_DISTINCTIONS[distinction](*distributions)), rel=1e-9
    )
    assert math.isinf(md.dce(reference.chain, md.Variation(*starts), target="x", distinction="entropy").value)


@pytest.mark.parametrize("kind", KINDS)
def test_dce_reproduces_transfer_entropy(kind):
    """Smirnov's Theorem 1."""
    chain = make_random_system(kind, 4, {"x": 3, "y": 2}).chain
    distribution = chain.stationary()
    variations = [
        md.Variation(s, distribution.given({"x": s["x"]}), weight=distribution.prob(s))
        for s in list_states({"x": 3, "y": 2})
    ]
    expected = md.transfer_entropy(chain, source="y", target="x", horizon=2, base=2)
    for distinction in ("entropy", "kl"):
        effect = md.dce(chain, variations, target="x", distinction=distinction, horizon=2, base=2)
        assert (effect.value, effect.unit) == (pytest.approx(expected.value, abs=1e-13), "bits")


def test_dce_accepts_named_and_custom_assemblages():
    chain = make_binary_chain(0.9, 0.8)
    variations = [md.Variation({"y": 0}, {"y": 1}, weight=3), md.Variation({"y": 1}, {"y": 0})]

    def compute_effect(**keywords):
        return md.dce(chain, variations, target="x", **{"distinction": "mean"} | keywords).value

    assert compute_effect() == pytest.approx(0.4)
    assert compute_effect(assemblage="max") == pytest.approx(0.8)
    assert compute_effect(assemblage=lambda values, weights: values @ weights) == pytest.approx(1.6)
    assert compute_effect(distinction=lambda p, q: q.prob({"x": 1}) / p.prob({"x": 1})) == pytest.approx(
        (27 + 1 / 9) / 4
    )


def test_dce_differentiates_custom_distinction():
    chain, flip = make_random_system("generator", 1, SIZES).chain, md.Variation({"y": 0}, {"y": 1})
    custom = md.dce(chain, flip, target="x", distinction=lambda p, q: q.entropy() - p.entropy())
    assert custom.value == pytest.approx(md.dce(chain, flip, target="x", distinction="entropy").value, abs=1e-9)
    with pytest.raises(md.NotConverged, match="no derivative"):
        md.dce(chain, flip, target="x", distinction=lambda p, q: abs(q.mean("x") - p.mean("x")) ** 0.5)


def test_dce_supports_parameter_variations_at_infinite_horizon():
    def create_biased_chain(p):
        return md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": (["y"], np.eye(2)), "y": ([], [1 - p, p])})

    variation = md.Variation("uniform", "uniform", alternative_system=create_biased_chain(0.9))
    means = [
        md.dce(create_biased_chain(0.2), variation, target="x", distinction="mean", horizon=h).value
        for h in (1, 2, math.inf)
    ]
    assert means == pytest.approx([0, 0.7, 0.7])


def test_dce_rejects_different_initial_targets():
    chain, variation = make_binary_chain(0.9, 0.8), md.Variation({"x": 0}, {"x": 1})
    with pytest.raises(md.Undefined, match="different initial distributions"):
        md.dce(chain, variation, target="x", horizon=3)
    assert md.dce(chain, variation, target="x", horizon=math.inf).value == 0


def build_coupled_matrix(first, second, asynchronous):
    """Build the chain of two copies with common noise, from the joint breakpoints of their quantile functions."""
    pairs = list(product(list_states(SIZES), repeat=2))
    matrix = np.zeros((len(pairs), len(pairs)))
    for row, pair in enumerate(pairs):
        draws = {}
        for name in SIZES:
            edges = [
                np.cumsum(tables[name][1][tuple(state[parent] for parent in tables[name][0])])
                for tables, state in zip((first, second), pair, strict=True)
            ]
            cuts = np.unique([0, *edges[0][:-1], *edges[1][:-1], 1])
            middles = (cuts[1:] + cuts[:-1]) / 2
            draws[name] = list(zip(np.diff(cuts), *(np.searchsorted(e, middles) for e in edges), strict=True))
        for names in [[name] for name in SIZES] if asynchronous else [list(SIZES)]:
            for choice in product(*(draws[name] for name in names)):
                successor = tuple(pair[i] | {n: c[1 + i] for n, c in zip(names, choice, strict=True)} for i in (0, 1))
                matrix[row, pairs.index(successor)] += np.prod([c[0] for c in choice])
    return pairs, matrix - np.diag(matrix.sum(axis=1)) if asynchronous else matrix


@pytest.mark.parametrize("update", ["synchronous", "asynchronous"])
@pytest.mark.parametrize("few_rows", [False, True])
def test_dce_same_noise_matches_coupled_chain(update, few_rows):
    rng, ring = np.random.default_rng(3), {"x": ["y", "x"], "y": ["z"], "z": ["x", "z"]}
    first, second = make_random_mechanisms(rng, SIZES, few_rows, ring), make_random_mechanisms(rng, SIZES, few_rows)
    chain, other = (md.MarkovChain.from_mechanisms(SIZES, tables, update=update) for tables in (first, second))
    starts = ({"x": 1, "y": 0, "z": 1}, {"x": 1, "y": 1, "z": 1})
    for system, mechanisms in [(None, first), (other, second)]:
        pairs, matrix = build_coupled_matrix(first, mechanisms, chain.continuous)
        squares, start = np.array([(a["x"] - b["x"]) ** 2 for a, b in pairs]), pairs.index(starts)
        step = expm(matrix) if chain.continuous else matrix
        by_time = {t: np.linalg.matrix_power(step, t)[start] @ squares for t in (1, 3, 5000)}
        expected = {1: by_time[1], 3: by_time[3], (1, 3): by_time[1] + by_time[3], math.inf: by_time[5000]}
        for horizon, value in (expected | ({"rate": matrix[start] @ squares} if chain.continuous else {})).items():
            variation = md.Variation(*starts, alternative_system=system)
            effect = md.dce(chain, variation, target="x", distinction="same_noise", horizon=horizon)
            assert effect.value == pytest.approx(value, abs=1e-10)


def test_dce_same_noise_requires_mechanisms_and_single_states():
    chain, flip = make_binary_chain(0.9, 0.8), md.Variation({"y": 0}, {"y": 1})
    with pytest.raises(md.Undefined, match="single starting states"):
        md.dce(chain, flip, target="x", distinction="same_noise")
    with pytest.raises(md.Undefined, match="needs mechanisms"):
        md.dce(md.MarkovChain(chain.matrix, chain.variables), flip, target="x", distinction="same_noise")
