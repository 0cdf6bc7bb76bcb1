"""What the runs of LightGBM and of histogram gradient boosting share."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import expit

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.ensemble.histogram.base import BoostingRun, Limits, check_no_overflow
from foldwise._tree.histogram.factory import make_builder
from foldwise._tree.histogram.leafwise.factory import TrainingData, make_objective
from foldwise._utils.keys import get_type_name


class LeafwiseRun(BoostingRun):
    """A run with float64 margins. Its limits are the depth and the number of leaves."""

    def __init__(self, data: TrainingData[Any], limits: Limits, cell_dtype: np.dtype) -> None:
        max_depth, max_leaves = map(int, limits)
        table, self.data, self.classes = data.table, data, data.classes
        self.builder = make_builder(
            table, data.layout, cell_dtype, max_depth=max_depth, max_leaves=max_leaves
        )
        self.objective = make_objective(data, cell_dtype)
        cell_count = table.columns.size + len(table.entry_rows) + data.layout.n_slots
        self.cells_per_round = len(data.initial_margins) * cell_count

    @abstractmethod
    def select_classes(self, margins: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return the predicted class indices. Both arrays have one column per query row."""

    def check_result(self) -> None:
        """Raise `UnsupportedError` if the trees so far may differ from the library's."""
        check_no_overflow(self.builder.progress)
        if not np.isfinite(self.objective.margins).all():
            raise UnsupportedError("the predictions diverge")

    def predict(self, methods: frozenset[str]) -> Mapping[str, np.ndarray]:
        self.check_result()
        margins = self.objective.margins[:, len(self.data.targets) :]
        decision = margins[0].copy() if len(margins) == 1 else margins.T.copy()
        if self.classes is None:
            return {"predict": decision}
        probabilities = compute_probabilities(margins)
        outputs = {
            "predict": self.select_classes(margins, probabilities),
            "predict_proba": probabilities.T.copy(),
            "decision_function": decision,
        }
        return {method: outputs[method] for method in methods}


def compute_probabilities(margins: np.ndarray) -> np.ndarray:
    """Return the (n_classes, n_rows) probabilities for (n_outputs, n_rows) margins."""
    if len(margins) == 1:
        positive = expit(margins)
        return np.vstack([1 - positive, positive])
    exponentials = np.exp(margins - margins.max(axis=0))
    return exponentials / exponentials.sum(axis=0)


def check_numeric_columns(X: Any) -> None:
    """Decline a frame whose columns the library may treat as categorical."""
    if hasattr(X, "columns") and not hasattr(X, "iloc"):
        raise UnsupportedError(f"X is a {get_type_name(X)}, not a pandas frame")
    if hasattr(X, "columns") and any(dtype.kind not in "biuf" for dtype in X.dtypes):
        raise UnsupportedError("X has categorical or non-numeric columns")


def make_reference_fold(n_classes: int) -> Fold:
    """Return data whose predictions depend on the order of summation and on every tie.

    Features 0 and 1 partition the training rows equally, and differ in the query rows. The
    weights span enough orders of magnitude for sums to be rounded.
    """
    rng, n_train = np.random.default_rng(0), 120
    X = rng.normal(size=(n_train + 60, 7))
    X[:n_train, 1] = -X[:n_train, 0]
    X[:, 2], X[:, 3] = X[:, 2] > 0.6, np.abs(X[:, 3])
    y: np.ndarray = (X[:, :5].sum(axis=1) + X[:, 0] + X[:, 5] + rng.normal(size=len(X)))[:n_train]
    X[::5, 3] = X[::7, 4] = X[-9:, 5] = np.nan
    if n_classes:
        y = y.argsort().argsort() * n_classes // n_train
    return Fold(X[:n_train], y, (X[n_train:],), rng.permutation(np.geomspace(1e-7, 99, n_train)))


def has_equal_predictions(run: LeafwiseRun, estimator: Any, fold: Fold, n_rounds: int) -> bool:
    """Return whether `run` reproduces the margins of `estimator` bit for bit."""
    method = "predict" if run.classes is None else "decision_function"
    run.add_rounds(n_rounds)
    estimator.fit(fold.X, fold.y, sample_weight=fold.sample_weight)
    expected = getattr(estimator, method)(fold.query)
    return np.array_equal(run.predict(frozenset({method}))[method], expected)
