"""SciPy's LSQR for many penalties at once, with the same arithmetic and stopping criteria.

LSQR (Paige and Saunders, 1982) uses the data only for bidiagonalization, which is independent of
the penalty. The scalar recurrences that depend on the penalty are vectorized here.
"""

from collections.abc import Iterator

import numpy as np

from foldwise._solvers.problem import EPS

_CONDITION_LIMIT = 1e8


def solve_lsqr(
    X: np.ndarray, y: np.ndarray, alphas: np.ndarray, tol: float, max_iter: int
) -> np.ndarray:
    """Return one row of coefficients per value of `alphas`, after at most `max_iter` iterations."""
    solutions = np.zeros((len(alphas), X.shape[1]))
    steps = _iter_bidiagonalization(X, y)
    y_norm, alpha, v = next(steps)
    if alpha * y_norm == 0:
        return solutions
    damp = np.sqrt(alphas)
    is_active = np.ones(len(alphas), dtype=bool)
    x, direction = solutions.copy(), np.tile(v, (len(alphas), 1))
    rho_bar, phi_bar = np.full_like(damp, alpha), np.full_like(damp, y_norm)
    X_norm, directions_sq, damped_sq, x_sq, z, sin2 = np.zeros((6, len(alphas)))
    cos2 = np.full_like(damp, -1.0)
    for _ in range(max_iter):
        previous_alpha, (beta, alpha, v) = alpha, next(steps)
        if beta > 0:
            X_norm = np.sqrt(X_norm**2 + previous_alpha**2 + beta**2 + damp**2)

        # One rotation removes the penalty, the next the subdiagonal.
        length = np.where(damp > 0, np.sqrt(rho_bar**2 + damp**2), rho_bar)
        damped_sq = damped_sq + (damp / length * phi_bar) ** 2
        phi_bar = rho_bar / length * phi_bar
        cos, sin, rho = _compute_givens_rotation(length, beta)
        theta, rho_bar, phi, phi_bar = sin * alpha, -cos * alpha, cos * phi_bar, sin * phi_bar
        directions_sq = directions_sq + np.vecdot(direction, direction) / rho**2
        x = x + (phi / rho)[:, None] * direction
        direction = v + (-theta / rho)[:, None] * direction
        solutions[is_active] = x[is_active]

        # A third estimates the norm of x, for the stopping tests.
        gamma_bar, rhs = -cos2 * rho, phi - sin2 * rho * z
        x_norm, gamma = np.sqrt(x_sq + (rhs / gamma_bar) ** 2), np.hypot(gamma_bar, theta)
        cos2, sin2, z = gamma_bar / gamma, theta / gamma, rhs / gamma
        x_sq = x_sq + z**2
        residual = np.sqrt(phi_bar**2 + damped_sq)
        effective_tol = max(tol, EPS / 2)
        is_active &= residual > effective_tol * (y_norm + X_norm * x_norm)
        is_active &= alpha * np.abs(sin * phi) > effective_tol * (X_norm * residual + EPS)
        is_active &= X_norm * np.sqrt(directions_sq) < _CONDITION_LIMIT
        if not is_active.any():
            break
    return solutions


def _iter_bidiagonalization(
    X: np.ndarray, y: np.ndarray
) -> Iterator[tuple[float, float, np.ndarray]]:
    u, v, alpha = y, np.zeros(X.shape[1]), 0.0
    while True:
        if (beta := float(np.linalg.norm(u))) > 0:
            u = 1 / beta * u
            v = X.T.dot(u) - beta * v
            if (alpha := float(np.linalg.norm(v))) > 0:
                v = 1 / alpha * v
        yield beta, alpha, v
        u = X.dot(v) - alpha * u


def _compute_givens_rotation(a: np.ndarray, b: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the cosine, sine and length of (a, b), dividing by the larger of the two."""
    b_is_larger = b > np.abs(a)
    large, small = np.where(b_is_larger, b, a), np.where(b_is_larger, a, b)
    ratio = small / large
    major = np.sign(large) / np.sqrt(1 + ratio * ratio)
    minor = major * ratio
    return np.where(b_is_larger, minor, major), np.where(b_is_larger, major, minor), large / major
