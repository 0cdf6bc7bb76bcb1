"""The sentences and tables of a summary, shared by the console and HTML output."""

import math
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from foldwise._metrics.thresholds import MAX_RARE_FRACTION
from foldwise._report.summary import (
    ColumnRole,
    ComparedModel,
    CompareSummary,
    DiagnoseSummary,
    EstimateSummary,
    FailureSummary,
    FitSummary,
    FoldsStudySummary,
    RankedCandidate,
    RankingStudySummary,
    RepeatsStudySummary,
    RunSetup,
    SelectionSummary,
    TuneSummary,
)
from foldwise._utils.decision_text import describe_interval_widths, describe_threshold
from foldwise._utils.formatting import (
    format_count,
    format_number,
    format_params,
    get_score_format,
    quote_values,
    truncate_middle,
)

_MAX_COLUMNS_PER_ROLE = 8  # Larger groups are collapsed into one row.
_MAX_FAILURES = 5
_COSTS_TEMPLATE = ", as a false negative costs {miss:g} and a false positive {false_alarm:g}"
_RANKING_HEADINGS = {"rank": ">", "model": "<", "mean": ">", "std": ">"}
_QUOTE_ADVICE = "Quote this score: it is corrected for selection bias."
_TIME_LABELS = {"last_value": "Last", "recent_mean": "Recent"}
_SHOWN_COUNTS = (1, 2, 3, 5, 10, 15, 20, 30)  # of folds or repeats


class ReportField(NamedTuple):
    """A labeled line. `text` is displayed after `score`, if there is one."""

    label: str
    text: str
    score: str = ""


class ReportTable(NamedTuple):
    """A table. `headings` maps each column to its alignment, "<" or ">"."""

    headings: Mapping[str, str]
    rows: Sequence[Sequence[object]]


class StudySection(NamedTuple):
    """The report section for one study of `diagnose`."""

    question: str
    table: ReportTable
    conclusion: str
    failures: Sequence[FailureSummary] = ()


def describe_setup(setup: RunSetup) -> list[ReportField]:
    n_used, rows = sum(column.used for column in setup.columns), format_count(setup.n_rows, "row")
    if setup.n_rows + setup.n_held_out < setup.n_rows_read:
        rows += f" of {setup.n_rows_read:,}"
    if setup.n_held_out:
        rows += f" ({setup.n_held_out:,} more are held out)"
    pooled = "; pooled over the folds, as it is undefined on some fold" * setup.pooled
    return [
        ReportField("Data", f"{setup.data}: {rows}, {format_count(n_used, 'feature')}"),
        ReportField("Task", f"{setup.task}: {setup.task_reason}"),
        ReportField("Metric", describe_metric(setup) + pooled),
        ReportField("Folds", f"{setup.folds}: {setup.folds_reason}"),
    ]


def describe_metric(setup: RunSetup) -> str:
    suffix = "" if setup.positive is None else f", with {setup.positive!r} as the positive class"
    suffix += f", weighted by {setup.weights!r}" * (setup.weights is not None)
    return f"{setup.metric}, {'higher' if setup.higher_is_better else 'lower'} is better{suffix}"


def tabulate_roles(
    columns: Sequence[ColumnRole], max_per_role: int = _MAX_COLUMNS_PER_ROLE
) -> ReportTable:
    rows = []
    for role in dict.fromkeys(column.role for column in columns):
        group = [column for column in columns if column.role == role]
        if len(group) > max_per_role:
            names = f"{group[0].name}, {group[1].name} ... {group[-1].name}"
            rows.append((f"{len(group):,} columns", format_role(group[0]), names))
        else:
            rows += [(column.name, format_role(column), column.reason) for column in group]
    return ReportTable({"column": "<", "role": "<", "reason": "<"}, rows)


def format_role(column: ColumnRole) -> str:
    is_ignored = column.role != "dropped" and not column.used
    return f"{column.role}, excluded" if is_ignored else column.role


def tabulate_leaderboard(result: TuneSummary | CompareSummary) -> ReportTable:
    spec = get_score_format(result.best.score)
    if isinstance(result, TuneSummary):
        return tabulate_candidates(result.ranking, spec)
    return _tabulate_comparison(result, spec)


