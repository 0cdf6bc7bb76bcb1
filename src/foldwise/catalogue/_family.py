"""The record types of the model registry."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple

from sklearn.base import BaseEstimator

from foldwise.search._dimensions import Dimension

Grid = Mapping[str, Sequence[Any]]
SpaceBranch = dict[str, Dimension]


class SpaceContext(NamedTuple):
    """The properties of the model and the data that determine a family's ranges."""

    params: Mapping[str, Any]  # of the final estimator
    is_classifier: bool
    n_rows: int
    has_text: bool
    target_scale: float  # after any target transformation


@dataclass(frozen=True)
class EstimatorSpec:
    """An estimator's import path, default grid and fixed parameters. `tune` requires a grid."""

    path: str
    grid: Grid = field(default_factory=dict)
    fixed_params: Mapping[str, Any] = field(default_factory=dict)

    def build_estimator(self, seed: int | None) -> BaseEstimator:
        estimator = resolve_name(self.path)(**self.fixed_params)
        if "random_state" in estimator.get_params():
            estimator.set_params(random_state=seed)
        return estimator


@dataclass(frozen=True)
class SuiteSpec:
    """A family's configuration in the default suite of untuned models.

    params, regression_params : replace the estimator's `fixed_params`.
    scale_target : whether its regularization depends on the scale of the target.
    """

    params: Mapping[str, Any] = field(default_factory=dict)
    regression_params: Mapping[str, Any] = field(default_factory=dict)
    max_rows: float = inf
    scale_target: bool = False


@dataclass(frozen=True)
class AutoMLSpec:
    """A family's configuration in AutoML.

    space : the parameter ranges. `gamma_scale` is gamma times the number of columns.
    steps : overrides the preprocessing options of a stage, the default first. None skips the stage.
    sweep : a parameter grid that shortcuts evaluate cheaply.
    params : added to the estimator's `fixed_params`.
    path : the import path of an estimator that replaces the family's. It stops early on an inner
        split, and its fold models are averaged.
    absolute_loss : the parameter that selects the training loss, with its values for the squared
        and the absolute error. Both are searched if the metric is an absolute error.
    accepts_sparse : whether it trains on a wide sparse matrix without a truncated SVD.
    scale_target : whether it has parameters in the target's unit, or no intercept.
    time_exponent : the exponent of the row count in the fit time.
    max_width : the maximum number of input columns.
    """

    space: Mapping[str, Dimension]
    steps: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    sweep: Grid = field(default_factory=dict)
    regression_space: Mapping[str, Dimension] = field(default_factory=dict)
    params: Mapping[str, Any] = field(default_factory=dict)
    path: str | None = None
    absolute_loss: tuple[str, str, str] | None = None
    accepts_sparse: bool = False
    scale_target: bool = False
    time_exponent: float = 1.0
    max_rows: float = inf
    max_width: float = inf

    @property
    def early_stopping(self) -> bool:
        return self.path is not None


@dataclass(frozen=True)
class ModelFamily:
    """A model family, with its configuration for `tune`, the default suite and AutoML.

    needs_scaling : whether its features must be scaled.
    allows_missing : whether it accepts missing values.
    text_input : whether it takes TF-IDF as a sparse matrix or reduced to a few dense columns.
    text_classifier : replaces `classifier` when all features are text.
    may_hang : whether a fit may not terminate, as with libsvm on badly scaled data.
    space : returns the ranges for random and Bayesian searches, which otherwise use the grid.
    default_limits : the maximum numbers of rows, encoded cells and encoded columns at which `tune`
        selects it by default.
    suite, automl : None excludes it from the default suite, or from AutoML.
    """

    name: str
    classifier: EstimatorSpec | None = None
    regressor: EstimatorSpec | None = None
    needs_scaling: bool = True
    allows_missing: bool = False
    text_input: Literal["sparse", "reduced"] = "reduced"
    text_classifier: EstimatorSpec | None = None
    may_hang: bool = False
    space: Callable[[SpaceContext], SpaceBranch] | None = None
    default_limits: tuple[float, float, float] | None = None
    suite: SuiteSpec | None = SuiteSpec()
    automl: AutoMLSpec | None = None

    def supports_task(self, task: str) -> bool:
        if not (self.classifier or self.regressor):  # `automl.path` serves both tasks.
            return True
        return (self.classifier if task == "classification" else self.regressor) is not None

    def get_estimator_spec(self, task: str, *, tfidf_only: bool = False) -> EstimatorSpec:
        """Return the spec for `task`. `tfidf_only` means that all input features are TF-IDF."""
        classifier = (tfidf_only and self.text_classifier) or self.classifier
        if spec := classifier if task == "classification" else self.regressor:
            return spec
        raise ValueError(f"Model {self.name} has no estimator for task={task!r}.")

    def get_automl_spec(self, task: str, *, tfidf_only: bool = False) -> EstimatorSpec:
        """As `get_estimator_spec`, with the overrides of `automl`."""
        automl = self.automl or AutoMLSpec({})
        if automl.path:
            return EstimatorSpec(automl.path)
        spec = self.get_estimator_spec(task, tfidf_only=tfidf_only)
        return replace(spec, fixed_params={**spec.fixed_params, **automl.params})
