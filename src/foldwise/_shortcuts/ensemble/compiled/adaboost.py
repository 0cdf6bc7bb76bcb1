"""Compiled shortcut for AdaBoost with classification trees."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.extmath import softmax

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts import inputs
from foldwise._shortcuts.ensemble.compiled import common
from foldwise._shortcuts.ensemble.compiled.base import CompiledTreeShortcut
from foldwise._shortcuts.ensemble.compiled.builders import add_trees, make_builder
from foldwise._shortcuts.ensemble.compiled.parameters import (
    check_tree_params,
    get_tree_params,
    make_tree_config,
)
from foldwise._shortcuts.equivalence import require_equivalence
from foldwise._tree import state
from foldwise._tree.bootstrap import draw_first_seeds
from foldwise._utils.keys import freeze_params


class CompiledAdaBoostShortcut(CompiledTreeShortcut):
    """Evaluates all values of `n_estimators` in one run."""

    name = "compiled AdaBoost"
    supported_params: frozenset[str] = frozenset(
        {"estimator", "learning_rate", "n_estimators", "random_state"}
    )

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        check_tree_params(model)
        if (tree := get_tree_params(model))["ccp_alpha"]:
            raise UnsupportedError("estimator__ccp_alpha is not supported")
        ensemble_key = freeze_params(model.params, "estimator", "n_estimators")
        return ensemble_key, freeze_params(tree, "random_state")

    def predict_group(
        self,
        models: Sequence[CandidateModel],
        fold: Fold,
        methods: frozenset[str],
        bitwise_exact: bool,
    ) -> Iterator[BatchPredictions]:
        if bitwise_exact:
            common.check_dense_input(fold)
        _verify_against_sklearn(models[0], bitwise_exact)
        max_rounds = max(int(model.params["n_estimators"]) for model in models)
        run = _AdaBoostRun(models[0], fold, bitwise_exact, max_rounds)
        yield from common.iter_staged_predictions(models, run.predict_after, methods, run.classes)


def get_initial_weights(fold: Fold) -> np.ndarray:
    sample_weight = common.get_sample_weights(fold)
    weights = np.ones(len(fold.y)) if sample_weight is None else sample_weight
    return weights / weights.sum()


class WeakLearner:
    """Fits a tree with given weights, and predicts every training row and then every test row."""

    def __init__(
        self,
        model: CandidateModel,
        fold: Fold,
        y: np.ndarray,
        factory: Callable[[Fold, np.ndarray, state.TreeConfig], Any],
        **config_fields: Any,
    ) -> None:
        self.fold = fold.with_step("with training rows", queries=(fold.X, *fold.queries))
        table = common.get_ranked_table(self.fold)
        common.check_no_missing(self.fold, table)
        shape = len(y), len(table.columns)
        config = make_tree_config(model, shape, growth_mode=state.FULL_TREE, **config_fields)
        self.builder = factory(self.fold, y, config)
        sizes = common.resolve_size_params(get_tree_params(model), *shape)
        self._limits = state.make_limits([(sizes.max_depth, sizes.min_samples_split, 0.0)])
        self._limits["n_trees"] = 1
        self._columns = np.arange(shape[1], dtype=np.uint32)[None]
        self.shape = table.values.shape[1] - shape[0], config.n_values

    def predict_values(self, weights: np.ndarray, seed: int) -> np.ndarray:
        votes, seeds = np.zeros((1, *self.shape)), draw_first_seeds(np.array([seed], np.int64))
        batch = state.TreeBatch(weights[None], self._columns, seeds)
        add_trees(self.builder, batch, self._limits, votes)
        return votes[0]


class _WeakClassifier(WeakLearner):
    def __init__(self, model: CandidateModel, fold: Fold, bitwise_exact: bool) -> None:
        self._model, (classes, self._y) = model, inputs.encode_labels(fold)
        fields = {"n_classes": len(classes), "sklearn_order": bitwise_exact, "min_weight": 1.0}
        super().__init__(model, fold, self._y, make_builder, **fields)
        class_weight = get_tree_params(model)["class_weight"]
        self._class_weights = compute_sample_weight(class_weight, classes[self._y])

    def predict(self, weights: np.ndarray, seed: int) -> np.ndarray:
        weights = weights * self._class_weights
        try:
            self.builder.settings["min_weight"] = common.get_min_weight(weights, weights.sum())
        except UnsupportedError:  # After many rounds, some weights may be too small.
            return self._predict_with_sklearn(weights, seed)
        return self.predict_values(weights, seed).argmax(axis=1)

    def _predict_with_sklearn(self, weights: np.ndarray, seed: int) -> np.ndarray:
        X, query = self._features
        params = {**get_tree_params(self._model), "class_weight": None, "random_state": seed}
        return DecisionTreeClassifier(**params).fit(X, self._y, weights).predict(query)

    @cached_property
    def _features(self) -> tuple[Any, Any]:
        return inputs.get_features(self.fold, np.float32, sparse=True)


class _AdaBoostRun:
    """The incremental fit of one model on one fold, with scikit-learn's exact arithmetic."""

    def __init__(
        self, model: CandidateModel, fold: Fold, bitwise_exact: bool, n_rounds: int
    ) -> None:
        self._fold, self._learning_rate = fold, model.params["learning_rate"]
        self._learner = _WeakClassifier(model, fold, bitwise_exact)
        self.classes, self._y = inputs.encode_labels(fold)
        self._weights = get_initial_weights(fold)
        self._has_zero_weight = self._weights == 0
        self._seeds = common.make_random_state(model, fold).randint(state.SEED_LIMIT, size=n_rounds)
        self._estimator_weights = np.zeros(n_rounds)
        self._decision_sum = np.zeros((self._learner.shape[0] - len(self._y), len(self.classes)))
        self._n_rounds, self._has_stopped = 0, False

    def predict_after(self, n_rounds: int, methods: frozenset[str]) -> dict[str, np.ndarray]:
        while self._n_rounds < n_rounds and not self._has_stopped:
            self._fold.check_cancelled()
            self._add_round(self._n_rounds)
            self._n_rounds += 1
        scores = self._decision_sum / self._estimator_weights[:n_rounds].sum()
        if len(self.classes) == 2:
            margin = scores[:, 1] - scores[:, 0]
            outputs = {"decision_function": margin, "predict": (margin > 0).astype(np.intp)}
            logits = np.vstack([-margin, margin]).T / 2
        else:
            outputs = {"decision_function": scores, "predict": scores.argmax(axis=1)}
            logits = scores / (len(self.classes) - 1)
        return {
            method: softmax(logits) if method == "predict_proba" else outputs[method]
            for method in methods
        }

    def _add_round(self, round_index: int) -> None:
        n_rows, n_classes = len(self._y), len(self.classes)
        weights = np.where(self._has_zero_weight, 0.0, np.maximum(self._weights, state.EPSILON))
        predicted = self._learner.predict(weights, int(self._seeds[round_index]))
        is_incorrect = predicted[:n_rows] != self._y
        error = np.average(is_incorrect, weights=weights)
        self._has_stopped = not 0 < error < 1.0 - 1.0 / n_classes
        if self._has_stopped and error > 0:
            if round_index == 0:
                raise UnsupportedError("the first tree is no better than chance")
            return
        estimator_weight = 1.0
        if error > 0:
            estimator_weight = self._learning_rate * (
                np.log((1.0 - error) / error) + np.log(n_classes - 1.0)
            )
            with np.errstate(divide="ignore", over="ignore"):
                weights = np.exp(np.log(weights) + estimator_weight * is_incorrect * (weights > 0))
            if not 0 < weights.sum() < np.inf:
                raise UnsupportedError("the sample weights overflow")
            self._weights = weights / weights.sum()
        self._estimator_weights[round_index] = estimator_weight
        is_predicted = predicted[n_rows:, None] == np.arange(n_classes)
        self._decision_sum += np.where(
            is_predicted, estimator_weight, -1 / (n_classes - 1) * estimator_weight
        )


