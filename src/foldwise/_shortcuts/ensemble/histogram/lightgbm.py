"""Compiled shortcut for LightGBM, whose predictions it reproduces bit for bit."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import CandidateModel, ShortcutContext, UnsupportedError
from foldwise._shortcuts.ensemble.histogram.base import HistogramShortcut, Limits
from foldwise._shortcuts.ensemble.histogram.leafwise_run import (
    has_equal_predictions,
    make_reference_fold,
)
from foldwise._shortcuts.ensemble.histogram.lightgbm_data import (
    call_in_new_thread,
    get_training_data,
)
from foldwise._shortcuts.ensemble.histogram.lightgbm_params import (
    SUPPORTED_PARAMS,
    resolve_params,
)
from foldwise._shortcuts.ensemble.histogram.lightgbm_run import LightGBMRun, get_limits
from foldwise._shortcuts.equivalence import require_equivalence
from foldwise._shortcuts.outputs import require_methods
from foldwise._shortcuts.prefixes import parse_names
from foldwise._tree.histogram.leafwise.state import (
    ABSOLUTE_LOSS,
    BINARY_LOSS,
    MULTICLASS_LOSS,
    SQUARED_LOSS,
)
from foldwise._utils.keys import freeze_value, get_type_name

_SQUARED_ERROR_NAMES = "regression regression_l2 l2 mse mean_squared_error rmse"
_ABSOLUTE_ERROR_NAMES = "regression_l1 l1 mae mean_absolute_error"
_SCALAR_METRICS = f"{_SQUARED_ERROR_NAMES} l1 mae mape auc binary_logloss binary_error None"
# A metric has no effect on the model, but LightGBM rejects one that does not suit the objective.
_CHOICES = {
    SQUARED_LOSS: {"objective": _SQUARED_ERROR_NAMES, "metric": _SCALAR_METRICS, "num_class": "1"},
    ABSOLUTE_LOSS: {
        "objective": _ABSOLUTE_ERROR_NAMES,
        "metric": _SCALAR_METRICS,
        "num_class": "1",
    },
    BINARY_LOSS: {"objective": "binary", "metric": _SCALAR_METRICS, "num_class": "1"},
    MULTICLASS_LOSS: {"objective": "multiclass softmax", "metric": "multi_logloss multi_error"},
}
_SIZE_NAMES = ("num_iterations", "num_boost_round", "n_estimators")  # in order of precedence
# These do not affect the trees, but LightGBM rejects other types.
_OPTION_TYPES = dict.fromkeys(("verbose", "verbosity"), int) | dict.fromkeys(
    ("force_col_wise", "force_row_wise", "deterministic"), bool
)


class CompiledLightGBMShortcut(HistogramShortcut):
    name = "compiled LightGBM"
    supported_params = SUPPORTED_PARAMS | parse_names(
        """objective class_weight importance_type metric num_class n_jobs num_threads verbose
        verbosity force_col_wise force_row_wise deterministic"""
    ).union(_SIZE_NAMES)

    def get_size(self, model: CandidateModel) -> int:
        params = model.params
        return next(params[name] for name in _SIZE_NAMES if name in params)

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        if not model.kind.endswith("Classifier"):
            require_methods(context, "predict")
        super().get_group_key(model, context)  # validates the size
        if not isinstance(model.params["objective"], str | None):
            raise UnsupportedError("objective is not the name of a built-in objective")
        if not any(_has_choices(model.params, choices) for choices in _CHOICES.values()):
            raise UnsupportedError(_describe_choices(model.params))
        if model.params.get("force_col_wise") and model.params.get("force_row_wise"):
            raise UnsupportedError("force_col_wise and force_row_wise are both set")
        for name, expected_type in _OPTION_TYPES.items():
            if type(value := model.params.get(name)) not in (expected_type, type(None)):
                raise UnsupportedError(f"{name} must be {expected_type.__name__}, got {value!r}")
        params = resolve_params(model.params)._replace(max_depth=0, num_leaves=0)
        choices = [model.params.get(name) for name in ("class_weight", *_CHOICES[BINARY_LOSS])]
        return model.kind, params, freeze_value(choices)

    def get_limits(self, model: CandidateModel) -> Limits:
        return get_limits(resolve_params(model.params))

    def start_run(self, model: CandidateModel, fold: Fold) -> LightGBMRun:
        import lightgbm

        run = _start_unverified_run(model, fold)
        params = resolve_params(model.params)
        variant = run.data.loss, params.extra_trees, params.max_delta_step > 0
        require_equivalence(
            ("lightgbm", *variant),
            partial(call_in_new_thread, partial(_is_equivalent, *variant)),
            f"LightGBM {lightgbm.__version__}",
        )
        return run


def _start_unverified_run(model: CandidateModel, fold: Fold) -> LightGBMRun:
    params = resolve_params(model.params)
    is_absolute = model.params["objective"] in _ABSOLUTE_ERROR_NAMES.split()
    data = get_training_data(model, params, fold, is_absolute)
    if not _has_choices(model.params, _CHOICES[data.training.loss]):
        raise UnsupportedError(f"{_describe_choices(model.params)} for this target")
    return LightGBMRun(data, params)


def _has_choices(params: Mapping[str, Any], choices: Mapping[str, str]) -> bool:
    return all(
        params.get(name) is None or str(params[name]) in values.split()
        for name, values in choices.items()
    )


def _describe_choices(params: Mapping[str, Any]) -> str:
    names = [name for name in _CHOICES[SQUARED_LOSS] if params.get(name) is not None]
    return f"it does not cover {', '.join(f'{name}={params[name]!r}' for name in names)}"


def _is_equivalent(loss: int, extra_trees: bool, has_max_step: bool) -> bool:
    import lightgbm

    n_classes = {BINARY_LOSS: 2, MULTICLASS_LOSS: 3}.get(loss, 0)
    estimator_class = lightgbm.LGBMClassifier if n_classes else lightgbm.LGBMRegressor
    estimator = estimator_class(
        objective="l1" if loss == ABSOLUTE_LOSS else None,
        extra_trees=extra_trees,
        max_delta_step=0.9 * has_max_step,
        n_estimators=6,
        learning_rate=0.37,
        min_child_samples=1,
        reg_alpha=1e-3,
        reg_lambda=0.3,
        subsample=0.9,
        subsample_freq=2,
        colsample_bytree=0.9,
        min_data_in_bin=1,
        random_state=1,
        n_jobs=1,
        verbosity=-1,
    )
    model = CandidateModel(estimator, get_type_name(estimator), estimator.get_params())
    fold = make_reference_fold(n_classes)
    if loss == ABSOLUTE_LOSS:
        fold = replace(fold, sample_weight=None)
    return has_equal_predictions(_start_unverified_run(model, fold), estimator, fold, 6)


SHORTCUTS = (CompiledLightGBMShortcut(),)
