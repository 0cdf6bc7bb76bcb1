"""The conclusions of studies, as text and as HTML."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from foldwise._utils.formatting import escape_unprintable, format_compact, format_params
from foldwise._utils.html_repr import render_card
from foldwise.evaluation._estimate import Estimate

if TYPE_CHECKING:
    from foldwise.evaluation._context import EvaluationContext

# The width above which an interval is uninformative: relative for a loss, and otherwise absolute.
_MAX_RELATIVE_WIDTH, _MAX_WIDTH = 1.5, 0.5


def describe_estimate(metric: str, estimate: Estimate, baseline: float) -> str:
    prefix = f"the estimated {metric} on new data is {estimate}"
    if estimate.low > baseline:
        return f"{prefix}, which beats the baseline's {baseline:.4g}"
    if estimate.high < baseline:
        return f"{prefix}, which is worse than the baseline's {baseline:.4g}"
    if estimate.low <= baseline <= estimate.high:
        return f"{prefix}, which is not distinguishable from the baseline's {baseline:.4g}"
    return f"{prefix}, against the baseline's {baseline:.4g}"


def describe_wide_interval(estimate: Estimate, context: EvaluationContext) -> str | None:
    """Explain an interval that groups or time order made too wide to be informative."""
    constraints, width = context.constraints, estimate.high - estimate.low
    if context.metric.sign < 0:
        is_wide = width > _MAX_RELATIVE_WIDTH * -estimate.score > 0 or estimate.high == 0 < width
    else:
        is_wide = context.metric.bounds[1] == 1 and width > _MAX_WIDTH
    if not (is_wide and constraints.has_dependent_rows):
        return None
    units = ["test periods"] * (constraints.gap is not None)
    if constraints.groups is not None:
        units.append(f"{constraints.count_units(0):,} groups, each tested without its own rows")
    return (
        "The interval is too wide to be informative, because the score differs greatly between "
        f"the {', and between the '.join(units)}."
    )


def describe_params(params: Mapping[str, Any]) -> str:
    """Format `params` on one line, although an estimator's repr may have several."""
    return escape_unprintable(" ".join(format_params(params).split())) or "defaults"


def format_names(names: Iterable[Any], max_count: int = 4) -> str:
    """Join at most `max_count` names, escaping non-printable characters."""
    labels = [escape_unprintable(str(name)) for name in names]
    if len(labels) > max_count:
        labels[max_count - 1 :] = [f"{len(labels) - max_count + 1} more"]
    return " and ".join(filter(None, [", ".join(labels[:-1]), *labels[-1:]]))


def render_study_card(title: str, study: Any, table: pd.DataFrame | None) -> str:
    """Render the conclusion and `table`, with the estimate and baseline if present."""
    fields = []
    if hasattr(study, "estimate"):
        fields = [("Expect", str(study.estimate)), ("Baseline", format_compact(study.baseline))]
    metric = f", by {study.metric}" if hasattr(study, "metric") else ""
    return render_card(title + metric, fields, table, [repr(study)])
