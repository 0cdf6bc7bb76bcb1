"""Samples of rows and features, from the libraries' random number generators."""

import math

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import to_int64

#: LightGBM samples each run of this many rows with its own generator.
BAGGING_BLOCK_SIZE = 1024
_LOW_BITS, _HALF_WORD = np.uint64(2**32 - 1), np.uint64(32)
_PCG_MULTIPLIER_HIGH = np.uint64(0x2360ED051FC65DA4)
_PCG_MULTIPLIER_LOW = np.uint64(0x4385DF649FCCF645)
# The words of NumPy's `PCG64` state. Each output serves two 32-bit draws.
_STATE_HIGH, _STATE_LOW, _INCREMENT_HIGH, _INCREMENT_LOW, _IS_BUFFERED, _BUFFER = range(6)


@jit_inline
def advance_lcg(state: int) -> int:
    """Return the next state of LightGBM's linear congruential generator."""
    return (214013 * state + 2531011) & 0xFFFFFFFF


@jit_inline
def get_lcg_short(state: int) -> int:
    return (state >> 16) & 0x7FFF


@jit_inline
def sample_bag(
    rngs: np.ndarray, fraction: float, training_count: int, rows: np.ndarray, buffer: np.ndarray
) -> int:
    """Order the training rows as the sampled ones, then the others. Return the sample's size."""
    bag_size = other_count = 0
    for block in range(len(rngs)):
        state, start = rngs[block], block * BAGGING_BLOCK_SIZE
        for row in range(start, min(start + BAGGING_BLOCK_SIZE, training_count)):
            state = advance_lcg(state)
            is_sampled = get_lcg_short(state) < fraction * 32768
            rows[bag_size] = buffer[other_count] = row
            bag_size, other_count = bag_size + is_sampled, other_count + 1 - is_sampled
        rngs[block] = state
    for index in range(other_count):
        rows[bag_size + index] = buffer[index]
    return bag_size


@jit_function
def sample_lightgbm_features(rng: np.ndarray, size: int, mask: np.ndarray) -> None:
    """Set `size` elements of `mask`: by selection sampling or, if they are few, Floyd's method."""
    state, count = to_int64(rng[0]), len(mask)
    mask[:] = False
    if size > 1 and size > count / math.log2(size):
        for feature in range(count):
            state = advance_lcg(state)
            mask[feature] = get_lcg_short(state) / 32768 < size / (count - feature)
            size -= mask[feature]
    else:
        for last in range(count - size, count):
            state = advance_lcg(state)
            feature = (state & 0x7FFFFFFF) % (last + 1)
            mask[last if mask[feature] else feature] = True
    rng[0] = state


@jit_inline
def _multiply_high(a: np.uint64, b: np.uint64) -> np.uint64:
    """Return the upper word of a 128-bit product."""
    a_high, a_low, b_high, b_low = a >> _HALF_WORD, a & _LOW_BITS, b >> _HALF_WORD, b & _LOW_BITS
    first = a_high * b_low + (a_low * b_low >> _HALF_WORD)
    second = a_low * b_high + (first & _LOW_BITS)
    return a_high * b_high + (first >> _HALF_WORD) + (second >> _HALF_WORD)


@jit_inline
def _draw_pcg_uint32(rng: np.ndarray) -> np.uint64:
    if rng[_IS_BUFFERED]:
        rng[_IS_BUFFERED] = 0
        return rng[_BUFFER]
    high, low = rng[_STATE_HIGH], rng[_STATE_LOW]
    high = high * _PCG_MULTIPLIER_LOW + low * _PCG_MULTIPLIER_HIGH
    high += _multiply_high(low, _PCG_MULTIPLIER_LOW) + rng[_INCREMENT_HIGH]
    low = low * _PCG_MULTIPLIER_LOW + rng[_INCREMENT_LOW]
    high += np.uint64(low < rng[_INCREMENT_LOW])
    rng[_STATE_HIGH], rng[_STATE_LOW] = high, low
    word, rotation = high ^ low, high >> np.uint64(58)
    word = word >> rotation | word << ((np.uint64(64) - rotation) & np.uint64(63))
    rng[_IS_BUFFERED], rng[_BUFFER] = 1, word >> _HALF_WORD
    return word & _LOW_BITS


@jit_function
def _draw_pcg_below(rng: np.ndarray, limit: int) -> int:
    """Draw an integer below `limit` by Lemire's method. A limit of 1 consumes no random bits."""
    while limit > 1:
        product = to_int64(_draw_pcg_uint32(rng)) * limit
        remainder = product & 0xFFFFFFFF
        if remainder >= limit or remainder >= 2**32 % limit:
            return product >> 32
    return 0


@jit_inline
def sample_sklearn_features(rng: np.ndarray, size: int, mask: np.ndarray) -> None:
    """Set the elements of `mask` that `Generator.choice` selects without replacement."""
    mask[:] = False
    for last in range(len(mask) - size, len(mask)):
        feature = _draw_pcg_below(rng, last + 1)
        mask[last if mask[feature] else feature] = True
    for limit in range(size, 1, -1):  # NumPy then shuffles the sample.
        _draw_pcg_below(rng, limit)
