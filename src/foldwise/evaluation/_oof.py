"""Out-of-fold scores and predictions."""

import pickle
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from foldwise._engine.evaluator import Evaluator
from foldwise._engine.indexing import Split, count_rows
from foldwise._engine.results import ResultStore
from foldwise._engine.scoring import FoldScorer
from foldwise._engine.tasks import FitOutcome, FoldPrediction
from foldwise._metrics.scorer import ScorerSpec, pad_class_columns
from foldwise._metrics.target import TargetEncoding
from foldwise.evaluation._splitters import SplitConstraints

#: Above this number of predicted values, predictions are stored in a temporary file.
MAX_VALUES_IN_MEMORY = 20_000_000

_SCORE_COLUMNS = {"predict_proba": "probability", "decision_function": "decision"}


@dataclass(frozen=True)
class OOFResults:
    """The out-of-fold results of several candidates on the same splits.

    Outputs concatenate the test rows of all splits, so with repeated folds a row has several.

    scores : of shape (n_candidates, n_splits); NaN where a candidate failed or did not run.
    """

    y: Any
    constraints: SplitConstraints
    metric: ScorerSpec
    splits: Sequence[Split]
    scores: np.ndarray
    get_prediction: Callable[[int, Split], FoldPrediction | None]

    @classmethod
    def from_evaluator(
        cls,
        evaluator: Evaluator,
        constraints: SplitConstraints,
        metric: ScorerSpec,
        key: str | None = None,
    ) -> OOFResults:
        """Read the results under `key`. `metric` gets the parameters that the job routed to it."""
        results, job = evaluator.results, evaluator.job
        params = next((spec for spec in job.metrics if spec.key == key), job.metrics[0]).params

        def get_prediction(candidate: int, split: Split) -> FoldPrediction | None:
            return results.get_prediction(candidate, split.split_index)

        metric, scores = replace(metric, params=params), results.get_test_scores(key)
        return cls(job.y, constraints, metric, evaluator.splits, scores, get_prediction)

    @cached_property
    def rows(self) -> np.ndarray:
        """The concatenated test indices of all splits."""
        return np.concatenate([split.test for split in self.splits])

    @cached_property
    def target(self) -> TargetEncoding:
        return TargetEncoding(self.y)

    @cached_property
    def classes(self) -> np.ndarray | None:
        has_classes = self.metric.is_classifier and self.target.classes
        return np.unique(np.asarray(self.y)) if has_classes else None

    @cached_property
    def mean_scores(self) -> np.ndarray:
        """Each candidate's score: the mean over splits, or pooled. NaN unless all were scored."""
        means = self.scores.mean(axis=1)
        if self.metric.pooled:
            for candidate in np.flatnonzero(~np.isnan(means)).tolist():
                means[candidate] = self.score_subsets(candidate, [slice(None)])[0]
        return np.asarray(means)

    @property
    def fold_scores(self) -> np.ndarray:
        """`scores`, or all NaN if the metric is pooled."""
        return np.full_like(self.scores, np.nan) if self.metric.pooled else self.scores

    @property
    def allows_pooling(self) -> bool:
        """Whether a pooled score may replace the one in `mean_scores`.

        In time order, a pooled R2 would count the variance between periods as explained. If
        `mean_scores` is already a pooled R2, it is not replaced either.
        """
        is_per_period = self.constraints.gap is not None
        return not (self.metric.is_skill_score and (is_per_period or self.metric.pooled))

    @property
    def std_scores(self) -> np.ndarray:
        return np.asarray(self.fold_scores.std(axis=1))

    def slice_splits(self, span: slice) -> OOFResults:
        return self.select_splits(list(range(len(self.splits))[span]))

    def select_splits(self, indices: list[int]) -> OOFResults:
        splits = [self.splits[index] for index in indices]
        subset = replace(self, splits=splits, scores=self.scores[:, indices])
        vars(subset).update(target=self.target, classes=self.classes)  # slow on many rows
        return subset

    def get_output(self, candidate: int, methods: Sequence[str]) -> tuple[str, np.ndarray] | None:
        """Return the first of `methods` that was stored, and its output for `rows`.

        Labels are indices into `classes`, and class scores have one column per class.
        """
        predictions = [self.get_prediction(candidate, split) for split in self.splits]
        stored = [prediction for prediction in predictions if prediction is not None]
        available = (name for name in methods if all(name in fold.outputs for fold in stored))
        method = next(available, None)
        if method is None or len(stored) < len(predictions):
            return None
        outputs = [np.asarray(prediction.outputs[method]) for prediction in stored]
        if self.classes is None:
            return method, np.concatenate(outputs)
        if method == "predict":
            return method, self._class_index.get_indexer(np.concatenate(outputs).ravel())
        pad_columns = partial(pad_class_columns, classes=self.classes, method=method)
        fold_classes = [prediction.classes for prediction in stored]
        return method, np.concatenate([*map(pad_columns, outputs, fold_classes, strict=True)])

    def score_subsets(self, candidate: int, subsets: Sequence[Any]) -> np.ndarray:
        """Score the pooled predictions of `candidate` on each subset of the test rows."""
        metric, model = self.metric, self.metric.make_baseline()  # The model supplies tags.
        if (result := self.get_output(candidate, metric.methods)) is None:
            return np.full(len(subsets), np.nan)
        method, output = result
        scores = []
        for subset in subsets:
            fold_scorer = FoldScorer(self.target, self.rows[subset], count_rows(self.y), np.nan)
            scores.append(
                fold_scorer.score_batch(metric, model, method, output[subset][None], self.classes)
            )
        return np.concatenate(scores)

    def to_frame(self, candidate: int) -> pd.DataFrame:
        """Return the predictions of `candidate`, sorted by row and then by split."""
        sizes = [len(split.test) for split in self.splits]
        columns = {"row": self.rows, "split": np.repeat(np.arange(len(sizes)), sizes)}
        columns |= _build_columns("actual", np.asarray(self.y)[self.rows])
        if result := self.get_output(candidate, ["predict"]):
            predicted = result[1] if self.classes is None else self.classes[result[1]]
            columns |= _build_columns("predicted", predicted)
        if self.classes is not None and (result := self.get_output(candidate, [*_SCORE_COLUMNS])):
            columns |= _build_columns(_SCORE_COLUMNS[result[0]], result[1], self.classes)
        return pd.DataFrame(columns).sort_values(["row", "split"], ignore_index=True)

    @cached_property
    def _class_index(self) -> pd.Index:
        return pd.Index(self.classes)


