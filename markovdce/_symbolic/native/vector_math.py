"""Elementary functions of SIMD vectors, as LLVM IR. `$V`, `$I` and `$M` are the vectors of double, i64 and i1.

The C library's functions take one number at a time. The common ones have a polynomial version here, which is exact to
a few units in the last place. The C library still evaluates the arguments outside the range of that version.
"""

import math
import struct
from collections.abc import Sequence

from ..operations import OPERATIONS
from .operation_tables import C_FUNCTIONS

# The first number of each pair has 33 bits, so its product with a small integer is exact.
_PI_PARTS = 3.1415926534682512, 1.2154201013012384e-10
_LOG_2_PARTS = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDING_OFFSET = 1.5 * 2.0**52  # adding it rounds to an integer, which is then in the low bits


def format_splat(value: float) -> str:
    """Return the constant vector whose elements are all `value`."""
    return f"splat (double 0x{struct.pack('>d', value).hex()})"


def define_function(kind: str, lane_count: int) -> str:
    """Return the definition of `@vector.<kind>`, for a key of `C_FUNCTIONS`."""
    name, arguments = C_FUNCTIONS[kind], "xy"[: OPERATIONS[kind].arity]
    lines = [
        f"declare double @{name}({', '.join('double' for _ in arguments)}) nounwind",
        f"define internal $V @vector.{kind}({', '.join(f'$V %{x}' for x in arguments)}) nounwind {{",
    ]
    has_fast_version = kind == "mod" or (kind in _FAST_VERSIONS and lane_count > 1)
    if has_fast_version:
        lines += _FAST_VERSIONS[kind]()
        lines += ["%all = call i1 @llvm.vector.reduce.and($M %in_range)", "br i1 %all, label %done, label %library"]
        lines += ["done:", "ret $V %fast", "library:"]
    result = "poison"
    for lane in range(lane_count):
        lines += [f"%{x}.{lane} = extractelement $V %{x}, i32 {lane}" for x in arguments]
        lines.append(f"%value.{lane} = call double @{name}({', '.join(f'double %{x}.{lane}' for x in arguments)})")
        lines.append(f"%values.{lane} = insertelement $V {result}, double %value.{lane}, i32 {lane}")
        result = f"%values.{lane}"
    if kind == "mod":  # Python's remainder has the sign of the divisor, and C's that of the dividend
        lines += [
            f"%sign = call $V @llvm.copysign($V {format_splat(1)}, $V %y)",
            f"%signed = fmul $V {result}, %sign",
            "%is_opposite = fcmp olt $V %signed, zeroinitializer",
            "%shift = select $M %is_opposite, $V %y, $V zeroinitializer",
            f"%remainder = fadd $V {result}, %shift",
        ]
        result = "%remainder"
    if has_fast_version:  # the result in one lane must not depend on the other lanes
        lines.append(f"%merged = select $M %in_range, $V %fast, $V {result}")
        result = "%merged"
    return "\n".join([*lines, f"ret $V {result}", "}"])


def _emit_multiply_add(result: str, *operands: str | float) -> str:
    texts = (x if isinstance(x, str) else format_splat(x) for x in operands)
    return f"{result} = call $V @llvm.fmuladd({', '.join(f'$V {text}' for text in texts)})"


