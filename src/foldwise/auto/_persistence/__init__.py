"""The file format of saved models, which docs/limits.md describes.

Later releases must read the files that this one writes, so renaming a stored name needs
a new format version and an entry in `migration`.
"""
