"""Compare AutoML's mean absolute error with that of LightGBM's defaults, on a 25% test set.

    python -m benchmarks.automl_absolute --time-limit 8

The last two rows test on the last fifth of bike_sharing, after time-ordered and shuffled folds.
"""

import argparse
import warnings

import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import train_test_split

from benchmarks.automl import REGRESSION_TABLES, TABLE_PATHS, split_table
from foldwise import AutoRegressor


def compare_errors(name, X, X_test, y, y_test, model):
    error = mean_absolute_error(y_test, model.fit(X, y).predict(X_test))
    both = pd.concat([X, X_test]).set_axis(range(X.shape[1]), axis=1)
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number"), "category"))
    default = LGBMRegressor(verbose=-1).fit(both[: len(X)], y)
    default_error = mean_absolute_error(y_test, default.predict(both[len(X) :]))
    print(f"{name:32}{error:12.5g}{default_error:12.5g}{error / default_error:8.3f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time-limit", type=float, default=15)
    parser.add_argument("--tables", nargs="*", default=sorted(REGRESSION_TABLES))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{'table':32}{'foldwise':>12}{'LightGBM':>12}{'ratio':>8}")
    for table in args.tables:
        compare_errors(table, *split_table(table, 0), AutoRegressor(args.time_limit, scoring="mae"))
    frame = pd.read_csv(TABLE_PATHS["bike_sharing"])
    parts = train_test_split(frame.iloc[:, :-1], frame.iloc[:, -1], test_size=0.2, shuffle=False)
    for name, cv in ("later rows, time-ordered folds", None), ("later rows, shuffled folds", 4):
        compare_errors(name, *parts, AutoRegressor(args.time_limit, scoring="mae", cv=cv))


if __name__ == "__main__":
    main()
