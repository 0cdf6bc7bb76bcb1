"""Allocates and starts SAG and SAGA runs. The runs of a solver share one sample sequence."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import batched
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from foldwise._solvers.conversion import allocate_aligned, to_csr, to_row_matrix
from foldwise._solvers.dense_sag import DenseSagState, advance_dense_sag
from foldwise._solvers.driver import IterativeSolver, count_steps_per_call
from foldwise._solvers.lazy_sag import MIN_SCALE, LazySagState, LazyWeights, advance_lazy_sag
from foldwise._solvers.lowering import LANE_COUNT
from foldwise._solvers.matrices import RowMatrix
from foldwise._solvers.problem import LinearProblem
from foldwise._solvers.sag_epochs import SAG_RUN, Samples

_SPARSE_INTERCEPT_DECAY = 0.01
_MAX_DENSE_LANES, _MAX_MEMORY_CELLS = 16, 2**22


class SagTask(NamedTuple):
    """The penalties on the summed loss."""

    l2: float
    l1: float


class SagInputs:
    """The data of all runs. With `is_approximate`, faster kernels may round differently."""

    def __init__(
        self,
        problem: LinearProblem,
        is_saga: bool,
        seed: int,
        is_legacy: bool,
        is_approximate: bool,
    ) -> None:
        self.problem, self.is_saga, self.seed = problem, is_saga, seed
        self.is_approximate = is_approximate
        self.row_count = len(problem.y)
        self.weight, self._total_weight = problem.get_weight(), float(self.row_count)
        sq_norms = row_norms(problem.X, squared=True) + problem.fit_intercept
        if not is_legacy:  # In scikit-learn 1.9, the step size and the penalty ignore the weights.
            self._total_weight = problem.total_weight
            self.weight = self.weight * (self.row_count / self._total_weight)
            sq_norms *= self.weight
        self._smoothness = float(sq_norms.max()) * (0.25 if problem.n_classes else 1)

    @cached_property
    def rows(self) -> RowMatrix:
        X = self.problem.X
        return to_row_matrix(X if sparse.issparse(X) else to_csr(X, keep_zeros=True))

    @cached_property
    def padded(self) -> np.ndarray:
        """Dense X, padded to the SIMD width to avoid a scalar remainder loop."""
        feature_count = self.problem.X.shape[1]
        return np.pad(self.problem.X, [(0, 0), (0, -feature_count % 8 if feature_count > 4 else 0)])

    def compute_step(self, task: SagTask) -> tuple[float, float, float]:
        """Return the step size, the decay and the soft threshold."""
        l2, l1 = task.l2 / self._total_weight, task.l1 / self._total_weight
        smoothness = self._smoothness + l2
        if self.is_saga:
            smoothness = 2 * smoothness + min(2 * self.row_count * l2, smoothness)
        step = 1 / smoothness if smoothness else np.inf
        return step, 1 - step * l2, step * l1

    def make_samples(self) -> Samples:
        return Samples(  # type: ignore[call-arg]
            np.ascontiguousarray(self.problem.y, np.float64),
            self.weight,
            *np.zeros((2, self.row_count), np.uint32),
            np.zeros(self.row_count, bool),
            np.array([self.seed], np.int64),
            self.problem.n_classes > 0,
            self.is_saga,
            self.problem.fit_intercept,
        )


def iter_sag_batches(
    inputs: SagInputs, tasks: Sequence[SagTask]
) -> Iterator[tuple[IterativeSolver[SagTask], Sequence[SagTask]]]:
    """Yield solvers with the tasks that fill their lanes. Omit tasks without a valid step."""
    problem = inputs.problem
    dense_tasks, l1_tasks, l2_tasks = [], [], []
    for task in sorted(tasks):
        _, decay, _ = inputs.compute_step(task)
        if not decay > 0:
            continue
        is_rescaled = decay**inputs.row_count < 2 * MIN_SCALE
        is_dense = inputs.is_approximate and not sparse.issparse(problem.X) and decay > 1e-3
        if is_dense and not (is_rescaled and task.l1):  # Rescaling can change the L1 steps.
            dense_tasks.append(task)
        elif is_rescaled:
            yield _LazySagSolver(inputs, has_l1=task.l1 > 0), [task]
        elif task.l1:
            l1_tasks.append(task)
        else:
            l2_tasks.append(task)
    max_lanes = 1 + _MAX_MEMORY_CELLS // (sum(problem.X.shape) * problem.n_outputs)
    for batch in batched(dense_tasks, min(_MAX_DENSE_LANES, max_lanes), strict=False):
        yield _DenseSagSolver(inputs, len(batch)), batch
    for lazy_tasks in (l1_tasks, l2_tasks):
        for batch in batched(lazy_tasks, LANE_COUNT, strict=False):
            yield _LazySagSolver(inputs, has_l1=batch[0].l1 > 0), batch


class _SagSolver(IterativeSolver[SagTask]):
    """Each lane runs one task only, since all lanes start together."""

    def __init__(self, inputs: SagInputs, lane_count: int) -> None:
        self.inputs, self.samples = inputs, inputs.make_samples()
        self.runs = np.zeros(lane_count, SAG_RUN)
        X, scale = inputs.problem.X, lane_count * inputs.problem.n_outputs
        self.epoch_count = count_steps_per_call(scale * (X.size + X.shape[1]), scale * X.shape[0])

    def start_run(self, lane: int, task: SagTask) -> None:
        run = self.runs[lane]
        run["step"], run["decay"], run["threshold"] = self.inputs.compute_step(task)

    def join_coef(self, weights: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        """Map (features, outputs) `weights` to the layout of scikit-learn's coefficients."""
        return np.vstack([weights, *[intercepts] * self.inputs.problem.fit_intercept]).copy("C").T


