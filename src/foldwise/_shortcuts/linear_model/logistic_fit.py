"""Fits a real `LogisticRegression` with the compiled L-BFGS or Newton-CG solver.

The estimator's own `fit`, stopped before its first iteration, validates the input, emits the
deprecation warnings and creates the fitted attributes. The solver's result then overwrites them.
"""

from typing import Any

import numpy as np

from foldwise._engine.fold import Fold
from foldwise._engine.planner import check_supported_params
from foldwise._engine.protocol import CandidateModel, UnsupportedError
from foldwise._shortcuts.compiled_fit import fit_with_overrides
from foldwise._shortcuts.linear_model.logistic import LogisticShortcut
from foldwise._shortcuts.linear_model.logistic_solvers import parse_params
from foldwise._utils.keys import get_type_name
from foldwise._utils.sklearn_private import get_lbfgs_max_iter_reporter

_IMMEDIATE_TOL = float(np.finfo(np.float64).max)


def fit_compiled(estimator: Any, X: Any, y: Any, sample_weight: Any) -> None:
    params, shortcut = estimator.get_params(deep=False), LogisticShortcut()
    check_supported_params(shortcut, CandidateModel(estimator, get_type_name(estimator), params))
    solver = parse_params(params)[1]
    if solver not in ("lbfgs", "newton-cg") or not params["max_iter"]:
        raise UnsupportedError(f"one fit with solver={solver!r} is no faster")
    report_max_iter = get_lbfgs_max_iter_reporter()
    fitter = shortcut.make_fitter(params, Fold(X, y, (X[:1],), sample_weight), exact=True)
    shortcut.require_matching_solver(fitter, exact=True)
    result = fitter.fit_model(params)
    if not (result.converged or (solver == "lbfgs" and result.n_iter == params["max_iter"])):
        raise UnsupportedError("scikit-learn's warning describes the solver's final state")
    fit_with_overrides(estimator, X, y, sample_weight, tol=_IMMEDIATE_TOL)
    # Writing in place keeps the memory layout, which determines the rounding of predictions.
    estimator.coef_[:], estimator.intercept_[:] = fitter.split_coefs(result.coef)
    estimator.n_iter_[:] = result.n_iter
    if not result.converged:
        report_max_iter(result.n_iter)
