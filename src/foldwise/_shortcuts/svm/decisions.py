"""Decision values of trained SVMs: by matrix products, or in libsvm's order where it matters."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from foldwise._engine.cache import CACHE_BYTES
from foldwise._shortcuts.outputs import TOLERANCE
from foldwise._shortcuts.svm.kernels import (
    get_libsvm_inputs,
    get_sq_norms,
    to_canonical_format,
    to_sample_matrix,
)
from foldwise._shortcuts.svm.trainer import OPERATIONS_PER_CALL, SVMTrainer
from foldwise._solvers.kernel_cache import multiply_sparse_rows
from foldwise._solvers.problem import EPS
from foldwise._solvers.smo_state import DualSolution, SmoProblems
from foldwise._solvers.svm_decisions import QueryCache, compute_exact_decisions
from foldwise._solvers.svm_kernel import EXP_FLOOR, RBF, SVMKernel, apply_kernel

_BLOCK_CELLS = 2**16  # per block of the query kernel matrix; fits the CPU cache
_MAX_DECISION_CELLS = 2**19  # models x query rows x pairs of classes in one block
_MAX_CACHED_CELLS = CACHE_BYTES // 32  # query rows x training rows


class ExactEvaluator:
    """Computes decision values on the rows of `query` that are bitwise equal to libsvm's."""

    def __init__(self, trainer: SVMTrainer, query: Any, is_reused: bool) -> None:
        """With `is_reused`, keep the kernel values of all rows if they fit in memory."""
        (n_train, n_features), n_query = trainer.X.shape, query.shape[0]
        n_slots = n_query if is_reused and n_query * n_train <= _MAX_CACHED_CELLS else 1
        self._trainer = trainer
        self._kernel: SVMKernel | None = None
        self._query = QueryCache(
            to_sample_matrix(query),
            np.empty((n_slots, n_train)),
            np.empty(n_slots, dtype=np.int64),
            np.empty(n_features),
            query is trainer.X and n_slots == n_query,
        )

    def compute_decisions(
        self,
        kernel: SVMKernel,
        problems: SmoProblems,
        solution: DualSolution,
        rows: np.ndarray,
        problem_indices: np.ndarray,
    ) -> np.ndarray:
        """Return the decision value of each of `problem_indices` on the matching one of `rows`."""
        if kernel != self._kernel:
            self._kernel = kernel
            self._query.slot_rows.fill(-1)
        trainer, decisions = self._trainer, np.empty(len(rows))
        arguments = trainer.cache, kernel, problems, solution, self._query
        step = 1 + OPERATIONS_PER_CALL // (trainer.X.size + 16 * len(trainer.order))
        step *= len(trainer.cache.class_starts) // 2  # A pair has a fraction of the rows.
        for start in range(0, len(rows), step):
            trainer.fold.check_cancelled()
            block = slice(start, start + step)
            compute_exact_decisions(
                *arguments, rows[block], problem_indices[block], decisions[block]
            )
        return decisions


