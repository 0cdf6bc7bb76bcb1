"""The base class of the compiled tree shortcuts."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    Fallback,
    Shortcut,
    ShortcutContext,
)
from foldwise._shortcuts.ensemble.compiled.arithmetic import require_equal_impurities


class CompiledTreeShortcut(Shortcut):
    """Builds trees that equal scikit-learn's (`bitwise_exact`) or use other random draws."""

    supports_threads = True

    @abstractmethod
    def predict_group(
        self,
        models: Sequence[CandidateModel],
        fold: Fold,
        methods: frozenset[str],
        bitwise_exact: bool,
    ) -> Iterator[BatchPredictions | Fallback]:
        """Yield the predictions of `models`, or raise before the first if it cannot be exact."""

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions | Fallback]:
        if bitwise_exact := requires_bitwise_exact(models[0], context):
            require_equal_impurities()
        return self.predict_group(models, fold, context.methods, bitwise_exact)


def requires_bitwise_exact(model: CandidateModel, context: ShortcutContext) -> bool:
    return context.exact and model.params["random_state"] is not None
