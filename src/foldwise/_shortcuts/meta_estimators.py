"""The shortcut for meta-estimators: the engine fits the members, and the real class combines them.

Each meta-estimator is fitted with proxies for its members. The first prediction from a proxy
evaluates the members of that name in all of the group's candidates together, with any shortcuts.
"""

import copy
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import get_tags

from foldwise._engine.fold import Fold, copy_data
from foldwise._engine.fold_cache import preserve_random_state
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    Fallback,
    Shortcut,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._engine.tasks import FoldPrediction
from foldwise._shortcuts.adapter import (
    BitwiseExactAdapter,
    SklearnAdapter,
    uses_only_known_packages,
)
from foldwise._shortcuts.delegation import (
    PREDICTION_METHODS,
    count_planned_fits,
    fit_predict_estimators,
)
from foldwise._shortcuts.iterations import MaxIterShortcut
from foldwise._shortcuts.prefixes import is_integer, repeat_outputs
from foldwise._shortcuts.registry import get_shortcuts
from foldwise._utils.keys import freeze_params, freeze_value, get_type_name, is_described_by_params

_MEMBER_PARAMS = ("estimator", "estimators", "regressor")
# These affect only how the members' predictions are combined.
_COMBINER_PARAMS = (
    "final_estimator",
    "flatten_transform",
    "method",
    "n_jobs",
    "passthrough",
    "pos_label",
    "response_method",
    "threshold",
    "weights",
)
_LARGE_N_SAMPLES = 200
# From `_LARGE_N_SAMPLES`, the shortcuts of these models save over 1 ms on a single fit.
_FAST_SINGLE_FIT = (
    "sklearn.ExtraTrees",
    "sklearn.GradientBoosting",
    "sklearn.MLP",
    "sklearn.RandomForest",
)


class SharedMembersShortcut(Shortcut):
    """Serves candidates whose members are fitted on the same samples and targets."""

    name = "shared members"
    supported_params = None  # The real class reads all its parameters itself.

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        params, members = model.params, _get_members(model.estimator)
        if context.weighted:
            raise UnsupportedError("sample_weight is not supported")
        if not all(map(_can_proxy, members.values())):
            raise UnsupportedError(
                "a member is user-defined, is already fitted, or modifies its input"
            )
        if not _is_deterministic_cv(params.get("cv")):
            raise UnsupportedError("cv is not deterministic")
        if "OneVsRest" in model.kind and {"predict_proba"} < context.methods:
            raise UnsupportedError("two methods of each member are needed")
        capabilities = [
            (name, *(hasattr(member, method) for method in PREDICTION_METHODS))
            for name, member in members.items()
        ]
        other_params = freeze_params(params, *_MEMBER_PARAMS, *_COMBINER_PARAMS)
        return model.kind, other_params, _is_rounding_sensitive(model), *capabilities

    def accept_candidates(self, models: Sequence[CandidateModel], context: ShortcutContext) -> None:
        """Decline unless the savings exceed the planning cost of about 1 ms per member fit."""
        adapter, members = SklearnAdapter(), [_get_members(model.estimator) for model in models]
        kinds = {
            get_type_name(adapter.decompose_estimator(m, False).final_estimator)
            for group in members
            for m in group.values()
        }
        is_large = context.n_train >= _LARGE_N_SAMPLES
        if is_large and any(kind.startswith(_FAST_SINGLE_FIT) for kind in kinds):
            return
        is_threshold_sweep = "threshold" in models[0].params and len(models) > 1
        if len(models) < (3 if is_large else 8) and not is_threshold_sweep:
            raise UnsupportedError("there are too few candidates to share members")
        distinct = {freeze_value(member) for group in members for member in group.values()}
        has_shortcut = any(
            not isinstance(shortcut, MaxIterShortcut)
            for kind in kinds
            for shortcut in adapter.get_shortcuts(kind)
        )
        if not has_shortcut and len(distinct) == sum(map(len, members)):
            raise UnsupportedError("no member is repeated or has a shortcut")

    def count_fits(self, models: Sequence[CandidateModel], context: ShortcutContext) -> int:
        """A fit is one of every member, so the member that needs the most fits sets the count."""
        members = [_get_members(model.estimator) for model in models]
        adapter = _select_adapter(models[0])
        return max(
            count_planned_fits([group[name] for group in members], context, adapter)
            for name in members[0]
        )

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions | Fallback]:
        if np.ndim(fold.y) != 1:
            raise UnsupportedError("y is not one-dimensional")
        if len(fold.queries) > 1 and _contains_float32(fold.X):
            raise UnsupportedError(
                "float32 rounding differs when training samples are also predicted"
            )
        adapter = _select_adapter(models[0])
        cache = _MemberCache([_get_members(model.estimator) for model in models], fold, adapter)
        n_reported = 0
        for index, model in enumerate(models):
            fold.check_cancelled()
            meta_estimator = _replace_members(model.estimator, cache.make_proxies(index))
            np.random.seed(fold.seed)
            try:
                meta_estimator.fit(fold.X, copy_data(fold.y))
                outputs = {
                    method: getattr(meta_estimator, method)(cache.query)
                    for method in context.methods
                }
            except UnsupportedError as reason:
                yield Fallback([index], str(reason))
            else:
                classes = getattr(meta_estimator, "classes_", None)
                yield repeat_outputs([index], outputs, classes, cache.n_fits - n_reported)
                n_reported = cache.n_fits


