"""Transfer entropy and the Ay-Polani rate, from tables of sampled counts and the known rates."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.special import xlogy

from ...._estimators.jackknife import GROUP_COUNT, UNOBSERVED_COUNT, average_groups, compute_jackknife
from ...._models.reactions.gillespie.simulator import GillespieSimulator
from ...._models.reactions.jump_process import JumpProcess, create_derived_variable_error
from ...._quantifiers.base import Quantifier
from ...._quantifiers.definitions import TransferEntropy
from ...._utils.arrays import Array
from ...base import Unsupported, ValueAndError
from .context import Measurement, SamplingContext
from .futures import compute_jump_rates, create_initial_draw, get_species_rows, observe_variables

_BIN_WIDTHS = (0, 1 / 32, 1 / 16, 1 / 8, 1 / 4)  # in standard deviations; 0 separates all values
_MIN_SAMPLES_PER_CELL = 10  # with fewer, the bias no longer falls with the sample count, which hides it
_FIRST_BATCH_COUNT = 8
_TABLE_WORK = 15  # for one sample in one table
_MAX_ARGUMENT_COUNT = 4096  # in each group, of the states at which the source is redrawn

type _MeasureBinning = Callable[[Array], Measurement | None]  # from the bin width of each variable


def _label_cells(columns: Array, widths: Array) -> Array:
    """Return consecutive indices [group, sample] of the occupied bins of `columns`. A width of 0 keeps each value."""
    labels = np.zeros(columns.shape[1:], np.int64)
    for column, width in zip(columns, widths, strict=True):
        codes = _rank_values(np.floor(column / width) if width else column)
        labels = _rank_values(labels * (codes.max() + 1) + codes)
    return labels


def _rank_values(values: Array) -> Array:
    offsets = values - values.min()
    if offsets.max() > 4 * values.size or not np.array_equal(indices := offsets.astype(np.int64), offsets):
        return np.unique(values, return_inverse=True)[1].reshape(values.shape)
    return np.cumsum(np.bincount(indices.ravel()) > 0)[indices] - 1


def _sum_cells(labels: Array, weights: Array | None = None) -> Array:
    """Return the sums [group, cell] of `weights`, by default of 1."""
    size = labels.max() + 1
    rows = [None] * GROUP_COUNT if weights is None else weights
    return np.array([np.bincount(indices, row, size) for indices, row in zip(labels, rows, strict=True)], dtype=float)


def _is_saturated(labels: Array) -> bool:
    return bool(labels.max() * _MIN_SAMPLES_PER_CELL > labels.size)


def _measure_tables(tables: Sequence[Array], evaluate: Callable[..., Array], rare_term: float) -> Measurement:
    """Estimate `evaluate` of `tables` [group, cell] by the jackknife, which also measures the plug-in bias."""
    offsets, sums = np.cumsum([table.shape[1] for table in tables])[:-1], np.hstack(tables)[:, None]
    values, errors, biases = compute_jackknife(
        sums,
        np.zeros((1, sums.shape[2])),
        lambda cells: evaluate(*np.split(cells[:, 0], offsets, axis=1))[:, None, None],
    )
    return Measurement(values[0], errors[0], biases[0] + UNOBSERVED_COUNT * rare_term / tables[0].sum())


def _choose_resolution(columns: Array, measure_binning: _MeasureBinning) -> Measurement:
    """Return the measurement with the smallest error, which includes its change when the bins are doubled."""
    is_count, deviations = (columns % 1 == 0).all(axis=(1, 2)), columns.std(axis=(1, 2))
    results: dict[bytes, Measurement | None] = {}

    def get_measurement(widths: Array) -> Measurement | None:
        if widths.tobytes() not in results:
            results[widths.tobytes()] = measure_binning(widths)
        return results[widths.tobytes()]

    candidates = [Measurement(np.zeros(1), np.zeros(1), np.full(1, math.inf))]
    for fraction in _BIN_WIDTHS:
        powers = np.exp2(np.floor(np.log2(fraction * deviations + 1e-300)))
        widths = np.where((fraction * deviations > 0) & ~(is_count & (powers < 2)), powers, 0)
        if (fine := get_measurement(widths)) and (coarse := get_measurement(2 * widths)):
            candidates.append(fine._replace(biases=fine.biases + abs(fine.values - coarse.values)))
            if fine.biases < fine.sampling_errors / 2:
                break
    return min(candidates, key=lambda item: (item.sampling_errors + item.biases).item())


def _measure_rate(
    context: SamplingContext, condition_count: int, has_hidden_parents: bool, size: int, samples: Array
) -> Measurement:
    """Measure Σ E[W ln(E[W | source, conditions] / E[W | conditions])] over the rates W of the target's jumps.

    The rows of `samples` are the conditions, the source, and from `size` on the rates.
    """
    columns, rates = samples[:size], samples[size:]
    means = rates.mean(axis=(1, 2), keepdims=True)
    rare_term = float((xlogy(rates, rates / (means + 1e-300)) - rates + means).sum(axis=0).max())

    def sum_terms(counts: Array, *totals: Array) -> Array:
        return sum(xlogy(total, total / np.maximum(counts, 1)).sum(axis=1) for total in totals) / counts.sum(axis=1)

    def measure_binning(widths: Array) -> Measurement | None:
        context.spend_work(_TABLE_WORK * 2 * samples.size)
        cells = [_label_cells(columns[:condition_count], widths[:condition_count])]
        cells += [_label_cells(columns, widths)] if has_hidden_parents else []
        if _is_saturated(cells[-1]):
            return None
        tables = [_sum_cells(labels, weights) for labels in cells for weights in (None, *rates)]
        if not has_hidden_parents:  # the source and the conditions determine the rates
            tables.append(xlogy(rates, rates).sum(axis=(0, 2))[:, None])

        def evaluate(*parts: Array) -> Array:
            reduced, full = parts[: len(rates) + 1], parts[len(rates) + 1 :]
            first_term = sum_terms(*full) if has_hidden_parents else full[0][:, 0] / reduced[0].sum(axis=1)
            return first_term - sum_terms(*reduced)

        return _measure_tables(tables, evaluate, rare_term)

    return _choose_resolution(columns if has_hidden_parents else columns[:condition_count], measure_binning)


def _measure_information(context: SamplingContext, condition_count: int, size: int, samples: Array) -> Measurement:
    """Measure I(source; future | conditions). The rows are the conditions, the source, and from `size` the future."""
    conditions, source, future = np.split(np.arange(len(samples)), [condition_count, size])

    def evaluate(*counts: Array) -> Array:
        terms = [xlogy(table, table).sum(axis=1) for table in counts]
        return (terms[0] - terms[1] - terms[2] + terms[3]) / counts[0].sum(axis=1)

    def measure_binning(widths: Array) -> Measurement | None:
        context.spend_work(_TABLE_WORK * 4 * samples.size)
        if _is_saturated(joint := _label_cells(samples, widths)):
            return None
        subsets = np.r_[conditions, source], np.r_[conditions, future], conditions
        cells = [joint, *(_label_cells(samples[rows], widths[rows]) for rows in subsets)]
        return _measure_tables(list(map(_sum_cells, cells)), evaluate, math.log(joint.size))

    return _choose_resolution(samples, measure_binning)


def _group_jumps(process: JumpProcess, quantifier: Quantifier) -> tuple[Array, set[str]]:
    """Return the matrix that sums the rates by the target's jump, and the species that those rates depend on."""
    jumps = process.changes[:, get_species_rows(process, quantifier.target)]
    distinct = np.unique(jumps[jumps.any(axis=1)], axis=0)
    parents = set[str]()
    for k in np.flatnonzero(jumps.any(axis=1)):
        parents |= process.rates[k].names | {process.species[x] for x in np.flatnonzero(process.changes[k] < 0)}
    return (distinct[:, None] == jumps).all(axis=2).astype(float), parents & set(process.species)


