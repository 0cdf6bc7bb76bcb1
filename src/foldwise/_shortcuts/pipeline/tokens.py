"""Documents as sparse rows of term IDs. Each row depends only on its own document."""

import re
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import CountVectorizer

from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.pipeline.word_scanner import SEPARATOR, Vocabulary, scan_words

#: Below this many characters, loading compiled code takes longer than a regular expression.
MIN_SCANNED_CHARACTERS = 200_000
# The patterns that match each run of word characters with a minimum length.
_MIN_LENGTH_BY_PATTERN = {
    **dict.fromkeys((r"\b\w\w+\b", r"\w\w+", r"\w{2,}", r"\b\w{2,}\b"), 2),
    **dict.fromkeys((r"\b\w+\b", r"\w+", r"\w{1,}"), 1),
}
_NON_ASCII_SEPARATOR = re.compile(r"[^\x00-\x7f\w]")
_IS_WORD_BYTE = np.array([byte > 127 or bool(re.match(r"\w", chr(byte))) for byte in range(256)])
_INITIAL_SLOT_COUNT = 2**17


class TokenStream(NamedTuple):
    """The terms of all documents in reading order, including repeats."""

    ids: np.ndarray
    starts: np.ndarray  # offset of each document in `ids`, then the total length
    n_terms: int

    def to_csr(self) -> csr_array:
        """Return one row per document, with one entry per occurrence, in reading order."""
        ones = np.ones(len(self.ids), dtype=np.intc)
        shape = len(self.starts) - 1, self.n_terms
        return csr_array((ones, self.ids.astype(np.int32), self.starts.astype(np.int32)), shape)

    def count_terms(self) -> csr_array:
        """Return the counts, with sorted rows. Transposing twice sorts in linear time."""
        counts = self.to_csr().tocsc()
        counts.sum_duplicates()
        return counts.tocsr()


class Ngrams(NamedTuple):
    tokens: TokenStream
    offsets: np.ndarray  # of each token's first word in the stream of words
    sizes: np.ndarray


def tokenize_documents(
    documents: Iterable[Any], analyzer_params: Mapping[str, Any]
) -> tuple[TokenStream, list[str]]:
    """Return the term IDs of `documents`, numbered by first occurrence, and each ID's term."""
    vectorizer, documents = CountVectorizer(**analyzer_params), list(documents)
    if min_length := _get_min_word_length(vectorizer, documents):
        texts = map(vectorizer.build_preprocessor(), map(vectorizer.decode, documents))
        tokens, terms = scan_texts(texts, min_length)
    else:
        vocabulary: defaultdict[str, int] = defaultdict(count().__next__)
        ids, starts, analyzer = array("i"), [0], vectorizer.build_analyzer()
        for document in documents:
            ids.extend(map(vocabulary.__getitem__, analyzer(document)))
            starts.append(len(ids))
        tokens = TokenStream(np.asarray(ids), np.array(starts), len(vocabulary))
        terms = list(vocabulary)
    if not terms or not all(isinstance(term, str) for term in terms):
        raise UnsupportedError("the analyzer returned no terms, or terms that are not strings")
    _check_size(len(tokens.ids))
    return tokens, terms


def _get_min_word_length(vectorizer: Any, documents: list[Any]) -> int | None:
    """Return the `min_length` for `scan_texts`, or None if it does not replace the analyzer."""
    is_supported = (
        vectorizer.analyzer == "word"
        and vectorizer.ngram_range == (1, 1)
        and vectorizer.tokenizer is vectorizer.preprocessor is vectorizer.stop_words is None
        and not callable(vectorizer.strip_accents)
        and all(isinstance(document, str | bytes) for document in documents)
        and sum(map(len, documents)) >= MIN_SCANNED_CHARACTERS
    )
    pattern = str(vectorizer.token_pattern).removeprefix("(?u)")
    return _MIN_LENGTH_BY_PATTERN.get(pattern) if is_supported else None


