"""Tables of effects between all pairs that are computed on arrays: sampled, linear and deterministic ones."""

import math
from collections.abc import Callable
from itertools import repeat
from typing import Any

import numpy as np

from .._backends.base import Unsupported
from .._backends.selection import select_backend, selects_trajectory
from .._chain import MarkovChain
from .._core.entropy import get_information_unit
from .._core.state_space import Name
from .._models.system import System
from .._quantifiers.base import Quantifier
from .._quantifiers.definitions import AverageCausalEffect
from .._quantifiers.options import SAMPLING_METHOD, TRAJECTORY_METHOD, Options
from .._quantifiers.result import format_unit
from .._quantifiers.units import INFORMATION
from .._utils.arrays import Array
from .._utils.errors import NotConverged, Undefined, format_names

_LINEAR_METHOD = "gaussian"
_MIN_VARIABLE_COUNT = 5  # with fewer variables, the formulas for one pair take a few milliseconds
VECTOR_MESSAGE = "An average causal effect has a value for each time. List the times as separate horizons."


def sample_effect_rows(
    system: System,
    templates: list[Quantifier],
    sources: dict[Name, list[Name]],
    options: Options,
    omissions: dict[str, Exception] | None,
) -> list[tuple[Any, ...]]:
    """Sample the rows of `md.effects`. A failing quantifier after the first is recorded in `omissions`, if given."""
    origins, targets = _list_origins(system, sources), list(sources)
    results, compute_table = [], None
    for template in templates:
        try:
            backend: Any = select_backend(system, template, SAMPLING_METHOD, {})
            compute_table = compute_table or backend.prepare_table(system, origins, targets, options)
            try:
                values, errors = compute_table(template)
            except Unsupported as reason:
                select_backend(system, template, SAMPLING_METHOD, {SAMPLING_METHOD: str(reason)})  # formats and raises
            if values.shape[-1] > 1:
                raise Undefined(VECTOR_MESSAGE)
            results.append((template, values[..., 0], errors))
        except (Undefined, NotConverged) as error:
            if omissions is None or template.name == templates[0].name:
                raise
            omissions[template.name] = error
    results = [result for result in results if result[0].name not in (omissions or ())]
    return _convert_to_rows(results, origins, targets, options, SAMPLING_METHOD)


def compute_linear_rows(
    system: System, templates: list[Quantifier], sources: dict[Name, list[Name]], options: Options
) -> list[tuple[Any, ...]]:
    """Return the rows that array formulas give on a linear system. A row that they cannot give has the value NaN."""
    if isinstance(system, MarkovChain) or len(system.variables) < _MIN_VARIABLE_COUNT:
        return []
    if options.method not in ("auto", "exact", _LINEAR_METHOD) or getattr(system, "is_deterministic", False):
        return []
    from .._backends.gaussian.linear_form import find_linear_forms
    from .._backends.gaussian.pair_tables import PairTables

    try:
        (model,) = find_linear_forms([system], None)
    except Unsupported:
        return []
    if list(model.variables) != list(system.variables):
        return []
    origins, targets = _list_origins(system, sources), list(sources)
    tables, block = PairTables(model), np.ix_(model.get_indices(targets), model.get_indices(origins))
    results = [
        (template, table[0][block], table[1][block])
        for template in templates
        if (table := tables.compute_table(template, block))
    ]
    return _convert_to_rows(results, origins, targets, options, _LINEAR_METHOD)


def compute_derivative_rows(
    system: System,
    templates: list[Quantifier],
    sources: dict[Name, list[Name]],
    options: Options,
    skip: Callable[[str, Exception], None] | None,
) -> list[tuple[Any, ...]] | None:
    """Return the rows if all are derivatives on a trajectory. With `skip`, the pairs that fail are omitted."""
    if any(not isinstance(item, AverageCausalEffect) or isinstance(item.horizon, tuple) for item in templates):
        return None
    if not selects_trajectory(system, templates[0], options.method):
        return None
    from .._backends.trajectory.backend import compute_derivative_tables, is_derivative

    if not all(map(is_derivative, templates)):
        return None
    origins, targets = _list_origins(system, sources), list(sources)
    try:
        values, errors, error = compute_derivative_tables(system, templates, origins, targets, options)  # type: ignore[arg-type]
    except Unsupported:
        return None
    results = list(zip(templates, values, errors, strict=True))
    rows = _convert_to_rows(results, origins, targets, options, TRAJECTORY_METHOD)
    if error is None:
        return rows
    valid_rows = [row for row in rows if not math.isnan(row[4])]
    if not (skip and valid_rows):
        raise error
    failed = [origin for origin, is_failed in zip(origins, np.isnan(values[0]).any(axis=0), strict=True) if is_failed]
    skip(f"{(len(rows) - len(valid_rows)) // len(templates):,} of the pairs from {format_names(failed)}", error)
    return valid_rows


def _list_origins(system: System, sources: dict[Name, list[Name]]) -> list[Name]:
    used = set().union(*sources.values())
    return [name for name in system.variables if name in used]


def _convert_to_rows(
    results: list[tuple[Quantifier, Array, Array]],
    origins: list[Name],
    targets: list[Name],
    options: Options,
    method: str,
) -> list[tuple[Any, ...]]:
    """Convert tables of values and errors, which are indexed as [target, origin]."""
    origin_names, target_names = (np.fromiter(names, object) for names in (origins, targets))
    origin_indices, target_indices = np.nonzero(origin_names[:, None] != target_names)
    pair_columns = origin_names[origin_indices].tolist(), target_names[target_indices].tolist()
    rows: list[Any] = [None] * (len(results) * len(origin_indices))
    for index, (template, values, errors) in enumerate(results):
        unit, size = get_information_unit(options.base) if template.unit == INFORMATION else (template.unit, 1.0)
        numbers = ((table[target_indices, origin_indices] / size + 0.0).tolist() for table in (values, errors))
        columns = list(map(repeat, (template.name, template.horizon, format_unit(unit, template.is_rate), method)))
        rows[index :: len(results)] = zip(*pair_columns, *columns[:2], *numbers, *columns[2:], strict=False)
    return rows
