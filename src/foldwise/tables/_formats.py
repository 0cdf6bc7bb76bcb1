"""Convert workbooks, ARFF and JSON Lines to records for the delimited reader."""

import datetime
import json
import re
import zipfile
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.parsers import expat

from foldwise._utils.formatting import quote_value, quote_values
from foldwise._utils.messages import Message, format_parameter
from foldwise.errors import InputError
from foldwise.tables._options import ReadOptions, check_size, check_width
from foldwise.tables._text import CsvRecord, read_lines

_BYTES_PER_WORKBOOK_CELL = 32
_ARFF_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ARFF_ATTRIBUTE = re.compile(rf"@attribute\s+({_ARFF_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_ARFF_CELL = re.compile(rf"(?:^|,)\s*({_ARFF_QUOTED}|[^,]*)")
_ARFF_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


def read_workbook_records(
    path: Path, options: ReadOptions, notes: list[str]
) -> Generator[CsvRecord]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _check_extent(path, options.max_size)
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        sheet = _open_sheet(workbook, _choose_sheet(workbook, options.sheet, notes))
    except (CalamineError, zipfile.BadZipFile, expat.ExpatError) as error:
        raise InputError(f"The workbook is invalid ({error}).", hint="Save it again.") from None
    check_width(sheet.width)
    for line, row in enumerate(sheet.to_python(skip_empty_area=False), start=1):
        yield CsvRecord(line, [_format_cell(value) for value in row])


def _open_sheet(workbook: Any, name: str) -> Any:
    return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _check_extent(path: Path, max_size: int) -> None:
    """Check each sheet's bounding rectangle against `max_size`: the reader allocates all of it."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as part:
                extent = re.search(rb'<dimension ref="(?:\w+:)?([A-Z]+)(\d+)"', part.read(4096))
            if extent is None:
                continue
            cell_count = _parse_column_number(extent[1].decode()) * int(extent[2])
            if cell_count * _BYTES_PER_WORKBOOK_CELL > max_size:
                # The declared dimension includes empty cells that only have a style.
                with archive.open(name) as part:
                    _check_value_extent(part, max_size)


def _parse_column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _check_value_extent(worksheet: IO[bytes], max_size: int) -> None:
    """Check the rectangle from A1 that contains every cell with a value against `max_size`."""
    row = column = height = width = 0

    def visit_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, column, height, width
        reference = re.fullmatch(r"([A-Z]{0,3})(\d{1,9})", attributes.get("r", ""))
        match tag.rpartition(":")[2]:
            case "row":
                row, column = int(reference[2]) if reference else row + 1, 0
            case "c" if reference:
                row, column = int(reference[2]), _parse_column_number(reference[1])
            case "c":
                column += 1
            case "v" | "is":
                height, width = max(height, row), max(width, column)
                check_size(height * width * _BYTES_PER_WORKBOOK_CELL, max_size)

    parser = expat.ParserCreate()
    parser.StartElementHandler = visit_element
    parser.ParseFile(worksheet)


def _choose_sheet(workbook: Any, requested: str | int | None, notes: list[str]) -> str:
    from python_calamine import SheetVisibleEnum

    names: list[str] = workbook.sheet_names
    if requested is None and len(names) == 1:
        return names[0]
    if requested is None:
        sheets = workbook.sheets_metadata
        visible = [s.name for s in sheets if s.visible == SheetVisibleEnum.Visible] or names
        # Skip cover sheets and comment sheets, which have a single column.
        name = next((name for name in visible if _open_sheet(workbook, name).width > 1), visible[0])
        hint = t"{format_parameter('sheet')} selects one of {quote_values(names)}."
        notes.append(Message(t"Read sheet {quote_value(name)}. {hint}"))
        return name
    if requested in names:
        return str(requested)
    if str(requested).isdecimal() and int(requested) < len(names):
        return names[int(requested)]
    raise InputError(
        f"The workbook has no sheet {quote_value(requested)}.",
        parameter="sheet",
        hint=t"Pass one of {quote_values(names)} as {format_parameter('sheet')}.",
    )


def _format_cell(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, float) and re.fullmatch(r"-?\d+\.\d{3}", str(value)):
        # Add a fourth decimal, so that the point cannot be parsed as a thousands separator.
        return f"{value}0"
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


def scan_json_keys(path: Path) -> dict[str, bool]:
    """Every key, and whether it has only JSON numbers that fit 64 bits, and nulls.

    Nested objects give keys such as `user.age`.
    """
    is_numeric: dict[str, bool] = {}
    with closing(_read_json_objects(path)) as rows:
        for row in rows:
            for key, value in row.items():
                is_number = type(value) is float or (type(value) is int and abs(value) < 2**63)
                is_numeric[key] = is_numeric.get(key, True) and (is_number or value is None)
            check_width(len(is_numeric))
    return is_numeric


def read_json_records(path: Path, keys: list[str]) -> Generator[CsvRecord]:
    """Yield a header of `keys`, then one record per object."""
    yield CsvRecord(0, keys)
    with closing(_read_json_objects(path)) as rows:
        for row in rows:
            yield CsvRecord(0, [_format_cell(row.get(key)) for key in keys])


def _read_json_objects(path: Path) -> Generator[dict[str, Any]]:
    with closing(read_lines(path)) as lines:
        for line_number, line in enumerate(lines, start=1):
            if not line.strip():
                continue
            try:
                yield dict(_flatten_object(json.loads(line)))
            except ValueError, AttributeError, RecursionError:
                raise InputError(
                    f"Line {line_number} is not a complete JSON object.",
                    hint="Write one object per line.",
                ) from None


def _flatten_object(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _flatten_object(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


class ArffAttribute(NamedTuple):
    """A declaration. `labels` are the values of a nominal attribute."""

    name: str
    is_text: bool
    is_numeric: bool
    labels: list[str]


def read_arff_attributes(path: Path) -> list[ArffAttribute]:
    attributes = []
    for line in read_lines(path):
        if line.strip().lower().startswith("@data"):
            break
        if match := _ARFF_ATTRIBUTE.match(line.strip()):
            declared_type = match[2].lower()
            is_text = declared_type.startswith(("{", "string"))
            is_numeric = declared_type.startswith(("numeric", "real", "integer"))
            cells = _ARFF_CELL.findall(match[2][1:].rpartition("}")[0])
            labels = [_unquote_cell(cell.strip()) for cell in cells]
            attributes.append(ArffAttribute(_unquote_cell(match[1]), is_text, is_numeric, labels))
            check_width(len(attributes))
    return attributes


def read_arff_records(path: Path) -> Generator[CsvRecord]:
    in_data = False
    for line_number, line in enumerate(map(str.strip, read_lines(path)), start=1):
        if not in_data and line.lower().startswith("@data"):
            in_data = True
            yield CsvRecord(
                line_number, [attribute.name for attribute in read_arff_attributes(path)]
            )
        elif in_data and line.startswith("{"):
            raise InputError(f"Line {line_number} is sparse ARFF; only dense ARFF is supported.")
        elif in_data and line and not line.startswith("%"):
            yield CsvRecord(line_number, [_unquote_cell(cell) for cell in _ARFF_CELL.findall(line)])


def _unquote_cell(cell: str) -> str:
    if not re.fullmatch(_ARFF_QUOTED, cell):
        return cell
    return re.sub(r"\\(.)", lambda match: _ARFF_ESCAPES.get(match[1], match[1]), cell[1:-1])
