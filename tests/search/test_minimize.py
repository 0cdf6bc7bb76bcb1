import subprocess
import sys

import numpy as np
import pytest

import foldwise as fw
from foldwise.errors import InputError


def compute_branin(x):
    a, b = x
    residual = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return residual**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def test_branin_minimum():
    result = fw.minimize(compute_branin, [(-5.0, 10.0), (0.0, 15.0)], n_calls=50, random_state=0)
    assert result.fun == pytest.approx(0.397887, abs=0.02)
    assert result.fun == compute_branin(result.x) == result.func_vals.min()
    assert list(result.func_vals) == [compute_branin(x) for x in result.x_iters]


@pytest.mark.parametrize("strategy", ["gp", "forest"])
def test_category_with_narrow_optimum_is_explored(strategy):
    def compute_loss(point):
        if point["kind"] == "plateau":
            return 0.5
        return 0.0 if point["kind"] == "corner" and min(point["a"], point["b"]) > 0.65 else 1.0

    space = {"kind": ["plateau", "corner", "poor"], "a": (0.0, 1.0), "b": (0.0, 1.0)}
    result = fw.minimize(compute_loss, space, 44, strategy=strategy, random_state=0)
    assert sum(point["kind"] == "corner" for point in result.x_iters) >= 10
    if strategy == "gp":  # The forest has zero variance where all losses are equal.
        assert result.fun == 0


def test_list_space_order():
    space = [fw.Integer(index, index, name=f"n{20 - index}") for index in range(12)]
    assert fw.minimize(sum, space, 3).x_iters == [list(range(12))]


def test_objective_cannot_mutate_history():
    assert len(fw.minimize(lambda x: x.pop(), [(0.0, 1.0)], 3).x) == 1


def test_callback_stops_search():
    result = fw.minimize(sum, [(0.0, 1.0)], callback=lambda result: len(result.x_iters) == 3)
    assert len(result.x_iters) == 3


def test_constant_objective():
    assert len(fw.minimize(lambda _: 1, [(0.0, 1.0)], 12).x_iters) == 12


@pytest.mark.parametrize(
    ("objective", "options", "message"),
    [
        (lambda x: x[5], {}, "All 12 calls.*IndexError"),
        (lambda x: np.nan, {}, "not finite"),
        (lambda x: None, {}, "one number"),
        (sum, {"n_calls": 0}, "n_calls"),
        (sum, {"strategy": "best"}, "Unknown strategy 'best'"),
    ],
)
def test_invalid_arguments(objective, options, message):
    with pytest.raises(InputError, match=message):
        fw.minimize(objective, [(0.0, 1.0)], **{"n_calls": 12, **options})


def test_optuna_imported_lazily():
    code = "import sys, foldwise; foldwise.minimize(sum, [(0., 1.)], 9); foldwise.BayesSearchCV"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'optuna' not in sys.modules"], check=True
    )
