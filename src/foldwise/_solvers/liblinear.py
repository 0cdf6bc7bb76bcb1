"""Allocates and starts the runs of liblinear's solvers."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from foldwise._solvers import coordinate_newton, trust_region
from foldwise._solvers.conversion import (
    allocate_aligned,
    to_csr,
    to_full_sliced_matrix,
    to_row_matrix,
    to_sliced_matrix,
)
from foldwise._solvers.driver import IterativeSolver, count_steps_per_call
from foldwise._solvers.dual_descent import DUAL_RUN, DualState, advance_dual_descent
from foldwise._solvers.elementary import get_libm_matches
from foldwise._solvers.lowering import LANE_COUNT
from foldwise._solvers.matrices import RowMatrix, SlicedMatrix
from foldwise._solvers.problem import LinearProblem
from foldwise._solvers.routines import get_routines
from foldwise._tree.rng import get_mt_state

_BYTES_PER_VALUE = 60  # of all formats together
# Above these fractions of nonzero values, full rows are faster. Zeros do not change a sum.
_MIN_SEQUENTIAL_DENSITY, _MIN_SLICED_DENSITY, _MIN_UNORDERED_DENSITY = 0.7, 0.5, 0.25
_MAX_HESSIAN_FEATURES, _MIN_HESSIAN_CELLS = 1000, 2**22


class BinaryTask(NamedTuple):
    C: float
    positive_class: int


class LiblinearData:
    """The rows of positive weight, sorted by class, with the intercept as a constant column."""

    def __init__(self, problem: LinearProblem, intercept_scaling: float, sorts_rows: bool) -> None:
        """With `sorts_rows`, a sparse row is summed in column order and not in stored order."""
        weighted_rows = np.flatnonzero(problem.get_weight())
        self.row_indices = weighted_rows[np.argsort(problem.y[weighted_rows], kind="stable")]
        self.labels = problem.y[self.row_indices].astype(np.intp)
        X = problem.X[self.row_indices]
        X = X if sparse.issparse(X) else to_csr(X)
        constant = to_csr(
            np.full((len(weighted_rows), int(problem.fit_intercept)), intercept_scaling)
        )
        columns, self.is_canonical = X.tocsc(), sorts_rows or X.has_canonical_format
        if sorts_rows:
            columns.sum_duplicates()
        self.columns: Any = sparse.hstack([columns, constant.tocsc()], format="csc")
        self._row_blocks = None if self.is_canonical else [X, constant]
        self.row_count, self.coef_count = self.columns.shape
        value_count = int(self.columns.nnz)
        self.density = value_count / (self.row_count * self.coef_count)
        self.nbytes = _BYTES_PER_VALUE * value_count
        self.step_count = count_steps_per_call(
            3 * value_count + 10 * self.coef_count, self.row_count
        )

    @cached_property
    def rows(self) -> Any:
        if self._row_blocks is None:
            return self.columns.tocsr()
        return sparse.hstack(self._row_blocks, format="csr")

    @cached_property
    def sliced_rows(self) -> SlicedMatrix:
        return to_sliced_matrix(self.rows)

    @cached_property
    def sliced_columns(self) -> SlicedMatrix:
        return to_sliced_matrix(self.columns)

    @cached_property
    def _full_slices(self) -> tuple[SlicedMatrix, SlicedMatrix]:
        X = self.columns.toarray()
        return to_full_sliced_matrix(X), to_full_sliced_matrix(X.T)

    def get_slices(self, lane_count: int) -> tuple[SlicedMatrix, SlicedMatrix]:
        """Return the rows and the columns, for products with `lane_count` vectors."""
        if lane_count > 1 and self.density > _MIN_SLICED_DENSITY and self.is_canonical:
            return self._full_slices
        return self.sliced_rows, self.sliced_columns

    def make_row_matrix(self, is_sequential: bool, is_transposed: bool) -> RowMatrix:
        min_density = _MIN_SEQUENTIAL_DENSITY if is_sequential else _MIN_UNORDERED_DENSITY
        if self.density > min_density and self.is_canonical:
            return to_row_matrix((self.columns.T if is_transposed else self.columns).toarray("C"))
        return to_row_matrix(self.columns if is_transposed else self.rows)


class LiblinearInputs(NamedTuple):
    data: LiblinearData
    weight: np.ndarray  # of each row of `data`
    class_weight: np.ndarray

    def get_signs_and_costs(self, task: BinaryTask) -> tuple[np.ndarray, np.ndarray]:
        is_positive = self.data.labels == task.positive_class
        # Against several classes, only the positive class has a weight.
        negative_weight = self.class_weight[0] if len(self.class_weight) == 2 else 1.0
        weights = np.where(is_positive, self.class_weight[task.positive_class], negative_weight)
        return 2.0 * is_positive - 1, self.weight * (task.C * weights)


def _count_minority(signs: np.ndarray) -> int:
    return (len(signs) - abs(int(signs.sum()))) // 2


class TrustRegionSolver(IterativeSolver[BinaryTask]):
    def __init__(self, inputs: LiblinearInputs, is_logistic: bool, task_count: int) -> None:
        self.inputs, data = inputs, inputs.data
        lane_count = LANE_COUNT if task_count > 1 else 1
        self.runs = np.zeros(lane_count, trust_region.TRUST_REGION_RUN)
        self.state = trust_region.TrustRegionState(  # type: ignore[call-arg]
            self.runs,
            np.zeros((lane_count, trust_region.VECTOR_COUNT, data.coef_count)),
            *np.empty((3, lane_count, data.row_count)),
            *allocate_aligned(2, data.row_count * lane_count),
            allocate_aligned(data.coef_count * lane_count),
            np.empty((lane_count + 1, data.row_count)),
            get_routines(),
            is_logistic,
            is_logistic and get_libm_matches().exp,
        )

    def start_run(self, lane: int, task: BinaryTask) -> None:
        state = self.state
        state.signs[lane], state.costs[lane] = self.inputs.get_signs_and_costs(task)
        state.vectors[lane] = 0
        self.runs["minority_count"][lane] = _count_minority(state.signs[lane])

    def advance_runs(self) -> None:
        data = self.inputs.data
        trust_region.advance_trust_region(
            *data.get_slices(len(self.runs)), self.state, data.step_count
        )

    def get_coef(self, lane: int) -> np.ndarray:
        return self.state.vectors[lane, [trust_region.COEF]]


class CoordinateNewtonSolver(IterativeSolver[BinaryTask]):
    def __init__(self, inputs: LiblinearInputs, seed: int, is_sequential: bool) -> None:
        self.inputs, data = inputs, inputs.data
        self.columns = data.make_row_matrix(is_sequential, is_transposed=True)
        self.runs = np.zeros(1, coordinate_newton.COORDINATE_NEWTON_RUN)
        self._initial_mt_state = get_mt_state(np.random.RandomState(seed))
        self.features = coordinate_newton.FeatureState(  # type: ignore[call-arg]
            self.runs,
            np.empty(data.coef_count, np.uint32),
            self._initial_mt_state.copy(),
            np.empty_like(self.columns.values),
            *np.empty((5, data.coef_count)),
            is_sequential,
        )
        self.rows = coordinate_newton.RowState(  # type: ignore[call-arg]
            *np.empty((7, data.row_count)), get_libm_matches().exp
        )
        max_cells = max(4 * len(self.columns.values), _MIN_HESSIAN_CELLS) * (not is_sequential)
        capacity = min(data.coef_count, _MAX_HESSIAN_FEATURES, max_cells // data.row_count)
        self.hessian = coordinate_newton.ActiveHessian(
            get_routines(),
            np.empty(data.coef_count, np.uint32),
            np.empty((capacity, data.row_count)),
            np.empty(capacity**2),
            np.empty(capacity),
        )

    def start_run(self, lane: int, task: BinaryTask) -> None:
        features, rows = self.features, self.rows
        signs, rows.costs[:] = self.inputs.get_signs_and_costs(task)
        rows.negative_costs[:] = rows.costs * (signs < 0)
        features.coef[:] = features.trial_coef[:] = 0
        features.order[:] = np.arange(len(features.order))
        features.mt_state[:] = self._initial_mt_state
        self.runs["minority_count"] = _count_minority(signs)

    def advance_runs(self) -> None:
        data = self.inputs.data
        coordinate_newton.advance_coordinate_newton(
            self.columns,
            data.sliced_columns,
            self.features,
            self.rows,
            self.hessian,
            data.step_count,
        )

    def get_coef(self, lane: int) -> np.ndarray:
        return self.features.coef[None].copy()


class DualDescentSolver(IterativeSolver[BinaryTask]):
    """With several classes, the random stream continues from each class to the next."""

    def __init__(
        self, inputs: LiblinearInputs, seed: int, is_sequential: bool, is_squared: bool
    ) -> None:
        self.inputs, self.is_squared, data = inputs, is_squared, inputs.data
        self.rows = data.make_row_matrix(is_sequential, is_transposed=False)
        self.runs = np.zeros(1, DUAL_RUN)
        self._initial_mt_state = get_mt_state(np.random.RandomState(seed))
        self.state = DualState(  # type: ignore[call-arg]
            self.runs,
            np.empty(data.coef_count),
            np.empty(data.row_count, np.uint32),
            *np.empty((5, data.row_count)),
            self._initial_mt_state.copy(),
            is_sequential,
        )

    def start_run(self, lane: int, task: BinaryTask) -> None:
        state = self.state
        state.signs[:], costs = self.inputs.get_signs_and_costs(task)
        state.ridge[:] = 0.5 / costs if self.is_squared else 0
        state.upper_bounds[:] = np.inf if self.is_squared else costs
        state.coef[:] = state.dual_coef[:] = 0
        if task.positive_class == 0 or len(self.inputs.class_weight) == 2:
            state.mt_state[:] = self._initial_mt_state

    def advance_runs(self) -> None:
        advance_dual_descent(self.rows, self.state, self.inputs.data.step_count)

    def get_coef(self, lane: int) -> np.ndarray:
        return self.state.coef[None].copy()
