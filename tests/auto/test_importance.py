import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.validation import check_is_fitted

import foldwise as fw
from benchmarks.importance import evaluate_scenario
from foldwise._metrics.scorer import ScorerSpec
from foldwise.auto._candidate_spec import CandidateSpec
from foldwise.auto._context import AutoMLContext
from foldwise.auto._inputs import make_training_data
from foldwise.auto._interpretation.feature_names import TablePipeline
from foldwise.auto._interpretation.importance import Importance
from foldwise.auto._interpretation.importance_scores import JackknifeScorer
from foldwise.auto._settings import AutoMLSettings
from foldwise.auto._standalone.ensemble import Ensemble
from foldwise.catalogue._preprocessing import AUTOML_STEPS
from foldwise.errors import AutoWarning, InputError
from tests.auto.helpers import (
    make_classifier,
    make_mixed_data,
    make_mixed_table,
    make_numeric_data,
    make_regressor,
)
from tests.auto.test_migration import DIRECTORY, load_if_compatible


@pytest.fixture(scope="module")
def pickled_model():
    """A model whose importances have not been computed."""
    return pickle.dumps(make_regressor(max_evals=3).fit(*make_mixed_data()))


@pytest.fixture
def model(pickled_model):
    return pickle.loads(pickled_model)


def test_importances_align_with_input_columns(model):
    importances = pd.Series(model.feature_importances_, model.feature_names_in_)
    table = model.importance_table_.set_index("feature")
    assert list(table.index[:2]) == ["size", "shop"]
    assert importances["id"] == 0
    assert importances[table.index].tolist() == table["importance"].clip(0).tolist()
    assert (table["low"][:2] > 0).all()
    assert (table["low"][2:] <= 0).all()
    assert table.attrs == {"metric": model.results_.metric, "row_count": 240, "notes": []}
    support = SelectFromModel(model, prefit=True, threshold=0.1).get_support()
    assert list(importances.index[support]) == ["size", "shop"]


def test_importance_is_lazy_deterministic_and_saved(model, pickled_model, tmp_path):
    check_is_fitted(model)
    repr(model), dir(model), model._repr_html_(), Pipeline([("model", model)])._repr_html_()
    assert not isinstance(model._importance, Importance)
    model.save(tmp_path)
    expected = pickle.loads(pickled_model).importance_table_
    pd.testing.assert_frame_equal(fw.load(tmp_path).importance_table_, expected, check_exact=True)


def test_expired_timeout_evaluates_one_batch(model):
    importance = model._importance.compute_importance(timeout=0)
    assert importance.row_count == 80
    assert importance.to_frame(model.schema_)["feature"][0] == "size"


def test_failed_scorer_does_not_prevent_saving(model, tmp_path):
    model._importance = replace(model._importance, metric=ScorerSpec(lambda *_: 1 / 0))
    model.save(tmp_path)
    with pytest.warns(AutoWarning, match="could not be computed .ZeroDivisionError"):
        assert not fw.load(tmp_path).feature_importances_.any()


def test_importance_unavailable():
    with pytest.raises(NotFittedError):
        _ = fw.AutoRegressor().feature_importances_
    if old_model := load_if_compatible(DIRECTORY / "lightgbm_text.foldwise"):
        assert not hasattr(old_model, "feature_importances_")
        with pytest.raises(InputError, match="fit it again"):
            _ = old_model.importance_table_
        assert len(old_model.best_pipeline_[:-1].get_feature_names_out())


def test_memorized_noise_has_no_importance():
    X, y = make_numeric_data(150)
    model = make_regressor(include=["extra-trees"], max_evals=1).fit(X, y)
    table = model.importance_table_
    assert set(table["feature"][table["low"] > 0]) == {"column_0", "column_1"}


def test_importance_honors_weights():
    X, _ = make_numeric_data(300, 3)
    X[:, 2] = np.arange(300) % 2
    y, weights = np.where(X[:, 2], X[:, 0], X[:, 1]), np.where(X[:, 2], 1, 1e-4)
    model = make_regressor(include=["ridge"], max_evals=1).fit(X, y, sample_weight=weights)
    # Permuting raises the weighted RMSE from near 0 to 1.4, and the unweighted from 1 to 1.4.
    assert model.feature_importances_[0] > 1


def test_time_order_trains_on_earlier_rows():
    model = make_regressor(include=["ridge"], max_evals=1, cv=TimeSeriesSplit(3))
    folds = model.fit(*make_numeric_data())._importance.folds
    assert [(fold.train.max(), fold.donors.min()) for fold in folds] == [
        (149, 150),
        (99, 100),
        (49, 50),
    ]


@pytest.mark.filterwarnings("ignore::foldwise.errors.AutoWarning")
def test_rare_class_is_oversampled_and_reweighted(monkeypatch):
    monkeypatch.setattr("foldwise.auto._interpretation.importance_sample._MAX_TEST_ROWS", 400)
    X, signal = make_numeric_data(4000, 3)
    y = signal > np.quantile(signal, 0.98)
    job = make_classifier(include=["logistic"], max_evals=1).fit(X, y)._importance
    rows = np.concatenate([fold.test for fold in job.folds])
    assert len(rows) < 600
    assert job.y[rows].sum() == y.sum()
    assert np.average(job.y[rows], weights=job.score_weights[rows]) == pytest.approx(0.02, rel=0.2)


