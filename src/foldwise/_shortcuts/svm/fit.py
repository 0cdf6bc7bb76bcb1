"""Fits a real `SVC` or `SVR` with the compiled solver in place of libsvm's."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.svm import SVC, SVR

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.equivalence import (
    has_equal_attributes,
    make_check_inputs,
    require_equivalence,
)
from foldwise._shortcuts.svm.kernels import is_in_float32_range, make_kernel, require_solver_params
from foldwise._shortcuts.svm.probability import SigmoidCalibrator, Sigmoids, uses_probability
from foldwise._shortcuts.svm.trainer import SVMTrainer, has_reached_max_iter
from foldwise._utils.sklearn_private import LibsvmInputs, LibsvmModel, fit_with_svm_solver

_MIN_SAMPLES = 100  # On fewer rows, libsvm usually finishes before the buffers are prepared.


def fit_compiled(estimator: Any, X: Any, y: Any, sample_weight: Any) -> None:
    """Run the estimator's own `fit`, with only the call of libsvm replaced."""
    params = estimator.get_params(deep=False)
    require_solver_params(params)
    if len(y) < _MIN_SAMPLES:
        raise UnsupportedError(f"n_samples={len(y)} is below {_MIN_SAMPLES}")
    variant = is_classifier(estimator), sparse.issparse(X), uses_probability(params)
    require_equivalence((_is_equivalent, *variant), partial(_is_equivalent, *variant))
    fit_with_svm_solver(estimator, X, y, sample_weight, partial(_train_model, params))


def _train_model(params: dict[str, Any], inputs: LibsvmInputs) -> LibsvmModel:
    params, y = params | {"gamma": inputs.gamma}, inputs.y
    if is_classification := inputs.class_weights is not None:
        params["class_weight"], y = dict(enumerate(inputs.class_weights)), y.astype(np.intp)
    fold = Fold(inputs.X, y, (inputs.X[:1],), inputs.sample_weight)
    trainer, kernel = SVMTrainer(fold, is_classification, 1), make_kernel(params, fold)
    if not is_in_float32_range(kernel, trainer.cache.sq_norms.max()):
        raise UnsupportedError("the kernel values may overflow float32")
    solution = next(trainer.iter_solutions(kernel, [params]))
    support = np.flatnonzero(solution.coefs.any(axis=0))
    if not len(support):
        raise UnsupportedError("there are no support vectors")
    sigmoids = Sigmoids(np.empty(0), np.empty(0), False)
    if uses_probability(params):
        sigmoids = next(SigmoidCalibrator(trainer).iter_sigmoids(kernel, [params], inputs.seed))
    support_counts = np.diff(np.searchsorted(support, trainer.cache.class_starts))
    return LibsvmModel(
        support=trainer.order[support].astype(np.int32),
        support_vectors=trainer.X[support],
        support_counts=np.repeat(support_counts, 1 if is_classification else 2).astype(np.int32),
        dual_coefs=solution.coefs.take(support, axis=1),
        intercepts=0.0 - solution.rhos,
        sigmoid_slopes=sigmoids.slopes,
        sigmoid_offsets=sigmoids.offsets,
        status=int(sigmoids.reached_max_iter or has_reached_max_iter(params, solution)),
        iteration_counts=solution.iteration_counts.astype(np.intc),
    )


def _is_equivalent(is_classification: bool, is_sparse: bool, probability: bool) -> bool:
    """Return whether all attributes equal those of an ordinary fit on a small dataset."""
    expected = SVC(C=10, random_state=0) if is_classification else SVR(C=10)
    expected.set_params(**({"probability": True} if probability else {}))
    actual, fold = clone(expected), make_check_inputs(expected, 3)[1]
    X = sparse.csr_array(fold.X) if is_sparse else fold.X
    train_model = partial(_train_model, actual.get_params())
    with warnings.catch_warnings(action="ignore"):
        expected.fit(X, fold.y)
        used_solver = fit_with_svm_solver(actual, X, fold.y, None, train_model)
    # For a sparse regression, scikit-learn leaves the support counts uninitialized.
    ignored = {"_n_support"} if is_sparse and not is_classification else set()
    return used_solver and has_equal_attributes(actual, expected, ignored)
