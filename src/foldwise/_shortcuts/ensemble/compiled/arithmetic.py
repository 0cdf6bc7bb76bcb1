"""Checks that the installed scikit-learn rounds as the compiled tree builder does.

A build with fused multiply-add differs in the last bit. That changes a split only where two
candidates tie, so the predictions of a small tree do not show it, but the impurities do.
"""

import numpy as np
from scipy import sparse
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from foldwise._engine.fold import Fold
from foldwise._shortcuts.ensemble.compiled.common import (
    check_dense_input,
    get_ranked_table,
    make_check_fold,
)
from foldwise._shortcuts.equivalence import require_equivalence
from foldwise._tree import state
from foldwise._tree.bootstrap import draw_first_seeds
from foldwise._tree.criteria import compute_impurity
from foldwise._tree.factory import make_tree_builder
from foldwise._tree.forest import add_trees


def require_equal_impurities() -> None:
    """Decline unless the impurities are bitwise equal to scikit-learn's."""
    require_equivalence("tree impurities", _compare_impurities)


def _compare_impurities() -> bool:
    # Integer targets make every sum exact, so only the impurity formula rounds.
    fold = make_check_fold(n_classes=5, integer_target=True, missing=False)
    for criterion, tree in (
        (state.ENTROPY, DecisionTreeClassifier(criterion="entropy", random_state=0)),
        (state.SQUARED, DecisionTreeRegressor(random_state=0)),
    ):
        nodes = tree.fit(fold.X, fold.y).decision_path(fold.X).toarray().T
        for is_in_node, expected in zip(nodes, tree.tree_.impurity, strict=True):
            y = fold.y[is_in_node == 1]
            sums = y.sum(keepdims=True) if criterion == state.SQUARED else np.bincount(y)
            if (
                compute_impurity(criterion, sums.astype(float), float(len(y)), float(y @ y))
                != expected
            ):
                return False
    return True


def require_reproducible_order(fold: Fold) -> None:
    """Decline a sparse `fold.X` unless the best splitter can sum its rows as scikit-learn does."""
    if not (sparse.issparse(fold.X) and fold.X.format == "csr"):  # CSC indices may be unsorted.
        check_dense_input(fold)
        return
    table = get_ranked_table(fold)
    if len(table.values) < len(table.columns):
        check_dense_input(fold)
    require_equivalence("sparse row order", _compare_sparse_order)


def _compare_sparse_order() -> bool:
    # The rounding of a leaf's mean depends on every earlier swap of its rows.
    dense_fold = make_check_fold(n_classes=0, integer_target=False, missing=False)
    X = sparse.csr_matrix(np.column_stack([dense_fold.X[:, :3], dense_fold.X[:, 3] > 1]))
    y, (n_rows, n_columns), max_depth = dense_fold.y, X.shape, 4
    config = state.TreeConfig(n_columns, n_columns, 1, 0.0, state.FULL_TREE, sklearn_order=True)
    builder = make_tree_builder(get_ranked_table(Fold(X, y, (X,))), y, config)
    columns, seeds = np.arange(n_columns, dtype=np.uint32), draw_first_seeds(np.zeros(1, np.int64))
    limits, votes = state.make_limits([(max_depth, 2, 0.0)]), np.zeros((1, n_rows, 1))
    limits["n_trees"] = 1
    add_trees(builder, state.TreeBatch(np.ones((1, n_rows)), columns[None], seeds), limits, votes)
    tree = DecisionTreeRegressor(max_depth=max_depth, random_state=0).fit(X, y)
    return np.array_equal(votes.ravel(), tree.predict(X))
