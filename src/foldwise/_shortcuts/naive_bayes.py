"""Naive Bayes: the counts are computed once per fold and reused for every smoothing value."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import logsumexp
from sklearn.preprocessing import binarize

from foldwise._engine.fold import Fold, copy_data
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    Fallback,
    Shortcut,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts.inputs import encode_labels, get_features, get_sample_weight
from foldwise._shortcuts.outputs import iter_chunks, require_methods, require_multiple_models
from foldwise._utils.keys import freeze_params

#: Maps a smoothing value to the joint log likelihoods of the query, as (rows, classes).
LogLikelihoodFunction = Callable[[Any], np.ndarray]


class NaiveBayesShortcut(Shortcut):
    """Repeats the estimator's arithmetic on the counts, so that ties are broken identically."""

    name = "naive Bayes smoothing"
    supported_params = frozenset(
        {"alpha", "binarize", "class_prior", "fit_prior", "force_alpha", "norm"}
        | {"priors", "var_smoothing"}
    )

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        require_methods(context, "predict", "predict_proba")
        value = _get_smoothing(model)
        if not isinstance(value, Real):
            raise UnsupportedError("alpha is an array, not a scalar")
        if not model.params.get("force_alpha", True) and value < 1e-10:
            raise UnsupportedError(
                "alpha < 1e-10 is clipped with a warning under force_alpha=False"
            )
        return model.kind, freeze_params(model.params, "alpha", "var_smoothing")

    def accept_candidates(self, models: Sequence[CandidateModel], context: ShortcutContext) -> None:
        require_multiple_models(models, context)

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions | Fallback]:
        first = models[0]
        is_gaussian = first.kind == "sklearn.GaussianNB"
        X, query = get_features(fold, "numeric", sparse=not is_gaussian)
        classes, codes = encode_labels(fold)
        overrides = {"var_smoothing": 0.0} if is_gaussian else {}
        fitted = type(first.estimator)(**{**first.params, **overrides}).fit(
            X, codes, get_sample_weight(fold)
        )
        compute_jll = (
            _make_gaussian_jll(fitted, X, query)
            if is_gaussian
            else _DISCRETE_JLL_FACTORIES[first.kind](fitted, query)
        )
        for indices in iter_chunks(range(len(models)), query.shape[0] * len(classes)):
            jll = np.stack([compute_jll(_get_smoothing(models[index])) for index in indices])
            outputs = {"predict": jll.argmax(axis=2)} if "predict" in context.methods else {}
            if "predict_proba" in context.methods:
                outputs["predict_proba"] = np.exp(jll - logsumexp(jll, axis=2, keepdims=True))
            yield BatchPredictions(indices, outputs, classes, n_fits=int(indices[0] == 0))


def _get_smoothing(model: CandidateModel) -> Any:
    return model.params.get("alpha", model.params.get("var_smoothing"))


def _make_gaussian_jll(fitted: Any, X: np.ndarray, query: np.ndarray) -> LogLikelihoodFunction:
    max_variance, log_priors = X.var(axis=0).max(), np.log(fitted.class_prior_)

    def compute_jll(smoothing: float) -> np.ndarray:
        variances = fitted.var_.copy()
        variances += smoothing * max_variance
        log_norms = -0.5 * np.log(2.0 * np.pi * variances).sum(axis=1)
        distances = [
            ((query - mean) ** 2 / variance).sum(axis=1)
            for mean, variance in zip(fitted.theta_, variances, strict=True)
        ]
        return log_priors + (log_norms - 0.5 * np.array(distances).T)

    return compute_jll


def _make_multinomial_jll(fitted: Any, query: Any) -> LogLikelihoodFunction:
    counts = fitted.feature_count_
    if not sparse.issparse(query):

        def compute_jll(alpha: float) -> np.ndarray:
            smoothed = counts + alpha
            log_proba = np.log(smoothed) - np.log(smoothed.sum(axis=1, keepdims=True))
            return query @ log_proba.T + fitted.class_log_prior_

        return compute_jll

    # Most counts are zero, and those of one class have the same logarithm.
    features, classes = np.nonzero(counts.T)
    nonzero_counts, flat_indices = counts[classes, features], features * len(counts) + classes
    smoothed, log_proba = np.empty_like(counts), np.empty(counts.shape[::-1])

    def compute_sparse_jll(alpha: float) -> np.ndarray:
        log_totals = np.log(np.add(counts, alpha, out=smoothed).sum(axis=1))
        log_proba[...] = np.log(np.float64(alpha)) - log_totals
        log_proba.reshape(-1)[flat_indices] = np.log(nonzero_counts + alpha) - log_totals[classes]
        return query @ log_proba + fitted.class_log_prior_

    return compute_sparse_jll


def _make_complement_jll(fitted: Any, query: Any) -> LogLikelihoodFunction:
    def compute_jll(alpha: float) -> np.ndarray:
        counts = fitted.feature_all_ + alpha - fitted.feature_count_
        log_proba = np.log(counts / counts.sum(axis=1, keepdims=True))
        return (
            query
            @ (log_proba / log_proba.sum(axis=1, keepdims=True) if fitted.norm else -log_proba).T
        )

    return compute_jll


def _make_bernoulli_jll(fitted: Any, query: Any) -> LogLikelihoodFunction:
    if fitted.binarize is not None:
        query = binarize(copy_data(query), threshold=fitted.binarize, copy=False)

    def compute_jll(alpha: float) -> np.ndarray:
        log_totals = np.log(fitted.class_count_ + alpha * 2)[:, None]
        log_proba = np.log(fitted.feature_count_ + alpha) - log_totals
        log_neg_proba = np.log(1 - np.exp(log_proba))
        return query @ (log_proba - log_neg_proba).T + (
            fitted.class_log_prior_ + log_neg_proba.sum(axis=1)
        )

    return compute_jll


_DISCRETE_JLL_FACTORIES = {
    "sklearn.MultinomialNB": _make_multinomial_jll,
    "sklearn.ComplementNB": _make_complement_jll,
    "sklearn.BernoulliNB": _make_bernoulli_jll,
}

SHORTCUTS = (NaiveBayesShortcut(),)
