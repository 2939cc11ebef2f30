"""The method "auto" on a network that counts molecules: the master equation, sampling, then the rate equations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from .._discretize.master_equation.propensities import TimeDependenceError
from .._discretize.master_equation.state_enumeration import limit_state_count
from .._quantifiers.options import RATE_EQUATION_METHOD, SAMPLING_METHOD, Options
from .._utils.errors import NotConverged, TooLarge, Undefined, emit_note
from .base import Unsupported

MAX_WORK = 2.5e10  # nanoseconds of a typical processor, for one call of the Gillespie backend at the default tolerance
WORK_FRACTION = ContextVar("work_fraction", default=1.0)  # of that limit


@contextmanager
def limit_work(fraction: float) -> Iterator[None]:
    """Within this context, limit each call of an approximate method to `fraction` of MAX_WORK."""
    with WORK_FRACTION.set(fraction):
        yield


def run_network_methods[T](options: Options, compute: Callable[[Options], T]) -> T:
    """Return `compute(options)` for the first method that succeeds. The last is the master equation at any size."""
    try:
        with limit_state_count():
            return compute(replace(options, method="exact"))
    except (TooLarge, NotConverged, TimeDependenceError) as error:
        exact_error = error.with_traceback(None)  # the traceback would keep the arrays alive
    try:
        return run_approximate_methods(options, compute)
    except NotConverged as error:
        reason = str(error)
    if isinstance(exact_error, TooLarge):
        try:
            return compute(replace(options, method="exact"))
        except (TooLarge, NotConverged) as error:
            exact_error = error.with_traceback(None)
    exact_error.args = (f"{exact_error} Sampling is no alternative. {reason}",)
    raise exact_error


def run_approximate_methods[T](options: Options, compute: Callable[[Options], T]) -> T:
    """Return `compute(options)` by sampling, or else from the rate equations. Raise NotConverged if both fail."""
    try:
        return compute(replace(options, method=SAMPLING_METHOD))
    except (TooLarge, NotConverged, Unsupported) as error:
        message = str(error)
    try:
        result = compute(replace(options, method=RATE_EQUATION_METHOD))
    except Undefined:
        raise NotConverged(message) from None
    except NotConverged as error:
        raise NotConverged(
            f"{message} The rate equations are no alternative: {str(error).rstrip('.')}. With method='trajectory' "
            "they apply anyway, without molecular noise."
        ) from None
    emit_note(
        "The master equation and Gillespie sampling are too costly, so these are means of the rate equations. The "
        "error includes their distance from the stochastic means."
    )
    return result
