"""The command-line interface. Slow imports are deferred until a command runs."""

from foldwise.cli._app import main

__all__ = ["main"]
