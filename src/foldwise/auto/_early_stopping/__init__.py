"""`EarlyStopping`, for boosting estimators that users bring."""
