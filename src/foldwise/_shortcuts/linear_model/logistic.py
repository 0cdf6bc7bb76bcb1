"""Logistic regression: scikit-learn's solvers in compiled code, or a warm-started path."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import batched
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    Fallback,
    InexactRequiredError,
    Shortcut,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts.linear_model.fitter import LinearFitter
from foldwise._shortcuts.linear_model.iterative import (
    UNSOLVED_REASON,
    IterativeShortcut,
    SolverVariant,
    get_model_chunk_size,
    predict_from_coefs,
)
from foldwise._shortcuts.linear_model.logistic_solvers import (
    MIN_APPROXIMATE_TOL,
    make_logistic_fitter,
    parse_params,
)
from foldwise._shortcuts.linear_model.penalties import LogisticPenalty
from foldwise._shortcuts.outputs import group_indices
from foldwise._shortcuts.solver_utils import require_seed, warn_unconverged
from foldwise._solvers.newton_path import NewtonPath
from foldwise._solvers.problem import LinearProblem, SolverPathError
from foldwise._utils.keys import freeze_params

_PROBLEM_PARAMS = ("class_weight", "fit_intercept", "intercept_scaling")
_SUPPORTED_PARAMS = frozenset(
    {*_PROBLEM_PARAMS, "C", "alpha", "l1_ratio", "n_jobs", "penalty", "random_state", "solver"}
    | {"max_iter", "tol", "warm_start"}
)
_FIRST_ORDER_SOLVERS = ("lbfgs", "sag", "saga")  # often stop far from the optimum
_MAX_NEWTON_COEFS = 400  # beyond this, Newton steps cost more than they save
_MAX_DENSIFIED_FEATURES = 200


class LogisticShortcut(IterativeShortcut):
    """Reproduces the iterations and the stopping rule of each scikit-learn solver."""

    name = "logistic solvers"
    estimator_class = LogisticRegression
    supported_params = _SUPPORTED_PARAMS

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        params = model.params
        penalty, solver = parse_params(params)
        if solver not in (*_FIRST_ORDER_SOLVERS, "liblinear", "newton-cg"):
            raise UnsupportedError(f"solver={solver!r} is not supported")
        _require_reproducible(solver, params)
        has_l1 = penalty.l1_ratio > 0
        seed_params = ["random_state"] * (has_l1 or solver.startswith("sag"))
        has_low_tol = has_l1 and solver == "liblinear" and params["tol"] < MIN_APPROXIMATE_TOL
        return solver, has_l1, has_low_tol, _get_problem_key(params, *seed_params)

    def warm_up(self) -> None:
        self.require_matching_variant(SolverVariant((("solver", "lbfgs"),)))

    def count_fits(self, models: Sequence[CandidateModel], context: ShortcutContext) -> int:
        return len({parse_params(model.params)[0] for model in models})

    def make_fitter(self, params: Mapping[str, Any], fold: Fold, exact: bool) -> LinearFitter:
        return make_logistic_fitter(params, fold, exact)

    def get_solver_options(self, fitter: LinearFitter) -> dict[str, Any]:
        penalty, solver = parse_params(fitter.params)
        l1_ratio = 0.5 if solver == "saga" else 1.0
        return {"solver": solver, "l1_ratio": l1_ratio if penalty.l1_ratio else 0.0}


class LogisticPathShortcut(Shortcut):
    """Finds each penalty's optimum, which is within the tolerance of any converged solver."""

    name = "logistic path"
    supported_params = _SUPPORTED_PARAMS
    is_joint = True

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        params = model.params
        penalty, solver = parse_params(params)
        if not penalty.strength:
            raise UnsupportedError("without a penalty, the optimum may not exist")
        if not 1e-10 <= params["tol"] <= 1e-3 or params["max_iter"] < 50:
            raise UnsupportedError("the path requires 1e-10 <= tol <= 1e-3 and max_iter >= 50")
        if solver in _FIRST_ORDER_SOLVERS:
            _require_reproducible(solver, params)
        if context.exact:
            raise InexactRequiredError(
                "a warm start changes the solution within the solver's tolerance"
            )
        return solver == "liblinear", _get_problem_key(params, "max_iter", "tol")

    def accept_candidates(self, models: Sequence[CandidateModel], context: ShortcutContext) -> None:
        if len(models) < 3:
            raise UnsupportedError("a path requires at least 3 candidates")

    def warm_up(self) -> None:
        LogisticShortcut().warm_up()

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions | Fallback]:
        fitter = make_logistic_fitter(models[0].params, fold, exact=False)
        n_coefs = (fitter.problem.X.shape[1] + 1) * fitter.problem.n_outputs
        if n_coefs > min(_MAX_NEWTON_COEFS, 30 * len(models)):
            raise UnsupportedError("X has too many features for Newton steps to be faster")
        problem = _densify_problem(fitter.problem)
        penalties = [parse_params(model.params)[0] for model in models]
        paths: dict[float, dict[LogisticPenalty, list[int]]] = {}
        for (solver, l1_ratio), indices in group_indices(models, _get_path_key).items():
            if solver in _FIRST_ORDER_SOLVERS:
                weakest = min(indices, key=lambda index: penalties[index].strength)
                indices.remove(weakest)
                params = models[weakest].params
                weakest_fitter = make_logistic_fitter(params, fold, exact=False)
                LogisticShortcut().require_matching_solver(weakest_fitter, exact=False)
                result = weakest_fitter.fit_model(params)
                yield from predict_from_coefs([[weakest]], [result.coef], fitter, context, 1)
                if not result.converged:
                    warn_unconverged(solver, result.n_iter)
                    yield Fallback(indices, f"{solver} does not converge at the weakest penalty")
                    continue
            for index in indices:
                paths.setdefault(l1_ratio, {}).setdefault(penalties[index], []).append(index)
        for by_penalty in paths.values():
            yield from _run_path(problem, by_penalty, fitter, context)


