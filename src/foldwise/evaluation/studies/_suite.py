"""The default models of a study."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from foldwise._engine.indexing import count_rows
from foldwise._utils.formatting import quote_value
from foldwise._utils.public import set_module
from foldwise.catalogue._families import build_suite
from foldwise.catalogue._preprocessing import MAX_CATEGORIES
from foldwise.errors import InputError
from foldwise.tables._target import infer_task


@set_module("foldwise.evaluation.studies")
def default_suite(
    task: str, n_rows: int = 0, *, prepare: Any = None, random_state: Any = 1
) -> dict[str, Any]:
    """Return the 18 untuned models that `compare` runs by default.

    Parameters
    ----------
    task : {"classification", "regression"}
    n_rows : int, default=0
        The Gaussian process is omitted above 2,000 rows, and the kernel SVM above 20,000.
    prepare : transformer, optional
        Precedes each model. Its output must be dense and numeric, with no missing values.
    random_state : int, default=1

    Returns
    -------
    dict
        Unfitted estimators by name.
    """
    if task not in ("classification", "regression"):
        message = f"task must be 'classification' or 'regression', got {task!r}."
        raise InputError(message, parameter="task")
    suite = build_suite(task, n_rows, random_state)
    if prepare is None:
        return suite
    return {
        name: Pipeline([("prepare", clone(prepare)), ("model", model)])
        for name, model in suite.items()
    }


def resolve_models(
    models: Any, X: Any, y: Any, task: str | None, random_state: Any
) -> dict[Any, Any]:
    """Return `models` by unique name, from a dict, a list of models or pairs, or None."""
    if models is None:
        task = task or infer_task(pd.Series(np.ravel(y), name="y").infer_objects())[0]
        preprocessor = _build_preprocessor(X)
        return default_suite(task, count_rows(X), prepare=preprocessor, random_state=random_state)
    model_list = [models] if hasattr(models, "fit") else models
    pairs = [
        item if isinstance(item, tuple) else (_get_model_name(item), item)
        for item in (models.items() if isinstance(models, Mapping) else model_list)
    ]
    if not pairs or not all(hasattr(model, "fit") for _, model in pairs):
        message = f"models must be a dict or list of estimators or None, got {quote_value(models)}."
        raise InputError(message, parameter="models")
    if len({is_classifier(model) for _, model in pairs}) > 1:
        message = "models mixes classifiers and regressors."
        raise InputError(message, parameter="models", hint="Pass only one type.")
    models_by_name: dict[Any, Any] = {}
    name_counts = Counter(["baseline"])
    for base_name, model in pairs:
        name = base_name
        while name in models_by_name or name == "baseline":
            name_counts[base_name] = max(name_counts[base_name], 1) + 1
            name = f"{base_name} {name_counts[base_name]}"
        models_by_name[name] = model
    return models_by_name


def _get_model_name(model: Any) -> str:
    return _get_model_name(model.steps[-1][1]) if hasattr(model, "steps") else type(model).__name__


def _build_preprocessor(X: Any) -> Any:
    """Impute and standardize numeric columns, and one-hot encode the others."""
    if sparse.issparse(X) or np.ndim(X) != 2:
        message = "The default suite needs a dense two-dimensional X."
        raise InputError(message, parameter="X", hint="For sparse X or text, pass models.")
    table = pd.DataFrame(X).infer_objects()
    is_numeric = np.array([pd.api.types.is_numeric_dtype(dtype) for dtype in table.dtypes])
    numeric = make_pipeline(
        SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler()
    )
    if is_numeric.all():
        return numeric
    categorical = make_pipeline(
        FunctionTransformer(np.asarray, kw_args={"dtype": str}),
        OneHotEncoder(max_categories=MAX_CATEGORIES, handle_unknown="ignore", sparse_output=False),
    )
    return ColumnTransformer(
        [("numbers", numeric, is_numeric), ("levels", categorical, ~is_numeric)]
    )
