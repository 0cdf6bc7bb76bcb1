"""24 searches sampled from public GitHub code, and further ones on large tables and LightGBM.

Estimators, spaces, splitters and scorers are the authors'; the tables are public substitutes.
Rows, then folds, then spaces were reduced to about 30 CPU-seconds of scikit-learn for each search.
"""

from dataclasses import dataclass, field

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from sklearn.metrics import make_scorer, precision_score
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from benchmarks.workloads import add_scaler, make_model_grid


@dataclass(frozen=True)
class Case:
    """One search. The first word of its name is its model family."""

    estimator: object
    space: object
    table: str
    row_count: int
    encoding: str = "numeric"
    cv: object = 5
    n_folds: int | None = None  # uses only the first splits of `cv`
    scoring: object = None
    n_iter: int | None = None  # random draws from `space`
    seeded: bool = True
    options: dict = field(default_factory=dict)


def add_encoder(model, sparse_output=True, **steps):
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=sparse_output)
    numeric_steps = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    category_steps = make_pipeline(SimpleImputer(strategy="most_frequent"), one_hot)
    encoder = make_column_transformer(
        (numeric_steps, make_column_selector(dtype_include="number")),
        (category_steps, make_column_selector(dtype_exclude="number")),
    )
    return Pipeline([("encode", encoder), *steps.items(), ("model", model)])


_POWERS_OF_TEN = [0.0001, 0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0]
_CRITERIA = {"criterion": ["gini", "entropy"]}
_BOOSTING_GRID = {"n_estimators": [100, 200], "max_depth": [3, 5, 7]}
_BOOSTING_GRID |= {"learning_rate": [0.01, 0.1, 0.2]}
_XGBOOST = XGBClassifier(eval_metric="logloss", random_state=42, n_jobs=1)

