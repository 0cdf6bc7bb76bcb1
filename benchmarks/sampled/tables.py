"""Loads the tables of the sampled searches, shuffled and encoded as their authors would."""

import pandas as pd
from sklearn.datasets import make_classification, make_friedman1
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from benchmarks.workloads import DATA

_REGRESSION_TABLES = {"ames_housing", "california_housing", "concrete"}
_IDENTIFIERS = ["Id", "customerID", "PassengerId", "Name", "Ticket", "Cabin"]
_SCALERS = {"standard": StandardScaler, "min_max": MinMaxScaler}
_GENERATORS = {
    "generated_classes": lambda n: make_classification(n, 20, n_informative=10, random_state=0),
    "generated_values": lambda n: make_friedman1(n, 10, noise=1, random_state=0),
}


def load_table(name, row_count, encoding):
    """Return `X` and `y`. `encoding` is "raw", "numeric", "standard" or "min_max"."""
    if name in _GENERATORS:
        return _GENERATORS[name](row_count)
    (path,) = DATA.glob(f"*/{name}.csv*", recurse_symlinks=True)
    header = None if path.parent.name == "standard" else 0
    frame = pd.read_csv(path, header=header, na_values=["?", " "]).rename(columns=str)
    frame = frame.sample(frac=1, random_state=0, ignore_index=True)
    X, y = frame.iloc[:row_count, :-1], frame.iloc[:, -1]
    if path.parent.name == "text":
        return X.iloc[:, 0], y[:row_count].str.startswith(("comp.", "sci.")).astype(int)
    y = y.astype(float) if name in _REGRESSION_TABLES else y.astype("category").cat.codes
    X = X.drop(columns=_IDENTIFIERS, errors="ignore")
    if encoding != "raw":
        X = pd.get_dummies(X).astype(float)
        # The boosting libraries reject some characters in column names.
        X = X.fillna(X.median()).set_axis([f"x{index}" for index in range(X.shape[1])], axis=1)
    if encoding in _SCALERS:
        X = _SCALERS[encoding]().set_output(transform="pandas").fit_transform(X)
    return X.copy(), y[:row_count].astype(float if name in _REGRESSION_TABLES else int)
