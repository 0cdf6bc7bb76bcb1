"""Makes worker processes install the patches when they start."""

import multiprocessing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from joblib.externals.loky import get_reusable_executor


@dataclass
class _Installer:
    """Calls `install` in the process that unpickles it, and remains there for its children."""

    install: Callable[[], object]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.install()


def set_inherited_installer(install: Callable[[], object] | None) -> None:
    """Every new `multiprocessing.Process`, also loky's, gets a copy of its parent's `_config`."""
    config = multiprocessing.current_process()._config  # type: ignore[attr-defined]
    config["foldwise_installer"] = _Installer(install) if install else None


def stop_idle_workers() -> None:
    """Stop joblib's reusable workers, after their current tasks, so that new ones start."""
    if any("Loky" in child.name for child in multiprocessing.active_children()):
        get_reusable_executor(reuse=True).shutdown()
