"""JIT compilation with numba. Importing numba takes half a second, so small computations avoid it."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pickle import UnpicklingError
from typing import Any

_JIT_MIN_ITERATIONS = 200_000  # loop iterations that take Python about as long as loading numba


@cache
def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` to machine code that releases the GIL."""
    import numba
    from numba.core.caching import FunctionCache

    class RecoveringCache(FunctionCache):
        """numba's disk cache, in which a corrupt or unwritable file is a cache miss."""

        def load_overload(self, sig: object, target_context: object) -> object:
            try:
                return super().load_overload(sig, target_context)
            except Exception:  # unpickling a truncated file can raise any exception
                with suppress(OSError):
                    self.flush()
                return None

        def save_overload(self, sig: object, data: object) -> None:
            with suppress(OSError, EOFError, UnpicklingError):
                super().save_overload(sig, data)

    kernel: Any = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # there is no writable directory for the cache
        kernel._cache = RecoveringCache(function)  # `cache=True` sets this attribute, and accepts no other class
    return kernel


def select_kernel(function: Callable[..., Any], iterations: float) -> Callable[..., Any]:
    """Return `function`, compiled if `iterations` is large enough to amortize the import of numba."""
    return compile_kernel(function) if iterations > _JIT_MIN_ITERATIONS else function
