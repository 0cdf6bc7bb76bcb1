"""Compiled entry points that Python calls."""

import ctypes
from collections.abc import Callable
from functools import update_wrapper
from struct import Struct
from typing import Any, cast, get_args

from foldwise._jit.decorators import FASTMATH_FLAGS
from foldwise._jit.signature import Signature, flatten_arguments, get_struct_format


class CompiledKernel:
    """Calls the machine code of `function` for the types of its arguments, without the GIL.

    `function` must not allocate. Its return annotation is `None`, a scalar type, or a tuple of
    scalar types.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        update_wrapper(self, function)
        self.function, self.options = function, options
        self.name = f"{function.__module__}:{function.__qualname__}"
        annotation = function.__annotations__["return"]
        self.result_types = get_args(annotation) or ((annotation,) if annotation else ())
        self._result_struct = Struct(get_struct_format(self.result_types))
        self._result_buffer_type = ctypes.c_char * self._result_struct.size
        self._variants: dict[Signature, tuple[Callable[..., int], Struct]] = {}

    def __call__(self, *arguments: Any) -> Any:
        words: list[Any] = []
        signature = flatten_arguments(arguments, words)
        function, struct = self._variants.get(signature) or self._load_variant(signature, words)
        buffer = self._result_buffer_type()
        if function(struct.pack(*words), buffer):
            raise RuntimeError(f"The compiled kernel {self.name} raised an exception.")
        results = self._result_struct.unpack(buffer)
        return results[0] if len(results) == 1 else results or None

    def _load_variant(
        self, signature: Signature, words: list[Any]
    ) -> tuple[Callable[..., int], Struct]:
        from foldwise._jit.loader import load_function

        variant = load_function(self.name, signature), Struct(get_struct_format(map(type, words)))
        return self._variants.setdefault(signature, variant)


def jit_kernel[F: Callable[..., Any]](function: F) -> F:
    """Make `function` a compiled entry point. Arguments are positional."""
    return cast(F, CompiledKernel(function))


def jit_fastmath_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `jit_kernel`, but sums may be reordered and products fused."""
    return cast(F, CompiledKernel(function, fastmath=FASTMATH_FLAGS))
