"""Encodes a target as numbers or as class indices."""

from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.multiclass import type_of_target


class EncodedTarget(NamedTuple):
    """The target of the scored rows: numbers, or indices into `labels`."""

    values: np.ndarray
    labels: list[Any]


class TargetEncoding:
    """The full target, validated and encoded once for the vectorized metrics."""

    def __init__(self, y: Any) -> None:
        self.y = y

    @cached_property
    def _y_1d(self) -> np.ndarray | None:
        with suppress(TypeError, ValueError):
            if (y := np.asarray(self.y)).ndim == 1:
                return y
        return None

    @cached_property
    def numbers(self) -> np.ndarray | None:
        y = self._y_1d
        is_valid = y is not None and y.dtype.kind in "iuf" and np.isfinite(y).all()
        return np.asarray(y, dtype=np.float64) if is_valid else None

    @cached_property
    def classes(self) -> EncodedTarget | None:
        if (y := self._y_1d) is None:
            return None
        with suppress(TypeError, ValueError):
            if y.dtype.kind in "biuU" or type_of_target(y) in ("binary", "multiclass"):
                labels, codes = np.unique(y, return_inverse=True)
                return EncodedTarget(codes, labels.tolist()) if len(labels) > 1 else None
        return None

    @cached_property
    def _codes(self) -> dict[Any, int]:
        labels = self.classes.labels if self.classes else []
        return {label: code for code, label in enumerate(labels)}

    def encode_labels(self, labels: np.ndarray) -> np.ndarray | None:
        """Return the class indices of `labels`, or None if one is not in the target."""
        try:
            return np.fromiter(map(self._codes.__getitem__, labels.tolist()), np.intp, len(labels))
        except KeyError, TypeError:
            return None
