"""Decorators for functions that kernels call. They have an effect only in the compiler process."""

from collections.abc import Callable, Mapping
from typing import Any

#: The compiler sets this before it imports any kernel, so that no other process imports Numba.
is_compiling = False

# Compiled code allocates nothing, so it needs no reference counts, which would cost more than the
# work on a small node. Division by zero gives infinity, as in C.
OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}
FASTMATH_FLAGS = {"reassoc", "contract", "nsz"}


def _register_function[F: Callable[..., Any]](function: F, **options: Any) -> F:
    if not is_compiling:
        return function
    import numba.extending

    # `register_jitable` is not used for IR inlining: it drops writes to arrays inside tuples.
    decorator = numba.njit if "inline" in options else numba.extending.register_jitable
    return decorator(**options, **OPTIONS)(function)


def jit_function[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` with every floating-point operation rounded as written."""
    return _register_function(function, fastmath=False)


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Like `jit_function`, but LLVM inlines it, so that tuples of buffers are not copied."""
    return _register_function(function, fastmath=False, forceinline=True)


def jit_inline_ir[F: Callable[..., Any]](function: F) -> F:
    """Like `jit_inline`, but Numba inlines it, so that a large call tree is optimized only once."""
    return _register_function(function, inline="always")


def jit_fastmath[F: Callable[..., Any]](function: F) -> F:
    """Like `jit_function`, but sums may be reordered and products fused."""
    return _register_function(function, fastmath=FASTMATH_FLAGS)


def dispatch_by_type(variants: Mapping[type, Callable[..., Any]]) -> Callable[..., Any]:
    """Return a function that selects from `variants`, at compile time, by its first argument."""

    def call_variant(first: Any, *rest: Any) -> Any:
        return variants[type(first)](first, *rest)

    def select_variant(first: Any, *rest: Any) -> Any:
        return variants[first.instance_class]

    if is_compiling:
        from numba.extending import overload

        options: Any = {"forceinline": True, **OPTIONS}
        overload(call_variant, jit_options=options, strict=False)(select_variant)
    return call_variant
