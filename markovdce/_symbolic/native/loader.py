"""Compilation of LLVM IR to machine code, which is cached in memory and on disk.

LLVM compiles the step of a small model in tens of milliseconds. numba takes seconds for the same step, and cannot
cache generated source.
"""

import ctypes
import hashlib
import os
import tempfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

_MAX_FILE_COUNT = 1024
_MAX_OPTIMIZED_LINE_COUNT = 30_000  # the time of register allocation grows faster than the size of a function
_PYTHON_FUNCTIONS = ("PyObject_CallFunction", "PyFloat_AsDouble", "Py_DecRef")
_DIGEST_SIZE = 32


class NativeFunction(NamedTuple):
    address: int
    engine: object  # owns the memory at `address`


@lru_cache(maxsize=128)
def load_function(source: str) -> NativeFunction:
    """Return the function `run` of the LLVM module `source`, compiled for this processor."""
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name in _PYTHON_FUNCTIONS:
        llvm.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
    triple, processor, features = llvm.get_process_triple(), llvm.get_host_cpu_name(), ""
    with suppress(RuntimeError):  # LLVM cannot list the features on every platform
        features = llvm.get_host_cpu_features().flatten()
    level = 2 if source.count("\n") <= _MAX_OPTIMIZED_LINE_COUNT else 0
    machine = llvm.Target.from_triple(triple).create_target_machine(processor, features, level, jit=True)
    key = hashlib.sha256(f"{llvm.llvm_version_info} {triple} {processor} {features} {source}".encode()).hexdigest()
    context = llvm.create_context()
    if (code := _read_cached_code(key)) is None:
        with llvm.parse_assembly(source, context) as module:
            module.triple, module.data_layout = triple, str(machine.target_data)
            module.verify()
            code = machine.emit_object(module)
        _write_cached_code(key, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return NativeFunction(engine.get_function_address("run"), engine)


def _get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "markovdce" / "kernels"


def _read_cached_code(key: str) -> bytes | None:
    """Return the object code of `key`, or None if its file is missing or corrupt."""
    with suppress(OSError, RuntimeError):
        content = (_get_cache_directory() / key).read_bytes()
        digest, code = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
        if hashlib.sha256(key.encode() + code).digest() == digest:
            return code
    return None


def _write_cached_code(key: str, code: bytes) -> None:
    """Store `code` if the cache is writable. A full cache loses its older half."""
    with suppress(OSError, RuntimeError):
        directory = _get_cache_directory()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if len(names := os.listdir(directory)) >= _MAX_FILE_COUNT:
            for path in sorted((directory / name for name in names), key=os.path.getmtime)[: len(names) // 2]:
                path.unlink()
        with tempfile.NamedTemporaryFile(dir=directory, delete=False) as file:
            file.write(hashlib.sha256(key.encode() + code).digest() + code)
        os.replace(file.name, directory / key)
