"""Sequential model-based search."""

import os
import pickle
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn import model_selection

from foldwise._engine.evaluator import Evaluator
from foldwise._engine.plan import Plan
from foldwise._utils.public import set_module
from foldwise.errors import InputError
from foldwise.search._base import Candidates, SearchMixin
from foldwise.search._inert_variables import find_inert_variables
from foldwise.search._minimize import Minimum, check_positive_int, draw_seed, run_callbacks
from foldwise.search._neighbors import count_batch_fits
from foldwise.search._samplers import DEFAULT_STRATEGY, Optimizer
from foldwise.search._samplers.optimizer import check_strategy, is_optuna_sampler
from foldwise.search._samplers.serialization import serialize_sampler
from foldwise.search._spaces import SearchSpace
from foldwise.search._trials import TrialRunner, check_param_names, compute_losses

# scikit-optimize's names for its surrogates
_SKOPT_SURROGATES = {
    "GP": "gp",
    "RF": "forest",
    "ET": "forest",
    "GBRT": "forest",
    "DUMMY": "random",
}
_SURROGATE_STRATEGIES = ("gp", "forest")  # strategies that fit a regressor to the scores
# Random draws need no results, but racing and neighbors benefit from some.
_RANDOM_BATCH_SIZE = 32


@set_module("foldwise")
class BayesSearchCV(SearchMixin, model_selection.RandomizedSearchCV):
    """Bayesian search over `n_iter` trials, each batch proposed from the previous scores.

    It accepts scikit-optimize's arguments, and has all the other parameters and attributes of
    `foldwise.GridSearchCV`. It never evaluates a point twice, and avoids regions that failed.

    Parameters
    ----------
    estimator : estimator
    search_spaces : dict, list of dicts, or list of (dict, n_iter)
        From parameter names to `Real`, `Integer` or `Categorical`; to `(low, high)` or
        `(low, high, "log-uniform")`; to a list of values; or to one of SciPy's distributions.
        A list of dicts is one search that also chooses among them, which is how to choose among
        estimators: `{"model": [SVC()], "model__C": ...}`. Pairs are searched one after another.
    n_iter : int, default=50
        The total number of trials. A finite space may be exhausted earlier.
    strategy : {"gp", "tpe", "forest", "anneal", "random"} or an Optuna sampler, default="gp"
        "random" is a random search that respects conditions. A sampler uses its own seed.
    n_points : int, default=4
        Trials per batch. It is independent of `n_jobs`, so the results are too.
    neighbours : bool, default=True
        Also score the points that need no fit beyond a trial's: fewer trees, other numbers of
        neighbors, other ridge penalties. They get rows in `cv_results_`, and can be selected.
    optimizer_kwargs : dict, optional
        The supported scikit-optimize options: `n_initial_points`, and `base_estimator` as a name.
    random_state : int or RandomState, optional
        Without it the seed comes from NumPy's global generator, or from the checkpoint.
    scoring, n_jobs, refit, cv, verbose, pre_dispatch, error_score, return_train_score
        As in scikit-learn's searches.
    exact, race, time_limit, fit_timeout, memory_limit, checkpoint, scheduler, progress
        As for `GridSearchCV`.

    Attributes
    ----------
    trials_ : ndarray
        The index in `cv_results_` of each trial. Its neighbors follow it.
    """

    def __init__(
        self,
        estimator: Any,
        search_spaces: Any,
        n_iter: int = 50,
        *,
        strategy: Any = DEFAULT_STRATEGY,
        n_points: int = 4,
        neighbours: bool = True,
        optimizer_kwargs: Mapping[str, Any] | None = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        exact: bool = True,
        race: bool = False,
        time_limit: float | None = None,
        fit_timeout: float | None = None,
        memory_limit: int | str | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        scheduler: str | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self._store_init_params(locals())

    @property
    def total_iterations(self) -> int:
        """The maximum number of trials in `fit`."""
        return self._count_candidates()

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Run the trials, and fit the best candidate on all rows.

        Takes what scikit-learn's `fit` takes, and `callback`: as for `minimize`, but called after
        each batch, with the scores negated.
        """
        self._callback = params.pop("callback", None)
        try:
            return super().fit(X, y, **params)
        finally:
            del self._callback

    def _estimate_plan(self, evaluator: Evaluator) -> Plan:
        """Count the fits of random trials, batch by batch. Neighbors add no fits."""
        size, trials = self._get_batch_size(), evaluator.results.params
        batches = (trials[start : start + size] for start in range(0, len(trials), size))
        n_fits = sum(count_batch_fits(evaluator, self.estimator, batch) for batch in batches)
        return replace(evaluator.estimate_plan(), n_fits=n_fits * len(evaluator.splits))

    def __sklearn_clone__(self) -> Self:
        if not is_optuna_sampler(self.strategy):
            return super().__sklearn_clone__()
        template = object.__new__(type(self))
        template.__dict__ = {**vars(self), "strategy": DEFAULT_STRATEGY}
        cloned = template.__sklearn_clone__()
        cloned.strategy = pickle.loads(serialize_sampler(self.strategy))
        return cloned

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if is_optuna_sampler(self.strategy):
            state["_serialized_sampler"] = serialize_sampler(state.pop("strategy"))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_serialized_sampler" in state:
            state["strategy"] = pickle.loads(state.pop("_serialized_sampler"))
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        return replace(super().__sklearn_tags__(), array_api_support=False)

    def _count_candidates(self) -> int:
        return sum(n_trials for _, n_trials in self._parse_spaces())

    def _get_initial_candidates(self) -> Candidates:
        """Validate the parameters and return placeholders, since trials depend on the seed."""
        check_positive_int("n_points", self.n_points)
        check_strategy(self._parse_optimizer_options()[0])
        placeholders: list[Mapping[str, Any]] = []
        for space, n_trials in self._parse_spaces():
            check_param_names(self.estimator, space)
            placeholders += map(space.to_params, Optimizer(space, "random", 0).ask(n_trials))
        return placeholders

    def _execute_search(self, evaluator: Evaluator, candidates: Candidates) -> None:
        super()._execute_search(evaluator, [])

    def _run_trials(self, evaluator: Evaluator) -> None:
        n_trials, trials = self._count_candidates(), []
        try:
            for runner, batch in self._iter_batches(evaluator):
                trials += batch
                n_added = len(evaluator.results)
                evaluator.monitor.n_planned = n_added * n_trials // len(trials)
                self._evaluate_candidates(evaluator, range(batch[0], n_added))
                if evaluator.timed_out:
                    return
                runner.report_losses()
                if self._should_stop(evaluator):
                    break
            evaluator.monitor.n_planned = len(evaluator.results)
        finally:
            self.trials_ = np.array(trials, dtype=np.intp)

    def _iter_batches(self, evaluator: Evaluator) -> Iterator[tuple[TrialRunner, list[int]]]:
        state = self.random_state
        seed = evaluator.seed if state is None else draw_seed(deepcopy(state))
        strategy, n_initial = self._parse_optimizer_options()
        for index, (space, n_remaining) in enumerate(self._parse_spaces()):
            if strategy in _SURROGATE_STRATEGIES:
                space.inert_variables = find_inert_variables(evaluator, self.estimator, space)
            optimizer = Optimizer(space, strategy, seed + index, n_initial)
            runner = TrialRunner(evaluator, self.estimator, optimizer, self.neighbours)
            size = self._get_batch_size()
            while n_remaining and (batch := runner.add_batch(min(n_remaining, size))):
                n_remaining -= len(batch)
                yield runner, batch

    def _should_stop(self, evaluator: Evaluator) -> bool:
        if not (callback := getattr(self, "_callback", None)):
            return False
        losses = compute_losses(evaluator.results, evaluator.monitor.metric)
        result = Minimum.from_history(evaluator.results.params, losses.tolist())
        return run_callbacks(callback, result)

    def _run_search(self, *args: Any, **kwargs: Any) -> None:
        raise InputError(
            "BayesSearchCV does not support scikit-learn's callbacks or array API dispatch; "
            "use RandomizedSearchCV."
        )

    def _get_batch_size(self) -> int:
        is_random = self._parse_optimizer_options()[0] == "random"
        return max(self.n_points, _RANDOM_BATCH_SIZE) if is_random else self.n_points

    def _parse_spaces(self) -> list[tuple[SearchSpace, int]]:
        """Return each search space with its number of trials."""
        spaces = self.search_spaces
        if isinstance(spaces, list) and any(isinstance(spec, tuple) for spec in spaces):
            pairs = [spec if isinstance(spec, tuple) else (spec, self.n_iter) for spec in spaces]
        else:
            pairs = [(spaces, self.n_iter)]
        budgeted_spaces = []
        for pair in pairs:
            if len(pair) != 2:
                raise InputError(f"A tuple in search_spaces must be (dict, n_iter), not {pair!r}.")
            check_positive_int("n_iter", pair[1])
            space = SearchSpace(pair[0])
            budgeted_spaces.append((space, int(min(pair[1], space.size))))
        return budgeted_spaces

    def _parse_optimizer_options(self) -> tuple[Any, int | None]:
        """Return the strategy and the number of initial points."""
        options = dict(self.optimizer_kwargs or {})
        if (n_initial := options.pop("n_initial_points", None)) is not None:
            check_positive_int("n_initial_points", n_initial)
        strategy = self.strategy
        if (surrogate := str(options.get("base_estimator")).upper()) in _SKOPT_SURROGATES:
            strategy = _SKOPT_SURROGATES[surrogate]
            del options["base_estimator"]
        if options:
            raise InputError(
                f"optimizer_kwargs does not support {options!r}; it accepts n_initial_points, and "
                f"base_estimator as one of {', '.join(_SKOPT_SURROGATES)}. See also strategy."
            )
        return strategy, n_initial
