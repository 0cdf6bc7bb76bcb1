"""Helpers that run a compiled shortcut on one fold, and generate data for all its branches."""

import warnings

import numpy as np
from hypothesis import strategies as st
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.base import clone, is_classifier

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import CandidateModel, ShortcutContext
from foldwise._shortcuts.registry import get_shortcuts
from foldwise._utils.keys import get_type_name

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def make_shortcut_inputs(estimators, fold, *, exact=True, methods=("predict",)):
    """Return the compiled shortcut, the models and the context."""
    models = [
        CandidateModel(estimator, get_type_name(estimator), estimator.get_params(deep=False))
        for estimator in estimators
    ]
    (n_train, n_columns), n_query = fold.X.shape, fold.query.shape[0]
    weighted = fold.sample_weight is not None
    context = ShortcutContext(exact, frozenset(methods), weighted, n_train, n_query, n_columns, 1)
    return get_shortcuts(models[0].kind)[0], models, context


def predict_compiled(estimators, fold, method="predict", *, exact=True):
    """Return each estimator's output, or raise `UnsupportedError` if any is not supported."""
    shortcut, models, context = make_shortcut_inputs(
        estimators, fold, exact=exact, methods=[method]
    )
    groups, outputs = {}, {}
    for index, model in enumerate(models):
        groups.setdefault(shortcut.get_group_key(model, context), []).append(index)
    for group in groups.values():
        for batch in shortcut.run([models[i] for i in group], fold, context):
            for member, output in zip(batch.members, batch.outputs[method], strict=True):
                is_label = method == "predict" and batch.classes is not None
                outputs[group[member]] = batch.classes[output] if is_label else output
    return [outputs[index] for index in range(len(models))]


def predict_reference(estimator, fold, method="predict"):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fitted = clone(estimator).fit(fold.X, fold.y, sample_weight=fold.sample_weight)
    return getattr(fitted, method)(fold.query)


def assert_bitwise_equal(estimators, fold, method=None):
    method = method or ("predict_proba" if is_classifier(estimators[0]) else "predict")
    for estimator, actual in zip(
        estimators, predict_compiled(estimators, fold, method), strict=True
    ):
        np.testing.assert_array_equal(
            actual, predict_reference(estimator, fold, method), str(estimator)
        )


def choose_one(rng, *options):
    return options[rng.integers(len(options))]


def make_edge_case_features(rng, n_samples):
    """Return continuous, tied, binary, constant, sorted, sparse and nearly constant features."""
    factories = [
        lambda: rng.normal(size=n_samples),
        lambda: rng.normal(size=n_samples).round(choose_one(rng, 0, 1, 2, 4)),
        lambda: rng.random(n_samples) < choose_one(rng, 0.05, 0.5),
        lambda: np.full(n_samples, 1.5),
        lambda: np.arange(n_samples) // choose_one(rng, 1, 3),
        lambda: rng.normal(size=n_samples) * (rng.random(n_samples) < 0.1),
        lambda: rng.integers(-6, 6, n_samples) * 6e-8,
    ]
    others = [choose_one(rng, *factories)() for _ in range(rng.integers(1, 9))]
    return np.column_stack([factories[1](), *others])


def make_random_fold(rng, target, *, input_format="dense", weights=None, n_train=None):
    """Return a random fold. `target` is a number of classes, "integer" or "fractional"."""
    n_train = n_train or choose_one(rng, 12, 60, 150, 400)
    X = make_edge_case_features(rng, n_train + choose_one(rng, 1, 40))
    y = X[:, 0] + np.sin(3 * X[:, 1]) + rng.normal(size=len(X))
    if isinstance(target, int):
        y = y.argsort().argsort() * target // len(y)
        y[:2] = 0, 1
    else:
        y = np.round(
            3 * y + choose_one(rng, 0, 1000), 0 if target == "integer" else choose_one(rng, 1, 8)
        )
    if input_format == "missing":
        X[rng.random(X.shape) < rng.choice([0, 0.1, 0.7], X.shape[1])] = np.nan
    if input_format == "sparse":
        X = sparse.csr_matrix(X)
    weight_options = {
        None: None,
        "integer": rng.integers(1, 4, n_train),
        "fractional": rng.lognormal(size=n_train),
        "zeros": rng.lognormal(size=n_train)
        * ((np.arange(n_train) < 2) | (rng.random(n_train) < 0.8)),
    }
    return Fold(
        X[:n_train],
        y[:n_train],
        (X[n_train:],),
        weight_options[weights],
        seed=int(rng.integers(2**31)),
    )


def draw_tree_params(rng):
    return {
        "max_depth": choose_one(rng, None, None, 2, 6),
        "min_samples_split": choose_one(rng, 2, 2, 7, 0.1),
        "min_samples_leaf": choose_one(rng, 1, 1, 3, 0.04),
        "max_features": choose_one(rng, None, "sqrt", "log2", 1, 0.6),
        "min_impurity_decrease": choose_one(rng, 0.0, 0.0, 0.0, 0.004),
        "max_leaf_nodes": choose_one(rng, None, None, None, 2, 9, 40),
    }


def make_random_model(rng, family, task, *, balanced=True):
    params = draw_tree_params(rng)
    if task == "Classifier":
        params["criterion"] = choose_one(rng, "gini", "gini", "entropy")
        fractional = ["balanced", {0: 0.3}] if balanced else []
        params["class_weight"] = choose_one(rng, None, None, {1: 2}, *fractional)
    seed = int(rng.integers(1000))
    seed = choose_one(rng, seed, seed, np.random.RandomState(seed))
    if family.endswith("Tree"):
        return getattr(tree, family + task)(**params, random_state=seed)
    bootstrap = choose_one(rng, True, True, False)
    if family == "Bagging":
        return getattr(ensemble, family + task)(
            getattr(tree, choose_one(rng, "DecisionTree", "ExtraTree") + task)(**params),
            n_estimators=3,
            max_samples=choose_one(rng, None, 7) if bootstrap else 2 + int(rng.integers(4)),
            max_features=choose_one(rng, 1.0, 1.0, 0.7, 2),
            bootstrap=bootstrap,
            bootstrap_features=choose_one(rng, False, False, True),
            random_state=seed,
        )
    if task == "Classifier" and balanced and rng.random() < 0.2:
        params["class_weight"] = "balanced_subsample"
    max_samples = choose_one(rng, None, None, 0.6, 30) if bootstrap else None
    return getattr(ensemble, family + task)(
        3, **params, bootstrap=bootstrap, max_samples=max_samples, random_state=seed
    )
