"""Meta-learned initial configurations and fit time estimates.

`benchmarks/learn_portfolio.py` writes `evidence.npz`. For each table it stores every candidate's
fit time and the inner products of their out-of-fold errors. These give the squared error of any
weighted average of candidates, so the order for a new table is computed from similar tables.
"""

import json
import zlib
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from itertools import starmap

import numpy as np

from foldwise.auto._candidate_spec import CandidateSpec
from foldwise.auto._encoding import MatrixLayout
from foldwise.auto._pipelines import PipelineBuilder
from foldwise.auto._steps import SPARSE_TEXT

_PORTFOLIO_SIZE = 32
_COST_EXPONENT = 0.6  # Candidates are ranked by gain / seconds**_COST_EXPONENT.
_FIT_OVERHEAD = 0.02  # seconds
_IMPORT_SECONDS = {"catboost": 0.3, "xgboost": 0.1}  # per fit of the first candidate
_SECONDS_PER_CHAR = {"": 2e-7, "tfidf-pairs": 6e-7, "tfidf-chars": 1.6e-6, "tfidf-both": 1.8e-6}
_KERNEL_SECONDS = 2e-9  # per character and row
_SVD_SECONDS_PER_CELL = 4e-7  # of its two factor matrices
_TREE_OVERHEAD = 1.2e-3
_LEAF_SECONDS = 2e-6  # to send a fitted tree from its worker
# per cell
_TREE_SECONDS = {"forest": 2e-8, "extra-trees": 1e-8, "bagging": 2e-8, "boosting": 3e-8}
_REGRET_SCALE = 0.06  # relative excess error at which the regret starts to saturate
_LENGTH_SCALES = np.array([1.3, 2.0, 1.2, 0.8])  # of the similarity kernel, per meta-feature

# The meta-dataset has no text tables, so these are added for tables with text.
_TEXT_CONFIGS = (
    CandidateSpec.from_params("linear-svc", {"C": 0.5}),
    CandidateSpec.from_params("naive-bayes", {"smoothing": 0.02}, ["tfidf-words"]),
    CandidateSpec.from_params("logistic", {"C": 30.0}),
    CandidateSpec.from_params("ridge", {"alpha": 1.0}),
    CandidateSpec.from_params("ridge", {"alpha": 1.0}, ["tfidf-pairs"]),
    CandidateSpec.from_params("ridge", {"alpha": 0.5}, ["tfidf-both"]),
    CandidateSpec.from_params(
        "mlp",
        {"width": 256, "depth": 1, "members": 1, "bins": 0, "learning_rate": 0.003, "dropout": 0.5},
        ["topics"],
    ),
    CandidateSpec.from_params("knn", {"n_neighbors": 15, "weights": "distance"}),
)
# The meta-dataset has no sparse matrices either.
_SPARSE_CONFIGS = (
    CandidateSpec.from_params("logistic", {"C": 1.0}, ["max-abs"]),
    CandidateSpec.from_params("ridge", {"alpha": 1.0}, ["max-abs"]),
    CandidateSpec.from_params("lightgbm", {"min_data_in_leaf": 5}),
    CandidateSpec.from_params("logistic", {"C": 30.0}),
    CandidateSpec.from_params("ridge", {"alpha": 1.0}),
    CandidateSpec.from_params("linear-svc", {"C": 0.5}),
)
# Nor does it have time series, whose growth and seasons usually multiply.
_TIME_SERIES_CONFIG = CandidateSpec.from_params(
    "symmetric-boosting", {"learning_rate": 0.04, "power": 1.5, "loss": "huber"}
)


def compute_meta_features(layout: MatrixLayout) -> np.ndarray:
    """Return the log row, column and class counts, and the fraction of categorical columns."""
    sizes = np.log([layout.n_rows, layout.width, max(layout.n_classes - 1, 1)])
    return np.r_[sizes, len(layout.ordinal) / layout.width]


def compute_table_fingerprint(layout: MatrixLayout) -> int:
    """Return a hash that is equal for a table and any sample of its rows."""
    names = [column.name for column in layout.step_context.schema.columns]
    return zlib.crc32(ascii((names, layout.n_classes)).encode())


@dataclass(frozen=True)
class MetaDataset:
    """Arrays with one row per table, and NaN for candidates that could not run."""

    specs: tuple[CandidateSpec, ...]  # the baseline first
    fingerprints: np.ndarray
    classify: np.ndarray
    meta_features: np.ndarray
    seconds: np.ndarray
    products: np.ndarray


