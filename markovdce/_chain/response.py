"""The predictive distribution of a target from every state, and its averages over groups of states.

One pull-back of the target's indicator functions serves every source and every initial distribution.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from .._core.entropy import compute_conditional_information, compute_grouped_information
from .._core.horizon import RATE, Horizon
from .._core.state_space import Name, StateSpace, align_axes
from .._utils import memory
from .._utils.arrays import (
    Array,
    Block,
    Sparse,
    build_indicator,
    compute_marginals,
    get_entry_rows,
    replace_entries,
    sum_rows,
    sum_to_axes,
    to_dense,
)
from .distribution import Distribution
from .mechanisms.tables import find_ancestor_axes, has_instantaneous_parents
from .operators.asynchronous import AsynchronousGenerator
from .operators.base import to_dense_checked
from .propagation.krylov_propagation import KRYLOV_MIN_STEPS
from .protocols import Chain

_DENSE_MAX_OUTCOMES = 16  # with more outcomes, the indicators are sparse
_BISECTION_MIN_STATES = 2**15
_MEMORY_HINT = "Use a smaller target or fewer times."


class Response(ABC):
    """For each state, the distribution of `target` at `horizon` or, for a rate, its time derivative.

    It depends only on the variables in `ancestors`. The outcomes at several times are in C order.
    """

    has_absolute_error = False  # whether Krylov propagation may have lost the relative accuracy of small probabilities

    def __init__(self, space: StateSpace, target: list[Name], horizon: Horizon, ancestors: list[Name]):
        self.space, self.target, self.horizon, self.ancestors = space, target, horizon, ancestors
        self.is_rate = horizon == RATE
        self.time_count = len(horizon) if isinstance(horizon, tuple) else 1

    @cached_property
    def target_space(self) -> StateSpace:
        """The values of the target at one time."""
        return self.space.get_subspace(self.target)

    @cached_property
    def outcome_space(self) -> StateSpace:
        """`target_space` or, for a horizon of several times, the paths through it."""
        space = self.target_space
        if not isinstance(self.horizon, tuple):
            return space
        labels = {(name, time): space.labels[name] for time in self.horizon for name in space.names}
        if space.codes is None:
            return StateSpace(labels)  # type: ignore[arg-type]
        steps = np.indices((space.size,) * self.time_count).reshape(self.time_count, -1)
        return StateSpace(labels, np.hstack([space.codes[step] for step in steps]))  # type: ignore[arg-type]

    def is_independent_of(self, names: Sequence[Name]) -> bool:
        return not set(names) & set(self.ancestors)

    @abstractmethod
    def to_block(self) -> Block:
        """Return the response with one row for each state."""

    @abstractmethod
    def sum_rows_by(self, weights: Array, names: Sequence[Name]) -> Array:
        """Return the weighted sum of the rows for each value of `names`."""

    @abstractmethod
    def compute_information(self, probabilities: Array, source: list[Name], conditioning: list[Name]) -> float:
        """Return I(outcome; source | conditioning) under `probabilities`. `conditioning` includes the target."""

    def compute_information_by_source(self, probabilities: Array, sources: Sequence[Name]) -> list[float]:
        """Return `compute_information` for each of `sources`, conditioned on the target alone."""
        return [self.compute_information(probabilities, [source], self.target) for source in sources]

    def marginalize_to(self, distribution: Distribution, source: list[Name]) -> tuple[Distribution, Response]:
        """Restrict `distribution` and this response to the source, the target and its ancestors, if possible."""
        return distribution, self

    def get_event_block(self) -> Block:
        """Return `to_block` without the negative entries of a rate, which leaves the jump rates."""
        block = self.to_block()
        if not self.is_rate:
            return block
        return replace_entries(block, np.maximum(block.data, 0)) if sparse.issparse(block) else np.maximum(block, 0)


class RowResponse(Response):
    """A response with one row for each state, used for listed states and for sparse responses."""

    def __init__(self, rows: Block, space: StateSpace, target: list[Name], horizon: Horizon, ancestors: list[Name]):
        super().__init__(space, target, horizon, ancestors)
        self._rows = sparse.csr_array(rows) if sparse.issparse(rows) else rows

    def to_block(self) -> Block:
        return self._rows

    def sum_rows_by(self, weights: Array, names: Sequence[Name]) -> Array:
        subspace, group = self.space.project_onto(names)
        memory.require_bytes(32 * subspace.size * self._rows.shape[1], "The table of source and target", _MEMORY_HINT)
        return to_dense(build_indicator(group, subspace.size, weights).T @ self._rows)

    def compute_information(self, probabilities: Array, source: list[Name], conditioning: list[Name]) -> float:
        subspace, group = self.space.project_onto(conditioning + source)
        joint = build_indicator(group, subspace.size, probabilities).T @ self.get_event_block()
        marginal = np.bincount(group, probabilities, subspace.size)
        return compute_grouped_information(joint, marginal, subspace.project_onto(conditioning)[1])


class _TensorResponse(Response):
    """A dense response on a product space, indexed [outcome, axes...]. Axes of non-ancestors have length 1."""

    def __init__(self, tensor: Array, space: StateSpace, target: list[Name], horizon: Horizon, ancestors: list[Name]):
        super().__init__(space, target, horizon, ancestors)
        self._tensor = tensor
        self._events = np.maximum(tensor, 0) if self.is_rate else tensor

    def to_block(self) -> Array:
        return np.broadcast_to(self._tensor, (len(self._tensor), *self.space.shape)).reshape(-1, self.space.size).T

    def _compute_joint(self, tensor: Array, weights: Array, names: Sequence[Name]) -> Array:
        space = self.space
        marginal = sum_to_axes(weights.reshape(space.shape), {space.axis[name] for name in (*names, *self.ancestors)})
        memory.require_bytes(48 * marginal.size * len(tensor), "The table of source and target", _MEMORY_HINT)
        return space.sum_tensor_onto(tensor * marginal, names)

    def sum_rows_by(self, weights: Array, names: Sequence[Name]) -> Array:
        return self._compute_joint(self._tensor, weights, names).T

    def compute_information(self, probabilities: Array, source: list[Name], conditioning: list[Name]) -> float:
        sources = self.space.get_subspace(source).size
        names = source + conditioning
        joint = self._compute_joint(self._events, probabilities, names).reshape(len(self._tensor), sources, -1)
        conditions = self.space.sum_onto(probabilities, names) if self.is_rate else joint.sum(axis=0)
        return float(compute_conditional_information(joint.swapaxes(0, 1), conditions.reshape(sources, 1, -1)))

    def compute_information_by_source(self, probabilities: Array, sources: Sequence[Name]) -> list[float]:
        space, outcomes = self.space, len(self._tensor)
        unrelated = space.get_other_names(self.target + self.ancestors)
        if space.size > _BISECTION_MIN_STATES and len(unrelated) > 3:
            return self._compute_by_bisection(probabilities, sources, unrelated)
        space.require_memory(outcomes + 2, "Transfer entropy")
        others = space.get_other_names(self.target)
        order = [space.axis[name] for name in self.target + others]
        lengths = tuple(len(space.labels[name]) for name in others)
        weights = probabilities.reshape(space.shape).transpose(order)
        joint = np.multiply(self._events.transpose(0, *(axis + 1 for axis in order)), weights, order="C")
        joint = compute_marginals(joint.reshape(outcomes * self.target_space.size, -1), lengths)
        joint = joint.T.reshape(sum(lengths), outcomes, -1)
        if self.is_rate:
            conditions = compute_marginals(weights.reshape(self.target_space.size, -1), lengths).T[:, None]
        else:
            conditions = joint.sum(axis=1, keepdims=True)
        values, sizes = np.empty(len(others)), np.array(lengths)
        for length in set(lengths):  # one call for all sources of the same size
            rows = (np.cumsum(sizes) - sizes)[sizes == length, None] + np.arange(length)
            values[sizes == length] = compute_conditional_information(joint[rows], conditions[rows])
        return [values[others.index(source)] for source in sources]

    def _compute_by_bisection(
        self, probabilities: Array, sources: Sequence[Name], unrelated: list[Name]
    ) -> list[float]:
        """Marginalize out each half of the non-ancestors in turn: a source needs only its joint with the ancestors."""
        values: dict[Name, float] = {}
        for half in (unrelated[: len(unrelated) // 2], unrelated[len(unrelated) // 2 :]):
            if batch := [name for name in sources if name not in values and (name in half or name not in unrelated)]:
                distribution, response = self.marginalize_to(Distribution(self.space, probabilities), half)
                information = response.compute_information_by_source(distribution.probabilities, batch)
                values.update(zip(batch, information, strict=True))
        return [values[source] for source in sources]

    def marginalize_to(self, distribution: Distribution, source: list[Name]) -> tuple[Distribution, Response]:
        names = [name for name in self.space.names if name in (*source, *self.target, *self.ancestors)]
        marginal = distribution.marginal(names)
        tensor = self._tensor.reshape(-1, *(self._tensor.shape[1 + self.space.axis[name]] for name in names))
        return marginal, _TensorResponse(tensor, marginal.space, self.target, self.horizon, self.ancestors)


def iter_responses(chain: Chain, target: list[Name], horizons: Sequence[Horizon]) -> Iterator[Response]:
    """Yield the response at each horizon. Propagation to a later horizon continues from the previous one."""
    chain.space.require_memory(6, "An effect")
    space, operator, rules = chain.space, chain.operator, chain.rules
    elapsed, block = 0.0, None
    for horizon in horizons:
        ancestors = _find_target_ancestors(chain, target, horizon)
        is_small = math.prod(len(space.labels[name]) for name in target) <= _DENSE_MAX_OUTCOMES
        use_tables = is_small or (len(target) == 1 and not operator.is_explicit)
        if horizon == 1 and use_tables and rules and not chain.continuous and not has_instantaneous_parents(rules):
            yield _TensorResponse(_multiply_target_tables(chain, target), space, target, horizon, ancestors)
            continue
        if horizon == RATE and len(target) == 1 and isinstance(operator, AsynchronousGenerator):
            yield _TensorResponse(
                operator.compute_rate_response(space.axis[target[0]]), space, target, horizon, ancestors
            )
            continue
        target_space, values = space.project_onto(target)
        indicators = build_indicator(values, target_space.size)
        if isinstance(horizon, tuple):
            rows = _compute_path_response(chain, values, indicators, horizon)
        elif isinstance(horizon, str):
            rows = _compute_rate_response(operator.rates, values, indicators)
        elif horizon == math.inf:
            rows = chain.long_run.pull_back(indicators)
        else:
            if block is None or horizon < elapsed:
                elapsed, block = 0, to_dense_checked(indicators) if is_small else indicators
            rows = block = operator.propagate_block(block, horizon - elapsed, forward=False)
            elapsed = horizon
        if space.codes is not None or (sparse.issparse(rows) and not is_small):
            response: Response = RowResponse(rows, space, target, horizon, ancestors)
        else:
            index = tuple(slice(None) if name in ancestors else slice(1) for name in space.names)
            tensor = to_dense_checked(rows).reshape(*space.shape, -1)[index]
            response = _TensorResponse(np.moveaxis(tensor, -1, 0).copy(), space, target, horizon, ancestors)
        if not isinstance(horizon, str) and operator.allow_krylov:
            response.has_absolute_error = KRYLOV_MIN_STEPS < operator.uniformization_rate * np.max(horizon) < math.inf
        yield response


def _find_target_ancestors(chain: Chain, target: list[Name], horizon: Horizon) -> list[Name]:
    space, rules = chain.space, chain.rules
    if horizon == math.inf and chain.long_run.unique_stationary:
        return []
    if rules is None:
        return space.names
    axes = [space.axis[name] for name in target]
    if isinstance(horizon, str):
        ancestor_axes = find_ancestor_axes(rules, axes, 1) | set(axes)
    else:
        times = [math.inf] if chain.continuous else horizon if isinstance(horizon, tuple) else [horizon]
        ancestor_axes = set().union(*(find_ancestor_axes(rules, axes, time) for time in times))
    return [space.names[axis] for axis in sorted(ancestor_axes)]


def _multiply_target_tables(chain: Chain, target: list[Name]) -> Array:
    """Return the one-step response, which is the product of the target's tables."""
    assert chain.rules is not None
    shape = chain.space.shape
    tensor = np.ones((1,) * (1 + len(shape)))
    for name in target:
        rule = chain.rules[chain.space.axis[name]]
        factor = align_axes(rule.table, [*(parent + 1 for parent in rule.parents), 0], (rule.size, *shape))
        tensor = tensor[:, None] * factor
        tensor = tensor.reshape(-1, *tensor.shape[2:])
    return tensor


def _compute_rate_response(rates: Sparse, values: Array, indicators: Sparse) -> Sparse:
    """Return Q @ `indicators`. The entry of the current value is minus the sum of the others, to avoid cancellation."""
    jump_rates = rates @ indicators
    jump_rates.data[jump_rates.indices == values[get_entry_rows(jump_rates)]] = 0
    return jump_rates - replace_entries(indicators, sum_rows(jump_rates))


def _compute_path_response(chain: Chain, values: Array, indicators: Sparse, times: tuple[float, ...]) -> Block:
    """Return the distribution of the target's path from each state, computed backward from the last time."""
    size, outcomes = indicators.shape
    memory.require_bytes(64 * outcomes ** len(times), f"The joint future at {len(times)} times", _MEMORY_HINT)
    block = indicators
    for later, earlier in pairwise(times[::-1]):
        block = sparse.csr_array(chain.operator.propagate_block(block, later - earlier, forward=False))
        columns = values[get_entry_rows(block)] * block.shape[1] + block.indices
        block = sparse.csr_array((block.data, columns, block.indptr), shape=(size, outcomes * block.shape[1]))
    return chain.operator.propagate_block(block, times[0], forward=False)
