"""Parse numbers with either decimal separator, thousands separators, a unit or a currency."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.tables import _durations

_SPACES = " \u00a0\u202f'\u2019"
CURRENCY = "(?:(?:US|[ACR])?[$]|[\u20ac\u00a3\u00a5\u20b9\u20a9\u20bd]|Rs[.]?|USD|EUR|GBP|INR|CHF)"
_UNIT = re.compile(
    rf"[+(-]?({CURRENCY})\s?[+-]?[\d.].*"
    rf"|.*\d(?:\s?(%|\u00b0\w?|{CURRENCY})\)?|\s([^\W\d][\w/]{{0,7}}))"
)
_ATTACHED_UNIT = re.compile(r"[+-]?[\d.,]*\d([^\W\d_][^\W\d_][A-Za-z/]{0,6})")
_UNIT_SAMPLE_SIZE = 200
# More than the typos that are tolerated in a sample of 500 cells.
_MIN_DECIMAL_CELLS = 11


def _build_pattern(decimal: str, thousands: str) -> str:
    indian_grouping = r"|[1-9]\d?(,\d\d)+,\d{3}" if thousands == "," else ""
    integer_part = rf"(\d+|[1-9]\d{{0,2}}([{thousands}{_SPACES}]\d{{3}})+{indian_grouping})"
    mantissa = rf"{integer_part}([{decimal}]\d*)?|[{decimal}]\d+"
    return rf"^[+-]?(({mantissa})([eE][+-]?\d+)?|(?i:inf|infinity))$"


PATTERNS = {".": _build_pattern(".", ","), ",": _build_pattern(",", ".")}


def has_decimal_points(sample: Iterable[str]) -> bool:
    """Whether enough of these plain numbers have a point that cannot be a thousands separator."""
    decimals = (cell for cell in sample if not re.match(PATTERNS[","], cell))
    return len(list(islice(decimals, _MIN_DECIMAL_CELLS))) == _MIN_DECIMAL_CELLS


def find_unit(values: pa.ChunkedArray, *, is_numeric: bool, allow_attached: bool = False) -> str:
    """The unit of most nonzero cells, or else any currency, or "".

    A suffix without a space, as in 8GB or 4WD, may be part of a label. It is a unit only with
    `allow_attached`, or if the column `is_numeric` by declaration.
    """
    nonzero = values.filter(pc.invert(pc.match_substring_regex(values, r"^[0.,]+$")))
    sample = nonzero.take(np.arange(0, len(nonzero), len(nonzero) // _UNIT_SAMPLE_SIZE + 1))
    cells = [cell for cell in sample.to_pylist() if len(cell) < 40]
    if _durations.is_duration_column(cells, is_numeric=is_numeric):
        return _durations.UNIT
    units = [unit for cell in cells if (unit := _extract_unit(cell, is_numeric or allow_attached))]
    for stem, count in Counter(map(get_unit_stem, units)).most_common(1):
        if 2 * count > len(cells):
            return next(unit for unit in units if get_unit_stem(unit) == stem)
    prices = nonzero.filter(pc.match_substring_regex(nonzero, rf"^-?{CURRENCY}|{CURRENCY}$"))
    unit = _extract_unit("".join(prices[:1].to_pylist()), allow_attached=False)
    return unit if re.fullmatch(CURRENCY, unit) else ""


def get_unit_stem(unit: str) -> str:
    """`unit` without a plural s."""
    return unit.removesuffix("s") if len(unit) > 2 and unit != _durations.UNIT else unit


def _extract_unit(cell: str, allow_attached: bool) -> str:
    match = _UNIT.fullmatch(cell) or (_ATTACHED_UNIT.fullmatch(cell) if allow_attached else None)
    return match[match.lastindex or 0] if match else ""


def _strip_unit(values: pa.ChunkedArray, unit: str) -> pa.ChunkedArray:
    """The cells without their unit, in ASCII digits, and with any minus sign in front."""
    if unit:
        stem = get_unit_stem(unit)
        affix = rf"[{_SPACES[:3]}]*{re.escape(stem)}{'s?' * (len(stem) > 1)}[{_SPACES[:3]}]*"
        pattern = f"^([+(\u2212-]?){affix}|{affix}([)-]?)$"
        values = pc.replace_substring_regex(values, pattern, r"\1\2")
    if not pc.all(pc.string_is_ascii(values)).as_py():
        is_fullwidth = pc.match_substring_regex(values, "[\uff10-\uff19]")
        values = pc.if_else(is_fullwidth, pc.utf8_normalize(values, "NFKC"), values)
        values = pc.replace_substring(values, "\u2212", "-")
    return pc.replace_substring_regex(values, r"^(?:\((\d.*)\)|(\d.*)-)$", r"-\1\2")


def parse_numbers(
    values: pa.ChunkedArray, unit: str, separators: Iterable[str] = PATTERNS
) -> dict[str, pa.ChunkedArray]:
    """The numbers under each of the decimal `separators`. Invalid cells become null."""
    if unit == _durations.UNIT:
        return dict.fromkeys(separators, _durations.parse_seconds(values))
    stripped = _strip_unit(values, unit)
    return {separator: _parse_stripped(stripped, separator) for separator in separators}


def _parse_stripped(stripped: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    stripped = pc.if_else(pc.match_substring_regex(stripped, PATTERNS[decimal]), stripped, None)
    thousands = "," if decimal == "." else "."
    digits = pc.replace_substring_regex(stripped, f"[+{thousands}{_SPACES}]", "")
    return parse_plain(pc.replace_substring(digits, ",", "."))


def parse_plain(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Parse numbers without thousands separators or units, or raise `pa.ArrowInvalid`."""
    # Cast to float first, because the integer parser also accepts 0x1F.
    floats = values.cast(pa.float64())
    try:
        values[:10].cast(pa.int64())  # Fails faster than a cast of the full column.
        return values.cast(pa.int64())
    except pa.ArrowInvalid:
        return floats


def has_digit_codes(values: pa.ChunkedArray) -> bool:
    """Whether numeric conversion would lose digits, as in 00501 or a 20-digit identifier."""
    lengths = pc.binary_length(values)
    is_padded = pc.and_(pc.starts_with(values, "0"), pc.greater(lengths, 1))
    candidates = values.filter(pc.or_(is_padded, pc.greater(lengths, 15)))
    if not pc.any(pc.ascii_is_decimal(candidates)).as_py():
        return False
    return not pc.any(pc.match_substring_regex(values, r"^[+-]|[.,]")).as_py()
