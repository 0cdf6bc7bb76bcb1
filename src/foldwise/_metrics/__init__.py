"""Scorer descriptions and vectorized metrics."""
