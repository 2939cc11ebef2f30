"""The chain of a truncated master equation, independent of its reaction network."""

from copy import replace
from numbers import Real

from ..._core.initial import InitialCondition
from ..distribution import Distribution
from .chain import ApproximateChain


class TruncatedChain(ApproximateChain):
    """A continuous-time chain on molecule counts. Transitions that leave the truncated state space are omitted.

    Attributes
    ----------
    start : Distribution
        The initial distribution of the network.
    leak : float
        The probability of leaving the truncation from `start`.
    error : float
        The same as `leak`, because the truncation is the only approximation.
    """

    method = "master equation"
    start: Distribution

    def get_derived_type(self) -> type[ApproximateChain]:
        return TruncatedChain

    def parse_initial(self, start: object, /) -> InitialCondition:
        """Complete a partial state if only one state matches it, as where species are conserved or derived."""
        initial = super().parse_initial(start)
        labels = {name: x for name, x in initial.values.items() if isinstance(x, Real)}
        if labels and initial.joint is None and (match := self.space.match_states(labels)).sum() == 1:
            return replace(initial, values={**self.space.get_state_labels(int(match.argmax())), **initial.values})
        return initial
