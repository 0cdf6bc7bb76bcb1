"""The `foldwise` entry point: global options and error handling."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from io import TextIOWrapper
from time import monotonic
from typing import Annotated

import typer

from foldwise import __version__
from foldwise._utils.formatting import escape_unprintable
from foldwise._utils.messages import get_cli_text
from foldwise._workflows.options import Invocation
from foldwise.cli._commands import app
from foldwise.errors import InputError

_EXIT_INPUT_ERROR, _EXIT_INTERNAL_ERROR = 2, 1


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"foldwise {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", metavar="", callback=_show_version, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Select, tune and evaluate scikit-learn models on a table.

    Example: foldwise tune sklearn-wine
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    start_time = monotonic()
    if arguments is None:  # Skip the final garbage collection, which takes about 0.5 s.
        atexit.register(gc.freeze)
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            if not sys.warnoptions:  # The summary includes the relevant library warnings.
                warnings.simplefilter("ignore")
            command = typer.main.get_command(app)
            invocation = Invocation(start_time, tuple(arguments))
            return command.main(arguments, "foldwise", standalone_mode=False, obj=invocation) or 0
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        hint = f"See '{context.command_path if context else 'foldwise'} --help'."
        cause = error.format_message()
        return _report_error(f"{cause}{'.' * (cause[-1] not in '.?')} {hint}", _EXIT_INPUT_ERROR)
    except (InputError, ConnectionError) as error:
        return _report_error(get_cli_text(error), _EXIT_INPUT_ERROR)
    except MemoryError:
        return _report_error("Out of memory. Use --sample or fewer --jobs.", _EXIT_INPUT_ERROR)
    except Exception as error:
        if os.environ.get("FOLDWISE_DEBUG"):
            raise
        cause = f"{type(error).__name__}: {get_cli_text(error)}".rstrip(".")
        return _report_error(
            f"Unexpected {cause}. Set FOLDWISE_DEBUG=1 for the traceback.", _EXIT_INTERNAL_ERROR
        )


def _report_error(message: str, exit_code: int) -> int:
    print(f"Error: {escape_unprintable(' '.join(message.splitlines()).strip())}", file=sys.stderr)
    return exit_code
