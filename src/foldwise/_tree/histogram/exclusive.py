"""Merges features that share no row outside their omitted codes, such as one-hot columns.

Unlike a bundle, the merged column keeps the order in which each slot is summed.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from foldwise._tree.histogram.state import BinnedTable

_MAX_DENSITY = 0.9
_MAX_OPEN_GROUPS = 3
_MAX_SLOT_RANGE = 2**15
# The costs per row of a column, of a sparse entry, and of having any sparse entries.
_COLUMN_COST, _ENTRY_COST, _ENTRIES_OVERHEAD = 1, 2, 12


@dataclass
class _Group:
    features: list[int]
    is_occupied: np.ndarray  # per training row
    min_slot: int
    max_slot: int


def select_exclusive_groups(
    table: BinnedTable, slots: np.ndarray, is_omitted: np.ndarray, densities: np.ndarray
) -> list[list[int]]:
    """Return the groups of features that are faster to sum as one column than as entries."""
    features = np.flatnonzero((densities > 0) & (densities <= _MAX_DENSITY))
    groups = list(_iter_groups(table, slots, is_omitted, features.tolist()))
    savings = np.array([_ENTRY_COST * densities[group].sum() - _COLUMN_COST for group in groups])
    if savings[savings < 0].sum() + _ENTRIES_OVERHEAD > 0:
        return groups
    return [group for group, saving in zip(groups, savings, strict=True) if saving >= 0]


def merge_features(
    table: BinnedTable, is_omitted: np.ndarray, features: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each training row's merged code, and each such code's index into per-code arrays."""
    ranges = [np.arange(*table.code_offsets[feature : feature + 2]) for feature in features]
    # A row without an entry is added to an omitted code of the first feature.
    merged = np.full(table.n_train, is_omitted[ranges[0]].argmax(), np.uint32)
    offset = np.uint32(0)
    for feature, indices in zip(features, ranges, strict=True):
        rows, codes = _list_feature_entries(table, is_omitted, feature)
        merged[rows] = offset + codes
        offset += len(indices)
    return merged, np.concatenate(ranges)


def _iter_groups(
    table: BinnedTable, slots: np.ndarray, is_omitted: np.ndarray, features: list[int]
) -> Iterator[list[int]]:
    """Add each feature to the latest open group that it fits. Categories are usually adjacent."""
    open_groups: deque[_Group] = deque()
    for feature in features:
        rows, _ = _list_feature_entries(table, is_omitted, feature)
        feature_slots = slots[slice(*table.code_offsets[feature : feature + 2])]
        low, high = int(feature_slots.min()), int(feature_slots.max())
        for group in open_groups:
            slot_range = max(high, group.max_slot) - min(low, group.min_slot)
            if slot_range < _MAX_SLOT_RANGE and not group.is_occupied[rows].any():
                break
        else:
            group = _Group([], np.zeros(table.n_train, np.bool_), low, high)
            open_groups.appendleft(group)
        group.features.append(feature)
        group.is_occupied[rows] = True
        group.min_slot, group.max_slot = min(low, group.min_slot), max(high, group.max_slot)
        if len(open_groups) > _MAX_OPEN_GROUPS:
            yield open_groups.pop().features
    yield from (group.features for group in reversed(open_groups))


def _list_feature_entries(
    table: BinnedTable, is_omitted: np.ndarray, feature: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the training rows of `feature` whose code is not omitted, and their codes."""
    is_stored = ~is_omitted[slice(*table.code_offsets[feature : feature + 2])]
    if table.column_indices[feature] >= 0:
        codes = table.columns[table.column_indices[feature], : table.n_train]
        rows = np.flatnonzero(is_stored.take(codes))
        return rows, codes[rows]
    entries = slice(*table.entry_offsets[feature : feature + 2])
    rows, codes = table.entry_rows[entries], table.entry_codes[entries]
    is_kept = (rows < table.n_train) & is_stored[codes]
    return rows[is_kept], codes[is_kept]
