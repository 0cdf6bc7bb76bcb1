"""Runs scikit-learn's own classes and functions on foldwise, with no change to the code.

Use `python -m foldwise.accel script.py`, `%load_ext foldwise.accel`, or `install()`.
"""

from typing import Any

from foldwise.accel._patches import apply_patches, remove_patches
from foldwise.accel._workers import set_inherited_installer, stop_idle_workers

__all__ = ["install", "uninstall"]


def install() -> None:
    """Accelerate scikit-learn in this process and in the workers that it starts.

    It also applies to names that are already imported. Calling it again has no effect.
    """
    if apply_patches():
        set_inherited_installer(apply_patches)
        stop_idle_workers()


def uninstall() -> None:
    """Restore scikit-learn's own code."""
    if remove_patches():
        set_inherited_installer(None)
        stop_idle_workers()


def load_ipython_extension(ipython: Any) -> None:
    install()


def unload_ipython_extension(ipython: Any) -> None:
    uninstall()
