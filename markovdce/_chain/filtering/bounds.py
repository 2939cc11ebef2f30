"""Bounds on functions of the prediction from an entire past, by propagating the distribution of the forward filter.

Two populations of beliefs are propagated. One starts from the stationary distribution, and so has less information
than the entire past. The other starts from the true state, and so has more (Birch 1962). Merging near beliefs only
removes information. By the chain rule, the information that it removes from all later observations together is at
most the sum of the losses of the merges, which is added to the upper bound.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..._core.entropy import compute_kl_terms
from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import NotConverged
from .belief_step import TYPICAL_NODE_COUNT, ClassStep, build_comparison_step, build_information_step, find_successors
from .merging import Population, merge_beliefs
from .observed_chain import Divergence, ObservedChain

_CLASS_OVERHEAD = 1000  # the interpreter's time for one class in one step, in array entries
_MIN_ENTRY_VISITS = 50  # of each entry of the first step's beliefs, in a run that is long enough to be useful
_CELL_LOSSES = 1e-3, 1e-5, 1e-7, 1e-9, 1e-11, 1e-13
_QUADRATURE_CUTOFF_ERROR = 1e-7
_MIN_WEIGHT = 1e-100
PRIOR_WEIGHT = 1e-3  # in the start of a filter that another chain's observations drive, so that it excludes none


class ImpossibleObservations(Exception):
    """The first chain of a comparison produces observations that have probability 0 in the second."""


class Bounds(NamedTuple):
    lower: float
    upper: float

    @property
    def gap(self) -> float:
        return self.upper - self.lower


@dataclass
class WorkCounter:
    """The array entries that were visited so far, and their limit. About 2e7 take a second."""

    limit: float
    count: float = 0


@dataclass
class _Run:
    """The results of each step, for the start from the stationary distribution and for that from the true state."""

    prior: list[float] = field(default_factory=list)
    revealed: list[float] = field(default_factory=list)
    prior_loss: float = 0.0
    revealed_loss: float = 0.0
    quadrature_error: float = 0.0
    max_ratio: float = 1.0  # the mean ratio of the two predictions, which scales the curvature of the divergence


class _Propagation(ABC):
    """A label of a belief is twice its class, plus 1 if it started from the true state."""

    chain: ObservedChain
    divergence: Divergence
    width: int
    step_rate = 1.0  # the number of steps per unit time

    @abstractmethod
    def build_step(self, class_index: int) -> ClassStep: ...

    @abstractmethod
    def create_population(self) -> tuple[Array, Array]:
        """Return the initial beliefs and their labels."""

    @abstractmethod
    def compute_bounds(self, run: _Run, steps: Sequence[ClassStep]) -> Bounds: ...

    def normalize_beliefs(self, beliefs: Array, labels: Array) -> tuple[Array, Array]:
        """Drop the impossible branches, and give each of the two populations the weight 1."""
        weights = beliefs[:, : self.chain.width].sum(axis=1)
        totals, is_possible = np.bincount(labels % 2, weights), weights > _MIN_WEIGHT
        return beliefs[is_possible] / totals[labels[is_possible] % 2, None], labels[is_possible]

    def iter_bounds(self, bounds: Bounds, min_gap: float, work: WorkCounter) -> Iterator[Bounds]:
        """Yield ever closer bounds, from ever smaller cells, until `work` is exhausted."""
        chain = self.chain
        if _CLASS_OVERHEAD * _MIN_ENTRY_VISITS * chain.class_count > work.limit:
            return
        branch_counts = np.array([len(find_successors(chain, index)) for index in range(chain.class_count)])
        entry_count = (TYPICAL_NODE_COUNT if chain.continuous else 1) * self.width**2 * int(branch_counts.sum())
        entry_count *= max(self.width - chain.width, 1)
        if _MIN_ENTRY_VISITS * entry_count > work.limit - work.count:
            return
        with suppress(NotConverged):
            steps = [self.build_step(index) for index in range(chain.class_count)]
            for max_cell_loss in _CELL_LOSSES:
                if work.count < work.limit:
                    lower, upper = self._run_filter(steps, max_cell_loss, min_gap, work)
                    bounds = Bounds(max(lower, bounds.lower), min(upper, bounds.upper))
                    yield bounds

    def _run_filter(
        self, steps: Sequence[ClassStep], max_cell_loss: float, min_gap: float, work: WorkCounter
    ) -> Bounds:
        run, (beliefs, labels) = _Run(), self.create_population()
        max_branch_count = max(len(step.successors) for step in steps)
        while True:
            beliefs, labels = self.normalize_beliefs(beliefs, labels)
            population, losses, merge_work = merge_beliefs(beliefs, labels, max_cell_loss)
            prior_loss, revealed_loss = np.bincount(labels % 2, losses)
            run.prior_loss, run.revealed_loss = run.prior_loss + prior_loss, run.revealed_loss + revealed_loss
            parts = list(_split_by_class(population, steps))
            self._record_values(parts, run)
            if math.isinf(run.prior[-1]):
                return Bounds(math.inf, math.inf)
            bounds, middle = self.compute_bounds(run, steps), len(run.prior) // 2
            next_size = population.beliefs.size * max_branch_count
            work.count += merge_work + _CLASS_OVERHEAD * len(parts) + next_size * self.width // 100
            is_stationary = middle > 1 and abs(run.revealed[middle] - run.prior[middle]) <= bounds.gap / 4
            if bounds.gap <= min_gap or is_stationary:
                return bounds
            if work.count + 10 * next_size > work.limit or not memory.can_allocate(120 * next_size):
                work.count = work.limit
                return bounds
            beliefs = np.vstack(
                [(part.beliefs @ step.transfer.reshape(self.width, -1)).reshape(-1, self.width) for part, step in parts]
            )
            labels = np.concatenate([(part.labels[:, None] % 2 + 2 * step.successors).ravel() for part, step in parts])

    def _record_values(self, parts: list[tuple[Population, ClassStep]], run: _Run) -> None:
        values, difference, ratio = np.zeros(2), 0.0, 0.0
        for (beliefs, labels), step in parts:
            outputs = (beliefs @ step.readout.reshape(self.width, -1)).reshape(-1, *step.readout.shape[1:])
            terms = self.divergence(outputs[:, :, 0], outputs[:, :, 1]).sum(axis=2)
            values += np.bincount(labels % 2, terms.sum(axis=1), 2)
            if self.chain.continuous:
                difference += abs(terms[:, ::2].sum(axis=1) - terms[:, 1::2].sum(axis=1)).sum()
            elif self.width > self.chain.width and self.divergence is compute_kl_terms:
                ratio += (outputs[:, :, 0] ** 2 / np.maximum(outputs[:, :, 1], 1e-300)).sum() / 2
        run.prior.append(self.step_rate * float(values[0]))
        run.revealed.append(self.step_rate * float(values[1]))
        if difference:  # it is the error at twice the spacing; halving the spacing squares that, and 1.5 is a margin
            relative_error = (difference / values.sum()) ** 1.5 + _QUADRATURE_CUTOFF_ERROR
            run.quadrature_error = self.step_rate * float(values.max() * relative_error)
        run.max_ratio = max(ratio, 1)


def _split_by_class(population: Population, steps: Sequence[ClassStep]) -> Iterator[tuple[Population, ClassStep]]:
    offsets = np.searchsorted(population.labels, 2 * np.arange(len(steps) + 1)).tolist()
    for start, stop, step in zip(offsets, offsets[1:], steps, strict=False):
        if start < stop:
            yield Population(population.beliefs[start:stop], population.labels[start:stop]), step


def _create_points(chain: ObservedChain, weights: Array) -> tuple[Array, Array]:
    """Return `weights` as one belief for each class, and as one for each state."""
    priors, points = np.zeros((chain.class_count, chain.width)), np.zeros((len(weights), chain.width))
    priors[chain.classes, chain.slots] = points[np.arange(len(weights)), chain.slots] = weights
    return priors, points


class InformationPropagation(_Propagation):
    """The mean divergence of the prediction given the entire past from `baseline`, a function of the class.

    `span` is the number of observations that determine the outcome. It is inf for a finite horizon in continuous time.
    """

    def __init__(self, chain: ObservedChain, baseline: Array, span: float):
        self.chain, self.baseline, self.span = chain, baseline, span
        self.divergence, self.width = compute_kl_terms, chain.width
        self.initial_weights = chain.compute_entry_rates() if chain.continuous else chain.stationary
        self.step_rate = float(self.initial_weights.sum())

    def compute_static_bounds(self) -> Bounds:
        """Return the values given only the present class, and given the state."""
        chain = self.chain
        rows = chain.compute_class_means(chain.predictions), chain.predictions
        return Bounds(*(float(chain.stationary @ compute_kl_terms(x, self.baseline).sum(axis=1)) for x in rows))

    def build_step(self, class_index: int) -> ClassStep:
        return build_information_step(self.chain, self.baseline, class_index)

    def create_population(self) -> tuple[Array, Array]:
        labels = np.concatenate([2 * np.arange(self.chain.class_count), 2 * self.chain.classes + 1])
        return np.vstack(_create_points(self.chain, self.initial_weights)), labels

    def compute_bounds(self, run: _Run, steps: Sequence[ClassStep]) -> Bounds:
        """Without merging, each step from the true state is an upper bound, and so is the mean of the last steps."""
        loss = self.step_rate * run.revealed_loss
        if self.span == math.inf:
            loss *= max(step.max_duration for step in steps if len(step.successors))
        counts = np.arange(1, len(run.revealed) + 1)
        upper = ((np.cumsum(run.revealed[::-1]) + loss * np.minimum(counts, self.span)) / counts).min()
        return Bounds(max(run.prior) - run.quadrature_error, float(upper) + run.quadrature_error)


class ComparisonPropagation(_Propagation):
    """The mean divergence between the predictions of two chains, given the same past, which the first one produces.

    The second filter does not have the first chain's distribution, so these bounds are estimates: the effect of the
    start halfway through the run, plus the losses of all merges.
    """

    def __init__(self, first: ObservedChain, second: ObservedChain, divergence: Divergence):
        self.chain, self.second, self.divergence, self.width = first, second, divergence, first.width + second.width

    def build_step(self, class_index: int) -> ClassStep:
        return build_comparison_step([self.chain, self.second], class_index)

    def create_population(self) -> tuple[Array, Array]:
        first, second = self.chain, self.second
        (priors, points), other_priors = (
            _create_points(first, first.stationary),
            _create_points(second, second.stationary)[0],
        )
        other_priors /= np.maximum(other_priors.sum(axis=1, keepdims=True), 1e-300)
        states, other_slots = np.nonzero(other_priors[first.classes])  # all pairs of states of one class
        classes = first.classes[states]
        other_points = PRIOR_WEIGHT * other_priors[classes] + np.eye(second.width)[other_slots]
        beliefs = np.block(
            [[priors, other_priors], [points[states] * other_priors[classes, other_slots, None], other_points]]
        )
        return beliefs, np.concatenate([2 * np.arange(first.class_count), 2 * classes + 1])

    def normalize_beliefs(self, beliefs: Array, labels: Array) -> tuple[Array, Array]:
        """Also give the second filter the weight of the first."""
        beliefs, labels = super().normalize_beliefs(beliefs, labels)
        first, second = np.split(beliefs, [self.chain.width], axis=1)
        if not (totals := second.sum(axis=1, keepdims=True)).all():
            raise ImpossibleObservations
        return np.hstack([first, second / totals * first.sum(axis=1, keepdims=True)]), labels

    def compute_bounds(self, run: _Run, steps: Sequence[ClassStep]) -> Bounds:
        middle = len(run.prior) // 2
        start_effect = max(abs(a - b) for a, b in zip(run.prior[middle:], run.revealed[middle:], strict=True))
        error = start_effect + run.max_ratio * run.prior_loss if middle > 1 else math.inf
        return Bounds(run.prior[-1] - error, run.prior[-1] + error)
