"""LightGBM's validation metrics, and the leaf values of its `l1` objective."""

import math
from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._tree.histogram.leafwise.objectives import fill_exponentials
from foldwise._tree.histogram.leafwise.state import (
    ABSOLUTE_LOSS,
    LIGHTGBM_EPSILON,
    MULTICLASS_LOSS,
    SQUARED_LOSS,
    Objective,
)


class Validation(NamedTuple):
    """The targets and weights of the query rows, whose loss is computed every `period` rounds."""

    loss: int
    period: int
    targets: np.ndarray
    weights: np.ndarray


@jit_inline
def _compute_row_loss(loss: int, objective: Objective, row: int, target: float) -> float:
    margin = objective.margins[0, row]
    if loss == SQUARED_LOSS:
        return float((margin - target) * (margin - target))
    if loss == ABSOLUTE_LOSS:
        return float(abs(margin - target))
    if loss == MULTICLASS_LOSS:
        total, _ = fill_exponentials(objective, row)
        probability = objective.probabilities[int(target)] / total
    else:
        probability = 1.0 / (1.0 + math.exp(-margin))
        probability = probability if target > 0 else 1.0 - probability
    return -math.log(max(probability, LIGHTGBM_EPSILON))


@jit_function
def compute_validation_loss(validation: Validation, objective: Objective) -> float:
    total = total_weight = 0.0
    for index, weight in enumerate(validation.weights):
        row, target = len(objective.targets) + index, validation.targets[index]
        total += _compute_row_loss(validation.loss, objective, row, target) * weight
        total_weight += weight
    return total / total_weight


@jit_inline
def _move_to_front(values: np.ndarray, pivot: float, includes_pivot: bool) -> int:
    """Move the values below `pivot` to the front without branches, and return their number."""
    count = np.uint64(0)
    for position in range(len(values)):
        value = values[position]
        values[position], values[count] = values[count], value
        count += np.uint64((value < pivot) | (includes_pivot & (value == pivot)))
    return len(values) - len(values[count:])


@jit_inline
def _select_rank(values: np.ndarray, rank: int) -> None:
    """Partition `values` around the item that has index `rank` in ascending order."""
    start, end = 0, len(values)
    while end - start > 1:
        pivot = values[(start + end) >> 1]
        lower_end = start + _move_to_front(values[start:end], pivot, False)
        if rank < lower_end:
            end = lower_end
            continue
        equal_count = _move_to_front(values[lower_end:end], pivot, True)
        start = lower_end + equal_count
        if rank < start or not equal_count:  # A NaN pivot equals nothing.
            return


@jit_function
def compute_median(values: np.ndarray) -> float:
    """Return the median of `values`, which are reordered, or 0 if there are none."""
    if not len(values):
        return 0.0
    rank = len(values) >> 1
    _select_rank(values, rank)
    if len(values) & 1:
        return float(values[rank])
    lower = values[0]
    for value in values[:rank]:
        lower = max(lower, value)
    return float(values[rank] - (values[rank] - lower) * 0.5)
