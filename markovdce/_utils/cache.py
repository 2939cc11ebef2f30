"""Caches of derived values: as an attribute of their owner, or for a model until it is garbage collected."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any

_caches: weakref.WeakKeyDictionary[Any, dict[int | None, dict[Hashable, Any]]] = weakref.WeakKeyDictionary()


class Cache(dict[Hashable, Any]):
    """Results by key, without a limit on their number."""

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result for `key`, calling `compute` if there is none."""
        if key not in self:
            self[key] = compute()
        return self[key]


def get_or_compute[T](model: object, key: Hashable, build: Callable[[], T], max_size: int | None = None) -> T:
    """Return the value cached for `model` under `key`, calling `build` if there is none.

    The value must not reference `model`, or the model is never collected. Calls with the same `max_size` share one
    least-recently-used cache of that size.
    """
    cache = _caches.setdefault(model, {}).setdefault(max_size, {})
    cache[key] = cache.pop(key) if key in cache else build()
    if max_size is not None and len(cache) > max_size:
        del cache[next(iter(cache))]
    return cache[key]


def clear_cache(model: object) -> None:
    """Release all values that are cached for `model`."""
    _caches.pop(model, None)
