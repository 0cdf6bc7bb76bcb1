"""The processor level that kernels are compiled for."""

from functools import cache
from typing import Any

from llvmlite import binding as llvm

_X86_64_V3_FEATURES = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")


@cache
def get_cpu_name() -> str:
    """Return the most capable portable CPU level that the host supports."""
    if not llvm.get_process_triple().startswith("x86_64"):
        return "generic"
    features = llvm.get_host_cpu_features()
    return "x86-64-v3" if all(map(features.get, _X86_64_V3_FEATURES)) else "x86-64"


def get_target_name() -> str:
    """Return the architecture, operating system and CPU level, without any version number."""
    triple = llvm.get_triple_parts(llvm.get_process_triple())
    return f"{triple.Arch}-{triple.OS}-{get_cpu_name()}"


def create_target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(get_cpu_name(), opt=3, reloc=relocation, jit=True)
