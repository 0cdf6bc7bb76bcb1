"""LightGBM and CatBoost with early stopping."""

from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from foldwise.auto._standalone.early_stopping import (
    EarlyStoppingEstimator,
    LossMonitor,
    SampleBatch,
)


class LightGBMEstimator(EarlyStoppingEstimator):
    """`params` go to LightGBM. `str(trees_)` is the fitted model in LightGBM's text format."""

    library = "lightgbm"
    compiled_trainer = "foldwise.auto._trainers.lightgbm:fit_rounds"
    validation_period = 4

    def _fit_rounds(
        self, train: SampleBatch, valid: SampleBatch | None, monitor: LossMonitor
    ) -> None:
        import lightgbm

        params = self._get_booster_params()
        categories = list(range(self.n_categories))
        train_data = lightgbm.Dataset(
            train.X, train.y, weight=train.weights, categorical_feature=categories, params=params
        )
        booster = lightgbm.Booster(params, train_data)
        if valid:
            # The thread count is global, and a Dataset built without `params` resets it.
            valid_data = train_data.create_valid(
                valid.X, valid.y, weight=valid.weights, params=params
            )
            booster.add_valid(valid_data, "valid")
        n_extra_rounds = self._get_extra_rounds()
        for n_rounds in range(1, self.rounds + 1):
            booster.update()
            if n_rounds % self.validation_period == 0 or n_rounds == self.rounds:
                loss = booster.eval_valid()[0][2] if valid else None
                if not monitor.should_continue(n_rounds, loss, n_extra_rounds):
                    break
        self._set_trees(booster.model_to_string(num_iteration=monitor.best_round))

    def _get_extra_rounds(self) -> float:
        return 1.5 / float(self._get_booster_params()["learning_rate"])

    def _set_trees(self, trees: Any) -> None:
        """`trees` is the text, or an object of the compiled trainer that has `predict`."""
        self.trees_ = trees
        self.__dict__.pop("_booster", None)

    def _get_booster_params(self) -> dict[str, Any]:
        params = {"learning_rate": 0.1, "bagging_freq": 1, "seed": self.random_state}
        params |= {"num_threads": 1, "verbosity": -1, "force_col_wise": True}
        params |= self.params or {}
        if not self.is_classifier:
            return {"objective": "l2", "metric": "l1" if self.absolute else "l2", **params}
        if len(self.classes_) == 2:
            return {"objective": "binary", **params}
        # A rare class has tiny hessians, so its steps diverge without max_delta_step.
        multiclass = {"objective": "multiclass", "num_class": len(self.classes_)}
        return {**multiclass, "max_delta_step": 4, **params}

    @cached_property
    def _booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=str(self.trees_))

    def _predict_raw(self, X: Any) -> np.ndarray:
        if not isinstance(self.trees_, str):
            return np.asarray(self.trees_.predict(X))
        return np.asarray(self._booster.predict(X, num_threads=1 if X.shape[0] < 2000 else 0))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_booster"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)


class CatBoostEstimator(EarlyStoppingEstimator):
    """`params` go to CatBoost. The fitted model is `model_`."""

    library = "catboost"

    def _fit_rounds(
        self, train: SampleBatch, valid: SampleBatch | None, monitor: LossMonitor
    ) -> None:
        import catboost

        params, period = self._get_booster_params(), 5
        n_extra_rounds = 3 / params["learning_rate"]

        def after_iteration(info: Any) -> bool:
            if info.iteration % period != 1 and info.iteration != self.rounds:
                return True  # CatBoost has not scored this round.
            loss = info.metrics["validation"][params["eval_metric"]][-1] if valid else None
            return monitor.should_continue(info.iteration, loss, n_extra_rounds)

        model = catboost.CatBoost({**params, "iterations": self.rounds, "metric_period": period})
        model.fit(
            self._make_pool(*train),
            eval_set=self._make_pool(*valid) if valid else None,
            callbacks=[SimpleNamespace(after_iteration=after_iteration)],
        )
        model.shrink(monitor.best_round)
        self.model_ = model

    def _get_booster_params(self) -> dict[str, Any]:
        loss = "RMSE"
        if self.is_classifier:
            loss = "MultiClass" if len(self.classes_) > 2 else "Logloss"
        return {
            "loss_function": loss,
            "eval_metric": "MAE" if self.absolute else loss,
            "learning_rate": 0.1,
            # The defaults of these two depend on the number of rounds.
            "leaf_estimation_iterations": 1,
            "boosting_type": "Plain",
            "use_best_model": False,
            "random_seed": self.random_state,
            "thread_count": 1,
            "logging_level": "Silent",
            "allow_writing_files": False,
            **(self.params or {}),
        }

    def _make_pool(self, X: Any, y: Any = None, weights: Any = None) -> Any:
        import catboost

        categories = list(range(self.n_categories))
        if categories:  # CatBoost rejects float categories.
            parts = X[:, : self.n_categories].astype(int), X[:, self.n_categories :]
            X = pd.concat(map(pd.DataFrame, parts), axis=1, ignore_index=True)
        return catboost.Pool(X, y, categories or None, weight=weights, thread_count=1)

    def _predict_raw(self, X: Any) -> np.ndarray:
        output_type = "Probability" if self.is_classifier else "RawFormulaVal"
        return np.asarray(self.model_.predict(self._make_pool(X), output_type, thread_count=1))
