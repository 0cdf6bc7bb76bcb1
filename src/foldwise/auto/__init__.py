"""AutoML: joint selection of preprocessing, model and hyperparameters within a budget."""
