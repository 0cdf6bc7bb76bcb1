"""The handle of a search that runs in the background."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from threading import Event, Thread
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn import config_context, get_config

from foldwise._engine.evaluator import Evaluator
from foldwise._engine.fold import RunCancelled
from foldwise._engine.progress import Progress
from foldwise._utils.public import set_module

if TYPE_CHECKING:
    import pandas as pd


@set_module("foldwise")
class Handle:
    """Returned by a search's `start`. Its fits run in other processes.

    Attributes
    ----------
    done : bool
    progress : Progress
    """

    def __init__(self, search: Any, evaluator: Evaluator, target: Callable[[], None]) -> None:
        self._search, self._evaluator, self._results = search, evaluator, evaluator.results
        self._error: BaseException | None = None
        self._final_progress: Progress | None = None
        # Not `Thread.join`: if it is interrupted, Python marks the running thread as stopped.
        self._ended = Event()
        Thread(target=self._run_search, args=(target, get_config()), daemon=True).start()

    @property
    def done(self) -> bool:
        """Whether the search has ended: finished, failed or cancelled."""
        return self._ended.is_set()

    @property
    def progress(self) -> Progress:
        """`.done` and `.total` candidate-folds, `.fraction`, `.elapsed`, `.eta` and `.best`."""
        return self._final_progress or self._evaluator.monitor.get_progress(self._results)

    def best(self, n: int = 5) -> pd.DataFrame:
        """Return the `n` best candidates so far, by their index in `cv_results_`.

        Candidates with more finished folds come first, since a mean over few folds is noisy.
        """
        import pandas as pd

        results = self._results
        means = results.get_partial_means(self._evaluator.monitor.metric)
        n_done = np.sum(results.done[: len(means)], axis=1)
        table = pd.DataFrame({"mean_test_score": means, "n_done": n_done})
        order = ["n_done", "mean_test_score"]
        table = table.dropna().sort_values(order, ascending=False).head(n)
        params = [results.params[index] for index in table.index]
        columns = pd.DataFrame(params, table.index).add_prefix("param_")
        return table.join(columns).assign(params=params)

    def wait(self, timeout: float | None = None) -> Any:
        """Return the fitted search once it has ended, or raise what `fit` would have raised.

        Ctrl-C, or `timeout` seconds, ends the wait and leaves the search running.
        """
        if not self._ended.wait(timeout):
            raise TimeoutError(f"The search is still running after {timeout:g} s.")
        if self._error:
            raise self._error
        return self._search

    def cancel(self) -> Any:
        """Kill the running fits, and return the search with partial results in `cv_results_`."""
        self._evaluator.stop_event.set()
        self._ended.wait()
        return self._search

    def __repr__(self) -> str:
        final_state = "cancelled" if self._evaluator.stop_event.is_set() else "ended"
        return f"<{final_state if self.done else 'running'} search: {self.progress}>"

    def _run_search(self, target: Callable[[], None], config: dict[str, Any]) -> None:
        try:
            with config_context(**config), self._evaluator:
                target()
        except RunCancelled:
            pass
        except BaseException as error:
            self._error = error
        self._final_progress = replace(self.progress, eta=None)
        self._ended.set()
