"""The training losses of `SymmetricBoostingEstimator`.

Margins have a row for each output. Derivatives are negative gradients and hessians, stacked.
"""

import numpy as np
from scipy.special import expit, softmax


class LogLoss:
    """Two classes have one output, and more have one each."""

    def __init__(self, y: np.ndarray, n_classes: int, rng: np.random.Generator) -> None:
        classes = np.arange(1 if n_classes == 2 else 0, n_classes)
        self.targets, self._rng = (y == classes[:, None]).astype(np.float32), rng
        self.n_directions = min(len(classes), 3)

    def compute_intercepts(self, weights: np.ndarray | None) -> np.ndarray:
        means = np.clip(np.average(self.targets, 1, weights), 1e-6, 1 - 1e-6)
        return np.asarray(np.log(means / (1 - means) if len(means) == 1 else means), np.float32)

    def compute_derivatives(self, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the derivatives for each output, and those for the split search.

        With many classes, the search uses a few random halves of them (Iosipoi and Vakhrushev,
        2022), so that its cost does not grow.
        """
        n_outputs, derivatives = len(margins), np.empty((2, *margins.shape), np.float32)
        if n_outputs == 1:
            proba = np.exp(np.minimum(margins, 30))
            proba /= 1 + proba
        else:
            proba = np.exp(np.maximum(margins - margins.max(axis=0), -30))
            proba /= proba.sum(axis=0)
        np.subtract(self.targets, proba, out=derivatives[0])
        np.multiply(proba, 1 - proba, out=derivatives[1])
        if n_outputs == self.n_directions:
            return derivatives, derivatives
        halves = self._rng.random((self.n_directions, n_outputs)).argsort()[:, : n_outputs // 2]
        projected = np.empty((2, self.n_directions, margins.shape[1]), np.float32)
        derivatives[0][halves].sum(axis=1, out=projected[0])
        proba = proba[halves].sum(axis=1)
        np.abs(proba * (1 - proba), out=projected[1])
        return derivatives, projected

    @staticmethod
    def apply_link(margins: np.ndarray) -> np.ndarray:
        return np.asarray(expit(margins[0]) if len(margins) == 1 else softmax(margins.T, axis=1))


class RegressionLoss:
    """The squared error, or with `power` a Tweedie deviance with a log link and a mean of 1.

    The losses "huber" and "absolute" reweight the residuals above a multiple of their mean size.
    """

    n_directions = 1

    def __init__(self, y: np.ndarray, loss: str, power: float) -> None:
        self.targets, self._power = y[None].astype(np.float32), power
        self._cutoff = {"squared": 0.0, "huber": 2.0, "absolute": 0.2}[loss]

    def compute_intercepts(self, weights: np.ndarray | None) -> np.ndarray:
        return np.zeros(1, np.float32)

    def compute_derivatives(self, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        derivatives = np.ones((2, *margins.shape), np.float32)
        if self._power:  # Fisher scoring
            margins = np.clip(margins, -20, 20)
            factors = np.exp(margins * (1 - self._power / 2))
            residuals = (self.targets * np.exp(-margins) - 1) * factors
            np.multiply(residuals, factors, out=derivatives[0])
            np.square(factors, out=derivatives[1])
        else:
            residuals = np.subtract(self.targets, margins, out=derivatives[0])
        if self._cutoff:
            sizes = np.abs(residuals)
            weights = 1 / np.maximum(sizes, self._cutoff * float(sizes.sum()) / sizes.size + 1e-9)
            derivatives *= weights * (sizes.size / float(weights.sum()))
        return derivatives, derivatives
