"""Small tables, and fast AutoML estimators that do not depend on the clock."""

from functools import cache
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

from foldwise import AutoClassifier, AutoRegressor

FAST_PARAMS = {"time_limit": None, "max_evals": 4, "cv": 3, "n_jobs": 1}
OPTIONAL_FAMILIES = ["catboost"] if find_spec("catboost") else []
requires_catboost = pytest.mark.skipif(not OPTIONAL_FAMILIES, reason="catboost is not installed")
WORDS = ["red", "green", "blue", "fast", "slow", "old", "new", "big", "small", "cheap", "dear"]
WORDS += [f"word{number}" for number in range(60)]


def make_fast_model(cls, include, **params):
    defaults = FAST_PARAMS | {"max_evals": 2 * len(include), "progress": False}
    return cls(include=include, **defaults | params)


def make_classifier(**params):
    return AutoClassifier(**FAST_PARAMS | {"include": ["logistic", "lightgbm"]} | params)


def make_regressor(**params):
    return AutoRegressor(**FAST_PARAMS | {"include": ["ridge", "lightgbm"]} | params)


def make_mixed_data(n_rows=240, seed=0):
    """Return a table with every role, and a target that depends on a number and a category."""
    rng = np.random.default_rng(seed)
    words = np.array(["red", "green", "blue", "large", "small", "round", "flat", "old", "new"])
    X = pd.DataFrame(
        {
            "id": [f"k{n:05}" for n in range(n_rows)],
            "size": rng.normal(size=n_rows),
            "price": rng.lognormal(size=n_rows),
            "shop": rng.choice(["north", "south", "east"], n_rows),
            "day": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
            "remark": [" ".join(rng.choice(words, 6)) for _ in range(n_rows)],
        }
    )
    signal = 2 * X["size"] + 2 * (X["shop"] == "north") + rng.normal(0, 0.5, n_rows)
    X.loc[::11, "price"] = np.nan
    return X, signal.rename("target")


def make_numeric_data(n_rows=200, n_columns=5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    return X, 2 * X[:, 0] - X[:, 1] + rng.normal(0, 0.5, n_rows)


def make_numeric_table(n_rows=150):
    """The training data of format_1/sklearn_1_9.foldwise, so it must not change."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 5)), columns=list("abcde"))
    return X, X["a"] + X["b"] * X["c"] + rng.normal(0, 0.3, n_rows)


def make_mixed_table(n_rows=150):
    X, signal = make_numeric_table(n_rows)
    rng = np.random.default_rng(1)
    X.loc[::13, "d"] = np.nan
    X["city"] = rng.choice(["Oslo", " Rome ", "Lima", None], n_rows)
    X["store_id"] = rng.integers(5, size=n_rows)
    X["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n_rows), "D")
    X["review"] = [
        " ".join([*rng.choice(WORDS, 6), "good" if value > 0 else "bad"]) for value in signal
    ]
    return X, signal + (X["city"] == "Oslo")


@cache
def get_fitted_model(name):
    """Return a fitted model, `X`, `y` and the other arguments of `fit`."""
    X, signal = make_mixed_table() if name == "mixed" else make_numeric_table()
    rng, fit_params = np.random.default_rng(2), {}
    if name == "mixed":
        y = pd.cut(signal, [-np.inf, -0.3, 0.8, np.inf], labels=["low", "None", "top"]).astype(str)
        y = y.mask(y.index == 7)
        model = make_fast_model(AutoClassifier, ["lightgbm", "logistic"])
    elif name == "binary":
        y = signal > 0
        model = make_fast_model(AutoClassifier, ["logistic", "mlp", "svc"], max_evals=5)
    elif name == "grouped":
        y, model = signal, make_fast_model(AutoRegressor, ["lightgbm", "ridge"])
        fit_params = {
            "groups": rng.choice(WORDS[:20], len(y)),
            "sample_weight": rng.uniform(1, 3, 150),
        }
        fit_params["sample_weight"][::30] = 0
    else:
        y = signal.gt(0).map({"int": {True: 7, False: -2}, "float": {True: 10.5, False: 2.5}}[name])
        model = make_fast_model(AutoClassifier, ["lda"])
    return model.fit(X, y.rename("y"), **fit_params), X, y, fit_params


def predict_outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)
