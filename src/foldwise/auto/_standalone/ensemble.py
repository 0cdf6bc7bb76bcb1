"""A calibrated ensemble of pipelines, each averaged over its fold models."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter


class EnsembleMember(BaseEstimator):
    """A pipeline in an ensemble.

    weight : its weight in the average of all members.
    fold_specs : (fold, weight, rounds) for each averaged model. Fold None is all rows, and each
        repeat of it takes the next seed.
    scale : converts decision values to log-odds, if it has no `predict_proba`.
    """

    def __init__(self, pipeline: Any, weight: float, fold_specs: list[Any], scale: float = 1.0):
        self.pipeline = pipeline
        self.weight = weight
        self.fold_specs = fold_specs
        self.scale = scale

    def clone_pipeline(self, fold: int | None, rounds: int | None, repeat: int = 0) -> Any:
        """Return an unfitted pipeline that trains for exactly `rounds` rounds."""
        pipeline = clone(self.pipeline)
        if rounds is not None:
            seed = pipeline[-1].random_state + repeat
            pipeline[-1].set_params(rounds=rounds, max_seconds=None, random_state=seed)
            if fold is None:
                pipeline[-1].set_params(validation=None)
        return pipeline

    def clone_pipelines(self) -> list[Any]:
        """Return an unfitted pipeline for each of `fold_specs`."""
        folds = [fold for fold, _, _ in self.fold_specs]
        return [
            self.clone_pipeline(fold, rounds, folds[:index].count(fold))
            for index, (fold, _, rounds) in enumerate(self.fold_specs)
        ]


def decisions_to_proba(decisions: np.ndarray, scale: float) -> np.ndarray:
    columns = decisions if decisions.ndim == 2 else np.column_stack([-decisions, decisions]) / 2
    return np.asarray(softmax(scale * columns, axis=1))


def compute_lower_bound(target_min: float) -> float:
    """Return a small positive bound if the target was never negative, and otherwise -inf."""
    return 1e-9 * min(target_min or 1.0, 1.0) if target_min >= 0 else -np.inf


def clip_predictions(values: np.ndarray, target_range: Sequence[float]) -> np.ndarray:
    """Limit extrapolation to half the width of `target_range` on either side."""
    center, span = (target_range[0] + target_range[1]) / 2, target_range[1] - target_range[0]
    lower = max(center - span, compute_lower_bound(target_range[0]))
    return np.clip(np.nan_to_num(values, nan=center), lower, center + span)


def make_blend_inputs(outputs: np.ndarray, weights: np.ndarray, stacked: bool) -> np.ndarray:
    """Return the weighted average and, if `stacked`, each output. Probabilities are logged."""
    inputs = np.tensordot(weights, outputs, 1)[None]
    inputs = np.concatenate([inputs, outputs]) if stacked else inputs
    return np.log(inputs + 1e-6) if outputs.ndim == 3 else inputs


def apply_blend(inputs: np.ndarray, slopes: Any, offsets: Any) -> np.ndarray:
    values = np.tensordot(slopes, inputs, 1) + offsets
    return np.asarray(softmax(values, axis=1) if values.ndim == 2 else values)


class Ensemble(BaseEstimator):
    """Predicts the members' weighted average, calibrated by `slopes` and `offsets`.

    encoder : converts the table to the input matrix of all members.
    cv : the splitter that defines the folds in the members' `fold_specs`.
    slopes : one for the average and, in a stack, one for each member.
    decision_weights : multiply the class probabilities before the argmax.
    """

    def __init__(
        self,
        encoder: Any,
        members: Sequence[EnsembleMember],
        is_classifier: bool,
        cv: Any = None,
        slopes: Sequence[float] = (1.0,),
        offsets: Sequence[float] = (0.0,),
        decision_weights: Sequence[float] = (1.0,),
    ) -> None:
        self.encoder = encoder
        self.members = members
        self.is_classifier = is_classifier
        self.cv = cv
        self.slopes = slopes
        self.offsets = offsets
        self.decision_weights = decision_weights

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Ensemble:
        encoder, y = clone(self.encoder), np.asarray(y)
        matrix = encoder.fit_transform(X)
        folds = [fold for member in self.members for fold, _, _ in member.fold_specs]
        n_folds = max((fold + 1 for fold in folds if fold is not None), default=0)
        pairs = islice(self.cv.split(matrix, y, groups), n_folds) if n_folds else ()
        rows = {None: np.arange(len(y))} | {fold: pair[0] for fold, pair in enumerate(pairs)}
        fit_params = {"sample_weight": sample_weight, "groups": groups}
        fitted = [member.clone_pipelines() for member in self.members]
        by_steps: dict[tuple[int | None, str], list[Any]] = {}  # by fold and preprocessing
        for member, models in zip(self.members, fitted, strict=True):
            for (fold, _, _), model in zip(member.fold_specs, models, strict=True):
                steps = repr([(type(step), step.get_params()) for _, step in model.steps[:-1]])
                by_steps.setdefault((fold, steps), []).append(model)
        for (fold, _), group in by_steps.items():
            train = rows[fold]
            params = {
                name: np.asarray(values)[train]
                for name, values in fit_params.items()
                if values is not None
            }
            subset = matrix.iloc[train] if hasattr(matrix, "iloc") else matrix[train]
            self._fit_group(group, subset, y[train], params)
        if self.is_classifier:
            return self.set_fitted(encoder, fitted, np.unique(y), [])
        return self.set_fitted(encoder, fitted, None, [float(y.min()), float(y.max())])

    def set_fitted(
        self, encoder: Any, models: Any, classes: Any, target_range: list[float]
    ) -> Ensemble:
        """Set the fitted encoder, each member's models, and the target's classes or range."""
        self.encoder_, self.models_ = encoder, models
        self.classes_, self.range_ = classes, target_range
        return self

    @staticmethod
    def _fit_group(pipelines: list[Any], X: Any, y: np.ndarray, kwargs: dict[str, Any]) -> None:
        """Fit the preprocessing that `pipelines` share once, and then each final model."""
        steps = pipelines[0].steps[:-1]
        for _, step in steps:
            X = step.fit_transform(X, y)
        for pipeline in pipelines:
            pipeline.steps[:-1], params = steps, dict(kwargs)
            if not has_fit_parameter(pipeline[-1], "groups"):
                params.pop("groups", None)
            pipeline[-1].fit(X, y, **params)

    def encode_inputs(self, X: Any) -> Any:
        return self.encoder_.transform(X)

    def predict(self, X: Any) -> np.ndarray:
        return self.predict_encoded(self.encode_inputs(X))

    def predict_encoded(self, matrix: Any) -> np.ndarray:
        output = self._predict_blend(matrix)
        if self.is_classifier:
            return self.choose_labels(output)
        return np.maximum(output, compute_lower_bound(self.range_[0]))

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._predict_blend(self.encode_inputs(X))

    def choose_labels(self, probabilities: np.ndarray) -> np.ndarray:
        return np.asarray(self.classes_[(probabilities * self.decision_weights).argmax(axis=1)])

    def _predict_blend(self, matrix: Any) -> np.ndarray:
        chunk_size = 20_000  # Chunks bound the memory use.
        starts = range(0, matrix.shape[0], chunk_size)
        return np.concatenate([self._predict_chunk(matrix[i : i + chunk_size]) for i in starts])

    def _predict_chunk(self, matrix: np.ndarray) -> np.ndarray:
        n_classes = () if self.classes_ is None else self.classes_.shape
        outputs = np.zeros((len(self.members), matrix.shape[0], *n_classes))
        by_steps: dict[tuple[int, ...], list[Any]] = {}  # by fitted preprocessing
        for output, member, models in zip(outputs, self.members, self.models_, strict=True):
            for (_, weight, _), model in zip(member.fold_specs, models, strict=True):
                key = tuple(id(step) for _, step in model.steps[:-1])
                by_steps.setdefault(key, []).append((model, weight, member.scale, output))
        for group in by_steps.values():
            transformed = matrix
            for index, (_, step) in enumerate(group[0][0].steps[:-1]):
                transformed = self._apply_step(index, step, transformed)
            for model, weight, scale, output in group:
                self._add_output(output, weight, model[-1], transformed, scale)
        weights = np.array([member.weight for member in self.members])
        inputs = make_blend_inputs(outputs, weights, len(self.slopes) > 1)
        return apply_blend(inputs, self.slopes, self.offsets)

    def _apply_step(self, index: int, step: Any, X: Any) -> Any:
        return step.transform(X)

    def _call_model(self, model: Any, method: str, X: Any) -> Any:
        return getattr(model, method)(X)

    def _add_output(
        self, total: np.ndarray, weight: float, model: Any, X: Any, scale: float
    ) -> None:
        if self.classes_ is None:
            total += weight * clip_predictions(self._call_model(model, "predict", X), self.range_)
            return
        if hasattr(model, "predict_proba"):
            output = self._call_model(model, "predict_proba", X)
        else:
            output = decisions_to_proba(model.decision_function(X), scale)
        total[:, np.searchsorted(self.classes_, model.classes_)] += weight * output
