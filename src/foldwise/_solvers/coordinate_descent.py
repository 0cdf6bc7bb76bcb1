"""Cyclic coordinate descent on a quadratic model with an L1 penalty."""

import numpy as np

from foldwise._jit.kernel import jit_kernel


@jit_kernel
def minimize_l1_quadratic(
    hessian: np.ndarray, gradient: np.ndarray, coef: np.ndarray, l1: np.ndarray, tol: float
) -> None:
    """Minimize a quadratic model plus `l1 @ abs(coef)` in place, by cyclic coordinate descent."""
    for _ in range(2000):
        max_violation = 0.0
        for j in range(len(coef)):
            curvature = hessian[j, j]
            low, high = -(gradient[j] + l1[j]) / curvature, -(gradient[j] - l1[j]) / curvature
            step = min(max(-coef[j], low), high)
            if step:
                coef[j] += step
                max_violation = max(max_violation, abs(step) * curvature)
                for k in range(len(gradient)):
                    gradient[k] += step * hessian[j, k]
        if max_violation <= tol:
            break
