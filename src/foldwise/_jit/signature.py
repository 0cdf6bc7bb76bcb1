"""The calling convention of kernels: every argument and result is one 64-bit word."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

#: One entry for each argument: `bool`, `int` or `float`; the dtype of a record; an array's
#: `(dtype, ndim, is_c_contiguous)`; or a named tuple's `(class, Signature)`.
type Signature = tuple[Hashable, ...]

_HEADER_SIZE = object.__basicsize__


def flatten_arguments(arguments: Iterable[Any], words: list[Any]) -> Signature:
    """Append the words of `arguments` to `words`, and return their signature.

    The word of an array points at the `data`, `nd`, `dimensions` and `strides` fields of its
    `PyArrayObject`, which are part of NumPy's stable ABI.
    """
    signature: list[Hashable] = []
    for value in arguments:
        if isinstance(value, np.ndarray):
            words.append(id(value) + _HEADER_SIZE)
            signature.append((value.dtype, value.ndim, value.flags.c_contiguous))
        elif isinstance(value, tuple):
            signature.append((type(value), flatten_arguments(value, words)))
        elif isinstance(value, np.void):
            words.append(np.frombuffer(value.data, np.uint8).ctypes.data)
            signature.append(value.dtype)
        elif isinstance(value, float):
            words.append(value)
            signature.append(float)
        elif isinstance(value, bool | np.bool_):
            words.append(int(value))
            signature.append(bool)
        else:
            words.append(value.__index__())
            signature.append(int)
    return tuple(signature)


def get_struct_format(types: Iterable[type]) -> str:
    """Return the `struct` format of words that have the given Python `types`."""
    return "".join(
        "d" if issubclass(word_type, float) else "?7x" if word_type is bool else "q"
        for word_type in types
    )
