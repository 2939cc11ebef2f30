"""The names of operations in LLVM and in the C library, for both the scalar and the vector code."""

FCMP_PREDICATES = {"lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge", "eq": "oeq", "ne": "une"}
INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil"}  # the C library has the same names
C_FUNCTIONS = {
    **{name: name for name in ("exp", "expm1", "log", "log1p", "log2", "log10", "pow", "hypot", "erf", "erfc")},
    **{name: name for x in ("sin", "cos", "tan") for name in (x, f"{x}h", f"a{x}", f"a{x}h")},
    "atan2": "atan2",
    "gamma": "tgamma",
    "mod": "fmod",
}