class SVMPredictor:
    """Evaluates a trainer's solutions on its fold's query rows.

    The `iter_` methods yield (index in `solutions`, query rows, decisions) in blocks of bounded
    size. The decisions have shape (rows, pairs), with libsvm's signs and order.
    """

    def __init__(self, trainer: SVMTrainer, n_kernels: int, reuses_exact_values: bool) -> None:
        self._trainer, self._pairs = trainer, trainer.problems.classes
        self._query = query = to_canonical_format(get_libsvm_inputs(trainer.fold)[1])
        self.sq_norms = get_sq_norms(to_sample_matrix(query), query.shape[0])
        self._evaluator = ExactEvaluator(trainer, query, reuses_exact_values)
        self._products: np.ndarray | None = None
        self._caches_products = (
            (sparse.issparse(query) or query.shape[1] >= 256)
            and n_kernels > 1
            and len(trainer.order) * query.shape[0] <= _MAX_CACHED_CELLS
        )

    def iter_exact_decisions(
        self, kernel: SVMKernel, solutions: Sequence[DualSolution]
    ) -> Iterator[tuple[int, Any, np.ndarray]]:
        """Yield decisions that are bitwise equal to libsvm's."""
        for rows in self._split_rows(np.arange(len(self.sq_norms))):
            for index, solution in enumerate(solutions):
                yield index, rows, self._compute_exact(kernel, solution, rows)

    def iter_decisions(
        self, kernel: SVMKernel, solutions: Sequence[DualSolution], needs_values: bool
    ) -> Iterator[tuple[int, Any, np.ndarray]]:
        """Yield decisions with exact signs and, if `needs_values`, exact ranks and close values.

        A later block replaces an earlier one with the same rows.
        """
        first_pair = np.empty((len(solutions), len(self.sq_norms)))
        max_errors = np.zeros(len(solutions))
        scales = [(2 * np.abs(s.coefs).sum(axis=1).max(), np.abs(s.rhos).max()) for s in solutions]
        for rows, sums, error_bound in self._iter_kernel_sums(kernel, solutions):
            for index, (solution, (weight, max_rho)) in enumerate(
                zip(solutions, scales, strict=True)
            ):
                decisions = sums[index] - solution.rhos
                error = 8 * EPS * (weight * error_bound + max_rho)
                first_pair[index, rows] = decisions[:, 0]
                max_errors[index] = max(max_errors[index], error.max())
                is_uncertain = np.abs(decisions).min(axis=1) <= error
                if needs_values:
                    is_uncertain |= error > TOLERANCE * decisions.std()
                if is_uncertain.any():
                    uncertain_rows = rows.start + np.flatnonzero(is_uncertain)
                    decisions[is_uncertain] = self._compute_exact(kernel, solution, uncertain_rows)
                yield index, rows, decisions
        if needs_values and self._trainer.is_classification:
            for index, solution in enumerate(solutions):
                tied_rows = _find_near_ties(first_pair[index], 2 * max_errors[index])
                for block in self._split_rows(tied_rows):
                    yield index, block, self._compute_exact(kernel, solution, block)

    def _split_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        block_size = max(1, _MAX_DECISION_CELLS // len(self._pairs))
        return [rows[start : start + block_size] for start in range(0, len(rows), block_size)]

    def _compute_exact(
        self, kernel: SVMKernel, solution: DualSolution, rows: np.ndarray
    ) -> np.ndarray:
        n_pairs, problems = len(self._pairs), self._trainer.problems
        indices = np.repeat(rows, n_pairs), np.tile(np.arange(n_pairs), len(rows))
        return self._evaluator.compute_decisions(kernel, problems, solution, *indices).reshape(
            -1, n_pairs
        )

    def _iter_kernel_sums(
        self, kernel: SVMKernel, solutions: Sequence[DualSolution]
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield blocks of query rows, their kernel sums, and the scale of their rounding error."""
        cache, coefs = self._trainer.cache, np.stack([solution.coefs for solution in solutions])
        support = np.flatnonzero(coefs.any(axis=(0, 1)))
        starts = np.searchsorted(support, cache.class_starts)
        n_models, n_others, _ = coefs.shape
        n_samples = len(self.sq_norms)
        by_vector = coefs[:, :, support].reshape(n_models * n_others, -1).T.copy()
        del coefs
        sq_norms, (first, second) = cache.sq_norms[support], self._pairs.T
        # Each pair's two terms, as (models, pairs) indices into (classes, models, other classes).
        model_indices = np.arange(n_models)[:, None]
        first_columns = (first * n_models + model_indices) * n_others + np.maximum(second - 1, 0)
        second_columns = (second * n_models + model_indices) * n_others + first
        error_bound = kernel.compute_error_bound(self.sq_norms, sq_norms.max(initial=0))
        multiply_rows = self._make_query_multiplier(support)
        block_size = max(1, _MAX_DECISION_CELLS // (n_models * len(self._pairs)))
        step = max(64, _BLOCK_CELLS // max(1, len(support)))
        for start in range(0, n_samples, block_size):
            stop = min(start + block_size, n_samples)
            sums = np.empty((n_models, stop - start, len(self._pairs)))
            for offset in range(0, stop - start, step):
                self._trainer.fold.check_cancelled()
                rows = slice(start + offset, min(start + offset + step, stop))
                values = multiply_rows(rows)
                apply_kernel(kernel, values, self.sq_norms[rows], sq_norms)
                if kernel.kind == RBF:
                    error_bound[rows] *= values.max(axis=1, initial=0)
                    error_bound[rows] += EXP_FLOOR / EPS
                by_class = [values[:, a:b] @ by_vector[a:b] for a, b in pairwise(starts)]
                parts, target = np.hstack(by_class), sums[:, offset : offset + step].swapaxes(0, 1)
                target[:] = parts.take(first_columns, axis=1)
                if self._trainer.is_classification:
                    target += parts.take(second_columns, axis=1)
            yield slice(start, stop), sums, error_bound[start:stop]

    def _make_query_multiplier(self, support: np.ndarray) -> Callable[[slice], np.ndarray]:
        """Return a function from query rows to their products with the `support` vectors."""
        if self._caches_products and self._products is None:
            self._products = self._multiply_all(slice(0, len(self.sq_norms)))
        if (products := self._products) is not None:
            return lambda rows: products[rows].take(support, axis=1)
        if sparse.issparse(self._query):
            return lambda rows: self._multiply_all(rows).take(support, axis=1)
        vectors = self._trainer.X[support].T
        return lambda rows: self._query[rows] @ vectors

    def _multiply_all(self, rows: slice) -> np.ndarray:
        """Return the products of the query `rows` with all training rows."""
        if not sparse.issparse(self._query):
            return self._query[rows] @ self._trainer.X.T
        products = np.empty((rows.stop - rows.start, len(self._trainer.order)))
        columns = self._trainer.cache.columns
        multiply_sparse_rows(to_sample_matrix(self._query), rows.start, columns, products)
        return products


def _find_near_ties(values: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the indices of `values` that are within `tolerance` of another value."""
    order = np.argsort(values)
    is_close = np.diff(values[order]) <= tolerance
    return np.union1d(order[1:][is_close], order[:-1][is_close])
