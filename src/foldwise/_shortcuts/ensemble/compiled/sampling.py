"""The rows, features and seed that scikit-learn draws for each tree of an ensemble."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from sklearn.utils.random import sample_without_replacement

from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.ensemble.compiled.common import get_min_weight
from foldwise._tree.bootstrap import RowBootstrap, draw_first_seeds
from foldwise._tree.state import TreeBatch

_MAX_DRAWS = 2**26


class TreeSampler(ABC):
    """Converts the seeds of an ensemble's trees to a `TreeBatch`."""

    n_columns: int  # available to a tree
    min_weight = math.inf  # lower bound on nonzero weights; infinity for integer weights
    max_total_weight: float  # of the samples of one tree

    @abstractmethod
    def draw_batch(self, seeds: np.ndarray) -> TreeBatch: ...

    @property
    def _all_columns(self) -> np.ndarray:
        return np.arange(self.n_columns, dtype=np.uint32)[None]


class FullSampler(TreeSampler):
    """A single tree, or a forest without bootstrap."""

    def __init__(
        self, shape: tuple[int, int], weights: np.ndarray | None, is_single_tree: bool
    ) -> None:
        self._weights = np.ones(shape[0]) if weights is None else weights.copy()
        self._is_single_tree, self.n_columns, self.max_total_weight = (
            is_single_tree,
            shape[1],
            self._weights.sum(),
        )
        self.min_weight = get_min_weight(self._weights, self.max_total_weight)

    def draw_batch(self, seeds: np.ndarray) -> TreeBatch:
        seeds = seeds if self._is_single_tree else draw_first_seeds(seeds)
        return TreeBatch(self._weights[None], self._all_columns, seeds)


class BootstrapSampler(TreeSampler):
    """A forest with bootstrap. `weights` set the draw probabilities; class balancing follows."""

    def __init__(
        self,
        shape: tuple[int, int],
        weights: np.ndarray | None,
        max_samples: Any,
        balanced_labels: np.ndarray | None,
    ) -> None:
        self.n_columns, self._labels = shape[1], balanced_labels
        self.max_total_weight = n_draws = _resolve_max_samples(shape[0], max_samples, weights)
        self._bootstrap = RowBootstrap(shape[0], n_draws, _normalize_weights(weights))
        if balanced_labels is not None:
            self.min_weight = 1 / (balanced_labels.max() + 1)

    def draw_batch(self, seeds: np.ndarray) -> TreeBatch:
        counts, tree_seeds = self._bootstrap.draw_counts(seeds)
        if self._labels is not None:
            for tree_counts in counts:
                totals = np.bincount(self._labels, tree_counts)
                divisors = np.count_nonzero(totals) * np.maximum(totals, 1)
                tree_counts *= (self.max_total_weight / divisors)[self._labels]
        return TreeBatch(counts, self._all_columns, tree_seeds)


