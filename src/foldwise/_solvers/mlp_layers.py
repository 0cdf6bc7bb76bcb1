"""Forward and backward passes of a multi-layer perceptron, in scikit-learn's order of operations.

Training amplifies rounding, so every sum and product is bitwise equal to NumPy's.
"""

import math
from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.kernel import jit_kernel
from foldwise._solvers.routines import (
    Operand,
    Routines,
    apply_in_place,
    compute_numpy_dot,
    compute_numpy_sum,
    multiply_operands,
    to_operand,
    transpose_operand,
)

ACTIVATIONS = ("identity", "logistic", "tanh", "relu", "softmax")
IDENTITY, LOGISTIC, TANH, RELU, SOFTMAX = range(len(ACTIVATIONS))
#: The offsets `coefs` and `intercepts` are into the weights. `units` counts earlier layers' units.
LAYER = np.dtype(
    [
        (name, np.int64)
        for name in ("fan_in", "fan_out", "activation", "coefs", "intercepts", "units")
    ]
)
_EPS = 2.0**-52


class Network(NamedTuple):
    """A network, and the buffers for one batch of rows."""

    layers: np.ndarray  # of LAYER
    weights: np.ndarray  # all coefficients, then all intercepts
    outputs: np.ndarray  # one (rows, fan_out) matrix per layer, flat and concatenated
    scalar: np.ndarray  # (1,): the result of a NumPy loop
    routines: Routines


class InputMatrix(NamedTuple):
    """The `Operand` of a float64 matrix with any memory layout, which the caller keeps alive."""

    address: int
    row_stride: int
    column_stride: int


@jit_kernel
def compute_outputs(network: Network, X: InputMatrix, n_rows: int) -> None:
    run_forward_pass(network, (X.address, X.row_stride, X.column_stride), n_rows)


@jit_function
def run_forward_pass(network: Network, inputs: Operand, n_rows: int) -> None:
    """Fill `network.outputs`."""
    for layer in network.layers:
        start, width = layer.units * n_rows, layer.fan_out
        outputs = network.outputs[start : start + n_rows * width]
        coefs = to_operand(network.weights[layer.coefs :], width)
        multiply_operands(network.routines, inputs, coefs, outputs, (n_rows, layer.fan_in, width))
        intercepts = network.weights[layer.intercepts : layer.intercepts + width]
        floor = 0.0 if layer.activation == RELU else -np.inf
        for row in range(n_rows):
            row_outputs = outputs[row * width :]
            for unit in range(len(intercepts)):
                value = row_outputs[unit] + intercepts[unit]
                row_outputs[unit] = floor if value < floor else value
        if layer.activation == LOGISTIC:
            for index in range(len(outputs)):
                outputs[index] = 1 / (1 + math.exp(-outputs[index]))
        elif layer.activation == TANH:
            apply_in_place(network.routines.tanh, outputs)
        elif layer.activation == SOFTMAX:
            _apply_softmax(network, outputs, width)
        inputs = to_operand(outputs, width)


@jit_inline
def _apply_softmax(network: Network, outputs: np.ndarray, width: int) -> None:
    for start in range(0, len(outputs), width):
        row, maximum = outputs[start : start + width], -np.inf
        for value in row:
            maximum = max(maximum, value)
        for unit in range(len(row)):
            row[unit] -= maximum
    apply_in_place(network.routines.exp, outputs)
    for start in range(0, len(outputs), width):
        row = outputs[start : start + width]
        total = compute_numpy_sum(network.routines, row, network.scalar)
        for unit in range(len(row)):
            row[unit] /= total


