"""`AutoClassifier` and `AutoRegressor`."""

import os
import warnings
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import fields
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from foldwise._utils.autologging import suspend_autologging
from foldwise._utils.public import set_module
from foldwise.auto._inputs import TrainingData, make_training_data
from foldwise.auto._interpretation.background import sample_background
from foldwise.auto._interpretation.model import InterpretableModel
from foldwise.auto._interval_mixin import IntervalMixin
from foldwise.auto._threshold_mixin import ThresholdMixin
from foldwise.errors import AutoWarning
from foldwise.tables import Task

if TYPE_CHECKING:
    from foldwise.auto._settings import AutoMLSettings

_CONTROL_PARAMS = ["time_limit", "n_jobs", "fit_timeout", "memory_limit"]
_CONTROL_PARAMS += ["checkpoint", "scheduler", "progress"]


class AutoModel(InterpretableModel):
    """Select preprocessing, models and hyperparameters for a raw table, within a budget.

    Parameters
    ----------
    time_limit : float or None, default=60
        Time limit of `fit`, in seconds.
    max_evals : int, optional
        Maximum number of candidates.
    scoring : str or scorer, optional
        By default log loss, or the root mean squared error.
    cv : int or splitter, optional
        By default fewer folds for more rows, with time order and groups inferred from the table
        (see `notes_`). `TimeSeriesSplit` declares that rows are in order.
    include : list, optional
        Names of model families and of preprocessing steps, and your own models: an estimator,
        `(estimator, space)` or `(name, estimator, space)`, with an optional space as for
        `BayesSearchCV`. A model excludes the families that are not named; "all" names them all.
    exclude : list of str, optional
        Names of model families and of preprocessing steps.
    roles : dict, optional
        "number", "category", "text" or "dropped" by column, overriding the inferred role.
    strategy : {"forest", "gp", "tpe", "anneal", "random", "evolution"}, default="forest"
        How candidates are proposed once the portfolio has been tried.
    meta_learning : bool, default=True
        Whether to start from a portfolio that was learned on other tables.
    ensemble_size : int, default=12
        Maximum number of pipelines in the ensemble.
    generations : int, optional
        For evolution. By default it runs until `time_limit` or `max_evals`.
    population_size : int, default=24
        For evolution.
    fit_timeout, memory_limit, checkpoint, scheduler, progress
        As for `GridSearchCV`. `fit_timeout` is by default half the time limit.
    n_jobs : int, default=-1
        Number of cores; by default all.
    random_state : int, RandomState or None, default=1
        Seeds the folds, the search and every model.

    Attributes
    ----------
    leaderboard_ : DataFrame
        Every candidate, the best first, with its weight in the ensemble.
    estimate_ : Estimate
        The ensemble's score on new rows: `score`, `low` and `high`.
    baseline_ : float
        The score of a model that ignores the features.
    time_baselines_ : dict
        In time order, the scores of the naive forecasts "last_value" and "recent_mean".
    best_pipeline_ : Pipeline
        The best single pipeline, fitted. It takes `schema_.inputs(table)`.
    feature_importances_ : ndarray of shape (n_features_in_,)
        The decrease in the held-out score when each column is permuted, or 0 if there is none.
        It is computed on first use, or by `save`.
    importance_table_ : DataFrame
        Each `feature` by descending `importance`, with its `standard_error` and its 95% interval
        from `low` to `high`.
    front_ : DataFrame
        The leaderboard rows on the Pareto front of score and pipeline size.
    predictions_ : DataFrame
        The ensemble's held-out predictions.
    ensemble_ : Ensemble
        The fitted members and their weights.
    schema_ : Schema
        Each column's role.
    notes_ : tuple of str
        Diagnostic messages about the table.
    ordered_by_ : str or None
        The column that defines the time order of the rows.
    classes_ : ndarray
        A classifier's labels.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if the columns had names.
    """

    _task: ClassVar[Task]

    def __init__(
        self,
        time_limit: float | None = 60,
        *,
        max_evals: int | None = None,
        scoring: Any = None,
        cv: Any = None,
        include: Any = None,
        exclude: Iterable[str] | None = None,
        roles: Mapping[str | int, str] | None = None,
        strategy: str = "forest",
        meta_learning: bool = True,
        ensemble_size: int = 12,
        generations: int | None = None,
        population_size: int = 24,
        fit_timeout: float | None = None,
        memory_limit: int | str | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        scheduler: str | None = None,
        progress: bool | str = "auto",
        n_jobs: int | None = -1,
        random_state: Any = 1,
    ) -> None:
        self.time_limit = time_limit
        self.max_evals = max_evals
        self.scoring = scoring
        self.cv = cv
        self.include = include
        self.exclude = exclude
        self.roles = roles
        self.strategy = strategy
        self.meta_learning = meta_learning
        self.ensemble_size = ensemble_size
        self.generations = generations
        self.population_size = population_size
        self.fit_timeout = fit_timeout
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.scheduler = scheduler
        self.progress = progress
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, and fit the ensemble.

        Parameters
        ----------
        X : table, array, or list of dict or str
            A pandas, Polars or Arrow table may hold numbers, categories, dates, text and NaN.
        y : array-like of shape (n_rows,)
            Rows where it is missing are dropped.
        sample_weight : array-like of shape (n_rows,), optional
            For the fits and the scores. Rows whose weight is zero are dropped.
        groups : array-like of shape (n_rows,), optional
            No split has rows of one group in both its training and its test set, unless `cv`
            is a `TimeSeriesSplit` and the groups are long series over time (see `notes_`).

        Returns
        -------
        self
        """
        start_time, settings = monotonic(), self._make_settings()
        training = make_training_data(
            *(X, y, self._task, sample_weight, groups, self.roles),
            infer_structure=self.cv is None,
            allow_series=isinstance(self.cv, TimeSeriesSplit),
        )
        self._fit(training, settings, start_time)
        for message in self._get_warnings():
            warnings.warn(message, AutoWarning, stacklevel=2)
        return self

    def fit_training(
        self,
        training: TrainingData,
        costs: Mapping[Any, float] | None = None,
        elapsed_seconds: float = 0.0,
    ) -> Self:
        """Fit to a table whose column roles are already assigned.

        `costs` are the misclassification costs per class. `elapsed_seconds` of the time limit have
        already been used by the caller.
        """
        start_time = monotonic()
        settings = self._make_settings(costs=costs, elapsed_seconds=elapsed_seconds)
        return self._fit(training, settings, start_time)

    def predict(self, X: Any) -> np.ndarray:
        """Predict with the ensemble.

        Parameters
        ----------
        X : table, array, list of dict or str, or one row as a dict or Series
            Its columns are matched by name, or for an array taken in order.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._call_ensemble("predict", X)

    def summary(self) -> str:
        """Describe the estimate, the ensemble, and the status of the candidates.

        Returns
        -------
        str
        """
        check_is_fitted(self)
        lines = (f"{label + ':':<15}{text}" for label, text in self._get_summary_items())
        return "\n".join([*lines, *self._get_warnings(), *self.notes_])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `foldwise.load` reads.

        Parameters
        ----------
        path : str or path
            The file, or a directory for `model.foldwise`. An existing file must be a model.
        """
        from foldwise.auto._persistence.archive import save_model

        check_is_fitted(self)
        if self._importance is not None:
            self._resolve_importance()
        save_model(self, path)

    def export(self, path: str | os.PathLike[str] | None = None, *, ensemble: bool = False) -> str:
        """Make a script that rebuilds the model without foldwise.

        Parameters
        ----------
        path : str or path, optional
            Where to write it. An existing file must be an unmodified exported script.
        ensemble : bool, default=False
            Rebuild the ensemble that `predict` uses, instead of the best single pipeline.

        Returns
        -------
        str
            The script.
        """
        from foldwise.auto._export.output import write_script
        from foldwise.auto._export.script import export_script

        check_is_fitted(self)
        script = export_script(self, ensemble=ensemble, order=self.ordered_by_)
        if path is not None:
            write_script(script, Path(path).expanduser())
        return script

    def _make_settings(self, **overrides: Any) -> AutoMLSettings:
        # Imported lazily, as in `_fit`: prediction does not need the search modules.
        from foldwise._engine.job import Controls
        from foldwise._engine.runners.subprocess_runner import prestart_workers
        from foldwise.auto._settings import AutoMLSettings

        params, seed = self.get_params(deep=False), self.random_state
        # A new seed would not match the checkpoint.
        if seed is None and self.checkpoint is not None:
            seed = 0
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(deepcopy(seed)).randint(2**31 - 1)
        controls = {name: params[name] for name in _CONTROL_PARAMS}
        overrides |= {f.name: params[f.name] for f in fields(AutoMLSettings) if f.name in params}
        settings = AutoMLSettings(int(seed) % (2**31 - 1), limits=Controls(**controls), **overrides)
        if self.time_limit and not settings.run_in_process and self.scheduler is None:
            prestart_workers(settings.n_cores)
        return settings

    @suspend_autologging()
    def _fit(self, training: TrainingData, settings: AutoMLSettings, start_time: float) -> Self:
        from foldwise.auto._run import run_auto

        problem = training.problem
        output = run_auto(problem, training.weights, settings.reindex_splits(training), start_time)
        self.ensemble_, self.best_pipeline_ = output.ensemble, output.best_pipeline
        self._importance, encoder = output.importance_job, output.ensemble.encoder_
        self._background = sample_background(
            problem.X, problem.y, training.weights, encoder, problem.schema
        )
        self.results_ = output.results.reindex_rows(problem.rows)
        self.notes_ = (*problem.notes, *output.notes)
        classes, has_names = training.classes, training.has_feature_names
        return self._set_data_attributes(
            problem.schema, problem.target, problem.ordered_by, classes, has_names
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        input_tags = tags.input_tags
        input_tags.allow_nan = input_tags.string = input_tags.categorical = input_tags.sparse = True
        tags.non_deterministic = self.time_limit is not None
        return tags


@set_module("foldwise")
class AutoClassifier(ClassifierMixin, ThresholdMixin, AutoModel):
    __doc__ = AutoModel.__doc__
    _task = "classification"

    def predict(self, X: Any, *, threshold: float | None = None) -> np.ndarray:
        """Predict labels, with the values and the type that `y` had.

        Parameters
        ----------
        X : table, array, list of dict or str, or one row as a dict or Series
            Its columns are matched by name, or for an array taken in order.
        threshold : float, optional
            With two classes, predict `positive_class_` from this probability on. By default
            `threshold_`.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        if threshold is not None:
            self._check_threshold(threshold)
        return self._choose_labels(self.predict_proba(X), threshold)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict calibrated probabilities.

        Parameters
        ----------
        X : table, array, list of dict or str, or one row as a dict or Series
            Its columns are matched by name, or for an array taken in order.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            A column for each of `classes_`.
        """
        return self._call_ensemble("predict_proba", X)


@set_module("foldwise")
class AutoRegressor(RegressorMixin, IntervalMixin, AutoModel):
    __doc__ = AutoModel.__doc__
    _task = "regression"
