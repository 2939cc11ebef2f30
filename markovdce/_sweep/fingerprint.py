"""A digest of the contents of a system and of its options, which is the same in every process."""

import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Set
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from scipy import sparse

_LIBRARY_DIRECTORIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[1]))


def compute_fingerprint(value: object) -> str | None:
    """Return a digest of `value` and of the version of markovdce, or None if a part of `value` cannot be inspected.

    A user's function is identified by its code and by the values that it references, and a library's by its name.
    """
    try:
        return "sha256:" + _Hasher().compute_digest((_get_version(), value)).hex()[:16]
    except Exception:  # the pickle protocol runs the code of arbitrary classes
        return None


@cache
def _get_version() -> str:
    try:
        return version("markovdce")
    except PackageNotFoundError:
        return ""


class _Hasher:
    def __init__(self) -> None:
        self._digests: dict[int, tuple[object, bytes]] = {}  # the reference keeps the id from being reused

    def compute_digest(self, value: object) -> bytes:
        if value is None or isinstance(value, int | float | complex | str | bytes | range | np.generic | np.dtype):
            return repr(value).encode() + b"\0"
        if id(value) not in self._digests:
            self._digests[id(value)] = value, b"cycle"
            digest = hashlib.sha256(type(value).__qualname__.encode())
            if isinstance(value, np.ndarray) and not value.dtype.hasobject:
                digest.update(repr((value.dtype, value.shape)).encode() + value.tobytes())
            elif isinstance(value, Set):
                digest.update(b"".join(sorted(map(self.compute_digest, value))))
            else:
                digest.update(b"".join(map(self.compute_digest, _list_parts(value))))
            self._digests[id(value)] = value, digest.digest()
        return self._digests[id(value)][1]


def _list_parts(value: Any) -> list[object]:
    """Return the values that determine the behavior of `value`."""
    if isinstance(value, list | tuple | Mapping):
        return list(value.items() if isinstance(value, Mapping) else value)
    if sparse.issparse(value):
        matrix = value.tocsr()
        return [matrix.shape, matrix.indptr, matrix.indices, matrix.data]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, FunctionType):
        parts = [[cell.cell_contents for cell in value.__closure__ or ()], value.__defaults__, value.__kwdefaults__]
        if _is_library(value.__module__):
            return [value.__module__, value.__qualname__, *parts]
        return [value.__code__, *parts, _list_references(value.__globals__, set(_iter_names(value.__code__)))]
    if isinstance(value, type) and not _is_library(value.__module__):
        attributes = {name: member for name, member in vars(value).items() if not name.startswith("__")}
        return [value.__bases__, attributes, vars(value).get("__call__")]
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, type | ModuleType | BuiltinFunctionType | np.ufunc):
        return [getattr(value, "__module__", None), value.__name__]
    if isinstance(value, np.random.RandomState):  # each SciPy distribution references NumPy's global one
        return []
    reduced = value.__reduce_ex__(4)
    return [reduced] if isinstance(reduced, str) else [list(p) if isinstance(p, Iterator) else p for p in reduced]


def _iter_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code` and in its nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)


def _list_references(namespace: Mapping[str, object], names: set[str]) -> list[object]:
    """Return the values of `names` in `namespace`, and in the user's modules among those values."""
    return [
        _list_references(vars(value), names - {name})
        if isinstance(value := namespace[name], ModuleType) and not _is_library(value.__name__)
        else value
        for name in sorted(names & namespace.keys())
    ]


def _is_library(module_name: str) -> bool:
    if module_name in sys.builtin_module_names:
        return True
    path = getattr(sys.modules.get(module_name), "__file__", None) or ""
    return module_name != "__main__" and path.startswith(_LIBRARY_DIRECTORIES)
