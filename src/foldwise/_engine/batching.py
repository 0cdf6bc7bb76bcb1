"""Merges a shortcut's small batches, since each has a fixed cost for scoring and recording."""

from collections.abc import Iterator
from time import perf_counter

import numpy as np

from foldwise._engine.protocol import BatchPredictions, Fallback

_MAX_BUFFER_SECONDS = 0.05
_MAX_BUFFER_BYTES = 2**19


def merge_batches(
    batches: Iterator[BatchPredictions | Fallback],
) -> Iterator[BatchPredictions | Fallback]:
    """Yield `batches`, concatenating consecutive predictions until one is slow to compute.

    A slow batch ends the merging, so that an interruption never loses an expensive result.
    """
    buffer: list[BatchPredictions] = []
    n_bytes, flush_time = 0, perf_counter()
    previous_time = flush_time
    try:
        for batch in batches:
            if isinstance(batch, Fallback):
                yield batch
                continue
            if buffer and not _are_compatible(buffer[0], batch):
                yield from _flush_buffer(buffer)
            now = perf_counter()
            is_slow = now - previous_time > _MAX_BUFFER_SECONDS
            n_bytes += sum(output.nbytes for output in batch.outputs.values())
            if is_slow or n_bytes > _MAX_BUFFER_BYTES or now - flush_time > _MAX_BUFFER_SECONDS:
                buffer.append(batch)
                yield from _flush_buffer(buffer)
                n_bytes, flush_time = 0, perf_counter()
            else:  # The shortcut may overwrite its arrays.
                outputs = {method: output.copy() for method, output in batch.outputs.items()}
                buffer.append(batch._replace(members=list(batch.members), outputs=outputs))
            if is_slow:
                break
            previous_time = perf_counter()
    except Exception:
        yield from _flush_buffer(buffer)
        raise
    yield from _flush_buffer(buffer)
    yield from batches


def _are_compatible(first: BatchPredictions, second: BatchPredictions) -> bool:
    return first.classes is second.classes and _get_layout(first) == _get_layout(second)


def _get_layout(batch: BatchPredictions) -> dict[str, object]:
    return {method: (output.dtype, output.shape[1:]) for method, output in batch.outputs.items()}


def _flush_buffer(buffer: list[BatchPredictions]) -> Iterator[BatchPredictions]:
    """Empty `buffer`, and yield the concatenation of its batches if there are any."""
    batches = buffer.copy()
    buffer.clear()
    if len(batches) <= 1:
        yield from batches
        return
    outputs = {
        method: np.concatenate([batch.outputs[method] for batch in batches])
        for method in batches[0].outputs
    }
    members = [member for batch in batches for member in batch.members]
    n_fits = sum(batch.n_fits for batch in batches if len(batch.members))
    yield BatchPredictions(members, outputs, batches[0].classes, n_fits)
