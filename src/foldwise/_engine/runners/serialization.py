"""A job serialized for another process, with the settings that its fits depend on."""

import mmap
import os
import pickle
import sys
import tempfile
import warnings
from contextlib import suppress
from dataclasses import dataclass

import cloudpickle
import sklearn

from foldwise import __version__
from foldwise._engine.execution import set_warning_filters
from foldwise._engine.job import Job
from foldwise._engine.runners import reaper
from foldwise.errors import InputError

_MIN_MMAP_BYTES = 2**20  # Larger arrays are memory-mapped instead of copied.
_ALIGNMENT = 64
_VERSIONS = f"foldwise {__version__} and scikit-learn {sklearn.__version__}"


@dataclass(frozen=True)
class SerializedJob:
    token: str
    payload: bytes
    versions: str = _VERSIONS
    # For a local worker: the file and byte ranges of large arrays, and (cwd, sys.path).
    path: str | None = None
    spans: tuple[tuple[int, int], ...] = ()
    import_paths: tuple[str, list[str]] | None = None

    @classmethod
    def for_remote_worker(cls, job: Job) -> SerializedJob:
        return cls(job.token, cloudpickle.dumps(_attach_settings(job), protocol=5))

    @classmethod
    def for_local_worker(cls, job: Job) -> SerializedJob:
        large_buffers: list[memoryview] = []

        def is_small(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes >= _MIN_MMAP_BYTES:
                large_buffers.append(buffer.raw())
            return buffer.raw().nbytes < _MIN_MMAP_BYTES

        payload = cloudpickle.dumps(_attach_settings(job), protocol=5, buffer_callback=is_small)
        path, spans = _write_buffers(large_buffers) if large_buffers else (None, ())
        return cls(job.token, payload, path=path, spans=spans, import_paths=(os.getcwd(), sys.path))

    def load_job(self) -> Job:
        """Deserialize the job, and apply its settings to this process."""
        if self.versions != _VERSIONS:
            raise InputError(
                f"A worker has {_VERSIONS}, but this process has {self.versions}. "
                "Install the same versions everywhere."
            )
        if self.import_paths:
            os.chdir(self.import_paths[0])
            sys.path[:] = self.import_paths[1]
        buffers = []
        if self.path:
            with open(self.path, "rb") as file:
                view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
            buffers = [view[start:end] for start, end in self.spans]
        job, config, filters = pickle.loads(self.payload, buffers=buffers)
        sklearn.set_config(**config)
        set_warning_filters(filters)
        return job

    def remove_file(self) -> None:
        if self.path:
            with suppress(OSError):
                os.remove(self.path)


def _attach_settings(job: Job) -> tuple[object, ...]:
    return job, sklearn.get_config(), list(warnings.filters)


def _write_buffers(buffers: list[memoryview]) -> tuple[str, tuple[tuple[int, int], ...]]:
    spans = []
    with tempfile.NamedTemporaryFile(prefix="foldwise-", delete=False) as file:
        reaper.register_cleanup(file.name)
        for buffer in buffers:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            spans.append((file.tell(), file.tell() + buffer.nbytes))
            file.write(buffer)
    return file.name, tuple(spans)
