"""Detection of several wells in a pilot sample. Their relative weights require a subtraction-free solver."""

import numpy as np
from scipy import sparse

from ..._utils.arrays import Array
from ..grid.axes import transform_to_coordinates
from ..grid.grid import Grid
from .pilot_run import PilotSample

_MIN_CLUSTER_SIZE = 8  # minimum number of points that count as a well


def has_multiple_clusters(sample: PilotSample, s: Array, widths: Array) -> bool:
    """Return whether the coordinates `s` form several clusters on cells no narrower than `widths`."""
    widths, spans = widths.copy(), np.ptp(s, axis=1)
    unbounded = np.isinf([axis.high - axis.low for axis in sample.axes]) | [bool(axis.curve) for axis in sample.axes]
    while True:
        sizes = np.bincount(_label_clusters(sample, s, widths))
        # If the cells are too small for the sample size, one cluster splits into many small ones.
        if sizes[sizes < _MIN_CLUSTER_SIZE].sum() < 0.01 * s.shape[1] or (spans / widths * unbounded).max() < 16:
            return bool(np.count_nonzero(sizes >= _MIN_CLUSTER_SIZE) > 1)
        widths[(spans / widths * unbounded).argmax()] *= 1.5


def _label_clusters(sample: PilotSample, s: Array, widths: Array) -> Array:
    """Return each point's cluster label. Adjacent cells, and cells joined by a transition of a map, share a label."""
    from scipy.ndimage import label
    from scipy.sparse.csgraph import connected_components

    grid = Grid.from_coordinates(sample.axes, widths, s).expand_by(1)
    labels, label_count = label(grid.active, np.ones((3,) * len(grid.axes)))

    def get_labels(s: Array) -> Array:
        indices = tuple(grid.find_cells(s) - grid.first_cell[:, None])
        return labels.take(np.ravel_multi_index(indices, labels.shape, "clip"))

    pairs = [[labels.take(end, k).ravel() for end in (0, -1)] for k, axis in enumerate(grid.axes) if axis.periodic]
    if sample.transitions:
        pairs.append([get_labels(transform_to_coordinates(grid.axes, x)) for x in sample.transitions])
    edges = np.hstack([np.zeros((2, 1), dtype=int), *pairs])
    edges = edges[:, edges.all(axis=0)]
    adjacency = sparse.coo_array((np.ones(edges.shape[1]), tuple(edges)), (label_count + 1, label_count + 1))
    return connected_components(adjacency, directed=False)[1][get_labels(s)]
