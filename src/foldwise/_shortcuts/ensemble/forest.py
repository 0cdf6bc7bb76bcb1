"""Trees and forests fitted by scikit-learn, with each distinct tree fitted once.

A tree is identical under all `max_depth` and `min_samples_split` that attempt to split the same
nodes. Attempts matter because a failed split search also consumes random numbers.
"""

import copy
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.utils import check_random_state

from foldwise._engine.fold import Fold, copy_data
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts.ensemble.forest_data import ForestData
from foldwise._shortcuts.prefixes import (
    DispatchingShortcut,
    MethodOutputs,
    PrefixShortcut,
    SizeShortcut,
    compute_outputs,
    is_integer,
    parse_names,
    repeat_outputs,
)

_MIN_IMPURITY = np.finfo(np.float64).eps  # Nodes at or below it are never split.
_MAX_INT = np.iinfo(np.int32).max
_BATCH_SIZE = 8  # trees per thread task

_TREE_PARAMETERS = parse_names(
    """criterion max_depth min_samples_split min_samples_leaf max_features ccp_alpha
    min_weight_fraction_leaf max_leaf_nodes min_impurity_decrease class_weight monotonic_cst
    random_state"""
)


class _TreeLimits(NamedTuple):
    max_depth: int
    min_samples_split: int

    @classmethod
    def from_params(cls, params: Mapping[str, Any], n_samples: int) -> _TreeLimits:
        split, leaf = (
            size if is_integer(size) else math.ceil(size * n_samples)
            for size in (params["min_samples_split"], params["min_samples_leaf"])
        )
        return cls(params["max_depth"] or _MAX_INT, max(split, 2 * leaf))


def _select_equivalent_limits(
    tree: Any, fitted_limits: _TreeLimits, others: Sequence[_TreeLimits]
) -> list[_TreeLimits]:
    """Return those of `others` that give the same `tree` as `fitted_limits`."""
    if not others or tree.ccp_alpha:  # Pruning removes attempted splits.
        return [limits for limits in others if limits == fitted_limits]
    nodes = tree.tree_
    impure = ~(nodes.impurity <= _MIN_IMPURITY)
    depths, sizes = nodes.compute_node_depths()[impure] - 1, nodes.n_node_samples[impure]
    bounds = np.array([fitted_limits, *others])
    attempted = (depths < bounds[:, :1]) & (sizes >= bounds[:, 1:])
    matches = (attempted[1:] == attempted[0]).all(axis=1)
    return [limits for limits, is_same in zip(others, matches, strict=True) if is_same]


class SingleTreeShortcut(PrefixShortcut):
    """Reuses one tree for all limits that it did not reach."""

    supported_params = _TREE_PARAMETERS | {"splitter"}
    limit_parameters = ("max_depth", "min_samples_split")

    def get_size(self, model: CandidateModel) -> int:
        return 1

    def can_reuse_fit(
        self, fitted: Any, model: CandidateModel, other: CandidateModel, fold: Fold
    ) -> bool:
        fitted_limits, other_limits = (
            _TreeLimits.from_params(candidate.params, len(fold.y)) for candidate in (model, other)
        )
        return bool(_select_equivalent_limits(fitted, fitted_limits, [other_limits]))

    def iter_staged_outputs(
        self, fitted: Any, sizes: Sequence[int], fold: Fold, methods: frozenset[str]
    ) -> Iterator[MethodOutputs]:
        yield compute_outputs(fitted, fold, methods)


class ForestShortcut(SizeShortcut):
    """Fits a forest one tree at a time, and keeps only the cumulative sum of predictions."""

    supported_params = _TREE_PARAMETERS | parse_names(
        "n_estimators bootstrap max_samples oob_score n_jobs verbose warm_start"
    )
    limit_parameters = SingleTreeShortcut.limit_parameters

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        oob_score = model.params["oob_score"]
        if callable(oob_score) or (oob_score and not model.params["bootstrap"]):
            raise UnsupportedError("oob_score is a callable, or is set with bootstrap=False")
        return super().get_group_key(model, context)

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions]:
        limits = [_TreeLimits.from_params(model.params, len(fold.y)) for model in models]
        n_trees: dict[_TreeLimits, int] = {}
        for model, key in zip(models, limits, strict=True):
            n_trees[key] = max(n_trees.get(key, 0), self.get_size(model))
        by_size = self.group_by_size(models, range(len(models)))
        builder = _ForestBuilder(models[0], limits[0], fold)
        totals: dict[_TreeLimits, Any] = dict.fromkeys(n_trees, 0.0)
        fitted_limits: set[_TreeLimits] = set()
        n_counted = 0
        for size, stage in enumerate(builder.iter_stages(n_trees), 1):
            fold.check_cancelled()
            fitted_limits |= stage.fitted_limits
            for key, prediction in stage.predictions.items():
                totals[key] += prediction  # in tree order, for bitwise equality
            for index in by_size.get(size, ()):
                outputs = builder.to_outputs(totals[limits[index]] / size, context.methods)
                yield repeat_outputs(
                    [index], outputs, builder.classes, n_fits=len(fitted_limits) - n_counted
                )
                n_counted = len(fitted_limits)


