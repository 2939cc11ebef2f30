"""Parallel execution of independent tasks with joblib, on several cores or on a cluster."""

import signal
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import batched
from numbers import Integral
from typing import Any

from .errors import InputError

_TASKS_PER_WORKER = 8  # in one batch; the caller sees no result before its batch is complete


def validate_n_jobs(n_jobs: object) -> None:
    if not isinstance(n_jobs, Integral) or not n_jobs:
        raise InputError(f"`n_jobs` must be a number of workers, or -1 for all cores, got {n_jobs!r}.")


def run_on_threads[T](function: Callable[..., T], tasks: Iterable[tuple[Any, ...]], n_jobs: int) -> list[T]:
    """Return `function(*task)` for each task. The workers are threads, unless joblib has a configured backend."""
    if n_jobs == 1:
        return [function(*task) for task in tasks]
    from joblib import Parallel, delayed

    return list(Parallel(n_jobs, prefer="threads")(delayed(function)(*task) for task in tasks))


def run_with_shared_memory[T](function: Callable[[T], None], items: Iterable[T], n_jobs: int) -> None:
    """Call `function` on each of `items` for its side effects. The workers are always threads."""
    if n_jobs == 1:
        for item in items:
            function(item)
    else:
        from joblib import Parallel, delayed

        Parallel(n_jobs, require="sharedmem")(delayed(function)(item) for item in items)


def run_tasks[T](
    function: Callable[..., T], tasks: Iterable[tuple[Any, ...]], n_jobs: int, *, ordered: bool = True
) -> Iterator[T]:
    """Yield `function(*task)` for each task, using `n_jobs` workers (−1 for all cores) of joblib's active backend."""
    validate_n_jobs(n_jobs)
    if n_jobs == 1 and "joblib" not in sys.modules:  # then no cluster can have been configured
        return (function(*task) for task in tasks)
    from joblib import Parallel, delayed
    from joblib.parallel import get_active_backend

    if not get_active_backend()[0].supports_return_generator:
        return _run_in_batches(function, tasks, n_jobs)
    parallel = Parallel(n_jobs, return_as="generator" if ordered else "generator_unordered")
    with _ignore_sigint():
        return _iter_and_close(parallel(delayed(function)(*task) for task in tasks))


def _run_in_batches[T](function: Callable[..., T], tasks: Iterable[tuple[Any, ...]], n_jobs: int) -> Iterator[T]:
    """Yield the results on a backend that returns only lists, such as "multiprocessing"."""
    from joblib import Parallel, delayed, effective_n_jobs, wrap_non_picklable_objects

    with Parallel(n_jobs) as parallel:
        for batch in batched(tasks, _TASKS_PER_WORKER * effective_n_jobs(n_jobs), strict=False):
            # That backend uses the standard pickle module, which rejects lambdas and local functions.
            yield from parallel(delayed(wrap_non_picklable_objects(partial(function, *task)))() for task in batch)


def _iter_and_close[T](results: Generator[T]) -> Iterator[T]:
    """Yield `results`, suppressing joblib's warning about results left unread after Ctrl-C or an exception."""
    try:
        for result in results:  # noqa: UP028 (`yield from` would close them first)
            yield result
    finally:
        with warnings.catch_warnings(action="ignore"):
            results.close()


@contextmanager
def _ignore_sigint() -> Iterator[None]:
    """Make workers started in this context ignore SIGINT, so they print no traceback. The parent stops them."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
