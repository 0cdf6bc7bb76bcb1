"""libsvm on a kernel matrix that is computed once for all candidates on a fold."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.blas import ddot
from sklearn.base import clone
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from foldwise._engine.cache import CACHE_BYTES
from foldwise._engine.fold import Fold, copy_data
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    Fallback,
    Shortcut,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts.inputs import encode_labels, get_sample_weight, get_targets
from foldwise._shortcuts.outputs import equalize_duplicate_scores, group_indices
from foldwise._shortcuts.svm.kernels import (
    SUPPORTED_PARAMS,
    get_libsvm_inputs,
    make_kernel,
    require_named_kernel,
)
from foldwise._shortcuts.weighting import get_class_weights
from foldwise._solvers.svm_kernel import RBF, SIGMOID, SVMKernel, compute_libsvm_value


class SharedKernelShortcut(Shortcut):
    """Fits the estimator on a precomputed kernel matrix."""

    name = "shared kernel"
    supported_params = SUPPORTED_PARAMS

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        require_named_kernel(model.params)
        if 32 * context.n_train * (context.n_train + context.n_query) > CACHE_BYTES:
            raise UnsupportedError("the kernel matrix would not fit in memory")
        return model.kind

    def accept_candidates(self, models: Sequence[CandidateModel], context: ShortcutContext) -> None:
        if len(models) < 3:
            raise UnsupportedError("a shared kernel matrix requires at least 3 candidates")

    def count_fits(self, models: Sequence[CandidateModel], context: ShortcutContext) -> int:
        return len(models)

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions | Fallback]:
        X, query = get_libsvm_inputs(fold)
        if (sample_weight := get_sample_weight(fold)) is not None and not sample_weight.all():
            raise UnsupportedError("sample_weight contains zeros")
        # libsvm computes kernel rows on demand. One ordinary fit estimates how many it needs.
        predictions, support_fraction = _fit_and_predict(
            models, 0, {}, copy_data(X), copy_data(query), fold, context
        )
        yield predictions
        if support_fraction * (len(models) - 1) < 0.5:
            raise UnsupportedError(
                "there are too few support vectors for a kernel matrix to be faster"
            )
        X, query = (rows.sorted_indices() if sparse.issparse(rows) else rows for rows in (X, query))
        train_products, query_products = (
            safe_sparse_dot(rows, X.T, dense_output=True) for rows in (X, query)
        )
        sq_norms = (
            train_products.diagonal() if sparse.issparse(X) else np.array([ddot(x, x) for x in X])
        )
        for kernel, indices in group_indices(models[1:], lambda p: make_kernel(p, fold)).items():
            train_kernel = _compute_train_kernel(kernel, X, train_products, sq_norms)
            query_kernel = _compute_kernel_matrix(
                kernel, query_products, row_norms(query, squared=True), sq_norms
            )
            if not sparse.issparse(query):
                query_kernel = equalize_duplicate_scores(query_kernel[None], query, fold, context)[
                    0
                ]
            for index in indices:
                overrides = {"kernel": "precomputed"}
                yield _fit_and_predict(
                    models, index + 1, overrides, train_kernel, query_kernel, fold, context
                )[0]


def _fit_and_predict(
    models: Sequence[CandidateModel],
    index: int,
    overrides: Mapping[str, Any],
    X: Any,
    query: Any,
    fold: Fold,
    context: ShortcutContext,
) -> tuple[BatchPredictions, float]:
    """Return the estimator's predictions, and the fraction of rows that are support vectors."""
    estimator, classes = clone(models[index].estimator).set_params(**overrides), None
    if models[index].kind.endswith("SVC"):
        classes, y = encode_labels(fold)
        if estimator.class_weight:
            estimator.class_weight = dict(
                enumerate(get_class_weights(fold, estimator.class_weight))
            )
    else:
        y = get_targets(fold)
    if estimator.get_params().get("random_state", 0) is None:
        estimator.random_state = fold.seed
    estimator.fit(X, y, get_sample_weight(fold))
    outputs = {method: getattr(estimator, method)(query)[None] for method in context.methods}
    return BatchPredictions([index], outputs, classes), len(estimator.support_) / len(y)


def _compute_kernel_matrix(
    kernel: SVMKernel, products: np.ndarray, left_sq_norms: np.ndarray, right_sq_norms: np.ndarray
) -> np.ndarray:
    """Return the kernel matrix from the dot `products` and squared norms of the rows."""
    if kernel.kind == RBF:
        values = left_sq_norms[:, None] + right_sq_norms
        values -= products
        values -= products
        values *= -kernel.gamma
        return np.exp(values, out=values)
    base = products * kernel.gamma
    base += kernel.coef0
    if kernel.kind == SIGMOID:
        return np.tanh(base, out=base)
    values = base if kernel.degree == 1 else base * base
    for _ in range(kernel.degree - 2):
        values *= base
    return values


def _compute_train_kernel(
    kernel: SVMKernel, X: Any, products: np.ndarray, sq_norms: np.ndarray
) -> np.ndarray:
    """Return a matrix with libsvm's diagonal, whose other entries round to libsvm's float32."""
    values = _compute_kernel_matrix(kernel, products, sq_norms, sq_norms)
    # Find values whose 29 bits that float32 drops are close to the rounding midpoint.
    uncertain = (values.view(np.int64) + (2**28 + 2**12)) & (2**29 - 1) < 2**13
    np.fill_diagonal(uncertain, True)
    for i, j in zip(*np.nonzero(uncertain), strict=True):
        product = products[i, j] if sparse.issparse(X) else ddot(X[i], X[j])
        argument = sq_norms[i] + sq_norms[j] - 2 * product if kernel.kind == RBF else product
        values[i, j] = compute_libsvm_value(kernel, argument)
    return values


SHORTCUTS = (SharedKernelShortcut(),)
