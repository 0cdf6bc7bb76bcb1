"""Conversion of the supported search result formats to one table of candidates."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from foldwise.errors import InputError
from foldwise.plot._columns import (
    get_column,
    join_notes,
    make_unknown_name_error,
    to_dataframe,
    to_float_array,
)
from foldwise.plot._groups import ValueGroups, format_distinct, group_values
from foldwise.plot._labels import strip_step_prefixes

_NONE_OR_UNSET = "None or unset"  # indistinguishable in a CSV file


@dataclass(frozen=True)
class CandidateTable:
    """The candidates of a search, in evaluation order if known. All fields share one index.

    scores : NaN for a failed or unfinished candidate.
    params : each parameter's float or string values, for the candidates that set it.
    key : the metric's column suffix in `cv_results_`, or None for a run directory's results.
    """

    table: pd.DataFrame
    scores: pd.Series
    params: dict[str, pd.Series]
    key: str | None
    metric: str
    sign: int

    @property
    def label(self) -> str:
        return format_metric_label(self.metric, self.sign > 0)

    @property
    def signed_scores(self) -> pd.Series:
        """The non-missing scores, signed so that greater is better."""
        return self.sign * self.scores.dropna()

    @property
    def outlier_threshold(self) -> float:
        """The signed score below which a candidate would dominate the axis range."""
        best, lower_quartile = self.signed_scores.max(), self.signed_scores.quantile(0.25)
        margin = 3 * (best - lower_quartile)
        return float(lower_quartile - margin) if lower_quartile < best else -np.inf

    @property
    def is_grid(self) -> bool:
        """Whether each model was tried with every combination of its parameters' values."""
        param_table = pd.DataFrame(self.params, self.table.index)
        counts = param_table.groupby(self.models).nunique().clip(lower=1).astype(float)
        return bool(counts.prod(axis="columns").sum() == len(param_table))

    @property
    def models(self) -> pd.Series:
        name = next(
            (column for column in ("model", "estimator") if column in self.table.columns), None
        )
        return self.table[name].map(str) if name else pd.Series("", self.table.index)

    @property
    def fold_scores(self) -> pd.DataFrame:
        pattern = r"split\d+" + ("" if self.key is None else re.escape(f"_test_{self.key}"))
        names = [name for name in self.table.columns if re.fullmatch(pattern, str(name))]
        return self.table[names].apply(_to_finite_floats)

    def describe_omitted(self, n_hidden: int = 0) -> str:
        """Return a note on the `n_hidden` outliers and the candidates without a score."""
        n_missing = int(self.scores.isna().sum())
        notes = [f"{n_hidden:,} outlier(s) not shown"] * bool(n_hidden)
        if n_missing:
            notes.append(f"{n_missing:,} of {len(self.scores):,} candidates have no score")
        return join_notes(*notes)

    def get_numeric_column(self, name: str) -> pd.Series:
        """Return column `name` as floats, or all NaN if it does not exist."""
        return _to_finite_floats(self.table.get(name, pd.Series(np.nan, self.table.index)))

    def get_statistic(self, name: str) -> pd.Series:
        """Return "std_test", "mean_train" or "std_train"."""
        return self.get_numeric_column(
            name.removesuffix("_test") if self.key is None else f"{name}_{self.key}"
        )

    def get_param_values(self, name: Any) -> pd.Series:
        """Return parameter `name` of the scored candidates. The step prefix is optional."""
        requested = str(name) if name in self.params else str(name).removeprefix("param_")
        matches = [full_name for full_name in self.params if full_name.endswith(f"__{requested}")]
        if requested not in self.params and len(matches) != 1:
            if not self.params:
                raise InputError("These results have no parameters; pass those of a search.")
            raise make_unknown_name_error("parameter", name, matches or self.params)
        values = self.params[requested if requested in self.params else matches[0]]
        values = values[self.scores[values.index].notna()]
        if values.empty:
            raise InputError(f"No candidate that sets {requested!r} has a score; choose another.")
        return values.infer_objects()

    def get_varying_params(self) -> dict[str, str]:
        """Map the parameters that take several values to their shortest distinct names."""
        return strip_step_prefixes(
            [name for name, values in self.params.items() if values.nunique() > 1]
        )


def read_candidate_table(
    results: Any, metric: str | None, higher_is_better: bool
) -> CandidateTable:
    """Read a fitted search, a result that has one, `cv_results_`, or a table of candidates."""
    if (automl_results := getattr(results, "results_", None)) is not None:  # AutoML
        return read_candidate_table(
            automl_results.leaderboard, metric or automl_results.metric, higher_is_better
        )
    search = getattr(results, "search", None) if not isinstance(results, pd.DataFrame) else None
    search = results if search is None else search
    cv_results = getattr(search, "cv_results_", search)
    if hasattr(cv_results, "fit"):
        raise InputError(
            f"This {type(cv_results).__name__} has no cv_results_; pass a fitted search."
        )
    table = _sort_by_evaluation_order(_to_results_table(cv_results))
    key = _resolve_metric_key(table, metric, getattr(search, "refit", None))
    column = get_column(table, "score" if key is None else f"mean_test_{key}")
    # Pooled scores have no per-fold values to average.
    if getattr(results, "pooled", None) is True:
        column = results.table["score"].sort_index()
    scores = pd.Series(to_float_array(column))
    if {"n_done", "n_splits"} <= set(table.columns):  # Partial means are not comparable.
        scores = scores.where(table["n_done"] == table["n_splits"])
    if "n_resources" in table.columns:  # Early halving rounds are not comparable.
        scores = scores.where(table["n_resources"] == table["n_resources"].max())
    if scores.isna().all():
        raise InputError("No candidate has finished all its folds; at least one must have.")
    labels = metric, getattr(results, "metric", None), getattr(search, "scoring", None), key
    label = next((label for label in labels if isinstance(label, str)), "score")
    return CandidateTable(
        table, scores, _extract_params(table), key, label, 1 if higher_is_better else -1
    )


