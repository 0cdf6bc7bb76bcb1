"""The expensive reference splitter that cheaper ones are compared with."""

from typing import Any

from sklearn.model_selection import KFold, LeaveOneOut

from foldwise.evaluation._context import EvaluationContext
from foldwise.evaluation._splitters import materialize_cv

_MAX_FITS = 1000
_FALLBACK_FOLDS = 100  # They train on 99% of the rows.


def make_reference_cv(context: EvaluationContext, cv: Any) -> tuple[Any, str]:
    """Return the reference splitter and its name. `context` applies the constraints later."""
    if cv is not None:
        is_integer = isinstance(cv, int)
        return materialize_cv(cv), f"{cv} folds" if is_integer else type(cv).__name__
    if context.count_splits(LeaveOneOut()) > _MAX_FITS:
        return KFold(_FALLBACK_FOLDS, shuffle=True, random_state=1), f"{_FALLBACK_FOLDS} folds"
    if context.constraints.gap is not None:
        return LeaveOneOut(), "one step ahead"
    has_groups = context.constraints.groups is not None
    return LeaveOneOut(), "leave-one-group-out" if has_groups else "leave-one-out"
