"""Lasso and elastic net: scikit-learn's coordinate descent on data preprocessed once per fold."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.linear_model import enet_path

from foldwise._engine.fold import Fold, copy_data
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    Fallback,
    InexactRequiredError,
    Shortcut,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts.inputs import get_features, get_sample_weight, get_targets
from foldwise._shortcuts.outputs import (
    compute_linear_scores,
    iter_chunks,
    predict_from_scores,
    require_methods,
    require_multiple_models,
)
from foldwise._shortcuts.solver_utils import require_seed
from foldwise._shortcuts.weighting import center_data
from foldwise._utils.keys import freeze_params

_MAX_OVERHEAD_BOUND_CELLS = 50_000
_MAX_GRAM_FEATURES = 500
_MAX_CONDITION = 1e4  # of the correlation matrix; keeps Gram rounding negligible


class ElasticNetShortcut(Shortcut):
    """Each model starts from zero coefficients, as in `fit`."""

    name = "coordinate descent"
    supported_params = frozenset(
        {"alpha", "copy_X", "fit_intercept", "l1_ratio", "max_iter", "positive", "random_state"}
        | {"selection", "tol", "warm_start"}
    )
    supports_threads = may_block = True

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        require_methods(context, "predict")
        require_seed(model.params)
        if not model.params["alpha"] or model.params["max_iter"] is None:
            raise UnsupportedError("the estimator warns or fails with alpha=0 or max_iter=None")
        return freeze_params(model.params, "alpha", "max_iter")

    def accept_candidates(self, models: Sequence[CandidateModel], context: ShortcutContext) -> None:
        require_multiple_models(models, context)

    def is_overhead_bound(self, models: Sequence[CandidateModel], context: ShortcutContext) -> bool:
        return context.n_train * context.n_features <= _MAX_OVERHEAD_BOUND_CELLS

    def count_fits(self, models: Sequence[CandidateModel], context: ShortcutContext) -> int:
        return len(models)

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions | Fallback]:
        params = models[0].params
        problem = fold.get_cached(
            ("descent", params["fit_intercept"], self.is_joint),
            lambda: _ElasticNetProblem(fold, params["fit_intercept"], self.is_joint),
        )
        query = get_features(fold)[1]
        sort_key = itemgetter("alpha", "max_iter")
        order = sorted(range(len(models)), key=lambda index: sort_key(models[index].params))
        solutions = self._iter_coefs(problem, [models[index].params for index in order], fold)
        for indices in iter_chunks(order, sum(query.shape)):
            coefs = np.stack([next(solutions) for _ in indices])[:, None]
            if not np.isfinite(coefs).all():
                raise UnsupportedError("the coefficients are not finite")
            scores = compute_linear_scores(
                query, coefs, problem.y_mean - problem.X_mean @ coefs.mT, fold
            )
            yield predict_from_scores(indices, scores, None, context, len(indices))

    def _iter_coefs(
        self, problem: _ElasticNetProblem, param_sets: Sequence[Mapping[str, Any]], fold: Fold
    ) -> Iterator[np.ndarray]:
        """Yield each model's coefficients. Once converged, a higher `max_iter` changes nothing."""
        coef, alpha, converged = np.empty(0), None, False
        for params in param_sets:
            if not (converged and params["alpha"] == alpha):
                coef_init, alpha = coef if self.is_joint and converged else None, params["alpha"]
                fold.check_cancelled()
                coef, converged = problem.solve_model(params, coef_init, fold.seed)
            yield coef


class ElasticNetPathShortcut(ElasticNetShortcut):
    """Solves in ascending `alpha`, warm-starting from the previous solution if it converged."""

    name = "coordinate descent path"
    is_joint = True

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        key = super().get_group_key(model, context)
        if model.params["tol"] > 1e-3:
            raise UnsupportedError("with tol > 1e-3, the solution depends on the starting point")
        if context.exact:
            raise InexactRequiredError(
                "a warm start changes the solution within the solver's tolerance"
            )
        return key, model.params["max_iter"]


class _ElasticNetProblem:
    """Centered data and, if it is faster and well conditioned, its Gram matrix."""

    def __init__(self, fold: Fold, fit_intercept: bool, allow_inexact: bool) -> None:
        X, weight = np.asfortranarray(get_features(fold)[0]), get_sample_weight(fold)
        if weight is not None:
            weight = weight.astype(X.dtype)
            weight = weight * (len(X) / weight.sum())
        X, y, self.X_mean, self.y_mean = center_data(
            X, get_targets(fold).astype(X.dtype)[:, None], weight, fit_intercept
        )
        self.X, self.y = np.require(X, requirements=["F", "W"]), y[:, 0]
        self.precomputed: dict[str, Any] = {"precompute": False}
        if X.dtype == np.float64 and X.shape[1] <= min(_MAX_GRAM_FEATURES, len(X) // 4):
            gram = X.T @ X
            if allow_inexact or _compute_condition(gram) < _MAX_CONDITION:
                self.precomputed = {"precompute": np.ascontiguousarray(gram), "Xy": X.T @ self.y}
        self.nbytes = 2 * X.nbytes

    def solve_model(
        self, params: Mapping[str, Any], coef_init: np.ndarray | None, seed: int
    ) -> tuple[np.ndarray, bool]:
        """Return one model's coefficients, and whether it converged."""
        options = {name: params[name] for name in ("max_iter", "positive", "selection", "tol")}
        if params["selection"] == "random":
            options["random_state"] = (
                seed if params["random_state"] is None else params["random_state"]
            )
        with config_context(skip_parameter_validation=True, assume_finite=True):
            _, coefs, _, n_iters = enet_path(
                self.X,
                self.y,
                l1_ratio=params.get("l1_ratio", 1.0),
                alphas=[params["alpha"]],
                coef_init=copy_data(coef_init),
                return_n_iter=True,
                check_input=False,
                **self.precomputed,
                **options,
            )
        return coefs[:, 0], n_iters[0] < params["max_iter"]


def _compute_condition(gram: np.ndarray) -> float:
    is_nonzero = gram.diagonal() > 0
    scales = np.sqrt(gram.diagonal()[is_nonzero])
    eigenvalues = np.linalg.eigvalsh(
        gram[np.ix_(is_nonzero, is_nonzero)] / np.outer(scales, scales)
    )
    return eigenvalues[-1] / eigenvalues[0] if is_nonzero.any() and eigenvalues[0] > 0 else np.inf


SHORTCUTS = (ElasticNetPathShortcut(), ElasticNetShortcut())
