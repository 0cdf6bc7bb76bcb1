"""A user's estimators in `include`."""

import pickle
import runpy
import time

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import foldwise as fw
from foldwise.auto._custom_steps import make_table_decoder
from foldwise.auto._encoding import encode_table
from foldwise.auto._include import parse_include
from foldwise.auto._inputs import make_training_data
from foldwise.auto._persistence.json_codec import encode_value
from foldwise.auto._settings import AutoMLSettings
from foldwise.catalogue._families import AUTOML_FAMILIES
from foldwise.errors import AutoWarning, InputError
from tests.auto.helpers import make_numeric_data, make_regressor

X, CODES = make_classification(120, 5, n_informative=3, random_state=0)
LABELS = np.array(["no", "yes"])[CODES]
TABLE = pd.DataFrame(
    {
        "constant": 1,
        "color": np.array(["red", "green", None], object)[np.arange(120) % 3],
        "size": np.where(np.arange(120) % 10, X[:, 0], np.nan),
        "start": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(120) * 7 % 120, "h"),
        "comment": [f"the answer to question {i} is {label}" for i, label in enumerate(LABELS)],
    }
)
ROLES = {"comment": "text"}


class MajorityVoter(ClassifierMixin, BaseEstimator):
    """Has neither `predict_proba`, `decision_function` nor `sample_weight`."""

    def __init__(self, behavior="vote"):
        self.behavior = behavior

    def fit(self, X, y):
        if self.behavior == "fail":
            raise RuntimeError("invalid state")
        if self.behavior == "hang":
            time.sleep(600)
        self.model_ = KNeighborsClassifier().fit(X, y)
        self.classes_ = self.model_.classes_
        return self

    def predict(self, X):
        return self.model_.predict(X)


def make_classifier(include, max_evals=2, **params):
    params = {"cv": 3, "n_jobs": 1} | params
    return fw.AutoClassifier(None, max_evals=max_evals, include=include, **params)


def get_trials(model, name):
    return model.leaderboard_[model.leaderboard_["model"] == name].sort_values("seconds")


def test_own_parameters_run_first_and_then_the_space():
    tree = DecisionTreeClassifier(max_depth=2)
    space = {"max_features": [1, 1.0], "class_weight": [{"no": 1, "yes": 2}, {"no": 1.23456}]}
    model = make_classifier([(tree, space)], max_evals=9).fit(X, LABELS)
    params = get_trials(model, "DecisionTreeClassifier")["params"].tolist()
    assert params[0] == {}
    assert len(set(map(repr, params))) == len(params) == 5
    assert set(model.leaderboard_["model"]) == {"DecisionTreeClassifier", "baseline"}
    assert vars(tree) == vars(DecisionTreeClassifier(max_depth=2))
    assert model.best_pipeline_[-1].random_state == model.random_state
    assert "DecisionTreeClassifier" in model.summary()
    assert "DecisionTreeClassifier" in model._repr_html_()
    for copy in (pickle.loads(pickle.dumps(model)), clone(model).fit(X, LABELS)):
        np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("strategy", ["forest", "evolution"])
def test_space_with_branches_distributions_and_estimators(strategy):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(random_state=7))
    space = [
        {"logisticregression__C": stats.loguniform(0.01, 10), "standardscaler": ["passthrough"]},
        {
            "logisticregression": [DecisionTreeClassifier(random_state=7)],
            "logisticregression__max_depth": fw.Integer(1, 4),
        },
    ]
    model = make_classifier(("mine", pipeline, space), 6, strategy=strategy, population_size=3)
    trials = get_trials(model.fit(X, LABELS, sample_weight=1 + CODES), "mine")
    assert len(trials) == 6
    assert not trials["error"].any()
    assert model.best_pipeline_[-1].random_state == 7


def test_pipeline_selects_columns_by_name_and_index():
    columns = make_column_transformer((OneHotEncoder(), ["color"]), (SimpleImputer(), [2]))
    pipeline, cv = make_pipeline(columns, LogisticRegression()), KFold(3)
    text_pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
    model = make_classifier([pipeline, text_pipeline], cv=cv, roles=ROLES).fit(TABLE, LABELS)
    expected = cross_val_score(pipeline, TABLE, LABELS, cv=cv, scoring="neg_log_loss").mean()
    assert get_trials(model, "LogisticRegression")["score"].item() == pytest.approx(expected)
    assert model.leaderboard_["model"][0] == "LogisticRegression-2"
    np.testing.assert_array_equal(model.predict(TABLE), LABELS)


