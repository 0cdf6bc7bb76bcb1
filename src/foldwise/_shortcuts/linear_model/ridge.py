"""Ridge regression and classification: work that is independent of `alpha` runs once per fold.

Each solver's arithmetic is reproduced, so results also match on ill-conditioned or float32 data.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs
from sklearn.linear_model import RidgeClassifier

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    Fallback,
    Shortcut,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts.equivalence import EquivalenceCase, check_equivalence
from foldwise._shortcuts.inputs import encode_labels, get_features, get_sample_weight, get_targets
from foldwise._shortcuts.linear_model import sag
from foldwise._shortcuts.outputs import (
    ROUNDING_REASON,
    compute_linear_scores,
    get_param_values,
    has_rounding_sensitive_ties,
    iter_chunks,
    predict_from_scores,
    require_methods,
)
from foldwise._shortcuts.weighting import CenteredData, center_data, get_class_weights
from foldwise._solvers.lsqr import solve_lsqr
from foldwise._utils.keys import freeze_value

_MAX_OVERHEAD_BOUND_CELLS = 250_000

#: Maps alphas to coefficients of shape (alphas, targets, features), with NaN on failure.
RidgeSolver = Callable[[np.ndarray], np.ndarray]


class RidgeShortcut(Shortcut):
    """One Gram matrix, SVD or bidiagonalization for all `alpha`."""

    name = "ridge penalties"
    supported_params = frozenset(
        {"alpha", "class_weight", "copy_X", "fit_intercept"}
        | {"max_iter", "random_state", "solver", "tol"}
    )
    supports_threads = may_block = True
    solvers: tuple[str, ...] = ("auto", "cholesky", "svd", "lsqr")

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        params = model.params
        if params["solver"] not in self.solvers:
            raise UnsupportedError(f"solver={params['solver']!r} is not supported")
        if not isinstance(params["alpha"], Real):
            raise UnsupportedError("alpha is an array, not a scalar")
        require_methods(context, "predict", *["decision_function"] * ("class_weight" in params))
        shared_params = ("solver", "fit_intercept", "class_weight", "tol", "max_iter")
        return model.kind, *(freeze_value(params.get(name)) for name in shared_params)

    def is_overhead_bound(self, models: Sequence[CandidateModel], context: ShortcutContext) -> bool:
        return context.n_train * context.n_features <= _MAX_OVERHEAD_BOUND_CELLS

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions | Fallback]:
        params = models[0].params
        X, query = get_features(fold)
        classes = encode_labels(fold)[0] if "class_weight" in params else None
        problem = _prepare_data(X, fold, params)
        solve_alphas = self.make_solver(problem, params, fold)
        alphas = get_param_values(models, "alpha", X.dtype)
        cells_per_model = (len(query) + sum(X.shape)) * problem.Y.shape[1]
        for chunk_index, indices in enumerate(iter_chunks(range(len(models)), cells_per_model)):
            fold.check_cancelled()
            coefs = solve_alphas(alphas[indices])
            with np.errstate(invalid="ignore"):
                intercepts = problem.Y_mean - problem.X_mean @ coefs.mT
                scores = compute_linear_scores(query, coefs, intercepts, fold)
            failed = ~np.isfinite(coefs).all(axis=(1, 2))
            if params["solver"] in RidgeSagShortcut.solvers:
                failed |= has_rounding_sensitive_ties(
                    scores, query, coefs[:, 0] != 0, fold, context
                )
            if failed.any():
                yield Fallback(np.compress(failed, indices).tolist(), ROUNDING_REASON)
            if solved := np.compress(~failed, indices).tolist():
                yield predict_from_scores(
                    solved, scores[~failed], classes, context, int(chunk_index == 0)
                )

    def make_solver(
        self, problem: CenteredData, params: Mapping[str, Any], fold: Fold
    ) -> RidgeSolver:
        """Precompute the shared work, and return a function from alphas to coefficients."""
        X, Y = problem.X, problem.Y
        if params["solver"] == "svd":
            U, s, Vt = np.linalg.svd(X, full_matrices=False)
            return partial(_solve_svd, U.T @ Y, s, Vt)
        if params["solver"] == "lsqr":
            _require_float64(X)
            return partial(
                _solve_lsqr_targets, X, Y, params["tol"], params["max_iter"] or 2 * X.shape[1]
            )
        if X.shape[1] > X.shape[0]:
            kernel = X @ X.T
            return lambda alphas: (X.T @ _solve_cholesky(kernel, Y, alphas).mT).mT
        return partial(_solve_cholesky, X.T @ X, X.T @ Y)


class RidgeSagShortcut(RidgeShortcut):
    """Compiled SAG and SAGA, with scikit-learn's sequence of samples."""

    name = "compiled ridge sag"
    solvers = ("sag", "saga")

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        key = super().get_group_key(model, context)
        sag.require_ridge_supported(model.params, context)
        return key, model.params["random_state"]

    def warm_up(self) -> None:
        options = {"max_iter": 5, "random_state": 0}
        check_equivalence(
            self,
            (EquivalenceCase(RidgeClassifier(solver=name, **options)) for name in self.solvers),
        )

    def count_fits(self, models: Sequence[CandidateModel], context: ShortcutContext) -> int:
        return len(models)

    def make_solver(
        self, problem: CenteredData, params: Mapping[str, Any], fold: Fold
    ) -> RidgeSolver:
        _require_float64(problem.X)
        X, columns = np.ascontiguousarray(problem.X), np.ascontiguousarray(problem.Y.T)

        def solve_alphas(alphas: np.ndarray) -> np.ndarray:
            return np.stack([sag.solve_ridge(X, y, alphas, params, fold) for y in columns], axis=1)

        return solve_alphas


