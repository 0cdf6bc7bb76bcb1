"""Decides which preprocessing steps AutoML may use for a family and an encoded table."""

from collections.abc import Callable, Sequence

from foldwise.auto._candidate_spec import CandidateSpec
from foldwise.auto._encoding import MatrixLayout
from foldwise.catalogue._preprocessing import MAX_ENCODED_WIDTH, STEPS
from foldwise.catalogue._registry import SCALERS

SPARSE_TEXT = ("tfidf-words", "tfidf-chars", "tfidf-both", "tfidf-pairs")


def list_step_options(spec: CandidateSpec) -> dict[str, Sequence[str | None]]:
    """Return the steps of each stage for `spec`'s family, the default first. None skips it."""
    family, automl = spec.record, spec.learner
    is_sparse = family.text_input == "sparse"
    can_select = family.needs_scaling and not automl.early_stopping
    return {
        "scale": SCALERS if family.needs_scaling else (None,),
        "encode": ("one-hot", "target-encode", "ordinal"),
        "expand": (None,) if family.needs_scaling else (None, "arithmetic", "ratios", "rotations"),
        "text": ("tfidf-words", "tfidf-pairs") if is_sparse else ("common-words", "topics"),
        "select": (None, "select") if can_select else (None,),
        "target": (None, "log-target", "power-target"),
        **automl.steps,
    }


def _can_expand_pairs(layout: MatrixLayout) -> bool:
    n_numbers = len(layout.numeric)
    return 2 <= n_numbers <= 24 and layout.n_rows * n_numbers**2 <= 20_000_000


# The requirements of each step, in addition to having input columns.
_PRECONDITIONS: dict[str, Callable[[MatrixLayout], bool]] = {
    "one-hot": lambda layout: bool(layout.one_hot),
    "target-encode": lambda layout: layout.n_classes * len(layout.ordinal) <= MAX_ENCODED_WIDTH,
    "polynomial": _can_expand_pairs,
    "ratios": _can_expand_pairs,
    "arithmetic": lambda layout: len(layout.numeric) >= 2 and layout.n_rows <= 300_000,
    "rotations": lambda layout: 2 <= len(layout.step_context.schema.get_features("number")) <= 500,
    "splines": lambda layout: layout.n_rows * len(layout.numeric) <= 2_000_000,
    "power": lambda layout: layout.n_rows * len(layout.numeric) <= 500_000,
    "quantile": lambda layout: len(layout.numeric) <= 200,
    "kernel-map": lambda layout: layout.n_rows <= 30_000 and not layout.texts,
    "pca": lambda layout: 2 <= layout.width <= 1000 and not layout.texts,
    "select": lambda layout: layout.width >= 4,
    "topics": lambda layout: layout.n_words >= 400,
    "log-target": lambda layout: layout.is_positive,
}


def has_input_columns(name: str, layout: MatrixLayout) -> bool:
    """A step without input columns is omitted from the pipeline."""
    stage = STEPS[name].stage
    if stage == "target":
        return not layout.classify
    if layout.is_sparse:  # Every other step would make the matrix dense.
        return name in ("max-abs", "select")
    column_ranges = {"encode": layout.ordinal, "text": layout.texts, "select": True, "reduce": True}
    return bool(column_ranges.get(stage, layout.numeric))


def meets_precondition(name: str, layout: MatrixLayout) -> bool:
    return name not in _PRECONDITIONS or _PRECONDITIONS[name](layout)