class _FitCall(NamedTuple):
    """The arguments of a member's `fit`. `call_index` is the same across candidates."""

    call_index: int
    X: Any
    y: Any


class _MemberProxy:
    """Replaces a member. It records the `fit` arguments and defers the fit until a prediction."""

    def __init__(self, member: Any, counter: Iterator[int], predict: Callable[..., Any]) -> None:
        self._member, self._counter, self._predict = member, counter, predict

    def __sklearn_clone__(self) -> _MemberProxy:
        return _MemberProxy(self._member, self._counter, self._predict)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit_call" in vars(self)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._member, name)
        if name not in PREDICTION_METHODS:
            return attribute

        def call_method(X: Any) -> Any:
            return self._predict(self._fit_call, name, X)

        call_method.__name__ = name
        return call_method

    def fit(self, X: Any, y: Any) -> _MemberProxy:
        self._fit_call = _FitCall(next(self._counter), X, y)
        if is_classifier(self._member):
            self.classes_ = np.unique(y)
        return self


class _MemberCache:
    """The members of a group's candidates, and their cached predictions on one fold."""

    def __init__(
        self, members: Sequence[dict[str, Any]], fold: Fold, adapter: SklearnAdapter
    ) -> None:
        self.query, self._members, self._fold, self._adapter = fold.query, members, fold, adapter
        self.n_fits = 0  # the most that any member has needed for one `fit` call
        self._predictions: dict[Hashable, list[FoldPrediction | None]] = {}
        self._distinct_members: dict[str, tuple[list[Any], list[int]]] = {}
        for name in members[0]:
            keys = [freeze_value(group[name]) for group in members]
            distinct = dict(zip(keys, (group[name] for group in members), strict=True))
            indices = dict(zip(distinct, count()))
            self._distinct_members[name] = list(distinct.values()), [indices[key] for key in keys]

    def make_proxies(self, index: int) -> dict[str, _MemberProxy]:
        counter = count()
        return {
            name: _MemberProxy(member, counter, partial(self._predict_member, index, name))
            for name, member in self._members[index].items()
        }

    def _predict_member(
        self, index: int, name: str, fit_call: _FitCall, method: str, query: Any
    ) -> Any:
        distinct, indices = self._distinct_members[name]
        # A fitted member predicts the fold's query and at most one inner test set.
        key = fit_call.call_index, method, query is self.query
        if key not in self._predictions:
            is_sensitive = isinstance(self._adapter, BitwiseExactAdapter)
            for table in fit_call.X, query:
                _check_memory_layout(table, distinct, is_sensitive)
            fold = Fold(fit_call.X, fit_call.y, (query,), stop_event=self._fold.stop_event)
            with preserve_random_state():
                np.random.seed([self._fold.seed, fit_call.call_index])
                predictions, n_fits = fit_predict_estimators(
                    distinct, fold, [method], self._adapter
                )
            self._predictions[key], self.n_fits = predictions, max(self.n_fits, n_fits)
        prediction = self._predictions[key][indices[index]]
        if prediction is None or method not in prediction.outputs:
            raise UnsupportedError("a member failed")
        return copy_data(prediction.outputs[method])


