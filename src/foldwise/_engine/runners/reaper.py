"""A small process that kills workers and removes temporary files after the parent exits.

It waits for EOF on a pipe, which occurs however the parent dies. A watchdog thread in the workers
would not run while a fit holds the GIL.
"""

import atexit
import json
import os
import subprocess
import sys
from contextlib import suppress
from functools import cache
from threading import Lock

import psutil

_lock = Lock()


def register_cleanup(item: int | str) -> None:
    """Register a process ID to kill, or a file path to remove, when this process exits."""
    with _lock, suppress(OSError):
        pipe = _start_reaper(os.getpid()).stdin
        assert pipe
        pipe.write(json.dumps(item).encode() + b"\n")


def kill_tree(process: psutil.Process) -> None:
    """Kill `process` and its descendants. psutil guards against PID reuse."""
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                member.kill()


@cache
def _start_reaper(parent_pid: int) -> subprocess.Popen[bytes]:
    reaper = subprocess.Popen(
        [sys.executable, "-P", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        env={**os.environ, "PYTHONPATH": os.path.dirname(psutil.__path__[0])},
        start_new_session=True,  # does not receive the signal that terminates the parent
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same on Windows
    )
    atexit.register(_stop_reaper, reaper)
    return reaper


def _stop_reaper(reaper: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):  # A forked child may still hold the pipe.
        reaper.communicate(timeout=1)


def _main() -> None:
    processes, paths = set(), set()
    for line in sys.stdin:
        if isinstance(item := json.loads(line), str):
            paths.add(item)
        else:
            with suppress(psutil.Error):
                processes.add(psutil.Process(item))
    for process in processes:
        kill_tree(process)
    for path in paths:
        with suppress(OSError):
            os.remove(path)


if __name__ == "__main__":
    _main()
