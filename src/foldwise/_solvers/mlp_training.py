"""Mini-batch training of a multi-layer perceptron with Adam or SGD, rounded as in scikit-learn."""

import math
from typing import Any, NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.kernel import jit_kernel
from foldwise._solvers.mlp_layers import (
    InputMatrix,
    Network,
    compute_loss,
    run_backward_pass,
    run_forward_pass,
)
from foldwise._solvers.routines import to_operand

#: `learning_rate` is that of the last Adam step, or of the next SGD step.
OPTIMIZER = np.dtype(
    [
        *((name, np.float64) for name in ("learning_rate", "learning_rate_init", "alpha")),
        *((name, np.float64) for name in ("beta_1", "beta_2", "epsilon", "momentum")),
        *((name, np.int64) for name in ("is_adam", "nesterovs_momentum", "n_steps")),
    ]
)


class TrainingData(NamedTuple):
    X: InputMatrix  # for unshuffled batches, whose memory layout affects the rounding
    rows: np.ndarray  # X in row-major order for shuffled batches, or else empty
    Y: np.ndarray  # (n_samples, output units)
    order: np.ndarray
    batch_size: int


class TrainingBuffers(NamedTuple):
    inputs: np.ndarray  # of one batch
    targets: np.ndarray  # of one batch, flat
    deltas: np.ndarray  # like `Network.outputs`, with room for one more row
    gradient: np.ndarray
    first_moment: np.ndarray  # the velocity, for SGD
    second_moment: np.ndarray


@jit_kernel
def train_batches(
    network: Network,
    optimizer: Any,
    data: TrainingData,
    buffers: TrainingBuffers,
    start: int,
    end: int,
    total_loss: float,
) -> float:
    """Train on `data.order[start:end]`, and return `total_loss` plus the loss of these rows."""
    for batch_start in range(start, end, data.batch_size):
        rows = data.order[batch_start : min(end, batch_start + data.batch_size)]
        targets = buffers.targets[: len(rows) * data.Y.shape[1]]
        _gather_rows(data.Y, rows, targets)
        if data.rows.size:
            _gather_rows(data.rows, rows, buffers.inputs)
            X = to_operand(buffers.inputs, data.rows.shape[1])
        else:
            address, row_stride, column_stride = data.X
            X = address + batch_start * row_stride, row_stride, column_stride
        run_forward_pass(network, X, len(rows))
        total_loss += compute_loss(network, targets, optimizer.alpha, buffers.deltas) * len(rows)
        run_backward_pass(network, X, targets, buffers.deltas, buffers.gradient)
        _update_weights(network, optimizer, buffers, len(rows))
    return total_loss


@jit_function
def _gather_rows(matrix: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for index, row in enumerate(rows):
        source, target = matrix[row], out[index * matrix.shape[1] :]
        for column in range(len(source)):
            target[column] = source[column]


@jit_inline
def _update_weights(
    network: Network, optimizer: Any, buffers: TrainingBuffers, n_rows: int
) -> None:
    weights, gradient, alpha = network.weights, buffers.gradient, optimizer.alpha
    for index in range(network.layers[0].intercepts):
        gradient[index] += alpha * weights[index]
    optimizer.n_steps += 1
    if optimizer.is_adam:
        _apply_adam_step(weights, optimizer, buffers, n_rows)
    else:
        _apply_sgd_step(weights, optimizer, buffers, n_rows)


@jit_inline
def _apply_adam_step(
    weights: np.ndarray, optimizer: Any, buffers: TrainingBuffers, n_rows: int
) -> None:
    """The method of Kingma and Ba (2015)."""
    beta_1, beta_2, epsilon = optimizer.beta_1, optimizer.beta_2, optimizer.epsilon
    n_steps = float(optimizer.n_steps)  # An integer exponent would be multiplied out.
    rate = optimizer.learning_rate_init * math.sqrt(1 - beta_2**n_steps) / (1 - beta_1**n_steps)
    optimizer.learning_rate = rate
    for index in range(len(weights)):
        gradient = buffers.gradient[index] / n_rows
        first = beta_1 * buffers.first_moment[index] + (1 - beta_1) * gradient
        second = beta_2 * buffers.second_moment[index] + (1 - beta_2) * (gradient * gradient)
        buffers.first_moment[index], buffers.second_moment[index] = first, second
        weights[index] += -rate * first / (math.sqrt(second) + epsilon)


@jit_inline
def _apply_sgd_step(
    weights: np.ndarray, optimizer: Any, buffers: TrainingBuffers, n_rows: int
) -> None:
    rate, momentum = optimizer.learning_rate, optimizer.momentum
    is_nesterov = optimizer.nesterovs_momentum != 0
    for index in range(len(weights)):
        step = rate * (buffers.gradient[index] / n_rows)
        velocity = momentum * buffers.first_moment[index] - step
        buffers.first_moment[index] = velocity
        weights[index] += momentum * velocity - step if is_nesterov else velocity
