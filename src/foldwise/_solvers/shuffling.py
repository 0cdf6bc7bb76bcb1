"""liblinear's random order of coordinates."""

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._tree.rng import draw_word


@jit_function
def shuffle_prefix(order: np.ndarray, count: int, mt_state: np.ndarray) -> None:
    """Shuffle the first `count` entries of `order`."""
    for index in range(count):
        swap_entries(order, index, index + _draw_bounded_int(mt_state, count - index))


@jit_inline
def swap_entries(order: np.ndarray, first: int, second: int) -> None:
    order[first], order[second] = order[second], order[first]


@jit_inline
def _draw_bounded_int(mt_state: np.ndarray, limit: int) -> int:
    """Return a uniform integer below `limit`, by Lemire's unbiased method."""
    while True:
        product = draw_word(mt_state) * limit
        low = product & 0xFFFFFFFF
        if low >= limit or low >= 2**32 % limit:
            return product >> 32
