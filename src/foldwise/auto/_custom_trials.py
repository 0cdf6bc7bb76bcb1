"""Orders the trials of the user's estimators, and reports those that got no score."""

import pandas as pd

from foldwise._utils.formatting import quote_value
from foldwise.auto._candidate_spec import CandidateSpec
from foldwise.auto._context import AutoMLContext
from foldwise.auto._pipelines import PipelineBuilder
from foldwise.auto._scheduler import TrialScheduler

# Under a time limit, built-in candidates secure a result before an estimator that may hang.
_TIMED_START_INDEX = 2
_SAMPLES_START_INDEX, _SAMPLE_COUNT = 8, 3  # A short run never reaches the adaptive search.
_MAX_FAILURES = 5


def add_custom_configs(
    configs: list[CandidateSpec], context: AutoMLContext
) -> tuple[list[CandidateSpec], int]:
    """Insert the user's candidates. Also return the length of the prefix that has each as given."""
    builder, is_timed = context.builder, context.settings.max_evals is None
    requested, sampled = [], []
    for name, family in builder.custom_families.items():
        requested.append(builder.adapt_spec(builder.make_spec(name)))
        for params in family.sample_params(_SAMPLE_COUNT, builder.seed) if is_timed else ():
            sampled.append(builder.adapt_spec(builder.make_spec(name, params)))
    start = _TIMED_START_INDEX if is_timed and requested else 0
    prefix = [*configs[:start], *filter(None, requested)]
    others = [*configs[start:_SAMPLES_START_INDEX], *filter(None, sampled)]
    return [*prefix, *others, *configs[_SAMPLES_START_INDEX:]], len(prefix)


def is_search_futile(scheduler: TrialScheduler, spec: CandidateSpec) -> bool:
    """Whether `spec` is a user's estimator that has no space, or whose trials have all failed."""
    if not spec.custom:
        return False
    statuses = [trial.status for trial in scheduler.trials if trial.spec.family == spec.family]
    always_fails = len(statuses) >= _MAX_FAILURES and set(statuses) <= {"failed", "limit"}
    return always_fails or not spec.custom.branches


def describe_skipped_families(builder: PipelineBuilder) -> list[str]:
    """Return a sentence for each of the user's estimators that cannot run on the table."""
    specs = (builder.make_spec(name) for name in builder.custom_families)
    return [
        f"The model {quote_value(spec.family)} was skipped, because "
        f"{builder.find_exclusion_reason(spec) or 'the allowed steps do not suit it'}."
        for spec in specs
        if not builder.adapt_spec(spec)
    ]


def describe_unscored_families(builder: PipelineBuilder, leaderboard: pd.DataFrame) -> list[str]:
    """Return a sentence for each of the user's estimators that could run, but has no score."""
    messages = []
    for name in (name for name in builder.families if name in builder.custom_families):
        trials = leaderboard[leaderboard["model"] == name]
        # A duplicate of a failed trial is dropped, and has its error.
        is_outranked = (trials["status"] == "dropped") & (trials["error"] == "")
        if (is_outranked | (trials["status"] == "ok")).any():
            continue
        if errors := [str(error) for error in trials["error"] if error]:
            cause = f"failed with {errors[0].rstrip('.')}"
        else:
            cause = "did not finish within time_limit and max_evals"
        hint = (
            get_input_hint(builder.make_spec(name)) if "failed" in set(trials["status"]) else None
        )
        message = f"The model {quote_value(name)} {cause}. It is not in the ensemble."
        messages.append(f"{message} {hint}" if hint else message)
    return messages


def get_input_hint(spec: CandidateSpec) -> str | None:
    """Return a hint for a user's estimator that failed, and may have expected a DataFrame."""
    if not spec.custom or spec.custom.input_format != "matrix":
        return None
    return (
        f"({quote_value(spec.family)} receives an encoded array. To select columns by name, pass "
        "a Pipeline that starts with a ColumnTransformer.)"
    )
