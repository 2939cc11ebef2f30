"""Parallel, resumable computation of effects over a parameter grid."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.horizon import Horizon, validate_history
from .._core.state_space import Names
from .._effects.pairwise import compute_effect_rows, parse_quantifier_names
from .._models.equations.dynamics import Dynamics
from .._models.system import System
from .._quantifiers.options import Options
from .._utils import memory
from .._utils.errors import Error, InputError, format_names, make_unknown_error
from .._utils.parallel import run_tasks
from .._utils.progress import track_progress
from .checkpoint import FINGERPRINT_COLUMN, RESULT_COLUMNS, SweepCheckpoint, SweepRow
from .fingerprint import compute_fingerprint

if TYPE_CHECKING:
    import pandas as pd

type PointResult = tuple[int, list[SweepRow], str | None]  # the point's index, rows and fingerprint


def sweep(
    build: System | Callable[..., System],
    grid: Mapping[str, Iterable[Any]],
    quantifiers: str | Iterable[str] = ("transfer_entropy",),
    horizons: Horizon | Iterable[Horizon] | None = None,
    base: float = math.e,
    *,
    n_jobs: int = 1,
    output: str | os.PathLike[str] | None = None,
    initial: Any = None,
    source: Names | None = None,
    target: Names | None = None,
    history: float = 1,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Compute the table of `md.effects` at each point of a parameter grid.

    The points run on joblib workers, or on a Dask cluster inside ``joblib.parallel_config(backend="dask")``. An
    error at one point does not stop the sweep: that point gets one row, with the message in `failure`. SyntaxError,
    ImportError, NameError and AttributeError indicate a programming error, and are raised instead.

    Parameters
    ----------
    build : model or callable
        A model with named parameters, or a function that takes the parameters as keywords and returns a system.
    grid : mapping of str to iterable
        The values of each parameter or, for a model, of a variable's `start`. Every combination of values is one point.
    quantifiers : str or iterable of str, default ("transfer_entropy",)
        The names of the effect functions to evaluate.
    horizons : float, "rate" or iterable, optional
        The prediction times. A tuple inside the iterable is a joint future. The default is 1 in discrete time and
        "rate" in continuous time.
    base : float, default e
        Logarithm base; 2 gives bits.
    n_jobs : int, default 1
        The number of worker processes; -1 uses all cores. It does not affect the result.
    output : str or path-like, optional
        A CSV file in which completed points are saved. If it exists, the sweep resumes from it. Its last column,
        `fingerprint`, identifies the system and the options of each point.
    initial : Distribution, mapping or "uniform", optional
        Initial distribution. The default is the stationary distribution.
    source, target : str or sequence of str, optional
        Restrict the table to the pairs from, or to, these variables. The default is all variables.
    history : int or math.inf, default 1
        The number of past steps in the transfer entropy, or `math.inf` for the entire past.
    method : str, default "auto"
        "auto", "exact" (never sample), or the name of a backend, such as "chain", "grid" or "monte_carlo".
    tolerance : float, optional
        The relative error to reach. The default is 1e-4 on grids and master equations, and 0.02 when sampling.
    seed : int or None, default 0
        The seed of the random number generator when sampling. None gives different samples in each call.

    Returns
    -------
    pandas.DataFrame
        One column for each parameter, then the columns of `md.effects`, then `failure`.

    Raises
    ------
    InputError
        If `grid` is invalid, or if `output` contains the results of another model, grid or set of options.

    Examples
    --------
    >>> import markovdce as md
    >>> def build_chain(p):
    ...     mechanisms = {"x": (["y"], [[p, 1 - p], [1 - p, p]]), "y": ([], [0.5, 0.5])}
    ...     return md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, mechanisms)
    >>> md.sweep(build_chain, {"p": [0.5, 1.0]}, source="y", base=2)[["p", "source", "target", "value"]]
         p source target  value
    0  0.5      y      x    0.0
    1  1.0      y      x    1.0
    """
    import pandas as pd

    points = _expand_grid(grid)
    if not callable(build):
        _validate_parameters(build, grid)
    # Invalid options must not fail point by point.
    Options(method=method, requested_tolerance=tolerance, base=base, seed=seed)
    horizons = list(horizons) if isinstance(horizons, Iterable) and not isinstance(horizons, str) else horizons
    keywords = {
        "quantifiers": parse_quantifier_names(quantifiers),
        "horizons": horizons,
        "base": base,
        "initial": initial,
    }
    keywords |= {"source": source, "target": target, "method": method, "tolerance": tolerance, "seed": seed}
    if validate_history(history) != 1:  # the default is omitted, so that it is in no fingerprint
        keywords["history"] = history
    checkpoint = SweepCheckpoint(output, points)
    evaluate = partial(_evaluate_point, build, keywords, output is not None)
    _verify_saved_points(checkpoint, evaluate, points, n_jobs)
    tasks = [(index, point) for index, point in enumerate(points) if index not in checkpoint.rows_by_point]
    checkpoint.write_file()  # an unwritable path fails before the computation starts
    try:
        for result in track_progress(run_tasks(evaluate, tasks, n_jobs, ordered=False), "Sweep", len(tasks)):
            checkpoint.add_point(*result)
    finally:
        checkpoint.write_file()
    return pd.DataFrame(checkpoint.build_columns())


