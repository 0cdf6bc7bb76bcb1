"""The weights of a multi-layer perceptron, and its predictions."""

from collections.abc import Sequence

import numpy as np

from foldwise._solvers.mlp_layers import ACTIVATIONS, LAYER, InputMatrix, Network, compute_outputs
from foldwise._solvers.routines import get_routines


class MLPNetwork:
    """`weights` is a flat array of all coefficients, then all intercepts."""

    def __init__(
        self, layer_sizes: Sequence[int], activation: str, is_classification: bool
    ) -> None:
        self.is_classification, self._activation = is_classification, activation
        fan_in, fan_out = np.array(layer_sizes[:-1]), np.array(layer_sizes[1:])
        offsets = np.cumsum([0, *(fan_in * fan_out), *fan_out])
        self._layers = layers = np.empty(len(fan_in), LAYER)
        layers["fan_in"], layers["fan_out"] = fan_in, fan_out
        layers["coefs"], layers["intercepts"] = offsets[:-1].reshape(2, -1)
        layers["units"] = layers["intercepts"] - layers["intercepts"][0]
        layers["activation"] = ACTIVATIONS.index(activation)
        link = "logistic" if fan_out[-1] == 1 else "softmax"
        layers["activation"][-1] = ACTIVATIONS.index(link if is_classification else "identity")
        self.n_units, self.weights = int(fan_out.sum()), np.empty(offsets[-1])

    def split_weights(self, flat: np.ndarray) -> list[np.ndarray]:
        """Return views of an array like `weights`: each layer's coefficients, then intercepts."""
        layers = self._layers
        parts = np.split(flat, [*layers["coefs"][1:], *layers["intercepts"]])
        for index, fan_in in enumerate(layers["fan_in"]):
            parts[index] = parts[index].reshape(fan_in, -1)
        return parts

    def initialize_weights(self, rng: np.random.RandomState) -> None:
        """Draw Glorot's uniform initialization, in scikit-learn's order."""
        parts, n_layers = self.split_weights(self.weights), len(self._layers)
        for coefs, intercepts in zip(parts[:n_layers], parts[n_layers:], strict=True):
            bound = np.sqrt((2.0 if self._activation == "logistic" else 6.0) / sum(coefs.shape))
            coefs[...] = rng.uniform(-bound, bound, coefs.shape)
            intercepts[...] = rng.uniform(-bound, bound, intercepts.shape)

    def allocate_buffers(self, weights: np.ndarray, n_rows: int) -> Network:
        """Return the kernels' view of this network with `weights`, for batches of `n_rows`."""
        outputs = np.empty(n_rows * self.n_units)
        return Network(self._layers, weights, outputs, np.empty(1), get_routines())

    def predict(self, weights: np.ndarray, X: np.ndarray) -> np.ndarray:
        """Return the (rows, units) output of the last layer: predictions or probabilities."""
        X = np.require(X, np.float64, "A")
        buffers = self.allocate_buffers(weights, len(X))
        compute_outputs(buffers, to_input_matrix(X), len(X))
        return buffers.outputs[self._layers["units"][-1] * len(X) :].reshape(len(X), -1).copy()


def to_input_matrix(X: np.ndarray) -> InputMatrix:
    return InputMatrix(X.ctypes.data, *X.strides)


def to_class_proba(outputs: np.ndarray) -> np.ndarray:
    """Return one column per class from a classifier's `outputs`, which has one if binary."""
    return np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs
