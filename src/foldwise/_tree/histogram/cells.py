"""Intrinsics for histogram cells, which are records of float64 fields, and for bitmaps.

A cell is loaded, added and stored as one SIMD vector. Indices must not be negative.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from foldwise._jit import decorators

if decorators.is_compiling:
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils
    from numba.extending import intrinsic, models, register_model

    class _CellType(types.Type):
        def __init__(self, n_lanes: int) -> None:
            self.n_lanes = n_lanes
            super().__init__(f"cell{n_lanes}")

    @register_model(_CellType)
    class _CellModel(models.PrimitiveModel):
        def __init__(self, manager: Any, cell: Any) -> None:
            super().__init__(manager, cell, ir.VectorType(ir.DoubleType(), cell.n_lanes))


def compile_as[F: Callable[..., Any]](infer_signature: Callable[..., Any]) -> Callable[[F], F]:
    """In the compiler process, replace the decorated function with a Numba intrinsic."""
    return lambda function: (
        cast(Any, intrinsic(infer_signature)) if decorators.is_compiling else function
    )


def _get_item_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _get_cell_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    if context.enable_boundscheck:
        size = context.make_array(array_type)(context, builder, array).nitems
        cgutils.do_boundscheck(context, builder, index, size)
    vector = ir.VectorType(ir.DoubleType(), array_type.dtype.size // 8)
    pointer = _get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, vector.as_pointer())


def _lower_load(_: Any, cells: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_cell_pointer(context, builder, cells, *args), align=8)

    return _CellType(cells.dtype.size // 8)(cells, types.int64), generate_code


def _lower_store(_: Any, cells: Any, index: Any, cell: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _get_cell_pointer(context, builder, cells, *args[:2]), align=8)
        return context.get_dummy_value()

    return types.void(cells, types.int64, cell), generate_code


def _lower_zero(_: Any, cells: Any) -> Any:
    cell = _CellType(cells.dtype.size // 8)
    return cell(cells), lambda context, *_: context.get_constant_null(cell)


def _lower_add(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), lambda _, builder, __, args: builder.fadd(*args)


def _lower_subtract(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), lambda _, builder, __, args: builder.fsub(*args)


def _lower_mask(_: Any, cell: Any, mask: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(ir.IntType(64), cell.n_lanes)
        lane_indices = ir.VectorType(ir.IntType(32), cell.n_lanes)(None)
        first = builder.insert_element(words(None), args[1], ir.IntType(32)(0))
        masks = builder.shuffle_vector(first, first, lane_indices)
        return builder.bitcast(builder.and_(builder.bitcast(args[0], words), masks), args[0].type)

    return cell(cell, types.int64), generate_code


def _lower_nonzero(_: Any, cell: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.fcmp_unordered("!=", args[0], args[0].type(None))
        return cgutils.is_true(builder, builder.bitcast(lanes, ir.IntType(cell.n_lanes)))

    return types.boolean(cell), generate_code


def _lower_lane(_: Any, cell: Any, lane: Any) -> Any:
    signature = types.float64(cell, types.int64)
    return signature, lambda _, builder, __, args: builder.extract_element(*args)


def _lower_lowest_bit(_: Any, word: Any) -> Any:
    signature = types.int64(types.int64)
    return signature, lambda _, builder, __, args: builder.cttz(args[0], cgutils.true_bit)


def _lower_highest_bit(_: Any, word: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.xor(builder.ctlz(args[0], cgutils.true_bit), args[0].type(63))

    return types.int64(types.int64), generate_code


def _lower_prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_item_pointer(context, builder, array, *args)
        # The flags select a read, the highest locality, and the data cache.
        operands = [builder.bitcast(pointer, cgutils.voidptr_t), *map(cgutils.int32_t, (0, 3, 1))]
        prototype = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        builder.call(function, operands)
        return context.get_dummy_value()

    return types.void(array, types.int64), generate_code


@compile_as(_lower_load)
def load_cell(cells: Any, index: Any) -> Any:
    return np.array(cells[index].tolist())


@compile_as(_lower_store)
def store_cell(cells: Any, index: Any, cell: Any) -> None:
    cells[index] = tuple(cell)


@compile_as(_lower_zero)
def make_zero_cell(cells: Any) -> Any:
    """Return a cell of zeros that has the type of an item of `cells`."""
    return np.zeros(len(cells.dtype))


@compile_as(_lower_add)
def add_cells(a: Any, b: Any) -> Any:
    return a + b


@compile_as(_lower_subtract)
def subtract_cells(a: Any, b: Any) -> Any:
    return a - b


@compile_as(_lower_mask)
def mask_cell(cell: Any, mask: Any) -> Any:
    """Return `cell` if `mask` is -1, and zeros if it is 0, without a branch."""
    return np.where(mask, cell, 0.0)


@compile_as(_lower_nonzero)
def is_nonzero(cell: Any) -> Any:
    return bool(cell.any())


@compile_as(_lower_lane)
def get_lane(cell: Any, lane: Any) -> Any:
    return cell[lane]


@compile_as(_lower_lowest_bit)
def find_lowest_bit(word: Any) -> Any:
    """Return the index of the lowest set bit of a nonzero int64."""
    return (int(word) & -int(word)).bit_length() - 1


@compile_as(_lower_highest_bit)
def find_highest_bit(word: Any) -> Any:
    """Return the index of the highest set bit of a nonzero int64."""
    return (int(word) % 2**64).bit_length() - 1


@compile_as(_lower_prefetch)
def prefetch_item(array: Any, index: Any) -> None:
    """Start loading the item at the flat `index` of a contiguous array into the cache."""
