"""Maps the names in format 1 to the current ones, which is all that format 2 changed.

No old name may be reused, so the mappings apply to a file of any format.
"""

from typing import Any

#: The classes and functions of `_standalone`.
RENAMED_OBJECTS = {
    "Member": "EnsembleMember",
    "StoppedCatBoost": "CatBoostEstimator",
    "StoppedLightGBM": "LightGBMEstimator",
    "StoppedNetwork": "MLPEstimator",
    "WithTexts": "TextPassthroughEncoder",
    "date_parts": "extract_date_parts",
    "in_single_precision": "convert_to_float32",
    "with_ratios": "append_ratios",
    "within_four": "clip_z_scores",
}
_RENAMED_ATTRIBUTES = {
    "centre_": "target_mean_",
    "classify": "is_classifier",
    "fits": "fold_specs",
    "leanings": "decision_weights",
    "ramp_columns_": "bin_columns_",
    "ramps_": "bins_",
    "ran_rounds_": "n_rounds_",
    "seconds": "max_seconds",
    "spread_": "target_std_",
}


def migrate_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Rename the parameters and fitted attributes of a `_standalone` estimator."""
    return {_RENAMED_ATTRIBUTES.get(name, name): value for name, value in attributes.items()}
