"""Selects model families from the registry for `tune`, the default suite and AutoML."""

from collections.abc import Sequence

from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.preprocessing import StandardScaler

from foldwise._utils.formatting import quote_value
from foldwise._utils.messages import format_parameter
from foldwise.catalogue._family import EstimatorSpec, ModelFamily
from foldwise.catalogue._registry import REGISTRY
from foldwise.errors import InputError
from foldwise.tables import Problem, Schema, Task

# Seeded searches and tie-breaking depend on these orders. Unlisted families come last.
_TUNE_ORDER = "logistic ridge knn svc linear-svc bagging forest extra-trees boosting lightgbm"
_DEFAULT_ORDER = "logistic ridge lda naive-bayes knn svc forest extra-trees"
_AUTOML_ORDER = """
    lightgbm symmetric-boosting catboost mlp logistic ridge huber linear-svc svc kernel-ridge knn
    forest extra-trees bagging boosting"""
_TEXT_DEFAULTS = {
    "classification": ["naive-bayes", "linear-svc"],
    "regression": ["ridge", "linear-svc"],
}


def _sort_families(order: str) -> list[ModelFamily]:
    return [REGISTRY[name] for name in dict.fromkeys([*order.split(), *REGISTRY])]


#: The families that have a grid, which `tune` accepts.
FAMILIES = {
    family.name: family
    for family in _sort_families(_TUNE_ORDER)
    if any(spec and spec.grid for spec in (family.classifier, family.regressor))
}
AUTOML_FAMILIES = {f.name: f.automl for f in _sort_families(_AUTOML_ORDER) if f.automl}


def get_family(name: str, task: Task | None = None) -> ModelFamily:
    """Return `FAMILIES[name]`. Raise `InputError` if it is unknown or does not support `task`."""
    if name not in FAMILIES:
        hint = f"Use one of {', '.join(FAMILIES)}."
        raise InputError(f"Unknown model {quote_value(name)}.", parameter="family", hint=hint)
    if task and not FAMILIES[name].supports_task(task):
        names = ", ".join(other for other in FAMILIES if FAMILIES[other].supports_task(task))
        other_task = "regression" if task == "classification" else "classification"
        raise InputError(
            f"Model {name} supports only {other_task}, but the task is {task}.",
            parameter="family",
            hint=t"Pass {format_parameter('task', other_task)} or use one of {names}.",
        )
    return FAMILIES[name]


def always_terminates(names: Sequence[str]) -> bool:
    """Return whether `names` is non-empty and all their fits are known to terminate."""
    return bool(names) and all(name in FAMILIES and not FAMILIES[name].may_hang for name in names)


def is_all_text(schema: Schema) -> bool:
    return schema.get_features("text") == schema.features


def get_default_families(problem: Problem) -> list[str]:
    """Return the families to use when none is specified, by task and table size."""
    schema = problem.schema
    if is_all_text(schema):
        return list(_TEXT_DEFAULTS[problem.task])
    n_features = sum(
        min(c.n_distinct, 30) if c.role in ("category", "text") else 1 for c in schema.features
    )
    sizes = schema.n_rows, schema.n_rows * n_features, n_features
    return [
        family.name
        for family in _sort_families(_DEFAULT_ORDER)
        if family.default_limits
        and family.supports_task(problem.task)
        and all(size <= limit for size, limit in zip(sizes, family.default_limits, strict=True))
    ]


def build_suite(task: str, n_rows: int, seed: int | None) -> dict[str, BaseEstimator]:
    """Return the untuned models for `task` that are fast enough on `n_rows`, by name."""
    models = {}
    for name, family in REGISTRY.items():
        if (suite := family.suite) and family.supports_task(task) and n_rows <= suite.max_rows:
            params = {**suite.params, **(suite.regression_params if task == "regression" else {})}
            spec = EstimatorSpec(family.get_estimator_spec(task).path, fixed_params=params)
            model = spec.build_estimator(seed)
            if task == "regression" and suite.scale_target:
                model = TransformedTargetRegressor(model, transformer=StandardScaler())
            models[name] = model
    return models
