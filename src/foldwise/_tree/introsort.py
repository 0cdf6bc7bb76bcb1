"""Sorting and partitioning that give the same row order as scikit-learn's.

Floating-point sums depend on their order, and rounding breaks ties between splits. The order of
equal values depends on every swap of scikit-learn's unstable introsort, so its result is
reproduced here, on packed (rank, row) integers and without unpredictable branches.
"""

from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import LANES, select_branchless, to_int64
from foldwise._tree.criteria import copy_into
from foldwise._tree.partition import is_right
from foldwise._tree.sorting import sort_by_counting

#: An unsorted range, with bounds on its ranks and the recursion depth left before heapsort.
SEGMENT = np.dtype([(name, np.int64) for name in ("start", "end", "low", "high", "depth_left")])
HOLE = np.dtype([("position", np.int64), ("element", np.int64)])
#: Below this number of ties per row, it is faster to sort by another method first.
MAX_TIES_PER_ROW = 1 / 32
_ROW_MASK = 2**32 - 1


class IntrosortBuffers(NamedTuple):
    packed: np.ndarray  # row indices, with a key in the high 32 bits
    holes: np.ndarray  # of HOLE
    stack: np.ndarray  # of SEGMENT
    tie_counts: np.ndarray  # cumulative count of equal adjacent pairs


def make_introsort_buffers(n_rows: int) -> IntrosortBuffers:
    stack = np.empty(2 * n_rows.bit_length() + 1, SEGMENT)
    packed, holes = np.empty(n_rows, np.int64), np.empty(n_rows + 1, HOLE)
    return IntrosortBuffers(packed, holes, stack, np.zeros(n_rows, np.uint32))


@jit_inline
def _partition_above(packed: np.ndarray, start: int, end: int, rank: int, holes: np.ndarray) -> int:
    """Move the elements above `rank` to the end, and return the index of the first.

    scikit-learn swaps the front element with the last unread one while it is above `rank`. So high
    elements at the front leave holes, which low elements from the back fill in order. At the back,
    each element shifts down by one, and a low one is replaced by the element from its hole.
    """
    segment, limit = packed[start:end], (rank << 32) | _ROW_MASK
    n_low = n_holes = n_filled = 0
    for i in range(len(segment)):
        n_low += segment[i] <= limit
    for i in range(min(n_low + 1, len(segment))):
        hole = holes[np.uint64(n_holes)]
        hole.position, hole.element = i, segment[i]
        n_holes += hole.element > limit
    displaced = holes[0].element
    for i in range(len(segment) - 1, n_low - 1, -1):
        current = segment[np.uint64(i)]
        segment[np.uint64(holes[np.uint64(n_filled)].position)] = current  # Temporary if high.
        segment[np.uint64(i)] = displaced
        n_filled += current <= limit
        displaced = select_branchless(current <= limit, holes[np.uint64(n_filled)].element, current)
    return start + n_low


@jit_inline
def _partition_below(packed: np.ndarray, start: int, end: int, rank: int) -> int:
    """Move the elements below `rank` to the front (Lomuto scheme), and return their end."""
    limit, front = rank << 32, start
    for i in range(start, end):
        current = packed[np.uint64(i)]
        is_low = current < limit
        other = np.uint64(select_branchless(is_low, front, i))
        packed[np.uint64(i)] = packed[other]
        packed[other] = current
        front += is_low
    return front


@jit_inline
def _sift_down(heap: np.ndarray, root: int, end: int) -> None:
    while True:
        largest = root
        for child in range(2 * root + 1, min(2 * root + 3, end)):
            if heap[largest] >> 32 < heap[child] >> 32:
                largest = child
        if largest == root:
            return
        heap[root], heap[largest] = heap[largest], heap[root]
        root = largest


