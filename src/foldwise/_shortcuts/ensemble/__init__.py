"""Shortcuts for ensembles, which share fitted members between candidates."""
