"""Decides whether a table needs time-ordered or grouped splits, where the user specified none."""

import math
from dataclasses import dataclass, replace
from string.templatelib import Template

import numpy as np
import pandas as pd

from foldwise._utils.messages import Message, Wording
from foldwise.evaluation._split_probe import SplitProbe
from foldwise.tables import Problem
from foldwise.tables._checks import describe_leaks
from foldwise.tables._duplicates import find_duplicates
from foldwise.tables._entities import Grouping, find_entities
from foldwise.tables._time_order import ORDER_SEPARATOR, TimeOrder, find_time_orders

_MAX_PROBES = 3  # for time orders, and again for entity columns
_MIN_SERIES_LENGTH = 8
_FIRST_PERIOD_DIVISOR = 6  # The first training period has at least this part of the timestamps.
_MIN_FIRST_PERIOD_ROWS = 4
_DUPLICATE_SIZE_TOLERANCE = 1.05
_ORDER_HINT = Wording(
    "to score a forecast, omit cv and groups, or sort the rows and pass a TimeSeriesSplit as cv",
    "to score a forecast, pass --order",
)
_GROUP_HINT = Wording("pass these groups, or omit groups and cv", "pass --group, or omit --cv")
_SHUFFLED_CV = Wording("cv=8", "--cv 10x3")


@dataclass(frozen=True)
class _SplitStructure:
    """The structure that splits must respect. `reason` is a clause that gives the evidence."""

    reason: str
    order: TimeOrder | None = None
    grouping: Grouping | None = None
    loss_ratio: float = math.inf  # of the stricter split to the shuffled one, if it was measured


def infer_splits(
    problem: Problem, *, is_overridden: bool = False, is_random_split: bool = False
) -> Problem:
    """Return `problem` with the time order and the groups that its table shows, and the reason.

    With `is_overridden`, the user chose the folds or the groups. They stay as they are, and a note
    states what they ignore. With `is_random_split`, the user has held out random rows, which come
    next and are not later, so a time order alone gets only a note.
    """
    if problem.order is not None or problem.source_frame is None:
        return replace(problem, source_frame=None)
    frame = problem.source_frame
    if len(frame) != len(problem.rows):
        frame = frame.loc[problem.rows]
    selection = _select_structure(problem, frame.reset_index(drop=True))
    problem = replace(problem, source_frame=None)
    order, grouping = selection.order, selection.grouping
    if order is None and grouping is None:
        return problem if is_overridden else replace(problem, split_reason=selection.reason)
    evidence = selection.reason[0].upper() + selection.reason[1:]
    if is_overridden:
        hint = _ORDER_HINT if order else _GROUP_HINT
        return _add_note(problem, t"{evidence}, which these folds ignore; {hint}.")
    if is_random_split and grouping is None:
        message = (
            f"{evidence}. The index of X shows a random split, so the estimate is for rows of the "
            "same period; to score a forecast, sort the rows by time."
        )
        return replace(problem, notes=(*problem.notes, message))
    if order is not None and not _has_trainable_start(problem, order):
        note = (
            t"{evidence}, but the earliest rows are too few or of one class, so the folds are "
            t"shuffled and overestimate the score on later rows; {_ORDER_HINT}."
        )
        return _add_note(replace(problem, split_reason="the earliest rows cannot be fitted"), note)
    effects = []
    if grouping is not None:
        problem = _apply_grouping(problem, grouping)
        effects.append("each such group of rows stays in one fold")
    if order is not None:
        ordered_by = ORDER_SEPARATOR.join(order.columns)
        is_recurring = grouping is not None and not _can_combine(order, grouping)
        problem = replace(
            problem, order=order.ranks, ordered_by=ordered_by, has_recurring_groups=is_recurring
        )
        problem = problem.take(np.argsort(order.ranks, kind="stable"))
        effects.append("every test is on later rows")
    note = t"{evidence}, so {' and '.join(effects)}; to shuffle the rows, pass {_SHUFFLED_CV}."
    # A data set's published score is for shuffled folds, so it is no longer comparable.
    return _add_note(replace(problem, split_reason=selection.reason, dataset=None), note)


