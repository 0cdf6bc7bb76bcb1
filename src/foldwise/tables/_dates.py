"""Parse dates and timestamps in common formats."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldwise._utils.formatting import quote_value
from foldwise._utils.messages import Wording
from foldwise.errors import InputError
from foldwise.tables._durations import parse_seconds
from foldwise.tables._options import ReadOptions

_TIME = r"([ T,]+\d{1,2}:\d\d.*)?"
_YEAR_FIRST = r"\d{4}-\d\d|\d{4}[-/.]\d\d?[-/.]\d\d?"
_YEAR_LAST = r"\d\d?[-/]\d\d?[-/](?:\d{4}|\d\d)|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
_MONTH_NAMED = r"\d\d?[- ][A-Za-z]{3,9}[- ](\d{4}|\d\d)|[A-Za-z]{3,9} \d\d?, \d{4}"
# Formats that do not occur as titles or column names, unlike "March 2024". See `is_date`.
PATTERN = f"^({_YEAR_FIRST}|{_YEAR_LAST}|{_MONTH_NAMED}){_TIME}$"

MONTH = (
    "(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:tember|t)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DAY, _YEAR, _SEPARATOR = r"\d\d?(?:st|nd|rd|th)?", r"[12]\d{3}", r"[-/., ]{1,3}"
_COMPACT_DATE = r"(?:19|20)\d\d[01]\d[0-3]\d"
_WEEKDAY = r"(?i:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}[.,]? +)?"
_DATE = "|".join(
    [
        _YEAR_FIRST,
        _YEAR_LAST,
        rf"{_DAY}{_SEPARATOR}{MONTH}{_SEPARATOR}(?:\d{{4}}|\d\d)",
        rf"{MONTH}{_SEPARATOR}(?:{_DAY}{_SEPARATOR})?{_YEAR}",
        rf"{_YEAR}{_SEPARATOR}{MONTH}(?:{_SEPARATOR}{_DAY})?",
        rf"\d\d?{MONTH}{_YEAR}",
        rf"{_YEAR}/[01]\d|[01]\d[-/]{_YEAR}",
        rf"{_YEAR}[- ]?Q[1-4]|Q[1-4][- ]{_YEAR}",
    ]
)
_CLOCK = r"\d\d?(?::\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp]\.?[Mm]\.?)?| ?[AaPp][Mm])"
_ZONE = r"(?: ?(?:Z|UTC|GMT))?(?: ?(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
_TIMESTAMP = (
    rf"^{_WEEKDAY}(?P<date>{_DATE}|{_COMPACT_DATE})"
    rf"(?:(?:[ T,_:-]+| at )(?P<clock>{_CLOCK}){_ZONE})?$"
)
# Formats that are first rewritten to match `_TIMESTAMP`: ISO 8601 basic, and ctime.
_REWRITES = {
    rf"^({_COMPACT_DATE})[T_ ]([0-2]\d)([0-5]\d)([0-5]\d)": r"\1 \2:\3:\4",
    rf"^({_COMPACT_DATE})T([0-2]\d)([0-5]\d)": r"\1 \2:\3",
    rf"^{_WEEKDAY}({MONTH}) +(\d\d?) (\d\d:\d\d.*) ({_YEAR})$": r"\1 \2 \4 \3",
}
_ANY_DATE = re.compile("|".join([PATTERN, _TIMESTAMP, *_REWRITES]))

# Month-first dates do not use points, so 03.04.2024 is unambiguous.
_UNAMBIGUOUS_FORMATS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%Y/%m", "%m/%Y"),
    *("%d/%b/%Y", "%b/%d/%Y", "%Y/%b/%d", "%b/%Y", "%Y/%b"),
)
_DAY_FIRST, _MONTH_FIRST = ("%d/%m/%Y",), ("%m/%d/%Y",)
_TIMESTAMP_TYPE = pa.timestamp("us")

_SHORT_YEAR = r"^(\d\d?)([-/. ])(\w+)[-/. ](\d\d)$"
_DEFAULT_EARLIEST_YEAR = 1969
_AMBIGUOUS_YEARS = (40, 68)  # birth dates or maturity dates

# Spreadsheet serial day numbers for 1927 to 2064, and for 1970.
_SERIAL_RANGE, _EPOCH_SERIAL = (10_000, 60_000), 25_569
_DATE_NAME = re.compile(r"(?<!\bto )\b(date|datetime|timestamp|datum|fecha|dob|birthdate)\b|^day$")


def format_date_hint(keywords: str, flags: str) -> Wording:
    """Return the hint for an ambiguous date, which may be in a file or in a DataFrame."""
    python = f"Pass {keywords} to read_table, or convert the column with pandas.to_datetime."
    return Wording(python, f"Pass {flags}.")


def is_date(cell: str) -> bool:
    """Whether `cell` has the syntax of a date. Digits alone, such as 20240131, are a number."""
    return bool(_ANY_DATE.match(cell)) and not cell.isdecimal()


def parse_dates(values: pa.ChunkedArray, options: ReadOptions) -> dict[bool, pa.ChunkedArray]:
    """Return the dates for each value of `dayfirst`.

    Invalid cells become null, and times with a zone become UTC.
    """
    try:
        return dict.fromkeys((True, False), values.cast(_TIMESTAMP_TYPE))
    except pa.ArrowInvalid:
        pass
    uniques = cells = values.unique().drop_null()
    for pattern, replacement in _REWRITES.items():
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    parts = pc.extract_regex(cells, _TIMESTAMP)
    day_cells = pc.struct_field(parts, "date")
    unique_days = day_cells.unique().drop_null()
    day_indices = pc.index_in(day_cells, value_set=unique_days)
    time_offsets = _parse_time_offsets(parts)
    serial_cells = pc.if_else(pc.match_substring_regex(cells, r"^\d{5}([.,]\d+)?$"), cells, None)
    serials = pc.replace_substring(serial_cells, ",", ".").cast(pa.float64())
    serial_dates = pa.array(from_serials(serials.to_numpy(zero_copy_only=False)), from_pandas=True)
    indices = pc.index_in(values, value_set=uniques)
    candidates = {}
    for dayfirst, days in _parse_days(unique_days.to_pandas(), options).items():
        timestamps = pc.add(pa.array(days, _TIMESTAMP_TYPE).take(day_indices), time_offsets)
        candidates[dayfirst] = pc.coalesce(timestamps, serial_dates).take(indices)
    return candidates


def _parse_time_offsets(parts: pa.StructArray) -> pa.Array:
    """The time from midnight UTC for each match of `_TIMESTAMP`, or null if it is invalid."""

    def get_group(name: str) -> pa.Array:
        group = pc.struct_field(parts, name)
        return pc.if_else(pc.equal(group, ""), "0", group)

    seconds = parse_seconds(pa.chunked_array([get_group("clock")])).to_numpy()
    hours, minutes = (
        get_group(name).cast(pa.float64()).to_numpy(zero_copy_only=False)
        for name in ("hours", "minutes")
    )
    is_west = pc.equal(get_group("sign"), "-").fill_null(False).to_numpy(zero_copy_only=False)
    zone_seconds = np.where(is_west, -60, 60) * (60 * hours + minutes)
    seconds = np.where(seconds <= 86_400, seconds - zone_seconds, np.nan)
    return pa.array(np.round(seconds * 1e6).astype("m8[us]"), from_pandas=True)


def _parse_days(cells: pd.Series, options: ReadOptions) -> dict[bool, pd.Series]:
    """Parse dates without a time, for each value of `dayfirst`."""
    cells = cells.str.replace(r"(\d)(?:st|nd|rd|th)", r"\1", regex=True)
    cells = cells.str.replace(rf"[-/., ]*({MONTH})[-/., ]*", lambda m: f"/{m[1][:3]}/", regex=True)
    cells = cells.str.strip("/").str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1/\2/\3", regex=True)
    cells = cells.str.replace(r"^(Q\d)[- ](\d{4})$", r"\2\1", regex=True)
    cells = cells.str.replace(r"[- ]?Q(\d)$", lambda match: f"/{3 * int(match[1]) - 2}", regex=True)
    cells = _expand_short_years(cells, options).str.replace(r"[-, ]+", "/", regex=True)
    common = _fill_dates(pd.Series(pd.NaT, cells.index, "M8[us]"), cells, _UNAMBIGUOUS_FORMATS)
    return {
        True: _fill_dates(common, cells, _DAY_FIRST),
        False: _fill_dates(common, cells, _MONTH_FIRST),
    }


def is_serial_date_column(name: str, numbers: pa.ChunkedArray) -> bool:
    """Whether `name` and the range of `numbers` indicate spreadsheet serial dates."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower()
    if not _DATE_NAME.search(words) or numbers.null_count == len(numbers):
        return False
    low, high = (bound.as_py() for bound in pc.min_max(numbers).values())
    # R, SAS and Stata count days from 1960 or 1970, so their maximum is far lower.
    return bool(_SERIAL_RANGE[0] <= low and _EPOCH_SERIAL <= high <= _SERIAL_RANGE[1])


