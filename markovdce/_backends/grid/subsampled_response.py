"""The predictive distribution of a diffusing target from every cell, on a subsample of the target's grid values.

The predictive density is smooth on the scale of the accumulated noise, which often spans many cells. A sum over it
needs no finer spacing, and each omitted value saves one solution of the backward equation. Over a short horizon the
target also stays near its initial value, which is conditioned on, so distant values can share one outcome index.
"""

import math

import numpy as np

from ..._chain.response import Response, RowResponse
from ..._core.horizon import Horizon
from ..._core.state_space import Name
from ..._discretize.grid.grid import GRID_SIZE_HINT
from ..._discretize.refinement.level import GridLevel
from ..._discretize.schemes.finite_volume import DiffusionScheme
from ..._utils import memory
from ..._utils.arrays import Array

_OUTCOME_SPACING = 1.2  # on the coarsest grid, in standard deviations of the predictive distribution
_SUPPORT_RADIUS = 7  # in standard deviations of the predictive distribution


def build_subsampled_response(level: GridLevel, target: list[Name], horizon: Horizon) -> Response:
    """Build a response with unlabelled outcomes. It is valid for divergences, which do not use the labels."""
    space, operator = level.grid.space, level.get_propagation_chain().operator
    block = np.ones((space.size, 1))
    for time_step in np.diff(np.atleast_1d(horizon), prepend=0)[::-1]:
        states, outcome = _subsample_outcomes(level, target, time_step)
        shape = (space.size, int(outcome.max()) + 1, block.shape[1])
        memory.require_bytes(100 * math.prod(shape), f"The response of {space.size:,} cells", GRID_SIZE_HINT)
        later_block, block = block, np.zeros(shape)
        block[states, outcome] = later_block[states]
        block = operator.propagate_block(block.reshape(space.size, -1), time_step, forward=False)
    return RowResponse(block, space, target, horizon, space.names)


def _subsample_outcomes(level: GridLevel, target: list[Name], time: float) -> tuple[Array, Array]:
    """Return the states whose target value is in the subsample, and the outcome index of each."""
    grid, scheme = level.grid, level.schemes[0]
    assert isinstance(scheme, DiffusionScheme)
    axes, is_sampled = [grid.space.axis[name] for name in target], np.ones(grid.size, dtype=bool)
    drift, diffusion = scheme.evaluate_cell_coefficients(grid, grid.coordinates)
    outcomes = np.zeros(grid.size, dtype=np.int64)
    for k, std in zip(axes, scheme.estimate_kernel_stds(axes, time), strict=True):
        count = grid.active.shape[k]
        spacing = _OUTCOME_SPACING * std / level.refinement_factor**0.5 / grid.widths[k]
        stride = int(np.clip(spacing, 1, max(count // 8, 1)))
        while stride > 1 and (grid.reflecting_boundaries[:, k].any() or (grid.axes[k].periodic and count % stride)):
            stride -= 1
        is_sampled &= grid.indices[k] % stride == 0
        radius = abs(drift[k]).max() * time + _SUPPORT_RADIUS * math.sqrt(2 * diffusion[k, k].max() * time) + 4
        window = min(stride * math.ceil(2 * radius / stride), count)
        while grid.axes[k].periodic and count % window:
            window += stride
        outcomes = outcomes * window + grid.indices[k] % window
    return np.flatnonzero(is_sampled), np.unique(outcomes[is_sampled], return_inverse=True)[1]
