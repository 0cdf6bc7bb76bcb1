"""Input validation, parameter conversion and chunking for the compiled tree shortcuts."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import sklearn
from scipy import sparse

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    InexactRequiredError,
    UnsupportedError,
)
from foldwise._shortcuts import inputs
from foldwise._shortcuts.outputs import group_indices
from foldwise._tree.ranked_table import RankedTable, SparseEntries, rank_dense, rank_sparse

#: Tree parameters that the builder supports.
TREE_PARAMS = frozenset(
    {
        "max_depth",
        "max_features",
        "max_leaf_nodes",
        "min_impurity_decrease",
        "min_samples_leaf",
        "min_samples_split",
        "random_state",
    }
)
#: scikit-learn 1.10 changed the order of two random draws and the summation of boosting leaves.
BEFORE_1_10 = sklearn.__version__.startswith("1.9.")
#: Bounds the weights and feature indices that are drawn for one batch of trees.
MAX_BATCH_CELLS = 2**18
NO_LIMIT = 2**31 - 1

_MAX_ROWS = 2**26  # A rank and one of 16 lane indices must fit in an int32.
_MAX_WEIGHT_RATIO = 1e12  # Above it, the smallest weight is lost when the total is rounded.
_CHUNK_SECONDS = 0.1


class TreeSizeParams(NamedTuple):
    """The size parameters of a tree, resolved to integers."""

    max_features: int
    min_samples_leaf: int
    max_depth: int
    min_samples_split: int


def resolve_size_params(params: Mapping[str, Any], n_rows: int, n_columns: int) -> TreeSizeParams:
    def to_row_count(size: Any) -> int:
        return min(NO_LIMIT, int(size) if isinstance(size, Integral) else math.ceil(size * n_rows))

    max_features = params["max_features"]
    if isinstance(max_features, str):
        max_features = int(np.sqrt(n_columns) if max_features == "sqrt" else np.log2(n_columns))
    elif not isinstance(max_features, Integral):
        max_features = n_columns if max_features is None else int(max_features * n_columns)
    min_samples_leaf = to_row_count(params["min_samples_leaf"])
    return TreeSizeParams(
        max(1, min(int(max_features), n_columns)),
        min_samples_leaf,
        min(int(params["max_depth"] or NO_LIMIT), NO_LIMIT),
        max(to_row_count(params["min_samples_split"]), 2 * min_samples_leaf),
    )


def make_random_state(model: CandidateModel, fold: Fold) -> np.random.RandomState:
    seed = model.params["random_state"]
    if isinstance(seed, np.random.RandomState):
        return copy.deepcopy(seed)
    return np.random.RandomState(fold.seed % 2**32 if seed is None else seed)


def get_ranked_table(fold: Fold) -> RankedTable:
    """Return the ranked features of `fold`, which are cached for all groups."""

    def rank_features() -> RankedTable:
        X, query = inputs.get_features(fold, np.float32, sparse=True, missing=True)
        if X.shape[0] > _MAX_ROWS:
            raise UnsupportedError(
                f"X has {X.shape[0]:,} training rows; the maximum is {_MAX_ROWS:,}"
            )
        if not sparse.issparse(X):
            return rank_dense(X, query)
        if X.indices.dtype != np.int32 or query.indices.dtype != np.int32:
            raise UnsupportedError("the sparse matrix has 64-bit indices")
        stacked = sparse.vstack([X, query], format="csr")
        if not stacked.sorted_indices().has_canonical_format or np.isnan(stacked.data).any():
            raise UnsupportedError("the sparse matrix has duplicate entries or NaN")
        stacked.eliminate_zeros()
        coo = stacked.tocoo()
        return rank_sparse(SparseEntries(coo.row, coo.col, coo.data, stacked.shape), X.shape[0])

    return fold.get_cached("tree table", rank_features)


def get_sample_weights(fold: Fold) -> np.ndarray | None:
    weights = inputs.get_sample_weight(fold)
    if weights is not None and np.asarray(fold.sample_weight).dtype == np.float32:
        raise UnsupportedError("sample_weight has dtype float32, whose rounding is not reproduced")
    return weights


def is_integer_valued(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all())


def has_exact_squares(y: np.ndarray, total_weight: float) -> bool:
    """Return whether sums of squared `y` are exact for integer weights up to `total_weight`."""
    return is_integer_valued(y) and bool(total_weight * (y * y).max() < 2**53)


def get_min_weight(weights: np.ndarray, total: float) -> float:
    """Return the smallest positive weight, or infinity if sums of squared weights are exact."""
    if not np.isfinite(total) or total <= 0 or weights.min() < 0:
        raise UnsupportedError("the sample weights are negative, infinite or all zero")
    if total <= _MAX_ROWS and is_integer_valued(weights):
        return math.inf
    min_weight = float(weights[weights > 0].min())
    if total > _MAX_WEIGHT_RATIO * min_weight or not 1e-50 < total < 1e50:
        raise UnsupportedError("the range of the sample weights is too wide for accurate sums")
    return min_weight


def get_regression_targets(fold: Fold) -> np.ndarray:
    y = inputs.get_targets(fold)
    if np.abs(y).max() > 1e50:
        raise UnsupportedError("y exceeds 1e50 in absolute value, so its square may overflow")
    return y


def check_no_missing(fold: Fold, table: RankedTable) -> None:
    if fold.get_cached("tree table has missing values", lambda: bool(np.isnan(table.values).any())):
        raise UnsupportedError("missing values are not supported for this model")


def iter_staged_predictions(
    models: Sequence[CandidateModel],
    predict_after: Callable[[int, frozenset[str]], Mapping[str, np.ndarray]],
    methods: frozenset[str],
    classes: np.ndarray | None,
) -> Iterator[BatchPredictions]:
    """Yield the predictions of one boosting run at each `n_estimators` of `models`, ascending."""
    members = group_indices(models, lambda params: int(params["n_estimators"]))
    for n_stages in sorted(members):
        outputs = broadcast_outputs(predict_after(n_stages, methods), len(members[n_stages]))
        yield BatchPredictions(members[n_stages], outputs, classes, int(n_stages == min(members)))


def broadcast_outputs(outputs: Mapping[str, np.ndarray], n_members: int) -> dict[str, np.ndarray]:
    """Broadcast each of `outputs` along a new first axis of length `n_members`."""
    return {
        name: np.broadcast_to(output, (n_members, *output.shape))
        for name, output in outputs.items()
    }


def check_dense_input(fold: Fold) -> None:
    if sparse.issparse(fold.X) or hasattr(fold.X, "sparse"):  # The latter is a sparse DataFrame.
        raise InexactRequiredError(
            "scikit-learn's rounding of sums is not reproduced for this model on this sparse X"
        )


def iter_chunks(
    fold: Fold, start: int, stop: int, cells_per_tree: int, max_size: int = NO_LIMIT
) -> Iterator[range]:
    """Split `range(start, stop)` into chunks of about 0.1 s, and check for cancellation."""
    size = 10**6 // cells_per_tree
    while start < stop:
        fold.check_cancelled()
        chunk = range(start, min(stop, start + max(1, min(size, max_size))))
        start_time = time.perf_counter()
        yield chunk
        elapsed_seconds = time.perf_counter() - start_time
        start, size = chunk.stop, int(len(chunk) * _CHUNK_SECONDS / max(elapsed_seconds, 1e-4))


def make_check_fold(n_classes: int, integer_target: bool, missing: bool) -> Fold:
    """Return a small fold with many ties, which exposes differences from scikit-learn."""
    rng = np.random.RandomState(0)
    X = rng.normal(size=(200, 5))
    X[:, :3] = np.round(X[:, :3] * [1, 2, 8])
    y: np.ndarray = np.round(
        X[:, 1] + X[:, 3] + 3 * rng.normal(size=len(X)), 0 if integer_target else 1
    )
    if n_classes:
        y = y.argsort(kind="stable").argsort() ** 2 * n_classes // len(y) ** 2
    if missing:
        X[::7, 1] = np.nan
    return Fold(X[:150], y[:150], (X[150:],))
