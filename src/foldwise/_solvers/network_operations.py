"""The methods of AutoML's `NetworkOperations` as fused loops, with the same rounding."""

import numpy as np

from foldwise._jit.kernel import jit_kernel

_EMBEDDING_SIZE = 4
_float32 = np.float32
_index = np.uint64  # An unsigned index needs no test for a negative value.


@jit_kernel
def embed_rows(
    X: np.ndarray, positions: np.ndarray, rows: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    for index, row in enumerate(rows):
        for column in range(X.shape[1]):
            out[index, column] = X[row, column]
        embedded = out[index, X.shape[1] :]
        for feature, position in enumerate(positions[row]):
            knot = np.int32(position)
            fraction = position - _float32(knot)
            lower, upper = table[_index(knot)], table[_index(knot + 1)]
            for component in range(_EMBEDDING_SIZE):
                cell = _index(feature * _EMBEDDING_SIZE + component)
                embedded[cell] = lower[cell] + fraction * (upper[cell] - lower[cell])


@jit_kernel
def compute_table_gradient(
    positions: np.ndarray, rows: np.ndarray, delta: np.ndarray, out: np.ndarray
) -> None:
    for table_row in out:
        for column in range(len(table_row)):
            table_row[column] = 0
    for index, row in enumerate(rows):
        embedded = delta[index, delta.shape[1] - out.shape[1] :]
        for feature, position in enumerate(positions[row]):
            knot = np.int32(position)
            fraction = position - _float32(knot)
            lower, upper = out[_index(knot)], out[_index(knot + 1)]
            for component in range(_EMBEDDING_SIZE):
                cell = _index(feature * _EMBEDDING_SIZE + component)
                gradient = embedded[cell]
                lower[cell] += gradient - gradient * fraction
                upper[cell] += gradient * fraction


@jit_kernel
def apply_activation(values: np.ndarray, bias: np.ndarray, derivative: np.ndarray) -> None:
    one, three_quarters = _float32(1), _float32(0.75)
    for row in range(len(values)):
        row_values, row_derivative = values[row], derivative[row]
        for unit in range(len(bias)):
            value = row_values[unit] + bias[unit]
            clipped = min(max(value * _float32(0.35), -one), one)
            squared = clipped * clipped
            gate = _float32(0.5) + clipped * (three_quarters - _float32(0.25) * squared)
            row_derivative[unit] = gate + three_quarters * clipped * (one - squared)
            row_values[unit] = value * gate


@jit_kernel
def apply_adamw_step(
    state: np.ndarray, step_size: float, decay: float, shrinkage: float, average_rate: float
) -> None:
    weights, average, gradients, rates = state[0], state[1], state[2], state[3]
    moment1, moment2 = state[4], state[5]
    for index in range(len(weights)):
        gradient = gradients[index] + _float32(1e-15)
        first = moment1[index] * _float32(0.9) + gradient
        second = moment2[index] * _float32(0.95) + (gradient * gradient + _float32(1e-12))
        step = _float32(step_size) * rates[index] * first / np.sqrt(second)
        weight = weights[index] - (step + _float32(decay) * weights[index])
        weight -= min(max(weight, _float32(-shrinkage)), _float32(shrinkage))
        moment1[index], moment2[index], weights[index] = first, second, weight
        average[index] += _float32(average_rate) * (weight - average[index])
