"""Maps object code into the process with llvmlite, without importing Numba."""

import ctypes
import os
from collections.abc import Callable
from threading import Lock
from typing import Any

from llvmlite import binding as llvm

from foldwise._jit.cache import get_object_code
from foldwise._jit.objects import ENTRY_SYMBOL, ObjectCode
from foldwise._jit.signature import Signature
from foldwise._jit.target import create_target_machine

_BLAS_PREFIX = "scipy_blas_"
_ENTRY_TYPE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p, ctypes.c_char_p)

#: The engine of each loaded kernel and signature. Collecting an engine would unmap its code.
engines: dict[tuple[str, Signature], Any] = {}
_lock = Lock()
if hasattr(os, "register_at_fork"):  # A child must not inherit a lock that another thread holds.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def load_function(name: str, signature: Signature) -> Callable[..., int]:
    """Return the entry point of one variant of the kernel `name`."""
    object_code = get_object_code(name, signature)
    with _lock:
        if (name, signature) not in engines:
            engines[name, signature] = _create_engine(object_code)
        return _ENTRY_TYPE(engines[name, signature].get_function_address(ENTRY_SYMBOL))


def _create_engine(object_code: ObjectCode) -> Any:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), create_target_machine())
    for symbol in object_code.imports:
        if symbol.startswith(_BLAS_PREFIX):
            register_blas_routine(symbol.removeprefix(_BLAS_PREFIX))
        elif not llvm.address_of_symbol(symbol):  # LLVM would abort the process.
            raise RuntimeError(f"A compiled kernel imports the missing symbol {symbol!r}.")
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_code.code))
    engine.finalize_object()
    return engine


def register_blas_routine(routine: str) -> str:
    """Define a symbol for the BLAS `routine` that scikit-learn calls, and return its name."""
    from scipy import LowLevelCallable
    from scipy.linalg import cython_blas

    function = LowLevelCallable.from_cython(cython_blas, routine)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    get_pointer = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    address = get_pointer(function.function, function.signature.encode())
    llvm.add_symbol(_BLAS_PREFIX + routine, address)
    return _BLAS_PREFIX + routine
