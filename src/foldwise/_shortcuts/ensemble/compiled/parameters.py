"""The parameters of a model's trees, and their conversion to a `TreeConfig`."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from sklearn.base import is_classifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from foldwise._engine.protocol import CandidateModel, UnsupportedError
from foldwise._shortcuts.ensemble.compiled import common
from foldwise._tree.state import TreeConfig
from foldwise._utils.keys import freeze_value, get_type_name
from foldwise._utils.sklearn_private import has_valid_params

TREE_KINDS = {
    f"sklearn.{stem}Tree{task}"
    for stem in ("Decision", "Extra")
    for task in ("Classifier", "Regressor")
}
#: Supported parameters of a tree outside gradient boosting.
SUPPORTED_PARAMS = common.TREE_PARAMS | {"ccp_alpha", "class_weight", "criterion", "splitter"}
_GENERAL_CRITERIA = ("absolute_error", "poisson")
_CRITERIA = ("gini", "entropy", "log_loss", "squared_error", *_GENERAL_CRITERIA)


def is_classifier_model(model: CandidateModel) -> bool:
    return model.kind.endswith("Classifier")


@cache
def _get_default_params(cls: Any) -> Mapping[str, Any]:
    return cls().get_params()


def get_tree_params(model: CandidateModel) -> Mapping[str, Any]:
    """Return the parameters that `model` passes to each of its trees."""
    if "estimator" not in model.params:
        return model.params
    if (tree := model.params["estimator"]) is None:
        defaults = _get_default_params(
            DecisionTreeClassifier if is_classifier_model(model) else DecisionTreeRegressor
        )
        max_depth = 1 if is_classifier_model(model) else 3
        return {**defaults, "max_depth": max_depth} if "AdaBoost" in model.kind else defaults
    if get_type_name(tree) not in TREE_KINDS or is_classifier(tree) != is_classifier_model(model):
        raise UnsupportedError("the base estimator is not a tree for the same task")
    return {name: getattr(tree, name) for name in _get_default_params(tree.__class__)}


def check_tree_params(model: CandidateModel) -> None:
    """Raise `UnsupportedError` unless the builder supports all tree parameters of `model`."""
    tree, base_estimator = get_tree_params(model), model.params.get("estimator")
    if tree["criterion"] not in _CRITERIA:
        raise UnsupportedError(f"criterion={tree['criterion']!r} is not supported")
    if base_estimator is None:
        return
    if not has_valid_params(base_estimator):
        raise UnsupportedError("the base estimator has an invalid parameter")
    for name, default in _get_default_params(base_estimator.__class__).items():
        if name not in SUPPORTED_PARAMS and freeze_value(tree[name]) != freeze_value(default):
            raise UnsupportedError(f"estimator__{name} is not supported")


def has_random_splits(model: CandidateModel) -> bool:
    return "ExtraTrees" in model.kind or get_tree_params(model).get("splitter") == "random"


def make_tree_config(
    model: CandidateModel, shape: tuple[int, int], **config_fields: Any
) -> TreeConfig:
    """Return the `TreeConfig` for trees that are fitted on data of this `shape`."""
    tree = get_tree_params(model)
    sizes = common.resolve_size_params(tree, *shape)
    if tree.get("criterion") in _GENERAL_CRITERIA:
        config_fields["regression_criterion"] = tree["criterion"]
    return TreeConfig(
        shape[1],
        sizes.max_features,
        sizes.min_samples_leaf,
        tree["min_impurity_decrease"],
        max_leaf_nodes=min(tree["max_leaf_nodes"] or 0, common.NO_LIMIT),
        entropy=tree.get("criterion") in ("entropy", "log_loss"),
        random_splits=has_random_splits(model),
        missing_side_first=not common.BEFORE_1_10,
        **config_fields,
    )
