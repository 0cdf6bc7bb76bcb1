"""Computes the Shapley values of an ensemble's predictions, by feature, with shap."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic
from typing import Any

import numpy as np

from foldwise._engine.progress import Progress, ProgressBar
from foldwise._utils.messages import Wording
from foldwise.auto._interpretation.background import Background
from foldwise.auto._interpretation.feature_matrix import (
    FeatureMatrix,
    predict_output,
    remove_encoder,
)
from foldwise.auto._standalone.ensemble import Ensemble
from foldwise.errors import InputError
from foldwise.tables import Schema

_MAX_ROWS, _MAX_VALUES = 5000, 20_000_000
_MAX_DIFFERENT_FEATURES = 2000
_MAX_BATCH_CELLS = 4_000_000


def import_shap() -> Any:
    try:
        import shap
    except ImportError as error:
        message = f"Explanations require the shap package ({error})."
        raise InputError(message, hint='Run `pip install "foldwise[explain]"`.') from error
    return shap


def check_row_count(row_count: int, schema: Schema) -> None:
    max_rows = max(1, min(_MAX_ROWS, _MAX_VALUES // len(schema.columns)))
    if row_count > max_rows:
        table, alternative = Wording("X", "DATA"), Wording("importance_table_", "importance.csv")
        flag = Wording("", ", or with two classes use --explain-flagged")
        raise InputError(
            t"{table} has too many rows to explain: the limit is {max_rows:,}, since each row "
            t"needs thousands of predictions.",
            parameter="X",
            hint=t"Pass a sample or a batch{flag}. For the whole model, see {alternative}.",
        )


@dataclass(frozen=True)
class RowExplainer:
    """`matrix` has `background_count` background rows, and then the rows to explain."""

    ensemble: Ensemble
    matrix: FeatureMatrix
    background_count: int

    @classmethod
    def from_inputs(
        cls, ensemble: Ensemble, schema: Schema, background: Background, X: Any
    ) -> RowExplainer:
        encoder = ensemble.encoder_
        matrix = FeatureMatrix.from_encoded(encoder.transform(X), encoder, schema)
        return cls(remove_encoder(ensemble), matrix.prepend_rows(*background), len(background[1]))

    def explain_rows(
        self, class_indices: np.ndarray, progress: bool | str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the contributions and base values of each row, for its class (0 in regression)."""
        background = self.matrix.take_rows(np.arange(self.background_count))
        base_values = self._predict_columns(background).mean(axis=0)[class_indices]
        values = np.empty((len(class_indices), self.matrix.feature_count))
        bar, start_time = ProgressBar.from_option(progress), monotonic()
        with _preserve_global_rng(), warnings.catch_warnings(action="ignore"):
            for index, class_index in enumerate(class_indices.tolist()):
                values[index] = self._explain_row(self.background_count + index, class_index)
                if bar and (elapsed := monotonic() - start_time) > 1:
                    eta = elapsed * (len(values) / (index + 1) - 1)
                    bar.show_progress(Progress(index + 1, len(values), elapsed, eta))
        if bar:
            bar.close()
        return values, base_values

    def _explain_row(self, row: int, class_index: int) -> np.ndarray:
        """Average the row's Shapley values against each background row.

        Each background row is one output of the function that shap explains, and assigns the
        features in which it differs to shap's inputs in its own random order. So one forward and
        backward pass of shap samples as many permutations as there are background rows.
        """
        count, feature_count = self.background_count, self.matrix.feature_count
        differences = self.matrix.find_differences(np.full(count, row), np.arange(count)).toarray()
        input_counts = differences.sum(axis=1)
        if not (input_count := int(input_counts.max())):
            return np.zeros(feature_count)
        if input_count > _MAX_DIFFERENT_FEATURES:
            raise InputError(
                f"A row differs from a training row in {input_count:,} features, but at most "
                f"{_MAX_DIFFERENT_FEATURES:,} can be explained.",
                parameter="X",
                hint="Fit a model on fewer columns.",
            )
        inputs, rng = np.zeros(differences.shape, dtype=int), np.random.default_rng(0)
        inputs[differences] = np.concatenate([*map(rng.permutation, input_counts)])

        def predict_masked(masks: np.ndarray) -> np.ndarray:
            return self._predict_masked(row, masks > 0, inputs, input_counts)[..., class_index]

        shap = import_shap()
        masker = shap.maskers.Independent(np.zeros((1, input_count)))
        explainer = shap.PermutationExplainer(predict_masked, masker, seed=0)
        result = explainer(np.ones((1, input_count)), max_evals=2 * input_count + 1, silent=True)
        values = np.take_along_axis(result.values[0].T, inputs, axis=1)
        return np.asarray((values * differences).mean(axis=0))

    def _predict_masked(
        self, row: int, masks: np.ndarray, inputs: np.ndarray, input_counts: np.ndarray
    ) -> np.ndarray:
        """Return outputs of shape (n_masks, background_count, n_outputs).

        A mask is true for the inputs that `row` supplies. `inputs` has the input of each background
        row and feature, of which the row uses the first `input_counts`.
        """
        first_changes = np.r_[-1, (masks[1:] != masks[:-1]).argmax(axis=1)]
        is_new = first_changes[None] < input_counts[:, None]
        donors, mask_indices = is_new.nonzero()
        row_size = 1 + self.matrix.numbers.size // self.matrix.numbers.shape[0]
        size = 1 + _MAX_BATCH_CELLS // row_size
        outputs = []
        for start in range(0, len(donors), size):
            batch = slice(start, start + size)

            def is_from_donor(index: Any, feature: Any, batch: slice = batch) -> np.ndarray:
                return ~masks[mask_indices[batch][index], inputs[donors[batch][index], feature]]

            X = self.matrix.mix_rows(np.full_like(donors[batch], row), donors[batch], is_from_donor)
            outputs.append(self._predict_columns(X))
        # A mask that changes none of a background row's inputs repeats the previous output.
        return np.asarray(np.concatenate(outputs)[is_new.cumsum().reshape(is_new.shape).T - 1])

    def _predict_columns(self, X: Any) -> np.ndarray:
        return predict_output(self.ensemble, X).reshape(X.shape[0], -1)


@contextmanager
def _preserve_global_rng() -> Iterator[None]:
    """shap seeds NumPy's global generator."""
    state = np.random.get_state()
    try:
        yield
    finally:
        np.random.set_state(state)
