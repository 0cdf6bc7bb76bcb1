"""Pickles Optuna samplers, some of which hold locks that `pickle` and `deepcopy` reject."""

import io
import threading
from typing import Any

import cloudpickle

_LOCK_FACTORIES = {type(factory()): factory for factory in (threading.Lock, threading.RLock)}


class _SamplerPickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if factory := _LOCK_FACTORIES.get(type(value)):
            return factory, ()
        return super().reducer_override(value)


def serialize_sampler(sampler: Any) -> bytes:
    """Return a pickle of `sampler` in which each lock is a new, unlocked one."""
    stream = io.BytesIO()
    _SamplerPickler(stream).dump(sampler)
    return stream.getvalue()
