"""Tests of compiling and calling kernels."""

import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from foldwise._jit import cache, loader
from foldwise._jit.kernel import jit_kernel
from foldwise._jit.objects import ObjectCode


class Buffers(NamedTuple):
    matrix: np.ndarray
    record: np.void
    scale: float


@jit_kernel
def sum_diagonal(buffers: Buffers, size: int, negate: bool) -> tuple[float, int, bool]:
    if size < 0:
        raise ValueError
    total = 0.0
    for index in range(size):
        total += buffers.scale * buffers.matrix[index, index]
        buffers.record.n_visited += 1
    return -total if negate else total, -buffers.matrix.shape[1], total > 0


def test_argument_and_result_types(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "get_cache_root", lambda: tmp_path)
    record = np.zeros(2, [("padding", np.int8), ("n_visited", np.int64)])[1]
    strided = np.arange(24, dtype=np.float32).reshape(4, 6)[:, ::-2]
    buffers = Buffers(strided, record, 0.5)
    assert sum_diagonal(buffers, np.int64(3), True) == (-np.trace(strided) / 2, -3, True)
    assert record["n_visited"] == 3
    with pytest.raises(RuntimeError, match="sum_diagonal raised"):
        sum_diagonal(buffers, -1, False)


def test_missing_symbol_raises(monkeypatch):
    monkeypatch.setattr(loader, "get_object_code", lambda *_: ObjectCode(b"", ["no_such_symbol"]))
    with pytest.raises(RuntimeError, match="no_such_symbol"):
        loader.load_function("module:kernel", ())


def test_search_does_not_import_numba():
    program = """if True:
        import sys
        from sklearn import datasets, ensemble, linear_model as linear, svm
        import foldwise as fw
        for model in ensemble.RandomForestClassifier(5), svm.SVC(), linear.LogisticRegression():
            search = fw.GridSearchCV(model, {}, cv=2).fit(*datasets.load_iris(return_X_y=True))
            print(*search.plan_.served)
        print("numba" in sys.modules)"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.splitlines() == ["compiled trees", "compiled SVM", "logistic solvers", "False"]
