from unittest.mock import Mock

import pytest
import sklearn

from foldwise._engine.protocol import UnsupportedError
from foldwise._jit import cache
from foldwise._shortcuts import check_store, equivalence

VARIANT = ("solver", equivalence.make_check_inputs, 2)


@pytest.fixture(autouse=True)
def enable_store(tmp_path, monkeypatch):
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "kernel.py").write_text("x = 1")
    monkeypatch.setattr(check_store, "is_enabled", True)
    monkeypatch.setattr(check_store, "_PACKAGE_DIRECTORY", tmp_path / "package")
    monkeypatch.setattr(cache, "get_cache_root", lambda: tmp_path)
    monkeypatch.setattr(equivalence, "_check_results", {})
    yield
    reset_process_state()


def reset_process_state():
    equivalence._check_results.clear()
    check_store._hash_source_files.cache_clear()
    check_store._describe_package.cache_clear()


def count_check_calls(variant=VARIANT):
    """Return the number of calls to a passing check, as in a new process."""
    reset_process_state()
    run_check = Mock(return_value=True)
    equivalence.require_equivalence(variant, run_check)
    return run_check.call_count


def test_passed_check_skipped():
    assert [count_check_calls(), count_check_calls()] == [1, 0]
    assert count_check_calls((*VARIANT[:2], 3)) == 1


def test_failed_check_not_recorded():
    with pytest.raises(UnsupportedError, match="does not match"):
        equivalence.require_equivalence(VARIANT, lambda: False)
    assert count_check_calls() == 1


def test_source_change_invalidates_record(tmp_path):
    count_check_calls()
    (tmp_path / "package" / "kernel.py").write_text("x = 10")
    assert [count_check_calls(), count_check_calls()] == [1, 0]


def test_version_change_invalidates_record(monkeypatch):
    count_check_calls()
    monkeypatch.setattr(sklearn, "__version__", "99.0")
    assert count_check_calls() == 1


def test_unwritable_store_ignored(tmp_path):
    (tmp_path / "checks").write_text("not a directory")
    assert [count_check_calls(), count_check_calls()] == [1, 1]


def test_unpicklable_variant_not_recorded():
    variant = (lambda: None,)
    assert [count_check_calls(variant), count_check_calls(variant)] == [1, 1]


def test_old_records_evicted(tmp_path, monkeypatch):
    monkeypatch.setattr(check_store, "_MAX_RECORDS", 4)
    for variant in range(12):
        count_check_calls(variant)
    assert 0 < len(list((tmp_path / "checks").iterdir())) <= 4
