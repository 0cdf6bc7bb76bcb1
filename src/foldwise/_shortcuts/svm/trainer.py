"""Trains support vector machines on one fold with the compiled solver."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from foldwise._engine.cache import CACHE_BYTES
from foldwise._engine.fold import Fold
from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.inputs import encode_labels, get_sample_weight, get_targets
from foldwise._shortcuts.svm.kernels import (
    get_libsvm_inputs,
    get_sq_norms,
    to_canonical_format,
    to_sample_matrix,
)
from foldwise._shortcuts.weighting import get_class_weights
from foldwise._solvers.kernel_cache import KernelCache, SampleMatrix
from foldwise._solvers.problem import EPS
from foldwise._solvers.smo import run_smo
from foldwise._solvers.smo_state import (
    N_FIELDS,
    NEXT_SLOT,
    DualSolution,
    SmoParams,
    SmoProblems,
    SmoWorkspace,
    pad_size,
)
from foldwise._solvers.svm_kernel import SVMKernel

OPERATIONS_PER_CALL = 50_000_000  # about a tenth of a second
_MAX_TRANSPOSED_FEATURES = 128  # longer rows already fill SIMD registers
_ACTIVE_CELLS = 2**19  # of the kernel rows over the active variables; fits the CPU cache


class SVMTrainer:
    """Holds a fold's rows, sorted by class as in libsvm, and the solver's buffers."""

    def __init__(self, fold: Fold, is_classification: bool, n_kernels: int) -> None:
        self.fold, self.is_classification = fold, is_classification
        X = get_libsvm_inputs(fold)[0]
        n_samples, n_features = X.shape
        codes = encode_labels(fold)[1] if is_classification else np.zeros(n_samples, dtype=np.intp)
        self.order = np.argsort(codes, kind="stable")
        self.X, self._codes = to_canonical_format(X[self.order]), codes[self.order]
        self._targets = np.zeros(n_samples) if is_classification else get_targets(fold).copy()
        sample_weight = get_sample_weight(fold)
        self._weights = np.ones(n_samples) if sample_weight is None else sample_weight[self.order]
        if not self._weights.all():
            raise UnsupportedError("sample_weight contains zeros")
        class_starts = np.concatenate([[0], np.cumsum(np.bincount(codes))])
        self.problems = _make_pairwise_problems(class_starts)
        self.cache = _make_kernel_cache(self.X, class_starts)
        self._workspace = _make_workspace(self.problems)
        self._kernel: SVMKernel | None = None

        # One matrix product is much faster per entry than single rows, but its memory is slow to
        # page in at hundreds of megabytes.
        fits_memory = 12 * n_samples**2 <= CACHE_BYTES
        is_wide = n_kernels * n_features >= (64 if n_samples < 2000 else 400)
        self._should_multiply_all = fits_memory and is_wide and not sparse.issparse(X)
        if fits_memory and n_kernels > 1 and sparse.issparse(X):
            self.cache = self.cache._replace(products=np.empty((n_samples, n_samples)))

    def iter_solutions(
        self,
        kernel: SVMKernel,
        param_sets: Sequence[Mapping[str, Any]],
        problems: SmoProblems | None = None,
    ) -> Iterator[DualSolution]:
        """Solve `problems`, by default all pairs of classes, for models that share `kernel`."""
        problems = self.problems if problems is None else problems
        n_problems, n_classes = len(problems.classes), len(self.cache.class_starts) - 1
        solution = DualSolution(
            np.zeros((max(1, n_classes - 1), len(self.order))),
            np.zeros(n_problems),
            np.zeros(n_problems, dtype=np.int64),
            np.ones(n_problems, dtype=bool),
        )
        previous = None
        for params in param_sets:
            if previous is None or not _differs_by_larger_c(params, previous):
                solution.reached_bound.fill(True)
            previous = params
            self._solve_problems(kernel, self._make_smo_params(params), problems, solution)
            # A cross-validation problem with an empty side has no finite intercept.
            has_intercepts = problems.is_shuffled or np.isfinite(solution.rhos).all()
            if not (has_intercepts and np.isfinite(solution.coefs).all()):
                raise UnsupportedError("the dual coefficients or intercepts are not finite")
            yield DualSolution(*(array.copy() for array in solution))

    def _solve_problems(
        self, kernel: SVMKernel, params: SmoParams, problems: SmoProblems, solution: DualSolution
    ) -> None:
        if kernel != self._kernel:
            self._kernel = kernel
            self.cache.block_rows.fill(-1)
            self.cache.slot_rows[:-1], self.cache.slot_rows[-1] = -1, 0
        self._workspace.progress.fill(0)
        arguments = kernel, params, problems, solution, self._workspace, OPERATIONS_PER_CALL
        self.fold.check_cancelled()
        while not run_smo(self.cache, *arguments, self._get_kernel_budget()):
            self.fold.check_cancelled()
            self._maybe_multiply_all()

    def _make_smo_params(self, params: Mapping[str, Any]) -> SmoParams:
        cost = float(params["C"])
        if self.is_classification:
            cost = cost * get_class_weights(self.fold, params["class_weight"])[self._codes]
        if not (bounds := self._weights * cost).all():
            raise UnsupportedError("the product of C and a weight underflows")
        epsilon = -1.0 if self.is_classification else float(params["epsilon"])
        stopping_params = float(params["tol"]), bool(params["shrinking"]), int(params["max_iter"])
        return SmoParams(bounds, self._targets, epsilon, *stopping_params)

    def _get_kernel_budget(self) -> int:
        """Return the count of computed kernel values at which the solver returns control."""
        n_samples = len(self.order)
        row_length = 0 if self.cache.has_products.all() else self.X.size // n_samples
        budget = 8 * OPERATIONS_PER_CALL // (row_length + 8)
        if self._should_multiply_all:
            budget = min(budget, n_samples**2 // 16)
        return int(self.cache.n_computed[0]) + budget

    def _maybe_multiply_all(self) -> None:
        """Compute all dot products once the solver has requested 1/16 of the kernel matrix."""
        if self._should_multiply_all and self.cache.n_computed[0] >= len(self.order) ** 2 // 16:
            self._should_multiply_all = False
            self.cache = self.cache._replace(products=self.X @ self.X.T)
            self.cache.has_products.fill(True)


def has_reached_max_iter(params: Mapping[str, Any], solution: DualSolution) -> bool:
    return bool((solution.iteration_counts == params["max_iter"]).any())


def _differs_by_larger_c(params: Mapping[str, Any], previous: Mapping[str, Any]) -> bool:
    return params["C"] >= previous["C"] and {**params, "C": None} == {**previous, "C": None}


def _make_pairwise_problems(class_starts: np.ndarray) -> SmoProblems:
    """Return one problem per pair of classes, or the regression problem for a single class."""
    n_classes = len(class_starts) - 1
    classes = np.column_stack(np.triu_indices(n_classes, k=int(n_classes > 1)))
    ranges = np.stack([class_starts[classes], class_starts[classes + 1]], axis=2)
    return SmoProblems(classes, ranges, np.arange(class_starts[-1], dtype=np.uint32), False)


def _make_workspace(problems: SmoProblems) -> SmoWorkspace:
    size = pad_size(int(np.diff(problems.ranges).sum(axis=(1, 2)).max()))
    return SmoWorkspace(
        np.zeros(NEXT_SLOT + 1, dtype=np.int64),
        _make_aligned_zeros(N_FIELDS * size).reshape(N_FIELDS, size),
        np.empty(size, dtype=np.uint32),
        np.empty((2, len(problems.rows))),
        np.empty((2, len(problems.rows))),
        np.empty(max(2 * size, min(size**2, _ACTIVE_CELLS)), dtype=np.float32),
        np.empty(size, dtype=np.int64),
        np.empty(size, dtype=np.int64),
    )


def _make_aligned_zeros(size: int) -> np.ndarray:
    """Return zeros that start on a cache line, so that no SIMD vector spans two lines."""
    buffer = np.zeros(size + 8)
    start = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[start : start + size]


def _make_kernel_cache(X: Any, class_starts: np.ndarray) -> KernelCache:
    n_samples, n_features = X.shape
    n_slots = max(2, min(n_samples, CACHE_BYTES // (4 * n_samples)))
    rows = to_sample_matrix(X)
    return KernelCache(
        rows,
        _transpose_rows(X),
        class_starts,
        get_sq_norms(rows, n_samples),
        0.0 if sparse.issparse(X) else EPS * (2 + n_features**0.5),
        np.empty((0, 0)),
        np.zeros(n_samples, dtype=bool),
        np.empty((n_slots, n_samples), dtype=np.float32),
        np.zeros(n_samples, dtype=np.int64),
        np.empty(n_slots + 1, dtype=np.int64),
        np.empty((n_slots, len(class_starts) - 1), dtype=np.int64),
        np.empty((2, n_samples)),
        np.zeros(1, dtype=np.int64),
    )


def _transpose_rows(X: Any) -> SampleMatrix:
    if sparse.issparse(X):
        return to_sample_matrix(X.T.tocsr())
    if X.shape[1] > _MAX_TRANSPOSED_FEATURES:
        return to_sample_matrix(np.empty((0, 0)))
    columns = np.zeros((-(-X.shape[1] // 4) * 4, len(X)))
    columns[: X.shape[1]] = X.T
    return to_sample_matrix(columns)
