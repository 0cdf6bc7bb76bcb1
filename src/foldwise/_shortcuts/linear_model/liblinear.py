"""Fits liblinear's models on one fold, one class against the rest."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.inputs import FLOAT_DTYPES
from foldwise._shortcuts.linear_model.fitter import LinearFitter, RulesByTask
from foldwise._shortcuts.solver_utils import draw_solver_seed
from foldwise._solvers.driver import IterativeSolver, Solution, iter_solutions
from foldwise._solvers.liblinear import BinaryTask, LiblinearData, LiblinearInputs
from foldwise._solvers.problem import SolverResult, StoppingRule


class LiblinearFitter(LinearFitter):
    """A task is the value of `C`."""

    solver = "liblinear"
    #: Whether the class weights multiply the sample weights, not `C`. That rounds differently.
    weights_rows_by_class = False
    #: Whether the estimator's validation converts sparse X to canonical format.
    sorts_rows = False

    def __init__(self, params: Mapping[str, Any], fold: Fold, dtype: Any = FLOAT_DTYPES) -> None:
        super().__init__(params, fold, dtype)
        if (scaling := params["intercept_scaling"]) != "deprecated":
            self.intercept_scaling = float(scaling)

    @property
    def seed(self) -> int:
        return draw_solver_seed(self.params["random_state"], self.fold.seed, low=0)

    @property
    def positive_classes(self) -> range:
        return range(self.problem.n_classes - self.problem.n_outputs, self.problem.n_classes)

    @cached_property
    def inputs(self) -> LiblinearInputs:
        problem = self.problem
        if problem.get_weight().all():
            key = "liblinear", type(self), problem.fit_intercept, self.intercept_scaling
            data = self.fold.get_cached(key, self.make_data)
        else:
            data = self.make_data()
            if len(np.unique(data.labels)) < problem.n_classes:
                raise UnsupportedError("sample_weight is zero for a whole class")
        class_weight = self.class_weight
        if self.weights_rows_by_class:
            class_weight = np.ones(problem.n_classes)
        else:
            problem = problem._replace(weight=self.sample_weight)
        return LiblinearInputs(data, problem.get_weight()[data.row_indices], class_weight)

    def make_data(self) -> LiblinearData:
        return LiblinearData(self.problem, self.intercept_scaling, self.sorts_rows)

    def iter_joined_solutions(
        self, solver: IterativeSolver[BinaryTask], rules_by_task: RulesByTask
    ) -> Iterator[Solution]:
        """Solve each task for each positive class, and join the classes' results."""
        classes = self.positive_classes
        binary_rules: dict[BinaryTask, Collection[StoppingRule]] = {
            BinaryTask(C, label): rules for C, rules in rules_by_task.items() for label in classes
        }
        parts: dict[tuple[float, StoppingRule], dict[int, SolverResult]] = {}
        for (C, label), rules, result in iter_solutions(
            solver, binary_rules, self.fold.check_cancelled
        ):
            if len(classes) == 1:
                yield Solution(C, rules, result)
                continue
            for rule in rules:
                by_class = parts.setdefault((C, rule), {})
                by_class[label] = result
                if len(by_class) == len(classes):
                    del parts[C, rule]
                    yield Solution(C, [rule], _join_results([by_class[k] for k in classes]))


def _join_results(results: list[SolverResult]) -> SolverResult:
    coefs, iteration_counts, converged = zip(*results, strict=True)
    return SolverResult(np.asfortranarray(np.vstack(coefs)), max(iteration_counts), all(converged))
