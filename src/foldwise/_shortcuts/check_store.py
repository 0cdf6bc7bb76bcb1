"""Records passed equivalence checks in the user's cache, so that other processes skip them.

A record is an empty file whose name hashes the check and everything that its result depends on.
Failures are not recorded: they may result from the state of the process, such as its warning
filters.
"""

import hashlib
import os
import pickle
import platform
import sys
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from foldwise._utils.threadpools import OPTIONAL_NATIVE_PACKAGES, get_threadpool_controller

#: If False, every process runs its own checks.
is_enabled = True

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_REFERENCE_PACKAGES = ("llvmlite", "numpy", "scipy", "sklearn", *OPTIONAL_NATIVE_PACKAGES)
_MAX_RECORDS = 2000


def has_record(variant: Hashable) -> bool:
    """Return whether the check `variant` has passed in an identical environment."""
    path = _get_record_path(variant)
    return path is not None and os.path.isfile(path)


def add_record(variant: Hashable) -> None:
    """Record that the check `variant` passed, if the cache is writable."""
    if (path := _get_record_path(variant)) is None:
        return
    with suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        path.touch()
        if len(paths := list(path.parent.iterdir())) > _MAX_RECORDS:
            for old_path in sorted(paths, key=os.path.getmtime)[: _MAX_RECORDS // 2]:
                old_path.unlink()


def _get_record_path(variant: Hashable) -> Path | None:
    from foldwise._jit.cache import get_cache_root  # This import loads llvmlite.

    if not is_enabled or (root := get_cache_root()) is None:
        return None
    try:
        # Unlike `repr`, pickle identifies a function by its name and not by its address.
        key = pickle.dumps(variant) + _describe_environment().encode()
    except pickle.PicklingError, AttributeError, TypeError, OSError:
        return None
    return root / "checks" / hashlib.sha256(key).hexdigest()[:32]


def _describe_environment() -> str:
    packages = [_describe_package(name) for name in _REFERENCE_PACKAGES if name in sys.modules]
    return repr((_hash_source_files(), _describe_platform(), packages))


@cache
def _describe_package(name: str) -> tuple[object, ...]:
    """The file's status distinguishes two builds of one version."""
    attributes = getattr(sys.modules[name], "__dict__", {})
    path = attributes.get("__file__")
    return name, attributes.get("__version__"), path and _describe_file(path)


@cache
def _describe_platform() -> tuple[object, ...]:
    blas_libraries = sorted(
        repr([info.get(key) for key in ("filepath", "version", "architecture")])
        for info in get_threadpool_controller().select(user_api="blas").info()
    )
    cpu_features = np.show_config(mode="dicts").get("SIMD Extensions")
    system = platform.system(), platform.release(), platform.machine(), platform.libc_ver()
    return sys.version, system, cpu_features, blas_libraries


@cache
def _hash_source_files() -> str:
    descriptions = sorted(map(_describe_file, _iter_source_paths(_PACKAGE_DIRECTORY)))
    return hashlib.sha256(repr(descriptions).encode()).hexdigest()


def _iter_source_paths(directory: str | Path) -> Iterator[str]:
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                yield entry.path
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _iter_source_paths(entry.path)


def _describe_file(path: str) -> tuple[str, int, int, int]:
    status = os.stat(path)
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
