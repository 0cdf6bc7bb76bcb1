"""Keeps the output of a program that calls `numpy.random.seed`.

The engine takes other numbers from the global generator than scikit-learn does. That is visible
only if the program has seeded the generator.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from foldwise._utils.keys import get_type_name

_DETERMINISTIC_MODULES = (
    "sklearn.compose.",
    "sklearn.feature_selection._univariate_selection",
    "sklearn.metrics.",
)
_FIXED_DEFAULT_SEED = ("lightgbm.", "xgboost.")


def depends_on_global_seed(value: Any) -> bool:
    """Return whether the global generator is seeded, and anything in `value` may draw from it."""
    return _is_seeded_by_program() and _may_draw(value)


@contextmanager
def isolate_global_generator() -> Iterator[None]:
    """Leave a seeded generator in its current state, and an unseeded one unseeded."""
    from foldwise._engine.execution import inside_task
    from foldwise._engine.fold_cache import preserve_random_state

    if inside_task.get():
        yield
    elif _is_seeded_by_program():
        with preserve_random_state():
            yield
    else:
        try:
            yield
        finally:
            np.random.set_bit_generator(np.random.MT19937())


def _is_seeded_by_program() -> bool:
    """`numpy.random.seed` discards the seed sequence that a bit generator is created with."""
    from foldwise._engine.execution import inside_task

    generator = np.random.get_bit_generator()
    is_default = isinstance(generator, np.random.MT19937) and generator.seed_seq is not None
    return not (is_default or inside_task.get())


def _may_draw(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(_is_unseeded(*item) or _may_draw(item[1]) for item in value.items())
    if isinstance(value, list | tuple):
        return any(map(_may_draw, value))
    if isinstance(value, str | type | np.ufunc):
        return False
    if not (hasattr(value, "fit") or hasattr(value, "split")):
        module_name = getattr(value, "__module__", None) or ""
        return callable(value) and not module_name.startswith(_DETERMINISTIC_MODULES)
    kind = get_type_name(value)
    if kind.startswith(_FIXED_DEFAULT_SEED) or kind.startswith("scipy."):
        return False
    if not kind.startswith(("sklearn.", "imblearn.")):
        return True
    if hasattr(value, "split"):
        return getattr(value, "shuffle", True) and getattr(value, "random_state", 0) is None
    return _may_draw(value.get_params(deep=False))


def _is_unseeded(name: Any, value: Any) -> bool:
    values = value if isinstance(value, list | tuple) else [value]
    return str(name).endswith("random_state") and any(item is None for item in values)
