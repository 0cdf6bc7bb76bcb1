"""Find rows whose features are copies, or nearly copies, of another row's."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from foldwise.tables._checks import find_duplicate_rows
from foldwise.tables._entities import Grouping, encode_columns, has_constant_target

_MIN_DUPLICATE_FRACTION = 0.02
_MIN_GROUPS = 20
_MAX_EXPECTED_COPIES = 0.05
_MAX_NOISY_GROUP_SIZE = 10
_MAX_SEARCH_ROWS, _MAX_SEARCH_COLUMNS = 50_000, 64
_MIN_CONTINUOUS_COLUMNS, _MIN_CONTINUOUS_VALUES = 3, 20
_QUERY_COUNT, _NEIGHBOR_COUNT = 200, 32
_MAX_TREE_COLUMNS = 15  # With more, brute force is faster than a k-d tree.
_MIN_DISTANCE_RATIO = 2.0
_MIN_CLUSTERED_FRACTION = 0.5


def find_duplicates(features: pd.DataFrame, y: np.ndarray) -> Grouping | None:
    """Group equal and nearly equal rows. Return None if they are few, or equal by chance."""
    groups = _group_equal_rows(features)
    kind = "duplicates"
    first_rows = np.unique(groups, return_index=True)[1]
    if len(first_rows) <= _MAX_SEARCH_ROWS:
        column_step = -(-features.shape[1] // _MAX_SEARCH_COLUMNS)
        clusters = _cluster_similar_rows(features.iloc[first_rows, ::column_step])
        if clusters is not None:
            groups, kind = clusters[groups], "near-duplicates"
    sizes = np.bincount(groups)
    copy_count = len(groups) - len(sizes)
    if copy_count < _MIN_DUPLICATE_FRACTION * len(groups) or len(sizes) < _MIN_GROUPS:
        return None
    is_constant = has_constant_target(groups, y)
    # Many observations of the same features with different targets are a category's rows.
    if not is_constant and sizes[sizes > 1].mean() > _MAX_NOISY_GROUP_SIZE:
        return None
    evidence = f"{copy_count:,} of {len(groups):,} rows are {kind} of another row"
    return Grouping(groups, evidence, is_constant)


def _group_equal_rows(features: pd.DataFrame) -> np.ndarray:
    """Number the distinct rows. Equal rows that chance explains get separate numbers."""
    groups = np.arange(len(features))
    rows, hashes = find_duplicate_rows(features)
    if len(rows) < _MIN_DUPLICATE_FRACTION * len(features):
        return groups
    # The expected number of copies of each row, if the columns were independent.
    expected_copies = np.full(len(rows), float(len(features)))
    for _, values in features.items():
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        expected_copies *= np.bincount(codes)[codes[rows]] / len(features)
        if expected_copies.max() < _MAX_EXPECTED_COPIES:
            break
    is_copy = expected_copies < _MAX_EXPECTED_COPIES
    groups[rows[is_copy]] = len(features) + pd.factorize(hashes[is_copy])[0]
    return np.asarray(pd.factorize(groups)[0])


def _cluster_similar_rows(features: pd.DataFrame) -> np.ndarray | None:
    """Number the clusters, if most rows have a few neighbors that are far closer than the rest."""
    numbers = features.iloc[:2000].select_dtypes("number")
    if (numbers.nunique() >= _MIN_CONTINUOUS_VALUES).sum() < _MIN_CONTINUOUS_COLUMNS:
        return None
    from scipy.spatial import KDTree
    from sklearn.neighbors import NearestNeighbors

    matrix = encode_columns(features)
    neighbor_count = min(_NEIGHBOR_COUNT, len(matrix) // 8) + 1
    queries = np.random.default_rng(0).permutation(len(matrix))[:_QUERY_COUNT]
    index = NearestNeighbors(n_neighbors=neighbor_count, algorithm="brute").fit(matrix)
    distances = np.maximum(index.kneighbors(matrix[queries])[0][:, 1:], 1e-9)
    if distances.shape[1] < 2:
        return None
    # A row's cluster ends at the largest ratio between successive neighbor distances.
    ratios = distances[:, 1:] / distances[:, :-1]
    is_clustered = ratios.max(axis=1) >= _MIN_DISTANCE_RATIO
    if is_clustered.mean() < _MIN_CLUSTERED_FRACTION:
        return None
    midpoints = np.sqrt(distances[:, 1:] * distances[:, :-1])
    radius = np.median(midpoints[np.arange(len(queries)), ratios.argmax(axis=1)][is_clustered])
    if matrix.shape[1] <= _MAX_TREE_COLUMNS:
        tree = KDTree(matrix, balanced_tree=False)
        distances, neighbors = tree.query(matrix, neighbor_count, distance_upper_bound=radius)
    else:
        distances, neighbors = index.kneighbors(matrix)
    rows, ranks = np.nonzero(distances <= radius)
    edges = (np.ones(len(rows)), (rows, neighbors[rows, ranks]))
    clusters = connected_components(sparse.coo_array(edges, (len(matrix),) * 2), directed=False)[1]
    return np.asarray(clusters) if np.bincount(clusters).max() <= 0.1 * len(matrix) else None
