"""Redirects the call that a decorator's wrapper makes, by replacing a cell of its closure.

The wrapper object is unchanged, so a redirection applies wherever it has been imported.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import CellType, FunctionType
from typing import Any

#: True where an intercepted `fit` must be scikit-learn's own, as in an equivalence check.
needs_original_fit: ContextVar[bool] = ContextVar("needs_original_fit", default=False)


def iter_wrappers(function: Any) -> Iterator[Any]:
    """Yield the wrappers around an innermost function, the outermost first."""
    while hasattr(function, "__wrapped__"):
        yield function
        function = function.__wrapped__


def find_wrapped_cells(wrapper: Any) -> list[CellType]:
    """Return the cells through which `wrapper` refers to the function that it wraps."""
    cells = getattr(wrapper, "__closure__", None) or ()
    return [cell for cell in cells if cell.cell_contents is wrapper.__wrapped__]


def copy_wrapper(wrapper: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a copy of `wrapper` that wraps `function`."""
    replaced_ids = set(map(id, find_wrapped_cells(wrapper)))
    closure = [CellType(function) if id(c) in replaced_ids else c for c in wrapper.__closure__]
    return FunctionType(wrapper.__code__, wrapper.__globals__, closure=tuple(closure))
