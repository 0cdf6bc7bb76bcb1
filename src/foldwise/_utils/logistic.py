"""Converts between logistic regression's `C` and `alpha`, its inverse from scikit-learn 1.10."""

from collections.abc import Callable, Container, Mapping
from typing import Any


def convert_penalty(
    params: Mapping[str, Any],
    accepted_names: Container[str],
    invert: Callable[[Any], Any] = lambda value: 1 / value,
) -> dict[str, Any]:
    """Return `params` with the penalty as `alpha` if that is in `accepted_names`, else as `C`.

    `invert` returns the reciprocal of a value. An explicit `alpha` takes precedence over `C`.
    """
    params = dict(params)
    if "alpha" in accepted_names and "C" in params:
        inverse_penalty = params.pop("C")
        if "alpha" not in params:
            params["alpha"] = invert(inverse_penalty)
    elif "alpha" not in accepted_names and "alpha" in params and "C" not in params:
        params["C"] = invert(params.pop("alpha"))
    return params
