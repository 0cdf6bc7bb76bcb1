"""Reads the bins of a `lightgbm.Dataset` from its binary file, the only export that has them."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from foldwise._engine.protocol import UnsupportedError
from foldwise._tree.histogram.lightgbm.state import FIRST_CATEGORY_CODE
from foldwise._tree.histogram.state import MAX_CODES, MISSING

_FILE_TOKEN = b"______LightGBM_Binary_File_Token______\n"
_ALIGNMENT = 8
_MISSING_IS_NAN = 2


class FeatureBins(NamedTuple):
    """The bins of one column. With `has_missing`, the last one holds NaN.

    For a categorical column, `upper_bounds` has each bin's category, and bin 0 holds all others.
    """

    column: int
    file_index: int  # LightGBM shuffles the features, and this index seeds `extra_trees`.
    upper_bounds: np.ndarray
    has_missing: bool
    omitted_bin: int  # It is not stored or summed: zero's bin, unless another is dominant.
    is_categorical: bool = False
    bundle: np.ndarray | None = None  # the training rows' values of the bundle that holds it
    bundle_range: range = range(0)  # the values that belong to this feature

    @property
    def edges(self) -> np.ndarray:
        """The least value of each code but the first."""
        if self.is_categorical:  # LightGBM truncates values toward zero.
            return np.r_[np.nextafter(-1, 0), 1 : self.upper_bounds.max() + 2]
        return np.nextafter(self.upper_bounds[: -1 - self.has_missing], np.inf)

    @property
    def code_bins(self) -> np.ndarray:
        """The bin of each code."""
        bin_count = len(self.upper_bounds)
        if self.is_categorical:
            bins = np.zeros(len(self.edges) + 2, np.int64)
            bins[FIRST_CATEGORY_CODE + self.upper_bounds.astype(np.intp)] = np.arange(bin_count)
            return bins
        bins = np.arange(-1, bin_count - self.has_missing)
        bins[MISSING] = (
            bin_count - 1 if self.has_missing else self.upper_bounds[:-1].searchsorted(0)
        )
        return bins


class _Reader:
    """Reads consecutive fields, each padded to `_ALIGNMENT` bytes."""

    def __init__(self, content: memoryview) -> None:
        self._content, self._offset = content, 0

    def read_array(self, dtype: Any, count: int, alignment: int = _ALIGNMENT) -> np.ndarray:
        array = np.frombuffer(self._content, dtype, count, self._offset)
        self._offset += -(-array.nbytes // alignment) * alignment
        return array

    def read_integer(self, dtype: Any = np.int32) -> int:
        return int(self.read_array(dtype, 1)[0])

    def skip_fields(self, count: int) -> None:
        self._offset += count * _ALIGNMENT

    def read_section(self) -> _Reader:
        """Return a reader of the next section, which starts with its size."""
        size = self.read_integer(np.uint64)
        self._offset += size
        return _Reader(self._content[self._offset - size : self._offset])


def read_feature_bins(dataset: Any) -> list[FeatureBins]:
    """Return the bins of the columns that `dataset` uses, in column order."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "dataset.bin")
        dataset.save_binary(path)
        reader = _Reader(memoryview(path.read_bytes()))
    if reader.read_array(np.uint8, len(_FILE_TOKEN)).tobytes() != _FILE_TOKEN:
        raise UnsupportedError("LightGBM's binary dataset format is not recognized")
    header = reader.read_section()
    row_count, feature_count, column_count = (header.read_integer() for _ in range(3))
    header.skip_fields(7)
    header.read_array(np.int32, column_count)
    group_count = header.read_integer()
    columns = header.read_array(np.int32, feature_count).tolist()
    reader.read_section()  # the labels and weights
    features: list[FeatureBins] = []
    for _ in range(group_count):
        features += _read_group(reader.read_section(), columns, len(features), row_count)
    return sorted(features, key=lambda feature: feature.column)


def _read_group(
    reader: _Reader, columns: list[int], first_index: int, row_count: int
) -> list[FeatureBins]:
    has_separate_columns = reader.read_integer(np.uint8)
    reader.skip_fields(2)
    feature_count = reader.read_integer()
    features = [
        _read_feature(reader, columns[index], index)
        for index in range(first_index, first_index + feature_count)
    ]
    if has_separate_columns or feature_count == 1:
        return features
    sizes = [len(feature.upper_bounds) - (feature.omitted_bin == 0) for feature in features]
    offsets = np.cumsum([1, *sizes]).tolist()
    values = _read_bundle(reader, offsets[-1], row_count)
    return [
        feature._replace(bundle=values, bundle_range=range(start, end))
        for feature, start, end in zip(features, offsets, offsets[1:], strict=False)
    ]


def _read_feature(reader: _Reader, column: int, file_index: int) -> FeatureBins:
    bin_count, missing_type = reader.read_integer(), reader.read_integer()
    reader.skip_fields(2)
    is_categorical = reader.read_integer() != 0
    reader.skip_fields(3)
    omitted_bin = reader.read_integer()
    bounds = reader.read_array(np.int32 if is_categorical else np.float64, bin_count, alignment=1)
    if is_categorical and bounds.max() >= MAX_CODES:
        raise UnsupportedError(f"column {column} has a category of at least {MAX_CODES}")
    has_missing = missing_type == _MISSING_IS_NAN and not is_categorical
    return FeatureBins(
        column, file_index, bounds.astype(np.float64), has_missing, omitted_bin, is_categorical
    )


def _read_bundle(reader: _Reader, bin_count: int, row_count: int) -> np.ndarray:
    """Return each row's bin in a bundle, whose values have 4, 8, 16 or 32 bits."""
    if bin_count > 16:
        return reader.read_array(np.min_scalar_type(bin_count - 1), row_count)
    packed = reader.read_array(np.uint8, (row_count + 1) // 2)
    return np.column_stack((packed & 15, packed >> 4)).ravel()[:row_count]
