"""Ranking of the variables that determine a target's rate of change, by invariance across environments."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain
from math import comb
from typing import TYPE_CHECKING, Literal

import numpy as np

from ..._utils.arrays import Array
from ..._utils.display import format_html_table
from ..._utils.errors import InputError, Undefined, emit_note, format_names, make_unknown_error
from ..._utils.validation import validate_integer
from .._data.time_series import SeriesData
from .data import Experiments, find_proportional_columns, parse_experiments
from .design_matrix import Design, build_design
from .subset_search import fit_models, make_folds, search_models

if TYPE_CHECKING:
    import pandas as pd

CRITERIA = ("invariance", "fit")
_TERM_PENALTY = 1.03  # each additional term must reduce the residual by this factor
_NONPROPORTIONAL_LOSS_PENALTY = 1.2  # the factor for a loss term that persists when the target is 0
_TOP_PER_VARIABLE = 3
_LISTED_MODEL_COUNT = 100
_SIGN_TOLERANCE = 0.3  # fraction of the peak; a variable that crosses 0 by more is not a concentration


@dataclass(frozen=True, eq=False, repr=False)
class Ranking:
    """The result of `rank_parents`. Both tables are sorted with the best row first.

    Parameters
    ----------
    target : str
        Name of the target variable.
    variables : pandas.DataFrame
        The columns variable, p_value and appearances (the number of the `top` best models that contain it).
    models : pandas.DataFrame
        The columns model (the fitted rate of change), variables, score and residual.
    top : int
        The number of best models that determine the ranking of the variables.
    """

    target: str
    variables: pd.DataFrame
    models: pd.DataFrame
    top: int

    def __repr__(self) -> str:
        table = self.variables.to_string(index=False, float_format="{:.2g}".format)
        return f"Parents of {self.target}\n{table}\nBest model: d({self.target})/dt = {self.models['model'][0]}"

    def _repr_html_(self) -> str:
        best = f"Parents of {self.target}. Best model: d({self.target})/dt = {self.models['model'][0]}"
        return format_html_table(best, self.variables.to_dict("list"))


def rank_parents(
    experiments: SeriesData,
    *,
    target: str,
    terms: int = 4,
    criterion: Literal["invariance", "fit"] = "invariance",
    n_jobs: int = 1,
) -> Ranking:
    r"""Rank all variables, including `target`, as candidate parents of the target's rate of change.

    A model is a linear combination of up to `terms` mass-action terms: :math:`1`, :math:`x` or :math:`xz`. It is
    fitted with each environment left out in turn. In the omitted environment, the target's curve is refitted with its
    derivative constrained towards the model's prediction. The residual is the root mean square error of this fit in
    units of the noise, averaged over the environments. The score is the residual times 1.03 for each term, and times
    1.2 for each term that removes the target without being proportional to it.

    A variable that occurs in :math:`c` of the best :math:`K` models has the hypergeometric p-value
    :math:`P(X \ge c)` for :math:`K` models drawn at random. :math:`K` is three times the number of variables. The
    best models are not independent, so the p-values only order the variables and are not a significance test.

    Parameters
    ----------
    experiments : pandas.DataFrame, mapping or list of these
        The columns environment, repetition (if there are several) and time, and one column for each variable, with
        NaN for missing values. The environments may differ in anything except the target's equation.
    target : str
        Name of the target variable.
    terms : int, default 4
        Maximum number of terms in a model.
    criterion : {"invariance", "fit"}, default "invariance"
        With "fit", each model is fitted to all environments and scored on the same data.
    n_jobs : int, default 1
        Number of parallel workers. It does not affect the result.

    Returns
    -------
    Ranking

    Raises
    ------
    InputError
        If `experiments` or an option is invalid, or if a variable of the best model is a multiple of another.
    Undefined
        If `target` is constant, or if there are too few environments or measurements.
    TooLarge
        If there are too many variables for the available memory.

    References
    ----------
    Peters, Bauer and Pfister (2020), *Causal models for dynamical systems*, Section 5; Pfister, Bauer and Peters
    (2019).

    Examples
    --------
    >>> import numpy as np, pandas as pd, markovdce as md
    >>> t = np.linspace(0, 2, 11)
    >>> experiments = pd.concat(  # x decays into y at the rate 0.5 x, and at other rates into another species
    ...     pd.DataFrame({"environment": k, "time": t, "x": np.exp(-k * t), "z": np.sin(k + t)})
    ...     .assign(y=lambda run: 0.5 * (1 - run["x"]) / k)
    ...     for k in (0.6, 1, 1.5)
    ... )
    >>> ranking = md.series.rank_parents(experiments, target="y")
    >>> ranking.variables["variable"][0], ranking.models["variables"][0]
    ('x', ('x',))
    """
    import pandas as pd

    if not isinstance(criterion, str) or criterion not in CRITERIA:
        raise make_unknown_error("criterion", criterion, CRITERIA)
    terms, data = validate_integer(terms, "terms"), parse_experiments(experiments, target)
    leave_out = criterion == "invariance"
    if leave_out and len(data.environments) < 2:
        raise Undefined("The criterion 'invariance' needs at least two environments, got one. Use the criterion 'fit'.")
    design = build_design(data)
    terms = min(terms, len(design.factors))
    if (change_count := design.counts.sum() - leave_out * design.counts.max()) <= terms:
        raise Undefined(
            f"Models of {terms} terms would be fitted to only {change_count} changes of {target!r}. "
            "Give more times, repetitions or environments, or reduce `terms`."
        )
    top = min(_TOP_PER_VARIABLE * len(data.names), _count_models(len(design.factors), terms) // 2)
    models, residuals = search_models(make_folds(design, leave_out), terms, top, n_jobs)
    fits = fit_models(design, models)
    scores = residuals * _compute_penalties(data, design, models, fits)
    order = np.argsort(scores, kind="stable")[: max(top, _LISTED_MODEL_COUNT)]
    models, fits = [models[index] for index in order], [fits[index] for index in order]
    used = [tuple(name for index, name in enumerate(data.names) if index in design.factors[model]) for model in models]
    _check_collinear_columns(data, used[0])
    rates = [_format_rate(*fit, data, design) for fit in zip(models, fits, strict=True)]
    table = pd.DataFrame({"model": rates, "variables": used, "score": scores[order], "residual": residuals[order]})
    return Ranking(target, _rank_variables(data, used[:top], len(design.factors), terms), table, top)


def compute_hypergeometric_tail(appearances: int, drawn: int, containing: int, total: int) -> float:
    """Return the hypergeometric P(X ≥ appearances), in integer arithmetic because there may be 1e20 models.

    >>> f"{compute_hypergeometric_tail(9, drawn=9, containing=45, total=165):.3g}"
    '4.43e-06'
    """
    counts = (comb(containing, c) * comb(total - containing, drawn - c) for c in range(appearances, drawn + 1))
    return sum(counts) / comb(total, drawn)


def _compute_penalties(data: Experiments, design: Design, models: list[Array], fits: list[Array]) -> Array:
    """Return each model's penalty factor. Under mass action, every loss term is proportional to the target."""
    values = np.vstack([repetition.values for repetition in chain.from_iterable(data.environments)])
    positive, negative = (np.nanmin(sign * values, axis=0) > -_SIGN_TOLERANCE for sign in (1, -1))
    signs = np.append(1 * positive - 1 * negative, 1)
    term_signs = signs[data.target] * signs[design.factors].prod(axis=1) * (design.factors != data.target).all(axis=1)
    violations = [np.count_nonzero(term_signs[model] * fit < 0) for model, fit in zip(models, fits, strict=True)]
    return _TERM_PENALTY ** np.array(list(map(len, models))) * _NONPROPORTIONAL_LOSS_PENALTY ** np.array(violations)


