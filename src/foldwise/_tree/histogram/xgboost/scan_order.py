"""Assigns histogram slots to the bins of a table."""

import numpy as np

from foldwise._tree.histogram.layout import make_layout
from foldwise._tree.histogram.state import MAX_CODES, MISSING, BinnedTable, Layout
from foldwise._tree.histogram.table import compute_offsets
from foldwise._tree.histogram.xgboost.state import ScanOrder


def arrange_slots(table: BinnedTable, requires_exact_sums: bool) -> tuple[Layout, ScanOrder]:
    """Return a layout that sums in XGBoost's order, or a faster one for exact sums.

    Each feature's first slot takes its omitted codes. Its last code, which is for query values
    above the last cut, has no training rows.
    """
    starts, n_codes = table.code_offsets[:-1], np.diff(table.code_offsets)
    features = np.repeat(np.arange(len(starts)), n_codes)
    codes, n_bins = np.arange(len(features)) - starts[features], n_codes - 2
    has_missing = table.code_counts[starts + MISSING] > 0
    # A maximum of these keys is a maximum of counts that also gives its code.
    keys = np.maximum.reduceat(table.code_counts * MAX_CODES + codes, starts)
    omits_bin = ~has_missing & requires_exact_sums
    omitted_codes = np.where(omits_bin, keys % MAX_CODES, MAX_CODES)
    offsets = compute_offsets(1 + n_bins - omits_bin)
    omitted_code, last_code = omitted_codes[features], n_bins[features]
    is_omitted = (codes == MISSING) | (codes == omitted_code) | (codes > last_code)
    is_descending = codes > omitted_code
    positions = np.where(is_descending, omitted_code + last_code - codes, codes)
    slots = offsets[features] + np.where(is_omitted, 0, positions)
    layout = make_layout(
        table, slots, is_omitted, bundle=requires_exact_sums, tracks_occupancy=True
    )

    def index_by_slot(values: np.ndarray, dtype: type) -> np.ndarray:
        result: np.ndarray = np.zeros(layout.first_joint_slot, dtype)
        result[slots[~is_omitted]] = values[~is_omitted]
        return result

    def make_bitmap(is_scanned: np.ndarray) -> np.ndarray:
        flags = index_by_slot(is_scanned, np.bool_)
        return np.packbits(flags, bitorder="little").view("<i8").astype(np.int64)

    # With exact sums and one bin, both directions give the same gain.
    scans_backward = (has_missing & (n_bins > 1)) | (not requires_exact_sums)
    return layout, ScanOrder(
        requires_exact_sums,
        offsets,
        omitted_codes,
        index_by_slot(2 * features + is_descending, np.int32),
        index_by_slot(codes, np.uint16),
        make_bitmap(~is_omitted),
        np.trim_zeros(make_bitmap(scans_backward[features]), "b"),
    )
