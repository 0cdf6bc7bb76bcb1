"""A benchmark per public function. Each takes a `SyntheticDataset` and imports lazily."""

from collections.abc import Callable
from functools import partial
from io import BytesIO
from typing import NamedTuple

import numpy as np
import pandas as pd
import sklearn as sk

import foldwise as fw


class FunctionCase(NamedTuple):
    function: Callable
    baseline: Callable | None = None
    baseline_name: str = "scikit-learn"
    setup: Callable | None = None  # run untimed in another process, to create input files


def add_scaler(model):
    return sk.pipeline.make_pipeline(sk.preprocessing.StandardScaler(), model)


def make_tree():
    return sk.tree.DecisionTreeClassifier(random_state=0)


def make_logistic():
    return add_scaler(sk.linear_model.LogisticRegression())


def make_models():
    lda = sk.discriminant_analysis.LinearDiscriminantAnalysis()
    return {
        "tree": make_tree(),
        "logistic": make_logistic(),
        "bayes": sk.naive_bayes.GaussianNB(),
        "lda": lda,
    }


def make_tree_search(library, **options):
    grid = {"max_depth": [2, 4, 8, None], "min_samples_leaf": [1, 10]}
    return library.GridSearchCV(make_tree(), grid, cv=3, **options)


def run_grid_search(library, dataset):
    model = sk.ensemble.ExtraTreesClassifier(random_state=0)
    grid = {"n_estimators": [20, 50], "min_samples_leaf": [1, 5]}
    library.GridSearchCV(model, grid, n_jobs=-1).fit(dataset.X, dataset.y)


def run_random_search(library, dataset):
    model = sk.ensemble.HistGradientBoostingRegressor(random_state=0, early_stopping=False)
    space = {"max_iter": [20, 40, 80], "learning_rate": [0.05, 0.2], "max_leaf_nodes": [7, 15]}
    search = library.RandomizedSearchCV(model, space, n_iter=8, random_state=0, n_jobs=-1)
    search.fit(dataset.X, dataset.y_regression)


def run_without_shortcut(library, dataset):
    grid = {"penalty": ["l1", "l2"], "alpha": [1e-5, 1e-3]}
    library.GridSearchCV(sk.linear_model.Perceptron(), grid).fit(dataset.X, dataset.y)


def run_cross_val_score(library, dataset):
    library.cross_val_score(make_logistic(), dataset.X, dataset.y)


def run_cross_validate(library, dataset):
    model = sk.ensemble.RandomForestClassifier(50, random_state=0)
    library.cross_validate(model, dataset.X, dataset.y, scoring=["f1", "roc_auc"], n_jobs=-1)


def run_cross_val_predict(library, dataset):
    library.cross_val_predict(
        add_scaler(sk.linear_model.Ridge()), dataset.X, dataset.y_regression, cv=10
    )


def run_validation_curve(library, dataset):
    library.validation_curve(
        make_tree(), dataset.X, dataset.y, param_name="max_depth", param_range=range(1, 11)
    )


def run_learning_curve(library, dataset):
    library.learning_curve(sk.naive_bayes.GaussianNB(), dataset.X, dataset.y)


def make_drop_in_case(job):
    return FunctionCase(partial(job, fw), lambda dataset: job(sk.model_selection, dataset))


def run_bayes_search(dataset):
    space = {"max_depth": (1, 12), "min_samples_leaf": (1, 50)}
    fw.BayesSearchCV(make_tree(), space, n_iter=20, random_state=0).fit(dataset.X, dataset.y)


def run_optuna_study(objective, n_trials):
    import optuna

    optuna.logging.disable_default_handler()
    optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0)).optimize(objective, n_trials)


def run_optuna_search(dataset):
    def compute_loss(trial):
        depth, leaf = trial.suggest_int("depth", 1, 12), trial.suggest_int("leaf", 1, 50)
        model = make_tree().set_params(max_depth=depth, min_samples_leaf=leaf)
        return -sk.model_selection.cross_val_score(model, dataset.X, dataset.y).mean()

    run_optuna_study(compute_loss, 20)


def compute_mae(dataset, point):
    return float(np.abs(dataset.X[:, 2:4] @ point - dataset.y_regression).mean())


def run_minimize(dataset):
    fw.minimize(
        partial(compute_mae, dataset), [(-2.0, 2.0)] * 2, 50, strategy="tpe", random_state=0
    )


def run_optuna_minimize(dataset):
    run_optuna_study(
        lambda trial: compute_mae(dataset, [trial.suggest_float(name, -2, 2) for name in "ab"]), 50
    )


