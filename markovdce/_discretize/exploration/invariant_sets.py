"""Proof that a map with bounded noise has several closed classes. A coarse grid could join them."""

from itertools import combinations

import numpy as np

from ..._models.equations.maps import Map
from ..._symbolic.intervals import evaluate_intervals
from ..._symbolic.tracing import inline_callables
from ..._utils.arrays import Array
from ..._utils.errors import Undefined
from ..grid.axes import create_uniform_axes, get_axis_limits

_SUBBOX_COUNT = 2048  # subdivision reduces the overestimation of interval evaluation
_MAX_ITERATION_COUNT = 300
_INFLATION = 1e-4  # relative to the width; lets the iteration pass its limit in finitely many steps


def validate_single_class(model: Map, samples: list[Array]) -> None:
    """Raise Undefined if two of `samples` lie in disjoint boxes that the map cannot leave."""
    hulls = [np.array([sample.min(axis=1), sample.max(axis=1)]) for sample in samples]
    boxes = [box for hull in hulls if (box := _find_invariant_box(model, hull, hulls)) is not None]
    for first, second in combinations(boxes, 2):
        if (is_disjoint := _find_disjoint_axes(first, second)).any():
            k = int(is_disjoint.argmax())
            a, b = (f"[{low:.4g}, {high:.4g}]" for low, high in sorted([tuple(first[:, k]), tuple(second[:, k])]))
            raise Undefined(
                f"The map has at least two closed classes: the noise cannot move {model.dynamic_variables[k]!r} "
                f"between {a} and {b}, so the long run depends on the start. Restrict `bounds` to one class."
            )


def _find_disjoint_axes(first: Array, second: Array) -> Array:
    return (first[1] < second[0]) | (second[1] < first[0])


def _find_invariant_box(model: Map, box: Array, hulls: list[Array]) -> Array | None:
    """Enlarge `box` until it contains its image. Return None if it meets all `hulls`, or does not converge."""
    names, compiled = model.dynamic_variables, model.compiled
    updates = inline_callables(list(map(compiled.confine_expression, names, compiled.rhs, strict=True)))
    supports = {name: noise.support() for name, noise in model.noise.items()}
    limits, count = get_axis_limits(create_uniform_axes(model)), int(_SUBBOX_COUNT ** (1 / len(names)))
    cells = np.indices([count] * len(names)).reshape(len(names), -1)
    for _ in range(_MAX_ITERATION_COUNT):
        if not any(_find_disjoint_axes(box, hull).any() for hull in hulls):
            break
        ends = np.linspace(box[0], box[1], count + 1).T
        subboxes = {
            name: (row[index], row[index + 1]) if np.isfinite(row).all() else tuple(box[:, k])
            for k, (name, row, index) in enumerate(zip(names, ends, cells, strict=True))
        }
        lower, upper = (bounds.reshape(len(names), -1) for bounds in evaluate_intervals(updates, subboxes | supports))
        image = np.clip([lower.min(axis=1), upper.max(axis=1)], *limits)
        if np.isnan(image).any():
            break
        if (image[0] >= box[0]).all() and (image[1] <= box[1]).all():
            return box
        image += np.outer([-_INFLATION, _INFLATION], np.nan_to_num(image[1] - image[0], posinf=0))
        box = np.clip([np.minimum(box[0], image[0]), np.maximum(box[1], image[1])], *limits)
    return None
