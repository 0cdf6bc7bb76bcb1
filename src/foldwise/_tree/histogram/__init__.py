"""Gradient boosting on binned features. Each library is a variant of `builder.build_tree`."""
