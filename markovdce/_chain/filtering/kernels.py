"""Loops that sample a path of a chain, and run the forward filter along it."""

import numpy as np

from ..._utils.arrays import Array

_MAX_EXPONENT = 30.0  # of one exponential series
_SERIES_TOLERANCE = 1e-10


def sample_path(
    indptr: Array,
    indices: Array,
    data: Array,
    exit_rates: Array,
    sample_interval: float,
    state: int,
    sample_count: int,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array]:
    """Return the state after each event, the time since the previous event, and whether the event is a sample.

    A `sample_interval` of 0 means discrete time, in which every step is a sample.
    """
    states, durations, is_sample, remaining_time = [state], [0.0], [False], sample_interval
    while sample_count:
        duration = rng.standard_exponential() / exit_rates[state] if sample_interval else -1.0
        is_jump = duration < remaining_time
        if is_jump:
            threshold, entry = rng.random() * exit_rates[state], indptr[state]
            while entry < indptr[state + 1] - 1 and threshold >= data[entry]:
                threshold -= data[entry]
                entry += 1
            state = indices[entry]
        states.append(state)
        durations.append(min(duration, remaining_time))
        is_sample.append(not (sample_interval and is_jump))
        remaining_time = sample_interval if is_sample[-1] else remaining_time - duration
        sample_count -= is_sample[-1]
    return np.array(states), np.array(durations), np.array(is_sample)


def run_filter(
    indptr: Array,
    indices: Array,
    data: Array,
    exit_rates: Array,
    continuous: bool,
    offsets: Array,
    predictions: Array,
    belief: Array,
    classes: Array,
    durations: Array,
    is_sample: Array,
    outputs: Array,
) -> int:
    """Update `belief`, which has a slot for each state of the largest class, and add its predictions to `outputs`.

    Return the number of operations, or -1 if the path has probability 0.
    """
    term, product = np.zeros(len(belief)), np.zeros(len(belief))

    def multiply_block(vector: Array, start: int, stop: int, next_start: int, next_stop: int) -> int:
        for slot in range(next_stop - next_start):
            product[slot] = 0.0
        for state in range(start, stop):
            for entry in range(indptr[state], indptr[state + 1]):
                if next_start <= indices[entry] < next_stop:
                    product[indices[entry] - next_start] += vector[state - start] * data[entry]
        return indptr[stop] - indptr[start] + 10

    elapsed, sample_index, work = 0.0, 0, 0
    for event in range(1, len(classes)):
        elapsed += durations[event]
        is_observed = not continuous or classes[event] != classes[event - 1]
        if not (is_observed or is_sample[event]):
            continue
        start, stop = offsets[classes[event - 1]], offsets[classes[event - 1] + 1]
        max_rate = 0.0
        for state in range(start, stop):
            max_rate = max(max_rate, exit_rates[state])
        while continuous and stop - start > 1 and elapsed > 0:  # uniformization, without the common factor
            duration = min(elapsed, _MAX_EXPONENT / max_rate)
            elapsed, order, total, increment = elapsed - duration, 0, 1.0, 1.0
            for slot in range(stop - start):
                term[slot] = belief[slot]
            while increment > _SERIES_TOLERANCE * total:
                work += multiply_block(term, start, stop, start, stop)
                order, increment = order + 1, 0.0
                for slot in range(stop - start):
                    term[slot] = (product[slot] + (max_rate - exit_rates[start + slot]) * term[slot]) * (
                        duration / order
                    )
                    belief[slot] += term[slot]
                    increment += term[slot]
                total += increment
            for slot in range(stop - start):
                belief[slot] /= total
        elapsed = 0.0
        if is_observed:
            next_start, next_stop = offsets[classes[event]], offsets[classes[event] + 1]
            work += multiply_block(belief, start, stop, next_start, next_stop)
            start, stop, total = next_start, next_stop, 0.0
            for slot in range(stop - start):
                total += product[slot]
            if not total:
                return -1
            for slot in range(stop - start):
                belief[slot] = product[slot] / total
        if is_sample[event]:
            for slot in range(stop - start):
                for outcome in range(predictions.shape[1]):
                    outputs[sample_index, outcome] += belief[slot] * predictions[start + slot, outcome]
            sample_index += 1
    return work
