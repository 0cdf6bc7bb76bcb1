"""`CountVectorizer` and `TfidfVectorizer` on documents that are tokenized once for all folds.

The matrices equal scikit-learn's, including the order of the entries in a row, which determines
the rounding of later sums.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.pipeline.steps import HashedKey, StepResult, TransformerStep
from foldwise._shortcuts.pipeline.tokens import (
    TokenStream,
    build_ngrams,
    has_sortable_ngrams,
    rank_by_first_occurrence,
    remove_stop_words,
    sort_terms,
    tokenize_documents,
)
from foldwise._shortcuts.prefixes import is_integer
from foldwise._utils.keys import freeze_params

ANALYZER_PARAMS = (
    "input",
    "encoding",
    "decode_error",
    "strip_accents",
    "lowercase",
    "preprocessor",
    "tokenizer",
    "token_pattern",
    "analyzer",
    "stop_words",
    "ngram_range",
)
#: Overrides that make an analyzer return all single words.
WORD_PARAMS = {"stop_words": None, "ngram_range": (1, 1)}
_COUNT_PARAMS = ("min_df", "max_df", "max_features", "vocabulary", "binary", "dtype")
_TFIDF_PARAMS = ("norm", "use_idf", "smooth_idf", "sublinear_tf")


class _TermCounts(NamedTuple):
    """A fold's counts of all terms in alphabetical order, including those not in training rows."""

    train: sparse.csr_array
    queries: tuple[sparse.csr_array, ...]
    document_frequency: np.ndarray  # in the training rows


class VectorizerStep(TransformerStep):
    """A text vectorizer step that does not return the fitted vectorizer."""

    def apply(self, fold: Fold, fit_params: Mapping[str, Any]) -> StepResult:
        params = self.estimator.get_params(deep=False)
        if (
            not fit_params
            and has_supported_params(params)
            and all(map(is_1d, (fold.X, *fold.queries)))
        ):
            _validate_vectorizer(self.estimator)
            self.set_seed(fold)
            with suppress(UnsupportedError):
                return self._vectorize_fold(fold, params), None
        return super().apply(fold, fit_params)

    def _vectorize_fold(self, fold: Fold, params: Mapping[str, Any]) -> Fold:
        counts = _Corpus(fold).get_counts({name: params[name] for name in ANALYZER_PARAMS})
        selected = _select_vocabulary(counts, params)
        X, *queries = (
            to_output_matrix(m[:, selected], params) for m in (counts.train, *counts.queries)
        )
        if type(self.estimator) is TfidfVectorizer:
            tfidf = TfidfTransformer(**{name: params[name] for name in _TFIDF_PARAMS}).fit(X)
            X, *queries = (tfidf.transform(matrix, copy=False) for matrix in (X, *queries))
        return fold.with_step(self.key, X=X, queries=tuple(queries))


class _Corpus:
    """The documents of the search or, after a step that may have changed them, of one fold."""

    def __init__(self, fold: Fold) -> None:
        self.fold = fold
        self.columns: tuple[Any, ...]
        self.get_cached: Callable[[Hashable, Callable[[], Any]], Any]
        if fold.origin is not None:
            self.columns = (fold.origin.X,)
            self.rows = [fold.origin.train, *fold.origin.queries]
            self.get_cached = fold.get_cached_across_folds
        else:
            self.columns = (fold.X, *fold.queries)
            ends = np.cumsum([len(column) for column in self.columns])
            self.rows = np.split(np.arange(ends[-1]), ends[:-1])
            self.get_cached = fold.get_cached

    def get_counts(self, analyzer_params: Mapping[str, Any]) -> _TermCounts:
        key = HashedKey(freeze_params(analyzer_params))

        def select_counts() -> _TermCounts:
            occurrences, counts = self.get_cached(
                ("terms", key), lambda: _count_terms(self._extract_terms(analyzer_params))
            )
            train, *queries = self.rows
            X = _sort_by_first_occurrence(counts[train], occurrences[train].indices)
            frequency = np.bincount(X.indices, minlength=X.shape[1])
            return _TermCounts(X, tuple(counts[rows] for rows in queries), frequency)

        return self.fold.get_cached(("counts", key), select_counts)

    def _extract_terms(self, analyzer_params: Mapping[str, Any]) -> TokenStream:
        if analyzer_params["analyzer"] != "word":
            return self._get_tokens(analyzer_params)[0]
        words, terms = self._get_tokens({**analyzer_params, **WORD_PARAMS})
        if stop_words := CountVectorizer(**analyzer_params).get_stop_words():
            words = remove_stop_words(words, terms, stop_words)
        if analyzer_params["ngram_range"] == (1, 1):
            return words
        if has_sortable_ngrams(terms):
            return build_ngrams(words, *analyzer_params["ngram_range"]).tokens
        return self._get_tokens(analyzer_params)[0]

    def _get_tokens(self, analyzer_params: Mapping[str, Any]) -> tuple[TokenStream, list[str]]:
        return self.get_cached(
            ("tokens", freeze_params(analyzer_params)),
            lambda: sort_terms(*tokenize_documents(chain(*self.columns), analyzer_params)),
        )


