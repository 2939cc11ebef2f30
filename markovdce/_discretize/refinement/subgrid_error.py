"""Detection of discontinuities and narrow peaks of the equations between cell centres.

Successive grids can all miss such a feature, and then agree on a wrong value.
"""

import numpy as np

from ..._models.equations.dynamics import Dynamics
from ..._utils.arrays import Array
from ..exploration.pilot_simulation import evaluate_noise_variances, evaluate_rhs
from ..grid.axes import transform_to_values
from ..grid.grid import Grid

_PROBE_COUNT = 2048
_INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2


def estimate_subgrid_error(model: Dynamics, grid: Grid, density: Array) -> Array:
    """Return, by axis, the largest unresolved fraction of an equation's variation. It is 0 for smooth equations."""
    # Probing at quantiles of the density bounds the work, and weights each error by its probability.
    states = np.searchsorted(np.cumsum(density), (np.arange(_PROBE_COUNT) + 0.5) / _PROBE_COUNT * density.sum())
    s, offsets = grid.coordinates[:, states], np.arange(len(states)) * _INVERSE_GOLDEN_RATIO % 1 / 2
    wrapped = [axis.periodic and not model.continuous for axis in grid.axes]

    def evaluate_at(s: Array) -> Array:
        rows = np.array(evaluate_rhs(model, points := transform_to_values(grid.axes, s)))
        if model.continuous and any(model.compiled.noise_parents.values()):
            rows = np.vstack([rows, evaluate_noise_variances(model, points)])
        for k in np.flatnonzero(wrapped).tolist():  # a jump by a full period is no discontinuity
            rows[k] = np.sin(2 * np.pi * rows[k] / (grid.axes[k].high - grid.axes[k].low))
        return rows

    fractions = []
    with np.errstate(all="ignore"):
        centre = evaluate_at(s)
        for k, width in enumerate(np.diag(grid.widths)[:, :, None]):
            up, down, above, below = (evaluate_at(s + width * shift) - centre for shift in (offsets, -offsets, 1, -1))
            unresolved = abs(up + down) - abs(above + below) / 2 - abs(above - below) / 10 - 1e-12 * abs(centre)
            unresolved = np.where(np.isfinite(unresolved) & (unresolved > 0), unresolved, 0).sum(axis=1)
            resolved = np.nansum(abs(above - below), axis=1) / 2 * s[k].std() / grid.widths[k]
            fractions.append(np.nan_to_num(2 * unresolved / (resolved + unresolved)).max())
    return np.array(fractions)
