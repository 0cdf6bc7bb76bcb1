"""A fold's data as histogram gradient boosting splits, bins and weights it."""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_sample_weight

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import CandidateModel, UnsupportedError
from foldwise._shortcuts.ensemble.histogram.leafwise_run import check_numeric_columns
from foldwise._shortcuts.inputs import encode_labels, get_features, get_sample_weight, get_targets
from foldwise._tree.histogram.leafwise.factory import TrainingData, make_lane_layout
from foldwise._tree.histogram.leafwise.simd import WIDTH
from foldwise._tree.histogram.leafwise.state import LaneLayout
from foldwise._tree.histogram.state import MISSING, BinnedTable
from foldwise._tree.histogram.table import bin_features, compute_offsets
from foldwise._utils.keys import freeze_value
from foldwise._utils.sklearn_private import fit_histogram_bins

_MAX_ROWS_WITHOUT_STOPPING = 10_000
_MAX_ROWS_WITHOUT_SAMPLING = 200_000  # for binning
_MAX_EXACT_FLOAT32_COUNT = 2**24


class SklearnData(NamedTuple):
    training: TrainingData[LaneLayout]  # Its targets and weights continue with the validation rows.
    row_masks: np.ndarray


def draw_seeds(random_state: Any, fold: Fold) -> list[int]:
    """Return the seed for splitting and binning, and that for sampling features."""
    rng = check_random_state(fold.seed if random_state is None else deepcopy(random_state))
    return [int(rng.randint(np.iinfo(np.uint32).max, dtype="u8")) for _ in range(2)]


def stops_early(model: CandidateModel, fold: Fold) -> bool:
    choice = model.params["early_stopping"]
    return len(fold.y) > _MAX_ROWS_WITHOUT_STOPPING if choice == "auto" else bool(choice)


def get_training_data(model: CandidateModel, fold: Fold, seed: int) -> SklearnData:
    """Return the cached data for `model`. Validation rows follow the training rows."""
    params = model.params
    validation_size = params["validation_fraction"] if stops_early(model, fold) else None
    uses_seed = validation_size is not None or len(fold.y) > _MAX_ROWS_WITHOUT_SAMPLING
    key = model.kind, params["max_bins"], params.get("class_weight"), validation_size
    return fold.get_cached(
        ("histogram data", freeze_value(key), uses_seed and seed),
        lambda: _make_training_data(model, fold, validation_size, seed),
    )


def _make_training_data(
    model: CandidateModel, fold: Fold, validation_size: float | None, seed: int
) -> SklearnData:
    check_numeric_columns(fold.X)
    X, query = get_features(fold, np.float64, missing=True)
    if len(X) > _MAX_EXACT_FLOAT32_COUNT:
        raise UnsupportedError(f"the training set has more than {_MAX_EXACT_FLOAT32_COUNT} rows")
    classes, y, weights = _get_labels(model, fold)
    if validation_size is not None:
        stratify = None if classes is None else y
        train, validation = train_test_split(
            np.arange(len(y)), test_size=validation_size, stratify=stratify, random_state=seed
        )
        X, query, order = X[train], np.vstack([X[validation], query]), np.r_[train, validation]
        y, weights = y[order], None if weights is None else weights[order]
        if weights is not None and not all(map(np.any, np.split(weights, [len(X)]))):
            raise UnsupportedError("the training or validation rows have a total weight of zero")
    train_weights = None if weights is None else weights[: len(X)]
    thresholds, initial_margins = fit_histogram_bins(
        X, y[: len(X)], train_weights, classes, model.params["max_bins"], seed
    )
    edges = np.nextafter(np.concatenate(thresholds), np.inf)
    table = bin_features(X, query, edges, compute_offsets([*map(len, thresholds)]))
    has_missing = table.code_counts[table.code_offsets[:-1] + MISSING] > 0
    omitted_codes = _find_dominant_codes(table)
    layout, lanes = make_lane_layout(table, np.where(has_missing, MISSING, 1), omitted_codes)
    weights = np.ones(len(y)) if weights is None else np.array(weights)
    data = TrainingData(table, layout, lanes, np.array(y), weights, initial_margins, classes)
    return SklearnData(data, _make_row_masks(table, lanes, omitted_codes))


def _get_labels(
    model: CandidateModel, fold: Fold
) -> tuple[np.ndarray | None, np.ndarray, np.ndarray | None]:
    """Return the classes, the float64 targets or class indices, and the weights."""
    weights = get_sample_weight(fold)
    if not model.kind.endswith("Classifier"):
        return None, get_targets(fold), weights
    classes, class_indices = encode_labels(fold)
    y = class_indices.astype(np.float64)
    if model.params["class_weight"] is not None:
        class_weights = compute_sample_weight(model.params["class_weight"], y)
        weights = class_weights if weights is None else weights * class_weights
    return classes, y, weights


def _find_dominant_codes(table: BinnedTable) -> np.ndarray:
    """Return, per feature, the code of more than half of the training rows, or -1.

    A feature with two bins gets its first, so that one-hot columns are mutually exclusive.
    """
    indices = np.flatnonzero(2 * table.code_counts > table.n_train)
    features = table.code_offsets.searchsorted(indices, "right") - 1
    codes = np.full(len(table.columns), -1)
    codes[features] = indices - table.code_offsets[features]
    codes[np.diff(table.code_offsets) == 3] = 1
    return codes


def _make_row_masks(table: BinnedTable, lanes: LaneLayout, omitted_codes: np.ndarray) -> np.ndarray:
    masks = np.zeros((len(lanes.omitting_blocks), table.n_train), np.uint8)
    for feature in np.flatnonzero(omitted_codes >= 0):
        block, lane = divmod(int(lanes.feature_lanes[feature]), WIDTH)
        is_omitted = table.columns[feature, : table.n_train] == int(omitted_codes[feature])
        masks[lanes.omitting_blocks.searchsorted(block)] |= is_omitted.view(np.uint8) << lane
    return masks.T.copy()
