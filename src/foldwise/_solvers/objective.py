"""The penalized mean logistic loss that L-BFGS and Newton-CG minimize.

Both amplify rounding errors, so every sum has scikit-learn's order. All matrices are flat. The
coefficients have one row per feature and then the intercepts, and one column per output.
"""

from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function
from foldwise._solvers.elementary import LibmMatches
from foldwise._solvers.gemv import LastRows, multiply_lanes, multiply_transposed_lanes
from foldwise._solvers.log_loss import (
    compute_lbfgs_loss,
    compute_multinomial_loss,
    compute_newton_loss,
)
from foldwise._solvers.lowering import LANE_COUNT
from foldwise._solvers.matrices import SlicedMatrix, multiply_sliced, read_lane, write_lane
from foldwise._solvers.routines import (
    Routines,
    compute_numpy_dot,
    compute_numpy_sum,
    multiply_dense,
)
from foldwise._solvers.runs import RUNNING


class Design(NamedTuple):
    """The training rows, dense or sparse, and the buffers of their products."""

    dense: np.ndarray  # empty if sparse
    last_rows: LastRows  # of `dense`
    rows: SlicedMatrix  # empty if dense
    columns: SlicedMatrix
    row_lanes: np.ndarray  # (n_rows, LANE_COUNT), for several outputs or models
    feature_lanes: np.ndarray
    by_output: np.ndarray  # (n_outputs, n_features)
    scalar: np.ndarray  # a buffer of one value
    routines: Routines
    libm: LibmMatches
    row_count: int
    feature_count: int
    output_count: int


class Targets(NamedTuple):
    """The labels and weights, and the values per row at the last evaluated coefficients."""

    y: np.ndarray
    weight: np.ndarray  # empty without weights
    scores: np.ndarray  # (n_rows, n_outputs)
    curvatures: np.ndarray  # second derivatives or, for several outputs, probabilities
    losses: np.ndarray  # followed by a buffer of the same length
    total_weight: float
    sums_norm_by_output: bool  # the order of the penalty's sum, which depends on the version


@jit_function
def evaluate_objective(
    design: Design,
    targets: Targets,
    coef: np.ndarray,
    l2: float,
    gradient: np.ndarray,
    is_newton: bool,
) -> float:
    """Return the objective, and write its gradient."""
    compute_scores(design, coef, targets.scores)
    mean_loss = _evaluate_rows(design, targets, is_newton)
    multiply_transposed(design, targets.scores, gradient)
    return mean_loss + _add_penalty(design, targets, coef, l2, gradient)


@jit_function
def evaluate_lanes(
    design: Design, targets: Targets, runs: np.ndarray, coefs: np.ndarray, gradients: np.ndarray
) -> None:
    """Write the `value` and gradient of each running binary model, in shared passes over X."""
    count, row_lanes, feature_lanes = design.feature_count, design.row_lanes, design.feature_lanes
    for lane in range(LANE_COUNT):
        write_lane(coefs[lane][:count], feature_lanes, lane)
    if len(design.dense):
        multiply_lanes(design.dense, design.last_rows, feature_lanes, row_lanes)
    else:
        multiply_sliced(design.rows, feature_lanes, row_lanes, LANE_COUNT)
    for lane in range(LANE_COUNT):
        if runs[lane].status == RUNNING:
            read_lane(row_lanes, lane, targets.scores)
            _add_intercepts(coefs[lane][count:], targets.scores)
            runs[lane].value = _evaluate_rows(design, targets, False)
            _sum_columns(design, targets.scores, gradients[lane][count:])
            write_lane(targets.scores, row_lanes, lane)
    if len(design.dense):
        multiply_transposed_lanes(design.dense, design.last_rows, row_lanes, feature_lanes)
    else:
        multiply_sliced(design.columns, row_lanes, feature_lanes, LANE_COUNT)
    for lane in range(LANE_COUNT):
        run = runs[lane]
        if run.status == RUNNING:
            read_lane(feature_lanes, lane, gradients[lane][:count])
            run.value += _add_penalty(design, targets, coefs[lane], run.l2, gradients[lane])


@jit_function
def _evaluate_rows(design: Design, targets: Targets, is_newton: bool) -> float:
    """Return the mean loss, and replace the scores by its derivatives."""
    scores, losses, routines = targets.scores, targets.losses[: design.row_count], design.routines
    if design.output_count > 1:
        compute_multinomial_loss(design.libm, scores, targets.y, targets.losses, targets.curvatures)
    elif is_newton:
        compute_newton_loss(scores, targets.y, losses, targets.curvatures)
    else:
        compute_lbfgs_loss(design.libm, scores, targets.y, losses, targets.curvatures)
    apply_weights(losses, targets.weight, 1.0)
    apply_weights(scores, targets.weight, targets.total_weight)
    return compute_numpy_sum(routines, losses, design.scalar) / targets.total_weight


