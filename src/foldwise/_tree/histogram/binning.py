"""Kernels that convert values to codes."""

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._jit.intrinsics import select_branchless
from foldwise._jit.kernel import jit_kernel
from foldwise._tree.histogram.state import MISSING


@jit_inline
def _find_code(edges: np.ndarray, value: float) -> int:
    """Return 1 plus the number of `edges` that are at most `value`, or `MISSING` for NaN."""
    if np.isnan(value):
        return MISSING
    start, size = 0, len(edges) + 1
    while size > 1:
        half = size >> 1
        start = select_branchless(edges[np.uint64(start + half - 1)] <= value, start + half, start)
        size -= half
    return start + 1


@jit_kernel
def find_codes(
    values: np.ndarray,
    value_offsets: np.ndarray,
    edges: np.ndarray,
    edge_offsets: np.ndarray,
    codes: np.ndarray,
) -> None:
    """Fill `codes` for `values`. The offsets give each feature's range of values and edges."""
    for feature in range(len(edge_offsets) - 1):
        feature_edges = edges[edge_offsets[feature] : edge_offsets[feature + 1]]
        for index in range(value_offsets[feature], value_offsets[feature + 1]):
            codes[np.uint64(index)] = _find_code(feature_edges, values[np.uint64(index)])
