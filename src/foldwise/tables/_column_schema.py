"""The names and roles of a training table's columns, independent of any reader."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from foldwise._utils.formatting import quote_values
from foldwise.errors import InputError
from foldwise.tables._options import ReadOptions
from foldwise.tables._roles import Column, Role

_MAX_LISTED_COLUMNS = 200
_POSITIONAL_NAME = re.compile(r"column_\d+")


@dataclass(frozen=True)
class ColumnSchema:
    """The fields of `Schema`, which describes them and adds the methods that read data."""

    columns: tuple[Column, ...]
    n_rows: int
    options: ReadOptions = field(default_factory=ReadOptions)
    target: str = ""
    target_position: int = 0

    @property
    def features(self) -> tuple[Column, ...]:
        """The feature columns, in the order of X."""
        return tuple(column for column in self.columns if column.used)

    @property
    def feature_names(self) -> list[str]:
        return [column.name for column in self.features]

    @property
    def identifier_names(self) -> list[str]:
        """The columns that identify a row in the output."""
        return [column.name for column in self.columns if column.is_identifier]

    def get_features(self, *roles: Role) -> tuple[Column, ...]:
        return tuple(column for column in self.features if column.role in roles)

    @property
    def is_numeric(self) -> bool:
        """Whether X is a plain array of floats."""
        return not self.get_features("category", "date", "text")

    @property
    def file_columns(self) -> list[str]:
        """The training file's column names in order, including the target."""
        names = [column.name for column in self.columns]
        names.insert(self.target_position, self.target)
        if self.options.header is False and all(map(_POSITIONAL_NAME.fullmatch, names)):
            # Dropped empty columns keep their indices.
            return [f"column_{index}" for index in range(int(names[-1].rpartition("_")[2]) + 1)]
        return names

    @property
    def has_positional_names(self) -> bool:
        """Whether the training data had no column names, as an array or a headerless file."""
        return all(_POSITIONAL_NAME.fullmatch(column.name) for column in self.columns)

    def get_names_for_width(self, column_count: int) -> list[str] | None:
        """Return the training columns, with or without the target, if that is their count."""
        names = self.file_columns
        if column_count == len(names) - 1:
            names.remove(self.target)
        return names if column_count == len(names) else None

    def match_names(self, names: Sequence[str]) -> list[str]:
        """Rename each of `names` that differs from exactly one absent column only in case."""
        matched, training_names = list(names), set(self.file_columns)
        folded = [None if name in training_names else name.casefold() for name in names]
        for absent_name in sorted({*self.feature_names, *self.identifier_names} - set(names)):
            if folded.count(absent_name.casefold()) == 1:
                matched[folded.index(absent_name.casefold())] = absent_name
        return matched

    def check_columns(self, names: Iterable[str]) -> None:
        present = set(names)
        if absent := [column.name for column in self.features if column.name not in present]:
            listed = quote_values(absent, max_items=_MAX_LISTED_COLUMNS)
            raise InputError(
                f"The table lacks {listed}, which the model requires.",
                hint="Add the columns, with empty cells if their values are unknown.",
            )
