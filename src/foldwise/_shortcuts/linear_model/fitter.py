"""The training problem of an iterative linear classifier on one fold."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.inputs import FLOAT_DTYPES, encode_labels, get_features, get_sample_weight
from foldwise._shortcuts.weighting import get_class_weights
from foldwise._solvers.conversion import MAX_STORED_VALUES
from foldwise._solvers.driver import Solution
from foldwise._solvers.problem import LinearProblem, SolverResult, StoppingRule

type RulesByTask = Mapping[Any, Collection[StoppingRule]]


def get_stopping_rule(params: Mapping[str, Any]) -> StoppingRule:
    return StoppingRule(float(params["tol"]), int(params["max_iter"]))


class LinearFitter(ABC):
    """Fits models that differ from `params` only in their penalty, `tol` and `max_iter`."""

    #: The solver's name in a convergence warning.
    solver: str
    #: Whether the solver may round differently from scikit-learn's, without amplifying the errors.
    is_approximate = False
    #: Whether any draw of the solver's random numbers is a valid result.
    is_unseeded = False
    #: The value of the constant feature.
    intercept_scaling = 1.0

    def __init__(self, params: Mapping[str, Any], fold: Fold, dtype: Any = FLOAT_DTYPES) -> None:
        self.params, self.fold = params, fold
        X, self.query = get_features(fold, dtype, sparse=True)
        self.classes, codes = encode_labels(fold)
        self.sample_weight = weight = get_sample_weight(fold)
        self.class_weight = get_class_weights(fold, params["class_weight"], weight)
        if params["class_weight"]:
            weight = self.class_weight[codes] * (1.0 if weight is None else weight)
        if X.dtype != np.float64 and not self.supports_float32(weight is not None):
            raise UnsupportedError("X is float32, whose rounding errors the solver amplifies")
        if max(X.size + X.shape[0], max(X.shape) * len(self.classes)) > MAX_STORED_VALUES:
            raise UnsupportedError(f"X has more than {MAX_STORED_VALUES} values")
        if not sparse.issparse(X):
            X = np.require(X, np.float64, ["C", "A"])
        elif X.indices.dtype != np.int32 or X.indptr.dtype != np.int32:
            self.accept_large_indices()
        self.problem = LinearProblem(
            X, codes.astype(np.float64), weight, len(self.classes), bool(params["fit_intercept"])
        )

    def supports_float32(self, is_weighted: bool) -> bool:
        return False

    def accept_large_indices(self) -> None:
        raise UnsupportedError("the solver requires sparse X with 32-bit indices")

    @abstractmethod
    def get_task(self, params: Mapping[str, Any]) -> Hashable:
        """Return the penalty of `params` in the solver's terms."""

    @abstractmethod
    def iter_solutions(self, rules_by_task: RulesByTask) -> Iterator[Solution]:
        """Yield the result of each task and rule, except where the solver fails."""

    def fit_model(self, params: Mapping[str, Any]) -> SolverResult:
        for solution in self.iter_solutions({self.get_task(params): [get_stopping_rule(params)]}):
            return solution.result
        raise UnsupportedError("the solver reached an unsupported branch")

    def split_coefs(self, coefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split the last axis of `coefs` into feature weights and intercepts."""
        if not self.problem.fit_intercept:
            return coefs, np.zeros(coefs.shape[:-1])
        return coefs[..., :-1], coefs[..., -1] * self.intercept_scaling