class BaggingSampler(TreeSampler):
    """Bagging: one generator draws a tree's columns, then its rows."""

    def __init__(
        self,
        shape: tuple[int, int],
        weights: np.ndarray | None,
        params: Mapping[str, Any],
        tree_weights: np.ndarray | None,
    ) -> None:
        self._shape, self._params, self._tree_weights = shape, params, tree_weights
        self._proba = _normalize_weights(weights)
        self.max_total_weight = self._n_draws = _resolve_max_samples(
            shape[0], params["max_samples"], weights
        )
        self._bootstrap = RowBootstrap(shape[0], self._n_draws, self._proba)
        max_features = params["max_features"]
        self.n_columns = max(
            1, int(max_features if isinstance(max_features, Integral) else max_features * shape[1])
        )
        if self.n_columns > shape[1] or (self._n_draws > shape[0] and not params["bootstrap"]):
            raise UnsupportedError("max_features or max_samples exceeds the size of X")
        if tree_weights is not None:
            if not tree_weights.all():
                raise UnsupportedError(
                    "class_weight is zero for a class, so a tree may have no samples"
                )
            self.max_total_weight = self._n_draws * tree_weights.max()
            self.min_weight = get_min_weight(tree_weights, self.max_total_weight)

    def draw_batch(self, seeds: np.ndarray) -> TreeBatch:
        uses_all_columns = (
            self.n_columns == self._shape[1] and not self._params["bootstrap_features"]
        )
        if uses_all_columns and self._params["bootstrap"]:
            columns, (counts, tree_seeds) = self._all_columns, self._bootstrap.draw_counts(seeds)
        else:
            (columns, counts), tree_seeds = self._draw_per_tree(seeds), draw_first_seeds(seeds)
        if self._tree_weights is not None:
            counts *= self._tree_weights
        return TreeBatch(counts, columns, draw_first_seeds(tree_seeds))

    def _draw_per_tree(self, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (n_rows, n_columns), replace = self._shape, self._params["bootstrap"]
        columns = np.empty((len(seeds), self.n_columns), np.uint32)
        counts, rng = np.empty((len(seeds), n_rows)), np.random.RandomState()
        for i, seed in enumerate(seeds):
            rng.seed(seed)
            columns[i] = _draw_indices(
                rng, n_columns, self.n_columns, self._params["bootstrap_features"]
            )
            if self._proba is None:
                rows = _draw_indices(rng, n_rows, self._n_draws, replace)
            else:
                rows = rng.choice(n_rows, self._n_draws, replace, self._proba)
            counts[i] = np.bincount(rows, minlength=n_rows)
        return columns, counts


def make_sampler(
    params: Mapping[str, Any],
    tree_params: Mapping[str, Any],
    shape: tuple[int, int],
    weights: np.ndarray | None,
    classes: np.ndarray | None,
    y: np.ndarray,
) -> TreeSampler:
    """Return the sampler for a model. For a classifier, `y` holds indices into `classes`."""
    class_weight = tree_params.get("class_weight")
    if "bootstrap_features" in params:
        class_weights = None if class_weight is None else compute_sample_weight(class_weight, y)
        return BaggingSampler(shape, weights, params, class_weights)
    is_single_tree, bootstrap = "bootstrap" not in params, params.get("bootstrap", False)
    balance_subsample = bootstrap and class_weight == "balanced_subsample"
    if classes is not None and class_weight is not None and not balance_subsample:
        if isinstance(class_weight, str):  # Only forests balance by sample weight.
            balance_weights = None if is_single_tree else weights
            class_weights = compute_class_weight(
                "balanced", classes=np.arange(len(classes)), y=y, sample_weight=balance_weights
            )[y]
        else:
            class_weights = compute_sample_weight(class_weight, classes[y])
        weights = class_weights if weights is None else weights * class_weights
    if bootstrap:
        return BootstrapSampler(
            shape, weights, params["max_samples"], y if balance_subsample else None
        )
    return FullSampler(shape, weights, is_single_tree)


def _normalize_weights(weights: np.ndarray | None) -> np.ndarray | None:
    if weights is None:
        return None
    if not 0 < weights.sum() < math.inf or weights.min() < 0:
        raise UnsupportedError("the sample weights are negative, infinite or all zero")
    return weights / weights.sum()


def _resolve_max_samples(n_rows: int, max_samples: Any, weights: np.ndarray | None) -> int:
    if max_samples is not None and not isinstance(max_samples, Integral):
        max_samples = max(1, int(max_samples * (n_rows if weights is None else weights.sum())))
    if (max_samples or n_rows) > _MAX_DRAWS:
        raise UnsupportedError(f"max_samples exceeds the limit of {_MAX_DRAWS:,} rows per tree")
    return int(max_samples or n_rows)


def _draw_indices(
    rng: np.random.RandomState, n_population: int, size: int, replace: bool
) -> np.ndarray:
    if replace:
        return rng.randint(0, n_population, size)
    return sample_without_replacement(n_population, size, random_state=rng)
