import sys
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import foldwise as fw
from foldwise.errors import InputError
from tests.auto.helpers import (
    get_fitted_model,
    make_classifier,
    make_mixed_data,
    make_regressor,
)
from tests.auto.test_migration import DIRECTORY, TABLE, load_if_compatible

shap = pytest.importorskip("shap")


def test_multiclass_rows_sum_to_probability(tmp_path):
    model, X, *_ = get_fitted_model("mixed")
    rows = X.iloc[[0, 20, 5]]  # The first has a missing value.
    table, probabilities = model.explain(rows), model.predict_proba(rows)
    assert list(table) == [*X.columns, "base_value"]
    assert table.index.tolist() == list(zip(rows.index, model.predict(rows), strict=True))
    np.testing.assert_allclose(table.sum(axis=1), probabilities.max(axis=1), atol=1e-6)
    model.save(tmp_path)
    np.random.seed(1)
    loaded_table = fw.load(tmp_path).explain(rows[::-1][:1])
    assert np.random.random() == np.random.RandomState(1).random()
    pd.testing.assert_frame_equal(loaded_table, table[-1:])
    pd.testing.assert_frame_equal(model.explain(rows.iloc[1]), table[1:2])
    explanation = model.explain(rows[:1], label="top", as_shap=True)
    assert explanation.feature_names == list(X)
    total = explanation[0].values.sum() + explanation[0].base_values
    assert total == pytest.approx(probabilities[0, model.classes_.tolist().index("top")])


def test_contributions_approximate_exact_shapley_values():
    X = np.random.default_rng(0).normal(size=(300, 4))
    y = X[:, 0] * X[:, 1] + X[:, 2]
    model = make_regressor(include=["lightgbm"], max_evals=1).fit(X, y)
    row, background = X[np.argmax(y)], model._background[0]
    subsets = [subset for size in range(5) for subset in combinations(range(4), size)]
    means = {
        frozenset(subset): model.predict(
            np.where(np.isin(range(4), subset), row, background)
        ).mean()
        for subset in subsets
    }
    expected = [
        sum((means[s | {j}] - means[s]) / (4 * comb(3, len(s))) for s in means if j not in s)
        for j in range(4)
    ]
    actual = model.explain(row[None]).iloc[0]
    np.testing.assert_allclose(actual, [*expected, means[frozenset()]], atol=0.03)
    assert actual.sum() == pytest.approx(model.predict(row[None])[0])


def test_large_text_table_with_dropped_column(monkeypatch):
    monkeypatch.setattr("foldwise.auto._encoding._MAX_OBJECT_CELLS", 0)
    X, y = make_mixed_data(120)
    X = X.rename(columns={"size": "base_value"})
    model = make_regressor(include=["ridge"], max_evals=1).fit(X, y)
    table = model.explain(X[:2])
    assert not table["id"].any()
    np.testing.assert_allclose(table.sum(axis=1), model.predict(X[:2]), atol=1e-5)
    assert table["base_value_"].tolist() == pytest.approx([y.mean()] * 2, abs=0.15)
    assert model.importance_table_["feature"][0] == "base_value"
    assert "remark_red" in model.best_pipeline_.get_feature_names_out()


def test_sparse_rows_sum_to_probability():
    X = sparse.random_array((100, 600), density=0.02, format="csr", rng=0)
    y = X[:, :100].sum(axis=1) > 0.8
    model = make_classifier(include=["logistic"], max_evals=1).fit(X, y)
    totals = model.explain(X[:2], label=False).sum(axis=1)
    np.testing.assert_allclose(totals, model.predict_proba(X[:2])[:, 0])


def test_explain_errors(monkeypatch):
    model, X, *_ = get_fitted_model("int")
    with pytest.raises(InputError, match="label must be one of '-2', '7', got '1'"):
        model.explain(X, label=1)
    with pytest.raises(InputError, match="the limit is 5,000"):
        model.explain(X.sample(5001, replace=True, random_state=0))
    if old_model := load_if_compatible(DIRECTORY / "stack.foldwise"):
        with pytest.raises(InputError, match="fit it again"):
            old_model.explain(TABLE)
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(InputError, match=r'pip install "foldwise\[explain\]"'):
        model.explain(X)
