"""The compiled loops: an interpreter of bit-parallel programs, and population counts.

Importing this module loads numba. The kernels do not depend on the model, so they are compiled once and cached.
Random numbers are hashes of (seed, block, event, instruction), so two runs with one seed have common noise.
"""

from typing import Any

import numpy as np

from ...._utils.arrays import Array
from ...._utils.jit import compile_kernel
from .blocks import count_block_bits, count_word_bits, fill_block, load_block, rotate_words, store_block
from .program import AND, BLOCK_SIZE, BLOCK_WORDS, DRAW, POOL_WORDS, Program

_ALIGNMENT_WORDS = 8  # a cache line
_U = np.uint64
_ZERO, _ONE = _U(0), _U(1)
_EVENT_INCREMENT, _SALT_INCREMENT = _U(0x9E3779B97F4A7C15), _U(0xD1B54A32D192ED03)


@compile_kernel
def _hash_word(word: Any) -> Any:
    """Apply the finalizer of SplitMix64."""
    word = (word ^ (word >> _U(30))) * _U(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> _U(27))) * _U(0x94D049BB133111EB)
    return word ^ (word >> _U(31))


@compile_kernel
def run_program(program: Program, states: Array, seed: Any, event_counts: Array, candidate_count: int) -> Array:
    """Return `states` after `event_counts` events: one count for each trajectory, or a single count for all.

    With `candidate_count` 0, an event updates all segments synchronously. Otherwise each trajectory selects one of
    that many candidates, uniformly. They are all segments if there are enough, and else drawn for the whole block.
    """
    instructions, segments = program.instructions, program.segments
    pools, pool_thresholds = program.pools, program.pool_thresholds
    plane_count, word_count, segment_count = states.shape[0], states.shape[1], len(segments)
    masks = program.register_count * BLOCK_WORDS  # the trajectories that select each candidate
    live = masks + max(candidate_count, 1) * BLOCK_WORDS  # those that have events left
    buffer = np.zeros(live + BLOCK_WORDS + _ALIGNMENT_WORDS, dtype=np.uint64)
    registers, result = buffer[-np.int64(buffer.ctypes.data // 8) % _ALIGNMENT_WORDS :], np.empty_like(states)
    for start in range(0, word_count, BLOCK_WORDS):
        for plane in range(plane_count):
            store_block(registers, (1 + plane) * BLOCK_WORDS, load_block(states, plane * word_count + start))
        counts = event_counts if len(event_counts) == 1 else event_counts[64 * start :][:BLOCK_SIZE]
        # Sort the trajectories by their event counts, into one linked list for each count.
        min_count, max_count = counts.min(), counts.max()
        heads, links = np.full(max_count - min_count + 1, -1), np.empty(len(counts), dtype=np.int64)
        for lane in range(len(counts)):
            links[lane], heads[counts[lane] - min_count] = heads[counts[lane] - min_count], lane
        store_block(registers, live, fill_block(-1))
        block_key = _hash_word(seed + _U(start) * _SALT_INCREMENT)
        for event in range(max_count):
            lane = heads[event - min_count] if event >= min_count else -1
            while lane >= 0:
                registers[live + (lane >> 6)] &= ~(_ONE << _U(lane & 63))
                lane = links[lane]
            key = _hash_word(block_key + _U(event) * _EVENT_INCREMENT)
            store_block(registers, masks, load_block(registers, live))
            mask_count = 1
            while mask_count < candidate_count:  # split each mask by a fair coin, which is pool 0
                random = _hash_word(key - _U(mask_count) * _SALT_INCREMENT)
                coins = rotate_words(load_block(pools, (random >> _U(6)) % _U(POOL_WORDS)), random)
                for mask in range(masks, masks + mask_count * BLOCK_WORDS, BLOCK_WORDS):
                    selected = load_block(registers, mask) & coins
                    store_block(registers, mask + mask_count * BLOCK_WORDS, selected)
                    store_block(registers, mask, load_block(registers, mask) ^ selected)
                mask_count *= 2
            for candidate in range(min(candidate_count, segment_count) if candidate_count else 1):
                first, last = (candidate, candidate) if candidate_count else (0, segment_count - 1)
                if 0 < candidate_count < segment_count:
                    random = _hash_word(key - _U(candidate_count + candidate) * _SALT_INCREMENT)
                    first = last = np.int64(((random >> _U(32)) * _U(segment_count)) >> _U(32))  # type: ignore[assignment]
                mask = masks + candidate * BLOCK_WORDS
                for row in range(_U(segments[first, 0]), _U(segments[last, 1])):
                    operation, output = instructions[row, 0], instructions[row, 1] * BLOCK_WORDS
                    literal, argument = instructions[row, 2], instructions[row, 3]
                    value = load_block(registers, (literal >> 1) * BLOCK_WORDS) ^ fill_block(-(literal & 1))
                    if operation == AND:
                        other = load_block(registers, (argument >> 1) * BLOCK_WORDS) ^ fill_block(-(argument & 1))
                        store_block(registers, output, value & other)
                        continue
                    random = _hash_word(key + _U(instructions[row, 4]) * _SALT_INCREMENT)
                    if operation == DRAW:
                        store_block(registers, 0, value & load_block(registers, mask))
                        _draw_values(
                            program.draws[argument], program.operands, program.thresholds, registers, output, random
                        )
                    elif (random >> _U(24)) < pool_thresholds[_U(argument)]:
                        offset = 2 * POOL_WORDS * argument + np.int64((random >> _U(6)) % _U(POOL_WORDS))
                        store_block(registers, output, value ^ rotate_words(load_block(pools, offset), random))
                    else:
                        store_block(registers, output, value)
                for segment in range(_U(first), _U(last + 1)):
                    literal = segments[segment, 4]
                    accepted = load_block(registers, (literal >> 1) * BLOCK_WORDS) ^ fill_block(-(literal & 1))
                    selected = accepted & load_block(registers, mask)
                    for register in range(1 + segments[segment, 2], 1 + segments[segment, 3]):
                        current = load_block(registers, register * BLOCK_WORDS)
                        changed = current ^ load_block(registers, (register + plane_count) * BLOCK_WORDS)
                        store_block(registers, register * BLOCK_WORDS, current ^ (changed & selected))
        for plane in range(plane_count):
            store_block(result, plane * word_count + start, load_block(registers, (1 + plane) * BLOCK_WORDS))
    return result


@compile_kernel
def _draw_values(draw: Array, operands: Array, thresholds: Array, registers: Array, output: int, key: Any) -> None:
    """Sample a table row for each trajectory that is set in register 0, and clear that register again."""
    operand_start, operand_stop, table_start, threshold_count = _U(draw[0]), _U(draw[1]), _U(draw[2]), _U(draw[3])
    for word in range(_U(BLOCK_WORDS)):
        pending, registers[word] = registers[word], _ZERO
        while pending:
            bit, pending = count_word_bits(~pending & (pending - _ONE)), pending & (pending - _ONE)
            entry, value = table_start, _ZERO
            for operand in range(operand_start, operand_stop):
                entry += ((registers[operands[operand, 0] * _U(BLOCK_WORDS) + word] >> bit) & _ONE) * operands[
                    operand, 1
                ]
            uniform = _hash_word(key + (word * _U(64) + bit) * _EVENT_INCREMENT) >> _ONE
            for level in range(threshold_count):
                value += _U(uniform >= thresholds[entry + level])
            for position in range(_U(draw[4])):
                address = _U(output) + position * _U(BLOCK_WORDS) + word
                registers[address] ^= (((registers[address] >> bit) ^ (value >> position)) & _ONE) << bit


@compile_kernel
def count_intersections(first: Array, rows: Array, second: Array, group_count: int) -> Array:
    """Return the number of bits set in both `first[rows[i]]` and `second[j]`, indexed [group, i, j]."""
    word_count, length = first.shape[1], first.shape[1] // group_count
    counts = np.empty((group_count, len(rows), len(second)), dtype=np.int64)
    for index, row in enumerate(rows):
        for group in range(group_count):
            for column in range(len(second)):
                total = 0
                for start in range(group * length, (group + 1) * length, BLOCK_WORDS):
                    pair = load_block(first, row * word_count + start) & load_block(second, column * word_count + start)
                    total += count_block_bits(pair)
                counts[group, index, column] = total
    return counts


@compile_kernel
def count_patterns(planes: Array, width: int, group_count: int) -> Array:
    """Return the histogram of the codes whose bit i is `planes[i]`, indexed [group, code]."""
    counts, size = np.zeros((group_count, 1 << len(planes)), dtype=np.int64), _U(width)
    masks, block_count = np.empty(width << len(planes), dtype=np.uint64), planes.shape[1] // width
    for block in range(block_count):
        masks[:width] = ~_ZERO
        for plane in range(len(planes)):
            for code in range(1 << plane):
                low, high, start = _U(code) * size, _U(code + (1 << plane)) * size, _U(block) * size
                for offset in range(size):
                    selected = masks[low + offset] & planes[_U(plane), start + offset]
                    masks[high + offset] = selected
                    masks[low + offset] ^= selected
        for code in range(1 << len(planes)):
            total = _ZERO
            for offset in range(size):
                total += count_word_bits(masks[_U(code) * size + offset])
            counts[block * group_count // block_count, code] += np.int64(total)
    return counts


@compile_kernel
def unpack_codes(planes: Array) -> Array:
    """Return the code of each trajectory, whose bit i is `planes[i]`."""
    codes = np.zeros(64 * planes.shape[1], dtype=np.uint64)
    for word in range(planes.shape[1]):
        for plane in range(len(planes)):
            bits, start = planes[plane, word], _U(64 * word)
            for bit in range(_U(64)):
                codes[start + bit] |= ((bits >> bit) & _ONE) << _U(plane)
    return codes.view(np.int64)


@compile_kernel
def compute_informations(sums: Array, source_count: int, condition_count: int, is_rate: bool) -> Array:
    """Return I(outcome; source | condition) for each row of `sums`, a flat table [source, condition, outcome].

    For a rate, the last outcome is the frequency of the source and the condition. A table of all pairs has millions
    of rows with 8 cells, on which `compute_conditional_information` takes four times as long.
    """
    width = sums.shape[1] // (source_count * condition_count)
    results, weights = np.zeros(len(sums)), np.empty(source_count)
    for row in range(len(sums)):
        total, sample_count = 0.0, 0.0
        for condition in range(condition_count):
            condition_weight = 0.0
            for source in range(source_count):
                start, weights[source] = (source * condition_count + condition) * width, 0
                for cell in range(start + (width - 1) * is_rate, start + width):
                    weights[source] += sums[row, cell]
                condition_weight += weights[source]
            sample_count += condition_weight
            for outcome in range(width - is_rate):
                pooled = 0.0
                for source in range(source_count):
                    pooled += sums[row, (source * condition_count + condition) * width + outcome]
                for source in range(source_count):
                    count = sums[row, (source * condition_count + condition) * width + outcome]
                    if count > 0:
                        total += count * np.log(count * condition_weight / (pooled * weights[source]))
        results[row] = max(total, 0.0) / sample_count
    return results
