"""One step on the image of a deterministic map, without a vector over all states.

The next state is drawn one axis at a time. The axes already drawn matter only through the map's restriction to the
remaining axes, which is a node of its decision diagram. The remaining axes depend only on a suffix of the current image
point. Each level therefore stores an array indexed [node, suffix], which for canalizing rules is much smaller than the
state space.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Array
from ..._utils.jit import compile_kernel


class _DiagramLevel(NamedTuple):
    children: Array  # [node, value]: the node of the next level
    tails: Array  # [suffix]: the suffix of the next level
    probabilities: Array  # [value, suffix]


class DecisionDiagram:
    """The step from a point of `image` through `channels` to a state, and then to that state's `image_index`."""

    def __init__(self, channels: Sequence[Array], image: Array, image_index: Array):
        children = _build_nodes(image_index, len(image), [channel.shape[1] for channel in channels])
        self._levels, suffixes = [], image
        for axis, channel in enumerate(channels):
            rows, remainders = np.divmod(suffixes, math.prod(map(len, channels[axis + 1 :])))
            suffixes, tails = np.unique(remainders, return_inverse=True)
            self._levels.append(_DiagramLevel(children[axis], tails.astype(np.uint32), channel[rows].T.copy()))
        self._shapes = [(len(level.children), len(level.tails)) for level in self._levels] + [(len(image), 1)]
        self.work = sum(level.children.size * len(level.tails) for level in self._levels)

    def push_forward(self, distribution: Array) -> Array:
        buffers = np.empty((2, max(map(math.prod, self._shapes))))
        block = np.array(distribution[None], dtype=float)
        for depth, (level, shape) in enumerate(zip(self._levels, self._shapes[1:], strict=True)):
            inputs, block = block, buffers[depth % 2, : math.prod(shape)].reshape(shape)
            compile_kernel(_push_level)(*level, inputs, block)
        return block[:, 0].copy()


def _build_nodes(image_index: Array, image_size: int, lengths: list[int]) -> list[Array]:
    """Return the children of the nodes at each level, computed from the last axis to the first."""
    from pandas import factorize  # uses a hash table; np.unique would sort

    levels, ids, count = [], image_index, image_size
    for length in reversed(lengths):
        child_ids = ids.reshape(-1, length)
        ids, node_count = child_ids[:, 0], count
        for column in child_ids.T[1:]:
            ids, distinct = factorize(ids * np.int64(count) + column, size_hint=count)
            node_count = len(distinct)
        children = np.empty((node_count, length), dtype=np.uint32)
        children[ids] = child_ids
        levels.append(children)
        count = node_count
    return levels[::-1]


def _push_level(children: Array, tails: Array, probabilities: Array, inputs: Array, outputs: Array) -> None:
    outputs[:] = 0
    for node in range(len(children)):
        for value in range(len(probabilities)):
            target, source, weights = outputs[children[node, value]], inputs[node], probabilities[value]
            for suffix in range(len(tails)):
                target[tails[suffix]] += weights[suffix] * source[suffix]
