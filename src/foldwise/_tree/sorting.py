"""Sorting of a node's rows by their precomputed, distinct positions in a feature's order."""

from typing import Any, NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import LANES, count_below, count_bits
from foldwise._tree.criteria import fill_zeros

#: Nodes up to this size are sorted by counting.
SMALL_NODE = 2 * LANES
_MAX_KEY = 2**31 - 1


class BitsetSorter(NamedTuple):
    keys: np.ndarray  # one per row of the node
    bitset: np.ndarray  # one bit per position; zero between uses
    nonzero_words: np.ndarray  # one bit per word of `bitset`; zero between uses
    prefix_counts: np.ndarray  # per word of `bitset`: bits set in earlier words


def make_sorter(n_rows: int) -> BitsetSorter:
    n_words = n_rows // 64 + 1
    return BitsetSorter(
        np.empty(n_rows + SMALL_NODE + LANES, np.int32),
        np.zeros(n_words, np.int64),
        np.zeros(n_words // 64 + 1, np.int64),
        np.empty(n_words, np.uint32),
    )


@jit_inline
def pad_keys(keys: np.ndarray, n_keys: int) -> None:
    """Prepare up to SMALL_NODE `keys` for `count_smaller_keys`."""
    for i in range(LANES):
        keys[np.uint64(n_keys + i)] = _MAX_KEY


@jit_inline
def count_smaller_keys(keys: np.ndarray, n_keys: int, key: Any) -> Any:
    count = count_below(keys, 0, key)
    return np.uint64(count if n_keys <= LANES else count + count_below(keys, LANES, key))


@jit_inline
def sort_by_counting(rows: np.ndarray, keys: np.ndarray, sorted_rows: np.ndarray) -> None:
    """Sort up to SMALL_NODE rows with distinct `keys`, by counting the smaller keys."""
    pad_keys(keys, len(rows))
    for i in range(len(rows)):
        sorted_rows[count_smaller_keys(keys, len(rows), keys[i])] = rows[i]


@jit_inline
def _is_sparse(n_keys: int, key_limit: int) -> bool:
    """Return whether it is faster to skip the zero words of the bitset."""
    return key_limit > 256 * n_keys


@jit_inline
def _count_nonzero_words(keys: np.ndarray, key_limit: int, sorter: BitsetSorter) -> None:
    for key in keys:
        sorter.nonzero_words[np.uint32(key >> 12)] |= 1 << ((key >> 6) & 63)
    total = 0
    for group in range((key_limit >> 12) + 1):
        bits, sorter.nonzero_words[group] = sorter.nonzero_words[group], 0
        while bits:
            word = np.uint64(64 * group + count_bits(~bits & (bits - 1)))
            bits &= bits - 1
            sorter.prefix_counts[word] = total
            total += count_bits(sorter.bitset[word])


@jit_inline
def mark_keys(n_keys: int, key_limit: int, sorter: BitsetSorter) -> None:
    """Prepare `sorter.keys[:n_keys]`, which are below `key_limit`, for `count_marked_below`."""
    for i in range(n_keys):
        key = sorter.keys[i]
        sorter.bitset[np.uint32(key >> 6)] |= 1 << (key & 63)
    if _is_sparse(n_keys, key_limit):
        _count_nonzero_words(sorter.keys[:n_keys], key_limit, sorter)
        return
    total = 0
    for word in range((key_limit >> 6) + 1):
        sorter.prefix_counts[word] = total
        total += count_bits(sorter.bitset[word])


@jit_inline
def count_marked_below(sorter: BitsetSorter, key: Any) -> Any:
    """Return the number of distinct marked keys that are smaller than the marked `key`."""
    word, lower_mask = np.uint32(key >> 6), (1 << (key & 63)) - 1
    return np.uint64(sorter.prefix_counts[word] + count_bits(sorter.bitset[word] & lower_mask))


@jit_inline
def clear_keys(n_keys: int, key_limit: int, sorter: BitsetSorter) -> None:
    if _is_sparse(n_keys, key_limit):
        for i in range(n_keys):
            sorter.bitset[np.uint32(sorter.keys[i] >> 6)] = 0
    else:
        fill_zeros(sorter.bitset[: (key_limit >> 6) + 1])


@jit_function
def _sort_by_bitset(
    rows: np.ndarray, key_limit: int, sorter: BitsetSorter, sorted_rows: np.ndarray
) -> None:
    """Sort `rows` by setting one bit per key and counting the lower bits that are set."""
    mark_keys(len(rows), key_limit, sorter)
    for i in range(len(rows)):
        sorted_rows[count_marked_below(sorter, sorter.keys[i])] = rows[i]
    clear_keys(len(rows), key_limit, sorter)


@jit_inline
def sort_rows(
    rows: np.ndarray, positions: np.ndarray, sorter: BitsetSorter, sorted_rows: np.ndarray
) -> None:
    keys = sorter.keys
    for i in range(len(rows)):
        keys[i] = positions[rows[i]]
    if len(rows) <= SMALL_NODE:
        sort_by_counting(rows, keys, sorted_rows)
    else:
        _sort_by_bitset(rows, len(positions), sorter, sorted_rows)
