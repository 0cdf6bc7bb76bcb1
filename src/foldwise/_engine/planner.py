"""Groups candidates that share work, without fitting or reading data values."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.utils import get_tags

from foldwise._engine.indexing import REFIT_SPLIT, Split, count_columns
from foldwise._engine.job import Job
from foldwise._engine.protocol import (
    CandidateModel,
    DecomposedEstimator,
    InexactRequiredError,
    Shortcut,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._engine.tasks import CandidateGroup, PlannedCandidate, Task, WorkUnit
from foldwise._metrics.scorer import find_response_method
from foldwise._utils.keys import (
    ATOMIC_TYPES,
    freeze_params,
    freeze_value,
    get_own_params,
    get_type_name,
    is_described_by_params,
)
from foldwise._utils.sklearn_private import has_callbacks, has_valid_params

_NARROW_FLOATS = frozenset({np.float16, np.float32})
_SHORTCUT_METHODS = frozenset({"predict", "predict_proba", "decision_function"})


class Planner:
    """Stores each distinct candidate, and the reasons that shortcuts declined it."""

    def __init__(self, job: Job, splits: Sequence[Split]) -> None:
        self.candidates: list[PlannedCandidate] = []
        # by (shortcut, reason)
        self.declined: dict[tuple[str, str], set[int]] = defaultdict(set)
        self.inexact_rows: set[int] = set()
        self._job = job
        self._rows: dict[Any, int] = {}
        self._contexts: list[ShortcutContext | str] = []  # per row; a string is a reason to decline
        n_train = max((split.n_train for split in splits), default=0)
        n_test = max((len(split.test) for split in splits), default=0)
        n_query = n_test + n_train * job.train_scores
        self._context = ShortcutContext(
            job.exact,
            frozenset(),
            False,
            n_train,
            n_query,
            count_columns(job.X),
            len(splits),
            0 if getattr(job.y, "ndim", 1) == 1 else count_columns(job.y),
        )

    def add_candidate(self, estimator: Any) -> int:
        """Return the result row of `estimator`. Equal candidates share a row."""
        stages, needs_fitted = self._decompose_estimator(estimator)
        final_estimator = stages.final_estimator
        model = CandidateModel(
            final_estimator, get_type_name(final_estimator), get_own_params(final_estimator)
        )
        prefix = tuple(
            (step.key, name if self._has_params(name) else None)
            for name, step in stages.steps.items()
        )
        pairwise = get_tags(estimator).input_tags.pairwise
        context = self._make_context(model, stages, needs_fitted)
        row = len(self.candidates)
        if isinstance(context, ShortcutContext):
            params = freeze_params(self._job.adapter.canonicalize_params(model, context))
            key = prefix, pairwise, context.methods, context.weighted, type(final_estimator), params
            if (first_row := self._rows.setdefault(key, row)) != row:
                return first_row
        is_shallow = hasattr(final_estimator, "__dict__") and all(
            isinstance(v, ATOMIC_TYPES) for v in vars(final_estimator).values()
        )
        needs_original = needs_fitted or pairwise
        array_order = None if needs_original else self._job.adapter.get_array_order(estimator)
        flags = pairwise, needs_fitted, is_shallow, array_order
        self.candidates.append(PlannedCandidate(row, estimator, stages, model, prefix, *flags))
        self._contexts.append(context)
        return row

    def make_groups(self, rows: Iterable[int], after: str | None = None) -> list[CandidateGroup]:
        """Assign each row to the first shortcut that supports it, or else to an ordinary fit."""
        by_type: dict[str, list[PlannedCandidate]] = defaultdict(list)
        for row in rows:
            by_type[self.candidates[row].model.kind].append(self.candidates[row])
        groups: list[CandidateGroup] = []
        for kind, pending in by_type.items():
            shortcuts = self._job.adapter.get_shortcuts(kind)
            n_tried = [shortcut.name for shortcut in shortcuts].index(after) + 1 if after else 0
            for shortcut in shortcuts[n_tried:]:
                new_groups = self._group_for_shortcut(shortcut, pending)
                grouped_rows = {
                    candidate.row for group in new_groups for candidate in group.candidates
                }
                pending = [candidate for candidate in pending if candidate.row not in grouped_rows]
                groups += new_groups
            groups += [CandidateGroup((candidate,)) for candidate in pending]
        return _sort_by_prefix(groups)

    def record_decline(
        self, shortcut: str, reason: str, rows: Iterable[int], inexact: bool
    ) -> None:
        rows = set(rows)
        self.declined[shortcut, reason] |= rows
        if inexact:
            self.inexact_rows |= rows

    def _decompose_estimator(self, estimator: Any) -> tuple[DecomposedEstimator, bool]:
        job = self._job
        if has_callbacks(estimator):
            return DecomposedEstimator(estimator), True
        uses_routing = bool(job.fit_params) and get_config()["enable_metadata_routing"]
        stages = (
            DecomposedEstimator(estimator)
            if uses_routing
            else job.adapter.decompose_estimator(estimator, False)
        )
        if route_fit_params(stages, job.fit_params) is None:
            stages = DecomposedEstimator(estimator)
        needs_fitted = job.should_keep(stages.final_estimator)
        needs_fitted = needs_fitted or not all(
            metric.resolve_default(stages.final_estimator).methods for metric in job.metrics
        )
        if needs_fitted and stages.final_estimator is not estimator:
            # Estimators returned to the caller must not share fitted steps.
            can_share = not job.keep_estimators
            stages = (
                job.adapter.decompose_estimator(estimator, True)
                if can_share
                else DecomposedEstimator(estimator)
            )
        return stages, needs_fitted

    def _has_params(self, step: str) -> bool:
        return any(name.startswith(f"{step}__") for name in self._job.fit_params)

    def _make_context(
        self, model: CandidateModel, stages: DecomposedEstimator, needs_fitted: bool
    ) -> ShortcutContext | str:
        job, final_estimator = self._job, model.estimator
        if needs_fitted:
            return "the fitted estimator itself is needed"
        is_known_type = model.kind.startswith("sklearn.") or job.adapter.get_shortcuts(model.kind)
        if not (is_known_type and is_described_by_params(final_estimator)):
            return "the estimator type is not supported"
        if not has_valid_params(final_estimator):
            return "a parameter is invalid"
        required = [metric.resolve_default(final_estimator).methods for metric in job.metrics]
        methods = {
            find_response_method(final_estimator, options) or options[0]
            for options in (*required, *job.keep_outputs)
        }
        if unsupported := [
            m for m in methods if m not in _SHORTCUT_METHODS or not hasattr(final_estimator, m)
        ]:
            return f"{unsupported[0]} is needed"
        params = job.filter_fit_params(
            final_estimator, (route_fit_params(stages, job.fit_params) or {}).get(None, {})
        )
        if extra_params := set(params) - {"sample_weight"}:
            return f"the fit parameter {min(extra_params)} is given"
        weighted = params.get("sample_weight") is not None
        return replace(self._context, methods=frozenset(methods), weighted=weighted)

    def _group_for_shortcut(
        self, shortcut: Shortcut, candidates: Sequence[PlannedCandidate]
    ) -> list[CandidateGroup]:
        members: dict[Any, list[PlannedCandidate]] = defaultdict(list)
        for candidate in candidates:
            context = self._contexts[candidate.row]
            try:
                if isinstance(context, str):
                    raise UnsupportedError(context)
                check_supported_params(shortcut, candidate.model)
                if context.n_target_columns and not shortcut.supports_target_matrix(
                    candidate.model, context
                ):
                    raise UnsupportedError("y is not one-dimensional")
                key = shortcut.get_group_key(candidate.model, context)
            except UnsupportedError as error:
                inexact = isinstance(error, InexactRequiredError)
                self.record_decline(shortcut.name, str(error), [candidate.row], inexact)
            else:
                members[context, candidate.prefix, candidate.pairwise, key].append(candidate)
                if shortcut.is_faster_if_inexact(candidate.model, context):
                    self.inexact_rows.add(candidate.row)
        if not (accepted := [candidate for group in members.values() for candidate in group]):
            return []
        try:
            shortcut.accept_candidates(
                [candidate.model for candidate in accepted], next(iter(members))[0]
            )
        except UnsupportedError as error:
            rows = [candidate.row for candidate in accepted]
            self.record_decline(
                shortcut.name, str(error), rows, isinstance(error, InexactRequiredError)
            )
            return []
        return [CandidateGroup(tuple(group), shortcut, key[0]) for key, group in members.items()]


def route_fit_params(
    stages: DecomposedEstimator, fit_params: Mapping[str, Any]
) -> dict[str | None, dict[str, Any]] | None:
    """Map step names (None for the final one) to their parameters; None if one has no step."""
    if stages.final_name is None:
        return {None: dict(fit_params)}
    routed: dict[str | None, dict[str, Any]] = defaultdict(dict)
    for key, value in fit_params.items():
        owners = [
            name for name in (*stages.steps, stages.final_name) if key.startswith(f"{name}__")
        ]
        if not owners:
            return None
        owner = max(owners, key=len)
        routed[None if owner == stages.final_name else owner][key[len(owner) + 2 :]] = value
    return routed


def make_refit_task(estimator: Any, seed: int, is_time_ordered: bool) -> Task:
    """Return the task that calls `estimator.fit` on all rows."""
    model = CandidateModel(estimator, get_type_name(estimator), {})
    candidate = PlannedCandidate(
        0, estimator, DecomposedEstimator(estimator), model, (), False, True, False
    )
    return Task(
        0,
        (
            WorkUnit(
                CandidateGroup((candidate,)),
                Split(REFIT_SPLIT, 0, np.arange(0), None, seed, is_time_ordered),
            ),
        ),
    )


def count_fits(group: CandidateGroup) -> int:
    """Return the expected number of fits for `group` on one fold."""
    if group.shortcut is None:
        return 1
    assert group.context
    models = [candidate.model for candidate in group.candidates]
    return group.shortcut.count_fits(models, group.context)


def count_steps(groups: Iterable[CandidateGroup]) -> int:
    """Return the expected number of runs of shared steps for `groups` on one fold."""
    prefixes = {group.candidates[0].prefix for group in groups}
    return len({prefix[: end + 1] for prefix in prefixes for end in range(len(prefix))})


def check_supported_params(shortcut: Shortcut, model: CandidateModel) -> None:
    if shortcut.supported_params is None:
        return
    for name in sorted(model.params.keys() - shortcut.supported_params):
        if freeze_value(model.params[name]) != _get_default_keys(type(model.estimator)).get(name):  # type: ignore[arg-type]
            raise UnsupportedError(f"it does not cover {name}={model.params[name]!r}")
    # scikit-learn's arithmetic with such a scalar is rounded to its precision.
    if model.kind.startswith("sklearn.") and _NARROW_FLOATS & set(map(type, model.params.values())):
        raise UnsupportedError("a parameter is a NumPy float32 or float16")


@cache
def _get_default_keys(cls: type) -> dict[str, Hashable]:
    return {name: freeze_value(value) for name, value in cls().get_params(deep=False).items()}


def _sort_by_prefix(groups: list[CandidateGroup]) -> list[CandidateGroup]:
    """Make groups with a common pipeline prefix adjacent, so that a small cache suffices."""
    order: dict[Hashable, int] = {}

    def get_sort_key(group: CandidateGroup) -> list[int]:
        return [order.setdefault(key, len(order)) for key in group.candidates[0].prefix or [None]]

    return sorted(sorted(groups, key=lambda group: group.candidates[0].row), key=get_sort_key)
