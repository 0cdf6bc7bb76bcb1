"""The variant that reproduces XGBoost's `hist` tree method."""
