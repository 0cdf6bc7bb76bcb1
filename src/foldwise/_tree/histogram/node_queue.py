"""The priority queue of nodes that have a valid split.

It moves items as Python's `heapq` does, which determines the order of nodes that compare equal.
"""

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._tree.histogram.state import Record


@jit_inline
def _has_precedence(node: Record, other: Record) -> bool:
    if node.priority == other.priority:
        return bool(node.tiebreak < other.tiebreak)
    return bool(node.priority > other.priority)


@jit_function
def _sift_up(queue: np.ndarray, nodes: np.ndarray, position: int, index: int) -> None:
    while position and _has_precedence(nodes[index], nodes[queue[(position - 1) >> 1]]):
        queue[position] = queue[(position - 1) >> 1]
        position = (position - 1) >> 1
    queue[position] = index


@jit_inline
def push_node(queue: np.ndarray, nodes: np.ndarray, progress: Record, index: int) -> None:
    _sift_up(queue, nodes, progress.n_queued, index)
    progress.n_queued += 1


@jit_inline
def pop_node(queue: np.ndarray, nodes: np.ndarray, progress: Record) -> Record:
    """Remove and return the node with the highest `priority`, then the lowest `tiebreak`."""
    progress.n_queued -= 1
    first, size, position = queue[0], progress.n_queued, 0
    while 2 * position + 1 < size:
        child = 2 * position + 1
        if child + 1 < size and not _has_precedence(nodes[queue[child]], nodes[queue[child + 1]]):
            child += 1
        queue[position], position = queue[child], child
    _sift_up(queue, nodes, position, queue[size])
    return nodes[first]
