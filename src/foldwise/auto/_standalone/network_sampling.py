"""Endless streams of mini-batches and dropout masks."""

from collections.abc import Iterator
from typing import Any

import numpy as np


def iter_batches(n_rows: int, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield `size` row indices at a time. They repeat within a batch if `size > n_rows`."""
    length = max(size, n_rows - n_rows % size)
    while True:
        yield from np.resize(rng.permutation(n_rows), length).reshape(-1, size)


def iter_dropout_masks(shape: tuple[int, int], rate: float, rng: Any) -> Iterator[np.ndarray]:
    """Yield masks as slices of one random buffer, which is faster than sampling each."""
    size = shape[0] * shape[1]
    buffer = ((rng.random(2 * size) >= rate) / (1 - rate)).astype(np.float32)
    while True:
        for start in rng.integers(size, size=256):
            yield buffer[start : start + size].reshape(shape)
