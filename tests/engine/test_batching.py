import numpy as np
import pytest

from foldwise._engine import batching
from foldwise._engine.batching import merge_batches
from foldwise._engine.protocol import BatchPredictions, Fallback


@pytest.fixture
def clock(monkeypatch):
    seconds = [0.0]
    monkeypatch.setattr(batching, "perf_counter", lambda: seconds[0])
    return seconds


def iter_batches(clock, durations):
    """Yield one batch per duration, all in the same array."""
    output = np.empty((1, 2))
    for member, duration in enumerate(durations):
        clock[0] += duration
        output[:] = member
        yield BatchPredictions([member], {"predict": output})


def test_fast_batches_merged(clock):
    (merged,) = merge_batches(iter_batches(clock, [0, 0, 0]))
    assert (merged.members, merged.n_fits) == ([0, 1, 2], 3)
    assert merged.outputs["predict"].tolist() == [[0, 0], [1, 1], [2, 2]]


def test_slow_batch_ends_merging(clock):
    batches = merge_batches(iter_batches(clock, [0, 9, 0, 0]))
    assert [batch.members for batch in batches] == [[0, 1], [2], [3]]


def test_buffer_flushed_before_error(clock):
    def iter_failing():
        yield from iter_batches(clock, [0, 0])
        yield Fallback([2], "reason")
        yield BatchPredictions([3], {"predict": np.zeros((1, 2), np.float32)})
        raise ValueError("failure")

    batches = merge_batches(iter_failing())
    assert [next(batches).members for _ in range(3)] == [[2], [0, 1], [3]]
    with pytest.raises(ValueError, match="failure"):
        next(batches)
