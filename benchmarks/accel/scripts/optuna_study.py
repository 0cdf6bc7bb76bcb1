import sys
from time import perf_counter

import optuna
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import cross_val_score

X, y = load_diabetes(return_X_y=True)


def score_trial(trial):
    forest = RandomForestRegressor(
        trial.suggest_int("n_estimators", 50, 150),
        max_depth=trial.suggest_int("max_depth", 2, 16),
        max_features=trial.suggest_float("max_features", 0.2, 1.0),
        random_state=0,
    )
    return cross_val_score(forest, X, y).mean()


optuna.logging.set_verbosity(optuna.logging.ERROR)
study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
start_time = perf_counter()
study.optimize(score_trial, n_trials=12)
print(perf_counter() - start_time, file=sys.stderr)
print(study.best_params, [f"{trial.value:.10f}" for trial in study.trials])
