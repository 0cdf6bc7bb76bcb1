"""All uses of scikit-learn's private API. If a name is removed, callers use ordinary fits."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from foldwise._utils.keys import ATOMIC_TYPES, get_own_params, get_type_name, is_described_by_params


class ScorerParts(NamedTuple):
    """The arguments of `make_scorer`."""

    function: Callable[..., Any]
    sign: int
    options: Mapping[str, Any]
    methods: tuple[str, ...]


def get_scorer_parts(scorer: Any) -> ScorerParts | None:
    """Return the parts of a scorer from `make_scorer`, or None for any other callable."""
    if get_type_name(scorer) != "sklearn._Scorer":
        return None
    try:
        methods = scorer._response_method
        methods = (methods,) if isinstance(methods, str) else tuple(methods)
        return ScorerParts(scorer._score_func, scorer._sign, scorer._kwargs, methods)
    except AttributeError:
        return None


def is_passthrough_scorer(scorer: Any) -> bool:
    """Return whether `scorer` is the scorer for `scoring=None`."""
    return get_type_name(scorer) == "sklearn._PassthroughScorer"


def accepts_sample_weight(scorer: Any) -> bool:
    if hasattr(scorer, "_accept_sample_weight"):
        return bool(scorer._accept_sample_weight())
    return "sample_weight" in signature(scorer).parameters


def has_valid_params(estimator: Any) -> bool:
    """Return whether each parameter satisfies its individual constraint."""
    if not hasattr(estimator, "_parameter_constraints"):
        return not get_type_name(estimator).startswith("sklearn.")
    try:
        cls, params = type(estimator), get_own_params(estimator)
        if cls._validate_params is not BaseEstimator._validate_params:
            estimator._validate_params()
            return True
        for name, value in params.items():
            is_cacheable = isinstance(value, ATOMIC_TYPES)
            validate: Any = _validate_atomic_param if is_cacheable else _validate_param
            validate(cls, name, value)
    except Exception:
        return False
    return True


def _validate_param(cls: Any, name: str, value: Any) -> None:
    from sklearn.utils._param_validation import validate_parameter_constraints

    validate_parameter_constraints(cls._parameter_constraints, {name: value}, cls.__name__)


_validate_atomic_param = lru_cache(maxsize=4096, typed=True)(_validate_param)


def check_params(estimator: Any) -> None:
    """Raise scikit-learn's own error for an invalid parameter."""
    can_validate = hasattr(estimator, "_parameter_constraints") and hasattr(
        estimator, "_validate_params"
    )
    if can_validate and not has_valid_params(estimator):
        estimator._validate_params()


