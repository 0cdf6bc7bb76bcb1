"""The LLVM instructions of each function in `simd`.

Kernels import this module so that editing it recompiles them. Only the compiler calls it, so
Numba is imported inside the functions.
"""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from typing import Any

#: The number of float64 values in a SIMD vector.
LANE_COUNT = 4

_OPERATORS = {
    operator.add: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
}


def register_intrinsics(functions: Mapping[str, Any]) -> None:
    """Teach Numba the vector type, its operators, and the `functions` of `simd`."""
    from llvmlite import ir
    from numba import types
    from numba.extending import lower_builtin, models, register_model

    class LanesType(types.Type):
        pass

    @register_model(LanesType)
    class LanesModel(models.PrimitiveModel):
        def __init__(self, manager: Any, numba_type: Any) -> None:
            super().__init__(manager, numba_type, ir.VectorType(ir.DoubleType(), LANE_COUNT))

    lanes = LanesType("lanes")
    for name, result_type, emit in (
        ("load_lanes", lanes, _emit_load),
        ("store_lanes", types.none, _emit_store),
        ("broadcast_lanes", lanes, lambda _, builder, __, args: _emit_broadcast(builder, *args)),
        ("multiply_add", lanes, _emit_multiply_add),
        ("compute_fma", types.float64, lambda _, builder, __, args: builder.fma(*args)),
        ("compute_maximum", lanes, _emit_maximum),
        ("reduce_maximum", types.float64, _emit_reduction),
        ("select_less", lanes, _emit_selection),
        ("compare_less", types.int64, _emit_comparison),
        ("get_address", types.int64, _emit_address),
        ("call_subroutine", types.none, _emit_call),
        ("call_function", types.float64, _emit_call),
    ):
        _declare_result_type(functions[name], result_type)
        lower_builtin(functions[name], types.VarArg(types.Any))(emit)
    for function, instruction in _OPERATORS.items():
        _declare_result_type(function, lanes, required_argument=lanes)
        for operand_types in product((lanes, types.float64), repeat=2):
            if lanes in operand_types:
                lower_builtin(function, *operand_types)(partial(_emit_operator, instruction))


def _declare_result_type(
    function: Callable[..., Any], result_type: Any, required_argument: Any = None
) -> None:
    from numba import types
    from numba.core.typing.templates import AbstractTemplate, infer_global

    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, argument_types: Any, _: Any) -> Any:
            if required_argument is None or required_argument in argument_types:
                return result_type(*map(types.unliteral, argument_types))
            return None


def _emit_broadcast(builder: Any, value: Any) -> Any:
    from llvmlite import ir

    if isinstance(value.type, ir.VectorType):
        return value
    zeros = ir.VectorType(value.type, LANE_COUNT)(None)
    first = builder.insert_element(zeros, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANE_COUNT)(None))


def _emit_operator(instruction: str, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return getattr(builder, instruction)(*(_emit_broadcast(builder, value) for value in args))


def _emit_multiply_add(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    from llvmlite import ir
    from numba.core import cgutils

    operands = [_emit_broadcast(builder, value) for value in args]
    prototype = ir.FunctionType(operands[0].type, [value.type for value in operands])
    name = f"llvm.fma.v{LANE_COUNT}f64"
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), operands)


def _emit_maximum(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    a, b = (_emit_broadcast(builder, value) for value in args)
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_reduction(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    from llvmlite import ir

    vector, make_indices = args[0], ir.VectorType(ir.IntType(32), LANE_COUNT)
    for bit in range(LANE_COUNT.bit_length() - 1):
        indices = make_indices([lane ^ (1 << bit) for lane in range(LANE_COUNT)])
        swapped = builder.shuffle_vector(vector, vector, indices)
        vector = _emit_maximum(context, builder, signature, (vector, swapped))
    return builder.extract_element(vector, ir.IntType(32)(0))


def _emit_selection(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    a, b, *choices = (_emit_broadcast(builder, value) for value in args)
    return builder.select(builder.fcmp_ordered("<", a, b), *choices)


def _emit_comparison(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    from llvmlite import ir

    mask = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(LANE_COUNT))
    return builder.zext(mask, ir.IntType(64))


def _emit_vector_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    array = context.make_array(signature.args[0])(context, builder, args[0])
    start = context.cast(builder, args[1], signature.args[1], types.int64)
    if context.enable_boundscheck:
        last = builder.add(start, start.type(LANE_COUNT - 1))
        cgutils.do_boundscheck(context, builder, last, array.nitems)
    vector_type = ir.VectorType(context.get_data_type(signature.args[0].dtype), LANE_COUNT)
    return builder.bitcast(builder.gep(array.data, [start]), vector_type.as_pointer())


def _emit_load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vector = builder.load(_emit_vector_pointer(context, builder, signature, args), align=4)
    lanes_type = context.get_value_type(signature.return_type)
    return vector if vector.type == lanes_type else builder.fpext(vector, lanes_type)


def _emit_store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    builder.store(args[2], _emit_vector_pointer(context, builder, signature, args), align=8)
    return context.get_dummy_value()


def _emit_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.ptrtoint(array.data, context.get_value_type(signature.return_type))


def _emit_reference(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
    from numba import types
    from numba.core import cgutils

    if isinstance(value_type, types.Array):
        pointer = context.make_array(value_type)(context, builder, value).data
    else:
        if isinstance(value_type, types.Integer):
            value = context.cast(builder, value, value_type, types.int32)
        pointer = cgutils.alloca_once_value(builder, value)
    return builder.bitcast(pointer, cgutils.voidptr_t)


def _emit_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    from llvmlite import ir
    from numba import types

    pointers = [
        _emit_reference(context, builder, *pair)
        for pair in zip(signature.args[1:], args[1:], strict=True)
    ]
    has_result = signature.return_type == types.float64
    prototype = ir.FunctionType(
        ir.DoubleType() if has_result else ir.VoidType(), [pointer.type for pointer in pointers]
    )
    result = builder.call(builder.inttoptr(args[0], prototype.as_pointer()), pointers)
    return result if has_result else context.get_dummy_value()
