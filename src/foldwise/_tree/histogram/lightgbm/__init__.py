"""LightGBM's `gbdt` on one thread."""
