"""Exceptions and warnings."""

from foldwise._utils.messages import Message as _Message


class InputError(ValueError):
    """An invalid file, option or argument.

    The message is one line with the cause, then the hint. Commands print it and exit with 2.

    Attributes
    ----------
    parameter : str or None
        The name in Python of the parameter whose value is invalid, if there is one.
    hint : str or None
        The sentence that says how to correct the input.
    """

    def __init__(self, message: object, *, parameter: str | None = None, hint: object = None):
        self.parameter = parameter
        self.hint = None if hint is None else _Message(hint)
        super().__init__(_Message(message) if hint is None else _Message(message, " ", hint))


class CheckpointError(InputError):
    """A checkpoint that cannot be read or written. The file is left as it was."""


class AllFitsFailedError(ValueError):
    """Every fit failed. The message is scikit-learn's.

    Attributes
    ----------
    cause : str
        The one-line cause of the last distinct failure.
    """

    def __init__(self, message: str, cause: str = ""):
        super().__init__(message)
        self.cause = cause


class TimeLimitWarning(UserWarning):
    """`time_limit` expired, so the results are incomplete."""


class InexactHint(UserWarning):
    """A long search would be much faster with `exact=False`."""


class AutoWarning(UserWarning):
    """AutoML's model ignores the features, is late, omits a requested one or misses a class."""
