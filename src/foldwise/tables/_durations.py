"""Parse clock times and durations as seconds."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

#: The unit that marks a column of clock times or durations.
UNIT = "h:mm:ss"

_COMPONENT_SECONDS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_SUFFIXES = {
    "days": "d|[Dd]ays?",
    "hours": "h|[Hh](?:ou)?rs?",
    "minutes": "m|[Mm]in(?:ute)?s?",
    "seconds": "s|[Ss]ec(?:ond)?s?",
}
_AMOUNT = r"\d{1,9}(?:\.\d+)?"
_DURATION = "".join(
    rf"(?:(?P<{name}>{_AMOUNT}) ?(?:{suffixes})\.?,? *)?" for name, suffixes in _SUFFIXES.items()
)
_ISO_DURATION = r"P(?:(?P<days>\d+)D)?T" + "".join(
    rf"(?:(?P<{name}>{_AMOUNT}){name[0].upper()})?" for name in ("hours", "minutes", "seconds")
)
_MINUTES_AND_SECONDS = r":(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"
_CLOCK_24 = rf"(?:(?P<days>\d+) days?,? )?(?P<hours>\d{{1,3}}){_MINUTES_AND_SECONDS}"
_CLOCK_12 = rf"(?:12|(?P<hours>0?\d|1[01]))(?:{_MINUTES_AND_SECONDS})? ?(?i:a|(?P<pm>p))\.?[Mm]\.?"
_LAP_TIME = r"(?P<minutes>\d{1,3}):(?P<seconds>[0-5]\d\.\d+)"
_PATTERNS = [
    re.compile(f"^{pattern}$", re.ASCII)
    for pattern in (_CLOCK_24, _CLOCK_12, _LAP_TIME, _ISO_DURATION, _DURATION)
]


def is_duration(cell: str) -> bool:
    """Whether `cell` has the syntax of a clock time or a duration."""
    return any(pattern.match(cell) for pattern in _PATTERNS) and any(map(str.isdigit, cell))


def is_duration_column(sample: Sequence[str], *, is_numeric: bool) -> bool:
    """Whether most cells of `sample` are clock times or durations.

    Alone, 45m, 80s and 3d have other meanings, and count only in a column that `is_numeric`.
    """
    cells = [cell for cell in sample if is_duration(cell)]
    if 2 * len(cells) <= len(sample):
        return False
    if any(cell.count(":") == 2 for cell in cells) and any(
        re.fullmatch(r"(2[5-9]|[3-9]\d):\d\d", cell) for cell in cells
    ):
        return False  # Beside 1:02:10, 59:30 is probably minutes and seconds.
    matches = [_PATTERNS[-1].match(cell) for cell in cells]
    components = {name for match in matches if match for name in _SUFFIXES if match[name]}
    if not all(matches) or len(components) > 1:
        return True
    # A single unit after a space, as in "90 min", is an ordinary unit.
    suffix = r"\d+[dms]|[\d.]+(h|\D\D+)" if is_numeric else r"[\d.]+(h|\D\D+)"
    return all(" " not in cell and re.fullmatch(suffix, cell) for cell in cells)


def parse_seconds(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The seconds of each duration, or since midnight. Other cells become null."""
    uniques = cells.unique().drop_null()
    seconds = np.where(pc.equal(uniques, "0").to_numpy(zero_copy_only=False), 0, np.nan)
    has_digit = pc.match_substring_regex(uniques, r"\d").to_numpy(zero_copy_only=False)
    for pattern in _PATTERNS:
        indices = np.flatnonzero(np.isnan(seconds) & has_digit)
        groups = pc.extract_regex(uniques.take(indices), pattern.pattern)
        indices = indices[groups.is_valid().to_numpy(zero_copy_only=False)]
        groups = groups.drop_null()
        seconds[indices] = sum(_to_seconds(groups.field(name), name) for name in pattern.groupindex)
    return pa.array(seconds, from_pandas=True).take(pc.index_in(cells, value_set=uniques))


def _to_seconds(amounts: pa.Array, component: str) -> np.ndarray:
    is_absent = pc.equal(amounts, "")
    if component == "pm":
        return np.where(is_absent.to_numpy(zero_copy_only=False), 0, 12 * 3600)
    numbers = pc.if_else(is_absent, "0", amounts).cast(pa.float64())
    return numbers.to_numpy() * _COMPONENT_SECONDS[component]
