"""Bagging over any estimator: seeds are drawn in order, so smaller ensembles are prefixes."""

from foldwise._shortcuts.ensemble.members import TruncationShortcut
from foldwise._shortcuts.prefixes import parse_names


class BaggingPrefixes(TruncationShortcut):
    """One ensemble for all `n_estimators`."""

    name = "bagging prefixes"
    supported_params = parse_names(
        """estimator n_estimators max_samples max_features bootstrap bootstrap_features oob_score
        warm_start n_jobs random_state verbose"""
    )
    per_estimator_attributes = ("estimators_features_",)


SHORTCUTS = (BaggingPrefixes(),)
