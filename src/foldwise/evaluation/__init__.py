"""Cross-validation functions and studies."""
