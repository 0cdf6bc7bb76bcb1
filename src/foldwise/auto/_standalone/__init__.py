"""Estimators and functions of a fitted model that no library provides.

Exported scripts embed their source, so they import nothing from the rest of foldwise. Saved
models store their parameters and fitted attributes, so those names are part of the file format.
"""
