"""Support vector machines: dot products once per fold, and one kernel matrix for all `C`."""

import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import batched, repeat
from typing import Any, NamedTuple

import numpy as np
from sklearn.svm import SVC

from foldwise._engine.cache import CACHE_BYTES
from foldwise._engine.fold import Fold
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    Fallback,
    Shortcut,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts.equivalence import (
    EquivalenceCase,
    check_equivalence,
    make_check_inputs,
    require_equal_coefficients,
    require_equivalence,
)
from foldwise._shortcuts.inputs import encode_labels
from foldwise._shortcuts.outputs import group_indices, require_methods
from foldwise._shortcuts.solver_utils import draw_solver_seed, require_seed, warn_unconverged
from foldwise._shortcuts.svm.decisions import SVMPredictor
from foldwise._shortcuts.svm.kernels import (
    SUPPORTED_PARAMS,
    build_sign_matrix,
    compute_ovr_scores,
    count_votes,
    is_in_float32_range,
    make_kernel,
    require_solver_params,
)
from foldwise._shortcuts.svm.probability import SigmoidCalibrator, Sigmoids, uses_probability
from foldwise._shortcuts.svm.trainer import SVMTrainer, has_reached_max_iter
from foldwise._solvers.smo_state import DualSolution
from foldwise._solvers.svm_kernel import SVMKernel
from foldwise._utils.keys import freeze_params


class _TrainedModel(NamedTuple):
    member: int  # index in the group
    params: Mapping[str, Any]
    solution: DualSolution
    sigmoids: Sigmoids | None


class CompiledSVMShortcut(Shortcut):
    """libsvm's algorithm, compiled with SIMD instructions, on a shared kernel cache."""

    name = "compiled SVM"
    supported_params = SUPPORTED_PARAMS
    supports_threads = True

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        params, is_classification = model.params, model.kind.endswith("SVC")
        require_solver_params(params)
        methods = ["decision_function"] * is_classification
        require_methods(context, "predict", *methods, *["predict_proba"] * uses_probability(params))
        if "predict_proba" in context.methods:
            require_seed(params)
        if params.get("break_ties") and params["decision_function_shape"] == "ovo":
            raise UnsupportedError("break_ties requires decision_function_shape='ovr'")
        return model.kind

    def warm_up(self) -> None:
        check_equivalence(
            self,
            (
                EquivalenceCase(SVC(kernel=kernel, C=10, random_state=0))
                for kernel in ("rbf", "poly")
            ),
        )

    def count_fits(self, models: Sequence[CandidateModel], context: ShortcutContext) -> int:
        return len(models)

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions | Fallback]:
        if context.exact:
            require_equal_coefficients(SVC(C=10, random_state=0), _compare_dual_coefficients)
        if "predict_proba" in context.methods:
            require_equivalence(_has_equal_probabilities, _has_equal_probabilities)
        yield from _FoldEvaluation(models, fold, context).iter_predictions()


