"""Finds object code in the wheel or the user's cache, and compiles it if neither has it."""

import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from foldwise._jit.objects import PACKAGED_DIRECTORY, ObjectCode, get_relative_path, run_compiler
from foldwise._jit.signature import Signature
from foldwise._utils.files import get_fallback_directory

_MAX_CACHED_OBJECTS = 1000  # the most recently compiled ones; most are under 100 kB


def get_object_code(name: str, signature: Signature) -> ObjectCode:
    """Return one variant of the kernel `name`. A damaged file counts as missing."""
    relative_path = get_relative_path(name, signature)
    with suppress(OSError, ValueError):
        return ObjectCode.from_bytes((PACKAGED_DIRECTORY / relative_path).read_bytes())
    if (root := get_cache_root()) is None:
        return ObjectCode.from_bytes(_compile_with_message(name, signature))
    from filelock import FileLock

    path = root / relative_path
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        with suppress(OSError, ValueError):
            return ObjectCode.from_bytes(path.read_bytes())
        content = _compile_with_message(name, signature)
        with suppress(OSError):
            path.write_bytes(content)
            _evict_old_objects(path.parent)
    return ObjectCode.from_bytes(content)


def _compile_with_message(name: str, signature: Signature) -> bytes:
    _print_message()
    return run_compiler(name, signature)


@cache
def _print_message() -> None:
    message = "foldwise: compiling kernels for this machine; later runs load them from the cache."
    print(message, file=sys.stderr)


@cache
def get_cache_root() -> Path | None:
    """Return the first writable directory for compiled code."""
    from platformdirs import user_cache_path

    candidates: list[Callable[[], Path]] = [
        lambda: Path(os.environ["NUMBA_CACHE_DIR"], "foldwise").absolute(),
        lambda: user_cache_path("foldwise", appauthor=False) / "compiled",
        lambda: get_fallback_directory() / "compiled",
    ]
    for get_candidate in candidates:
        with suppress(OSError, LookupError):
            if (root := get_candidate()).is_absolute():
                root.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=root).close()
                return root
    return None


def _evict_old_objects(directory: Path) -> None:
    for path in sorted(directory.glob("*.bin"), key=os.path.getmtime)[:-_MAX_CACHED_OBJECTS]:
        path.unlink()
        path.with_suffix(".lock").unlink(missing_ok=True)
