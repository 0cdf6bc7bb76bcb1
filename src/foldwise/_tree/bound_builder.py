"""A tree builder as ensembles see it: its buffers, and a call to its separately compiled kernel.

The kernel is by far the largest, so forests and boosting call it by address and share its code.
"""

from typing import Any, NamedTuple

import numpy as np

from foldwise._jit import decorators
from foldwise._jit.decorators import jit_inline_ir
from foldwise._tree.histogram.cells import compile_as
from foldwise._tree.ranked_table import RankedTable
from foldwise._tree.state import PruningBuffers, Record, SampleStats, ScratchBuffers, TreeBuffers

if decorators.is_compiling:
    from llvmlite import ir
    from numba import types


class BoundBuilder(NamedTuple):
    """The fields of a `TreeBuilder` that ensembles use, and the call that builds a tree."""

    table: RankedTable
    sample: SampleStats
    tree: TreeBuffers
    scratch: ScratchBuffers
    pruning: PruningBuffers
    settings: Record
    progress: Record
    kernel_address: int
    kernel_arguments: np.ndarray  # the words of `flatten_arguments`


def _type_entry_call(_: Any, address: Any, words: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = context.make_array(words)(context, builder, args[1]).data
        prototype = ir.FunctionType(ir.IntType(32), [pointer.type] * 2)
        function = builder.inttoptr(args[0], prototype.as_pointer())
        return builder.call(function, [pointer, pointer.type(None)])

    return types.int32(types.int64, words), generate_code


@compile_as(_type_entry_call)
def _call_entry(address: int, words: np.ndarray) -> int:
    """Call the entry point of a kernel without results, and return its error status."""
    import ctypes

    prototype = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
    return int(prototype(address)(words.ctypes.data, None))


@jit_inline_ir
def build_tree(builder: BoundBuilder, seed: int) -> None:
    """Build a tree on `sample` and `scratch.features`, and route `n_test_samples` test samples."""
    builder.progress.rng_state = seed
    if _call_entry(builder.kernel_address, builder.kernel_arguments):
        raise RuntimeError("The tree builder's kernel raised an exception.")
