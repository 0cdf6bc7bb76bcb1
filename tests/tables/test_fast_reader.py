"""The fast path for large files gives the same result as the Arrow reader."""

import pytest
from pandas.testing import assert_frame_equal

from foldwise.errors import InputError
from foldwise.tables import _csv_reader, _fast_reader

ROWS = "n,x,code,label\n" + "".join(f"{n},{n / 7},{n % 9}A,c{n % 3}\n" for n in range(900))


@pytest.fixture
def enable_fast_reader(monkeypatch):
    """Return a function that enables the fast path and records whether each read used it."""

    def patch_reader():
        fast_path_used = []

        def record_call(*arguments):
            columns = _fast_reader.parse_large_file(*arguments)
            fast_path_used.append(columns is not None)
            return columns

        monkeypatch.setattr(_fast_reader, "MIN_FILE_SIZE", 0)
        monkeypatch.setattr(_fast_reader, "_BLOCK_SIZE", 4000)
        monkeypatch.setattr(_csv_reader, "parse_large_file", record_call)
        return fast_path_used

    return patch_reader


@pytest.mark.parametrize(
    ("extra_rows", "expects_fast_path"),
    [
        ("", True),
        ("?,NA,1A,\n", True),
        ("?,NA,,\n", False),
        ("#N/A,oops,1A,c\n", True),
        ("007,1.5,1A,c\n", True),
        ("1.5,2,1A,c\n", True),
        ("12345678901234567891,inf,1A,c\n", True),
        ("1,1.5,007,True\n" * 900, True),
        ("1,1,1,1\n" * 9000, True),
        (",,,\n\n", False),
        ("n,x,code,label\n1,1.5,1A,c\n", True),
        ('1,1.5,1A,"' + "long\n" * 3000 + '"\n', False),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_irregular_rows_after_sample(
    extra_rows, expects_fast_path, load_content, enable_fast_reader
):
    expected = load_content(ROWS + extra_rows)
    fast_path_used = enable_fast_reader()
    table = load_content(ROWS + extra_rows)
    assert fast_path_used == [expects_fast_path]
    assert_frame_equal(table.frame, expected.frame, check_exact=True)
    assert table.notes == expected.notes
    table.frame.loc[0, "x"] = table.frame.loc[1, "x"]


@pytest.mark.parametrize("row", ["1,1.5,1A\n", "1,1.5,1A,c,d\n", '1,1.5,1A,"c\n1,2,3,4\n'])
def test_malformed_row_error_has_line_number(row, load_content, enable_fast_reader):
    enable_fast_reader()
    with pytest.raises(InputError, match="Line 902 "):
        load_content(ROWS + row)
