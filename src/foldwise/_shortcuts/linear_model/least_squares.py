"""`LinearRegression` with scikit-learn's arithmetic, and without its validation for each fit."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from scipy.linalg import lstsq
from scipy.optimize import nnls

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import BatchPredictions, CandidateModel, Shortcut, ShortcutContext
from foldwise._shortcuts.inputs import get_features, get_sample_weight, get_targets
from foldwise._shortcuts.outputs import get_query_slices
from foldwise._shortcuts.weighting import center_data

_MAX_OVERHEAD_BOUND_CELLS = 50_000


class LeastSquaresShortcut(Shortcut):
    name = "least squares"
    supported_params = frozenset({"copy_X", "fit_intercept", "n_jobs", "positive", "tol"})
    supports_threads = may_block = True

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        return model.params["fit_intercept"]

    def is_overhead_bound(self, models: Sequence[CandidateModel], context: ShortcutContext) -> bool:
        return context.n_train * context.n_features <= _MAX_OVERHEAD_BOUND_CELLS

    def count_fits(self, models: Sequence[CandidateModel], context: ShortcutContext) -> int:
        return len(models)

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions]:
        (X, query), weights = get_features(fold), get_sample_weight(fold)
        weights = None if weights is None else weights.astype(X.dtype)
        Y = get_targets(fold).astype(X.dtype)[:, None]
        X, Y, X_mean, Y_mean = center_data(X, Y, weights, models[0].params["fit_intercept"])
        for index, model in enumerate(models):
            fold.check_cancelled()
            if model.params["positive"]:
                coef = nnls(X, Y[:, 0])[0]
            else:
                coef = lstsq(X, Y[:, 0], cond=model.params["tol"], check_finite=False)[0]
            coef = coef.astype(X.dtype) if model.params["fit_intercept"] else coef
            products = np.concatenate([query[rows] @ coef for rows in get_query_slices(fold)])
            predictions = products + (Y_mean[0] - X_mean @ coef)
            yield BatchPredictions([index], {"predict": predictions[None]})


SHORTCUTS = (LeastSquaresShortcut(),)
