"""Compiled kernels of multifrontal GTH elimination: nested dissection, the assembly tree and the dense fronts.

Importing this module loads numba.
"""

import numpy as np

from .._utils.arrays import Array
from .._utils.jit import compile_kernel

_MAX_LEAF_SIZE = 12  # subgraphs with at most this many nodes are not dissected
_PANEL_WIDTH = 48  # pivots between matrix products


@compile_kernel
def _search_breadth_first(
    indptr: Array, indices: Array, root: int, part: Array, level: Array, queue: Array, head: int
) -> int:
    """Write the nodes of the part of `root` into `queue` from index `head`, breadth first. Return the end index."""
    queue[head], level[root], end = root, 0, head + 1
    while head < end:
        node = queue[head]
        head += 1
        for entry in range(indptr[node], indptr[node + 1]):
            neighbor = indices[entry]
            if level[neighbor] < 0 and part[neighbor] == part[root]:
                level[neighbor] = level[node] + 1
                queue[end] = neighbor
                end += 1
    return end


@compile_kernel
def _order_pendant_trees(indptr: Array, indices: Array, part: Array, order: Array) -> int:
    """Write the nodes of pendant trees, which cause no fill-in, to the start of `order`. Return their count."""
    degree, count = np.zeros(len(part), np.int64), 0
    for node in range(len(part)):
        for entry in range(indptr[node], indptr[node + 1]):
            degree[node] += part[indices[entry]] == 0
        if part[node] == 0 and degree[node] <= 1:
            order[count] = node
            count += 1
    head = 0
    while head < count:
        node = order[head]
        part[node] = -1
        head += 1
        for entry in range(indptr[node], indptr[node + 1]):
            neighbor = indices[entry]
            degree[neighbor] -= 1
            if part[neighbor] == 0 and degree[neighbor] == 1:
                order[count] = neighbor
                count += 1
    return count


@compile_kernel
def _find_separator(level: Array, queue: Array, low: int, high: int) -> tuple[int, int]:
    """Return the range in `queue` of the search level that is the best separator, or (`low`, `high`) if none is."""
    min_cost, first, stop, begin = np.inf, low, high, low
    for end in range(low + 1, high):
        if level[queue[end]] != level[queue[begin]]:
            cost = (end - begin) / ((begin - low) * float(high - end))
            cost += 10 * min(begin - low, high - end) < high - low  # penalize unbalanced separators
            if cost < min_cost:
                min_cost, first, stop = cost, begin, end
            begin = end
    return first, stop


@compile_kernel
def compute_dissection_order(indptr: Array, indices: Array, tail: Array, max_width: int) -> tuple[Array, Array]:
    """Return a nested-dissection order that ends with `tail`, and a mask of the first pivot of each front.

    The order is empty if a separator has more than `max_width` nodes.
    """
    n = len(indptr) - 1
    order, queue, is_front_start = np.empty(n, np.int64), np.empty(n, np.int64), np.zeros(n + 1, np.bool_)
    part, level = np.zeros(n, np.int32), np.full(n, -1, np.int32)
    tail_start = n - len(tail)
    for i in range(len(tail)):
        part[tail[i]], order[tail_start + i] = -1, tail[i]
    pendant_count = filled = _order_pendant_trees(indptr, indices, part, order)
    for node in range(n):
        if part[node] == 0:
            order[filled] = node
            filled += 1
    is_front_start[: pendant_count + 1] = is_front_start[tail_start] = is_front_start[n] = True
    pending, part_count, budget = [(pendant_count, tail_start)], 0, 200 * n
    while pending:
        low, high = pending.pop()
        is_front_start[low] = True
        if high - low <= _MAX_LEAF_SIZE:
            continue
        part_count += 1
        for i in range(low, high):
            part[order[i]], level[order[i]] = part_count, -1
        end = _search_breadth_first(indptr, indices, order[low], part, level, queue, low)
        if end < high:  # disconnected: dissect each component separately
            pending.append((low, end))
            for i in range(low, high):
                if level[order[i]] < 0:
                    begin, end = end, _search_breadth_first(indptr, indices, order[i], part, level, queue, end)
                    pending.append((begin, end))
            for i in range(low, high):
                order[i] = queue[i]
            continue
        for i in range(low, high):
            level[order[i]] = -1
        # A pseudo-peripheral root gives narrow levels.
        _search_breadth_first(indptr, indices, queue[high - 1], part, level, queue, low)
        first, stop = _find_separator(level, queue, low, high)
        budget -= (high - low) * (10 if 10 * min(first - low, high - stop) < high - low > 1000 else 1)
        if budget < 0:  # only unbalanced separators exist, so treat the remainder as dense
            first, stop = low, high
        if stop - first > max_width:
            return order[:0], is_front_start
        separator_start = high - (stop - first)
        for i in range(low, high):
            order[i if i < first else i + separator_start - first if i < stop else i - (stop - first)] = queue[i]
        is_front_start[separator_start] = True
        if first > low:
            pending.append((low, first))
            pending.append((first, separator_start))
    return order, is_front_start


