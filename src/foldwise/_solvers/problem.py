"""Inputs and results of the solvers for linear models."""

from typing import Any, NamedTuple

import numpy as np

EPS = float(np.finfo(np.float64).eps)


class LinearProblem(NamedTuple):
    X: Any  # float64, in C order or CSR
    y: np.ndarray  # class indices or a regression target, as float64
    weight: np.ndarray | None
    n_classes: int  # 0 for regression
    fit_intercept: bool

    @property
    def total_weight(self) -> float:
        return len(self.y) if self.weight is None else float(self.weight.sum())

    @property
    def n_outputs(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    def get_weight(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weight is None else np.ascontiguousarray(self.weight)


class StoppingRule(NamedTuple):
    tol: float
    max_iter: int


class SolverResult(NamedTuple):
    coef: np.ndarray  # one row per output, with the intercept last if fitted
    n_iter: int
    converged: bool


class SolverPathError(Exception):
    """A regularization path did not converge."""
