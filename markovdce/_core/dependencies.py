"""The dependency structure of a system."""

import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple


class DependencyStructure(NamedTuple):
    """The direct causes of each variable, and the groups of variables with dependent noise.

    A parent is (name, offset). The offset is −1 for the previous step or, in continuous time, the current state; −2 for
    one step earlier; and 0 for the same step.
    """

    parents: Mapping[str, Sequence[tuple[str, int]]]
    shared_noise: Sequence[Sequence[str]] = ()
    is_static: bool = False  # the system has no time, and every offset is 0
    constant_variables: Collection[str] = ()  # variables with one value, which cannot be confounders


def format_hidden_cause(names: Sequence[object]) -> str:
    """Return the name of the node that represents the shared noise of `names`."""
    return f"hidden cause of {', '.join(map(str, names))}"


def find_ancestors[Node: Hashable](
    parents: Mapping[Node, Iterable[Node]], names: Iterable[Node], max_depth: float = math.inf
) -> set[Node]:
    """Return `names` and their ancestors within `max_depth` edges. A node that is not a key has no parents."""
    ancestors = frontier = set(names)
    while frontier and max_depth > 0:
        frontier = set().union(*[parents.get(name, ()) for name in frontier]) - ancestors
        ancestors, max_depth = ancestors | frontier, max_depth - 1
    return ancestors
