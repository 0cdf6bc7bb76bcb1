"""The random number generators of NumPy's `RandomState` and of scikit-learn's splitters."""

from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._jit.intrinsics import select_branchless, to_int64
from foldwise._jit.kernel import jit_kernel
from foldwise._tree.state import SEED_LIMIT, Record

_WORDS, _LAG = 624, 397  # MT19937 parameters. The state ends with the position.


def get_mt_state(random_state: np.random.RandomState) -> np.ndarray:
    """Return the Mersenne Twister state of `random_state` as an array for compiled code."""
    state = random_state.get_state(legacy=False)["state"]
    return np.append(state["key"], state["pos"]).astype(np.uint32)


@jit_inline
def _seed_mt_state(mt_state: np.ndarray, seed: int) -> None:
    for i in range(_WORDS):
        mt_state[i] = seed
        seed = (1812433253 * (seed ^ (seed >> 30)) + i + 1) & 0xFFFFFFFF
    mt_state[_WORDS] = _WORDS


@jit_inline
def _twist_word(word: int, next_word: int, lagged: int) -> int:
    mixed = (word & 0x80000000) | (next_word & 0x7FFFFFFF)
    return lagged ^ (mixed >> 1) ^ (-(mixed & 1) & 0x9908B0DF)


@jit_inline
def _twist_state(mt_state: np.ndarray) -> None:
    wrap_index = _WORDS - _LAG
    for i in range(wrap_index):
        mt_state[i] = _twist_word(mt_state[i], mt_state[i + 1], mt_state[i + _LAG])
    for i in range(wrap_index, _WORDS - 1):
        mt_state[i] = _twist_word(mt_state[i], mt_state[i + 1], mt_state[i - wrap_index])
    mt_state[_WORDS - 1] = _twist_word(mt_state[_WORDS - 1], mt_state[0], mt_state[_LAG - 1])
    mt_state[_WORDS] = 0


@jit_inline
def draw_word(mt_state: np.ndarray) -> int:
    if mt_state[_WORDS] == _WORDS:
        _twist_state(mt_state)
    position = mt_state[_WORDS]
    mt_state[_WORDS] = position + 1
    word: Any = to_int64(mt_state[position])
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return word ^ (word >> 18)


@jit_inline
def draw_seed(mt_state: np.ndarray) -> int:
    """Return `randint(SEED_LIMIT)`."""
    seed = SEED_LIMIT
    while seed == SEED_LIMIT:
        seed = draw_word(mt_state) & SEED_LIMIT
    return seed


@jit_inline
def draw_uniform(mt_state: np.ndarray) -> float:
    """Return `random_sample()`."""
    upper = draw_word(mt_state) >> 5
    return ((upper << 26) + (draw_word(mt_state) >> 6)) / 2.0**53


@jit_inline
def draw_splitter_word(progress: Record) -> int:
    """Return 31 bits from the xorshift generator that draws features and thresholds."""
    state = max(progress.rng_state, 1)
    state ^= (state << 13) & 0xFFFFFFFF
    state ^= state >> 17
    state ^= (state << 5) & 0xFFFFFFFF
    progress.rng_state = state
    return state & SEED_LIMIT


@jit_inline
def hash_child_path(path_hash: int, side: int) -> int:
    """Return the path hash of the child on `side`, using the SplitMix64 mixing function."""
    path_hash += (side + 1) * -0x61C8864680B583EB
    path_hash = (path_hash ^ ((path_hash >> 30) & (2**34 - 1))) * -0x40A7B892E31B1A47
    path_hash = (path_hash ^ ((path_hash >> 27) & (2**37 - 1))) * -0x6B2FB644ECCEEE15
    return path_hash ^ ((path_hash >> 31) & (2**33 - 1))


@jit_inline
def _count_uniform_draws(mt_state: np.ndarray, n_draws: int, counts: np.ndarray) -> None:
    mask = 0
    while mask < len(counts) - 1:
        mask = 2 * mask + 1
    while n_draws:
        row = draw_word(mt_state) & mask
        accepted = row < len(counts)
        counts[select_branchless(accepted, row, row >> 1)] += accepted
        n_draws -= accepted


@jit_inline
def _count_weighted_draws(
    mt_state: np.ndarray, n_draws: int, cdf: np.ndarray, guide_table: np.ndarray, counts: np.ndarray
) -> None:
    for _ in range(n_draws):
        uniform = draw_uniform(mt_state)
        row = guide_table[int(uniform * len(guide_table))]
        row += cdf[row] <= uniform
        while cdf[row] <= uniform:
            row += 1
        counts[row] += 1


def draw_bootstrap_counts(
    seeds: np.ndarray, n_rows: int, n_draws: int, cdf: np.ndarray, guide_table: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return, per seed, the draw count of each row and the first seed that it generates."""
    counts, first_seeds = np.zeros((len(seeds), n_rows)), np.empty(len(seeds), np.int64)
    mt_state = np.empty(_WORDS + 1, np.uint32)
    _draw_bootstrap_counts(seeds, n_draws, cdf, guide_table, mt_state, counts, first_seeds)
    return counts, first_seeds


@jit_kernel
def _draw_bootstrap_counts(
    seeds: np.ndarray,
    n_draws: int,
    cdf: np.ndarray,
    guide_table: np.ndarray,
    mt_state: np.ndarray,
    counts: np.ndarray,
    first_seeds: np.ndarray,
) -> None:
    for i in range(len(seeds)):
        _seed_mt_state(mt_state, seeds[i])
        first_seeds[i] = draw_seed(mt_state)
        mt_state[_WORDS] = 0  # Rows come from a new generator with the same seed.
        if len(cdf):
            _count_weighted_draws(mt_state, n_draws, cdf, guide_table, counts[i])
        else:
            _count_uniform_draws(mt_state, n_draws, counts[i])
