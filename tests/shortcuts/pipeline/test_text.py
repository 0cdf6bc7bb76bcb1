"""Vectorizers on shared tokens return matrices that are bitwise equal to scikit-learn's."""

import pickle
import re
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler

import foldwise as fw
from foldwise._engine.fold import Fold, FoldOrigin
from foldwise._shortcuts.pipeline import text_fit, tokens
from foldwise._shortcuts.pipeline.text import VectorizerStep
from tests.support import assert_same_search

WORDS = ["the", "of", "a", "ab", "abc", "b", "Ab", "é", "éa", "e", "x-y", "zz", "a!", "10", "9"]
WORDS += [f"w{number}" for number in range(60)]
TOKENIZED = []


def record_and_split(document):
    TOKENIZED.append(document)
    return document.split()


def make_corpus(seed, n_documents=40):
    rng = np.random.default_rng(seed)
    frequencies = 1 / np.arange(2, len(WORDS) + 2)
    lengths = rng.integers(0, 25, n_documents)
    return [
        " ".join(rng.choice(WORDS, length, p=frequencies / frequencies.sum())) for length in lengths
    ]


def make_fold(documents, train, test, with_origin=True):
    X, X_test = ([documents[row] for row in rows] for rows in (train, test))
    origin = FoldOrigin(documents, train, (test, train)) if with_origin else None
    return Fold(X, None, (X_test, X), origin=origin)


def assert_identical(actual, expected):
    assert (type(actual), actual.shape) == (type(expected), expected.shape)
    assert actual.has_sorted_indices == expected.has_sorted_indices
    for attribute in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(
            getattr(actual, attribute), getattr(expected, attribute), strict=True
        )


PARAMS = st.fixed_dictionaries(
    {"ngram_range": st.sampled_from([(1, 1), (1, 2), (2, 2), (1, 3), (2, 4), (1, 40), (30, 31)])},
    optional={
        "analyzer": st.sampled_from(["word", "word", "char", "char_wb", str.split]),
        "stop_words": st.sampled_from(["english", ["ab", "w1"], []]),
        "token_pattern": st.sampled_from([r"\S+", r"\w+ ?", r"(\w)\w*", r"\w*"]),
        "strip_accents": st.sampled_from(["ascii", "unicode"]),
        "lowercase": st.booleans(),
        "min_df": st.sampled_from([2, 0.0, 0.1]),
        "max_df": st.sampled_from([1, 6, 0.5]),
        "max_features": st.sampled_from([1, 7, 30, 10_000]),
        "binary": st.booleans(),
        "dtype": st.sampled_from([np.float32, np.float64, np.int32, np.uint8]),
    },
)
VECTORIZERS = [
    CountVectorizer(),
    TfidfVectorizer(),
    TfidfVectorizer(norm="l1", sublinear_tf=True, smooth_idf=False),
    TfidfVectorizer(norm=None, use_idf=False),
]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=300)
@given(st.integers(0, 999), st.sampled_from(VECTORIZERS), PARAMS, st.booleans(), st.booleans())
def test_matrices_identical(seed, vectorizer, params, with_origin, use_sparray):
    rng = np.random.default_rng(seed)
    fold = make_fold(
        make_corpus(seed), rng.choice(30, 28), rng.permutation(np.arange(30, 40)), with_origin
    )
    reference = clone(vectorizer).set_params(**params)
    step = VectorizerStep("text", clone(reference))
    with config_context(sparse_interface="sparray" if use_sparray else "spmatrix"):
        try:
            expected = [reference.fit_transform(fold.X), *map(reference.transform, fold.queries)]
        except ValueError as error:
            with pytest.raises(ValueError, match=str(error)[:20]):
                step.apply(fold, {})
            return
        result, fitted = step.apply(fold, {})
    assert fitted is None
    for actual_matrix, expected_matrix in zip((result.X, *result.queries), expected, strict=True):
        assert_identical(actual_matrix, expected_matrix)


@settings(max_examples=60)
@given(
    st.lists(st.text("ab_1 -\n\0é\u2019İß²中\u0301\U0001d400\ud800") | st.text(), max_size=6),
    st.sampled_from(sorted(tokens._MIN_LENGTH_BY_PATTERN.items())),
)
def test_scanner_matches_regular_expression(texts, pattern_and_length):
    pattern, min_length = pattern_and_length
    with mock.patch.object(tokens, "_INITIAL_SLOT_COUNT", 4):
        stream, terms = tokens.scan_texts(texts, min_length)
    expected = [re.findall(pattern, text) for text in texts]
    rows = np.split(stream.ids, stream.starts)[1:-1]
    assert [[terms[term] for term in row] for row in rows] == expected
    assert terms == list(dict.fromkeys(word for words in expected for word in words))


@pytest.mark.parametrize("largest", [9, 2**62])
def test_rank_keys(largest):
    keys = np.random.default_rng(0).choice([0, 3, largest - 1, largest], 20)
    np.testing.assert_array_equal(tokens._rank_keys(keys), np.unique(keys, return_inverse=True)[1])


def fit_and_record_warnings(vectorizer, documents):
    with warnings.catch_warnings(record=True, action="always") as records:
        matrix = vectorizer.fit_transform(documents)
    return matrix, [str(record.message) for record in records]


