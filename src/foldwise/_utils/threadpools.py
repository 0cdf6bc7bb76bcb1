"""The BLAS and OpenMP libraries that are loaded in this process."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController

#: Optional packages whose estimators run in this process. Each may load its own OpenMP library.
OPTIONAL_NATIVE_PACKAGES = ("lightgbm", "xgboost")


def get_threadpool_controller() -> ThreadpoolController:
    """Return the controller of the libraries of scikit-learn and `OPTIONAL_NATIVE_PACKAGES`."""
    return _scan_libraries(tuple(name in sys.modules for name in OPTIONAL_NATIVE_PACKAGES))


@contextmanager
def limit_to_one_thread(api: str) -> Iterator[None]:
    """Limit the "blas" libraries in all threads, or the "openmp" ones in the calling thread."""
    libraries = get_threadpool_controller().select(user_api=api).lib_controllers
    thread_counts = [library.num_threads for library in libraries]
    try:
        for library in libraries:
            library.set_num_threads(1)
        yield
    finally:
        for library, thread_count in zip(libraries, thread_counts, strict=True):
            library.set_num_threads(thread_count)


@lru_cache(maxsize=1)
def _scan_libraries(imported_flags: tuple[bool, ...]) -> ThreadpoolController:
    """The scan takes milliseconds, so it is repeated only when `imported_flags` changes."""
    return ThreadpoolController()
