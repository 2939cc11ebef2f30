"""The LLVM IR that evaluates bytecode at one point: an interpreter, or the straight-line code of one program.

Both define `run(program, registers, results)` and round identically. The source holds no text or number from a model.
A program is a header with the number of inputs and constants, instructions of four integers, and the registers of the
results.
"""

import re
from collections.abc import Sequence

from ..operations import OPERATIONS
from .operation_tables import C_FUNCTIONS, FCMP_PREDICATES, INTRINSICS

# The name in the C library and the arguments of each operation that calls it.
_LIBRARY_CALLS = {
    name: (symbol, ", ".join(f"double %{x}" for x in "ab"[: OPERATIONS[name].arity]))
    for name, symbol in (C_FUNCTIONS | INTRINSICS).items()
    if name != "mod"
}
_TO_NUMBER = "; $r = uitofp i1 $p to double"
_TRUTH_VALUES = "$x = fcmp une double %a, 0.0; $y = fcmp une double %b, 0.0"
_SELECT_OR_NAN = "$y = fcmp uno double %a, %a; $p = or i1 $x, $y; $r = select i1 $p, double %a, double %b"
# The LLVM instructions that compute $r from the operands %a, %b and %c. Names with $ are local to an operation.
_TEMPLATES = {
    **{name: f"$r = f{name} double %a, %b" for name in ("add", "sub", "mul", "div")},
    **{name: f"$r = call double @{symbol}({operands})" for name, (symbol, operands) in _LIBRARY_CALLS.items()},
    **{name: f"$p = fcmp {condition} double %a, %b{_TO_NUMBER}" for name, condition in FCMP_PREDICATES.items()},
    **{name: f"{_TRUTH_VALUES}; $p = {name} i1 $x, $y{_TO_NUMBER}" for name in ("and", "or")},
    "not": f"$p = fcmp oeq double %a, 0.0{_TO_NUMBER}",
    "neg": "$r = fneg double %a",
    "min": f"$x = fcmp olt double %a, %b; {_SELECT_OR_NAN}",
    "max": f"$x = fcmp ogt double %a, %b; {_SELECT_OR_NAN}",
    "sign": "$x = fcmp ogt double %a, 0.0; $y = fcmp olt double %a, 0.0; $s = select i1 $x, double 1.0, double %a; "
    "$r = select i1 $y, double -1.0, double $s",
    "mod": "$m = frem double %a, %b; $x = fcmp olt double $m, 0.0; $y = fcmp olt double %b, 0.0; $z = xor i1 $x, $y; "
    "$n = fcmp one double $m, 0.0; $p = and i1 $z, $n; $s = fadd double $m, %b; "
    "$r = select i1 $p, double $s, double $m",
    "where": "$p = fcmp une double %a, 0.0; $r = select i1 $p, double %b, double %c",
}
OPCODES = {name: index for index, name in enumerate([*_TEMPLATES, "halt"])}
# An instruction is (opcode, 3 registers). It writes the next free register. `halt` is followed by the registers of the
# results, and its first operand is their number. The return value is NaN if a result is not finite.
_DECLARATIONS = "".join(f"declare double @{symbol}({operands})\n" for symbol, operands in _LIBRARY_CALLS.values())
_INTERPRETER = """
define double @run(ptr %program, ptr %registers, ptr %results) {{
entry:
  %input_count = load i32, ptr %program
  %first_code = getelementptr i32, ptr %program, i64 4
  %first_free = getelementptr double, ptr %registers, i32 %input_count
  br label %decode
decode:
  %code = phi ptr [%first_code, %entry], [%next_code, %store]
  %free = phi ptr [%first_free, %entry], [%next_free, %store]
  %next_code = getelementptr i32, ptr %code, i64 4
  %opcode = load i32, ptr %code
  {load_a}
  {load_b}
  switch i32 %opcode, label %halt [{cases}]
{blocks}
store:
  %value = phi double {values}
  store double %value, ptr %free
  %next_free = getelementptr double, ptr %free, i64 1
  br label %decode
halt:
  br label %copy
copy:
  %row = phi i32 [0, %halt], [%next_row, %copy]
  %check = phi double [0.0, %halt], [%next_check, %copy]
  %slot = getelementptr i32, ptr %next_code, i32 %row
  %index = load i32, ptr %slot
  %source = getelementptr double, ptr %registers, i32 %index
  %result = load double, ptr %source
  %target = getelementptr double, ptr %results, i32 %row
  store double %result, ptr %target
  %zero = fmul double %result, 0.0
  %next_check = fadd double %check, %zero
  %next_row = add i32 %row, 1
  %is_last = icmp eq i32 %next_row, %a.index
  br i1 %is_last, label %exit, label %copy
exit:
  ret double %next_check
}}
"""
_LOAD_OPERAND = (
    "%{0}.slot = getelementptr i32, ptr %code, i64 {1}\n%{0}.index = load i32, ptr %{0}.slot\n"
    "%{0}.address = getelementptr double, ptr %registers, i32 %{0}.index\n%{0} = load double, ptr %{0}.address"
)


def generate_interpreter() -> str:
    """Return the module that runs any program."""
    operations = _TEMPLATES | {"where": f"{_LOAD_OPERAND.format('c', 3)}; {_TEMPLATES['where']}"}
    blocks = (f"{name}:; {text}; br label %store".replace("$", f"%{name}.") for name, text in operations.items())
    return _DECLARATIONS + _INTERPRETER.format(
        load_a=_LOAD_OPERAND.format("a", 1),
        load_b=_LOAD_OPERAND.format("b", 2),
        cases=" ".join(f"i32 {OPCODES[name]}, label %{name}" for name in operations),
        blocks="\n".join(blocks).replace("; ", "\n"),
        values=", ".join(f"[%{name}.r, %{name}]" for name in operations),
    )


def generate_program(first_free: int, instructions: Sequence[Sequence[int]], outputs: Sequence[int]) -> str:
    """Return the module that runs only these `instructions`, of which the first writes the register `first_free`."""
    lines, templates = ["%check0 = fadd double 0.0, 0.0"], list(_TEMPLATES.values())
    templates = [re.sub(r"%([abc])\b", r"%v{\1}.r", text).replace("$", "%v{r}.") for text in templates]
    for index in range(first_free):
        lines += [f"%p{index} = getelementptr double, ptr %registers, i64 {index}"]
        lines += [f"%v{index}.r = load double, ptr %p{index}"]
    for index, (opcode, a, b, c) in enumerate(instructions, first_free):
        lines += templates[opcode].format(a=a, b=b, c=c, r=index).split("; ")
    for row, index in enumerate(outputs):
        lines += [f"%q{row} = getelementptr double, ptr %results, i64 {row}", f"store double %v{index}.r, ptr %q{row}"]
        lines += [f"%z{row} = fmul double %v{index}.r, 0.0", f"%check{row + 1} = fadd double %check{row}, %z{row}"]
    signature = "define double @run(ptr %program, ptr noalias %registers, ptr noalias %results) {"
    return "\n".join([_DECLARATIONS, signature, *lines, f"ret double %check{len(outputs)}", "}"])