@jit_function
def _add_penalty(
    design: Design, targets: Targets, coef: np.ndarray, l2: float, gradient: np.ndarray
) -> float:
    """Add the penalty's derivatives to `gradient`, and return its value."""
    weights = coef[: len(design.by_output)]
    for i in range(len(weights)):
        gradient[i] += l2 * weights[i]
    if targets.sums_norm_by_output:
        _transpose_matrix(weights, design.output_count, design.by_output)
        weights = design.by_output
    return 0.5 * l2 * compute_numpy_dot(design.routines, weights, weights, design.scalar)


@jit_function
def apply_weights(values: np.ndarray, weight: np.ndarray, divisor: float) -> None:
    """Multiply each row of `values` by its weight, if there are weights, and then divide."""
    if len(weight) == len(values):
        for i in range(len(values)):
            values[i] *= weight[i]
    elif len(weight):
        width = len(values) // len(weight)
        for i in range(len(weight)):
            for k in range(width):
                values[i * width + k] *= weight[i]
    if divisor != 1:
        for i in range(len(values)):
            values[i] /= divisor


@jit_function
def compute_scores(design: Design, coef: np.ndarray, scores: np.ndarray) -> None:
    """Write `X @ weights + intercepts`."""
    output_count = design.output_count
    if len(design.dense):
        sizes = design.row_count, design.feature_count, output_count
        multiply_dense(design.routines, design.dense, coef, scores, sizes, (False, False))
    else:
        lanes = design.feature_lanes, design.row_lanes
        _multiply_outputs(design.rows, coef, scores, output_count, lanes)
    _add_intercepts(coef[len(design.by_output) :], scores)


@jit_function
def _add_intercepts(intercepts: np.ndarray, scores: np.ndarray) -> None:
    if len(intercepts) == 1:
        intercept = intercepts[0]
        for i in range(len(scores)):
            scores[i] += intercept
    else:
        for k in range(len(intercepts)):
            intercept = intercepts[k]
            for i in range(len(scores) // len(intercepts)):
                scores[np.uint32(i * len(intercepts) + k)] += intercept


@jit_function
def multiply_transposed(design: Design, values: np.ndarray, out: np.ndarray) -> None:
    """Write `X.T @ values`, and then the column sums of `values` if `out` has intercepts."""
    output_count = design.output_count
    if len(design.dense):
        sizes = output_count, design.row_count, design.feature_count
        product = design.by_output
        multiply_dense(design.routines, values, design.dense, product, sizes, (True, False))
        _transpose_matrix(product, design.feature_count, out)
    else:
        lanes = design.row_lanes, design.feature_lanes
        _multiply_outputs(design.columns, values, out, output_count, lanes)
    _sum_columns(design, values, out[len(design.by_output) :])


@jit_function
def _sum_columns(design: Design, values: np.ndarray, sums: np.ndarray) -> None:
    if len(sums) == 1:
        sums[0] = compute_numpy_sum(design.routines, values, design.scalar)
    else:
        for k in range(len(sums)):
            total = 0.0
            for i in range(design.row_count):
                total += values[np.uint32(i * len(sums) + k)]
            sums[k] = total


@jit_function
def _multiply_outputs(
    matrix: SlicedMatrix,
    source: np.ndarray,
    out: np.ndarray,
    output_count: int,
    lanes: tuple[np.ndarray, np.ndarray],
) -> None:
    if output_count == 1:
        multiply_sliced(matrix, source, out, 1)
        return
    source_lanes, out_lanes = lanes
    for first in range(0, output_count, LANE_COUNT):
        width = min(LANE_COUNT, output_count - first)
        for i in range(len(source_lanes) // LANE_COUNT):
            for k in range(width):
                source_lanes[i * LANE_COUNT + k] = source[i * output_count + first + k]
        multiply_sliced(matrix, source_lanes, out_lanes, LANE_COUNT)
        for i in range(len(out_lanes) // LANE_COUNT):
            for k in range(width):
                out[i * output_count + first + k] = out_lanes[i * LANE_COUNT + k]


@jit_function
def _transpose_matrix(source: np.ndarray, column_count: int, out: np.ndarray) -> None:
    row_count = len(source) // column_count
    for i in range(row_count):
        for j in range(column_count):
            out[np.uint32(j * row_count + i)] = source[np.uint32(i * column_count + j)]


@jit_function
def compute_max_magnitude(vector: np.ndarray) -> float:
    largest = 0.0
    for value in vector:
        largest = max(largest, abs(value))
    return largest
