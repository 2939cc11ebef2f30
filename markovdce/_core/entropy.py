"""Entropies and divergences of probability tables, in nats."""

import math
from numbers import Real

import numpy as np

from .._utils.arrays import Array, Block, build_indicator, get_entry_rows, rank_keys
from .._utils.errors import InputError

_TINY = 1e-300


def get_information_unit(base: float) -> tuple[str, float]:
    """Return the name of the unit of information for logarithms to `base`, and its value in nats."""
    if not isinstance(base, Real) or not 1 < base < math.inf:
        raise InputError(f"`base` is {base!r}. It must be a number above 1, such as 2 for bits.")
    names = {math.e: "nats", 2: "bits", 10: "hartleys"}
    return names.get(base, f"base-{base:g} digits"), math.log(base)


def compute_entropy_terms(p: Array) -> Array:
    """Return the terms −p ln p."""
    return -p * np.log(np.where(p > 0, p, 1))


def compute_entropy(p: Array) -> Array:
    """Return the Shannon entropy along the last axis."""
    return compute_entropy_terms(p).sum(axis=-1) + 0.0


def _compute_generalized_kl_terms(p: Array, q: Array) -> Array:
    """Return the terms p ln(p/q) − p + q, where q > 0 wherever p > 0.

    The terms are nonnegative, so their sum has no cancellation even if the divergence is small.
    """
    difference = p - q
    terms = difference / np.maximum(q, _TINY)
    np.log1p(np.maximum(terms, -1 + 1e-16, out=terms), out=terms)
    terms *= p
    terms -= difference
    return np.maximum(terms, 0, out=terms)


def compute_kl_terms(p: Array, q: Array) -> Array:
    """Return the terms of the Kullback-Leibler divergence of `p` from `q`: probabilities or event rates."""
    return np.where((q <= 0) & (p > 0), np.inf, _compute_generalized_kl_terms(p, q))


def compute_jensen_shannon_terms(p: Array, q: Array) -> Array:
    """Return the terms of the Jensen-Shannon divergence."""
    mixture = (p + q) / 2
    return (_compute_generalized_kl_terms(p, mixture) + _compute_generalized_kl_terms(q, mixture)) / 2


def compute_conditional_information(joint: Array, marginal: Array) -> Array:
    """Return I(outcome; source | condition) of `joint[..., source, outcome, condition]` for each leading index.

    `marginal[..., source, 1, condition]` is the distribution of the source and the condition. It is the sum of `joint`
    over outcomes, unless `joint` contains jump rates, in which case the result is a rate.
    """
    fraction = marginal / np.maximum(marginal.sum(axis=-3, keepdims=True), _TINY)
    return _compute_generalized_kl_terms(joint, joint.sum(axis=-3, keepdims=True) * fraction).sum(axis=(-3, -2, -1))


def compute_grouped_information(joint: Block, marginal: Array, condition_index: Array) -> float:
    """Return the conditional information of a table with one row for each (source, condition) pair that occurs.

    `condition_index` gives the condition of each row. Only nonzero entries are visited.
    """
    from scipy import sparse

    joint = sparse.csr_array(joint)
    rows, group_count, outcome_count = get_entry_rows(joint), int(condition_index.max()) + 1, joint.shape[1]
    fraction = marginal / np.maximum(build_indicator(condition_index, group_count).T @ marginal, _TINY)[condition_index]
    cells, cell = rank_keys(
        condition_index[rows] * np.int64(outcome_count) + joint.indices, group_count * outcome_count
    )
    pooled = np.bincount(cell, joint.data)
    # Both sums are in row order, so they cancel exactly if every row contains the outcome.
    absent = np.bincount(condition_index, fraction)[cells // outcome_count] - np.bincount(cell, fraction[rows])
    return float(
        _compute_generalized_kl_terms(joint.data, pooled[cell] * fraction[rows]).sum() + pooled @ np.maximum(absent, 0)
    )
