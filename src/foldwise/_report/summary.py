"""Command results as dataclasses, shared by the console, HTML and JSON output.

Scores are not negated: a loss is positive, and `higher_is_better` is false.
"""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

_RANKING_SIZE = 10

TableRows = Sequence[Mapping[Any, Any]]


@dataclass(frozen=True)
class ColumnRole:
    name: str
    role: str
    reason: str
    used: bool


@dataclass(frozen=True)
class RunSetup:
    """The table and scoring configuration, known before any fit."""

    data: str
    target: str
    task: str
    task_reason: str
    n_rows: int  # used in cross-validation
    n_rows_read: int
    n_held_out: int
    columns: Sequence[ColumnRole]
    metric: str
    higher_is_better: bool
    positive: Any
    folds: str
    n_splits: int
    # Some fold has no score of its own, so all predictions are scored together.
    pooled: bool
    seed: int
    notes: Sequence[str]
    folds_reason: str
    leaking_columns: Sequence[str]
    weights: str | None = None  # the column of sample weights


@dataclass(frozen=True)
class RankedCandidate:
    """A model, its parameters, and the mean and standard deviation of its fold scores."""

    rank: int
    model: str
    params: Mapping[str, Any]
    score: float
    std: float | None


@dataclass(frozen=True)
class EstimateSummary:
    """The best model's estimated score on new data, with a 95% interval."""

    score: float
    low: float
    high: float
    method: str


@dataclass(frozen=True)
class TimeBaselineScore:
    """The score of a naive forecast, whose `name` is "last_value" or "recent_mean"."""

    name: str
    score: float
    description: str


@dataclass(frozen=True)
class HoldoutScores:
    """Scores on the rows excluded from cross-validation."""

    score: float | None
    baseline: float | None
    error: str | None = None
    time_baselines: Sequence[TimeBaselineScore] = ()


@dataclass(frozen=True)
class ReferenceScore:
    """A dataset's reference score, and the fraction of its gain over the baseline achieved."""

    dataset: str
    good: float
    share: float


@dataclass(frozen=True)
class FailureSummary:
    """Candidates that failed with the same cause."""

    cause: str
    count: int
    models: Sequence[str]


@dataclass(frozen=True)
class WorkSummary:
    """Candidate counts, and the numbers of requested and actual fits."""

    n_candidates: int
    n_incomplete: int  # dropped by racing or by the time limit
    out_of_time: bool
    n_requested: int
    n_fits: int
    n_resumed: int  # candidate-folds
    served: Mapping[str, int]
    declined: Sequence[str]


@dataclass(frozen=True)
class SelectionSummary:
    """The best candidate, with its estimate and the scores to compare it with."""

    baseline: float
    best: RankedCandidate
    estimate: EstimateSummary
    holdout: HoldoutScores | None
    reference: ReferenceScore | None
    code: str
    time_baselines: Sequence[TimeBaselineScore] = field(default=(), kw_only=True)
    baseline_warning: str | None = field(default=None, kw_only=True)  # if one is not beaten
    interval_warning: str | None = field(default=None, kw_only=True)  # if it is uninformative


@dataclass(frozen=True)
class TuneSummary(SelectionSummary):
    search: str
    ranking: Sequence[RankedCandidate]  # the top candidates of each model
    failures: Sequence[FailureSummary]
    work: WorkSummary


@dataclass(frozen=True)
class MemberSummary:
    """A pipeline in an ensemble, and its individual score."""

    model: str
    params: Mapping[str, Any]
    weight: float
    score: float


