"""The mean divergence between the predictions of two forward filters, along sampled stationary paths."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import NotConverged
from ..._utils.jit import compile_kernel
from ..._utils.progress import track_progress
from . import kernels
from .bounds import PRIOR_WEIGHT, ImpossibleObservations
from .observed_chain import Divergence, ObservedChain

_MIN_PATH_COUNT = 256
_MAX_PATH_COUNT = 2048  # beyond this, the paths become longer, which amortizes their burn-in
_MIN_SAMPLE_COUNT = 16
_JUMPS_PER_SAMPLE = 4
_COVERAGE_FACTOR = 3.3  # three standard errors, widened for the skewness of a divergence
_MAX_OPERATION_COUNT = 2e11  # several minutes
_SAMPLE_OVERHEAD = 200
_RANDOM_STATE = -1


class _Design(NamedTuple):
    """The number of paths, and the numbers of samples in each that are discarded and that are averaged."""

    path_count: int = _MIN_PATH_COUNT
    burn_in_count: int = _MIN_SAMPLE_COUNT
    sample_count: int = _MIN_SAMPLE_COUNT


@dataclass(frozen=True)
class FilterPair:
    """Two filters on the paths of `first`, which start from the stationary distribution.

    On the first paths they also start from a single state. The distance between the two starts bounds the bias.
    """

    first: ObservedChain
    second: ObservedChain
    divergence: Divergence
    second_classes: Array  # for each state of `first`
    second_states: Array | None  # for each state of `first`, if both observe the same chain
    max_contributions: Array  # of each state of `first` to the value; it counts as error if no path visits the state

    def estimate_divergence(self, tolerance: float, floor: float, seed: int | None) -> tuple[float, float]:
        """Return the value and its error, which is at most `tolerance` * max(value, `floor`)."""
        rng, design = np.random.default_rng(seed), _Design()
        while True:
            values, biases, unvisited = self._sample_paths(design, tolerance, rng)
            if math.isinf(value := float(values.mean())):
                return value, 0.0
            deviation, bias = (
                _compute_half_width(values) + unvisited,
                float(biases.mean()) + _compute_half_width(biases),
            )
            if deviation + bias <= (limit := tolerance * max(value, floor)):
                return value, deviation + bias
            if bias <= limit / 4:
                growth = min(max(2, 1.3 * (deviation / (limit - bias)) ** 2), 100)
                path_count = min(
                    math.ceil(design.path_count * growth), max(_MAX_PATH_COUNT, design.path_count * 5 // 4)
                )
                sample_count = math.ceil(design.sample_count * growth * design.path_count / path_count)
                design = _Design(path_count, design.burn_in_count, sample_count)
            else:
                burn_in_count = 4 * design.burn_in_count
                design = _Design(design.path_count, burn_in_count, max(design.sample_count, burn_in_count))

    def _sample_paths(self, design: _Design, tolerance: float, rng: np.random.Generator) -> tuple[Array, Array, float]:
        """Return the mean divergences and biases of the paths, and the contribution of the unvisited states."""
        first, length = self.first, design.burn_in_count + design.sample_count
        memory.require_bytes(200 * length * (_JUMPS_PER_SAMPLE + first.predictions.shape[1]), "A sampled path")
        interval = _JUMPS_PER_SAMPLE / float(first.stationary @ first.exit_rates) if first.continuous else 0.0
        runner, other_runner = (_FilterRunner(chain, design, rng) for chain in (first, self.second))
        values, biases, is_visited = list[float](), list[float](), np.zeros(len(first.classes), dtype=bool)
        starts = rng.choice(len(first.classes), design.path_count, p=first.stationary / first.stationary.sum())
        for start in track_progress(starts.tolist(), "Filtering", design.path_count):
            states, *events = compile_kernel(kernels.sample_path)(*runner.arrays, interval, start, length, rng)
            is_visited[states[events[1]][design.burn_in_count :]] = True
            path, other_path = (first.classes[states], *events), (self.second_classes[states], *events)
            prior, other_prior = runner.predict_outcomes(path), other_runner.predict_outcomes(other_path)
            terms = self.divergence(prior, other_prior).sum(axis=1)
            values.append(terms.mean())
            if math.isinf(values[-1]):
                break
            if len(biases) < _MIN_PATH_COUNT:
                state = _RANDOM_STATE if self.second_states is None else self.second_states[start]
                revealed, other = runner.predict_outcomes(path, start), other_runner.predict_outcomes(other_path, state)
                bias = (self.divergence(revealed, prior) + self.divergence(other, other_prior)).sum(axis=1)
                if self.second_states is None:  # the difference between two chains is of first order in their starts
                    bias += abs(self.divergence(revealed, other).sum(axis=1) - terms)
                biases.append(bias.mean())
            if (work := (runner.work + other_runner.work) * design.path_count / len(values)) > _MAX_OPERATION_COUNT:
                raise NotConverged(
                    f"Sampling the forward filter to tolerance={tolerance:g} needs over {work:.1e} operations, and "
                    f"the limit is {_MAX_OPERATION_COUNT:.0e}. Use a larger `tolerance` or a finite `history`."
                )
        return np.array(values), np.array(biases), float(self.max_contributions[~is_visited].sum())


def _compute_half_width(values: Array) -> float:
    return _COVERAGE_FACTOR * float(values.std(ddof=1)) / math.sqrt(len(values))


class _FilterRunner:
    def __init__(self, chain: ObservedChain, design: _Design, rng: np.random.Generator):
        self.chain, self.design, self.rng, self.work, matrix = chain, design, rng, 0, chain.transitions
        self.arrays = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data, chain.exit_rates

    def predict_outcomes(self, path: tuple[Array, ...], state: int | None = None) -> Array:
        """Return the predictions after the burn-in of `path`: its classes, durations and sample flags.

        The filter starts from `state`, or by default from the stationary distribution.
        """
        chain, belief = self.chain, np.zeros(self.chain.width)
        if not len(prior := chain.stationary[chain.get_states(path[0][0])]):
            raise ImpossibleObservations
        belief[: len(prior)] = prior / prior.sum()
        if state is not None:
            slot = self.rng.choice(chain.width, p=belief) if state == _RANDOM_STATE else chain.slots[state]
            belief *= PRIOR_WEIGHT * (state == _RANDOM_STATE)
            belief[slot] += 1 - belief.sum()
        outputs = np.zeros((self.design.burn_in_count + self.design.sample_count, chain.predictions.shape[1]))
        arguments = chain.continuous, chain.offsets, chain.predictions, belief, path[0].astype(np.int64), *path[1:]
        if (work := compile_kernel(kernels.run_filter)(*self.arrays, *arguments, outputs)) < 0:
            raise ImpossibleObservations
        self.work += work + _SAMPLE_OVERHEAD * len(outputs)
        return outputs[self.design.burn_in_count :]
