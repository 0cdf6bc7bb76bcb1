"""Searches sampled from public code, the headline suite."""
