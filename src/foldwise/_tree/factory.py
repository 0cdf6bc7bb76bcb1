"""Allocation of a `TreeBuilder` for a table, a target and a `TreeConfig`."""

import ctypes
import math
from functools import cache
from typing import Any

import numpy as np

from foldwise._jit.intrinsics import LANES
from foldwise._jit.signature import Signature, flatten_arguments
from foldwise._tree import state
from foldwise._tree.aggregation import make_aggregator
from foldwise._tree.best_splitter import BestSplitter
from foldwise._tree.bound_builder import BoundBuilder
from foldwise._tree.builder import grow_best_tree, grow_random_tree
from foldwise._tree.gain_bounds import get_block_cells
from foldwise._tree.introsort import MAX_TIES_PER_ROW, make_introsort_buffers
from foldwise._tree.random_splitter import N_LANE_ROWS, RandomSplitter
from foldwise._tree.ranked_table import RankedTable
from foldwise._tree.screening import make_feature_screen
from foldwise._tree.sorting import SMALL_NODE, make_sorter
from foldwise._tree.sparse_order import make_sparse_order
from foldwise._tree.state import (
    PresortedFeatures,
    SampleStats,
    ScratchBuffers,
    SplitBuffers,
    TreeBuffers,
    TreeBuilder,
    TreeConfig,
)

_MAX_LOG_TABLE = 2**22
_MIN_ROWS_PER_ENTRY = 32  # in a column whose entries are faster to read than a node's rows
_MAX_QUADRATIC_ROWS = 16  # in a node whose gains are bounded in quadratic time


class _ArgumentWords(np.ndarray[Any, Any]):
    """Pointers into `builder`, which this keeps alive."""

    builder: TreeBuilder


def make_tree_builder(table: RankedTable, y: np.ndarray, config: TreeConfig) -> BoundBuilder:
    """Allocate all buffers. `y` holds regression targets or zero-based class indices."""
    builder = _allocate_builder(table, y, config)
    kernel: Any = grow_random_tree if config.random_splits else grow_best_tree
    words: list[Any] = []
    signature = flatten_arguments((builder,), words)
    arguments = np.array(words, np.int64).view(_ArgumentWords)
    arguments.builder = builder
    return BoundBuilder(
        table,
        builder.sample,
        builder.tree,
        builder.scratch,
        builder.pruning,
        builder.settings,
        builder.progress,
        _load_kernel_address(kernel.name, signature),
        arguments,
    )


@cache
def _load_kernel_address(name: str, signature: Signature) -> int:
    from foldwise._jit.loader import load_function

    function: Any = load_function(name, signature)
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _allocate_builder(table: RankedTable, y: np.ndarray, config: TreeConfig) -> TreeBuilder:
    n, n_total = len(y), table.values.shape[1]
    n_sums = 1 if config.criterion in (state.SQUARED, state.BINARY_GINI) else config.n_classes
    n_items = n + n_sums + 1
    tree = TreeBuffers(
        np.empty(2 * n + 1, state.NODE),
        np.empty((2 * n + 1, n_sums)),
        np.empty(n, np.uint32),
        np.resize(np.arange(n, n_total, dtype=np.uint32), n_total),
    )
    scratch = ScratchBuffers(
        features=np.empty(config.n_columns, np.uint32),
        draws=np.empty(config.n_columns, state.DRAW),
        constant_until=np.empty(len(table.columns), np.uint32),
        stack=np.empty(n + 2, np.int64),
        goes_right=np.empty(n_total, np.bool_),
        row_buffer=np.empty(n_total + n_sums, np.uint32),
        dense_column=np.zeros(n_total, np.float32),
        node_ids=np.empty(n, np.int32),
    )
    return TreeBuilder(
        _make_splitter(table, config, n, n_sums, np.empty(n_items, np.uint32)),
        table,
        _make_sample_stats(y, n_sums, n + n_items + 1),
        tree,
        SplitBuffers(
            np.empty(n_sums),
            np.empty(n_sums),
            np.empty(n_items, state.CANDIDATE),
            _make_x_log_x_table(config),
        ),
        scratch,
        _presort_features(table, config, n_sums),
        make_pruning_buffers(2 * n),
        make_settings(config),
        make_record(state.PROGRESS, n_test_samples=n_total - n),
        make_record(state.SPLIT),
    )


def make_pruning_buffers(n_nodes: int) -> state.PruningBuffers:
    gains, costs = np.empty((2, n_nodes))
    return state.PruningBuffers(
        np.empty(n_nodes, np.int64), gains, costs, np.empty(n_nodes, np.int8)
    )