def configure_spilling(evaluator: Evaluator, n_candidates: int) -> None:
    """Store predictions on disk if they are too large. Call before adding candidates."""
    job = evaluator.job
    n_values = n_candidates * sum(len(split.test) for split in evaluator.splits)
    if any(methods != ("predict",) for methods in job.keep_outputs):
        encoded = TargetEncoding(job.y).classes
        n_values *= 1 + (len(encoded.labels) if encoded else 0)
    if job.keep_outputs and n_values > MAX_VALUES_IN_MEMORY:
        names = [metric.key for metric in job.metrics]
        evaluator.results = _DiskBackedResults(len(evaluator.splits), job.error_score, names)


class _DiskBackedResults(ResultStore):
    """Results that store their predictions in an anonymous temporary file."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets: dict[tuple[int, int], int] = {}
        weakref.finalize(self, self._file.close)

    def record_outcome(self, outcome: FitOutcome) -> None:
        super().record_outcome(outcome._replace(predictions=None))
        for row, prediction in zip(outcome.rows, outcome.predictions or (), strict=False):
            self._offsets[row, outcome.split] = self._file.seek(0, 2)
            pickle.dump(prediction, self._file, pickle.HIGHEST_PROTOCOL)

    def get_prediction(self, candidate: int, split: int) -> FoldPrediction | None:
        if (offset := self._offsets.get((self.candidate_rows[candidate], split))) is None:
            return None
        self._file.seek(offset)
        return pickle.load(self._file)


def _build_columns(name: str, values: np.ndarray, labels: Any = None) -> dict[str, np.ndarray]:
    if values.ndim == 1:
        return {name: values}
    labels = range(values.shape[1]) if labels is None else labels
    return {f"{name}_{label}": column for label, column in zip(labels, values.T, strict=False)}
