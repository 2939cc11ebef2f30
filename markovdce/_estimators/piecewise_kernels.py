"""The loops over samples of the regression on piecewise polynomials, for `compile_kernel`."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .._utils.arrays import Array

# A cell of a product of two partitions has a row for each of 1, v, ..., v⁴, times the lanes 1, u, ..., u⁴, r, ru, ru².
ROW_COUNT, LANE_COUNT = 5, 8


@intrinsic
def _add_outer_product(_: object, table: Any, row: Any, weights: Any, lanes: Any) -> tuple[Any, ...]:
    """Add the outer product of two tuples to `table[row]` with SIMD instructions, which numba does not generate."""

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        vector_type, integer = ir.VectorType(ir.DoubleType(), LANE_COUNT), ir.IntType(64)

        def build_vector(values: list[ir.Value]) -> ir.Value:
            vector = vector_type(ir.Undefined)
            for index, value in enumerate(values):
                vector = builder.insert_element(vector, value, integer(index))
            return vector

        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        rows = builder.bitcast(data, vector_type.as_pointer())
        first = builder.mul(arguments[1], integer(ROW_COUNT))
        vector = build_vector([builder.extract_value(arguments[3], k) for k in range(LANE_COUNT)])
        for k in range(ROW_COUNT):
            address = builder.gep(rows, [builder.add(first, integer(k))])
            weight = build_vector([builder.extract_value(arguments[2], k)] * LANE_COUNT)
            term = builder.fmul(weight, vector, flags=["contract"])
            builder.store(builder.fadd(builder.load(address, align=8), term, flags=["contract"]), address, align=8)
        return context.get_dummy_value()

    return types.void(table, types.int64, weights, lanes), generate_code


def find_cells(
    points: Array, depth: int, thresholds: Array, centres: Array, factors: Array, cells: Array, coordinates: Array
) -> None:
    for copy in range(cells.shape[0]):
        nodes = cells[copy]
        nodes[:] = 1
        for level in range(depth):
            values = points[level % len(points), copy]
            for i in range(len(nodes)):
                nodes[i] = 2 * nodes[i] + (values[i] > thresholds[nodes[i]])
        for i in range(len(nodes)):
            nodes[i] -= len(centres)
        for axis in range(len(points)):
            for i in range(len(nodes)):
                cell = nodes[i]
                coordinates[axis, copy, i] = (points[axis, copy, i] - centres[cell, axis]) * factors[cell, axis]


def add_tensor_moments(
    rows: Array,
    row_coordinates: Array,
    row_shift: int,
    columns: Array,
    column_coordinates: Array,
    column_shift: int,
    column_count: int,
    response: Array,
    offset: float,
    moments: Array,
    totals: Array,
) -> None:
    total = maximum = 0.0
    for copy in range(len(response)):
        j, k = np.uint64((copy + row_shift) % len(response)), np.uint64((copy + column_shift) % len(response))
        for i in range(response.shape[1]):
            u, v, r = row_coordinates[j, i], column_coordinates[k, i], response[copy, i] - offset
            cell = rows[j, i] * column_count + (columns[k, i] & (column_count - 1))
            uu, vv = u * u, v * v
            weights, lanes = (1.0, v, vv, vv * v, vv * vv), (1.0, u, uu, uu * u, uu * uu, r, r * u, r * uu)
            _add_outer_product(moments, cell, weights, lanes)  # type: ignore[call-arg]
            total += r * r
            maximum = max(maximum, r * r)
    totals[0], totals[1], totals[2] = totals[0] + response.size, totals[1] + total, max(totals[2], maximum)


def add_tree_moments(
    cells: Array, coordinates: Array, recurrence: Array, response: Array, offset: float, moments: Array, totals: Array
) -> None:
    count, block_size = len(recurrence), 32
    monomials = np.ones((count, block_size))
    for copy in range(len(response)):
        for start in range(0, response.shape[1], block_size):
            size = min(block_size, response.shape[1] - start)
            for k in range(1, count):
                earlier, axis = recurrence[k, 0], recurrence[k, 1]
                for i in range(size):
                    monomials[k, i] = monomials[earlier, i] * coordinates[axis, copy, np.uint64(start + i)]
            for i in range(size):
                cell, r = cells[copy, start + i], response[copy, start + i] - offset
                for k in range(count):
                    moments[cell, k] += monomials[k, i]
                for k in range(moments.shape[1] - count):
                    moments[cell, np.uint64(count + k)] += r * monomials[k, i]
                totals[0], totals[1], totals[2] = totals[0] + 1, totals[1] + r * r, max(totals[2], r * r)
