"""Compact HTML representation of results in notebooks.

Styles are inline and colors are inherited, so the HTML does not affect the page and works with
any theme. All input is escaped.
"""

from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from foldwise._utils.formatting import format_compact

if TYPE_CHECKING:
    from pandas import DataFrame

_MAX_ROWS, _MAX_COLUMNS, _MAX_CELL_LENGTH, _MAX_TEXT_LENGTH = 10, 10, 160, 1000

_BORDER = "1px solid rgba(128,128,128,.4)"
_CARD_STYLE = f"border:{_BORDER};border-radius:6px;padding:.7em 1em;max-width:56em;line-height:1.4"
_FIELDS_STYLE = "display:grid;grid-template-columns:auto minmax(0,1fr);gap:.1em 1em;margin-top:.4em"
_TABLE_STYLE = "border-collapse:collapse;table-layout:auto;margin:.6em 0 0;color:inherit"
_CELL_STYLE = f"padding:.2em .6em;border-bottom:{_BORDER};vertical-align:top"
_MUTED_STYLE = "opacity:.75"
# Prevents MathJax from rendering text between dollar signs as a formula.
_NO_MATHJAX_CLASSES = "tex2jax_ignore mathjax_ignore"


def render_card(
    title: str,
    fields: Sequence[tuple[str, str]],
    table: DataFrame | None = None,
    notes: Sequence[str] = (),
) -> str:
    """Return HTML with `title`, (label, value) `fields`, `notes` and the top left of `table`.

    The index of `table` is shown if it is named or not of integer dtype.
    """
    pairs = (
        _render_tag("div", _MUTED_STYLE, _escape_text(label))
        + _render_tag("div", "", _escape_text(value))
        for label, value in fields
    )
    parts = [
        _render_tag("div", "font-weight:600", _escape_text(title)),
        _render_tag("div", _FIELDS_STYLE, "".join(pairs)) if fields else "",
        *(_render_tag("div", "margin-top:.4em", _escape_text(note)) for note in notes),
        "" if table is None else _render_table(table),
    ]
    style = f"{_CARD_STYLE};overflow-wrap:break-word"
    return f'<div class="{_NO_MATHJAX_CLASSES}" style="{style}">{"".join(parts)}</div>'


def _render_table(table: DataFrame) -> str:
    preview = table.iloc[:_MAX_ROWS, :_MAX_COLUMNS]
    if table.index.name is not None or table.index.dtype.kind not in "iu":
        preview = preview.reset_index(
            names=[name or "" for name in table.index.names], allow_duplicates=True
        )
    alignments = ["right" if dtype.kind in "iuf" else "left" for dtype in preview.dtypes]
    cells = preview.astype(object).where(preview.notna(), None).to_numpy()
    head = _render_tag("thead", "", _render_row("th", preview.columns, alignments))
    body = _render_tag("tbody", "", "".join(_render_row("td", row, alignments) for row in cells))
    html = _render_tag("div", "overflow-x:auto", _render_tag("table", _TABLE_STYLE, head + body))
    if len(table) > _MAX_ROWS or table.shape[1] > _MAX_COLUMNS:
        caption = f"Preview of {len(table):,} rows and {table.shape[1]:,} columns"
        html += _render_tag("div", f"{_MUTED_STYLE};font-size:.9em;margin-top:.3em", caption)
    return html


def _render_row(tag: str, values: Iterable[Any], alignments: Sequence[str]) -> str:
    cells = (
        _render_tag(
            tag,
            f"{_CELL_STYLE};text-align:{alignment}",
            _escape_text(format_compact(value), _MAX_CELL_LENGTH),
        )
        for value, alignment in zip(values, alignments, strict=True)
    )
    return _render_tag("tr", "background:none", "".join(cells))


def _render_tag(name: str, style: str, html: str) -> str:
    attribute = f' style="{style}"' if style else ""
    return f"<{name}{attribute}>{html}</{name}>"


def _escape_text(text: str, max_length: int = _MAX_TEXT_LENGTH) -> str:
    return escape(text if len(text) <= max_length else f"{text[: max_length - 1]}…")
