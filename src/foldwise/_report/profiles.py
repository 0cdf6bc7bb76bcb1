"""The results of `foldwise explore` as dataclasses."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from foldwise._report.summary import ColumnRole

#: Number of strongest columns that retain their histogram and appear in the HTML page.
MAX_HISTOGRAMS = 200


@dataclass(frozen=True)
class ColumnHistogram:
    """A column's histogram, by target bin.

    description : a text summary of the values.
    bins : bin labels, by ascending value or descending frequency.
    counts : row counts, of shape (n_bins, n_target_bins).
    missing : counts of missing values, of shape (n_target_bins,).
    """

    description: str
    bins: Sequence[str]
    counts: Sequence[Sequence[int]]
    missing: Sequence[int]


@dataclass(frozen=True)
class ColumnProfile(ColumnRole):
    """A column's statistics. `spread` and `strength` are None for unused columns.

    strength : the fraction of the target's variance that the column alone explains.
    beyond_chance : whether the association is significant after Bonferroni correction.
    """

    n_missing: int
    n_distinct: int
    spread: ColumnHistogram | None = None
    strength: float | None = None
    beyond_chance: bool = False


@dataclass(frozen=True)
class ExploreSummary:
    """Missing values are counted in `n_rows` rows; other statistics use `n_sampled`.

    bands : labels of the target bins: the most frequent classes, or value ranges.
    columns : by descending strength.
    """

    command: str
    data: str
    target: str
    task: str
    task_reason: str
    n_rows: int
    n_sampled: int
    seed: int
    target_description: str
    bands: Sequence[str]
    columns: Sequence[ColumnProfile]
    notes: Sequence[str]
    run: str
    command_line: str
    versions: Mapping[str, str]
    seconds: float = 0.0
    report: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def significant_columns(self) -> list[ColumnProfile]:
        return [column for column in self.columns if column.beyond_chance]
