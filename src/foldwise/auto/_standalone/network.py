"""The network of earlier versions, which their saved models need to predict and to refit."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax
from threadpoolctl import threadpool_limits

from foldwise.auto._standalone.early_stopping import (
    EarlyStoppingEstimator,
    LossMonitor,
    SampleBatch,
)
from foldwise.auto._standalone.network_sampling import iter_batches, iter_dropout_masks


class DenseLayers:
    """Views of one flat array as each layer's weight matrix and bias."""

    def __init__(self, sizes: list[int], flat: np.ndarray | None = None) -> None:
        lengths = [(n_in + 1) * n_out for n_in, n_out in pairwise(sizes)]
        self.flat = np.zeros(sum(lengths), np.float32) if flat is None else flat
        parts = np.split(self.flat, np.cumsum(lengths)[:-1])
        blocks = [part.reshape(-1, n_out) for part, n_out in zip(parts, sizes[1:], strict=True)]
        self.pairs = [(block[:-1], block[-1]) for block in blocks]

    def forward(self, X: np.ndarray, tape: Any = None, masks: Any = None) -> np.ndarray:
        """Apply the layers with SiLU activations. `tape` records outputs and derivatives."""
        for matrix, bias in self.pairs[:-1]:
            X = X @ matrix
            X += bias
            sigmoid = np.tanh(0.5 * X)
            sigmoid += 1
            sigmoid *= 0.5
            X *= sigmoid
            if tape is not None:
                derivative = 1 - sigmoid
                derivative *= X
                derivative += sigmoid
                if masks is not None:
                    X *= (mask := next(masks))
                    derivative *= mask
                tape.append((X, derivative))
        return X @ self.pairs[-1][0] + self.pairs[-1][1]

    def backward(self, X: np.ndarray, tape: Any, delta: np.ndarray, gradient: DenseLayers) -> None:
        for depth in reversed(range(len(self.pairs))):
            inputs, derivative = tape[depth - 1] if depth else (X, None)
            np.matmul(inputs.T, delta, out=gradient.pairs[depth][0])
            delta.sum(axis=0, out=gradient.pairs[depth][1])
            if depth:
                delta = delta @ self.pairs[depth][0].T
                delta *= derivative


class AdamW:
    """AdamW with a moving average of the weights, which generalizes better."""

    def __init__(self, weights: np.ndarray, learning_rate: float, decay: float) -> None:
        self.weights, self.learning_rate, self.decay = weights, learning_rate, decay
        self.average, self.n_steps = weights.copy(), 0
        self.moment1, self.moment2, self.buffer = np.zeros((3, len(weights)), np.float32)

    def step(self, gradient: np.ndarray) -> None:
        self.n_steps += 1
        gradient += 1e-12  # An exact zero would let the moments decay to slow subnormal numbers.
        self.moment1 *= 0.9
        self.moment1 += gradient
        self.moment2 *= 0.99
        self.moment2 += np.square(gradient, out=gradient)
        np.divide(self.moment1, np.sqrt(self.moment2, out=self.buffer), out=self.buffer)
        warmup = min(1, self.n_steps / 20)
        self.buffer *= self.learning_rate * warmup * (1 - 0.99**self.n_steps) ** 0.5
        self.weights -= self.buffer
        if self.n_steps % 4 == 0:
            self.weights *= 1 - 4 * self.learning_rate * self.decay
            # The averaging window is about the last sixth of the steps.
            self.average += min(1, 24 / self.n_steps) * (self.weights - self.average)


