"""The model registry: one record per family, in the order of the default suite."""

from math import inf
from typing import Any

from foldwise._utils.logistic import convert_penalty
from foldwise.catalogue._early_stopped import EARLY_STOPPED_FAMILIES
from foldwise.catalogue._family import (
    AutoMLSpec,
    EstimatorSpec,
    Grid,
    ModelFamily,
    SpaceBranch,
    SpaceContext,
    SuiteSpec,
)
from foldwise.catalogue._record_parts import (
    NO_LIMITS,
    log_uniform,
    make_leaf_size_range,
    make_specs,
)
from foldwise.search._dimensions import Categorical, Integer, Real


def _make_log_grid(low: int, high: int) -> list[float]:
    """Return two values per decade, from 10**low to 10**high."""
    return [float(f"{10 ** (step / 2):.2g}") for step in range(2 * low, 2 * high + 1)]


def _make_linear_regressor(name: str, class_name: str, **options: Any) -> ModelFamily:
    return ModelFamily(name, None, EstimatorSpec(f"sklearn.linear_model.{class_name}"), **options)


def _make_forest(name: str, prefix: str, default_limits: tuple[float, float, float]) -> ModelFamily:
    grid = {"n_estimators": _N_ESTIMATORS}
    return ModelFamily(
        name,
        EstimatorSpec(f"{prefix}Classifier", {**grid, "max_features": ["sqrt", "log2"]}),
        # Regression forests score best with most of the features at each split.
        EstimatorSpec(f"{prefix}Regressor", {**grid, "max_features": ["sqrt", 1.0]}),
        needs_scaling=False,
        space=lambda context: {
            "n_estimators": Integer(50, 500, log=True),
            "max_features": Real(0.05, 1.0, log=context.is_classifier),
            "min_samples_leaf": make_leaf_size_range(context),
        },
        default_limits=default_limits,
        automl=AutoMLSpec(
            {"max_features": log_uniform(0.05, 1.0), "min_samples_leaf": Integer(1, 20, log=True)},
            _TREE_STEPS,
            accepts_sparse=True,
            max_rows=50_000,
        ),
    )