class _DenseSagSolver(_SagSolver):
    def __init__(self, inputs: SagInputs, lane_count: int) -> None:
        super().__init__(inputs, lane_count)
        output_count = inputs.problem.n_outputs
        self.state = DenseSagState(  # type: ignore[call-arg]
            self.runs,
            np.zeros(lane_count, np.uint32),
            *allocate_aligned(3, lane_count, output_count * inputs.padded.shape[1]),
            *np.zeros((3, lane_count, output_count)),
            np.zeros((inputs.row_count, lane_count, output_count)),
        )

    def advance_runs(self) -> None:
        advance_dense_sag(self.inputs.padded, self.samples, self.state, self.epoch_count)

    def get_coef(self, lane: int) -> np.ndarray:
        problem = self.inputs.problem
        weights = self.state.weights[lane].reshape(problem.n_outputs, -1)[:, : problem.X.shape[1]]
        return self.join_coef(weights.T, self.state.intercepts[lane])


class _LazySagSolver(_SagSolver):
    def __init__(self, inputs: SagInputs, has_l1: bool) -> None:
        super().__init__(inputs, LANE_COUNT)
        X, output_count = inputs.problem.X, inputs.problem.n_outputs
        row_count, feature_count = X.shape
        self.weights = LazyWeights(  # type: ignore[call-arg]
            *allocate_aligned(2, feature_count * output_count, LANE_COUNT),
            *allocate_aligned(2, row_count + 1, LANE_COUNT),
            np.zeros(feature_count, np.uint32),
            output_count,
            has_l1,
        )
        self.state = LazySagState(  # type: ignore[call-arg]
            self.runs,
            np.zeros((3, LANE_COUNT)),
            *allocate_aligned(3, output_count, LANE_COUNT),
            allocate_aligned(row_count * output_count, LANE_COUNT),
            np.zeros((LANE_COUNT, feature_count * output_count)),
            _SPARSE_INTERCEPT_DECAY if sparse.issparse(X) else 1.0,
            inputs.is_approximate,
        )

    def advance_runs(self) -> None:
        advance_lazy_sag(self.inputs.rows, self.samples, self.weights, self.state, self.epoch_count)

    def get_coef(self, lane: int) -> np.ndarray:
        weights = self.weights.values[:, lane].reshape(-1, self.weights.output_count)
        return self.join_coef(weights, self.state.intercepts[:, lane])
