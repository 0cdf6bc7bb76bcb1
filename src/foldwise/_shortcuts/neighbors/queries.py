"""Nearest neighbors: one query at the largest `k` serves every smaller `k` and both weightings.

Each model uses the cheapest source whose result is unambiguous: one query of the full dataset,
one query of the fold, or the estimator itself.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from sklearn import config_context
from sklearn.neighbors import NearestNeighbors

from foldwise._engine.cache import CACHE_BYTES
from foldwise._engine.fold import Fold
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    Fallback,
    Shortcut,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts.inputs import encode_labels, get_features, get_targets
from foldwise._shortcuts.neighbors.votes import SortedNeighbors, aggregate_neighbors
from foldwise._shortcuts.outputs import (
    get_param_values,
    group_indices,
    iter_chunks,
    require_methods,
)
from foldwise._solvers.problem import EPS
from foldwise._utils.keys import freeze_params

_SEARCH_PARAMS = ("algorithm", "leaf_size", "metric", "p")
_MANHATTAN = ("manhattan", "cityblock", "l1")
_MINKOWSKI_METRICS = (*_MANHATTAN, "euclidean", "minkowski", "chebyshev")
_MAX_TREE_FEATURES = 15  # up to which algorithm="auto" builds a tree
_SMALL_N_SAMPLES = 500  # up to which a query costs less than input validation

MethodOutputs = dict[str, np.ndarray]


class NeighborsShortcut(Shortcut):
    """Supports every named metric, on dense or sparse data."""

    name = "shared neighbours"
    supported_params = frozenset({*_SEARCH_PARAMS, "n_jobs", "n_neighbors", "weights"})
    supports_threads = may_block = True

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        params = model.params
        require_methods(context, "predict", *["predict_proba"] * model.kind.endswith("Classifier"))
        if callable(params["weights"]) or not isinstance(params["metric"], str):
            raise UnsupportedError("weights or metric is a callable")
        if params["metric"] in ("precomputed", "nan_euclidean"):
            raise UnsupportedError(f"metric={params['metric']!r} is not supported")
        if params["n_neighbors"] is None or params["n_jobs"] == 0 or context.weighted:
            raise UnsupportedError(
                "the estimator rejects n_neighbors=None, n_jobs=0 and sample_weight"
            )
        return model.kind, freeze_params({name: params[name] for name in _SEARCH_PARAMS})

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions | Fallback]:
        n_train = get_features(fold, "numeric", sparse=True)[0].shape[0]
        # From k >= n_train // 2, algorithm="auto" uses brute force, which rounds differently.
        ranges = group_indices(
            models,
            lambda params: (
                (params["n_neighbors"] >= n_train // 2) + (params["n_neighbors"] > n_train)
            ),
        )
        if invalid := ranges.pop(2, None):
            yield Fallback(invalid, "n_neighbors exceeds the number of training samples")
        for indices in ranges.values():
            yield from _NeighborsPredictor(models, fold, context).predict_models(indices)


class _NeighborsPredictor:
    """Predicts for one group of models on one fold."""

    def __init__(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> None:
        self.models, self.fold, self.context = models, fold, context
        self.X, query = get_features(fold, "numeric", sparse=True)
        if sparse.issparse(query) or sparse.issparse(self.X):
            self.query = query.copy()  # A query may sort it.
        else:  # Every fit and query would convert to C order.
            self.X, self.query = fold.get_cached(
                "row-major features", lambda: tuple(map(np.ascontiguousarray, (self.X, query)))
            )
        self.ks = get_param_values(models, "n_neighbors", np.intp)
        self.is_weighted = np.array([model.params["weights"] == "distance" for model in models])
        self.params = {name: models[0].params[name] for name in _SEARCH_PARAMS}
        self.classes: np.ndarray | None = None
        if models[0].kind.endswith("Classifier"):
            self.classes, self.y = encode_labels(fold)
        else:
            self.y, has_float32_weights = (
                get_targets(fold),
                self.X.dtype == np.float32 and self.is_weighted.any(),
            )
            if has_float32_weights or np.asarray(fold.y).dtype == np.float32:
                raise UnsupportedError("X or y is float32, whose means round differently")

    def predict_models(self, indices: list[int]) -> Iterator[BatchPredictions]:
        if (neighbors := self._select_from_full_query(self.ks[indices].max())) is not None:
            deferred: list[int] = []
            for chunk, outputs, uncertain in self._iter_chunk_outputs(indices, neighbors):
                yield from self._yield_or_defer(np.any(uncertain, axis=1), chunk, outputs, deferred)
            indices = deferred
        if indices:
            yield from self._predict_from_fold(indices)

    def _yield_or_defer(
        self, is_deferred: np.ndarray, chunk: list[int], outputs: MethodOutputs, deferred: list[int]
    ) -> Iterator[BatchPredictions]:
        deferred += np.compress(is_deferred, chunk).tolist()
        if completed := np.compress(~is_deferred, chunk).tolist():
            selected = {method: values[~is_deferred] for method, values in outputs.items()}
            yield BatchPredictions(completed, selected, self.classes)

    def _iter_chunk_outputs(
        self, indices: list[int], neighbors: SortedNeighbors
    ) -> Iterator[tuple[list[int], MethodOutputs, np.ndarray]]:
        n_classes = 0 if self.classes is None else len(self.classes)
        for chunk in iter_chunks(indices, len(neighbors.rows) * max(1, n_classes)):
            ks, is_weighted = self.ks[chunk], self.is_weighted[chunk]
            yield (
                chunk,
                *aggregate_neighbors(
                    neighbors, self.y, n_classes, ks, is_weighted, self.context.methods
                ),
            )

    def _predict_from_fold(self, indices: list[int]) -> Iterator[BatchPredictions]:
        self.fold.check_cancelled()
        max_k, deferred = self.ks[indices].max(), list[int]()
        with config_context(assume_finite=True, skip_parameter_validation=True):
            estimator = type(self.models[0].estimator)(max_k, **self.params).fit(self.X, self.y)
            neighbors = SortedNeighbors(*estimator.kneighbors(self.query))
        for chunk, outputs, uncertain in self._iter_chunk_outputs(indices, neighbors):
            is_uncertain = uncertain.any(axis=1)
            is_rowwise = bool(is_uncertain.any()) and self._has_rowwise_distances()
            # If all query rows must be repeated, one query per `k` suffices.
            is_deferred = is_uncertain & (self.ks[chunk] < max_k) & (not is_rowwise)
            for i in np.flatnonzero(is_uncertain & ~is_deferred):
                estimator.n_neighbors = int(self.ks[chunk[i]])
                estimator.weights = self.models[chunk[i]].params["weights"]
                rows = np.flatnonzero(uncertain[i]) if is_rowwise else slice(None)
                for method, values in outputs.items():
                    values[i, rows] = getattr(estimator, method)(self.query[rows])
            yield from self._yield_or_defer(is_deferred, chunk, outputs, deferred)
        for k in np.unique(self.ks[deferred]):
            yield from self._predict_from_fold([index for index in deferred if self.ks[index] == k])

    def _has_rowwise_distances(self) -> bool:
        """Return whether a row's distances are independent of the other rows in the query.

        Distances from a matrix product are not, unless it sums small integers.
        """
        params, X = self.params, self.X
        if params["metric"] not in _MINKOWSKI_METRICS or sparse.issparse(X):
            return False
        if params["metric"] != "euclidean" and (params["metric"], params["p"]) != ("minkowski", 2):
            return True
        auto_uses_tree = X.shape[1] <= _MAX_TREE_FEATURES and self.ks.max() < len(X) // 2
        if params["algorithm"].endswith("tree") or (
            params["algorithm"] == "auto" and auto_uses_tree
        ):
            return True
        return self.fold.get_cached(
            "small integers", lambda: _has_small_integers(self.query) and _has_small_integers(X)
        )

    def _select_from_full_query(self, k: int) -> SortedNeighbors | None:
        """Select the fold's training rows from each row's neighbors in the full dataset."""
        origin, context = self.fold.origin, self.context
        is_minkowski = self.params["metric"] in _MINKOWSKI_METRICS and (self.params["p"] or 0) >= 1
        if (
            origin is None
            or not is_minkowski
            or sparse.issparse(self.X)
            or self.X.dtype != np.float64
        ):
            return None
        n_samples, n_train = np.shape(origin.X)[0], len(self.X)
        n_passes = context.n_splits * len(origin.queries[0]) / n_samples
        is_faster = n_passes >= 2 or (
            n_passes >= 0.99 and (n_samples <= _SMALL_N_SAMPLES or context.n_splits > 20)
        )
        n_neighbors = min(n_samples, int(1.5 * (k + 1) * n_samples / n_train) + 16)
        if (
            not is_faster
            or 2 * n_train < n_samples
            or 64 * n_neighbors * n_samples > self.fold.cache.capacity
        ):
            return None
        train_index = np.full(n_samples, -1)
        train_index[origin.train] = np.arange(n_train)
        neighbors = self.fold.get_cached_across_folds(
            ("neighbors", freeze_params(self.params), n_neighbors),
            lambda: _query_all_neighbors(origin.X, self.params, n_neighbors),
        )
        if neighbors is None or np.count_nonzero(train_index >= 0) < n_train:
            return None
        query_rows = np.concatenate(origin.queries)
        rows = train_index[neighbors.rows[query_rows]]
        # One extra neighbor detects a tie at the largest `k`.
        mask = (rows >= 0) & (np.cumsum(rows >= 0, axis=1) <= k + 1)
        if np.count_nonzero(mask) < len(query_rows) * (k + 1):
            return None
        distances = neighbors.distances[query_rows][mask].reshape(-1, k + 1)
        return SortedNeighbors(distances, rows[mask].reshape(-1, k + 1), neighbors.error_bound)


def _query_all_neighbors(
    X: Any, params: Mapping[str, Any], n_neighbors: int
) -> SortedNeighbors | None:
    X = np.asarray(X, dtype=np.float64)
    if not np.isfinite(X).all():
        return None
    is_manhattan = params["metric"] in _MANHATTAN or (params["metric"], params["p"]) == (
        "minkowski",
        1,
    )
    if is_manhattan and X.shape[1] > _MAX_TREE_FEATURES and 32 * len(X) ** 2 <= CACHE_BYTES:
        # SciPy computes each pair only once, and is faster.
        pairwise = squareform(pdist(X, "cityblock"))
        rows = np.argpartition(pairwise, n_neighbors - 1, axis=1)[:, :n_neighbors]
        rows = np.take_along_axis(rows, np.take_along_axis(pairwise, rows, 1).argsort(axis=1), 1)
        distances = np.take_along_axis(pairwise, rows, 1)
    else:
        distances, rows = NearestNeighbors(n_neighbors=n_neighbors, **params).fit(X).kneighbors(X)
    error_bound = 8 * (X.shape[1] + 2) * EPS * np.vecdot(X, X).max()
    return SortedNeighbors(distances, rows, max(error_bound, EPS))


def _has_small_integers(X: np.ndarray) -> bool:
    return bool(np.abs(X).max() < 2**16 and (np.rint(X) == X).all())


SHORTCUTS = (NeighborsShortcut(),)
