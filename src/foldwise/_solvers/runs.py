"""The record that describes one run of an iterative solver. `driver` reads and resumes it."""

from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_function

#: One element of a structured array. Compiled code reads and writes its fields in place.
type Record = Any

EPSILON = float(np.finfo(np.float64).eps)

# The status of a run. It can resume from TOL_REACHED with a lower `tol`, and from MAX_ITER_REACHED
# with a higher `max_iter`. STALLED counts as converged for every `tol`, and ABORTED for none.
# FAILED is a non-finite value, or a rare branch of the original solver that is not implemented.
IDLE, RUNNING, TOL_REACHED, MAX_ITER_REACHED, STALLED, ABORTED, FAILED = range(7)


def make_record_dtype(integer_fields: str, float_fields: str) -> np.dtype:
    fields = [(name, np.int64) for name in integer_fields.split()]
    return np.dtype((np.record, fields + [(name, np.float64) for name in float_fields.split()]))


def make_run_dtype(integer_fields: str = "", float_fields: str = "") -> np.dtype:
    """Return the dtype of a run with further fields. A new run has zeros in all of them."""
    return make_record_dtype(
        f"status phase n_iter max_iter {integer_fields}", f"tol {float_fields}"
    )


@jit_function
def update_status(run: Record, is_within_tol: bool, is_stalled: bool) -> bool:
    """Apply the stopping rule, and return whether `run` continues.

    `max_iter` comes first: scikit-learn warns even if the last iteration converges.
    """
    if run.n_iter >= run.max_iter:
        run.status = MAX_ITER_REACHED
    elif is_within_tol:
        run.status = TOL_REACHED
    elif is_stalled:
        run.status = STALLED
    return run.status == RUNNING
