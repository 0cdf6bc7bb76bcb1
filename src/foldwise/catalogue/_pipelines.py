"""Builds pipelines from a model and named preprocessing steps."""

from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.pipeline import Pipeline

from foldwise.catalogue._families import get_family, is_all_text
from foldwise.catalogue._family import ModelFamily
from foldwise.catalogue._preprocessing import STEPS, StepContext, resolve_steps
from foldwise.errors import InputError
from foldwise.tables import Column, Schema, Task
from foldwise.tables._options import as_tuple

# The number of components per text column, for models that need dense input.
_TEXT_COMPONENTS = 30
_TEXT_ONLY_COMPONENTS = 100

NamedSteps = list[tuple[str, Any]]


def build_pipeline(
    family: str, task: Task, schema: Schema, seed: int | None = 1, preparation: Sequence[str] = ()
) -> BaseEstimator:
    """Return the estimator of `family` with the preprocessing that `schema.inputs` requires.

    `preparation` names entries of `PREPROCESSING`. Each replaces the default of its stage or
    adds a step. Include "impute" if new data may have missing values where the schema has none.

    The last step is named "model", and receives arrays without column names. If no preprocessing is
    required, the estimator is returned without a pipeline.
    """
    context = StepContext(task, schema, seed)
    return TableAssembler(get_family(family, task), context, preparation).build_estimator()


class PipelineAssembler:
    """Defines the order of the stages for every pipeline. Callers supply the column selection.

    stages : the name of the step for each stage that has one.
    """

    def __init__(self, context: StepContext, stages: Mapping[str, str]) -> None:
        self.context, self.stages = context, stages

    def build_stage(self, stage: str, default: str | None = None) -> NamedSteps:
        name = self.stages.get(stage, default)
        return [(stage, STEPS[name].factory(self.context))] if name else []

    def build_numeric_steps(self, imputer: NamedSteps, scaler: str | None = None) -> NamedSteps:
        return imputer + self.build_stage("expand") + self.build_stage("scale", scaler)

    def wrap_target(self, model: Any, *extra_steps: tuple[str, Any]) -> Any:
        """Return `model`, fitted to the transformed target if there is a step for that."""
        if not (steps := [*self.build_stage("target"), *extra_steps]):
            return model
        transformer = chain_steps(steps)
        return TransformedTargetRegressor(model, transformer=transformer, check_inverse=False)

    def assemble_pipeline(self, columns: NamedSteps, model: Any, *layers: tuple[str, Any]) -> Any:
        """Chain the column preprocessing, feature selection, reduction, `layers` and `model`."""
        steps = columns + self.build_stage("select") + self.build_stage("reduce")
        return chain_steps([*steps, *layers, ("model", model)])


class TableAssembler(PipelineAssembler):
    """Selects columns by name, and adds the default steps that a family and a schema require."""

    def __init__(self, family: ModelFamily, context: StepContext, steps: Sequence[str]) -> None:
        super().__init__(context, stages := resolve_steps(as_tuple(steps)))
        if "target" in stages and context.task != "regression":
            raise InputError(
                f"Step {stages['target']} is for regression, but the task is {context.task}.",
                parameter="preparation",
                hint="Remove the step.",
            )
        sparse_allowed = "reduce" not in stages and bool(context.schema.get_features("text"))
        tfidf_only = sparse_allowed and is_all_text(context.schema)
        self.family = family
        self.estimator_spec = family.get_estimator_spec(context.task, tfidf_only=tfidf_only)
        self.is_sparse = sparse_allowed and (
            family.text_input == "sparse" or self.estimator_spec is family.text_classifier
        )
        self._scaler = "standard" if family.needs_scaling or "reduce" in stages else None

    def build_estimator(self, model: BaseEstimator | None = None) -> BaseEstimator:
        """Return the pipeline for `model`, by default the family's estimator."""
        schema = self.context.schema
        if model is None:
            model = self.estimator_spec.build_estimator(self.context.seed)
        imputer = self._build_imputer(schema.get_features("number"))
        steps = self.build_numeric_steps(imputer, self._scaler)
        if not schema.is_numeric:
            steps = [("columns", self._build_column_transformer(steps))]
        return self.assemble_pipeline(steps, self.wrap_target(model))

    def _build_imputer(self, columns: Sequence[Column]) -> NamedSteps:
        is_raw = not self.stages.keys() & {"expand", "select", "reduce"}
        is_required = any(c.n_missing for c in columns) and not (
            self.family.allows_missing and is_raw
        )
        return self.build_stage("impute", "impute" if is_required else None)

    def _build_text_encoder(self, column: Column) -> Any:
        context = self.context
        name = self.stages.get("text", "tfidf-chars" if column.unspaced else "tfidf-words")
        if self.is_sparse:
            return STEPS[name].factory(context)
        # Unlike TF-IDF followed by TruncatedSVD, this supports a fold with a tiny vocabulary.
        from skrub import StringEncoder

        n_components = _TEXT_ONLY_COMPONENTS if is_all_text(context.schema) else _TEXT_COMPONENTS
        n_components = min(n_components, context.schema.n_rows // 3)
        options: dict[str, Any] = {"ngram_range": (2, 4)}
        if name == "tfidf-words":
            options = {"analyzer": "word", "ngram_range": (1, 1)}
        return StringEncoder(n_components, random_state=context.seed, **options)

    def _build_column_transformer(self, numeric_steps: NamedSteps) -> ColumnTransformer:
        schema = self.context.schema
        branches: list[tuple[str, Any, Any]] = []
        if numbers := [column.name for column in schema.get_features("number")]:
            branches.append(("numbers", chain_steps(numeric_steps), numbers))
        if categories := [column.name for column in schema.get_features("category")]:
            steps = self.build_stage("encode", "one-hot")
            if self.stages.get("encode", "one-hot") != "one-hot":
                steps += self.build_stage("scale", self._scaler)
            branches.append(("categories", chain_steps(steps), categories))
        for index, column in enumerate(schema.get_features("date")):
            steps = self.build_stage("dates", "date-parts") + self._build_imputer([column])
            steps += self.build_stage("scale", self._scaler)
            branches.append((f"date{index}", chain_steps(steps), column.name))
        for index, column in enumerate(schema.get_features("text")):
            branches.append((f"text{index}", self._build_text_encoder(column), column.name))
        return ColumnTransformer(branches, sparse_threshold=float(self.is_sparse))


def chain_steps(steps: NamedSteps) -> Any:
    """Return a `Pipeline` of `steps`, the only step if there is one, or "passthrough" if none."""
    if not steps:
        return "passthrough"
    return steps[0][1] if len(steps) == 1 else Pipeline(steps)
