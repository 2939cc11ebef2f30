"""Progress bars on standard error for long computations."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

DELAY_SECONDS = 2.0  # seconds before a bar appears
_is_enabled = ContextVar("shown", default=False)


@contextmanager
def show_progress() -> Iterator[None]:
    """Show progress bars on standard error for the computations inside a ``with`` block.

    A bar appears only after its computation has run for two seconds.

    Returns
    -------
    context manager

    Examples
    --------
    >>> import markovdce as md
    >>> with md.show_progress():
    ...     stationary = md.MarkovChain([[0.9, 0.1], [0.3, 0.7]]).stationary()
    """
    token = _is_enabled.set(True)
    try:
        yield
    finally:
        _is_enabled.reset(token)


@contextmanager
def open_progress_bar(task: str, total: int | None = None) -> Iterator[Callable[[], object]]:
    """Yield a function to call after each step of `task`."""
    if not _is_enabled.get():
        yield lambda: None
        return
    deadline, step_count, bar, lock = time.monotonic() + DELAY_SECONDS, 0, None, threading.Lock()

    def update_progress() -> None:
        nonlocal step_count, bar
        step_count += 1
        if bar is not None:
            bar.update()
        elif time.monotonic() >= deadline and lock.acquire(blocking=False):  # only one thread opens the bar
            from tqdm import tqdm  # most commands end before they need it

            row = None if sys.stderr.isatty() else 0  # a log file has no cursor to move
            bar = tqdm(
                desc=task, total=total, initial=step_count, unit=" steps", mininterval=0.5, leave=False, position=row
            )

    try:
        yield update_progress
    finally:
        if bar is not None:
            bar.close()


def track_progress[T](steps: Iterable[T], task: str, total: int) -> Iterator[T]:
    """Yield the items of `steps`, advancing a progress bar after each."""
    with open_progress_bar(task, total) as update_progress:
        for step in steps:
            yield step
            update_progress()
