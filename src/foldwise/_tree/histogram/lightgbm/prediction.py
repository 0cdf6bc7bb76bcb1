"""Predicts with stored trees, by partitioning a block of rows once per split."""

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._jit.kernel import jit_kernel
from foldwise._tree.histogram.lightgbm.state import Trees
from foldwise._tree.histogram.state import Record

_to_index = np.uint64  # Numba checks signed indices for negative values.


@jit_inline
def _partition_by_threshold(rows: np.ndarray, values: np.ndarray, leaf: Record) -> int:
    """Move the rows that go left to the front, and return their number."""
    threshold, missing_left, count = leaf.threshold, leaf.missing_left > 0, _to_index(0)
    for position in range(_to_index(len(rows))):
        row = rows[position]
        rows[position], rows[count] = rows[count], row
        value = values[row]
        count += _to_index(not value > threshold if missing_left else value <= threshold)
    return to_int64(count)


@jit_inline
def _partition_by_category(
    rows: np.ndarray, values: np.ndarray, categories: np.ndarray, is_left: np.ndarray
) -> int:
    """`is_left` is a zero buffer, whose last item stands for all unknown categories."""
    unknown, count = len(is_left) - 1.0, _to_index(0)
    for category in categories:
        is_left[category] = 1
    for position in range(_to_index(len(rows))):
        row = rows[position]
        rows[position], rows[count] = rows[count], row
        value = min(values[row], unknown) if values[row] > -1 else unknown
        count += _to_index(is_left[_to_index(to_int64(value))])
    for category in categories:
        is_left[category] = 0
    return to_int64(count)


@jit_kernel
def add_tree_predictions(
    trees: Trees,
    columns: np.ndarray,
    rows: np.ndarray,
    ranges: np.ndarray,
    is_left: np.ndarray,
    margins: np.ndarray,
) -> None:
    """Add the trees to `margins` (n_outputs, n_rows), for `columns` (n_features, n_rows).

    `rows` is a permutation of the row indices. `ranges` is a buffer of shape (n_leaves, 2).
    """
    leaves, categories = trees.leaves, trees.categories
    for tree, leaf_count in enumerate(trees.leaf_counts):
        ranges[0, 0], ranges[0, 1] = 0, len(rows)
        for index in range(1, leaf_count):
            leaf = leaves[index]
            start, end = ranges[leaf.parent, 0], ranges[leaf.parent, 1]
            values, size = columns[leaf.feature], leaf.category_count
            if size:
                count = _partition_by_category(rows[start:end], values, categories[:size], is_left)
                categories = categories[size:]
            else:
                count = _partition_by_threshold(rows[start:end], values, leaf)
            ranges[leaf.parent, 1] = ranges[index, 0] = start + count
            ranges[index, 1] = end
        output = margins[tree % len(margins)]
        for index in range(leaf_count):
            value = leaves[index].value
            for row in rows[ranges[index, 0] : ranges[index, 1]]:
                output[row] += value
        leaves = leaves[leaf_count:]
