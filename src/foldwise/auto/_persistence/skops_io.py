"""Fitted objects as the bytes of a skops file, compressed with Zstandard."""

import warnings
from io import BytesIO
from typing import Any
from zipfile import ZipFile

import pyarrow as pa
import skops.io
from sklearn.exceptions import InconsistentVersionWarning

from foldwise.auto._persistence.allowlist import audit_schema
from foldwise.auto._persistence.packing import pack_objects, unpack_objects


def dump_fitted(objects: dict[str, Any]) -> bytes:
    data = skops.io.dumps(pack_objects(objects))
    _audit_archive(data)  # Fail now rather than write a file that cannot be loaded.
    # zipfile's codecs take seconds for a large forest.
    return pa.compress(data, "zstd", asbytes=True)


def load_fitted(compressed: bytes) -> dict[str, Any]:
    data = pa.input_stream(pa.py_buffer(compressed), compression="zstd").read()
    # The recipe's versions have been checked, and patch releases are compatible.
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return unpack_objects(skops.io.loads(data, trusted=_audit_archive(data)))


def _audit_archive(data: bytes) -> list[str]:
    with ZipFile(BytesIO(data)) as archive:
        return audit_schema(archive.read("schema.json"))
