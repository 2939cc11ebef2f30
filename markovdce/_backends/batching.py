"""Batches of average causal effects that share one computation."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from .._quantifiers.base import Quantifier
from .._quantifiers.definitions import AverageCausalEffect
from .base import ValueAndError


def iter_batched_effects(
    quantifiers: Sequence[Quantifier], compute: Callable[[list[Any]], list[ValueAndError]]
) -> Iterator[ValueAndError]:
    """Yield each effect. `compute` gets average causal effects that differ only in their targets, or one quantifier."""

    def get_key(item: Quantifier) -> Hashable:
        if isinstance(item, AverageCausalEffect):
            return *item.source, item.horizon, id(item.initial), id(item.values)
        return id(item)

    batches: dict[Hashable, list[Quantifier]] = {}
    for item in quantifiers:
        batches.setdefault(get_key(item), []).append(item)
    results: dict[int, ValueAndError] = {}
    for item in quantifiers:
        if id(item) not in results:
            with np.errstate(all="ignore"):
                results.update(zip(map(id, batch := batches[get_key(item)]), compute(batch), strict=True))
        yield results[id(item)]
