"""The information quantifiers on one grid: the chain's definitions, with the terms that densities add to them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ..._chain import Distribution, MarkovChain
from ..._chain.response import Response, iter_responses
from ..._core.entropy import compute_entropy
from ..._core.state_space import Name, StateSpace
from ..._discretize.grid.grid import GRID_SIZE_HINT, Grid
from ..._discretize.grid.initial_distribution import GridInitialCondition
from ..._discretize.refinement.level import GridLevel
from ..._discretize.schemes.transition_density import CellProbabilityScheme
from ..._quantifiers.base import Quantifier
from ..._quantifiers.definitions import TransferEntropy, WindowedFlow
from ..._utils import memory
from ..._utils.arrays import Array, to_dense
from ..chain import quantifiers as formulas
from ..chain.context import ChainContext
from ..chain.history import compute_history_distribution
from . import windowed_flow
from .subsampled_response import build_subsampled_response

# Values under these fractions of their natural scale count as 0 for the tolerance. A divergence is of second order
# in the coupling and its error shrinks with it; a flow is a sum of terms of both signs.
DIVERGENCE_FLOOR, FLOW_FLOOR = 1e-7, 1e-3

type LevelFunction = Callable[[GridContext, Any], float]


def get_min_probability(level: GridLevel) -> float:
    """Return the rounding floor. It falls with each level, so a value that depends on it never converges."""
    return 1e-14 / level.refinement_factor**8


class GridContext(ChainContext):
    """A context whose predictions are positive everywhere, also where the grid has truncated their tails."""

    def __init__(self, level: GridLevel, grid: Grid, chain: MarkovChain, weights: Array, response: Response) -> None:
        super().__init__(chain, Distribution(chain.space, weights + 1e-200 * response.is_rate), response)
        self.level, self.grid, self.min_probability = (
            level,
            grid,
            0.0 if response.is_rate else get_min_probability(level),
        )

    def marginalize_to(self, source: list[Name]) -> ChainContext:
        return self

    def predict_under_intervention(self, source: list[Name], source_mask: Array) -> Array:
        return super().predict_under_intervention(source, source_mask) + self.min_probability

    def predict_target(self) -> Array:
        return super().predict_target() + self.min_probability

    def compute_shifts(self, source: list[Name]) -> tuple[Array, Array]:
        """Return the source's marginal, and the change of the prediction under each of its values."""
        weights = self.distribution.marginal(source).probabilities
        return weights, self.predict_target() - self.predict_under_intervention(source, weights > 0)


def evaluate_on_grid(
    function: LevelFunction, level: GridLevel, initial: GridInitialCondition, quantifier: Quantifier
) -> tuple[float, float]:
    """Return the value of `function` on this level, and the floor under its tolerance."""
    chain, grid = level.chains[0] if quantifier.is_rate else level.get_propagation_chain(), level.grid
    terms = list(initial.iter_interpolation_terms(level))
    if quantifier.is_rate and not grid.active.all():  # the intervention leaves the active cells only for an instant
        terms = [(weight, grid.scatter_to_box(probabilities).ravel()) for weight, probabilities in terms]
        chain = level.schemes[0].build_chain(grid := grid.fill_box(), level.density_threshold, 0)
    response, value, floor = _get_response(level, chain, quantifier), 0.0, 0.0
    for weight, probabilities in terms:
        context = GridContext(level, grid, chain, probabilities, response)
        if quantifier.is_flow:
            marginal, shifts = context.compute_shifts(quantifier.source)
            floor += weight * FLOW_FLOOR * float(marginal @ abs(shifts).sum(axis=1))
        value += weight * function(context, quantifier)
    return value, abs(floor) if quantifier.is_flow else DIVERGENCE_FLOOR


def _get_response(level: GridLevel, chain: MarkovChain, quantifier: Quantifier) -> Response:
    """Return the target's response. The last one is cached, because all sources share it."""
    target, horizon = quantifier.target, quantifier.horizon
    is_subsampled = chain.continuous and not quantifier.is_flow
    if (key := (tuple(target), horizon, is_subsampled)) not in level.cache:
        level.cache.clear()
        if not quantifier.is_rate and not is_subsampled:
            outcome_count = chain.space.get_subspace(target).size ** np.size(horizon)
            memory.require_bytes(
                100 * outcome_count * chain.size, f"The future from each of {chain.size:,} cells", GRID_SIZE_HINT
            )
        level.cache[key] = (
            build_subsampled_response(level, target, horizon)
            if is_subsampled
            else next(iter_responses(chain, target, [horizon]))
        )
    return level.cache[key]


