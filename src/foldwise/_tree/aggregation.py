"""Aggregation of rows with equal feature value and class into one item, to reduce sorting.

It changes the summation order, so it is not used with `sklearn_order`.
"""

from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._jit.intrinsics import select_branchless
from foldwise._tree.criteria import add_items, copy_into
from foldwise._tree.ranked_table import RankedTable
from foldwise._tree.state import Record, SampleStats

BIN = np.dtype([("weight", np.float64), ("weighted_sum", np.float64), ("size", np.int64)])
_COPIES = 4  # per bin, since consecutive additions to one address are slow


class RowAggregator(NamedTuple):
    bins: np.ndarray  # of BIN, by level, label and copy; all zero between uses
    values: np.ndarray  # per item
    majority_sums: np.ndarray  # per label: sums of the rows with the majority value


def make_aggregator(n_rows: int, n_sums: int) -> RowAggregator:
    values = np.empty(2 * n_rows + n_sums + 1, np.float32)
    return RowAggregator(np.zeros(n_rows, BIN), values, np.empty(n_sums))


@jit_inline
def should_replicate_bins(n_bins: int, n_rows: int) -> bool:
    return 4 * _COPIES * n_bins <= n_rows


@jit_inline
def _fill_bins(
    rows: np.ndarray,
    ranks: np.ndarray,
    sample: SampleStats,
    n_sums: int,
    n_copies: int,
    bins: np.ndarray,
) -> None:
    if n_sums == 1:
        for i in range(len(rows)):
            row = rows[i]
            entry = bins[np.uint64(ranks[row] * n_copies + (i & (n_copies - 1)))]
            entry.weight += sample.weights[row]
            entry.weighted_sum += sample.weighted_targets[row]
            entry.size += 1
    else:
        for i in range(len(rows)):
            row = rows[i]
            pair = ranks[row] * n_sums + sample.labels[row]
            entry = bins[np.uint64(pair * n_copies + (i & (n_copies - 1)))]
            entry.weight += sample.weights[row]
            entry.size += 1


@jit_inline
def aggregate_levels(
    rows: np.ndarray,
    ranks: np.ndarray,
    levels: np.ndarray,
    sample: SampleStats,
    aggregator: RowAggregator,
    items: np.ndarray,
) -> int:
    """Write items for each occurring level and label, sorted, and return their count."""
    n_sums = len(aggregator.majority_sums)
    n_copies = _COPIES if should_replicate_bins(len(levels) * n_sums, len(rows)) else 1
    _fill_bins(rows, ranks, sample, n_sums, n_copies, aggregator.bins)
    n_items = level = offset = 0
    for i in range(len(levels) * n_sums * n_copies):
        # Writing an empty bin and then overwriting it is faster than a branch.
        entry, item = aggregator.bins[i], np.uint64(len(ranks) + n_items)
        sample.weights[item], sample.weighted_targets[item] = entry.weight, entry.weighted_sum
        sample.sizes[item] = entry.size
        sample.labels[item] = offset if n_copies == 1 else offset // _COPIES
        aggregator.values[item], items[np.uint64(n_items)] = levels[np.uint64(level)], item
        n_items += entry.size > 0
        entry.weight, entry.weighted_sum, entry.size = 0.0, 0.0, 0
        wraps = offset + 1 == n_sums * n_copies
        level, offset = level + wraps, select_branchless(wraps, 0, offset + 1)
    return n_items


@jit_inline
def should_use_entries(column: Record, n_rows: int) -> bool:
    return bool(column.dense_index < 0 or 0 <= column.n_entries < n_rows)


@jit_inline
def mark_node_rows(rows: np.ndarray, index: int, node_ids: np.ndarray) -> None:
    for row in rows:
        node_ids[row] = index


@jit_inline
def select_node_entries(
    table: RankedTable,
    column: Record,
    node_ids: np.ndarray,
    index: int,
    aggregator: RowAggregator,
    items: np.ndarray,
) -> int:
    """Write the rows of a sparse `column` that are in node `index`, and return their count."""
    start, end = column.first_entry, column.first_entry + column.n_entries
    rows, values = table.entry_rows[start:end], table.entry_values[start:end]
    n_selected = 0
    for i in range(len(rows)):
        items[np.uint64(n_selected)], aggregator.values[rows[i]] = rows[i], values[i]
        n_selected += node_ids[rows[i]] == index
    return n_selected


@jit_inline
def select_minority_rows(
    rows: np.ndarray,
    values: np.ndarray,
    majority: float,
    aggregator: RowAggregator,
    out: np.ndarray,
) -> int:
    """Write the `rows` whose value is not `majority` to `out`, and return their count."""
    n_selected = 0
    for row in rows:
        out[np.uint64(n_selected)] = row
        n_selected += values[row] != majority
    for row in out[:n_selected]:
        aggregator.values[row] = values[row]
    return n_selected


@jit_inline
def insert_majority_items(
    items: np.ndarray,
    n_items: int,
    majority: float,
    sample: SampleStats,
    node: Record,
    sums: np.ndarray,
    aggregator: RowAggregator,
) -> int:
    """Insert aggregates of the rows with value `majority` into `items`. Return the new count.

    Their sums are obtained by subtraction from `sums`, so the cost is independent of their number.
    """
    n_majority, first_item = node.end - node.start - n_items, len(sample.targets)
    if n_items == 0 or n_majority == 0:
        return n_items
    copy_into(sums, aggregator.majority_sums)
    weight = add_items(items[:n_items], True, sample, aggregator.majority_sums, node.weight)
    n_aggregates = 0
    for label in range(len(sums)):
        item, weighted_sum = first_item + n_aggregates, aggregator.majority_sums[label]
        sample.weights[item] = weight if len(sums) == 1 else weighted_sum
        sample.weighted_targets[item], sample.labels[item], aggregator.values[item] = (
            weighted_sum,
            label,
            majority,
        )
        sample.sizes[item] = 0 if n_aggregates else n_majority  # These are never split apart.
        n_aggregates += sample.weights[item] > 0.0
    pos = n_items
    while pos and not aggregator.values[items[pos - 1]] < majority:
        pos -= 1
        items[np.uint64(pos + n_aggregates)] = items[np.uint64(pos)]
    for i in range(n_aggregates):
        items[pos + i] = first_item + i
    return n_items + n_aggregates
