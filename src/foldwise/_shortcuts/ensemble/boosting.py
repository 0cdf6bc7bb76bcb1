"""scikit-learn's boosting models, whose iterations do not depend on the total count."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import joblib

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import CandidateModel
from foldwise._shortcuts.ensemble.members import TruncationShortcut
from foldwise._shortcuts.prefixes import (
    BinnedData,
    DispatchingShortcut,
    MethodOutputs,
    PrefixShortcut,
    compute_outputs,
    parse_names,
)
from foldwise._utils.sklearn_private import BinningResult, intercept_binning


class AdaBoostPrefixes(TruncationShortcut):
    """One ensemble for all `n_estimators`. Its staged methods would round differently."""

    supported_params = frozenset(
        {"estimator", "n_estimators", "learning_rate", "loss", "random_state"}
    )
    per_estimator_attributes = ("estimator_weights_",)


class GradientBoostingPrefixes(PrefixShortcut):
    """One ensemble for all `n_estimators`."""

    supported_params = parse_names(
        """loss learning_rate n_estimators subsample criterion min_samples_split min_samples_leaf
        min_weight_fraction_leaf max_depth min_impurity_decrease init random_state max_features
        alpha verbose max_leaf_nodes warm_start validation_fraction n_iter_no_change tol
        ccp_alpha"""
    )

    def iter_staged_outputs(
        self, fitted: Any, sizes: Sequence[int], fold: Fold, methods: frozenset[str]
    ) -> Iterator[MethodOutputs]:
        for size in sizes:
            prefix = copy.copy(fitted)
            prefix.estimators_ = fitted.estimators_[:size]
            yield compute_outputs(prefix, fold, methods)


class HistGradientBoostingPrefixes(PrefixShortcut):
    """One ensemble for all `max_iter`, and one binning of a fold for all ensembles."""

    supported_params = parse_names(
        """loss quantile learning_rate max_iter max_leaf_nodes max_depth min_samples_leaf
        l2_regularization max_features max_bins categorical_features monotonic_cst interaction_cst
        warm_start early_stopping scoring validation_fraction n_iter_no_change tol verbose
        random_state class_weight"""
    )
    size_parameter = "max_iter"

    def make_estimator(self, model: CandidateModel, fold: Fold) -> Any:
        # With sample weights, binning takes longer than fitting the trees.
        estimator = super().make_estimator(model, fold)
        intercept_binning(estimator, partial(_get_cached_bins, fold))
        return estimator

    def iter_staged_outputs(
        self, fitted: Any, sizes: Sequence[int], fold: Fold, methods: frozenset[str]
    ) -> Iterator[MethodOutputs]:
        staged = {method: getattr(fitted, f"staged_{method}")(fold.query) for method in methods}
        previous_size = 0
        for size in sizes:
            if size >= fitted.n_iter_:
                yield compute_outputs(fitted, fold, methods)
            else:
                n_skipped, previous_size = size - previous_size - 1, size
                yield {method: next(islice(staged[method], n_skipped, None)) for method in methods}


def _get_cached_bins(
    fold: Fold, inputs: Any, make_bins: Callable[[], BinningResult]
) -> BinningResult:
    def bin_data() -> BinnedData:
        bins = make_bins()
        return BinnedData(bins, bins.codes.nbytes)

    return fold.get_cached(("histogram bins", joblib.hash(inputs)), bin_data).data


SHORTCUTS = (
    DispatchingShortcut(
        "boosting prefixes",
        {
            "sklearn.AdaBoost": AdaBoostPrefixes(),
            "sklearn.GradientBoosting": GradientBoostingPrefixes(),
            "sklearn.HistGradientBoosting": HistGradientBoostingPrefixes(),
        },
    ),
)