def _verify_saved_points(
    checkpoint: SweepCheckpoint, evaluate: Callable[..., PointResult], points: list[dict[str, Any]], n_jobs: int
) -> None:
    """Recompute each saved point whose fingerprint has changed. Raise InputError if its result differs.

    The point with the largest effects is always recomputed: a fingerprint omits the files that an equation reads.
    """
    if not (saved := checkpoint.rows_by_point):
        return
    largest = max(saved, key=lambda index: np.nan_to_num([abs(row[4]) for row in saved[index]], posinf=0).sum())
    tasks = [(index, points[index], None if index == largest else checkpoint.fingerprints[index]) for index in saved]
    for index, rows, fingerprint in track_progress(run_tasks(evaluate, tasks, n_jobs), "Verifying", len(tasks)):
        if rows and not _are_rows_equal(saved[index], rows):
            problem = f"contains the results of another model or of other options at the point {points[index]}"
            raise checkpoint.create_mismatch_error(problem)
        saved[index], checkpoint.fingerprints[index] = rows or saved[index], fingerprint


def _validate_parameters(model: System, names: Iterable[str]) -> None:
    if not (parameters := [*getattr(model, "parameters", ()), *_list_start_names(model)]):
        raise InputError(
            f"`build` is a {type(model).__name__}, which has no parameters. Pass a function that builds it."
        )
    for name in names:
        if name not in parameters:
            raise make_unknown_error("parameter or initial value", name, parameters)


def _list_start_names(model: System) -> Iterable[str]:
    return model.variables if isinstance(model, Dynamics) else ()


def _apply_point(model: Any, point: dict[str, Any]) -> System:
    start = {name: point[name] for name in _list_start_names(model) if name in point}
    model = model.with_parameters({name: value for name, value in point.items() if name not in start})
    return model.with_start(start) if start else model


def _are_rows_equal(saved_rows: list[SweepRow], recomputed_rows: list[SweepRow]) -> bool:
    return len(saved_rows) == len(recomputed_rows) and all(
        saved[:4] == recomputed[:4]
        and saved[6] == recomputed[6]
        and saved[7] in (None, recomputed[7])
        and math.isclose(saved[4], recomputed[4], rel_tol=1e-9, abs_tol=saved[5] + recomputed[5])
        for saved, recomputed in zip(saved_rows, recomputed_rows, strict=True)
    )


def _expand_grid(grid: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
    if not isinstance(grid, Mapping) or not grid:
        raise InputError(f"`grid` must map parameters to values, such as {{'g': [0, 0.5, 1]}}, got {grid!r:.60}.")
    if reserved_names := [name for name in grid if name in (*RESULT_COLUMNS, FINGERPRINT_COLUMN)]:
        raise InputError(f"{format_names(reserved_names)} in `grid` is a result column. Rename the parameter.")
    values_by_name = {}
    for name, values in grid.items():
        value_list = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
        values_by_name[name] = [value.item() if isinstance(value, np.generic) else value for value in value_list]
        if not value_list or len(set(map(str, value_list))) < len(value_list):
            raise InputError(f"Parameter {name!r} needs one or more distinct values, got {value_list!r:.60}.")
    point_count = math.prod(map(len, values_by_name.values()))
    memory.require_bytes(
        2000 * point_count, f"A sweep of {memory.format_count(point_count)} points", "Use a coarser grid."
    )
    return [dict(zip(values_by_name, values, strict=True)) for values in product(*values_by_name.values())]


def _evaluate_point(
    build: Any,
    keywords: dict[str, Any],
    is_saved: bool,
    index: int,
    point: dict[str, Any],
    saved_fingerprint: str | None = None,
) -> PointResult:
    """Return the rows of `point`, and its fingerprint if `is_saved`. If that is `saved_fingerprint`, return no rows."""
    try:
        system = build(**point) if callable(build) else _apply_point(build, point)
        fingerprint = compute_fingerprint((system, keywords)) if is_saved else None
        if fingerprint is not None and fingerprint == saved_fingerprint:
            return index, [], fingerprint
        return index, [(*row, None) for row in compute_effect_rows(system, **keywords)], fingerprint
    except SyntaxError, ImportError, NameError, AttributeError:  # programming errors do not depend on the point
        raise
    except Exception as error:  # includes errors in `build`: a failed point must not abort the sweep
        reason = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        return index, [(None, None, None, None, math.nan, math.nan, None, None, " ".join(reason.split()))], None
