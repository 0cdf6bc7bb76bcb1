"""The elementwise operations of `TabularNetworkEstimator`, in place on float32 arrays.

They use only correctly rounded arithmetic, so their compiled versions give the same bits.
"""

import numpy as np

EMBEDDING_SIZE = 4


class NetworkOperations:
    """`table` has one row per knot, and `EMBEDDING_SIZE` columns per column of `positions`."""

    @staticmethod
    def embed_rows(
        X: np.ndarray, positions: np.ndarray, rows: np.ndarray, table: np.ndarray, out: np.ndarray
    ) -> None:
        """Write `X[rows]`, followed by `table` interpolated at `positions[rows]`."""
        cells, fractions = locate_table_cells(positions[rows])
        lower, upper = table.take(cells), table[1:].take(cells)
        out[:, : X.shape[1]] = X[rows]
        out[:, X.shape[1] :] = lower + fractions * (upper - lower)

    @staticmethod
    def compute_table_gradient(
        positions: np.ndarray, rows: np.ndarray, delta: np.ndarray, out: np.ndarray
    ) -> None:
        """Backpropagate `delta`, the gradient of the result of `embed_rows`, to its `table`."""
        cells, fractions = locate_table_cells(positions[rows])
        delta = delta[:, delta.shape[1] - out.shape[1] :]
        upper = delta * fractions
        out[:] = 0
        indices = np.hstack([cells, cells + out.shape[1]])
        np.add.at(out.ravel(), indices.ravel(), np.hstack([delta - upper, upper]).ravel())

    @staticmethod
    def apply_activation(values: np.ndarray, bias: np.ndarray, derivative: np.ndarray) -> None:
        """Add `bias`, and multiply by a cubic sigmoid, which approximates GELU."""
        values += bias
        clipped = np.clip(values * 0.35, -1, 1)
        squared = clipped * clipped
        gate = 0.5 + clipped * (0.75 - 0.25 * squared)
        derivative[:] = gate + 0.75 * clipped * (1 - squared)
        values *= gate

    @staticmethod
    def apply_adamw_step(
        state: np.ndarray, step_size: float, decay: float, shrinkage: float, average_rate: float
    ) -> None:
        """Update the weights, their moving average and the moments, which are rows of `state`."""
        weights, average, gradient, rates, moment1, moment2 = state
        gradient += 1e-15  # An exact zero would let `moment1` decay to slow subnormal numbers.
        moment1[:] = moment1 * 0.9 + gradient
        moment2[:] = moment2 * 0.95 + (gradient * gradient + 1e-12)
        weights -= step_size * rates * moment1 / np.sqrt(moment2) + decay * weights
        weights -= np.clip(weights, -shrinkage, shrinkage)
        average += average_rate * (weights - average)


def locate_table_cells(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat table index of each lower knot, and the fractional part of its position."""
    fractions, knots = (part.repeat(EMBEDDING_SIZE, axis=1) for part in np.modf(positions))
    return knots.astype(np.intp) * knots.shape[1] + np.arange(knots.shape[1]), fractions