class _ForestStage(NamedTuple):
    """The predictions of the trees at one index in all forests of a group."""

    predictions: dict[_TreeLimits, np.ndarray]
    fitted_limits: set[_TreeLimits]  # limits that required a separate tree


class _ForestBuilder:
    """Fits the trees of a forest without repeating its validation and copies per tree."""

    def __init__(self, model: CandidateModel, limits: _TreeLimits, fold: Fold) -> None:
        seed = model.params["random_state"]
        self._seed = fold.seed if seed is None else seed
        self._n_jobs = model.params["n_jobs"] or 1
        # A one-tree forest validates the data and provides the template for all trees.
        forest = clone(model.estimator).set_params(
            n_estimators=1, random_state=copy.deepcopy(self._seed), oob_score=False, n_jobs=1
        )
        forest.fit(copy_data(fold.X), copy_data(fold.y), copy_data(fold.sample_weight))
        self.classes = forest.classes_ if is_classifier(forest) else None
        self._data = ForestData(forest, fold)
        self._first_tree, self._first_limits = forest.estimators_[0], limits
        if not self._data.matches_bootstrap(self._first_tree):
            raise UnsupportedError("this version of scikit-learn draws different bootstrap samples")

    def iter_stages(self, n_trees: Mapping[_TreeLimits, int]) -> Iterator[_ForestStage]:
        rng = check_random_state(copy.deepcopy(self._seed))
        seeds = list(enumerate(rng.randint(_MAX_INT, size=max(n_trees.values()))))
        batches = Parallel(self._n_jobs, require="sharedmem", return_as="generator")(
            delayed(self._fit_batch)(seeds[start : start + _BATCH_SIZE], n_trees)
            for start in range(0, len(seeds), _BATCH_SIZE)
        )
        for batch in batches:
            yield from batch

    def to_outputs(self, mean: np.ndarray, methods: frozenset[str]) -> MethodOutputs:
        """Convert the `mean` of the trees' predictions to the forest's outputs."""
        if self.classes is None:
            return {"predict": mean[:, 0]}
        return {m: self.classes[mean.argmax(axis=1)] if m == "predict" else mean for m in methods}

    def _fit_batch(
        self, seeds: list[tuple[int, int]], n_trees: Mapping[_TreeLimits, int]
    ) -> list[_ForestStage]:
        tree = copy.copy(self._first_tree)
        # Reseeding is much faster than construction.
        tree.random_state = np.random.RandomState(0)
        with config_context(skip_parameter_validation=True, assume_finite=True):
            return [
                self._fit_stage(tree, index, seed, [key for key, n in n_trees.items() if n > index])
                for index, seed in seeds
            ]

    def _fit_stage(
        self, tree: Any, index: int, seed: int, pending: list[_TreeLimits]
    ) -> _ForestStage:
        stage = _ForestStage({}, set())
        if index == 0:
            pending = self._record_tree(stage, self._first_tree, self._first_limits, pending)
        tree.random_state.seed(seed)
        weights = self._data.draw_weights(tree.random_state)
        while pending:
            tree.max_depth, tree.min_samples_split = pending[0]
            tree.random_state.seed(seed)
            self._data.fit_tree(tree, weights)
            pending = self._record_tree(stage, tree, pending[0], pending)
        return stage

    def _record_tree(
        self, stage: _ForestStage, tree: Any, limits: _TreeLimits, pending: list[_TreeLimits]
    ) -> list[_TreeLimits]:
        """Record the predictions of `tree` for all equivalent limits, and return the rest."""
        served = [
            limits,
            *_select_equivalent_limits(tree, limits, [key for key in pending if key != limits]),
        ]
        stage.predictions.update(dict.fromkeys(served, tree.tree_.predict(self._data.query)))
        stage.fitted_limits.add(limits)
        return [key for key in pending if key not in stage.predictions]


_SINGLE_TREE, _FOREST = SingleTreeShortcut(), ForestShortcut()
SHORTCUTS = (
    DispatchingShortcut(
        "shared trees",
        {
            "sklearn.DecisionTree": _SINGLE_TREE,
            "sklearn.ExtraTree": _SINGLE_TREE,
            "sklearn.RandomForest": _FOREST,
            "sklearn.ExtraTrees": _FOREST,
        },
    ),
)
