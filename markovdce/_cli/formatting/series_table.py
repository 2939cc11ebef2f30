"""Estimated links of a time series, as full-precision records and as a formatted table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._quantifiers.definitions import PAIRWISE_QUANTIFIERS
from ...series._network import Link, get_shared_settings, tabulate_links
from ...series._transfer_problem import BINNED_ESTIMATORS
from ..options.series import SeriesAnalysis
from .tables import DisplayTable, format_decimal

_MAX_PAIR_COUNT = 20  # with more pairs, the table lists only the significant ones
_MAX_LISTED_PAIRS = 5
_STATISTIC_HEADINGS = {
    "bias": "bias",
    "corrected": "corrected",
    "standard_error": "standard\nerror",
    "normalised": "normalised",
    "statistic": "F",
}


class LinkRow(NamedTuple):
    """One link, estimated at one combination of the swept options."""

    point: dict[str, Any]  # the values of the swept options
    link: Link


def get_link_rank(link: Link) -> int:
    """Return 0 for a confirmed link, 1 for any other significant link, and 2 otherwise."""
    return 2 - link.significant - link.confirmed


def build_link_records(rows: Sequence[LinkRow]) -> dict[str, list[Any]]:
    """Return the columns of `md.series.network`, the other statistics of each estimate, and the swept options."""
    columns, estimates = tabulate_links([row.link for row in rows]), [row.link.estimate for row in rows]
    for name in *_STATISTIC_HEADINGS, "unit", "samples":
        if getattr(estimates[0], name) is not None:
            columns[name] = [getattr(estimate, name) for estimate in estimates]
    columns["given"] = [", ".join(map(str, estimate.settings["given"])) for estimate in estimates]
    return columns | {name: [row.point[name] for row in rows] for name in rows[0].point}


def format_link_title(rows: Sequence[LinkRow], analysis: SeriesAnalysis) -> str:
    """Return the method's title and the unit."""
    name = PAIRWISE_QUANTIFIERS[analysis.method].title
    return f"{name[0].upper()}{name[1:]}, in {rows[0].link.estimate.unit}"


def build_link_table(
    rows: Sequence[LinkRow], analysis: SeriesAnalysis, show_all: bool = False
) -> tuple[DisplayTable, list[str]]:
    """Return the formatted table and its footnotes."""
    shown_rows, pair_count = _select_rows(rows, show_all)
    footnotes = _build_footnotes(rows, analysis)
    if hidden_count := pair_count - len({row.link[:2] for row in shown_rows}):
        footnotes.insert(
            0, f"{hidden_count:,} of {pair_count:,} pairs are not significant and not shown; --all lists them."
        )
    if not shown_rows:
        return DisplayTable({"source": [], "target": []}, 2), footnotes
    records, settings = build_link_records(shown_rows), [row.link.estimate.settings for row in shown_rows]
    columns: dict[str, list[Any]] = {"source": records["source"], "target": records["target"]}
    if analysis.method == "transfer_entropy" and any(records["given"]):
        columns["given"] = [given or "-" for given in records["given"]]
    left_column_count = len(columns)
    if "max_lag" in settings[0] or any(row_settings.get("test_order", 1) > 1 for row_settings in settings):
        columns["lag"] = [row.link.lag if row.link.significant else "-" for row in shown_rows]
    if "bins" in settings[0]:
        columns["bins"] = [_format_bin_counts(row.link) for row in shown_rows]
    if "order" in settings[0]:
        columns["order"] = [row_settings["order"] for row_settings in settings]
    columns |= {name: records[name] for name in analysis.swept_options if name not in columns}
    columns["value"] = list(map(_format_estimate, records["value"]))
    columns |= {
        heading: list(map(_format_estimate, records[name]))
        for name, heading in _STATISTIC_HEADINGS.items()
        if name in records
    }
    if records["p_value"][0] is not None:
        columns["p"] = [f"{p:.3f}" if p >= 1e-3 else f"{p:.0e}" if p else "<1e-300" for p in records["p_value"]]
        columns["confirmed"] = [("yes", "unclear", "-")[get_link_rank(row.link)] for row in shown_rows]
        columns["significant"] = ["yes" if is_significant else "no" for is_significant in records["significant"]]
    columns["samples"] = [f"{samples:,}" for samples in records["samples"]]
    return DisplayTable(columns, left_column_count), footnotes


