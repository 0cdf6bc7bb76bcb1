"""Resolves the parameters of LightGBM's estimators as its native library does."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.prefixes import is_integer, parse_names
from foldwise._tree.histogram.leafwise.sampling import advance_lcg, get_lcg_short
from foldwise._tree.histogram.lightgbm.state import MIN_MONOTONIC_HESSIAN
from foldwise._tree.histogram.state import MAX_CODES


class NativeParams(NamedTuple):
    """The supported parameters, by their native names and with their native defaults."""

    learning_rate: float = 0.1
    num_leaves: int = 31
    max_depth: int = -1
    min_data_in_leaf: int = 20
    min_sum_hessian_in_leaf: float = 1e-3
    min_gain_to_split: float = 0.0
    lambda_l1: float = 0.0
    lambda_l2: float = 0.0
    bagging_fraction: float = 1.0
    bagging_freq: int = 0
    feature_fraction: float = 1.0
    scale_pos_weight: float = 1.0
    is_unbalance: bool = False
    max_delta_step: float = 0.0
    extra_trees: bool = False
    max_cat_to_onehot: int = 4
    max_cat_threshold: int = 32
    min_data_per_group: int = 100
    cat_l2: float = 10.0
    cat_smooth: float = 10.0
    max_bin: int = 255
    min_data_in_bin: int = 3
    bin_construct_sample_cnt: int = 200_000
    data_random_seed: int = 1
    bagging_seed: int = 3
    feature_fraction_seed: int = 2
    extra_seed: int = 6


# In order of precedence, which is by length and then alphabetical. The native name comes first.
_ALIASES = {
    "learning_rate": "eta shrinkage_rate",
    "num_leaves": "max_leaves max_leaf_nodes",
    "min_data_in_leaf": "min_data min_samples_leaf min_child_samples",
    "min_sum_hessian_in_leaf": "min_child_weight",
    "min_gain_to_split": "min_split_gain",
    "lambda_l1": "reg_alpha l1_regularization",
    "lambda_l2": "lambda reg_lambda l2_regularization",
    "bagging_fraction": "subsample",
    "bagging_freq": "subsample_freq",
    "feature_fraction": "sub_feature colsample_bytree",
    "is_unbalance": "unbalance",
    "max_bin": "max_bins",
    "bin_construct_sample_cnt": "subsample_for_bin",
    "seed": "random_seed random_state",
}
SUPPORTED_PARAMS = parse_names(" ".join([*NativeParams._fields, *_ALIASES, *_ALIASES.values()]))
# `seed` generates these in order. Unused ones are None.
_DERIVED_SEEDS = (
    "data_random_seed",
    "bagging_seed",
    None,
    "feature_fraction_seed",
    None,
    "extra_seed",
)
_CONSTRAINTS: dict[str, Callable[[float], bool]] = {
    **dict.fromkeys(
        parse_names(
            """learning_rate scale_pos_weight min_data_in_bin bin_construct_sample_cnt cat_smooth
            max_cat_to_onehot max_cat_threshold min_data_per_group"""
        ),
        lambda value: value > 0,
    ),
    **dict.fromkeys(
        parse_names(
            "min_data_in_leaf min_sum_hessian_in_leaf min_gain_to_split lambda_l1 lambda_l2"
        ),
        lambda value: value >= 0,
    ),
    **dict.fromkeys(("bagging_fraction", "feature_fraction"), lambda value: 0 < value <= 1),
    "num_leaves": lambda value: 1 < value <= 2**17,
    "max_bin": lambda value: 1 < value < MAX_CODES,
}
_MIN_HESSIAN = float(np.float32(1e-15))


def resolve_params(params: Mapping[str, Any]) -> NativeParams:
    """Return the values that LightGBM uses, or decline those that it would reject."""
    values: dict[str, Any] = {}
    if (seed := _find_value(params, "seed")) is not None:
        state = _parse_value("seed", seed, int)
        for name in _DERIVED_SEEDS:
            state = advance_lcg(state)
            if name is not None:
                values[name] = get_lcg_short(state) % 32767
    for name, default in NativeParams._field_defaults.items():
        if (value := _find_value(params, name)) is not None:
            values[name] = _parse_value(name, value, type(default))
    native = NativeParams(**values)
    if native.is_unbalance and native.scale_pos_weight != 1:
        raise UnsupportedError("is_unbalance and scale_pos_weight are both set")
    if native.extra_trees and native.min_sum_hessian_in_leaf < MIN_MONOTONIC_HESSIAN:
        raise UnsupportedError(f"extra_trees needs min_child_weight >= {MIN_MONOTONIC_HESSIAN}")
    if native.min_data_in_leaf == 0 and native.min_sum_hessian_in_leaf <= _MIN_HESSIAN:
        return native._replace(min_data_in_leaf=1)
    return native


def _find_value(params: Mapping[str, Any], name: str) -> Any:
    names = (name, *_ALIASES.get(name, "").split())
    return next((params[alias] for alias in names if params.get(alias) is not None), None)


def _parse_value(name: str, value: Any, value_type: type) -> Any:
    parsed: Any = None
    if value_type is bool and isinstance(value, bool | np.bool_):
        parsed = bool(value)
    elif value_type is int and is_integer(value) and -(2**31) < value < 2**31:
        parsed = int(value)
    elif value_type is float and isinstance(value, Real) and not isinstance(value, bool):
        parsed = parse_float(f"{value}") if 0 <= float(value) < 1e30 else None
    if parsed is None or (name in _CONSTRAINTS and not _CONSTRAINTS[name](parsed)):
        raise UnsupportedError(f"{name}={value!r} is not supported")
    return parsed


def parse_float(text: str) -> float:
    """Parse a non-negative number as LightGBM does, which can be off by several last digits."""
    mantissa, _, exponent_text = text.partition("e")
    integer_part, _, fraction = mantissa.partition(".")
    value = _parse_digits(integer_part) + _parse_digits(fraction) / _compute_power(
        10.0, len(fraction)
    )
    exponent = int(exponent_text or 0)
    large_steps, remainder = divmod(min(abs(exponent), 308), 50)
    factors = [1e50] * large_steps + [1e8] * (remainder // 8) + [10.0] * (remainder % 8)
    return value / math.prod(factors) if exponent < 0 else value * math.prod(factors)


def _parse_digits(digits: str) -> float:
    value = 0.0
    for digit in digits.lstrip("-"):
        value = value * 10.0 + int(digit)
    return value


def _compute_power(base: float, exponent: int) -> float:
    if exponent == 0:
        return 1.0
    if exponent % 2 == 0:
        return _compute_power(base * base, exponent // 2)
    if exponent % 3 == 0:
        return _compute_power(base * base * base, exponent // 3)
    return base * _compute_power(base, exponent - 1)
