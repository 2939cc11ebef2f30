"""Discretization of columns into symbols, and mixed-radix codes for combinations of symbols."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._utils.arrays import Array, rank_keys
from ..._utils.errors import InputError, make_unknown_error
from ..._utils.jit import compile_kernel
from ..._utils.validation import validate_integer
from .._data.time_series import Column, TimeSeries

MAX_SYMBOL_COUNT = 16  # a column with more distinct numbers is treated as continuous
JIT_MIN_ROWS = 4_000_000  # above this row count, one compiled pass saves more time than importing numba takes
_BLOCK_SIZE = 2**17  # number of values that fit in the CPU cache

type Bins = int | Sequence[int] | Mapping[str, int | Sequence[float]] | None
type ColumnBins = int | tuple[float, ...]  # a bin count, or the inner edges


class Encoded(NamedTuple):
    """Integer `codes` in range(`size`), one for each row or window."""

    codes: Array
    size: int


@dataclass(frozen=True)
class Symbols:
    """The symbols of one column. Each code denotes one of `labels`, or a bin between `edges`."""

    encoded: Encoded
    labels: Sequence[Any] | None = None
    edges: Array | None = None


def downcast_codes(codes: Array, size: int) -> Encoded:
    """Convert `codes` to the smallest sufficient dtype, because counting is limited by memory bandwidth."""
    return Encoded(codes.astype(get_code_dtype(size), copy=False), size)


def get_code_dtype(size: int) -> np.dtype:
    return np.min_scalar_type(size) if size < 2**32 else np.dtype(np.int64)


def renumber_codes(encoded: Encoded) -> Encoded:
    """Renumber the symbols that occur consecutively, preserving their order."""
    occurring, rank = rank_keys(*encoded)
    return downcast_codes(rank, len(occurring))


def combine_codes(parts: Iterable[Encoded], max_size: int) -> Encoded:
    """Encode each combination of `parts` as one symbol. Above `max_size` symbols, number only those that occur."""
    pending: list[Encoded] = []
    for part in parts:
        if math.prod(size for _, size in pending) * part.size >= 2**62:
            pending = [renumber_codes(_encode_mixed_radix(pending))]
        pending.append(part)
    joint = _encode_mixed_radix(pending)
    return renumber_codes(joint) if joint.size > max_size else joint


def _encode_mixed_radix(digits: list[Encoded]) -> Encoded:
    if len(digits) == 1:
        return digits[0]
    size = math.prod(size for _, size in digits)
    codes = np.empty(len(digits[0].codes), dtype=get_code_dtype(size))
    append_digit = compile_kernel(_append_digit_kernel) if len(codes) > JIT_MIN_ROWS else _append_digit
    for start in range(0, len(codes), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        high, radix = digits[0].codes[block], digits[0].size
        for index, digit in enumerate(digits[1:], 2):
            radix *= digit.size
            out = codes[block] if index == len(digits) else np.empty(len(high), dtype=get_code_dtype(radix))
            append_digit(high, out.dtype.type(digit.size), digit.codes[block], out)
            high = out
    return Encoded(codes, size)


def _append_digit(high: Array, base: np.integer, low: Array, out: Array) -> None:
    np.multiply(high, base, out=out)
    out += low


def _append_digit_kernel(high: Array, base: np.integer, low: Array, out: Array) -> None:
    for index in range(len(out)):
        out[index] = high[index] * base + low[index]


def compute_default_bin_count(row_count: int, dimension: int) -> int:
    """Return max(2, ⌊row_count^(1/(dimension + 1))⌋) without floating-point rounding error."""
    count = round(row_count ** (1 / (dimension + 1)))
    return max(2, count - (count ** (dimension + 1) > row_count))


class Binning:
    """The cached symbols of a time series under each of the binning `schemes`; usually there is one scheme."""

    def __init__(self, time_series: TimeSeries, bins: Bins, rule: str, *, integers_as_symbols: bool = False):
        if rule not in ("quantile", "width"):
            raise make_unknown_error("binning", rule, ["quantile", "width"])
        self.time_series, self.rule, self._integers_as_symbols = time_series, rule, integers_as_symbols
        self._cache: dict[tuple[str, ColumnBins | None], Symbols | None] = {}
        self.schemes: list[dict[str, ColumnBins]]
        if isinstance(bins, Mapping):
            names = time_series.resolve_names(list(bins))
            self.schemes = [{name: _parse_column_bins(name, bins[name]) for name in names}]
        elif bins is None:
            self.schemes = [{}]
        else:
            counts: list[object] = list(bins) if np.iterable(bins) and not isinstance(bins, str) else [bins]
            self.schemes = [dict.fromkeys(time_series.names, _validate_bin_count(count)) for count in counts or [bins]]

    def with_time_series(self, time_series: TimeSeries) -> Binning:
        """Return the same schemes for other values of the same variables."""
        result = copy(self)
        result.time_series, result._cache = time_series, {}
        return result

    def is_discrete(self, name: str) -> bool:
        """Return whether the values of column `name` are symbols by default."""
        return self.get_symbols(name, {}, 1).edges is None

    def get_symbols(self, name: str, scheme: dict[str, ColumnBins], dimension: int) -> Symbols:
        """Return the symbols of column `name`. The embedding `dimension` determines the default bin count."""
        column, bins = self.time_series[name], scheme.get(name)
        if column.labels is not None and isinstance(bins, tuple):
            raise InputError(f"Column {name!r} is categorical and cannot have bin edges. Remove it from `bins`.")
        if column.labels is not None:
            bins = None
        if bins is None:
            if (name, None) not in self._cache:
                self._cache[name, None] = _encode_distinct_values(column, MAX_SYMBOL_COUNT, self._integers_as_symbols)
            if distinct := self._cache[name, None]:
                return distinct
            bins = compute_default_bin_count(self.time_series.row_count, dimension)
        if not (symbols := self._cache.get((name, bins))):
            symbols = self._cache[name, bins] = _bin_column(column, bins, self.rule)
        return symbols


def _validate_bin_count(bins: object) -> int:
    if (count := validate_integer(bins, "bins", 2)) > 10**6:
        raise InputError(f"`bins` must be at most 1,000,000, got {bins!r}.")
    return count


def _parse_column_bins(name: str, bins: int | Sequence[float]) -> ColumnBins:
    if not np.iterable(bins):
        return _validate_bin_count(bins)
    try:
        edges = np.array(list(bins), dtype=float)
    except TypeError, ValueError:
        edges = np.array([np.nan])
    if edges.ndim != 1 or not np.isfinite(edges).all() or (np.diff(edges) <= 0).any():
        raise InputError(f"The `bins` edges of {name!r} must be finite and strictly increase, got {bins!r:.60}.")
    return tuple(edges.tolist())


def _encode_distinct_values(column: Column, max_count: int, integers_as_symbols: bool = False) -> Symbols | None:
    """Use the values as symbols if they are labels, at most `max_count` numbers, or permitted integers."""
    values = column.values
    if column.labels is not None:
        return Symbols(downcast_codes(values, len(column.labels)), column.labels)
    is_integer, max_code = values.dtype.kind in "iu", len(values) if integers_as_symbols else max_count
    for limit in sorted({min(max_code, 255), max_code}) if is_integer else ():  # one byte for each code, if it suffices
        if symbols := _encode_small_integers(values, limit):
            return symbols
    if integers_as_symbols and (is_integer or ((values % 1 == 0) & (abs(values) < 2**53)).all()):
        values, max_count = values if is_integer else values.astype(np.int64), len(values)
    if len(np.unique(values[:1000])) > max_count:
        return None
    import pandas as pd

    codes, labels = pd.factorize(values + 0, sort=True)  # adding 0 turns −0.0 into 0.0
    return Symbols(downcast_codes(codes, len(labels)), labels.tolist()) if len(labels) <= max_count else None


def _encode_small_integers(values: Array, max_count: int) -> Symbols | None:
    """Use integers in range(`max_count`) directly as codes, in one pass. Return None for other values."""
    codes, maximum = np.empty(len(values), dtype=get_code_dtype(max_count)), 0
    # Viewed as unsigned, a negative integer exceeds every non-negative one.
    unsigned, max_count = values.view(values.dtype.str.replace("i", "u")), min(max_count, np.iinfo(values.dtype).max)
    use_jit = len(values) > JIT_MIN_ROWS and values.dtype.isnative
    copy = compile_kernel(_copy_and_get_max_kernel) if use_jit else _copy_and_get_max
    for start in range(0, len(values), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        if (maximum := max(maximum, int(copy(unsigned[block], codes[block])))) >= max_count:
            return None
    return Symbols(downcast_codes(codes, maximum + 1), range(maximum + 1))


def _copy_and_get_max(values: Array, out: Array) -> np.integer:
    """Copy `values` to `out` and return their maximum."""
    maximum = values.max()
    out[:] = values
    return maximum


def _copy_and_get_max_kernel(values: Array, out: Array) -> np.integer:
    maximum = values[0]
    for index in range(len(values)):
        maximum, out[index] = max(maximum, values[index]), values[index]
    return maximum


def _bin_column(column: Column, bins: ColumnBins, rule: str) -> Symbols:
    if isinstance(bins, tuple):
        edges = np.array(bins)
    elif rule == "width":
        low, high = float(column.values.min()), float(column.values.max())
        edges = low + (high - low) * np.arange(1, bins) / bins
    elif distinct := _encode_distinct_values(column, bins):
        return distinct
    else:
        edges = _compute_quantile_edges(np.sort(column.observed_values).astype(float, copy=False), bins)
    return Symbols(downcast_codes(np.searchsorted(edges, column.values, side="right"), len(edges) + 1), edges=edges)


def _compute_quantile_edges(sorted_values: Array, bins: int) -> Array:
    """Return the inner edges. A value that spans several quantiles (zero rainfall) gets a separate bin."""
    ranks = (len(sorted_values) - 1) * np.arange(bins) / bins
    floor = ranks.astype(np.intp)
    starts = sorted_values[floor] + (ranks - floor) * (sorted_values[floor + 1] - sorted_values[floor])
    repeated = starts[1:] == starts[:-1]
    edges = np.unique(np.where(repeated, np.nextafter(starts[1:], np.inf), starts[1:]))
    return edges[edges <= sorted_values[-1]]
