"""Predicts the magnitude of a regressor's error from its prediction and the encoded features."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

_OFFSETS, _EXPONENTS = (0.03, 0.3), (0.0, 0.25, 0.5, 0.75, 1.0)  # offsets in mean predictions
_TREE_PAIR_COUNT, _MAX_DEPTH, _MIN_LEAF_ROWS, _MAX_SPLIT_FEATURES = 12, 10, 10, 8
_MIN_FOREST_ROWS = 60
_CLIP_QUANTILE = 0.99
_SHRINKAGES = (0.05, 0.25, 0.5, 0.75, 1.0)  # toward the mean, so that no scale is zero
_CHUNK_ROWS = 20_000


@dataclass(frozen=True)
class ErrorScale:
    """The scale is `(abs(prediction) + offset) ** exponent`, times the output of a forest.

    The power law extrapolates to larger predictions, which trees cannot.

    columns : the columns of the encoded matrix that follow the prediction in the forest's input.
    roots : the index of each tree's root in the node arrays. A leaf is its own child.
    children : of shape (n_nodes, 2).
    """

    offset: float
    exponent: float
    columns: np.ndarray
    roots: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    values: np.ndarray

    def predict_scales(self, predictions: np.ndarray, matrix: Any) -> np.ndarray:
        """`matrix` is read only if there are `columns`."""
        inputs = _make_inputs(predictions, matrix, self.columns)
        chunks = np.split(inputs, range(_CHUNK_ROWS, len(inputs), _CHUNK_ROWS))
        factors = np.concatenate([*map(self._traverse_forest, chunks)])
        return np.asarray(factors * (np.abs(predictions) + self.offset) ** self.exponent)

    def _traverse_forest(self, inputs: np.ndarray) -> np.ndarray:
        nodes = np.tile(self.roots, (len(inputs), 1))
        for _ in range(_MAX_DEPTH):
            is_right = np.take_along_axis(inputs, self.features[nodes], 1) > self.thresholds[nodes]
            nodes = self.children[nodes, is_right.astype(int)]
        return np.asarray(self.values[nodes].mean(axis=1))


def fit_error_scale(
    errors: np.ndarray,
    predictions: np.ndarray,
    matrix: Any,
    columns: np.ndarray,
    units: np.ndarray,
    max_tree_rows: int,
    rng: np.random.Generator,
) -> tuple[ErrorScale, np.ndarray]:
    """Return the model of the absolute `errors`, and each row's cross-fitted scale.

    `units` are integer codes. Each tree trains on half of them, and predicts the other half.
    """
    # Imported lazily: prediction does not need it.
    from sklearn.tree import DecisionTreeRegressor

    offset, exponent = _fit_power_law(errors, np.abs(predictions))
    base = (np.abs(predictions) + offset) ** exponent
    targets = np.minimum(errors / base, np.quantile(errors / base, _CLIP_QUANTILE))
    unit_count = units.max() + 1
    if len(errors) < _MIN_FOREST_ROWS or unit_count < 2 or not targets.any():
        leaf = np.zeros(1, int)
        stump = leaf, leaf, np.zeros(1), np.zeros((1, 2), int), np.ones(1)
        return ErrorScale(offset, exponent, columns[:0], *stump), base
    targets /= targets.mean()
    inputs = _make_inputs(predictions, matrix, columns)
    tree_params = {
        "max_depth": _MAX_DEPTH,
        "min_samples_leaf": _MIN_LEAF_ROWS,
        "max_features": min(-(-inputs.shape[1] // 3), _MAX_SPLIT_FEATURES),
        "random_state": np.random.RandomState(rng.integers(2**31)),
    }
    trees, factors = [], np.zeros(len(errors))
    for _ in range(_TREE_PAIR_COUNT):
        in_first_half = (rng.permutation(unit_count) % 2 == 0)[units]
        for is_train in in_first_half, ~in_first_half:
            train = rng.permutation(np.flatnonzero(is_train))[:max_tree_rows]
            tree = DecisionTreeRegressor(**tree_params)
            tree.fit(inputs[train], targets[train], check_input=False)
            factors[~is_train] += tree.predict(inputs[~is_train], check_input=False)
            trees.append(tree.tree_)
    # If the errors of one group or period do not predict those of another, the forest is noise.
    scales = {s: base * (s + (1 - s) * factors / _TREE_PAIR_COUNT) for s in _SHRINKAGES}
    shrinkage = min(scales, key=lambda s: _compute_laplace_loss(errors, scales[s]))
    *structure, values = _concatenate_trees(trees)
    nodes: list[Any] = [*structure, shrinkage + (1 - shrinkage) * values]
    return ErrorScale(offset, exponent, columns, *nodes), scales[shrinkage]


def _compute_laplace_loss(errors: np.ndarray, scales: np.ndarray) -> float:
    """Return a decreasing function of the Laplace likelihood of `errors` under `scales`."""
    return float(np.mean(errors / scales) * np.exp(np.log(scales).mean()))


def _fit_power_law(errors: np.ndarray, magnitudes: np.ndarray) -> tuple[float, float]:
    """Return the offset and the exponent that maximize the Laplace likelihood of `errors`."""

    def compute_loss(params: tuple[float, float]) -> float:
        return _compute_laplace_loss(errors, (magnitudes + params[0]) ** params[1])

    offsets = [offset * float(magnitudes.mean() or 1.0) for offset in _OFFSETS]
    return min(product(offsets, _EXPONENTS), key=compute_loss)


def _make_inputs(predictions: np.ndarray, matrix: Any, columns: np.ndarray) -> np.ndarray:
    """Return finite float32 values, of which a missing one is the lowest."""
    inputs = predictions[:, None]
    if len(columns):
        values = matrix.iloc[:, columns] if hasattr(matrix, "iloc") else matrix[:, columns]
        inputs = np.hstack([inputs, np.asarray(values, dtype=float)])
    return np.nan_to_num(inputs, nan=-1e30).clip(-1e30, 1e30).astype(np.float32)


def _concatenate_trees(trees: list[Any]) -> tuple[np.ndarray, ...]:
    """Return the node arrays of `ErrorScale`."""
    node_counts = [tree.node_count for tree in trees]
    roots = np.cumsum([0, *node_counts[:-1]])
    features, thresholds, left, right, values = (
        np.concatenate([getattr(tree, name).ravel() for tree in trees])
        for name in ("feature", "threshold", "children_left", "children_right", "value")
    )
    children = np.column_stack([left, right]) + np.repeat(roots, node_counts)[:, None]
    children[left < 0] = np.flatnonzero(left < 0)[:, None]
    return roots, features.clip(0), thresholds, children, values
