"""The compiler process: reads a kernel's name and signature, and writes its object code."""

import pickle
import sys
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils

from foldwise._jit import decorators, intrinsics, lowering
from foldwise._jit.objects import ENTRY_SYMBOL, ObjectCode
from foldwise._jit.signature import Signature
from foldwise._jit.target import create_target_machine

_WORD, _POINTER = ir.IntType(64), ir.IntType(8).as_pointer()
_ARRAY_FIELDS = ir.LiteralStructType([_POINTER, ir.IntType(32), *[_WORD.as_pointer()] * 2])
_SCALAR_TYPES = {bool: types.boolean, int: types.int64, float: types.float64}


def compile_kernel(name: str, signature: Signature) -> ObjectCode:
    """Compile the kernel `name` as `int entry(word *arguments, word *results)`."""
    kernel = resolve_name(name)
    argument_types = tuple(map(_convert_type, signature))
    dispatcher: Any = numba.njit([argument_types], **kernel.options, **decorators.OPTIONS)(
        kernel.function
    )
    compiled = dispatcher.overloads[argument_types]
    module = llvm.parse_assembly(compiled.library.get_llvm_str())
    module.link_in(llvm.parse_assembly(str(_make_entry_point(compiled, kernel.result_types))))
    return _emit_object(module)


def _make_entry_point(compiled: Any, result_types: Sequence[type]) -> Any:
    """Return an IR module that unpacks the arguments, calls `compiled` and packs its results."""
    context, signature = compiled.target_context, compiled.signature
    module = context.create_module("entry")
    prototype = ir.FunctionType(ir.IntType(32), [_WORD.as_pointer()] * 2)
    function = ir.Function(module, prototype, ENTRY_SYMBOL)
    builder = ir.IRBuilder(function.append_basic_block())
    words = (builder.load(cgutils.gep(builder, function.args[0], index)) for index in count())
    arguments = [_read_value(context, builder, value_type, words) for value_type in signature.args]
    status, result = context.call_internal_no_propagate(
        builder, compiled.fndesc, signature, arguments
    )
    is_tuple = isinstance(signature.return_type, types.BaseTuple)
    values = cgutils.unpack_tuple(builder, result) if is_tuple else [result]
    value_types = signature.return_type if is_tuple else [signature.return_type]
    for index, result_type in enumerate(result_types):
        word_type = types.float64 if result_type is float else types.int64
        word = context.cast(builder, values[index], value_types[index], word_type)
        builder.store(builder.bitcast(word, _WORD), cgutils.gep(builder, function.args[1], index))
    builder.ret(builder.zext(status.is_error, ir.IntType(32)))
    return module


def _convert_type(entry: Any) -> Any:
    """Return the Numba type of one entry of a `Signature`."""
    match entry:
        case (dtype, ndim, is_c_contiguous):
            return types.Array(numba.from_dtype(dtype), ndim, "C" if is_c_contiguous else "A")
        case (cls, fields):
            return types.BaseTuple.from_types([_convert_type(field) for field in fields], cls)
        case np.dtype():
            return numba.from_dtype(entry)
    return _SCALAR_TYPES[entry]


def _read_value(context: Any, builder: Any, value_type: Any, words: Iterator[Any]) -> Any:
    """Emit the instructions that rebuild a value from the words of `flatten_arguments`."""
    if isinstance(value_type, types.BaseTuple):
        field_types = value_type.types  # type: ignore[attr-defined]
        fields = [_read_value(context, builder, field_type, words) for field_type in field_types]
        return context.make_tuple(builder, value_type, fields)
    word = next(words)
    if isinstance(value_type, types.Record):
        return builder.inttoptr(word, context.get_value_type(value_type))
    if value_type == types.float64:
        return builder.bitcast(word, ir.DoubleType())
    if not isinstance(value_type, types.Array):
        return word if value_type == types.int64 else cgutils.is_true(builder, word)
    fields = builder.load(builder.inttoptr(word, _ARRAY_FIELDS.as_pointer()))
    data, _, *pointers = cgutils.unpack_tuple(builder, fields, 4)
    shape, strides = (
        [builder.load(cgutils.gep(builder, pointer, axis)) for axis in range(value_type.ndim)]
        for pointer in pointers
    )
    array = context.make_array(value_type)(context, builder)
    item_size = context.get_abi_sizeof(context.get_data_type(value_type.dtype))
    data = builder.bitcast(data, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=item_size, meminfo=None
    )
    return array._getvalue()


def _emit_object(module: Any) -> ObjectCode:
    """Drop all that the entry point does not use, such as Numba's runtime, and generate code."""
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != ENTRY_SYMBOL:
            value.linkage = "internal"
    machine = create_target_machine()
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_strip_dead_prototype_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    imports = [
        value.name
        for value in (*module.functions, *module.global_variables)
        if value.is_declaration and not value.name.startswith("llvm.")
    ]
    return ObjectCode(machine.emit_object(module), imports)


def main() -> None:
    decorators.is_compiling = True
    for name in vars(intrinsics).keys() & vars(lowering).keys():
        if not name.startswith("_"):
            setattr(intrinsics, name, getattr(lowering, name))
    Path(sys.argv[1]).write_bytes(compile_kernel(*pickle.load(sys.stdin.buffer)).to_bytes())
