"""The epochs of a multi-layer perceptron, with scikit-learn's batches and stopping rules."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.neural_network.network import MLPNetwork, to_class_proba, to_input_matrix
from foldwise._solvers.mlp_training import OPTIMIZER, TrainingBuffers, TrainingData, train_batches

SOLVERS = ("adam", "sgd")
_FLOAT_PARAMS = ("alpha", "beta_1", "beta_2", "epsilon", "learning_rate_init", "momentum")
_AUTO_BATCH_SIZE = 200
_MIN_ADAPTIVE_RATE = 1e-6
_OPERATIONS_PER_CALL = 200_000_000  # rows x weights; about a tenth of a second
_UPDATE_COST = 16  # of one optimizer step, in rows


def require_trainer_params(params: Mapping[str, Any]) -> None:
    """Decline the parameters that `MLPTrainer` does not support."""
    if params["solver"] not in SOLVERS:
        raise UnsupportedError(f"solver={params['solver']!r} is not supported")
    if params.get("loss", "squared_error") != "squared_error":
        raise UnsupportedError(f"loss={params['loss']!r} is not supported")
    for name in (*_FLOAT_PARAMS, "power_t", "tol"):
        if not isinstance(params[name], float | int | np.integer):
            raise UnsupportedError(f"{name} is neither a float64 nor an integer")


class MLPTrainer:
    """Trains `network.weights` in place, and records the history of the epochs."""

    def __init__(
        self,
        network: MLPNetwork,
        X: np.ndarray,
        Y: np.ndarray,
        params: Mapping[str, Any],
        rng: np.random.RandomState,
    ) -> None:
        if X.dtype != np.float64:
            raise UnsupportedError("X is float32, whose rounding errors training amplifies")
        self._network, self._params, self._rng = network, params, rng
        self.loss_curve: list[np.float64] = []
        self.validation_scores: list[float] = []
        self.best_score, self.no_improvement_count = -np.inf, 0  # The score may be minus the loss.
        self.best_weights, self.has_converged = network.weights, False
        if params["early_stopping"]:
            train, validation = _split_validation_rows(network, Y, params, rng)
            self._validation_data = X[validation], Y[validation]
            X, Y, self.best_weights = X[train], Y[train], network.weights.copy()
        self._X, self.n_samples = np.require(X, requirements="A"), len(X)
        batch_size = _AUTO_BATCH_SIZE if params["batch_size"] == "auto" else params["batch_size"]
        batch_size = min(int(batch_size), len(X))
        self._data = TrainingData(
            to_input_matrix(self._X),
            np.ascontiguousarray(self._X) if params["shuffle"] else np.empty((0, 0)),
            np.ascontiguousarray(Y, dtype=np.float64),
            np.arange(len(X)),
            batch_size,
        )
        self.buffers = TrainingBuffers(
            np.empty(batch_size * X.shape[1]),
            np.empty(batch_size * Y.shape[1]),
            np.empty((batch_size + 1) * network.n_units),
            *np.zeros((3, len(network.weights))),
        )
        self._batch_network = network.allocate_buffers(network.weights, batch_size)
        self.optimizer = _make_optimizer(params)

    def train_until(self, max_iter: int, check_cancelled: Callable[[], None]) -> None:
        """Continue until convergence or epoch `max_iter`. The result is `best_weights`."""
        while len(self.loss_curve) < max_iter and not self.has_converged:
            self.loss_curve.append(self._run_epoch(check_cancelled))
            self._update_best_score()
            self._update_learning_rate()
        if not np.isfinite(self._network.weights).all():
            raise UnsupportedError("the weights are not finite")

    def _run_epoch(self, check_cancelled: Callable[[], None]) -> np.float64:
        """Return the mean loss of the epoch."""
        data, total_loss = self._data, 0.0
        if self._params["shuffle"]:
            self._rng.shuffle(data.order)
        batch_cost = (data.batch_size + _UPDATE_COST) * len(self._network.weights)
        step = data.batch_size * (1 + _OPERATIONS_PER_CALL // batch_cost)
        arguments = self._batch_network, self.optimizer, data, self.buffers
        for start in range(0, self.n_samples, step):
            check_cancelled()
            end = min(start + step, self.n_samples)
            total_loss = train_batches(*arguments, start, end, total_loss)
        if not np.isfinite(total_loss):
            raise UnsupportedError("the loss is not finite")
        return np.float64(total_loss / self.n_samples)

    def _update_best_score(self) -> None:
        score: float = -self.loss_curve[-1]
        if self._params["early_stopping"]:
            score = self._compute_validation_score()
            self.validation_scores.append(score)
            if score > self.best_score:
                self.best_weights = self._network.weights.copy()
        is_stalled = score < self.best_score + self._params["tol"]
        self.no_improvement_count = self.no_improvement_count + 1 if is_stalled else 0
        self.best_score = max(self.best_score, score)

    def _compute_validation_score(self) -> float:
        X, Y = self._validation_data
        outputs = self._network.predict(self._network.weights, X)
        if not self._network.is_classification:
            return r2_score(Y, outputs[:, 0])
        predicted, expected = (to_class_proba(values).argmax(axis=1) for values in (outputs, Y))
        return float(np.mean(predicted == expected))

    def _update_learning_rate(self) -> None:
        """Follow SGD's schedule, and stop if the score has stalled and the rate cannot fall."""
        params, optimizer = self._params, self.optimizer
        schedule = params["learning_rate"] if params["solver"] == "sgd" else "constant"
        if schedule == "invscaling":
            decay = (len(self.loss_curve) * self.n_samples + 1) ** params["power_t"]
            optimizer["learning_rate"] = float(params["learning_rate_init"]) / decay
        if self.no_improvement_count <= params["n_iter_no_change"]:
            return
        if schedule == "adaptive" and optimizer["learning_rate"] > _MIN_ADAPTIVE_RATE:
            optimizer["learning_rate"] /= 5.0
            self.no_improvement_count = 0
        else:
            self.has_converged = True


def _make_optimizer(params: Mapping[str, Any]) -> Any:
    optimizer = np.zeros(1, OPTIMIZER)[0]
    for name in (*_FLOAT_PARAMS, "nesterovs_momentum"):
        optimizer[name] = params[name]
    optimizer["learning_rate"] = params["learning_rate_init"]
    optimizer["is_adam"] = params["solver"] == "adam"
    return optimizer


def _split_validation_rows(
    network: MLPNetwork, Y: np.ndarray, params: Mapping[str, Any], rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and validation rows. scikit-learn stratifies only two classes."""
    stratify = Y[:, 0] if network.is_classification and Y.shape[1] == 1 else None
    train, validation = train_test_split(
        np.arange(len(Y)),
        test_size=params["validation_fraction"],
        random_state=rng,
        stratify=stratify,
    )
    if len(validation) < 2:
        raise UnsupportedError("validation_fraction leaves fewer than 2 validation rows")
    return train, validation
