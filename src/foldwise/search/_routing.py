"""Resolves `scoring` and routes metadata to the estimator, the splitter and the scorers."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from foldwise._metrics.scorer import ScorerSpec
from foldwise._utils.sklearn_private import accepts_sample_weight

Scorers = dict[str | None, Any]  # by name, which is None for a single scorer


class RoutedParams(NamedTuple):
    """The extra parameters of a call, by consumer."""

    fit: Mapping[str, Any]
    split: Mapping[str, Any]
    metrics: tuple[ScorerSpec, ...]


def is_routing_enabled() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def resolve_scorers(estimator: Any, scoring: Any) -> Scorers:
    scorer = check_scoring(estimator, scoring)  # raises scikit-learn's errors
    if not isinstance(scoring, list | tuple | set | dict):
        return {None: scorer}
    named = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
    return {name: check_scoring(estimator, spec) for name, spec in named.items()}


def route_search_params(search: Any, scorers: Scorers, params: Mapping[str, Any]) -> RoutedParams:
    """Route `fit`'s parameters. Without metadata routing, weights go to the scorers too."""
    if is_routing_enabled():
        return _to_routed_params(process_routing(search, "fit", **params), scorers)
    fit_params = {name: value for name, value in params.items() if name != "groups"}
    sample_weight = params.get("sample_weight")
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    metrics = []
    for name, scorer in scorers.items():
        ignores_weights = weights and not accepts_sample_weight(scorer)
        if ignores_weights:
            warnings.warn(
                f"The scoring {f'{name}=' if name else ''}{scorer} does not support sample_weight, "
                f"which may lead to statistically incorrect results when fitting {search} with "
                "sample_weight. ",
                stacklevel=4,
            )
        metrics.append(ScorerSpec(scorer, key=name, params={} if ignores_weights else weights))
    return RoutedParams(fit_params, {"groups": params.get("groups")}, tuple(metrics))


def route_function_params(
    caller: str, estimator: Any, cv: Any, scorers: Scorers, groups: Any, params: Any
) -> RoutedParams:
    """Route the `params` of `caller`. Without metadata routing, they go only to `fit`."""
    params = params or {}
    if not is_routing_enabled():
        metrics = tuple(ScorerSpec(scorer, key=name) for name, scorer in scorers.items())
        return RoutedParams(params, {"groups": groups}, metrics)
    if groups is not None:
        raise ValueError(
            "`groups` can only be passed if metadata routing is not enabled. With routing on, "
            "pass `groups` inside `params`."
        )
    router = MetadataRouter(owner=caller)
    router.add(splitter=cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
    router.add(estimator=estimator, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
    if scorers:
        mapping = MethodMapping().add(caller="fit", callee="score")
        router.add(scorer=_combine_scorers(scorers), method_mapping=mapping)
    return _to_routed_params(process_routing(router, "fit", **params), scorers)


def _combine_scorers(scorers: Scorers) -> Any:
    return scorers[None] if None in scorers else check_scoring(scoring=scorers)


def _to_routed_params(routed: Any, scorers: Scorers) -> RoutedParams:
    params = routed.scorer.score if scorers else {}
    params_by_name = dict.fromkeys(scorers, params)
    if params and None not in scorers:
        routed_scorers = process_routing(_combine_scorers(scorers), "score", **params)
        params_by_name = {name: routed_scorers[name].score for name in scorers}
    metrics = tuple(
        ScorerSpec(scorer, key=name, params=dict(params_by_name[name]))
        for name, scorer in scorers.items()
    )
    return RoutedParams(dict(routed.estimator.fit), dict(routed.splitter.split), metrics)
