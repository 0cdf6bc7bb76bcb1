"""Reads a table with pandas only, for exported scripts. It follows the rules of `tables`."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

MISSING_TOKENS = {"", "?", "N/A", "n/a", "NaN", "nan", "NAN", "NaT", "NULL", "null", "<NA>", "\\N"}
MISSING_TOKENS |= {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
MISSING_TOKENS |= {"NA", "na", "N.A.", "n.a.", "None", "none", "-", "--", "\u2013", "\u2014", "."}


def read_cells(path: str, header: bool = True) -> pd.DataFrame:
    """Read a CSV file as text, which preserves codes such as 00501 and labels such as NA."""
    options = {"dtype": str, "keep_default_na": False}
    sep = max(",;\t|", key=lambda char: pd.read_csv(path, sep=char, header=None, nrows=1).shape[1])
    return pd.read_csv(path, sep=sep, header=0 if header else None, **options)


def find_columns(table: Any, names: Collection[str]) -> list[pd.Series]:
    """Return the columns `names`. Unnamed columns are column_0, column_1 and so on."""
    columns, aliases = {}, {}
    for index, (label, values) in enumerate(pd.DataFrame(table).reset_index(drop=True).items()):
        name = unicodedata.normalize("NFC", str(label)).strip()
        columns[name] = values
        if label == index or name in ("", f"Unnamed: {index}"):
            aliases[f"column_{index}"] = values
        elif repeat := re.fullmatch(r"(.*)\.(\d+)", name):  # as pandas numbers a repeated name
            aliases[f"{repeat[1]}_{int(repeat[2]) + 1}"] = values
    columns = aliases | columns
    for name in set(names) - set(columns):
        other_names = columns.keys() - set(names)
        matches = [other for other in other_names if other.casefold() == name.casefold()]
        if len(matches) == 1:
            columns[name] = columns[matches[0]]
    if missing := [name for name in names if name not in columns]:
        raise ValueError(f"The table lacks the columns {missing}.")
    return [columns[name] for name in names]


def parse_labels(
    values: pd.Series, keep: Collection[str] = (), missing: Collection[str] = ()
) -> Any:
    """Return stripped strings or NaN. `missing` adds missing tokens; `keep` removes some."""

    def parse_label(value: Any) -> Any:
        if isinstance(value, bool | np.bool_ | float | np.floating) and float(value).is_integer():
            value = int(value)
        text = unicodedata.normalize("NFC", str(value)).replace("\u00a0", " ")
        text = text.strip().strip("\0\u200b\ufeff")
        return np.nan if (text in MISSING_TOKENS or text in missing) and text not in keep else text

    codes, distinct = pd.factorize(values)
    labels = np.array([*map(parse_label, distinct), np.nan], dtype=object)
    return pd.Series(labels[codes], dtype=object)


def compute_match_key(category: str) -> str:
    """Return the key shared by "Male" and "MALE", "1" and "1.0", or "True" and "1"."""
    if number := re.fullmatch(r"(-?(?:0|[1-9]\d*)\.\d*?)0*", category):
        return number[1].rstrip(".")
    key = unicodedata.normalize("NFKC", category.removesuffix(" 00:00:00")).casefold().rstrip(".")
    return {"false": "0", "true": "1"}.get(key, key) if len(key) > 1 else category


def parse_categories(values: pd.Series, categories: Collection[str], **conventions: Any) -> Any:
    """Parse labels, mapping each to the only one of `categories` with its key, if any."""
    categories_by_key: dict[str, list[str]] = {}
    for category in categories:
        categories_by_key.setdefault(compute_match_key(category), []).append(category)

    def match_category(label: str) -> str:
        candidates = categories_by_key.get(compute_match_key(label), [])
        return candidates[0] if len(candidates) == 1 else label

    labels = parse_labels(values, **conventions)
    matches = {label: match_category(label) for label in labels.dropna().unique()}
    return labels.map(matches).astype(object)


def parse_text(values: pd.Series, **conventions: Any) -> Any:
    return parse_labels(values, **conventions).fillna("")


def parse_padded_codes(
    values: pd.Series, keep: Collection[str] = (), missing: Collection[str] = ()
) -> Any:
    """Parse zero-padded codes such as 00501."""
    if pd.api.types.is_numeric_dtype(values) and values.notna().any():
        raise ValueError(f"Column {values.name!r} has lost its leading zeros; read it as text.")
    return parse_labels(values, keep, missing)


def parse_numbers(values: pd.Series, decimal: str = ".", missing: Collection[str] = ()) -> Any:
    """Return floats, with NaN for missing, infinite and non-numeric cells."""
    if pd.api.types.is_timedelta64_dtype(values):
        values = values.dt.total_seconds()
    if pd.api.types.is_numeric_dtype(values):
        numbers = pd.Series(values.to_numpy(dtype=float, na_value=np.nan))
        numbers = numbers.mask(numbers.isin(pd.to_numeric(list(missing), errors="coerce")))
    else:
        cells = parse_labels(values, missing=missing).astype("str")
        cells = cells.str.lower().str.normalize("NFKC")
        cells = cells.replace({"true": "1", "false": "0"}).str.replace("\u2212", "-")
        unit = "(us|[acr])?[$]|[\u20ac\u00a3\u00a5\u20b9\u20a9\u20bd%]|\u00b0\\w?$"
        unit += r"|\s[^\W\d][\w/]{0,7}$|(?<=\d)[^\W\d]{2}[a-z/]{0,6}$|^(rs\.?|usd|eur|gbp|inr|chf)"
        cells = cells.str.replace(re.compile(unit), "", regex=True).str.strip()
        cells = cells.str.replace(r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2", regex=True)
        separators = ",." if decimal == "," else ".,"
        numbers, alternative = (parse_decimals(cells, separator) for separator in separators)
        # The other separator must parse more cells, by a margin that typos do not explain.
        ambiguous_count = ((numbers - alternative).abs() > 0).sum()
        min_margin = max(1, 0.02 * ambiguous_count) if ambiguous_count else 0
        if alternative.count() - numbers.count() > min_margin:
            numbers = alternative
        if numbers.count() < cells.count():
            numbers = max(numbers, parse_seconds(values, missing), key=pd.Series.count)
    return numbers.mask(np.isinf(numbers))


def parse_decimals(cells: pd.Series, decimal: str) -> pd.Series:
    thousands = "[" + ".,".replace(decimal, "") + " '\u2019]"
    indian_grouping = r"|[1-9]\d?(,\d\d)+,\d{3}" if decimal == "." else ""
    integer = rf"(\d+|[1-9]\d{{0,2}}({thousands}\d{{3}})+{indian_grouping})"
    pattern = rf"[+-]?({integer}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?"
    cells = cells.where(cells.str.fullmatch(pattern))
    return cells.str.replace(thousands, "", regex=True).str.replace(",", ".").astype(float)


def parse_seconds(values: pd.Series, missing: Collection[str] = ()) -> Any:
    """Clock times and durations as seconds, with NaN for other cells."""

    def parse_cell(cell: str) -> float:
        cell = re.sub(r"^(\d+):(\d\d\.\d+)$", r"\1m \2s", cell.lower())
        if clock := re.fullmatch(r"(\d\d?)((?::[\d.]+)*) ?([ap])\.?m\.?", cell):
            cell = f"{int(clock[1]) % 12 + 12 * (clock[3] == 'p')}{clock[2] or ':00'}"
        cell = re.sub(r"(\d+):([0-5]\d)$", r"\1:\2:00", cell) if cell.count(":") == 1 else cell
        cell = re.sub(r"(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$", r"\1h \2m \3s", cell)
        cell = re.sub(r"^p(\d+d)?t", r"\1", cell)
        component = r"(\d+(?:\.\d+)?) ?(days?|d|h(?:ou)?rs?|h|min(?:ute)?s?|m|sec(?:ond)?s?|s)"
        if not re.fullmatch(rf"0|(?:{component}\.?,? *)+", cell):
            return np.nan
        factors = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
        return sum(float(count) * factors[unit[0]] for count, unit in re.findall(component, cell))

    if pd.api.types.is_numeric_dtype(values) or pd.api.types.is_timedelta64_dtype(values):
        return parse_numbers(values, missing=missing)
    return parse_labels(values, missing=missing).map(parse_cell, na_action="ignore").astype(float)


def parse_numeric_labels(
    values: pd.Series, decimal: str = ".", missing: Collection[str] = ()
) -> Any:
    """Parse numbers as labels, so that 1.0 equals 1."""
    return parse_labels(parse_numbers(values, decimal, missing))


def parse_dates(
    values: pd.Series,
    dayfirst: bool = False,
    missing: Collection[str] = (),
    year_first: bool = False,
    earliest_year: int = 1969,
) -> Any:
    """Return UTC timestamps. `dayfirst` applies only if the values are ambiguous."""

    def add_century(date: re.Match[str]) -> str:
        day, year = (date[4], date[1]) if year_first else (date[1], date[4])
        separator = "." if year_first and date[3].isdigit() else date[2]
        full_year = earliest_year + (int(year) - earliest_year) % 100
        return separator.join([day, date[3], str(full_year)])

    if not pd.api.types.is_datetime64_any_dtype(values):
        cells = parse_labels(values, missing=missing).astype("str")
        is_serial = cells.str.fullmatch(r"\d{5}([.,]\d+)?")  # a spreadsheet's count of days
        days = cells.where(is_serial).str.replace(",", ".").astype(float)
        seconds = ((days.where(days.between(10_000, 60_000)) - 25_569) * 86_400).round()
        cells = cells.mask(is_serial)
        cells = cells.str.replace(r"^(Q\d)[- ](\d{4})$", r"\2\1", regex=True)
        cells = cells.str.replace(r"(\d{4}(?:-\d\d-\d\d)?)[-_:](\d\d:\d\d)", r"\1 \2", regex=True)
        is_iso = cells.str.match(r"\d{4}")
        iso = pd.to_datetime(cells.where(is_iso), format="ISO8601", errors="coerce", utc=True)
        other_year_first = cells.where(is_iso & iso.isna()).str.replace(" Q", "Q")
        other = pd.to_datetime(other_year_first, format="mixed", errors="coerce", utc=True)
        iso = iso.dt.as_unit("us").fillna(other)
        short_date = r"^(\d\d?)([-/. ])(\w+)[-/. ](\d\d)\b"
        cells = cells.mask(is_iso).str.replace(short_date, add_century, regex=True)
        first, second = (cells.str.extract(r"^(\d+)[-/](\d+)").astype(float) > 12).sum()
        dayfirst = cells.str.match(r"\d+\.").any() or first + dayfirst / 2 > second
        options = {"format": "mixed", "dayfirst": bool(dayfirst), "errors": "coerce", "utc": True}
        values = iso.fillna(pd.to_datetime(cells, **options))
        values = values.fillna(pd.to_datetime(seconds, unit="s", utc=True))
    return pd.to_datetime(values, utc=True).dt.tz_localize(None).dt.as_unit("us")


def parse_date_labels(values: pd.Series, **conventions: Any) -> Any:
    """Parse dates as labels, independent of their format."""
    return parse_labels(parse_dates(values, **conventions))


def compute_ranks(values: pd.Series, decimal: str = ".", **conventions: Any) -> Any:
    """Return the rank of each value in a column of numbers or dates."""
    is_dates = pd.api.types.is_datetime64_any_dtype(values)
    if is_dates or (keys := parse_numbers(values, decimal)).count() < len(values) / 2:
        keys = parse_dates(values, **conventions)
    return keys.rank()


def check_replaceable(path: str, name: str) -> None:
    """Raise unless `path` is absent, empty, or has only the column `name` with CRLF endings."""
    content = Path(path).read_bytes() if Path(path).is_file() else b""
    header = content.partition(b"\r\n")[0].decode(errors="replace").strip("\"'")
    has_only_crlf = content.endswith(b"\r\n") and content.count(b"\n") == content.count(b"\r\n")
    if content and not (header == name.replace('"', '""').strip("\"'") and has_only_crlf):
        raise SystemExit(f"--out {str(path)!r} exists and holds other data; choose another path.")


def write_predictions(path: str, name: str, predictions: Any) -> None:
    """Write a CSV file, prefixing spreadsheet formulas with an apostrophe."""
    check_replaceable(path, name)
    formula = re.compile(r"(?![+-][0-9.]*(e[+-]?[0-9]+)?\Z)(\s*[=+\-@]|[\t\r])")
    cells = [f"'{s}" if formula.match(s) else s for s in map(str, [name, *predictions])]
    pd.Series(cells).to_csv(path, index=False, header=False, lineterminator="\r\n")
