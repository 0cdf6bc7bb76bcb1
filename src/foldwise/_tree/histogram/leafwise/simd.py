"""Vectors of four float64 values, with arithmetic and comparison operators.

Numba does not vectorize a loop that carries several dependent sums. In plain Python, a vector is
a NumPy array. Operands are vectors or floats; `+=` and its relatives are not supported.
"""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from foldwise._jit import decorators

WIDTH = 4
type Vector = Any


def broadcast_lanes(value: float) -> Vector:
    return np.full(WIDTH, value)


def load_lanes(array: np.ndarray, start: Any) -> Vector:
    """Return `array[start : start + WIDTH]` of a contiguous float64 array."""
    return array[start : start + WIDTH].copy()


def store_lanes(array: np.ndarray, start: Any, vector: Vector) -> None:
    array[start : start + WIDTH] = vector


def load_cell_lanes(cells: np.ndarray, start: Any) -> tuple[Vector, Vector, Vector]:
    """Return the gradients, hessians and counts of `WIDTH` cells. Absent counts are unspecified."""
    fields = cells[start : start + WIDTH].copy().view(np.float64).reshape(WIDTH, -1).T
    return fields[0], fields[1], fields[2 % len(fields)]


def select_lanes(mask: Vector, if_true: Vector, if_false: Vector) -> Vector:
    return np.where(mask, if_true, if_false)


def has_true_lane(mask: Vector) -> bool:
    return bool(mask.any())


def _register_lowerings() -> None:
    """Define the types and the LLVM instructions of this module's functions in Numba."""
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils
    from numba.core.typing.templates import AbstractTemplate, infer_global
    from numba.extending import lower_builtin, models, register_model

    class LanesType(types.Type):
        def __init__(self, element: Any) -> None:
            self.llvm_type = ir.VectorType(element, WIDTH)
            super().__init__(str(self.llvm_type))

    register_model(LanesType)(
        lambda manager, lanes: models.PrimitiveModel(manager, lanes, lanes.llvm_type)
    )
    vector, mask, real = LanesType(ir.DoubleType()), LanesType(ir.IntType(1)), types.float64

    def register(function: Any, result: Any, emit: Callable[..., Any], *parameters: Any) -> None:
        """Compile `function` as `emit(builder, *values)`, if its arguments match `parameters`."""

        def infer_signature(_: Any, arguments: Any, __: Any) -> Any:
            is_match = len(arguments) == len(parameters) and all(
                isinstance(actual, expected) if isinstance(expected, type) else actual == expected
                for actual, expected in zip(arguments, parameters, strict=True)
            )
            return result(*arguments) if is_match else None

        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            if parameters[0] is types.Array:
                array = context.make_array(signature.args[0])(context, builder, values[0])
                start = context.cast(builder, values[1], signature.args[1], types.intp)
                field_count = getattr(signature.args[0].dtype, "size", 8) // 8
                values = [get_pointer(context, builder, array, start, field_count), *values[2:]]
            value = emit(builder, *values)
            return context.get_dummy_value() if result is types.none else value

        infer_global(function)(type("Template", (AbstractTemplate,), {"generic": infer_signature}))
        lower_builtin(function, *parameters)(generate_code)

    def get_pointer(context: Any, builder: Any, array: Any, start: Any, field_count: int) -> Any:
        if context.enable_boundscheck:
            last = builder.add(start, start.type(WIDTH - 1))
            cgutils.do_boundscheck(context, builder, last, array.nitems)
        pointer_type = ir.VectorType(ir.DoubleType(), WIDTH * field_count).as_pointer()
        return builder.bitcast(builder.gep(array.data, [start]), pointer_type)

    def emit_shuffle(builder: Any, values: Any, indices: Iterable[int]) -> Any:
        lanes = ir.VectorType(cgutils.int32_t, WIDTH)(list(indices))
        return builder.shuffle_vector(values, values, lanes)

    def emit_broadcast(builder: Any, value: Any) -> Any:
        if isinstance(value.type, ir.VectorType):
            return value
        first = builder.insert_element(vector.llvm_type(None), value, cgutils.int32_t(0))
        return emit_shuffle(builder, first, [0] * WIDTH)

    def emit_load(builder: Any, pointer: Any) -> Any:
        return builder.load(pointer, align=8)

    def emit_store(builder: Any, pointer: Any, values: Any) -> None:
        builder.store(values, pointer, align=8)

    def emit_load_cells(builder: Any, pointer: Any) -> Any:
        cells = emit_load(builder, pointer)
        size, step = cells.type.count, cells.type.count // WIDTH
        fields = [emit_shuffle(builder, cells, range(i % step, size, step)) for i in range(3)]
        return cgutils.pack_array(builder, fields)

    def emit_any(builder: Any, flags: Any) -> Any:
        return cgutils.is_true(builder, builder.bitcast(flags, ir.IntType(WIDTH)))

    def emit_operator(symbol: str, builder: Any, *operands: Any) -> Any:
        vectors = [emit_broadcast(builder, operand) for operand in operands]
        if symbol.isalpha():
            return getattr(builder, symbol)(*vectors)
        return builder.fcmp_ordered(symbol, *vectors)

    address = types.Array, types.Integer
    register(broadcast_lanes, vector, emit_broadcast, real)
    register(load_lanes, vector, emit_load, *address)
    register(store_lanes, types.none, emit_store, *address, vector)
    register(load_cell_lanes, types.UniTuple(vector, 3), emit_load_cells, *address)
    register(select_lanes, vector, ir.IRBuilder.select, mask, vector, vector)
    register(has_true_lane, types.boolean, emit_any, mask)
    register(operator.and_, mask, ir.IRBuilder.and_, mask, mask)
    register(operator.xor, mask, ir.IRBuilder.xor, mask, mask)
    operators = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}
    operators |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}
    operand_types = (vector, vector), (vector, real), (real, vector)
    for (name, symbol), operands in product(operators.items(), operand_types):
        result = vector if symbol.isalpha() else mask
        register(getattr(operator, name), result, partial(emit_operator, symbol), *operands)


if decorators.is_compiling:
    _register_lowerings()
