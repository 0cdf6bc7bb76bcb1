"""Limits on tree size: stopping rules, best-first growth and minimal cost-complexity pruning."""

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._tree.state import EPSILON, TEST_PATHS, UNTIL_PREDICTED, PruningBuffers, Record

_COST_RTOL = 1e-11  # far above the rounding error of scikit-learn's cost sums
_SPLIT, _PRUNED, _REACHED = 0, 1, 2


@jit_inline
def should_search(node: Record, settings: Record, n_test_samples: int) -> bool:
    if settings.growth_mode == TEST_PATHS and node.test_start == node.test_end:
        return False
    # With a shared random stream, a node affects the draws of all later nodes.
    if settings.growth_mode == UNTIL_PREDICTED and node.test_start == n_test_samples:
        return False
    allowed = (
        node.depth < settings.max_depth and node.end - node.start >= settings.min_samples_split
    )
    return allowed and node.impurity > EPSILON


@jit_inline
def _sift_up(buffers: PruningBuffers, hole: int, index: int) -> None:
    heap, gains = buffers.heap, buffers.gains
    while hole and gains[heap[(hole - 1) // 2]] < gains[index]:
        heap[hole] = heap[(hole - 1) // 2]
        hole = (hole - 1) // 2
    heap[hole] = index


@jit_inline
def push_node(buffers: PruningBuffers, progress: Record, index: int, gain: float) -> None:
    buffers.gains[index] = gain
    _sift_up(buffers, progress.n_queued, index)
    progress.n_queued += 1


@jit_inline
def _pop_node(buffers: PruningBuffers, progress: Record) -> int:
    """Pop the node with the largest gain. Ties are common, and are broken as in libstdc++."""
    heap, gains = buffers.heap, buffers.gains
    progress.n_queued -= 1
    top, size, hole = heap[0], progress.n_queued, 0
    while 2 * hole + 1 < size:
        child = min(2 * hole + 2, size - 1)
        if gains[heap[child]] < gains[heap[2 * hole + 1]]:
            child = 2 * hole + 1
        heap[hole] = heap[child]
        hole = child
    _sift_up(buffers, hole, heap[size])
    return top


@jit_inline
def accept_best_split(
    buffers: PruningBuffers, nodes: np.ndarray, progress: Record, max_leaf_nodes: int
) -> int:
    """Accept the best queued split. Return its left child, or 0 if the tree is complete."""
    left = 0
    while progress.n_queued and not left and progress.n_leaves < max_leaf_nodes:
        node = nodes[_pop_node(buffers, progress)]
        left = node.left
        if left:
            node.is_leaf, nodes[left].is_leaf, nodes[left + 1].is_leaf = False, True, True
            nodes[left].output_index = 2 * progress.n_leaves - 1
            nodes[left + 1].output_index = 2 * progress.n_leaves
            progress.n_leaves += 1
    if left and (progress.n_leaves < max_leaf_nodes or progress.searches_last_leaves):
        return left
    for i in range(progress.n_queued):
        nodes[buffers.heap[i]].left *= -1
    return 0


@jit_inline
def prune_tree(buffers: PruningBuffers, nodes: np.ndarray, alpha: float) -> bool:
    """Mark the leaves of the subtree with minimal cost-complexity for `ccp_alpha=alpha`.

    Weakest-link pruning gives the same subtree. Return whether a decision depended on rounding.
    """
    costs, flags, is_close = buffers.costs, buffers.flags, False
    for index in range(len(nodes) - 1, -1, -1):  # Children come after their parent.
        node = nodes[index]
        cost, flag = node.weight * node.impurity / nodes[0].weight + alpha, _PRUNED
        if node.left > 0:
            subtree_cost = costs[node.left] + costs[node.left + 1]
            is_close |= abs(cost - subtree_cost) <= _COST_RTOL * (abs(cost) + alpha)
            if subtree_cost < cost:
                cost, flag = subtree_cost, _SPLIT
        costs[index], flags[index] = cost, flag
    flags[0] |= _REACHED
    for index in range(len(nodes)):
        node = nodes[index]
        node.is_leaf = flags[index] == _PRUNED | _REACHED
        if flags[index] == _SPLIT | _REACHED:
            flags[node.left] |= _REACHED
            flags[node.left + 1] |= _REACHED
    return is_close