def scan_texts(texts: Iterable[str], min_length: int) -> tuple[TokenStream, list[str]]:
    """Tokenize into runs of at least `min_length` word characters, in compiled code."""
    buffer, offsets = bytearray(), [0]
    for text in texts:
        buffer += (text if text.isascii() else _NON_ASCII_SEPARATOR.sub(" ", text)).encode()
        buffer.append(SEPARATOR)
        offsets.append(len(buffer))
    _check_size(len(buffer) // 2)
    data, starts = np.frombuffer(buffer, np.uint8), np.zeros(len(offsets), np.int64)
    ids, term_text = np.empty(len(data) // 2, np.int32), np.empty_like(data)
    term_count, slot_count = -1, _INITIAL_SLOT_COUNT
    while term_count < 0:
        slots, term_starts = np.zeros(slot_count, np.int32), np.zeros(slot_count // 2, np.int64)
        vocabulary, slot_count = Vocabulary(slots, term_text, term_starts), 8 * slot_count
        term_count = scan_words(
            data, _IS_WORD_BYTE, min_length, np.array(offsets, np.int64), vocabulary, ids, starts
        )
    terms = term_text[: term_starts[term_count]].tobytes().decode().split(chr(SEPARATOR))[:-1]
    return TokenStream(ids[: starts[-1]].copy(), starts, term_count), terms


def sort_terms(tokens: TokenStream, terms: list[str]) -> tuple[TokenStream, list[str]]:
    """Renumber the terms in alphabetical order."""
    order = sorted(range(len(terms)), key=terms.__getitem__)
    sorted_ids = np.empty(len(terms), dtype=np.int32)
    sorted_ids[order] = np.arange(len(terms))
    return tokens._replace(ids=sorted_ids[tokens.ids]), list(map(terms.__getitem__, order))


def rank_by_first_occurrence(ids: np.ndarray, n_terms: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each term's rank, and the index in `ids` of each rank's first occurrence."""
    first = np.full(n_terms, len(ids), dtype=np.int32)
    np.minimum.at(first, ids, np.arange(len(ids), dtype=np.int32))
    first_indices = np.sort(first[first < len(ids)])
    ranks = np.zeros(n_terms, dtype=np.int32)
    ranks[ids[first_indices]] = np.arange(len(first_indices))
    return ranks, first_indices


def remove_stop_words(
    tokens: TokenStream, terms: list[str], stop_words: Collection[str]
) -> TokenStream:
    is_stop_word = np.fromiter(map(stop_words.__contains__, terms), dtype=bool, count=len(terms))
    indices = np.flatnonzero(~is_stop_word[tokens.ids])
    return TokenStream(tokens.ids[indices], np.searchsorted(indices, tokens.starts), tokens.n_terms)


def has_sortable_ngrams(terms: list[str]) -> bool:
    """Return whether space-joined n-grams of `terms` are distinct and sort like their tuples."""
    return not re.search(r"[\x00- ]", "".join(terms))


def build_ngrams(words: TokenStream, min_n: int, max_n: int) -> Ngrams:
    """Return each document's n-grams, ordered by length and then by position.

    Their IDs sort like the tuples of their words' IDs.
    """
    lengths = np.diff(words.starts)
    max_n = max(min_n, min(max_n, lengths.max()))
    all_sizes = np.arange(min_n, max_n + 1)
    counts = np.maximum(lengths[:, None] - all_sizes + 1, 0)  # by document and size
    _check_size(counts.sum())
    starts = np.concatenate([[0], counts.cumsum()])
    shifts = np.repeat(words.starts[:-1], len(all_sizes)) - starts[:-1]
    offsets = np.arange(starts[-1]) + np.repeat(shifts, counts.ravel())
    sizes = np.repeat(np.tile(all_sizes, len(lengths)), counts.ravel())
    # Rank the n-grams one word at a time. An n-gram sorts before its extensions.
    ids = words.ids[offsets].astype(np.int64)
    for offset in range(1, max_n):
        word = (words.ids.take(offsets + offset, mode="clip") + 1) * (sizes > offset)
        ids = _rank_keys(ids * (words.n_terms + 1) + word)
    tokens = TokenStream(ids, starts[:: len(all_sizes)], int(ids.max(initial=0)) + 1)
    return Ngrams(tokens, offsets, sizes)


def _rank_keys(keys: np.ndarray) -> np.ndarray:
    """Return the index of each non-negative key among the sorted distinct keys."""
    index_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + index_bits > 63:
        return np.unique(keys, return_inverse=True)[1]
    packed = np.sort(keys << index_bits | np.arange(len(keys)))  # much faster than `argsort`
    ranks, is_new = np.empty_like(keys), np.diff(packed >> index_bits, prepend=-1) > 0
    ranks[packed & ((1 << index_bits) - 1)] = is_new.cumsum() - 1
    return ranks


def _check_size(n_tokens: int) -> None:
    if n_tokens > np.iinfo(np.int32).max:
        raise UnsupportedError("the documents contain more than 2**31 terms")
