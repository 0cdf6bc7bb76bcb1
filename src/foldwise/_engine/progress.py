"""The progress of a run, and its display."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from foldwise._engine.execution import inside_task
from foldwise._engine.tasks import FitOutcome
from foldwise._utils.public import set_module

_BAR_WIDTH = 24


@set_module("foldwise")
@dataclass(frozen=True, repr=False)
class Progress:
    """The progress of a run.

    Attributes
    ----------
    done, total : int
        Numbers of candidate-folds. `fraction` is their ratio.
    elapsed, eta : float
        Elapsed and estimated remaining seconds. `eta` is None until there is a result.
    best : float or None
        The best mean score among the candidates with the most completed folds.
    """

    done: int
    total: int
    elapsed: float
    eta: float | None = None
    best: float | None = None
    is_loss: bool = False  # `best` is a negated loss, displayed as the loss.

    @property
    def fraction(self) -> float:
        return self.done / self.total if self.total else 0.0

    def __repr__(self) -> str:
        filled = int(self.fraction * _BAR_WIDTH)
        parts = [
            f"{'#' * filled:-<{_BAR_WIDTH}} {self.fraction:4.0%}",
            f"{self.done:,}/{self.total:,}",
        ]
        parts.append(_format_duration(self.elapsed))
        if self.eta is not None and self.done < self.total:
            parts.append(f"ETA {_format_duration(self.eta)}")
        if self.best is not None:
            parts.append(
                f"least loss {-self.best:.4g}" if self.is_loss else f"best {self.best:.4g}"
            )
        return "  ".join(parts)


class ProgressBar:
    """A single line, updated in place on standard error or in a notebook cell."""

    def __init__(self) -> None:
        self._length = 0
        self._display_handle: Any = None

    @classmethod
    def from_option(cls, option: bool | str) -> ProgressBar | None:
        is_interactive = _is_in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
        is_enabled = is_interactive if option == "auto" else option
        return cls() if is_enabled and not inside_task.get() else None

    def show_progress(self, progress: Progress) -> None:
        self._write_line(str(progress))

    def close(self) -> None:
        if self._length:
            self._write_line("")

    def _write_line(self, text: str) -> None:
        if not _is_in_notebook():
            print(f"\r{text:<{self._length}}\r", end="", file=sys.stderr, flush=True)
        elif self._display_handle is None:
            display = sys.modules["IPython.display"].display
            self._display_handle = display({"text/plain": text}, raw=True, display_id=True)
        else:
            self._display_handle.update({"text/plain": text}, raw=True)
        self._length = len(text)


def format_verbose_line(
    outcome: FitOutcome, member: int, params: Mapping[str, Any], n_splits: int, verbose: int
) -> str:
    """Format one finished fit like scikit-learn's `verbose` output."""
    text = ", ".join(f"{name}={params[name]}" for name in sorted(params)) + (";" if params else "")
    names = [name for subset, name in outcome.scores if subset == "test"] if verbose > 2 else []
    for name in sorted(names, key=str):
        test = f"{outcome.scores['test', name][member]:.3f}"
        train = outcome.scores.get(("train", name))
        train_test = (
            f"(test={test})" if train is None else f"(train={train[member]:.3f}, test={test})"
        )
        text += (
            f" {name}: {train_test}" if name else f", score={test if train is None else train_test}"
        )
    text += f" total time={outcome.fit_time + outcome.score_time:6.1f}s"
    prefix = f"[CV {outcome.split + 1}/{n_splits}] END " if verbose > 2 else "[CV] END "
    return f"{prefix}{text:.>{80 - len(prefix)}}"


def _format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def _is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
