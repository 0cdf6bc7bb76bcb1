"""Linear and quadratic discriminant analysis: one decomposition for all shrinkage values."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    Fallback,
    Shortcut,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts.inputs import encode_labels, get_features
from foldwise._shortcuts.outputs import (
    ROUNDING_REASON,
    equalize_duplicate_scores,
    get_param_values,
    has_rounding_sensitive_ties,
    is_rounding_sensitive,
    iter_chunks,
    predict_from_scores,
)
from foldwise._solvers.problem import EPS
from foldwise._utils.keys import freeze_value

_MAX_CONDITION = 1e11  # far below where scikit-learn's solvers lose rank or fail

#: Maps model indices to class scores and a bound on each row's rounding error.
ClassScoreFunction = Callable[[list[int]], tuple[np.ndarray, np.ndarray]]


class ClassStatistics(NamedTuple):
    """A fold's training rows and statistics by class, and its query rows."""

    classes: np.ndarray
    priors: np.ndarray
    means: np.ndarray
    centered: list[np.ndarray]
    query: np.ndarray


class DiscriminantShortcut(Shortcut):
    """Shrinking a covariance toward a multiple of the identity preserves its eigenvectors."""

    name = "discriminant shrinkage"
    supported_params = frozenset(
        {"priors", "reg_param", "shrinkage", "solver", "store_covariance", "tol"}
    )

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        params, is_quadratic = model.params, "reg_param" in model.params
        is_svd = params["solver"] == "svd"
        if is_svd and not (is_quadratic and params["shrinkage"] is None):
            raise UnsupportedError("solver='svd' does not support shrinkage")
        if isinstance(params["shrinkage"], str):
            raise UnsupportedError("shrinkage='auto' cannot share a decomposition")
        if context.weighted:
            raise UnsupportedError("the estimator does not support sample_weight")
        return is_quadratic, is_svd, freeze_value(params["priors"])

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions | Fallback]:
        data = _compute_class_statistics(fold, models[0].params["priors"])
        is_quadratic = "reg_param" in models[0].params
        compute_scores = (_make_qda_scorer if is_quadratic else _make_lda_scorer)(data, models)
        for indices in iter_chunks(range(len(models)), sum(data.query.shape) * len(data.classes)):
            with np.errstate(all="ignore"):
                scores, error = compute_scores(indices)
                scores = equalize_duplicate_scores(scores, data.query, fold, context)
                contrasts = _to_decision_values(scores)
                feature_mask = np.ones((len(indices), data.query.shape[1]))
                is_sensitive = is_rounding_sensitive(contrasts, error, context)
                is_sensitive |= has_rounding_sensitive_ties(
                    contrasts, data.query, feature_mask, fold, context
                )
            if is_sensitive.any():
                yield Fallback(np.compress(is_sensitive, indices).tolist(), ROUNDING_REASON)
            if stable := np.compress(~is_sensitive, indices).tolist():
                scores, n_fits = scores[~is_sensitive], int(indices[0] == 0)
                predictions = predict_from_scores(
                    stable, _to_decision_values(scores), data.classes, context, n_fits
                )
                if is_quadratic and "predict_proba" in context.methods:
                    # Near 0 and 1, softmax rounds differently, which would change the log loss.
                    proba = {"predict_proba": np.exp(log_softmax(scores, axis=2))}
                    predictions = predictions._replace(outputs={**predictions.outputs, **proba})
                yield predictions


def _make_lda_scorer(data: ClassStatistics, models: Sequence[CandidateModel]) -> ClassScoreFunction:
    groups = zip(data.priors, data.centered, strict=True)
    eigenvalues, eigenvectors = np.linalg.eigh(
        sum(p / len(rows) * (rows.T @ rows) for p, rows in groups)
    )
    means = data.means @ eigenvectors
    query = data.query @ eigenvectors
    shrunk = _shrink_variances(eigenvalues, models)

    def compute_scores(indices: list[int]) -> tuple[np.ndarray, np.ndarray]:
        variances = shrunk[indices]
        coefs = means / variances[:, None, :]
        intercepts = np.log(data.priors) - 0.5 * np.vecdot(coefs, means)
        scores = query @ _to_decision_values(coefs.mT) + _to_decision_values(intercepts[:, None, :])
        # Rounding perturbs the covariance by EPS times its norm; its inverse applies twice.
        coef_norm = np.sqrt(np.vecdot(coefs, coefs).max(axis=1, keepdims=True))
        query_norms = np.sqrt(variances**-2 @ (query**2).T)
        error = variances.max(axis=1, keepdims=True) * coef_norm * (query_norms + coef_norm) + 1
        return scores, np.where(np.isfinite(_compute_condition(variances)), 4 * EPS * error, np.inf)

    return compute_scores


