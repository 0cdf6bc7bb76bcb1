"""`LinearSVC` with the L2 penalty, by liblinear's primal and dual solvers."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.svm import LinearSVC

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import CandidateModel, ShortcutContext, UnsupportedError
from foldwise._shortcuts.linear_model.fitter import LinearFitter, RulesByTask
from foldwise._shortcuts.linear_model.iterative import IterativeShortcut
from foldwise._shortcuts.linear_model.liblinear import LiblinearFitter
from foldwise._shortcuts.outputs import require_methods
from foldwise._shortcuts.solver_utils import require_seed
from foldwise._solvers.driver import Solution
from foldwise._solvers.liblinear import DualDescentSolver, TrustRegionSolver
from foldwise._solvers.problem import StoppingRule
from foldwise._utils.keys import freeze_params

_PER_MODEL_PARAMS = ("C", "max_iter", "tol")


class LinearSvcFitter(LiblinearFitter):
    def __init__(self, params: Mapping[str, Any], fold: Fold, exact: bool) -> None:
        super().__init__(params, fold, np.float64)
        self.is_squared = params["loss"] == "squared_hinge"
        row_count, feature_count = self.problem.X.shape
        prefers_dual = row_count < feature_count or not self.is_squared
        self.is_dual = prefers_dual if params["dual"] == "auto" else bool(params["dual"])
        self.is_unseeded = self.is_dual and params["random_state"] is None
        # The sign of a rounding error can change the active set, and so the random order.
        self.is_approximate = self.is_dual and (self.is_unseeded or not exact)

    def get_task(self, params: Mapping[str, Any]) -> float:
        return float(params["C"])

    def iter_solutions(self, rules_by_task: RulesByTask) -> Iterator[Solution]:
        if self.is_dual:
            return self._iter_dual_solutions(rules_by_task)
        task_count = len(rules_by_task) * self.problem.n_outputs
        solver = TrustRegionSolver(self.inputs, False, task_count)
        return self.iter_joined_solutions(solver, rules_by_task)

    def _iter_dual_solutions(self, rules_by_task: RulesByTask) -> Iterator[Solution]:
        """The iterates depend on `tol` and, after the first class, on `max_iter`."""
        solver = DualDescentSolver(self.inputs, self.seed, not self.is_approximate, self.is_squared)
        rules_by_run: dict[tuple[float, float], list[StoppingRule]] = {}
        for C, rules in rules_by_task.items():
            for rule in sorted(rules):
                rules_by_run.setdefault((C, rule.tol), []).append(rule)
        for (C, _), rules in rules_by_run.items():
            if self.problem.n_outputs == 1:
                yield from self.iter_joined_solutions(solver, {C: rules})
                continue
            for index, rule in enumerate(rules):
                (solution,) = self.iter_joined_solutions(solver, {C: [rule]})
                if solution.result.converged:
                    yield solution._replace(rules=rules[index:])
                    break
                yield solution


class LinearSvcShortcut(IterativeShortcut):
    name = "linear SVM solvers"
    estimator_class = LinearSVC
    supported_params = frozenset(
        {*_PER_MODEL_PARAMS, "class_weight", "dual", "fit_intercept", "intercept_scaling", "loss"}
        | {"random_state"}
    )

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        params = model.params
        require_methods(context, "predict", "decision_function")
        require_seed(params)
        if params["loss"] == "hinge" and not params["dual"]:
            raise UnsupportedError("loss='hinge' requires the dual solver")
        if not params["max_iter"]:
            raise UnsupportedError("with max_iter=0, the solver does not iterate")
        return freeze_params(
            {name: value for name, value in params.items() if name not in _PER_MODEL_PARAMS}
        )

    def count_fits(self, models: Sequence[CandidateModel], context: ShortcutContext) -> int:
        return len({model.params["C"] for model in models})

    def make_fitter(self, params: Mapping[str, Any], fold: Fold, exact: bool) -> LinearFitter:
        return LinearSvcFitter(params, fold, exact)

    def get_solver_options(self, fitter: LinearFitter) -> dict[str, Any]:
        assert isinstance(fitter, LinearSvcFitter)
        return {"loss": fitter.params["loss"], "dual": fitter.is_dual}


SHORTCUTS = (LinearSvcShortcut(),)
