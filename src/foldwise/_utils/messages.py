"""Messages whose wording differs between Python and the command line."""

from string.templatelib import Interpolation, Template, convert
from typing import Any, NamedTuple, Self

# Any other parameter's flag is its name with hyphens.
_FLAGS = {
    "groups": "--group",
    "include": "--model",
    "max_evals": "--trials",
    "n_jobs": "--jobs",
    "random_state": "--seed",
    "scoring": "--metric",
    "time_limit": "--time",
    "y": "--target",
}


class Wording(NamedTuple):
    """Part of a message, as Python shows it and as the command line does."""

    python: str
    cli: str


def format_parameter(name: str, value: object = None) -> Wording:
    """Return `name` or `name=value` for Python, and `--flag` or `--flag value` for commands."""
    flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
    return Wording(name, flag) if value is None else Wording(f"{name}={value!r}", f"{flag} {value}")


class Message(str):
    """A string in the wording for Python, which also carries the wording for the command line.

    It is built from strings, template strings, `Wording` pairs, other messages and exceptions.
    The values that a template string interpolates may be any of these too.
    """

    cli_text: str

    def __new__(cls, *parts: object) -> Self:
        wordings = [_get_wording(part) for part in parts]
        message = super().__new__(cls, "".join(wording.python for wording in wordings))
        message.cli_text = "".join(wording.cli for wording in wordings)
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (_get_wording(self),)


def get_cli_text(value: object) -> str:
    """Return a message, a plain string or an exception in the wording for the command line."""
    return _get_wording(value).cli


def _get_wording(value: object) -> Wording:
    match value:
        case Wording():
            return value
        case Message():
            return Wording(str(value), value.cli_text)
        case Template():
            return _get_wording(Message(*value))
        case BaseException(args=(Message() as message,)):
            return _get_wording(message)
        case Interpolation(operand, _, None, ""):
            return _get_wording(operand)
        case Interpolation(operand, _, conversion, format_spec):
            return _get_wording(format(convert(operand, conversion), format_spec))
    return Wording(str(value), str(value))
