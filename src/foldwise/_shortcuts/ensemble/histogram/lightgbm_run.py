"""The incremental fit of one LightGBM model by the compiled booster."""

import numpy as np

from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.ensemble.histogram.base import Limits
from foldwise._shortcuts.ensemble.histogram.leafwise_run import LeafwiseRun
from foldwise._shortcuts.ensemble.histogram.lightgbm_data import LightGBMData
from foldwise._shortcuts.ensemble.histogram.lightgbm_params import NativeParams
from foldwise._tree.histogram.leafwise.sampling import BAGGING_BLOCK_SIZE, sample_lightgbm_features
from foldwise._tree.histogram.leafwise.state import BINARY_LOSS, SQUARED_LOSS, make_record
from foldwise._tree.histogram.lightgbm.factory import (
    allocate_trees,
    make_leaf_buffers,
    make_variant,
)
from foldwise._tree.histogram.lightgbm.losses import Validation
from foldwise._tree.histogram.lightgbm.rounds import add_lightgbm_rounds
from foldwise._tree.histogram.lightgbm.state import BAGGING, SETTINGS, Sampler, Trees
from foldwise._tree.histogram.state import NO_LIMIT, PAIR, Record

NO_VALIDATION = Validation(SQUARED_LOSS, NO_LIMIT, np.empty(0), np.empty(0))

_MIN_RELATIVE_HESSIAN = 1e-12  # Rounding errors in a sum of hessians are smaller.


class LightGBMRun(LeafwiseRun):
    def __init__(self, data: LightGBMData, params: NativeParams) -> None:
        super().__init__(data.training, get_limits(params), PAIR)
        settings = self._make_settings(params)
        seeds = params.extra_seed + np.array([feature.file_index for feature in data.features])
        self._variant = make_variant(settings, self.data.slot_map, self.builder, seeds)
        self._sampler = self._make_sampler(params)
        self._buffers = make_leaf_buffers(self.builder)
        max_class_weight = max(settings["negative_weight"], settings["positive_weight"])
        self._min_hessian = _MIN_RELATIVE_HESSIAN * self.data.weights.sum() * max_class_weight

    def add_rounds(self, n_rounds: int) -> None:
        self._call_kernel(NO_VALIDATION, allocate_trees(self._variant, 0), np.empty(n_rounds))

    def record_rounds(self, n_rounds: int, validation: Validation) -> tuple[Trees, np.ndarray]:
        """Add rounds, and return their trees, with codes as thresholds, and a loss per round.

        The loss is NaN except in every `validation.period`th round and in the last one.
        """
        trees = allocate_trees(self._variant, n_rounds * len(self.objective.margins))
        losses = np.full(n_rounds, np.nan)
        leaf_count, category_count = self._call_kernel(validation, trees, losses)
        leaves, categories = trees.leaves[:leaf_count], trees.categories[:category_count].copy()
        return Trees(trees.leaf_counts, leaves, categories), losses

    def select_classes(self, margins: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(axis=0)

    def get_required_limits(self) -> Limits:
        progress = self.builder.progress
        if self._variant.settings["extra_trees"]:  # Searching a node consumes random numbers.
            return (
                min(progress["max_depth"] + 1, self.builder.max_depth),
                min(progress["max_leaves"] + 1, self.builder.max_leaves),
            )
        return progress["max_depth"], progress["max_leaves"]

    def _call_kernel(
        self, validation: Validation, trees: Trees, losses: np.ndarray
    ) -> tuple[int, int]:
        state = self._variant, self.builder, self.objective, self._sampler, self._buffers
        counts = add_lightgbm_rounds(*state, validation, trees, losses)
        # Rounding can give a leaf without rows a hessian, and LightGBM then raises an error.
        if self.builder.progress["min_hess"] < self._min_hessian:
            raise UnsupportedError("min_child_weight allows a leaf that may have no rows")
        if not self._sampler.bagging["size"]:
            raise UnsupportedError("subsample selects no rows")
        return counts

    def _make_settings(self, params: NativeParams) -> Record:
        class_weights = np.ones(2)
        if params.is_unbalance and self.data.loss == BINARY_LOSS:
            class_sizes = np.bincount(self.data.targets.astype(np.intp))
            class_weights = class_sizes.max() / class_sizes
        feature_count = len(self.data.slot_map.features)
        sample_size = max(1, int(feature_count * params.feature_fraction + 0.5))
        return make_record(
            SETTINGS,
            is_lightgbm=True,
            loss=self.data.loss,
            min_count=params.min_data_in_leaf,
            sampled_feature_count=sample_size if sample_size < feature_count else 0,
            learning_rate=params.learning_rate,
            l1=params.lambda_l1,
            l2=params.lambda_l2,
            min_hessian=params.min_sum_hessian_in_leaf,
            min_gain=params.min_gain_to_split,
            negative_weight=class_weights[0],
            positive_weight=class_weights[1] * params.scale_pos_weight,
            extra_trees=params.extra_trees,
            max_delta_step=params.max_delta_step,
            max_cat_to_onehot=params.max_cat_to_onehot,
            max_cat_threshold=params.max_cat_threshold,
            min_data_per_group=params.min_data_per_group,
            cat_l2=params.cat_l2,
            cat_smooth=params.cat_smooth,
        )

    def _make_sampler(self, params: NativeParams) -> Sampler:
        table, fraction = self.data.table, params.bagging_fraction
        frequency = max(params.bagging_freq, 0) if fraction < 1 else 0
        size = 0 if frequency else table.n_train
        feature_rng = np.array([params.feature_fraction_seed], np.int64)
        if sample_size := int(self._variant.settings["sampled_feature_count"]):
            # LightGBM discards its first sample.
            sample_lightgbm_features(feature_rng, sample_size, self.builder.is_feature_used)
        return Sampler(
            make_record(BAGGING, frequency=frequency, size=size, fraction=fraction),
            np.arange(table.n_rows, dtype=np.uint32),
            params.bagging_seed + np.arange(-(-table.n_train // BAGGING_BLOCK_SIZE)),
            feature_rng,
        )


def get_limits(params: NativeParams) -> Limits:
    return params.max_depth if params.max_depth > 0 else NO_LIMIT, params.num_leaves
