"""A drop-in replacement for `TunedThresholdClassifierCV`."""

from inspect import signature
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn import get_config, model_selection
from sklearn.metrics import check_scoring, make_scorer
from sklearn.utils.metadata_routing import process_routing

from foldwise._engine.evaluator import Evaluator, Splitter
from foldwise._engine.indexing import Split
from foldwise._engine.job import Controls, Job
from foldwise._engine.scoring import FoldScorer
from foldwise._engine.tasks import FoldPrediction
from foldwise._metrics.scorer import ScorerSpec
from foldwise._metrics.target import TargetEncoding
from foldwise._shortcuts.adapter import BitwiseExactAdapter
from foldwise._utils.public import set_module
from foldwise._utils.sklearn_private import ScorerParts, get_scorer_parts, store_curve_scorer

_MAX_BATCH_CELLS = 2**22  # thresholds x rows that are scored at once


@set_module("foldwise")
class TunedThresholdClassifierCV(model_selection.TunedThresholdClassifierCV):
    """A binary classifier whose decision threshold is tuned by cross-validation.

    It has the parameters and attributes of `sklearn.model_selection.TunedThresholdClassifierCV`,
    and finds the same threshold.
    """

    def _fit(self, X: Any, y: Any, **params: Any) -> Self:
        """scikit-learn's `fit` validates the arguments, and then calls this."""
        parts = get_scorer_parts(check_scoring(self.estimator, self.scoring))
        is_supported = self.refit and self.cv != "prefit" and not get_config()["array_api_dispatch"]
        if not (parts and is_supported and np.ndim(y) == 1 and store_curve_scorer(self)):
            return super()._fit(X, y, **params)
        routed = process_routing(self, "fit", **params)
        is_auto = self.response_method == "auto"
        methods = ("predict_proba", "decision_function") if is_auto else (self.response_method,)
        # A last-digit difference could move a row across a threshold.
        adapter, fit_params = BitwiseExactAdapter(), dict(routed.estimator.fit)
        job = Job(X, y, adapter, (), fit_params, error_score="raise", keep_outputs=(methods,))
        splitter = Splitter(self._make_splitter(y), dict(routed.splitter.split))
        with Evaluator(job, splitter, Controls(n_jobs=self.n_jobs, progress=False)) as evaluator:
            evaluator.run(evaluator.add_candidates(self.estimator))
            self.estimator_ = evaluator.refit_candidate(0).estimator
        scorer = _ThresholdScorer(self, parts, y, dict(routed.scorer.score))
        curves = [
            scorer.compute_curve(split, evaluator.results.get_prediction(0, split.split_index))
            for split in evaluator.splits
        ]
        if any(np.isclose(thresholds[0], thresholds[-1]) for thresholds, _ in curves):
            raise ValueError(
                "The provided estimator makes constant predictions. Therefore, it is impossible "
                "to optimize the decision threshold."
            )
        thresholds = _list_thresholds(self.thresholds, np.concatenate([x for x, _ in curves]))
        scores = np.mean([np.interp(thresholds, *curve) for curve in curves], axis=0)
        self.best_score_, self.best_threshold_ = (
            scores[scores.argmax()],
            thresholds[scores.argmax()],
        )
        if self.store_cv_results:
            self.cv_results_ = {"thresholds": thresholds, "scores": scores}
        return self

    def _make_splitter(self, y: Any) -> Any:
        if isinstance(self.cv, Real) and not isinstance(self.cv, Integral):
            return model_selection.StratifiedShuffleSplit(
                1, test_size=self.cv, random_state=self.random_state
            )
        return model_selection.check_cv(self.cv, y, classifier=True)


class _ThresholdScorer:
    """Scores the labels of many thresholds at once."""

    def __init__(self, model: Any, parts: ScorerParts, y: Any, params: dict[str, Any]) -> None:
        function, sign, options, _ = parts
        parameter = signature(function).parameters.get("pos_label")
        self._pos_label = options.get("pos_label", parameter.default if parameter else None)
        scorer = make_scorer(function, greater_is_better=sign > 0, **options)
        self._model, self._metric = model, ScorerSpec(scorer, params=params)
        self._target = TargetEncoding(y)

    def compute_curve(
        self, split: Split, prediction: FoldPrediction | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the thresholds of one split, and their scores."""
        assert prediction
        ((method, output),), classes = prediction.outputs.items(), prediction.classes
        if len(classes) != 2:
            raise ValueError(f"A training set must have 2 classes, got {classes}.")
        if self._pos_label not in (None, *classes.tolist()):
            raise ValueError(
                f"pos_label={self._pos_label} is not a valid label: It should be one of {classes}"
            )
        positive = 1 if self._pos_label is None else classes.tolist().index(self._pos_label)
        values = output[:, positive] if method == "predict_proba" else output * (2 * positive - 1)
        thresholds = _list_thresholds(self._model.thresholds, values)
        fold_scorer = FoldScorer(self._target, split.test, split.n_rows, "raise")
        scores = []
        for batch in np.array_split(
            thresholds, 1 + values.size * len(thresholds) // _MAX_BATCH_CELLS
        ):
            labels = np.where(values >= batch[:, None], positive, 1 - positive)
            scores.append(
                fold_scorer.score_batch(self._metric, self._model, "predict", labels, classes)
            )
        return thresholds, np.concatenate(scores)


def _list_thresholds(thresholds: Any, values: np.ndarray) -> np.ndarray:
    """Return the given `thresholds`, or that many across the range of `values`."""
    if isinstance(thresholds, Integral):
        return np.linspace(values.min(), values.max(), int(thresholds))
    return np.asarray(thresholds)
