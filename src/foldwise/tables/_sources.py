"""Download and extract a source to a local file, enforcing the size limit."""

import base64
import bz2
import gzip
import http.client
import lzma
import re
import string
import tarfile
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urlsplit, urlunsplit

import pyarrow as pa

from foldwise._utils.formatting import quote_values
from foldwise.errors import InputError
from foldwise.tables._options import check_size

_CHUNK_SIZE = 1 << 20
_TIMEOUT_SECONDS = 30
_ARCHIVE_ERRORS = (
    EOFError,
    OSError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY|\x17rE)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: pa.input_stream(file, compression="zstd"),
}


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def read_prefix(path: Path, byte_count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(byte_count)


def download_file(url: str, temp_directory: Path, max_size: int) -> Path:
    path = temp_directory / "download"
    try:
        with urllib.request.urlopen(_build_request(url), timeout=_TIMEOUT_SECONDS) as response:
            check_size(response.length or 0, max_size)
            _copy_stream(response, path, max_size)
            if not response.length:
                return path
        cause = "the connection closed before the response was complete"
    except InputError:
        raise
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = _describe_download_error(error)
    # Raised outside the handler, because the original exception can contain the URL's secrets.
    raise InputError(f"The download failed ({cause}).", hint="Check the URL and the network.")


def _build_request(url: str) -> urllib.request.Request:
    """Percent-encode the path and query of `url`, and send its login as basic authentication."""
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    path, query = (quote(part, safe=string.punctuation) for part in (parts.path, parts.query))
    request = urllib.request.Request(urlunsplit((parts.scheme, host, path, query, "")))
    if login:
        credentials = base64.b64encode(unquote_to_bytes(login if ":" in login else f"{login}:"))
        request.add_unredirected_header("Authorization", f"Basic {credentials.decode()}")
    return request


def _describe_download_error(error: BaseException) -> str:
    """The cause of `error`, without text from the URL or the server, which may echo the URL."""
    if isinstance(error, urllib.error.HTTPError):
        error.close()
        return f"HTTP {error.code} {http.client.responses.get(error.code, '')}".strip()
    if isinstance(error, urllib.error.URLError) and isinstance(error.reason, OSError):
        error = error.reason
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, ValueError | http.client.InvalidURL | urllib.error.URLError):
        return "the URL is invalid"
    return type(error).__name__


def extract_file(file: Path, temp_directory: Path, max_size: int) -> Path:
    """Decompress `file`, then extract the single member of a tar or zip archive."""
    check_size(file.stat().st_size, max_size)
    try:
        for extract in (_decompress_file, _extract_tar, _extract_zip):
            file = extract(file, temp_directory, max_size)
        return file
    except PermissionError:
        raise
    except (*_ARCHIVE_ERRORS, RuntimeError) as error:
        raise InputError(
            f"The archive is truncated, corrupt or encrypted ({error}).",
            hint="Download or create it again.",
        ) from None


def _decompress_file(file: Path, temp_directory: Path, max_size: int) -> Path:
    prefix = read_prefix(file, 8)
    for signature, open_stream in _DECOMPRESSORS.items():
        if re.match(signature, prefix):
            _check_decompressed_size(file, open_stream, max_size)
            with open_stream(file) as stream:
                return _copy_stream(stream, temp_directory / "decompressed", max_size)
    return file


def _check_decompressed_size(file: Path, open_stream: Callable[[Any], Any], max_size: int) -> None:
    """Decompress without writing, which is faster, while the projected size nears `max_size`."""
    size, compressed_size = 0, file.stat().st_size
    with file.open("rb") as compressed, open_stream(compressed) as stream:
        while chunk := stream.read(_CHUNK_SIZE):
            size += len(chunk)
            check_size(size, max_size)
            offset = compressed.tell()
            if offset >= _CHUNK_SIZE and size * compressed_size / offset < 0.8 * max_size:
                return


def _extract_tar(file: Path, temp_directory: Path, max_size: int) -> Path:
    if read_prefix(file, 263)[257:] not in (b"ustar\0", b"ustar "):
        return file
    with tarfile.open(file, "r:") as archive:
        member = _get_single_member([member.name for member in archive if member.isfile()])
        check_size(archive.getmember(member).size, max_size)
        return _copy_stream(archive.extractfile(member), temp_directory / "untarred", max_size)


def _extract_zip(file: Path, temp_directory: Path, max_size: int) -> Path:
    if read_prefix(file, 4) != b"PK\x03\x04":
        return file
    with zipfile.ZipFile(file) as archive:
        check_size(sum(member.file_size for member in archive.infolist()), max_size)
        if _WORKBOOK_PARTS.intersection(archive.namelist()):
            return file
        member = _get_single_member([i.filename for i in archive.infolist() if not i.is_dir()])
        with archive.open(member) as stream:
            return _copy_stream(stream, temp_directory / "unzipped", max_size)


def _get_single_member(names: Sequence[str]) -> str:
    # macOS adds a hidden metadata file for every member.
    visible = [name for name in names if not PurePosixPath(name).name.startswith(".")]
    if len(visible) != 1:
        raise InputError(
            f"The archive contains {len(visible)} files ({quote_values(visible)}), expected 1.",
            hint="Extract it, and pass the path of one file.",
        )
    return visible[0]


def _copy_stream(stream: Any, path: Path, max_size: int) -> Path:
    with path.open("wb") as output:
        while chunk := stream.read(_CHUNK_SIZE):
            check_size(output.tell() + len(chunk), max_size)
            output.write(chunk)
    return path
