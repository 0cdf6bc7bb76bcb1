"""The base of shortcuts that reproduce an iterative solver of a linear classifier."""

import warnings
from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    Fallback,
    Shortcut,
    ShortcutContext,
)
from foldwise._shortcuts.equivalence import make_check_inputs, require_equivalence
from foldwise._shortcuts.linear_model.fitter import LinearFitter, get_stopping_rule
from foldwise._shortcuts.outputs import (
    ROUNDING_REASON,
    compute_linear_scores,
    get_chunk_size,
    has_rounding_sensitive_ties,
    predict_from_scores,
)
from foldwise._shortcuts.solver_utils import warn_unconverged
from foldwise._solvers.problem import StoppingRule

UNSOLVED_REASON = "the solver reached an unsupported branch"
_CHECK_MAX_ITER = 12


class SolverVariant(NamedTuple):
    """The options and the properties of the data that select a solver's code path."""

    options: tuple[tuple[str, Any], ...]
    n_classes: int = 2
    is_sparse: bool = False
    is_weighted: bool = False
    is_approximate: bool = False
    is_bitwise: bool = False  # whether the coefficients must be equal, not only close


class IterativeShortcut(Shortcut):
    """Runs the solver once per penalty, for all values of `tol` and `max_iter`."""

    supports_threads = True
    estimator_class: type

    @abstractmethod
    def make_fitter(self, params: Mapping[str, Any], fold: Fold, exact: bool) -> LinearFitter:
        """Return the fitter of the group that contains `params`."""

    @abstractmethod
    def get_solver_options(self, fitter: LinearFitter) -> dict[str, Any]:
        """Return the estimator's parameters that select the solver of `fitter`."""

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions | Fallback]:
        fitter = self.make_fitter(models[0].params, fold, context.exact)
        self.require_matching_solver(fitter, context.exact)
        pending: dict[Hashable, dict[StoppingRule, list[int]]] = {}
        for index, model in enumerate(models):
            by_rule = pending.setdefault(fitter.get_task(model.params), {})
            by_rule.setdefault(get_stopping_rule(model.params), []).append(index)
        solutions = fitter.iter_solutions({task: list(rules) for task, rules in pending.items()})
        counted_tasks: set[Hashable] = set()
        for batch in batched(solutions, get_model_chunk_size(fitter), strict=False):
            if unconverged := [result.n_iter for _, _, result in batch if not result.converged]:
                warn_unconverged(fitter.solver, max(unconverged))
            members = [
                [index for rule in rules for index in pending[task].pop(rule)]
                for task, rules, _ in batch
            ]
            new_tasks = {task for task, _, _ in batch} - counted_tasks
            counted_tasks |= new_tasks
            coefs = [result.coef for _, _, result in batch]
            yield from predict_from_coefs(members, coefs, fitter, context, len(new_tasks))
        unsolved = [i for by_rule in pending.values() for group in by_rule.values() for i in group]
        if unsolved:
            yield Fallback(unsolved, UNSOLVED_REASON)

    def require_matching_solver(self, fitter: LinearFitter, exact: bool) -> None:
        """Decline unless the code path of `fitter` matches scikit-learn on a small dataset."""
        problem = fitter.problem
        self.require_matching_variant(
            SolverVariant(
                tuple(self.get_solver_options(fitter).items()),
                min(problem.n_classes, 3),
                sparse.issparse(problem.X),
                problem.weight is not None,
                fitter.is_approximate,
                exact and not (fitter.is_approximate or fitter.is_unseeded),
            )
        )

    def require_matching_variant(self, variant: SolverVariant) -> None:
        require_equivalence((self.name, *variant), lambda: self._check_variant(variant))

    def _check_variant(self, variant: SolverVariant) -> bool:
        estimator = self.estimator_class(
            class_weight="balanced" if variant.is_weighted else None,
            max_iter=_CHECK_MAX_ITER,
            random_state=0,
            **dict(variant.options),
        )
        model, fold, _ = make_check_inputs(estimator, variant.n_classes)
        if variant.is_sparse:
            fold = replace(fold, X=sparse.csr_array(fold.X * (np.abs(fold.X) > 0.5)))
        fitter = self.make_fitter(model.params, fold, True)
        fitter.is_approximate = variant.is_approximate
        actual = np.column_stack(fitter.split_coefs(fitter.fit_model(model.params).coef))
        with warnings.catch_warnings(action="ignore"):
            estimator.fit(fold.X, fold.y)
        expected = np.column_stack([estimator.coef_, estimator.intercept_])
        tolerance = 0 if variant.is_bitwise else 1e-11 * np.abs(expected).max()
        return bool(np.abs(actual - expected).max() <= tolerance)


def get_model_chunk_size(fitter: LinearFitter) -> int:
    n_cells = fitter.query.shape[0] + sum(fitter.problem.X.shape)
    return get_chunk_size(n_cells * fitter.problem.n_outputs)


def predict_from_coefs(
    members: Sequence[Sequence[int]],
    coefs: Sequence[np.ndarray],
    fitter: LinearFitter,
    context: ShortcutContext,
    n_fits: int,
) -> Iterator[BatchPredictions | Fallback]:
    """Predict for the models in each entry of `members` from the same entry of `coefs`."""
    weights, intercepts = fitter.split_coefs(np.stack(coefs))
    with np.errstate(all="ignore"):
        scores = compute_linear_scores(fitter.query, weights, intercepts, fitter.fold)
    is_unsolved = ~np.isfinite(scores).all(axis=(1, 2))
    is_sensitive = np.zeros_like(is_unsolved)
    if fitter.is_approximate and context.exact and not fitter.is_unseeded:
        is_sensitive = ~is_unsolved & has_rounding_sensitive_ties(
            scores, fitter.query, weights[:, 0] != 0, fitter.fold, context
        )
    indices = np.concatenate(members)
    sources = np.repeat(np.arange(len(members)), list(map(len, members)))
    for is_declined, reason in ((is_unsolved, UNSOLVED_REASON), (is_sensitive, ROUNDING_REASON)):
        if is_declined.any():
            yield Fallback(indices[is_declined[sources]].tolist(), reason)
    served = np.flatnonzero(~(is_unsolved | is_sensitive)[sources])
    size = get_model_chunk_size(fitter)
    for start in range(0, len(served), size):
        chunk, chunk_fits = served[start : start + size], n_fits * (start == 0)
        yield predict_from_scores(
            indices[chunk].tolist(), scores[sources[chunk]], fitter.classes, context, chunk_fits
        )
