"""Files of object code: their names, their format, and running the compiler to produce one."""

import hashlib
import os
import pickle
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

from foldwise._jit.signature import Signature
from foldwise._jit.target import get_cpu_name, get_target_name

ENTRY_SYMBOL = "foldwise_entry"
#: The objects that were compiled when the package was built.
PACKAGED_DIRECTORY = Path(__file__).with_name("precompiled")

_SOURCE_ROOT = Path(__file__).parents[2]
_IMPORT_PATTERN = re.compile(r"^from (foldwise[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_COMPILER_PROGRAM = "from foldwise._jit.compiler import main; main()"
_CHECKSUM_SIZE = hashlib.sha256().digest_size


class ObjectCode(NamedTuple):
    """The machine code of one variant of a kernel, and the external symbols that it needs."""

    code: bytes
    imports: list[str]

    def to_bytes(self) -> bytes:
        payload = " ".join(self.imports).encode() + b"\n" + self.code
        return hashlib.sha256(payload).digest() + payload

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Parse `content`, or raise `ValueError` if its checksum is wrong."""
        checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
        if hashlib.sha256(payload).digest() != checksum:
            raise ValueError("The object code does not match its checksum.")
        imports, _, code = payload.partition(b"\n")
        return cls(code, imports.decode().split())


@cache
def _read_module(module_name: str) -> tuple[str, set[str]]:
    """Return the source of a module, and the names in its imports that may be foldwise modules."""
    path = _SOURCE_ROOT.joinpath(*module_name.split(".")).with_suffix(".py")
    source = path.read_text("utf-8") if path.is_file() else ""
    imports = set()
    for parent, names in _IMPORT_PATTERN.findall(source):
        imports |= {parent, *(f"{parent}.{name}" for name in re.findall(r"\b[a-z]\w*", names))}
    return source, imports


@cache
def compute_source_hash(module_name: str) -> str:
    """Hash a module, the compiler, and all foldwise modules that these import, transitively."""
    pending, sources = {module_name, "foldwise._jit.compiler"}, {}
    while pending:
        name = pending.pop()
        sources[name], imports = _read_module(name)
        pending |= imports - sources.keys()
    return hashlib.sha256("".join(sources[name] for name in sorted(sources)).encode()).hexdigest()


def get_relative_path(name: str, signature: Signature) -> Path:
    """Return the path of a kernel's variant, under the packaged or the cache directory."""
    module_name, _, function_name = name.partition(":")
    key = (name, signature, compute_source_hash(module_name), os.environ.get("NUMBA_BOUNDSCHECK"))
    digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    return Path(get_target_name(), f"{function_name.strip('_')}-{digest}.bin")


def run_compiler(name: str, signature: Signature) -> bytes:
    """Compile one variant of the kernel `name` in a new process, and return the file's content."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "NUMBA_CPU_NAME": get_cpu_name(),
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_DISABLE_JIT": "0",
        "NUMBA_DISABLE_INTEL_SVML": "1",  # Its `exp` and `log` round differently from libm's.
    }
    with TemporaryDirectory() as directory:
        output_path = Path(directory, "object")
        process = subprocess.run(
            [sys.executable, "-P", "-c", _COMPILER_PROGRAM, output_path],
            input=pickle.dumps((name, signature)),
            capture_output=True,
            env=environment,
        )
        if process.returncode:
            details = process.stderr.decode(errors="replace")
            raise RuntimeError(f"Compiling {name} failed:\n{details}")
        return output_path.read_bytes()