def from_serials(days: np.ndarray) -> np.ndarray:
    days = np.where((_SERIAL_RANGE[0] <= days) & (days <= _SERIAL_RANGE[1]), days, np.nan)
    return np.round((days - _EPOCH_SERIAL) * 86_400).astype("M8[s]").astype("M8[us]")


def _expand_short_years(cells: pd.Series, options: ReadOptions) -> pd.Series:
    """Add the century to each two-digit year, and move the year last."""
    short_dates = cells[cells.str.match(_SHORT_YEAR)]
    if short_dates.empty:
        return cells
    parts = short_dates.str.extract(_SHORT_YEAR)
    first, separator, middle, last = parts[0].astype(int), parts[1], parts[2], parts[3].astype(int)
    months = pd.to_numeric(middle, errors="coerce")
    if options.year_first is None and options.dayfirst is None:
        _check_year_is_last(short_dates, first, months, last)
    days, years = (last, first) if options.year_first else (first, last)
    # Codes such as 40-47-84 match the pattern too, and must not raise the century error.
    is_plausible = (np.fmin(days, months.fillna(1)) <= 12) & (np.fmax(days, months) <= 31)
    ambiguous = short_dates[years.between(*_AMBIGUOUS_YEARS)]
    if options.earliest_year is None and len(ambiguous) and is_plausible.mean() > 0.9:
        example = ", such as 1930 for birth dates or 2000 for future dates"
        raise InputError(
            f"The date {quote_value(ambiguous.iloc[0])} could be in either century.",
            parameter="earliest_year",
            hint=format_date_hint(f"earliest_year{example},", f"--earliest-year{example}"),
        )
    earliest = options.earliest_year or _DEFAULT_EARLIEST_YEAR
    full_years = (earliest + (years - earliest) % 100).astype(str)
    if options.year_first:
        separator = separator.where(months.isna(), ".")
    return cells.mask(
        cells.isin(short_dates), days.astype(str) + separator + middle + separator + full_years
    )


def _check_year_is_last(
    cells: pd.Series, first: pd.Series, middle: pd.Series, last: pd.Series
) -> None:
    """Raise if the last field may be the day: the first exceeds 31, or varies less."""
    can_be_year_first = (middle <= 12).all() and last.between(1, 31).all()
    if can_be_year_first and ((first > 31).any() or np.ptp(last) > max(np.ptp(first), 12)):
        raise InputError(
            f"The date {quote_value(cells.iloc[0])} could have the year first or last.",
            parameter="year_first",
            hint=format_date_hint("year_first=True or False", "--year-first or --no-year-first"),
        )


def _fill_dates(dates: pd.Series, cells: pd.Series, formats: tuple[str, ...]) -> pd.Series:
    """Parse the cells that have no date yet with each of `formats` in turn."""
    for date_format in formats:
        if not dates.hasnans:
            break
        parsed = pd.to_datetime(cells[dates.isna()], format=date_format, errors="coerce")
        dates = dates.fillna(parsed)
    return dates
