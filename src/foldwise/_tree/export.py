"""Conversion of built trees to the node and value arrays of scikit-learn's `Tree`."""

from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._tree.state import BINARY_GINI, STORED_VALUES, Record, TreeBuffers

#: The fields of scikit-learn's node record that a numeric split uses. `split_kind` is 0 if a split
#: was found, even if best-first growth did not accept it, and otherwise -1.
EXPORTED_NODE = np.dtype(
    [(name, np.int64) for name in ("left_child", "right_child", "feature", "n_node_samples")]
    + [(name, np.float64) for name in ("threshold", "impurity", "weighted_n_node_samples")]
    + [("missing_go_to_left", np.uint8), ("split_kind", np.int8)],
    align=True,
)
#: The nodes of a tree are `nodes[start:end]`.
EXPORTED_TREE = np.dtype([(name, np.int64) for name in ("start", "end", "max_depth")])
_NO_CHILD, _UNDEFINED = -1, -2


class ExportBuffers(NamedTuple):
    """The nodes of consecutive trees. If `trees` is empty, nothing is exported."""

    trees: np.ndarray  # of EXPORTED_TREE
    nodes: np.ndarray  # of EXPORTED_NODE
    values: np.ndarray  # (n_nodes, n_values)
    stack: np.ndarray  # per entry: a node, and the output index of its parent


def make_export_buffers(n_trees: int, max_nodes: int, n_values: int) -> ExportBuffers:
    """Allocate buffers for `n_trees` trees of at most `max_nodes` nodes each."""
    return ExportBuffers(
        np.zeros(n_trees, EXPORTED_TREE),
        np.empty(n_trees * max_nodes, EXPORTED_NODE),
        np.empty((n_trees * max_nodes, n_values)),
        np.empty((max_nodes, 2), np.int64),
    )


NO_EXPORT = make_export_buffers(0, 0, 0)


@jit_inline
def _write_values(node: Record, sums: np.ndarray, criterion: int, values: np.ndarray) -> None:
    if criterion == BINARY_GINI:
        values[0], values[1] = (node.weight - sums[0]) / node.weight, sums[0] / node.weight
    else:
        for i in range(len(sums)):
            values[i] = sums[i] if criterion == STORED_VALUES else sums[i] / node.weight


@jit_inline
def _write_node(node: Record, has_split: bool, output: Record) -> None:
    output.impurity, output.weighted_n_node_samples = node.impurity, node.weight
    output.n_node_samples = node.end - node.start
    output.left_child = output.right_child = _NO_CHILD
    output.feature = _UNDEFINED if node.is_leaf else node.feature
    output.threshold = _UNDEFINED if node.is_leaf else node.threshold
    output.missing_go_to_left = node.missing_left if has_split else 0
    output.split_kind = 0 if has_split else -1


@jit_function
def export_tree(
    tree: TreeBuffers, criterion: int, in_preorder: bool, export: ExportBuffers, tree_index: int
) -> None:
    """Write `tree` after tree `tree_index - 1`, and set each node's `output_index`.

    Unless `in_preorder`, the nodes keep the `output_index` from best-first growth.
    """
    start = export.trees[tree_index - 1].end if tree_index else 0
    nodes, values, stack = export.nodes[start:], export.values[start:], export.stack
    stack[0, 0], stack[0, 1], stack_size, n_nodes, max_depth = 0, -1, 1, 0, 0
    while stack_size:
        stack_size -= 1
        index, parent = stack[stack_size, 0], stack[stack_size, 1]
        node = tree.nodes[index]
        if in_preorder or index == 0:
            node.output_index = n_nodes
        if parent >= 0 and nodes[parent].left_child == _NO_CHILD:
            nodes[parent].left_child = node.output_index
        elif parent >= 0:
            nodes[parent].right_child = node.output_index
        n_nodes, max_depth = n_nodes + 1, max(max_depth, node.depth)
        has_split = node.is_leaf == 0 or (node.left < 0 and not in_preorder)
        _write_node(node, has_split, nodes[node.output_index])
        _write_values(node, tree.sums[index], criterion, values[node.output_index])
        if not node.is_leaf:
            stack[stack_size, 0], stack[stack_size + 1, 0] = node.left + 1, node.left
            stack[stack_size, 1] = stack[stack_size + 1, 1] = node.output_index
            stack_size += 2
    record = export.trees[tree_index]
    record.start, record.end, record.max_depth = start, start + n_nodes, max_depth
