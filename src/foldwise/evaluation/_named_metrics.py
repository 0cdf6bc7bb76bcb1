"""Resolves metric names and aliases to scorers."""

import difflib
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor

from foldwise._metrics.scorer import ScorerSpec
from foldwise._utils.formatting import quote_value, quote_values
from foldwise._utils.messages import Wording, format_parameter
from foldwise.errors import InputError
from foldwise.tables import Problem

DEFAULT_METRICS = {"classification": "accuracy", "regression": "mean_absolute_error"}
_ALIASES = {
    **dict.fromkeys(
        ("ap", "aucpr", "auc_pr", "auprc", "avg_precision", "pr_auc", "prauc"), "average_precision"
    ),
    **dict.fromkeys(("auc", "auc_roc", "auroc", "rocauc"), "roc_auc"),
    "brier": "brier_score",
    "logloss": "log_loss",
    "mae": "mean_absolute_error",
    "mape": "mean_absolute_percentage_error",
    "mcc": "matthews_corrcoef",
    "mse": "mean_squared_error",
    "rmse": "root_mean_squared_error",
    "rmsle": "root_mean_squared_log_error",
}
_HINTS = {
    "classification": "Use accuracy, balanced_accuracy, f1_macro, auc or log_loss.",
    "regression": "Use mae, rmse, mape or r2.",
}
_SCORING = format_parameter("scoring")
_REGRESSION_SUBSTRINGS = ("_error", "_deviance", "r2", "explained_variance")
_BINARY_METRICS = {
    "f1": metrics.f1_score,
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
    "jaccard": metrics.jaccard_score,
    "average_precision": metrics.average_precision_score,
}


def resolve_metric(
    problem: Problem, requested: str | None, positive: str | None = None
) -> ScorerSpec:
    """Look up a scorer name, with or without "neg_", and check it against `problem`."""
    scorers = {scorer.removeprefix("neg_"): scorer for scorer in metrics.get_scorer_names()}
    name = (requested or DEFAULT_METRICS[problem.task]).lower()
    name = name.replace("-", "_").replace(" ", "_").removeprefix("neg_")
    name = _ALIASES.get(name, name)
    if name not in scorers:
        matches = difflib.get_close_matches(name, [*scorers, *_ALIASES], n=1, cutoff=0.75)
        hint = f"Did you mean {matches[0]}?" if matches else _HINTS[problem.task]
        raise InputError(
            t"{_SCORING} names an unknown metric, {quote_value(requested)}.",
            parameter="scoring",
            hint=hint,
        )
    is_regression_metric = any(substring in name for substring in _REGRESSION_SUBSTRINGS)
    if is_regression_metric != (problem.task == "regression"):
        task_hint = Wording("", " To change the task, pass --task.")
        raise InputError(
            f"{name} is not a {problem.task} metric.",
            parameter="scoring",
            hint=t"{_HINTS[problem.task]}{task_hint}",
        )
    if name in _BINARY_METRICS:
        return _build_binary_metric(name, problem.y, positive)
    if positive is not None:
        raise InputError(
            t"{format_parameter('positive', positive)} is invalid: {name} has no positive class.",
            parameter="positive",
            hint=t"Omit it, or pass {format_parameter('scoring', 'f1')}.",
        )
    if name == "roc_auc" and len(pd.unique(problem.y)) > 2:
        name = "roc_auc_ovr"
    metric = ScorerSpec(scorers[name], name, problem.task == "classification")
    _check_metric(metric, problem)
    return metric


def parse_class_label(y: np.ndarray, text: str) -> Any:
    """Return the label of `y` that `text` denotes: "true" or "1" for True, "1.0" for 1."""
    labels = np.sort(pd.unique(y)).tolist()
    values: list[Any] = [text, text.strip()]
    if y.dtype.kind == "b":
        values.append({"true": True, "false": False}.get(text.strip().lower()))
    # Non-integer labels are stored as their shortest string form.
    with suppress(ValueError):
        values += [float(text), str(float(text))]
    for value in values:
        if value in labels:
            return labels[labels.index(value)]
    raise InputError(
        t"{format_parameter('positive')} must be one of {quote_values(labels)}, "
        t"got {quote_value(text)}.",
        parameter="positive",
    )


def choose_positive_class(y: np.ndarray) -> Any:
    """Return the default positive class of a binary target: 1 or True, or else the rarer one."""
    counts = pd.Series(y).value_counts().sort_index()
    labels = counts.index.tolist()
    return max(labels) if set(labels) in ({0, 1}, {-1, 1}) else labels[counts.argmin()]


def _build_binary_metric(name: str, y: np.ndarray, positive: str | None) -> ScorerSpec:
    if (class_count := len(pd.unique(y))) > 2:
        alternative = "roc_auc_ovr" if name == "average_precision" else f"{name}_macro"
        raise InputError(
            f"{name} requires a binary target, got {class_count} classes.",
            parameter="scoring",
            hint=f"Use {alternative}.",
        )
    label = choose_positive_class(y) if positive is None else parse_class_label(y, positive)
    method = ("decision_function", "predict_proba") if name == "average_precision" else "predict"
    scorer = metrics.make_scorer(_BINARY_METRICS[name], response_method=method, pos_label=label)
    return ScorerSpec(scorer, name, is_classifier=True, positive=label)


def _check_metric(metric: ScorerSpec, problem: Problem) -> None:
    """Score a dummy model, to raise early if `metric` does not support the target."""
    dummy = DummyClassifier() if problem.task == "classification" else DummyRegressor()
    X = np.zeros((len(problem.y), 1))
    try:
        metric.scorer(dummy.fit(X, problem.y), X, problem.y)
    except ValueError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        message = f"{metric.name} cannot score this target ({cause})."
        raise InputError(message, parameter="scoring", hint=_HINTS[problem.task]) from error
