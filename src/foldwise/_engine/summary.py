"""Ranks and error summaries. Free of scikit-learn imports, for the checkpoint reader."""

import numpy as np

from foldwise._utils.messages import Message, Wording


def rank_scores(means: np.ndarray) -> np.ndarray:
    """Rank in descending order from 1. Ties share the lowest rank, and NaN ranks last."""
    return (np.sort(-means).searchsorted(-means) + 1).astype(np.int32)


def summarize_traceback(error: str) -> str:
    """Return the exception line of a formatted traceback.

    The command-line wording omits the module of the exception class.
    """
    if isinstance(error, Message):
        return Message(Wording(error.strip(), error.cli_text.strip()))
    lines = error.rpartition("Traceback (most recent call last):\n")[2].splitlines()
    line = next((line for line in lines if line and not line.startswith(" ")), error).strip()
    *modules, class_name = line.partition(":")[0].split(".")
    if modules and all(map(str.isidentifier, (*modules, class_name))):
        return Message(Wording(line, line.split(".", len(modules))[-1]))
    return line
