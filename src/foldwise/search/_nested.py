"""The shortcut for a nested search, which scores the best candidate without an ordinary refit."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import get_tags

from foldwise._engine.fold import Fold, copy_data
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    Shortcut,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts.adapter import SklearnAdapter
from foldwise._shortcuts.delegation import PREDICTION_METHODS, fit_predict_estimators
from foldwise.search._grid import get_drop_in_class
from foldwise.search._routing import is_routing_enabled


class NestedSearchShortcut(Shortcut):
    name = "nested search"
    supported_params = None  # The inner search reads all its parameters itself.

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        search = model.estimator
        if not search.refit or get_tags(search).input_tags.pairwise:
            raise UnsupportedError("the search has refit=False or takes a precomputed kernel")
        if context.weighted and is_routing_enabled():
            raise UnsupportedError("sample_weight is not supported with metadata routing")
        if _to_drop_in(search)._needs_sklearn() or getattr(search, "time_limit", None):
            raise UnsupportedError("the search has callbacks or a time limit")
        if SklearnAdapter().uses_row_structure(search):
            raise UnsupportedError("the refit of EarlyStopping depends on the search's splits")
        return object()

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions]:
        search = _to_drop_in(clone(models[0].estimator))
        search.exact = search.exact and context.exact
        params = {"sample_weight": fold.sample_weight} if context.weighted else {}
        evaluator = search._fit(copy_data(fold.X), fold.y, params, refit=False)
        best_candidate = evaluator.build_candidate(search.best_index_)
        for method in PREDICTION_METHODS:
            if hasattr(best_candidate, method) != hasattr(search.estimator, method):
                raise UnsupportedError("the best candidate and estimator have different methods")
        (prediction,), n_fits = fit_predict_estimators(
            [best_candidate], fold, context.methods, SklearnAdapter(), search.exact
        )
        if prediction is None or prediction.outputs.keys() != context.methods:
            raise UnsupportedError("the best candidate failed")
        outputs, classes = dict(prediction.outputs), prediction.classes
        if is_classifier(best_candidate) and "predict" in outputs:
            outputs["predict"] = _encode_labels(outputs["predict"], classes)
        batch_outputs = {method: np.asarray(output)[None] for method, output in outputs.items()}
        classes = classes if is_classifier(best_candidate) else None
        yield BatchPredictions([0], batch_outputs, classes, search.plan_.n_fits + n_fits)


NESTED_SEARCH = NestedSearchShortcut()


def _to_drop_in(search: Any) -> Any:
    return get_drop_in_class(search)(**search.get_params(deep=False))


def _encode_labels(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    indices = {label: index for index, label in enumerate(classes.tolist())}
    return np.array([indices[label] for label in labels.tolist()])
