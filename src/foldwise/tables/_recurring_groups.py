"""Interpret groups in time order: as series to forecast, or as entities to keep out of training."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foldwise._utils.formatting import quote_value
from foldwise._utils.messages import Message, Wording
from foldwise.tables._entities import has_constant_target

_MIN_SERIES_LENGTH = 8
_PERIOD_COUNT = 6
_MIN_SERIES_OVERLAP, _MAX_PURGED_FRACTION = 0.5, 0.75
_MAX_MISMATCH_RATIO = 0.05  # of a constant target within groups, relative to between random rows


@dataclass(frozen=True)
class GroupRecurrence:
    """How groups recur over time.

    are_series : whether they are long series that continue, and whose target varies.
    span_periods : whether a test of all groups of a period would leave too few training rows.
    """

    are_series: bool
    span_periods: bool


def measure_recurrence(groups: np.ndarray, order: np.ndarray, y: np.ndarray) -> GroupRecurrence:
    """`groups` are integer codes, and the rows are sorted by `order`."""
    timestamps = pd.factorize(order)[0]
    periods = pd.factorize(timestamps * _PERIOD_COUNT // (timestamps[-1] + 1))[0]
    # The fraction of the rows before each period whose group occurs in that period.
    overlaps = [
        float(np.isin(groups[periods < period], groups[periods == period]).mean())
        for period in range(1, periods[-1] + 1)
    ] or [0.0]
    lengths = pd.Series(timestamps).groupby(groups).transform("nunique")
    # Consecutive rows would also agree on a state that changes slowly.
    shuffled = np.random.default_rng(0).permutation(len(y))
    are_series = (
        np.mean(overlaps) > _MIN_SERIES_OVERLAP
        and lengths.median() >= _MIN_SERIES_LENGTH
        and not has_constant_target(groups[shuffled], y[shuffled], _MAX_MISMATCH_RATIO)
    )
    return GroupRecurrence(bool(are_series), bool(max(overlaps) > _MAX_PURGED_FRACTION))


def interpret_groups(
    name: str,
    groups: np.ndarray,
    order: np.ndarray,
    y: np.ndarray,
    allow_series: bool,
    notes: list[str],
) -> dict[str, Any]:
    """Return the fields of `Problem` for groups in time order, and note the interpretation."""
    recurrence, label = measure_recurrence(groups, order, y), quote_value(name)
    if allow_series and recurrence.are_series:
        note = (
            t"The values of {label} recur over time, so they are series: the score is for later "
            t"rows of known series. To score unseen values of {label} instead, pass "
            t"{Wording('allow_series=False', '--new-groups')}."
        )
        notes.append(Message(note))
        reason = f"each {label} is a series"
        return {"series": groups, "series_name": name, "split_reason": reason}
    cause = ", which are not long series with a varying target" * allow_series
    flags = Wording("group", "--group" if allow_series else "--group and --new-groups")
    note = (
        t"The score is for later rows with unseen values of {label}{cause}. To score later rows "
        t"of known ones instead, omit {flags}."
    )
    notes.append(Message(note))
    return {"groups": groups, "has_recurring_groups": recurrence.span_periods}
