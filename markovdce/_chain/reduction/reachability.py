"""Breadth-first enumeration of the states that update rules reach, for any number of variables."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._utils.arrays import Array, Sparse
from ..._utils.progress import open_progress_bar
from ..mechanisms.ancestral_submodel import has_small_table
from ..mechanisms.logical_rule import LogicalRule
from ..mechanisms.tables import UpdateRule

_BATCH_ENTRIES = 2**21
_LEVEL_OVERHEAD = 1000  # the time of one level of the search, in units of the time of one transition

type _Transitions = tuple[Array, Array, Array]  # the index of the origin, the key of the successor, and the weight


class ReachableStates(NamedTuple):
    """The label indices [axis, state], and the transition probabilities or the off-diagonal rates."""

    levels: Array
    matrix: Sparse
    seed_indices: Array


class _StateCodec:
    """The packing of a state into 64-bit words. A key is one word, or the bytes of several."""

    def __init__(self, sizes: Sequence[int]):
        widths, positions, position = [max(size - 1, 1).bit_length() for size in sizes], [], 0
        for width in widths:
            position += -position % 64 if position % 64 + width > 64 else 0
            positions.append(position)
            position += width
        self.words, self.shifts = np.array(positions) // 64, (np.array(positions) % 64).astype(np.uint64)
        self._masks = np.array([2**width - 1 for width in widths], dtype=np.uint64)
        self._first_axes = np.searchsorted(self.words, np.arange(self.words[-1] + 1))
        self.word_count, self._level_type = len(self._first_axes), np.min_scalar_type(-max(sizes))

    def encode(self, levels: Array) -> Array:
        words = np.add.reduceat(levels.astype(np.uint64) << self.shifts[:, None], self._first_axes)
        return self.to_keys(words.T)

    def decode(self, keys: Array) -> Array:
        words = self.to_words(keys).T[self.words]
        return (words >> self.shifts[:, None] & self._masks[:, None]).astype(self._level_type)

    def to_words(self, keys: Array) -> Array:
        return keys.view(np.uint64).reshape(-1, self.word_count)

    def to_keys(self, words: Array) -> Array:
        words = np.ascontiguousarray(words)
        return (words if self.word_count == 1 else words.view(f"V{8 * self.word_count}")).ravel()

    def flip_bits(self, keys: Array, axes: Array | int, differences: Array) -> Array:
        """XOR the label index of `axes` in each of `keys` with `differences`, in place."""
        bits = differences.astype(np.uint64) << self.shifts[axes]
        if self.word_count == 1:
            keys ^= bits
        else:
            self.to_words(keys)[np.arange(len(keys)), self.words[axes]] ^= bits
        return keys


class _TransitionFunction:
    """The successors of a batch of states. All small tables are read in one lookup."""

    def __init__(self, rules: Sequence[UpdateRule], continuous: bool):
        self.codec, self._rules, self._continuous = _StateCodec([rule.size for rule in rules]), rules, continuous
        self._rates, max_size = np.array([rule.rate for rule in rules]), max(rule.size for rule in rules)
        self._large_axes = [axis for axis, rule in enumerate(rules) if not has_small_table(rule.definition)]
        tables = [np.zeros(rule.size) if axis in self._large_axes else rule.table for axis, rule in enumerate(rules)]
        self._offsets = np.cumsum([0, *(table.size // table.shape[-1] for table in tables)])
        self._rows, strides = np.zeros((self._offsets[-1], max_size)), np.zeros((len(rules), len(rules)), dtype=int)
        for axis, table in enumerate(tables):
            self._rows[self._offsets[axis] : self._offsets[axis + 1], : table.shape[-1]] = table.reshape(
                -1, table.shape[-1]
            )
            for index in range(table.ndim - 1):
                strides[axis, rules[axis].parents[index]] = math.prod(table.shape[index + 1 : -1])
        self._strides = sparse.csr_array(strides)
        self.batch_size = max(_BATCH_ENTRIES // (len(rules) * max_size), 1)

    def compute_transitions(self, keys: Array, max_count: float) -> _Transitions | None:
        """Return the transitions from `keys`, or None if there are more than `max_count`."""
        levels = self.codec.decode(keys)
        probabilities = self._rows.take(
            self._strides @ levels + self._offsets[:-1, None], axis=0
        )  # [axis, state, value]
        for axis in self._large_axes:
            rule = self._rules[axis]
            assert isinstance(rule.definition, LogicalRule)
            columns = [levels[parent] for parent in rule.parents]
            probabilities[axis, :, : rule.size] = rule.definition.compute_probabilities(columns, len(keys))
        if not self._continuous:
            return self._combine_updates(probabilities, max_count)
        entries = probabilities.reshape(-1)
        entries[np.arange(0, entries.size, probabilities.shape[2]) + levels.ravel()] = 0
        rows, values = np.divmod(indices := np.flatnonzero(entries > 0), probabilities.shape[2])
        axes, origins = np.divmod(rows, len(keys))
        successors = self.codec.flip_bits(keys[origins], axes, levels.ravel()[rows] ^ values)
        return origins, successors, entries[indices] * self._rates[axes]

    def _combine_updates(self, probabilities: Array, max_count: float) -> _Transitions | None:
        """Return the transitions in which all axes are drawn at once."""
        counts = np.count_nonzero(probabilities, axis=2)
        with np.errstate(over="ignore"):
            if counts.prod(axis=0, dtype=float).sum() > max_count:
                return None
        first_values = probabilities.argmax(axis=2)
        origins: Array = np.arange(counts.shape[1])
        successors = self.codec.encode(first_values)
        weights: Array = np.ones(len(origins))
        for axis in np.flatnonzero(counts.max(axis=1) > 1).tolist():
            options = sparse.csr_array(probabilities[axis])[origins]
            origins, successors, weights = (x.repeat(np.diff(options.indptr)) for x in (origins, successors, weights))
            successors = self.codec.flip_bits(successors, axis, first_values[axis, origins] ^ options.indices)
            weights *= options.data
        return origins, successors, weights


def enumerate_reachable_states(
    rules: Sequence[UpdateRule],
    continuous: bool,
    seeds: Array,
    max_work: float,
    max_steps: float = math.inf,
    free_axes: Sequence[int] = (),
) -> ReachableStates | None:
    """Return the states that are reachable from the label indices `seeds` [axis, state].

    The states that are first reached after `max_steps` become absorbing. The result is also closed under any change
    of `free_axes`. Return None once the number of transitions, with an overhead for each step, exceeds `max_work`.
    """
    function = _TransitionFunction(rules, continuous)
    codec, work, step_count = function.codec, 0, 0
    visited = frontier = _sort_distinct(seed_keys := codec.encode(seeds))
    layers, transitions, state_count = [frontier], list[_Transitions](), 0
    with open_progress_bar("Reachable states") as update_progress:
        while len(frontier) and step_count < max_steps:
            candidates = _vary_axes(codec, frontier, rules, free_axes)
            for first in range(0, len(frontier), function.batch_size):
                batch = frontier[first : first + function.batch_size]
                result = function.compute_transitions(batch, max_work - work)
                if result is None or (work := work + len(result[0]) + len(batch) + _LEVEL_OVERHEAD) > max_work:
                    return None
                transitions.append(((result[0] + state_count + first).astype(np.int32), *result[1:]))
                candidates.append(result[1])
                update_progress()
            state_count, step_count = state_count + len(frontier), step_count + 1
            distinct = _sort_distinct(np.concatenate(candidates))
            positions = np.searchsorted(visited, distinct)
            is_new = visited.take(positions, mode="clip") != distinct
            layers.append(frontier := distinct[is_new])
            visited = np.insert(visited, positions[is_new], frontier)
    absorbing = frontier[:0] if continuous else frontier
    transitions.append((state_count + np.arange(len(absorbing), dtype=np.int32), absorbing, np.ones(len(absorbing))))
    keys = np.concatenate(layers)
    index_by_rank = np.argsort(keys, kind="stable").astype(np.int32)
    origins, successors, weights = map(np.concatenate, zip(*transitions, strict=True))
    matrix = sparse.csr_array(
        (weights, (origins, index_by_rank[np.searchsorted(visited, successors)])), (len(keys),) * 2
    )
    levels = [
        codec.decode(keys[first : first + function.batch_size]) for first in range(0, len(keys), function.batch_size)
    ]
    return ReachableStates(np.hstack(levels), matrix, index_by_rank[np.searchsorted(visited, seed_keys)])


def _vary_axes(codec: _StateCodec, keys: Array, rules: Sequence[UpdateRule], axes: Sequence[int]) -> list[Array]:
    """Return the states that differ from `keys` in at most one of `axes`."""
    levels = codec.decode(keys) if axes else np.zeros(0, dtype=int)
    return [
        codec.flip_bits(keys.copy(), axis, levels[axis] ^ value) for axis in axes for value in range(rules[axis].size)
    ]


def _sort_distinct(keys: Array) -> Array:
    keys = np.sort(keys)
    return keys[np.append(True, keys[1:] != keys[:-1])] if len(keys) else keys