@jit_function
def _sort_by_heap(heap: np.ndarray) -> None:
    for root in range(len(heap) // 2 - 1, -1, -1):
        _sift_down(heap, root, len(heap))
    for end in range(len(heap) - 1, 0, -1):
        heap[0], heap[end] = heap[end], heap[0]
        _sift_down(heap, 0, end)


@jit_inline
def _sort_short_segment(packed: np.ndarray, keys: np.ndarray, sorted_rows: np.ndarray) -> None:
    """Sort a short segment stably, with the same result as insertion sort."""
    for i in range(len(packed)):
        keys[i] = (packed[i] >> 32) * LANES + i
    sort_by_counting(packed, keys, sorted_rows)


@jit_inline
def _choose_pivot(packed: np.ndarray, start: int, end: int) -> int:
    a, b, c = packed[start], packed[start + (end - start) // 2], packed[end - 1]
    return max(min(a, b), min(max(a, b), c)) >> 32


@jit_function
def count_ties(sorted_rows: np.ndarray, ranks: np.ndarray, introsort: IntrosortBuffers) -> int:
    n_ties, previous = 0, -1
    for i in range(len(sorted_rows)):
        n_ties += ranks[sorted_rows[i]] == previous
        introsort.tie_counts[i], previous = n_ties, ranks[sorted_rows[i]]
    return n_ties


@jit_inline
def sort_by_swaps(
    rows: np.ndarray,
    ranks: np.ndarray,
    max_rank: int,
    sorted_rows: np.ndarray,
    introsort: IntrosortBuffers,
    keys: np.ndarray,
) -> None:
    """Sort `rows` by `ranks`, which are at most `max_rank`.

    `sorted_rows` is empty, or holds the rows sorted by another method and passed to `count_ties`.
    """
    (packed, holes, stack, tie_counts), n = introsort, len(rows)
    _pack_keys(rows, ranks, packed)
    start, end, low, high, depth_left, stack_size = 0, n, 0, max_rank, 0, 0
    while n >> (depth_left // 2 + 1):
        depth_left += 2
    while True:
        if low >= high:
            copy_into(packed[start:end], rows[start:])
        elif end - start < LANES:
            _sort_short_segment(packed[start:end], keys, rows[start:])
        elif len(sorted_rows) and tie_counts[start] == tie_counts[end - 1]:
            copy_into(sorted_rows[start:end], rows[start:])
        elif depth_left == 0:
            _sort_by_heap(packed[start:end])
            low = high
            continue
        else:
            pivot, depth_left = _choose_pivot(packed, start, end), depth_left - 1
            above_start = (
                _partition_above(packed, start, end, pivot, holes) if pivot < high else end
            )
            equal_start = (
                _partition_below(packed, start, above_start, pivot) if pivot > low else start
            )
            copy_into(packed[equal_start:above_start], rows[equal_start:])
            segment = stack[stack_size]
            segment.start, segment.end, segment.depth_left = above_start, end, depth_left
            segment.low, segment.high = pivot + 1, high
            stack_size += above_start < end
            end, high = equal_start, pivot - 1
            continue
        if stack_size == 0:
            return
        stack_size -= 1
        segment = stack[stack_size]
        start = segment.start
        end = segment.end
        low = segment.low
        high = segment.high
        depth_left = segment.depth_left


@jit_function
def sort_binary(rows: np.ndarray, ranks: np.ndarray, holes: np.ndarray) -> int:
    """Sort `LANES` or more rows of rank 0 or 1, and return the count of rank 0.

    One partitioning pass suffices, and it moves only the rows that differ from the pivot.
    """
    n, n_off_pivot, n_filled = len(rows), 0, 0
    pivot = (ranks[rows[0]] + ranks[rows[n // 2]] + ranks[rows[n - 1]]) >= 2
    for i in range(n):
        hole = holes[np.uint64(n_off_pivot)]
        hole.position, hole.element = i, rows[i]
        n_off_pivot += (ranks[rows[i]] != 0) != pivot
    if pivot:  # as in `_partition_below`
        for i in range(n_off_pivot):
            rows[np.uint64(holes[i].position)], rows[i] = rows[i], holes[i].element
        return n_off_pivot
    displaced = holes[0].element
    for i in range(n - 1, n - n_off_pivot - 1, -1):  # as in `_partition_above`
        current = rows[np.uint64(i)]
        rows[np.uint64(holes[np.uint64(n_filled)].position)] = current
        rows[np.uint64(i)] = displaced
        n_filled += ranks[current] == 0
        displaced = select_branchless(
            ranks[current] == 0, holes[np.uint64(n_filled)].element, current
        )
    return n - n_off_pivot


@jit_function
def put_missing_last(rows: np.ndarray, ranks: np.ndarray, missing_rank: int) -> int:
    """Swap the rows of rank `missing_rank` to the end, and return the count of the others."""
    front, back = 0, len(rows) - 1
    while front <= back:
        if ranks[rows[back]] == missing_rank:
            back -= 1
            continue
        if ranks[rows[front]] == missing_rank:
            rows[front], rows[back] = rows[back], rows[front]
            back -= 1
        front += 1
    return back + 1


@jit_inline
def _pack_keys(rows: np.ndarray, keys: np.ndarray, packed: np.ndarray) -> None:
    for i in range(len(rows)):
        packed[i] = (to_int64(keys[rows[i]]) << 32) | to_int64(rows[i])


@jit_inline
def _partition_packed(rows: np.ndarray, introsort: IntrosortBuffers) -> int:
    n_left = _partition_above(introsort.packed, 0, len(rows), 0, introsort.holes)
    copy_into(introsort.packed[: len(rows)], rows)
    return n_left


@jit_inline
def partition_by_swaps(
    rows: np.ndarray, goes_right: np.ndarray, introsort: IntrosortBuffers
) -> int:
    """Move the right child's rows to the end, and return the left count."""
    _pack_keys(rows, goes_right, introsort.packed)
    return _partition_packed(rows, introsort)


@jit_inline
def partition_values_by_swaps(
    rows: np.ndarray,
    values: np.ndarray,
    threshold: float,
    missing_left: bool,
    introsort: IntrosortBuffers,
) -> int:
    """Like `partition_by_swaps`, without marking the sides first."""
    for i in range(len(rows)):
        side = to_int64(is_right(values[rows[i]], threshold, missing_left))
        introsort.packed[i] = (side << 32) | to_int64(rows[i])
    return _partition_packed(rows, introsort)
