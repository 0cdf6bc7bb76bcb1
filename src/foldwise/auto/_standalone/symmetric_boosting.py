"""Gradient boosting with symmetric trees, after CatBoost (Prokhorenkova et al., 2018)."""

from typing import Any

import numpy as np

from foldwise.auto._standalone.binning import ColumnVariant, bin_categories, bin_numbers
from foldwise.auto._standalone.early_stopping import (
    EarlyStoppingEstimator,
    LossMonitor,
    SampleBatch,
)
from foldwise.auto._standalone.features import convert_to_float32
from foldwise.auto._standalone.objectives import LogLoss, RegressionLoss
from foldwise.auto._standalone.symmetric_trees import TreeGrower


class SymmetricBoostingEstimator(EarlyStoppingEstimator):
    """A booster whose `params` override `DEFAULTS`.

    learning_rate : that of the first tree. It grows by as much every 200 trees, up to 0.3, so a
        noisy table gets small steps, and a predictable one still converges.
    bins : the number of thresholds that one tree tries per column, a power of two.
    row_fraction, column_fraction, max_columns : the sample of one tree's split search.
    loss, power : for regression; see `RegressionLoss`. A negative target ignores `power`.
    """

    compiled_trainer = "foldwise.auto._trainers.symmetric:fit_rounds"
    DEFAULTS = (
        ("learning_rate", 0.03),
        ("depth", 6),
        ("l2", 2.0),
        ("bins", 16),
        ("row_fraction", 0.3),
        ("column_fraction", 0.7),
        ("max_columns", 32),
        ("loss", "squared"),
        ("power", 0.0),
    )

    def _fit_rounds(
        self,
        train: SampleBatch,
        valid: SampleBatch | None,
        monitor: LossMonitor,
        grower_class: type[TreeGrower] = TreeGrower,
    ) -> None:
        params: dict[str, Any] = dict(self.DEFAULTS) | (self.params or {})
        rng, n_train = np.random.default_rng(self.random_state), len(train.y)
        objective = self._make_objective(train.y, params, rng)
        columns = self._bin_columns([train.X, valid.X] if valid else [train.X], rng)
        grower = grower_class(columns, objective.n_directions, params, rng)
        self.intercepts_ = objective.compute_intercepts(train.weights)
        margins = np.repeat(self.intercepts_[:, None], grower.codes.shape[1], axis=1)
        trees, initial_rate = [], params["learning_rate"]
        for n_rounds in range(1, self.rounds + 1):
            derivatives = objective.compute_derivatives(margins[:, :n_train])
            if train.weights is not None:
                weights = train.weights.astype(np.float32)
                derivatives = derivatives[0] * weights, derivatives[1] * weights
            rate = max(initial_rate, min(initial_rate * (1 + n_rounds / 200), 0.3))
            trees.append(grower.add_tree(*derivatives, rate, margins))
            if n_rounds % 8 == 0 or n_rounds == self.rounds:
                loss = self._compute_loss(margins[:, n_train:], valid) if valid else None
                if not monitor.should_continue(n_rounds, loss, 3 / rate):
                    break
        splits, values = map(np.array, zip(*trees[: monitor.best_round], strict=True))
        self._store_trees([variant for column in columns for variant in column], splits, values)

    def _make_objective(
        self, y: np.ndarray, params: dict[str, Any], rng: np.random.Generator
    ) -> LogLoss | RegressionLoss:
        if self.is_classifier:
            return LogLoss(y, len(self.classes_), rng)
        self.has_log_link_ = bool(params["power"] and 0 <= self.range_[0] < self.target_mean_)
        if not self.has_log_link_:
            return RegressionLoss(y, params["loss"], 0.0)
        ratios = y * self.target_std_ / self.target_mean_ + 1
        return RegressionLoss(ratios, params["loss"], params["power"])

    def _bin_columns(
        self, parts: list[np.ndarray], rng: np.random.Generator
    ) -> list[list[ColumnVariant]]:
        variants = []
        for index in range(parts[0].shape[1]):
            column = convert_to_float32(np.concatenate([part[:, index] for part in parts]))
            if index < self.n_categories:
                variants.append(bin_categories(index, column, rng))
            else:
                variants.append(bin_numbers(index, column))
        return variants

    def _compute_loss(self, margins: np.ndarray, rows: SampleBatch) -> float:
        output = self._apply_link(margins.astype(float))
        if not self.is_classifier:
            losses = np.abs(output - rows.y) ** (1 if self.absolute else 2)
        elif output.ndim == 1:
            losses = -np.log(np.where(rows.y, output, 1 - output) + 1e-15)
        else:
            losses = -np.log(output[np.arange(len(output)), rows.y] + 1e-15)
        return float(np.mean(losses if rows.weights is None else losses * rows.weights))

    def _apply_link(self, margins: np.ndarray) -> np.ndarray:
        if self.is_classifier:
            return LogLoss.apply_link(margins)
        if self.has_log_link_:
            return np.asarray(np.expm1(margins[0]) * self.target_mean_ / self.target_std_)
        return np.asarray(margins[0])

    def _store_trees(
        self, variants: list[ColumnVariant], splits: np.ndarray, values: np.ndarray
    ) -> None:
        """Store the splits by level and tree, as thresholds on the variants that they use."""
        used_indices, indices = np.unique(splits.T[0], return_inverse=True)
        used = [variants[index] for index in used_indices]
        self.split_variants_ = indices.astype(np.int32)
        self.thresholds_ = np.array([variant.thresholds for variant in used])[indices, splits.T[1]]
        self.sources_ = np.array([variant.source for variant in used])
        self.lookups_ = np.concatenate([variant.lookup for variant in used])
        self.lookup_sizes_ = np.array([len(variant.lookup) for variant in used])
        self.leaf_values_ = np.ascontiguousarray(values.swapaxes(1, 2))

    def _predict_raw(self, X: Any) -> np.ndarray:
        n_trees, n_leaves, n_outputs = self.leaf_values_.shape
        values, offsets = self.leaf_values_.reshape(-1, n_outputs), n_leaves * np.arange(n_trees)
        margins, chunk_size = np.empty((len(X), n_outputs)), 64 + 200_000 // (n_trees * n_outputs)
        for start in range(0, len(X), chunk_size):
            columns = self._compute_variants(X[start : start + chunk_size])
            leaves = np.zeros((n_trees, columns.shape[1]), np.uint16)
            for level in reversed(range(len(self.thresholds_))):
                leaves += leaves
                leaves += columns[self.split_variants_[level]] > self.thresholds_[level, :, None]
            steps = values.take(leaves + offsets[:, None], axis=0)
            steps.sum(axis=0, dtype=float, out=margins[start : start + chunk_size])
        return self._apply_link((margins + self.intercepts_).T)

    def _compute_variants(self, X: np.ndarray) -> np.ndarray:
        """Return a row of values for each stored variant. Those of categories come first."""
        columns = convert_to_float32(X).T[self.sources_]
        starts = (self.lookup_sizes_.cumsum() - self.lookup_sizes_)[:, None]
        n_lookups = np.count_nonzero(self.sources_ < self.n_categories)
        indices = columns[:n_lookups].astype(int) + 1
        indices[indices >= self.lookup_sizes_[:n_lookups, None]] = 0
        columns[:n_lookups] = self.lookups_[starts[:n_lookups] + indices]
        return np.where(np.isnan(columns), self.lookups_[starts], columns)
