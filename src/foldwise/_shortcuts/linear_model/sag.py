"""Runs SAG and SAGA for ridge and logistic regression."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import ShortcutContext, UnsupportedError
from foldwise._shortcuts.linear_model.fitter import RulesByTask
from foldwise._shortcuts.solver_utils import (
    IS_LEGACY_SKLEARN,
    draw_solver_seed,
    require_seed,
    warn_unconverged,
)
from foldwise._solvers.driver import Solution, iter_solutions
from foldwise._solvers.problem import LinearProblem, StoppingRule
from foldwise._solvers.sag import SagInputs, SagTask, iter_sag_batches

_RIDGE_MAX_ITER = 1000


def iter_sag_solutions(
    problem: LinearProblem,
    rules_by_task: RulesByTask,
    params: Mapping[str, Any],
    fold: Fold,
    is_approximate: bool,
) -> Iterator[Solution]:
    seed = draw_solver_seed(params["random_state"], fold.seed, low=1)
    inputs = SagInputs(problem, params["solver"] == "saga", seed, IS_LEGACY_SKLEARN, is_approximate)
    for solver, tasks in iter_sag_batches(inputs, list(rules_by_task)):
        batch = {task: rules_by_task[task] for task in tasks}
        yield from iter_solutions(solver, batch, fold.check_cancelled)


def require_ridge_supported(params: Mapping[str, Any], context: ShortcutContext) -> None:
    """Decline parameters that `solve_ridge` cannot reproduce."""
    require_seed(params)
    if context.weighted or params.get("class_weight"):
        raise UnsupportedError(
            "with sample_weight or class_weight, sag can amplify rounding errors"
        )


def solve_ridge(
    X: np.ndarray, y: np.ndarray, alphas: np.ndarray, params: Mapping[str, Any], fold: Fold
) -> np.ndarray:
    """Return one row of coefficients per value of `alphas`. NaN requires an ordinary fit."""
    rule = StoppingRule(params["tol"], params["max_iter"] or _RIDGE_MAX_ITER)
    rules_by_task = {SagTask(float(alpha), 0.0): [rule] for alpha in alphas}
    problem, coefs = LinearProblem(X, y, None, 0, False), np.full((len(alphas), X.shape[1]), np.nan)
    for task, _, result in iter_sag_solutions(problem, rules_by_task, params, fold, True):
        coefs[alphas == task.l2] = result.coef
        if not result.converged:
            warn_unconverged("sag", rule.max_iter)
    return coefs
