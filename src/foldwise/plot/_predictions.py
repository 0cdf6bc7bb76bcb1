"""Retrieval, computation and validation of held-out predictions for plots."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from foldwise.errors import InputError
from foldwise.plot._columns import (
    get_column,
    make_column_error,
    make_unknown_name_error,
    to_dataframe,
)
from foldwise.plot._groups import factorize_sorted

_PREFIXES = {"predict_proba": "probability", "decision_function": "decision"}


class BinaryTarget(NamedTuple):
    """The one-vs-rest labels and scores of one class."""

    name: str
    y_true: np.ndarray
    scores: np.ndarray


def resolve_predictions(
    source: Any, X: Any, y: Any, methods: Sequence[str], options: dict[str, Any]
) -> pd.DataFrame:
    """Return a table with `actual` and either `predicted` or class scores, for held-out rows.

    `source` is such a table, a result that stores one, or a model to cross-validate on `X` and `y`.
    """
    if X is not None or y is not None:
        return _compute_oof_predictions(source, X, y, methods, **options)
    if options:
        raise InputError(f"{min(options)} applies only to a model with X and y; omit it.")
    if not isinstance(source, pd.DataFrame):
        attributes = (getattr(source, name, None) for name in ("predictions", "predictions_"))
        source = next((value for value in attributes if value is not None), source)
    if hasattr(source, "fit"):
        raise InputError(f"This {type(source).__name__} stores no predictions; pass X and y.")
    table = to_dataframe(source, "predictions")
    if "actual" not in table.columns:
        raise InputError(
            "The predictions have no column 'actual'; pass those of honest_search for one target, "
            "or a model with X and y."
        )
    if (actual := get_column(table, "actual")).isna().any():
        raise make_column_error(actual, "has missing values; drop those rows")
    return table.reset_index(drop=True)


def get_predicted_column(table: pd.DataFrame) -> pd.Series:
    if "predicted" not in table.columns:
        raise InputError("The predictions have no column 'predicted'; pass a model with X and y.")
    return get_column(table, "predicted")


def check_classes(actual: Any) -> None:
    values = np.asarray(actual)
    if values.dtype.kind == "f" and (values != values.round()).any():
        raise InputError("The target is continuous, not categorical; use predicted_vs_actual.")


def find_class_index(positive: Any, classes: Sequence[Any]) -> int:
    """Return the index of `positive` in `classes`, by value, or else by string."""
    for matches in (lambda label: label == positive, lambda label: str(label) == str(positive)):
        if indices := [index for index, label in enumerate(classes) if np.all(matches(label))]:
            return indices[0]
    raise make_unknown_name_error("class", positive, classes)


def iter_binary_targets(
    table: pd.DataFrame, positive: Any, methods: Sequence[str]
) -> Iterator[BinaryTarget]:
    """Yield the target for `positive`: by default the second class if binary, else every class."""
    check_classes(table["actual"])
    codes, classes = factorize_sorted(table["actual"])
    if len(classes) < 2:
        raise InputError("A curve requires 2 classes in the held-out rows, got 1.")
    prefix = _find_score_prefix(table, methods)
    if positive is not None:
        class_indices: Sequence[int] = [find_class_index(positive, list(classes))]
    elif len(classes) == 2 and sum(str(column).startswith(f"{prefix}_") for column in table) <= 2:
        class_indices = [1]
    else:
        class_indices = range(len(classes))
    for index in class_indices:
        scores = _get_class_scores(table, prefix, list(classes), index)
        yield BinaryTarget(str(classes[index]), codes == index, scores)


def resolve_splitter(model: Any, X: Any, y: Any, cv: Any, groups: Any) -> Any:
    """Validate `cv` and return it as a splitter, or its group-aware equivalent given `groups`."""
    from sklearn.base import is_classifier
    from sklearn.frozen import FrozenEstimator

    from foldwise.evaluation._splitters import SplitConstraints, materialize_cv, peek_splits

    check_model(model, X, y)
    if isinstance(model, FrozenEstimator):
        raise InputError("A frozen model may have been fitted on test rows; pass its estimator.")
    cv = materialize_cv(cv)
    splitter = SplitConstraints.from_data(X, y, groups, is_classifier(model), cv).adapt_cv(cv, X, y)
    if any(np.isin(test, train).any() for train, test in peek_splits(splitter, X, y)):
        raise InputError("cv has overlapping train and test sets; they must be disjoint.")
    return splitter


def check_model(model: Any, X: Any, y: Any) -> None:
    from foldwise._engine.indexing import count_rows

    if not hasattr(model, "fit") or isinstance(model, type):
        raise InputError(
            f"With X and y the first argument must be a model, got {type(model).__name__}."
        )
    if X is None or y is None:
        raise InputError("A model needs both X and y.")
    if count_rows(X) != count_rows(y):
        raise InputError(
            f"X has {count_rows(X):,} rows and y has {count_rows(y):,}; they must match."
        )


def check_single_target(y: Any) -> np.ndarray:
    values = np.asarray(y)
    if values.size != len(values):
        raise InputError(f"y must have one target column, got shape {values.shape}.")
    if pd.isna(values).any():
        raise InputError("y has missing values; drop those rows.")
    return values.ravel()


def _compute_oof_predictions(
    model: Any,
    X: Any,
    y: Any,
    methods: Sequence[str],
    cv: Any = None,
    groups: Any = None,
    **options: Any,
) -> pd.DataFrame:
    from foldwise.evaluation._prediction import cross_val_predict

    check_model(model, X, y)
    y = check_single_target(y)
    method = next((name for name in methods if hasattr(model, name)), None)
    if method is None:
        raise InputError(
            f"This {type(model).__name__} has no {' or '.join(methods)}; use another model."
        )
    repeats = _split_into_repeats(resolve_splitter(model, X, y, cv, groups), X, y)
    output = np.concatenate(
        [cross_val_predict(model, X, y, cv=folds, method=method, **options) for folds in repeats]
    )
    name = _PREFIXES.get(method, "predicted")
    if output.size == len(output):
        columns = {name: output.ravel()}
    elif output.shape[1] == len(classes := np.unique(y)):
        columns = {f"{name}_{label}": output[:, index] for index, label in enumerate(classes)}
    else:
        raise InputError(f"{method} must return one score per class; for an SVC, use 'ovr'.")
    return pd.DataFrame({"actual": np.tile(y, len(repeats)), **columns})


def _split_into_repeats(splitter: Any, X: Any, y: np.ndarray) -> list[Any]:
    """Group the splits into repeats, each of which holds out every row exactly once."""
    from foldwise.evaluation._splitters import peek_splits

    ends, test_counts = [0], np.zeros(len(y), dtype=int)
    for index, (_, test) in enumerate(peek_splits(splitter, X, y)):
        np.add.at(test_counts, test, 1)
        if (test_counts == 1).all():
            ends.append(index + 1)
            test_counts[:] = 0
    if test_counts.any() or len(ends) < 2:
        raise InputError(
            "cv must hold out every row once in each repeat; for a hold-out or time order, "
            "pass the result of honest_search."
        )
    if len(ends) == 2:  # A list of leave-one-out splits would need quadratic memory.
        return [splitter]
    pairs = list(splitter.split(X, y))
    return [pairs[start:end] for start, end in pairwise(ends)]


def _find_score_prefix(table: pd.DataFrame, methods: Sequence[str]) -> str:
    prefixes = [_PREFIXES[method] for method in methods]
    for prefix in prefixes:
        if any(str(name).partition("_")[0] == prefix for name in table.columns):
            return prefix
    raise InputError(
        f"The predictions have no {' or '.join(prefixes)} columns; pass probabilities=True to "
        "honest_search, with a model that has predict_proba."
    )


def _get_class_scores(
    table: pd.DataFrame, prefix: str, classes: list[Any], index: int
) -> np.ndarray:
    """Return the scores of class `index`.

    With two classes, the other class's column is inverted if needed, and a column without a class
    suffix refers to the second class.
    """
    direct_names = [f"{prefix}_{classes[index]}", *[prefix] * (len(classes) == 2 and index == 1)]
    inverse_names = [f"{prefix}_{classes[1 - index]}", prefix] if len(classes) == 2 else []
    name = next((n for n in direct_names + inverse_names if n in table.columns), direct_names[0])
    column = get_column(table, name)
    scores = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if np.isnan(scores).any():
        raise make_column_error(
            column, "has values that are missing or not numbers; drop those rows"
        )
    if prefix == "probability" and not -1e-6 <= scores.min() <= scores.max() <= 1 + 1e-6:
        raise make_column_error(
            column, "is not between 0 and 1; name it decision if it holds other scores"
        )
    if prefix == "probability":
        return (scores if name in direct_names else 1 - scores).clip(0, 1)
    return np.nan_to_num(scores if name in direct_names else -scores)
