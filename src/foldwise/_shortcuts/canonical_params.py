"""Normalizes inactive and synonymous parameters, so that equivalent candidates are fitted once.

A rule maps valid parameters to replacements. It must never make a candidate whose `fit` fails
equal to one whose `fit` succeeds.
"""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from foldwise._engine.protocol import CandidateModel, ShortcutContext
from foldwise._shortcuts.linear_model.penalties import parse_penalty, resolve_solver

Params = Mapping[str, Any]
Rule = Callable[[Params, ShortcutContext], Params]

_INACTIVE = "inactive"
_MINKOWSKI_POWERS = {1: "manhattan", 2: "euclidean"}


def canonicalize_params(model: CandidateModel, context: ShortcutContext) -> Params:
    """Return parameters that are equal for models with identical predictions."""
    params = model.params
    for rule in _RULES.get(model.kind, ()):
        if changes := rule(params, context):
            params = {**params, **changes}
    return params


def _mark_inactive(*names: str) -> Params:
    return dict.fromkeys(names, _INACTIVE)


def _activate_if(parameter: str, values: tuple[Any, ...], *names: str) -> Rule:
    """Return a rule: `names` are active only if `parameter` is in `values`."""
    return lambda params, _: {} if params[parameter] in values else _mark_inactive(*names)


def _deactivate_if(parameter: str, values: tuple[Any, ...], *names: str) -> Rule:
    """Return a rule: `names` are inactive if `parameter` is in `values`."""
    return lambda params, _: _mark_inactive(*names) if params[parameter] in values else {}


def _replace_synonym(name: str, value: Any, replacement: Any) -> Rule:
    return lambda params, _: (
        {name: replacement} if type(params[name]) is type(value) and params[name] == value else {}
    )


def _normalize_svm_outputs(params: Params, context: ShortcutContext) -> Params:
    if "predict_proba" in context.methods:
        return {}
    uses_shape = params["break_ties"] or "decision_function" in context.methods
    return _mark_inactive(
        "probability", "random_state", *["decision_function_shape"] * (not uses_shape)
    )


def _normalize_metric(params: Params, _: ShortcutContext) -> Params:
    if params["metric_params"] is not None or not isinstance(params["metric"], str):
        return {}
    if params["metric"] != "minkowski":
        return _mark_inactive("p")
    name = _MINKOWSKI_POWERS.get(params["p"])
    return {"metric": name, **_mark_inactive("p")} if name else {}


def _normalize_min_samples_split(params: Params, _: ShortcutContext) -> Params:
    """A node too small to make two leaves is never split."""
    split, leaf = params["min_samples_split"], params["min_samples_leaf"]
    are_integers = isinstance(split, Integral) and isinstance(leaf, Integral)
    return {"min_samples_split": max(int(split), 2 * int(leaf))} if are_integers else {}


def _normalize_logistic(params: Params, _: ShortcutContext) -> Params:
    penalty = parse_penalty(params)
    if penalty is None:
        # The fit fails at any strength, with an error that depends on the solver and penalty type.
        uses_C = params.get("alpha", 1.0) == 1.0 and params["C"] != float("inf")
        return (
            _mark_inactive("C")
            if uses_C
            else _mark_inactive("alpha")
            if params["C"] == "deprecated"
            else {}
        )
    solver = resolve_solver(params, penalty)
    is_stochastic = solver.startswith("sag") or solver == "liblinear"
    return {
        **_mark_inactive("penalty", "alpha", "l1_ratio"),
        **_mark_inactive(
            *["random_state"] * (not is_stochastic and not solver.startswith("newton-cd"))
        ),
        **_mark_inactive(*["intercept_scaling"] * (solver != "liblinear")),
        "C": tuple(penalty),
    }


def _normalize_lightgbm_subsample(params: Params, _: ShortcutContext) -> Params:
    """LightGBM ignores `subsample` until `subsample_freq`, or one of its aliases, is set."""
    is_gbdt = params["boosting_type"] == "gbdt" and not any("bagging" in name for name in params)
    fraction = params["subsample"]
    is_valid = type(fraction) in (int, float, np.float64) and 0 < fraction <= 1
    return (
        _mark_inactive("subsample")
        if is_gbdt and is_valid and params["subsample_freq"] == 0
        else {}
    )


_KERNEL_RULES = (
    _activate_if("kernel", ("poly",), "degree"),
    _activate_if("kernel", ("poly", "sigmoid"), "coef0"),
    _deactivate_if("kernel", ("linear", "precomputed"), "gamma"),
)
_NEIGHBORS_RULES = (
    _normalize_metric,
    _replace_synonym("weights", None, "uniform"),
    _deactivate_if("algorithm", ("brute",), "leaf_size"),
)
_TREE_RULES = (
    _normalize_min_samples_split,
    _replace_synonym("max_features", 1.0, None),
    _replace_synonym("criterion", "log_loss", "entropy"),
)
_BOOSTING_RULES = (
    *_TREE_RULES[:2],
    _deactivate_if("n_iter_no_change", (None,), "tol", "validation_fraction"),
)
_RIDGE_RULES = (
    _deactivate_if("solver", ("svd", "cholesky"), "tol", "max_iter"),
    _activate_if("solver", ("auto", "sag", "saga"), "random_state"),
)
_SGD_RULES = (_activate_if("learning_rate", ("invscaling",), "power_t"),)
_MLP_RULES = (
    _activate_if("solver", ("sgd",), "learning_rate", "momentum", "nesterovs_momentum", "power_t"),
    _activate_if("solver", ("adam",), "beta_1", "beta_2", "epsilon"),
    _deactivate_if("solver", ("lbfgs",), "learning_rate_init"),
)
_FAMILY_RULES: dict[str, tuple[Rule, ...]] = {
    "sklearn.DecisionTree": _TREE_RULES,
    "sklearn.ExtraTree": _TREE_RULES,
    "sklearn.RandomForest": _TREE_RULES,
    "sklearn.ExtraTrees": _TREE_RULES,
    "sklearn.GradientBoosting": _BOOSTING_RULES,
    "sklearn.KNeighbors": _NEIGHBORS_RULES,
    "sklearn.MLP": _MLP_RULES,
    "sklearn.SGD": _SGD_RULES,
    "lightgbm.LGBM": (_normalize_lightgbm_subsample,),
}
_RULES: dict[str, tuple[Rule, ...]] = {
    **{
        family + task: rules
        for family, rules in _FAMILY_RULES.items()
        for task in ("Classifier", "Regressor")
    },
    "sklearn.SVC": (*_KERNEL_RULES, _normalize_svm_outputs),
    "sklearn.NuSVC": _KERNEL_RULES,
    "sklearn.SVR": _KERNEL_RULES,
    "sklearn.NuSVR": _KERNEL_RULES,
    "sklearn.LinearRegression": (lambda *_: _mark_inactive("copy_X", "n_jobs"),),
    "sklearn.Ridge": _RIDGE_RULES,
    "sklearn.RidgeClassifier": _RIDGE_RULES,
    "sklearn.Lasso": (_activate_if("selection", ("random",), "random_state"),),
    "sklearn.ElasticNet": (_activate_if("selection", ("random",), "random_state"),),
    "sklearn.LogisticRegression": (_normalize_logistic,),
    "sklearn.LinearDiscriminantAnalysis": (_activate_if("solver", ("svd",), "tol"),),
    "sklearn.QuadraticDiscriminantAnalysis": (_activate_if("solver", ("svd",), "reg_param"),),
}
