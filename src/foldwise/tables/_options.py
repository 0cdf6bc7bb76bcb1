"""Read options and input size limits."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from foldwise._utils.messages import format_parameter
from foldwise.errors import InputError
from foldwise.tables._names import find_column

MAX_SIZE = 2 * 1024**3
MAX_COLUMNS = 50_000
MAX_CELL_LENGTH = 1_000_000
MAX_LINE_LENGTH = 4_000_000

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file.

    The fields are the keywords of `read_table`, which describes them, and three for new data.

    Attributes
    ----------
    known_text : sequence of str
        Columns to keep as text, if present.
    known_numbers : sequence of str
        The columns that `as_number` selected in the training file.
    known_units : sequence of (str, str)
        The name and the unit of each column that had a unit in the training file.
    """

    sheet: str | int | None = None
    encoding: str | None = None
    sep: str | None = None
    quote: str | None = None
    header: bool | None = None
    skip: Sequence[int] = ()
    decimal: str | None = None
    dayfirst: bool | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    as_text: Sequence[str | int] = ()
    as_number: Sequence[str | int] = ()
    max_size: int = MAX_SIZE
    known_text: Sequence[str] = ()
    known_numbers: Sequence[str] = ()
    year_first: bool | None = None
    earliest_year: int | None = None
    known_units: Sequence[tuple[str, str]] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "known_units", tuple(map(tuple, self.known_units)))
        for name in ("skip", "as_text", "as_number", "known_text", "known_numbers"):
            object.__setattr__(self, name, as_tuple(getattr(self, name)))
        for name in ("missing", "not_missing"):
            object.__setattr__(self, name, tuple(map(str, as_tuple(getattr(self, name)))))
        if self.sep is not None:
            object.__setattr__(self, "sep", _SEPARATOR_NAMES.get(self.sep, self.sep))
            if not _is_valid_character(self.sep):
                raise self._make_error("sep", "one ASCII character, 'tab' or 'space'")
        if self.quote and not _is_valid_character(self.quote):
            raise self._make_error("quote", "one ASCII character or ''")
        if self.decimal not in (None, ".", ","):
            raise self._make_error("decimal", "'.' or ','")
        if self.earliest_year is not None and self.earliest_year not in range(1000, 9900):
            raise self._make_error("earliest_year", "a year from 1000 to 9899")
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except LookupError:
                raise self._make_error("encoding", "a text codec, such as 'utf-8'") from None

    def _make_error(self, name: str, expected: str) -> InputError:
        message = t"{format_parameter(name)} must be {expected}, got {getattr(self, name)!r}."
        return InputError(message, parameter=name)

    @property
    def conventions(self) -> ReadOptions:
        """The options that a schema stores, and that new data inherit where they apply."""
        return ReadOptions(
            sheet=self.sheet,
            encoding=self.encoding,
            sep=self.sep,
            quote=self.quote,
            skip=self.skip,
            decimal=self.decimal,
            dayfirst=self.dayfirst,
            missing=self.missing,
            year_first=self.year_first,
            earliest_year=self.earliest_year,
        )

    def get_unit(self, name: str) -> str:
        """Return the unit of column `name` in the training file, or the empty string."""
        return dict(self.known_units).get(name, "")

    def get_text_columns(self, names: Sequence[str]) -> set[str]:
        """Return the columns to keep as text, with `as_text` resolved against `names`."""
        return {find_column(key, names) for key in self.as_text} | set(self.known_text)


def _is_valid_character(text: str) -> bool:
    return len(text) == 1 and text.isascii() and text not in "\r\n"


def as_tuple(values: Sequence | str | int | float) -> tuple:
    """Return `values` as a tuple, treating a string or a number as a single item."""
    return (values,) if isinstance(values, str | int | float) else tuple(values)


def check_size(size: int, max_size: int) -> None:
    if size > max_size:
        raise InputError(
            f"The uncompressed data has more than {max_size:,} bytes.",
            parameter="max_size",
            hint=t"Use fewer rows, or increase {format_parameter('max_size')} if memory allows.",
        )


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"The table has more than {MAX_COLUMNS:,} columns.",
            hint="Remove columns, or transpose the table if its rows are the features.",
        )


def make_long_cell_error(location: str) -> InputError:
    return InputError(
        f"{location} has a cell longer than {MAX_CELL_LENGTH:,} characters.",
        hint="Shorten the cell, or check for an unclosed quote.",
    )


def make_no_rows_error() -> InputError:
    return InputError("The file has a header but no rows.", hint="Export the data again.")