def compute_transfer_entropy(context: GridContext, quantifier: TransferEntropy) -> float:
    conditions, history = list(dict.fromkeys([*quantifier.target, *quantifier.given])), quantifier.history
    probabilities = context.distribution.probabilities
    if history > 1 and not context.grid.space.get_other_names(quantifier.variables):
        value = _compute_full_state_transfer(context, conditions, history)
    else:
        value = formulas.compute_transfer_entropy(context, quantifier)
    if history > 1:
        probabilities = context.chain.operator.propagate_block(probabilities, history - 1, forward=True)
    return value + _compute_entropy_correction(context, quantifier.variables, probabilities)


def compute_causation_entropy(context: GridContext, quantifier: Quantifier) -> float:
    correction = _compute_entropy_correction(context, context.grid.space.names, context.distribution.probabilities)
    return formulas.compute_causation_entropy(context, quantifier) + correction


def compute_ay_polani_flow(context: GridContext, quantifier: Quantifier) -> float:
    distribution, source = context.distribution, quantifier.source
    product = distribution.replace_marginal(source, distribution.marginal(source).probabilities)
    correction = _compute_entropy_correction(context, context.grid.space.names, product)
    return formulas.compute_ay_polani_flow(context, quantifier) + correction


def compute_frozen_source_flow(context: GridContext, quantifier: Quantifier) -> float:
    weights, shifts = context.compute_shifts(quantifier.source)
    log_volumes = compute_log_volumes(context.grid, context.response.outcome_space)
    return formulas.compute_frozen_source_flow(context, quantifier) + weights @ shifts @ log_volumes


def compute_windowed_flow(context: GridContext, quantifier: WindowedFlow) -> float:
    windows = quantifier.initial_window, quantifier.distinction_window
    if quantifier.is_rate:
        return windowed_flow.compute_windowed_rate(context, context.grid, context.level.schemes[0].model, *windows)
    return windowed_flow.compute_windowed_flow(
        context, context.grid, context.min_probability, quantifier.source, *windows
    )


def _compute_entropy_correction(context: GridContext, known_names: list[Name], probabilities: Array) -> float:
    """Return the entropy that cells add to a next value whose density has kinks or jumps.

    Where all its parents are known, its true entropy is that of the noise, and the effect is that much larger.
    """
    scheme, grid, response = context.level.schemes[0], context.grid, context.response
    if not isinstance(scheme, CellProbabilityScheme) or response.horizon != 1 or len(response.target) > 1:
        return 0.0
    axis = grid.space.axis[response.target[0]]
    coefficients = scheme.noise_transform.compute_affine_coefficients(grid.points, axis)
    has_known_parents = scheme.model.compiled.rhs[axis].names & set(grid.space.names) <= set(known_names)
    if coefficients is None or not has_known_parents or np.isfinite([grid.axes[axis].low, grid.axes[axis].high]).any():
        return 0.0
    exact = scheme.noise_transform.get_distribution(axis).entropy() + np.log(abs(coefficients[1]) / grid.widths[axis])
    return float(probabilities @ (compute_entropy(to_dense(response.to_block())) - exact))


def compute_log_volumes(grid: Grid, outcomes: StateSpace) -> Array:
    """Return ln(volume) of each outcome, up to a constant. Its mean turns the cells' entropy into the density's."""
    total = np.zeros(outcomes.size)
    for name in outcomes.names:
        lengths = grid.cell_lengths[grid.space.axis[name if isinstance(name, str) else name[0]]]
        total += np.log(lengths / lengths[len(lengths) // 2])[outcomes.get_column(name)]
    return total


def _compute_full_state_transfer(context: ChainContext, conditions: list[Name], history: int) -> float:
    """Compute transfer entropy where source and conditions are the full state, so the source's past adds nothing."""
    joint = compute_history_distribution(
        context.chain, context.distribution.probabilities, [], conditions, history
    ).joint
    rows, weights = to_dense(context.response.to_block()), joint.sum(axis=1)
    predictions = sparse.diags_array(1 / np.maximum(weights, 1e-300)) @ joint @ rows
    return max(
        math.fsum(weights * compute_entropy(predictions)) - math.fsum(joint.sum(axis=0) * compute_entropy(rows)), 0.0
    )
