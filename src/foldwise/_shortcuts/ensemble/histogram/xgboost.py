"""Compiled shortcut for XGBoost, whose predictions it reproduces bit for bit."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import CandidateModel, ShortcutContext, UnsupportedError
from foldwise._shortcuts.ensemble.compiled.common import make_check_fold
from foldwise._shortcuts.ensemble.histogram import xgboost_params
from foldwise._shortcuts.ensemble.histogram.base import HistogramShortcut, Limits
from foldwise._shortcuts.ensemble.histogram.xgboost_run import XGBoostRun
from foldwise._shortcuts.ensemble.xgboost import check_xgboost_model, get_round_count
from foldwise._shortcuts.equivalence import require_equivalence
from foldwise._shortcuts.outputs import require_methods
from foldwise._shortcuts.prefixes import parse_names
from foldwise._tree.histogram.state import NO_LIMIT
from foldwise._tree.histogram.xgboost.booster import samples_within_trees

_MIN_VERSION = (3, 5)  # Earlier releases round gains differently.
_COLUMN_FRACTIONS = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")


class CompiledXGBoostShortcut(HistogramShortcut):
    name = "compiled XGBoost"
    supported_params = parse_names(
        """n_estimators objective base_score missing enable_categorical eval_metric num_class n_jobs
        nthread importance_type use_label_encoder silent"""
    ).union(
        xgboost_params.FLOAT_PARAMS,
        xgboost_params.INTEGER_PARAMS,
        xgboost_params.CHOICES,
        xgboost_params.ALIASES.values(),
    )
    limit_parameters = ("max_depth", "max_leaves", "min_child_weight", "gamma")

    def get_size(self, model: CandidateModel) -> int:
        return get_round_count(model)

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        check_xgboost_model(model)
        is_classifier = model.kind.endswith("Classifier")
        require_methods(context, "predict", *(["predict_proba"] if is_classifier else []))
        xgboost_params.check_choices(model.params)
        key = super().get_group_key(model, context)
        # A limit that no tree reaches can still change the number of random draws.
        is_isolated = samples_within_trees(xgboost_params.resolve_params(model.params))
        return key, is_isolated and self.get_limits(model)

    def get_limits(self, model: CandidateModel) -> Limits:
        max_depth, max_leaves, min_child_weight, gamma = (
            xgboost_params.resolve_param(model.params, name) for name in self.limit_parameters
        )
        return max_depth or NO_LIMIT, max_leaves or NO_LIMIT, -min_child_weight, -gamma

    def start_run(self, model: CandidateModel, fold: Fold) -> XGBoostRun:
        run = XGBoostRun(model, fold)
        _verify_against_xgboost(run.params, 0 if run.classes is None else min(len(run.classes), 3))
        return run


def _verify_against_xgboost(params: Mapping[str, Any], n_classes: int) -> None:
    """Sampling is checked only if it is used, because it depends on the C++ standard library."""
    import xgboost

    if tuple(map(int, xgboost.__version__.split(".")[:2])) < _MIN_VERSION:
        raise UnsupportedError(f"XGBoost {xgboost.__version__} is older than 3.5")
    is_sampled = min(params[name] for name in ("subsample", *_COLUMN_FRACTIONS)) < 1
    require_equivalence(
        ("xgboost", n_classes, is_sampled),
        partial(_is_equivalent, n_classes, is_sampled),
        f"XGBoost {xgboost.__version__}",
    )


def _is_equivalent(n_classes: int, is_sampled: bool) -> bool:
    """Compare margins with exact sums, then with weights that cause rounding in sums."""
    import xgboost

    estimator_class = xgboost.XGBClassifier if n_classes else xgboost.XGBRegressor
    params: dict[str, Any] = {"n_estimators": 5, "n_jobs": 1, "min_child_weight": 0}
    if is_sampled:
        params |= dict.fromkeys(("subsample", *_COLUMN_FRACTIONS), 0.8) | {"random_state": 1}
    fold = make_check_fold(n_classes, integer_target=False, missing=True)
    weights = np.geomspace(1e-9, 9, len(fold.y))
    penalties = {"reg_alpha": 1e-5, "reg_lambda": 1.7, "max_delta_step": 0.9, "max_leaves": 20}
    for sample_weight, options in ((None, {}), (weights, penalties)):
        estimator = estimator_class(**params, **options)
        model = CandidateModel(estimator, estimator_class.__name__, estimator.get_params())
        run = XGBoostRun(model, Fold(fold.X, fold.y, (fold.X,), sample_weight))
        run.add_rounds(params["n_estimators"])
        estimator.fit(fold.X, fold.y, sample_weight=sample_weight)
        method = "predict_proba" if n_classes else "predict"
        actual = run.predict(frozenset({method}))[method]
        if not np.array_equal(actual, getattr(estimator, method)(fold.X)):
            return False
    return True


SHORTCUTS = (CompiledXGBoostShortcut(),)
