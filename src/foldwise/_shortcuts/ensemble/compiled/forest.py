"""Compiled shortcut for decision trees, random forests, extra trees and bagged trees."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import sklearn
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    Fallback,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts.ensemble.compiled import common
from foldwise._shortcuts.ensemble.compiled.arithmetic import require_reproducible_order
from foldwise._shortcuts.ensemble.compiled.base import (
    CompiledTreeShortcut,
    requires_bitwise_exact,
)
from foldwise._shortcuts.ensemble.compiled.builders import add_trees, get_tree_targets, make_builder
from foldwise._shortcuts.ensemble.compiled.parameters import (
    SUPPORTED_PARAMS,
    TREE_KINDS,
    check_tree_params,
    get_tree_params,
    is_classifier_model,
    make_tree_config,
)
from foldwise._shortcuts.ensemble.compiled.sampling import TreeSampler, make_sampler
from foldwise._shortcuts.equivalence import require_equivalence
from foldwise._tree import state
from foldwise._utils.keys import freeze_params, freeze_value

_IGNORED_PARAMS = ("n_jobs", "oob_score", "verbose", "warm_start")  # no effect on predictions
_SHARED_PARAMS = ("max_depth", "min_samples_split", "max_features", "ccp_alpha")
_MAX_VOTE_BYTES = 2**25

_Limit = tuple[int, int, float]  # max_depth, min_samples_split, ccp_alpha


class CompiledForestShortcut(CompiledTreeShortcut):
    """Evaluates all `n_estimators` from one sequence of trees, shared between growth limits."""

    name = "compiled trees"
    supported_params = SUPPORTED_PARAMS.union(
        _IGNORED_PARAMS,
        {"bootstrap", "bootstrap_features", "estimator", "max_samples", "n_estimators"},
    )

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        params, tree_params = model.params, get_tree_params(model)
        _check_supported(model, context)
        is_bagging = "estimator" in params
        excluded = ("estimator",) if is_bagging else _SHARED_PARAMS
        # "sqrt" and "log2" often resolve to the same number, which depends on the transformed fold.
        max_features = tree_params["max_features"]
        return (
            model.kind,
            freeze_params(params, "n_estimators", *_IGNORED_PARAMS, *excluded),
            freeze_params(tree_params, "random_state", *_SHARED_PARAMS) if is_bagging else None,
            "named" if isinstance(max_features, str) else freeze_value(max_features),
            tree_params["ccp_alpha"] > 0,
        )

    def supports_target_matrix(self, model: CandidateModel, context: ShortcutContext) -> bool:
        return context.n_target_columns > 1 and "Bagging" not in model.kind

    def is_faster_if_inexact(self, model: CandidateModel, context: ShortcutContext) -> bool:
        return requires_bitwise_exact(model, context) and not is_classifier_model(model)

    def is_overhead_bound(self, models: Sequence[CandidateModel], context: ShortcutContext) -> bool:
        return models[0].kind in TREE_KINDS and context.n_train * context.n_features <= 15_000

    def count_fits(self, models: Sequence[CandidateModel], context: ShortcutContext) -> int:
        return len({freeze_value(get_tree_params(model)["max_features"]) for model in models})

    def predict_group(
        self,
        models: Sequence[CandidateModel],
        fold: Fold,
        methods: frozenset[str],
        bitwise_exact: bool,
    ) -> Iterator[BatchPredictions | Fallback]:
        for forest in iter_forest_groups(models, fold, bitwise_exact):
            _verify_against_sklearn(models[0], forest.get_code_path(), bitwise_exact)
            yield from forest.iter_predictions(methods)


class _CodePath(NamedTuple):
    """The options that select a path through the compiled code."""

    n_classes: int  # 0, 2, or 3 for multiclass
    entropy: bool
    random_splits: bool
    sklearn_order: bool
    best_first: bool
    pruned: bool
    n_outputs: int  # 1, or 2 for several
    regression_criterion: str


@dataclass(frozen=True)
class ForestGroup:
    """Models that differ only in `n_estimators` and growth limits."""

    fold: Fold
    y: np.ndarray
    classes: np.ndarray | None
    config: state.TreeConfig
    sampler: TreeSampler
    seeds: np.ndarray
    members: Mapping[_Limit, Mapping[int, list[int]]]  # by limit, then n_estimators
    bitwise_exact: bool

    def get_code_path(self) -> _CodePath:
        config = self.config
        return _CodePath(
            min(config.n_classes, 3),
            config.entropy,
            config.random_splits,
            config.sklearn_order,
            config.max_leaf_nodes > 0,
            any(ccp_alpha > 0 for *_, ccp_alpha in self.members),
            min(config.n_outputs, 2),
            config.regression_criterion,
        )

    def iter_predictions(self, methods: frozenset[str]) -> Iterator[BatchPredictions | Fallback]:
        if self.config.n_outputs > 1 and methods != {"predict"}:
            raise UnsupportedError("predict_proba is not supported with several outputs")
        builder = make_builder(self.fold, self.y, self.config)
        shape = (int(builder.progress["n_test_samples"]), self.config.n_values)
        limits = sorted(self.members, key=lambda limit: (limit[1], -limit[0]))
        step = max(1, _MAX_VOTE_BYTES // (8 * math.prod(shape)))
        for start in range(0, len(limits), step):
            limit_chunk = limits[start : start + step]
            votes, n_fits = np.zeros((len(limit_chunk), *shape)), 1
            limit_records = state.make_limits(limit_chunk)
            for n_trees in self._build_trees(builder, limit_chunk, limit_records, votes):
                for limit, is_sensitive, total in zip(
                    limit_chunk, limit_records["is_rounding_sensitive"], votes, strict=True
                ):
                    members = self.members[limit].get(n_trees)
                    if members and is_sensitive and self.bitwise_exact:
                        yield Fallback(members, "pruning at this ccp_alpha depends on rounding")
                    elif members:
                        outputs = self._make_outputs(total / n_trees, methods, len(members))
                        yield BatchPredictions(members, outputs, self.classes, n_fits)
                        n_fits = 0

    def _build_trees(
        self,
        builder: Any,
        limits: list[_Limit],
        limit_records: np.ndarray,
        votes: np.ndarray,
    ) -> Iterator[int]:
        """Add tree predictions to `votes`, and yield at each requested `n_estimators`."""
        max_trees = np.array([max(self.members[limit]) for limit in limits])
        cells_per_tree = len(self.y) * self.config.max_features * len(limits) + votes.size
        max_batch_size = common.MAX_BATCH_CELLS // (len(self.y) + self.config.n_columns)
        n_built = 0
        for n_trees in sorted({n_trees for limit in limits for n_trees in self.members[limit]}):
            for chunk in common.iter_chunks(
                self.fold, n_built, n_trees, cells_per_tree, max_batch_size
            ):
                limit_records["n_trees"] = max_trees - chunk.start
                batch = self.sampler.draw_batch(self.seeds[chunk.start : chunk.stop])
                add_trees(builder, batch, limit_records, votes)
            yield (n_built := n_trees)

    def _make_outputs(
        self, mean: np.ndarray, methods: frozenset[str], n_members: int
    ) -> dict[str, np.ndarray]:
        values = mean.reshape(len(mean), *self.y.shape[1:], -1)
        predicted = values[..., 0] if self.classes is None else values.argmax(axis=-1)
        outputs = {"predict": predicted, "predict_proba": mean}
        return common.broadcast_outputs({name: outputs[name] for name in methods}, n_members)


def iter_forest_groups(
    models: Sequence[CandidateModel], fold: Fold, bitwise_exact: bool, full_trees: bool = False
) -> Iterator[ForestGroup]:
    model, tree_params = models[0], get_tree_params(models[0])
    classes, y = get_tree_targets(model, fold)
    n_outputs = y.size // len(y)
    shape = np.shape(fold.X)
    sampler = make_sampler(
        model.params, tree_params, shape, common.get_sample_weights(fold), classes, y
    )
    exact_sums = sampler.min_weight == math.inf and (
        classes is not None or common.has_exact_squares(y, n_outputs * sampler.max_total_weight)
    )
    exact_sums &= tree_params["criterion"] != "poisson"  # Its impurity is a sum of logarithms.
    sklearn_order = bitwise_exact and not exact_sums
    n_trees = max(map(_get_n_estimators, models))
    seeds = (
        common.make_random_state(model, fold)
        .randint(state.SEED_LIMIT, size=n_trees)
        .astype(np.int64)
    )

    # Best-first growth and pruning depend on all branches.
    if full_trees or tree_params["max_leaf_nodes"] or tree_params["ccp_alpha"]:
        growth_mode = state.FULL_TREE
    else:
        growth_mode = state.UNTIL_PREDICTED if bitwise_exact else state.TEST_PATHS
    for group_model, by_limit in _group_by_config(models, (len(y), sampler.n_columns)):
        config = make_tree_config(
            group_model,
            (len(y), sampler.n_columns),
            growth_mode=growth_mode,
            n_classes=0 if classes is None else len(classes),
            n_outputs=n_outputs,
            sklearn_order=sklearn_order,
            min_weight=sampler.min_weight,
            max_total_weight=sampler.max_total_weight,
        )
        if sklearn_order and (config.random_splits or config.needs_general_builder):
            common.check_dense_input(fold)
        elif sklearn_order:
            require_reproducible_order(fold)
        yield ForestGroup(fold, y, classes, config, sampler, seeds, by_limit, bitwise_exact)


def _group_by_config(
    models: Sequence[CandidateModel], shape: tuple[int, int]
) -> Iterable[tuple[CandidateModel, Any]]:
    """Return one model per `TreeConfig`, with the model indices by limit and `n_estimators`."""
    groups: dict[Hashable, tuple[CandidateModel, Any]] = {}
    for index, model in enumerate(models):
        tree_params = get_tree_params(model)
        sizes = common.resolve_size_params(tree_params, *shape)
        _, members = groups.setdefault(sizes[:2], (model, defaultdict(dict)))
        limit = sizes.max_depth, sizes.min_samples_split, float(tree_params["ccp_alpha"])
        members[limit].setdefault(_get_n_estimators(model), []).append(index)
    return groups.values()


def _get_n_estimators(model: CandidateModel) -> int:
    return int(model.params.get("n_estimators", 1))


def _check_supported(model: CandidateModel, context: ShortcutContext) -> None:
    params = model.params
    if context.methods - (
        {"predict", "predict_proba"} if is_classifier_model(model) else {"predict"}
    ):
        raise UnsupportedError("the scorer requires a response method that trees do not have")
    check_tree_params(model)
    if callable(oob := params.get("oob_score")):
        raise UnsupportedError("a callable oob_score is not supported")
    if oob and (not params["bootstrap"] or params["warm_start"]):
        raise UnsupportedError("oob_score requires bootstrap=True and warm_start=False")
    if "estimator" in params:
        if sklearn.get_config()["enable_metadata_routing"]:
            raise UnsupportedError("bagging is not supported with enable_metadata_routing=True")
    elif params.get("max_samples") is not None and not params["bootstrap"]:
        raise UnsupportedError("max_samples requires bootstrap=True")


def _verify_against_sklearn(
    model: CandidateModel, code_path: _CodePath, bitwise_exact: bool
) -> None:
    """Compare a small model of the same class, criterion and splitter with scikit-learn's."""

    def is_equivalent() -> bool:
        check_model, fold = make_check_inputs(model, code_path, bitwise_exact)
        method = "predict_proba" if code_path.n_classes and code_path.n_outputs == 1 else "predict"
        actual = next(
            next(iter_forest_groups([check_model], fold, True)).iter_predictions(
                frozenset({method})
            )
        )
        expected = getattr(check_model.estimator.fit(fold.X, fold.y), method)(fold.query)
        return isinstance(actual, BatchPredictions) and np.allclose(
            actual.outputs[method][0], expected, rtol=0, atol=0 if bitwise_exact else 1e-9
        )

    require_equivalence((model.kind, code_path, bitwise_exact), is_equivalent)


