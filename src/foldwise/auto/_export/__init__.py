"""Generates standalone Python scripts from fitted models."""