@compile_kernel
def build_assembly_tree(
    indptr: Array, indices: Array, order: Array, positions: Array, bounds: Array, max_operations: float
) -> tuple[Array, Array, Array, Array]:
    """Return the members of each front (its pivots, then their later neighbors) and its children, as linked lists.

    The members are empty if the multiplication count exceeds `max_operations`.
    """
    front_count = len(bounds) - 1
    owner, seen = np.empty(len(order), np.int64), np.full(len(order), -1)
    for front in range(front_count):
        owner[bounds[front] : bounds[front + 1]] = front
    child, sibling, offsets = np.full(front_count, -1), np.full(front_count, -1), np.zeros(front_count + 1, np.int64)
    members, count, operation_count = np.empty(4 * len(order), np.int32), 0, 0.0
    for front in range(front_count):
        first, stop = bounds[front], bounds[front + 1]
        if count + len(order) > len(members):
            members = np.concatenate((members, members))
        for pivot in range(first, stop):
            members[count] = pivot
            count += 1
        min_neighbor, current_child, pivot = len(order), child[front], first
        while pivot < stop or current_child >= 0:  # the pivots' neighbors, then the children's members
            is_pivot = pivot < stop
            source = order[pivot] if is_pivot else current_child
            pointers = indptr if is_pivot else offsets
            for i in range(pointers[source], pointers[source + 1]):
                neighbor = positions[indices[i]] if is_pivot else members[i]
                if neighbor >= stop and seen[neighbor] != front:
                    seen[neighbor], members[count], min_neighbor = front, neighbor, min(min_neighbor, neighbor)
                    count += 1
            pivot, current_child = (pivot + 1, current_child) if is_pivot else (pivot, sibling[current_child])
        offsets[front + 1] = count
        width = float(count - offsets[front])
        operation_count += (width**3 - (width - (stop - first)) ** 3) / 3
        if operation_count > max_operations:
            return members[:0], offsets, child, sibling
        if min_neighbor < len(order):
            sibling[front], child[owner[min_neighbor]] = child[owner[min_neighbor]], front
    return members[:count], offsets, child, sibling


@compile_kernel
def _add_scaled(target: Array, factor: float, source: Array) -> None:
    for i in range(len(source)):
        target[i] += factor * source[i]


@compile_kernel
def _eliminate_front(front: Array, count: int, pivots: Array) -> None:
    """Eliminate the first `count` states of a dense front in place, normalizing their rows to sum to 1."""
    width = len(front)
    for first in range(0, count, _PANEL_WIDTH):
        stop = min(first + _PANEL_WIDTH, count)
        panel = np.empty((stop - first, width - stop))  # the block below the panel, transposed
        for row in range(stop, width):
            for column in range(first, stop):
                panel[column - first, row - stop] = front[row, column]
        for pivot in range(first, stop):
            pivot_row, total = front[pivot, pivot + 1 :], 0.0
            for i in range(len(pivot_row)):
                total += pivot_row[i]
            pivots[pivot] = total
            if total > 0:
                for i in range(len(pivot_row)):
                    pivot_row[i] /= total
            for j in range(pivot + 1, stop):
                if front[j, pivot]:
                    _add_scaled(front[j, pivot + 1 :], front[j, pivot], pivot_row)
                if front[pivot, j]:
                    _add_scaled(panel[j - first], front[pivot, j], panel[pivot - first])
        if stop < width:
            upper = np.empty((stop - first, width - stop))
            for row in range(first, stop):
                for column in range(stop, width):
                    upper[row - first, column - stop] = front[row, column]
                    front[column, row] = panel[row - first, column - stop]
            update = np.dot(panel.T, upper)
            for row in range(stop, width):
                _add_scaled(front[row, stop:], 1.0, update[row - stop])


