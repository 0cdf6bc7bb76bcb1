"""A neural network for tables, sized for one processor core.

Its inputs are the features and piecewise linear embeddings of the numeric ones (Gorishniy et al.,
2022). Several members share all weights except a scale per input, as in TabM (Gorishniy et al.,
2025). The scales learn faster than the other weights, as in RealMLP (Holzmüller et al., 2024).
"""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax
from threadpoolctl import ThreadpoolController

from foldwise.auto._standalone.early_stopping import (
    EarlyStoppingEstimator,
    LossMonitor,
    SampleBatch,
)
from foldwise.auto._standalone.network_operations import EMBEDDING_SIZE, NetworkOperations
from foldwise.auto._standalone.network_sampling import iter_batches, iter_dropout_masks


@cache
def get_blas_controller() -> Any:
    """Inspecting the loaded libraries takes milliseconds, so it is done once."""
    return ThreadpoolController().select(user_api="blas")


class NetworkWeights:
    """Views of one flat array, and the passes that use them.

    shapes : those of the embeddings' increments, the members' scales and each layer's matrix,
        whose last row is its bias.
    """

    def __init__(self, shapes: np.ndarray, flat: np.ndarray, operations: Any) -> None:
        parts = np.split(flat, np.cumsum(shapes.prod(axis=1))[:-1])
        views: list[np.ndarray] = [*map(np.reshape, parts, shapes, strict=True)]
        self.increments, self.scales, *blocks = views
        self.layers = [(block[:-1], block[-1]) for block in blocks]
        self.operations = operations
        # An embedding is the centered cumulative sum of its increments, which makes it smooth.
        steps = np.tri(len(self.increments) + 1, len(self.increments), -1, np.float32)
        self.basis = (steps - steps.mean(axis=0)) * (4 / len(steps) ** 0.5)

    def embed_rows(self, X: np.ndarray, positions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        features = np.empty((len(rows), self.scales.shape[1]), np.float32)
        self.operations.embed_rows(X, positions, rows, self.basis.dot(self.increments), features)
        return features

    def forward(self, features: np.ndarray, masks: Any = None) -> tuple[np.ndarray, list[Any]]:
        """Return the outputs as columns, and each layer's inputs with their derivatives.

        `features` has the shape (rows, members, inputs), or (rows, 1, inputs) to use every member.
        """
        values = (features * self.scales).reshape(-1, self.scales.shape[1])
        tape: list[Any] = [(values, None)]
        for matrix, bias in self.layers[:-1]:
            values = values.dot(matrix)
            derivative = np.empty_like(values)
            self.operations.apply_activation(values, bias, derivative)
            if masks:
                values *= (mask := next(masks))
                derivative *= mask
            tape.append((values, derivative))
        matrix, bias = self.layers[-1]
        return matrix.T.dot(values.T) + bias[:, None], tape

    def backward(
        self, features: np.ndarray, tape: list[Any], delta: np.ndarray, gradient: NetworkWeights
    ) -> np.ndarray:
        """Fill the layers and scales of `gradient`, and return the gradient of `features`."""
        ones = np.ones(len(delta), np.float32)  # A product is faster than a sum over rows.
        for depth in reversed(range(len(tape))):
            inputs, derivative = tape[depth]
            inputs.T.dot(delta, gradient.layers[depth][0])
            ones.dot(delta, gradient.layers[depth][1])
            delta = delta.dot(self.layers[depth][0].T)
            if depth:
                delta *= derivative
        by_member = delta.reshape(features.shape)
        (by_member * features).sum(axis=0, out=gradient.scales)
        by_member *= self.scales
        return delta

    def compute_outputs(self, X: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the members' mean output, with one row per row of `X`."""
        outputs = np.empty((len(X), len(self.layers[-1][1])))
        chunk_size = max(1, 1024 // len(self.scales))  # The activations fit in the cache.
        for start in range(0, len(X), chunk_size):
            rows = np.arange(start, min(start + chunk_size, len(X)))
            output, _ = self.forward(self.embed_rows(X, positions, rows)[:, None])
            outputs[rows] = output.T.reshape(len(rows), len(self.scales), -1).mean(axis=1)
        return outputs


class TabularNetworkEstimator(EarlyStoppingEstimator):
    """A multi-layer perceptron whose `params` override `DEFAULTS`.

    `bins` is the number of linear pieces of an embedding, or 0 for none. Each training row updates
    one of the `members`, so a step takes the same time for any number of them. With `huber`, a
    regressor minimizes the pseudo-Huber loss, which limits the influence of outliers.
    """

    DEFAULTS = (
        ("width", 48),
        ("depth", 2),
        ("members", 4),
        ("bins", 32),
        ("learning_rate", 0.025),
        ("weight_decay", 0.1),
        ("dropout", 0.0),
        ("huber", False),
    )
    compiled_trainer = "foldwise.auto._trainers.network:fit_network"

    def _fit_rounds(
        self,
        train: SampleBatch,
        valid: SampleBatch | None,
        monitor: LossMonitor,
        operations: Any = NetworkOperations,
    ) -> None:
        params: dict[str, Any] = dict(self.DEFAULTS) | (self.params or {})
        rng = np.random.default_rng(self.random_state)
        self._fit_knots(train.X[rng.permutation(len(train.y))[:3000]], params["bins"])
        state = self._initialize_state(train, params, rng)
        average = NetworkWeights(self.shapes_, state[1], operations)
        valid = valid._replace(X=self._encode_inputs(valid.X)) if valid else None
        rounds = self._iter_rounds(train, state, params, rng, operations)
        # The matrices are too small for multithreading, whose synchronization is slow.
        with get_blas_controller().limit(limits=1):
            for round_count, step_count in zip(range(1, self.rounds + 1), rounds, strict=False):
                loss = self._compute_loss(average, valid) if valid else None
                extra_rounds = max(3, 72 / step_count)
                should_continue = monitor.should_continue(round_count, loss, extra_rounds)
                if monitor.best_round == round_count:
                    self.weights_ = state[1].copy()
                if not should_continue:
                    break

    def _iter_rounds(
        self, train: SampleBatch, state: np.ndarray, params: Any, rng: Any, operations: Any
    ) -> Iterator[int]:
        """Update `state` for about two epochs at a time, and yield the number of steps taken."""
        weights, gradient = (NetworkWeights(self.shapes_, state[i], operations) for i in (0, 2))
        X, positions = self._encode_inputs(train.X)
        table_gradient = weights.basis.dot(weights.increments)
        members, rate = params["members"], params["learning_rate"]
        batch_size = members * -(-int(np.clip(len(X) // 11, 96, 384)) // members)
        round_size = int(np.clip(2 * len(X) // batch_size, 8, 128))
        penalty_scale = min(1, 4000 / len(X))  # More rows need less regularization.
        masks = iter_dropout_masks((batch_size, params["width"]), params["dropout"], rng)
        for step, rows in enumerate(iter_batches(len(X), batch_size, rng), 1):
            features = weights.embed_rows(X, positions, rows).reshape(-1, *weights.scales.shape)
            output, tape = weights.forward(features, masks if params["dropout"] else None)
            delta = self._compute_output_gradient(output, train, rows, params["huber"])
            delta = weights.backward(features, tape, delta.T, gradient)
            operations.compute_table_gradient(positions, rows, delta, table_gradient)
            weights.basis.T.dot(table_gradient, gradient.increments)
            warm_rate = rate * min(1, step / 20)
            operations.apply_adamw_step(
                state,
                0.45 * warm_rate * (1 - 0.95**step) ** 0.5,  # The moments are sums, not means.
                penalty_scale * rate * params["weight_decay"],
                penalty_scale * warm_rate * 0.01,  # An L1 penalty removes irrelevant inputs.
                min(1.0, 6 / step),  # The average covers about the last sixth of the steps.
            )
            if step % round_size == 0:
                yield round_size

    def _initialize_state(self, train: SampleBatch, params: Any, rng: Any) -> np.ndarray:
        """Set `shapes_`, and return the `state` of `NetworkOperations.apply_adamw_step`."""
        embedded_width = EMBEDDING_SIZE * len(self.embedded_columns_)
        sizes = [train.X.shape[1] + embedded_width, *[params["width"]] * params["depth"]]
        sizes.append(len(self.classes_) if self.is_classifier else 1)
        shapes = [(params["bins"], embedded_width), (params["members"], sizes[0])]
        self.shapes_ = np.array(shapes + [(n_in + 1, n_out) for n_in, n_out in pairwise(sizes)])
        state = np.zeros((6, self.shapes_.prod(axis=1).sum()), np.float32)
        state[3] = 1
        weights, rates = (NetworkWeights(self.shapes_, state[i], None) for i in (0, 3))
        rates.increments[:], rates.scales[:] = 1.5, 3
        # A step changes a unit by the sum over its inputs, so many inputs need a lower rate.
        rates.layers[0][0][:] = min(1, 128 / sizes[0]) ** 0.5
        weights.scales[:] = rng.choice([-1, 1], weights.scales.shape)
        # A constant column gets no useful gradient, so its weights would remain random.
        weights.scales[:, : train.X.shape[1]] *= np.ptp(train.X, axis=0) > 0
        for matrix, _ in weights.layers[:-1]:
            matrix[:] = rng.normal(0, 2 * len(matrix) ** -0.5, matrix.shape)
        if self.is_classifier:
            weights.layers[-1][1][:] = np.log(np.bincount(train.y) / len(train.y))
        return state

    def _compute_output_gradient(
        self, output: np.ndarray, train: SampleBatch, rows: np.ndarray, is_huber: bool
    ) -> np.ndarray:
        """Return the gradient of the loss with respect to `output`, which has a column per row."""
        if self.is_classifier:
            # The lower bound avoids subnormal numbers.
            delta = np.exp(np.maximum(output - output.max(axis=0), -20))
            delta /= delta.sum(axis=0)
            delta -= train.y[rows] == np.arange(len(delta))[:, None]
        else:
            delta = output - train.y[rows].astype(np.float32)
            if self.absolute:
                delta = np.clip(20 * delta, -1, 1)
            elif is_huber:
                delta /= np.sqrt(1 + delta * delta)
        if train.weights is not None:
            delta *= train.weights[rows]
        return delta

    def _compute_loss(self, weights: NetworkWeights, rows: SampleBatch) -> float:
        output = weights.compute_outputs(*rows.X)
        if self.is_classifier:
            losses = -log_softmax(output, axis=1)[np.arange(len(output)), rows.y]
        else:
            losses = np.abs(output[:, 0] - rows.y) ** (1 if self.absolute else 2)
        return float(np.mean(losses if rows.weights is None else losses * rows.weights))

    def _predict_raw(self, X: Any) -> np.ndarray:
        weights = NetworkWeights(self.shapes_, self.weights_, NetworkOperations)
        output = weights.compute_outputs(*self._encode_inputs(X))
        return softmax(output, axis=1) if self.is_classifier else output[:, 0]

    def _fit_knots(self, sample: np.ndarray, bins: int) -> None:
        """Map the values of each column with over two distinct ones to positions in [0, bins)."""
        sample, columns, knots = self._clip_inputs(sample), [], []
        for column in range(sample.shape[1] if bins and sample.shape[1] <= 500 else 0):
            values, counts = np.unique(sample[:, column], return_counts=True)
            if len(values) > 2:
                # The mean of two ranks: among the rows, and among the distinct values.
                ranks = (counts.cumsum() - counts / 2) / len(sample)
                ranks = (ranks + np.linspace(0, 1, len(values))) / 2
                indices = np.linspace(0, len(values) - 1, 64).astype(int)
                columns.append(column)
                knots.append([values[indices], ranks[indices] * (bins - 0.01)])
        self.embedded_columns_, self.knots_ = np.array(columns, int), np.array(knots, float)

    def _encode_inputs(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `X` as float32, and the positions of its embedded columns."""
        X = self._clip_inputs(X)
        positions = np.empty((len(X), len(self.knots_)), np.float32)
        for index, column in enumerate(self.embedded_columns_):
            positions[:, index] = np.interp(X[:, column], *self.knots_[index])
        return X, positions

    @staticmethod
    def _clip_inputs(X: np.ndarray) -> np.ndarray:
        """Return finite float32 values, whose positions are valid indices."""
        if np.isnan(X).any():
            raise ValueError("The input of the network contains NaN.")
        return np.clip(X, -1e4, 1e4, out=np.empty(X.shape, np.float32))