def _is_rounding_sensitive(model: CandidateModel) -> bool:
    """Return whether a threshold or a further model may amplify the members' rounding errors."""
    params = model.params
    return (
        "final_estimator" in params
        or "threshold" in params
        or params.get("method") == "temperature"
    )


def _select_adapter(model: CandidateModel) -> SklearnAdapter:
    return BitwiseExactAdapter() if _is_rounding_sensitive(model) else SklearnAdapter()


def _get_members(meta_estimator: Any) -> dict[str, Any]:
    if not hasattr(meta_estimator, "estimators"):
        name = "regressor" if hasattr(meta_estimator, "regressor") else "estimator"
        return {name: getattr(meta_estimator, name)}
    try:
        return {
            name: member
            for name, member in meta_estimator.estimators
            if not isinstance(member, str)
        }
    except (TypeError, ValueError) as error:
        raise UnsupportedError("estimators is not a list of named estimators") from error


def _replace_members(meta_estimator: Any, members: dict[str, Any]) -> Any:
    meta_estimator = copy.copy(meta_estimator)
    if hasattr(meta_estimator, "estimators"):
        meta_estimator.estimators = [
            (name, members.get(name, member)) for name, member in meta_estimator.estimators
        ]
    else:
        vars(meta_estimator).update(members)
    if hasattr(meta_estimator, "n_jobs"):
        meta_estimator.n_jobs = 1
    return clone(meta_estimator)


def _can_proxy(member: Any) -> bool:
    if not (is_described_by_params(member) and uses_only_known_packages(member)):
        return False
    if SklearnAdapter().uses_row_structure(member):
        return False
    params = member.get_params()
    overwrites = any("copy" in name and value is False for name, value in params.items())
    return not overwrites and not get_tags(member).input_tags.pairwise


def _is_deterministic_cv(cv: Any) -> bool:
    if cv is None or is_integer(cv):
        return True
    seeded = is_integer(getattr(cv, "random_state", 0)) or not getattr(cv, "shuffle", True)
    return get_type_name(cv).startswith("sklearn.") and seeded


def _contains_float32(table: Any) -> bool:
    dtypes = getattr(table, "dtypes", [getattr(table, "dtype", None)])
    return any(str(dtype).lower() == "float32" for dtype in np.ravel(dtypes))


def _check_memory_layout(table: Any, members: Sequence[Any], is_sensitive: bool) -> None:
    """Decline if the engine's layout (C for arrays, F for frames) may change the rounding."""
    is_frame = hasattr(table, "iloc") and table.ndim == 2 and table.dtypes.nunique() == 1
    if not (is_frame or isinstance(table, np.ndarray)):
        return
    values = np.asarray(table)
    if values.flags.f_contiguous if is_frame else values.flags.c_contiguous:
        return
    is_layout_invariant = all(
        get_shortcuts(kind) and "MLP" not in kind for kind in map(get_type_name, members)
    )
    if is_sensitive or not is_layout_invariant or _contains_float32(values):
        raise UnsupportedError(
            "a member's input would change memory layout, which affects rounding"
        )


SHARED_MEMBERS = SharedMembersShortcut()
