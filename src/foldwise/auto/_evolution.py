"""Evolutionary search over pipelines, with Pareto selection on loss and size."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from foldwise.auto._candidate_spec import PASSTHROUGH, CandidateSpec
from foldwise.auto._pipelines import PipelineBuilder
from foldwise.auto._proposals import FamilySpace
from foldwise.auto._results import compute_pareto_ranks
from foldwise.auto._scheduler import TrialScheduler

LayerSpecs = tuple[tuple[str, ...], ...]

_LAYER_STEPS = ("pca", "select", "polynomial", "standard", "quantile", "splines", "kernel-map")
_STACKED_FAMILIES = ("logistic", "ridge", "lda", "naive-bayes")
_EXPANDING_STEPS = ("polynomial", "splines", "kernel-map")
_MAX_LAYERS, _MAX_WIDTH, _MAX_CELLS = 3, 2000, 20_000_000
_CROSSOVER_RATE = 0.3
_MAX_ATTEMPTS = 10  # per child


def run_evolution(scheduler: TrialScheduler) -> None:
    """The first generation is the existing trials, padded with random candidates."""
    settings, size = scheduler.context.settings, scheduler.context.settings.population_size
    sampler = GeneticSampler(scheduler.context.builder, settings.seed)
    scheduler.run_batch(sampler.sample_random() for _ in range(size - len(scheduler.trials)))
    for _ in range(settings.generations) if settings.generations else count():
        trials = scheduler.trials
        losses = scheduler.compute_losses(trials)
        ranks = compute_pareto_ranks(losses, [trial.spec.size for trial in trials])
        parents = [trials[i].spec for i in np.lexsort((np.array(losses), ranks))[:size]]
        seen_specs = {trial.spec for trial in trials}
        children = [sampler.sample_child(parents, seen_specs) for _ in range(size) if parents]
        if not scheduler.run_batch(children, adaptive=True):
            return


class GeneticSampler:
    def __init__(self, builder: PipelineBuilder, seed: int) -> None:
        self._builder, self._rng = builder, np.random.default_rng(seed)
        self._spaces = {name: FamilySpace(name, builder) for name in builder.families}
        stacked = [name for name in _STACKED_FAMILIES if name in self._spaces]
        if builder.layout.classify and "ridge" in stacked:  # It has no predict_proba.
            stacked.remove("ridge")
        self._parts = [*filter(builder.is_step_allowed, _LAYER_STEPS), *stacked]

    def sample_random(self) -> CandidateSpec | None:
        family = self._spaces[self._sample_name(list(self._spaces))]
        return family.to_spec(family.space.sample_points(1, self._rng)[0])

    def sample_child(
        self, parents: Sequence[CandidateSpec], seen_specs: set[CandidateSpec]
    ) -> CandidateSpec | None:
        """Return a candidate that is not in `seen_specs`, and add it to that set."""
        for _ in range(_MAX_ATTEMPTS):
            first, second = self._rng.integers(len(parents), size=(2, 2)).min(0)  # tournaments of 2
            if self._rng.random() < _CROSSOVER_RATE:
                child = self._cross_parents(parents[first], parents[second])
            else:
                child = self._mutate_parent(parents[first])
            if child and child not in seen_specs and self._is_within_limits(child):
                seen_specs.add(child)
                return child
        return None

    def _cross_parents(self, first: CandidateSpec, second: CandidateSpec) -> CandidateSpec | None:
        """Apply one-point crossover to the layers and uniform crossover to the parameters."""
        cut_points = self._rng.integers([len(first.layers) + 1, len(second.layers) + 1])
        family = self._spaces[first.family]
        point, other = family.to_point(first), family.to_point(second)
        if first.family == second.family:
            point = np.where(self._rng.random(len(point)) < 0.5, point, other)
            point = family.space.quantize(np.nan_to_num(point, nan=0.5)[None])[0]
        layers = second.layers[: cut_points[1]] + first.layers[cut_points[0] :]
        return _replace_layers(family.to_spec(point), layers)

    def _mutate_parent(self, parent: CandidateSpec) -> CandidateSpec | None:
        layers, family = parent.layers, self._spaces[parent.family]
        i = int(self._rng.integers(len(layers) + 1))
        mutation = self._sample_name(["move", "move", "model", "insert", "insert", "remove"])
        if mutation == "model":
            return _replace_layers(self.sample_random(), layers)
        is_dense = not (self._builder.layout.texts or self._builder.layout.is_sparse)
        if mutation == "insert" and self._parts and is_dense:
            return _replace_layers(parent, (*layers[:i], self._sample_layer(), *layers[i:]))
        if mutation == "remove" and layers:
            i %= len(layers)
            return _replace_layers(parent, layers[:i] + layers[i + 1 :])
        neighbor = family.space.perturb_points(family.to_point(parent)[None], 0.15, self._rng)[0]
        return _replace_layers(family.to_spec(neighbor), layers)

    def _sample_layer(self) -> tuple[str, ...]:
        """Sample one step, a union of two, or a stacked model with its input."""
        part = self._sample_name(self._parts)
        if part in _STACKED_FAMILIES:
            return PASSTHROUGH, part
        other = self._sample_name([part, part, PASSTHROUGH, self._sample_name(self._parts)])
        return (part,) if other == part else (other, part)

    def _is_within_limits(self, spec: CandidateSpec) -> bool:
        parts = [part for layer in spec.layers for part in layer]
        if len(spec.layers) > _MAX_LAYERS or sum(part in _EXPANDING_STEPS for part in parts) > 1:
            return False
        # A union can double the width before the expansion.
        n_unions = sum(len(layer) > 1 for layer in spec.layers)
        width = self._builder.estimate_width(spec) * 2**n_unions
        width *= 7 if "splines" in spec.steps else 1
        width = width**2 // 2 if "polynomial" in parts else 7 * width
        is_widened = "polynomial" in parts or "splines" in parts
        return not is_widened or width <= min(_MAX_WIDTH, _MAX_CELLS / self._builder.layout.n_rows)

    def _sample_name(self, names: Sequence[str]) -> str:
        return names[int(self._rng.integers(len(names)))]


def _replace_layers(spec: CandidateSpec | None, layers: LayerSpecs) -> CandidateSpec | None:
    return spec if spec is None or spec.custom else replace(spec, layers=layers)