def _count_models(candidate_count: int, max_terms: int) -> int:
    return sum(comb(candidate_count, size) for size in range(max_terms + 1))


def _rank_variables(
    data: Experiments, best_models: list[tuple[str, ...]], candidate_count: int, max_terms: int
) -> pd.DataFrame:
    import pandas as pd

    total = _count_models(candidate_count, max_terms)
    containing = total - _count_models(candidate_count - len(data.names) - 1, max_terms)
    all_names = data.names + data.constant
    ranks = {name: [index for index, used in enumerate(best_models) if name in used] for name in all_names}
    names = sorted(ranks, key=lambda name: (-len(ranks[name]), sum(ranks[name])))
    counts = [len(ranks[name]) for name in names]
    p_values = {count: compute_hypergeometric_tail(count, len(best_models), containing, total) for count in set(counts)}
    return pd.DataFrame({"variable": names, "p_value": [p_values[c] for c in counts], "appearances": counts})


def _check_collinear_columns(data: Experiments, best_variables: tuple[str, ...]) -> None:
    for group in find_proportional_columns(data):
        message = f"The columns {format_names(group)} are multiples of each other, so they are indistinguishable."
        if set(group) & set(best_variables):
            raise InputError(f"{message} Keep one of them.")
        emit_note(message)


def _format_rate(model: Array, fitted: Array, data: Experiments, design: Design) -> str:
    """Format a model as the right-hand side of an equation, in the units of the data."""
    terms = []
    for term, scaled in zip(model, fitted, strict=True):
        factors = [index for index in design.factors[term] if index < len(data.names)]
        value = float(scaled) * float(data.scales[data.target])
        for divisor in (*data.scales[factors], design.duration):
            value /= float(divisor)
        terms.append((sorted(str(data.names[index]) for index in factors), value))
    text = ""
    for names, value in sorted(terms, key=lambda term: (term[1] < 0, len(term[0]), term[0])):  # positive terms first
        product = "*".join([f"{abs(value):.4g}", *names])
        text += f" {'-' if value < 0 else '+'} {product}" if text else f"{'-' * (value < 0)}{product}"
    return text or "0"