def run_sklearn_nested(dataset):
    sk.model_selection.cross_val_score(
        make_tree_search(sk.model_selection), dataset.X, dataset.y, cv=5
    )
    make_tree_search(sk.model_selection).fit(dataset.X, dataset.y)


def run_sklearn_cv(dataset, estimators, splitters):
    for model in estimators:
        for cv in splitters:
            sk.model_selection.cross_val_score(model, dataset.X, dataset.y, cv=cv)


def make_cv(k, repeats=1):
    return sk.model_selection.RepeatedKFold(n_splits=k, n_repeats=repeats, random_state=1)


def split_in_half(dataset):
    return dataset.X[::2], dataset.y[::2], dataset.X[1::2], dataset.y[1::2]


def run_mlxtend_bias_variance(dataset):
    from mlxtend.evaluate import bias_variance_decomp

    bias_variance_decomp(make_tree(), *split_in_half(dataset), num_rounds=100, random_seed=1)


def run_with_checkpoint(dataset):
    return (
        make_tree_search(fw, checkpoint=dataset.directory / f"{dataset.X[0, 0]}.sqlite")
        .start(dataset.X, dataset.y)
        .wait()
    )


def write_checkpoint(dataset):
    make_tree_search(fw, checkpoint=dataset.directory / "done.sqlite").fit(dataset.X, dataset.y)


def fit_automl(dataset):
    return fw.AutoClassifier(None, max_evals=3, cv=3).fit(
        dataset.frame.drop(columns="left"), dataset.y
    )


def save_model(dataset):
    fit_automl(dataset).save(dataset.directory / "model.foldwise")


def render_plots(*plots):
    from matplotlib.figure import Figure

    for plot in plots:
        figure = Figure()
        plot(ax=figure.subplots())
        figure.savefig(BytesIO(), format="png")


def draw_data_plots(dataset):
    p, data = fw.plot, dataset.frame
    render_plots(
        partial(p.histogram, data, "x0"),
        partial(p.counts, data, "region"),
        partial(p.box, data, "x0", by="region"),
        partial(p.scatter, data, "x0", "x1", color="left"),
        partial(p.line, data, "region", "x0"),
    )


def draw_seaborn_plots(dataset):
    import seaborn as sns

    render_plots(
        partial(sns.histplot, dataset.frame, x="x0"),
        partial(sns.countplot, dataset.frame, y="region"),
        partial(sns.boxplot, dataset.frame, x="x0", y="region"),
        partial(sns.scatterplot, dataset.frame, x="x0", y="x1", hue="left"),
        partial(sns.lineplot, dataset.frame, x="region", y="x0", errorbar="pi"),
    )


def draw_model_plots(dataset):
    p = fw.plot
    plots = p.roc, p.precision_recall, p.calibration, p.confusion_matrix
    render_plots(
        *(partial(plot, make_logistic(), dataset.X, dataset.y) for plot in plots),
        partial(p.predicted_vs_actual, sk.linear_model.Ridge(), dataset.X, dataset.y_regression),
        partial(p.decision_surface, make_logistic(), dataset.X[:, 2:4], dataset.y),
        partial(p.learning_curve, make_logistic(), dataset.X, dataset.y),
    )


def draw_sklearn_displays(dataset):
    metrics, predict_oof = sk.metrics, sk.model_selection.cross_val_predict
    scores = partial(predict_oof, make_logistic(), dataset.X, dataset.y, method="predict_proba")
    curves = (
        metrics.RocCurveDisplay,
        metrics.PrecisionRecallDisplay,
        sk.calibration.CalibrationDisplay,
    )
    y_pred = predict_oof(sk.linear_model.Ridge(), dataset.X, dataset.y_regression)
    surface = sk.inspection.DecisionBoundaryDisplay.from_estimator
    render_plots(
        *(partial(curve.from_predictions, dataset.y, scores()[:, 1]) for curve in curves),
        partial(
            metrics.ConfusionMatrixDisplay.from_predictions,
            dataset.y,
            predict_oof(make_logistic(), dataset.X, dataset.y),
        ),
        partial(metrics.PredictionErrorDisplay.from_predictions, dataset.y_regression, y_pred),
        partial(
            surface,
            make_logistic().fit(dataset.X[:, 2:4], dataset.y),
            dataset.X[:, 2:4],
            grid_resolution=200,
        ),
        partial(
            sk.model_selection.LearningCurveDisplay.from_estimator,
            make_logistic(),
            dataset.X,
            dataset.y,
        ),
    )


def run_sklearn_importances(dataset):
    for train, test in make_cv(5).split(dataset.X):
        model = make_tree().fit(dataset.X[train], dataset.y[train])
        sk.inspection.permutation_importance(
            model, dataset.X[test], dataset.y[test], random_state=1
        )