def _verify_against_sklearn(model: CandidateModel, bitwise_exact: bool) -> None:
    """Compare a small model that has the same kind of tree with scikit-learn's."""
    params = get_tree_params(model)
    variant = {name: params[name] for name in ("criterion", "splitter")}
    variant["max_leaf_nodes"] = params["max_leaf_nodes"] and (12 if bitwise_exact else 2)

    def is_equivalent() -> bool:
        # Unless `bitwise_exact`, large leaves keep rounding from affecting the splits.
        size_params = (
            {"max_depth": 4} if bitwise_exact else {"max_depth": 1, "min_samples_leaf": 20}
        )
        tree = DecisionTreeClassifier(max_features=3, **size_params, **variant)
        estimator = AdaBoostClassifier(tree, n_estimators=4, random_state=0)
        check_model = CandidateModel(estimator, model.kind, estimator.get_params(deep=False))
        fold = common.make_check_fold(3, integer_target=False, missing=False)
        method = "predict_proba"
        actual = _AdaBoostRun(check_model, fold, bitwise_exact, 4).predict_after(
            4, frozenset({method})
        )[method]
        expected = estimator.fit(fold.X, fold.y).predict_proba(fold.query)
        return np.allclose(actual, expected, rtol=0, atol=0 if bitwise_exact else 1e-9)

    require_equivalence((model.kind, *variant.values(), bitwise_exact), is_equivalent)


SHORTCUTS = (CompiledAdaBoostShortcut(),)
