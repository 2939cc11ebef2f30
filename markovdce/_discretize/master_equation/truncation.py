"""Finite state projection: a box of counts is enlarged until the probability of leaving it is small."""

import math
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._chain import Distribution
from ..._chain.operators.sparse import SparseGenerator
from ..._chain.solvers.first_passage import compute_harmonic_extension
from ..._utils.arrays import Array
from ..._utils.errors import NotConverged, TooLarge, Undefined, format_names
from ..._utils.progress import open_progress_bar
from .mean_field import find_modes, integrate_mean_field
from .propensities import Propensities, SparseDistribution
from .state_enumeration import TOO_MANY_STATES_HINT, Region, enumerate_reachable_states

_SMALL_STATE_COUNT = 4096  # regions up to this size have negligible cost
_DENSE_STATE_COUNT = (
    400  # above this size, squaring the generator of a stiff network costs more than its rate equations
)
_SMALL_MOLECULE_COUNT = 1000  # a lower bound below this count is extended to 0
_LARGE_EXIT_PROBABILITY = 0.05  # above this, the box is much too small
_DIVERGENCE_CHECK_STATE_COUNT = 300_000  # above this size, the truncation error must be decreasing
_UNBOUNDED_HINT = "Add a decay, or limit the time: `until` for md.discretize, `initial` and `horizon` for an effect."


class Truncation(NamedTuple):
    """A region, the probability of leaving it and, for an infinite horizon, that probability from each state."""

    region: Region
    truncation_error: float
    exit_probabilities: Array | None = None


class _ExitProbabilities(NamedTuple):
    by_face: Array  # the probability of leaving through each face
    by_state: Array | None  # the total from each state
    boundary_indices: list[int]  # the most probable boundary state, if it is known


def find_truncation(
    propensities: Propensities,
    start: SparseDistribution,
    until: float,
    tolerance: float,
    target_tolerance: float | None = None,
    min_box: Array | None = None,
) -> Truncation:
    """Find a region whose exit probability from `start`, up to the time `until`, is at most `tolerance`.

    The stricter `target_tolerance` applies while the region is small. The region's box contains `min_box`.
    """
    seeds, target_tolerance = start[0], target_tolerance or tolerance
    box = _pad_box(propensities, compute_bounding_box(seeds))
    build_region = partial(enumerate_reachable_states, propensities, seeds)
    region = build_region(box if min_box is None else compute_bounding_box(box, min_box))
    if min_box is None:
        wide = _expand_while_small(region, seeds)
        if not wide.exit_rates.any():
            return Truncation(wide, 0.0)
        if until == math.inf:
            # The exit probability of a small box can be negligible although a second mode lies outside it.
            limit = wide.chain.long_run.push_forward(wide.compute_probabilities(start)).probabilities
            probable = wide.states[limit > target_tolerance / 10]
            box = compute_bounding_box(region.box, probable, find_modes(propensities, probable, seeds))
            region = _enumerate_estimated_box(propensities, seeds, box, until)
    history: list[tuple[int, float]] = []
    with open_progress_bar("Finding the states") as update_progress:
        while region.exit_rates.any():
            size = len(region.states)
            by_face, by_state, boundary = _compute_exits(region, region.compute_probabilities(start), until)
            error = min(float(by_face.sum()), 1.0)
            if error <= (threshold := target_tolerance if size < _SMALL_STATE_COUNT else tolerance):
                return Truncation(region, error, by_state)
            diverges = any(2 * old_size <= size and error > old_error / 2 for old_size, old_error in history[-2:])
            if diverges and size > _DIVERGENCE_CHECK_STATE_COUNT:
                raise _create_unbounded_error(region, by_face, until)
            stagnates = error > _LARGE_EXIT_PROBABILITY or any(error > old_error / 2 for _, old_error in history[-1:])
            history.append((size, error))
            fractions = np.where(by_face > _LARGE_EXIT_PROBABILITY, 1.0, 0.25 * (by_face > threshold / len(by_face)))
            box = expand_box(region, fractions)
            is_exit_certain = until < math.inf and error > 0.999 and size > _DENSE_STATE_COUNT
            if (stagnates and size > _SMALL_STATE_COUNT) or is_exit_certain:
                points = [start[1] @ seeds, *region.states[boundary]]
                region = _expand_along_mean_field(propensities, seeds, box, points, until)
            else:
                region = build_region(box)
            update_progress()
    return Truncation(region, 0.0)


def compute_nondegenerate_stationary(region: Region, fix: str) -> Distribution:
    """Return the stationary distribution. Raise Undefined, with `fix`, if it is not unique or is a point mass."""
    stationary = region.chain.require_stationary(fix)
    if np.count_nonzero(stationary.probabilities) == 1:
        state = region.chain.space.get_state_labels(int(stationary.probabilities.argmax()))
        raise Undefined(f"The network ends in one absorbing state, {state}. {fix}")
    return stationary


def compute_bounding_box(*points: Array) -> Array:
    """Return the smallest box that contains the given boxes or states."""
    stacked = np.vstack(points)
    return np.array([stacked.min(axis=0), stacked.max(axis=0)])


def expand_box(region: Region, fractions: Array) -> Array:
    """Return the box of `region` with each face moved outward by the given fraction of its width."""
    box = region.box
    steps = np.ceil(fractions.reshape(box.shape) * (box[1] - box[0])).astype(np.int64)
    return np.maximum(box + steps * [[-1], [1]], 0)


