"""Solutions of the rate equations, used as a cheap estimate of the counts that a truncation must contain."""

import math
import warnings
from collections.abc import Iterator

import numpy as np

from ..._models.reactions.jump_process import MAX_MOLECULE_COUNT, JumpProcess
from ..._symbolic.differentiation import are_affine
from ..._symbolic.expressions import ZERO, Expression, apply_operation, make_symbol, substitute_symbols
from ..._symbolic.intervals import evaluate_intervals
from ..._symbolic.roots import EquationSystem
from ..._symbolic.tracing import inline_callables
from ..._utils.arrays import Array
from .state_enumeration import compute_conserved_totals, split_dependent_columns

_MAX_JACOBIAN_ENTRY_COUNT = 2**16  # in all boxes of the search for steady states
_MAX_STEP_COUNT = 500
_EXCESS_FACTOR = 100  # multiplies the largest probable count


def integrate_mean_field(propensities: JumpProcess, start: Array, until: float) -> Array:
    """Return the integer counts [time, species] of `trace_mean_field`."""
    path = trace_mean_field(propensities, start, until, MAX_MOLECULE_COUNT / 1e3)
    return path.clip(0, MAX_MOLECULE_COUNT / 2).astype(np.int64)


def trace_mean_field(propensities: JumpProcess, start: Array, until: float, max_count: float) -> Array:
    """Integrate the rate equations coarsely, up to `until`, `max_count` or the step limit."""
    from scipy.integrate import LSODA

    def compute_drift(time: float, counts: Array) -> Array:
        rates = propensities.rate_program(*np.maximum(counts, 0), time)
        rates[((propensities.changes < 0) & (counts <= 0)).any(axis=1)] = 0
        return np.nan_to_num(rates, posinf=0) @ propensities.changes

    path = [start]
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", UserWarning)  # a failure only ends the path early
        solver = LSODA(compute_drift, 0, start * 1.0, min(until, 1e12), rtol=1e-3, atol=1e-3)
        while solver.status == "running" and len(path) < _MAX_STEP_COUNT and path[-1].max() < max_count:
            solver.step()
            path.append(solver.y)
    return np.nan_to_num(path)


def find_modes(propensities: JumpProcess, probable_states: Array, seeds: Array) -> Array:
    """Return counts around the steady states of the rate equations, with the conserved totals of `seeds`.

    A multistable network can have a mode behind a barrier so high that the flux toward it is below any tolerance.
    """
    rates = inline_callables(propensities.rate_program.roots)
    if all(are_affine(rates, propensities.species)):
        return probable_states[:0]  # linear kinetics have one mode
    modes, is_exhaustive = _find_steady_states(propensities, rates, seeds)
    if not is_exhaustive:
        modes = np.vstack([modes, *_integrate_from_extremes(propensities, probable_states)])
    margins = 4 * np.sqrt(modes)
    return np.vstack([modes + margins, np.maximum(modes - margins, 0)]).round().astype(np.int64)


def list_guarded_rates(propensities: JumpProcess, rates: list[Expression]) -> list[Expression]:
    """Return `rates`, each of which falls continuously to 0 when a species that it consumes is absent."""
    rates, species = list(rates), propensities.species
    for k, column in np.argwhere(propensities.changes < 0):
        if not substitute_symbols([rates[k]], {species[column]: 0.0})[0].is_constant(0):
            rates[k] = rates[k] * apply_operation("min", make_symbol(species[column]), 1)
    return rates


def _find_steady_states(propensities: JumpProcess, rates: list[Expression], states: Array) -> tuple[Array, bool]:
    """Return the steady states other than saddles in the interior, and whether the search was exhaustive."""
    species, changes = propensities.species, propensities.changes
    rates = list_guarded_rates(propensities, rates)
    is_enabled = _find_enabled_reactions(propensities, rates, states)
    changes, rates = changes[is_enabled], [rates[k] for k in np.flatnonzero(is_enabled)]
    if any(rate.has_callable for rate in rates):
        return states[:0], False
    free, dependent, weights = split_dependent_columns(changes)
    counts, total_names = list(map(make_symbol, species)), [f"<total {k}>" for k in dependent]
    # The echelon form of the stoichiometry has each rate in fewer equations, which tightens the interval bounds.
    pivots, others, flux_weights = split_dependent_columns(changes.T)
    residuals = [rates[k] + _sum_weighted(rates, others, row) for k, row in zip(pivots, flux_weights, strict=True)]
    for k, column, name in zip(dependent, weights.T, total_names, strict=True):
        residuals.append(counts[k] - _sum_weighted(counts, free, column) - make_symbol(name))
    scales, totals = np.ones(len(species)), compute_conserved_totals(states, free, dependent, weights).T
    box, max_box_count = np.outer([0, MAX_MOLECULE_COUNT / 4], scales), _MAX_JACOBIAN_ENTRY_COUNT // len(species) ** 2
    system = EquationSystem(residuals, species, total_names)
    roots, jacobians, is_exhaustive = system.find_isolated_roots(box, scales, max_box_count, totals)
    # A saddle has a negative index: the sign of det(−Jacobian) for the rate equations of the free species.
    embedding = np.zeros((len(species), len(free)))
    embedding[free], embedding[dependent] = np.eye(len(free)), weights.T
    signs = np.linalg.slogdet(-changes[np.ix_(pivots, free)].T @ jacobians[:, : len(free)] @ embedding).sign
    return roots.T[(signs >= 0) | (roots[changes.any(axis=0)] < 1e-6).any(axis=0)], is_exhaustive


def _sum_weighted(terms: list[Expression], indices: Array, weights: Array) -> Expression:
    return sum((float(weight) * terms[k] for k, weight in zip(indices, weights, strict=True) if weight), ZERO)


def _find_enabled_reactions(propensities: JumpProcess, rates: list[Expression], states: Array) -> Array:
    """Return a mask without the reactions that need a species which is absent from `states` and never produced."""
    is_present = states.any(axis=0)
    while True:
        boxes = {x: (0, MAX_MOLECULE_COUNT * flag) for x, flag in zip(propensities.species, is_present, strict=True)}
        is_enabled = evaluate_intervals(rates, boxes).upper > 0
        if not (is_new := (propensities.changes[is_enabled] > 0).any(axis=0) & ~is_present).any():
            return is_enabled
        is_present |= is_new


def _integrate_from_extremes(propensities: JumpProcess, states: Array) -> Iterator[Array]:
    """Yield the steady states reached from `states` with one or all species in excess or absent."""
    center = states.mean(axis=0)
    directions = np.linalg.pinv(propensities.changes) @ propensities.changes  # projections that keep conserved totals
    for direction in (*directions, directions.sum(axis=0)):
        starts = []
        if direction.min() > -1e-9 and direction.max() > 1e-9:
            starts.append(center + _EXCESS_FACTOR * states.max(initial=10) * direction)
        if (falling := direction > 1e-9).any() and states[:, falling].min() > 0:
            starts.append(center - (center[falling] / direction[falling]).min() * direction)
        for start in starts:
            path = integrate_mean_field(propensities, start, math.inf)
            if 1 < len(path) < _MAX_STEP_COUNT and abs(path[-1] - path[-2]).max() <= 1:
                yield path[-1]
