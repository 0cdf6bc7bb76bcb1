"""One incremental fit of XGBoost in compiled code."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from scipy.special import softmax

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import CandidateModel, UnsupportedError
from foldwise._shortcuts import inputs
from foldwise._shortcuts.ensemble.histogram.base import BoostingRun, Limits, check_no_overflow
from foldwise._shortcuts.ensemble.histogram.xgboost_data import XGBoostData, get_base_margins
from foldwise._shortcuts.ensemble.histogram.xgboost_params import resolve_params
from foldwise._shortcuts.ensemble.xgboost import get_classes, get_objective_params
from foldwise._tree.histogram.xgboost import state
from foldwise._tree.histogram.xgboost.booster import Booster, Problem
from foldwise._tree.rng import get_mt_state

#: The objectives that are supported for regressors, and for two and more classes.
_OBJECTIVES: dict[int, dict[str, int]] = {
    0: {"reg:squarederror": state.SQUARED_ERROR},
    2: {"binary:logistic": state.LOGISTIC},
    3: {"multi:softprob": state.SOFTMAX, "multi:softmax": state.SOFTMAX},
}


class XGBoostRun(BoostingRun):
    def __init__(self, model: CandidateModel, fold: Fold) -> None:
        self.params = params = resolve_params(model.params)
        self.classes = get_classes(fold) if model.kind.endswith("Classifier") else None
        objective_params = _select_objective_params(model.params, self.classes)
        self._objective_name = objective_params["objective"]
        objective = _get_objective(self._objective_name, self.classes)
        y = inputs.get_targets(fold).astype(np.float32)
        weights = _compute_weights(fold, y, objective, params["scale_pos_weight"])
        data = XGBoostData(model.params, fold)
        table, base_margins = data.table, get_base_margins(objective_params, fold)
        if len(base_margins) > 1 and objective != state.SOFTMAX:
            raise UnsupportedError("num_class or base_score implies several outputs")
        self._n_train = table.n_train
        self.cells_per_round = len(base_margins) * (
            table.columns.size + len(table.entry_rows) + table.n_rows + len(table.code_counts)
        )
        options = {"grow_policy": model.params["grow_policy"], "max_row_draw": _get_max_row_draw()}
        self._booster = Booster(
            Problem(table, data.get_layout, objective, y, weights, base_margins),
            params | options,
            _make_mt_state(params["random_state"], fold),
        )

    def add_rounds(self, n_rounds: int) -> None:
        self._booster.add_rounds(n_rounds)
        for progress in self._booster.get_progress_records():
            check_no_overflow(progress)

    def add_tree(self) -> np.ndarray:
        """Add one round to a model with one output, and return the nodes of its tree."""
        self.add_rounds(1)
        return self._booster.get_last_tree()

    def get_query_margins(self) -> np.ndarray:
        if not np.isfinite(self._booster.margins).all():
            raise UnsupportedError("the predictions diverge")
        return self._booster.margins[:, self._n_train :].copy()

    def predict(self, methods: frozenset[str]) -> Mapping[str, np.ndarray]:
        margins = self.get_query_margins()
        if self.classes is None:
            return {"predict": margins[0]}
        if self._objective_name == "multi:softmax":
            labels, proba = margins.argmax(axis=0), softmax(margins.T.copy(), axis=1)
        elif len(proba := self._booster.compute_probabilities(margins)) == 1:
            labels, proba = (proba[0] > 0.5).astype(np.intp), np.vstack([1 - proba, proba]).T
        else:
            labels, proba = proba.argmax(axis=0), proba.T.copy()
        return {method: labels if method == "predict" else proba for method in methods}

    def get_required_limits(self) -> Limits:
        limits = [
            (record["max_depth"], record["max_leaves"], -record["min_hess"], -record["min_gain"])
            for record in self._booster.get_progress_records()
        ]
        return tuple(map(max, zip((0, 1, -np.inf, -np.inf), *limits, strict=True)))


@cache
def _get_max_row_draw() -> int:
    """From GCC 16, `std::generate_canonical` rejects draws above a multiple of 2**53."""
    import xgboost

    return 2**63 - (2**53 if xgboost.build_info().get("GCC_VERSION", [0])[0] >= 16 else 1)


def _select_objective_params(
    params: Mapping[str, Any], classes: np.ndarray | None
) -> dict[str, Any]:
    """Return the parameters that determine the base margins, and those only XGBoost validates."""
    names = ["objective", "base_score", "eval_metric", "num_class"]
    if classes is not None and len(classes) == 2:
        names.append("scale_pos_weight")
    selected = {name: params[name] for name in names if params.get(name) is not None}
    return selected if classes is None else selected | get_objective_params(selected, len(classes))


def _get_objective(name: str, classes: np.ndarray | None) -> int:
    objectives = _OBJECTIVES[0 if classes is None else min(len(classes), 3)]
    if name not in objectives:
        raise UnsupportedError(f"objective={name!r} is not supported for this target")
    return objectives[name]


def _compute_weights(
    fold: Fold, y: np.ndarray, objective: int, scale_pos_weight: float
) -> np.ndarray:
    sample_weight = inputs.get_sample_weight(fold)
    weights = np.ones_like(y) if sample_weight is None else sample_weight.astype(np.float32)
    if objective == state.LOGISTIC and scale_pos_weight != 1:
        weights[y == 1] *= np.float32(scale_pos_weight)
    return weights


def _make_mt_state(seed: int, fold: Fold) -> np.ndarray:
    def seed_generator() -> np.ndarray:
        return get_mt_state(np.random.RandomState(seed % 2**32))

    return fold.get_cached(("xgboost seed", seed), seed_generator).copy()
