"""Fits a real decision tree, forest or bagging ensemble with the compiled tree builder."""

import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain
from numbers import Integral
from threading import Event, Lock
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import check_array, check_random_state

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import CandidateModel, UnsupportedError
from foldwise._shortcuts.compiled_fit import fit_with_overrides, get_thread_count
from foldwise._shortcuts.ensemble.compiled import common
from foldwise._shortcuts.ensemble.compiled.builders import add_trees, get_table, make_builder
from foldwise._shortcuts.ensemble.compiled.fitted_trees import (
    ROOT_ONLY,
    TreeFactory,
    have_equal_nodes,
    make_fit_inputs,
)
from foldwise._shortcuts.ensemble.compiled.forest import (
    CompiledForestShortcut,
    ForestGroup,
    iter_forest_groups,
    make_check_inputs,
)
from foldwise._shortcuts.ensemble.compiled.parameters import TREE_KINDS, is_classifier_model
from foldwise._shortcuts.equivalence import require_equivalence
from foldwise._tree import state
from foldwise._tree.bootstrap import draw_first_seeds
from foldwise._tree.export import ExportBuffers
from foldwise._utils import sklearn_private

_generator_lock = Lock()


def fit_compiled(estimator: Any, X: Any, y: Any, sample_weight: Any) -> None:
    model, fold = make_fit_inputs(CompiledForestShortcut(), estimator, X, y, sample_weight)
    if model.params.get("bootstrap_features"):
        raise UnsupportedError("bootstrap_features=True is not supported")
    if model.params.get("oob_score") and fold.y.ndim > 1:
        raise UnsupportedError("oob_score=True is not supported with several outputs")
    generator = check_random_state(estimator.random_state)
    with _generator_lock:  # Reserve the seeds, since other threads may share the generator.
        initial_state = copy.deepcopy(generator)
        generator.randint(state.SEED_LIMIT, size=model.params.get("n_estimators", 1))
    model = replace(model, params={**model.params, "random_state": initial_state})
    try:
        group = _plan_trees(model, fold)
        _verify_against_sklearn(model, group)
        _fit_group(model, group, y)
    except Exception:  # The ordinary fit raises scikit-learn's error, if there is one.
        if isinstance(estimator.random_state, Integral):  # No shared generator has advanced.
            raise
        fit_with_overrides(estimator, X, y, sample_weight, random_state=initial_state)


def _plan_trees(model: CandidateModel, fold: Fold) -> ForestGroup:
    group = next(iter_forest_groups([model], fold, bitwise_exact=True, full_trees=True))
    get_table(group.fold, group.config)  # Cached before any thread needs it.
    return group


def _fit_group(model: CandidateModel, group: ForestGroup, y: Any) -> None:
    """Set all fitted attributes of `model.estimator`. `y` is the caller's target."""
    estimator, shape = model.estimator, (len(group.y), group.config.n_columns)
    factory = TreeFactory(_fit_template(model, group.fold, y), model, shape)
    # Until all trees are built, the estimator has none, so an interrupted fit cannot predict.
    if model.kind in TREE_KINDS:
        del estimator.tree_
    trees, columns = _build_in_threads(group, factory, get_thread_count(estimator))
    factory.check_root(trees[0])
    if model.kind in TREE_KINDS:
        estimator.tree_ = trees[0].tree_
        return
    is_bagging = "estimator" in model.params
    tree_seeds = draw_first_seeds(group.seeds) if is_bagging else group.seeds
    for tree, seed in zip(trees, tree_seeds.tolist(), strict=True):
        tree.random_state = seed
    estimator.estimators_ = trees
    if is_bagging:
        dtype = estimator.estimators_features_[0].dtype
        estimator.estimators_features_ = [indices.astype(dtype) for indices in columns]
        sklearn_private.set_bagging_seeds(estimator, group.seeds)
    if estimator.oob_score:
        X = check_array(group.fold.X, "csr", dtype=np.float32, ensure_all_finite=False)
        targets = group.y if is_bagging and group.classes is not None else group.y.astype(float)
        sklearn_private.set_oob_attributes(estimator, X, targets)


