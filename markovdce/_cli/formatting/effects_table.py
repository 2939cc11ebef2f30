"""The formatted table of effects: one column for each quantifier, and the strongest pairs first."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._chain import MarkovChain
from ..._core.horizon import RATE, Horizon
from ..._effects.pairwise import compute_effect_rows
from ..._quantifiers.definitions import PAIRWISE_QUANTIFIERS
from ..._quantifiers.options import SAMPLING_METHOD, TRAJECTORY_METHOD
from ..._utils.display import count_supported_decimals, format_error, format_supported_digits, round_error_up
from ..._utils.errors import InputError, NotConverged
from ..kinds import TemporalModel, has_closed_forms, is_deterministic
from ..options.common import parse_start
from ..options.effects import EffectSelection
from .tables import format_decimal

_MIN_SHOWN_PAIR_COUNT = 20


class EffectRow(NamedTuple):
    """One row of the table of `md.effects`."""

    source: str
    target: str
    quantifier: str
    horizon: Horizon
    value: float
    error: float
    unit: str
    method: str

    @property
    def has_fixed_horizon(self) -> bool:
        """Whether the quantifier ignores --horizon."""
        return PAIRWISE_QUANTIFIERS[self.quantifier].has_fixed_horizon

    @property
    def is_nonzero(self) -> bool:
        """Whether the value exceeds its error, or else stands for a quantity whose distance has no bound."""
        return abs(self.value) > (self.error if self.error < math.inf else 0) or math.isinf(self.value)

    @property
    def column_key(self) -> tuple[str, Horizon]:
        """The quantifier and the horizon, which the rows of one formatted column share."""
        return self.quantifier, self.horizon


class EffectTable(NamedTuple):
    """Effects, the options that select them after any fallback, and notes."""

    rows: list[EffectRow]
    selection: EffectSelection
    notes: list[str]


def compute_selected_effects(model: TemporalModel, selection: EffectSelection) -> EffectTable:
    """Return the selected effects or, by default, all that are defined, with notes on omitted quantifiers."""
    definitions = PAIRWISE_QUANTIFIERS.values()
    default_quantifiers = [kind.name for kind in definitions if kind.is_information and not kind.has_fixed_horizon]
    if has_trajectories := is_deterministic(model) or selection.method == TRAJECTORY_METHOD:
        default_quantifiers = ["average_causal_effect"]
    elif isinstance(model, MarkovChain) and _has_average_effects(model, selection):
        default_quantifiers.append("average_causal_effect")
    elif (
        selection.method != "grid" and not selection.initial and has_closed_forms(model)
    ):  # these have cheap closed forms
        default_quantifiers += [kind.name for kind in definitions if kind.has_fixed_horizon]
    names_by_reason: dict[str, list[str]] = defaultdict(list)

    def record_omission(name: str, error: Exception) -> None:
        names_by_reason[str(error)].append(name)

    keywords = selection.build_keywords(model, default_quantifiers)
    notes, omissions, horizons = [], [], list[float]()
    if has_trajectories and model.continuous and not selection.horizons and not selection.quantifiers:
        from .sensitivity_table import choose_horizons

        horizons, note = choose_horizons(model, keywords["initial"])  # type: ignore[arg-type]
        keywords["horizons"] = horizons
        notes.append(note)
    while True:
        try:
            rows = compute_effect_rows(model, **keywords, skip=None if selection.quantifiers else record_omission)
            break
        except (InputError, NotConverged) as error:  # the trajectory may diverge before a default horizon
            if len(horizons) < 2:
                raise
            omissions = [f"Omitted: the horizons from {horizons.pop():g} on. {error}"]
    notes += omissions
    notes += [f"Omitted: {', '.join(names)}. {reason}" for reason, names in names_by_reason.items()]
    return EffectTable(list(map(EffectRow._make, rows)), selection, notes)


def _has_average_effects(chain: MarkovChain, selection: EffectSelection) -> bool:
    """Return whether each source has two values to compare, and each target is numeric."""
    labels = chain.space.labels
    sources, targets = (
        [name for name in chain.space.visible if name in selected_names or not selected_names]
        for selected_names in (selection.sources, selection.targets)
    )
    return all(len(labels[name]) == 2 for name in sources) and all(map(chain.space.is_numeric, targets))


def scale_effects(model: TemporalModel, selection: EffectSelection, rows: list[EffectRow]) -> list[EffectRow]:
    """Return `rows` in units that compare between pairs. Only the derivatives of a trajectory need scaling."""
    if not rows or any(row.method != TRAJECTORY_METHOD for row in rows):
        return rows
    from .sensitivity_table import scale_rows

    return scale_rows(model, parse_start(model, selection.initial), rows)  # type: ignore[arg-type]


def iter_effect_tables(
    model: TemporalModel, selection: EffectSelection, rows: list[EffectRow], show_all: bool, max_pair_count: float
) -> Iterator[tuple[str, dict[str, list[str]], str]]:
    """Yield the title, the columns and the footnote of each table."""
    if all(row.method == TRAJECTORY_METHOD for row in rows):
        from .sensitivity_table import build_sensitivity_table

        yield build_sensitivity_table(model, parse_start(model, selection.initial), rows, max_pair_count)  # type: ignore[arg-type]
        return
    for title, group in group_by_horizon(rows, model.continuous, selection.initial):
        yield title, *build_pair_table(group, show_all, max_pair_count)


def group_by_horizon(
    rows: list[EffectRow], continuous: bool, initial: Sequence[str]
) -> Iterator[tuple[str, list[EffectRow]]]:
    """Yield a title and the rows for each horizon. Quantifiers with a fixed horizon join the first group."""
    horizons: list[Horizon | None] = list(dict.fromkeys(row.horizon for row in rows if not row.has_fixed_horizon)) or [
        None
    ]
    origin = ", ".join(initial) or "the stationary distribution"
    origin = {"uniform": "the uniform distribution", "start": "the model's start"}.get(origin, origin)
    for horizon in horizons:
        group = [row for row in rows if (horizons[0] if row.has_fixed_horizon else row.horizon) == horizon]
        yield f"Effects{describe_horizon(horizon, continuous)}, from {origin}", group


def describe_horizon(horizon: Horizon | None, continuous: bool) -> str:
    """Return a phrase such as " after 2 steps"."""
    if horizon in (None, RATE, math.inf):
        return {RATE: " as rates", math.inf: " in the long run"}.get(horizon, "")
    if isinstance(horizon, tuple):
        return f" on the joint future at the times {', '.join(map(str, horizon))}"
    return f" after a time of {horizon:g}" if continuous else f" after {horizon} step{'s' * (horizon != 1)}"


def build_pair_table(
    rows: list[EffectRow], show_all: bool, max_pair_count: float = math.inf
) -> tuple[dict[str, list[str]], str]:
    """Return columns with one row for each pair, ranked by the first quantifier, and a footnote."""
    values_by_pair: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for row in rows:
        values_by_pair[row.source, row.target][row.quantifier] = row.value if row.is_nonzero else 0.0
    ranked_pairs = sorted(values_by_pair, key=lambda pair: [-abs(value) for value in values_by_pair[pair].values()])
    units = {row.quantifier: _abbreviate_unit(row.unit) for row in rows}
    # Almost every pair has a nonzero transfer entropy, so it selects rows only if it is the only quantifier.
    deciding_quantifiers = [name for name in units if name != "transfer_entropy"] or list(units)
    shown_pairs = [
        pair
        for rank, pair in enumerate(ranked_pairs)
        if show_all or rank < _MIN_SHOWN_PAIR_COUNT or any(values_by_pair[pair][name] for name in deciding_quantifiers)
    ]
    is_truncated = len(shown_pairs) > max_pair_count
    shown_pairs = shown_pairs[: int(max_pair_count)] if is_truncated else shown_pairs
    shown = set(shown_pairs)
    texts = {row[:3]: format_effect(row) for row in rows if row[:2] in shown}
    columns = {"source": [source for source, _ in shown_pairs], "target": [target for _, target in shown_pairs]}
    for name, unit in units.items():
        columns[f"{PAIRWISE_QUANTIFIERS[name].heading}\n{unit}"] = [texts[*pair, name] for pair in shown_pairs]
    max_error = max((row.error for row in rows if math.isfinite(row.value)), default=0)
    footnote = (
        f"Numerical error: about {round_error_up(max_error):.0e} at most." if max_error else "No numerical error."
    )
    if any(row.method == SAMPLING_METHOD for row in rows):
        footnote = "Each ± is a 99.7% interval. A value without one is exact."
    footnote += f" Method: {', '.join(dict.fromkeys(row.method for row in rows))}."
    if is_truncated:
        title, hint = PAIRWISE_QUANTIFIERS[next(iter(units))].title, "`markovdce effects` with --all or --format csv"
        footnote = f"{len(ranked_pairs) - len(shown):,} more pairs have a smaller {title}: see {hint}.\n{footnote}"
    elif hidden_pairs := set(ranked_pairs) - shown:
        max_entropy = max(values_by_pair[pair].get("transfer_entropy", 0) for pair in hidden_pairs)
        description = (
            f"a transfer entropy of at most {format_decimal(max_entropy)}, and no other effect"
            if max_entropy
            else "no effect"
        )
        footnote = f"{len(hidden_pairs)} more pairs have {description}. --all lists them.\n{footnote}"
    return columns, footnote


def format_effect(row: EffectRow) -> str:
    """Format the value of `row`, with its error if it is sampled."""
    if row.method == SAMPLING_METHOD and row.error:
        return format_estimate(row.value, row.error)
    return format_decimal(row.value, row.error)


def format_estimate(value: float, error: float) -> str:
    """Format a sampled value with its error."""
    text = format_supported_digits(value, error)
    if 1e-6 < error < 0.9 and abs(value) < 1e6:  # keep the trailing zeros, which are significant
        text = f"{value:z.{count_supported_decimals(error)}f}"
    return f"{text} ± {format_error(error)}"


def _abbreviate_unit(unit: str) -> str:
    return unit.replace(" per unit time", "/time").replace("target units", "units").replace("dimensionless", "ratio")
