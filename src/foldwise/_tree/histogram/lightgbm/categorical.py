"""The best split of a categorical feature. Bin 0 holds the rare categories, and goes right."""

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._tree.histogram.leafwise.state import LIGHTGBM_EPSILON
from foldwise._tree.histogram.lightgbm.bins import Sums, add_bin
from foldwise._tree.histogram.lightgbm.scores import (
    Search,
    draw_below,
    is_large_enough,
    score_split,
)
from foldwise._tree.histogram.lightgbm.state import FIRST_CATEGORY_CODE, LightGBMVariant
from foldwise._tree.histogram.state import BinnedTreeBuilder, Record

#: The score, the range of `sorted_slots` that goes left, and its sums.
type _Candidate = tuple[float, int, int, Sums]


@jit_inline
def get_categorical_l2(settings: Record, feature: Record) -> float:
    is_one_hot = feature.bin_count <= settings.max_cat_to_onehot
    return float(settings.l2 if is_one_hot else settings.l2 + settings.cat_l2)


@jit_inline
def _search_single_categories(search: Search, variant: LightGBMVariant, index: int) -> _Candidate:
    settings, feature = search.settings, variant.slots.features[index]
    best, start, end = (search.min_score, 0, 0, (0.0, 0.0, 0)), 1, feature.bin_count
    if settings.extra_trees:
        start += draw_below(variant.threshold_rngs, index, end - 1)
        end = start + 1
    for position in range(start, end):
        slot = variant.sorted_slots[position] = feature.end_slot - 1 - position
        sums = add_bin((0.0, 0.0, 0), search.histogram, slot, search.rows_per_hessian)
        other_hessian = search.hessian - sums[1] - LIGHTGBM_EPSILON
        if is_large_enough(settings, sums[1], sums[2]) and is_large_enough(
            settings, other_hessian, search.row_count - sums[2]
        ):
            sums = sums[0], sums[1] + LIGHTGBM_EPSILON, sums[2]
            score = score_split(search, sums, other_hessian, settings.l2)
            if score > best[0]:
                best = score, position, position + 1, sums
    return best


@jit_inline
def _sort_categories(search: Search, variant: LightGBMVariant, feature: Record) -> int:
    """Stably sort the frequent categories by their smoothed mean gradient, and count them."""
    slots, keys, count = variant.sorted_slots, variant.bin_scores, 0
    for slot in range(feature.end_slot - 2, feature.end_slot - 1 - feature.bin_count, -1):
        sums = add_bin((0.0, 0.0, 0), search.histogram, slot, search.rows_per_hessian)
        if sums[2] >= search.settings.cat_smooth:
            key, position = sums[0] / (sums[1] + search.settings.cat_smooth), count
            while position and key < keys[position - 1]:
                keys[position], slots[position] = keys[position - 1], slots[position - 1]
                position -= 1
            keys[position], slots[position] = key, slot
            count += 1
    return count


@jit_inline
def _search_sorted_categories(search: Search, variant: LightGBMVariant, index: int) -> _Candidate:
    """Move categories to the left child from either end of their order."""
    settings, feature = search.settings, variant.slots.features[index]
    count, l2 = _sort_categories(search, variant, feature), get_categorical_l2(settings, feature)
    max_size = min(settings.max_cat_threshold, (count + 1) // 2)
    best, drawn_size = (search.min_score, 0, 0, (0.0, 0.0, 0)), 0
    if settings.extra_trees:
        drawn_size = 1 + draw_below(variant.threshold_rngs, index, max_size - 1)
    for is_descending in range(2):
        sums, group_end = (0.0, LIGHTGBM_EPSILON, 0), settings.min_data_per_group
        for size in range(1, max_size + 1):
            slot = variant.sorted_slots[count - size if is_descending else size - 1]
            sums = add_bin(sums, search.histogram, slot, search.rows_per_hessian)
            if not is_large_enough(settings, sums[1], sums[2]):
                continue
            other_hessian, other_count = search.hessian - sums[1], search.row_count - sums[2]
            is_valid = is_large_enough(settings, other_hessian, other_count)
            if not is_valid or other_count < settings.min_data_per_group:
                break
            if sums[2] < group_end:
                continue
            group_end = sums[2] + settings.min_data_per_group
            score = score_split(search, sums, other_hessian, l2)
            if score > best[0] and (size == drawn_size or not drawn_size):
                start = count - size if is_descending else 0
                best = score, start, start + size, sums
    return best


@jit_inline
def search_categorical(search: Search, variant: LightGBMVariant, index: int, node: Record) -> bool:
    """Update `node` if feature `index` has a better split, and return whether it has any."""
    if variant.slots.features[index].bin_count <= search.settings.max_cat_to_onehot:
        score, start, end, sums = _search_single_categories(search, variant, index)
    else:
        score, start, end, sums = _search_sorted_categories(search, variant, index)
    gain = score - search.min_score
    if gain > node.gain:
        node.gain, node.feature, node.threshold, node.missing_left = gain, index, 1, False
        node.left_grad, node.left_hess = sums[0], sums[1]
        categories = variant.left_categories[node.index]
        categories[0] = end - start
        for position in range(end - start):
            slot = variant.sorted_slots[start + position]
            categories[1 + position] = variant.slots.categories[slot]
    return bool(gain > 0)


@jit_function
def _map_codes(rows: np.ndarray, codes: np.ndarray, sides: np.ndarray, output: np.ndarray) -> None:
    for row in rows:
        output[row] = sides[codes[row]]


@jit_inline
def load_category_sides(
    variant: LightGBMVariant, builder: BinnedTreeBuilder, codes: np.ndarray, node: Record
) -> None:
    """Write 1 to `column_buffer` for the rows of `node` that go left, and 2 for the others."""
    categories, sides = variant.left_categories[node.index], variant.category_sides
    for category in categories[1 : 1 + categories[0]]:
        sides[FIRST_CATEGORY_CODE + category] = 1
    passive_rows = builder.rows[node.passive_start : node.passive_end]
    _map_codes(builder.rows[node.start : node.end], codes, sides, builder.column_buffer)
    _map_codes(passive_rows, codes, sides, builder.column_buffer)
    for category in categories[1 : 1 + categories[0]]:
        sides[FIRST_CATEGORY_CODE + category] = 2