def compute_transfer_entropy(
    context: SamplingContext, process: JumpProcess, quantifier: TransferEntropy
) -> ValueAndError:
    if quantifier.horizon == math.inf:
        raise Unsupported("on a network it estimates transfer entropy only as a rate or at a finite `horizon`")
    conditions = list(dict.fromkeys([*quantifier.target, *quantifier.given]))
    names, simulators = [*conditions, *quantifier.source], [GillespieSimulator(process)]
    draw_starts = create_initial_draw(context, process, quantifier.initial, context.rng)
    if quantifier.is_rate:
        matrix, parents = _group_jumps(process, quantifier)
        measure = partial(_measure_rate, context, len(conditions), not parents <= set(names), len(names))
    else:
        parents = set(process.species) & process.find_ancestors(quantifier.target)
        measure = partial(_measure_information, context, len(conditions), len(names))
    if parents <= set(conditions) and not process.events:
        return 0.0, 0.0

    def draw_samples(batch_count: int) -> Array:
        columns = observe_variables(process, names, states := draw_starts(batch_count))
        if quantifier.is_rate:
            return np.vstack([columns, np.tensordot(matrix, compute_jump_rates(process, states), 1)])
        paths = context.run_groups(simulators, states, times := np.atleast_1d(quantifier.horizon))
        futures = [observe_variables(process, quantifier.target, paths[..., k], t) for k, t in enumerate(times)]
        # Bins lose less information about the increments than about the values.
        return np.vstack([columns, *np.diff([columns[: len(quantifier.target)], *futures], axis=0)])

    values, errors = context.refine_estimate(draw_samples, measure, _FIRST_BATCH_COUNT)
    return max(values.item(), 0.0), errors.item()


