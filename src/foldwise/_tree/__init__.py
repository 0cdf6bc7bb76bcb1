"""A compiled tree builder that predicts the test samples during construction and stores no tree.

`ranked_table` ranks the features of a fold once. `builder` builds one tree with a splitter from
`splitters` and a criterion from `criteria`. The entry points are `forest` and `boosting`.
"""
