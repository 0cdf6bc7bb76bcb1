"""The portfolio, the learners, and ensemble selection and calibration."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.datasets import load_breast_cancer
from skrub import DatetimeEncoder

from foldwise.auto._blending import (
    EnsembleCandidate,
    MemberWeights,
    calibrate_blend,
    select_members,
)
from foldwise.auto._candidate_spec import CandidateSpec
from foldwise.auto._context import AutoMLContext
from foldwise.auto._inputs import make_training_data
from foldwise.auto._losses import EnsembleLoss
from foldwise.auto._portfolio import Portfolio, compute_table_fingerprint, load_meta_dataset
from foldwise.auto._proposals import FamilySpace
from foldwise.auto._results import compute_pareto_ranks
from foldwise.auto._settings import AutoMLSettings
from foldwise.auto._splits import choose_default_splits
from foldwise.auto._standalone.boosting import CatBoostEstimator, LightGBMEstimator
from foldwise.auto._standalone.features import extract_date_parts
from foldwise.auto._standalone.network import DenseLayers, MLPEstimator
from foldwise.auto._standalone.tabular_network import TabularNetworkEstimator
from foldwise.tables import make_problem
from tests.auto.helpers import make_mixed_data, make_numeric_data, requires_catboost


def make_context(X, y, task):
    return AutoMLContext.from_problem(
        make_training_data(X, y, task, None, None).problem, None, AutoMLSettings(1, cv=3)
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_families_fit_default_and_sampled_params(task):
    X, signal = make_mixed_data(90)
    y = np.digitize(signal, [0, 2]) if task == "classification" else np.exp(signal / 3)
    context = make_context(X, y, task)
    builder = replace(context.builder, max_fit_seconds=0.05)
    assert len(set(builder.families) - {"catboost"}) >= 12
    for name in builder.families:
        family = FamilySpace(name, builder)
        rng = np.random.default_rng(0)  # The draws must not depend on the installed families.
        for spec in [
            builder.adapt_spec(CandidateSpec(name)),
            *map(family.to_spec, family.space.sample_points(2, rng)),
        ]:
            if spec is not None:
                model = builder.build_pipeline(spec).fit(context.X, context.y)
                assert np.isfinite(model.predict(context.X)).all(), spec
                assert family.to_spec(family.to_point(spec)).steps == spec.steps


@pytest.mark.parametrize("unit", ["D", "h"])
def test_date_parts_match_skrub(unit):
    steps = np.random.default_rng(0).integers(-30_000, 30_000, 50)
    dates = pd.Series(pd.to_datetime(steps, unit=unit).as_unit("us"), name="day")
    dates[3] = pd.NaT
    expected = DatetimeEncoder(add_weekday=True, add_day_of_year=True).fit_transform(dates)
    np.testing.assert_array_equal(extract_date_parts(dates, hours=unit != "D"), expected)


def test_portfolio_excludes_same_table():
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    builder, meta_dataset = (
        make_context(X[::2], y[::2], "classification").builder,
        load_meta_dataset(),
    )
    [table_index] = np.flatnonzero(
        meta_dataset.fingerprints == compute_table_fingerprint(builder.layout)
    )
    products = meta_dataset.products.copy()
    products[table_index, -1], products[table_index, :, -1] = (
        0,
        0,
    )  # The last candidate has no error.
    modified = replace(meta_dataset, products=products)
    assert (
        Portfolio(builder, modified).get_initial_configs()
        == Portfolio(builder, meta_dataset).get_initial_configs()
    )
    unknown = replace(modified, fingerprints=np.zeros_like(meta_dataset.fingerprints))
    assert (
        Portfolio(builder, unknown).get_initial_configs()
        != Portfolio(builder, meta_dataset).get_initial_configs()
    )


def test_portfolio_depends_on_table_size():
    small, large = (
        Portfolio(
            make_context(*make_numeric_data(n_rows), "regression").builder, load_meta_dataset()
        )
        for n_rows in (100, 60_000)
    )
    assert small.get_initial_configs() != large.get_initial_configs()
    assert not {spec.family for spec in large.get_initial_configs()} & {
        "svc",
        "kernel-ridge",
        "knn",
    }
    assert large.estimate_seconds(
        first := large.get_initial_configs()[0]
    ) > 20 * small.estimate_seconds(first)


def test_fold_count_depends_on_time_limit():
    problem = make_problem(np.random.default_rng(0).normal(size=(200, 500)))
    assert [choose_default_splits(problem, seconds, 1).n_splits for seconds in (60, 5, 1)] == [
        30,
        8,
        4,
    ]


def test_large_table_subsampled():
    problem = make_problem(np.random.default_rng(0).normal(size=(60_000, 20)))
    assert choose_default_splits(problem, 600, 1).n_splits == 4
    [(train, test)] = choose_default_splits(problem, 1, 1).cv.split(problem.X)
    assert len(train) + len(test) < 40_000


@pytest.mark.parametrize(
    "cls",
    [
        LightGBMEstimator,
        pytest.param(CatBoostEstimator, marks=requires_catboost),
        MLPEstimator,
        TabularNetworkEstimator,
    ],
)
def test_early_stopping_noise_and_signal(cls):
    X, _ = make_numeric_data(800)
    noise = cls(False).fit(X, np.random.default_rng(0).normal(size=800))
    assert noise.best_rounds_ < noise.n_rounds_ < 100
    y = 1000 * np.sin(2 * X[:, 0]) * (X[:, 1] > 0)
    model = cls(False).fit(X[:600], y[:600])
    assert np.std(model.predict(X[600:]) - y[600:]) < 0.4 * np.std(y)
    refitted = cls(False, rounds=model.n_rounds_).fit(X[:600], y[:600])
    assert (refitted.predict(X) == model.predict(X)).all()


def test_network_gradient():
    rng, sizes = np.random.default_rng(0), [3, 5, 4, 2]
    flat = rng.normal(size=len(DenseLayers(sizes).flat))
    X, tape, gradient = rng.normal(size=(7, 3)), [], DenseLayers(sizes, np.zeros_like(flat))
    DenseLayers(sizes, flat).backward(X, tape, DenseLayers(sizes, flat).forward(X, tape), gradient)

    def compute_loss(weights):
        return np.square(DenseLayers(sizes, weights).forward(X)).sum() / 2

    finite_differences = [
        (compute_loss(flat + step) - compute_loss(flat - step)) / 2e-6
        for step in 1e-6 * np.eye(len(flat))
    ]
    np.testing.assert_allclose(gradient.flat, finite_differences, rtol=1e-4, atol=1e-6)


def make_candidates(loss, *outputs):
    return [
        EnsembleCandidate(index, "any", output, loss.compute_input(output))
        for index, output in enumerate(outputs)
    ]


def test_selection_excludes_poor_candidate():
    rng, rows = np.random.default_rng(0), np.arange(2000)
    loss = EnsembleLoss("squared", y := rng.normal(size=2000), np.ones(2000))
    candidates = make_candidates(loss, *(y + rng.normal(0, std, 2000) for std in (1, 1, 20)))
    members, weights = select_members(candidates, loss, rows, 10)
    assert {member.position for member in members} == {0, 1}
    np.testing.assert_allclose(weights, 0.5, atol=0.07)
    assert len(select_members(candidates, loss, rows, 1)[0]) == 1


def test_selection_robust_to_outlier():
    rng, rows = np.random.default_rng(0), np.arange(300)
    loss = EnsembleLoss("squared", y := rng.normal(size=300), np.ones(300))
    good, noisy = y + rng.normal(0, 0.3, 300), y + rng.normal(0, 1, 300)
    good[0] += 25
    assert (
        select_members(make_candidates(loss, good, noisy), loss, rows, 10).members[0].position == 0
    )


def test_calibration_overconfident_model():
    rng, rows = np.random.default_rng(0), np.arange(5000)
    logits = rng.normal(size=(5000, 3))
    loss = EnsembleLoss(
        "log", (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), np.ones(5000)
    )
    candidates = tuple(make_candidates(loss, softmax(2 * logits, axis=1)))
    blend = calibrate_blend(MemberWeights(candidates, np.ones(1)), loss, rows, stacked=False)
    assert np.abs(blend.predict_rows(rows) - softmax(logits, axis=1)).mean() < 0.015


@pytest.mark.parametrize("kind", ["squared", "absolute"])
def test_stacking_linear_combination(kind):
    first, second, noise = np.random.default_rng(0).normal(size=(3, 3000))
    loss, rows = EnsembleLoss(kind, first - second + 5 + noise / 10, np.ones(3000)), np.arange(3000)
    candidates = tuple(make_candidates(loss, first, second))
    blend = calibrate_blend(
        MemberWeights(candidates, np.array([0.5, 0.5])), loss, rows, stacked=True
    )
    assert np.std(blend.predict_rows(rows) - loss.y_true) < 0.5 * np.std(second)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 5)), min_size=1, unique=True))
def test_pareto_rank_zero_is_nondominated(points):
    expected = [
        not any(
            other != point and other[0] <= point[0] and other[1] <= point[1] for other in points
        )
        for point in points
    ]
    assert (compute_pareto_ranks(*zip(*points, strict=True)) == 0).tolist() == expected
