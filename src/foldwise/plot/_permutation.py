"""scikit-learn's permutation importance, with all shuffles of a column predicted in one call."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.inspection import permutation_importance
from sklearn.pipeline import Pipeline

from foldwise._engine.indexing import take_rows
from foldwise._engine.scoring import FoldScorer, OutputCache, PrecomputedEstimator
from foldwise._metrics.scorer import ScorerSpec, find_response_method
from foldwise._metrics.target import TargetEncoding

_MAX_CELLS = 5_000_000  # in all copies of the table


def compute_importances(
    model: Any, X: Any, y: Any, scorer: Any, n_repeats: int, rng: np.random.RandomState
) -> np.ndarray:
    """Return the decrease in score, with shape (n_features, n_repeats)."""
    final_estimator = model[-1] if type(model) is Pipeline else model
    metric = ScorerSpec(scorer).resolve_default(final_estimator)
    method = find_response_method(model, metric.methods)
    if method is None or np.ndim(y) != 1 or n_repeats * X.size > _MAX_CELLS:
        options = {"scoring": scorer, "n_repeats": n_repeats, "random_state": rng}
        return np.asarray(permutation_importance(model, X, y, **options).importances)
    rows, permutations = np.arange(len(X)), _draw_permutations(len(X), n_repeats, rng)
    fold_scorer = FoldScorer(TargetEncoding(y), rows, len(X), "raise")
    tiled_rows = np.tile(rows, n_repeats)
    classes = getattr(model, "classes_", None)

    def score_permutations(index: int) -> list[float]:
        table = take_rows(X, tiled_rows)
        if isinstance(table, pd.DataFrame):
            table.isetitem(index, X.iloc[permutations, index].set_axis(table.index))
        else:
            table[:, index] = X[permutations, index]
        outputs = np.split(np.asarray(getattr(model, method)(table)), n_repeats)
        replays = (PrecomputedEstimator(model, {method: output}, classes) for output in outputs)
        return [
            fold_scorer.score_fitted(metric, OutputCache(replay, X, False)) for replay in replays
        ]

    baseline_score = fold_scorer.score_fitted(metric, OutputCache(model, X, True))
    return np.asarray(
        baseline_score - np.array([score_permutations(index) for index in range(X.shape[1])])
    )


def _draw_permutations(n_rows: int, n_repeats: int, rng: np.random.RandomState) -> np.ndarray:
    """Return `n_repeats` concatenated row permutations, identical to scikit-learn's for `rng`."""
    column_rng = np.random.RandomState(rng.randint(2**31))
    shuffle_indices, permutations = np.arange(n_rows), [np.arange(n_rows)]
    for _ in range(n_repeats):
        column_rng.shuffle(shuffle_indices)
        permutations.append(permutations[-1][shuffle_indices])
    return np.concatenate(permutations[1:])
