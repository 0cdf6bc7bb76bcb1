"""Shortcuts that run the compiled histogram booster in place of a boosting library."""