def _emit_polynomial(variable: str, coefficients: Sequence[float]) -> list[str]:
    """Compute `%polynomial` from `coefficients` in increasing order, by Estrin's scheme, which has a low latency."""
    lines: list[str] = []
    terms: list[str | float] = list(coefficients)
    while len(terms) > 2:
        names = [f"%term{len(terms)}.{k}" for k in range(len(terms) // 2)]
        lines += [_emit_multiply_add(name, terms[2 * k + 1], variable, terms[2 * k]) for k, name in enumerate(names)]
        lines.append(f"%power{len(terms)} = fmul $V {variable}, {variable}")
        variable, terms = f"%power{len(terms)}", [*names, *terms[2 * len(names) :]]
    return [*lines, _emit_multiply_add("%polynomial", terms[1], variable, terms[0])]


def _emit_range_check(limit: float) -> list[str]:
    return ["%size = call $V @llvm.fabs($V %x)", f"%in_range = fcmp olt $V %size, {format_splat(limit)}"]


def _emit_reduction(variable: str, period_parts: tuple[float, float], shift: float = 0.0) -> list[str]:
    """Compute `%r` = `variable` − (k − `shift`) period for the nearest integer k, which is in the low `%bits`."""
    return [
        _emit_multiply_add("%periods", variable, 1 / sum(period_parts), shift),
        f"%rounded = fadd $V %periods, {format_splat(_ROUNDING_OFFSET)}",
        "%bits = bitcast $V %rounded to $I",
        f"%k = fsub $V %rounded, {format_splat(_ROUNDING_OFFSET)}",
        f"%multiple = fsub $V %k, {format_splat(shift)}",
        _emit_multiply_add("%coarse", "%multiple", -period_parts[0], variable),
        _emit_multiply_add("%r", "%multiple", -period_parts[1], "%coarse"),
    ]


def _emit_sine(shift: float) -> list[str]:
    """Compute sin(x + `shift` π)."""
    return [
        *_emit_range_check(1e5),
        *_emit_reduction("%x", _PI_PARTS, shift),
        "%square = fmul $V %r, %r",
        *_emit_polynomial("%square", [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]),
        "%sine = fmul $V %polynomial, %r",
        "%sign = shl $I %bits, splat (i64 63)",
        "%sine_bits = bitcast $V %sine to $I",
        "%signed = xor $I %sine_bits, %sign",
        "%fast = bitcast $I %signed to $V",
    ]


def _emit_exponential_parts(variable: str) -> list[str]:
    """Compute `%scale` and `%excess` such that exp(`variable`) = scale (1 + excess)."""
    return [
        *_emit_reduction(variable, _LOG_2_PARTS),
        *_emit_polynomial("%r", [1 / math.factorial(k + 1) for k in range(13)]),
        "%excess = fmul $V %polynomial, %r",
        "%biased = add $I %bits, splat (i64 1023)",
        "%exponent = shl $I %biased, splat (i64 52)",
        "%scale = bitcast $I %exponent to $V",
    ]


def _emit_exp() -> list[str]:
    return [
        *_emit_range_check(700),
        *_emit_exponential_parts("%x"),
        _emit_multiply_add("%fast", "%scale", "%excess", "%scale"),
    ]


def _emit_tanh() -> list[str]:
    return [
        *_emit_range_check(300),
        "%twice = fadd $V %size, %size",
        *_emit_exponential_parts("%twice"),
        f"%offset = fsub $V %scale, {format_splat(1)}",
        _emit_multiply_add("%expm1", "%scale", "%excess", "%offset"),
        f"%denominator = fadd $V %expm1, {format_splat(2)}",
        "%ratio = fdiv $V %expm1, %denominator",
        "%fast = call $V @llvm.copysign($V %ratio, $V %x)",
    ]


def _emit_log() -> list[str]:
    """Split x into 2ᵏ m with m from √½ to √2, and sum the series of ln m = 2 atanh((m − 1) / (m + 1))."""
    root_bits, offset_bits = struct.unpack("2q", struct.pack("2d", math.sqrt(0.5), _ROUNDING_OFFSET))
    return [
        f"%is_normal = fcmp ogt $V %x, {format_splat(1e-307)}",
        f"%is_finite = fcmp olt $V %x, {format_splat(1e308)}",
        "%in_range = and $M %is_normal, %is_finite",
        "%bits = bitcast $V %x to $I",
        f"%relative = sub $I %bits, splat (i64 {root_bits})",
        "%exponent = ashr $I %relative, splat (i64 52)",
        "%exponent_bits = shl $I %exponent, splat (i64 52)",
        "%m_bits = sub $I %bits, %exponent_bits",
        "%m = bitcast $I %m_bits to $V",
        f"%k_bits = add $I %exponent, splat (i64 {offset_bits})",
        "%k_offset = bitcast $I %k_bits to $V",
        f"%k = fsub $V %k_offset, {format_splat(_ROUNDING_OFFSET)}",
        f"%below = fsub $V %m, {format_splat(1)}",
        f"%above = fadd $V %m, {format_splat(1)}",
        "%s = fdiv $V %below, %above",
        "%square = fmul $V %s, %s",
        *_emit_polynomial("%square", [2 / (2 * k + 1) for k in range(10)]),
        "%log_m = fmul $V %polynomial, %s",
        _emit_multiply_add("%fast", "%k", math.log(2), "%log_m"),
    ]


def _emit_mod() -> list[str]:
    return [
        "%is_nonnegative = fcmp oge $V %x, zeroinitializer",
        "%is_below = fcmp olt $V %x, %y",
        "%in_range = and $M %is_nonnegative, %is_below",
        "%fast = call $V @llvm.fabs($V %x)",
    ]


# Each computes `%fast`, and the mask `%in_range` of the lanes in which that is valid.
_FAST_VERSIONS = {
    "sin": lambda: _emit_sine(0.0),
    "cos": lambda: _emit_sine(0.5),
    "exp": _emit_exp,
    "tanh": _emit_tanh,
    "log": _emit_log,
    "mod": _emit_mod,
}
