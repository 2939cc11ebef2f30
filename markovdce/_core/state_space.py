"""Named variables, their labels, and the states that they span."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._utils import memory
from .._utils.arrays import Array, make_read_only, rank_keys, sum_to_axes
from .._utils.errors import InputError, Undefined, format_names, make_unknown_error
from .cells import CellLabels, Interval, match_intervals

type Name = str | tuple[str, int]
type Names = Name | Iterable[Name]
type Variables = Mapping[str, int | Iterable[Any]]
type Values = Mapping[Any, Any]


@dataclass(frozen=True)
class Likelihood:
    """Evidence that gives each label of a variable a weight. It can replace a list of labels in a condition."""

    weights: Array


def is_timed(name: object) -> bool:
    """Return whether `name` is a variable at a time step, such as ("y", -1)."""
    return isinstance(name, tuple) and len(name) == 2 and isinstance(name[1], Real)


def to_name_list(names: Any) -> list[Name]:
    """Convert one name or several names to a list."""
    is_single = isinstance(names, str) or is_timed(names) or not isinstance(names, Iterable)
    return [names] if is_single else [tuple(name) if isinstance(name, list) else name for name in names]


def split_intervals(selection: object) -> tuple[list[Interval], list[object]]:
    """Return the intervals and the single labels in `selection`, which is one of these or a list of them."""
    items = selection if isinstance(selection, list | tuple | set | range) else [selection]
    return [x for x in items if isinstance(x, Interval)], [x for x in items if not isinstance(x, Interval)]


def resolve_names(names: Names, known: Sequence[Name], context: str = "") -> list[Name]:
    """Return `names` as a list. Raise InputError if a name is repeated or is not in `known`."""
    resolved = to_name_list(names)
    for index, name in enumerate(resolved):
        if name not in known:
            raise make_unknown_error("variable", name, known, context)
        if name in resolved[:index]:
            raise InputError(f"Variable {name!r} is named twice{context}. Name it once.")
    return resolved


def _parse_labels(name: str, size_or_labels: Any) -> Sequence[Any]:
    if not isinstance(name, str):
        raise InputError(f"The variable name {name!r} must be a string.")
    if isinstance(size_or_labels, CellLabels):
        return size_or_labels
    if isinstance(size_or_labels, Integral) and int(size_or_labels) >= 1:
        if int(size_or_labels) >= 2**63:
            raise InputError(
                f"Variable {name!r} has {memory.format_count(int(size_or_labels))} values. The limit is 2**63 - 1."
            )
        return range(int(size_or_labels))
    if isinstance(size_or_labels, str | set | frozenset) or not isinstance(size_or_labels, Iterable):
        raise InputError(f"Variable {name!r} must have a positive size or a list of labels, got {size_or_labels!r}.")
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in size_or_labels)
    if not labels or not all(isinstance(label, str | Real) and label == label for label in labels):
        raise InputError(f"Variable {name!r} needs at least one label, and each must be a string or a number.")
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise InputError(f"Variable {name!r} has the label {repeated[0]!r} more than once. Make them distinct.")
    return labels


class StateSpace:
    """The states of some variables: their Cartesian product in C order, or the rows of label indices in `codes`.

    The last `hidden` axes are lagged values, named like ("y", -1).
    """

    def __init__(self, labels: Mapping[Name, Sequence[Any]], codes: Array | None = None, hidden: int = 0):
        self.labels = dict(labels)
        self.codes = codes
        self.names = list(labels)
        self.visible = self.names[: len(labels) - hidden]
        self.axis = {name: axis for axis, name in enumerate(labels)}
        self.shape = tuple(map(len, labels.values()))
        self.size = math.prod(self.shape) if codes is None else len(codes)

    @classmethod
    def from_variables(cls, variables: Variables, states: ArrayLike | None = None) -> StateSpace:
        """Validate the `variables` and `states` arguments of a chain, and return their space."""
        if not isinstance(variables, Mapping) or not variables:
            raise InputError("`variables` must be a dict of each name's size or labels, such as {'x': 2}.")
        space = cls({name: _parse_labels(name, size_or_labels) for name, size_or_labels in variables.items()})
        return space if states is None else space._restrict_to_states(states)

    def _restrict_to_states(self, states: ArrayLike) -> StateSpace:
        try:
            codes = np.array(states)
            if codes.dtype.kind not in "iu":
                raise ValueError("they are not integers")
            if codes.ndim == 1:
                codes = np.stack(np.unravel_index(codes, self.shape), axis=1)
            if codes.shape[1:] != (len(self.shape),):
                raise ValueError(f"their shape is {codes.shape}")
            if (out_of_range := ((codes < 0) | (codes >= self.shape)).any(axis=1)).any():
                raise ValueError(f"state {out_of_range.argmax()} is {codes[out_of_range.argmax()].tolist()}")
        except (ValueError, OverflowError) as error:
            raise InputError(
                f"`states` does not fit variables of sizes {self.shape}: {error}. Give each state as its "
                "index in the product space, or as a row with the index of each variable's label."
            ) from None
        space = StateSpace(self.labels, make_read_only(np.asfortranarray(codes, dtype=np.intp)))
        distinct, index = space.project_onto(space.names)
        if distinct.size < space.size:
            state = int(np.argmax(np.bincount(index)[index] > 1))
            raise InputError(f"`states` lists {space.get_state_labels(state)} more than once. List each state once.")
        return space

    @cached_property
    def variables(self) -> Mapping[Any, tuple[Any, ...]]:
        visible = ((name, self.labels[name]) for name in self.visible)
        return MappingProxyType({name: x if isinstance(x, tuple) else tuple(x) for name, x in visible})

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "variables"}  # not picklable

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, StateSpace)
            and self.names == other.names
            and all(self.has_same_labels(other, name) for name in self.names)
            and np.array_equal(self.codes, other.codes)  # type: ignore[arg-type]
        )

    def has_same_labels(self, other: StateSpace, name: Name) -> bool:
        labels, other_labels = self.labels[name], other.labels[name]
        return labels == other_labels or tuple(labels) == tuple(other_labels)

    def resolve_names(self, names: Names, context: str = "") -> list[Name]:
        """Return `names` as a list of distinct variables of this space."""
        return resolve_names(names, self.names, context)

    def include_lagged(self, names: Sequence[Name]) -> list[Name]:
        """Return `names` and their lagged axes."""
        lagged = self.names[len(self.visible) :]
        return [*names, *(name for name in lagged if name[0] in names and name not in names)]

    def get_other_names(self, names: Sequence[Name]) -> list[Name]:
        return [name for name in self.names if name not in names]

    def get_label_index(self, name: Name, label: Any) -> int:
        """Return the index of `label` among the labels of `name`. On CellLabels, a number selects its cell."""
        labels, label = self.labels[name], label.item() if isinstance(label, np.generic) else label
        try:
            return labels.index(label)
        except ValueError:
            if not (isinstance(labels, CellLabels) and isinstance(label, Real) and math.isfinite(label)):
                raise make_unknown_error("label", label, labels, f" for variable {name!r}") from None
        if (index := labels.find_cell(float(label))) is None:
            fix = "discretize with `cells` and wider `bounds`" if labels.is_grid else "use other `bins`"
            raise InputError(
                f"No cell of {name!r} contains {label!r}. The cells span {labels.faces[0, 0]:.6g} to "
                f"{labels.faces[1, -1]:.6g}. Give a value in one of them, or {fix}."
            )
        return index

    def is_numeric(self, name: Name) -> bool:
        labels = self.labels[name]
        return isinstance(labels, range) or all(isinstance(label, Real) for label in labels)

    def get_coordinates(self) -> Array:
        """Return the numeric labels, with one row for each state and one column for each variable."""
        for name in self.names:
            if not self.is_numeric(name):
                raise Undefined(
                    f"Variable {name!r} has the labels {format_names(self.labels[name])}, which are not numbers, "
                    "so it has no mean or distance. Give it numbers as labels."
                )
        return np.stack([np.asarray(self.labels[n], dtype=float)[self.get_column(n)] for n in self.names], axis=1)

    def get_column(self, name: Name, states: Array | None = None) -> Array:
        """Return the label index of `name` in each of `states`, by default in all states."""
        axis = self.axis[name]
        if self.codes is not None:
            return self.codes[:, axis] if states is None else self.codes[states, axis]
        if states is None:
            return self.broadcast_to_states(np.arange(self.shape[axis]), [name])
        stride = math.prod(self.shape[axis + 1 :])
        inner = states // stride if stride > 1 else states
        return inner % self.shape[axis] if axis else inner

    def get_state_labels(self, index: int) -> dict[Name, Any]:
        """Return the label of each variable in the state `index`."""
        return {name: self.labels[name][self.get_column(name, np.array([index]))[0]] for name in self.names}

    def match_states(self, values: Values) -> Array:
        """Return the mask of the states that match `values`, or their weights if `match_labels` returns weights."""
        if not isinstance(values, Mapping):
            raise InputError(f"Give values as a dict by label, such as {self.get_state_labels(0)}, not as {values!r}.")
        mask = np.ones(self.size, dtype=bool)
        for name in self.resolve_names(list(values)):
            allowed = self.match_labels(name, values[name])
            factor = self.broadcast_to_states(allowed, [name]) if self.codes is None else allowed[self.get_column(name)]
            mask = mask * factor
        return mask

    def match_labels(self, name: Name, labels: Any) -> Array:
        """Return the mask over the labels of `name` that selects a label, an Interval, or a list of these.

        An Interval on a grid gives the covered fraction of each cell instead.
        """
        if isinstance(labels, Likelihood):
            return labels.weights
        mask = np.zeros(len(self.labels[name]), dtype=bool)
        intervals, single_labels = split_intervals(labels)
        for label in single_labels:
            mask[self.get_label_index(name, label)] = True
        if intervals and not self.is_numeric(name):
            raise InputError(
                f"{intervals[0]} needs numeric labels, but {name!r} has {format_names(self.labels[name])}. "
                "Give a list of labels."
            )
        return np.maximum(mask, match_intervals(self.labels[name], intervals)) if intervals else mask

    def get_subspace(self, names: Sequence[Name]) -> StateSpace:
        """Return the space of the values of `names` that occur in this space."""
        if self.codes is None:
            return StateSpace({name: self.labels[name] for name in names})
        return self.project_onto(names)[0]

    def project_onto(self, names: Sequence[Name]) -> tuple[StateSpace, Array]:
        """Return the subspace of `names`, and the index in it of each state of this space."""
        if self.codes is None:
            subspace = self.get_subspace(names)
            return subspace, self.broadcast_to_states(np.arange(subspace.size), names)
        index, count = np.zeros(self.size, dtype=np.intp), 1
        for name in names:
            length = len(self.labels[name])
            distinct, index = rank_keys(index * length + self.get_column(name), count * length)
            count = len(distinct)
        representative = np.empty(count, dtype=np.intp)
        representative[index] = np.arange(self.size)
        codes = self.codes[np.ix_(representative, np.array([self.axis[name] for name in names], dtype=np.intp))]
        return StateSpace({name: self.labels[name] for name in names}, codes), index

    def sum_onto(self, weights: Array, names: Sequence[Name]) -> Array:
        """Sum `weights`, which has one entry for each state, onto the subspace of `names`."""
        if self.codes is not None:
            subspace, index = self.project_onto(names)
            return np.bincount(index, weights, subspace.size)
        return self.sum_tensor_onto(weights.reshape(self.shape), names).ravel()

    def sum_tensor_onto(self, tensor: Array, names: Sequence[Name]) -> Array:
        """Sum the trailing axes of `tensor`, which are the axes of this product space, onto `names` in order."""
        leading_count = tensor.ndim - len(self.shape)
        axes = [*range(leading_count), *(leading_count + self.axis[name] for name in names)]
        summed = sum_to_axes(tensor, axes).transpose(*axes, *(a for a in range(tensor.ndim) if a not in axes))
        return summed.reshape(*tensor.shape[:leading_count], -1)

    def broadcast_to_states(self, values: Array, names: Sequence[Name]) -> Array:
        """Expand `values`, a vector over the subspace of `names`, to a vector over all states."""
        if self.codes is not None:
            return values[self.project_onto(names)[1]]
        if names == self.names:
            return values.reshape(self.size)
        aligned = align_axes(values, [self.axis[name] for name in names], self.shape)
        return np.broadcast_to(aligned, self.shape).ravel()

    def locate_states(self, other: StateSpace) -> Array:
        """Return the index in this space of each state of `other`, which has the same variables, or -1 if absent."""
        index, missing, columns = np.zeros(other.size, dtype=np.intp), np.zeros(other.size, dtype=bool), []
        for name in self.names:
            column = other.get_column(name)
            if not self.has_same_labels(other, name):
                indices = {label: code for code, label in enumerate(self.labels[name])}
                column = np.array([indices.get(label, -1) for label in other.labels[name]])[column]
                missing |= column < 0
            if self.codes is None:
                index = index * len(self.labels[name]) + column
            else:
                columns.append(np.append(self.get_column(name), np.maximum(column, 0)))
        if self.codes is not None:
            union, rank = StateSpace(self.labels, np.stack(columns, axis=1)).project_onto(self.names)
            state_of_rank = np.full(union.size, -1)
            state_of_rank[rank[: self.size]] = np.arange(self.size)
            index = state_of_rank[rank[self.size :]]
        return np.where(missing, -1, index)

    def require_memory(self, vector_count: float, task: str) -> None:
        """Raise TooLarge for `task` unless `vector_count` vectors over the states fit in memory."""
        memory.require_bytes(self.size * int(8 * vector_count), f"{task} on {memory.format_count(self.size)} states")


def align_axes(values: Array, axes: Sequence[int], shape: Sequence[int]) -> Array:
    """Reshape `values`, which is indexed by `axes` in that order, so that it broadcasts against `shape`."""
    ordered = values.reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))
    return ordered.reshape([length if axis in axes else 1 for axis, length in enumerate(shape)])
