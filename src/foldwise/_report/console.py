"""Writes text blocks to standard output, without interpreting markup or control characters."""

from collections.abc import Mapping, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from foldwise._report.summary_text import ReportField
from foldwise._utils.formatting import escape_unprintable

_LABEL_WIDTH = 8
_MAX_WIDTH, _MAX_NAME_WIDTH = 100, 30


class ConsoleWriter:
    def __init__(self) -> None:
        self._console = Console(highlight=False)
        self._console.width = min(self._console.width, _MAX_WIDTH)

    def print_fields(self, *fields: ReportField, is_last: bool = False) -> None:
        grid = Table.grid(padding=(0, 2))
        grid.add_column(style="bold", min_width=_LABEL_WIDTH, no_wrap=True)
        grid.add_column(overflow="fold")
        for label, text, score in fields:
            grid.add_row(label, _to_rich_text(f"{score}  {text}" if score else text))
        if fields:
            self._print_block(grid, is_last)

    def print_table(self, headings: Mapping[str, str], rows: Sequence[Sequence[object]]) -> None:
        """Print `rows`. `headings` maps each column to "<" or ">". Only the last column wraps."""
        table = Table(box=None, pad_edge=False, header_style="dim")
        for position, (heading, alignment) in enumerate(headings.items(), 1):
            is_last = position == len(headings)
            table.add_column(
                _to_rich_text(heading),
                justify="right" if alignment == ">" else "left",
                overflow="fold" if is_last else "ellipsis",
                no_wrap=not is_last,
                max_width=None if is_last else _MAX_NAME_WIDTH,
            )
        for row in rows:
            table.add_row(*map(_to_rich_text, row))
        self._print_block(table)

    def print_heading(self, text: str) -> None:
        self._console.print(_to_rich_text(text), style="bold")

    def print_text(self, text: str) -> None:
        self._print_block(_to_rich_text(text))

    def print_code(self, code: str) -> None:
        """Print `code` without wrapping, so that it can be pasted."""
        for line in code.split("\n"):
            if line:
                self._console.print(_to_rich_text(line), soft_wrap=True)
        self._console.print()

    def _print_block(self, content: RenderableType, is_last: bool = False) -> None:
        for segments in self._console.render_lines(content, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()  # Rich pads the cells of a table.
            self._console.print(line, soft_wrap=True)
        if not is_last:
            self._console.print()


def _to_rich_text(value: object) -> Text:
    return Text(escape_unprintable(str(value)))
