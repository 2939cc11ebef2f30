"""Checks of the available memory before large allocations."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from .errors import TooLarge

_UNCHECKED_BYTES = 64 * 2**20
_CGROUP_FILES = {  # by controller name, which is empty in cgroup v2
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def get_available_bytes() -> int:
    """Return the bytes that this process can still allocate, within its resource and container limits."""
    import psutil

    limits = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        address_space, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space != psutil.RLIM_INFINITY:
            limits.append(address_space - used.vms)
        limits += iter_cgroup_headroom(Path("/"), used.rss)
    return max(min(limits), 0)


def iter_cgroup_headroom(root: Path, resident_bytes: int) -> Iterator[int]:
    """Yield the unused bytes under each memory limit of this process's cgroup and of its ancestors.

    `root` is the root of the file system. The page cache is reclaimable, so it counts as unused.
    """
    for directory, limit_file, usage_file, prefix in _list_cgroups(root):
        with suppress(OSError, ValueError):  # without a limit, the file is absent or contains "max"
            limit, used_bytes = int((directory / limit_file).read_text()), resident_bytes
            with suppress(OSError, ValueError, KeyError):
                statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                page_cache = int(statistics[f"{prefix}active_file"]) + int(statistics[f"{prefix}inactive_file"])
                used_bytes = int((directory / usage_file).read_text()) - page_cache
            yield limit - used_bytes


def _list_cgroups(root: Path) -> list[tuple[Path, str, str, str]]:
    """Return the directory, the limit file, the usage file and the prefix in memory.stat of each enclosing cgroup."""
    paths = dict.fromkeys(_CGROUP_FILES, "/")  # a container mounts its cgroup as the root of the hierarchy
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            paths |= dict.fromkeys(paths.keys() & controllers.split(","), path)
    return [
        (root / "sys/fs/cgroup" / controller / str(ancestor).lstrip("/"), *_CGROUP_FILES[controller])
        for controller, path in paths.items()
        for ancestor in (Path(path), *Path(path).parents)
    ]


def can_allocate(byte_count: float) -> bool:
    """Return whether `byte_count` more bytes can be allocated."""
    return byte_count <= _UNCHECKED_BYTES or byte_count <= get_available_bytes()


def require_bytes(byte_count: float, task: str, hint: str = "Use a smaller model.") -> None:
    """Raise TooLarge unless `byte_count` bytes can be allocated. `task` is the subject of the message."""
    if not can_allocate(byte_count):
        raise TooLarge(
            f"{task} would need about {_format_gigabytes(byte_count)} of memory, "
            f"and {_format_gigabytes(get_available_bytes())} is available. {hint}"
        )


def format_count(number: int) -> str:
    """Format an integer for a message. It may exceed the range of a float."""
    return f"{number:,}" if number < 10**15 else f"{Decimal(number):.3g}"


def _format_gigabytes(byte_count: float) -> str:
    gigabytes = int(byte_count) // 10**9
    return f"{format_count(gigabytes)} GB" if gigabytes >= 100 else f"{byte_count / 1e9:.3g} GB"
