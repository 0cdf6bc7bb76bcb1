"""Ridge, lasso and logistic regression."""
