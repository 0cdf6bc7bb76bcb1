"""The regularization path of logistic regression, with warm starts.

It takes proximal Newton steps with a dense Hessian, which is reused while convergence is fast.
"""

from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg.lapack import dposv, dpotrf

from foldwise._solvers.coordinate_descent import minimize_l1_quadratic
from foldwise._solvers.problem import LinearProblem, SolverPathError

_MAX_STEPS = 60


class NewtonPath:
    """Holds the coefficients, one row per output, and the loss and its derivatives there."""

    def __init__(self, problem: LinearProblem, intercept_scaling: float | None, tol: float) -> None:
        """`intercept_scaling` is the constant feature of a penalized intercept, or None."""
        constant = [np.full(len(problem.y), intercept_scaling or 1.0)] * problem.fit_intercept
        self.columns = np.ascontiguousarray(np.vstack([problem.X.T, *constant]))
        weight = problem.get_weight()
        self.weights = weight / weight.sum()
        outputs = np.arange(problem.n_classes - problem.n_outputs, problem.n_classes)
        self.targets = (problem.y == outputs[:, None]).astype(np.float64)
        penalty_mask = np.ones((len(outputs), len(self.columns)))
        penalty_mask[:, problem.X.shape[1] :] = intercept_scaling is not None
        self.penalty_mask, self.coef = penalty_mask.ravel(), np.zeros(penalty_mask.size)
        self.loss, self.gradient, self.proba = self._evaluate_loss(self.coef)
        # `tol` is absolute for some solvers, and relative to the initial gradient for others.
        self.tol = 0.5 * tol * min(1.0, np.abs(self.gradient).max())
        self.hessian_columns = self.columns
        self.hessian = self._compute_hessian()
        # The Hessian affects only the direction, so float32 suffices if it is well conditioned.
        if len(outputs) == 1 and _is_well_conditioned(self.hessian):
            self.hessian_columns = self.columns.astype(np.float32)

    def solve_penalty(self, l1_strength: float, l2_strength: float) -> np.ndarray:
        """Return the optimal coefficients for these penalties on the mean loss."""
        l1, l2 = l1_strength * self.penalty_mask, l2_strength * self.penalty_mask
        previous_violation = np.inf
        for n_steps in range(_MAX_STEPS):
            gradient = self.gradient + l2 * self.coef
            violation = _compute_violation(gradient, self.coef, l1 if l1_strength else None)
            if violation <= self.tol and (n_steps or not violation):
                return self.coef.reshape(len(self.targets), -1)
            if violation > 0.25 * previous_violation:
                self.hessian = self._compute_hessian()
            previous_violation = violation
            system = self.hessian.copy()
            system.reshape(-1)[:: len(system) + 1] += l2
            if l1_strength:
                new_coef = self.coef.copy()
                minimize_l1_quadratic(
                    system, gradient, new_coef, l1, max(0.03 * violation, 0.1 * self.tol)
                )
                step = new_coef - self.coef
            else:
                _, step, info = dposv(system.T, -gradient, overwrite_a=True)
                if info:
                    raise SolverPathError
            self._take_step(step, l1, l2)
        raise SolverPathError

    def _take_step(self, step: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> None:
        """Apply `step`, halving it until the objective does not increase."""
        objective = self.loss + _compute_penalty(self.coef, l1, l2)
        for _ in range(40):
            trial = self.coef + step
            evaluation = self._evaluate_loss(trial)
            if evaluation[0] + _compute_penalty(trial, l1, l2) <= objective * (1 + 1e-14):
                self.coef, (self.loss, self.gradient, self.proba) = trial, evaluation
                return
            step = step / 2
        raise SolverPathError

    def _evaluate_loss(self, coef: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        scores = coef.reshape(len(self.targets), -1) @ self.columns
        if len(scores) == 1:
            shift = np.maximum(scores[0], 0)
            odds = np.exp(scores - shift)
            total = odds[0] + np.exp(-shift)
        else:
            shift = scores.max(axis=0)
            odds = np.exp(scores - shift)
            total = odds.sum(axis=0)
        proba = odds / total
        loss = (np.log(total) + shift - (scores * self.targets).sum(axis=0)) @ self.weights
        return loss, ((proba - self.targets) * self.weights @ self.columns.T).ravel(), proba

    def _compute_hessian(self) -> np.ndarray:
        n_outputs, n_features = len(self.targets), len(self.columns)
        columns, weights, proba = self.hessian_columns, self.weights, self.proba
        # Skip confidently classified rows, which may be the majority and add little curvature.
        curvature = weights * (proba * (1 - proba)).sum(axis=0)
        if 2 * len(indices := np.flatnonzero(curvature >= 1e-2 * curvature.mean())) < len(
            curvature
        ):
            columns, weights, proba = (part.take(indices, -1) for part in (columns, weights, proba))
        blocks = np.empty((n_outputs, n_features, n_outputs, n_features))
        for a, b in combinations_with_replacement(range(n_outputs), 2):
            other = 1 - proba[a] if a == b else proba[b]
            scaled = columns * np.sqrt(weights * proba[a] * other).astype(columns.dtype)
            blocks[a, :, b] = blocks[b, :, a] = (1 if a == b else -1) * (scaled @ scaled.T)
        hessian = blocks.reshape(len(self.coef), -1)
        # The loss is invariant to a shift of all intercepts, so the Hessian can be singular.
        diagonal = hessian.reshape(-1)[:: len(hessian) + 1]
        diagonal += (1e-10 if columns.itemsize == 8 else 1e-6) * diagonal + 1e-30
        return hessian


def _is_well_conditioned(hessian: np.ndarray) -> bool:
    """Return whether every squared Cholesky pivot exceeds 1% of its diagonal element."""
    cholesky, info = dpotrf(hessian)
    diagonal = hessian.diagonal()
    return (
        not info
        and diagonal.max() < 1e20
        and bool((cholesky.diagonal() ** 2 > 1e-2 * diagonal).all())
    )


def _compute_penalty(coef: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> float:
    abs_coef = np.abs(coef)
    return (l1 + 0.5 * l2 * abs_coef) @ abs_coef


def _compute_violation(gradient: np.ndarray, coef: np.ndarray, l1: np.ndarray | None) -> float:
    """Return the infinity norm of the minimum-norm subgradient."""
    if l1 is None:
        return np.abs(gradient).max()
    return max(0.0, (np.abs(gradient + l1 * np.sign(coef)) - l1 * (coef == 0)).max())
