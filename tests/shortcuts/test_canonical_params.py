import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, SGDClassifier
from sklearn.model_selection import ParameterGrid
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from foldwise._engine.protocol import CandidateModel, ShortcutContext
from foldwise._shortcuts.canonical_params import canonicalize_params
from foldwise._utils.keys import freeze_params, get_type_name

X, y = make_classification(60, 5, random_state=0)
TREE_GRID = {
    "min_samples_split": [2, 8, 9, 0.1],
    "min_samples_leaf": [1, 4],
    "max_features": [None, 1.0, 1],
}
CASES = [
    (
        SVC(),
        {
            "kernel": ["linear", "rbf", "sigmoid", "poly"],
            "gamma": [0.1, 1],
            "degree": [2, 3],
            "coef0": [0, 1],
        },
        15,
    ),
    (
        SVC(),
        {
            "probability": [True, False],
            "break_ties": [True, False],
            "decision_function_shape": ["ovo", "ovr"],
        },
        3,
    ),
    (
        KNeighborsClassifier(),
        {
            "metric": ["minkowski", "euclidean", "manhattan"],
            "p": [1, 2, 3],
            "weights": [None, "uniform"],
        },
        3,
    ),
    (
        DecisionTreeClassifier(random_state=0),
        {**TREE_GRID, "criterion": ["entropy", "log_loss"]},
        14,
    ),
    (RandomForestClassifier(2, random_state=0), TREE_GRID, 14),
    (
        GradientBoostingClassifier(n_estimators=2, random_state=0),
        {**TREE_GRID, "tol": [0.1, 1]},
        14,
    ),
    (Ridge(), {"solver": ["svd", "lsqr", "sag"], "tol": [0.1, 1e-6], "random_state": [0, 1]}, 7),
    (Lasso(0.01), {"selection": ["cyclic", "random"], "random_state": [0, 1]}, 3),
    (
        LogisticRegression(random_state=0),
        {"solver": ["lbfgs", "liblinear"], "l1_ratio": [0, 0.5, 1], "C": [0.1, 1, np.inf]},
        13,
    ),
    (LinearDiscriminantAnalysis(), {"solver": ["svd", "lsqr"], "tol": [1e-4, 0.5]}, 3),
    (
        QuadraticDiscriminantAnalysis(tol=0),
        {"solver": ["svd", "eigen"], "reg_param": [0.1, 0.5]},
        3,
    ),
    (
        SGDClassifier(eta0=0.1, random_state=0),
        {"learning_rate": ["optimal", "adaptive", "invscaling"], "power_t": [0.2, 0.5]},
        4,
    ),
    (
        MLPClassifier(3, max_iter=30, n_iter_no_change=1, tol=0.1, random_state=0),
        {
            "solver": ["adam", "sgd", "lbfgs"],
            "learning_rate": ["constant", "adaptive"],
            "beta_1": [0.5, 0.9],
        },
        5,
    ),
    (
        LGBMClassifier(n_estimators=3, min_child_samples=3, verbose=-1, n_jobs=1),
        {"subsample": [0.5, 1.0, 2.0], "subsample_freq": [0, 1]},
        5,
    ),
]


def fit_and_predict(estimator):
    try:
        predicted = estimator.fit(X, y).predict(X).tolist()
    except Exception as error:
        return type(error)
    methods = [name for name in ("decision_function", "predict_proba") if hasattr(estimator, name)]
    return predicted, [getattr(estimator, name)(X).tolist() for name in methods[:1]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("estimator", "grid", "n_distinct"), CASES)
def test_equal_keys_give_equal_outcomes(estimator, grid, n_distinct):
    context = ShortcutContext(True, frozenset({"predict"}), False, *X.shape, 5, 1)
    outcomes = {}
    for params in ParameterGrid(grid):
        candidate = clone(estimator).set_params(**params)
        model = CandidateModel(
            candidate, get_type_name(candidate), candidate.get_params(deep=False)
        )
        key, outcome = (
            freeze_params(canonicalize_params(model, context)),
            fit_and_predict(candidate),
        )
        assert outcomes.setdefault(key, outcome) == outcome, params
    assert len(outcomes) == n_distinct
