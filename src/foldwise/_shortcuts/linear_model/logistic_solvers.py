"""Fits logistic regressions on one fold, reproducing each scikit-learn solver."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.linear_model.fitter import LinearFitter, RulesByTask
from foldwise._shortcuts.linear_model.liblinear import LiblinearFitter
from foldwise._shortcuts.linear_model.penalties import (
    LogisticPenalty,
    parse_penalty,
    resolve_solver,
)
from foldwise._shortcuts.linear_model.sag import iter_sag_solutions
from foldwise._shortcuts.solver_utils import IS_LEGACY_SKLEARN
from foldwise._solvers.driver import Solution, iter_solutions
from foldwise._solvers.liblinear import CoordinateNewtonSolver, LiblinearData, TrustRegionSolver
from foldwise._solvers.sag import SagTask
from foldwise._solvers.smooth import (
    LbfgsSolver,
    NewtonCgSolver,
    SmoothData,
    SmoothInputs,
)

#: Below this `tol`, rounding can change the number of L1 liblinear's steps.
MIN_APPROXIMATE_TOL = 1e-6
_MIN_APPROXIMATE_DENSITY = 1 / 8
_MAX_LIBLINEAR_VALUE = 1e30


def parse_params(params: Mapping[str, Any]) -> tuple[LogisticPenalty, str]:
    if (penalty := parse_penalty(params)) is None:
        raise UnsupportedError("the solver does not support this penalty")
    return penalty, resolve_solver(params, penalty)


def make_logistic_fitter(params: Mapping[str, Any], fold: Fold, exact: bool) -> LinearFitter:
    if params["solver"] == "liblinear":
        return _LiblinearLogisticFitter(params, fold, exact)
    return (_SagFitter if params["solver"] in ("sag", "saga") else _SmoothFitter)(params, fold)


class _SmoothFitter(LinearFitter):
    """L-BFGS and Newton-CG. A task is the L2 penalty on the mean loss."""

    def __init__(self, params: Mapping[str, Any], fold: Fold) -> None:
        super().__init__(params, fold)
        self.solver, self._total_weight = parse_params(params)[1], self.problem.total_weight

    def accept_large_indices(self) -> None:
        pass

    def get_task(self, params: Mapping[str, Any]) -> float:
        return parse_params(params)[0].normalize_strength(self._total_weight)

    def iter_solutions(self, rules_by_task: RulesByTask) -> Iterator[Solution]:
        problem, X = self.problem, self.problem.X
        if self.solver == "newton-cg" and problem.n_outputs == 1:
            if X.shape[1] == 1:
                raise UnsupportedError("solver='newton-cg' requires n_features > 1")
            if sparse.issparse(X) and _has_duplicate_entries(X):
                raise UnsupportedError("sparse X has duplicate entries")
        data = self.fold.get_cached("smooth solvers", lambda: SmoothData(X))
        inputs = SmoothInputs(problem, data, IS_LEGACY_SKLEARN)
        solver = (
            LbfgsSolver(inputs, len(rules_by_task))
            if self.solver == "lbfgs"
            else NewtonCgSolver(inputs)
        )
        return iter_solutions(solver, rules_by_task, self.fold.check_cancelled)


class _SagFitter(LinearFitter):
    def __init__(self, params: Mapping[str, Any], fold: Fold) -> None:
        super().__init__(params, fold)
        penalty, self.solver = parse_params(params)
        self.is_unseeded = params["random_state"] is None
        # In scikit-learn 1.9, weights can make the step too long, which amplifies rounding errors.
        is_stable = self.problem.weight is None or not IS_LEGACY_SKLEARN
        has_faster_kernel = penalty.l1_ratio > 0 or not sparse.issparse(self.problem.X)
        self.is_approximate = is_stable and has_faster_kernel

    def get_task(self, params: Mapping[str, Any]) -> SagTask:
        penalty = parse_params(params)[0]
        return SagTask(
            penalty.strength * (1 - penalty.l1_ratio), penalty.strength * penalty.l1_ratio
        )

    def iter_solutions(self, rules_by_task: RulesByTask) -> Iterator[Solution]:
        return iter_sag_solutions(
            self.problem, rules_by_task, self.params, self.fold, self.is_approximate
        )


class _LiblinearLogisticFitter(LiblinearFitter):
    weights_rows_by_class = not IS_LEGACY_SKLEARN
    sorts_rows = True

    def __init__(self, params: Mapping[str, Any], fold: Fold, exact: bool) -> None:
        super().__init__(params, fold)
        X = self.problem.X
        values = X.data if sparse.issparse(X) else X
        if self.problem.n_classes > 2 or values.max(initial=0) > _MAX_LIBLINEAR_VALUE:
            raise UnsupportedError("solver='liblinear' requires 2 classes and values up to 1e30")
        self.is_l1 = parse_params(params)[0].l1_ratio > 0
        self.is_unseeded = self.is_l1 and params["random_state"] is None
        self.is_approximate = self.is_l1 and (
            self.is_unseeded
            or not exact
            or (params["tol"] >= MIN_APPROXIMATE_TOL and _tolerates_rounding(self.inputs.data))
        )

    def supports_float32(self, is_weighted: bool) -> bool:
        return not is_weighted  # liblinear converts X to float64.

    def get_task(self, params: Mapping[str, Any]) -> float:
        penalty = parse_params(params)[0]
        return penalty.C / penalty.alpha

    def iter_solutions(self, rules_by_task: RulesByTask) -> Iterator[Solution]:
        solver = (
            CoordinateNewtonSolver(self.inputs, self.seed, not self.is_approximate)
            if self.is_l1
            else TrustRegionSolver(self.inputs, True, len(rules_by_task))
        )
        return self.iter_joined_solutions(solver, rules_by_task)


def _has_duplicate_entries(X: Any) -> bool:
    return not (X.has_canonical_format or X.tocsc().has_canonical_format)


def _tolerates_rounding(data: LiblinearData) -> bool:
    """Return whether X is tall, fairly dense, and has no two columns equal up to their sign.

    Between equal columns, rounding decides which coefficient stays zero, and so the random order.
    """
    if data.density < _MIN_APPROXIMATE_DENSITY or data.coef_count > data.row_count:
        return False
    projections = np.abs(np.sin(np.arange(1, data.row_count + 1) ** 1.5) @ data.columns)
    return len(np.unique(projections[projections > 0])) == np.count_nonzero(projections)
