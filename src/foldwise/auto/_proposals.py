"""Proposes candidates: the portfolio, grid sweeps, and then an adaptive search per family."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from math import inf
from time import monotonic
from typing import Any

import numpy as np
from sklearn.model_selection import ParameterGrid

from foldwise.auto._candidate_spec import CandidateSpec
from foldwise.auto._custom_trials import is_search_futile
from foldwise.auto._pipelines import PipelineBuilder
from foldwise.auto._scheduler import SMALL_BATCH_SIZE, Trial, TrialScheduler
from foldwise.search._samplers import Optimizer
from foldwise.search._spaces import Categorical, Dimension, SearchSpace

_FIRST_BATCH_SIZE, _BATCH_SIZE, _SWEEP_BATCH_SIZE = 2, 4, 12
_FITS_PER_CORE = 2
_BATCHES_BEFORE_SWEEPS = 3
_BOOSTERS = ("lightgbm", "symmetric-boosting", "catboost", "xgboost")
_MAX_SWEEP_CELLS = 100_000
_SWEEP_STEPS = {"scale": ("standard", "power", "min-max"), "target": (None, "power-target")}
_SWEEP_FRACTION = 0.4  # of the remaining time
_MAX_EMPTY_BATCHES = 3
_STAGE_PREFIX = "slot:"


class FamilySpace:
    """The search space of one family's parameters and preprocessing on one table."""

    def __init__(self, family: str, builder: PipelineBuilder) -> None:
        self.family, self._builder = family, builder
        self.default_spec = builder.make_spec(family)
        custom = self.default_spec.custom
        self.space = SearchSpace((custom.branches or {}) if custom else self._list_dimensions())

    def _list_dimensions(self) -> dict[str, Dimension]:
        family, builder, learner = self.family, self._builder, self.default_spec.learner
        dimensions = dict(learner.space)
        if not builder.layout.classify:
            dimensions |= learner.regression_space
        if builder.absolute and learner.absolute_loss:
            parameter, *losses = learner.absolute_loss
            dimensions[parameter] = Categorical(losses)
        for stage, names in builder.get_step_options(family).items():
            prior = [2] + [1] * (len(names) - 1)
            dimensions[_STAGE_PREFIX + stage] = Categorical(names, prior=prior)
        return dimensions

    def to_spec(self, point: np.ndarray) -> CandidateSpec | None:
        params = self.space.to_params(point)
        if self.default_spec.custom:
            return self._builder.adapt_spec(self._builder.make_spec(self.family, params))
        steps = [params.pop(name) for name in list(params) if name.startswith(_STAGE_PREFIX)]
        params = {k: float(f"{v:.3g}") if isinstance(v, float) else v for k, v in params.items()}
        return self._builder.adapt_spec(CandidateSpec.from_params(self.family, params, steps))

    def to_point(self, spec: CandidateSpec) -> np.ndarray:
        """Return the point nearest to `spec`, which may lie outside the space."""
        values: dict[Any, Any] = dict(spec.params)
        values |= {_STAGE_PREFIX + stage: name for stage, name in spec.stages.items()}
        positions, variables = [], self.space.variables
        for (name, dimension, _), is_choice in zip(
            variables, self.space.is_categorical, strict=True
        ):
            try:
                positions.append(dimension.encode(values.get(name)))
            except ValueError, TypeError:
                positions.append(dimension.get_position(0) if is_choice else 0.5)
        return np.asarray(self.space.quantize(np.array([positions]))[0])


def add_absolute_loss_variants(specs: Sequence[CandidateSpec]) -> list[CandidateSpec]:
    """Follow each booster in `specs` with a copy that trains on the absolute error.

    Neither loss is always better under an absolute metric. The absolute error resists outliers,
    but its gradient has no magnitude, so it underfits large targets that are predictable.
    """
    variants = []
    for spec in specs:
        variants.append(spec)
        if spec.learner.absolute_loss:
            parameter, _, loss = spec.learner.absolute_loss
            params = dict(spec.params) | {parameter: loss}
            variants.append(CandidateSpec.from_params(spec.family, params, spec.steps))
    return variants


def run_initial_configs(
    scheduler: TrialScheduler, initial_configs: Sequence[CandidateSpec]
) -> None:
    """Run the portfolio, interleaved with the sweeps and the slower boosters."""
    pending = run_in_batches(scheduler, initial_configs, _BATCHES_BEFORE_SWEEPS)
    builder, layout = scheduler.context.builder, scheduler.context.builder.layout
    # Under a smooth loss, the swept families rarely rank first and have no shortcuts.
    is_smooth = builder.needs_probabilities if layout.classify else not builder.absolute
    if not is_smooth and layout.n_rows * layout.width <= _MAX_SWEEP_CELLS:
        deadline = monotonic() + _SWEEP_FRACTION * scheduler.budget.time_left
        for specs in _generate_sweeps(builder):
            if monotonic() < deadline:
                scheduler.run_batch(specs)
    pending = run_in_batches(scheduler, pending, 1)
    scheduler.run_batch(_propose_slower_boosters(scheduler))
    run_in_batches(scheduler, pending)


