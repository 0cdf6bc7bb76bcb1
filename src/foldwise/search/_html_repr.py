"""The HTML representation of a fitted search."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import estimator_html_repr

from foldwise._utils.formatting import format_compact
from foldwise._utils.html_repr import render_card

_MAX_CANDIDATES = 5
_MAX_CAUSES = 3


def render_search_html(search: Any) -> str:
    """Return a summary card followed by scikit-learn's diagram, collapsed."""
    diagram = f"<details><summary>Diagram</summary>{estimator_html_repr(search)}</details>"
    return f"<div>{render_search_card(search)}{diagram}</div>"


def render_search_card(search: Any) -> str:
    results, metric = search.cv_results_, _get_primary_metric(search)
    ranks = results[f"rank_test_{metric}"]
    top = np.argsort(ranks, kind="stable")[:_MAX_CANDIDATES]
    table = pd.DataFrame(
        {
            "rank": ranks[top],
            f"mean {metric}": results[f"mean_test_{metric}"][top],
            "std": results[f"std_test_{metric}"][top],
            "parameters": [results["params"][index] for index in top],
        }
    )
    title = f"{type(search).__name__}: {len(ranks):,} candidates on {search.n_splits_:,} splits"
    return render_card(title, _build_summary_rows(search, metric), table, _build_notes(search))


def _get_primary_metric(search: Any) -> str:
    keys = [key for key in search.cv_results_ if key.startswith("rank_test_")]
    is_refit_metric = f"rank_test_{search.refit}" in keys
    return search.refit if is_refit_metric else keys[0].removeprefix("rank_test_")


def _build_summary_rows(search: Any, metric: str) -> list[tuple[str, str]]:
    rows = []
    if hasattr(search, "best_index_"):
        score = search.cv_results_[f"mean_test_{metric}"][search.best_index_]
        name = search.scoring if isinstance(search.scoring, str) else metric
        rows.append(("Best", format_compact(search.best_params_)))
        rows.append((f"Best {name}", format_compact(score)))
    if (plan := getattr(search, "plan_", None)) and plan.n_fits < plan.n_requested:
        rows.append(("Fits", f"{plan.n_fits:,} instead of {plan.n_requested:,}"))
    causes = pd.Series(getattr(search, "failures_", {}), dtype=object).value_counts()
    top_causes = causes.iloc[:_MAX_CAUSES]
    rows += [(f"{count:,} failed", str(cause)) for cause, count in top_causes.items()]
    if n_others := causes.sum() - top_causes.sum():
        rows.append((f"{n_others:,} failed", "for other causes"))
    return rows


def _build_notes(search: Any) -> list[str]:
    if not hasattr(search, "best_index_") and (search.refit or not search.multimetric_):
        return ["The search stopped before selection. Incomplete candidates have no mean score."]
    if len(search.cv_results_["params"]) == 1 or not hasattr(search, "best_index_"):
        return []
    return ["The best score has selection bias; fw.honest_search estimates it on new data."]
