"""Sampling of a node's features without replacement, with scikit-learn's random draws.

Features are drawn until `max_features` are drawn and one is not constant. `scratch.features` has
scikit-learn's layout: known constants, constants found in this node, features not yet drawn, and
varying features. Whether a draw hits a known constant does not depend on the other features, so
the draws can be made in batches, without unpredictable branches.
"""

from typing import Any, NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._jit.intrinsics import select_branchless, to_int64
from foldwise._tree.rng import draw_splitter_word
from foldwise._tree.state import TEST_PATHS, Record, ScratchBuffers


class DrawCounts(NamedTuple):
    """The state of feature sampling in one node."""

    n_known: int  # features that are constant in an ancestor
    n_drawn: int  # including known constants
    n_stored: int  # in `scratch.draws`, which omits known constants
    n_recorded: int  # stored draws that were passed to `record_feature`
    n_constant: int  # known constants and recorded ones


@jit_inline
def start_draws(node: Record, settings: Record, progress: Record) -> DrawCounts:
    n_known = 0 if settings.max_leaf_nodes else node.n_constant
    if settings.growth_mode == TEST_PATHS:
        progress.rng_state, n_known = node.path_hash & 0xFFFFFFFF, 0
    return DrawCounts(n_known, 0, 0, 0, n_known)


@jit_inline
def draw_features(
    counts: DrawCounts, batch_size: int, scratch: ScratchBuffers, settings: Record, progress: Record
) -> DrawCounts:
    """Store up to `batch_size` draws, unless a stored one is pending."""
    n_known, n_drawn, n_stored, n_recorded, n_constant = counts
    if n_recorded < n_stored:
        return counts
    n_features, max_features = len(scratch.features), settings.max_features
    max_stored = min(n_features - n_known, n_stored + batch_size)
    min_stored = n_stored + (n_constant - n_known == n_recorded)
    rng_state = progress.rng_state
    while (n_stored < max_stored) & ((n_drawn < max_features) | (n_stored < min_stored)):
        progress.rng_state = rng_state  # This lets the compiler keep the state in a register.
        word = np.uint32(draw_splitter_word(progress))
        rng_state = progress.rng_state
        offset = to_int64(word % np.uint32(n_features - n_drawn)) + n_drawn - n_stored - n_known
        scratch.draws[np.uint64(n_stored)].offset = offset
        n_stored += offset >= 0
        n_drawn += 1
    return DrawCounts(n_known, n_drawn, n_stored, n_recorded, n_constant)


@jit_inline
def get_pending_feature(counts: DrawCounts, scratch: ScratchBuffers) -> Any:
    offset = scratch.draws[np.uint64(counts.n_recorded)].offset
    return scratch.features[np.uint64(counts.n_constant + offset)]


@jit_inline
def _swap_elements(array: np.ndarray, i: int, j: int) -> None:
    array[np.uint64(i)], array[np.uint64(j)] = array[np.uint64(j)], array[np.uint64(i)]


@jit_inline
def record_feature(counts: DrawCounts, scratch: ScratchBuffers, is_varying: bool) -> DrawCounts:
    """Move the pending feature to the varying or the constant ones."""
    n_known, n_drawn, n_stored, n_recorded, n_constant = counts
    draw, n_varying = scratch.draws[np.uint64(n_recorded)], n_recorded - (n_constant - n_known)
    source = n_constant + draw.offset
    target = select_branchless(is_varying, len(scratch.features) - n_varying - 1, n_constant)
    feature = scratch.features[np.uint64(source)]
    _swap_elements(scratch.features, source, target)
    draw.feature, draw.source, draw.target = feature, source, target
    return DrawCounts(n_known, n_drawn, n_stored, n_recorded + 1, n_constant + (not is_varying))


@jit_inline
def finish_draws(
    counts: DrawCounts, node: Record, scratch: ScratchBuffers, settings: Record
) -> None:
    node.n_constant = counts.n_constant
    if settings.growth_mode == TEST_PATHS:  # Undo the swaps, so that other nodes are independent.
        for i in range(counts.n_recorded - 1, -1, -1):
            draw = scratch.draws[np.uint64(i)]
            _swap_elements(scratch.features, to_int64(draw.source), to_int64(draw.target))


@jit_inline
def is_cached_constant(feature: Any, node: Record, scratch: ScratchBuffers) -> bool:
    return bool(node.start < scratch.constant_until[feature])


@jit_inline
def cache_constant(feature: Any, node: Record, scratch: ScratchBuffers, settings: Record) -> None:
    """Record that `feature` is constant below `node`, if nodes do not inherit known constants."""
    if settings.growth_mode == TEST_PATHS:
        until = scratch.constant_until[feature]
        scratch.constant_until[feature] = max(to_int64(until), node.end)
