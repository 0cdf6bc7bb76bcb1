"""Counts words for the `fit` of a real vectorizer, which then selects and weights the terms."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.pipeline.text import (
    ANALYZER_PARAMS,
    WORD_PARAMS,
    has_supported_params,
    is_1d,
    to_output_matrix,
)
from foldwise._shortcuts.pipeline.tokens import (
    build_ngrams,
    has_sortable_ngrams,
    rank_by_first_occurrence,
    remove_stop_words,
    tokenize_documents,
)
from foldwise._utils.sklearn_private import intercept_term_counting


def accelerate_vectorizer(vectorizer: Any) -> AbstractContextManager[None]:
    return intercept_term_counting(vectorizer, partial(count_terms, vectorizer))


def count_terms(vectorizer: Any, documents: Any) -> tuple[dict[str, int], Any]:
    """Return the vocabulary in order of first occurrence, and the matrix of counts."""
    params = vectorizer.get_params(deep=False)
    has_callable = any(callable(params[name]) for name in ANALYZER_PARAMS)
    if has_callable or params["analyzer"] != "word" or not has_supported_params(params):
        raise UnsupportedError("only the built-in word analyzer is supported")
    if not is_1d(documents):
        raise UnsupportedError("the documents are not a sequence")
    vectorizer.build_analyzer()  # It checks the stop words, and records that in an attribute.
    analyzer_params = {name: params[name] for name in ANALYZER_PARAMS}
    words, terms = tokenize_documents(documents, analyzer_params | WORD_PARAMS)
    if stop_words := vectorizer.get_stop_words():
        words = remove_stop_words(words, terms, stop_words)
    tokens, offsets, sizes = build_ngrams(words, *params["ngram_range"])
    if not len(tokens.ids) or (sizes.max() > 1 and not has_sortable_ngrams(terms)):
        raise UnsupportedError("no terms remain, or distinct n-grams may be equal strings")
    ranks, first_indices = rank_by_first_occurrence(tokens.ids, tokens.n_terms)
    names = _join_words(terms, words.ids, offsets[first_indices], sizes[first_indices])
    counts = tokens._replace(ids=ranks[tokens.ids], n_terms=len(names)).count_terms()
    vocabulary = dict(zip(names, range(len(names)), strict=True))
    return vocabulary, to_output_matrix(counts, params | {"binary": False})


def _join_words(
    terms: list[str], word_ids: np.ndarray, offsets: np.ndarray, sizes: np.ndarray
) -> list[str]:
    """Return the text of the n-grams that have `sizes` and start at `offsets` in `word_ids`."""
    words, names = np.array(terms, dtype=object), np.empty(len(offsets), dtype=object)
    for size in range(sizes.min(), sizes.max() + 1):
        (indices,) = np.nonzero(sizes == size)
        columns = (words[word_ids[offsets[indices] + shift]].tolist() for shift in range(size))
        names[indices] = np.fromiter(map(" ".join, zip(*columns, strict=True)), dtype=object)
    return list(names.tolist())
