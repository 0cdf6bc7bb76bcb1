"""Plans candidates x folds as tasks, runs them and scores them, for any model family."""
