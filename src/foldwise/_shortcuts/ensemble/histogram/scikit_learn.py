"""Compiled shortcut for histogram gradient boosting, which it reproduces bit for bit."""

import math
from collections.abc import Hashable
from functools import partial

import numpy as np
import sklearn
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import CandidateModel, ShortcutContext, UnsupportedError
from foldwise._shortcuts.ensemble.histogram.base import HistogramShortcut, Limits
from foldwise._shortcuts.ensemble.histogram.leafwise_run import (
    LeafwiseRun,
    has_equal_predictions,
    make_reference_fold,
)
from foldwise._shortcuts.ensemble.histogram.scikit_learn_data import (
    draw_seeds,
    get_training_data,
    stops_early,
)
from foldwise._shortcuts.equivalence import require_equivalence
from foldwise._shortcuts.outputs import require_methods
from foldwise._shortcuts.prefixes import parse_names
from foldwise._tree.histogram.factory import allocate_cells
from foldwise._tree.histogram.leafwise.factory import make_lane_splits
from foldwise._tree.histogram.leafwise.scikit_learn import (
    STOPPING,
    SklearnVariant,
    add_sklearn_rounds,
)
from foldwise._tree.histogram.leafwise.scikit_learn_sums import OrderedSumBuffers
from foldwise._tree.histogram.leafwise.simd import WIDTH
from foldwise._tree.histogram.leafwise.state import SETTINGS, make_record
from foldwise._tree.histogram.state import COUNTED, NO_LIMIT, PREFETCH_DISTANCE, Record
from foldwise._tree.losses import make_sum_buffers
from foldwise._utils.keys import get_type_name

#: Earlier releases sum histograms, scan missing values and sample features differently.
IS_VERSION_SUPPORTED = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 10)
_MIN_HESSIAN = 1e-3
_MAX_SAMPLED_FEATURES = 10_000  # For more, `Generator.choice` may use another algorithm.


class CompiledHistGradientBoostingShortcut(HistogramShortcut):
    name = "compiled histogram boosting"
    supported_params = parse_names(
        """learning_rate max_iter max_leaf_nodes max_depth min_samples_leaf l2_regularization
        max_features max_bins categorical_features warm_start early_stopping scoring
        validation_fraction n_iter_no_change tol verbose random_state class_weight"""
    )
    size_parameter = "max_iter"
    limit_parameters = ("max_depth", "max_leaf_nodes")

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        if not IS_VERSION_SUPPORTED:
            raise UnsupportedError(f"scikit-learn {sklearn.__version__} is older than 1.10")
        if not model.kind.endswith("Classifier"):
            require_methods(context, "predict")
        if not isinstance(model.params["categorical_features"], str | None):
            raise UnsupportedError("categorical_features lists features")
        return super().get_group_key(model, context)

    def get_limits(self, model: CandidateModel) -> Limits:
        return _get_limits(model)

    def start_run(self, model: CandidateModel, fold: Fold) -> SklearnRun:
        run = SklearnRun(model, fold)
        n_classes = 0 if run.classes is None else min(len(run.classes), 3)
        require_equivalence(("histogram boosting", n_classes), partial(_is_equivalent, n_classes))
        return run


