"""Each library's own early stopping on given validation rows.

A fit function fits `booster` in place, and returns the number of rounds that it predicts with.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from foldwise._utils.sklearn_private import truncate_iterations
from foldwise.errors import InputError


class Rows(NamedTuple):
    X: Any
    y: Any
    weights: Any


def _fit_xgboost(booster: Any, train: Rows, validation: Rows, patience: int) -> int:
    booster.set_params(early_stopping_rounds=patience).fit(
        *train[:2],
        sample_weight=train.weights,
        eval_set=[validation[:2]],
        sample_weight_eval_set=[validation.weights],
        verbose=False,
    )
    return int(booster.best_iteration) + 1


def _fit_lightgbm(booster: Any, train: Rows, validation: Rows, patience: int) -> int:
    import lightgbm

    booster.fit(
        *train[:2],
        sample_weight=train.weights,
        eval_X=validation.X,
        eval_y=validation.y,
        eval_sample_weight=[validation.weights],
        callbacks=[lightgbm.early_stopping(patience, verbose=False)],
    )
    return int(booster.best_iteration_ or booster.n_iter_)  # "dart" cannot stop early.


def _fit_catboost(booster: Any, train: Rows, validation: Rows, patience: int) -> int:
    import catboost

    params = booster.get_params()
    roles = {name: params.get(name) for name in ("cat_features", "text_features")}
    booster.fit(
        *train[:2],
        sample_weight=train.weights,
        eval_set=catboost.Pool(*validation[:2], weight=validation.weights, **roles),
        early_stopping_rounds=patience,
        use_best_model=True,
    )
    return int(booster.tree_count_)


def _fit_histogram_boosting(booster: Any, train: Rows, validation: Rows, patience: int) -> int:
    booster.set_params(early_stopping=True, n_iter_no_change=patience, tol=0.0).fit(
        *train, X_val=validation.X, y_val=validation.y, sample_weight_val=validation.weights
    )
    truncate_iterations(booster, int(np.argmax(booster.validation_score_[1:])) + 1)
    return int(booster.n_iter_)


_FIT_FUNCTIONS = {
    "XGBModel": _fit_xgboost,
    "LGBMModel": _fit_lightgbm,
    "CatBoost": _fit_catboost,
    "HistGradientBoostingClassifier": _fit_histogram_boosting,
    "HistGradientBoostingRegressor": _fit_histogram_boosting,
}


def get_fit_function(booster: Any) -> Callable[[Any, Rows, Rows, int], int]:
    for cls in type(booster).__mro__:
        if cls.__name__ in _FIT_FUNCTIONS:
            return _FIT_FUNCTIONS[cls.__name__]
    raise InputError(
        "estimator must be an XGBoost, LightGBM, CatBoost or HistGradientBoosting estimator, or a "
        f"pipeline that ends in one, got {type(booster).__name__}.",
        parameter="estimator",
    )
