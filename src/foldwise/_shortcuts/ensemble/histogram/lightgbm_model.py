"""A LightGBM model from the compiled booster, which predicts without the library."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from foldwise._shortcuts.ensemble.histogram.leafwise_run import compute_probabilities
from foldwise._shortcuts.ensemble.histogram.lightgbm_data import LightGBMData
from foldwise._tree.histogram.leafwise.state import (
    ABSOLUTE_LOSS,
    BINARY_LOSS,
    MULTICLASS_LOSS,
    SQUARED_LOSS,
)
from foldwise._tree.histogram.lightgbm.prediction import add_tree_predictions
from foldwise._tree.histogram.lightgbm.state import Trees
from foldwise._tree.histogram.table import compute_offsets

_BLOCK_ROWS = 2048
_OBJECTIVES = {
    SQUARED_LOSS: "regression",
    ABSOLUTE_LOSS: "regression_l1",
    BINARY_LOSS: "binary sigmoid:1",
    MULTICLASS_LOSS: "multiclass num_class:{}",
}
# The flags of LightGBM's `decision_type`.
_CATEGORICAL, _MISSING_LEFT, _NAN_IS_MISSING = 1, 2, 8


@dataclass(frozen=True, eq=False)
class CompiledBooster:
    """`str` returns the model in LightGBM's text format.

    The features of `trees` are indices into `columns`, which are indices into the input.
    """

    trees: Trees
    columns: np.ndarray
    column_count: int
    output_count: int
    loss: int

    def predict(self, X: Any) -> np.ndarray:
        """Return what `lightgbm.Booster.predict` does, for an array or a CSR matrix."""
        if X.ndim != 2 or X.shape[1] != self.column_count:
            raise ValueError(f"X must have {self.column_count} columns, got shape {X.shape}.")
        margins = np.empty((self.output_count, X.shape[0]))
        for start in range(0, X.shape[0], _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            margins[:, block] = self._predict_margins(X[block][:, self.columns])
        if self.loss in (SQUARED_LOSS, ABSOLUTE_LOSS):
            return margins[0]
        probabilities = compute_probabilities(margins)
        return probabilities[1] if self.loss == BINARY_LOSS else probabilities.T.copy()

    def __str__(self) -> str:
        header = {
            "version": "v4",
            "num_class": self.output_count,
            "num_tree_per_iteration": self.output_count,
            "label_index": 0,
            "max_feature_idx": self.column_count - 1,
            "objective": _OBJECTIVES[self.loss].format(self.output_count),
            "feature_names": [f"Column_{index}" for index in range(self.column_count)],
            "feature_infos": ["none"] * self.column_count,
        }
        trees = [f"Tree={index}\n{text}\n\n" for index, text in enumerate(self._format_trees())]
        header["tree_sizes"] = list(map(len, trees))
        return f"tree\n{_format_fields(header)}\n{''.join(trees)}end of trees\n"

    def _predict_margins(self, X: Any) -> np.ndarray:
        trees, row_count = self.trees, X.shape[0]
        margins = np.zeros((self.output_count, row_count))
        add_tree_predictions(
            trees,
            np.ascontiguousarray((X.toarray() if sparse.issparse(X) else X).T, np.float64),
            np.arange(row_count, dtype=np.uint32),
            np.empty((trees.leaf_counts.max(), 2), np.int64),
            np.zeros(trees.categories.max(initial=0) + 2, np.uint8),
            margins,
        )
        return margins

    def _format_trees(self) -> Iterator[str]:
        leaves = self.trees.leaves
        is_categorical = leaves["category_count"] > 0
        flags = np.where(is_categorical, _CATEGORICAL, _MISSING_LEFT * leaves["missing_left"])
        # Thresholds repeat, and formatting floats takes most of the time.
        values, indices = np.unique(leaves["threshold"], return_inverse=True)
        thresholds = np.array(list(map(str, values.tolist())), object)[indices]
        columns = np.append(self.columns, 0)[leaves["feature"]]  # It is empty without splits.
        category_offsets = compute_offsets(leaves["category_count"])
        offsets = compute_offsets(self.trees.leaf_counts).tolist()
        for start, end in pairwise(offsets):
            splits, row_counts = slice(start + 1, end), leaves["row_count"][start:end].tolist()
            bitsets = [
                _make_bitset(self.trees.categories[slice(*category_offsets[index : index + 2])])
                for index in start + np.flatnonzero(is_categorical[start:end])
            ]
            fields = {"num_leaves": end - start, "num_cat": len(bitsets)}
            if bitsets:
                thresholds[splits][is_categorical[splits]] = range(len(bitsets))
                fields["cat_boundaries"] = compute_offsets(list(map(len, bitsets))).tolist()
                fields["cat_threshold"] = [word for bitset in bitsets for word in bitset]
            fields |= {
                "split_feature": columns[splits].tolist(),
                "threshold": thresholds[splits].tolist(),
                "decision_type": (flags[splits] | _NAN_IS_MISSING).tolist(),
                "leaf_value": leaves["value"][start:end].tolist(),
                "leaf_count": row_counts,
            }
            yield _format_fields(
                fields | _link_nodes(leaves["parent"][splits].tolist(), row_counts)
            )


def make_booster(
    chunks: Sequence[Trees], data: LightGBMData, trained_rounds: int, kept_rounds: int
) -> CompiledBooster:
    """Return the model that LightGBM writes with `num_iteration=kept_rounds`.

    `chunks` are the results of `LightGBMRun.record_rounds`, and may exceed `trained_rounds`.
    """
    initial_margins = data.training.initial_margins
    leaf_counts, leaves, categories = map(np.concatenate, zip(*chunks, strict=True))
    round_sizes = leaf_counts.reshape(-1, len(initial_margins))
    # LightGBM discards each round without a split, except the first.
    is_kept = round_sizes.max(axis=1) > 1
    is_kept[0], is_kept[trained_rounds:] = True, False
    is_kept &= is_kept.cumsum() <= kept_rounds
    leaves = leaves[np.repeat(is_kept, round_sizes.sum(axis=1))]
    leaves["value"][: round_sizes[0].sum()] += np.repeat(initial_margins, round_sizes[0])
    leaf_counts, categories = (
        round_sizes[is_kept].ravel(),
        categories[: leaves["category_count"].sum()],
    )
    columns = _decode_splits(leaves, data)
    trees = Trees(leaf_counts, leaves, categories)
    return CompiledBooster(
        trees, columns, data.column_count, len(initial_margins), data.training.loss
    )


def _decode_splits(leaves: np.ndarray, data: LightGBMData) -> np.ndarray:
    """Replace codes with thresholds, renumber the used features, and return their columns."""
    splits = np.flatnonzero(leaves["threshold"])  # Codes start at 1.
    features, codes = leaves["feature"][splits], leaves["threshold"][splits].astype(np.intp)
    bounds = [feature.upper_bounds for feature in data.features]
    offsets = compute_offsets(list(map(len, bounds)))
    leaves["threshold"][splits] = np.concatenate(bounds)[offsets[features] + codes - 1]
    is_used = np.bincount(features, minlength=len(bounds)) > 0
    leaves["feature"][splits] = (is_used.cumsum() - 1)[features]
    return np.array([feature.column for feature in data.features])[is_used]


def _link_nodes(parents: list[int], row_counts: list[int]) -> dict[str, list[int]]:
    """Return the children and row count of each split. A negative child is a leaf's complement."""
    subtrees, sizes = [~leaf for leaf in range(len(row_counts))], row_counts.copy()
    left, right, internal_counts = ([0] * len(parents) for _ in range(3))
    for split in reversed(range(len(parents))):
        leaf = parents[split]
        left[split], right[split], subtrees[leaf] = subtrees[leaf], subtrees[split + 1], split
        sizes[leaf] = internal_counts[split] = sizes[leaf] + sizes[split + 1]
    return {"left_child": left, "right_child": right, "internal_count": internal_counts}


def _make_bitset(categories: np.ndarray) -> list[int]:
    bits = sum(1 << category for category in categories.tolist())
    return [bits >> shift & 0xFFFFFFFF for shift in range(0, bits.bit_length(), 32)]


def _format_fields(fields: dict[str, Any]) -> str:
    return "".join(
        f"{name}={' '.join(map(str, value)) if isinstance(value, list) else value}\n"
        for name, value in fields.items()
    )
