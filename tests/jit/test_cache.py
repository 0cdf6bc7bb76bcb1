"""Tests of where object code is found and stored."""

import os
import sys
import tempfile

import pytest

from foldwise._jit import cache, objects
from foldwise._jit.objects import ObjectCode

NAME, SIGNATURE, CODE = "module:kernel", (int,), ObjectCode(b"\x00\n\x01", ["exp", "log"])
get_cache_root = cache.get_cache_root.__wrapped__
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX permissions")


@pytest.fixture
def compiled_names(tmp_path, monkeypatch):
    """Use an empty cache, and return the list of the kernels passed to a mock compiler."""
    names = []
    monkeypatch.setattr(cache, "get_cache_root", lambda: tmp_path)
    monkeypatch.setattr(
        cache, "run_compiler", lambda name, _: names.append(name) or CODE.to_bytes()
    )
    return names


@pytest.fixture
def temporary_root(tmp_path, monkeypatch):
    """Make the temporary directory the only writable cache location."""
    (blocked := tmp_path / "blocked").touch()  # A file blocks mkdir even for root.
    for name in ("NUMBA_CACHE_DIR", "HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(blocked))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"foldwise-cache-{os.geteuid()}"


def test_kernel_compiled_once(compiled_names):
    assert [cache.get_object_code(NAME, SIGNATURE) for _ in range(2)] == [CODE, CODE]
    assert compiled_names == [NAME]


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[::-1], lambda _: b""])
def test_damaged_file_recompiled(compiled_names, tmp_path, damage):
    cache.get_object_code(NAME, SIGNATURE)
    path = tmp_path / objects.get_relative_path(NAME, SIGNATURE)
    path.write_bytes(damage(path.read_bytes()))
    assert [cache.get_object_code(NAME, SIGNATURE) for _ in range(2)] == [CODE, CODE]
    assert compiled_names == [NAME, NAME]


def test_no_writable_directory(compiled_names, monkeypatch):
    monkeypatch.setattr(cache, "get_cache_root", lambda: None)
    assert cache.get_object_code(NAME, SIGNATURE) == CODE


def test_old_objects_evicted(compiled_names, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_CACHED_OBJECTS", 3)
    new_path = tmp_path / objects.get_relative_path(NAME, SIGNATURE)
    new_path.parent.mkdir()
    old_paths = [new_path.with_name(f"kernel-{index}.bin") for index in range(5)]
    for timestamp, path in enumerate(old_paths):
        path.touch()
        os.utime(path, (timestamp, timestamp))
    cache.get_object_code(NAME, SIGNATURE)
    assert set(new_path.parent.glob("*.bin")) == {new_path, *old_paths[3:]}


def test_bounds_checking_changes_path(monkeypatch):
    paths = set()
    for value in ("0", "1"):
        monkeypatch.setenv("NUMBA_BOUNDSCHECK", value)
        paths.add(objects.get_relative_path(NAME, SIGNATURE))
    assert len(paths) == 2


@pytest.mark.parametrize(
    ("edited_module", "is_dependency"),
    [
        ("_tree.builder", True),
        ("_tree.gain_bounds", True),
        ("_jit.lowering", True),
        ("_solvers.smo", False),
    ],
)
def test_source_hash_covers_imports(monkeypatch, edited_module, is_dependency):
    compute_hash, read_module = objects.compute_source_hash.__wrapped__, objects._read_module
    original_hash = compute_hash("foldwise._tree.builder")

    def read_edited_module(name):
        source, imports = read_module(name)
        return source + "#" * (name == f"foldwise.{edited_module}"), imports

    monkeypatch.setattr(objects, "_read_module", read_edited_module)
    assert (compute_hash("foldwise._tree.builder") != original_hash) == is_dependency


@posix_only
def test_falls_back_to_private_temporary_directory(temporary_root):
    assert get_cache_root().parent == temporary_root
    assert temporary_root.stat().st_mode & 0o777 == 0o700


@posix_only
@pytest.mark.parametrize("flaw", ["open", "link", "open parent"])
def test_rejects_insecure_temporary_directory(tmp_path, temporary_root, flaw):
    if flaw == "link":
        (tmp_path / "target").mkdir(0o700)
        temporary_root.symlink_to(tmp_path / "target")
    else:
        temporary_root.mkdir(0o700)
        (temporary_root if flaw == "open" else temporary_root.parent).chmod(0o777)
    assert get_cache_root() is None
