"""The classic (T) and everyday (E) searches, each runnable with any library's search classes.

The classic ones follow J. Brownlee's Machine Learning Mastery tutorials and the book
"Learning scikit-learn".
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import loguniform
from sklearn.compose import ColumnTransformer
from sklearn.datasets import make_blobs, make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    BaggingClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import (
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    RepeatedStratifiedKFold,
    TimeSeriesSplit,
)
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

DATA = Path(os.environ.get("BENCH_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))

CV_10X3 = RepeatedStratifiedKFold(n_splits=10, n_repeats=3, random_state=1)
CV_3_FOLD = KFold(3, shuffle=True, random_state=0)
N_ESTIMATORS_GRID = {"n_estimators": [10, 100, 1000]}
SOLVERS = ["newton-cg", "lbfgs", "liblinear"]
MIN_SAMPLES_GRID = {"min_samples_split": [2, 5, 10], "min_samples_leaf": [1, 2, 4]}


@dataclass(frozen=True)
class Workload:
    title: str
    data: Callable
    estimator: object
    grid: object = None  # None: plain cross_val_score
    cv: object = CV_10X3
    scoring: object = "accuracy"
    min_speedup: float = 1
    n_iter: int | None = None  # random draws from the grid
    outer: object = None  # folds of a cross_val_score around the search
    options: dict = field(default_factory=dict)
    n_folds: int | None = None  # only the first few, where scikit-learn takes over two minutes
    seeded: bool = True


def load_blobs():
    return make_blobs(1000, n_features=100, centers=2, cluster_std=20, random_state=1)


def make_synthetic_loader(n_features, n_informative, seed):
    n_redundant = n_features - n_informative
    return lambda: make_classification(
        1000, n_features, n_informative=n_informative, n_redundant=n_redundant, random_state=seed
    )


def make_standard_loader(name):
    def load():
        frame = pd.read_csv(DATA / "standard" / f"{name}.csv", header=None)
        return frame.iloc[:, :-1].to_numpy(), frame.iloc[:, -1].to_numpy()

    return load


def make_table_loader(name):
    def load():
        frame = pd.read_csv(DATA / "tables" / f"{name}.csv.gz")
        return frame.iloc[:, :-1].select_dtypes("number"), frame.iloc[:, -1]

    return load


def load_spambase():
    X, y = make_table_loader("spambase")()
    return X.to_numpy(), y.to_numpy()  # XGBoost rejects the brackets in the column names.


def load_telco():
    frame = pd.read_csv(DATA / "tables" / "telco_churn.csv.gz", na_values=" ")
    return frame.iloc[:, 1:-1], frame.iloc[:, -1]


def load_news():
    frame = pd.read_csv(DATA / "text" / "news3000.csv.gz", keep_default_na=False)
    return frame.iloc[:, 0].tolist(), frame.iloc[:, -1].to_numpy()


def add_tfidf(model):
    pattern = r"\b[a-z0-9_\-\.]+[a-z][a-z0-9_\-\.]+\b"
    vectorizer = TfidfVectorizer(stop_words="english", token_pattern=pattern)
    return Pipeline([("words", vectorizer), ("model", model)])


def add_scaler(model):
    return Pipeline([("scale", StandardScaler()), ("model", model)])


def make_model_grid(**grid):
    return {f"model__{name}": values for name, values in grid.items()}


def make_churn_forest():
    numeric_columns = ["tenure", "MonthlyCharges", "TotalCharges"]
    preprocessor = ColumnTransformer(
        [("numbers", make_pipeline(SimpleImputer(), StandardScaler()), numeric_columns)],
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    forest = RandomForestClassifier(class_weight="balanced", random_state=42)
    return Pipeline([("columns", preprocessor), ("model", forest)])


def make_smote_xgboost():
    try:
        from imblearn.over_sampling import SMOTE
        from imblearn.pipeline import Pipeline
        from xgboost import XGBClassifier
    except ImportError as error:
        print(f"E3 is skipped: {error}")
        return None
    return Pipeline([("smote", SMOTE(random_state=42)), ("model", XGBClassifier(random_state=42))])


_REGULARIZATION = loguniform(1e-5, 100)

CLASSIC = {
    "T1": Workload(
        "logistic regression",
        load_blobs,
        LogisticRegression(random_state=1),
        {"solver": SOLVERS, "C": [100, 10, 1, 0.1, 0.01]},
        min_speedup=1.1,
    ),
    "T2": Workload(
        "ridge classifier",
        load_blobs,
        RidgeClassifier(random_state=1),
        {"alpha": [step / 10 for step in range(1, 11)]},
        min_speedup=8,
    ),
    "T3": Workload(
        "nearest neighbours",
        load_blobs,
        KNeighborsClassifier(),
        {
            "n_neighbors": range(1, 21, 2),
            "weights": ["uniform", "distance"],
            "metric": ["euclidean", "manhattan", "minkowski"],
        },
        min_speedup=15,
    ),
    "T4": Workload(
        "SVC",
        load_blobs,
        SVC(random_state=1),
        {"kernel": ["poly", "rbf", "sigmoid"], "C": [50, 10, 1, 0.1, 0.01]},
        min_speedup=2.5,
    ),
    "T5": Workload(
        "bagging",
        load_blobs,
        BaggingClassifier(random_state=1),
        N_ESTIMATORS_GRID,
        min_speedup=8,
        n_folds=6,
    ),
    "T6": Workload(
        "random forest",
        load_blobs,
        RandomForestClassifier(random_state=1),
        {**N_ESTIMATORS_GRID, "max_features": ["sqrt", "log2"]},
        min_speedup=9,
    ),
    "T7": Workload(
        "gradient boosting, unseeded",
        load_blobs,
        GradientBoostingClassifier(),
        {
            **N_ESTIMATORS_GRID,
            "learning_rate": [0.001, 0.01, 0.1],
            "subsample": [0.5, 0.7, 1.0],
            "max_depth": [3, 7, 9],
        },
        min_speedup=18,
        n_folds=1,
        seeded=False,
    ),
    "T8": Workload(
        "LDA shrinkage",
        make_synthetic_loader(10, 10, 1),
        LinearDiscriminantAnalysis(solver="lsqr"),
        {"shrinkage": np.arange(0, 1, 0.01)},
        min_speedup=50,
    ),
    "T9": Workload(
        "nested random forest",
        make_synthetic_loader(20, 10, 1),
        RandomForestClassifier(random_state=1),
        {"n_estimators": [10, 100, 500], "max_features": [2, 4, 6]},
        cv=KFold(3, shuffle=True, random_state=1),
        outer=KFold(10, shuffle=True, random_state=1),
        min_speedup=10,
    ),
    "T10": Workload(
        "forest, leave-one-out",
        make_standard_loader("sonar"),
        RandomForestClassifier(random_state=1),
        cv=LeaveOneOut(),
        min_speedup=15,
    ),
    "T11": Workload(
        "forest, max_features",
        make_synthetic_loader(20, 15, 3),
        RandomForestClassifier(random_state=1),
        {"max_features": [1, 2, 3, 4, 5]},
        min_speedup=10,
    ),
    "T12": Workload(
        "TF-IDF + naive Bayes",
        load_news,
        add_tfidf(MultinomialNB()),
        make_model_grid(alpha=np.logspace(-7, 0, 8)),
        cv=CV_3_FOLD,
        options={"return_train_score": True},
        min_speedup=6,
    ),
    "T13": Workload(
        "TF-IDF + SVC",
        load_news,
        add_tfidf(SVC(random_state=1)),
        make_model_grid(gamma=[0.01, 0.1, 1, 10], C=[0.1, 1, 10]),
        cv=CV_3_FOLD,
        min_speedup=15,
    ),
    "T14": Workload(
        "logistic, 500 draws",
        make_standard_loader("sonar"),
        LogisticRegression(random_state=1),
        [{"solver": SOLVERS, "C": [np.inf]}]
        + [
            {"solver": SOLVERS, "l1_ratio": [ratio], "C": _REGULARIZATION}
            for ratio in (1.0, 0.0, 0.5)
        ],
        n_iter=500,
        options={"random_state": 1},
        min_speedup=1.5,
        n_folds=10,
    ),
    "T15": Workload(
        "ridge, 500 draws",
        make_standard_loader("auto-insurance"),
        Ridge(random_state=1),
        {
            "solver": ["svd", "cholesky", "lsqr", "sag"],
            "alpha": _REGULARIZATION,
            "fit_intercept": [True, False],
        },
        cv=RepeatedKFold(n_splits=10, n_repeats=3, random_state=1),
        scoring="neg_mean_absolute_error",
        n_iter=500,
        options={"random_state": 1},
        min_speedup=3,
        n_folds=10,
    ),
}

EVERYDAY = {
    "E1": Workload(
        "ColumnTransformer + forest",
        load_telco,
        make_churn_forest(),
        make_model_grid(
            n_estimators=[50, 100, 200], max_depth=[None, 10, 20, 30], **MIN_SAMPLES_GRID
        ),
        cv=5,
        scoring="roc_auc",
        min_speedup=10,
    ),
    "E2": Workload(
        "forest regressor, 100 draws",
        make_table_loader("concrete"),
        RandomForestRegressor(random_state=42),
        {
            "n_estimators": [200, 400, 600, 800, 1000],
            "max_depth": [None, 5, 10, 20, 40],
            **MIN_SAMPLES_GRID,
            "max_features": ["sqrt", "log2", None],
            "bootstrap": [True, False],
        },
        cv=5,
        scoring=None,
        n_iter=100,
        n_folds=2,
        options={"random_state": 42},
    ),
    "E3": Workload(
        "SMOTE + XGBoost",
        load_spambase,
        make_smote_xgboost(),
        make_model_grid(
            n_estimators=[100, 200], max_depth=[3, 5, 7], learning_rate=[0.01, 0.1, 0.2]
        ),
        cv=5,
        scoring="roc_auc",
    ),
    "E4": Workload(
        "scaler + SVC",
        make_table_loader("satimage"),
        add_scaler(SVC(random_state=42)),
        make_model_grid(
            C=[0.1, 1, 10, 100], gamma=["scale", "auto", 0.01, 0.001], kernel=["rbf", "poly"]
        ),
        cv=5,
        scoring=None,
    ),
    "E5": Workload(
        "scaler + logistic",
        load_spambase,
        add_scaler(LogisticRegression(random_state=42)),
        make_model_grid(C=np.logspace(-3, 3, 7), l1_ratio=[1.0, 0.0], solver=["liblinear", "saga"]),
        cv=5,
        scoring=["accuracy", "f1_macro"],
        options={"refit": "f1_macro"},
    ),
    "E6": Workload(
        "boosting regressor",
        make_table_loader("bike_sharing"),
        GradientBoostingRegressor(random_state=42),
        {
            "n_estimators": [100, 200],
            "learning_rate": [0.05, 0.1],
            "max_depth": [3, 5],
            "subsample": [0.8, 1.0],
        },
        cv=TimeSeriesSplit(3),
        scoring=None,
    ),
    "E7": Workload(
        "TF-IDF settings + naive Bayes",
        load_news,
        add_tfidf(MultinomialNB()),
        {
            "words__max_features": [3000, 8000],
            "words__ngram_range": [(1, 1), (1, 2)],
            "words__min_df": [1, 2, 3],
            "model__alpha": [0.01, 0.1, 0.5, 1],
        },
        cv=5,
        scoring=None,
    ),
    "E8": Workload(
        "nested SelectKBest + logistic",
        make_table_loader("vehicle"),
        Pipeline([("select", SelectKBest()), ("model", LogisticRegression(random_state=42))]),
        {"select__k": [5, 10, 15, "all"], "model__C": [0.01, 0.1, 1, 10, 100]},
        cv=5,
        outer=5,
        scoring=None,
    ),
}
OTHERS = {
    "L1": Workload(
        "unseeded forest on housing, leave-one-out",
        make_standard_loader("housing"),
        RandomForestRegressor(),
        cv=LeaveOneOut(),
        scoring="neg_mean_absolute_error",
        min_speedup=30,
        seeded=False,
    ),
}
WORKLOADS = {
    name: workload
    for name, workload in (CLASSIC | EVERYDAY | OTHERS).items()
    if workload.estimator is not None
}
