"""The results of an AutoML run. Scores follow scikit-learn's sign convention."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise._engine.plan import Plan
from foldwise.auto._intervals import IntervalModel
from foldwise.evaluation._estimate import Estimate
from foldwise.evaluation._formatting import describe_estimate, describe_params
from foldwise.evaluation._time_baselines import TimeBaseline, format_baseline_warning

#: The summary text of each trial status.
STATUS_LABELS = {
    "ok": "succeeded",
    "dropped": "lost their race",
    "incomplete": "ran out of time",
    "limit": "hit fit_timeout or memory_limit",
    "failed": "crashed",
}


BASELINE = "baseline"


@dataclass(frozen=True)
class AutoMLResults:
    """The first row of `leaderboard` is the best single pipeline."""

    metric: str
    leaderboard: pd.DataFrame
    baseline: float
    estimate: Estimate
    predictions: pd.DataFrame
    is_stacked: bool
    plan: Plan
    elapsed_seconds: float
    warnings: Sequence[str]
    time_baselines: Sequence[TimeBaseline] = field(default=(), kw_only=True)
    positive_index: int | None = None  # of two classes
    intervals: IntervalModel | None = None

    @property
    def members(self) -> pd.DataFrame:
        members = self.leaderboard[self.leaderboard["weight"] > 0]
        return members.sort_values("weight", ascending=False, kind="stable")

    @property
    def prediction_warnings(self) -> Sequence[str]:
        """The warnings to repeat with each prediction: those of a model that ignores features."""
        return self.warnings if self.warnings and set(self.members["model"]) == {BASELINE} else ()

    @property
    def pareto_front(self) -> pd.DataFrame:
        """The pipelines that are not dominated in score and size."""
        scored = self.leaderboard[self.leaderboard["score"].notna()]
        ranks = compute_pareto_ranks((-scored["score"]).tolist(), scored["size"].tolist())
        return scored[ranks == 0]

    def add_time_baselines(self, baselines: Sequence[TimeBaseline]) -> AutoMLResults:
        """Return a copy with `baselines`, and a warning unless the estimate beats them."""
        warning = format_baseline_warning(baselines, self.estimate.score)
        warnings = [*self.warnings, warning] if warning else self.warnings
        return replace(self, time_baselines=baselines, warnings=warnings)

    def reindex_rows(self, rows: np.ndarray) -> AutoMLResults:
        """Map the predictions' row numbers to those of the user's table."""
        renumbered = self.predictions.assign(row=rows[self.predictions["row"]])
        ordered = renumbered.sort_values(["row", "split"], ignore_index=True)
        return replace(self, predictions=ordered)

    def get_summary_items(self) -> list[tuple[str, str]]:
        best, leaderboard = self.leaderboard.iloc[0], self.leaderboard
        counts = Counter(leaderboard.loc[leaderboard["model"] != BASELINE, "status"])
        statuses = ", ".join(f"{counts[key]:,} {label}" for key, label in STATUS_LABELS.items())
        weights = self.members.groupby("model", sort=False)["weight"].sum()
        composition = ", ".join(f"{name} {weight:.0%}" for name, weight in weights.items())
        kind = "stack" if self.is_stacked else "blend"
        ensemble = f"a {kind} of {len(self.members)}: {composition}"
        pipeline = f"{describe_candidate(best)}, with {self.metric} {best['score']:.4g}"
        return [
            ("Estimate", describe_estimate(self.metric, self.estimate, self.baseline)),
            *(
                (name.replace("_", " ").capitalize(), f"{score:.4g} for {description}")
                for name, score, description in self.time_baselines
            ),
            ("Ensemble", f"{weights.index[0]} alone" if len(self.members) == 1 else ensemble),
            ("Best pipeline", pipeline),
            ("Runs", f"{counts.total():,} in {self.elapsed_seconds:.1f} s: {statuses}"),
        ]


def compute_pareto_ranks(losses: Sequence[float], sizes: Sequence[int]) -> np.ndarray:
    """Return each point's Pareto rank in loss and size, where 0 is non-dominated."""
    ranks, min_sizes = np.zeros(len(losses), dtype=int), list[int]()
    for i in np.lexsort((sizes, losses)):
        eligible = (rank for rank, size in enumerate(min_sizes) if sizes[i] < size)
        ranks[i] = next(eligible, len(min_sizes))
        min_sizes[ranks[i] : ranks[i] + 1] = [sizes[i]]
    return ranks


def describe_candidate(row: Any) -> str:
    suffix = f" after {row['preparation']}" if row["preparation"] else ""
    return f"{row['model']} ({describe_params(row['params'])}){suffix}"
