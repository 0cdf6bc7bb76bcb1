"""Formatting, files, URLs and access to the private names of scikit-learn."""
