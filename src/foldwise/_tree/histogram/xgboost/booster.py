"""Allocates the state of one fit, and calls the kernels."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from foldwise._tree.histogram.factory import allocate_cells, make_builder
from foldwise._tree.histogram.state import (
    NO_LIMIT,
    PAIR,
    BinnedTable,
    BinnedTreeBuilder,
    Layout,
    Record,
)
from foldwise._tree.histogram.table import count_missing
from foldwise._tree.histogram.xgboost import state
from foldwise._tree.histogram.xgboost.gradients import compute_probabilities
from foldwise._tree.histogram.xgboost.rounds import add_rounds


class Problem(NamedTuple):
    """The data of a fit. The arrays have dtype float32."""

    table: BinnedTable
    get_layout: Callable[[bool], tuple[Layout, state.ScanOrder]]  # by `requires_exact_sums`
    objective: int
    y: np.ndarray
    weights: np.ndarray
    base_margins: np.ndarray  # per output


class Booster:
    """Sums in the fastest order while no sum is rounded, and otherwise in XGBoost's order.

    `params` has XGBoost's numeric parameters, `grow_policy` and `max_row_draw`.
    """

    def __init__(self, problem: Problem, params: Mapping[str, Any], mt_state: np.ndarray) -> None:
        self._problem, self._params, self._mt_state = problem, params, mt_state
        self._settings = _make_settings(problem, params)
        shape = len(problem.base_margins), problem.table.n_train
        self._probabilities = np.empty(shape, np.float32)
        self._gradients = allocate_cells(*shape, PAIR)
        self._variants: dict[bool, tuple[state.XGBoostVariant, BinnedTreeBuilder]] = {}
        #: Of shape (n_outputs, n_rows).
        self.margins = np.repeat(problem.base_margins[:, None], problem.table.n_rows, axis=1)

    def add_rounds(self, n_rounds: int) -> None:
        y, weights = self._problem.y, self._problem.weights
        buffers = self.margins, self._probabilities, self._gradients
        for requires_exact_sums in (True, False):
            if n_rounds:
                variant, builder = self._get_variant(requires_exact_sums)
                n_rounds -= add_rounds(variant, builder, y, weights, *buffers, n_rounds)
                self._last_builder = builder

    def get_last_tree(self) -> np.ndarray:
        """Return a copy of the `NODE` records of the last tree that was built."""
        return self._last_builder.nodes[: self._last_builder.progress["n_nodes"]].copy()

    def get_progress_records(self) -> list[Record]:
        return [builder.progress for _, builder in self._variants.values()]

    def compute_probabilities(self, margins: np.ndarray) -> np.ndarray:
        probabilities = np.empty_like(margins)
        compute_probabilities(self._problem.objective, margins, probabilities)
        return probabilities

    def _get_variant(
        self, requires_exact_sums: bool
    ) -> tuple[state.XGBoostVariant, BinnedTreeBuilder]:
        if requires_exact_sums not in self._variants:
            layout, order = self._problem.get_layout(requires_exact_sums)
            builder = make_builder(
                self._problem.table,
                layout,
                PAIR,
                max_depth=self._params["max_depth"] or NO_LIMIT,
                max_leaves=self._params["max_leaves"] or NO_LIMIT,
                is_depth_first=self._settings["growth_order"] == state.DEPTH_FIRST,
            )
            sampler, cursor = _make_sampler(builder, self._mt_state), np.zeros(1, state.CURSOR)[0]
            size = 64 * (len(order.forward_mask) + len(order.backward_mask))
            candidates = state.Candidates(
                allocate_cells(1, size, PAIR)[0], np.empty(size, np.uint32), np.empty(size)
            )
            variant = state.XGBoostVariant(self._settings, cursor, order, sampler, candidates)
            self._variants[requires_exact_sums] = variant, builder
        return self._variants[requires_exact_sums]


def samples_within_trees(params: Mapping[str, Any]) -> bool:
    """Return whether the number of random draws depends on the shape of the trees."""
    return bool(min(params["colsample_bylevel"], params["colsample_bynode"]) < 1)


def _make_settings(problem: Problem, params: Mapping[str, Any]) -> Record:
    settings = np.zeros(1, state.SETTINGS)[0]
    for name in params.keys() & set(state.SETTINGS.names or ()):
        settings[name] = params[name]
    # Otherwise the order does not affect the tree, and depth-first needs the fewest histograms.
    if params["max_leaves"] or samples_within_trees(params):
        is_best_first = params["grow_policy"] == "lossguide"
        settings["growth_order"] = state.BEST_FIRST if is_best_first else state.BREADTH_FIRST
    n_train, fraction = problem.table.n_train, params["subsample"]
    settings["samples_rows"] = int(np.float32(n_train) * np.float32(fraction)) < n_train
    settings["row_threshold"] = int(Fraction(fraction) * params["max_row_draw"])
    settings["objective"] = problem.objective
    settings["is_dense"] = not count_missing(problem.table)
    return settings


def _make_sampler(builder: BinnedTreeBuilder, mt_state: np.ndarray) -> state.Sampler:
    n_features, n_stages = len(builder.is_feature_used), state.NODE_FEATURES + 1
    features = np.empty((n_stages, n_features), np.int64)
    features[state.ALL_FEATURES] = np.arange(n_features)
    return state.Sampler(
        mt_state,
        np.empty_like(mt_state),
        np.empty(len(builder.queue) + 1, np.int64),
        np.empty(n_features, np.int64),
        np.empty(n_features, np.bool_),
        np.full(n_stages, n_features, np.int64),
        features,
        np.full((n_stages, builder.occupancy.shape[1]), -1, np.int64),
    )
