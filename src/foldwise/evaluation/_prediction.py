"""A drop-in replacement for `cross_val_predict`."""

import warnings
from typing import Any, Unpack

import numpy as np
from scipy import sparse
from sklearn.model_selection import cross_val_predict as sklearn_cross_val_predict

from foldwise._engine.indexing import count_rows
from foldwise._metrics.scorer import pad_class_columns
from foldwise.evaluation._sklearn_call import (
    ExtraKwargs,
    SklearnCall,
    expand_extras_signature,
    run_evaluator,
)

_HINT = "To fix this, use a cross-validation technique resulting in properly stratified folds"


@expand_extras_signature
def cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str | None = "2*n_jobs",
    method: str = "predict",
    **extras: Unpack[ExtraKwargs],
) -> Any:
    """Return, for each row, the prediction of the model that did not train on it.

    It takes the arguments of `sklearn.model_selection.cross_val_predict`, and these.
    A fit that fails or exceeds a limit raises an exception.

    Parameters
    ----------
    **extras
        `exact`, `time_limit`, `fit_timeout`, `memory_limit`, `checkpoint`, `scheduler` and
        `progress`, as for `GridSearchCV`.

    Returns
    -------
    ndarray of shape (rows, ...)
        The output of `method`, in the order of the rows.
    """
    call = SklearnCall(sklearn_cross_val_predict, locals())
    if call.needs_sklearn:
        return call.run_sklearn()
    has_class_columns = method != "predict" and y is not None
    encode = _encode_labels if has_class_columns else lambda y: y
    with call.open_evaluator({}, transform_y=encode, keep_outputs=((method,),)) as evaluator:
        rows = np.concatenate([split.test for split in evaluator.splits])
        if not np.array_equal(np.sort(rows), np.arange(count_rows(evaluator.job.X))):
            raise ValueError("cross_val_predict only works for partitions")
        evaluator.add_candidates(estimator)
        results = run_evaluator(evaluator, allow_partial=False)
    outputs = []
    for split in evaluator.splits:
        prediction = results.get_prediction(0, split.split_index)
        assert prediction
        output, classes, target = prediction.outputs[method], prediction.classes, evaluator.job.y
        if has_class_columns and isinstance(output, list):
            counts = target.max(axis=0) + 1
            columns = zip(output, classes, counts, strict=True)
            output = [_align_output(*args, method) for args in columns]
        elif has_class_columns:
            n_classes = target.max() + 1 if target.ndim == 1 else target.shape[1]
            output = _align_output(output, classes, n_classes, method)
        outputs.append(output)
    order = np.argsort(rows)
    if has_class_columns and isinstance(outputs[0], list):
        return [np.concatenate(arrays)[order] for arrays in zip(*outputs, strict=True)]
    if sparse.issparse(outputs[0]):
        return sparse.vstack(outputs, format=outputs[0].format)[order]
    return np.concatenate(outputs)[order]


def _align_output(output: np.ndarray, labels: np.ndarray, n_classes: int, method: str) -> Any:
    """Pad a fold's class columns, with scikit-learn's warning and errors. Classes are 0, 1, ..."""
    if len(labels) == n_classes:
        return output
    warnings.warn(
        f"Number of classes in training fold ({len(labels)}) does not match total number of "
        f"classes ({n_classes}). Results may not be appropriate for your use case. {_HINT}",
        RuntimeWarning,
        stacklevel=3,
    )
    if method == "decision_function" and output.ndim == 2 and output.shape[1] != len(labels):
        raise ValueError(
            f"Output shape {output.shape} of {method} does not match number of classes "
            f"({len(labels)}) in fold. Irregular decision_function outputs are not currently "
            "supported by cross_val_predict"
        )
    if method == "decision_function" and len(labels) <= 2:
        raise ValueError(
            f"Only {len(labels)} class/es in training fold, but {n_classes} in overall dataset. "
            f"This is not supported for decision_function with imbalanced folds. {_HINT}"
        )
    return pad_class_columns(output, labels, np.arange(n_classes), method, output.dtype)


def _encode_labels(y: Any) -> np.ndarray:
    """Encode the labels of each column as 0, 1, ..., their column indices in the output."""
    y = np.asarray(y)
    return np.apply_along_axis(lambda column: np.unique(column, return_inverse=True)[1], 0, y)
