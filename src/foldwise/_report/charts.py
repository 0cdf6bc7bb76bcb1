"""Selects and captions the charts of a report, in order of importance."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

from foldwise._report.figures import ChartSpec, defer_plot
from foldwise._report.file_names import (
    LEADERBOARD_FILE,
    PREDICTIONS_FILE,
    RESULTS_FILE,
    ROC_SCORES,
    OutputFiles,
)
from foldwise._report.summary import (
    CommandSummary,
    CompareSummary,
    DiagnoseSummary,
    FitSummary,
    RunSetup,
    TuneSummary,
)
from foldwise.plot._labels import truncate_labels

_MAX_NARROW_CLASSES, _MAX_ERROR_PAIRS, _MAX_BOXES = 12, 8, 12
_CLASS_LABEL_EMS = 14  # so that a pair of classes fits on two lines


def make_report_charts(summary: CommandSummary, outputs: OutputFiles) -> list[ChartSpec]:
    result, setup = summary.result, summary.setup
    if isinstance(result, DiagnoseSummary):
        return list(_make_diagnosis_charts(result, setup.metric))
    tables = {name: output for name, output in outputs.items() if isinstance(output, pd.DataFrame)}
    results = tables[LEADERBOARD_FILE if isinstance(result, FitSummary) else RESULTS_FILE]
    results = results[results["model"] != "baseline"]  # It would compress the score axis.
    if isinstance(result, CompareSummary):
        return [_make_interval_chart(result, setup.metric), *_make_fold_charts(results, setup)]
    main, *curves = _make_prediction_charts(tables[PREDICTIONS_FILE], setup)
    if ROC_SCORES in tables:
        curves.append(next(_make_curve_charts(tables[ROC_SCORES], setup, True, False)))
    search = _make_search_charts(result, results, setup)
    if isinstance(result, FitSummary) and result.thresholds:
        curves.insert(0, _make_threshold_chart(tables[PREDICTIONS_FILE], result, setup))
    first = [*_make_importance_charts(result), main]
    return [*first, *_make_fold_charts(results, setup), *curves[:2], *search, *curves[2:]]


def _make_importance_charts(result: TuneSummary) -> Iterator[ChartSpec]:
    if isinstance(result, FitSummary) and result.importance:
        yield ChartSpec(
            "Feature importance",
            "A longer bar is a column that the model depends on more.",
            "Bars of each column's permutation importance, with its 95% interval",
            defer_plot(
                "importances", pd.DataFrame(result.importance), metric=result.importance_metric
            ),
            section="importance",
        )


def _make_prediction_charts(predictions: pd.DataFrame, setup: RunSetup) -> Iterator[ChartSpec]:
    if setup.task == "regression":
        yield ChartSpec(
            "Predicted against actual",
            "Each point is an out-of-fold prediction; the diagonal is zero error.",
            f"Scatter plot of actual against predicted {setup.target}",
            defer_plot("predicted_vs_actual", predictions),
        )
        return
    n_classes = predictions["actual"].nunique()
    repeated = ", over all repeats" * bool(predictions["row"].duplicated().any())
    yield ChartSpec(
        "Confusion matrix",
        f"The diagonal counts the correct predictions{repeated}.",
        f"Counts of rows by actual and predicted {setup.target}",
        defer_plot("confusion_matrix", predictions),
        is_wide=n_classes > _MAX_NARROW_CLASSES,
    )
    if n_classes > _MAX_NARROW_CLASSES:  # A large matrix is hard to read on a small screen.
        yield from _make_error_charts(predictions)
    kinds = {name.partition("_")[0] for name in predictions}
    if n_classes > 1 and kinds & {"probability", "decision"}:
        yield from _make_curve_charts(predictions, setup, n_classes == 2, "probability" in kinds)


def _make_error_charts(predictions: pd.DataFrame) -> Iterator[ChartSpec]:
    errors = predictions[predictions["actual"] != predictions["predicted"]]
    actual, predicted = (errors[column].astype(str) for column in ("actual", "predicted"))
    classes = pd.concat([actual, predicted]).unique()
    names = dict(zip(classes, truncate_labels(classes, _CLASS_LABEL_EMS), strict=True))
    pairs = pd.Series([f"{names[a]} → {names[b]}" for a, b in zip(actual, predicted, strict=True)])
    top_pairs = pairs[pairs.isin(pairs.value_counts().index[:_MAX_ERROR_PAIRS])]
    if len(top_pairs):
        name = "actual → predicted"
        yield ChartSpec(
            "Most frequent errors",
            "Rows of the first class that were predicted as the second.",
            "Bars of the pairs of classes that are confused most often",
            defer_plot("counts", top_pairs.to_frame(name), column=name),
        )


def _make_curve_charts(
    predictions: pd.DataFrame, setup: RunSetup, is_binary: bool, has_probabilities: bool
) -> Iterator[ChartSpec]:
    defer_curve = partial(defer_plot, data=predictions, positive=setup.positive)
    yield ChartSpec(
        "ROC curve",
        "A curve nearer the top left corner separates the classes better.",
        "True against false positive rate, for every threshold",
        defer_curve("roc"),
    )
    if has_probabilities:
        yield ChartSpec(
            "Calibration",
            "Calibrated probabilities lie on the diagonal.",
            "Observed class frequency against predicted probability",
            defer_curve("calibration"),
        )
    if is_binary:
        yield ChartSpec(
            "Precision and recall",
            "The trade-off between them as the decision threshold varies.",
            "Precision against recall, for every threshold",
            defer_curve("precision_recall"),
        )


def _make_threshold_chart(
    predictions: pd.DataFrame, result: FitSummary, setup: RunSetup
) -> ChartSpec:
    return ChartSpec(
        "Scores by threshold",
        "A lower threshold gives more recall, and less precision.",
        "Precision, recall and the fraction of rows flagged, against the threshold",
        defer_plot("thresholds", predictions, positive=setup.positive, threshold=result.threshold),
        section="thresholds",
    )


def _make_fold_charts(results: pd.DataFrame, setup: RunSetup) -> Iterator[ChartSpec]:
    if results.filter(regex=r"^split\d+$").count(axis="columns").max() > 1:
        yield ChartSpec(
            "Scores on each fold",
            "Each box spans the interquartile range; small differences may be noise.",
            f"Box plots of {setup.metric} on each fold, the best first",
            defer_plot("fold_boxes", results, most=_MAX_BOXES, **_get_metric_kwargs(setup)),
        )


def _make_search_charts(
    result: TuneSummary, results: pd.DataFrame, setup: RunSetup
) -> Iterator[ChartSpec]:
    is_timed = results.filter(["seconds", "fit_time"]).any(axis=None)
    if result.search != "grid" and results["score"].count() > 1 and is_timed:
        yield ChartSpec(
            "Best score so far",
            "Once the line is flat, more search time is unlikely to help.",
            f"The best {setup.metric} against time, with a point for each candidate",
            defer_plot("best_so_far", results, **_get_metric_kwargs(setup)),
        )
    if not isinstance(result, FitSummary):  # AutoML varies too many parameters at once.
        candidates = results[(results["model"] == result.best.model) & results["score"].notna()]
        yield from _make_param_charts(candidates, result.best.model, setup)


def _make_param_charts(
    candidates: pd.DataFrame, model: str, setup: RunSetup
) -> Iterator[ChartSpec]:
    params, metric_kwargs = _rank_params(candidates), _get_metric_kwargs(setup)
    if params:
        yield ChartSpec(
            f"{model}: score by {params[0]}",
            "If the best value is at a boundary, extend the range.",
            f"{setup.metric} against {params[0]}",
            defer_plot("score_by_param", candidates, param=params[0], **metric_kwargs),
        )
    if len(params) > 2:
        yield ChartSpec(
            f"{model}: hyperparameter importance",
            "A parameter with a short bar needs little tuning.",
            f"Bars of the variance in {setup.metric} that each parameter explains",
            defer_plot("param_importance", candidates, **metric_kwargs),
        )
    if len(params) > 1:
        yield ChartSpec(
            f"{model}: {params[0]} and {params[1]}",
            "Brighter is better, and the best cell is outlined.",
            f"Heat map of {setup.metric} by {params[0]} and {params[1]}",
            defer_plot("heat_map", candidates, x=params[0], y=params[1], **metric_kwargs),
        )


def _rank_params(candidates: pd.DataFrame) -> list[str]:
    """Return the non-constant parameters, by descending variance of their mean scores."""
    effects = {
        name.removeprefix("param_"): candidates["score"].groupby(values).transform("mean").var()
        for name, values in candidates.filter(regex="^param_").items()
        if values.nunique() > 1
    }
    return sorted(effects, key=lambda name: -effects[name])


def _make_interval_chart(result: CompareSummary, metric: str) -> ChartSpec:
    table = pd.DataFrame(result.ranking).set_index("model").drop("baseline", errors="ignore")
    references = {"estimate": result.estimate, "baseline": result.baseline}
    return ChartSpec(
        "Scores with confidence intervals",
        "Each line is a 95% interval; circles are not significantly worse than the best.",
        f"Each model's {metric} with its interval, beside the baseline and the estimate",
        defer_plot("ranking", table, metric=metric, **references),
    )


def _make_diagnosis_charts(result: DiagnoseSummary, metric: str) -> Iterator[ChartSpec]:
    if counts := result.fold_counts:
        table, ideal = pd.DataFrame(counts.table).set_index("k"), counts.ideal_name
        yield ChartSpec(
            "Score by number of folds",
            "The fold count suffices once the mean converges to the dashed line.",
            f"Mean and range of {metric} for each number of folds",
            defer_plot("fold_counts", table, metric=metric, ideal=counts.ideal, ideal_name=ideal),
        )
    if repeats := result.repeats:
        yield ChartSpec(
            "Score by number of repeats",
            "The band is the variation of the mean between shuffles.",
            f"Mean {metric} and its noise for each number of repeats",
            defer_plot("repeats", pd.DataFrame(repeats.table).set_index("repeats"), metric=metric),
        )
    if (ranking := result.ranking) and ranking.table:
        table = pd.DataFrame(ranking.table).set_index("model")
        yield ChartSpec(
            f"These folds against {ranking.ideal_name}",
            "Each point is a model; on the diagonal, the two scores are equal.",
            f"Each model's {metric} on these folds and by {ranking.ideal_name}",
            defer_plot("agreement", table, metric=metric, ideal_name=ranking.ideal_name),
        )


def _get_metric_kwargs(setup: RunSetup) -> dict[str, Any]:
    return {"metric": setup.metric, "higher_is_better": setup.higher_is_better}
