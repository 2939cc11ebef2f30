"""The interface between the dispatch and a backend."""

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

from .._quantifiers.base import Quantifier
from .._quantifiers.options import Options
from .._utils.errors import Undefined, emit_note, format_names

type ValueAndError = tuple[Any, float]  # in `Quantifier.unit`, with information in nats
type FunctionTable = MutableMapping[type[Quantifier], Callable[..., Any]]


class Unsupported(Undefined):
    """No backend that `method` allows can compute the quantifier on this system."""


class Cost(NamedTuple):
    """The order of magnitude of the resources that one effect needs."""

    operation_count: float
    byte_count: float


class Backend[S](Protocol):
    """A method of computing effects on systems of type `S`. Subclasses inherit `compute_effects`."""

    name: ClassVar[str]
    system_types: ClassVar[tuple[type, ...]]
    functions: ClassVar[FunctionTable]  # looked up by exact type, so a quantifier never inherits another's function

    def estimate_cost(self, system: S, quantifier: Quantifier) -> Cost:
        """Return the operation count and memory, or raise Unsupported with the reason. Allocate nothing large."""

    def compute_effects(
        self, system: S, quantifiers: Sequence[Quantifier], options: Options
    ) -> Iterator[ValueAndError]:
        """Yield the value and error of each quantifier, in order. Unsupported passes one to the next backend."""
        for quantifier in quantifiers:
            yield self.functions[type(quantifier)](system, quantifier, options)


def warn_infinite_effect(quantifier: Quantifier, reason: str) -> None:
    source, target = format_names(quantifier.source), format_names(quantifier.target)
    emit_note(f"The effect of {source} on {target} is infinite, because {reason}")
