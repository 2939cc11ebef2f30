"""A limit on the total work of a grid computation, whose cost shows only as its grids are refined."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_FACTORIZATION_WORK = 20
_remaining_operation_count = ContextVar[float | None]("remaining_operation_count", default=None)


class WorkBudgetError(Exception):
    """The budget is exhausted. It is no `md.Error`, so that no handler within the computation tries another scheme."""


@contextmanager
def limit_grid_work(operation_count: float) -> Iterator[None]:
    """Within this context, `charge_work` accepts a total of `operation_count`, in units of about 1 ns."""
    token = _remaining_operation_count.set(operation_count)
    try:
        yield
    finally:
        _remaining_operation_count.reset(token)


def charge_work(operation_count: float) -> None:
    """Count work that is about to start. Raise WorkBudgetError if it exceeds the rest of an active budget."""
    if (remaining := _remaining_operation_count.get()) is not None:
        if operation_count > remaining:
            raise WorkBudgetError
        _remaining_operation_count.set(remaining - operation_count)


def charge_factorization(cell_count: int, dimension: int, count: int = 1) -> None:
    """Count sparse LU factorizations on a grid. The work of each is the cube of the cell count of a cross-section."""
    charge_work(count * _FACTORIZATION_WORK * cell_count ** (3 - 3 / dimension))
