"""The result table of a network's simulation: units of species, fluxes, parameters and constraints."""

from typing import TYPE_CHECKING

import numpy as np

from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.expressions import TIME, Expression, make_symbol
from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import emit_note, format_names
from ..simulation.output import (
    INDEX_COLUMNS,
    MeasurementNoise,
    SamplingTimes,
    TrajectoryRequest,
    add_measurement_noise,
    build_trajectory_table,
)
from .kinetics import Kinetics

if TYPE_CHECKING:
    import pandas as pd


class NetworkRequest(TrajectoryRequest):
    """The validated arguments of `ReactionNetwork.simulate`."""

    _reserved_names = ()  # published models have variables named "time"

    def __init__(
        self,
        network: Kinetics,
        times: SamplingTimes,
        noise: MeasurementNoise,
        repetitions: int,
        seed: int | None,
        *,
        amounts: bool = False,
        fluxes: bool = False,
        parameters: bool = False,
    ) -> None:
        super().__init__(network, times, noise, repetitions, seed)
        self.network, self._formulas = network, {name: make_symbol(name) for name in network.variables}
        for name in network.species_compartments:
            if (name in network.amount_species) != bool(amounts):
                value, size = self._formulas[name], network.get_volume(name)
                self._formulas[name] = value * size if amounts else value / size
        for name in network.parameter_values if parameters else ():
            self._add_column(name, "parameter", make_symbol(name))
        for name, reaction in network.parsed_reactions.items() if fluxes else ():
            if name not in network.flux_variables:
                self._add_column(name, "flux", network.build_rate(reaction))
        byte_count = 32 * len(self.times) * self.path_count * len(self._formulas)
        memory.require_bytes(byte_count, "The table", "Reduce `times` or `repetitions`.")

    def _add_column(self, name: str, kind: str, formula: Expression) -> None:
        is_taken = name in self._formulas or name in INDEX_COLUMNS
        self._formulas[f"{name} ({kind})" if is_taken else name] = formula

    def build_network_table(self, points: Array) -> pd.DataFrame:
        """Return the table for `points`, which has a row for each dynamic variable and a column for each table row."""
        network, time_column = self.network, np.tile(self.times, self.path_count)

        def evaluate_formulas(formulas: list[Expression]) -> Array:
            function = CompiledFunction(network.expand_formulas(formulas), [*network.dynamic_variables, TIME])
            return function(*points, time_column) if formulas else np.empty((0, len(time_column)))

        columns = dict(zip(network.dynamic_variables, points, strict=True))
        expanded = dict(zip(self._formulas, network.expand_formulas(self._formulas.values()), strict=True))
        computed = {x: f for x, f in expanded.items() if not (f.kind == "symbol" and f.value == x)}
        columns |= dict(zip(computed, evaluate_formulas(list(computed.values())), strict=True))
        if undefined := [name for name in computed if not np.isfinite(columns[name]).all()]:
            time = time_column[np.isfinite(columns[undefined[0]]).argmin()]
            emit_note(
                f"The formula of {format_names(undefined)} is NaN or infinite in some rows, that of {undefined[0]!r} "
                f"first at time {time:.6g}."
            )
        results = evaluate_formulas([condition for condition, _ in network.constraints])
        for (condition, message), is_satisfied in zip(network.constraints, results != 0, strict=True):
            if not is_satisfied.all():
                emit_note(
                    f"The constraint {condition} is violated at time {time_column[~is_satisfied].min():.6g}, so the "
                    f"model is not valid from then on. {message}".rstrip()
                )
        columns = add_measurement_noise(columns, self.noise_by_name, self.rng)
        columns = {f"{name} (variable)" if name in INDEX_COLUMNS else name: columns[name] for name in self._formulas}
        return build_trajectory_table(self.times, self.path_count, columns)
