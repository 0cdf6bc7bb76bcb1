"""Shortcuts for tree models that use the compiled tree builder."""
