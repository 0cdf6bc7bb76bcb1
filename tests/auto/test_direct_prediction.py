"""The prediction path for a few rows, against scikit-learn's own methods."""

from functools import cache
from unittest.mock import Mock, patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import config_context
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from foldwise.auto import _encoding
from foldwise.auto._direct_prediction import MAX_DIRECT_ROWS, apply_transformer, select_predictor
from foldwise.auto._encoding import encode_table
from foldwise.auto._inputs import make_training_data
from foldwise.auto._pipelines import PipelineBuilder
from foldwise.auto._standalone.ensemble import Ensemble, EnsembleMember
from foldwise.catalogue._preprocessing import STEPS
from tests.auto.helpers import get_fitted_model, make_mixed_data, make_numeric_data

pytestmark = pytest.mark.filterwarnings("ignore")

# The encoder's limit that is set to 0 to obtain each matrix format.
MATRIX_LIMITS = {"float32": "_MAX_FLOAT64_CELLS", "frame": "_MAX_OBJECT_CELLS"}
CANDIDATE_STEPS = [
    ("linear", ["one-hot", "clipped", "tfidf-words"]),
    ("linear", ["target-encode", "robust", "tfidf-both", "select"]),
    ("linear", ["ordinal", "splines", "topics"]),
    ("forest", ["ordinal", "rotations", "common-words"]),
    ("extra-trees", ["target-encode", "ratios", "log-target"]),
]
ROWS = st.fixed_dictionaries(
    {
        "size": st.none() | st.floats(-1e6, 1e6),
        "price": st.none() | st.floats(0, 10),
        "shop": st.sampled_from([None, "north", "south", "east", "unseen"]),
        "day": st.sampled_from([None, "2020-03-01", "2031-12-31"]),
        "remark": st.sampled_from([None, "", "unseen", "red red old blue", "flat, new"]),
    }
)


def fit_ensemble(X, signal, class_count):
    """Return an ensemble of `CANDIDATE_STEPS` and its schema. `class_count` 0 is regression."""
    task, linear = ("classification", "logistic") if class_count else ("regression", "ridge")
    y = np.digitize(signal, [0, 2][: class_count - 1]) if class_count else np.exp(signal / 3)
    problem = make_training_data(X, y, task, None, None).problem
    table = encode_table(problem, 0)
    builder = PipelineBuilder(table.layout, frozenset([*STEPS, linear, "forest", "extra-trees"]), 0)
    members = []
    for family, steps in CANDIDATE_STEPS:
        spec = builder.adapt_spec(builder.make_spec(family.replace("linear", linear), {}, steps))
        pipeline = builder.build_pipeline(spec)
        pipeline.set_params(**{key: 5 for key in pipeline.get_params() if "n_estimators" in key})
        members.append(EnsembleMember(pipeline, 1 / len(CANDIDATE_STEPS), [(None, 1.0, None)]))
    ensemble = Ensemble(table.encoder, members, bool(class_count))
    return ensemble.fit(problem.X, problem.y), problem.schema


@cache
def get_ensemble(matrix_format, class_count):
    X, signal = make_mixed_data(120)
    X = X.drop(columns="remark") if matrix_format.startswith("float") else X
    with pytest.MonkeyPatch.context() as monkeypatch:
        if matrix_format in MATRIX_LIMITS:
            monkeypatch.setattr(_encoding, MATRIX_LIMITS[matrix_format], 0)
        return fit_ensemble(X, signal, class_count)


def assert_same_outputs(ensemble, X):
    predictor = select_predictor(ensemble, X.shape[0])
    assert predictor is not ensemble
    matrix = ensemble.encoder_.transform(X)
    pairs = [(predictor.encode_inputs(X), matrix)]
    for (pipeline,) in ensemble.models_:
        pairs.append((apply_transformer(pipeline[0], matrix), pipeline[0].transform(matrix)))
    for actual, expected in pairs:
        assert type(actual) is type(expected)
        frames = [
            pd.DataFrame(m.toarray() if sparse.issparse(m) else m) for m in (actual, expected)
        ]
        pd.testing.assert_frame_equal(*frames, check_exact=True)
    method = "predict_proba" if ensemble.is_classifier else "predict"
    np.testing.assert_array_equal(getattr(predictor, method)(X), getattr(ensemble, method)(X))


@pytest.mark.parametrize(
    ("matrix_format", "class_count"),
    [("float64", 3), ("float32", 2), ("object", 0), ("frame", 3)],
)
@settings(max_examples=6, deadline=None)
@given(rows=st.lists(ROWS, min_size=1, max_size=5))
def test_outputs_match_sklearn(matrix_format, class_count, rows):
    ensemble, schema = get_ensemble(matrix_format, class_count)
    X = schema.inputs(pd.DataFrame(rows))
    assert getattr(ensemble.encode_inputs(X), "dtype", "frame") == matrix_format
    assert_same_outputs(ensemble, X)


def test_sparse_outputs_match_sklearn():
    X = sparse.random_array((90, 600), density=0.2, format="csr", rng=0)
    ensemble, _ = fit_ensemble(X, X[:, :100].sum(axis=1) - 10, 2)
    assert sparse.issparse(ensemble.encode_inputs(X))
    assert_same_outputs(ensemble, X[:3])


def test_subclass_and_user_steps_use_own_methods():
    class NegatingScaler(StandardScaler):
        def transform(self, X):
            return -super().transform(X)

    X, y = make_numeric_data(40)
    user_step = StandardScaler(with_mean=False).set_output(transform="pandas")
    pipeline = make_pipeline(NegatingScaler(), user_step, Ridge())
    members = [EnsembleMember(pipeline, 1.0, [(None, 1.0, None)])]
    assert_same_outputs(Ensemble(FunctionTransformer(), members, False).fit(X, y), X[:3])


def test_forest_skips_parallel_call(monkeypatch):
    ensemble, schema = get_ensemble("object", 0)
    monkeypatch.setattr(RandomForestRegressor, "predict", Mock(side_effect=AssertionError))
    X = schema.inputs(make_mixed_data(3)[0])
    assert np.isfinite(select_predictor(ensemble, 3).predict(X)).all()


def test_only_small_batches_skip_column_transformer():
    model, X, _, _ = get_fitted_model("mixed")
    options = {"autospec": True, "side_effect": ColumnTransformer.transform}
    with patch.object(ColumnTransformer, "transform", **options) as transform:
        actual = model.predict_proba(X[:MAX_DIRECT_ROWS])
        assert not transform.called
        expected = model.predict_proba(X[: MAX_DIRECT_ROWS + 1])
        assert transform.called
    np.testing.assert_allclose(actual, expected[:-1], rtol=1e-12)
    with config_context(transform_output="pandas"):
        assert select_predictor(model.ensemble_, 1) is model.ensemble_
