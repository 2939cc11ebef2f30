"""The choice of the table that the commands `effects` and `report` show."""

from ..kinds import TemporalModel
from ..options.effects import EffectSelection
from .effects_table import EffectTable, compute_selected_effects


def compute_default_effects(model: TemporalModel, selection: EffectSelection) -> EffectTable:
    """Return the selected effects."""
    if getattr(model, "counts_molecules", False) and selection.method == "auto" and not selection.quantifiers:
        from .network_effects import compute_network_effects

        return compute_network_effects(model, selection)  # type: ignore[arg-type]
    return compute_selected_effects(model, selection)