def run_in_batches(
    scheduler: TrialScheduler, specs: Sequence[CandidateSpec], n_batches: float = inf
) -> list[CandidateSpec]:
    """Run at most `n_batches` batches of `specs`, and return the remaining specs."""
    pending = list(specs)
    while pending and n_batches > 0 and not scheduler.is_finished:
        trial_counts = Counter(trial.spec.family for trial in scheduler.trials)
        unused = {family for family, count in trial_counts.items() if count >= 2}
        unused -= scheduler.pool.member_families
        # Sort last the candidates that would exceed the fit limit, and before them the families
        # that were tried and are not in the ensemble.
        is_too_slow = scheduler.budget.exceeds_fit_limit
        batch = sorted(pending, key=lambda spec: (is_too_slow(spec), spec.family in unused))
        # Use small batches until one trial has completed, to secure a result.
        size = _BATCH_SIZE if scheduler.pool.candidates else _FIRST_BATCH_SIZE
        batch = batch[: _choose_batch_size(scheduler, size, batch)]
        scheduler.run_batch(batch)
        pending, n_batches = [spec for spec in pending if spec not in batch], n_batches - 1
    return pending


def _choose_batch_size(
    scheduler: TrialScheduler, size: int, pending: Sequence[CandidateSpec] = ()
) -> int:
    """With few splits, increase `size` to keep all cores busy until the batch ends."""
    if not scheduler.has_idle_cores:
        return size
    cores_per_split = scheduler.context.settings.n_cores / len(scheduler.evaluator.splits)
    size = max(size, min(int(_FITS_PER_CORE * cores_per_split), SMALL_BATCH_SIZE))
    times = [scheduler.budget.estimate_fold_time(spec) for spec in pending[:SMALL_BATCH_SIZE]]
    while size < len(times) and sum(times[:size]) < cores_per_split * max(times[:size]):
        size += 1
    return size


def _propose_slower_boosters(scheduler: TrialScheduler) -> list[CandidateSpec]:
    """Return the best boosters with a lower learning rate, which usually scores better."""
    boosters = [trial for trial in scheduler.trials if trial.spec.family in _BOOSTERS]
    completed = [trial for trial in boosters if trial.status == "ok"]
    slower = []
    for index in np.argsort(scheduler.compute_losses(completed), kind="stable")[:2]:
        spec = completed[index].spec
        params = dict(spec.params)
        params["learning_rate"] = round(params.get("learning_rate", 0.1) / 2.5, 4)
        slower.append(CandidateSpec.from_params(spec.family, params, spec.steps))
    return [spec for spec in slower if spec.family in scheduler.pool.member_families]


def _generate_sweeps(builder: PipelineBuilder) -> Iterator[list[CandidateSpec | None]]:
    """Yield grids for the families whose candidates share most of their computation."""
    targets = _SWEEP_STEPS["target"][: 1 if builder.layout.classify else None]
    for steps in product(_SWEEP_STEPS["scale"], targets):
        for name in builder.families:
            if grid := builder.make_spec(name).learner.sweep:
                specs = (CandidateSpec.from_params(name, row, steps) for row in ParameterGrid(grid))
                yield list(map(builder.adapt_spec, specs))


def run_adaptive_search(scheduler: TrialScheduler) -> None:
    """Search each family with its own optimizer, allocating more time to better families."""
    settings, builder = scheduler.context.settings, scheduler.context.builder
    spaces = {name: FamilySpace(name, builder) for name in builder.families}
    optimizers: dict[str, Optimizer] = {}
    costs, empty_counts = Counter[str](), Counter[str]()
    while spaces and not scheduler.is_finished:
        name, start_time = _choose_next_family(scheduler, list(spaces), costs), monotonic()
        family = spaces[name]
        if is_search_futile(scheduler, family.default_spec):
            del spaces[name]
            continue
        if name not in optimizers:
            optimizers[name] = Optimizer(family.space, settings.strategy, settings.seed, 1)
            past_trials = [trial for trial in scheduler.trials if trial.spec.family == name]
            # The parameters of a user's estimator may be outside its space.
            past_trials = [trial for trial in past_trials if not trial.spec.is_requested]
            past_points = [family.to_point(trial.spec) for trial in past_trials]
            _report_losses(optimizers[name], scheduler, past_trials, past_points)
        is_cheap = bool(family.default_spec.learner.sweep) and builder.layout.n_rows <= 2000
        size = _SWEEP_BATCH_SIZE if is_cheap else _choose_batch_size(scheduler, _BATCH_SIZE)
        points = {family.to_spec(point): point for point in optimizers[name].ask(size)}
        if trials := scheduler.run_batch(points, adaptive=True):
            trial_points = [points[trial.spec] for trial in trials]
            _report_losses(optimizers[name], scheduler, trials, trial_points)
        else:  # All were duplicates or exceeded the budget.
            empty_counts[name] += 1
            if empty_counts[name] == _MAX_EMPTY_BATCHES:
                del spaces[name]
        # With `max_evals`, count batches so that results do not depend on CPU speed.
        costs[name] += 1 if settings.max_evals else round(1000 * (monotonic() - start_time))


def _report_losses(
    optimizer: Optimizer, scheduler: TrialScheduler, trials: list[Trial], points: Any
) -> None:
    for point, loss in zip(points, scheduler.compute_losses(trials), strict=True):
        optimizer.tell(point, loss)


def _choose_next_family(scheduler: TrialScheduler, names: list[str], costs: Counter[str]) -> str:
    for name in scheduler.context.builder.custom_families:  # A user's space is searched first.
        if name in names and name not in costs:
            return name
    best_losses, trials = dict.fromkeys(names, np.inf), scheduler.trials
    for trial, loss in zip(trials, scheduler.compute_losses(trials), strict=True):
        if trial.spec.family in best_losses:
            best_losses[trial.spec.family] = min(best_losses[trial.spec.family], loss)
    ranked = sorted(names, key=best_losses.__getitem__)
    mean_cost = max(1.0, float(np.mean(list(costs.values()) or [1])))
    weighted_costs = [
        (costs[name] + mean_cost / 2) * (1 + rank) ** 1.3 for rank, name in enumerate(ranked)
    ]
    return ranked[int(np.argmin(weighted_costs))]
