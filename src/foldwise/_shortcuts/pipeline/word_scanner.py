"""Splits UTF-8 text into words, and numbers the distinct ones by their first occurrence."""

from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._jit.kernel import jit_kernel

SEPARATOR = ord(" ")


class Vocabulary(NamedTuple):
    """A hash table of terms, with open addressing."""

    slots: np.ndarray  # a power of two of them; each holds a term's ID plus 1, or 0
    text: np.ndarray  # each term, followed by `SEPARATOR`
    starts: np.ndarray  # the offset of each term in `text`, for half as many terms as slots


@jit_kernel
def scan_words(
    text: np.ndarray,
    is_word_byte: np.ndarray,
    min_length: int,
    offsets: np.ndarray,
    vocabulary: Vocabulary,
    ids: np.ndarray,
    starts: np.ndarray,
) -> int:
    """Write the `ids` of all words of at least `min_length` characters, and each document's start.

    The documents start at `offsets` and end with a separator. Return the number of terms, or -1 if
    `vocabulary` is too small.
    """
    word_count = term_count = 0
    for document in range(len(offsets) - 1):
        start, length, hash_value = offsets[document], 0, 0
        for stop in range(offsets[document], offsets[document + 1]):
            byte = to_int64(text[stop])
            if is_word_byte[byte]:
                length += byte & 0xC0 != 0x80  # A continuation byte starts no character.
                hash_value = ((hash_value ^ byte) * 0x01000193) & 0xFFFFFFFF
                continue
            if length >= min_length:
                if term_count + 1 == len(vocabulary.starts):
                    return -1
                term = _find_term(vocabulary, text[start:stop], hash_value, term_count)
                ids[word_count], word_count = term, word_count + 1
                term_count += term == term_count
            start, length, hash_value = stop + 1, 0, 0
        starts[document + 1] = word_count
    return term_count


@jit_inline
def _find_term(vocabulary: Vocabulary, word: np.ndarray, hash_value: int, new_id: int) -> int:
    """Return the ID of `word`. If it is new, add it as `new_id`."""
    slots, text, starts = vocabulary
    slot = (hash_value ^ (hash_value >> 15)) & (len(slots) - 1)
    while slots[slot]:
        term = slots[slot] - 1
        if _is_equal(word, text[starts[term] : starts[term + 1] - 1]):
            return term
        slot = (slot + 1) & (len(slots) - 1)
    slots[slot], start = new_id + 1, starts[new_id]
    for i in range(len(word)):
        text[start + i] = word[i]
    text[start + len(word)], starts[new_id + 1] = SEPARATOR, start + len(word) + 1
    return new_id


@jit_inline
def _is_equal(a: np.ndarray, b: np.ndarray) -> bool:
    if len(a) != len(b):
        return False
    index = 0
    while index < len(a) and a[index] == b[index]:
        index += 1
    return index == len(a)