class MLPEstimator(EarlyStoppingEstimator):
    """A multi-layer perceptron whose `params` override `DEFAULTS`.

    With `bins`, each feature also gets a piecewise linear encoding between its quantiles, which
    helps to fit discontinuities (Gorishniy, Rubachev and Babenko, 2022).
    """

    DEFAULTS = (
        ("width", 128),
        ("depth", 2),
        ("learning_rate", 3e-3),
        ("weight_decay", 0.05),
        ("dropout", 0.0),
        ("input_dropout", 0.0),
        ("bins", 0),
    )

    def _fit_rounds(
        self, train: SampleBatch, valid: SampleBatch | None, monitor: LossMonitor
    ) -> None:
        # The matrices are too small for multithreading, whose synchronization is slow.
        with threadpool_limits(1, "blas"):
            self._run_adamw(train, valid, monitor)

    def _run_adamw(
        self, train: SampleBatch, valid: SampleBatch | None, monitor: LossMonitor
    ) -> None:
        params: dict[str, Any] = dict(self.DEFAULTS) | (self.params or {})
        rng = np.random.default_rng(self.random_state)
        self._fit_bins(train.X, params["bins"], rng)
        train = train._replace(X=self._encode_inputs(train.X))
        valid = valid._replace(X=self._encode_inputs(valid.X)) if valid else None
        n_outputs = len(self.classes_) if self.is_classifier else 1
        self.sizes_ = [train.X.shape[1], *[params["width"]] * params["depth"], n_outputs]
        layers, gradient = DenseLayers(self.sizes_), DenseLayers(self.sizes_)
        for matrix, _ in layers.pairs[:-1]:
            matrix[:] = rng.normal(0, len(matrix) ** -0.5, matrix.shape)
        if self.is_classifier:
            layers.pairs[-1][1][:] = np.log(np.bincount(train.y) / len(train.y))
        adam = AdamW(layers.flat, params["learning_rate"], params["weight_decay"])
        batch_size = min(len(train.y), int(np.clip(len(train.y) // 16, 64, 256)))
        n_steps = 4 * int(np.clip(len(train.y) // batch_size // 4, 2, 16))
        batches = iter_batches(len(train.y), batch_size, rng)
        masks = iter_dropout_masks((batch_size, params["width"]), params["dropout"], rng)
        input_masks = iter_dropout_masks((batch_size, self.sizes_[0]), params["input_dropout"], rng)
        for n_rounds in range(1, self.rounds + 1):
            for _ in range(n_steps):
                batch = train.take(next(batches))
                X = batch.X * next(input_masks) if params["input_dropout"] else batch.X
                tape: list[Any] = []
                output = layers.forward(X, tape, masks if params["dropout"] else None)
                layers.backward(X, tape, self._compute_output_gradient(output, batch), gradient)
                adam.step(gradient.flat)
            loss = self._get_loss(DenseLayers(self.sizes_, adam.average), valid) if valid else None
            should_continue = monitor.should_continue(n_rounds, loss, max(10, 120 / n_steps))
            if monitor.best_round == n_rounds:
                self.weights_ = adam.average.copy()
            if not should_continue:
                break

    def _predict_raw(self, X: Any) -> np.ndarray:
        layers = DenseLayers(self.sizes_, self.weights_)
        output = layers.forward(self._encode_inputs(X)).astype(float)
        return softmax(output, axis=1) if self.is_classifier else output[:, 0]

    def _compute_output_gradient(self, output: np.ndarray, batch: SampleBatch) -> np.ndarray:
        """Return the gradient of the loss with respect to `output`."""
        if self.is_classifier:
            delta = np.exp(output - output.max(axis=1, keepdims=True))
            delta /= delta.sum(axis=1, keepdims=True)
            delta[np.arange(len(delta)), batch.y] -= 1
        else:
            delta = output - batch.y[:, None].astype(np.float32)
            delta = np.clip(20 * delta, -1, 1) if self.absolute else delta
        if batch.weights is not None:
            delta *= batch.weights[:, None]
        return delta

    def _get_loss(self, layers: DenseLayers, rows: SampleBatch) -> float:
        output = layers.forward(rows.X)
        if self.is_classifier:
            losses = -log_softmax(output, axis=1)[np.arange(len(output)), rows.y]
        else:
            losses = np.abs(output[:, 0] - rows.y) ** (1 if self.absolute else 2)
        return float(np.mean(losses if rows.weights is None else losses * rows.weights))

    def _fit_bins(self, X: np.ndarray, bins: int, rng: np.random.Generator) -> None:
        bins = min(bins, 50_000_000 // X.size, 1000 // X.shape[1])
        sample = X[rng.permutation(len(X))[:5000]]
        edges = np.quantile(sample, np.linspace(0, 1, bins + 1), axis=0, method="nearest")
        is_nonempty = np.diff(edges, axis=0) > 1e-6
        index, self.bin_columns_ = np.nonzero(is_nonempty & (is_nonempty.sum(axis=0) > 1))
        low, high = edges[index, self.bin_columns_], edges[index + 1, self.bin_columns_]
        self.bins_ = np.array([(low + high) / 2, high - low], np.float32)

    def _encode_inputs(self, X: np.ndarray) -> np.ndarray:
        inputs = np.empty((len(X), X.shape[1] + len(self.bin_columns_)), np.float32)
        for start in range(0, len(X), 10_000):  # Chunks bound the memory use.
            chunk = np.clip(X[start : start + 10_000], -1e4, 1e4).astype(np.float32)
            encoded = (chunk[:, self.bin_columns_] - self.bins_[0]) / self.bins_[1]
            inputs[start : start + 10_000] = np.hstack([chunk, np.clip(encoded, -0.5, 0.5)])
        return inputs
