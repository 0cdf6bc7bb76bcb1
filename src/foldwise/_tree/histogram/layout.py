"""Stores each feature in the form that is fastest to sum: a column, a bundle or sparse entries."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from foldwise._tree.histogram.bundling import Bundle, get_max_joint_codes, iter_bundles
from foldwise._tree.histogram.exclusive import merge_features, select_exclusive_groups
from foldwise._tree.histogram.state import BLOCK_WIDTH, BinnedTable, Layout
from foldwise._tree.histogram.table import compute_offsets, list_training_entries

_MIN_DENSITY = 0.5  # With fewer entries per row, sparse entries are faster than a column.
_MAX_BLOCK_SLOTS = 2**16


class _Column(NamedTuple):
    feature: int  # -1 for a bundle or merged features
    codes: np.ndarray  # per training row
    slots: np.ndarray  # per code


def make_layout(
    table: BinnedTable,
    slots: np.ndarray,
    is_omitted: np.ndarray,
    *,
    bundle: bool = False,
    merge_exclusive: bool = False,
    tracks_occupancy: bool = False,
) -> Layout:
    """Return the layout in which each code of `table` is summed in its item of `slots`.

    The sums of codes with `is_omitted` are unspecified, and the default codes of sparse features
    must be omitted. `bundle` changes the order of summation, and requires `tracks_occupancy`.
    `merge_exclusive` is an alternative that keeps the order.
    """
    starts = table.code_offsets[:-1]
    densities = np.add.reduceat(table.code_counts * ~is_omitted, starts) / table.n_train
    is_unassigned = (table.column_indices >= 0) & (densities > 0)
    bundles = _select_bundles(table, is_unassigned, densities) if bundle else []
    is_unassigned[[feature for item in bundles for feature in item.features]] = False
    groups = select_exclusive_groups(table, slots, is_omitted, densities) if merge_exclusive else []
    is_merged = np.isin(np.arange(len(starts)), [feature for group in groups for feature in group])
    is_unassigned &= ~is_merged
    is_column = is_unassigned & (densities >= _MIN_DENSITY)
    columns = [_get_column(table, slots, int(feature)) for feature in np.flatnonzero(is_column)]
    for group in groups:
        codes, indices = merge_features(table, is_omitted, group)
        columns.append(_Column(group[0] if len(group) == 1 else -1, codes, slots[indices]))
    is_omitted = is_omitted | np.repeat(is_merged, np.diff(table.code_offsets))
    first_joint_slot = n_slots = _round_up(int(slots.max()) + 1)
    for item in bundles:
        columns.append(_Column(-1, item.joint_codes, n_slots + np.arange(len(item.member_codes))))
        n_slots += len(item.member_codes)
    entry_offsets, entry_slots = _list_entries(
        table, slots, is_omitted, np.flatnonzero(is_unassigned & ~is_column)
    )
    entries_per_row = len(columns) + len(entry_slots) / table.n_train
    block_offsets, block_bases = _group_columns(columns)
    return Layout(
        _round_up(n_slots),
        tracks_occupancy,
        int(n_slots / max(entries_per_row, 1e-3)),
        _stack_columns(columns, np.repeat(block_bases, np.diff(block_offsets)), table.n_train),
        np.array([column.feature for column in columns], np.int64),
        block_offsets,
        block_bases,
        entry_offsets,
        entry_slots,
        first_joint_slot,
        *_list_members(table, slots, is_omitted, bundles),
    )


def _round_up(n_slots: int) -> int:
    return -(-n_slots // 64) * 64


def _get_column(table: BinnedTable, slots: np.ndarray, feature: int) -> _Column:
    codes = table.columns[table.column_indices[feature], : table.n_train]
    return _Column(feature, codes, slots[slice(*table.code_offsets[feature : feature + 2])])


def _select_bundles(
    table: BinnedTable, is_eligible: np.ndarray, densities: np.ndarray
) -> list[Bundle]:
    is_small = np.diff(table.code_offsets) <= get_max_joint_codes(table.n_train) // 2
    return [
        bundle
        for bundle in iter_bundles(table, np.flatnonzero(is_eligible & is_small))
        if len(bundle.features) > 1 and densities[bundle.features].sum() >= _MIN_DENSITY
    ]


def _list_members(
    table: BinnedTable, slots: np.ndarray, is_omitted: np.ndarray, bundles: Sequence[Bundle]
) -> tuple[np.ndarray, np.ndarray]:
    sizes, members = [np.zeros(0, np.int64)], [slots[:0]]
    for bundle in bundles:
        indices = table.code_offsets[bundle.features] + bundle.member_codes
        sizes.append((~is_omitted[indices]).sum(axis=1))
        members.append(slots[indices[~is_omitted[indices]]])
    return compute_offsets(np.concatenate(sizes)), np.concatenate(members).astype(np.uint32)


def _list_entries(
    table: BinnedTable, slots: np.ndarray, is_omitted: np.ndarray, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slots of `features` and of all sparse features by row, in CSR format."""
    rows, indices = list_training_entries(table)
    is_stored = ~is_omitted[indices]
    row_parts, slot_parts = [rows[is_stored]], [slots[indices[is_stored]]]
    for feature in features:
        column = _get_column(table, slots, feature)
        rows = np.flatnonzero(~is_omitted[table.code_offsets[feature] :].take(column.codes))
        row_parts.append(rows)
        slot_parts.append(column.slots.take(column.codes[rows]))
    rows = np.concatenate(row_parts, dtype=np.int32, casting="unsafe")
    entry_slots = np.concatenate(slot_parts, dtype=np.uint32, casting="unsafe")
    # Transposing a matrix with one column is a stable counting sort by row.
    matrix = sparse.csc_array((entry_slots, rows, [0, len(rows)]), (table.n_train, 1)).tocsr()
    return matrix.indptr.astype(np.int64), matrix.data


def _group_columns(columns: Sequence[_Column]) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets of blocks of `columns`, and their bases, which are multiples of 64."""
    offsets: list[int] = []
    ranges: list[tuple[int, int]] = []
    for index, column in enumerate(columns):
        low, high = int(column.slots.min()) // 64 * 64, int(column.slots.max())
        if high - low >= _MAX_BLOCK_SLOTS:
            raise ValueError(f"The slots of feature {column.feature} span {low} to {high}.")
        if offsets and index - offsets[-1] < BLOCK_WIDTH:
            merged = min(low, ranges[-1][0]), max(high, ranges[-1][1])
            if merged[1] - merged[0] < _MAX_BLOCK_SLOTS:
                ranges[-1] = merged
                continue
        offsets.append(index)
        ranges.append((low, high))
    bases = [low for low, _ in ranges]
    return np.array([*offsets, len(columns)], np.int64), np.array(bases, np.int64)


def _stack_columns(columns: Sequence[_Column], bases: np.ndarray, n_train: int) -> np.ndarray:
    dense_slots = np.empty((n_train, len(columns)), np.uint16)
    for index, (column, base) in enumerate(zip(columns, bases, strict=True)):
        dense_slots[:, index] = (column.slots - base).astype(np.uint16).take(column.codes)
    return dense_slots
