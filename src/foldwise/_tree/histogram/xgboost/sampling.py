"""XGBoost's row and column sampling, with the distributions of libstdc++."""

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._tree.histogram.state import BinnedTreeBuilder, Record
from foldwise._tree.histogram.xgboost.state import (
    ALL_FEATURES,
    LEVEL_FEATURES,
    NODE_FEATURES,
    TREE_FEATURES,
    Sampler,
    XGBoostVariant,
)
from foldwise._tree.rng import _seed_mt_state, draw_word

# A linear congruential generator. It is unsigned, because signed overflow is undefined.
_MULTIPLIER, _STATE_MASK = np.uint64(16807), np.uint64(2**63 - 1)
_MAX_PAIRED_SIZE = 2**16 - 1  # Up to this size, `std::shuffle` draws two indices at once.


@jit_function
def _draw_rows(seed: int, settings: Record, rows: np.ndarray, buffer: np.ndarray) -> int:
    state = np.uint64(max(seed, 1))
    max_draw, threshold = np.uint64(settings.max_row_draw), np.uint64(settings.row_threshold)
    n_active = np.uint64(0)
    for row in range(np.uint64(len(rows))):
        state = (state * _MULTIPLIER) & _STATE_MASK
        while state > max_draw:
            state = (state * _MULTIPLIER) & _STATE_MASK
        rows[n_active] = buffer[row - n_active] = row
        n_active += np.uint64(state <= threshold)
    passive_rows = rows[n_active:]
    for position in range(len(passive_rows)):
        passive_rows[position] = buffer[position]
    return len(rows) - len(passive_rows)


@jit_inline
def sample_rows(variant: XGBoostVariant, builder: BinnedTreeBuilder) -> int:
    """Move the sample to the front of `builder.rows`, and return its size."""
    rows, n_train = builder.rows, builder.table.n_train
    for row in range(len(rows)):
        rows[row] = row
    if not variant.settings.samples_rows:
        return n_train
    seed = draw_word(variant.sampler.mt_state)
    return _draw_rows(seed, variant.settings, rows[:n_train], builder.row_buffer)


@jit_inline
def _draw_below(mt_state: np.ndarray, limit: int) -> int:
    """Draw a uniform integer by Lemire's method. `limit` is less than 2**32."""
    while True:
        product = np.uint64(draw_word(mt_state)) * np.uint64(limit)
        remainder = to_int64(product & np.uint64(0xFFFFFFFF))
        if remainder >= limit or remainder >= 2**32 % limit:
            return int(to_int64(product >> np.uint64(32)))


@jit_inline
def _insert_index(permutation: np.ndarray, index: int, position: int) -> None:
    permutation[index] = permutation[position]
    permutation[position] = index


@jit_function
def _draw_permutation(mt_state: np.ndarray, seed: int, permutation: np.ndarray) -> None:
    _seed_mt_state(mt_state, seed)
    permutation[0], index, size = 0, 1, len(permutation)
    while index < size:
        if size > _MAX_PAIRED_SIZE or (size - index) & 1:
            _insert_index(permutation, index, _draw_below(mt_state, index + 1))
            index += 1
        else:
            first, second = divmod(_draw_below(mt_state, (index + 1) * (index + 2)), index + 2)
            _insert_index(permutation, index, first)
            _insert_index(permutation, index + 1, second)
            index += 2


@jit_inline
def _set_bit_range(words: np.ndarray, start: int, end: int) -> None:
    while start < end:
        n_bits = min(end - start, 64 - (start & 63))
        words[start >> 6] |= ~(-2 << (n_bits - 1)) << (start & 63)
        start += n_bits


@jit_function
def _draw_features(
    sampler: Sampler, offsets: np.ndarray, source: int, stage: int, fraction: float, seed: int
) -> None:
    """Fill the buffers of `stage` with a `fraction` of the features of the stage `source`."""
    n_available = sampler.n_features[source]
    _draw_permutation(sampler.shuffle_state, seed, sampler.permutation[:n_available])
    n_drawn = max(1, int(np.float32(fraction) * np.float32(n_available)))
    sampler.is_drawn[:n_available] = False
    for index in sampler.permutation[:n_drawn]:
        sampler.is_drawn[index] = True
    sampler.slot_masks[stage][:] = 0
    sampler.n_features[stage] = 0
    for index, feature in enumerate(sampler.features[source][:n_available]):
        if sampler.is_drawn[index]:
            sampler.features[stage, sampler.n_features[stage]] = feature
            sampler.n_features[stage] += 1
            _set_bit_range(sampler.slot_masks[stage], offsets[feature], offsets[feature + 1])


@jit_inline
def sample_tree_features(variant: XGBoostVariant, is_feature_used: np.ndarray) -> None:
    sampler, fraction = variant.sampler, variant.settings.colsample_bytree
    variant.cursor.n_levels, variant.cursor.level = 0, -1
    if fraction < 1:
        offsets, seed = variant.order.feature_offsets, draw_word(sampler.mt_state)
        _draw_features(sampler, offsets, ALL_FEATURES, TREE_FEATURES, fraction, seed)
        for feature in range(len(is_feature_used)):
            is_feature_used[feature] = sampler.is_drawn[feature]
        is_feature_used[0] |= not variant.order.requires_exact_sums  # for the sums of the root


@jit_inline
def sample_node_features(variant: XGBoostVariant, depth: int) -> int:
    """Return the stage whose buffers have the features that the next node may split on."""
    settings, cursor, sampler = variant.settings, variant.cursor, variant.sampler
    offsets = variant.order.feature_offsets
    stage = TREE_FEATURES if settings.colsample_bytree < 1 else ALL_FEATURES
    if settings.colsample_bylevel < 1:
        if depth == cursor.n_levels:
            sampler.level_seeds[depth] = draw_word(sampler.mt_state)
            cursor.n_levels += 1
        if depth != cursor.level:
            seed, cursor.level = sampler.level_seeds[depth], depth
            _draw_features(
                sampler, offsets, stage, LEVEL_FEATURES, settings.colsample_bylevel, seed
            )
        stage = LEVEL_FEATURES
    if settings.colsample_bynode < 1:
        seed = draw_word(sampler.mt_state)
        _draw_features(sampler, offsets, stage, NODE_FEATURES, settings.colsample_bynode, seed)
        stage = NODE_FEATURES
    return stage
