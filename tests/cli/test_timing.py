"""The timeout for reading a table, with alarms raised by the test."""

import signal

import pytest

from foldwise._workflows import timing
from foldwise.errors import InputError

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no interval timers")


def test_single_alarm_after_a_suspension_does_not_interrupt_reading():
    alarm_count = 0
    with pytest.raises(InputError, match="being read"), timing.limit_reading_time(600):  # noqa: PT012
        for _ in range(10):
            alarm_count += 1
            signal.raise_signal(signal.SIGALRM)
    assert alarm_count == 4


def test_single_alarm_after_a_long_native_call_interrupts_reading(monkeypatch):
    monkeypatch.setattr(timing, "thread_time", iter([0, 601]).__next__)
    with pytest.raises(InputError, match="being read"), timing.limit_reading_time(600):
        signal.raise_signal(signal.SIGALRM)