def _pad_box(propensities: Propensities, box: Array) -> Array:
    """Pad `box` by twice the largest change of each count."""
    margin = 2 * np.abs(propensities.changes).max(axis=0, initial=0)
    return np.array([np.where(box[0] < _SMALL_MOLECULE_COUNT, 0, np.maximum(box[0] - margin, 0)), box[1] + margin])


def _expand_while_small(region: Region, seeds: Array) -> Region:
    """Expand `region` for as long as it stays small. For many networks this yields all reachable states."""
    with suppress(TooLarge):
        while region.exit_rates.any():
            box = expand_box(region, region.open_faces)
            wider = enumerate_reachable_states(region.propensities, seeds, box, 16 * _SMALL_STATE_COUNT)
            if len(wider.states) > _SMALL_STATE_COUNT and wider.exit_rates.any():
                break
            region = wider
    return region


def _expand_along_mean_field(
    propensities: Propensities, seeds: Array, box: Array, points: list[Array], until: float
) -> Region:
    """Extend `box` to the rate equations' trajectories from `points`. Most infeasible networks raise here."""
    path = np.vstack([integrate_mean_field(propensities, point, until) for point in points])
    return _enumerate_estimated_box(propensities, seeds, compute_bounding_box(box, path), until)


def _enumerate_estimated_box(propensities: Propensities, seeds: Array, box: Array, until: float) -> Region:
    """Enumerate the states in a `box` that the rate equations predict, or raise TooLarge with its largest counts."""
    try:
        return enumerate_reachable_states(propensities, seeds, box)
    except TooLarge:
        peaks = box[1]
        largest = ", ".join(f"{propensities.species[k]!r} {peaks[k]:.3g}" for k in np.argsort(-peaks, stable=True)[:4])
        growth = f" If a count grows without bound: {_UNBOUNDED_HINT}" if until == math.inf else ""
        raise TooLarge(
            f"The master equation of {len(peaks)} species would need too many states, as the counts reach {largest}. "
            f"{TOO_MANY_STATES_HINT}{growth}"
        ) from None


def _build_absorbing_generator(region: Region) -> SparseGenerator:
    """Build the generator with one additional absorbing state for each face of the box."""
    face_count = region.exit_rates.shape[1]
    blocks = [[region.rates, sparse.csr_array(region.exit_rates)], [None, sparse.csr_array((face_count, face_count))]]
    return SparseGenerator(sparse.block_array(blocks, format="csr"))


def _compute_exits(region: Region, initial: Array, until: float) -> _ExitProbabilities:
    """Compute the probability of leaving through each face by `until` (Munsky and Khammash's projection)."""
    if until == math.inf:
        return _compute_long_run_exits(region, initial)
    start = np.append(initial, np.zeros(region.exit_rates.shape[1]))
    final = _build_absorbing_generator(region).propagate_block(start, until, forward=True)
    return _ExitProbabilities(final[len(initial) :], None, [])


def _compute_long_run_exits(region: Region, initial: Array) -> _ExitProbabilities:
    """Compute the probability of leaving through each face before reaching the core, and the total from each state.

    The core is the set of most probable states that has half of the long-run probability. A recurrent network
    eventually leaves any box, but it regenerates at each return to the core. The relevant error is therefore that of
    the passage to the core, from the initial and from the long-run distribution.
    """
    (size, face_count), generator = region.exit_rates.shape, _build_absorbing_generator(region)
    early = np.append(initial, np.zeros(face_count))
    for _ in range(200):
        early = generator.get_jump_chain().push_forward(early)
    if early[size:].max() > _LARGE_EXIT_PROBABILITY:  # the linear solve is unnecessary
        return _ExitProbabilities(early[size:], None, [])
    limit, interior = region.chain.long_run.push_forward(initial).probabilities, ~region.exit_rates.any(axis=1)
    boundary = [int(np.argmax(limit * ~interior))] if limit[~interior].any() else []
    if limit[~interior].sum() > _LARGE_EXIT_PROBABILITY:  # probability accumulates at the boundary
        return _ExitProbabilities(limit @ (region.exit_rates > 0), None, boundary)
    order = np.argsort(-limit)
    core = limit >= limit[order[np.searchsorted(np.cumsum(limit[order]), 0.5)]]
    labels = region.chain.classes().labels[order]
    core[order[np.unique(labels, return_index=True)[1][int(labels.min() < 0) :]]] = True  # one per class
    absorbing = np.append(core & interior, np.ones(face_count, dtype=bool))
    try:
        exits = compute_harmonic_extension(generator, absorbing, np.eye(size + face_count, face_count, -size))[:size]
    except NotConverged as error:
        raise NotConverged(
            "The network has a remote mode, such as extinction, that is reached with a probability below the "
            f"floating-point range, so its long-run distribution cannot be computed. {_UNBOUNDED_HINT}"
        ) from error
    return _ExitProbabilities((initial + limit) @ exits, exits.sum(axis=1), boundary)


def _create_unbounded_error(region: Region, by_face: Array, until: float) -> NotConverged:
    growing = by_face.reshape(2, -1).sum(axis=0) > by_face.max() / 10
    names = [name for name, grows in zip(region.propensities.species, growing, strict=True) if grows]
    return NotConverged(
        f"With {len(region.states):,} states, the truncation error of the master equation is still "
        f"{min(by_face.sum(), 1):.2g}: the count of {format_names(names)} grows without bound, or is too large. "
        + (_UNBOUNDED_HINT if until == math.inf else "Use a shorter horizon.")
    )
