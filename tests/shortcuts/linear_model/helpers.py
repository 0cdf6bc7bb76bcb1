"""Data for the tests of iterative solvers."""

import numpy as np
from hypothesis import strategies as st
from scipy import sparse


def make_sparse_dataset(seed, class_count, row_count, feature_count):
    """Return CSR data with unsorted rows and with rare, empty and duplicate columns."""
    rng = np.random.default_rng(seed)
    frequencies = np.geomspace(0.6, 0.01, feature_count)
    X = (rng.random((row_count, feature_count)) < frequencies) * rng.random((row_count, 1))
    signal = X @ rng.normal(size=feature_count) + rng.normal(size=row_count)
    X = sparse.csr_matrix(X)[:, rng.permutation(feature_count)]
    return X, signal.argsort().argsort() * class_count // row_count


@st.composite
def draw_problem(draw, class_counts=(2, 3, 9)):
    """Draw (X, y, sample_weight). X is wide and sparse, or dense and badly scaled."""
    seed, class_count = draw(st.integers(0, 2**16)), draw(st.sampled_from(class_counts))
    rng, row_count = np.random.default_rng(seed), draw(st.integers(60, 90))
    if draw(st.booleans()):
        X, y = make_sparse_dataset(seed, class_count, row_count, draw(st.sampled_from([11, 150])))
    else:
        X, y = make_sparse_dataset(seed, class_count, row_count, draw(st.integers(2, 13)))
        noise = rng.normal(size=X.shape) * draw(st.sampled_from([0, 0.3]))
        X = (X.toarray() + noise) * np.geomspace(1, draw(st.sampled_from([1, 300])), X.shape[1])
    weight = rng.choice([0, 0.3, 1, 2.5], row_count) if draw(st.booleans()) else None
    return X, y, weight
