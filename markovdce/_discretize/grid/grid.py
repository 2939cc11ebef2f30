"""A lattice of cells, of which the active subset forms the state space."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._core.cells import CellLabels
from ..._core.state_space import StateSpace
from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import TooLarge
from .axes import Axis, get_axis_limits, transform_to_values

GRID_SIZE_HINT = "Use a larger `tolerance`, fewer variables, or md.discretize with `cells`."
_MAX_BOX_CELL_COUNT = 4 * 10**7


@dataclass(frozen=True, eq=False)
class Grid:
    """A box of cells that starts at the lattice index `first_cell`. The mask `active` selects the states.

    Cell i of an axis is centred on the coordinate anchor + (i + ½) width.
    """

    axes: Sequence[Axis]
    anchors: Array
    widths: Array
    first_cell: Array
    active: Array

    @classmethod
    def from_coordinates(cls, axes: Sequence[Axis], widths: Array, s: Array) -> Grid:
        """Return the grid of the cells that contain `s`, with boundaries and periods aligned to cell faces."""
        anchors = [next(filter(math.isfinite, () if a.curve else (a.low, a.high)), 0.0) for a in axes]
        lattice = cls(axes, np.array(anchors), widths, np.zeros(len(axes), dtype=int), np.zeros(0))
        cells = lattice.find_cells(s)
        grid = lattice._create_empty_box(cells.min(axis=1), cells.max(axis=1) + 1)
        grid.active[tuple(cells - grid.first_cell[:, None])] = True
        return grid

    @cached_property
    def limits(self) -> Array:
        """The half-open range of valid lattice indices on each axis, with shape (2, d)."""
        cells = np.clip((get_axis_limits(self.axes) - self.anchors) / self.widths, -(2.0**60), 2.0**60)
        return np.array([np.ceil(cells[0] - 1e-6), np.floor(cells[1] + 1e-6)]).astype(np.int64)

    @cached_property
    def reflecting_boundaries(self) -> Array:
        """Whether the low and the high end of the box touch a reflecting boundary, with shape (2, d)."""
        touching = self.limits == [self.first_cell, self.first_cell + self.active.shape]
        return touching & [axis.is_reflecting for axis in self.axes]

    def find_cells(self, s: Array) -> Array:
        cells = np.floor((s - self.anchors[:, None]) / self.widths[:, None])
        return np.clip(cells, self.limits[0, :, None], self.limits[1, :, None] - 1).astype(np.int64)

    def _create_empty_box(self, first: Array, stop: Array) -> Grid:
        """Return a box without active cells, clipped to the limits and spanning each periodic axis."""
        low, high = self.limits
        periodic = [axis.periodic for axis in self.axes]
        first = np.where(periodic, low, np.maximum(first, low))
        shape = (np.where(periodic, high, np.minimum(stop, high)) - first).tolist()
        description = f"A grid of {' × '.join(map(memory.format_count, shape))} cells"
        if math.prod(shape) > _MAX_BOX_CELL_COUNT:
            raise TooLarge(f"{description} is required, and the limit is {_MAX_BOX_CELL_COUNT:,}. {GRID_SIZE_HINT}")
        memory.require_bytes(48 * math.prod(shape), description, GRID_SIZE_HINT)
        return replace(self, first_cell=first, active=np.zeros(shape, dtype=bool))

    @cached_property
    def centres(self) -> list[Array]:
        """The coordinate s of each cell centre, by axis."""
        ranges = (first + np.arange(count) for first, count in zip(self.first_cell, self.active.shape, strict=True))
        return [a + (cells + 0.5) * h for a, h, cells in zip(self.anchors, self.widths, ranges, strict=True)]

    @cached_property
    def nodes(self) -> list[Array]:
        """The value x of each cell centre, by axis."""
        return [axis.to_values(s) for axis, s in zip(self.axes, self.centres, strict=True)]

    @cached_property
    def cell_lengths(self) -> list[Array]:
        """The length in x of each cell of the box, by axis."""
        return [axis.to_values(s, 1) * h for axis, s, h in zip(self.axes, self.centres, self.widths, strict=True)]

    @cached_property
    def indices(self) -> Array:
        """The index of each state in the box, with shape (d, states)."""
        return np.array(np.nonzero(self.active))

    @property
    def size(self) -> int:
        return self.indices.shape[1]

    @cached_property
    def coordinates(self) -> Array:
        return np.array([s[index] for s, index in zip(self.centres, self.indices, strict=True)])

    @cached_property
    def points(self) -> Array:
        return transform_to_values(self.axes, self.coordinates)

    @cached_property
    def space(self) -> StateSpace:
        labels = {}
        for axis, x, s, width in zip(self.axes, self.nodes, self.centres, self.widths, strict=True):
            faces = axis.to_values(np.append(s, s[-1] + width) - width / 2)
            labels[axis.name] = CellLabels.from_faces(x.tolist(), [faces[:-1], faces[1:]], True, axis.periodic)
        return StateSpace(labels, None if self.active.all() else self.indices.T)  # type: ignore[arg-type]

    def scatter_to_box(self, vector: Array, fill_value: float = 0.0) -> Array:
        """Return an array shaped like the box, with `vector` in the active cells and `fill_value` elsewhere."""
        box = np.full(self.active.shape, fill_value, dtype=vector.dtype)
        box[self.active] = vector
        return box

    @cached_property
    def _state_indices(self) -> Array:
        return self.scatter_to_box(np.arange(self.size, dtype=np.int32), -1)

    @cached_property
    def _nearest_state_indices(self) -> Array:
        if self.active.all():
            return self._state_indices
        from scipy.ndimage import distance_transform_edt

        return self._state_indices[tuple(distance_transform_edt(~self.active, None, False, True))]

    def apply_boundary(self, axis: int, indices: Array) -> tuple[Array, Array]:
        """Wrap or reflect `indices` on `axis`. Return them clipped to the box, and a mask of those outside it."""
        count, (low, high) = self.active.shape[axis], self.limits[:, axis] - self.first_cell[axis]
        if self.axes[axis].periodic:
            return indices % count, np.zeros(indices.shape, dtype=bool)
        while self.axes[axis].is_reflecting and indices.size and (indices.min() < low or indices.max() >= high):
            reflected = np.where(indices >= high, 2 * high - 1 - indices, indices)
            indices = np.where(indices < low, 2 * low - 1 - indices, reflected)
        return np.clip(indices, 0, count - 1), (indices < 0) | (indices >= count)

    def find_states(self, indices: Sequence[Array], nearest: bool = False) -> tuple[Array, Array]:
        """Return the states at `indices` and a mask of those off the grid, which get -1 or the `nearest` state."""
        box_indices, outside = zip(*(self.apply_boundary(axis, row) for axis, row in enumerate(indices)), strict=True)
        states = self._state_indices[box_indices]
        is_outside = np.logical_or.reduce([states < 0, *outside])
        return self._nearest_state_indices[box_indices] if nearest else np.where(is_outside, -1, states), is_outside

    def _dilate_mask(self, mask: Array, cells: Array | int, include_exterior: bool) -> Array:
        for step in range(np.max(cells)):
            dilated = mask.copy()
            for k in np.flatnonzero(np.broadcast_to(cells, mask.ndim) > step).tolist():
                new, old = np.moveaxis(dilated, k, 0), np.moveaxis(mask, k, 0)
                new[1:] |= old[:-1]
                new[:-1] |= old[1:]
                for end in (0, -1):
                    is_open = include_exterior and not self.reflecting_boundaries[end, k]
                    new[end] |= old[-1 - end] if self.axes[k].periodic else is_open
            mask = dilated
        return mask

    def find_boundary_cells(self, cells: int) -> Array:
        """Return a mask of the states within `cells` cells of a non-reflecting boundary of the grid."""
        return self._dilate_mask(~self.active, cells, True)[self.active]

    def expand_by(self, cells: Array | int, state_mask: Array | None = None) -> Grid:
        """Return the grid with all cells within `cells` of the states in `state_mask` (default: all) added."""
        grid = self._create_empty_box(self.first_cell - cells, self.first_cell + self.active.shape + cells)
        indices = self.indices + (self.first_cell - grid.first_cell)[:, None]
        grid.active[tuple(indices if state_mask is None else indices[:, state_mask])] = True
        active = grid._dilate_mask(grid.active, cells, False)
        active[tuple(indices)] = True
        return grid.select_cells(active)

    def select_cells(self, active: Array) -> Grid:
        """Return the grid whose states are the cells in the mask `active`, in their bounding box."""
        indices = np.array(np.nonzero(active)) + self.first_cell[:, None]
        grid = self._create_empty_box(indices.min(axis=1), indices.max(axis=1) + 1)
        grid.active[tuple(indices - grid.first_cell[:, None])] = True
        return grid

    def fill_box(self, margin: Array | int = 0) -> Grid:
        """Return the grid whose states are all cells of the box and of a `margin` around it."""
        grid = self._create_empty_box(self.first_cell - margin, self.first_cell + self.active.shape + margin)
        grid.active[...] = True
        return grid

    def resample_to(self, widths: Array, density: Array, threshold: float) -> Grid:
        """Return the grid of cell `widths` on which the interpolated `density` is at least `threshold`."""
        lattice, ratio = replace(self, widths=widths), self.widths / widths
        ends = np.array([self.first_cell, self.first_cell + self.active.shape]) * ratio
        grid = lattice._create_empty_box(np.floor(ends[0] + 1e-6).astype(int), np.ceil(ends[1] - 1e-6).astype(int))
        logs = np.log(np.maximum(self.scatter_to_box(density) / threshold, 1e-3))
        for k, (old, new) in enumerate(zip(self.centres, grid.centres, strict=True)):
            position = np.interp(new, old, np.arange(len(old)))
            below, fraction = position.astype(int), (position % 1).reshape(-1, *[1] * (logs.ndim - k - 1))
            logs = logs.take(below, k) * (1 - fraction) + logs.take(below + 1, k, mode="clip") * fraction
        return grid.select_cells(logs >= min(0, logs.max()))
