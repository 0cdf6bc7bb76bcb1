"""The engine's access to estimator-specific behavior and shortcuts."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pkgutil import resolve_name
from typing import Any

from joblib import parallel_config

from foldwise._engine.protocol import (
    ArrayOrder,
    CandidateModel,
    DecomposedEstimator,
    Shortcut,
    ShortcutContext,
)
from foldwise._shortcuts.array_inputs import get_array_consumer
from foldwise._shortcuts.canonical_params import canonicalize_params
from foldwise._shortcuts.compiled_fit import provide_cores, use_compiled_fit
from foldwise._shortcuts.ensemble.fitted_forest import is_forest
from foldwise._shortcuts.registry import COMPILED_FIT_MODULES, get_shortcuts
from foldwise._utils.keys import get_type_name, is_described_by_params
from foldwise._utils.sklearn_private import get_callbacks

_THREADED_BY_DEFAULT = ("lightgbm.", "xgboost.")
_KNOWN_PACKAGES = (
    "sklearn.",
    "foldwise.",
    "imblearn.",
    "skrub.",
    "numpy.",
    "builtins.",
    *_THREADED_BY_DEFAULT,
)
_SCALAR_TYPES = (type(None), str, int, float)
_MIN_CELLS_FOR_THREADS = 10_000  # On smaller data, most of a tree fit holds the GIL.
_BITWISE_EXACT = ("sklearn.DecisionTree", "sklearn.ExtraTree", "sklearn.RandomForest")
_PIPELINES = ("sklearn.Pipeline", "imblearn.Pipeline")
_VECTORIZERS = ("sklearn.CountVectorizer", "sklearn.TfidfVectorizer")
_LIBSVM = ("sklearn.SVC", "sklearn.SVR", "sklearn.NuSVC", "sklearn.NuSVR")
# These convert their input to C order before any computation.
_ROW_MAJOR_KINDS = (*_LIBSVM, "sklearn.KNeighborsClassifier", "sklearn.KNeighborsRegressor")
_META_ESTIMATORS = (
    "sklearn.CalibratedClassifierCV",
    "sklearn.FixedThresholdClassifier",
    "sklearn.OneVsRestClassifier",
    "sklearn.StackingClassifier",
    "sklearn.StackingRegressor",
    "sklearn.TransformedTargetRegressor",
    "sklearn.VotingClassifier",
    "sklearn.VotingRegressor",
)
_SEARCHES = (
    "foldwise.BayesSearchCV",
    "foldwise.GridSearchCV",
    "foldwise.RandomizedSearchCV",
    "sklearn.GridSearchCV",
    "sklearn.RandomizedSearchCV",
)
# These shortcuts run other estimators through the adapter. As in `registry`, they are registered
# by exact type and import path, and loaded on first use.
_DELEGATING_SHORTCUTS = {
    **dict.fromkeys(_META_ESTIMATORS, "foldwise._shortcuts.meta_estimators:SHARED_MEMBERS"),
    **dict.fromkeys(_SEARCHES, "foldwise.search._nested:NESTED_SEARCH"),
    "foldwise.EarlyStopping": "foldwise.auto._early_stopping.shortcut:EARLY_STOPPING",
}


class SklearnAdapter:
    """The `EstimatorAdapter` for scikit-learn-compatible estimators."""

    def decompose_estimator(self, estimator: Any, needs_fitted: bool) -> DecomposedEstimator:
        if not get_type_name(estimator).endswith(".Pipeline"):
            return DecomposedEstimator(estimator)
        from foldwise._shortcuts.pipeline.decomposition import decompose_pipeline

        return decompose_pipeline(estimator, needs_fitted)

    def assemble_estimator(self, estimator: Any, fitted: Mapping[str, Any]) -> Any:
        from foldwise._shortcuts.pipeline.decomposition import assemble_pipeline

        return assemble_pipeline(estimator, fitted)

    def get_array_consumer(self, estimator: Any) -> Any:
        return get_array_consumer(estimator)

    def get_array_order(self, estimator: Any) -> ArrayOrder | None:
        if (consumer := get_array_consumer(estimator)) is None:
            return None
        return "C" if get_type_name(consumer) in _ROW_MAJOR_KINDS else "K"

    def canonicalize_params(
        self, model: CandidateModel, context: ShortcutContext
    ) -> Mapping[str, Any]:
        return canonicalize_params(model, context)

    def get_shortcuts(self, kind: str) -> Sequence[Shortcut]:
        path = _DELEGATING_SHORTCUTS.get(kind)
        return [resolve_name(path)] if path else get_shortcuts(kind)

    def get_n_jobs(self, estimator: Any) -> int | None:
        final_estimator = self.decompose_estimator(estimator, False).final_estimator
        n_jobs = getattr(final_estimator, "n_jobs", None)
        if not _is_parallel(n_jobs) or not self.get_shortcuts(get_type_name(final_estimator)):
            return None
        return n_jobs if self.is_safe_in_process(estimator) else None

    def disable_parallelism(self, estimator: Any) -> None:
        for component in filter(is_described_by_params, _iter_components(estimator)):
            if not get_type_name(component).startswith(_KNOWN_PACKAGES):
                continue  # In a user's class, `n_jobs` may affect the result.
            n_jobs = vars(component).get("n_jobs", 1)
            if n_jobs is None:
                n_jobs = -1 if get_type_name(component).startswith(_THREADED_BY_DEFAULT) else 1
            if _is_parallel(n_jobs) and "n_jobs" in component.get_params(deep=False):
                component.set_params(n_jobs=1)

    @contextmanager
    def enable_parallelism(self, estimator: Any, n_cores: int, n_cells: int) -> Iterator[None]:
        final_estimator = self.decompose_estimator(estimator, False).final_estimator
        has_speedup = n_cores != 1 and n_cells >= _MIN_CELLS_FOR_THREADS
        if not (has_speedup and _has_independent_trees(final_estimator)) or final_estimator.n_jobs:
            with provide_cores(n_cores):
                yield
            return
        final_estimator.n_jobs = n_cores
        try:
            with parallel_config(backend="threading", n_jobs=1):
                yield
        finally:
            final_estimator.n_jobs = None

    @contextmanager
    def accelerate_fit(self, estimator: Any) -> Iterator[None]:
        vectorizers = []
        with suppress(LookupError, TypeError):  # `fit` reports malformed steps.
            while get_type_name(estimator) in _PIPELINES:
                if not get_callbacks(estimator):  # A callback may pickle the patched steps.
                    steps = [step[1] for step in estimator.steps]
                    vectorizers += [step for step in steps if get_type_name(step) in _VECTORIZERS]
                estimator = estimator.steps[-1][1]
        with ExitStack() as patches:
            for vectorizer in vectorizers:
                from foldwise._shortcuts.pipeline.text_fit import accelerate_vectorizer

                patches.enter_context(accelerate_vectorizer(vectorizer))
            if get_type_name(estimator) in COMPILED_FIT_MODULES and "fit" not in vars(estimator):
                patches.enter_context(use_compiled_fit(estimator))
            yield

    def uses_row_structure(self, estimator: Any) -> bool:
        return "foldwise.EarlyStopping" in map(get_type_name, _iter_components(estimator))

    def is_safe_in_process(self, estimator: Any) -> bool:
        components = _iter_components(estimator)
        return uses_only_known_packages(estimator) and not any(map(_may_hang, components))


class BitwiseExactAdapter(SklearnAdapter):
    """Offers only the shortcuts whose predictions are bitwise identical to the estimator's."""

    def get_shortcuts(self, kind: str) -> Sequence[Shortcut]:
        exact = kind.startswith(_BITWISE_EXACT) and kind.endswith("Classifier")
        return super().get_shortcuts(kind) if exact else []