def test_decoded_table_equals_the_original():
    problem = make_training_data(TABLE, LABELS, "classification", None, None, ROLES).problem
    encoded = encode_table(problem, 0)
    decoded = make_table_decoder(encoded.layout, False).transform(encoded.matrix)
    pd.testing.assert_frame_equal(decoded, TABLE.assign(constant=0), check_dtype=False)


@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_classifier_that_predicts_only_labels(scoring):
    model = make_classifier(MajorityVoter(), scoring=scoring).fit(X, LABELS)
    assert model.score(X, LABELS) > 0.8
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_xgboost_classifier_with_string_labels():
    estimator = pytest.importorskip("xgboost").XGBClassifier(n_estimators=5, n_jobs=1)
    assert make_classifier(estimator).fit(X, LABELS).score(X, LABELS) > 0.8


def test_including_an_estimator_excludes_unnamed_families():
    def get_families(include):
        return AutoMLSettings(0, include=include).allowed & {*AUTOML_FAMILIES, "Ridge", "mine"}

    assert get_families(Ridge()) == {"Ridge"}
    assert get_families(("mine", Ridge())) == {"mine"}
    assert get_families(("knn", Ridge())) == {"knn", "Ridge"}
    assert get_families(["all", Ridge()]) == get_families(None) | {"Ridge"}
    assert list(parse_include(RandomForestClassifier()).custom_families) == [
        "RandomForestClassifier"
    ]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (LogisticRegression, r"Pass LogisticRegression\(\)"),
        (Ridge(), "The task is classification, but 'Ridge'"),
        (StandardScaler(), "no predict"),
        ((LogisticRegression(), {"gamma": [1]}), "Invalid parameter 'gamma'"),
        ((LogisticRegression(), {"C": 1}), "not a valid dimension"),
        ((LogisticRegression(), "C"), "must be a dict"),
        ({"C": [1]}, "Invalid entry"),
        (("ridge", LogisticRegression()), "another name"),
        (FrozenEstimator(LogisticRegression().fit(X, CODES)), "FrozenEstimator"),
    ],
)
def test_invalid_entry(entry, message):
    with pytest.raises(InputError, match=message):
        make_classifier([entry]).fit(X, LABELS)


def test_estimator_without_sample_weight_is_reported():
    with pytest.warns(AutoWarning, match="'MajorityVoter' was skipped.*sample_weight"):
        make_classifier(["lda", "logistic", MajorityVoter()], 1).fit(X, LABELS, 1 + CODES)
    with pytest.raises(InputError, match="does not accept sample_weight"):
        make_classifier(MajorityVoter()).fit(X, LABELS, 1 + CODES)


def test_failing_estimator_is_reported():
    with pytest.warns(AutoWarning, match="'MajorityVoter' failed with RuntimeError: invalid state"):
        model = make_classifier(["lda", MajorityVoter("fail")]).fit(X, LABELS)
    assert "invalid state" in model.summary()
    with pytest.raises(InputError, match=r"invalid state.*columns by name"):
        make_classifier(MajorityVoter("fail")).fit(X, LABELS)


def test_hanging_estimator_is_killed_and_reported():
    model = make_classifier(["lda", MajorityVoter("hang")], cv=2, fit_timeout=1)
    with pytest.warns(AutoWarning, match="'MajorityVoter' failed with TimeoutError"):
        model.fit(X, LABELS)
    assert not AutoMLSettings(0, time_limit=1, include=MajorityVoter()).run_in_process


def test_checkpoint_resumes_and_distinguishes_parameters(tmp_path):
    def fit_model(C):
        model = make_classifier(LogisticRegression(C=C), checkpoint=tmp_path / "checkpoint")
        return model.fit(X, LABELS)

    first, resumed, changed = fit_model(1.0), fit_model(1.0), fit_model(0.01)
    np.testing.assert_array_equal(first.predict_proba(X), resumed.predict_proba(X))
    assert resumed.results_.plan.n_fits == 0
    assert changed.leaderboard_["score"][0] != first.leaderboard_["score"][0]


