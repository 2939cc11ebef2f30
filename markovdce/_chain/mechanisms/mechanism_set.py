"""The validated mechanisms of a chain."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..._core.state_space import Name
from ..._utils.arguments import validate_mapping
from ..._utils.arrays import Array
from ..._utils.errors import InputError
from ..._utils.validation import validate_positive
from .ancestral_submodel import get_parent_graph
from .logical_rule import LogicalRule
from .tables import Definitions, get_table


@dataclass(frozen=True, eq=False, repr=False)
class MechanismSet(Mapping[str, tuple[tuple[Name, ...], Array]]):
    """A read-only mapping from each variable to (parents, table). A lookup converts a logical rule to its table.

    `definitions` has the same pairs without that conversion. `rates` has the update rate of every variable of an
    asynchronous chain, and is None for a synchronous chain.
    """

    definitions: Definitions
    rates: Mapping[str, float] | None = None

    def __getitem__(self, name: str) -> tuple[tuple[Name, ...], Array]:
        parents, definition = self.definitions[name]
        return parents, get_table(definition)

    def __contains__(self, name: object) -> bool:
        return name in self.definitions

    def __iter__(self) -> Iterator[str]:
        return iter(self.definitions)

    def __len__(self) -> int:
        return len(self.definitions)

    def __repr__(self) -> str:
        return f"<mechanisms with the parents { {name: pair[0] for name, pair in self.definitions.items()} }>"

    @property
    def is_logical(self) -> bool:
        """Whether every mechanism is a `LogicalRule`."""
        return all(isinstance(definition, LogicalRule) for _, definition in self.definitions.values())

    def get_parent_graph(self) -> dict[str, list[str]]:
        return get_parent_graph(self.definitions)


def validate_rates(rates: object, names: list[str], is_asynchronous: bool) -> dict[str, float] | None:
    """Return the update rate of each of `names`, or None for synchronous updates. The default rate is 1."""
    if not is_asynchronous:
        if rates is not None:
            raise InputError("`rates` requires update='asynchronous'. Add that option, or omit `rates`.")
        return None
    given = validate_mapping(rates, "rates", dict.fromkeys(names))
    return dict.fromkeys(names, 1.0) | {name: validate_positive(given[name], f"rates[{name!r}]") for name in given}