@pytest.mark.filterwarnings("ignore::foldwise.errors.AutoWarning")
@pytest.mark.parametrize(
    ("scoring", "quantile", "expected"),
    [
        ("accuracy", 0.97, "neg_log_loss"),
        ("average_precision", 0.97, "neg_log_loss"),
        ("roc_auc", 0.97, "roc_auc"),
        ("accuracy", 0.5, "accuracy"),
    ],
)
def test_rare_class_selects_sensitive_metric(scoring, quantile, expected):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    latent = X[:, 0] + rng.logistic(size=2000)
    model = make_classifier(include=["logistic"], max_evals=1, scoring=scoring)
    table = model.fit(X, latent > np.quantile(latent, quantile)).importance_table_
    assert table.attrs["metric"] == expected
    assert table["feature"][table["low"] > 0].tolist() == ["column_0"]


def test_groups_are_resampling_units():
    X, y = make_numeric_data(120, 2)
    model = make_regressor(include=["ridge"], max_evals=1).fit(X, y, groups=np.arange(120) % 12)
    job = model._importance
    assert pd.crosstab(job.units, np.arange(120) % 12).max().tolist() == [10] * 12
    assert all(set(job.units[f.train]).isdisjoint(job.units[f.test]) for f in job.folds)


def test_custom_pipeline_has_importances_and_names():
    X, y = make_mixed_data(90)
    columns = make_column_transformer((OneHotEncoder(), ["shop"]), ("passthrough", ["size"]))
    model = make_regressor(include=[make_pipeline(columns, Ridge())], max_evals=1).fit(X, y)
    assert list(X.columns[model.feature_importances_ > 0]) == ["size", "shop"]
    expected = ["shop_east", "shop_north", "shop_south", "size"]
    assert model.best_pipeline_.get_feature_names_out().tolist() == expected


def test_wide_sparse_matrix_reports_omitted_features():
    rng = np.random.default_rng(0)
    X = sparse.random_array((400, 2000), density=0.005, rng=rng).tolil()
    X[:, 1234] = (y := rng.random(400) < 0.4)[:, None]
    model = make_classifier(include=["logistic"], max_evals=1).fit(X.tocsr(), y)
    with pytest.warns(AutoWarning, match=r"measured for the 500 of 1,\d+ features"):
        assert model.feature_importances_.argmax() == 1234
    assert model.importance_table_["importance"].count() == 500
    assert "column_1234" in model.best_pipeline_[:1].get_feature_names_out()


@pytest.mark.parametrize(
    "scoring", ["neg_log_loss", "roc_auc", "average_precision", "f1", "d2_brier_score"]
)
def test_decrease_equals_weighted_sklearn_metric(scoring):
    rng = np.random.default_rng(0)
    y, weights = np.arange(100) % 2, rng.uniform(1, 3, 100)
    positives = np.round([0.3 * y + rng.uniform(0.05, 0.65, 100), rng.uniform(0.1, 0.9, 100)], 1)
    outputs = np.stack([1 - positives, positives], axis=-1)
    ensemble = Ensemble(None, [], True).set_fitted(None, [], np.arange(2), [])
    metric = ScorerSpec(metrics.get_scorer(scoring), is_classifier=True)
    scorer = JackknifeScorer(metric, ensemble, y, weights, np.arange(100) // 4, np.asarray)
    [decrease], [error], [margin] = scorer.compute_decreases(outputs[0], outputs[1:], 1.0)
    inputs = outputs.argmax(axis=-1) if scoring == "f1" else positives
    scores = [metric.parts.function(y, values, sample_weight=weights) for values in inputs]
    assert decrease == pytest.approx(metric.sign * (scores[0] - scores[1]))
    assert 0 < 1.96 * error < margin


def test_benchmark_ranks_signal_first():
    result = evaluate_scenario("200 rows", seed_count=1)
    assert result["signal first"] == result["signal above 0"] == 1
    assert result["noise above 0"] == 0


def test_best_pipeline_feature_names(model):
    pipeline, X = model.best_pipeline_, make_mixed_data()[0]
    encoded_names = {"size", "day_year", "day_weekday", "shop", "shop_north", "remark"}
    assert encoded_names < set(pipeline[:1].get_feature_names_out())
    names = pipeline[:-1].get_feature_names_out()
    assert {"shop_north", "remark_red"} < set(names)
    assert {name.partition("_")[0] for name in names} >= set(X) - {"id"}
    assert len(names) == pipeline[:-1].transform(model.schema_.inputs(X)).shape[1]
    assert pipeline.get_feature_names_out().tolist() == names.tolist()
    assert "c_north" in pipeline.get_feature_names_out(list("abcde"))
    with pytest.raises(InputError, match="input_features has 1 names, expected 5"):
        pipeline.get_feature_names_out(["a"])
    with pytest.raises(NotFittedError):
        clone(pipeline).get_feature_names_out()


@pytest.fixture(scope="module")
def training_context():
    X, signal = make_mixed_table(60)
    problem = make_training_data(X, signal > 0, "classification", None, None).problem
    return problem, AutoMLContext.from_problem(problem, None, AutoMLSettings(0, cv=2))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("step", [name for name in AUTOML_STEPS if "target" not in name[1:]])
def test_feature_names_of_every_step(training_context, step):
    problem, context = training_context
    layers = (("keep", "lda"),) * (step == "pca")
    spec = CandidateSpec("logistic", steps=("one-hot", step), layers=layers)
    if AUTOML_STEPS[step].stage == "text" or step == "select":
        spec = replace(spec, steps=("common-words", step))
    steps = context.build_pipeline(spec).steps[:-1]
    output = Pipeline(steps).fit_transform(context.X, context.y)
    names = [column.name for column in problem.schema.features]
    pipeline = TablePipeline.from_steps([("table", context.encoded.encoder), *steps], names)
    assert len(set(pipeline.get_feature_names_out())) == output.shape[1]
