"""The effects on a model without noise: default horizons, and a table in which variables of any size compare."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from ..._backends.trajectory.backend import parse_initial_values
from ..._backends.trajectory.response import Response
from ..._core.horizon import RATE
from ..._models.deterministic.long_run import compute_relaxation_rates
from ..._models.deterministic.problem import InitialValueProblem
from ..._models.equations.dynamics import Dynamics
from ..._models.reactions import ReactionNetwork
from ..._models.simulation.ode_solver import EvaluationLimitError, limit_evaluations
from ..._utils.errors import Error

_HORIZON_FACTORS = 0.1, 1, 10
_MIN_RESPONSE = 0.25  # a change at a constant rate gives 0.1
_RESPONSE_TOLERANCE = 1e-6
_MAX_DECADE_COUNT = 5
_MAX_EVALUATION_COUNT = 30_000  # of the drift; sensitivities over a costlier trajectory would take too long


def choose_horizons(model: Dynamics, initial: Any) -> tuple[list[float], str]:
    """Return three horizons around a time scale of the model, and a note that says so."""
    problem = Response(model, parse_initial_values(model, initial), model.dynamic_variables, (0.0,)).problem
    rates = compute_relaxation_rates(problem, problem.start)
    if not len(rates):
        return list(_HORIZON_FACTORS), "The model has no time scale at its start. Choose the times with --horizon."
    time_scale = float(f"{1 / np.median(rates):.0e}")
    # The cost of sampling molecule counts is proportional to the horizon.
    can_extend = model.continuous and not (isinstance(model, ReactionNetwork) and model.counts_molecules)
    factor = _find_response_factor(problem, time_scale * _HORIZON_FACTORS[-1]) if can_extend else 1
    description = "median time scale" if factor == 1 else "time scale on which most variables respond"
    note = f"The horizons are 0.1, 1 and 10 times the model's {description}, about {time_scale * factor:g}."
    horizons = [float(f"{time_scale * factor * x:.0e}") for x in _HORIZON_FACTORS]
    return horizons, f"{note} Choose others with --horizon."


def _find_response_factor(problem: InitialValueProblem, horizon: float) -> int:
    """Return the least power of 10 that extends `horizon` until most variables have responded, or 1 if none does.

    A variable has responded once it has made a large part of the change that it makes in ten times as long. In a
    model with fast binding reactions, that is long after the time scales of the Jacobian.
    """
    fractions = np.linspace(0, 10, 101)
    with suppress(Error, EvaluationLimitError), limit_evaluations(_MAX_EVALUATION_COUNT):
        for factor in (10**power for power in range(_MAX_DECADE_COUNT + 1)):
            path = problem.solve_states(horizon * factor * fractions, _RESPONSE_TOLERANCE)
            changes = np.abs(path - path[:, :1])
            early, total = changes[:, fractions <= 1].max(axis=1), changes.max(axis=1)
            is_changing = total > 100 * _RESPONSE_TOLERANCE * np.abs(path).max(axis=1)
            if 2 * np.count_nonzero((early >= _MIN_RESPONSE * total)[is_changing]) >= is_changing.sum():
                return factor
    return 1


def compute_magnitudes(model: Dynamics, initial: Any, rows: Sequence[Any]) -> dict[str, float]:
    """Return the largest magnitude of each variable in `rows`, on the trajectory up to their last horizon."""
    names = list(dict.fromkeys(chain(map(attrgetter("source"), rows), map(attrgetter("target"), rows))))
    times = [horizon for horizon in set(map(attrgetter("horizon"), rows)) if not isinstance(horizon, str | tuple)]
    final_time = max(times, default=0.0)
    horizon = final_time if final_time == math.inf else (final_time,)
    scales = Response(model, parse_initial_values(model, initial), names, horizon).estimate_target_scales()
    return dict(zip(names, scales.tolist(), strict=True))


def scale_rows(model: Dynamics, initial: Any, rows: Sequence[Any]) -> list[Any]:
    """Return `rows` with each variable measured in units of its largest magnitude."""
    scales = compute_magnitudes(model, initial, rows)
    ratios = (scales[row.source] / scales[row.target] for row in rows)
    return [
        row._replace(value=row.value * ratio, error=row.error * ratio, unit="scaled")
        for row, ratio in zip(rows, ratios, strict=True)
    ]


def build_sensitivity_table(
    model: Dynamics, initial: Any, rows: Sequence[Any], max_pair_count: float
) -> tuple[str, dict[str, list[str]], str]:
    """Return a title, columns with one row for each pair and one column for each horizon, and a footnote.

    `rows` list all horizons of one pair before those of the next.
    """
    horizons, scales = list(dict.fromkeys(map(attrgetter("horizon"), rows))), compute_magnitudes(model, initial, rows)
    pairs = rows[:: len(horizons)]
    ratios = np.array([scales[row.source] / scales[row.target] for row in pairs])[:, None]
    values, errors = (np.fromiter(map(attrgetter(x), rows), float).reshape(len(pairs), -1) for x in ("value", "error"))
    values = np.where((np.abs(values) > errors) | np.isinf(errors), values, 0.0)
    strengths = np.abs(values * ratios).max(axis=1)
    ranked = np.argsort(-strengths, kind="stable")
    shown = ranked if max_pair_count == math.inf else ranked[strengths[ranked] > 0][: int(max_pair_count)]
    columns = {"source": [pairs[x].source for x in shown], "target": [pairs[x].target for x in shown]}
    for horizon, column in zip(horizons, values[shown].T, strict=True):
        label = {RATE: "rate", math.inf: "long run"}.get(horizon) or f"t = {horizon:g}"
        columns[f"scaled\n{label}"] = [f"{value:.3g}" for value in column * ratios[shown, 0]]
        if len(horizons) == 1:
            columns[f"derivative\n{label}"] = [f"{value:.4g}" for value in column]
    max_error = (errors * ratios).max()
    accuracy = (
        f"Its numerical error is about {max_error:.0e} at most"
        if max_error < math.inf
        else "Its distance from the stochastic mean is unknown"
    )
    footnote = (
        "The effect is d target(t) / d source(0). A scaled value measures each variable in units of its largest\n"
        f"magnitude on the trajectory. {accuracy}. Method: trajectory."
    )
    if hidden_count := len(ranked) - len(shown):
        hint = "`markovdce effects` with --all or --format csv"
        footnote = f"{hidden_count:,} more pairs have a smaller effect or none: see {hint}.\n{footnote}"
    origin = "the model's start" if initial in (None, "start") else "the given initial values"
    return f"Average effects, from {origin}", columns, footnote
