"""The *SearchCV classes, search spaces, samplers and racing."""
