"""Faster solvers that reproduce the iterations of scikit-learn's, and operate on plain arrays."""
