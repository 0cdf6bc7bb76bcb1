"""The LLVM instructions of each function in `intrinsics`. Only the compiler imports this."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from foldwise._jit.intrinsics import LANES
from foldwise._jit.loader import register_blas_routine


class _VectorType(types.Type):
    """A SIMD vector of `LANES` float32 values."""


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, ir.VectorType(ir.FloatType(), LANES))


_VECTOR = _VectorType("vector")


def _get_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    """Return a pointer to the vector at index `start` of a contiguous array."""
    fields = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        last = builder.add(start, start.type(LANES - 1))
        cgutils.do_boundscheck(context, builder, last, fields.nitems)
    vector = ir.VectorType(context.get_data_type(array_type.dtype), LANES)
    return builder.bitcast(builder.gep(fields.data, [start]), vector.as_pointer())


def _emit_broadcast(builder: Any, number: Any) -> Any:
    zeros = ir.VectorType(number.type, LANES)(None)
    first = builder.insert_element(zeros, number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _make_intrinsic(infer_signature: Callable[..., Any]) -> Any:
    """Return a Numba intrinsic with the parameters of `infer_signature`, except the first."""
    return intrinsic(infer_signature)


@_make_intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@_make_intrinsic
def select_branchless(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        choice = builder.select(*args)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return types.int64(types.boolean, types.int64, types.int64), generate_code


@_make_intrinsic
def count_below(_: Any, keys: Any, start: Any, key: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        others = builder.load(_get_vector_pointer(context, builder, keys, *args[:2]), align=4)
        below = builder.icmp_signed("<", others, _emit_broadcast(builder, args[2]))
        mask = builder.bitcast(below, ir.IntType(LANES))
        return builder.ctpop(builder.zext(mask, ir.IntType(64)))

    return types.int64(keys, types.int64, types.int32), generate_code


@_make_intrinsic
def load_vector(_: Any, array: Any, start: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, array, *args), align=4)

    return _VECTOR(array, types.int64), generate_code


@_make_intrinsic
def store_vector(_: Any, array: Any, start: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _get_vector_pointer(context, builder, array, *args[:2]), align=4)
        return context.get_dummy_value()

    return types.void(array, types.int64, _VECTOR), generate_code


@_make_intrinsic
def broadcast_scalar(_: Any, number: Any) -> Any:
    return _VECTOR(types.float32), lambda _, builder, __, args: _emit_broadcast(builder, args[0])


@_make_intrinsic
def select_le(_: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", *args[:2]), *args[2:])

    return _VECTOR(*[_VECTOR] * 4), generate_code


@_make_intrinsic
def compute_blas_dot(_: Any, a: Any, b: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, y = (context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 1))
        size = cgutils.alloca_once_value(builder, builder.trunc(x.nitems, cgutils.int32_t))
        step = cgutils.alloca_once_value(builder, cgutils.int32_t(1))
        operands = [size, x.data, step, y.data, step]
        prototype = ir.FunctionType(ir.DoubleType(), [operand.type for operand in operands])
        ddot = cgutils.get_or_insert_function(
            builder.module, prototype, register_blas_routine("ddot")
        )
        return builder.call(ddot, operands)

    return (types.float64(a, b), generate_code) if a.layout == b.layout == "C" else None


def _make_elementwise(instruction: str) -> Any:
    def infer_signature(_: Any, a: Any, b: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args)

        return _VECTOR(_VECTOR, _VECTOR), generate_code

    return _make_intrinsic(infer_signature)


vadd, vsub, vmul, vdiv = map(_make_elementwise, ("fadd", "fsub", "fmul", "fdiv"))