class SklearnRun(LeafwiseRun):
    def __init__(self, model: CandidateModel, fold: Fold) -> None:
        data_seed, feature_seed = draw_seeds(model.params["random_state"], fold)
        data, row_masks = get_training_data(model, fold, data_seed)
        super().__init__(data, _get_limits(model), COUNTED)
        self._variant = self._make_variant(model, row_masks, feature_seed)
        self._stopping = self._make_stopping(model, fold)
        self._recent_scores = np.empty(self._stopping["n_iter_no_change"] + 1)

    def add_rounds(self, n_rounds: int) -> None:
        stopping = self._stopping, self._recent_scores
        add_sklearn_rounds(self._variant, self.builder, self.objective, *stopping, n_rounds)

    def select_classes(self, margins: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return (margins[0] > 0).astype(np.intp) if len(margins) == 1 else margins.argmax(axis=0)

    def get_required_limits(self) -> Limits:
        """Searching the nodes at a limit draws features, and reorders ties in the queue."""
        builder, is_sampled = self.builder, self._variant.settings["sampled_feature_count"] > 0
        return (
            min(builder.progress["max_depth"] + 1, builder.max_depth),
            min(builder.progress["max_leaves"] + is_sampled, builder.max_leaves),
        )

    def _make_settings(self, model: CandidateModel) -> Record:
        params, feature_count = model.params, len(self.data.slot_map.feature_lanes)
        sample_size = 0
        if params["max_features"] < 1:
            if feature_count > _MAX_SAMPLED_FEATURES:
                raise UnsupportedError(f"max_features is set for {feature_count} features")
            sample_size = max(1, math.ceil(float(params["max_features"]) * feature_count))
        return make_record(
            SETTINGS,
            loss=self.data.loss,
            min_count=params["min_samples_leaf"],
            sampled_feature_count=sample_size,
            learning_rate=params["learning_rate"],
            l2=params["l2_regularization"],
            min_hessian=_MIN_HESSIAN,
        )

    def _make_variant(
        self, model: CandidateModel, row_masks: np.ndarray, feature_seed: int
    ) -> SklearnVariant:
        lanes, row_count = self.data.slot_map, len(self.data.targets)
        min_hessians = np.full(len(lanes.omitted_slots), np.inf)
        min_hessians[lanes.feature_lanes] = _MIN_HESSIAN
        ordered_sums = OrderedSumBuffers(
            row_masks,
            np.ravel(np.arange(2**WIDTH)[:, None] >> np.arange(WIDTH) & 1).astype(np.float64),
            np.empty(3 * WIDTH * row_masks.shape[1]),
            allocate_cells(1, self.data.layout.n_slots, COUNTED)[0],
            np.zeros(row_count + PREFETCH_DISTANCE, np.uint32),
        )
        return SklearnVariant(
            self._make_settings(model),
            lanes,
            make_lane_splits(lanes),
            ordered_sums,
            min_hessians,
            np.empty(model.params["max_bins"] + 1),
            make_sum_buffers(row_count),
            np.empty(len(lanes.feature_lanes), np.bool_),
            _seed_pcg_state(feature_seed),
        )

    def _make_stopping(self, model: CandidateModel, fold: Fold) -> Record:
        params, n_train = model.params, self.data.table.n_train
        if not stops_early(model, fold):
            return make_record(STOPPING)
        if params["scoring"] != "loss":
            raise UnsupportedError(f"early stopping uses scoring={params['scoring']!r}")
        return make_record(
            STOPPING,
            n_iter_no_change=params["n_iter_no_change"],
            start=0 if params["validation_fraction"] is None else n_train,
            end=len(self.data.targets),
            tolerance=params["tol"],
        )


def _get_limits(model: CandidateModel) -> Limits:
    names = CompiledHistGradientBoostingShortcut.limit_parameters
    return tuple(min(model.params[name] or NO_LIMIT, NO_LIMIT) for name in names)


def _seed_pcg_state(seed: int) -> np.ndarray:
    state = np.random.PCG64(seed).state["state"]
    return np.array([*divmod(state["state"], 2**64), *divmod(state["inc"], 2**64), 0, 0], np.uint64)


def _is_equivalent(n_classes: int) -> bool:
    estimator_class = HistGradientBoostingClassifier if n_classes else HistGradientBoostingRegressor
    estimator = estimator_class(
        max_iter=4,
        learning_rate=0.37,
        min_samples_leaf=2,
        l2_regularization=0.3,
        max_features=0.8,
        random_state=1,
    )
    model = CandidateModel(estimator, get_type_name(estimator), estimator.get_params())
    fold = make_reference_fold(n_classes)
    return has_equal_predictions(SklearnRun(model, fold), estimator, fold, estimator.max_iter)


SHORTCUTS = (CompiledHistGradientBoostingShortcut(),)
