"""The pointwise logistic loss and its derivatives, with the rounding of each scikit-learn solver.

Quasi-Newton steps amplify the last bit, so each function has the branches of the solver that uses
it. `exp` and `log1p` get their own loops, which lets the arithmetic around them vectorize.
"""

from math import exp, log, log1p

import numpy as np

from foldwise._jit.decorators import jit_function
from foldwise._solvers.elementary import LibmMatches, compute_exp, compute_log1p


@jit_function
def compute_lbfgs_loss(
    libm: LibmMatches, scores: np.ndarray, y: np.ndarray, losses: np.ndarray, all_odds: np.ndarray
) -> None:
    """Write the binary losses, and replace the scores by the first derivatives."""
    for i in range(len(y)):
        losses[i] = -scores[i] if scores[i] > -2 else scores[i]
    compute_exp(losses, all_odds, libm.exp)
    compute_log1p(all_odds, losses, libm.log1p)
    for i in range(len(y)):
        score, odds, logarithm, positive = scores[i], all_odds[i], losses[i], y[i]
        negative = 1 - positive
        soft_plus = logarithm if (score > -37) & (score <= 18) else odds
        losses[i] = soft_plus + (negative if score > -2 else -positive) * score
        numerator = negative - positive * odds if score > -2 else negative * odds - positive
        derivative = numerator / (1 + odds)
        scores[i] = derivative if score > -37 else odds - positive


@jit_function
def compute_newton_loss(
    scores: np.ndarray, y: np.ndarray, losses: np.ndarray, curvatures: np.ndarray
) -> None:
    """Like `compute_lbfgs_loss`, and also write the second derivatives."""
    for i in range(len(y)):
        score = scores[i]
        if score <= -37:
            soft_plus = curvatures[i] = exp(score)
            scores[i] = soft_plus - y[i]
        else:
            odds = exp(-score)
            scores[i] = ((1 - y[i]) - y[i] * odds) / (1 + odds)
            curvatures[i] = odds / ((1 + odds) * (1 + odds))
            if score <= 18:
                soft_plus = log1p(exp(score)) if score <= -2 else log(1.0 + exp(score))
            else:
                soft_plus = score + odds if score <= 33.3 else score
        losses[i] = soft_plus - y[i] * score


@jit_function
def compute_multinomial_loss(
    libm: LibmMatches, scores: np.ndarray, y: np.ndarray, losses: np.ndarray, proba: np.ndarray
) -> None:
    """Like `compute_lbfgs_loss`, with one score per row and class. Also write the softmax.

    `losses` has a second half, which serves as a buffer.
    """
    class_count = len(scores) // len(y)
    max_scores, label_scores = losses[: len(y)], losses[len(y) :]
    for i in range(len(y)):
        max_score, start = -np.inf, np.uint32(i * class_count)
        for k in range(class_count):
            max_score = max(max_score, scores[start + k])
        max_scores[i], label_scores[i] = max_score, scores[start + np.uint32(y[i])]
        for k in range(class_count):
            scores[start + k] -= max_score
    compute_exp(scores, proba, libm.exp)
    for i in range(len(y)):
        total, start = 0.0, np.uint32(i * class_count)
        for k in range(class_count):
            total += proba[start + k]
        losses[i] = log(total) + max_scores[i] - label_scores[i]
        for k in range(class_count):
            scores[start + k] = proba[start + k] = proba[start + k] / total
        scores[start + np.uint32(y[i])] -= 1
