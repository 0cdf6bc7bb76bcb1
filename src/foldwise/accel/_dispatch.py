"""Handles the redirected calls: with foldwise where its result is scikit-learn's, or unchanged.

Each handler receives scikit-learn's `original` function, and then the arguments of the call.
"""

from collections.abc import Callable
from inspect import signature
from typing import Any

import foldwise
from foldwise._shortcuts.registry import COMPILED_FIT_MODULES
from foldwise._utils.interception import needs_original_fit
from foldwise._utils.keys import get_type_name
from foldwise._utils.sklearn_private import has_callbacks
from foldwise.accel._profile import record_call
from foldwise.accel._randomness import depends_on_global_seed, isolate_global_generator

_HALVING_SEARCHES = ("sklearn.HalvingGridSearchCV", "sklearn.HalvingRandomSearchCV")
_DROP_IN_CLASSES = (
    "sklearn.GridSearchCV",
    "sklearn.RandomizedSearchCV",
    "sklearn.RFECV",
    "sklearn.TunedThresholdClassifierCV",
)
_ADDED_ATTRIBUTES = ("plan_", "failures_")
_GLOBAL_SEED_REASON = "numpy.random.seed was called, and a random_state is None"


def call_function(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Handle a function of `sklearn.model_selection`."""
    arguments = signature(original).bind(*args, **kwargs).arguments
    with record_call(original.__name__) as record:
        inputs = [arguments["estimator"], arguments.get("cv"), arguments.get("param_range")]
        if arguments.get("shuffle", "random_state" in arguments):
            inputs.append({"random_state": arguments.get("random_state")})
        if depends_on_global_seed([*inputs, arguments.get("scoring")]):
            record.reason = _GLOBAL_SEED_REASON
            return original(*args, **kwargs)
        drop_in = getattr(foldwise, original.__name__)
        if "progress" in signature(drop_in).parameters:
            kwargs["progress"] = False
        with isolate_global_generator():
            return drop_in(*args, **kwargs)


def fit_model_selector(
    original: Callable[..., Any], selector: Any, /, *args: Any, **params: Any
) -> Any:
    """Handle `fit` of a search, of `RFECV` or of a threshold classifier."""
    kind = get_type_name(selector)
    if kind.startswith("foldwise.") or kind == "sklearn.FixedThresholdClassifier":
        return original(selector, *args, **params)
    with record_call(f"{type(selector).__name__}.fit") as record:
        if kind not in (*_DROP_IN_CLASSES, *_HALVING_SEARCHES):
            record.reason = "it is a subclass"
        elif has_callbacks(selector):
            record.reason = "it has callbacks"
        elif depends_on_global_seed(selector):
            record.reason = _GLOBAL_SEED_REASON
        if record.reason:
            return original(selector, *args, **params)
        with isolate_global_generator():
            if kind in _HALVING_SEARCHES:
                from foldwise.search._halving import fit_halving_search

                return fit_halving_search(selector, original, *args, **params)
            return _fit_drop_in(selector, *args, **params)


def fit_model(original: Callable[..., Any], model: Any, /, *args: Any, **params: Any) -> Any:
    """Handle `fit` of a model whose class, or a related one, has a compiled fit."""
    if needs_original_fit.get():
        return original(model, *args, **params)
    with record_call(f"{type(model).__name__}.fit") as record:
        if get_type_name(model) not in COMPILED_FIT_MODULES:
            record.reason = "this class has no compiled fit"
            return original(model, *args, **params)
        from foldwise._shortcuts.compiled_fit import try_compiled_fit

        record.reason = try_compiled_fit(model, *args, **params)
        if record.reason:
            with needs_original_fit.set(True):  # for the members of an ensemble
                return original(model, *args, **params)
        return model


def _fit_drop_in(selector: Any, /, *args: Any, **params: Any) -> Any:
    """Fit foldwise's class of the same name, and copy its fitted attributes to `selector`."""
    drop_in = getattr(foldwise, type(selector).__name__)(**selector.get_params(deep=False))
    if hasattr(drop_in, "progress"):
        drop_in.progress = False
    excluded_names = {*vars(drop_in), *_ADDED_ATTRIBUTES}
    fitted = vars(drop_in.fit(*args, **params))
    vars(selector).pop("feature_names_in_", None)
    vars(selector).update({k: v for k, v in fitted.items() if k not in excluded_names})
    return selector
