"""A size-limited cache for shared intermediate results."""

import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from scipy import sparse

#: The capacity per process or thread. Shortcuts also size their working arrays by it.
CACHE_BYTES = 512 * 2**20


class LRUCache:
    """Evicts the least recently used values when their total bytes exceed `capacity`."""

    def __init__(self, capacity: int = CACHE_BYTES) -> None:
        self.capacity = capacity
        self.n_bytes = 0
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()

    def get[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the cached value for `key`, or compute it and cache it if it fits."""
        if (entry := self._entries.get(key)) is not None:
            self._entries.move_to_end(key)
            return entry[0]
        value = compute()
        size = estimate_nbytes(value)
        if size <= self.capacity:
            self._entries[key] = value, size
            self.n_bytes += size
            while self.n_bytes > self.capacity:
                self.n_bytes -= self._entries.popitem(last=False)[1][1]
        return value

    def retain_keys(self, predicate: Callable[[Any], bool]) -> None:
        """Evict the entries whose key fails `predicate`."""
        for key in [key for key in self._entries if not predicate(key)]:
            self.n_bytes -= self._entries.pop(key)[1]


def estimate_nbytes(value: Any) -> int:
    """Estimate the bytes held by arrays, tables, fitted estimators and containers of them."""
    if isinstance(value, type):
        return 0
    if isinstance(n_bytes := getattr(value, "nbytes", None), int):
        return n_bytes
    if sparse.issparse(value):
        return 12 * value.nnz + 4 * value.shape[0]
    if isinstance(value, Mapping):
        return sys.getsizeof(value) + estimate_nbytes(list(value.values()))
    if isinstance(value, list | tuple):
        sample = value[:: len(value) // 32 + 1]
        return sys.getsizeof(value) + sum(map(estimate_nbytes, sample)) * len(value) // (
            len(sample) or 1
        )
    shape: Any = getattr(value, "shape", ())
    if len(shape) == 2:
        return 8 * shape[0] * shape[1]
    if hasattr(value, "get_params"):
        return estimate_nbytes(vars(value))
    return sys.getsizeof(value)