def _fit_template(model: CandidateModel, fold: Fold, y: Any) -> Any:
    """Run the ordinary fit with one tree of one node, and return that tree."""
    estimator, random_state = model.estimator, copy.deepcopy(model.params["random_state"])
    fit = partial(
        fit_with_overrides, estimator, fold.X, y, fold.sample_weight, random_state=random_state
    )
    if model.kind in TREE_KINDS:
        return fit(**ROOT_ONLY)
    fit = partial(fit, n_estimators=1, n_jobs=1, oob_score=False)
    if "estimator" not in model.params:
        return fit(**ROOT_ONLY).estimators_.pop()
    if (base := estimator.estimator) is None:
        base = DecisionTreeClassifier() if is_classifier_model(model) else DecisionTreeRegressor()
    fit(estimator=clone(base).set_params(**ROOT_ONLY)).estimator_ = base
    return estimator.estimators_.pop()


def _build_in_threads(
    group: ForestGroup, factory: TreeFactory, n_threads: int
) -> tuple[list[Any], list[np.ndarray]]:
    stop_event, n_threads = Event(), min(n_threads, len(group.seeds))
    build_chunk = partial(_build_trees, group, factory, stop_event)
    if n_threads == 1:
        return build_chunk(group.seeds)
    with ThreadPoolExecutor(n_threads) as executor:
        try:
            chunks = list(executor.map(build_chunk, np.array_split(group.seeds, n_threads)))
        finally:
            stop_event.set()
    trees, columns = zip(*chunks, strict=True)
    return [*chain.from_iterable(trees)], [*chain.from_iterable(columns)]


def _build_trees(
    group: ForestGroup, factory: TreeFactory, stop_event: Event, seeds: np.ndarray
) -> tuple[list[Any], list[np.ndarray]]:
    """Return the fitted tree for each of `seeds`, and the columns of X that it was given."""
    builder = make_builder(group.fold, group.y, group.config)
    n_columns = len(builder.table.columns)
    builder.progress["searches_last_leaves"] = True
    limits, export = state.make_limits(list(group.members)), factory.make_buffers(len(seeds))
    votes = np.zeros((1, 1, export.values.shape[1]))
    trees: list[Any] = []
    columns: list[np.ndarray] = []
    cells_per_tree = len(group.y) * group.config.max_features
    max_size = min(len(export.trees), common.MAX_BATCH_CELLS // len(group.y))
    fold = replace(group.fold, stop_event=stop_event)
    for chunk in common.iter_chunks(fold, 0, len(seeds), cells_per_tree, max_size):
        batch = group.sampler.draw_batch(seeds[chunk.start : chunk.stop])
        limits["n_trees"] = len(chunk)
        add_trees(builder, batch, limits, votes, export)
        if limits["is_rounding_sensitive"]:
            raise UnsupportedError("pruning at this ccp_alpha depends on rounding")
        if group.config.n_columns < n_columns:
            _renumber_features(export, batch.columns, n_columns)
        trees.extend(factory.iter_trees(export, len(chunk)))
        columns.extend(np.broadcast_to(batch.columns, (len(chunk), group.config.n_columns)))
    return trees, columns


def _renumber_features(export: ExportBuffers, columns: np.ndarray, n_columns: int) -> None:
    """Convert the features of each tree from columns of X to indices into its `columns`."""
    indices = np.zeros(n_columns, np.int64)
    for (start, end, _), tree_columns in zip(export.trees.tolist(), columns, strict=False):
        indices[tree_columns] = np.arange(len(tree_columns))
        features = export.nodes["feature"][start:end]
        np.copyto(features, indices[features], where=features >= 0)


def _verify_against_sklearn(model: CandidateModel, group: ForestGroup) -> None:
    """Compare all nodes of a small model on the same code path with scikit-learn's."""
    code_path = group.get_code_path()

    def is_equivalent() -> bool:
        check_model, fold = make_check_inputs(model, code_path, bitwise_exact=True)
        expected = clone(check_model.estimator).fit(fold.X, fold.y)
        fold = replace(fold, queries=(fold.X[:1],), key=("fit",))
        _fit_group(check_model, _plan_trees(check_model, fold), fold.y)
        trees = (
            getattr(model, "estimators_", [model]) for model in (check_model.estimator, expected)
        )
        return all(map(have_equal_nodes, *trees, strict=True))

    require_equivalence(("forest fit", model.kind, code_path), is_equivalent)