def tabulate_candidates(ranking: Sequence[RankedCandidate], spec: str) -> ReportTable:
    params_heading = "parameters" if any(candidate.params for candidate in ranking) else ""
    rows = [(c.rank, c.model, *_format_scores(c, spec), format_params(c.params)) for c in ranking]
    return ReportTable(_RANKING_HEADINGS | {params_heading: "<"}, rows)


def _format_scores(entry: RankedCandidate | ComparedModel, spec: str) -> tuple[str, str]:
    return format_number(entry.score, spec), format_number(entry.std, spec)


def _tabulate_comparison(result: CompareSummary, spec: str) -> ReportTable:
    rows = []
    for entry in result.ranking:
        outcome = "" if math.isnan(entry.p_value) else "tied" if entry.tied else "worse"
        if outcome == "worse" and entry.rank < result.best.rank:
            outcome = "better"
        is_best = entry.model == result.best.model
        p_value = "<0.001" if entry.p_value < 0.001 else format_number(entry.p_value, ".3f")
        test_result = ("", "best") if is_best else (p_value, outcome)
        rows.append((entry.rank, entry.model, *_format_scores(entry, spec), *test_result))
    return ReportTable(_RANKING_HEADINGS | {"p": ">", "": "<"}, rows)


def tabulate_members(result: FitSummary) -> ReportTable:
    spec = get_score_format(result.best.score)
    rows = [
        (f"{m.weight:.2f}", m.model, format_number(m.score, spec), format_params(m.params))
        for m in result.ensemble
    ]
    return ReportTable({"weight": ">", "member": "<", "score": ">", "parameters": "<"}, rows)


def describe_best_model(result: SelectionSummary) -> str:
    """Describe the model or ensemble that the estimate applies to."""
    if not isinstance(result, FitSummary) or not result.ensemble:
        return result.best.model
    if result.ensemble_kind == "single":
        return result.ensemble[0].model
    return f"a {result.ensemble_kind} of {format_count(len(result.ensemble), 'model')}"


def format_headline(result: TuneSummary | CompareSummary, setup: RunSetup) -> str:
    target = f"“{truncate_middle(setup.target)}”"
    if isinstance(result, FitSummary):
        return f"{target} is predicted by {describe_best_model(result)}"
    if isinstance(result, TuneSummary):
        n_untried = result.work.n_incomplete if result.work.out_of_time else 0
        count_text = format_count(result.work.n_candidates - n_untried, "candidate")
    else:
        count_text = format_count(
            sum(entry.model != "baseline" for entry in result.ranking), "model"
        )
    return f"{describe_best_model(result)} is the best of {count_text} at predicting {target}"


def format_conclusion(result: SelectionSummary, setup: RunSetup) -> str:
    spec = get_score_format(result.best.score)
    estimate = describe_estimate(result.estimate, spec)
    baseline = describe_baseline(result.baseline, spec)
    metric = setup.metric.replace("roc_auc", "ROC AUC").replace("_", " ")
    if not estimate.score:
        return f"Its {metric} on new rows is {estimate.text}."
    has_interval = not math.isnan(result.estimate.low)
    verdict = "That is better than the baseline." * has_interval
    if result.time_baselines:
        scores = [entry.score for entry in result.time_baselines]
        naive_score = max(scores) if setup.higher_is_better else min(scores)
        text = f"{baseline.text} and {format_number(naive_score, spec)} for a naive forecast"
        baseline, verdict = baseline._replace(text=text), "That is better than both."
        if result.estimate.low <= naive_score <= result.estimate.high:
            verdict = "That is better than both, but the naive forecast is within the interval."
    assessment = get_score_warning(result, setup) or verdict
    return (
        f"Expect {metric} {estimate.score} {estimate.text}, against {baseline.score} "
        f"{baseline.text}. {assessment}"
    )


def describe_failures(
    failures: Sequence[FailureSummary], max_failures: int = _MAX_FAILURES
) -> list[ReportField]:
    fields = [
        ReportField(
            "Failed",
            f"{format_count(group.count, 'candidate')} ({', '.join(group.models)}): {group.cause}",
        )
        for group in failures[:max_failures]
    ]
    if n_omitted := sum(group.count for group in failures[max_failures:]):
        fields.append(ReportField("Failed", f"{n_omitted:,} more, for other causes"))
    return fields


