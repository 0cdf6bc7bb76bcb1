import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.naive_bayes import BernoulliNB, ComplementNB, GaussianNB, MultinomialNB

from foldwise._shortcuts.naive_bayes import NaiveBayesShortcut
from tests.support import assert_same_search, draw_dataset

OPTIONS = {
    "shortcut": NaiveBayesShortcut.name,
    "scoring": ["accuracy", "neg_log_loss", "roc_auc_ovr"],
}
DISCRETE_MODELS = [
    MultinomialNB(),
    MultinomialNB(fit_prior=False, force_alpha=False),
    ComplementNB(),
    ComplementNB(norm=True),
    BernoulliNB(binarize=0.5),
]


@settings(max_examples=10)
@given(draw_dataset(), st.booleans())
def test_gaussian(dataset, weighted):
    X, y = dataset
    weights = {"sample_weight": np.arange(len(y)) % 3 + 0.5} if weighted else None
    grid = {"var_smoothing": [0, 1e-9, np.float64(0.1), -1]}
    assert_same_search(GaussianNB(), grid, X, y, fit_params=weights, **OPTIONS)


@settings(max_examples=10)
@given(draw_dataset(), st.sampled_from(DISCRETE_MODELS), st.booleans(), st.booleans())
def test_discrete(dataset, model, is_sparse, weighted):
    X, y = np.maximum(dataset[0], 0), dataset[1].astype(str)
    X = sparse.csr_matrix(X) if is_sparse else X
    weights = {"sample_weight": np.arange(len(y)) % 3 + 0.5} if weighted else None
    grid = {"alpha": [0, 1e-7, 1, -1]}
    assert_same_search(model, grid, X, y, fit_params=weights, return_train_score=True, **OPTIONS)


def test_auc_float32():
    X = np.random.default_rng(0).normal(size=(140, 3)).astype(np.float32)
    grid, y = {"var_smoothing": [1e-9, 0.1]}, np.arange(140) % 3 == 0
    assert_same_search(GaussianNB(), grid, X, y, scoring="roc_auc")
