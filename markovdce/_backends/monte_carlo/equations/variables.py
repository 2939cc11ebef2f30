"""The variables that an information quantifier needs, for a rate and for a finite horizon alike."""

from collections.abc import Collection, Sequence

from ...._discretize.model_reduction import find_model_ancestors
from ...._quantifiers.base import Quantifier
from ...._quantifiers.definitions import TransferEntropy
from ...grid.preconditions import GridModel, select_dynamic_variables


def find_required_variables(model: GridModel, quantifiers: Sequence[Quantifier]) -> set[str]:
    """Return the dynamic variables that one ensemble needs for all `quantifiers`."""
    if any(quantifier.requires_all_variables for quantifier in quantifiers):
        return set(model.dynamic_variables)
    used = {name for quantifier in quantifiers for name in quantifier.variables}
    return find_model_ancestors([model], select_dynamic_variables(model, used))


def select_roles(
    model: GridModel, quantifier: Quantifier, constants: Collection[str]
) -> tuple[list[str], list[str], list[str]]:
    """Return the source without `constants`, the target, and the conditioning variables. All are dynamic."""
    source = [name for name in select_dynamic_variables(model, quantifier.source) if name not in constants]
    target = select_dynamic_variables(model, quantifier.target)
    if isinstance(quantifier, TransferEntropy):
        return source, target, list(dict.fromkeys([*target, *select_dynamic_variables(model, quantifier.given)]))
    return source, target, [name for name in model.dynamic_variables if name not in source]
