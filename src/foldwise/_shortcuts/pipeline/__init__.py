"""Decomposes pipelines into steps that candidates share."""
