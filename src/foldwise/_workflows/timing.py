"""Allocates `--time` to reading, evaluation and the HTML report."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from time import thread_time

from foldwise._workflows.options import RunOptions
from foldwise._workflows.parsing import parse_duration
from foldwise.errors import InputError

# Reserved for the estimate, the output files, and interpreter startup and shutdown.
_FINALIZE_SECONDS, _FINALIZE_FRACTION = 0.8, 0.02
# Reserved for the plots, which are drawn even if they take longer.
_MAX_PLOT_SECONDS, _PLOT_FRACTION = 1.0, 0.1
_EXIT_SECONDS = 0.35  # for the HTML report, and interpreter startup and shutdown
# On a busy machine, imports alone can outlast a short --time.
_MIN_READ_TIMEOUT = 15.0
_ALARMS_PER_TIMEOUT = 4


class _ReadTimeout(BaseException):
    """Not an `Exception`, so that readers do not handle it as a parse error."""


def compute_timeouts(options: RunOptions) -> tuple[float, float] | tuple[None, None]:
    """Return the seconds after the start at which reading and evaluation must end."""
    if options.time is None:
        return None, None
    time_limit = parse_duration(options.time, "--time")
    reserved_seconds = _FINALIZE_SECONDS + _FINALIZE_FRACTION * time_limit
    if not options.no_plots:
        reserved_seconds += min(_MAX_PLOT_SECONDS, _PLOT_FRACTION * time_limit)
    return time_limit - _EXIT_SECONDS, time_limit - reserved_seconds


@contextmanager
def limit_reading_time(timeout: float | None) -> Iterator[None]:
    """Interrupt reading after `timeout` seconds, on platforms that have interval timers.

    Time is counted in alarms. Pending alarms coalesce, so a suspension of any length counts as one.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if timeout is None or not (is_main_thread and hasattr(signal, "setitimer")):
        yield
        return

    timeout = max(timeout, _MIN_READ_TIMEOUT)
    cpu_start, alarm_counter = thread_time(), count(1)

    def handle_alarm(*_: object) -> None:
        # Alarms also coalesce during a long native call, which CPU time accounts for.
        if next(alarm_counter) >= _ALARMS_PER_TIMEOUT or thread_time() - cpu_start >= timeout:
            raise _ReadTimeout

    interval = timeout / _ALARMS_PER_TIMEOUT
    previous_handler = signal.signal(signal.SIGALRM, handle_alarm)
    try:
        signal.setitimer(signal.ITIMER_REAL, interval, interval)
        yield
    except _ReadTimeout:
        raise InputError(
            "--time expired while the table was being read. Increase it, or use a smaller file."
        ) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
