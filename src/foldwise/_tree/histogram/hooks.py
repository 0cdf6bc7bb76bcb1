"""The steps of tree growth that differ between libraries.

A variant is a named tuple. It registers its functions in its own module, and they are selected at
compile time by the type of their first argument.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from foldwise._jit.decorators import dispatch_by_type

_implementations: dict[str, dict[type, Callable[..., Any]]] = defaultdict(dict)

#: `(variant, builder, gradients, node)`: fill the zero histogram of `node`, usually by
#: `builder.sum_node_rows`.
fill_histogram = dispatch_by_type(_implementations["fill_histogram"])
#: `(variant, builder, gradients, root)`: set the sums of the root, whose histogram is built.
sum_root = dispatch_by_type(_implementations["sum_root"])
#: `(variant, builder, node)`: set the split and the queue order of `node`, and return whether it
#: has a valid split. It is called for a left child before its sibling.
find_split = dispatch_by_type(_implementations["find_split"])
#: `(variant, builder, parent, left, right)`: return `LEFT` or `RIGHT` for the child whose histogram
#: is built, not subtracted, or `NEITHER` to make both children leaves.
select_built_child = dispatch_by_type(_implementations["select_built_child"])
#: `(variant, node)`: return the value to add to the scores of the rows of a leaf.
compute_leaf_value = dispatch_by_type(_implementations["compute_leaf_value"])
#: `(variant, builder, built, sibling)`: subtract the histogram of `built` from that of `sibling`,
#: which was their parent's. It has a default.
derive_sibling = dispatch_by_type(_implementations["derive_sibling"])
#: `(variant, builder, node)`: return the index in `table.columns` of the codes that the split of
#: `node` compares with its threshold, or write them to `column_buffer` and return -1. It has a
#: default.
load_split_column = dispatch_by_type(_implementations["load_split_column"])
_defaults: dict[str, Callable[..., Any]] = {}


def register_defaults(**functions: Callable[..., Any]) -> None:
    """Register the `functions` that a variant may omit."""
    _defaults.update(functions)


def register_variant(variant_class: type, **functions: Callable[..., Any]) -> None:
    """Register the `functions` of `variant_class`, by the names above."""
    for name, function in (_defaults | functions).items():
        _implementations[name][variant_class] = function