@dataclass(frozen=True)
class FitSummary(TuneSummary):
    """`best` is the best single pipeline, and `estimate` is the ensemble's."""

    ensemble: Sequence[MemberSummary]
    ensemble_kind: str  # "blend", "stack" or "single"
    threshold: float | None  # the probability from which the positive class is predicted
    warnings: Sequence[str]
    costs: Mapping[str, float] | None = None  # of a "miss" and of a "false_alarm"
    threshold_scores: Mapping[str, float] | None = None  # of the cross-fitted labels
    thresholds: TableRows = ()
    interval: Mapping[str, float] | None = None  # the widths of the prediction intervals
    importance: TableRows = ()  # of the top features
    importance_metric: str = ""  # `RunSetup.metric`, or "log_loss" for a rare class
    importance_rows: int = 0  # the number of held-out rows on which it was measured
    importance_notes: Sequence[str] = ()


@dataclass(frozen=True)
class ComparedModel:
    """A model in a comparison. `p_value` and `tied` are against the best."""

    rank: int
    model: str
    score: float
    std: float
    low: float
    high: float
    p_value: float
    tied: bool
    fit_time: float


@dataclass(frozen=True)
class CompareSummary(SelectionSummary):
    ranking: Sequence[ComparedModel]  # includes the baseline
    tied: Sequence[str]
    failures: Sequence[FailureSummary]


@dataclass(frozen=True)
class FoldsStudySummary:
    """`enough` is the fold count from which the score stays within `tolerance` of `ideal`."""

    enough: int | None
    ideal: float
    ideal_name: str
    tolerance: float
    table: TableRows


@dataclass(frozen=True)
class RepeatsStudySummary:
    """`enough` is the smallest repeat count at which shuffle noise is negligible."""

    enough: int | None
    n_folds: int
    sampling_error: float
    table: TableRows


@dataclass(frozen=True)
class RankingStudySummary:
    """Agreement between the chosen and the reference cross-validation over many models."""

    pearson: float
    spearman: float
    ideal_name: str
    conclusion: str
    table: TableRows
    failures: Sequence[FailureSummary]


@dataclass(frozen=True)
class DiagnoseSummary:
    model: str
    skipped: Mapping[str, str]  # the cause, by study
    fold_counts: FoldsStudySummary | None
    repeats: RepeatsStudySummary | None
    ranking: RankingStudySummary | None


@dataclass(frozen=True)
class RunProgress:
    """A snapshot of a run. `done` and `total` count candidate-fold pairs."""

    run: str
    state: str  # "running", "finished" or "stopped"
    done: int
    total: int
    n_failed: int
    metric: str
    n_splits_done: int  # by every candidate in the ranking
    best: RankedCandidate | None
    ranking: Sequence[RankedCandidate]
    command: str | None = None
    data: str | None = None
    baseline: float | None = None
    estimate: EstimateSummary | None = None


@dataclass(frozen=True)
class CommandSummary:
    command: str
    setup: RunSetup
    result: TuneSummary | CompareSummary | DiagnoseSummary
    run: str
    seconds: float
    command_line: str
    versions: Mapping[str, str]
    report: str | None = None  # the page's path, once it is written

    def to_dict(self) -> dict[str, Any]:
        """Return a dict with the fields of `setup` and `result` at the top level."""
        fields = asdict(self)
        setup, result = fields.pop("setup"), fields.pop("result")
        return {"command": self.command, **setup, **result, **fields}


def select_top_candidates(candidates: Sequence[RankedCandidate]) -> list[RankedCandidate]:
    """Return the top candidates of each model, so that no single model fills the ranking."""
    max_per_model = max(
        1, _RANKING_SIZE // max(1, len({candidate.model for candidate in candidates}))
    )
    counts: Counter[str] = Counter()
    selected = []
    for candidate in candidates:
        counts[candidate.model] += 1
        if counts[candidate.model] <= max_per_model:
            selected.append(candidate)
    return selected


def to_json(content: Mapping[str, Any]) -> str:
    """Serialize as strict JSON: NaN becomes null; infinity and other objects become strings."""
    return json.dumps(_to_json_value(content), indent=2, allow_nan=False)


def _to_json_value(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy arrays and scalars
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if isinstance(value, str | int | float | None) else str(value)