def _make_qda_scorer(data: ClassStatistics, models: Sequence[CandidateModel]) -> ClassScoreFunction:
    spectra = [_decompose_covariance(rows, models) for rows in data.centered]
    tols = get_param_values(models, "tol")[:, None]
    # An SVD of the rows loses half as many digits as a decomposition of their covariance.
    exponent = 0.5 if models[0].params["solver"] == "svd" else 1.0

    def compute_scores(indices: list[int]) -> tuple[np.ndarray, np.ndarray]:
        by_class, error = [], np.zeros((len(indices), len(data.query)))
        for (variances, eigenvectors), mean in zip(spectra, data.means, strict=True):
            # scikit-learn fails at a variance of `tol` or less.
            eigenvalues = variances[indices] * (variances[indices] > tols[indices] * 1.001)
            distances = (((data.query - mean) @ eigenvectors) ** 2 @ (1 / eigenvalues)[..., None])[
                ..., 0
            ]
            by_class.append(-0.5 * (distances + np.log(eigenvalues).sum(axis=1, keepdims=True)))
            error += (
                4
                * EPS
                * _compute_condition(eigenvalues) ** exponent
                * (distances + len(eigenvectors))
            )
        return np.stack(by_class, axis=2) + np.log(data.priors), error

    return compute_scores


def _compute_class_statistics(fold: Fold, user_priors: Any) -> ClassStatistics:
    X, query = get_features(fold)
    classes, codes = encode_labels(fold)
    if X.dtype != np.float64:
        raise UnsupportedError("X is float32, whose covariances round differently")
    if len(X) == len(classes):
        raise UnsupportedError("every class has only one sample")
    priors = np.bincount(codes) / len(X) if user_priors is None else np.asarray(user_priors)
    if priors.shape != classes.shape or priors.min() <= 0 or abs(priors.sum() - 1) > 1e-6:
        raise UnsupportedError("priors must have one positive value per class, and sum to 1")
    groups = [X[codes == code] for code in range(len(classes))]
    means = np.array([rows.mean(axis=0) for rows in groups])
    centered = [rows - mean for rows, mean in zip(groups, means, strict=True)]
    return ClassStatistics(classes, priors.astype(np.float64), means, centered, query)


def _shrink_variances(variances: np.ndarray, models: Sequence[CandidateModel]) -> np.ndarray:
    shrinkages = np.array([[model.params["shrinkage"] or 0.0] for model in models])
    return (1 - shrinkages) * variances + shrinkages * variances.mean()


def _compute_condition(variances: np.ndarray) -> np.ndarray:
    largest, smallest = variances.max(axis=1, keepdims=True), variances.min(axis=1, keepdims=True)
    return np.where(smallest * _MAX_CONDITION > largest, largest / smallest, np.inf)


def _to_decision_values(scores: np.ndarray) -> np.ndarray:
    return scores[..., 1:] - scores[..., :1] if scores.shape[2] == 2 else scores


def _decompose_covariance(
    rows: np.ndarray, models: Sequence[CandidateModel]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each model's eigenvalues for the centered `rows` of a class, and the eigenvectors."""
    is_svd = models[0].params["solver"] == "svd"
    if len(rows) < (max(2, rows.shape[1]) if is_svd else 2):
        raise UnsupportedError("a class has too few samples to estimate its covariance")
    if not is_svd:
        variances, eigenvectors = np.linalg.eigh(rows.T @ rows / len(rows))
        return _shrink_variances(variances, models), eigenvectors
    _, singular_values, eigenvectors = np.linalg.svd(rows, full_matrices=False)
    shrinkages = get_param_values(models, "reg_param")[:, None]
    return (1 - shrinkages) * (singular_values**2 / len(rows)) + shrinkages, eigenvectors.T


SHORTCUTS = (DiscriminantShortcut(),)