def describe_selection(result: SelectionSummary, setup: RunSetup) -> list[ReportField]:
    spec = get_score_format(result.best.score)
    best, source = f"{result.best.model} {format_params(result.best.params)}".strip(), ""
    if isinstance(result, FitSummary):  # Its parameters are many, and in the leaderboard.
        best = f"from a single model: {result.best.model}"
        source = f"from {describe_best_model(result)} " * (result.ensemble_kind != "single")
    fields = [
        describe_baseline(result.baseline, spec),
        *(
            ReportField(_TIME_LABELS[b.name], f"for {b.description}", format_number(b.score, spec))
            for b in result.time_baselines
        ),
        ReportField("Best", best, format_number(result.best.score, spec)),
        describe_estimate(result.estimate, spec, source),
        ReportField("", get_score_warning(result, setup) or _QUOTE_ADVICE),
    ]
    if result.interval_warning:
        fields.append(ReportField("Warning", result.interval_warning))
    if isinstance(result, CompareSummary) and (tied := result.tied):
        others = ", ".join(tied) if len(tied) <= 5 else format_count(len(tied), "other")
        fields.append(ReportField("Tied", f"Not significantly different from {others}."))
    if isinstance(result, FitSummary) and result.threshold is not None:
        label = "the positive class" if setup.positive is None else repr(setup.positive)
        costs = _COSTS_TEMPLATE.format(**result.costs) if result.costs else ""
        text = describe_threshold(
            label, result.threshold, result.threshold_scores, "--positive", costs
        )
        fields.append(ReportField("Threshold", text))
    if isinstance(result, FitSummary) and result.interval:
        fields.append(ReportField("Interval", describe_interval_widths(result.interval)))
    if (holdout := result.holdout) and holdout.error:
        fields.append(ReportField("Hold-out", holdout.error))
    elif holdout:
        rows = format_count(setup.n_held_out, "held-out row")
        text = f"on {rows}, where the baseline scores {format_number(holdout.baseline, spec)}"
        for entry in holdout.time_baselines:
            text += f", the {entry.name.replace('_', ' ')} {format_number(entry.score, spec)}"
        fields.append(ReportField("Hold-out", text, format_number(holdout.score, spec)))
    if reference := result.reference:
        progress = f"the best model reaches {reference.share:.0%} of its gain over the baseline"
        text = f"is the reference score of {reference.dataset}; {progress}"
        fields.append(ReportField("Good", text, format_number(reference.good, spec)))
    return fields


def describe_baseline(score: float | None, spec: str) -> ReportField:
    return ReportField(
        "Baseline", "for a model that ignores the features", format_number(score, spec)
    )


def describe_estimate(estimate: EstimateSummary, spec: str, source: str = "") -> ReportField:
    if estimate.score is None or math.isnan(estimate.score):
        return ReportField("Expect", "unknown: there are too few folds or rows")
    low, high = format_number(estimate.low, spec), format_number(estimate.high, spec)
    interval = f"95% interval {low} to {high}"
    suffix = ", nested" * estimate.method.startswith("nested")
    return ReportField(
        "Expect", f"{source}on new rows ({interval}{suffix})", format_number(estimate.score, spec)
    )


def get_score_warning(result: SelectionSummary, setup: RunSetup) -> str | None:
    """Return a warning if a column may leak the target or the baseline is not beaten."""
    if setup.leaking_columns:
        columns = quote_values(setup.leaking_columns)
        return f"Do not rely on this score: the target appears to leak through {columns}."
    if result.baseline_warning:
        return result.baseline_warning
    low, high, baseline = result.estimate.low, result.estimate.high, result.baseline
    if low <= baseline <= high:
        advice = _suggest_metric(result, setup)
        return f"That is not significantly different from the baseline.{advice}"
    is_worse = high < baseline if setup.higher_is_better else low > baseline
    return "That is worse than the baseline." if is_worse else None


def _suggest_metric(result: SelectionSummary, setup: RunSetup) -> str:
    if setup.metric != "accuracy" or result.baseline < 1 - MAX_RARE_FRACTION:
        return ""
    metric = "balanced_accuracy" if setup.positive is None else "average_precision"
    return f" Accuracy barely depends on a rare class, so try --metric {metric}."


def get_other_warnings(result: FitSummary, setup: RunSetup) -> list[str]:
    """Return the warnings of a fit, except the one that is shown with its score."""
    return [text for text in result.warnings if text != get_score_warning(result, setup)]