def _select_structure(problem: Problem, frame: pd.DataFrame) -> _SplitStructure:
    names = [column.name for column in problem.schema.features]
    features = pd.DataFrame(problem.X, columns=names, copy=False)
    probe = SplitProbe(features, problem.y, problem.task == "classification")
    orders = find_time_orders(frame, problem.roles)[:_MAX_PROBES]
    by_time = _select_order(problem, orders, probe)
    if problem.groups is not None:
        return by_time or _SplitStructure("")
    groupings = find_entities(frame, problem.roles, problem.y)[:_MAX_PROBES]
    if by_time:
        # Later rows of a known entity are a fair test, unless earlier rows reveal their target,
        # or the table does not show that new rows will continue its series.
        max_size = _MIN_SERIES_LENGTH if math.isfinite(by_time.loss_ratio) else 0.0
        groupings = [
            grouping
            for grouping in groupings
            if grouping.has_constant_target or grouping.mean_size < max_size
        ]
    elif duplicates := find_duplicates(features, problem.y):
        # Every numeric feature repeats in duplicate rows, which does not make it a key.
        numeric_columns = {column.name for column in problem.schema.get_features("number")}
        numeric_columns -= {grouping.column for grouping in groupings if grouping.is_named_key}
        max_size = _DUPLICATE_SIZE_TOLERANCE * duplicates.mean_size
        groupings = [
            grouping
            for grouping in groupings
            if grouping.column not in numeric_columns or grouping.mean_size > max_size
        ]
        groupings.append(duplicates)
    by_group = _select_grouping(problem, groupings, probe)
    if by_group is None or by_group.grouping is None:
        if orders or groupings:
            reason = "a fast model scores about the same on stricter folds"
            return by_time or _SplitStructure(reason)
        return _SplitStructure("no time order, repeated entities or leaking duplicates were found")
    grouping = by_group.grouping
    if by_time and by_time.order and _can_combine(by_time.order, grouping):
        return _SplitStructure(f"{by_time.reason}; {by_group.reason}", by_time.order, grouping)
    if by_time and not grouping.has_constant_target:
        return max(by_time, by_group, key=lambda selection: selection.loss_ratio)
    # A model that recognizes the entity hides any drift, so time is probed again on unseen groups.
    for order in orders if grouping.has_constant_target else ():
        ratio = probe.compare_time_in_groups(order.ranks, grouping)
        if ratio and _has_trainable_start(problem, order):
            reason = f"{by_group.reason}; {order.evidence}, and that loss rises on later rows"
            return _SplitStructure(reason, order, grouping)
    is_series = grouping.mean_size >= _MIN_SERIES_LENGTH and not grouping.has_constant_target
    if is_series and grouping.column:
        for order in orders:
            if _spans_time(order, grouping):
                return _SplitStructure(f"{order.evidence}, and {grouping.evidence}", order)
    return by_group


def _select_order(
    problem: Problem, orders: list[TimeOrder], probe: SplitProbe
) -> _SplitStructure | None:
    for order in orders:
        early_classes = pd.unique(_get_first_period(problem, order))
        if order.is_conclusive and (
            problem.task == "regression" or len(early_classes) == len(pd.unique(problem.y))
        ):
            return _SplitStructure(order.evidence, order)
        if ratio := probe.compare_time(order.ranks):
            reason = f"{order.evidence}, and {_describe_ratio(ratio, 'later rows')}"
            return _SplitStructure(reason, order, loss_ratio=ratio)
    return None


def _select_grouping(
    problem: Problem, groupings: list[Grouping], probe: SplitProbe
) -> _SplitStructure | None:
    """Return the grouping under which the loss increases most, if any is clearly worse."""
    categories = {column.name for column in problem.schema.get_features("category")}
    ratios = [
        probe.compare_groups(grouping, grouping.column in categories) or 0.0
        for grouping in groupings
    ]
    if not any(ratios):
        return None
    # Ratios are noisy, so an earlier candidate, such as a named key, wins a near tie.
    index = next(index for index, ratio in enumerate(ratios) if ratio > max(ratios) ** 0.7)
    reason = f"{groupings[index].evidence}, and {_describe_ratio(ratios[index], 'unseen groups')}"
    return _SplitStructure(reason, grouping=groupings[index], loss_ratio=ratios[index])


def _describe_ratio(ratio: float, test_rows: str) -> str:
    factor = f"{ratio:.1f}" if ratio < 100 else "over 100"
    return f"a fast model's loss on {test_rows} is {factor} times that on shuffled folds"


def _get_first_period(problem: Problem, order: TimeOrder) -> np.ndarray:
    """Return the targets of the rows that every time-ordered split trains on."""
    timestamp_count = int(order.ranks.max()) + 1
    return np.asarray(problem.y[order.ranks < max(1, timestamp_count // _FIRST_PERIOD_DIVISOR)])


def _has_trainable_start(problem: Problem, order: TimeOrder) -> bool:
    y = _get_first_period(problem, order)
    has_two_classes = problem.task == "regression" or len(pd.unique(y)) > 1
    return len(y) >= _MIN_FIRST_PERIOD_ROWS and has_two_classes


def _get_time_spans(order: TimeOrder, grouping: Grouping) -> np.ndarray:
    """Return, for each row, the fraction of all timestamps that its group's rows span."""
    ranks = pd.Series(order.ranks).groupby(grouping.groups)
    return np.asarray((ranks.transform("max") - ranks.transform("min")) / order.ranks.max())


def _spans_time(order: TimeOrder, grouping: Grouping) -> bool:
    """Whether entities recur throughout the time range, so that new rows will share them."""
    return bool(np.median(_get_time_spans(order, grouping)) > 0.5)


def _can_combine(order: TimeOrder, grouping: Grouping) -> bool:
    """Whether training rows remain once the groups of each test period are removed."""
    return bool(np.median(_get_time_spans(order, grouping)) < 0.5 / _FIRST_PERIOD_DIVISOR)


def _apply_grouping(problem: Problem, grouping: Grouping) -> Problem:
    """Set the groups. Their key no longer leaks the target, as test rows have unseen values."""
    leaks = tuple(name for name in problem.leaking_columns if name != grouping.column)
    outdated_notes = describe_leaks(problem.leaking_columns)
    notes = [note for note in problem.notes if note not in outdated_notes]
    problem = replace(problem, leaking_columns=leaks, notes=(*notes, *describe_leaks(leaks)))
    return replace(problem, groups=grouping.groups, has_inferred_groups=True)


def _add_note(problem: Problem, note: Template) -> Problem:
    return replace(problem, notes=(*problem.notes, Message(note)))
