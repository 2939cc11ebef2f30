"""The times at which a sampled query observes or sets its variables."""

import math
from collections.abc import Iterable
from typing import Any

from ..base import Unsupported

type TimedNode = tuple[str, Any]  # a variable and a time; the long run has the time inf


def assign_times(nodes: Iterable[Any]) -> dict[Any, TimedNode]:
    """Return the variable and time of each of `nodes`, which is (name, time), or a name for the long run."""
    return {node: node if isinstance(node, tuple) else (node, math.inf) for node in nodes}


def list_times(nodes: Iterable[TimedNode]) -> list[Any]:
    """Return the distinct times in increasing order. Raise Unsupported if they mix finite times and the long run."""
    times = sorted({time for _, time in nodes})
    if times[-1] == math.inf and len(times) > 1:
        raise Unsupported("it does not combine the long run with interventions or evidence at single times")
    return times