# fmt: off
SAMPLED = {
    "tree_leaf_fraction": Case(
        DecisionTreeClassifier(random_state=1),
        {"max_depth": [2, 3, 4, 6, 8, 10], "min_samples_split": [2, 4, 6, 8, 9],
         "min_samples_leaf": [0.05, 0.1, 0.5, 1], **_CRITERIA},
        "german", 700, cv=KFold(10), scoring="accuracy",
    ),
    "tree_depth": Case(
        DecisionTreeClassifier(), {"max_depth": np.arange(3, 10)}, "titanic", 891, seeded=False,
    ),
    "knn_regression_one_hot": Case(
        KNeighborsRegressor(), {"n_neighbors": [2, 5, 10, 20]}, "ames_housing", 1460, cv=10,
    ),
    "ridge_alpha": Case(
        Ridge(), {"alpha": [0.01, 0.1, 1, 10, 100]},
        "california_housing", 10000, scoring="neg_mean_squared_error",
    ),
    "elastic_net_scaled": Case(
        add_scaler(ElasticNet(tol=1e-9, max_iter=30000)),
        make_model_grid(alpha=[0.06, 0.2], l1_ratio=[0.5, 1.0]),
        "concrete", 1030, cv=KFold(3, shuffle=True, random_state=822),
        scoring="neg_mean_squared_error",
    ),
    "logistic_five_solvers": Case(
        LogisticRegression(random_state=0),
        {"solver": ["newton-cg", "lbfgs", "liblinear", "sag", "saga"], "C": range(1, 10),
         "max_iter": np.linspace(50, 99, 13).round().astype(int).tolist()},
        "bank_marketing", 700, "min_max", n_folds=2,
    ),
    "logistic_tfidf": Case(
        Pipeline([("words", TfidfVectorizer(use_idf=False, norm="l1")),
                  ("model", LogisticRegression(solver="liblinear", C=10))]),
        {"words__max_df": [0.25, 0.75], "words__stop_words": ["english", None],
         "words__max_features": [2500, None], "words__ngram_range": [(1, 1), (1, 2)],
         "model__l1_ratio": [1.0, 0.0]},
        "news3000", 700, cv=3, n_folds=2, scoring="accuracy", seeded=False,
    ),
    "logistic_unscaled": Case(
        LogisticRegression(),
        {"C": [0.01, 0.1, 1, 10, 100], "solver": ["liblinear", "lbfgs"],
         "max_iter": [100, 200, 300]},
        "bank_marketing", 10000, scoring="f1",
    ),
    "mlp_precision": Case(
        MLPClassifier(random_state=42),
        {"hidden_layer_sizes": [(50,), (100,)], "learning_rate_init": [0.001, 0.01]},
        "spambase", 4601, "standard", cv=3, scoring=make_scorer(precision_score, zero_division=0),
    ),
    "forest_feature_selection": Case(
        add_encoder(RandomForestClassifier(200, random_state=42), False, select=SelectKBest()),
        {"select__k": [15, 30, "all"], **make_model_grid(
            max_depth=[None, 6], min_samples_leaf=[1, 3], class_weight=[None, "balanced"])},
        "splice", 700, "raw", cv=StratifiedKFold(5, shuffle=True, random_state=42), n_folds=2,
        scoring="f1_macro", options={"return_train_score": True},
    ),
    "forest_balanced_small": Case(
        RandomForestClassifier(class_weight="balanced", random_state=42),
        {"n_estimators": [100, 200], "max_depth": [10, 20, None], "min_samples_split": [2, 5]},
        "telco_churn", 1400, "standard", scoring="f1",
    ),
    "forest_regression_mixed_columns": Case(
        add_encoder(RandomForestRegressor(random_state=42)),
        make_model_grid(n_estimators=[100, 200], max_depth=[None, 20], min_samples_split=[2, 5]),
        "ames_housing", 700, "raw", cv=3, n_folds=2, scoring="r2",
    ),
    "forest_regression_depth": Case(
        RandomForestRegressor(random_state=42),
        {"n_estimators": [100, 300], "max_depth": [None, 5, 10], "min_samples_split": [2, 5, 10]},
        "california_housing", 700, cv=3, n_folds=2, scoring="r2",
    ),
    "forest_randomized": Case(
        RandomForestClassifier(),
        {"n_estimators": np.arange(100, 1500, 100), "max_depth": np.arange(1, 20), **_CRITERIA},
        "vehicle", 700, n_folds=2, scoring="accuracy", n_iter=8, seeded=False,
    ),
    "forest_many_trees": Case(
        RandomForestClassifier(min_samples_leaf=2, min_samples_split=10),
        {"max_depth": [50, 100, 200], "max_features": [2, 3], "n_estimators": [300, 600]},
        "titanic", 700, "standard", cv=10, n_folds=2, seeded=False,
    ),
    "forest_regression_criterion": Case(
        Pipeline([("scale", MinMaxScaler()), ("model", RandomForestRegressor(max_depth=100))]),
        make_model_grid(
            n_estimators=[1, 100], min_samples_split=[2, 4], min_samples_leaf=[1, 10],
            bootstrap=[True, False], criterion=["squared_error", "absolute_error"]),
        "concrete", 700, n_folds=2, seeded=False,
    ),
    "svc_text": Case(
        Pipeline([("words", CountVectorizer()), ("tfidf", TfidfTransformer()),
                  ("model", SVC(kernel="linear"))]),
        make_model_grid(C=[1, 2, *range(4, 13)]), "news3000", 1300, cv=2,
    ),
    "svc_linear": Case(SVC(kernel="linear"), {"C": [0.1, 1.0, 10.0]}, "titanic", 891, "standard"),
    "svc_probability": Case(
        add_scaler(SVC(probability=True, random_state=1)),
        [make_model_grid(C=_POWERS_OF_TEN, kernel=["linear"]),
         make_model_grid(C=_POWERS_OF_TEN, gamma=_POWERS_OF_TEN, kernel=["rbf"])],
        "phoneme", 700, cv=10, n_folds=2, scoring="accuracy",
    ),
    "histogram_time_series": Case(
        HistGradientBoostingClassifier(
            early_stopping=True, validation_fraction=0.12, n_iter_no_change=22,
            class_weight="balanced", random_state=42),
        {"learning_rate": [0.02, 0.03, 0.045, 0.06], "max_depth": [4, 5, 6, 7],
         "max_iter": [350, 500, 650], "min_samples_leaf": [35, 50, 70, 100],
         "l2_regularization": [0.5, 1.0, 2.0, 5.0, 10.0]},
        "vehicle", 700, cv=TimeSeriesSplit(4), n_folds=2, scoring="neg_log_loss", n_iter=16,
    ),
    "xgboost_mixed_columns": Case(
        add_encoder(_XGBOOST),
        make_model_grid(**_BOOSTING_GRID | {"n_estimators": [100, 200, 300]}),
        "telco_churn", 7043, "raw", scoring="accuracy", n_iter=5,
    ),
    "xgboost_roc_auc": Case(_XGBOOST, _BOOSTING_GRID, "bank_marketing", 4100, scoring="roc_auc"),
    "xgboost_child_weight": Case(
        _XGBOOST,
        {"max_depth": [2, 4, 7, 9], "n_estimators": [60, 140, 180],
         "learning_rate": [0.1, 0.01, 0.05], "min_child_weight": [1, 5]},
        "spambase", 700, cv=StratifiedKFold(10, shuffle=True, random_state=1), n_folds=2,
        scoring="accuracy",
    ),
    "xgboost_subsample": Case(
        _XGBOOST,
        _BOOSTING_GRID | {"max_depth": [3, 4, 5], "subsample": [0.8, 1],
                          "colsample_bytree": [0.8, 1]},
        "titanic", 891, cv=3, scoring="accuracy",
    ),
}

_LARGE_GRID = {"n_estimators": [6, 12], "max_depth": [12, None]}
_LIGHTGBM_GRID = {"n_estimators": [100, 200], "num_leaves": [15, 31], "learning_rate": [0.03, 0.1]}
_LIGHTGBM_PARAMS = {"random_state": 42, "n_jobs": 1, "verbose": -1}
#: Written for this benchmark, and not part of the geometric mean of `SAMPLED`.
ADDITIONAL = {
    "forest_100000_rows": Case(
        RandomForestClassifier(random_state=0), _LARGE_GRID, "generated_classes", 100_000, cv=3,
    ),
    "forest_regression_50000_rows": Case(
        RandomForestRegressor(random_state=0), _LARGE_GRID, "generated_values", 50_000, cv=3,
    ),
    "lightgbm_one_hot": Case(
        LGBMClassifier(**_LIGHTGBM_PARAMS), _LIGHTGBM_GRID, "telco_churn", 7043, scoring="roc_auc",
    ),
    "lightgbm_regression": Case(
        LGBMRegressor(**_LIGHTGBM_PARAMS), _LIGHTGBM_GRID, "california_housing", 5000,
    ),
}
# fmt: on
CASES = SAMPLED | ADDITIONAL
