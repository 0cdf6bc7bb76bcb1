"""The registry of preprocessing steps."""

from collections.abc import Callable, Iterable
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectPercentile, f_classif, f_regression
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import KFold
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    SplineTransformer,
    StandardScaler,
    TargetEncoder,
)

from foldwise._utils.formatting import quote_value
from foldwise.errors import InputError
from foldwise.tables import Schema, Task

# Limits on one-hot columns, per feature and in total. Infrequent categories share a column.
MAX_CATEGORIES = 30
MAX_ENCODED_WIDTH = 1000
MAX_TERMS = 100_000
MAX_POLYNOMIAL_INPUTS = 100
_NYSTROEM_COMPONENTS = 600

PreprocessingStage = Literal[
    "impute", "expand", "scale", "encode", "dates", "text", "select", "reduce", "target"
]


class StepContext(NamedTuple):
    """The inputs of a step factory. It contains no data values, so nothing can leak."""

    task: Task
    schema: Schema
    seed: int | None


class PreprocessingStep(NamedTuple):
    """A transformer factory. A pipeline has at most one step per stage."""

    stage: PreprocessingStage
    factory: Callable[[StepContext], Any]


def _make_imputer(strategy: str) -> SimpleImputer:
    return SimpleImputer(strategy=strategy, add_indicator=True, keep_empty_features=True)


def _make_quantile_transformer(context: StepContext) -> QuantileTransformer:
    return QuantileTransformer(
        n_quantiles=min(1000, context.schema.n_rows // 3),
        output_distribution="normal",
        random_state=context.seed,
    )


def _make_one_hot_encoder(context: StepContext) -> OneHotEncoder:
    cardinalities = [column.n_distinct + 1 for column in context.schema.get_features("category")]
    valid_limits = (
        limit
        for limit in range(MAX_CATEGORIES, 2, -1)
        if sum(min(count, limit) for count in cardinalities) <= MAX_ENCODED_WIDTH
    )
    return OneHotEncoder(
        handle_unknown="infrequent_if_exist",
        max_categories=next(valid_limits, 2),
        sparse_output=False,
    )


def _make_ordinal_encoder(_: StepContext) -> OrdinalEncoder:
    return OrdinalEncoder(
        handle_unknown="use_encoded_value",
        unknown_value=-1,
        encoded_missing_value=-2,
        max_categories=255,
    )


def _make_target_encoder(context: StepContext) -> TargetEncoder:
    # With "auto", an integer regression target would be treated as multiclass.
    return TargetEncoder(
        target_type="continuous" if context.task == "regression" else "auto",
        cv=KFold(5, shuffle=True, random_state=context.seed),
    )


def _make_datetime_encoder(_: StepContext) -> Any:
    from skrub import DatetimeEncoder

    return DatetimeEncoder(add_weekday=True)


def _make_word_tfidf(_: StepContext) -> TfidfVectorizer:
    return TfidfVectorizer(sublinear_tf=True, max_features=MAX_TERMS)


def _make_char_tfidf(_: StepContext) -> TfidfVectorizer:
    return TfidfVectorizer(
        analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True, max_features=MAX_TERMS
    )


def _make_combined_tfidf(context: StepContext) -> FeatureUnion:
    return FeatureUnion(
        [("words", _make_word_tfidf(context)), ("characters", _make_char_tfidf(context))]
    )


def _make_feature_selector(context: StepContext) -> SelectPercentile:
    score_func = f_classif if context.task == "classification" else f_regression
    # 50% of a single feature would select none.
    is_single = len(context.schema.features) == 1 and context.schema.is_numeric
    return SelectPercentile(score_func, percentile=100 if is_single else 50)


def _make_polynomial_features(context: StepContext) -> PolynomialFeatures:
    n_features = len(context.schema.get_features("number"))
    if n_features > MAX_POLYNOMIAL_INPUTS:
        raise InputError(
            f"Step polynomial supports at most {MAX_POLYNOMIAL_INPUTS} numeric columns, "
            f"got {n_features:,}.",
            parameter="preparation",
            hint="Drop columns, or remove the step.",
        )
    return PolynomialFeatures(include_bias=False)


def _make_standalone_transformer(function_name: str) -> FunctionTransformer:
    return FunctionTransformer(resolve_name(f"foldwise.auto._standalone.features:{function_name}"))


def _make_clipped_scaler(_: StepContext) -> Any:
    return make_pipeline(StandardScaler(), _make_standalone_transformer("clip_z_scores"))


def _make_arcsinh_scaler(_: StepContext, *next_steps: Any) -> Any:
    return make_pipeline(StandardScaler(), FunctionTransformer(np.arcsinh), *next_steps)


def _make_log_scaler(_: StepContext) -> Any:
    return make_pipeline(FunctionTransformer(np.arcsinh), StandardScaler())


def _make_splines(context: StepContext) -> Any:
    return _make_arcsinh_scaler(context, SplineTransformer(n_knots=6, degree=2))


def _make_log_transformer(_: StepContext) -> FunctionTransformer:
    return FunctionTransformer(np.log1p, np.expm1, check_inverse=False)


def _make_arithmetic_features(context: StepContext) -> Any:
    """Use fewer pairs on more rows, for at most about five million cells."""
    max_columns = int(np.clip((2_500_000 / context.schema.n_rows) ** 0.5, 3, 12))
    step_class = resolve_name("foldwise.auto._standalone.arithmetic:ArithmeticFeatures")
    return step_class(context.task == "classification", max_columns)


def _make_rotations(context: StepContext) -> FeatureUnion:
    """Append principal components and discriminant axes to the numeric columns."""
    n_components = min(16, len(context.schema.get_features("number")))
    projections = [("pca", PCA(n_components, svd_solver="covariance_eigh"))]
    if context.task == "classification":
        projections.append(("lda", LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.01)))
    projection = make_pipeline(StandardScaler(), FeatureUnion(projections))
    return FeatureUnion([("kept", "passthrough"), ("turned", projection)])


