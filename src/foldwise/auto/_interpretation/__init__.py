"""Permutation importance, row explanations and feature names of a fitted AutoML model."""