def _count_terms(tokens: TokenStream) -> tuple[sparse.csr_array, sparse.csr_array]:
    return tokens.to_csr(), tokens.count_terms()


def _sort_by_first_occurrence(X: sparse.csr_array, stream: np.ndarray) -> sparse.csr_array:
    """Sort each row by the terms' first occurrence in `stream`, as a vectorizer's `fit` does."""
    ranks, first_indices = rank_by_first_occurrence(stream, X.shape[1])
    ranked = sparse.csr_array((X.data, ranks[X.indices], X.indptr), X.shape).tocsc().tocsr()
    return sparse.csr_array((ranked.data, stream[first_indices][ranked.indices], X.indptr), X.shape)


def _select_vocabulary(counts: _TermCounts, params: Mapping[str, Any]) -> np.ndarray:
    """Return the IDs of the terms that a vectorizer selects from the training documents."""
    low, high = (
        bound if isinstance(bound, Integral) else bound * counts.train.shape[0]
        for bound in (params["min_df"], params["max_df"])
    )
    selected = np.flatnonzero(
        (counts.document_frequency >= max(low, 1)) & (counts.document_frequency <= high)
    )
    if not len(selected):
        raise UnsupportedError("no terms remain after applying min_df and max_df")
    if (max_features := params["max_features"]) is not None and len(selected) > max_features:
        totals = np.asarray(to_output_matrix(counts.train, params).sum(axis=0)).ravel()
        # The default sort is unstable: ties match only for identical values and dtype.
        selected = np.sort(selected[np.argsort(-totals[selected])[:max_features]])
    return selected


def to_output_matrix(counts: sparse.csr_array, params: Mapping[str, Any]) -> Any:
    values = np.ones_like(counts.data) if params["binary"] else counts.data
    use_sparray = get_config()["sparse_interface"] == "sparray"
    matrix_class = sparse.csr_array if use_sparray else sparse.csr_matrix
    return matrix_class(
        (values, counts.indices, counts.indptr), counts.shape, dtype=params["dtype"]
    )


def has_supported_params(params: Mapping[str, Any]) -> bool:
    sizes = params["ngram_range"]
    return (
        params.keys() <= {*ANALYZER_PARAMS, *_COUNT_PARAMS, *_TFIDF_PARAMS}
        and params["input"] == "content"
        and params["vocabulary"] is None
        and isinstance(sizes, tuple)
        and all(is_integer(size) and size >= 1 for size in sizes)
    )


def is_1d(documents: Any) -> bool:
    return isinstance(documents, list | tuple) or len(getattr(documents, "shape", ())) == 1


class _ValidationComplete(Exception):
    """Raised when a vectorizer requests its first document."""


def _validate_vectorizer(vectorizer: Any) -> None:
    """Run the parameter validation of `vectorizer`, and stop before it reads a document."""

    def iter_documents() -> Iterator[str]:
        yield from ()
        raise _ValidationComplete

    with suppress(_ValidationComplete):
        clone(vectorizer).fit_transform(iter_documents())
