"""libsvm's `probability=True`: a sigmoid per pair of classes, fitted by cross-validation."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from foldwise._shortcuts.svm.decisions import ExactEvaluator
from foldwise._shortcuts.svm.trainer import SVMTrainer, has_reached_max_iter
from foldwise._solvers.platt import couple_probabilities, fit_sigmoid
from foldwise._solvers.smo_state import SmoProblems
from foldwise._solvers.svm_kernel import SVMKernel

_N_FOLDS = 5


class Sigmoids(NamedTuple):
    """`probA_` and `probB_` of one model."""

    slopes: np.ndarray
    offsets: np.ndarray
    reached_max_iter: bool  # in any fit of the cross-validation

    def compute_proba(self, decisions: np.ndarray, n_classes: int) -> np.ndarray:
        """Map (rows, pairs) `decisions` to (rows, classes) probabilities."""
        proba, buffer = np.empty((len(decisions), n_classes)), np.empty((n_classes + 1, n_classes))
        couple_probabilities(decisions * self.slopes + self.offsets, buffer, proba)
        return proba


class _InnerFold(NamedTuple):
    """One training set per pair of classes, and the held-out rows of all pairs."""

    problems: SmoProblems
    rows: np.ndarray
    pair_indices: np.ndarray
    output_indices: np.ndarray  # into the concatenated rows of all pairs


class SigmoidCalibrator:
    """Cross-validates on the trainer's kernel cache, with the splits that libsvm draws."""

    def __init__(self, trainer: SVMTrainer) -> None:
        self._trainer, self._seed = trainer, -1
        self._folds: list[_InnerFold] = []
        self._sizes = np.diff(trainer.problems.ranges)[..., 0]
        self._starts = np.concatenate([[0], np.cumsum(self._sizes.sum(axis=1))])
        self._evaluator = ExactEvaluator(trainer, trainer.X, is_reused=True)

    def iter_sigmoids(
        self, kernel: SVMKernel, param_sets: Sequence[Mapping[str, Any]], seed: int
    ) -> Iterator[Sigmoids]:
        """Yield the sigmoids of models that share `kernel` and libsvm's `seed`."""
        if seed != self._seed:
            self._seed = seed
            self._folds = [self._make_fold(seed, index) for index in range(_N_FOLDS)]
        folds, decisions = self._folds, np.empty(self._starts[-1])
        solvers = [self._trainer.iter_solutions(kernel, param_sets, f.problems) for f in folds]
        for params, *solutions in zip(param_sets, *solvers, strict=True):
            for (problems, rows, pair_indices, indices), solution in zip(
                folds, solutions, strict=True
            ):
                values = self._evaluator.compute_decisions(
                    kernel, problems, solution, rows, pair_indices
                )
                has_class = (np.diff(problems.ranges)[pair_indices, :, 0] > 0).T
                constants = np.where(has_class[0], 1.0, -1.0)  # for a training set of one class
                decisions[indices] = -np.where(has_class.all(axis=0), values, constants)
            by_pair = np.split(decisions, self._starts[1:-1])
            fits = list(map(fit_sigmoid, by_pair, self._sizes[:, 0], strict=True))
            slopes, offsets = np.array(fits).T.copy()
            yield Sigmoids(slopes, offsets, any(has_reached_max_iter(params, s) for s in solutions))

    def _make_fold(self, seed: int, fold_index: int) -> _InnerFold:
        """As in libsvm, the positive side of each problem is the pair's second class."""
        pairs, sides, held_out = self._trainer.problems, [], []
        for pair_index, (first, second) in enumerate(pairs.ranges):
            rows = np.concatenate([np.arange(*first), np.arange(*second)])
            order = _draw_permutation(seed, len(rows))
            start, end = ((fold_index + step) * len(rows) // _N_FOLDS for step in (0, 1))
            train, test = rows[np.concatenate([order[:start], order[end:]])], order[start:end]
            sides += [train[train >= second[0]], train[train < second[0]]]
            held_out.append(
                [rows[test], np.full(len(test), pair_index), self._starts[pair_index] + test]
            )
        ends = np.cumsum([0, *map(len, sides)])
        ranges = np.column_stack([ends[:-1], ends[1:]]).reshape(-1, 2, 2)
        train_rows = np.concatenate(sides).astype(np.uint32)
        problems = SmoProblems(pairs.classes[:, ::-1].copy(), ranges, train_rows, True)
        columns = np.concatenate(held_out, axis=1)
        return _InnerFold(problems, *columns.take(np.argsort(columns[0]), axis=1))


def uses_probability(params: Mapping[str, Any]) -> bool:
    return params.get("probability", False) not in (False, "deprecated")


@lru_cache(maxsize=16)
def _draw_permutation(seed: int, size: int) -> np.ndarray:
    """Return libsvm's Fisher-Yates shuffle. Its generator is reseeded before each pair."""
    generator = np.random.default_rng(np.random.RandomState(seed))  # MT19937 and Lemire's method
    steps = generator.integers(np.arange(size, 0, -1), dtype=np.uint32)
    order = list(range(size))
    for index, step in enumerate(steps.tolist()):
        order[index], order[index + step] = order[index + step], order[index]
    return np.array(order)