def make_check_inputs(
    model: CandidateModel, code_path: _CodePath, bitwise_exact: bool
) -> tuple[CandidateModel, Fold]:
    """Return a small model of the class of `model` that takes `code_path`, and its data."""
    estimator = _make_check_estimator(model, code_path, bitwise_exact)
    is_general = code_path.n_outputs > 1 or code_path.regression_criterion != "squared_error"
    fold = common.make_check_fold(code_path.n_classes, not code_path.sklearn_order, not is_general)
    if is_general:
        y = np.abs(fold.y)
        fold = replace(fold, y=y if code_path.n_outputs == 1 else np.column_stack([y, y[::-1]]))
    return CandidateModel(estimator, model.kind, estimator.get_params(deep=False)), fold


def _make_check_estimator(model: CandidateModel, code_path: _CodePath, bitwise_exact: bool) -> Any:
    # Unless `bitwise_exact`, a shallow tree keeps rounding from affecting the splits.
    tree_params: dict[str, Any] = {"max_features": 3, "max_depth": None if bitwise_exact else 2}
    if code_path.best_first:
        tree_params["max_leaf_nodes"] = 25
    if code_path.pruned:
        tree_params["ccp_alpha"] = math.pi / (300 if code_path.n_classes else 30)
    if code_path.n_classes:
        tree_params["criterion"] = "entropy" if code_path.entropy else "gini"
        if code_path.sklearn_order and code_path.n_outputs == 1:
            tree_params["class_weight"] = "balanced"
    else:
        tree_params["criterion"] = code_path.regression_criterion
    splitter = {"splitter": "random" if code_path.random_splits else "best"}
    cls = type(model.estimator)
    if model.kind in TREE_KINDS:
        return cls(**tree_params, **splitter, random_state=0)
    if "estimator" in model.params:
        base = DecisionTreeClassifier if code_path.n_classes else DecisionTreeRegressor
        return cls(base(**tree_params, **splitter), n_estimators=6, random_state=0)
    if code_path.n_classes and code_path.n_outputs == 1:
        tree_params["class_weight"] = (
            "balanced_subsample" if code_path.sklearn_order else "balanced"
        )
    return cls(6, **tree_params, bootstrap=True, random_state=0)


SHORTCUTS = (CompiledForestShortcut(),)
