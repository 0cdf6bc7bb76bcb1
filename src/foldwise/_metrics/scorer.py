"""The description of a scorer, and its adaptation to folds that are small or lack a class."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

from foldwise._metrics.target import TargetEncoding
from foldwise._metrics.vectorized import VectorizedMetric, get_vectorized_metric
from foldwise._utils.public import set_module
from foldwise._utils.sklearn_private import ScorerParts, get_scorer_parts, is_passthrough_scorer
from foldwise.errors import InputError

# `score` methods that are known to be a standard metric of `predict`.
_DEFAULT_SCORERS = {
    ("sklearn.base", "ClassifierMixin.score"): "accuracy",
    ("sklearn.neighbors._classification", "KNeighborsClassifier.score"): "accuracy",
    ("sklearn.base", "RegressorMixin.score"): "r2",
}
_SQUARED_ERRORS = (metrics.r2_score, metrics.mean_squared_error, metrics.root_mean_squared_error)
_ROW_MEANS = (metrics.accuracy_score, metrics.mean_absolute_error, metrics.mean_squared_error)
_RANKING_METRICS = (metrics.roc_auc_score, metrics.average_precision_score)
_ROW_LOSSES = (metrics.log_loss, metrics.brier_score_loss, metrics.top_k_accuracy_score)
_BRIER_METRICS = (metrics.brier_score_loss, metrics.d2_brier_score)
_ACCEPTS_LABELS = (
    *_BRIER_METRICS,
    metrics.log_loss,
    metrics.d2_log_loss_score,
    metrics.top_k_accuracy_score,
)
_UNIT_INTERVAL = (
    *_RANKING_METRICS,
    *(metrics.accuracy_score, metrics.balanced_accuracy_score, metrics.jaccard_score),
    *(metrics.f1_score, metrics.precision_score, metrics.recall_score),
    metrics.top_k_accuracy_score,
)
_SKILL_SCORES = (
    *(metrics.r2_score, metrics.explained_variance_score, metrics.d2_absolute_error_score),
    *(metrics.d2_pinball_score, metrics.d2_tweedie_score),
    *(metrics.d2_brier_score, metrics.d2_log_loss_score),
)
_AT_MOST_ONE = (*_SKILL_SCORES, metrics.matthews_corrcoef)


@dataclass(frozen=True)
class ScorerSpec:
    """A metric: its scorer, for which greater is better, and how it is applied.

    scoring : a scorer name or a callable, as a search takes it.
    name : the name to display.
    key : its key in the results; None where the call has a single metric.
    params : the scorer's parameters, such as `sample_weight`.
    positive : the positive class, if the metric has one.
    pooled : whether it is undefined on some fold, and so is computed on all folds together.
    """

    scoring: Any
    name: str = "score"
    is_classifier: bool = False
    key: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    positive: Any = None
    pooled: bool = False

    @classmethod
    def from_scoring(cls, scoring: Any, estimator: Any) -> ScorerSpec:
        if isinstance(scoring, list | tuple | set | dict):
            raise InputError(
                f"scoring must be one metric name or scorer, got {scoring!r}.", parameter="scoring"
            )
        final_step = estimator
        while hasattr(final_step, "steps"):
            final_step = final_step.steps[-1][1]
        spec = cls(metrics.check_scoring(estimator, scoring)).resolve_default(final_step)
        name = getattr(spec.parts.function if spec.parts else spec.scorer, "__name__", "score")
        name = "neg_" * (spec.sign < 0) + name.removesuffix("_score")
        name = scoring if isinstance(scoring, str) else name
        return cls(spec.scorer, name, is_classifier(estimator))

    @classmethod
    def from_models(cls, scoring: Any, models: Iterable[Any]) -> ScorerSpec:
        """Create one spec for `models`, whose `score` methods may use different metrics."""
        first_model = next(iter(models))
        default = "accuracy" if is_classifier(first_model) else "r2"
        return cls.from_scoring(default if scoring is None else scoring, first_model)

    def resolve_default(self, model: Any) -> ScorerSpec:
        """Replace the scorer for `scoring=None` with that of `model.score`, if known."""
        if not is_passthrough_scorer(self.scorer) or set(self.params) - {"sample_weight"}:
            return self
        score = getattr(type(model), "score", None)
        key = getattr(score, "__module__", ""), getattr(score, "__qualname__", "")
        if key[1] == "EarlyStopping.score" and key[0].startswith("foldwise."):
            key = (
                "sklearn.base",
                f"{'Classifier' if is_classifier(model) else 'Regressor'}Mixin.score",
            )
        if (name := _DEFAULT_SCORERS.get(key)) is None:
            return self
        if name not in self._resolved_specs:
            self._resolved_specs[name] = replace(self, scoring=_get_named_scorer(name))
        return self._resolved_specs[name]

    @cached_property
    def _resolved_specs(self) -> dict[str, ScorerSpec]:
        return {}

    def adapt_to_splits(self, splits: Iterable[tuple[Any, Any]], y: Any) -> ScorerSpec:
        """Return a spec that is defined on every (train, test) pair, pooled if necessary."""
        if self.parts is None or self.parts.function in _ROW_MEANS:
            return self
        encoded = TargetEncoding(y).classes if self.is_classifier else None
        n_classes, lacks_class = len(encoded.labels) if encoded else 0, False
        for pair in splits:
            if len(pair[1]) == 1:
                return replace(self, pooled=True)
            if encoded and not lacks_class:
                lacks_class = min(len(np.unique(encoded.values[rows])) for rows in pair) < n_classes
        if not lacks_class:
            return self
        return replace(self, scoring=over_all_classes(self.scorer, y), pooled=self.is_ranking)

    def make_baseline(self) -> Any:
        """Return the best constant predictor: the class priors, the median or the mean."""
        if self.is_classifier:
            return DummyClassifier(strategy="prior")
        is_squared = self.parts is None or self.parts.function in _SQUARED_ERRORS
        return DummyRegressor(strategy="mean" if is_squared else "median")

    @cached_property
    def scorer(self) -> Any:
        return metrics.get_scorer(self.scoring) if isinstance(self.scoring, str) else self.scoring

    @cached_property
    def parts(self) -> ScorerParts | None:
        """The metric function and its options; None if the scorer needs the fitted model."""
        scorer = self.scorer
        return scorer.parts if isinstance(scorer, _AllClassesScorer) else get_scorer_parts(scorer)

    @cached_property
    def vectorized(self) -> VectorizedMetric | None:
        parts = None if self.params else get_scorer_parts(self.scorer)
        return get_vectorized_metric(parts) if parts else None

    @property
    def methods(self) -> tuple[str, ...]:
        """The response methods, by preference; empty if the scorer needs the fitted model."""
        return self.parts.methods if self.parts else ()

    @property
    def sign(self) -> int:
        """The factor from a score to the metric's conventional value: -1 for a loss."""
        return self.parts.sign if self.parts else 1

    @property
    def needs_probabilities(self) -> bool:
        return any(substring in self.name for substring in ("log_loss", "brier", "roc_auc_ov"))

    @property
    def is_ranking(self) -> bool:
        return self.parts is not None and self.parts.function in _RANKING_METRICS

    @property
    def is_skill_score(self) -> bool:
        """Whether it is relative to the best constant prediction for the scored rows, as R2 is."""
        return self.parts is not None and self.parts.function in _SKILL_SCORES

    @property
    def is_row_mean(self) -> bool:
        """Whether it is a mean over rows, independent of the class proportions."""
        return self.parts is not None and self.parts.function in _ROW_MEANS + _ROW_LOSSES

    @property
    def per_split(self) -> ScorerSpec:
        """The spec for single splits. If `pooled`, a proxy for racing and sampling."""
        proxy = "accuracy" if self.is_classifier else "neg_mean_squared_error"
        return replace(self, scoring=proxy, pooled=False) if self.pooled else self

    def add_outputs(self, *outputs: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
        """Return a job's `keep_outputs`: `outputs` and the metric's own, without duplicates."""
        return tuple(dict.fromkeys(filter(None, (*outputs, self.methods))))

    @property
    def bounds(self) -> tuple[float, float]:
        parts = self.parts
        if parts is None:
            return -np.inf, np.inf
        if parts.sign > 0 and parts.function in _UNIT_INTERVAL + _AT_MOST_ONE:
            return 0.0 if parts.function in _UNIT_INTERVAL else -np.inf, 1.0
        is_known_loss = parts.sign < 0 and parts.function.__module__.startswith("sklearn.")
        return -np.inf, 0.0 if is_known_loss else np.inf


@set_module("foldwise.evaluation.studies")
def over_all_classes(scoring: Any, y: Any) -> Any:
    """Return a scorer that evaluates class scores against all the classes of `y`.

    Log loss, the Brier score and top-k accuracy fail on a fold whose test or training rows lack a
    class. This scorer gives probability zero to a class that is missing from the training rows. All
    shortcuts still apply.

    Parameters
    ----------
    scoring : str or scorer
    y : array of shape (n_samples,)
        The full target.

    Returns
    -------
    scorer
        For any other metric, `scoring` unchanged.
    """
    parts = get_scorer_parts(metrics.get_scorer(scoring)) if scoring is not None else None
    if parts is None or parts.function not in _ACCEPTS_LABELS:
        return scoring
    return _AllClassesScorer(parts, np.unique(np.asarray(y)))


def pad_class_columns(
    output: np.ndarray, fitted_classes: Any, classes: np.ndarray, method: str, dtype: Any = None
) -> np.ndarray:
    """Expand `output` from one column per class in `fitted_classes` to one per `classes`.

    A missing class gets probability 0, or the lowest score of `dtype`. By default the result is
    float64 with the lowest float32, so that sums do not overflow.
    """
    if len(fitted_classes) == len(classes):
        return output
    fill_value = 0.0 if method == "predict_proba" else np.finfo(dtype or np.float32).min
    padded = np.full((len(output), len(classes)), fill_value, dtype or float)
    columns = output if output.ndim == 2 else np.column_stack([-output, output])
    padded[:, np.searchsorted(classes, fitted_classes)] = columns[:, : len(fitted_classes)]
    return padded


@dataclass(frozen=True)
class _AllClassesScorer:
    parts: ScorerParts
    classes: np.ndarray

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        function, sign, options, methods = self.parts
        method = find_response_method(model, methods) or methods[0]
        scores = pad_class_columns(getattr(model, method)(X), model.classes_, self.classes, method)
        options = {**options, "labels": self.classes, "sample_weight": sample_weight}
        if len(self.classes) == 2 and function in _BRIER_METRICS:
            options.setdefault("pos_label", self.classes[1])
        if function is metrics.top_k_accuracy_score and scores.shape[1:] == (2,):
            scores = scores[:, 1]
        return float(sign * function(y, scores, **options))


def find_response_method(model: Any, methods: Iterable[str]) -> str | None:
    return next((method for method in methods if hasattr(model, method)), None)


@cache
def _get_named_scorer(name: str) -> Any:
    return metrics.get_scorer(name)