def draw_search_plots(dataset):
    p, search = fw.plot, make_tree_search(fw).fit(dataset.X, dataset.y)
    render_plots(
        *(partial(plot, search) for plot in (p.best_so_far, p.fold_boxes, p.param_importance)),
        partial(p.heat_map, search, "max_depth", "min_samples_leaf"),
        partial(p.score_by_param, search, "max_depth"),
        fw.compare(make_models(), dataset.X, dataset.y, cv=3).plot,
    )


FUNCTIONS = {
    "GridSearchCV": make_drop_in_case(run_grid_search),
    "RandomizedSearchCV": make_drop_in_case(run_random_search),
    "no shortcut": make_drop_in_case(run_without_shortcut),
    "cross_val_score": make_drop_in_case(run_cross_val_score),
    "cross_validate": make_drop_in_case(run_cross_validate),
    "cross_val_predict": make_drop_in_case(run_cross_val_predict),
    "validation_curve": make_drop_in_case(run_validation_curve),
    "learning_curve": make_drop_in_case(run_learning_curve),
    "BayesSearchCV": FunctionCase(run_bayes_search, run_optuna_search, "Optuna"),
    "minimize": FunctionCase(run_minimize, run_optuna_minimize, "Optuna"),
    "nested_cross_validate": FunctionCase(
        lambda dataset: fw.nested_cross_validate(make_tree_search(fw), dataset.X, dataset.y, cv=5),
        run_sklearn_nested,
    ),
    "honest_search": FunctionCase(
        lambda dataset: fw.honest_search(make_tree_search(fw), dataset.X, dataset.y),
        run_sklearn_nested,
    ),
    "compare": FunctionCase(
        lambda dataset: fw.compare(make_models(), dataset.X, dataset.y, cv=make_cv(10, 3)),
        lambda dataset: run_sklearn_cv(dataset, make_models().values(), [make_cv(10, 3)]),
    ),
    "k_sensitivity": FunctionCase(
        lambda dataset: fw.k_sensitivity(
            make_logistic(), dataset.X, dataset.y, ks=range(2, 21), ideal=make_cv(100)
        ),
        lambda dataset: run_sklearn_cv(
            dataset, [make_logistic()], map(make_cv, [*range(2, 21), 100])
        ),
    ),
    "repeat_sensitivity": FunctionCase(
        lambda dataset: fw.repeat_sensitivity(make_logistic(), dataset.X, dataset.y),
        lambda dataset: run_sklearn_cv(dataset, [make_logistic()], [make_cv(10, 15)]),
    ),
    "harness_correlation": FunctionCase(
        lambda dataset: fw.harness_correlation(
            make_models(), dataset.X, dataset.y, cv=make_cv(5), ideal=make_cv(30)
        ),
        lambda dataset: run_sklearn_cv(dataset, make_models().values(), [make_cv(5), make_cv(30)]),
    ),
    "bias_variance": FunctionCase(
        lambda dataset: fw.bias_variance(
            make_tree(), *split_in_half(dataset), rounds=100, random_state=1
        ),
        run_mlxtend_bias_variance,
        "mlxtend",
    ),
    "core_scaling": FunctionCase(
        lambda dataset: fw.core_scaling(make_tree(), dataset.X, dataset.y, repeats=1)
    ),
    "plan": FunctionCase(lambda dataset: make_tree_search(fw).plan(dataset.X, dataset.y)),
    "start, with a checkpoint": FunctionCase(
        run_with_checkpoint,
        lambda dataset: make_tree_search(sk.model_selection).fit(dataset.X, dataset.y),
    ),
    "read_results": FunctionCase(
        lambda dataset: fw.read_results(dataset.directory / "done.sqlite"), setup=write_checkpoint
    ),
    "read_table": FunctionCase(
        lambda dataset: fw.read_table(dataset.csv),
        lambda dataset: pd.read_csv(dataset.csv),
        "pandas",
    ),
    "AutoClassifier": FunctionCase(fit_automl),
    "load and predict": FunctionCase(
        lambda dataset: fw.load(dataset.directory / "model.foldwise").predict(dataset.frame),
        setup=save_model,
    ),
    "data plots": FunctionCase(draw_data_plots, draw_seaborn_plots, "seaborn"),
    "model plots": FunctionCase(draw_model_plots, draw_sklearn_displays),
    "importance_table": FunctionCase(
        lambda dataset: fw.plot.importance_table(make_tree(), dataset.X, dataset.y, cv=make_cv(5)),
        run_sklearn_importances,
    ),
    "search and study plots": FunctionCase(draw_search_plots),
}
