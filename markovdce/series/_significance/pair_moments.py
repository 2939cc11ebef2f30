"""The second moments of the lagged values of two series, with a block jackknife."""

from contextlib import suppress

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..._utils.arrays import Array
from ..._utils.errors import Undefined
from .._data.time_series import TimeSeries
from .._estimators.embedding import Windows

BLOCK_COUNT, EXTRA_LAG_COUNT = 20, 3
_WINDOWS_PER_LAG = 30


class PairWindows:
    """The windows of `source` and `target` up to a few steps beyond `lag`. `rows` is empty if there are too few."""

    def __init__(self, time_series: TimeSeries, source: str, target: str, lag: int):
        length = int(np.diff(time_series.trial_bounds).max())
        self.order = lag + min(EXTRA_LAG_COUNT, time_series.row_count // _WINDOWS_PER_LAG, max(length // 2 - lag, 0))
        self.source, self.target = (time_series.get_standardized_values(name) for name in (source, target))
        self.rows = np.empty(0, dtype=int)
        with suppress(Undefined):
            windows = Windows(time_series, dict.fromkeys([source, target], (-self.order, 0)))
            if windows.count >= max(4 * (self.order + 1), BLOCK_COUNT):
                self.rows = windows.rows

    def compute_jackknife_grams(self, stride: int = 1) -> Array:
        """Return the covariance matrix of every `stride`-th window, and then that without each block of windows.

        The variables are the source at lags 0, 1, ..., `order`, and then the target at the same lags.
        """
        size = self.order + 1
        products = np.zeros((1 + BLOCK_COUNT, 1 + 2 * size, 1 + 2 * size))
        source, target = (sliding_window_view(x, len(x) - self.order)[::-1] for x in (self.source, self.target))
        for product, rows in zip(products[1:], np.array_split(self.rows[::stride], BLOCK_COUNT), strict=True):
            is_regular = rows[-1] - rows[0] == stride * (len(rows) - 1)  # a gap would lengthen the block
            columns = (
                slice(rows[0] - self.order, rows[-1] + 1 - self.order, stride) if is_regular else rows - self.order
            )
            block = np.concatenate([np.ones((1, len(rows))), source[:, columns], target[:, columns]])
            product[:] = block @ block.T
        sums = products.sum(axis=0) - products
        moments = sums / sums[:, :1, :1]
        ridge = np.diag(1e-11 * moments[0].diagonal()[1:] + 1e-20)  # lags may be collinear
        return moments[:, 1:, 1:] - moments[:, 1:, :1] * moments[:, :1, 1:] + ridge


def compute_jackknife_covariance(statistics: Array, dof_fraction: float) -> Array:
    """Return the covariance of `statistics`, whose last two axes are those of the Gram matrices and the components."""
    deviations = statistics[..., 1:, :] - statistics[..., 1:, :].mean(axis=-2, keepdims=True)
    return deviations.mT @ deviations * (BLOCK_COUNT - 1) / (BLOCK_COUNT * dof_fraction)
