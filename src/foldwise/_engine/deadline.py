"""The time limit of a call, divided among planning, searching and refitting."""

from collections.abc import Callable
from time import monotonic

_UPDATE_INTERVAL = 0.05  # seconds
_NO_RESERVE_FRACTION = 0.2  # Most jobs that meet the limit finish within this fraction.


class DeadlineExceeded(BaseException):
    """Unwinds a runner. Not an `Exception`, so it is never handled as a failed fit."""


class Deadline:
    """Counts from construction. With `limit=None`, it never expires."""

    def __init__(self, limit: float | None) -> None:
        self._limit = limit or float("inf")
        self._start_time = monotonic()
        self._reserve = 0.0
        self._next_update = self._start_time + _NO_RESERVE_FRACTION * self._limit

    @property
    def elapsed(self) -> float:
        return monotonic() - self._start_time

    @property
    def remaining(self) -> float:
        return self._limit - self.elapsed

    def take_fraction(self, fraction: float) -> Deadline:
        """Return a deadline for `fraction` of the remaining time."""
        return Deadline(fraction * self.remaining)

    def check_remaining(self, estimate_reserve: Callable[[], float]) -> None:
        """Raise `DeadlineExceeded` if less than `estimate_reserve()` seconds remain."""
        if (now := monotonic()) > self._next_update:
            self._reserve = estimate_reserve()
            self._next_update = now + max(_UPDATE_INTERVAL, 10 * (monotonic() - now))
        if self.remaining < self._reserve:
            raise DeadlineExceeded
