"""LightGBM and XGBoost. Neither is imported until one of its models is fitted."""

from foldwise._shortcuts.ensemble.lightgbm import LightGBMPrefixes
from foldwise._shortcuts.ensemble.xgboost import XGBoostPrefixes
from foldwise._shortcuts.prefixes import DispatchingShortcut

SHORTCUTS = (
    DispatchingShortcut(
        "booster prefixes", {"lightgbm.LGBM": LightGBMPrefixes(), "xgboost.XGB": XGBoostPrefixes()}
    ),
)