def _prepare_data(X: np.ndarray, fold: Fold, params: Mapping[str, Any]) -> CenteredData:
    weight = get_sample_weight(fold)
    if weight is not None:
        weight = weight.astype(X.dtype, copy=False)
    if "class_weight" not in params:
        return center_data(
            X, get_targets(fold).astype(X.dtype)[:, None], weight, params["fit_intercept"]
        )
    classes, codes = encode_labels(fold)
    if params["class_weight"]:
        row_weights = get_class_weights(fold, params["class_weight"])[codes]
        weight = (row_weights if weight is None else weight * row_weights).astype(X.dtype)
    positive_classes = np.arange(len(classes) == 2, len(classes))
    Y = np.where(codes[:, None] == positive_classes, 1, -1).astype(X.dtype)
    return center_data(X, Y, weight, params["fit_intercept"])


def _require_float64(X: np.ndarray) -> None:
    if X.dtype != np.float64:
        raise UnsupportedError("X is float32, whose rounding errors an iterative solver amplifies")


def _solve_cholesky(gram: np.ndarray, rhs: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    size = len(gram)
    if size == 1:
        with np.errstate(all="ignore"):
            return rhs.T / (gram + alphas[:, None, None])
    posv = get_lapack_funcs("posv", (gram,))
    solutions = np.empty((len(alphas), rhs.shape[1], size), gram.dtype)
    system = np.empty_like(gram, order="C")
    for solution, alpha in zip(solutions, alphas, strict=True):
        system[...] = gram
        system.reshape(-1)[:: size + 1] += alpha
        _, solved, info = posv(system.T, rhs, overwrite_a=True)
        solution[...] = np.nan if info else solved.T
    return solutions


def _solve_svd(UTy: np.ndarray, s: np.ndarray, Vt: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        factors = np.where(s > 1e-15, s / (s**2 + alphas[:, None]), 0)
    return (Vt.T @ (factors[:, :, None] * UTy)).mT


def _solve_lsqr_targets(
    X: np.ndarray, Y: np.ndarray, tol: float, max_iter: int, alphas: np.ndarray
) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.stack([solve_lsqr(X, y, alphas, tol, max_iter) for y in Y.T], axis=1)


SHORTCUTS = (RidgeShortcut(), RidgeSagShortcut())
