"""Colors, markers and font sizes."""

from typing import Any

# The colorblind-safe Okabe-Ito palette, without its low-contrast yellow.
BLUE, ORANGE, GREEN, GRAY = "#0072B2", "#E69F00", "#009E73", "#666666"
PALETTE = (BLUE, ORANGE, GREEN, "#CC79A7", "#56B4E9", "#D55E00", "#222222")
LIGHT_BLUE, LIGHT_GRAY = "#B3D5E8", "#C4C4C4"
#: Sequential, with monotonic lightness, so it is also readable in grayscale.
COLORMAP = "viridis"

LABEL_SIZE, TEXT_SIZE, MIN_FONT_SIZE = 10.0, 9.0, 6.5

# Both lengths are coprime with len(PALETTE), so a repeated color gets a different style.
_MARKERS = "os^DvPX*"
_LINE_STYLES = ("-", "--", "-.", (0, (1, 1)), (0, (6, 1, 1, 1, 1, 1)), (0, (8, 2)))


def get_color(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def get_marker_style(index: int) -> dict[str, Any]:
    """Return the color and marker of series `index`. The first 56 are unique."""
    return {"color": get_color(index), "marker": _MARKERS[index % len(_MARKERS)]}


def get_line_style(index: int) -> dict[str, Any]:
    """Return the color and line style of series `index`. The first 42 are unique."""
    return {"color": get_color(index), "linestyle": _LINE_STYLES[index % len(_LINE_STYLES)]}
