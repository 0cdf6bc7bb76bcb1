import copy
import json
import pickle

import pytest

from foldwise._engine.summary import summarize_traceback
from foldwise._utils.messages import Message, Wording, format_parameter, get_cli_text
from foldwise.errors import AllFitsFailedError, InputError

TIME_LIMIT = format_parameter("time_limit")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("time_limit",), ("time_limit", "--time")),
        (("fit_timeout",), ("fit_timeout", "--fit-timeout")),
        (("decimal", ","), ("decimal=','", "--decimal ,")),
        (("random_state", 0), ("random_state=0", "--seed 0")),
    ],
)
def test_format_parameter(arguments, expected):
    assert format_parameter(*arguments) == expected


def test_message_nested_parts():
    error = TimeoutError(Message(t"{TIME_LIMIT} expired"))
    message = Message("Error: ", t"{error}; {Message(Wording('call', 'run'))} again.")
    assert message == json.loads(json.dumps(message)) == "Error: time_limit expired; call again."
    assert get_cli_text(message) == "Error: --time expired; run again."


def test_message_conversion_and_format_spec():
    name = "a"
    message = Message(t"{name!r} {1234.5:,.1f} {name!r:>4}")
    assert message == get_cli_text(message) == "'a' 1,234.5  'a'"


def test_user_text_is_not_rewritten():
    column = "time_limit_days"
    assert get_cli_text(Message(t"{column}, {TIME_LIMIT}")) == "time_limit_days, --time"
    assert get_cli_text(column) == get_cli_text(ValueError(column)) == column


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_preserve_wordings_and_fields(clone):
    message = clone(Message(TIME_LIMIT))
    assert (message, get_cli_text(message)) == TIME_LIMIT
    error = clone(InputError("Too slow.", parameter="time_limit", hint=t"Increase {TIME_LIMIT}."))
    assert (error.parameter, error.hint) == ("time_limit", "Increase time_limit.")
    assert str(error) == "Too slow. Increase time_limit."
    assert get_cli_text(error) == "Too slow. Increase --time."
    assert get_cli_text(clone(AllFitsFailedError("All failed.", message)).cause) == "--time"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("numpy.linalg.LinAlgError: a.b is singular.", "LinAlgError: a.b is singular."),
        ("ValueError: a.b: invalid", "ValueError: a.b: invalid"),
    ],
)
def test_traceback_summary_omits_module_for_commands(line, expected):
    summary = summarize_traceback(f"Traceback (most recent call last):\n  File x\n{line}\n")
    assert (summary, get_cli_text(summary)) == (line, expected)
