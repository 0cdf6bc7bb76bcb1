"""Adapts candidates to one table, and builds their pipelines."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter

from foldwise._utils.logistic import convert_penalty
from foldwise.auto._candidate_spec import PASSTHROUGH, CandidateSpec
from foldwise.auto._custom_family import CustomFamily
from foldwise.auto._custom_steps import (
    accepts_sample_weight,
    adapt_classifier,
    make_table_decoder,
    split_pipeline,
)
from foldwise.auto._encoding import MatrixLayout
from foldwise.auto._results import BASELINE
from foldwise.auto._steps import (
    SPARSE_TEXT,
    has_input_columns,
    list_step_options,
    meets_precondition,
)
from foldwise.catalogue._families import AUTOML_FAMILIES, is_all_text
from foldwise.catalogue._family import EstimatorSpec
from foldwise.catalogue._pipelines import NamedSteps, PipelineAssembler, chain_steps
from foldwise.catalogue._preprocessing import STEPS

_FORESTS = ("forest", "extra-trees", "bagging")
_TARGET_ENCODE = "target-encode"
_MAX_MEDIAN_ROWS = 100_000
_MAX_SVD_COMPONENTS = 100
_MIN_SPARSE_LEAF_SIZE = 5  # LightGBM skips columns with fewer values, which are most of them.
_MIN_CLASS_COUNT = 6  # for a covariance, or for three folds inside a fold


@dataclass(frozen=True)
class PipelineBuilder:
    """Adapts candidates to one encoded table and the constraints of one run, and builds them.

    allowed : the names of the permitted families and steps.
    required_steps : steps requested by name. Every candidate uses one in each of their stages.
    split_constraint : "groups" or "time" if rows cannot be shuffled freely.
    max_fit_seconds : the time limit of an early-stopped fit.
    custom_families : the user's estimators, by name.
    """

    layout: MatrixLayout
    allowed: frozenset[str]
    seed: int
    needs_probabilities: bool = True
    absolute: bool = False
    weighted: bool = False
    split_constraint: str | None = None
    max_fit_seconds: float | None = None
    required_steps: tuple[str, ...] = ()
    custom_families: Mapping[str, CustomFamily] = field(default_factory=dict)

    @property
    def families(self) -> list[str]:
        names = [name for name in (*self.custom_families, *AUTOML_FAMILIES) if name != BASELINE]
        return [name for name in names if self.adapt_spec(self.make_spec(name))]

    def make_spec(
        self, family: str, params: Mapping[str, Any] | None = None, steps: Iterable[str | None] = ()
    ) -> CandidateSpec:
        """Return a candidate of a built-in or custom `family`."""
        spec = CandidateSpec.from_params(family, params or {}, steps)
        return replace(spec, custom=self.custom_families.get(family))

    def get_step_options(self, family: str) -> dict[str, list[str | None]]:
        """Return the steps available to `family`, for each stage that has any."""
        spec = self.make_spec(family)
        options = {
            stage: [name for name in names if name is None or self.is_step_allowed(name)]
            for stage, names in list_step_options(spec).items()
        }
        needs_scaling = spec.record.needs_scaling
        if self.layout.is_sparse and needs_scaling and self.is_step_allowed("max-abs"):
            options["scale"] = [None, "max-abs"]
        required: dict[str, list[str | None]] = defaultdict(list)
        for name in filter(self.is_step_allowed, self.required_steps):
            is_supported = name != "native" or name in options["encode"]
            if is_supported and self._accepts_text_step(spec, name):
                required[STEPS[name].stage].append(name)
        return {stage: names for stage, names in (options | required).items() if any(names)}

    def is_step_allowed(self, step: str) -> bool:
        can_split = not (self.split_constraint and step == _TARGET_ENCODE)
        is_usable = has_input_columns(step, self.layout) and meets_precondition(step, self.layout)
        return step in self.allowed and can_split and is_usable

    def adapt_spec(self, spec: CandidateSpec) -> CandidateSpec | None:
        """Add default steps and drop inapplicable ones. Return None if `spec` cannot run."""
        if self.find_exclusion_reason(spec):
            return None
        layout = self.layout
        stages = {s: name for s, name in spec.stages.items() if has_input_columns(name, layout)}
        defaults = {stage: names[0] for stage, names in self.get_step_options(spec.family).items()}
        defaults["text"] = self._choose_text_step(defaults.get("text"))
        for stage in ("scale", "encode", "text"):  # These fall back to the default.
            if stage in stages and not self.is_step_allowed(stages[stage]):
                del stages[stage]
        if not self._accepts_text_step(spec, stages.get("text")):
            return None
        if not all(map(self.is_step_allowed, stages.values())):
            return None
        stages = {stage: name for stage, name in defaults.items() if name} | stages
        has_categories = layout.ordinal and "encode" in stages
        if not (layout.numeric or has_categories or (layout.texts and "text" in stages)):
            return None
        if self._takes_table(spec):
            stages = {stage: name for stage, name in stages.items() if stage == "target"}
        params = dict(spec.params) if spec.custom else self._adapt_params(spec)
        return replace(self.make_spec(spec.family, params, stages.values()), layers=spec.layers)

    def _adapt_params(self, spec: CandidateSpec) -> dict[str, Any]:
        params = dict(spec.params)
        for name in spec.learner.regression_space if self.layout.classify else ():
            params.pop(name, None)
        if "n_neighbors" in params:
            params["n_neighbors"] = min(params["n_neighbors"], max(1, self.layout.n_rows // 4))
        if self.layout.is_sparse and "min_data_in_leaf" in params:
            params["min_data_in_leaf"] = max(params["min_data_in_leaf"], _MIN_SPARSE_LEAF_SIZE)
        if spec.family in _FORESTS:  # A tree's size and time grow with the rows.
            params["n_estimators"] = min(300, max(40, 600_000 // self.layout.n_rows))
            if spec.family != "bagging" and (min_leaf_size := self.layout.n_rows // 6000) > 1:
                params["min_samples_leaf"] = max(params.get("min_samples_leaf", 1), min_leaf_size)
        return params

    def build_pipeline(self, spec: CandidateSpec) -> Pipeline:
        if spec.custom:
            return self._build_custom_pipeline(spec, spec.custom)
        assembler = PipelineAssembler(self.layout.step_context, spec.stages)
        columns = self._build_column_transformer(spec, assembler)
        layers = [(f"layer{i}", self._build_layer(parts)) for i, parts in enumerate(spec.layers)]
        model = self._get_estimator_spec(spec).build_estimator(self.seed)
        if spec.learner.early_stopping:
            model.set_params(**self._get_early_stopping_params(spec, assembler))
        else:
            model.set_params(**self._translate_params(spec, model.get_params()))
            model = self._wrap_model(model, spec, assembler)
        return assembler.assemble_pipeline([("columns", columns)], model, *layers)

    def find_exclusion_reason(self, spec: CandidateSpec) -> str | None:
        """Return why the model of `spec` cannot run on this table, or None if it can."""
        learner, layout, task = spec.learner, self.layout, self.layout.step_context.task
        if spec.family not in self.allowed or not spec.record.supports_task(task):
            return "it is excluded or does not support the task"
        if layout.n_rows > learner.max_rows or self.estimate_width(spec) > learner.max_width:
            return "the table is too large for it"
        if spec.custom and spec.custom.input_format == "text" and len(layout.texts) != 1:
            return f"it takes one text column, and the table has {len(layout.texts)} (see roles)"
        accepts_weights, has_probabilities = self._get_model_capabilities(spec)
        must_calibrate = self.needs_probabilities and layout.classify and not has_probabilities
        has_rare_class = 0 < layout.min_class_count < _MIN_CLASS_COUNT
        if has_rare_class and (must_calibrate or spec.family == "qda"):
            return f"its probabilities need at least {_MIN_CLASS_COUNT} rows of each class"
        if must_calibrate and self.split_constraint:
            return "it has no predict_proba, and calibration would ignore groups and time order"
        if self.weighted and not accepts_weights:
            return "its fit does not accept sample_weight"
        return None

    def _get_model_capabilities(self, spec: CandidateSpec) -> tuple[bool, bool]:
        if not spec.custom:
            return _get_capabilities(self._get_estimator_spec(spec).path)
        _, model = split_pipeline(spec.custom.build_estimator(dict(spec.params), self.seed))
        return accepts_sample_weight(model), hasattr(model, "predict_proba")

    def _takes_table(self, spec: CandidateSpec) -> bool:
        """Whether a user's estimator receives the table's columns, with no preprocessing."""
        input_format = spec.custom.input_format if spec.custom else "matrix"
        return input_format != "matrix" and not self.layout.is_sparse

    def _build_custom_pipeline(self, spec: CandidateSpec, custom: CustomFamily) -> Pipeline:
        assembler = PipelineAssembler(self.layout.step_context, spec.stages)
        if self._takes_table(spec):
            columns = make_table_decoder(self.layout, as_series=custom.input_format == "text")
        else:
            columns = self._build_column_transformer(spec, assembler)
        steps, model = split_pipeline(custom.build_estimator(dict(spec.params), self.seed))
        model = self._wrap_model(adapt_classifier(model), spec, assembler)
        return assembler.assemble_pipeline([("columns", columns)], model, *steps)

    def _choose_text_step(self, default: str | None) -> str | None:
        """Use character n-grams for unspaced text, and topics if all features are text."""
        schema = self.layout.step_context.schema
        if default in SPARSE_TEXT and any(c.unspaced for c in schema.get_features("text")):
            return "tfidf-chars" if self.is_step_allowed("tfidf-chars") else default
        needs_topics = default == "common-words" and is_all_text(schema)
        return "topics" if needs_topics and self.is_step_allowed("topics") else default

    def _accepts_text_step(self, spec: CandidateSpec, step: str | None) -> bool:
        family = spec.record
        if step not in SPARSE_TEXT or family.text_input == "sparse" or family.name == "lightgbm":
            return True
        return bool(family.text_classifier) and is_all_text(self.layout.step_context.schema)

    def _get_estimator_spec(self, spec: CandidateSpec) -> EstimatorSpec:
        task, tfidf_only = self.layout.step_context.task, spec.stages.get("text") in SPARSE_TEXT
        return spec.record.get_automl_spec(task, tfidf_only=tfidf_only)

    def _build_column_transformer(
        self, spec: CandidateSpec, assembler: PipelineAssembler
    ) -> ColumnTransformer:
        layout, stages, branches = self.layout, spec.stages, list[tuple[str, Any, Any]]()
        numbers = slice(0, len(layout.numeric))
        if layout.is_sparse:
            steps = assembler.build_stage("scale")
            if not spec.learner.accepts_sparse:
                svd = TruncatedSVD(self.estimate_width(spec), n_iter=2, random_state=self.seed)
                steps += [("svd", svd), ("standardize", StandardScaler())]
            branches.append(("numbers", chain_steps(steps), numbers))
            return ColumnTransformer(branches, sparse_threshold=1.0)
        if encoding := stages.get("encode"):  # Boosters expect categorical columns first.
            steps = assembler.build_stage("encode") if encoding == _TARGET_ENCODE else []
            if encoding != "one-hot" and spec.record.needs_scaling:
                steps.append(("scale", StandardScaler()))
            columns = layout.one_hot if encoding == "one-hot" else layout.ordinal
            branches.append(("categories", chain_steps(steps), slice(columns.start, columns.stop)))
        if layout.numeric:
            steps = assembler.build_numeric_steps(self._build_imputer(spec))
            branches.append(("numbers", chain_steps(steps), numbers))
        for index in layout.texts if "text" in stages else ():
            branches.append((f"text{index}", chain_steps(assembler.build_stage("text")), index))
        is_sparse = stages.get("text") in SPARSE_TEXT
        return ColumnTransformer(branches, sparse_threshold=float(is_sparse))

    def _build_imputer(self, spec: CandidateSpec) -> NamedSteps:
        """Impute even without missing values in training, since new data may have some."""
        stages = spec.stages
        is_raw = spec.keeps_columns and stages.get("expand") in (None, "ratios", "arithmetic")
        if spec.record.allows_missing and is_raw:
            return []
        by_median = self.layout.has_missing and self.layout.n_rows <= _MAX_MEDIAN_ROWS
        names = ["impute", "impute-mean"][:: 1 if by_median else -1]
        name = next((name for name in names if name in self.allowed), names[0])
        imputer = STEPS[stages.get("impute", name)].factory(self.layout.step_context)
        return [("impute", imputer.set_params(add_indicator=self.layout.has_missing))]

    def _build_layer(self, parts: tuple[str, ...]) -> Any:
        transformers = [(name, self._build_layer_part(name)) for name in parts]
        is_single = len(parts) == 1 and parts != (PASSTHROUGH,)
        return transformers[0][1] if is_single else FeatureUnion(transformers)

    def _build_layer_part(self, name: str) -> Any:
        if name == PASSTHROUGH:
            return "passthrough"
        if name in STEPS:
            return STEPS[name].factory(self.layout.step_context)
        stacked = [(name, self._get_estimator_spec(CandidateSpec(name)).build_estimator(self.seed))]
        # A voting ensemble of one model exposes its predictions as `transform`.
        if self.layout.classify:
            return make_pipeline(StandardScaler(), VotingClassifier(stacked, voting="soft"))
        return make_pipeline(StandardScaler(), VotingRegressor(stacked), StandardScaler())

    def _get_early_stopping_params(
        self, spec: CandidateSpec, assembler: PipelineAssembler
    ) -> dict[str, Any]:
        is_native = spec.stages.get("encode") == "native" and spec.keeps_columns
        params = dict(spec.params)
        for name in params.keys() & {"feature_fraction", "rsm"}:
            # A tree that samples only one or two columns cannot learn interactions.
            width = self.estimate_width(spec) if "expand" in spec.stages else self.layout.width
            params[name] = min(1.0, max(params[name], round(4 / width, 2)))
        # On small tables, border_count dominates the fit time.
        if spec.family == "catboost":
            params.setdefault("border_count", 64 if self.layout.n_rows <= 5000 else 128)
        target_steps = assembler.build_stage("target")
        return {
            "is_classifier": self.layout.classify,
            "params": params,
            "validation": "last" if self.split_constraint == "time" else "random",
            "absolute": self.absolute,
            "target": chain_steps(target_steps) if target_steps else None,
            "n_categories": len(self.layout.ordinal) if is_native else 0,
            "max_seconds": self.max_fit_seconds,
        }

    def _wrap_model(self, model: Any, spec: CandidateSpec, assembler: PipelineAssembler) -> Any:
        """Transform a regressor's target, or calibrate a classifier without probabilities."""
        if not self.layout.classify:
            scaler = [("unit", StandardScaler())] if spec.learner.scale_target else []
            return assembler.wrap_target(model, *scaler)
        if self.needs_probabilities and not hasattr(model, "predict_proba"):
            method = "sigmoid" if self.layout.n_classes == 2 else "temperature"
            return CalibratedClassifierCV(model, method=method, cv=3, ensemble=False)
        return model

    def _translate_params(self, spec: CandidateSpec, accepted: Container[str]) -> dict[str, Any]:
        params = dict(spec.params)
        if "gamma_scale" in params:
            gamma = params.pop("gamma_scale") / self._estimate_total_variance(spec)
            params["gamma"] = float(f"{gamma:.3g}")
        if "smoothing" in params:
            params["alpha" if "alpha" in accepted else "var_smoothing"] = params.pop("smoothing")
        return convert_penalty(params, accepted) if spec.family == "logistic" else params

    def estimate_width(self, spec: CandidateSpec) -> int:
        """Return the approximate number of input columns of the model."""
        n_numbers = len(self.layout.numeric)
        if self.layout.is_sparse and not spec.learner.accepts_sparse:
            return min(_MAX_SVD_COMPONENTS, self.layout.n_rows // 3, n_numbers)
        if self.layout.is_sparse:
            return self.layout.width
        if expansion := spec.stages.get("expand"):
            counts = {"rotations": 20, "arithmetic": 2 * min(n_numbers, 12) ** 2}
            n_numbers += counts.get(expansion, n_numbers**2 // 2)
        is_one_hot = spec.stages.get("encode", "one-hot") == "one-hot"
        categorical = self.layout.one_hot if is_one_hot else self.layout.ordinal
        return n_numbers + len(categorical) + 100 * len(self.layout.texts)

    def _estimate_total_variance(self, spec: CandidateSpec) -> float:
        """Approximate the sum of the column variances, which scales squared distances."""
        layout = self.layout
        if layout.is_sparse:
            return 1.0
        variance = 0.05 if spec.stages.get("scale") == "min-max" else 1.0
        return variance * len(layout.numeric) + 0.5 * len(layout.ordinal) + len(layout.texts)


@cache
def _get_capabilities(path: str) -> tuple[bool, bool]:
    """Return whether a model accepts `sample_weight`, and whether it has `predict_proba`."""
    model = EstimatorSpec(path).build_estimator(0)
    return has_fit_parameter(model, "sample_weight"), hasattr(model, "predict_proba")
