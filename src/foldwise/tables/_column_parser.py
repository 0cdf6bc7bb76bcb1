"""Parse a column of numbers or dates, and choose its decimal separator or day order.

The choice uses counts from all chunks, so a cell's value is independent of its chunk.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from foldwise._utils.formatting import format_count, quote_value
from foldwise._utils.messages import Wording
from foldwise.errors import InputError
from foldwise.tables import _dates, _durations, _missing, _numbers
from foldwise.tables._options import ReadOptions

Kind = Literal["number", "date"]
#: A column's values, by the convention that each assumes.
Candidates = dict[Any, pa.ChunkedArray]

#: Up to this many distinct values, 0, 1, 2 and "3+" are categories, and none is invalid.
MAX_NUMERIC_CATEGORIES = 10
BOOLEAN_STRINGS = (("False", "FALSE", "false"), ("True", "TRUE", "true"))
# The decimal separators, and the values of `dayfirst`.
_CONVENTIONS: dict[Kind, tuple[Any, Any]] = {"number": (".", ","), "date": (True, False)}
_MAX_INVALID_FRACTION = 0.02
_TWO_SEPARATORS = r"\d[.,]\d{2,3}[.,]\d"
MISSING_HINT = Wording(
    "make them NaN or pass them to read_table as missing", "pass them as --missing"
)
_DAYFIRST_HINT = _dates.format_date_hint("dayfirst=True or False", "--dayfirst or --no-dayfirst")
_DECIMAL_HINT = Wording(
    "Pass decimal='.' or decimal=',' to read_table, or convert the column to a numeric dtype.",
    "Pass --decimal . or --decimal , to set the decimal separator.",
)


@dataclass
class ColumnParser:
    """Parses one column, whose cells are trimmed and null where missing.

    is_declared : whether the kind is given, as opposed to inferred.
    accepts_booleans : whether "true" and "false" are 1 and 0.
    parsed_counts : by convention, the cells that it parses.
    grouped_counts : by convention, the cells with two separators, such as 1,234.5, that it parses.
    first_invalid : by convention, the first cell that it cannot parse, and its row number.
    ambiguous_count, example : the cells that both parse to different values, and the first one.
    """

    name: str
    kind: Kind
    options: ReadOptions
    is_declared: bool = True
    accepts_booleans: bool = False
    unit: str = ""
    row_count: int = 0
    filled_count: int = 0
    parsed_counts: Counter[Any] = field(default_factory=Counter)
    grouped_counts: Counter[Any] = field(default_factory=Counter)
    first_invalid: dict[Any, str] = field(default_factory=dict)
    ambiguous_count: int = 0
    example: str = ""

    def scan_chunk(self, cells: pa.ChunkedArray, sample: Collection[str] = ()) -> Candidates:
        """Parse and count `cells` under each convention that remains possible.

        A `sample` of the whole column can establish the decimal point, and allow a unit without
        a space. `cells` may be plain numbers that are already parsed.
        """
        if self.kind == "date":
            candidates = _dates.parse_dates(cells, self.options)
        else:
            candidates = self._parse_number_candidates(cells, sample)
        self._count_cells(cells, candidates)
        return candidates

    def parse_chunk(self, cells: pa.ChunkedArray, convention: Any) -> pa.ChunkedArray:
        """Parse `cells` under one convention, once every chunk has been scanned."""
        if self.kind == "date":
            return _dates.parse_dates(cells, self.options)[convention]
        with suppress(pa.ArrowInvalid):
            if convention == "." or not pc.any(pc.match_substring(cells, ".")).as_py():
                return cells.cast(pa.float64())
        return self._parse_formatted(cells, convention)[convention].cast(pa.float64(), safe=False)

    def _parse_number_candidates(
        self, cells: pa.ChunkedArray, sample: Collection[str]
    ) -> Candidates:
        try:
            numbers = cells if is_parsed(cells) else _numbers.parse_plain(cells)
        except pa.ArrowInvalid:
            allow_attached = len(set(sample)) > MAX_NUMERIC_CATEGORIES
            self.unit = self.unit or self.options.get_unit(self.name)
            self.unit = self.unit or _numbers.find_unit(
                cells, is_numeric=self.is_declared, allow_attached=allow_attached
            )
            return self._parse_formatted(cells, ".", ",")
        if pa.types.is_integer(numbers.type):
            return {".": numbers, ",": numbers}
        if is_parsed(cells) or self.established == "." or _numbers.has_decimal_points(sample):
            return {".": numbers}
        return {".": numbers} | self._parse_formatted(cells, ",")

    def _parse_formatted(self, cells: pa.ChunkedArray, *separators: str) -> Candidates:
        if self.accepts_booleans:
            for digit, literals in enumerate(BOOLEAN_STRINGS):
                cells = pc.if_else(_missing.is_in(cells, literals), str(digit), cells)
        return _numbers.parse_numbers(cells, self.unit, separators)

    def _count_cells(self, cells: pa.ChunkedArray, candidates: Candidates) -> None:
        for convention, values in candidates.items():
            self.parsed_counts[convention] += len(values) - values.null_count
            if values.null_count > cells.null_count and convention not in self.first_invalid:
                row = pc.index(pc.and_(values.is_null(), cells.is_valid()), True).as_py()
                cell = quote_value(cells[row].as_py())
                self.first_invalid[convention] = f"{cell} in row {self.row_count + row + 1:,}"
        self.row_count += len(cells)
        self.filled_count += len(cells) - cells.null_count
        first, *others = candidates.values()
        if all(other is first for other in others):
            return
        ambiguous_cells = cells.filter(pc.not_equal(*map(_to_comparable, candidates.values())))
        self.ambiguous_count += len(ambiguous_cells)
        self.example = self.example or "".join(ambiguous_cells[:1].to_pylist())
        if self.kind == "number":
            is_grouped = pc.match_substring_regex(cells, _TWO_SEPARATORS)
            for convention, values in candidates.items():
                self.grouped_counts[convention] += pc.count(values.filter(is_grouped)).as_py()

    def count_invalid(self, convention: Any) -> int:
        return self.filled_count - self.parsed_counts[convention]

    def has_few_invalid(self, convention: Any) -> bool:
        """Whether the invalid cells are few enough to count as typos."""
        return self.count_invalid(convention) <= max(1, _MAX_INVALID_FRACTION * self.filled_count)

    def describe_invalid(self, convention: Any) -> str:
        count = format_count(self.count_invalid(convention), "cell")
        return (
            f"Column {quote_value(self.name)} has {count} that cannot be read as a {self.kind}, "
            f"first {self.first_invalid[convention]}"
        )

    def get_unit_notes(self) -> list[str]:
        subject = f"Column {quote_value(self.name)}"
        if self.unit == _durations.UNIT:
            return [f"{subject} has times or durations, which were read as seconds."]
        return (
            [f"{subject} was read without its unit, {quote_value(self.unit)}."] if self.unit else []
        )

    @property
    def majority(self) -> Any:
        """The convention that parses more cells than the other, or None."""
        first, second = _CONVENTIONS[self.kind]
        margin = self.parsed_counts[first] - self.parsed_counts[second]
        return first if margin > 0 else second if margin else None

    @property
    def established(self) -> Any:
        """The majority convention if its margin is too large to come from typos, or None."""
        first, second = _CONVENTIONS[self.kind]
        margin = abs(self.parsed_counts[first] - self.parsed_counts[second])
        exceeds_typo_rate = margin > _MAX_INVALID_FRACTION * self.ambiguous_count
        if self.kind == "date":  # A daily series that ends on the 13th has a margin of 1.
            is_sufficient = margin > 1 or exceeds_typo_rate
        elif margin > 1:
            is_sufficient = exceeds_typo_rate or self.grouped_counts[self.majority] > 1
        else:
            is_sufficient = self.filled_count == 1
        return self.majority if is_sufficient else None

    def choose_convention(self, *fallbacks: Any, prefer_comma: bool = False) -> Any:
        """The column's own convention, or else the first of `fallbacks` that is not None.

        `prefer_comma` disables the default that the point in 1.234 is a decimal separator.
        Raises `InputError` if ambiguous cells remain.
        """
        if self.ambiguous_count:
            candidates = [self.established, *fallbacks, self._get_default(prefer_comma)]
        else:
            candidates = [self.majority, *fallbacks, _CONVENTIONS[self.kind][0]]
        for convention in candidates:
            if convention is not None:
                return convention
        subject = f"In column {quote_value(self.name)}, {quote_value(self.example)}"
        if self.kind == "date":
            message = f"{subject} could have the day or the month first."
            raise InputError(message, parameter="dayfirst", hint=_DAYFIRST_HINT)
        message = f"{subject} could have a decimal or a thousands separator."
        raise InputError(message, parameter="decimal", hint=_DECIMAL_HINT)

    def _get_default(self, prefer_comma: bool) -> str | None:
        if self.kind == "date" or prefer_comma or self.grouped_counts[","]:
            return None
        return "." if "," not in self.example or self.grouped_counts["."] else None


def _to_comparable(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow refuses to compare floats with integers above 2**53."""
    return values.cast(pa.float64(), safe=False) if pa.types.is_integer(values.type) else values


def find_file_convention(columns: Iterable[ColumnParser], kind: Kind) -> Any:
    """The convention that the columns of this `kind` establish, or None if they disagree."""
    conventions = {column.established for column in columns if column.kind == kind} - {None}
    return conventions.pop() if len(conventions) == 1 else None


def is_parsed(values: pa.ChunkedArray) -> bool:
    """Whether `values` is already numeric, as opposed to strings."""
    return not pa.types.is_large_string(values.type)


def make_invalid_cell_error(name: object, kind: str, location: str) -> InputError:
    return InputError(
        f"Column {quote_value(name)} must contain {kind}s, got {location}.",
        hint=t"Correct the invalid cells, or {MISSING_HINT}.",
    )
