"""The default table of effects of a network that counts molecules."""

import math
from contextlib import suppress
from copy import replace
from functools import partial

import numpy as np

from ..._backends.network_selection import limit_work, run_approximate_methods
from ..._discretize.master_equation.state_enumeration import limit_state_count
from ..._models.reactions import ReactionNetwork
from ..._models.reactions.jump_process import JumpProcess
from ..._quantifiers.options import TRAJECTORY_METHOD, Options
from ..._utils.arguments import is_distribution
from ..._utils.errors import Error, InputError, NotConverged, TooLarge, Undefined
from ..options.effects import EffectSelection
from .effects_table import EffectRow, EffectTable, compute_selected_effects
from .sensitivity_table import choose_horizons

_MEAN_TOLERANCE = 0.1  # suffices to rank the pairs
_FLOW_WORK_FRACTION, _MEAN_WORK_FRACTION = 0.2, 0.1  # without options, the command samples for about ten seconds


def compute_network_effects(network: ReactionNetwork, selection: EffectSelection) -> EffectTable:
    """Return the first that is feasible: information flows, stochastic mean effects, or those of the rate equations."""
    try:
        process = _create_process(network)
    except (Undefined, InputError) as error:
        table = compute_selected_effects(network, replace(selection, method=TRAJECTORY_METHOD))
        note = "These are effects of the rate equations, as the network has no stochastic model."
        return table._replace(notes=[f"{note} {_get_first_sentence(error)}", *table.notes])
    is_explicit = selection.is_explicit or selection.tolerance is not None
    try:
        with limit_state_count(), limit_work(1 if is_explicit else _FLOW_WORK_FRACTION):
            return compute_selected_effects(network, selection)
    except (TooLarge, NotConverged, Undefined) as error:
        if selection.initial and isinstance(error, Undefined) and not process.describe_time_dependence():
            raise
        note = f"These are mean effects, because the information flows failed. {_get_first_sentence(error)}"
    try:
        with limit_work(1 if is_explicit else _MEAN_WORK_FRACTION):
            table = _compute_mean_effects(network, process, selection)
    except (TooLarge, NotConverged, Undefined) as error:
        return _compute_rate_equation_effects(network, selection, error)
    return table._replace(notes=[note, *table.notes])


def _get_first_sentence(error: Error) -> str:
    return str(error).partition(". ")[0].removesuffix(".") + "."


def _create_process(network: ReactionNetwork) -> JumpProcess:
    """Return the jump process, and validate its initial counts."""
    process = JumpProcess(network)
    for name in process.species:
        if not is_distribution(value := process.get_start_value(name)):
            with suppress(TooLarge):  # the rate equations take any count
                process.convert_start_values(name, np.array([value]))
    return process


def _compute_mean_effects(network: ReactionNetwork, process: JumpProcess, selection: EffectSelection) -> EffectTable:
    """Return the effects of one additional molecule, by default from the start and at the model's time scales."""
    selection = replace(
        selection,
        quantifiers=("average_causal_effect",),
        initial=selection.initial or ("start",),
        sources=selection.sources or tuple(name for name in process.species if name not in process.real_valued),
        targets=selection.targets or tuple(process.species),
        tolerance=selection.tolerance or _MEAN_TOLERANCE,
    )
    horizons, notes, rows = selection.horizons, [], list[EffectRow]()
    if not horizons:
        times, note = choose_horizons(network, None)
        horizons, notes = tuple(map(str, times)), [note]

    def compute_rows(horizon: str, options: Options) -> list[EffectRow]:
        return compute_selected_effects(network, replace(selection, horizons=(horizon,), method=options.method)).rows

    for horizon in horizons:
        try:
            rows += run_approximate_methods(selection.build_options(), partial(compute_rows, horizon))
        except NotConverged as error:
            if selection.horizons or not rows:
                raise
            notes.append(f"Omitted: the horizons from {horizon} on. {error}")
            break
    return EffectTable(rows, selection, notes)


def _compute_rate_equation_effects(network: ReactionNetwork, selection: EffectSelection, cause: Error) -> EffectTable:
    """Return the derivatives of the rate equations, with an infinite error. Raise `cause` if a tolerance is set."""
    if selection.tolerance is not None:
        raise cause
    table = compute_selected_effects(network, replace(selection, method=TRAJECTORY_METHOD))
    rows = [row._replace(value=row.value if row.is_nonzero else 0.0, error=math.inf) for row in table.rows]
    note = (
        "These are effects of the rate equations. Their distance from the stochastic means is unknown, so the error is "
        f"inf; --method trajectory gives the error of the solver alone. {_get_first_sentence(cause)}"
    )
    return EffectTable(rows, table.selection, [note, *table.notes])