class _FoldEvaluation:
    """Trains and evaluates one group of models on one fold, one kernel at a time."""

    def __init__(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> None:
        self._models, self._context = models, context
        self._classes = encode_labels(fold)[0] if models[0].kind.endswith("SVC") else None
        needs_proba = "predict_proba" in context.methods

        def get_kernel_and_seed(params: Mapping[str, Any]) -> tuple[SVMKernel, int]:
            seed = draw_solver_seed(params["random_state"], fold.seed, 0) if needs_proba else 0
            return make_kernel(params, fold), seed

        self._groups = group_indices(models, get_kernel_and_seed)
        n_kernels, max_group_size = len(self._groups), max(map(len, self._groups.values()))
        self._trainer = trainer = SVMTrainer(fold, self._classes is not None, n_kernels)
        self._predictor = SVMPredictor(trainer, n_kernels, max_group_size > 1)
        self._calibrator = SigmoidCalibrator(trainer) if needs_proba else None
        self._signs = build_sign_matrix(trainer.problems.classes)

    def iter_predictions(self) -> Iterator[BatchPredictions | Fallback]:
        trainer, query_sq_norms = self._trainer, self._predictor.sq_norms
        max_sq_norm = max(trainer.cache.sq_norms.max(), query_sq_norms.max())
        n_classes, n_pairs = self._signs.shape
        cells_per_model = n_pairs * len(query_sq_norms) + n_classes * len(trainer.order)
        chunk_size = max(1, CACHE_BYTES // (128 * cells_per_model))
        for (kernel, seed), indices in self._groups.items():
            if not is_in_float32_range(kernel, max_sq_norm):
                yield Fallback(indices, "the kernel values may overflow float32")
                continue
            indices = _sort_by_cost(self._models, indices)
            param_sets = [self._models[index].params for index in indices]
            solutions = trainer.iter_solutions(kernel, param_sets)
            sigmoids: Iterable[Sigmoids | None] = repeat(None)
            if self._calibrator is not None:
                sigmoids = self._calibrator.iter_sigmoids(kernel, param_sets, seed)
            trained = map(_TrainedModel, indices, param_sets, solutions, sigmoids, strict=False)
            for chunk in batched(trained, chunk_size, strict=False):
                yield from self._predict_chunk(kernel, chunk)

    def _predict_chunk(
        self, kernel: SVMKernel, chunk: Sequence[_TrainedModel]
    ) -> Iterator[BatchPredictions]:
        """Yield one batch per output shape, which depends on `decision_function_shape`."""
        for model in chunk:
            if has_reached_max_iter(model.params, model.solution):
                warn_unconverged("libsvm", model.params["max_iter"])
        solutions, methods = [model.solution for model in chunk], self._context.methods
        if self._calibrator is not None:
            blocks = self._predictor.iter_exact_decisions(kernel, solutions)
        else:
            needs_values = self._classes is None or "decision_function" in methods
            needs_values |= any(model.params.get("break_ties") for model in chunk)
            blocks = self._predictor.iter_decisions(kernel, solutions, needs_values)
        outputs: list[dict[str, np.ndarray]] = [{} for _ in chunk]
        for index, rows, decisions in blocks:
            for method, block in _to_outputs(decisions, self._signs, chunk[index], methods).items():
                if method not in outputs[index]:
                    shape = len(self._predictor.sq_norms), *block.shape[1:]
                    outputs[index][method] = np.empty(shape, block.dtype)
                outputs[index][method][rows] = block
        trained_models = [self._models[model.member] for model in chunk]
        for batch in group_indices(trained_models, _get_output_shape).values():
            stacked = {name: np.stack([outputs[i][name] for i in batch]) for name in outputs[0]}
            members = [chunk[i].member for i in batch]
            yield BatchPredictions(members, stacked, self._classes, len(batch))


def _compare_dual_coefficients(model: CandidateModel, fold: Fold, context: ShortcutContext) -> bool:
    solution = next(
        SVMTrainer(fold, True, 1).iter_solutions(make_kernel(model.params, fold), [model.params])
    )
    return np.array_equal(-solution.coefs[solution.coefs != 0], model.estimator.dual_coef_[0])


def _has_equal_probabilities() -> bool:
    estimator = SVC(C=10, probability=True, random_state=0)
    model, fold, context = make_check_inputs(estimator, 3)
    context = replace(context, methods=frozenset({"predict_proba"}))
    with warnings.catch_warnings(action="ignore"):
        expected = estimator.fit(fold.X, fold.y).predict_proba(fold.query)
    batch = next(_FoldEvaluation([model], fold, context).iter_predictions())
    return isinstance(batch, BatchPredictions) and np.array_equal(
        batch.outputs["predict_proba"][0], expected
    )


def _get_output_shape(params: Mapping[str, Any]) -> str | None:
    return params.get("decision_function_shape")


def _sort_by_cost(models: Sequence[CandidateModel], indices: list[int]) -> list[int]:
    groups = group_indices([models[index] for index in indices], lambda p: freeze_params(p, "C"))
    return [
        index
        for group in groups.values()
        for index in sorted((indices[i] for i in group), key=lambda m: models[m].params["C"])
    ]


def _to_outputs(
    decisions: np.ndarray, signs: Any, model: _TrainedModel, methods: frozenset[str]
) -> dict[str, np.ndarray]:
    params = model.params
    if "epsilon" in params:
        return {"predict": decisions[:, 0]}
    is_multiclass, outputs = decisions.shape[1] > 1, {}
    if model.sigmoids is not None:
        outputs["predict_proba"] = model.sigmoids.compute_proba(decisions, signs.shape[0])
    if "predict" in methods:
        score_classes = (
            compute_ovr_scores if params["break_ties"] and is_multiclass else count_votes
        )
        outputs["predict"] = score_classes(decisions, signs).argmax(axis=1)
    if "decision_function" in methods:
        if is_multiclass and params["decision_function_shape"] == "ovr":
            decisions = compute_ovr_scores(decisions, signs)
        outputs["decision_function"] = decisions if is_multiclass else -decisions[:, 0]
    return outputs


SHORTCUTS = (CompiledSVMShortcut(),)