def _make_kernel_map(context: StepContext) -> Nystroem:
    n_components = min(_NYSTROEM_COMPONENTS, context.schema.n_rows // 2)
    return Nystroem(n_components=n_components, random_state=context.seed)


def _make_tfidf(context: StepContext, **options: Any) -> TfidfVectorizer:
    if any(column.unspaced for column in context.schema.get_features("text")):
        options |= {"analyzer": "char_wb", "ngram_range": (1, 3)}
    return TfidfVectorizer(sublinear_tf=True, token_pattern=r"\w+", **options)


def _make_bigram_tfidf(context: StepContext) -> TfidfVectorizer:
    return _make_tfidf(context, ngram_range=(1, 2), min_df=2, max_features=MAX_TERMS)


def _make_common_words(context: StepContext) -> TfidfVectorizer:
    return _make_tfidf(context, max_features=int(np.clip(context.schema.n_rows // 30, 10, 200)))


def _make_topics(context: StepContext) -> Any:
    svd = TruncatedSVD(min(100, context.schema.n_rows // 3), n_iter=2, random_state=context.seed)
    return make_pipeline(_make_tfidf(context, max_features=10_000), svd, StandardScaler())


#: The steps of `tune` and `compare`. All are from scikit-learn or skrub, so exported code does not
#: need foldwise.
PREPROCESSING = {
    "impute": PreprocessingStep("impute", lambda _: _make_imputer("median")),
    "impute-mean": PreprocessingStep("impute", lambda _: _make_imputer("mean")),
    "standard": PreprocessingStep("scale", lambda _: StandardScaler()),
    "min-max": PreprocessingStep("scale", lambda _: MinMaxScaler()),
    "robust": PreprocessingStep("scale", lambda _: RobustScaler()),
    "power": PreprocessingStep("scale", lambda _: PowerTransformer()),
    "quantile": PreprocessingStep("scale", _make_quantile_transformer),
    "one-hot": PreprocessingStep("encode", _make_one_hot_encoder),
    "ordinal": PreprocessingStep("encode", _make_ordinal_encoder),
    "target-encode": PreprocessingStep("encode", _make_target_encoder),
    "date-parts": PreprocessingStep("dates", _make_datetime_encoder),
    "tfidf-words": PreprocessingStep("text", _make_word_tfidf),
    "tfidf-chars": PreprocessingStep("text", _make_char_tfidf),
    "tfidf-both": PreprocessingStep("text", _make_combined_tfidf),
    "polynomial": PreprocessingStep("expand", _make_polynomial_features),
    "select": PreprocessingStep("select", _make_feature_selector),
    "pca": PreprocessingStep("reduce", lambda _: PCA(0.95)),
    "log-target": PreprocessingStep("target", _make_log_transformer),
    "power-target": PreprocessingStep("target", lambda _: PowerTransformer()),
    "quantile-target": PreprocessingStep("target", _make_quantile_transformer),
    "standard-target": PreprocessingStep("target", lambda _: StandardScaler()),
}
#: All steps. Only AutoML uses the additional ones.
STEPS = PREPROCESSING | {
    "clipped": PreprocessingStep("scale", _make_clipped_scaler),
    "squash": PreprocessingStep("scale", _make_arcsinh_scaler),
    "log": PreprocessingStep("scale", _make_log_scaler),
    "splines": PreprocessingStep("scale", _make_splines),
    # The training maximum of a rare column can be far below its values in new rows.
    "max-abs": PreprocessingStep("scale", lambda _: MaxAbsScaler(clip=True)),
    "native": PreprocessingStep("encode", lambda _: "passthrough"),  # The booster encodes.
    "ratios": PreprocessingStep("expand", lambda _: _make_standalone_transformer("append_ratios")),
    "arithmetic": PreprocessingStep("expand", _make_arithmetic_features),
    "rotations": PreprocessingStep("expand", _make_rotations),
    "kernel-map": PreprocessingStep("reduce", _make_kernel_map),
    "common-words": PreprocessingStep("text", _make_common_words),
    "topics": PreprocessingStep("text", _make_topics),
    "tfidf-pairs": PreprocessingStep("text", _make_bigram_tfidf),
}
#: AutoML extracts date parts once, before the search.
AUTOML_STEPS = {name: step for name, step in STEPS.items() if step.stage != "dates"}


def resolve_steps(names: Iterable[str]) -> dict[str, str]:
    """Validate `names` against `PREPROCESSING`, and return them by stage."""
    stages: dict[str, str] = {}
    for name in names:
        if name not in PREPROCESSING:
            raise InputError(
                f"Unknown preprocessing step {quote_value(name)}.",
                parameter="preparation",
                hint=f"Use one of {', '.join(PREPROCESSING)}.",
            )
        stage = PREPROCESSING[name].stage
        if (other := stages.setdefault(stage, name)) != name:
            message = f"Steps {other} and {name} both belong to the {stage} stage."
            raise InputError(message, parameter="preparation", hint="Use only one.")
    return stages
