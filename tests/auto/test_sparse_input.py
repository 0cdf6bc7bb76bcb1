"""Sparse matrices that AutoML does not convert to a table."""

import numpy as np
import pytest
from scipy import sparse

import foldwise as fw
from foldwise.auto._candidate_spec import CandidateSpec
from foldwise.auto._context import AutoMLContext
from foldwise.auto._inputs import make_training_data
from foldwise.auto._persistence.skops_io import dump_fitted, load_fitted
from foldwise.auto._settings import AutoMLSettings
from foldwise.errors import InputError
from tests.auto.helpers import make_classifier, make_regressor


def make_sparse_data(row_count=240, column_count=600, seed=0):
    """Return a matrix whose last column is the only informative one, and a numeric target."""
    rng = np.random.default_rng(seed)
    y = rng.choice([0.0, 1.0, 2.0], row_count)
    noise = sparse.random_array((row_count, column_count - 1), density=3 / column_count, rng=rng)
    return sparse.hstack([noise, y[:, None]], format="coo"), y


def test_fit_above_dense_limit():
    X, y = make_sparse_data(1100, 50_000)
    model = make_classifier(include=["logistic"], max_evals=1).fit(X, y > 0)
    X_new, y_new = make_sparse_data(1100, 50_000, seed=1)
    assert model.score(X_new, y_new > 0) > 0.95
    assert model.n_features_in_ == 50_000
    with pytest.raises(InputError, match="50000 features"):
        model.predict(X_new.tocsr()[:, 1:])


def test_sparse_save_refit_and_export(tmp_path):
    X, y = make_sparse_data()
    X.data[0], y[5] = np.nan, np.nan
    model = make_regressor(max_evals=3).fit(X, y)
    expected = model.predict(X)
    assert np.nanmean(np.abs(expected - y)) < 0.1
    assert "Replaced 1 missing" in model.summary()
    np.testing.assert_allclose(model.predict(X.toarray()), expected)
    model.save(path := tmp_path / "model")
    np.testing.assert_array_equal(fw.load(path).predict(X), expected)
    np.testing.assert_allclose(fw.load(path, refit=(X, y)).predict(X), expected, atol=1e-6)
    exec(model.export(ensemble=True), script := {"__name__": "script"})
    exported = script["fit"](X.toarray(), y)
    np.testing.assert_allclose(script["predict"](exported, X.toarray()), expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_sparse_round_trip_all_families(task):
    X, y = make_sparse_data(60)
    context = AutoMLContext.from_problem(
        make_training_data(X, y, task, None, None).problem, None, AutoMLSettings(0)
    )
    matrix, pipelines = context.encoded.matrix, []
    assert sparse.issparse(matrix)
    for family in context.builder.families:
        pipeline = context.build_pipeline(
            context.builder.adapt_spec(CandidateSpec.from_params(family, {}, ["max-abs"]))
        )
        sizes = pipeline.get_params().keys() & {"model__rounds", "model__n_estimators"}
        pipelines.append(pipeline.set_params(**dict.fromkeys(sizes, 4)).fit(matrix, y))
    loaded = load_fitted(dump_fitted({"all": pipelines}))["all"]
    for pipeline, restored in zip(pipelines, loaded, strict=True):
        np.testing.assert_array_equal(restored.predict(matrix), pipeline.predict(matrix))