@settings(max_examples=50)
@given(st.integers(0, 999), st.sampled_from(VECTORIZERS), PARAMS, st.sampled_from([0, 10**9]))
def test_refit_identical(seed, vectorizer, params, min_scanned_characters):
    expected, documents = clone(vectorizer).set_params(**params), make_corpus(seed)
    actual = clone(expected)
    with (
        mock.patch.object(tokens, "MIN_SCANNED_CHARACTERS", min_scanned_characters),
        text_fit.accelerate_vectorizer(actual),
    ):
        try:
            expected_matrix, expected_warnings = fit_and_record_warnings(expected, documents)
        except ValueError as error:
            with pytest.raises(ValueError, match=str(error)[:20]):
                fit_and_record_warnings(actual, documents)
            return
        actual_matrix, actual_warnings = fit_and_record_warnings(actual, documents)
    assert_identical(actual_matrix, expected_matrix)
    assert (actual_warnings, list(vars(actual))) == (expected_warnings, list(vars(expected)))
    assert repr(actual.vocabulary_) == repr(expected.vocabulary_)


def test_search_refit_uses_scanner(monkeypatch):
    monkeypatch.setattr(tokens, "MIN_SCANNED_CHARACTERS", 0)
    documents, y = make_corpus(6), np.arange(40) % 2
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), stop_words="english")
    pipeline = make_pipeline(vectorizer, MultinomialNB())
    expected = clone(pipeline).fit(documents, y)
    with (
        mock.patch.object(tokens, "scan_texts", wraps=tokens.scan_texts) as scanner,
        mock.patch.object(CountVectorizer, "_word_ngrams", side_effect=AssertionError),
    ):
        actual = fw.GridSearchCV(pipeline, {}, cv=2).fit(documents, y).best_estimator_
    assert scanner.call_count == 2  # once for all folds, and once for the refit
    assert b"foldwise" not in pickle.dumps(actual)
    np.testing.assert_array_equal(*(model.predict_proba(documents) for model in (actual, expected)))


def test_no_leakage_from_test_documents():
    documents, train, test = make_corpus(0), np.arange(30), np.arange(30, 40)
    changed = documents[:30] + ["aa w3 w3 w3 zzz"] * 10
    step = VectorizerStep("text", TfidfVectorizer(max_features=20, ngram_range=(1, 2), min_df=2))
    assert_identical(
        *(step.apply(make_fold(X, train, test), {})[0].X for X in (documents, changed))
    )


def count_tokenized(estimator, grid, X, y, **options):
    """Compare with scikit-learn, and count the documents that the foldwise search tokenizes."""
    TOKENIZED.clear()
    search = assert_same_search(estimator, grid, X, y, **options)
    TOKENIZED.clear()
    clone(search).fit(X, y)
    return sum(" " in document for document in TOKENIZED)  # Excludes stop word checks.


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_documents_tokenized_once(container):
    documents = [f"{text} the end" for text in make_corpus(1)]
    pipeline = Pipeline(
        [
            ("count", CountVectorizer(tokenizer=record_and_split)),
            ("weigh", TfidfTransformer()),
            ("model", MultinomialNB()),
        ]
    )
    grid = {
        "count__ngram_range": [(1, 1), (1, 2)],
        "count__stop_words": [None, ["the"]],
        "count__min_df": [1, 2],
        "weigh": [TfidfTransformer(), "passthrough"],
    }
    options = {"scoring": "neg_log_loss", "return_train_score": True}
    assert count_tokenized(pipeline, grid, container(documents), np.arange(40) % 2, **options) == 40


@pytest.mark.filterwarnings("ignore")
def test_text_columns_tokenized_once():
    title, body = ([f"{text} the end" for text in make_corpus(seed)] for seed in (2, 3))
    X = pd.DataFrame({"title": title, "size": np.arange(40.0), "body": body})
    text = TfidfVectorizer(tokenizer=record_and_split)
    columns = ColumnTransformer(
        [("title", text, "title"), ("body", make_pipeline(text), "body")],
        remainder=MinMaxScaler(clip=True),
    )
    pipeline = Pipeline([("columns", columns), ("model", MultinomialNB())])
    grid = {"columns__title__max_features": [5, None], "columns__sparse_threshold": [0, 1]}
    assert count_tokenized(pipeline, grid, X, np.arange(40) % 2, scoring="neg_log_loss") == 80


@pytest.mark.filterwarnings("ignore")
def test_transformed_documents_tokenized_per_fold():
    append_suffix = FunctionTransformer(
        lambda documents: [f"{text} and so on" for text in documents]
    )
    pipeline = make_pipeline(
        append_suffix, CountVectorizer(tokenizer=record_and_split), MultinomialNB()
    )
    grid = {"countvectorizer__min_df": [1, 2, 3]}
    assert (
        count_tokenized(pipeline, grid, make_corpus(4), np.arange(40) % 2, scoring="neg_log_loss")
        == 3 * 40
    )


def test_invalid_and_unsupported_params():
    grid = [
        {"tfidfvectorizer__min_df": [1, -1, 1000, 1.0], "tfidfvectorizer__norm": ["l2", "l3"]},
        {"tfidfvectorizer__ngram_range": [(2, 1), [1, 2], (0, 1), (1,)]},
        {"tfidfvectorizer__vocabulary": [["ab", "zz", "the"]]},
        {"tfidfvectorizer__stop_words": ["french"]},
        {"tfidfvectorizer__token_pattern": ["(a)(b)", "nothing", None]},
    ]
    pipeline = make_pipeline(TfidfVectorizer(), MultinomialNB())
    assert_same_search(pipeline, grid, make_corpus(5), np.arange(40) % 2, scoring="neg_log_loss")
