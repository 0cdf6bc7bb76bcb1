"""Allocates and starts L-BFGS and Newton-CG runs. A task is the L2 penalty on the mean loss."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from foldwise._solvers.conversion import (
    allocate_aligned,
    make_empty_sliced_matrix,
    to_sliced_matrix,
)
from foldwise._solvers.driver import IterativeSolver, count_steps_per_call
from foldwise._solvers.elementary import get_libm_matches
from foldwise._solvers.gemv import BLOCK_SIZE, LastRows, multiply_both_ways
from foldwise._solvers.lbfgs import LBFGS_RUN, LbfgsState, advance_lbfgs
from foldwise._solvers.lbfgs_memory import MEMORY_SIZE, Memory
from foldwise._solvers.line_search import LINE_SEARCH
from foldwise._solvers.lowering import LANE_COUNT
from foldwise._solvers.newton_cg import NEWTON_RUN, Hessian, NewtonState, advance_newton_cg
from foldwise._solvers.objective import Design, Targets
from foldwise._solvers.problem import EPS, LinearProblem
from foldwise._solvers.routines import get_routines

_MAX_LANE_FEATURES = 2000  # With more, the passes over the coefficients dominate.
_MIN_LANE_CELLS = 5000


class SmoothData:
    """The formats of X, which all solvers on one fold share."""

    def __init__(self, X: Any) -> None:
        self.X, (row_count, feature_count) = X, X.shape
        if sparse.issparse(X):
            self.dense, tail = np.empty(0), np.empty((0, 0))
            self.slices = to_sliced_matrix(X), to_sliced_matrix(X.tocsc())
        else:
            self.dense, tail = X.ravel(), X[row_count - row_count % BLOCK_SIZE :]
            self.slices = make_empty_sliced_matrix(), make_empty_sliced_matrix()
        values = np.concatenate([np.zeros(BLOCK_SIZE * tail.shape[1]), tail.ravel()])
        buffers = np.empty(BLOCK_SIZE + len(tail)), np.empty(feature_count)
        self.last_rows = LastRows(values, *buffers, get_routines())
        self.nbytes = self.dense.nbytes + sum(2 * matrix.values.nbytes for matrix in self.slices)

    @cached_property
    def supports_lanes(self) -> bool:
        """Whether several binary models gain from shared products, which must equal NumPy's."""
        X, (row_count, feature_count) = self.X, self.X.shape
        if X.size < _MIN_LANE_CELLS or feature_count > _MAX_LANE_FEATURES:
            return False
        if sparse.issparse(X):
            return True
        # Scaled by the columns' magnitudes, so that every term affects the rounding.
        source = np.random.default_rng(0).normal(size=(feature_count, LANE_COUNT))
        magnitudes = np.abs(X[:: row_count // 100 + 1]).max(axis=0)
        source /= np.where(magnitudes > 1e-100, magnitudes, 1)[:, None]
        scores, products = np.empty((row_count, LANE_COUNT)), np.empty_like(source)
        multiply_both_ways(self.dense, self.last_rows, *map(np.ravel, (source, scores, products)))
        return all(
            np.array_equal(expected := X @ source[:, lane].copy(), scores[:, lane])
            and np.array_equal(X.T @ expected, products[:, lane])
            for lane in range(LANE_COUNT)
        )


class SmoothInputs(NamedTuple):
    problem: LinearProblem
    data: SmoothData
    is_legacy: bool  # whether to follow scikit-learn 1.9


class _SmoothSolver(IterativeSolver[float]):
    coefs: np.ndarray  # one row per lane

    def __init__(self, inputs: SmoothInputs, lane_count: int) -> None:
        problem, data, is_legacy = inputs
        X, output_count = problem.X, problem.n_outputs
        row_count, feature_count = X.shape
        width = LANE_COUNT if lane_count > 1 or (sparse.issparse(X) and output_count > 1) else 0
        self.design = Design(
            data.dense,
            data.last_rows,
            *data.slices,
            allocate_aligned(row_count * width),
            allocate_aligned(feature_count * width),
            np.empty(feature_count * output_count),
            np.empty(1),
            get_routines(),
            get_libm_matches(),
            row_count,
            feature_count,
            output_count,
        )
        self.targets = Targets(  # type: ignore[call-arg]
            problem.y,
            np.empty(0) if problem.weight is None else problem.get_weight(),
            *np.empty((2, row_count * output_count)),
            np.empty(2 * row_count),
            float(problem.total_weight),
            output_count > 1 and not is_legacy,
        )
        self.coef_count = (feature_count + problem.fit_intercept) * output_count
        self.step_count = count_steps_per_call(
            X.size * output_count + 4 * MEMORY_SIZE * self.coef_count, row_count * output_count
        )
        self._centers_intercepts = output_count > 1 and problem.fit_intercept and not is_legacy

    def start_run(self, lane: int, task: float) -> None:
        self.runs["l2"][lane], self.coefs[lane] = task, 0

    def get_coef(self, lane: int) -> np.ndarray:
        coef = self.coefs[lane].reshape(-1, self.design.output_count).copy()
        if self._centers_intercepts:
            coef[-1] -= coef[-1].mean()
        return coef.T


class LbfgsSolver(_SmoothSolver):
    def __init__(self, inputs: SmoothInputs, task_count: int) -> None:
        has_lanes = task_count > 2 and inputs.problem.n_outputs == 1 and inputs.data.supports_lanes
        lane_count = LANE_COUNT if has_lanes else 1
        super().__init__(inputs, lane_count)
        self.runs = np.zeros(lane_count, LBFGS_RUN)
        search = _make_line_search(decrease_tol=1e-3, width_tol=0.1, max_step=1e10)
        vectors = np.zeros((6, lane_count, self.coef_count))
        self.state = LbfgsState(self.runs, search.repeat(lane_count), *vectors)
        self.coefs = self.state.coef
        self.memory = Memory(  # type: ignore[call-arg]
            *np.empty((2, lane_count, MEMORY_SIZE, self.coef_count)),
            *np.zeros((4, lane_count, MEMORY_SIZE, MEMORY_SIZE)),
            np.zeros((2 * MEMORY_SIZE, 2 * MEMORY_SIZE)),
            np.zeros(2 * MEMORY_SIZE),
            np.zeros(1, np.int32),
        )

    def start_run(self, lane: int, task: float) -> None:
        super().start_run(lane, task)
        self.runs["value_tol"][lane] = 64 * EPS

    def advance_runs(self) -> None:
        advance_lbfgs(self.design, self.targets, self.state, self.memory, self.step_count)


class NewtonCgSolver(_SmoothSolver):
    def __init__(self, inputs: SmoothInputs) -> None:
        super().__init__(inputs, lane_count=1)
        self.runs = np.zeros(1, NEWTON_RUN)
        searches = _make_line_search(
            decrease_tol=1e-4, width_tol=1e-14, min_step=1e-8, max_step=50, pow_exponent=2
        )
        self.state = NewtonState(self.runs, searches, *np.zeros((7, self.coef_count)))
        self.coefs = self.state.coef[None]
        X, output_count = inputs.problem.X, inputs.problem.n_outputs
        reversed_rows, scaled_count = make_empty_sliced_matrix(), X.size * (output_count == 1)
        if sparse.issparse(X) and output_count == 1:
            reversed_rows = to_sliced_matrix(X, is_reversed=True)
            scaled_count = len(reversed_rows.values)
        sizes = scaled_count, X.shape[1] + 1, output_count
        self.hessian = Hessian(reversed_rows, *map(np.empty, sizes))

    def advance_runs(self) -> None:
        advance_newton_cg(self.design, self.targets, self.state, self.hessian, self.step_count)


def _make_line_search(**options: float) -> np.ndarray:
    searches = np.zeros(1, LINE_SEARCH)
    for name, value in options.items():
        searches[name] = value
    return searches