def compute_ay_polani_rate(context: SamplingContext, process: JumpProcess, quantifier: Quantifier) -> ValueAndError:
    """Average over the sampled marginal of the source at each sampled state, which needs no table of the others."""
    if not quantifier.is_rate:
        raise Unsupported("on a network it estimates this flow only as a rate")
    if derived := [name for name in quantifier.source if name in process.derived and process.derived[name].names]:
        raise create_derived_variable_error(derived[0])
    matrix, parents = _group_jumps(process, quantifier)
    if not (rows := [process.species.index(name) for name in sorted(parents) if name in quantifier.source]):
        return 0.0, 0.0

    def measure_flow(samples: Array) -> Measurement:
        labels = _label_cells(samples[rows], np.zeros(len(rows)))
        values = samples[rows].reshape(len(rows), -1)[:, np.unique(labels, return_index=True)[1]]
        frequencies = _sum_cells(labels) / labels.shape[1]
        marginals = np.array(np.broadcast_arrays(frequencies.mean(axis=0), frequencies))  # pooled, and by group
        stride = max(labels.shape[1] // _MAX_ARGUMENT_COUNT, 1) | 1  # odd, so that it visits every trajectory
        states = samples[:, :, ::stride].copy()
        context.spend_work(_TABLE_WORK * values.shape[1] * states[0].size * len(process.rates))
        mean_rates, mean_terms, max_term = np.zeros((3, 1))
        for value, weights in zip(values.T, np.moveaxis(marginals, 2, 0), strict=True):
            states[rows] = value[:, None, None]
            rates = np.tensordot(matrix, compute_jump_rates(process, states), 1)
            mean_rates = mean_rates + weights[:, None, :, None] * rates
            mean_terms = mean_terms + weights * xlogy(rates, rates).sum(axis=0).mean(axis=1)
            max_term = np.maximum(max_term, rates.sum(axis=0).max())
        pooled, by_group = mean_terms - xlogy(mean_rates, mean_rates).sum(axis=1).mean(axis=2)
        biases = abs(pooled.mean() - by_group.mean()) + UNOBSERVED_COUNT * max_term / labels.size
        return Measurement(pooled.mean(keepdims=True), average_groups(by_group[None])[1], biases)

    draw_starts = create_initial_draw(context, process, quantifier.initial, context.rng)
    values, errors = context.refine_estimate(draw_starts, measure_flow, _FIRST_BATCH_COUNT)
    return max(values.item(), 0.0), errors.item()
