"""The specification of one candidate pipeline."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from foldwise._utils.keys import freeze_value
from foldwise.auto._custom_family import CustomFamily
from foldwise.catalogue._family import AutoMLSpec, ModelFamily
from foldwise.catalogue._preprocessing import STEPS
from foldwise.catalogue._registry import REGISTRY

PASSTHROUGH = "keep"


@dataclass(frozen=True, eq=False)
class CandidateSpec:
    """A candidate pipeline as hashable data.

    steps : names of preprocessing steps, at most one per stage.
    layers : additional steps before the model. Each is a feature union of steps, stacked models
        and `PASSTHROUGH`.
    custom : the record of `family` if it is a user's estimator. `PipelineBuilder.make_spec`
        sets it.
    """

    family: str
    params: tuple[tuple[str, Any], ...] = ()
    steps: tuple[str, ...] = ()
    layers: tuple[tuple[str, ...], ...] = ()
    custom: CustomFamily | None = field(default=None, repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CandidateSpec) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def _key(self) -> Hashable:
        # A user's values may be unhashable, and 1 may differ from 1.0.
        params = freeze_value(self.params) if self.custom else self.params
        return self.family, params, self.steps, self.layers

    @classmethod
    def from_params(
        cls, family: str, params: Mapping[str, Any], steps: Iterable[str | None] = ()
    ) -> CandidateSpec:
        return cls(family, tuple(sorted(params.items())), tuple(sorted(filter(None, steps))))

    @property
    def record(self) -> ModelFamily:
        return self.custom or REGISTRY[self.family]

    @property
    def learner(self) -> AutoMLSpec:
        assert self.record.automl
        return self.record.automl

    @property
    def is_requested(self) -> bool:
        """Whether it is a user's estimator as given, which is scored whatever its cost or rank."""
        return self.custom is not None and not self.params

    @property
    def stages(self) -> dict[str, str]:
        return {STEPS[name].stage: name for name in self.steps}

    @property
    def preprocessing(self) -> str:
        return ", ".join([*self.steps, *("+".join(layer) for layer in self.layers)])

    @property
    def keeps_columns(self) -> bool:
        """Whether the preprocessed columns reach the model in their original positions."""
        return not (self.layers or self.stages.keys() & {"select", "reduce"})

    @property
    def display_params(self) -> dict[str, Any]:
        steps = {"preparation": self.preprocessing} if self.preprocessing else {}
        return dict(self.params) | steps

    @property
    def size(self) -> int:
        """The number of steps and models."""
        n_layer_parts = sum(part != PASSTHROUGH for layer in self.layers for part in layer)
        return 1 + len(self.steps) + n_layer_parts