def format_metric_label(metric: str, higher_is_better: bool) -> str:
    return metric if higher_is_better else f"{metric} (lower is better)"


def group_param_values(values: pd.Series, max_groups: int, n_bins: int) -> ValueGroups:
    """Group parameter values: sorted numbers first, then strings such as "None"."""
    is_text = values.map(lambda value: isinstance(value, str)).to_numpy(bool)
    if is_text.all() or not is_text.any():
        return group_values(values, max_groups, n_bins)
    text_groups = group_values(values[is_text], max(max_groups // 2, 2))
    numeric_groups = group_values(values[~is_text], max_groups - len(text_groups.names), n_bins)
    codes = np.empty(len(values), dtype=int)
    n_numeric, names = len(numeric_groups.names), numeric_groups.names + text_groups.names
    codes[~is_text], codes[is_text] = numeric_groups.codes, n_numeric + text_groups.codes
    return ValueGroups(codes, names, True, n_numeric + text_groups.n_regular)


def format_candidate_params(trials: CandidateTable, candidates: Any) -> list[dict[str, str]]:
    formatted: dict[Any, dict[str, str]] = {index: {} for index in candidates}
    for name, values in trials.params.items():
        values = values.reindex(candidates).dropna()
        distinct = list(dict.fromkeys(values))
        text_by_value = dict(zip(distinct, format_distinct(distinct), strict=True))
        for candidate, value in values.items():
            formatted[candidate][name] = text_by_value[value]
    return list(formatted.values())


def _to_results_table(results: Any) -> pd.DataFrame:
    table = to_dataframe(dict(results) if isinstance(results, Mapping) else results, "results")
    if "run" in table.columns and table["run"].nunique() > 1:
        raise InputError(
            "These results contain several runs, whose scores cannot be compared; "
            "pick one, as in results[results['run'] == 0]."
        )
    return table.reset_index(drop=table.index.name in (None, *table.columns))


def _sort_by_evaluation_order(table: pd.DataFrame) -> pd.DataFrame:
    order = next((name for name in ("seconds", "candidate") if name in table.columns), None)
    return table.sort_values(order, kind="stable", ignore_index=True) if order else table


def _resolve_metric_key(table: pd.DataFrame, metric: str | None, refit: Any) -> str | None:
    columns = [name for name in map(str, table.columns) if name.startswith("mean_test_")]
    keys = [name.removeprefix("mean_test_") for name in columns]
    if not keys and "score" not in table.columns:
        raise InputError("The results have no score or mean_test_* column; pass those of a search.")
    if len(keys) < 2:
        return keys[0] if keys else None
    if (requested := metric if metric in keys else refit) not in keys:
        raise InputError(f"The search has several metrics; pass one of {keys} as metric.")
    return str(requested)


def _extract_params(table: pd.DataFrame) -> dict[str, pd.Series]:
    """Prefer the `params` dicts: `param_*` columns cannot distinguish None from unset."""
    values_by_name: dict[str, dict[int, Any]] = {}
    if "params" in table.columns and all(isinstance(item, Mapping) for item in table["params"]):
        for index, params in enumerate(table["params"]):
            for name, value in params.items():
                values_by_name.setdefault(str(name), {})[index] = _normalize_value(value)
    else:
        models = table.get("model", pd.Series(0, table.index))
        for name in (label for label in table.columns if str(label).startswith("param_")):
            column = table[name][models.isin(models[table[name].notna()])]
            values = column.astype(object).where(column.notna(), _NONE_OR_UNSET)
            values_by_name[name.removeprefix("param_")] = {
                index: _parse_value(v) for index, v in values.items()
            }
    return {name: pd.Series(values, dtype=object) for name, values in values_by_name.items()}


def _normalize_value(value: Any) -> float | str:
    if isinstance(value, Real) and not isinstance(value, bool) and not np.isnan(float(value)):
        return float(value)
    return " ".join(str(getattr(value, "__name__", value)).split())


def _parse_value(value: Any) -> float | str:
    try:
        return _normalize_value(float(value) if isinstance(value, str) else value)
    except ValueError:
        return _normalize_value(value)


def _to_finite_floats(values: pd.Series) -> pd.Series:
    floats = pd.to_numeric(values, errors="coerce").astype(float)
    return floats.where(np.isfinite(floats))
