"""The registry's records for boosting libraries and networks, which AutoML stops early."""

from foldwise.catalogue._family import AutoMLSpec, ModelFamily
from foldwise.catalogue._record_parts import (
    NO_LIMITS,
    log_uniform,
    make_leaf_size_range,
    make_specs,
)
from foldwise.search._dimensions import Categorical, Integer, Real

_STANDALONE = "foldwise.auto._standalone"

EARLY_STOPPED_FAMILIES = (
    ModelFamily(
        "lightgbm",
        *make_specs(
            "lightgbm.LGBM",
            {"n_estimators": [30, 100, 300], "learning_rate": [0.03, 0.1], "num_leaves": [7, 31]},
            n_jobs=1,
            verbose=-1,
        ),
        needs_scaling=False,
        allows_missing=True,
        space=lambda context: {
            "n_estimators": Integer(30, 1000, log=True),
            "learning_rate": log_uniform(0.005, 0.3),
            "num_leaves": Integer(2, 128, log=True),
            "min_child_samples": make_leaf_size_range(context, 100),
            "colsample_bytree": Real(0.3, 1.0),
            "reg_lambda": log_uniform(1e-3, 100),
        },
        default_limits=NO_LIMITS,
        suite=None,
        automl=AutoMLSpec(
            {
                "learning_rate": log_uniform(0.015, 0.15),
                "num_leaves": Integer(2, 128, log=True),
                "min_data_in_leaf": Integer(1, 100, log=True),
                "feature_fraction": log_uniform(0.1, 1.0),
                "bagging_fraction": Real(0.5, 1.0),
                "lambda_l2": log_uniform(0.01, 30),
                "extra_trees": Categorical([False, True]),
            },
            {"encode": ("native", "ordinal", "one-hot", "target-encode")},
            path=f"{_STANDALONE}.boosting.LightGBMEstimator",
            absolute_loss=("objective", "l2", "l1"),
            accepts_sparse=True,
        ),
    ),
    ModelFamily(
        "symmetric-boosting",
        needs_scaling=False,
        allows_missing=True,
        suite=None,
        automl=AutoMLSpec(
            {
                "learning_rate": log_uniform(0.01, 0.05),
                "depth": Integer(2, 8),
                "l2": log_uniform(0.3, 20),
                "bins": Categorical([8, 16, 32, 64]),
                "row_fraction": log_uniform(0.15, 0.8),
                "column_fraction": Real(0.2, 1.0),
            },
            {"encode": ("native", "ordinal", "target-encode")},
            regression_space={
                "loss": Categorical(["squared", "huber"]),
                "power": Categorical([0.0, 1.0, 1.5]),
            },
            path=f"{_STANDALONE}.symmetric_boosting.SymmetricBoostingEstimator",
            absolute_loss=("loss", "squared", "absolute"),
        ),
    ),
    ModelFamily(
        "catboost",
        needs_scaling=False,
        allows_missing=True,
        suite=None,
        automl=AutoMLSpec(
            {
                "learning_rate": log_uniform(0.03, 0.2),
                "depth": Integer(2, 8),
                "l2_leaf_reg": log_uniform(0.3, 30),
                "rsm": log_uniform(0.1, 1.0),
                "random_strength": log_uniform(0.1, 5),
            },
            {"encode": ("one-hot", "ordinal", "target-encode", "native")},
            path=f"{_STANDALONE}.boosting.CatBoostEstimator",
            absolute_loss=("loss_function", "RMSE", "MAE"),
        ),
    ),
    ModelFamily(
        "xgboost",
        needs_scaling=False,
        allows_missing=True,
        suite=None,
        automl=AutoMLSpec(
            {
                "learning_rate": log_uniform(0.015, 0.15),
                "max_depth": Integer(2, 10),
                "min_child_weight": log_uniform(0.05, 20),
                "subsample": Real(0.5, 1.0),
                "colsample_bylevel": log_uniform(0.1, 1.0),
                "reg_lambda": log_uniform(0.01, 30),
            },
            {"encode": ("ordinal", "one-hot", "target-encode")},
            path=f"{_STANDALONE}.xgboost_estimator.XGBoostEstimator",
            absolute_loss=("objective", "reg:squarederror", "reg:absoluteerror"),
        ),
    ),
    ModelFamily(
        "mlp",
        suite=None,
        automl=AutoMLSpec(
            {
                "width": Categorical([32, 48, 64, 128]),
                "depth": Integer(2, 4),
                "members": Categorical([4, 8, 16]),
                "bins": Categorical([0, 16, 32, 64]),
                "learning_rate": log_uniform(0.01, 0.04),
                "weight_decay": log_uniform(0.03, 0.3),
                "dropout": Categorical([0.0, 0.05]),
                "huber": Categorical([False, True]),
            },
            {"scale": ("squash", "log", "standard"), "expand": (None, "ratios")},
            path=f"{_STANDALONE}.tabular_network.TabularNetworkEstimator",
        ),
    ),
)
