"""Merges adjacent features that have few joint values, such as one-hot columns, into bundles."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from foldwise._tree.histogram.state import BinnedTable

# Each joint code costs time per node, and each bundle costs time per row.
_ROWS_PER_JOINT_CODE = 64
_MIN_JOINT_CODES, _MAX_JOINT_CODES = 16, 256


class Bundle(NamedTuple):
    features: list[int]
    joint_codes: np.ndarray  # per training row
    member_codes: np.ndarray  # (n_joint_codes, n_features)


def get_max_joint_codes(n_train: int) -> int:
    return min(max(n_train // _ROWS_PER_JOINT_CODE, _MIN_JOINT_CODES), _MAX_JOINT_CODES)


def iter_bundles(table: BinnedTable, features: Iterable[int]) -> Iterator[Bundle]:
    """Greedily partition `features`, which have columns in `table`, into bundles."""
    empty = Bundle([], np.zeros(table.n_train, np.intp), np.zeros((1, 0), np.intp))
    bundle, max_size = empty, get_max_joint_codes(table.n_train)
    for feature in features:
        extended = _add_feature(bundle, table, feature)
        if bundle.features and len(extended.member_codes) > max_size:
            yield _narrow_codes(bundle)
            extended = _add_feature(empty, table, feature)
        bundle = extended
    if bundle.features:
        yield _narrow_codes(bundle)


def _narrow_codes(bundle: Bundle) -> Bundle:
    return bundle._replace(joint_codes=bundle.joint_codes.astype(np.uint16))


def _add_feature(bundle: Bundle, table: BinnedTable, feature: int) -> Bundle:
    n_codes = table.code_offsets[feature + 1] - table.code_offsets[feature]
    column = table.columns[table.column_indices[feature], : table.n_train]
    pairs = bundle.joint_codes * n_codes + column
    is_present = np.bincount(pairs) > 0
    previous_codes, codes = np.divmod(is_present.nonzero()[0], n_codes)
    return Bundle(
        [*bundle.features, feature],
        (is_present.cumsum() - 1).take(pairs),
        np.concatenate([bundle.member_codes[previous_codes], codes[:, None]], axis=1),
    )