def _select_rows(rows: Sequence[LinkRow], show_all: bool) -> tuple[list[LinkRow], int]:
    """Return the rows to display, with the confirmed links first, and the pair count."""
    rows_by_pair: dict[tuple[str, str], list[LinkRow]] = {}
    for row in rows:
        rows_by_pair.setdefault(row.link[:2], []).append(row)
    ranks = {pair: min(get_link_rank(row.link) for row in pair_rows) for pair, pair_rows in rows_by_pair.items()}
    if len(rows_by_pair) <= _MAX_PAIR_COUNT:
        pairs = sorted(rows_by_pair, key=ranks.__getitem__)
    else:
        is_untested = rows[0].link.estimate.p_value is None
        pairs = [pair for pair in rows_by_pair if ranks[pair] < 2 or show_all or is_untested]
        pairs.sort(key=lambda pair: (ranks[pair], -max(abs(row.link.estimate.value) for row in rows_by_pair[pair])))
    return [row for pair in pairs for row in rows_by_pair[pair]], len(rows_by_pair)


def _format_estimate(value: float) -> str:
    """Format `value` with four decimals down to 1e-4, so that the values of a row are easy to compare."""
    return f"{value:.4f}" if 1e-4 <= abs(value) < 1 else format_decimal(value)


def _format_bin_counts(link: Link) -> str:
    counts = link.estimate.settings["bins"]
    return " x ".join(map(str, dict.fromkeys(counts[name] for name in link[:2])))


def _build_footnotes(rows: Sequence[LinkRow], analysis: SeriesAnalysis) -> list[str]:
    settings, estimate = get_shared_settings([row.link for row in rows]), rows[0].link.estimate
    is_searched = "max_lag" in estimate.settings
    names = [
        "history",
        *(["max_lag"] if is_searched else ["lag", "delay"]),
        "binning",
        "estimator",
        "surrogates",
        "seed",
        "step",
    ]
    names += ["source_lag"] * ("source_lag" in analysis.options and not is_searched)
    setting_texts = [f"{name} {settings[name]}" for name in names if name in settings]
    setting_texts += ["order from the data"] * bool(settings.get("order_by_bic"))
    setting_texts += [f"{settings['trials']:,} trials"] if settings.get("trials", 1) > 1 else []
    footnotes = [f"Settings: {', '.join(setting_texts)}."] if setting_texts else []
    if labels := settings["covariates"]:
        footnotes.append(f"The tests condition on: {'; '.join(labels)}. --no-covariates turns that off.")
    if analysis.direct and len({row.link.source for row in rows}) > 2:
        conditioning_variables = "the target's other parents" if "bins" in estimate.settings else "all other variables"
        footnotes.append(f"Direct links: conditioned on {conditioning_variables}. --no-direct tests each pair alone.")
    if estimate.bias is not None:
        nulls = {name for row in rows for name in row.link.estimate.settings["nulls"]}
        surrogate_method = (
            "permuted among trials" if estimate.settings["temporal_null"] == "trials" else "shifted in time"
        )
        is_binned = settings["estimator"] in BINNED_ESTIMATORS
        bias = f"the mean with the source {surrogate_method}" if is_binned else "that of the estimator"
        footnotes.append(f"bias: {bias}; corrected: the value minus the bias.")
        footnotes += ["The bias includes what the covariates explain."] * bool(labels)
        against = f"against the source {surrogate_method} and permuted among neighbours"
        if not is_searched:
            footnotes.append(f"p: the larger of two, {against}.")
        else:
            footnotes.append("p: of a regression, allowing for the search for the delay (lag).")
            if "neighbours" in nulls:
                footnotes.append("Where that regression fits poorly, p is at least that of the surrogate test.")
    if estimate.p_value is not None:
        scope = ", separately for each setting" if analysis.swept_options else ""
        footnotes.append(f"significant: at a false discovery rate of {analysis.alpha:g}{scope}.")
        footnotes.append(
            "confirmed: measurement noise, filtering and mixing do not explain the link; unclear: they may."
        )
    if pairs := list(
        dict.fromkeys(" and ".join(sorted(map(str, row.link[:2]))) for row in rows if row.link.instantaneous)
    ):
        remainder = f"; {len(pairs) - _MAX_LISTED_PAIRS:,} more pairs" * (len(pairs) > _MAX_LISTED_PAIRS)
        footnotes.append(f"Dependent at lag 0: {'; '.join(pairs[:_MAX_LISTED_PAIRS])}{remainder}.")
    return footnotes