def check_arguments(function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
    """Validate `arguments` against the constraints of the scikit-learn `function`."""
    try:
        from sklearn.utils._param_validation import validate_parameter_constraints
    except ImportError:
        return
    constraints = getattr(function, "_skl_parameter_constraints", {})
    validate_parameter_constraints(constraints, arguments, caller_name=function.__name__)


def get_callbacks(estimator: Any) -> list[Any]:
    """Return the callbacks that are set on `estimator` itself."""
    return list(getattr(estimator, "_skl_callbacks", ()))


def has_callbacks(value: Any) -> bool:
    """Return whether any estimator nested in `value` has callbacks, which need ordinary fits."""
    if isinstance(value, list | tuple | dict):
        children = value.values() if isinstance(value, dict) else value
    elif is_described_by_params(value):
        if get_callbacks(value):
            return True
        children = getattr(value, "__dict__", {}).values()
    else:
        return False
    return any(has_callbacks(child) for child in children if not isinstance(child, ATOMIC_TYPES))


def supports_halving(search: Any) -> bool:
    """Return whether `search` has the methods that `run_halving_rounds` calls."""
    names = ("_check_input_parameters", "_init_callback_context", "_select_best_index")
    return all(hasattr(search, name) for name in names)


def run_halving_rounds(
    search: Any, X: Any, y: Any, cv: Any, split_params: Any, evaluate_round: Callable[..., Any]
) -> int:
    """Let a halving search call `evaluate_round` for each round, and return the best index."""
    tables = []

    def evaluate_candidates(*args: Any, **kwargs: Any) -> Any:
        tables.append(evaluate_round(*args, **kwargs))
        return tables[-1]

    search._checked_cv_orig = cv
    search._check_input_parameters(X=X, y=y, split_params=split_params)
    search.n_splits_ = cv.get_n_splits(X, y, **split_params)
    context = search._init_callback_context(max_subtasks=1)
    search._run_search(evaluate_candidates, callback_ctx=context)
    return search._select_best_index(search.refit, "score", tables[-1])


def store_curve_scorer(classifier: Any) -> bool:
    """Set the attribute that `TunedThresholdClassifierCV.predict` reads, if that is possible."""
    if not hasattr(classifier, "_get_curve_scorer"):
        return False
    classifier._curve_scorer = classifier._get_curve_scorer()
    return True


def truncate_iterations(booster: Any, n_iterations: int) -> None:
    """Drop the later iterations of a fitted histogram gradient boosting model."""
    del getattr(booster, "_predictors", [])[n_iterations:]


def get_lbfgs_max_iter_reporter() -> Callable[[int], None]:
    """Return a function that warns as logistic regression does when L-BFGS reaches `max_iter`."""
    from scipy.optimize import OptimizeResult
    from sklearn.linear_model._logistic import _LOGISTIC_SOLVER_CONVERGENCE_MSG
    from sklearn.utils.optimize import _check_optimize_result

    def report_max_iter(max_iter: int) -> None:
        message = "STOP: TOTAL NO. OF ITERATIONS REACHED LIMIT"
        result = OptimizeResult(status=1, nit=max_iter, message=message)
        _check_optimize_result("lbfgs", result, max_iter, _LOGISTIC_SOLVER_CONVERGENCE_MSG)

    return report_max_iter


@contextmanager
def intercept_term_counting(vectorizer: Any, count_terms: Callable[[Any], Any]) -> Iterator[None]:
    """Make the next fit of `vectorizer` take its vocabulary and counts from `count_terms`.

    If that raises, or a release no longer calls `_count_vocab`, the vectorizer counts by itself.
    """

    def count_once(*args: Any, **options: Any) -> Any:
        del vectorizer._count_vocab
        if len(args) == 2 and args[1] is False and not options:
            with suppress(Exception):
                return count_terms(args[0])
        return vectorizer._count_vocab(*args, **options)

    vectorizer._count_vocab = count_once
    try:
        yield
    finally:
        vars(vectorizer).pop("_count_vocab", None)


class BinningResult(NamedTuple):
    """A histogram gradient boosting model's bin mapper and binned data."""

    mapper: Any
    codes: Any


def intercept_binning(
    estimator: Any, get_bins: Callable[[Any, Callable[[], BinningResult]], BinningResult]
) -> None:
    """Make `estimator` obtain its bins from `get_bins(inputs, make_bins)`.

    If a scikit-learn release no longer calls `_bin_data`, each fit computes its own bins.
    """
    booster: Any = weakref.proxy(estimator)

    def bin_data(*args: Any, **options: Any) -> Any:
        def make_bins() -> BinningResult:
            codes = booster.__class__._bin_data(booster, *args, **options)  # It may fit the mapper.
            return BinningResult(booster._bin_mapper, codes)

        booster._bin_mapper, codes = get_bins((booster._bin_mapper, args, options), make_bins)
        return codes

    estimator._bin_data = bin_data


def set_bagging_seeds(bagging: Any, seeds: Any) -> None:
    """Set the seeds from which a fitted bagging ensemble recomputes `estimators_samples_`."""
    bagging._seeds = seeds.astype(bagging._seeds.dtype)


def set_oob_attributes(ensemble: Any, X: Any, y: Any) -> None:
    """Compute the `oob_*` attributes of a fitted forest or bagging ensemble with one output."""
    if hasattr(ensemble, "estimators_features_"):
        ensemble._set_oob_score(X, y)
        return
    if is_classifier := hasattr(ensemble, "n_classes_"):  # A list, until the end of `fit`.
        ensemble.n_classes_ = [ensemble.n_classes_]
    ensemble._set_oob_score_and_attributes(X, y[:, None])
    if is_classifier:
        (ensemble.n_classes_,) = ensemble.n_classes_


def set_boosting_generator(booster: Any, generator: Any) -> None:
    """Set the random generator with which a gradient boosting model continues a warm start."""
    booster._rng = generator


class BoostingLoss:
    """The loss function of a fitted gradient boosting model."""

    def __init__(self, booster: Any, sample_weight: Any) -> None:
        """Reset the loss function to its state before the first stage."""
        self._loss = booster._loss = booster._get_loss(sample_weight=sample_weight)

    def compute_row_losses(self, y: Any, raw_predictions: Any) -> Any:
        return self._loss.loss(y, raw_predictions)

    def set_huber_delta(self, delta: float) -> None:
        self._loss.closs.delta = delta


class LibsvmInputs(NamedTuple):
    """The validated arguments that an SVM's `fit` passes to libsvm."""

    X: Any
    y: np.ndarray  # float64 targets or class indices
    sample_weight: np.ndarray | None
    class_weights: np.ndarray | None  # None for regression
    gamma: float
    seed: int


class LibsvmModel(NamedTuple):
    """The results of libsvm, in the order of `_LIBSVM_ATTRIBUTES`."""

    support: np.ndarray
    support_vectors: Any
    support_counts: np.ndarray
    dual_coefs: Any
    intercepts: np.ndarray
    sigmoid_slopes: np.ndarray
    sigmoid_offsets: np.ndarray
    status: int
    iteration_counts: np.ndarray


_LIBSVM_ATTRIBUTES = (
    *("support_", "support_vectors_", "_n_support", "dual_coef_", "intercept_"),
    *("_probA", "_probB", "fit_status_", "_num_iter"),
)
_LIBSVM_METHODS = ("_dense_fit", "_sparse_fit")


def fit_with_svm_solver(
    estimator: Any, X: Any, y: Any, sample_weight: Any, train: Callable[[LibsvmInputs], LibsvmModel]
) -> bool:
    """Fit an SVM with `train` in place of libsvm, and return whether `train` gave the result.

    If `train` raises an exception, libsvm runs.
    """
    used_solver = False

    def fit_validated(
        method: str, X: Any, y: Any, weights: Any, *args: Any, **options: Any
    ) -> None:
        nonlocal used_solver
        try:
            data = X, y, weights if len(weights) else None, vars(estimator).get("class_weight_")
            model = train(LibsvmInputs(*data, estimator._gamma, options["random_seed"]))
            model = _convert_to_sparse_model(model) if sparse.issparse(X) else model
        except Exception:
            getattr(type(estimator), method)(estimator, X, y, weights, *args, **options)
            return
        vars(estimator).update(zip(_LIBSVM_ATTRIBUTES, model, strict=True))
        used_solver = True
        estimator._warn_from_fit_status()

    methods = {method: partial(fit_validated, method) for method in _LIBSVM_METHODS}
    _fit_with_methods(estimator, X, y, sample_weight, methods)
    return used_solver


def _fit_with_methods(
    estimator: Any, X: Any, y: Any, sample_weight: Any, methods: Mapping[str, Callable[..., None]]
) -> None:
    """Run the class's `fit` with `methods` overridden on the instance."""
    vars(estimator).update(methods)
    try:
        type(estimator).fit(estimator, X, y, sample_weight=sample_weight)
    finally:
        for name in methods:
            delattr(estimator, name)


def _convert_to_sparse_model(model: LibsvmModel) -> LibsvmModel:
    """Store every dual coefficient, even a zero, in the configured type of sparse matrix."""
    from sklearn.utils._sparse import _align_api_if_sparse

    n_rows, n_vectors = shape = model.dual_coefs.shape
    indices, row_starts = np.tile(np.arange(n_vectors), n_rows), np.arange(n_rows + 1) * n_vectors
    dual_coefs = sparse.csr_array((model.dual_coefs.ravel(), indices, row_starts), shape)
    return model._replace(
        support_vectors=_align_api_if_sparse(sparse.csr_array(model.support_vectors)),
        dual_coefs=_align_api_if_sparse(dual_coefs),
    )


class MLPState(NamedTuple):
    """A trained network. Lists of arrays hold each layer's coefficients, then the intercepts."""

    weights: list[np.ndarray]
    first_moments: list[np.ndarray]  # the velocities, for SGD
    second_moments: list[np.ndarray]
    learning_rate: np.float64
    n_steps: int
    n_samples: int  # without the validation rows
    loss_curve: list[np.float64]
    validation_scores: list[float]
    no_improvement_count: int
    has_converged: bool


def fit_with_mlp_solver(
    estimator: Any, X: Any, y: Any, train: Callable[[Any, Any, np.random.RandomState], MLPState]
) -> MLPState | None:
    """Fit an MLP with `train(X, Y, rng)` in place of its loop over epochs, and return the result.

    If `train` raises an exception, scikit-learn's loop runs and the result is None.
    """
    state = None

    def fit_stochastic(X: Any, Y: Any, *args: Any, **options: Any) -> None:
        nonlocal state
        rng = estimator._random_state
        rng_state = rng.get_state(legacy=False)
        try:
            state = train(X, Y, rng)
        except Exception:
            rng.set_state(rng_state)
            type(estimator)._fit_stochastic(estimator, X, Y, *args, **options)
        else:
            _set_mlp_attributes(estimator, state)

    _fit_with_methods(estimator, X, y, None, {"_fit_stochastic": fit_stochastic})
    return state


def _set_mlp_attributes(mlp: Any, state: MLPState) -> None:
    n_layers = len(mlp.coefs_)
    mlp.coefs_, mlp.intercepts_ = state.weights[:n_layers], state.weights[n_layers:]
    mlp.loss_curve_, mlp.loss_ = state.loss_curve, state.loss_curve[-1]
    mlp.n_iter_, mlp.t_ = len(state.loss_curve), len(state.loss_curve) * state.n_samples
    mlp._no_improvement_count = state.no_improvement_count
    mlp._optimizer = _make_mlp_optimizer(mlp, state)
    if mlp.early_stopping:
        mlp.validation_scores_ = state.validation_scores
        mlp.best_validation_score_ = max(state.validation_scores)
        mlp._best_coefs, mlp._best_intercepts = mlp.coefs_, mlp.intercepts_
    else:
        mlp.best_loss_ = min(state.loss_curve)


def _make_mlp_optimizer(mlp: Any, state: MLPState) -> Any:
    """Return the optimizer with which `partial_fit` continues."""
    from sklearn.neural_network._stochastic_optimizers import AdamOptimizer, SGDOptimizer

    rate = mlp.learning_rate_init
    if mlp.solver == "adam":
        adam = AdamOptimizer([], rate, mlp.beta_1, mlp.beta_2, mlp.epsilon)
        adam.ms, adam.vs = state.first_moments, state.second_moments
        adam.t, adam.learning_rate = state.n_steps, state.learning_rate
        return adam
    sgd = SGDOptimizer(
        [], rate, mlp.learning_rate, mlp.momentum, mlp.nesterovs_momentum, mlp.power_t
    )
    sgd.velocities, sgd.learning_rate = state.first_moments, float(state.learning_rate)
    return sgd


def fit_histogram_bins(
    X: Any, y: Any, sample_weight: Any, classes: Any, max_bins: int, seed: int
) -> tuple[list[Any], Any]:
    """Return histogram gradient boosting's thresholds per feature, and its initial raw prediction.

    `classes` is None for squared error. Otherwise `y` holds indices into it.
    """
    from sklearn._loss import loss
    from sklearn.ensemble._hist_gradient_boosting.binning import _BinMapper

    if classes is None:
        objective = loss.HalfSquaredError()
    elif len(classes) == 2:
        objective = loss.HalfBinomialLoss()
    else:
        objective = loss.HalfMultinomialLoss(n_classes=len(classes))
    mapper = _BinMapper(n_bins=max_bins + 1, random_state=seed)
    mapper.fit(X, sample_weight=sample_weight)
    return mapper.bin_thresholds_, objective.fit_intercept_only(y, sample_weight).reshape(-1)
