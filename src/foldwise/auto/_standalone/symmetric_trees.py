"""Grows symmetric trees, which apply one split to all nodes of a level."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from foldwise.auto._standalone.binning import ColumnVariant

#: The limit of a leaf's Newton step, which a tiny hessian would make diverge.
MAX_STEP = 4.0


class SplitSearch(NamedTuple):
    """The inputs of one tree's split search. A row is sampled if its draw is below its rate."""

    derivatives: np.ndarray  # (2, n_directions, n_train): negative gradients, and hessians
    rates: np.ndarray
    draws: np.ndarray
    scales: np.ndarray  # from gradients and hessians to integers, and the scaled L2 penalty
    columns: np.ndarray
    shift: int  # The bin of a code is `(code + phase) >> shift`.
    phase: int


class TreeGrower:
    """Adds trees to a binned table. `codes` has a row for each variant of each column.

    Each tree sees few bins, with borders at a random offset. That is faster than many bins, and
    the sum of the trees is smoother.
    """

    def __init__(
        self,
        columns: list[list[ColumnVariant]],
        n_directions: int,
        params: dict[str, Any],
        rng: np.random.Generator,
    ) -> None:
        self.codes = np.array([variant.codes for column in columns for variant in column])
        self.n_directions, self.params = n_directions, params
        self.shift = 8 - int(np.log2(params["bins"]))
        self.n_bins = (256 >> self.shift) + 1
        # A tree that samples only one or two columns cannot learn interactions.
        n_columns = max(4, round(params["column_fraction"] * len(columns)))
        self.n_columns = min(n_columns, len(columns), params["max_columns"])
        self._draws = rng.random(2 * self.codes.shape[1], np.float32)
        self._recent_splits: list[np.ndarray] = []
        self._choices = self._iter_choices(np.array([*map(len, columns)]), rng)

    def add_tree(
        self, derivatives: np.ndarray, projected: np.ndarray, rate: float, margins: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Update `margins`, and return each level's (variant, least code) and the leaf values.

        The splits are chosen for `projected`, the derivatives along `n_directions` directions.
        """
        splits = np.empty((self.params["depth"], 2), np.int32)
        values = np.empty((len(margins), 2 ** len(splits)), np.float32)
        leaves = self.find_splits(self._prepare_search(projected), splits)
        self.add_leaf_values(leaves, derivatives, rate, values, margins)
        self._recent_splits.append(splits)
        return splits, values

    def find_splits(self, search: SplitSearch, splits: np.ndarray) -> np.ndarray:
        """Fill `splits`, and return the leaf of each row."""
        samples = np.flatnonzero(search.draws < search.rates)
        weighted = search.derivatives[..., samples] * (1 / search.rates[samples])
        integers = np.trunc(weighted * search.scales[:2, None, None]).reshape(
            2 * self.n_directions, -1
        )
        bins = (self.codes[search.columns][:, samples].astype(int) + search.phase) >> search.shift
        leaves = np.zeros(self.codes.shape[1], int)
        for level in range(len(splits)):
            cells, n_cells = bins + self.n_bins * leaves[samples], self.n_bins << level
            sums = np.array([[np.bincount(c, row, n_cells) for c in cells] for row in integers])
            sums = sums.reshape(2, self.n_directions, len(cells), -1, self.n_bins).cumsum(axis=-1)
            left = sums.astype(np.float32).swapaxes(2, 3).reshape(2, -1, len(cells), self.n_bins)
            right, penalty = left[..., -1:] - left, search.scales[2]
            gains = sum(left[0] ** 2 / (left[1] + penalty) + right[0] ** 2 / (right[1] + penalty))
            index, last_bin = divmod(int(np.argmax(gains)), self.n_bins)
            splits[level] = search.columns[index], ((last_bin + 1) << search.shift) - search.phase
            leaves += (self.codes[splits[level, 0]] >= splits[level, 1]) << level
        return leaves

    def add_leaf_values(
        self,
        leaves: np.ndarray,
        derivatives: np.ndarray,
        rate: float,
        values: np.ndarray,
        margins: np.ndarray,
    ) -> None:
        """Fill `values` with Newton steps from all training rows, and add them to `margins`."""
        train_leaves, n_leaves = leaves[: derivatives.shape[2]], values.shape[1]
        gradients, hessians = (
            np.array([np.bincount(train_leaves, row, n_leaves) for row in part])
            for part in derivatives
        )
        steps = np.clip(gradients / (hessians + self.params["l2"]), -MAX_STEP, MAX_STEP)
        values[:] = rate * steps
        margins += values[:, leaves]

    def _prepare_search(self, derivatives: np.ndarray) -> SplitSearch:
        """Sample rows with large gradients more often, and scale the sums to fit 30 bits."""
        columns, phase, start = next(self._choices)
        rates = np.abs(derivatives[0, 0])
        for gradients in derivatives[0, 1:]:
            rates += np.abs(gradients)
        totals = float(rates.sum()) + 1e-12, float(derivatives[1].sum()) + self.params["l2"]
        min_rate = self.params["row_fraction"] / 2
        rates *= min_rate * len(rates) / totals[0]
        rates += min_rate
        np.minimum(rates, 1, out=rates)
        gradient_scale, hessian_scale = (min_rate * 2**30 / total for total in totals)
        scales = np.array([gradient_scale, hessian_scale, hessian_scale * self.params["l2"]], "f4")
        draws = self._draws[start : start + len(rates)]
        return SplitSearch(derivatives, rates, draws, scales, columns, self.shift, phase)

    def _iter_choices(
        self, variant_counts: np.ndarray, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, int, int]]:
        """Yield each tree's variants, phase and offset into the draws.

        Columns are sampled by their recent use, so a small sample of a wide table suffices.
        """
        first_variants, size = np.cumsum(variant_counts) - variant_counts, 16
        use_counts = np.zeros(len(variant_counts))
        while True:
            weights = 1 + 4 * use_counts / (use_counts.mean() or 1)
            keys = rng.standard_exponential((size, len(weights))) / weights
            columns = keys.argsort()[:, : self.n_columns]
            variants = first_variants[columns] + rng.integers(variant_counts[columns])
            phases = rng.integers(1 << self.shift, size=size).tolist()
            starts = rng.integers(self.codes.shape[1], size=size).tolist()
            yield from zip(variants.astype(np.uint32), phases, starts, strict=True)
            used = np.array(self._recent_splits[-size:])[..., 0].ravel()
            counts = np.add.reduceat(np.bincount(used, minlength=len(self.codes)), first_variants)
            use_counts = 0.8 * use_counts + counts
