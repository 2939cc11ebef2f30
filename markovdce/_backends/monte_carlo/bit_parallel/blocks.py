"""A numba type for a block of words, which LLVM keeps in vector registers, with the operators & and ^.

A loop over the words of a block is three times slower, because its operands may overlap.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic
from numba.extending import models, overload, register_model

from .program import BLOCK_WORDS

intrinsic: Callable[..., Callable[..., Any]] = numba_intrinsic  # its stub keeps the parameter `context`
_WORD = ir.IntType(64)
_VECTOR = ir.VectorType(_WORD, BLOCK_WORDS)


class BlockType(types.Type):
    def __init__(self) -> None:
        super().__init__("markovdce.Block")


register_model(BlockType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))
_BLOCK = BlockType()


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


def _broadcast_word(builder: Any, word: Any) -> Any:
    vector = builder.insert_element(_VECTOR(None), word, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), BLOCK_WORDS)(None))


def _call_intrinsic(builder: Any, name: str, result_type: Any, arguments: list[Any]) -> Any:
    function_type = ir.FunctionType(result_type, [_VECTOR] * len(arguments))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{BLOCK_WORDS}i64"), arguments
    )


@intrinsic
def load_block(context: Any, array: Any, offset: Any) -> Any:
    """Return the block at the flat `offset` of the C-contiguous `array`."""
    return _BLOCK(array, types.int64), lambda *call: call[1].load(_get_pointer(*call), align=8)


@intrinsic
def store_block(context: Any, array: Any, offset: Any, block: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_pointer(context, builder, signature, arguments), align=8)

    return types.void(array, types.int64, _BLOCK), generate_code


@intrinsic
def fill_block(context: Any, word: Any) -> Any:
    return _BLOCK(word), lambda context, builder, signature, arguments: _broadcast_word(builder, arguments[0])


@intrinsic
def rotate_words(context: Any, block: Any, shift: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call_intrinsic(
            builder, "fshl", _VECTOR, [arguments[0], arguments[0], _broadcast_word(builder, arguments[1])]
        )

    return _BLOCK(_BLOCK, shift), generate_code


@intrinsic
def count_block_bits(context: Any, block: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call_intrinsic(
            builder, "vector.reduce.add", _WORD, [_call_intrinsic(builder, "ctpop", _VECTOR, list(arguments))]
        )

    return types.int64(_BLOCK), generate_code


@intrinsic
def count_word_bits(context: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply_instruction(context: Any, left: Any, right: Any) -> Any:
        return _BLOCK(_BLOCK, _BLOCK), lambda context, builder, signature, pair: getattr(builder, instruction)(*pair)

    overload(function)(
        lambda left, right: (lambda left, right: apply_instruction(left, right)) if left == right == _BLOCK else None
    )


_define_operator(operator.and_, "and_")
_define_operator(operator.xor, "xor")