def _make_knn_space(context: SpaceContext) -> SpaceBranch:
    space: SpaceBranch = {
        "n_neighbors": Integer(1, max(1, min(30, context.n_rows // 2))),
        "weights": Categorical(_KNN_WEIGHTS),
    }
    if context.has_text:  # TF-IDF is sparse, which few metrics support.
        return space | {"metric": Categorical(["euclidean", "manhattan", "cosine"])}
    return space | {
        "metric": Categorical(["euclidean", "manhattan", "minkowski", "hamming"]),
        "p": log_uniform(1, 5, when={"metric": "minkowski"}),
    }


def _make_svm_space(context: SpaceContext) -> SpaceBranch:
    scale = context.target_scale
    space: SpaceBranch = {
        "kernel": Categorical(["rbf", "poly", "sigmoid"], prior=[2, 1, 1]),
        "C": log_uniform(1e-2 * scale, 1e3 * scale),
        # "poly" keeps gamma="scale": with a large gamma its fit may not terminate.
        "gamma": log_uniform(1e-4, 10, when={"kernel": ["rbf", "sigmoid"]}),
        "degree": Integer(1, 4, when={"kernel": "poly"}),
        "coef0": Real(0, 1, when={"kernel": "poly"}),
    }
    if not context.is_classifier:
        space["epsilon"] = log_uniform(1e-3 * scale, scale)
    return space


def _make_naive_bayes_space(context: SpaceContext) -> SpaceBranch:
    if "alpha" in context.params:
        return {"alpha": log_uniform(1e-7, 10)}
    return {"var_smoothing": log_uniform(1e-9, 1)}


SCALERS = ("clipped", "standard", "squash", "log", "min-max", "power", "quantile")

_N_ESTIMATORS = [10, 100, 1000]
_KNN_WEIGHTS = ["uniform", "distance"]
_RIDGE_GRID = {"alpha": [step / 10 for step in range(1, 11)]}
_SVM_GRID: Grid = {"kernel": ["poly", "rbf", "sigmoid"], "C": [50, 10, 1.0, 0.1, 0.01]}
_LINEAR_SVM_GRID = {"C": [10, 1.0, 0.1, 0.01]}
# The squared loss is independent of the target's scale.
_LINEAR_SVR_PARAMS = {"loss": "squared_epsilon_insensitive", "dual": False}
# Only the eigen solver supports collinear columns, or a class with fewer samples than features.
_QDA_PARAMS = {"solver": "eigen", "shrinkage": 0.1, "tol": 1e-12}
_TREE_STEPS = {"encode": ("ordinal", "one-hot", "target-encode")}
_LINEAR_STEPS = {"expand": (None, "polynomial"), "scale": (*SCALERS, "splines")}
_L1_SUITE = SuiteSpec({"alpha": 0.01}, scale_target=True)
_DISCRIMINANT_AUTOML = AutoMLSpec(
    {"shrinkage": log_uniform(1e-4, 1)},
    sweep={"shrinkage": [0.0001, 0.01, 0.03, 0.1, 0.3, 0.6]},
    max_width=500,
)

_RECORDS = (
    ModelFamily(
        "logistic",
        EstimatorSpec(
            "sklearn.linear_model.LogisticRegression",
            {"solver": ["newton-cg", "lbfgs", "liblinear"], "C": [100, 10, 1.0, 0.1, 0.01]},
            {"max_iter": 1000},
        ),
        text_input="sparse",
        # This range is its own inverse.
        space=lambda context: convert_penalty(
            {"C": log_uniform(1e-4, 1e4)}, context.params, invert=lambda dimension: dimension
        ),
        default_limits=NO_LIMITS,
        automl=AutoMLSpec(
            {"C": log_uniform(1e-3, 1e3)},
            {**_LINEAR_STEPS, "reduce": (None, "kernel-map")},
            sweep={"C": _make_log_grid(-2, 2)},
            params={"max_iter": 300},
            accepts_sparse=True,
        ),
    ),
    _make_linear_regressor("linear", "LinearRegression"),
    ModelFamily(
        "ridge",
        EstimatorSpec("sklearn.linear_model.RidgeClassifier", _RIDGE_GRID),
        EstimatorSpec("sklearn.linear_model.Ridge", _RIDGE_GRID),
        text_input="sparse",
        space=lambda _: {"alpha": log_uniform(1e-4, 1e4)},
        default_limits=NO_LIMITS,
        automl=AutoMLSpec(
            {"alpha": log_uniform(1e-3, 1e4)},
            _LINEAR_STEPS,
            sweep={"alpha": _make_log_grid(-2, 3)},
            accepts_sparse=True,
        ),
    ),
    ModelFamily(
        "passive-aggressive",
        EstimatorSpec("sklearn.linear_model.SGDClassifier"),
        text_input="sparse",
        suite=SuiteSpec({"penalty": None, "learning_rate": "pa1", "eta0": 1.0}),
    ),
    _make_linear_regressor("lasso", "Lasso", suite=_L1_SUITE),
    _make_linear_regressor("elastic-net", "ElasticNet", suite=_L1_SUITE),
    _make_linear_regressor(
        "huber",
        "HuberRegressor",
        suite=SuiteSpec({"max_iter": 1000}),
        automl=AutoMLSpec(
            {"alpha": log_uniform(1e-4, 100), "epsilon": log_uniform(1, 3)},
            _LINEAR_STEPS,
            sweep={"epsilon": [1.0, 1.35]},
            params={"max_iter": 200},
            scale_target=True,
            max_rows=50_000,
        ),
    ),
    _make_linear_regressor("bayesian-ridge", "BayesianRidge"),
    ModelFamily(
        "linear-svc",
        EstimatorSpec("sklearn.svm.LinearSVC", _LINEAR_SVM_GRID),
        # `intercept_scaling` reduces liblinear's penalty on the intercept.
        EstimatorSpec(
            "sklearn.svm.LinearSVR",
            _LINEAR_SVM_GRID,
            {**_LINEAR_SVR_PARAMS, "intercept_scaling": 10.0},
        ),
        text_input="sparse",
        space=lambda _: {"C": log_uniform(1e-4, 100)},
        suite=SuiteSpec(regression_params=_LINEAR_SVR_PARAMS, scale_target=True),
        automl=AutoMLSpec(
            {"C": log_uniform(1e-3, 30)}, accepts_sparse=True, scale_target=True, max_rows=100_000
        ),
    ),
    ModelFamily(
        "lda",
        EstimatorSpec(
            "sklearn.discriminant_analysis.LinearDiscriminantAnalysis",
            {"shrinkage": [step / 100 for step in range(100)]},
            {"solver": "lsqr"},
        ),
        space=lambda _: {"shrinkage": Real(0, 1)},
        default_limits=(inf, 5_000_000, 500),
        automl=_DISCRIMINANT_AUTOML,
    ),
    ModelFamily(
        "qda",
        EstimatorSpec(
            "sklearn.discriminant_analysis.QuadraticDiscriminantAnalysis",
            {"shrinkage": [0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9]},
            _QDA_PARAMS,
        ),
        space=lambda _: {"shrinkage": log_uniform(1e-3, 1)},
        suite=SuiteSpec({**_QDA_PARAMS, "shrinkage": 0.01}),
        automl=_DISCRIMINANT_AUTOML,
    ),
    ModelFamily(
        "naive-bayes",
        EstimatorSpec(
            "sklearn.naive_bayes.GaussianNB",
            {"var_smoothing": [float(f"1e{power}") for power in range(-9, 1)]},
        ),
        text_classifier=EstimatorSpec(
            "sklearn.naive_bayes.MultinomialNB",
            {"alpha": [float(f"1e{power}") for power in range(-7, 1)]},
        ),
        space=_make_naive_bayes_space,
        default_limits=NO_LIMITS,
        automl=AutoMLSpec({"smoothing": log_uniform(1e-3, 1)}),
    ),
    ModelFamily(
        "svc",
        EstimatorSpec("sklearn.svm.SVC", _SVM_GRID),
        EstimatorSpec("sklearn.svm.SVR", _SVM_GRID),
        text_input="sparse",
        may_hang=True,
        space=_make_svm_space,
        default_limits=(2_000, 500_000, inf),
        suite=SuiteSpec(max_rows=20_000, scale_target=True),
        automl=AutoMLSpec(
            {
                "kernel": Categorical(["rbf", "poly", "sigmoid"], prior=[4, 1, 1]),
                "C": log_uniform(0.03, 300),
                "gamma_scale": log_uniform(0.02, 20),
                "degree": Integer(2, 3, when={"kernel": "poly"}),
                "coef0": Real(0, 1, when={"kernel": "poly"}),
            },
            sweep={"C": _make_log_grid(-1, 2), "gamma_scale": [0.1, 0.3, 1.0, 2.0, 4.0]},
            regression_space={"epsilon": log_uniform(0.01, 0.5)},
            params={"max_iter": 1_000_000},  # libsvm does not converge on some data.
            accepts_sparse=True,
            scale_target=True,
            time_exponent=2,
            max_rows=10_000,
        ),
    ),
    ModelFamily(
        "gaussian-process",
        *make_specs("sklearn.gaussian_process.GaussianProcess"),
        suite=SuiteSpec(regression_params={"alpha": 0.1, "normalize_y": True}, max_rows=2_000),
    ),
    ModelFamily("sgd", *make_specs("sklearn.linear_model.SGD"), text_input="sparse"),
    ModelFamily(
        "knn",
        *make_specs(
            "sklearn.neighbors.KNeighbors",
            {
                "n_neighbors": list(range(1, 20, 2)),
                "weights": _KNN_WEIGHTS,
                "metric": ["euclidean", "manhattan", "minkowski"],
            },
        ),
        text_input="sparse",
        space=_make_knn_space,
        default_limits=(10_000, 500_000, inf),
        automl=AutoMLSpec(
            {
                "n_neighbors": Integer(1, 50, log=True),
                "weights": Categorical(_KNN_WEIGHTS),
                "p": Categorical([1, 2]),
            },
            sweep={
                "n_neighbors": [1, 2, 3, 5, 7, 11, 15, 25],
                "weights": _KNN_WEIGHTS,
                "p": [1, 2],
            },
            accepts_sparse=True,
            time_exponent=1.8,
            max_rows=30_000,
        ),
    ),
    ModelFamily("tree", *make_specs("sklearn.tree.DecisionTree"), needs_scaling=False),
    ModelFamily("extra-tree", *make_specs("sklearn.tree.ExtraTree"), needs_scaling=False),
    ModelFamily("adaboost", *make_specs("sklearn.ensemble.AdaBoost"), needs_scaling=False),
    ModelFamily(
        "bagging",
        *make_specs("sklearn.ensemble.Bagging", {"n_estimators": _N_ESTIMATORS}),
        needs_scaling=False,
        space=lambda _: {
            "n_estimators": Integer(10, 300, log=True),
            "max_samples": Real(0.3, 1.0),
            "max_features": Real(0.3, 1.0),
        },
        default_limits=(500, 15_000, inf),
        automl=AutoMLSpec(
            {"max_samples": Real(0.3, 1.0), "max_features": Real(0.3, 1.0)},
            _TREE_STEPS,
            max_rows=2000,
        ),
    ),
    _make_forest("forest", "sklearn.ensemble.RandomForest", (2_000, 100_000, inf)),
    _make_forest("extra-trees", "sklearn.ensemble.ExtraTrees", (1_000, 30_000, inf)),
    ModelFamily(
        "boosting",
        *make_specs(
            "sklearn.ensemble.GradientBoosting",
            {
                "n_estimators": _N_ESTIMATORS,
                "learning_rate": [0.001, 0.01, 0.1],
                "subsample": [0.5, 0.7, 1.0],
                "max_depth": [3, 7, 9],
            },
        ),
        needs_scaling=False,
        space=lambda context: {
            "n_estimators": Integer(30, 1000, log=True),
            "learning_rate": log_uniform(0.005, 0.3),
            "max_depth": Integer(1, 8),
            "subsample": Real(0.5, 1.0),
            "max_features": Real(0.1, 1.0),
            "min_samples_leaf": make_leaf_size_range(context, 50),
        },
        automl=AutoMLSpec(
            {
                "n_estimators": Integer(50, 600, log=True),
                "learning_rate": log_uniform(0.01, 0.2),
                "max_depth": Integer(1, 8),
                "subsample": Real(0.5, 1.0),
                "max_features": log_uniform(0.1, 1.0),
            },
            _TREE_STEPS,
            max_rows=2000,
        ),
    ),
    *EARLY_STOPPED_FAMILIES,
    ModelFamily(
        "kernel-ridge",
        regressor=EstimatorSpec("sklearn.kernel_ridge.KernelRidge", {}, {"kernel": "laplacian"}),
        suite=None,
        automl=AutoMLSpec(
            {
                "kernel": Categorical(["laplacian", "rbf"]),
                "alpha": log_uniform(1e-3, 10),
                "gamma_scale": log_uniform(0.03, 10),
            },
            scale_target=True,
            time_exponent=2.3,
            max_rows=4000,
        ),
    ),
    ModelFamily("baseline", *make_specs("sklearn.dummy.Dummy"), suite=None, automl=AutoMLSpec({})),
)
REGISTRY = {family.name: family for family in _RECORDS}
