"""Trains a `LightGBMEstimator` with the compiled booster, which builds LightGBM's trees."""

import math
from copy import copy
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.ensemble.histogram.leafwise_run import make_reference_fold
from foldwise._shortcuts.ensemble.histogram.lightgbm_data import (
    LightGBMData,
    bin_columns,
    call_in_new_thread,
    compute_labels,
    make_training_data,
    round_to_float32,
)
from foldwise._shortcuts.ensemble.histogram.lightgbm_model import make_booster
from foldwise._shortcuts.ensemble.histogram.lightgbm_params import (
    SUPPORTED_PARAMS,
    NativeParams,
    resolve_params,
)
from foldwise._shortcuts.ensemble.histogram.lightgbm_run import NO_VALIDATION, LightGBMRun
from foldwise._shortcuts.equivalence import require_equivalence
from foldwise._tree.histogram.leafwise.state import ABSOLUTE_LOSS, SQUARED_LOSS
from foldwise._tree.histogram.lightgbm.losses import Validation
from foldwise._tree.histogram.lightgbm.state import Trees
from foldwise.auto._standalone.boosting import LightGBMEstimator
from foldwise.auto._standalone.early_stopping import LossMonitor, SampleBatch

_REGRESSION_LOSSES = {"l2": SQUARED_LOSS, "l1": ABSOLUTE_LOSS}
_MIN_SECONDS_PER_CALL = 0.005  # The deadline is checked only between calls.


def fit_rounds(
    estimator: LightGBMEstimator,
    train: SampleBatch,
    valid: SampleBatch | None,
    monitor: LossMonitor,
) -> None:
    """Do what `estimator._fit_rounds` does, or call it if the result could differ."""
    import lightgbm

    initial_state = copy(vars(monitor))
    try:
        check = partial(call_in_new_thread, _is_equivalent)
        require_equivalence(__name__, check, f"LightGBM {lightgbm.__version__}")
        _fit_compiled(estimator, train, valid, monitor)
    except UnsupportedError:
        vars(monitor).update(initial_state)
        estimator._fit_rounds(train, valid, monitor)


def _fit_compiled(
    estimator: LightGBMEstimator,
    train: SampleBatch,
    valid: SampleBatch | None,
    monitor: LossMonitor,
) -> None:
    _check_params(estimator)
    params = estimator._get_booster_params()
    native_params = resolve_params(params)
    data = _make_data(estimator, native_params, train, valid, params["objective"] == "l1")
    run = LightGBMRun(data, native_params)
    validation = NO_VALIDATION._replace(period=estimator.validation_period)
    if valid:
        weights = np.ones(len(valid.y)) if valid.weights is None else valid.weights
        validation = Validation(
            _REGRESSION_LOSSES.get(params.get("metric", ""), data.training.loss),
            estimator.validation_period,
            *round_to_float32(valid.y, weights),
        )
    chunks = _train_until_stopped(run, validation, estimator, monitor)
    run.check_result()
    estimator._set_trees(make_booster(chunks, data, monitor.last_round, monitor.best_round))


def _check_params(estimator: LightGBMEstimator) -> None:
    params, names = estimator.params or {}, SUPPORTED_PARAMS
    if not estimator.is_classifier:
        names |= {name for name in ("objective", "metric") if params.get(name) in ("l1", "l2")}
    if unknown_names := params.keys() - names:
        raise UnsupportedError(f"params has unsupported items: {sorted(unknown_names)}")
    if estimator.rounds < 1:
        raise UnsupportedError(f"rounds must be positive, got {estimator.rounds}")


def _make_data(
    estimator: LightGBMEstimator,
    params: NativeParams,
    train: SampleBatch,
    valid: SampleBatch | None,
    is_absolute: bool,
) -> LightGBMData:
    classes = estimator.classes_ if estimator.is_classifier else None
    labels = compute_labels(train.y, train.weights, classes, is_absolute)
    fold = Fold(train.X, train.y, (valid.X if valid else train.X[:1],))
    return make_training_data(bin_columns(fold, params, estimator.n_categories), labels)


def _train_until_stopped(
    run: LightGBMRun, validation: Validation, estimator: LightGBMEstimator, monitor: LossMonitor
) -> list[Trees]:
    """Train in chunks of as many rounds as `monitor` allows even if the loss does not improve."""
    period, n_extra_rounds = validation.period, estimator._get_extra_rounds()
    has_losses, chunks, max_size = len(validation.targets) > 0, [], period
    worst_loss = math.inf if has_losses else None
    while (start := monitor.last_round) < estimator.rounds:
        size, start_time = max_size, perf_counter()
        while size > period and not copy(monitor).should_continue(
            start + size - period, worst_loss, n_extra_rounds
        ):
            size //= 2
        trees, losses = run.record_rounds(min(size, estimator.rounds - start), validation)
        chunks.append(trees)
        max_size = 2 * size if perf_counter() - start_time < _MIN_SECONDS_PER_CALL else size
        for count in (*range(period, len(losses), period), len(losses)):
            loss = float(losses[count - 1]) if has_losses else None
            if not monitor.should_continue(start + count, loss, n_extra_rounds):
                return chunks
    return chunks


def _is_equivalent() -> bool:
    params = {"learning_rate": 0.37, "min_data_in_leaf": 1, "min_data_in_bin": 1, "lambda_l2": 0.3}
    params |= {"bagging_fraction": 0.9, "feature_fraction": 0.9, "min_data_per_group": 5}
    cases: list[tuple[int, dict[str, Any]]] = [
        (0, {"objective": "l1"}),
        (0, {"extra_trees": True}),
        (2, {}),
        (3, {"extra_trees": True}),
    ]
    return all(_has_equal_model(n_classes, params | extra) for n_classes, extra in cases)


def _has_equal_model(n_classes: int, params: dict[str, Any]) -> bool:
    """Compare both trainers, and the text of the compiled model, on the reference data."""
    fold = make_reference_fold(n_classes)
    X, query = (np.column_stack([part[:, 0] // 0.5 + 3, part]) for part in (fold.X, fold.query))
    estimator = LightGBMEstimator(n_classes > 0, params, rounds=6, n_categories=1)
    weights = None if "objective" in params else fold.sample_weight
    train = SampleBatch(X, estimator._encode_target(fold.y), weights)
    estimator._fit_rounds(train, None, LossMonitor(None))
    expected = estimator._predict_raw(query)
    _fit_compiled(estimator, train, None, LossMonitor(None))
    results = estimator._predict_raw(query), estimator._booster.predict(query, num_threads=1)
    # NumPy's `exp` may round differently from the library's.
    return np.allclose(results[0], expected, 1e-14, 0) and np.array_equal(results[1], expected)
