"""The compiled direct method. It interprets a `Program`, so one cached kernel serves every network.

A channel has one transition from each of the coupled processes, and fires at the largest of their rate bounds. Each
transition is then accepted with the ratio of its rate to that bound. This thinning is exact for rates that depend on
time (Lewis and Shedler), and is Anderson's split coupling for several processes.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from ...._utils.arrays import Array

# The opcode of an operation is its index. Any other operation is evaluated by the callback.
OPERATIONS = (
    *("add", "sub", "mul", "div", "min", "max", "where", "lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not"),
    *("neg", "abs", "floor", "ceil", "mod", "sqrt", "pow", "exp", "log", "sin", "cos", "tanh"),
)
TIME_REGISTER, END_REGISTER, ONE_REGISTER, FIRST_VARIABLE = range(4)
FINISHED, PAUSED, INVALID_RATE, INVALID_DELAY, INVALID_ASSIGNMENT, TOO_MANY_EVENTS = range(6)
_EXECUTED = -1
# The entries of `cursor`. NEXT_OUTPUT is -1 before a trajectory starts.
TRAJECTORY, NEXT_OUTPUT, QUEUE_LENGTH, STEP_COUNT, FAILED_INDEX = range(5)
MAX_CASCADE_LENGTH = 10**5  # executions of events at one time
_MAX_REJECTION_EXCESS = 4
_TIME_RESOLUTION = 1e-14  # relative

_compile_helper = numba.njit(error_model="numpy", _nrt=False)  # type: ignore[call-overload]


class Program(NamedTuple):
    """The tables of some coupled jump processes. Transition k + p * channel_count belongs to the process p."""

    code: Array  # rows (opcode, result, three operands)
    formulas: Array  # rows (first instruction, end, result register); formula 0 is the constant 0
    # The rate, or its bound in the window, is coefficient * r[first] * (r[second] - offset) after running the code.
    operands: Array  # rows (first, second, first instruction, end, formula of the exact rate or 0)
    factors: Array  # rows (coefficient, offset)
    changed_registers: Array  # indexed [transition, entry], padded with changes of 0
    changes: Array
    dependent_starts: Array  # `dependents[start[k] : start[k + 1]]` are the channels to update after channel k fires
    dependents: Array  # the last range has all channels
    # Rows (trigger, delay, priority or 0, first assignment, end, register of the trigger's last value, two flags).
    events: Array
    assignments: Array  # rows (register, formula)
    triggers_constant: int  # the formula that is 1 if no trigger changes in the window, or 0 without timed triggers
    depends_on_time: bool
    is_dense: bool  # a few transitions of one process, without code or events


@intrinsic
def _invoke_callback(typing_context: Any, address: Any, index: Any) -> Any:
    """Call the C function `double f(int64 index)` at `address`."""

    def generate_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer_type = ir.FunctionType(ir.DoubleType(), [ir.IntType(64)]).as_pointer()
        return builder.call(builder.inttoptr(arguments[0], pointer_type), arguments[1:])

    return numba.float64(numba.int64, numba.int64), generate_call


@_compile_helper
def _run_code(code: Array, begin: int, end: int, r: Array, callback: int) -> None:
    for line in range(begin, end):
        opcode, a, b = code[line, 0], r[code[line, 2]], r[code[line, 3]]
        if opcode == 0:
            value = a + b
        elif opcode == 1:
            value = a - b
        elif opcode == 2:
            value = a * b
        elif opcode == 3:
            value = a / b
        elif opcode == 4:
            value = np.minimum(a, b)
        elif opcode == 5:
            value = np.maximum(a, b)
        elif opcode == 6:
            value = b if a != 0 else r[code[line, 4]]
        elif opcode == 7:
            value = 1.0 * (a < b)
        elif opcode == 8:
            value = 1.0 * (a <= b)
        elif opcode == 9:
            value = 1.0 * (a > b)
        elif opcode == 10:
            value = 1.0 * (a >= b)
        elif opcode == 11:
            value = 1.0 * (a == b)
        elif opcode == 12:
            value = 1.0 * (a != b)
        elif opcode == 13:
            value = 1.0 * ((a != 0) & (b != 0))
        elif opcode == 14:
            value = 1.0 * ((a != 0) | (b != 0))
        elif opcode == 15:
            value = 1.0 * (a == 0)
        elif opcode == 16:
            value = -a
        elif opcode == 17:
            value = abs(a)
        elif opcode == 18:
            value = np.floor(a)
        elif opcode == 19:
            value = np.ceil(a)
        elif opcode == 20:
            value = a % b
        elif opcode == 21:
            value = np.sqrt(a)
        elif opcode == 22:
            value = math.pow(a, b)
        elif opcode == 23:
            value = math.exp(a)
        elif opcode == 24:
            value = math.log(a)
        elif opcode == 25:
            value = math.sin(a)
        elif opcode == 26:
            value = math.cos(a)
        elif opcode == 27:
            value = math.tanh(a)
        else:
            value = _invoke_callback(callback, opcode - len(OPERATIONS))  # type: ignore[call-arg]
        r[code[line, 1]] = value


@_compile_helper
def _evaluate_formula(code: Array, formulas: Array, index: int, r: Array, callback: int) -> float:
    _run_code(code, formulas[index, 0], formulas[index, 1], r, callback)
    return r[formulas[index, 2]]


@_compile_helper
def _execute_events(program: Program, r: Array, queue: Array, cursor: Array, callback: int, rng: Any) -> int:
    """Execute the events that are due, as `EventQueue` does. A row of `queue` is (time, event, assigned values)."""
    code, formulas, events, assignments = program.code, program.formulas, program.events, program.assignments
    time = r[TIME_REGISTER]
    for execution_count in range(MAX_CASCADE_LENGTH):
        length = cursor[QUEUE_LENGTH]
        for event in range(len(events)):
            is_true = _evaluate_formula(code, formulas, events[event, 0], r, callback) != 0
            if is_true and r[events[event, 5]] == 0:
                cursor[FAILED_INDEX] = event
                delay = _evaluate_formula(code, formulas, events[event, 1], r, callback)
                if not delay >= 0 or length == len(queue):
                    return TOO_MANY_EVENTS if delay >= 0 else INVALID_DELAY
                queue[length, 0], queue[length, 1] = time + delay, event
                for index in range(events[event, 4] - events[event, 3]):
                    formula = assignments[events[event, 3] + index, 1]
                    queue[length, 2 + index] = _evaluate_formula(code, formulas, formula, r, callback)
                length += 1
            r[events[event, 5]] = is_true
        remaining_count, chosen, highest, tie_count = 0, -1, -math.inf, 0
        for row in range(length):
            event = int(queue[row, 1])
            if event < 0 or (events[event, 6] == 0 and r[events[event, 5]] == 0):  # executed or cancelled
                continue
            for column in range(queue.shape[1] if row != remaining_count else 0):
                queue[remaining_count, column] = queue[row, column]
            if queue[row, 0] <= time * (1 + _TIME_RESOLUTION):
                chosen = remaining_count if chosen < 0 else chosen
                priority = _evaluate_formula(code, formulas, events[event, 2], r, callback)
                if events[event, 2] != 0 and priority >= highest:
                    tie_count, highest = tie_count + 1 if priority == highest else 1, priority
                    chosen = remaining_count if rng.random() * tie_count < 1 else chosen
            remaining_count += 1
        cursor[QUEUE_LENGTH] = remaining_count
        if chosen < 0:
            return _EXECUTED if execution_count else FINISHED
        event = int(queue[chosen, 1])
        cursor[FAILED_INDEX] = event
        first, count = events[event, 3], events[event, 4] - events[event, 3]
        for index in range(0 if events[event, 7] else count):
            queue[chosen, 2 + index] = _evaluate_formula(code, formulas, assignments[first + index, 1], r, callback)
        for index in range(count):
            if not math.isfinite(queue[chosen, 2 + index]):
                return INVALID_ASSIGNMENT
            r[assignments[first + index, 0]] = queue[chosen, 2 + index]
        queue[chosen, 1] = -1
    return TOO_MANY_EVENTS


@_compile_helper
def _shorten_window(program: Program, r: Array, callback: int) -> None:
    """Bisect for a time up to which no trigger changes, and after which one may."""
    constant_until, changed_by = r[TIME_REGISTER], r[END_REGISTER]
    while True:
        if _evaluate_formula(program.code, program.formulas, program.triggers_constant, r, callback):
            constant_until = r[END_REGISTER]
        else:
            changed_by = r[END_REGISTER]
        r[END_REGISTER] = constant_until + (changed_by - constant_until) / 2
        if not constant_until < r[END_REGISTER] < changed_by:
            r[END_REGISTER] = constant_until
            return


@_compile_helper
def _run_dense_steps(program: Program, r: Array, sums: Array, end: float, max_step_count: int, rng: Any) -> int:
    """Advance up to the time `end`, recomputing all rates in each step. This has no unpredictable branch."""
    operands, factors = program.operands, program.factors
    changed_registers, changes, time = program.changed_registers, program.changes, r[TIME_REGISTER]
    for step in range(max_step_count):
        waiting_time, fraction, total = rng.standard_exponential(), rng.random(), 0.0
        for k in range(len(factors)):
            total += factors[k, 0] * r[operands[k, 0]] * (r[operands[k, 1]] - factors[k, 1])
            sums[k] = total
        time += waiting_time / total
        if not time < end:
            r[TIME_REGISTER] = end
            return step + 1
        threshold, fired = fraction * total, np.uint64(0)
        for k in range(len(factors) - 1):
            fired += np.uint64(sums[k] <= threshold)
        for entry in range(changes.shape[1]):
            r[changed_registers[fired, entry]] += changes[fired, entry]
    r[TIME_REGISTER] = time
    return max_step_count


@_compile_helper
def _run_steps(
    program: Program,
    r: Array,
    rates: Array,
    tree: Array,
    queue: Array,
    cursor: Array,
    end: float,
    max_step_count: int,
    callback: int,
    rng: Any,
) -> int:
    """Advance up to the time `end`, updating only the affected rates. `tree` is a binary tree of their sums."""
    code, formulas, operands, factors = program.code, program.formulas, program.operands, program.factors
    changed_registers, changes = program.changed_registers, program.changes
    dependent_starts, dependents = program.dependent_starts, program.dependents
    channel_count, leaf_start, one = np.uint64(len(dependent_starts) - 2), np.uint64(len(tree) // 2), np.uint64(1)
    transition_count, fired, time = np.uint64(len(rates)), channel_count, r[TIME_REGISTER]
    window, window_end, rejection_excess, has_events = end - time, -math.inf, 0, len(program.events) > 0
    while cursor[STEP_COUNT] < max_step_count:
        cursor[STEP_COUNT] += 1
        r[TIME_REGISTER], boundary = time, end
        if has_events:
            status = _execute_events(program, r, queue, cursor, callback, rng)
            if status > FINISHED:
                return status
            fired = channel_count if status == _EXECUTED else fired
            for row in range(cursor[QUEUE_LENGTH]):
                boundary = min(boundary, queue[row, 0])
        if time >= end:
            return FINISHED
        if program.depends_on_time:
            if time >= window_end:
                r[END_REGISTER], fired, window = min(time + window, end), channel_count, 2 * window
            if program.triggers_constant:
                _shorten_window(program, r, callback)
            window_end = np.nextafter(r[END_REGISTER], math.inf)
            boundary = min(boundary, window_end)
        for position in range(dependent_starts[fired], dependent_starts[fired + one]):
            k = np.uint64(dependents[position])
            node, bound = leaf_start + k, 0.0
            while k < transition_count:
                if operands[k, 2] < operands[k, 3]:
                    _run_code(code, operands[k, 2], operands[k, 3], r, callback)
                rate = factors[k, 0] * r[operands[k, 0]] * (r[operands[k, 1]] - factors[k, 1])
                if not 0 <= rate < math.inf:
                    if operands[k, 4] and r[END_REGISTER] > time:
                        rate = math.inf  # the window is too long for a finite bound
                    elif not -1e-13 * tree[1] < rate < 0:
                        cursor[FAILED_INDEX], rates[k] = k, rate
                        return INVALID_RATE
                rates[k], bound = rate, rate if rate > bound else bound
                k += channel_count
            tree[node] = bound
            while node > one:
                bound += tree[node ^ one]
                node >>= one
                tree[node] = bound
        if (tree[1] == math.inf or rejection_excess > _MAX_REJECTION_EXCESS) and program.depends_on_time:
            shorter = (r[END_REGISTER] - time) / 2
            window, window_end, rejection_excess = min(shorter, window / 4), time, 0
            continue
        time += rng.standard_exponential() / tree[1]
        if not time < boundary:
            time, fired = boundary, channel_count
            window = max(window, 1e-16 * abs(time), 1e-300)
            continue
        threshold, node = rng.random() * tree[1], one
        while node < leaf_start:
            node += node
            left = tree[node]
            is_right = threshold >= left
            threshold -= left * is_right
            node += np.uint64(is_right)
        fired = min(node - leaf_start, channel_count - one)
        r[TIME_REGISTER], is_accepted, k = time, False, fired
        while k < transition_count:
            rate = rates[k]
            if operands[k, 4]:
                rate = _evaluate_formula(code, formulas, operands[k, 4], r, callback)
                if not rate > -1e-13 * tree[1]:
                    cursor[FAILED_INDEX], rates[k] = k, rate
                    return INVALID_RATE
            if threshold < rate:
                is_accepted = True
                for entry in range(changes.shape[1]):
                    r[changed_registers[k, entry]] += changes[k, entry]
            k += channel_count
        rejection_excess = max(rejection_excess - 1, 0) if is_accepted else rejection_excess + 1
    r[TIME_REGISTER] = time
    return PAUSED


def run_trajectories(
    program: Program,
    initial_registers: Array,
    starts: Array,
    times: Array,
    paths: Array,
    workspace: tuple[Array, Array, Array, Array],
    cursor: Array,
    max_step_count: int,
    callback: int,
    rng: np.random.Generator,
) -> int:
    """Fill `paths` [variable, trajectory, time] from `cursor` on, and return a status. After PAUSED, call it again.

    `starts` is indexed [variable, trajectory], and its last row has the initial times.
    """
    r, rates, tree, queue = workspace
    for trajectory in range(cursor[TRAJECTORY], starts.shape[1]):
        if cursor[NEXT_OUTPUT] < 0:
            for register in range(len(r)):
                r[register] = initial_registers[register]
            for variable in range(len(paths)):
                r[FIRST_VARIABLE + variable] = starts[variable, trajectory]
            r[TIME_REGISTER], cursor[NEXT_OUTPUT], cursor[QUEUE_LENGTH] = starts[-1, trajectory], 0, 0
        for output in range(cursor[NEXT_OUTPUT], len(times)):
            end = times[output]
            if program.is_dense:
                cursor[STEP_COUNT] += _run_dense_steps(program, r, rates, end, max_step_count - cursor[STEP_COUNT], rng)
                if r[TIME_REGISTER] < end:
                    return PAUSED
            else:
                status = _run_steps(program, r, rates, tree, queue, cursor, end, max_step_count, callback, rng)
                if status != FINISHED:
                    return status
            for variable in range(len(paths)):
                paths[variable, trajectory, output] = r[FIRST_VARIABLE + variable]
            cursor[NEXT_OUTPUT] += 1
        cursor[TRAJECTORY], cursor[NEXT_OUTPUT] = trajectory + 1, -1
    return FINISHED
