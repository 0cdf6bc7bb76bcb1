"""Compiled shortcut for AdaBoost with regression trees."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from sklearn.ensemble import AdaBoostRegressor
from sklearn.tree import DecisionTreeRegressor

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts.ensemble.compiled import common
from foldwise._shortcuts.ensemble.compiled.adaboost import (
    CompiledAdaBoostShortcut,
    WeakLearner,
    get_initial_weights,
)
from foldwise._shortcuts.ensemble.compiled.builders import get_dense_table, make_builder
from foldwise._shortcuts.ensemble.compiled.parameters import get_tree_params
from foldwise._shortcuts.equivalence import require_equivalence
from foldwise._tree import state
from foldwise._tree.general.factory import make_resampling_builder
from foldwise._tree.general.state import GeneralBuilder


class CompiledAdaBoostRegressorShortcut(CompiledAdaBoostShortcut):
    supported_params = CompiledAdaBoostShortcut.supported_params | {"loss"}

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        if context.methods != {"predict"}:
            raise UnsupportedError("the scorer requires a response method other than predict")
        if (criterion := get_tree_params(model)["criterion"]) != "squared_error":
            raise UnsupportedError(f"estimator__criterion={criterion!r} is not supported")
        return super().get_group_key(model, context)

    def predict_group(
        self,
        models: Sequence[CandidateModel],
        fold: Fold,
        methods: frozenset[str],
        bitwise_exact: bool,
    ) -> Iterator[BatchPredictions]:
        uses_counts = _can_use_counts(models[0], fold, bitwise_exact)
        if bitwise_exact and not uses_counts:
            common.check_dense_input(fold)
        _verify_against_sklearn(models[0], uses_counts)
        run = _AdaBoostRegressorRun(models[0], fold, uses_counts)
        yield from common.iter_staged_predictions(models, run.predict_after, methods, None)


def _can_use_counts(model: CandidateModel, fold: Fold, bitwise_exact: bool) -> bool:
    """Return whether a row that is drawn several times may become one row with that weight."""
    y, params = common.get_regression_targets(fold), get_tree_params(model)
    min_samples_split = common.resolve_size_params(params, len(y), 1).min_samples_split
    return min_samples_split == 2 and (common.has_exact_squares(y, len(y)) or not bitwise_exact)


def _make_resampling_builder(fold: Fold, y: np.ndarray, config: state.TreeConfig) -> GeneralBuilder:
    return make_resampling_builder(get_dense_table(fold), y, config)


class _AdaBoostRegressorRun:
    """The incremental fit of one model on one fold, with scikit-learn's exact arithmetic."""

    def __init__(self, model: CandidateModel, fold: Fold, uses_counts: bool) -> None:
        self._fold, self._params, self._uses_counts = fold, model.params, uses_counts
        self._y = common.get_regression_targets(fold)
        factory = make_builder if uses_counts else _make_resampling_builder
        self._learner = WeakLearner(model, fold, self._y, factory)
        self._weights = get_initial_weights(fold)
        self._has_weight = self._weights > 0
        self._generator = common.make_random_state(model, fold)
        self._predictions: list[np.ndarray] = []  # per tree, for the test rows
        self._tree_weights: list[float] = []
        self._has_stopped = False

    def predict_after(self, n_rounds: int, methods: frozenset[str]) -> dict[str, np.ndarray]:
        """Return the weighted median of the trees' predictions."""
        while len(self._predictions) < n_rounds and not self._has_stopped:
            self._fold.check_cancelled()
            self._add_round()
        predictions = np.array(self._predictions).T
        order, rows = predictions.argsort(axis=1), np.arange(len(predictions))
        cumulative = np.array(self._tree_weights)[order].cumsum(axis=1)
        median_indices = (cumulative >= 0.5 * cumulative[:, -1:]).argmax(axis=1)
        return {"predict": predictions[rows, order[rows, median_indices]]}

    def _add_round(self) -> None:
        n_rows, learning_rate = len(self._y), self._params["learning_rate"]
        weights = np.where(self._has_weight, np.maximum(self._weights, state.EPSILON), 0.0)
        predicted = self._predict_resampled(weights)
        row_losses = self._compute_row_losses(predicted[:n_rows])
        error = (weights[self._has_weight] * row_losses).sum()
        self._has_stopped, tree_weight = not 0 < error < 0.5, float(error <= 0)
        if error >= 0.5 and self._predictions:  # Only a first tree is kept, with a weight of 0.
            return
        if not self._has_stopped:
            beta = error / (1.0 - error)
            tree_weight = learning_rate * np.log(1.0 / beta)
            weights[self._has_weight] *= np.power(beta, (1.0 - row_losses) * learning_rate)
            if not 0 < weights.sum() < np.inf:
                raise UnsupportedError("the sample weights underflow")
            self._weights = weights / weights.sum()
        self._predictions.append(predicted[n_rows:].copy())
        self._tree_weights.append(tree_weight)

    def _predict_resampled(self, weights: np.ndarray) -> np.ndarray:
        """Fit a tree on rows drawn with the probabilities `weights`, and predict all rows."""
        seed, n_rows = self._generator.randint(state.SEED_LIMIT), len(weights)
        rows = self._generator.choice(n_rows, n_rows, p=weights)
        if self._uses_counts:
            tree_weights = np.bincount(rows, minlength=n_rows).astype(np.float64)
        else:
            tree_weights, self._learner.builder.sample.root_rows[:] = np.ones(n_rows), rows
        return self._learner.predict_values(tree_weights, seed)[:, 0]

    def _compute_row_losses(self, predicted: np.ndarray) -> np.ndarray:
        errors = np.abs(predicted - self._y)[self._has_weight]
        errors /= errors.max() or 1.0
        if self._params["loss"] == "exponential":
            return 1.0 - np.exp(-errors)
        return errors**2 if self._params["loss"] == "square" else errors


def _verify_against_sklearn(model: CandidateModel, uses_counts: bool) -> None:
    """Compare a small model that has the same loss and kind of tree with scikit-learn's."""
    params, loss = get_tree_params(model), model.params["loss"]
    variant = {"splitter": params["splitter"], "max_leaf_nodes": params["max_leaf_nodes"] and 12}

    def is_equivalent() -> bool:
        tree = DecisionTreeRegressor(max_depth=5, max_features=3, **variant)
        estimator = AdaBoostRegressor(tree, n_estimators=4, loss=loss, random_state=0)
        check_model = CandidateModel(estimator, model.kind, estimator.get_params(deep=False))
        fold = common.make_check_fold(0, integer_target=uses_counts, missing=False)
        outputs = _AdaBoostRegressorRun(check_model, fold, uses_counts).predict_after(
            4, frozenset()
        )
        return np.array_equal(outputs["predict"], estimator.fit(fold.X, fold.y).predict(fold.query))

    require_equivalence((model.kind, loss, *variant.values(), uses_counts), is_equivalent)


SHORTCUTS = (CompiledAdaBoostRegressorShortcut(),)
