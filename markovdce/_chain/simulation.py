"""Sampling of trajectories. Each kernel gives the same samples whether it is compiled or interpreted."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.state_space import Name, StateSpace
from .._utils import memory
from .._utils.arguments import create_rng
from .._utils.arrays import Array, concatenate_ranges, sum_rows
from .._utils.errors import InputError, TooLarge
from .._utils.jit import select_kernel
from .._utils.parallel import run_on_threads, validate_n_jobs
from .._utils.validation import validate_integer, validate_positive
from .initial_distribution import factorize_initial, list_factors, resolve_start
from .mechanisms.ancestral_submodel import has_small_table
from .mechanisms.logical_rule import LogicalRule
from .mechanisms.tables import UpdateRule, get_sampling_order
from .operators.base import Operator
from .protocols import Chain, Start

if TYPE_CHECKING:
    import pandas as pd

_MAX_TASK_COUNT = 16


def simulate_chain(
    chain: Chain,
    steps: int,
    start: Start | None,
    seed: int | None,
    step: float | None,
    repetitions: int | None,
    n_jobs: int,
) -> pd.DataFrame:
    """Validate the arguments of `MarkovChain.simulate` and return the trajectories."""
    row_count, space = validate_integer(steps, "steps", 0), chain.space
    path_count = 1 if repetitions is None else validate_integer(repetitions, "repetitions")
    validate_n_jobs(n_jobs)
    if step is not None and not chain.continuous:
        raise InputError(f"`step` requires continuous time, got step={step!r} for a chain in discrete time. Omit it.")
    if repetitions is not None and "repetition" in space.axis:
        raise InputError("`repetitions` adds the column 'repetition', which is the name of a variable. Rename it.")
    interval = 1.0 if step is None else validate_positive(step, "step")
    byte_count, hint = 8 * max(row_count, 1) * path_count * (len(space.names) + 2), "Reduce `steps` or `repetitions`."
    memory.require_bytes(byte_count, f"A trajectory of {row_count * path_count:,} steps", hint)
    rng, time_step = create_rng(seed), interval if chain.continuous else None
    if chain.rules is None:
        states = rng.choice(space.size, path_count, p=resolve_start(chain, start).probabilities)
        path = sample_states(chain.operator, states, row_count, interval, rng, n_jobs)
        codes = [space.get_column(name, path) for name in space.visible]
    else:
        values = sample_initial_values(chain, start, path_count, rng)
        codes = list(sample_values(chain.rules, values, row_count, time_step, rng, n_jobs))
    return _build_trajectory_frame(space, codes, time_step, row_count, repetitions)


def sample_initial_values(chain: Chain, start: Start | None, sample_count: int, rng: np.random.Generator) -> Array:
    """Sample label indices, indexed [sample, axis]. Only a stationary factor needs a vector over all states."""
    space, initial = chain.space, factorize_initial(chain, start)
    values = np.empty((sample_count, len(space.names)), dtype=np.int64)
    try:
        factors = [resolve_start(chain, start)] if initial.stationary else list_factors(space, initial)
    except TooLarge:
        raise TooLarge(
            "The variables that `start` omits are drawn from the stationary distribution, but its "
            f"{memory.format_count(space.size)} states do not fit in memory. Set every variable in `start`: use "
            "'uniform', or an md.InitialCondition with rest=0."
        ) from None
    for factor in factors:
        states = rng.choice(factor.space.size, sample_count, p=factor.probabilities)
        for name in factor.space.names:
            labels, column = factor.space.labels[name], factor.space.get_column(name, states)
            if not space.has_same_labels(factor.space, name):
                column = np.array([space.get_label_index(name, labels[index]) for index in column])
            values[:, space.axis[name]] = column
    return values


def _sample_in_tasks(
    sample_paths: Callable[[Array, np.random.Generator], Array], starts: Array, rng: np.random.Generator, n_jobs: int
) -> Array:
    """Concatenate the trajectories from `starts` along the last axis. The tasks do not depend on `n_jobs`."""
    if len(starts) == 1:
        return sample_paths(starts, rng)
    batches = np.array_split(starts, min(len(starts), _MAX_TASK_COUNT))
    tasks = zip(batches, rng.spawn(len(batches)), strict=True)
    return np.concatenate(run_on_threads(sample_paths, tasks, n_jobs), axis=-1)


def _build_trajectory_frame(
    space: StateSpace, codes: list[Array], time_step: float | None, row_count: int, repetitions: int | None
) -> pd.DataFrame:
    import pandas as pd

    columns: dict[Name, Any] = {} if repetitions is None else {"repetition": np.arange(repetitions).repeat(row_count)}
    for name, label_indices in zip(space.visible, codes, strict=False):
        labels = space.labels[name]
        if isinstance(labels, range):
            columns[name] = label_indices.astype(np.int64, copy=False)
        elif space.is_numeric(name):
            columns[name] = np.array(labels)[label_indices]
        else:
            columns[name] = pd.Categorical.from_codes(label_indices, pd.Index(labels))
    times = (
        pd.RangeIndex(row_count, name="time")
        if repetitions is None
        else pd.Index(np.tile(np.arange(row_count), repetitions), name="time")
    )
    return pd.DataFrame(columns, index=times if time_step is None else times * time_step, copy=False)


def sample_states(
    operator: Operator, states: Array, row_count: int, time_step: float, rng: np.random.Generator, n_jobs: int
) -> Array:
    """Sample `row_count` states from each of `states`; in continuous time, at intervals of `time_step`."""
    matrix = (operator.get_jump_chain() if operator.continuous else operator).to_matrix()
    exit_rates = sum_rows(operator.rates) * time_step if operator.continuous else np.zeros(0)
    work = matrix.nnz + len(states) * row_count * (1 + exit_rates.max(initial=0))
    counts = np.diff(matrix.indptr)
    # Padding rows to a fixed width avoids the lookup of the row offset, which dominates the cost of a step.
    width = int(counts.max()) if counts.max() * len(counts) < 2 * matrix.nnz else 0
    lengths = np.maximum(counts, width)
    starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    table = np.zeros(starts[-1], dtype=[("threshold", "f8"), ("primary", "u4"), ("alias", "u4")])
    successors = matrix.indices[np.repeat(matrix.indptr[:-1], lengths)]
    slots = concatenate_ranges(starts[:-1], counts)
    successors[slots] = matrix.indices
    table["primary"] = table["alias"] = successors
    table["threshold"][slots] = matrix.data * np.repeat(lengths, counts)
    select_kernel(_build_alias_table, work)(starts, table)
    kernel = select_kernel(_sample_alias_path, work)

    def sample_paths(batch: Array, batch_rng: np.random.Generator) -> Array:
        paths = np.empty((len(batch), row_count), dtype=np.int64)
        for state, path in zip(batch.tolist(), paths, strict=True):
            kernel(starts, width, table, exit_rates, state, batch_rng, path)
        return paths.ravel()

    return _sample_in_tasks(sample_paths, states, rng, n_jobs)


def _build_alias_table(starts: Array, table: Array) -> None:
    """Apply Walker's alias method: pair each entry below its row's mean with an entry above it."""
    for row in range(len(starts) - 1):
        donor, stop = starts[row], starts[row + 1]
        for scanned in range(starts[row], stop):
            recipient = scanned
            while table[recipient]["threshold"] < 1 and table[recipient]["alias"] == table[recipient]["primary"]:
                while donor < stop and table[donor]["threshold"] <= 1:
                    donor += 1
                if donor == stop:
                    break
                table[recipient]["alias"] = table[donor]["primary"]
                table[donor]["threshold"] -= 1 - table[recipient]["threshold"]
                recipient = donor


def _sample_alias_path(
    starts: Array, width: int, table: Array, exit_rates: Array, state: int, rng: np.random.Generator, path: Array
) -> None:
    time, row = 0.0, 0
    while row < len(path):
        if len(exit_rates):
            time += rng.standard_exponential() / exit_rates[state] if exit_rates[state] > 0 else np.inf
            while row < len(path) and row <= time:
                path[row] = state
                row += 1
        else:
            path[row] = state
            row += 1
        if width:
            row_start, uniform = state * width, rng.random() * width
        else:
            row_start, uniform = starts[state], rng.random() * (starts[state + 1] - starts[state])
        entry = table[np.uint64(row_start + int(uniform))]
        primary, alias = np.int64(entry["primary"]), np.int64(entry["alias"])
        state = alias + (primary - alias) * (uniform - int(uniform) < entry["threshold"])  # avoids a branch


def sample_values(
    rules: Sequence[UpdateRule],
    starts: Array,
    row_count: int,
    time_step: float | None,
    rng: np.random.Generator,
    n_jobs: int,
) -> Array:
    """Sample `row_count` label indices of each axis from each row of `starts`, and concatenate the trajectories.

    With a `time_step`, updates are asynchronous.
    """
    n = len(rules)
    lengths, rates = np.array([rule.size for rule in rules]), np.array([rule.rate for rule in rules])
    circuits = [None if has_small_table(rule.definition) else rule.definition for rule in rules]
    # The table of a large logical rule is indexed by the result of each of its functions, and not by its parents.
    cumulative = [
        np.cumsum(circuit.channel if isinstance(circuit, LogicalRule) else rule.table, axis=-1)
        for rule, circuit in zip(rules, circuits, strict=True)
    ]
    tables = np.concatenate([(table / table[..., -1:]).ravel() for table in cumulative])
    offsets = np.cumsum([0, *(table.size for table in cumulative)])
    parents = np.array([parent for rule in rules for parent in rule.parents], dtype=np.int64)
    parent_offsets = np.cumsum([0, *(len(rule.parents) for rule in rules)])
    thresholds = np.cumsum(rates) if np.ptp(rates) else np.zeros(0)
    network = (np.array(get_sampling_order(rules)), lengths, parent_offsets, parents, offsets, tables, thresholds)
    program, mean_updates = _pack_circuits(circuits), rates.sum() * (time_step or 0.0)
    work = len(starts) * row_count * (4 + len(program[1]) / n) * (mean_updates or n)
    kernel = select_kernel(_sample_rule_paths, work)

    def sample_paths(batch: Array, batch_rng: np.random.Generator) -> Array:
        path = np.empty((n, len(batch) * row_count), dtype=np.min_scalar_type(-lengths.max()))
        kernel(network, program, batch, mean_updates, batch_rng, path)
        return path

    return _sample_in_tasks(sample_paths, starts, rng, n_jobs)


def _pack_circuits(circuits: Sequence[object]) -> tuple[Array, ...]:
    """Concatenate the gates of the logical rules, and their functions as rows of (cumulative weight, outputs)."""
    rules = [item if isinstance(item, LogicalRule) else LogicalRule((), (), (), ()) for item in circuits]
    functions = [
        [
            value
            for weight, outputs in zip(accumulate(rule.weights), rule.outputs, strict=True)
            for value in (weight, *outputs)
        ]
        for rule in rules
    ]
    return (
        np.cumsum([0, *(len(rule.gates) for rule in rules)]),
        np.array([gate for rule in rules for gate in rule.gates], dtype=np.int64).reshape(-1, 2),
        np.cumsum([0, *map(len, functions)]),
        np.array([value for values in functions for value in values], dtype=float),
    )


def _sample_rule_paths(
    network: tuple[Array, ...],
    program: tuple[Array, ...],
    starts: Array,
    mean_updates: float,
    rng: np.random.Generator,
    path: Array,
) -> None:
    order, lengths, parent_offsets, parents, offsets, tables, thresholds = network
    gate_offsets, gates, function_offsets, functions = program
    n, row_count = len(order), path.shape[1] // len(starts)
    values, signals = np.zeros(2 * n, dtype=np.int64), np.zeros(1 + 2 * lengths.sum() + len(gates), dtype=np.int64)
    for row in range(path.shape[1]):
        if row % row_count == 0:
            values[n:] = starts[row // row_count]
        for axis in range(n):
            path[axis, row] = values[axis] = values[n + axis]
        for update in range(rng.poisson(mean_updates) if mean_updates else n):
            if len(thresholds):
                axis = int(np.searchsorted(thresholds[:-1], rng.random() * thresholds[-1]))
            else:
                axis = int(rng.random() * n) if mean_updates else order[update]
            entry, function = 0, function_offsets[axis]
            if function == function_offsets[axis + 1]:
                for index in range(parent_offsets[axis], parent_offsets[axis + 1]):
                    entry = entry * lengths[parents[index] % n] + values[parents[index]]
            else:
                count = 1
                for index in range(parent_offsets[axis], parent_offsets[axis + 1]):
                    for level in range(1, lengths[parents[index] % n]):
                        signals[count] = values[parents[index]] >= level
                        count += 1
                for gate in range(gate_offsets[axis], gate_offsets[axis + 1]):
                    left, right = gates[gate, 0], gates[gate, 1]
                    signals[count] = (signals[left >> 1] ^ left & 1) & (signals[right >> 1] ^ right & 1)
                    count += 1
                uniform = rng.random()
                while functions[function] <= uniform and function + lengths[axis] < function_offsets[axis + 1]:
                    function += lengths[axis]
                for index in range(function + 1, function + lengths[axis]):
                    entry += signals[int(functions[index]) >> 1] ^ int(functions[index]) & 1
            entry, uniform, value = offsets[axis] + entry * lengths[axis], rng.random(), 0
            while tables[entry + value] <= uniform:
                value += 1
            values[n + axis] = value
            if mean_updates:
                values[axis] = value
