"""Multi-layer perceptrons: scikit-learn's algorithm, with one training run for all `max_iter`."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.neural_network import MLPClassifier, MLPRegressor

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts.equivalence import require_equivalence
from foldwise._shortcuts.inputs import encode_labels, get_features, get_targets
from foldwise._shortcuts.neural_network.network import MLPNetwork, to_class_proba
from foldwise._shortcuts.neural_network.trainer import MLPTrainer, require_trainer_params
from foldwise._shortcuts.outputs import get_query_slices
from foldwise._shortcuts.prefixes import SizeShortcut, is_integer, parse_names
from foldwise._shortcuts.solver_utils import require_seed, warn_unconverged
from foldwise._utils.keys import get_type_name


class MLPShortcut(SizeShortcut):
    """Predicts whenever the epoch count reaches the `max_iter` of a candidate."""

    name = "network epochs"
    supported_params = parse_names(
        """hidden_layer_sizes activation solver alpha batch_size learning_rate learning_rate_init
        power_t max_iter shuffle random_state tol warm_start momentum nesterovs_momentum
        early_stopping validation_fraction beta_1 beta_2 epsilon n_iter_no_change max_fun"""
    )
    size_parameter = "max_iter"
    supports_threads = True

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        params = model.params
        require_trainer_params(params)
        if context.weighted:
            raise UnsupportedError("sample_weight is not supported")
        if not all(is_integer(size) and size > 0 for size in _get_hidden_sizes(model)):
            raise UnsupportedError("hidden_layer_sizes must contain positive integers")
        require_seed(params)
        return super().get_group_key(model, context)

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions]:
        params, is_classification = models[0].params, models[0].kind.endswith("Classifier")
        variant = is_classification, params["solver"], bool(params["early_stopping"])
        require_equivalence((_is_equivalent, *variant), partial(_is_equivalent, *variant))
        classes, network, trainer = _start_training(models[0], fold)
        query = get_features(fold)[1]
        for stage, (max_iter, indices) in enumerate(
            self.group_by_size(models, range(len(models))).items()
        ):
            trainer.train_until(max_iter, fold.check_cancelled)
            if not trainer.has_converged:
                warn_unconverged(params["solver"], max_iter)
            activations = np.concatenate(
                [network.predict(trainer.best_weights, query[r]) for r in get_query_slices(fold)]
            )
            outputs = _to_outputs(activations, is_classification)
            repeated = {
                method: np.repeat(outputs[method][None], len(indices), axis=0)
                for method in context.methods
            }
            yield BatchPredictions(indices, repeated, classes, int(stage == 0))


def make_check_case(is_classification: bool, solver: str, early_stopping: bool) -> tuple[Any, Fold]:
    """Return an estimator that converges after three epochs, without a warning, and its data."""
    X, y = np.random.default_rng(0).normal(size=(24, 3)), np.arange(24) % (3 - early_stopping)
    estimator = (MLPClassifier if is_classification else MLPRegressor)(
        hidden_layer_sizes=(9, 4),
        activation="tanh" if solver == "adam" else "logistic",
        solver=solver,
        batch_size=10,
        early_stopping=early_stopping,
        tol=10.0,
        n_iter_no_change=1,
        random_state=0,
    )
    return estimator, Fold(X, y, (X,))


def _is_equivalent(is_classification: bool, solver: str, early_stopping: bool) -> bool:
    estimator, fold = make_check_case(is_classification, solver, early_stopping)
    model = CandidateModel(estimator, get_type_name(estimator), estimator.get_params())
    _, network, trainer = _start_training(model, fold)
    trainer.train_until(estimator.max_iter, fold.check_cancelled)
    method = "predict_proba" if is_classification else "predict"
    actual = _to_outputs(network.predict(trainer.best_weights, fold.X), is_classification)[method]
    expected = getattr(estimator.fit(fold.X, fold.y), method)(fold.X)
    return np.array_equal(actual, expected) and trainer.loss_curve == estimator.loss_curve_


def _start_training(
    model: CandidateModel, fold: Fold
) -> tuple[np.ndarray | None, MLPNetwork, MLPTrainer]:
    """Return the classes, or None, and an initialized network with its trainer."""
    X, seed = get_features(fold)[0], model.params["random_state"]
    classes, Y = _encode_targets(fold, model.kind.endswith("Classifier"))
    rng = np.random.RandomState(fold.seed if seed is None else seed)
    layer_sizes = [X.shape[1], *_get_hidden_sizes(model), Y.shape[1]]
    network = MLPNetwork(layer_sizes, model.params["activation"], classes is not None)
    network.initialize_weights(rng)
    return classes, network, MLPTrainer(network, X, Y, model.params, rng)


def _get_hidden_sizes(model: CandidateModel) -> list[int]:
    sizes = model.params["hidden_layer_sizes"]
    return list(sizes) if np.iterable(sizes) else [sizes]


def _encode_targets(fold: Fold, is_classification: bool) -> tuple[np.ndarray | None, np.ndarray]:
    """Return the classes, or None, and one target column per output unit."""
    if not is_classification:
        return None, get_targets(fold)[:, None]
    classes, codes = encode_labels(fold)
    return classes, (codes[:, None] == np.arange(len(classes) == 2, len(classes))).astype(float)


def _to_outputs(activations: np.ndarray, is_classification: bool) -> dict[str, np.ndarray]:
    if not is_classification:
        return {"predict": activations[:, 0]}
    proba = to_class_proba(activations)
    return {"predict": proba.argmax(axis=1), "predict_proba": proba}


SHORTCUTS = (MLPShortcut(),)