@compile_kernel
def factorize_fronts(
    forward: tuple[Array, Array, Array],
    backward: tuple[Array, Array, Array],
    ordering: tuple[Array, Array, Array],
    tree: tuple[Array, Array, Array, Array],
    storage: tuple[Array, Array, Array],
) -> None:
    """Fill `storage` (pivots, lower and upper entries) from the CSR arrays of the rates and of their transpose."""
    (order, positions, bounds), (members, offsets, child, sibling) = ordering, tree
    pivots, lower_entries, upper_entries = storage
    local_index, entry_count = np.empty(len(order), np.int64), 0
    pending_fronts = [np.empty((0, 0))] * (len(bounds) - 1)
    empty = pending_fronts[0]
    for index in range(len(bounds) - 1):
        first, stop, front_members = bounds[index], bounds[index + 1], members[offsets[index] : offsets[index + 1]]
        for i in range(len(front_members)):
            local_index[front_members[i]] = i
        front = np.zeros((len(front_members), len(front_members)))
        for pivot in range(first, stop):
            state = order[pivot]
            for i in range(forward[0][state], forward[0][state + 1]):
                if positions[forward[1][i]] >= first:
                    front[pivot - first, local_index[positions[forward[1][i]]]] += forward[2][i]
            for i in range(backward[0][state], backward[0][state + 1]):
                if positions[backward[1][i]] >= stop:
                    front[local_index[positions[backward[1][i]]], pivot - first] += backward[2][i]
        current_child = child[index]
        while current_child >= 0:
            eliminated = bounds[current_child + 1] - bounds[current_child]
            child_members = members[offsets[current_child] : offsets[current_child + 1]]
            scatter_index = np.empty(len(child_members) - eliminated, np.uint32)
            for i in range(len(scatter_index)):
                scatter_index[i] = local_index[child_members[eliminated + i]]
            update = pending_fronts[current_child]
            for row in range(len(scatter_index)):
                target, source = front[scatter_index[row]], update[eliminated + row, eliminated:]
                for i in range(len(scatter_index)):
                    target[scatter_index[i]] += source[i]
            pending_fronts[current_child], current_child = empty, sibling[current_child]
        _eliminate_front(front, stop - first, pivots[first:stop])
        for pivot in range(stop - first):
            for neighbor in range(pivot + 1, len(front_members)):
                lower_entries[entry_count] = front[neighbor, pivot]
                if len(upper_entries):
                    upper_entries[entry_count] = front[pivot, neighbor]
                entry_count += 1
        pending_fronts[index] = front


@compile_kernel
def solve_triangular_pair(
    layout: tuple[Array, Array, Array], first: tuple[Array, Array], second: tuple[Array, Array], block: Array
) -> None:
    """Substitute each row of `block` forward with the factor `first` (entries, diagonal), and back with `second`."""
    neighbors, starts, offsets = layout
    for values in block:
        for p in range(len(values) - 1):
            values[p] = value = values[p] / first[1][p]
            adjacent, weights = neighbors[starts[p] :], first[0][offsets[p] : offsets[p + 1]]
            for i in range(len(weights)):
                values[np.uint32(adjacent[i])] += weights[i] * value
        values[-1] = 0
        for p in range(len(values) - 2, -1, -1):
            adjacent, weights, total = neighbors[starts[p] :], second[0][offsets[p] : offsets[p + 1]], values[p]
            for i in range(len(weights)):
                total += weights[i] * values[np.uint32(adjacent[i])]
            values[p] = total / second[1][p]
