"""Fits a real `MLPClassifier` or `MLPRegressor` with the compiled training loop."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning

from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.equivalence import has_equal_attributes, require_equivalence
from foldwise._shortcuts.neural_network.mlp import make_check_case
from foldwise._shortcuts.neural_network.network import MLPNetwork
from foldwise._shortcuts.neural_network.trainer import MLPTrainer, require_trainer_params
from foldwise._utils.sklearn_private import MLPState, fit_with_mlp_solver

# scikit-learn's text, so that the user's warning filters apply.
_CONVERGENCE_MESSAGE = (
    "Stochastic Optimizer: Maximum iterations ({}) reached and the optimization hasn't converged "
    "yet."
)


def fit_compiled(estimator: Any, X: Any, y: Any, sample_weight: Any) -> None:
    """Run the estimator's own `fit`, with only the loop over the epochs replaced."""
    params = estimator.get_params(deep=False)
    require_trainer_params(params)
    if sample_weight is not None:
        raise UnsupportedError("sample_weight is not supported")
    variant = is_classifier(estimator), params["solver"], bool(params["early_stopping"])
    require_equivalence((_is_equivalent, *variant), partial(_is_equivalent, *variant))
    state = fit_with_mlp_solver(estimator, X, y, partial(_train_network, estimator))
    if state is not None and not state.has_converged:
        warnings.warn(_CONVERGENCE_MESSAGE.format(params["max_iter"]), ConvergenceWarning, 2)


def _train_network(estimator: Any, X: Any, Y: np.ndarray, rng: np.random.RandomState) -> MLPState:
    """Train from the initial weights of `estimator`, which is not modified."""
    params, is_classification = estimator.get_params(deep=False), is_classifier(estimator)
    if not isinstance(X, np.ndarray):
        raise UnsupportedError("sparse X is not supported")
    if Y.shape[1] > 1 and estimator.out_activation_ != "softmax":
        raise UnsupportedError("several targets are not supported")
    if is_classification and len(estimator.classes_) < 2:
        raise UnsupportedError("y has only one class")
    layer_sizes = [X.shape[1], *map(len, estimator.intercepts_)]
    network = MLPNetwork(layer_sizes, params["activation"], is_classification)
    np.concatenate(estimator.coefs_ + estimator.intercepts_, axis=None, out=network.weights)
    trainer = MLPTrainer(network, X, Y, params, rng)
    if params["batch_size"] != "auto" and params["batch_size"] > trainer.n_samples:
        raise UnsupportedError("batch_size exceeds n_samples, which scikit-learn warns of")
    trainer.train_until(params["max_iter"], lambda: None)
    weights, first_moments, second_moments = (
        [part.copy() for part in network.split_weights(flat)]
        for flat in (
            trainer.best_weights,
            trainer.buffers.first_moment,
            trainer.buffers.second_moment,
        )
    )
    return MLPState(
        weights=weights,
        first_moments=first_moments,
        second_moments=second_moments,
        learning_rate=trainer.optimizer["learning_rate"],
        n_steps=int(trainer.optimizer["n_steps"]),
        n_samples=trainer.n_samples,
        loss_curve=trainer.loss_curve,
        validation_scores=trainer.validation_scores,
        no_improvement_count=trainer.no_improvement_count,
        has_converged=trainer.has_converged,
    )


def _is_equivalent(is_classification: bool, solver: str, early_stopping: bool) -> bool:
    expected, fold = make_check_case(is_classification, solver, early_stopping)
    actual = clone(expected)
    state = fit_with_mlp_solver(actual, fold.X, fold.y, partial(_train_network, actual))
    return state is not None and has_equal_attributes(actual, expected.fit(fold.X, fold.y))
