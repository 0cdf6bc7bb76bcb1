"""Compiled training loops that give the same models as those of `_standalone`."""
