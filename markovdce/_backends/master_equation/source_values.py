"""The two interventions of an average causal effect on a network that counts molecules."""

from typing import NamedTuple

import numpy as np

from ..._models.reactions import ReactionNetwork
from ..._models.reactions.jump_process import JumpProcess, create_derived_variable_error
from ..._quantifiers.definitions import AverageCausalEffect
from ..._symbolic.expressions import substitute_symbols
from ..._utils.arrays import Array
from ..._utils.errors import InputError, emit_note, format_names
from ..base import Unsupported
from .initial_distribution import parse_compared_values

DERIVATIVE_REASON = "a count has no derivative. Give a pair of `values`, or use method='trajectory'"


class SourceIntervention(NamedTuple):
    """Initial `counts` of species or, if `is_increment`, numbers of molecules that are added to them."""

    counts: dict[str, float]
    is_increment: bool = False

    def apply_to(self, process: JumpProcess, states: Array) -> Array:
        """Change `states`, whose first axis has the species of `process`, and return it."""
        for name in self.counts.keys() & process.species:
            row = process.species.index(name)
            states[row] = self.counts[name] + self.is_increment * states[row]
        return states


def list_source_interventions(
    network: ReactionNetwork, process: JumpProcess, quantifier: AverageCausalEffect
) -> list[SourceIntervention]:
    """Return both interventions, without the sources that `do` fixes. Without `values`, they differ by one molecule."""
    if quantifier.is_derivative:
        raise Unsupported(DERIVATIVE_REASON)
    source = [str(name) for name in quantifier.source if name not in network.get_fixed_values()]
    if derived := [name for name in source if name not in process.species]:
        raise create_derived_variable_error(derived[0])
    if quantifier.values is not None or not source:
        counts = parse_compared_values(list(source), quantifier.values or [{}, {}])[0]
        return [SourceIntervention(dict(zip(source, row, strict=True))) for row in counts.tolist()]
    if len(source) > 1:
        raise InputError(f"The source {format_names(source)} has several species. Give a pair of `values`.")
    if is_increment := not _is_binary(process, source[0]):
        emit_note("Without `values`, the average causal effect of a count is that of one additional molecule.")
    return [SourceIntervention({source[0]: count}, is_increment) for count in (0, 1)]


def _is_binary(process: JumpProcess, name: str) -> bool:
    """Return whether `name` changes between 0 and 1 only, because of a conservation law or of the rate laws."""
    from scipy.optimize import linprog

    column = process.species.index(name)
    changes, starts = process.changes[:, column], list(map(process.get_start_value, process.species))
    if not all(isinstance(value, float) for value in starts) or not changes.any():
        return False
    counts = np.multiply(starts, [process.units[x] for x in process.species])
    inflows = substitute_symbols([process.rates[k] for k in np.flatnonzero(changes > 0)], {name: 1})
    if counts[column] <= 1 and changes.max() == 1 and all(rate.is_constant(0) for rate in inflows):
        return True
    result = linprog(-changes, -process.changes.T, counts)
    return bool(result.success and counts[column] - result.fun < 1.5)
