"""Control of the false discovery rate."""

import numpy as np

from ..._utils.arrays import Array


def find_discoveries(p_values: Array, alpha: float) -> Array:
    """Return a mask of the hypotheses that the Benjamini-Hochberg procedure rejects."""
    sorted_p_values = np.sort(p_values)
    thresholds = alpha * (1 + 1e-12) * np.arange(1, len(p_values) + 1) / len(p_values)
    return p_values <= sorted_p_values[sorted_p_values <= thresholds].max(initial=-1)