@jit_function
def compute_loss(network: Network, targets: np.ndarray, alpha: float, buffer: np.ndarray) -> float:
    """Return the penalized mean loss after a forward pass. `targets` is flat, like the outputs."""
    last = network.layers[-1]
    width, n_rows = last.fan_out, len(targets) // last.fan_out
    predicted = network.outputs[last.units * n_rows :]
    terms, means = buffer[: len(targets)], buffer[len(targets) : len(targets) + width]
    for index in range(len(terms)):
        if last.activation == IDENTITY:
            error = targets[index] - predicted[index]
            terms[index] = error * error
        elif targets[index] or width == 1:
            proba = min(max(predicted[index], _EPS), 1 - _EPS)
            terms[index] = math.log(proba if targets[index] else 1 - proba)
        else:
            terms[index] = 0.0
    _sum_columns(network.routines, terms, means)
    for unit in range(len(means)):
        means[unit] /= n_rows
    total, sq_norm = compute_numpy_sum(network.routines, means, network.scalar), 0.0
    for layer in network.layers:
        coefs = network.weights[layer.coefs : layer.coefs + layer.fan_in * layer.fan_out]
        sq_norm += compute_numpy_dot(network.routines, coefs, coefs, network.scalar)
    loss = 0.5 * total if last.activation == IDENTITY else -total
    return loss + 0.5 * alpha * sq_norm / n_rows


@jit_function
def run_backward_pass(
    network: Network, X: Operand, targets: np.ndarray, deltas: np.ndarray, gradient: np.ndarray
) -> None:
    """Write the `gradient` of the unpenalized total loss. `deltas` is laid out as the outputs."""
    layers, routines = network.layers, network.routines
    n_rows = len(targets) // layers[-1].fan_out
    start = layers[-1].units * n_rows
    delta, outputs = deltas[start : start + len(targets)], network.outputs[start:]
    for index in range(len(delta)):
        delta[index] = outputs[index] - targets[index]
    for depth in range(len(layers) - 1, -1, -1):
        layer = layers[depth]
        fan_in, fan_out = layer.fan_in, layer.fan_out
        start = layers[depth - 1].units * n_rows if depth else 0
        inputs = transpose_operand(to_operand(network.outputs[start:], fan_in) if depth else X)
        operand, shape = to_operand(delta, fan_out), (fan_in, n_rows, fan_out)
        multiply_operands(routines, inputs, operand, gradient[layer.coefs :], shape)
        _sum_columns(routines, delta, gradient[layer.intercepts : layer.intercepts + fan_out])
        if not depth:
            break
        coefs, previous = network.weights[layer.coefs :], deltas[start : start + n_rows * fan_in]
        if fan_out == 1:  # NumPy computes an outer product without BLAS, and slowly.
            _multiply_outer(delta, coefs[:fan_in], previous)
        else:
            transposed = transpose_operand(to_operand(coefs, fan_out))
            multiply_operands(routines, operand, transposed, previous, (n_rows, fan_out, fan_in))
        _multiply_by_derivative(layers[depth - 1].activation, network.outputs[start:], previous)
        delta = previous


@jit_inline
def _multiply_outer(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    for row, factor in enumerate(left):
        out_row = out[row * len(right) :]
        for column in range(len(right)):
            out_row[column] = factor * right[column]


@jit_inline
def _multiply_by_derivative(activation: int, outputs: np.ndarray, delta: np.ndarray) -> None:
    if activation == RELU:
        for index in range(len(delta)):
            value = delta[index]
            delta[index] = 0.0 if outputs[index] == 0 else value
    elif activation == LOGISTIC:
        for index in range(len(delta)):
            delta[index] = delta[index] * outputs[index] * (1 - outputs[index])
    elif activation == TANH:
        for index in range(len(delta)):
            delta[index] *= 1 - outputs[index] * outputs[index]


@jit_function
def _sum_columns(routines: Routines, values: np.ndarray, out: np.ndarray) -> None:
    """Sum a flat matrix of `len(out)` columns. NumPy sums pairwise only if there is one column."""
    if len(out) == 1:
        compute_numpy_sum(routines, values, out)
        return
    for column in range(len(out)):
        out[column] = 0.0
    for start in range(0, len(values), len(out)):
        row = values[start:]
        for column in range(len(out)):
            out[column] += row[column]
