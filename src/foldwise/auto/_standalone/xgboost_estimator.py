"""XGBoost with early stopping."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import log_softmax

from foldwise.auto._standalone.early_stopping import (
    EarlyStoppingEstimator,
    LossMonitor,
    SampleBatch,
)
from foldwise.auto._standalone.features import convert_to_float32


class XGBoostEstimator(EarlyStoppingEstimator):
    """`params` go to XGBoost. The fitted model is `trees_`, in XGBoost's binary JSON format."""

    library = "xgboost"
    compiled_trainer = "foldwise.auto._trainers.xgboost:fit_rounds"

    def _fit_rounds(
        self, train: SampleBatch, valid: SampleBatch | None, monitor: LossMonitor
    ) -> None:
        import xgboost

        train_data = xgboost.QuantileDMatrix(train.X, train.y, weight=train.weights, nthread=1)
        valid_data = [xgboost.DMatrix(valid.X, nthread=1)] if valid else []
        booster = xgboost.Booster(self._get_booster_params(), [train_data, *valid_data])
        self._run_rounds(
            lambda index: booster.update(train_data, index),
            lambda: booster.predict(valid_data[0], output_margin=True),
            valid,
            monitor,
        )
        self._store_booster(booster[: monitor.best_round])

    def _run_rounds(
        self,
        add_round: Callable[[int], Any],
        get_valid_margins: Callable[[], np.ndarray],
        valid: SampleBatch | None,
        monitor: LossMonitor,
    ) -> None:
        extra_round_count = 1.5 / self._get_booster_params()["learning_rate"]
        for round_count in range(1, self.rounds + 1):
            add_round(round_count - 1)
            if round_count % 4 == 0 or round_count == self.rounds:
                loss = self._compute_loss(get_valid_margins(), valid) if valid else None
                if not monitor.should_continue(round_count, loss, extra_round_count):
                    break

    def _compute_loss(self, margins: np.ndarray, valid: SampleBatch) -> float:
        margins = margins.astype(float)
        if not self.is_classifier:
            losses = np.abs(margins - valid.y) ** (1 if self.absolute else 2)
        elif margins.ndim == 1:
            losses = np.logaddexp(0, margins) - valid.y * margins
        else:
            losses = -log_softmax(margins, axis=1)[np.arange(len(margins)), valid.y]
        return float(np.average(losses, weights=valid.weights))

    def _get_booster_params(self) -> dict[str, Any]:
        params: dict[str, Any] = {"objective": "reg:squarederror", "learning_rate": 0.1}
        if self.is_classifier and len(self.classes_) == 2:
            params["objective"] = "binary:logistic"
        elif self.is_classifier:
            params |= {"objective": "multi:softprob", "num_class": len(self.classes_)}
        return params | {"seed": self.random_state, "nthread": 1} | (self.params or {})

    def _store_booster(self, booster: Any) -> None:
        self.trees_ = bytes(booster.save_raw("ubj"))
        self.__dict__.pop("_booster", None)

    @cached_property
    def _booster(self) -> Any:
        import xgboost

        return xgboost.Booster({"nthread": 1}, model_file=bytearray(self.trees_))

    def _predict_raw(self, X: Any) -> np.ndarray:
        return np.asarray(self._booster.inplace_predict(X))

    def _to_floats(self, X: Any) -> Any:
        return convert_to_float32(super()._to_floats(X))  # XGBoost rejects values that overflow.

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_booster"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