def uses_only_known_packages(estimator: Any) -> bool:
    """Return whether every component of an unfitted estimator is from `_KNOWN_PACKAGES`."""
    modules = (
        getattr(p, "__module__", None) or type(p).__module__ for p in _iter_components(estimator)
    )
    return all(f"{module}.".startswith(_KNOWN_PACKAGES) for module in modules)


def _has_independent_trees(model: Any) -> bool:
    """These ensembles draw all tree seeds first, so threads produce identical trees."""
    if get_type_name(model).startswith("sklearn.Bagging"):
        return model.estimator is None
    return is_forest(model)


def _may_hang(component: Any) -> bool:
    """Return whether a fit may not terminate. A `FrozenEstimator` cannot be inspected."""
    kind = get_type_name(component)
    return kind == "sklearn.FrozenEstimator" or (kind in _LIBSVM and component.kernel == "poly")


def _is_parallel(n_jobs: Any) -> bool:
    return isinstance(n_jobs, int) and n_jobs not in (0, 1)


def _iter_components(root: Any) -> Iterator[Any]:
    """Yield an unfitted estimator, and each estimator and function inside it once."""
    pending, visited_ids = [root], set()
    while pending:
        if id(value := pending.pop()) in visited_ids:
            continue
        visited_ids.add(id(value))
        if isinstance(value, list | tuple | dict):
            pending += value.values() if isinstance(value, dict) else value
        elif callable(value) or hasattr(value, "get_params"):
            yield value
            if is_described_by_params(value):
                pending += [v for v in vars(value).values() if not isinstance(v, _SCALAR_TYPES)]
