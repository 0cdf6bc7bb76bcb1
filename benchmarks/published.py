"""Reproduce J. Brownlee's published scores with foldwise, and print both.

    python -m benchmarks.published [NAME ...]

"scikit-learn" is what version 1.9.1 alone gives for the same model, where that was run. The tables
come from `fw.datasets`. Forests are seeded with 1, and regression scores are mean absolute errors.
"""

import argparse
import os
import warnings

import numpy as np
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    HuberRegressor,
    LinearRegression,
    LogisticRegression,
    RidgeClassifier,
)
from sklearn.model_selection import (
    LeaveOneOut,
    RepeatedKFold,
    RepeatedStratifiedKFold,
    ShuffleSplit,
    train_test_split,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, PowerTransformer, StandardScaler
from sklearn.svm import SVC, SVR
from xgboost import XGBRegressor

import foldwise as fw
from benchmarks.workloads import CLASSIC, CV_10X3, DATA
from foldwise.evaluation.studies import default_suite

MAE = "neg_mean_absolute_error"


def load_dataset(name):
    """Return features, as float32 where they are numbers, and classes as 0, 1, 2, ..."""
    frame = fw.datasets.load(name)
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()
    numeric_columns = X.select_dtypes("number").columns
    X = X.astype(dict.fromkeys(numeric_columns, np.float32))
    if fw.datasets.describe(name).task == "classification":
        y = np.unique(y, return_inverse=True)[1]
    return (X.to_numpy() if len(numeric_columns) == X.shape[1] else X), y


def make_forest(estimator_class=RandomForestClassifier, **params):
    return estimator_class(random_state=1, **params)


def make_median_imputer(**params):
    return SimpleImputer(strategy="median", **params)


def make_power_target_regressor(*steps):
    return TransformedTargetRegressor(make_pipeline(*steps), transformer=PowerTransformer())


def make_one_hot_preprocessor():
    def select_text_columns(X):
        return list(X.select_dtypes(exclude="number"))

    encoder = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    return make_column_transformer((encoder, select_text_columns), remainder=make_median_imputer())


PIPELINES = {
    "ionosphere": make_pipeline(StandardScaler(), MinMaxScaler(), SVC(C=10)),
    "pima-indians-diabetes": LogisticRegression(solver="newton-cg"),
    "sonar": make_pipeline(PowerTransformer(), KNeighborsClassifier(2, weights="distance")),
    "breast-cancer-wisconsin": make_pipeline(
        make_median_imputer(), PowerTransformer(), SVC(kernel="sigmoid", C=0.1)
    ),
    "horse-colic": make_pipeline(
        make_median_imputer(add_indicator=True), make_forest(n_estimators=1000)
    ),
    "iris": make_pipeline(PowerTransformer(), LinearDiscriminantAnalysis()),
    "glass": make_forest(
        n_estimators=1000, max_features=2, class_weight=dict(enumerate([1, 1, 2, 2, 2, 2]))
    ),
    "wine": make_pipeline(StandardScaler(), MinMaxScaler(), QuadraticDiscriminantAnalysis()),
    "wheat-seeds": make_pipeline(StandardScaler(), RidgeClassifier(alpha=0.2)),
    "housing": XGBRegressor(
        n_estimators=100, learning_rate=0.1, subsample=0.7, max_depth=9, colsample_bynode=0.6
    ),
    "auto-insurance": make_power_target_regressor(
        PowerTransformer(), HuberRegressor(epsilon=1, alpha=0.001)
    ),
    "abalone": make_power_target_regressor(make_one_hot_preprocessor(), SVR(C=10)),
    "auto_imports": make_pipeline(
        make_one_hot_preprocessor(), make_forest(RandomForestRegressor, max_features=10)
    ),
}


def evaluate_pipeline(name):
    description = fw.datasets.describe(name)
    is_classification = description.task == "classification"
    splitter_class = RepeatedStratifiedKFold if is_classification else RepeatedKFold
    cv = splitter_class(n_splits=5 if name == "glass" else 10, n_repeats=3, random_state=1)
    result = fw.compare(
        [PIPELINES[name]], *load_dataset(name), cv=cv, scoring=None if is_classification else MAE
    )
    score = result.table["score"][result.best]
    scores = description.baseline, result.baseline, description.published, description.good, score
    return [name, *(f"{abs(value):.3f}" for value in scores)]


def evaluate_forests(cv, **options):
    sonar = fw.cross_val_score(make_forest(), *load_dataset("sonar"), cv=cv)
    regressor = make_forest(RandomForestRegressor)
    housing = fw.cross_val_score(regressor, *load_dataset("housing"), cv=cv, scoring=MAE, **options)
    return f"{sonar.mean():.3f}; {-housing.mean():.3f}"


def run_hold_out():
    return evaluate_forests(ShuffleSplit(1, test_size=0.33, random_state=1))


def run_leave_one_out():
    return evaluate_forests(LeaveOneOut(), exact=False)  # 506 real forests would take minutes


def make_synthetic_data(n_rows):
    return make_classification(n_rows, 20, n_informative=15, n_redundant=5, random_state=1)


def make_search(name):
    workload = CLASSIC[name]
    return fw.GridSearchCV(
        workload.estimator, workload.grid, cv=workload.cv, scoring=workload.scoring
    )


def run_nested():
    workload = CLASSIC["T9"]
    result = fw.nested_cross_validate(
        make_search("T9"), *workload.data(), workload.outer, refit=False
    )
    return f"{result.score:.3f}"


def run_fold_counts():
    result = fw.k_sensitivity(LogisticRegression(), *make_synthetic_data(100), ks=[2, 10, 13])
    return f"{result.ideal:.3f}; " + ", ".join(f"{mean:.3f}" for mean in result.table["mean"])


def run_correlation():
    result = fw.harness_correlation(default_suite("classification"), *make_synthetic_data(100))
    return f"{result.pearson:.3f}"


def run_repeats():
    table = fw.repeat_sensitivity(LogisticRegression(), *make_synthetic_data(1000), repeats=5).table
    rows = table.loc[[1, 3, 5]].itertuples()
    return ", ".join(f"{row.mean:.4f} ({row.standard_error:.3f})" for row in rows)


def run_decomposition():
    X, y = load_dataset("housing")
    X, X_test, y, y_test = train_test_split(X.astype(float), y, test_size=0.33, random_state=1)
    result = fw.bias_variance(LinearRegression(), X, y, X_test, y_test, random_state=1)
    return f"{result.loss:.3f} = {result.bias:.3f} + {result.variance:.3f}"


def describe_best_candidate(name):
    search = make_search(name).set_params(refit=False).fit(*CLASSIC[name].data())
    params_text = ", ".join(f"{k.split('__')[-1]}={v:g}" for k, v in search.best_params_.items())
    return f"{search.best_score_:.3f} at {params_text}"


def run_shrinkage():
    scores = fw.cross_val_score(LinearDiscriminantAnalysis(), *CLASSIC["T8"].data(), cv=CV_10X3)
    return f"{scores.mean():.3f}; {describe_best_candidate('T8')}"


def run_text():
    return f"{describe_best_candidate('T12')}; {describe_best_candidate('T13')}"


def run_bayes():
    space = {
        "C": (1e-6, 100.0, "log-uniform"),
        "gamma": (1e-6, 100.0, "log-uniform"),
        "degree": (1, 5),
        "kernel": ["linear", "poly", "rbf", "sigmoid"],
    }
    # Some polynomial kernels in this space never converge.
    search = fw.BayesSearchCV(SVC(), space, cv=CV_10X3, random_state=1, fit_timeout=5)
    result = fw.honest_search(search, *load_dataset("ionosphere"), refit=False)
    return f"{result.best_score:.3f} (honest estimate {result.estimate.score:.3f})"


_REPEATS = "0.8680 (0.011), 0.8673 (0.006), 0.8658 (0.005)"
_FOLD_COUNTS = "0.840; 0.740, 0.850, 0.839"
#: Each study's description, published results and scikit-learn results.
STUDIES = {
    run_hold_out: ("forest, 33% hold-out: sonar; housing", "0.783; 2.157", "0.783; 2.164"),
    run_leave_one_out: ("forest, leave-one-out: sonar; housing", "0.822; 2.180", "0.822; -"),
    run_nested: ("nested forest search", "0.927", "-"),
    run_fold_counts: ("logistic: leave-one-out; 2, 10, 13 folds", _FOLD_COUNTS, _FOLD_COUNTS),
    run_correlation: ("18 models, 10 folds against leave-one-out: r", "0.746", "-"),
    run_repeats: ("logistic: 1, 3, 5 repeats (standard error)", _REPEATS, _REPEATS),
    run_decomposition: (
        "linear, housing: loss = bias + variance",
        "22.487 = 20.726 + 1.761",
        "22.418 = 20.744 + 1.674 (mlxtend)",
    ),
    run_shrinkage: ("LDA: default; best", "0.893; 0.894 at 0.02", "0.893; 0.894 at 0.02"),
    run_text: ("news: naive Bayes; SVC", "0.814 at 0.01; 0.827 at 10, 0.1", "0.783; 0.789"),
    run_bayes: ("Bayesian search, SVC, ionosphere", "0.948 to 0.953", "-"),
}


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="data sets or studies; by default all")
    names = parser.parse_args().names or [
        *PIPELINES,
        *(study.__name__.removeprefix("run_") for study in STUDIES),
    ]
    if (DATA / "standard").is_dir():
        os.environ.setdefault("FOLDWISE_DATA", str(DATA / "standard"))
    warnings.simplefilter("ignore")
    baselines = "baseline, scikit-learn", "baseline, foldwise"
    print_row("data set", *baselines, "published", "scikit-learn", "foldwise")
    print_row(*["---"] * 6)
    for name in PIPELINES:
        if name in names:
            print_row(*evaluate_pipeline(name))
    print()
    print_row("study", "published", "scikit-learn", "foldwise")
    print_row(*["---"] * 4)
    for study, cells in STUDIES.items():
        if study.__name__.removeprefix("run_") in names:
            print_row(*cells, study())


if __name__ == "__main__":
    main()
