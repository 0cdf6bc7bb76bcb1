"""Serializes a model, except for its fitted objects, as plain JSON."""

import json
import re
from collections.abc import Set
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from foldwise._engine.plan import DeclineRecord, Plan
from foldwise.auto._fitted_model import FittedModel
from foldwise.auto._interpretation.importance import Importance
from foldwise.auto._intervals import IntervalModel
from foldwise.auto._persistence.allowlist import UntrustedTypeError
from foldwise.auto._persistence.json_codec import decode_value, encode_value
from foldwise.auto._persistence.versions import get_library_versions
from foldwise.auto._results import AutoMLResults
from foldwise.evaluation._estimate import Estimate
from foldwise.evaluation._time_baselines import TimeBaseline
from foldwise.tables import Schema

FORMAT, FORMAT_VERSION = "foldwise model", 2

Recipe = dict[str, Any]

# These are machine-specific, and a file must not control where a fit writes or connects.
_LOCAL_PARAMS = ("checkpoint", "scheduler")
_CLASS_PATTERN = re.compile(r'"class": "(\w+)"')


def build_recipe(model: FittedModel) -> Recipe:
    pipelines = {
        "best_pipeline": encode_value(Pipeline(model.best_pipeline_.steps)),
        "ensemble": encode_value(model.ensemble_),
    }
    params, notes = _encode_params(model)
    is_classifier = model.ensemble_.is_classifier
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "versions": get_library_versions(_CLASS_PATTERN.findall(json.dumps(pipelines))),
        "task": "classification" if is_classifier else "regression",
        "target": model.target_,
        "classes": _encode_array(model.classes_) if is_classifier else None,
        "ensemble_classes": _encode_array(model.ensemble_.classes_) if is_classifier else None,
        "target_range": None if is_classifier else model.ensemble_.range_,
        "has_feature_names": hasattr(model, "feature_names_in_"),
        "ordered_by": model.ordered_by_,
        "params": params,
        "schema": model.schema_.to_dict(),
        "notes": [*model.notes_, *notes],
        **pipelines,
        "findings": _encode_results(model.results_),
        "importance": _encode_importance(model._importance),
    }


def get_fitted_objects(model: FittedModel) -> dict[str, Any]:
    """Return the objects that the recipe does not contain."""
    encoder, models = model.ensemble_.encoder_, model.ensemble_.models_
    fitted = {"encoder": encoder, "models": models, "background": model._background}
    return fitted | {"best_pipeline": Pipeline(model.best_pipeline_.steps)}


def restore_model[Model: FittedModel](
    cls: type[Model], recipe: Recipe, predictions: pd.DataFrame, fitted: dict[str, Any]
) -> Model:
    """If `fitted` is empty, the ensemble and the best pipeline are returned unfitted."""
    names = (cls().get_params().keys() - _LOCAL_PARAMS) & recipe["params"].keys()
    model = cls(**{name: decode_value(recipe["params"][name]) for name in names})
    model.results_ = _decode_results(recipe["findings"], predictions)
    model.notes_ = tuple(recipe["notes"])
    if importance := recipe.get("importance"):
        model._importance = Importance(**decode_value(importance))
    model._background = fitted.get("background")
    model.best_pipeline_ = fitted.get("best_pipeline", decode_value(recipe["best_pipeline"]))
    model.ensemble_ = decode_value(recipe["ensemble"]).set_fitted(
        fitted.get("encoder"),
        fitted.get("models", []),
        _decode_array(recipe["ensemble_classes"]),
        recipe.get("target_range") or [],
    )
    schema, classes = Schema.from_dict(recipe["schema"]), _decode_array(recipe["classes"])
    return model._set_data_attributes(
        schema, recipe["target"], recipe.get("ordered_by"), classes, recipe["has_feature_names"]
    )


def _encode_params(model: FittedModel) -> tuple[dict[str, Any], list[str]]:
    """Skip parameters that cannot be encoded, since prediction does not need them."""
    params, notes = {}, []
    for name, value in model.get_params(deep=False).items():
        try:
            if name not in _LOCAL_PARAMS:
                is_set = isinstance(value, Set)
                params[name] = encode_value(sorted(value, key=str) if is_set else value)
        except UntrustedTypeError:
            notes.append(f"The value of {name} could not be saved; set it again before a new fit.")
    return params, notes


def _encode_importance(importance: Any) -> Any:
    return encode_value(asdict(importance)) if isinstance(importance, Importance) else None


def _encode_array(values: Any) -> dict[str, Any]:
    exact = values.astype(np.int64) if values.dtype.kind in "mM" else values
    return {"dtype": values.dtype.str, "values": encode_value(exact.tolist())}


def _decode_array(saved: dict[str, Any] | None) -> np.ndarray | None:
    return None if saved is None else np.array(decode_value(saved["values"]), dtype=saved["dtype"])


def _make_encodable(value: Any) -> Any:
    """Replace an untrusted value from a user's search space by its repr."""
    try:
        encode_value(value)
    except UntrustedTypeError:
        return repr(value)
    return value


def _encode_results(results: AutoMLResults) -> dict[str, Any]:
    estimate, plan = results.estimate, results.plan
    params = [
        {name: _make_encodable(value) for name, value in row.items()}
        for row in results.leaderboard["params"]
    ]
    return {
        "metric": results.metric,
        "baseline": encode_value(results.baseline),
        "estimate": {
            name: encode_value(getattr(estimate, name))
            for name in ("score", "low", "high", "method")
        },
        "time_baselines": [list(baseline) for baseline in results.time_baselines],
        "is_stacked": bool(results.is_stacked),
        "seconds": results.elapsed_seconds,
        "warnings": list(results.warnings),
        "positive_index": results.positive_index,
        "intervals": results.intervals and encode_value(results.intervals.to_dict()),
        "plan": {
            "counts": encode_value([plan.n_requested, plan.n_fits, plan.n_steps]),
            "served": encode_value(dict(plan.served)),
            "candidates": encode_value(dict(plan.candidates)),
            "declined": encode_value(
                [[record.shortcut, record.reason, record.candidates] for record in plan.declined]
            ),
        },
        "leaderboard": {
            name: {
                "dtype": str(column.dtype),
                "values": encode_value(column.to_numpy(dtype=object, na_value=None).tolist()),
            }
            for name, column in results.leaderboard.assign(params=params).items()
        },
    }


def _decode_results(saved: dict[str, Any], predictions: pd.DataFrame) -> AutoMLResults:
    plan = {name: decode_value(value) for name, value in saved["plan"].items()}
    n_requested, n_fits, n_steps = plan["counts"]
    declined = tuple(DeclineRecord(*fields) for fields in plan["declined"])
    columns = {
        name: pd.Series(decode_value(column["values"]), dtype=column["dtype"])
        for name, column in saved["leaderboard"].items()
    }
    intervals = decode_value(saved.get("intervals"))
    return AutoMLResults(
        metric=saved["metric"],
        leaderboard=pd.DataFrame(columns),
        baseline=decode_value(saved["baseline"]),
        estimate=Estimate(**decode_value({"dict": saved["estimate"]})),
        time_baselines=tuple(TimeBaseline(*fields) for fields in saved.get("time_baselines", ())),
        predictions=predictions,
        is_stacked=saved["is_stacked"],
        plan=Plan(n_requested, n_fits, n_steps, plan["served"], plan["candidates"], declined),
        elapsed_seconds=saved["seconds"],
        warnings=saved["warnings"],
        positive_index=saved.get("positive_index"),
        intervals=intervals and IntervalModel.from_dict(intervals),
    )
