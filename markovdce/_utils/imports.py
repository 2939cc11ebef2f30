"""Deferred imports, which keep numba and SciPy out of computations that do not need them."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def defer_import(package: str | None, module_name: str, function_name: str) -> Callable[..., Any]:
    """Return a function that is imported at its first call. `module_name` is relative to `package`."""
    return lambda *arguments: getattr(import_module(module_name, package), function_name)(*arguments)
