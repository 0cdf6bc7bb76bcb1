"""Allocation of a `GeneralBuilder` for a table, a target and a `TreeConfig`."""

import numpy as np

from foldwise._tree import state
from foldwise._tree.factory import make_pruning_buffers, make_record, make_settings
from foldwise._tree.general.median_criterion import make_median_criterion
from foldwise._tree.general.state import GeneralBuilder, SearchBuffers, TreeSample
from foldwise._tree.general.sum_criteria import POISSON, SumCriterion, make_sum_criterion
from foldwise._tree.introsort import make_introsort_buffers
from foldwise._tree.ranked_table import RankedTable
from foldwise._tree.sorting import make_sorter


def make_general_builder(
    table: RankedTable, y: np.ndarray, config: state.TreeConfig
) -> GeneralBuilder:
    """Allocate all buffers. `y` has one column of targets or class indices per output."""
    n_rows, n_total = len(y), table.values.shape[1]
    weights, sorter, introsort = (
        np.empty(n_rows),
        make_sorter(n_rows),
        make_introsort_buffers(n_rows),
    )
    targets = np.ascontiguousarray(y.reshape(n_rows, -1).T, np.float64)
    criterion = (
        make_median_criterion(targets, weights, config.sklearn_order, introsort, sorter.keys)
        if config.regression_criterion == "absolute_error"
        else _make_sum_criterion(targets, weights, config)
    )
    tree = state.TreeBuffers(
        np.empty(2 * n_rows + 1, state.NODE),
        np.empty((2 * n_rows + 1, config.n_values)),
        np.empty(n_rows, np.uint32),
        np.arange(n_rows, n_total, dtype=np.uint32),
    )
    scratch = SearchBuffers(
        features=np.empty(config.n_columns, np.uint32),
        draws=np.empty(config.n_columns, state.DRAW),
        constant_until=np.empty(len(table.columns), np.uint32),
        stack=np.empty(n_rows + 2, np.int64),
        goes_right=np.empty(n_total, np.bool_),
        row_buffer=np.empty(n_total, np.uint32),
        positions=np.empty(n_rows, np.uint32),
    )
    settings = make_settings(config)
    settings["criterion"] = state.STORED_VALUES
    return GeneralBuilder(
        criterion,
        config.random_splits,
        table,
        TreeSample(weights, np.empty(0, np.uint32)),
        tree,
        scratch,
        sorter,
        introsort,
        make_pruning_buffers(2 * n_rows),
        settings,
        make_record(state.PROGRESS, n_test_samples=n_total - n_rows),
        make_record(state.SPLIT),
    )


def make_resampling_builder(
    table: RankedTable, y: np.ndarray, config: state.TreeConfig
) -> GeneralBuilder:
    """Like `make_general_builder`, for trees on the `len(y)` rows in `sample.root_rows`.

    The rows may have duplicates, which only the sort for `sklearn_order` and tied values supports.
    """
    columns = table.columns.copy()
    columns["tie_rate"] = 1.0
    builder = make_general_builder(table._replace(columns=columns), y, config)
    builder.settings["sklearn_order"] = True
    return builder._replace(sample=builder.sample._replace(root_rows=np.empty(len(y), np.uint32)))


def _make_sum_criterion(
    targets: np.ndarray, weights: np.ndarray, config: state.TreeConfig
) -> SumCriterion:
    if config.n_classes:
        kind = state.ENTROPY if config.entropy else state.GINI
        is_class = targets[:, None] == np.arange(config.n_classes)[:, None]
        targets = is_class.reshape(config.n_values, -1).astype(np.float64)
    else:
        kind = POISSON if config.regression_criterion == "poisson" else state.SQUARED
    return make_sum_criterion(kind, config.n_outputs, targets, weights)
