"""Parses the logistic penalty, whose parameters differ between scikit-learn 1.9 and 1.10."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

_L1_RATIOS = {"l1": 1.0, "l2": 0.0, None: 0.0}
_ELASTIC_NET_SOLVERS = ("saga", "newton-cd", "newton-cd-gram", "auto")


class LogisticPenalty(NamedTuple):
    """The strength is `alpha / C`. At most one differs from 1; they round differently."""

    l1_ratio: float
    C: float
    alpha: float = 1.0

    @property
    def strength(self) -> float:
        return self.normalize_strength(1)

    def normalize_strength(self, total_weight: float) -> float:
        """Return the strength for the mean loss instead of the summed loss."""
        return self.alpha / (self.C * total_weight)


def parse_penalty(params: Mapping[str, Any]) -> LogisticPenalty | None:
    """Return the penalty, or None if `fit` always rejects it for this solver."""
    C, alpha, l1_ratio = params["C"], params.get("alpha", 1.0), params["l1_ratio"]
    name = params.get("penalty", "deprecated")
    if C == "deprecated":
        C = 1.0
    elif alpha != 1.0:
        return None
    if name == "deprecated":
        is_unpenalized = math.isinf(C) or alpha == 0
        l1_ratio = 0.0 if is_unpenalized or l1_ratio is None else l1_ratio
        is_elastic_net = 0 < l1_ratio < 1
    else:
        is_unpenalized, is_elastic_net = name is None, name == "elasticnet"
        l1_ratio, C = _L1_RATIOS.get(name, l1_ratio), math.inf if is_unpenalized else C
    solver = params["solver"]
    if l1_ratio is None or (is_elastic_net and solver not in _ELASTIC_NET_SOLVERS):
        return None
    if (
        is_unpenalized
        if solver == "liblinear"
        else l1_ratio > 0 and solver not in _ELASTIC_NET_SOLVERS
    ):
        return None
    return LogisticPenalty(float(l1_ratio), float(C), float(alpha))


def resolve_solver(params: Mapping[str, Any], penalty: LogisticPenalty) -> str:
    if params["solver"] == "auto":
        return "newton-cd" if penalty.l1_ratio else "lbfgs"
    return params["solver"]
