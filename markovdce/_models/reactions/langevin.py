"""The noise of the chemical Langevin equation."""

import numpy as np

from ..._symbolic.expressions import Expression, apply_operation, make_symbol, substitute_symbols
from .kinetics import Kinetics


def build_langevin_noise(network: Kinetics) -> dict[str, dict[str, Expression]]:
    """Return the noise amplitudes of each reacting species, by reaction."""
    diffusion: dict[str, dict[str, Expression]] = {}
    conserved = _find_conserved_species(network)
    for name, reaction in network.directed_reactions.items():
        network.validate_irreversible(name, reaction)
        variance = rate = network.build_rate(reaction)
        for species in reaction.changes:
            if species in conserved and not substitute_symbols([rate], {species: 0})[0].is_constant(0):
                variance *= apply_operation("min", make_symbol(species) * network.get_unit_amount(species), 1)
        amplitude = apply_operation("sqrt", apply_operation("max", variance, 0))
        for species, change in reaction.changes.items():
            if network.is_reacting(species):
                diffusion.setdefault(species, {})[name] = change * amplitude / network.get_unit_amount(species)
    return diffusion


def _find_conserved_species(network: Kinetics) -> list[str]:
    """Return the reacting species that no combination of reactions and `pull` terms changes in isolation."""
    changes = [reaction.changes for reaction in network.directed_reactions.values()]
    changes += [{name: 1.0} for name, _, _ in network.pull_terms]
    names = [x for x in network.species_compartments if network.is_reacting(x) and any(x in c for c in changes)]
    matrix = np.reshape([change.get(x, 0.0) for change in changes for x in names], (len(changes), len(names)))
    projection = np.diag(np.linalg.pinv(matrix, rtol=1e-10) @ matrix)
    return [name for name, fraction in zip(names, projection, strict=True) if fraction < 1 - 1e-9]
