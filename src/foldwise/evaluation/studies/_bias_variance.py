"""Bias-variance decomposition of a model's loss."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils import check_random_state, get_tags, indexable

from foldwise._engine.fold import stack_rows
from foldwise._engine.indexing import count_rows
from foldwise._metrics.scorer import ScorerSpec
from foldwise._utils.public import set_module
from foldwise.errors import InputError
from foldwise.evaluation._context import EvaluationContext
from foldwise.evaluation._formatting import render_study_card
from foldwise.evaluation._oof import configure_spilling
from foldwise.evaluation._sklearn_call import ExtraKwargs, expand_extras_signature, run_evaluator
from foldwise.evaluation._splitters import IndexPair, SplitConstraints

_SQUARED_ERROR, _ZERO_ONE_LOSS = "squared error", "0-1 loss"
_LOSSES = {"neg_mean_squared_error": _SQUARED_ERROR, "accuracy": _ZERO_ONE_LOSS}


@set_module("foldwise")
@dataclass(frozen=True, repr=False)
class BiasVariance:
    """The result of `bias_variance`.

    Attributes
    ----------
    table : DataFrame
        For each test row: its `main` prediction (the mean over rounds, or the mode), and its
        `loss`, `bias` and `variance`.
    loss : float
        The mean loss over rounds and test rows.
    bias : float
        The loss of the main prediction: the squared bias, for squared error. It includes the noise
        in the test target, which no model can remove.
    variance : float
        The mean loss of a round's prediction against the main one. For squared error, loss is
        bias + variance. For 0-1 loss, variance lowers the loss on rows where `main` is wrong.
    metric : str
        "squared error" or "0-1 loss".
    """

    table: pd.DataFrame
    loss: float
    bias: float
    variance: float
    metric: str

    def plot(self, ax: Any = None) -> Any:
        """Plot the loss, bias and variance."""
        from foldwise import plot

        return plot.loss_parts(self.table, self.metric, ax)

    def _repr_html_(self) -> str:
        return render_study_card("Bias and variance", self, None)

    def __repr__(self) -> str:
        advice = (
            "variance dominates, so try more data, stronger regularization or bagging"
            if self.variance > self.bias
            else "bias (including noise) dominates, so try a more flexible model or better features"
        )
        return (
            f"The {self.metric} of {self.loss:.4g} has bias {self.bias:.4g} and variance "
            f"{self.variance:.4g}: {advice if self.loss else 'the predictions are exact'}."
        )


@expand_extras_signature
def bias_variance(
    estimator: Any,
    X_train: Any,
    y_train: Any,
    X_test: Any,
    y_test: Any,
    rounds: int = 200,
    random_state: Any = None,
    *,
    scoring: str | None = None,
    groups: Any = None,
    n_jobs: int | None = None,
    **extras: Unpack[ExtraKwargs],
) -> BiasVariance:
    """Fit on bootstrap samples of the training rows, and decompose the test loss (Domingos, 2000).

    Parameters
    ----------
    estimator : estimator
    X_train, y_train, X_test, y_test : array or DataFrame
        The rows to resample, and the rows to predict.
    rounds : int, default=200
        The number of bootstrap samples.
    random_state : int or RandomState, optional
        Seeds the bootstrap.
    scoring : {"neg_mean_squared_error", "accuracy"}, optional
        Squared error or 0-1 loss. By default 0-1 loss for a classifier.
    groups : array of shape (training rows,), optional
        Resample groups instead of rows.
    n_jobs : int, optional
        Cores to use; -1 is all.
    **extras
        `exact`, `time_limit`, `fit_timeout`, `memory_limit`, `checkpoint`, `scheduler` and
        `progress`, as for `GridSearchCV`.

    Returns
    -------
    BiasVariance
        `loss`, `bias`, `variance`, and a `table` of them by test row.
    """
    if not isinstance(rounds, int | np.integer) or rounds < 2:
        raise InputError(f"rounds must be an integer >= 2, got {rounds!r}.", parameter="rounds")
    if scoring is None:
        scoring = "accuracy" if is_classifier(estimator) else "neg_mean_squared_error"
    if not isinstance(scoring, str) or scoring not in _LOSSES:
        raise InputError(
            f"scoring must be {' or '.join(_LOSSES)}, got {scoring!r}.", parameter="scoring"
        )
    if get_tags(estimator).input_tags.pairwise:
        raise InputError(
            "estimator must take features, not a precomputed kernel.", parameter="estimator"
        )
    X, y = _concatenate_data(X_train, y_train, X_test, y_test)
    n_train = count_rows(X_train)
    constraints = SplitConstraints.from_data(X_train, y_train, groups, is_classifier(estimator))
    units = np.arange(n_train) if constraints.groups is None else constraints.groups
    splitter = _BootstrapSplitter(units, rounds, random_state)
    metric = ScorerSpec.from_scoring(scoring, estimator)
    context = EvaluationContext.from_data(X, y, None, metric).with_options(n_jobs, **extras)
    with context.open_evaluator(
        splitter, None, keep_outputs=(("predict",),), error_score="raise"
    ) as evaluator:
        configure_spilling(evaluator, 1)
        evaluator.add_candidates(estimator)
        results = run_evaluator(evaluator, allow_partial=False)
    stored = (results.get_prediction(0, index) for index in range(rounds))
    predictions = (np.ravel(prediction.outputs["predict"]) for prediction in stored if prediction)
    if _LOSSES[scoring] == _SQUARED_ERROR:
        table = _decompose_squared_error(predictions, y[n_train:].astype(float))
    else:
        table = _decompose_zero_one_loss(predictions, y[n_train:], np.unique(y))
    loss, bias, variance = table[["loss", "bias", "variance"]].mean().tolist()
    return BiasVariance(table.rename_axis("row"), loss, bias, variance, _LOSSES[scoring])


@dataclass(frozen=True)
class _BootstrapSplitter:
    """Splits that train on a bootstrap sample of the first rows, and test on all later ones."""

    units: np.ndarray  # the resampling unit of each training row
    n_rounds: int
    random_state: Any

    def split(self, X: Any, y: Any) -> Iterator[IndexPair]:
        rng = check_random_state(self.random_state)
        test = np.arange(len(self.units), count_rows(X))
        sorted_rows, sizes = np.argsort(self.units, kind="stable"), np.bincount(self.units)
        ends = sizes.cumsum()
        for _ in range(self.n_rounds):
            drawn = rng.randint(len(sizes), size=len(sizes))
            shifts = np.repeat(ends[drawn] - sizes[drawn].cumsum(), sizes[drawn])
            yield sorted_rows[shifts + np.arange(len(shifts))], test


def _concatenate_data(
    X_train: Any, y_train: Any, X_test: Any, y_test: Any
) -> tuple[Any, np.ndarray]:
    (X_train, y_train), (X_test, y_test) = indexable(X_train, y_train), indexable(X_test, y_test)
    if np.shape(y_train)[1:] not in ((), (1,)):
        raise InputError(
            f"y_train must have one column, got shape {np.shape(y_train)}.", parameter="y_train"
        )
    train_columns, test_columns = (
        list(getattr(X, "columns", ())) or np.shape(X[:1])[1:] for X in (X_train, X_test)
    )
    if train_columns != test_columns:
        raise InputError(
            f"X_test must have the columns of X_train, {train_columns}, got {test_columns}.",
            parameter="X_test",
        )
    return stack_rows((X_train, X_test)), np.concatenate([np.ravel(y_train), np.ravel(y_test)])


def _decompose_squared_error(predictions: Iterator[np.ndarray], actual: np.ndarray) -> pd.DataFrame:
    main, squares = np.zeros(len(actual)), np.zeros(len(actual))
    for n, predicted in enumerate(predictions, 1):  # Welford's update avoids cancellation.
        delta = predicted - main
        main += delta / n
        squares += delta * (predicted - main)
    bias, variance = np.square(main - actual), squares / n
    return pd.DataFrame({"main": main, "loss": bias + variance, "bias": bias, "variance": variance})


def _decompose_zero_one_loss(
    predictions: Iterator[np.ndarray], actual: np.ndarray, classes: np.ndarray
) -> pd.DataFrame:
    rows, votes = np.arange(len(actual)), np.zeros((len(actual), len(classes)))
    for predicted in predictions:
        if not np.isin(predicted, classes).all():
            raise InputError(
                "scoring='accuracy' requires an estimator that predicts class labels.",
                parameter="scoring",
                hint="Omit scoring.",
            )
        votes[rows, np.searchsorted(classes, predicted)] += 1
    vote_fractions, main = votes / votes[0].sum(), classes[votes.argmax(axis=1)]
    loss = 1 - vote_fractions[rows, np.searchsorted(classes, actual)]
    bias, variance = (main != actual).astype(float), 1 - vote_fractions.max(axis=1)
    return pd.DataFrame({"main": main, "loss": loss, "bias": bias, "variance": variance})