def make_record(dtype: np.dtype, **fields: float) -> state.Record:
    record = np.zeros(1, dtype)[0]
    for name, value in fields.items():
        record[name] = value
    return record


def make_settings(config: TreeConfig) -> state.Record:
    names = state.SETTINGS.names or ()
    return make_record(state.SETTINGS, **{name: getattr(config, name, 0) for name in names})


def _make_splitter(
    table: RankedTable, config: TreeConfig, n: int, n_sums: int, items: np.ndarray
) -> Any:
    introsort, aggregator = make_introsort_buffers(n), make_aggregator(n, n_sums)
    is_screened = _should_screen(table, config, n_sums)
    if config.random_splits:
        n_blocks = math.ceil(len(table.columns) / LANES)
        uses_blocks = is_screened and n_blocks < config.max_features
        lanes = np.zeros((N_LANE_ROWS, uses_blocks * n_blocks * LANES), np.float32)
        float_terms = np.empty(2 * n, np.float32)
        return RandomSplitter(
            introsort, items, aggregator, get_block_cells(table, uses_blocks), float_terms, lanes
        )
    uses_blocks = _evaluates_most_features(table, config, is_screened)
    screen = make_feature_screen(table, config.n_columns, is_screened, uses_blocks)
    binary_fraction = np.mean(~np.isnan(table.columns["binary_threshold"]))
    packs_classes = (
        n_sums > 1 and config.has_exact_sums and binary_fraction * config.max_features > 1
    )
    class_terms = np.empty(n if packs_classes else 0, np.int64)
    sparse_order = make_sparse_order(n if table.is_sparse and config.sklearn_order else 0)
    return BestSplitter(
        introsort, items, make_sorter(n), aggregator, screen, sparse_order, class_terms
    )


def _should_screen(table: RankedTable, config: TreeConfig, n_sums: int) -> bool:
    """Return whether gains can be estimated first, and this is faster than reading entries."""
    columns, n = table.columns, table.ranks.shape[1]
    if n_sums > 1 or config.min_weight < math.inf:
        return False
    if len(table.values) < len(columns) or columns["has_missing"].any():
        return False
    is_rare = (columns["n_entries"] >= 0) & (_MIN_ROWS_PER_ENTRY * columns["n_entries"] < n)
    return bool(
        3 * config.max_features >= len(columns) or config.sklearn_order or is_rare.mean() <= 0.5
    )


def _evaluates_most_features(table: RankedTable, config: TreeConfig, is_screened: bool) -> bool:
    """Return whether processing all features at once, at a fraction of the cost each, is faster."""
    n_features = len(table.columns)
    if is_screened:  # The best feature is then processed twice.
        return 2 * (config.max_features - 1) >= n_features and not config.random_splits
    return 3 * config.max_features >= n_features and not config.random_splits


def _make_sample_stats(y: np.ndarray, n_sums: int, n_items: int) -> SampleStats:
    labels = np.zeros(n_items, np.uint32)
    if n_sums > 1:
        labels[: len(y)] = y
    targets = np.ones(len(y)) if n_sums > 1 else y.astype(np.float64)
    return SampleStats(
        targets, labels, np.zeros(n_items), np.zeros(n_items), np.ones(n_items, np.int32)
    )


def _make_x_log_x_table(config: TreeConfig) -> np.ndarray:
    if not (config.entropy and config.has_exact_sums and config.max_total_weight <= _MAX_LOG_TABLE):
        return np.empty(0)
    x = np.arange(int(config.max_total_weight) + 1)
    return x * np.log(np.maximum(x, 1))


def _presort_features(table: RankedTable, config: TreeConfig, n_sums: int) -> PresortedFeatures:
    columns, n = table.columns, table.ranks.shape[1]
    is_screened = _should_screen(table, config, n_sums)
    is_eligible = (8 * n_sums * columns["n_levels"] > n) & np.isnan(columns["majority"])
    if config.sklearn_order:
        is_eligible = (is_eligible & is_screened) | (columns["tie_rate"] * n < MAX_TIES_PER_ROW)
    features = np.flatnonzero(is_eligible & _evaluates_most_features(table, config, is_screened))
    order_index = np.full(len(columns), -1, np.int32)
    order_index[features] = np.arange(len(features))
    root_indices = np.empty((len(features), n), np.uint32)
    row_indices = np.arange(n, dtype=np.uint32)
    for order, dense_index in zip(root_indices, columns["dense_index"][features], strict=True):
        order.put(table.positions[dense_index], row_indices)
    return PresortedFeatures(
        _MAX_QUADRATIC_ROWS if is_screened else SMALL_NODE,
        features.astype(np.uint32),
        order_index,
        root_indices,
        np.empty((len(features), n + 1), np.uint32),
    )