def _densify_problem(problem: LinearProblem) -> LinearProblem:
    if not sparse.issparse(problem.X):
        return problem
    if problem.X.shape[1] > _MAX_DENSIFIED_FEATURES:
        raise UnsupportedError(f"sparse X has more than {_MAX_DENSIFIED_FEATURES} features")
    return problem._replace(X=problem.X.toarray())


def _run_path(
    problem: LinearProblem,
    by_penalty: Mapping[LogisticPenalty, list[int]],
    fitter: LinearFitter,
    context: ShortcutContext,
) -> Iterator[BatchPredictions | Fallback]:
    """Solve from the strongest penalty to the weakest, until a solve fails."""
    penalties = sorted(by_penalty, key=lambda penalty: -penalty.strength)
    solved: list[tuple[list[int], np.ndarray]] = []
    with suppress(SolverPathError), np.errstate(all="ignore"):
        scaling = fitter.intercept_scaling if fitter.solver == "liblinear" else None
        path = NewtonPath(problem, scaling, fitter.params["tol"])
        for penalty in penalties:
            strength = penalty.normalize_strength(problem.total_weight)
            l1, l2 = strength * penalty.l1_ratio, strength * (1 - penalty.l1_ratio)
            solved.append((by_penalty[penalty], path.solve_penalty(l1, l2)))
    for index, batch in enumerate(batched(solved, get_model_chunk_size(fitter), strict=False)):
        members, coefs = zip(*batch, strict=True)
        yield from predict_from_coefs(members, coefs, fitter, context, int(index == 0))
    if unsolved := [index for penalty in penalties[len(solved) :] for index in by_penalty[penalty]]:
        yield Fallback(unsolved, UNSOLVED_REASON)


def _get_path_key(params: Mapping[str, Any]) -> tuple[str, float]:
    penalty, solver = parse_params(params)
    return solver, penalty.l1_ratio


def _get_problem_key(params: Mapping[str, Any], *extra_params: str) -> Hashable:
    return freeze_params({name: params[name] for name in (*_PROBLEM_PARAMS, *extra_params)})


def _require_reproducible(solver: str, params: Mapping[str, Any]) -> None:
    if not params["max_iter"] or not params["tol"] < 1:
        raise UnsupportedError("with max_iter=0 or tol >= 1, the solver may not iterate")
    if solver in ("sag", "saga", "liblinear"):
        require_seed(params)
    if solver == "liblinear" and not (parse_params(params)[0].strength and params["tol"]):
        raise UnsupportedError("solver='liblinear' requires a penalty and tol > 0")


SHORTCUTS = (LogisticPathShortcut(), LogisticShortcut())