def describe_work(result: TuneSummary) -> str:
    work = result.work
    text = f"{format_count(work.n_candidates, 'candidate')}, {format_count(work.n_fits, 'fit')}"
    if work.n_fits < work.n_requested and not work.out_of_time:
        text += f" instead of {work.n_requested:,}"
    if work.n_resumed:
        text += f"; {format_count(work.n_resumed, 'score')} resumed from the checkpoint"
    if warning := get_timeout_warning(result):
        return f"{text}. {warning}"
    if not work.n_incomplete:
        return text
    if isinstance(result, FitSummary):
        return f"{text}; {work.n_incomplete:,} stopped early by racing or the time limit"
    return f"{text}; racing dropped {work.n_incomplete:,}"


def get_timeout_warning(result: TuneSummary) -> str | None:
    """Return a warning if the search timed out, except for `fit`, where that is normal."""
    if isinstance(result, FitSummary) or not result.work.out_of_time:
        return None
    n_incomplete = result.work.n_incomplete
    unfinished = f" with {n_incomplete:,} unfinished" * bool(n_incomplete)
    return f"--time expired{unfinished}; repeat the command to resume."


def format_predict_command(run: str, setup: RunSetup) -> str:
    flags = ["--proba"] * (setup.task == "classification")
    return shlex.join(["foldwise", "predict", run, "DATA", *flags, "--out", "predictions.csv"])


def describe_studies(result: DiagnoseSummary) -> list[StudySection]:
    sections = (
        result.fold_counts and _describe_folds_study(result.fold_counts, result.model),
        result.repeats and _describe_repeats_study(result.repeats, result.model),
        result.ranking and _describe_ranking_study(result.ranking),
    )
    return [section for section in sections if section]


def describe_skipped(result: DiagnoseSummary) -> list[ReportField]:
    return [ReportField("Skipped", f"{study}: {cause}") for study, cause in result.skipped.items()]


def _describe_folds_study(study: FoldsStudySummary, model: str) -> StudySection:
    spec = get_score_format(study.ideal)
    headings = {"k": "folds"} | {name: name for name in ("mean", "min", "max", "difference")}
    tolerance, reference = format_number(study.tolerance, spec), format_number(study.ideal, spec)
    tolerance_text = f"within {tolerance} of the {reference}"
    return StudySection(
        f"How many folds? (with {model})",
        _tabulate_counts(study.table, headings, study.enough, spec),
        f"From {study.enough} folds on, the mean stays {tolerance_text} by {study.ideal_name}."
        if study.enough
        else f"The mean does not stay {tolerance_text} by {study.ideal_name}; repeat the folds.",
    )


def _describe_repeats_study(study: RepeatsStudySummary, model: str) -> StudySection:
    spec = get_score_format(study.table[-1]["mean"])
    headings = {name: name.replace("_", " ") for name in study.table[0]}
    noise = format_number(study.table[(study.enough or 0) - 1]["shuffle_noise"], spec)
    advice = (
        f"--cv {study.n_folds}x{study.enough} is sufficient"
        if study.enough
        else f"Even {len(study.table)} repeats leave shuffle noise"
    )
    return StudySection(
        f"How many repeats of {study.n_folds} folds? (with {model})",
        _tabulate_counts(study.table, headings, study.enough, spec),
        f"{advice}: the mean varies by about {noise} between shuffles, and its sampling error "
        f"is about {format_number(study.sampling_error, spec)}.",
    )


def _tabulate_counts(
    table: Sequence[Mapping[str, Any]],
    headings: Mapping[str, str],
    recommended_count: int | None,
    spec: str,
) -> ReportTable:
    count, *scores = headings
    rows = [
        (row[count], *(format_number(row[name], spec) for name in scores))
        for row in table
        if row[count] in (*_SHOWN_COUNTS, recommended_count, table[-1][count])
    ]
    return ReportTable(dict.fromkeys(headings.values(), ">"), rows)


def _describe_ranking_study(study: RankingStudySummary) -> StudySection:
    spec = get_score_format(study.table[0]["ideal"] if study.table else None)
    table = ReportTable(
        {"model": "<", "these folds": ">", study.ideal_name: ">"},
        [
            (m["model"], format_number(m["score"], spec), format_number(m["ideal"], spec))
            for m in study.table
        ],
    )
    return StudySection(
        "Do these folds rank models correctly?", table, study.conclusion, study.failures
    )