def predict_with_script(model, path, table, **options):
    model.export(path, **options)
    script = runpy.run_path(str(path))
    return script["fit"](table, LABELS).predict_proba(script["prepare"](table))


def test_trusted_types_are_saved_and_exported(tmp_path):
    columns = make_column_transformer(
        (OneHotEncoder(dtype=np.float32), ["color"]), (TfidfVectorizer(), "comment")
    )
    pipeline = make_pipeline(columns, KNeighborsClassifier(3))
    table = TABLE.fillna({"color": "blue"})  # The pipeline rejects a missing color.
    model = make_classifier(pipeline, roles=ROLES).fit(table, LABELS)
    model.save(tmp_path)
    expected = model.predict_proba(table)
    np.testing.assert_array_equal(fw.load(tmp_path).predict_proba(table), expected)
    refitted = fw.load(tmp_path, refit=(table, LABELS))
    np.testing.assert_allclose(refitted.predict_proba(table), expected)
    exported = predict_with_script(model, tmp_path / "script.py", table, ensemble=True)
    np.testing.assert_allclose(exported, expected)


def test_untrusted_member_is_exported_but_not_saved(tmp_path):
    columns = make_column_transformer((StandardScaler(), make_column_selector("_[0-3]")))
    model = make_classifier(make_pipeline(columns, MajorityVoter())).fit(X, LABELS)
    with pytest.raises(InputError, match=r"does not trust.*joblib\.dump.*include"):
        model.save(tmp_path)
    assert not list(tmp_path.iterdir())
    exported = predict_with_script(model, tmp_path / "script.py", X)
    np.testing.assert_allclose(exported, model.best_pipeline_.predict_proba(X))
    assert "It also imports tests" in " ".join(model.export().split())


def test_untrusted_type_with_a_long_path_is_named():
    with pytest.raises(InputError, match="'HistGradientBoostingClassifier'"):
        encode_value(HistGradientBoostingClassifier())


def test_export_rejects_code_that_is_not_importable(tmp_path, monkeypatch):
    pipeline = make_pipeline(FunctionTransformer(lambda X: X), GaussianNB())
    with pytest.raises(InputError, match=r"<lambda>.*importable module"):
        make_classifier(pipeline).fit(X, LABELS).export(tmp_path / "script.py")
    model = make_classifier(MajorityVoter()).fit(X, LABELS)
    monkeypatch.setattr(MajorityVoter, "__module__", "__main__")
    monkeypatch.setattr("__main__.MajorityVoter", MajorityVoter, raising=False)
    with pytest.raises(InputError, match="MajorityVoter is defined in __main__"):
        model.export(tmp_path / "script.py")
    assert not list(tmp_path.iterdir())


def test_untrusted_estimator_outside_the_ensemble_is_not_saved(tmp_path):
    trusted = GaussianNB(priors=np.array([0.4, 0.6]))
    pipeline = make_pipeline(MajorityVoter("fail"))
    space = {"majorityvoter": [MajorityVoter("fail")]}
    with pytest.warns(AutoWarning, match="failed"):
        model = make_classifier([trusted, (pipeline, space)], 3).fit(X, LABELS)
    model.save(tmp_path)
    loaded = fw.load(tmp_path)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    params = get_trials(loaded, "MajorityVoter")["params"].tolist()
    assert params == [{}, {"majorityvoter": "MajorityVoter(behavior='fail')"}]


def test_untrusted_best_pipeline_outside_the_ensemble_is_replaced(tmp_path):
    model = make_classifier("lda", 1).fit(X, LABELS)
    model.best_pipeline_ = make_pipeline(MajorityVoter())
    model.results_.leaderboard["weight"] = [0.0, 1.0]
    model.save(tmp_path)
    loaded = fw.load(tmp_path)
    assert loaded.best_pipeline_.score(X, LABELS) > 0.6
    assert "was not saved" in loaded.summary()
    assert "was not saved" not in model.summary()


def test_early_stopping_wrapper_as_member():
    X, y = make_numeric_data()
    wrapper = fw.EarlyStopping(LGBMRegressor(n_estimators=30, n_jobs=1, verbose=-1))
    model = make_regressor(include=[wrapper], max_evals=1).fit(X, y)
    assert model.score(X, y) > 0.7
