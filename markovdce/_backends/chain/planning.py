"""The division of a batch of quantifiers among reduced chains, and its cost."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby

from ..._chain import MarkovChain
from ..._chain.reduction.problem import ReducedProblem
from ..._chain.reduction.reducer import Reducer, Scope
from ..._core.horizon import get_final_time
from ..._core.state_space import Name
from ..._quantifiers import definitions
from ..._quantifiers.base import Quantifier

_OVERHEAD_STATES = 2**11  # building one more chain takes as long as this many more states
_MAX_STATES = 2**34  # no division helps unless its parts together are smaller
_GROUP_KEYS: tuple[Callable[[Quantifier], Hashable], ...] = (
    lambda item: tuple(item.target),
    lambda item: (*item.source, None, *item.target),
)


def get_scope(reducer: Reducer, quantifiers: Sequence[Quantifier]) -> Scope:
    """Return the part of the trajectories that `quantifiers` depend on."""
    observed, initial_only, sources = set[Name](), set[Name](), set[tuple[Name, ...]]()
    duration, leaves_support = 0.0, False
    for item in quantifiers:
        history, sets_values = getattr(item, "history", 1), isinstance(item, definitions.AverageCausalEffect)
        observed.update(item.variables if history > 1 else item.target)
        initial_only.update(item.variables)
        if item.requires_all_variables and not (type(item) is definitions.CausationEntropy and reducer.is_product):
            observed.update(reducer.chain.space.names)
        if sets_values or (item.intervenes_on_source and not reducer.is_product):
            sources.add(tuple(item.source))
        duration = max(duration, 0 if item.is_rate else get_final_time(item.horizon) + history - 1)
        leaves_support |= sets_values or isinstance(item, definitions.WindowedFlow)
    is_windowed = any(isinstance(item, definitions.WindowedFlow) for item in quantifiers)
    free = frozenset(observed if is_windowed else ())
    return Scope(frozenset(observed), duration, frozenset(initial_only), frozenset(sources), free, leaves_support)


def find_zero_effects(chain: MarkovChain, quantifiers: Sequence[Quantifier]) -> list[bool]:
    """Return whether the graph alone proves that each effect is 0.

    That holds if `do` fixes the source or the target, or if the source starts independently and is no ancestor.
    """
    reducer, fixed = chain.get_reducer(quantifiers[0].initial), chain.get_fixed_values().keys()
    independent = reducer.initial.marginals.keys() if reducer.start and not reducer.has_offsets else {}.keys()
    if not (fixed or independent):
        return [False] * len(quantifiers)
    ancestors: dict[tuple[object, ...], set[str]] = {}

    def is_zero(item: Quantifier) -> bool:
        if isinstance(item, definitions.WindowedFlow) or not (item.is_information or _is_binary_mean(chain, item)):
            return False
        if fixed >= set(item.source) or fixed >= set(item.target):
            return True
        if not independent >= set(item.source) or getattr(item, "history", 1) > 1:
            return False
        if (key := (type(item), item.horizon, *item.target)) not in ancestors:
            scope = get_scope(reducer, [item])
            ancestors[key] = reducer.find_ancestors(item.target, reducer.get_depth(scope), scope.leaves_support)
        return ancestors[key].isdisjoint(item.source)

    return list(map(is_zero, quantifiers))


def _is_binary_mean(chain: MarkovChain, item: Quantifier) -> bool:
    """Return whether `item` is a valid average causal effect with the default values, and its value is a scalar."""
    if getattr(item, "values", None) is not None or len(item.variables) > 2 or isinstance(item.horizon, tuple):
        return False
    return len(chain.space.labels[item.source[0]]) == 2 and chain.space.is_numeric(item.target[0])


def divide_batch(
    chain: MarkovChain, quantifiers: Sequence[Quantifier], key_index: int = 0
) -> Iterator[tuple[Sequence[Quantifier], ReducedProblem]]:
    """Yield consecutive parts of `quantifiers`, split by target or by pair if their chains are smaller together."""
    reducer = chain.get_reducer(quantifiers[0].initial)
    scope = get_scope(reducer, quantifiers)
    is_prediction = isinstance(quantifiers[0], definitions.TargetMean)
    limit = min(reducer.count_states(scope), _MAX_STATES)
    for index in range(key_index, len(_GROUP_KEYS)):
        parts, total = [], 0
        for _, group in groupby(quantifiers, _GROUP_KEYS[index]):
            parts.append(list(group))
            if (total := total + reducer.count_states(get_scope(reducer, parts[-1])) + _OVERHEAD_STATES) >= limit:
                break
        else:
            if reducer.get_problem(scope).estimate_size(is_prediction).state_count <= total:
                break  # few states are reachable
            for part in parts:
                yield from divide_batch(chain, part, index + 1)
            return
    yield quantifiers, reducer.get_problem(scope)


def estimate_part_cost(quantifiers: Sequence[Quantifier], problem: ReducedProblem) -> tuple[float, float]:
    """Return the multiplications and the bytes for one part from `divide_batch`."""
    space, targets = problem.chain.space, {tuple(item.target) for item in quantifiers}
    is_prediction = isinstance(quantifiers[0], definitions.TargetMean)
    outcome_count = sum(min(math.prod(len(space.labels[name]) for name in target), 2**20) for target in targets)
    operation_count, byte_count = problem.estimate_cost(1 if is_prediction else outcome_count, is_prediction)
    # A history multiplies the states by the values of the variables at each earlier step.
    path_count = max(
        math.prod(len(space.labels[name]) for name in item.variables) ** min(getattr(item, "history", 1) - 1, 64)
        for item in quantifiers
    )
    factor = min(path_count, 1e8)
    return operation_count * factor + 1000 * _OVERHEAD_STATES, byte_count * factor
