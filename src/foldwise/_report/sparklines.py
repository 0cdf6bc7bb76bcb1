"""A column's histogram and target distribution, as SVG paths in a 100 by 100 box.

They do not use Matplotlib, so a page can have hundreds.
"""

from collections.abc import Sequence
from typing import NamedTuple

from foldwise._report.profiles import ColumnHistogram

_MIN_BIN_SIZE = 5  # Target fractions of smaller bins are too noisy to show.
_BAR_WIDTH = 0.88  # of a bin's width


class Sparklines(NamedTuple):
    """SVG paths of the bin counts, the missing count, and each target bin's fractions."""

    histogram: str
    missing: str
    fractions: Sequence[str]
    tooltips: Sequence[tuple[float, float, str]]  # a bin's left edge, width and description


def build_sparklines(histogram: ColumnHistogram) -> Sparklines:
    has_missing = any(histogram.missing)
    counts = [*histogram.counts, *[histogram.missing] * has_missing]
    names = [*histogram.bins, *["missing"] * has_missing]
    sizes = list(map(sum, counts))
    step = 100 / len(counts)

    def format_bar(index: int, bottom: float, height: float) -> str:
        width = step * _BAR_WIDTH
        return f"M{index * step:.1f} {100 - bottom:.0f}h{width:.1f}v{-height:.0f}h{-width:.1f}z"

    # Non-empty bins get a minimum height.
    bars = [
        format_bar(index, 0, max(100 * n / max(sizes), 3 * bool(n)))
        for index, n in enumerate(sizes)
    ]
    # Bars are cumulative: each is partly covered by that of the next target bin.
    fractions = [
        "".join(
            format_bar(index, 0, 100 * sum(bin_counts[target_bin:]) / sizes[index])
            for index, bin_counts in enumerate(counts)
            if bin_counts[target_bin] and sizes[index] >= _MIN_BIN_SIZE
        )
        for target_bin in range(len(histogram.missing))
    ]
    tooltips = [
        (round(index * step, 1), round(step, 1), f"{name}: {size:,}")
        for index, (name, size) in enumerate(zip(names, sizes, strict=True))
    ]
    n_bins = len(histogram.bins)
    return Sparklines("".join(bars[:n_bins]), "".join(bars[n_bins:]), fractions, tooltips)
