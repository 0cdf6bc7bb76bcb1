"""The `EarlyStopping` meta-estimator."""

from copy import deepcopy
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import check_consistent_length, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, column_or_1d

from foldwise._engine.fold import current_row_structure
from foldwise._engine.indexing import take_rows
from foldwise._utils.public import set_module
from foldwise.auto._early_stopping.libraries import Rows, get_fit_function
from foldwise.auto._standalone.early_stopping import make_validation_mask
from foldwise.errors import InputError


def _delegate_method(name: str) -> Any:
    def call_method(self: Any, X: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.estimator_, name)(X)

    call_method.__name__ = call_method.__qualname__ = name
    return available_if(lambda self: hasattr(self.estimator, name))(call_method)


@set_module("foldwise")
class EarlyStopping(MetaEstimatorMixin, BaseEstimator):
    """Stops boosting when the loss on a held-out part of the training rows stops improving.

    In foldwise's searches and cross-validation, the held-out rows are whole groups if the call has
    `groups`, and the last rows if every split tests on later rows than it trains on.

    Parameters
    ----------
    estimator : estimator
        An XGBoost, LightGBM, CatBoost or histogram gradient boosting estimator, or a pipeline that
        ends in one. Its number of rounds is the maximum, and its own metric is the loss.
    validation_fraction : float, default=0.1
        The fraction of the rows, or of the groups, that is held out.
    patience : int, default=20
        The number of rounds without improvement after which training stops.
    shuffle : bool or "auto", default="auto"
        With True, the held-out rows are a stratified sample; with False, the last rows. "auto" is
        True unless the enclosing splits are in time order.
    random_state : int, default=0
        The seed of the sample.

    Attributes
    ----------
    estimator_ : estimator
        Fitted without the held-out rows. It predicts with the first `n_rounds_` rounds.
    n_rounds_ : int
        The number of rounds with the lowest loss.
    """

    def __init__(
        self,
        estimator: Any,
        validation_fraction: float = 0.1,
        patience: int = 20,
        *,
        shuffle: bool | str = "auto",
        random_state: int = 0,
    ) -> None:
        self.estimator = estimator
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.shuffle = shuffle
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Hold out validation rows, and fit a clone of `estimator` to the others.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (rows, ...)
        y : array of shape (rows,)
        sample_weight : array of shape (rows,), optional
            Weights for the training and the validation loss.
        groups : array of shape (rows,), optional
            Rows of one group are held out together.

        Returns
        -------
        self
        """
        check_early_stopping_params(self)
        estimator = clone(self.estimator)
        booster = estimator[-1] if isinstance(estimator, Pipeline) else estimator
        fit_booster = get_fit_function(booster)
        train, validation = split_rows(self, Rows(X, y, sample_weight), groups)
        if booster is not estimator:
            train, validation = _preprocess_rows(estimator, train, validation)
        self.n_rounds_ = fit_booster(booster, train, validation, self.patience)
        self.estimator_ = estimator
        return self

    predict = _delegate_method("predict")
    predict_proba = _delegate_method("predict_proba")
    decision_function = _delegate_method("decision_function")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of a classifier, or the R2 of a regressor."""
        from sklearn.metrics import accuracy_score, r2_score

        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    @property
    def classes_(self) -> np.ndarray:
        return np.asarray(self.estimator_.classes_)

    @property
    def n_features_in_(self) -> int:
        return int(self.estimator_.n_features_in_)

    @property
    def feature_importances_(self) -> np.ndarray:
        return np.asarray(self.estimator_.feature_importances_)

    def __sklearn_tags__(self) -> Any:
        return deepcopy(get_tags(self.estimator))


def check_early_stopping_params(model: EarlyStopping) -> None:
    fraction, patience = model.validation_fraction, model.patience
    requirements = {
        "validation_fraction": (isinstance(fraction, Real) and 0 < fraction < 1, "between 0 and 1"),
        "patience": (isinstance(patience, Integral) and patience > 0, "a positive integer"),
        "shuffle": (model.shuffle in (True, False, "auto"), "True, False or 'auto'"),
        "random_state": (isinstance(model.random_state, Integral), "an integer"),
    }
    for name, (is_valid, expected) in requirements.items():
        if not is_valid:
            value = getattr(model, name)
            raise InputError(f"{name} must be {expected}, got {value!r}.", parameter=name)


def split_rows(model: EarlyStopping, rows: Rows, groups: Any = None) -> tuple[Rows, Rows]:
    """Return the training and the validation rows."""
    rows = Rows(*indexable(*rows))
    y, structure = column_or_1d(rows.y), current_row_structure.get()
    if groups is None and structure.groups is not None and len(structure.groups) != len(y):
        raise InputError(
            f"EarlyStopping received {len(y):,} rows, but the fold has {len(structure.groups):,}, "
            "so their groups are unknown.",
            hint="Put resampling steps inside it: EarlyStopping(make_pipeline(sampler, booster)).",
        )
    groups = structure.groups if groups is None else groups
    check_consistent_length(y, groups)
    is_ordered = structure.times is not None if model.shuffle == "auto" else not model.shuffle
    has_times = is_ordered and structure.times is not None and len(structure.times) == len(y)
    order = np.argsort(structure.times) if has_times else np.arange(len(y))  # type: ignore[arg-type]
    has_classes = is_classifier(model)
    y = (np.unique(y, return_inverse=True)[1] if has_classes else y)[order]
    groups = None if groups is None else np.asarray(groups)[order]
    fraction, seed = model.validation_fraction, model.random_state
    mask = make_validation_mask(y, groups, fraction, is_ordered, has_classes, seed)
    if not mask.any():
        raise InputError(
            f"validation_fraction={fraction} holds out none of the {len(y):,} rows.",
            parameter="validation_fraction",
            hint="Whole groups are held out, and each class must keep a training row.",
        )
    if is_ordered and not mask[mask.argmax() :].all():
        raise InputError(
            "The last rows cannot be held out: they share a group with much earlier rows, or "
            "contain every row of a class.",
            parameter="shuffle",
            hint="Pass shuffle=True, or omit groups that recur over time.",
        )
    train, validation = (
        Rows(*(None if data is None else take_rows(data, indices) for data in rows))
        for indices in (order[~mask], order[mask])
    )
    return train, validation


class _InputRecorder(BaseEstimator):
    """A final pipeline step that exposes what the earlier steps produce."""

    def fit(self, X: Any, y: Any) -> Self:
        self.data_ = X, y
        return self

    def predict(self, X: Any) -> Any:
        return X


def _preprocess_rows(pipeline: Any, train: Rows, validation: Rows) -> tuple[Rows, Rows]:
    """Fit all steps of `pipeline` but the last to `train`, and apply them to both sets."""
    final_step, recorder = pipeline.steps[-1], _InputRecorder()
    pipeline.steps[-1] = final_step[0], recorder
    X_validation = pipeline.fit(train.X, train.y).predict(validation.X)
    pipeline.steps[-1] = final_step
    return Rows(*recorder.data_, train.weights), validation._replace(X=X_validation)
