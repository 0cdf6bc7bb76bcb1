"""Distinguishes user code, which can be edited at any time, from installed packages."""

import os
import sys
import sysconfig
import time
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path


def is_installed(module: str) -> bool:
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names or package == "foldwise":
        return True
    file = getattr(sys.modules.get(package), "__file__", None)
    return package != "__main__" and isinstance(file, str) and _is_in_site_packages(file)


@cache
def get_installed_version(module: str) -> str | None:
    """Return the version of the installed package containing `module`, or None for user code."""
    package = module.partition(".")[0]
    if not is_installed(package):
        return None
    if package in sys.stdlib_module_names:
        return sysconfig.get_python_version()
    if version := getattr(sys.modules[package], "__version__", None):
        return str(version)
    distributions = metadata.packages_distributions().get(package, ())
    return " ".join(map(metadata.version, distributions)) or None


def is_user_code_modified(since: float) -> bool:
    """Return whether an imported user module was modified after the Unix time `since`.

    The main script is excluded, since its code is sent with every task.
    """
    packages = {name.partition(".")[0] for name in list(sys.modules)} - {"__main__"}
    user_prefixes = tuple(f"{package}." for package in packages if not is_installed(package))
    for name, module in list(sys.modules.items()) if user_prefixes else ():
        if f"{name}.".startswith(user_prefixes):
            with suppress(OSError, KeyError, TypeError):
                if since < os.stat(vars(module)["__file__"]).st_mtime <= time.time():
                    return True
    return False


@cache
def _is_in_site_packages(file: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