@cache
def load_meta_dataset() -> MetaDataset:
    with (files(__package__) / "evidence.npz").open("rb") as file, np.load(file) as stored:
        specs = tuple(starmap(CandidateSpec.from_params, json.loads(str(stored["specs"]))))
        names = ("identities", "classify", "traits", "seconds", "products")
        return MetaDataset(specs, *(stored[name] for name in names))


@dataclass(frozen=True)
class Portfolio:
    """The meta-dataset applied to one table, which is excluded if it is part of it."""

    builder: PipelineBuilder
    meta_dataset: MetaDataset

    def get_initial_configs(self) -> list[CandidateSpec]:
        """Order candidates greedily by ensemble gain on similar tables, relative to fit time."""
        adapted = [self.builder.adapt_spec(spec) for spec in self.meta_dataset.specs]
        ranked = self._rank_configs(list(map(bool, adapted)))
        order = [spec for i in ranked if (spec := adapted[i])]
        layout = self.builder.layout
        if self.builder.split_constraint == "time" and layout.is_positive:
            order[:0] = filter(None, [self.builder.adapt_spec(_TIME_SERIES_CONFIG)])
        if layout.texts:
            linear = [spec for config in _TEXT_CONFIGS if (spec := self.builder.adapt_spec(config))]
            n_before = 4 if layout.numeric or layout.ordinal else 0
            order = [*order[:n_before], *linear, *order[n_before:]]
        if layout.is_sparse:
            order.sort(key=lambda spec: not spec.learner.accepts_sparse)
            order = [*filter(None, map(self.builder.adapt_spec, _SPARSE_CONFIGS)), *order]
        return list(dict.fromkeys(order))

    def estimate_seconds(self, spec: CandidateSpec) -> float:
        """Estimate the time of `fit` on all rows, without shortcuts or a time limit."""
        char_seconds = _SECONDS_PER_CHAR.get(spec.stages.get("text", ""), _SECONDS_PER_CHAR[""])
        layout = self.builder.layout
        if spec.stages.get("text") in SPARSE_TEXT and spec.family != "naive-bayes":
            char_seconds *= 1 + layout.n_classes / 10  # one weight per term and class
        if spec.stages.get("text") in SPARSE_TEXT and spec.family in ("svc", "kernel-ridge"):
            char_seconds += _KERNEL_SECONDS * layout.n_rows
        seconds = self._estimate_model_seconds(spec) + char_seconds * layout.n_characters
        return seconds + self._estimate_svd_seconds(spec)

    def _estimate_svd_seconds(self, spec: CandidateSpec) -> float:
        """Return the duration of the truncated SVD that precedes a dense-only model, if any."""
        layout = self.builder.layout
        if not layout.is_sparse or spec.learner.accepts_sparse:
            return 0.0
        cell_count = (layout.n_rows + len(layout.numeric)) * self.builder.estimate_width(spec)
        return _SVD_SECONDS_PER_CELL * cell_count

    def _estimate_model_seconds(self, spec: CandidateSpec) -> float:
        if spec.custom:  # Its first trial corrects this lower bound.
            return _FIT_OVERHEAD + 1e-7 * self.builder.layout.n_rows * self.builder.layout.width
        if spec.family in _TREE_SECONDS:
            return self._estimate_tree_seconds(spec)
        if (seconds := self._seconds_by_spec.get(spec)) is not None:
            return seconds
        specs = self.meta_dataset.specs
        # A booster needs rounds in inverse proportion to its learning rate.
        round_ratios = np.array(list(map(_get_learning_rate, specs))) / _get_learning_rate(spec)
        times = (self._seconds * round_ratios)[[other.family == spec.family for other in specs]]
        if np.isfinite(times).any():
            return float(np.median(times[np.isfinite(times)]))
        return _FIT_OVERHEAD + 1e-6 * self.builder.layout.n_rows * self.builder.layout.width

    def _estimate_tree_seconds(self, spec: CandidateSpec) -> float:
        """Estimate the fit time of a scikit-learn tree ensemble from its parameters."""
        params, layout = dict(spec.params), self.builder.layout
        n_columns = self.builder.estimate_width(spec) * params.get("max_features", 1.0)
        depth, n_trees = np.log2(layout.n_rows), params.get("n_estimators", 100)
        if spec.family == "boosting":
            depth = params.get("max_depth", 3)
            n_trees *= layout.n_classes if layout.n_classes > 2 else 1
        cells = layout.n_rows * depth * max(n_columns, 2)
        n_leaves = min(layout.n_rows / params.get("min_samples_leaf", 1), 2**depth)
        overhead = _TREE_OVERHEAD + _LEAF_SECONDS * n_leaves
        return float(n_trees * (overhead + _TREE_SECONDS[spec.family] * cells))

    @cached_property
    def _weights(self) -> np.ndarray:
        meta_dataset, layout = self.meta_dataset, self.builder.layout
        differences = (meta_dataset.meta_features - compute_meta_features(layout)) / _LENGTH_SCALES
        similarity = 1 / (1 + np.square(differences).sum(axis=1)) ** 2
        is_eligible = meta_dataset.classify == layout.classify
        is_eligible &= meta_dataset.fingerprints != compute_table_fingerprint(layout)
        return np.asarray(similarity * is_eligible / (similarity * is_eligible).sum())

    @cached_property
    def _seconds(self) -> np.ndarray:
        """Scale each table's times to this one's size, and take their weighted geometric mean."""
        meta_dataset, layout = self.meta_dataset, self.builder.layout
        differences = compute_meta_features(layout)[:3] - meta_dataset.meta_features[:, :3]
        exponents = np.array([_get_time_exponents(spec) for spec in meta_dataset.specs])
        log_seconds = np.log(meta_dataset.seconds) + differences @ exponents.T
        weights = self._weights[:, None] * np.isfinite(log_seconds)
        with np.errstate(invalid="ignore"):
            mean_log = np.nansum(log_seconds * weights, axis=0) / weights.sum(axis=0)
        return np.asarray(np.exp(mean_log))

    @cached_property
    def _seconds_by_spec(self) -> dict[CandidateSpec | None, float]:
        pairs = zip(self.meta_dataset.specs, self._seconds.tolist(), strict=True)
        return {self.builder.adapt_spec(spec): time for spec, time in pairs if np.isfinite(time)}

    def _rank_configs(self, is_eligible: list[bool]) -> list[int]:
        products, weights = self.meta_dataset.products.astype(float), self._weights
        has_result = np.isfinite(errors := np.diagonal(products, axis1=1, axis2=2))
        best, products = np.nanmin(errors, axis=1, keepdims=True), np.nan_to_num(products)
        # Per table, the current average's squared error and its products with all candidates.
        error, cross = errors[:, :1].copy(), products[:, 0].copy()
        is_pending = np.array(is_eligible) & np.isfinite(self._seconds)
        is_pending[0], order = False, list[int]()
        imports = [_IMPORT_SECONDS.get(spec.family, 0) for spec in self.meta_dataset.specs]
        costs = (np.nan_to_num(self._seconds) + imports + _FIT_OVERHEAD) ** _COST_EXPONENT
        while is_pending.any() and len(order) < _PORTFOLIO_SIZE:
            numerator = error - cross
            denominator = np.nan_to_num(error - 2 * cross + errors) + 1e-12
            step_sizes = np.clip(numerator / denominator, 0, 1) * has_result
            new_error = error - 2 * step_sizes * numerator + step_sizes**2 * denominator
            gains = weights @ (_compute_regret(error, best) - _compute_regret(new_error, best))
            order.append(selected := int(np.where(is_pending, gains / costs, -np.inf).argmax()))
            step_size, error = step_sizes[:, [selected]], new_error[:, [selected]]
            cross = (1 - step_size) * cross + step_size * products[:, selected]
            is_pending[selected] = False
        return order


def _compute_regret(error: np.ndarray, best: np.ndarray) -> np.ndarray:
    """The regret saturates for large errors, so that no single table dominates."""
    return np.asarray(np.arcsinh(np.log((error + 1e-4) / (best + 1e-4)) / 2 / _REGRET_SCALE))


def _get_learning_rate(spec: CandidateSpec) -> float:
    return 1.0 if spec.family == "mlp" else float(dict(spec.params).get("learning_rate", 0.1))


def _get_time_exponents(spec: CandidateSpec) -> tuple[float, float, float]:
    """Return the exponents of the row, column and class counts in the fit time."""
    if spec.family == "mlp":
        return 0.9, 0.2, 0.1
    if spec.family == "symmetric-boosting":  # A tree samples the columns and the classes.
        return 0.9, 0.3, 0.5
    return spec.learner.time_exponent, 0.6, 0.8 if spec.learner.early_stopping else 0.4
