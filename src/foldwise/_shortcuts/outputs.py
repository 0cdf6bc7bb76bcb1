"""Converts the scores of many models to predictions, and detects sensitivity to rounding."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit

from foldwise._engine.cache import CACHE_BYTES
from foldwise._engine.fold import Fold
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    ShortcutContext,
    UnsupportedError,
)

#: Maximum error bound of a score whose value, not only its sign, is required.
TOLERANCE = 1e-9
ROUNDING_REASON = "rounding could change its score on this data"
_CHUNK_CELLS = CACHE_BYTES // 512  # with temporaries, about the size of a CPU cache


def get_chunk_size(cells_per_model: int) -> int:
    """Return how many models' temporary arrays to hold at once."""
    return max(1, _CHUNK_CELLS // max(1, cells_per_model))


def iter_chunks(indices: Iterable[int], cells_per_model: int) -> Iterator[list[int]]:
    """Split `indices` into chunks whose temporary arrays have a bounded size."""
    indices, size = list(indices), get_chunk_size(cells_per_model)
    return (indices[start : start + size] for start in range(0, len(indices), size))


def group_indices[Key: Hashable](
    models: Sequence[CandidateModel], key: Callable[[Any], Key]
) -> dict[Key, list[int]]:
    """Group the indices of `models` by `key(model.params)`."""
    groups: dict[Key, list[int]] = {}
    for index, model in enumerate(models):
        groups.setdefault(key(model.params), []).append(index)
    return groups


def get_param_values(
    models: Sequence[CandidateModel], name: str, dtype: Any = np.float64
) -> np.ndarray:
    """Return one numeric parameter of every model."""
    return np.array([model.params[name] for model in models], dtype=dtype)


def require_methods(context: ShortcutContext, *supported: str) -> None:
    """Decline any method not in `supported`, so that an ordinary fit reports the error."""
    if missing := context.methods.difference(supported):
        raise UnsupportedError(f"{min(missing)} is not supported")


def require_multiple_models(models: Sequence[CandidateModel], context: ShortcutContext) -> None:
    """Decline a single model, unless the data is so small that validation dominates its fit."""
    if len(models) == 1 and context.n_train * context.n_features > 50_000:
        raise UnsupportedError("a single candidate has no work to share")


def compute_linear_scores(
    query: Any, coefs: np.ndarray, intercepts: np.ndarray, fold: Fold
) -> np.ndarray:
    """Map (models, outputs, features) coefficients to (models, rows, outputs) scores.

    Each model and query is multiplied separately, to round as the estimator does.
    """
    if sparse.issparse(query):
        return np.stack([query @ coef.T for coef in coefs]) + intercepts[:, None, :]
    products = [query[rows] @ coefs.mT for rows in get_query_slices(fold)]
    return np.concatenate(products, axis=1) + intercepts[:, None, :]


def has_rounding_sensitive_ties(
    scores: np.ndarray, query: Any, feature_mask: np.ndarray, fold: Fold, context: ShortcutContext
) -> np.ndarray:
    """Return, per binary classifier, whether rounding can reorder two rows and so change AUC.

    For coefficients that are not bitwise equal to scikit-learn's. Rows that are equal in the
    features of `feature_mask` tie exactly, except the last few, which BLAS sums with other code.
    """
    is_sensitive = np.zeros(len(scores), dtype=bool)
    if context.methods == {"predict"} or scores.shape[2] > 1:
        return is_sensitive
    for query_slice in get_query_slices(fold):
        rows, values = query[query_slice], scores[:, query_slice, 0]
        order = values.argsort(axis=1)
        differences = np.diff(np.take_along_axis(values, order, axis=1), axis=1)
        is_close = differences <= 1e-12 * np.abs(values).max(axis=1, keepdims=True)
        for index in np.flatnonzero(is_close.any(axis=1) & feature_mask.any(axis=1)):
            a, b = order[index, :-1][is_close[index]], order[index, 1:][is_close[index]]
            in_tail = not sparse.issparse(rows) and (
                np.maximum(a, b).max() >= rows.shape[0] // 4 * 4 and feature_mask[index].sum() > 1
            )
            is_sensitive[index] |= in_tail or (abs(rows[a] - rows[b]) @ feature_mask[index]).any()
    return is_sensitive


def predict_from_scores(
    indices: Sequence[int],
    scores: np.ndarray,
    classes: np.ndarray | None,
    context: ShortcutContext,
    n_fits: int = 1,
) -> BatchPredictions:
    """Convert (models, rows, outputs) `scores`. One output means regression or two classes."""
    if classes is None:
        return BatchPredictions(indices, {"predict": scores[..., 0]}, None, n_fits)
    is_binary = scores.shape[2] == 1
    outputs = {}
    if "predict" in context.methods:
        outputs["predict"] = (scores[..., 0] > 0).astype(np.intp) if is_binary else scores.argmax(2)
    if "decision_function" in context.methods:
        outputs["decision_function"] = scores[..., 0] if is_binary else scores
    if "predict_proba" in context.methods:
        outputs["predict_proba"] = _compute_proba(scores)
    return BatchPredictions(indices, outputs, classes, n_fits)


def is_rounding_sensitive(
    scores: np.ndarray, error: np.ndarray, context: ShortcutContext
) -> np.ndarray:
    """Return, per model, whether the per-row `error` bounds could change its score."""
    if scores.shape[2] == 1:
        margin = np.abs(scores[..., 0])
    else:
        sorted_scores = np.sort(scores, axis=2)
        margin = sorted_scores[..., -1] - sorted_scores[..., -2]
    is_stable = margin > error
    if context.methods != {"predict"}:
        is_stable &= error < TOLERANCE * np.maximum(1, margin)
    return ~is_stable.all(axis=1)


def equalize_duplicate_scores(
    scores: np.ndarray, query: np.ndarray, fold: Fold, context: ShortcutContext
) -> np.ndarray:
    """Give duplicate rows equal scores. A matrix product may not, which would change AUC."""
    if context.methods == {"predict"}:
        return scores

    def find_first_duplicates() -> np.ndarray:
        rows = np.ascontiguousarray(query).view(f"V{query.shape[1] * query.itemsize}").ravel()
        _, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
        return first[inverse]

    return scores[:, fold.get_cached("duplicate rows", find_first_duplicates)]


def get_query_slices(fold: Fold) -> list[slice]:
    ends = accumulate((np.shape(query)[0] for query in fold.queries), initial=0)
    return [slice(start, end) for start, end in pairwise(ends)]


def _compute_proba(scores: np.ndarray) -> np.ndarray:
    """Apply the logistic function to one output, or the softmax to several."""
    if scores.shape[2] == 1:
        positive = expit(scores)
        return np.concatenate([1 - positive, positive], axis=2)
    exp_scores = np.exp(scores - scores.max(axis=2, keepdims=True))
    return exp_scores / exp_scores.sum(axis=2, keepdims=True)
