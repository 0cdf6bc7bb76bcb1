"""Resolves and validates XGBoost's parameters as its C++ library does."""

import re
from collections.abc import Mapping
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.prefixes import is_integer
from foldwise._tree.histogram.state import MAX_CODES, NO_LIMIT

ALIASES = {
    "learning_rate": "eta",
    "gamma": "min_split_loss",
    "reg_alpha": "alpha",
    "reg_lambda": "lambda",
    "random_state": "seed",
}
#: The default and the maximum of each parameter. The minimum is 0.
FLOAT_PARAMS = {
    "learning_rate": (0.3, np.inf),
    "gamma": (0, np.inf),
    "min_child_weight": (1, np.inf),
    "reg_alpha": (0, np.inf),
    "reg_lambda": (1, np.inf),
    "max_delta_step": (0, np.inf),
    "scale_pos_weight": (1, np.inf),
    "subsample": (1, 1),
    "colsample_bytree": (1, 1),
    "colsample_bylevel": (1, 1),
    "colsample_bynode": (1, 1),
}
#: The default, the minimum and the maximum of each parameter.
INTEGER_PARAMS = {
    "max_depth": (6, 0, NO_LIMIT),
    "max_leaves": (0, 0, NO_LIMIT),
    "max_bin": (256, 2, MAX_CODES - 2),
    "random_state": (0, -(2**63), 2**63 - 1),
}
#: The supported values, besides None, of other parameters.
CHOICES: dict[str, tuple[Any, ...]] = {
    "booster": ("gbtree",),
    "device": ("cpu",),
    "tree_method": ("auto", "hist"),
    "grow_policy": ("depthwise", "lossguide"),
    "sampling_method": ("uniform",),
    "num_parallel_tree": (1,),
    "multi_strategy": ("one_output_per_tree",),
    "verbosity": (0, 1, 2, 3),
    "validate_parameters": (False, True),
    "interaction_constraints": ("",),
    "monotone_constraints": ("()",),
}
_DECIMAL_PATTERN = re.compile(r"(\d{1,18})(?:\.(\d+))?(?:e([-+]\d+))?")
_MAX_FRACTION_DIGITS = 19
_MAX_EXPONENT = 30


def resolve_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the numeric parameters as XGBoost uses them, or raise `UnsupportedError`."""
    return {name: resolve_param(params, name) for name in (*FLOAT_PARAMS, *INTEGER_PARAMS)}


def resolve_param(params: Mapping[str, Any], name: str) -> Any:
    value = params.get(name)
    if (alias_value := params.get(ALIASES.get(name, ""))) is not None:
        if value is not None:
            raise UnsupportedError(f"both {name} and its alias {ALIASES[name]} are set")
        value = alias_value
    if name in INTEGER_PARAMS:
        default, minimum, maximum = INTEGER_PARAMS[name]
        if value is None or (is_integer(value) and minimum <= value <= maximum):
            return default if value is None else int(value)
    elif value is None or isinstance(value, Real):
        number = _parse_float(str(FLOAT_PARAMS[name][0] if value is None else value))
        if number <= FLOAT_PARAMS[name][1]:
            return number
    raise UnsupportedError(f"{name}={value!r} is not supported")


def check_choices(params: Mapping[str, Any]) -> None:
    for name, choices in CHOICES.items():
        value = params[name]
        if value is not None and not any(type(value) is type(x) and value == x for x in choices):
            raise UnsupportedError(f"{name}={value!r} is not supported")


@lru_cache(4096)
def _parse_float(text: str) -> float:
    """Parse a non-negative decimal, or return NaN. XGBoost rounds each part to float32."""
    if not (match := _DECIMAL_PATTERN.fullmatch(text)):
        return np.nan
    fraction, exponent = (match[2] or "0")[:_MAX_FRACTION_DIGITS], int(match[3] or 0)
    if abs(exponent) > _MAX_EXPONENT:
        return np.nan
    value = np.float32(np.uint64(match[1])) + np.float32(float(fraction) / 10.0 ** len(fraction))
    scale = np.float32(1)
    for factor in [1e8] * (abs(exponent) // 8) + [10] * (abs(exponent) % 8):
        scale *= np.float32(factor)
    return float(value / scale if exponent < 0 else value * scale)
