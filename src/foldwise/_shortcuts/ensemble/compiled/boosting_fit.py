"""Fits a real gradient boosting model with the compiled tree builder."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import CandidateModel
from foldwise._shortcuts.compiled_fit import fit_with_overrides
from foldwise._shortcuts.ensemble.compiled import common
from foldwise._shortcuts.ensemble.compiled.fitted_trees import (
    ROOT_ONLY,
    TreeFactory,
    have_equal_nodes,
    make_fit_inputs,
)
from foldwise._shortcuts.ensemble.compiled.gradient_boosting import (
    CompiledBoostingShortcut,
    GradientBoostingRun,
    check_reproducible,
    get_code_path,
    make_check_inputs,
)
from foldwise._shortcuts.equivalence import require_equivalence
from foldwise._tree import losses
from foldwise._tree.boosting import add_stages
from foldwise._tree.export import ExportBuffers
from foldwise._utils import sklearn_private

_reservations: dict[int, object] = {}  # by the `id` of a generator


def fit_compiled(estimator: Any, X: Any, y: Any, sample_weight: Any) -> None:
    model, fold = make_fit_inputs(CompiledBoostingShortcut(), estimator, X, y, sample_weight)
    check_reproducible(model, fold)
    _verify_against_sklearn(model, fold)
    generator = check_random_state(estimator.random_state)
    with _reserve_generator(generator) as reserved:
        _fit_model(replace(model, params={**model.params, "random_state": reserved}), fold, y)


@contextmanager
def _reserve_generator(generator: np.random.RandomState) -> Iterator[np.random.RandomState]:
    """Yield `generator`, or a new one seeded from it if another thread's fit has reserved it.

    A fit advances its generator only at the end, so concurrent fits would get equal draws.
    """
    token = object()
    if _reservations.setdefault(id(generator), token) is not token:
        yield np.random.RandomState(generator.randint(2**31 - 1))
        return
    try:
        yield generator
    finally:
        del _reservations[id(generator)]


def _fit_model(model: CandidateModel, fold: Fold, y: Any) -> None:
    """Set all fitted attributes of `model.estimator`. `y` is the caller's target."""
    estimator, generator = model.estimator, check_random_state(model.params["random_state"])
    params = {**model.params, "random_state": copy.deepcopy(generator)}
    run = GradientBoostingRun(
        CandidateModel(estimator, model.kind, params), fold, bitwise_exact=True
    )
    overrides = {"n_estimators": 1, "random_state": params["random_state"], **ROOT_ONLY}
    fit_with_overrides(estimator, fold.X, y, fold.sample_weight, **overrides)
    # Until all trees are built, the estimator has none, so an interrupted fit cannot predict.
    template, estimator.estimators_ = estimator.estimators_[0, 0], np.empty((0, 0), object)
    template.random_state = generator
    factory = TreeFactory(template, model, np.shape(fold.X))
    history = _LossHistory(estimator, run)
    trees = _build_stages(run, factory, history, int(estimator.n_estimators))
    factory.check_root(trees[0])
    history.set_attributes(estimator)
    mt_state = run.booster.mt_state
    state = {"key": mt_state[:-1], "pos": int(mt_state[-1])}
    generator.set_state(generator.get_state(legacy=False) | {"state": state})
    sklearn_private.set_boosting_generator(estimator, generator)
    estimator.n_estimators_ = int(estimator.n_estimators)
    estimator.estimators_ = np.fromiter(trees, object).reshape(estimator.n_estimators_, -1)


class _LossHistory:
    """The in-bag and out-of-bag loss after each stage, from the estimator's own loss function."""

    def __init__(self, estimator: Any, run: GradientBoostingRun) -> None:
        self._booster, n_rows = run.booster, len(run.booster.y)
        self._loss = sklearn_private.BoostingLoss(estimator, run.booster.weights)
        self._bag_weights = run.builder.sample.weights[:n_rows]
        self._raw = run.booster.raw[:, :n_rows].T  # a view
        self._initial_raw = self._raw.copy()
        is_halved = run.booster.loss["kind"] in (losses.SQUARED, losses.BINOMIAL)
        self._factor = 2 if is_halved else 1
        self._train_losses: list[float] = []
        self._oob_losses: list[float] = []  # from before the first stage

    def record_stage(self) -> None:
        booster = self._booster
        is_in_bag = self._bag_weights != 0
        if booster.n_in_bag and not self._oob_losses:  # Huber's delta is still the initial one.
            self._oob_losses.append(self._compute_loss(self._initial_raw, ~is_in_bag))
        if booster.loss["kind"] == losses.HUBER:
            self._loss.set_huber_delta(float(booster.loss["delta"]))
        rows = is_in_bag if booster.n_in_bag else slice(None)
        self._train_losses.append(self._compute_loss(self._raw, rows))
        if booster.n_in_bag:
            self._oob_losses.append(self._compute_loss(self._raw, ~is_in_bag))

    def set_attributes(self, estimator: Any) -> None:
        estimator.train_score_ = np.array(self._train_losses)
        if self._oob_losses:
            oob_losses = np.array(self._oob_losses)
            estimator.oob_scores_, estimator.oob_score_ = oob_losses[1:], oob_losses[-1]
            estimator.oob_improvement_ = oob_losses[:-1] - oob_losses[1:]

    def _compute_loss(self, raw: np.ndarray, rows: np.ndarray | slice) -> float:
        y, weights = self._booster.y[rows], self._booster.weights[rows]
        row_losses = self._loss.compute_row_losses(y, np.ascontiguousarray(raw[rows]))
        return float(self._factor * ((row_losses * weights).sum() / weights.sum()))


def _build_stages(
    run: GradientBoostingRun, factory: TreeFactory, history: _LossHistory, n_stages: int
) -> list[Any]:
    """Return the fitted trees of all stages, in order."""
    trees_per_stage = len(run.booster.raw)
    export = factory.make_buffers(n_stages * trees_per_stage, trees_per_stage)
    run.builder.progress["searches_last_leaves"] = True
    trees: list[Any] = []
    for stages in batched(range(n_stages), len(export.trees) // trees_per_stage, strict=False):
        for index in range(len(stages)):
            add_stages(run.builder, run.booster, index, index + 1, export)
            run.check_divergence()
            history.record_stage()
        if run.classes is not None and not common.BEFORE_1_10:
            _clear_internal_values(export, len(stages) * trees_per_stage)
        trees.extend(factory.iter_trees(export, len(stages) * trees_per_stage))
    return trees


def _clear_internal_values(export: ExportBuffers, n_trees: int) -> None:
    n_nodes = export.trees["end"][n_trees - 1]
    export.values[:n_nodes][export.nodes["left_child"][:n_nodes] >= 0] = 0.0


def _verify_against_sklearn(model: CandidateModel, fold: Fold) -> None:
    """Compare all nodes and scores of a small model that has the same loss with scikit-learn's."""
    code_path = get_code_path(model, fold)

    def is_equivalent() -> bool:
        check_model, check_fold = make_check_inputs(model, code_path, bitwise_exact=True)
        actual = check_model.estimator
        expected = clone(actual).fit(check_fold.X, check_fold.y)
        _fit_model(check_model, check_fold, check_fold.y)
        trees = actual.estimators_.flat, expected.estimators_.flat
        return all(
            np.array_equal(getattr(actual, name), getattr(expected, name))
            for name in ("train_score_", "oob_improvement_")
        ) and all(map(have_equal_nodes, *trees, strict=True))

    require_equivalence(("boosting fit", code_path), is_equivalent)
