"""Builds the models that a command evaluates on a table, with their preprocessing."""

from collections.abc import Sequence
from typing import Any

from foldwise._utils.formatting import quote_value
from foldwise._utils.messages import format_parameter
from foldwise.catalogue import FAMILIES, build_pipeline, get_default_families, get_family
from foldwise.catalogue._families import build_suite
from foldwise.catalogue._pipelines import TableAssembler
from foldwise.catalogue._preprocessing import StepContext
from foldwise.catalogue._registry import REGISTRY
from foldwise.errors import InputError
from foldwise.evaluation._table_context import TableContext


def select_families(context: TableContext, requested: Sequence[str]) -> list[str]:
    """Return the `requested` families, or the defaults that the metric can score."""
    problem = context.problem
    names = requested or get_default_families(problem)
    models = {name: build_pipeline(name, problem.task, problem.schema) for name in names}
    return list(_filter_scorable(context, models, bool(requested)))


def build_untuned_models(
    context: TableContext, requested: Sequence[str], preprocessing: Sequence[str] = ()
) -> dict[str, Any]:
    """Build the `requested` suite or catalogue models; if empty, the default suite."""
    problem, task = context.problem, context.problem.task
    step_context = StepContext(task, problem.schema, context.seed)
    suite = build_suite(task, 0 if requested else len(problem.y), context.seed)
    models = {}
    for name in requested or suite:
        if name not in suite and name not in FAMILIES:
            raise InputError(
                f"Unknown model {quote_value(name)} for {task}.",
                parameter="include",
                hint=f"Use one of {', '.join([*suite, 'lightgbm'])}.",
            )
        family = REGISTRY[name] if name in suite else get_family(name, task)
        # Without a model, the assembler selects the family's estimator for the feature types.
        model = None if family.text_classifier else suite.get(name)
        models[name] = TableAssembler(family, step_context, preprocessing).build_estimator(model)
    return _filter_scorable(context, models, bool(requested))


def _filter_scorable(
    context: TableContext, models: dict[str, Any], is_requested: bool
) -> dict[str, Any]:
    if not context.metric.needs_probabilities:
        return models
    scorable = {name: model for name, model in models.items() if hasattr(model, "predict_proba")}
    if is_requested and (unscorable := [name for name in models if name not in scorable]):
        raise InputError(
            f"{context.metric.name} needs probabilities, which {unscorable[0]} does not predict.",
            parameter="scoring",
            hint=t"Use another {format_parameter('scoring')}, or a model such as logistic.",
        )
    return scorable
