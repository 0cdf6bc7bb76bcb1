"""Renders the charts of a page. A failure in one chart does not affect the others."""

import os
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from io import BytesIO
from threading import Timer
from typing import Any, NamedTuple

import numpy as np

from foldwise._utils.formatting import escape_unprintable
from foldwise._utils.messages import get_cli_text

_MAX_BYTES = 2_000_000  # total for the figures of a page
_MAX_VECTOR_POINTS = 1000  # Larger collections are rasterized to reduce the file size.
_PRELOADED_MODULES = ("matplotlib.figure", "matplotlib.backends.backend_svg")
_PRELOAD_DELAY = 2.0  # seconds, so that the main thread finishes its own imports first
_WIDE_INCHES, _PIXELS_PER_INCH = 7.5, 96
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # The browser renders the text, with fonts for every script.
    "svg.hashsalt": "foldwise",
}


@dataclass(frozen=True)
class ChartSpec:
    """The specification of a plot.

    caption, alt : how to interpret the plot, and its alternative text.
    draw : a callable that takes `ax=`.
    is_wide : whether it needs the full page width.
    section : the section of the page that shows it.
    """

    title: str
    caption: str
    alt: str
    draw: Callable[..., Any]
    is_wide: bool = False
    section: str = "plots"


class RenderedFigure(NamedTuple):
    chart: ChartSpec
    source: str  # a data URL
    width: int
    height: int


@dataclass(frozen=True)
class FigureSet:
    """Rendered figures, and notes on those that were omitted."""

    figures: Sequence[RenderedFigure] = ()
    notes: Sequence[str] = ()


def defer_plot(function_name: str, data: Any, **kwargs: Any) -> Callable[..., Any]:
    """Return a callable that lazily imports and calls a function of `foldwise.plot`."""

    def draw(ax: Any) -> None:
        getattr(import_module("foldwise.plot"), function_name)(data, ax=ax, **kwargs)

    return draw


def render_charts(charts: Sequence[ChartSpec]) -> FigureSet:
    """Draw all `charts` in order, even after the time limit has expired."""
    figures: list[RenderedFigure] = []
    notes: list[str] = []
    for chart in charts:
        with report_errors(f"{chart.title} could not be drawn", notes.append):
            figure = _render_chart(chart)
            if sum(len(item.source) for item in (*figures, figure)) > _MAX_BYTES:
                notes.append(f"{chart.title} was omitted to limit the file size.")
            else:
                figures.append(figure)
    return FigureSet(figures, notes)


@contextmanager
def report_errors(message: str, callback: Callable[[str], object]) -> Iterator[None]:
    """Pass any exception to `callback` as text, or re-raise it if FOLDWISE_DEBUG is set."""
    try:
        yield
    except Exception as error:
        if os.environ.get("FOLDWISE_DEBUG"):
            raise
        cause = f"{type(error).__name__}: {get_cli_text(error).rstrip('.')}"
        callback(escape_unprintable(f"{message} ({cause})."))


@contextmanager
def preload_matplotlib(enabled: bool) -> Iterator[None]:
    """Import most of Matplotlib in a thread while this process waits for workers.

    Importing `matplotlib` or pyplot swaps the warning filters, which in a thread could suppress
    a warning. So `matplotlib` is imported synchronously here, and pyplot with the first plot.
    """
    if not enabled:
        yield
        return
    _try_import("matplotlib")
    timer = Timer(_PRELOAD_DELAY, _try_import, _PRELOADED_MODULES)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def _try_import(*names: str) -> None:
    with suppress(Exception):  # The error recurs, and is reported, at the first plot.
        for name in names:
            import_module(name)


def _render_chart(chart: ChartSpec) -> RenderedFigure:
    from matplotlib import style

    from foldwise.plot import detached

    with style.context(_STYLE, after_reset=True):
        ax = detached(_WIDE_INCHES) if chart.is_wide else detached()
        chart.draw(ax=ax)
        figure: Any = ax.figure
        for points in ax.collections:
            if np.size(points.get_offsets()) > 2 * _MAX_VECTOR_POINTS:
                points.set_rasterized(True)
        figure.savefig(svg := BytesIO(), format="svg", dpi=200, metadata={"Date": None})
    width, height = (round(_PIXELS_PER_INCH * inches) for inches in figure.get_size_inches())
    source = f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
    return RenderedFigure(chart, source, width, height)
