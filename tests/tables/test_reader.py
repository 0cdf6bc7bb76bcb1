import gzip
import io
import re
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import foldwise as fw
from foldwise._utils.messages import get_cli_text
from foldwise.errors import InputError
from foldwise.tables import ReadOptions, TableWarning, load_table
from foldwise.tables._sources import extract_file


def format_csv(frame, **options):
    return frame.to_csv(index=False, **options)


def format_european_csv(frame):
    def format_number(number):
        return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))

    visits = frame.visits.map(lambda count: f"{count:,}".replace(",", "."))
    return format_csv(
        frame.assign(visits=visits), sep=";", float_format=format_number, date_format="%d.%m.%Y"
    )


def compress_zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


SERIALIZERS = {
    "plain": format_csv,
    "tabs": lambda t: format_csv(t, sep="\t"),
    "bars": lambda t: format_csv(t, sep="|"),
    "decimal commas": lambda t: format_csv(t, sep=";", decimal=","),
    "european": format_european_csv,
    "currency": lambda t: format_csv(t, float_format=lambda price: f"${price:,.2f}"),
    "byte-order mark": lambda t: format_csv(t).encode("utf-8-sig"),
    "utf-16": lambda t: format_csv(t).encode("utf-16"),
    "windows": lambda t: format_csv(t, lineterminator="\r\n").encode("cp1252"),
    "old mac": lambda t: format_csv(t, lineterminator="\r"),
    "all quoted": lambda t: format_csv(t, quoting=1),
    "single quotes": lambda t: format_csv(t, quoting=1, quotechar="'"),
    "padded": lambda t: format_csv(t, sep=";").replace(";", " ; ").replace("\n", "  \n"),
    "spaced": lambda t: format_csv(t).replace(",", ", ").replace(",  ", ", "),
    "title": lambda t: "Sales report\n\n" + format_csv(t),
    "padded title": lambda t: "Sales report,,,,\nExported,2024-05-01,,,\n" + format_csv(t),
    "empty rows": lambda t: format_csv(t).replace("no\n", "no\n,,,,\n  \n", 3),
    "empty columns": lambda t: format_csv(t).replace("\n", ",,\n"),
    "totals": lambda t: format_csv(t) + "Total,,1,2,\n",
    "header twice": lambda t: format_csv(t[:20]) + "Second half,,,,\n" + format_csv(t[20:]),
    "day first": lambda t: format_csv(t, date_format="%d/%m/%Y"),
    "month first": lambda t: format_csv(t, date_format="%m/%d/%y"),
    "month names": lambda t: format_csv(t, date_format="%d %b %Y"),
    "zones": lambda t: format_csv(t, date_format="%Y-%m-%dT02:00:00+02:00"),
    "gzip": lambda t: gzip.compress(format_csv(t).encode()),
    "zstd": lambda t: compress_zstd(format_csv(t).encode()),
    "json lines": lambda t: t.to_json(orient="records", lines=True, date_format="iso"),
    "parquet": lambda t: t.to_parquet(),
    **{na: lambda t, na=na: format_csv(t, na_rep=na) for na in ["?", "NA", "None", "#N/A", "-"]},
}


@pytest.mark.parametrize("format_name", SERIALIZERS)
def test_formats_give_same_table(format_name, sample_frame, load_content):
    assert_frame_equal(load_content(SERIALIZERS[format_name](sample_frame)).frame, sample_frame)


@pytest.mark.parametrize("suffix", ["bz2", "xz", "zip", "tar.gz"])
def test_archives(suffix, sample_frame, tmp_path):
    sample_frame.to_csv(tmp_path / f"t.csv.{suffix}", index=False)
    assert_frame_equal(fw.read_table(tmp_path / f"t.csv.{suffix}"), sample_frame)


def test_workbook_sheets(sample_frame, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"About": ["made by hand"]}).to_excel(writer, sheet_name="cover", index=False)
        sample_frame.to_excel(writer, sheet_name="all", index=False, startrow=2, startcol=1)
        sample_frame[:15].to_excel(writer, sheet_name="some", index=False)
    with pytest.warns(TableWarning, match="Read sheet 'all'"):
        assert_frame_equal(fw.read_table(path), sample_frame)
    assert len(fw.read_table(path, sheet="some")) == len(fw.read_table(path, sheet=2)) == 15
    with pytest.raises(InputError, match=r"no sheet 'none'. Pass one of 'cover'.* as sheet"):
        fw.read_table(path, sheet="none")


def test_arff_nominal_values(load_content):
    table = load_content(
        "% remark\n@relation r\n@attribute 'the size' real\n@attribute grade {1,2}\n"
        "@attribute note string\n@data\n1.125, 1, 'it\\'s, so'\n% remark\n?,2,\"b\"\n"
    )
    assert table.frame.fillna(0).to_dict("list") == {
        "the size": [1.125, 0],
        "grade": ["1", "2"],
        "note": ["it's, so", "b"],
    }


def test_parquet_read_options(load_content):
    content = pd.DataFrame({"a": [1, -999, 3], "b": [1, 2, 3], "c": ["1", "x", "3"]}).to_parquet()
    frame = load_content(content, missing=[-999], as_text="b", as_number="c").frame
    assert frame.fillna(0).to_dict("list") == {"a": [1, 0, 3], "b": list("123"), "c": [1, 0, 3]}


def test_space_aligned_text(sample_frame, load_content):
    table = sample_frame[["visits", "price", "churn"]]
    assert_frame_equal(load_content(table.to_string(index=False)).frame, table)


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=12, max_size=12),
    st.lists(st.text('ab ,;"\n\té', max_size=8), min_size=12, max_size=12),
    st.sampled_from(",;\t"),
)
def test_pandas_csv_round_trip(tmp_path, numbers, texts, sep):
    frame = pd.DataFrame({"x": [0.5, *numbers], "text": ["t", *(f"t{text}t" for text in texts)]})
    frame.to_csv(tmp_path / "t.csv", index=False, sep=sep)
    assert_frame_equal(fw.read_table(tmp_path / "t.csv"), frame, check_exact=True)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["00501", "10001"], {}, ["00501", "10001"]),
        (["12345678901234567891", "1"], {}, ["12345678901234567891", "1"]),
        (["007", "12"], {"as_number": "v"}, [7, 12]),
        (["7", "12"], {"as_text": 1}, ["7", "12"]),
        (["0x10", "0x11"], {}, ["0x10", "0x11"]),
        (["1,234", "1,234,567"], {}, [1234, 1234567]),
        (["1,234", "5"], {"decimal": ","}, [1.234, 5]),
        (["1,234", "5"], {"decimal": "."}, [1234, 5]),
        (["(3)", "4-", "\u22125", "\uff16"], {}, [-3, -4, -5, 6]),
        (["12%", "7.5%"], {}, [12, 7.5]),
        (["3 kg", "4 lb"], {}, ["3 kg", "4 lb"]),
        (["0", "1", "2", "3+"], {}, ["0", "1", "2", "3+"]),
        (["NA", "EU", "AS"], {}, ["NA", "EU", "AS"]),
        (["None", "Mild"], {}, ["None", "Mild"]),
        (["NA", "Mild", ""], {}, ["NA", "Mild", "missing"]),
        (["NA", "Mild"], {}, ["missing", "Mild"]),
        (["NA", "Mild"], {"not_missing": "NA"}, ["NA", "Mild"]),
        (["-999", "5"], {"missing": [-999]}, ["missing", 5]),
        (["TRUE", "false"], {}, [True, False]),
        (["18.00.00", "19.00.00"], {}, ["18.00.00", "19.00.00"]),
        (["03/04/2024"], {"dayfirst": True}, [pd.Timestamp("2024-04-03")]),
        (["03/04/2024 1:30 PM"], {"dayfirst": False}, [pd.Timestamp("2024-03-04 13:30")]),
    ],
)
def test_cell_parsing(cells, options, expected, load_content):
    frame = load_content(format_csv(pd.DataFrame({"n": 5, "v": cells}), sep="\t"), **options).frame
    assert frame["v"].astype(object).fillna("missing").tolist() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,d\n1,03/04/2024\n2,05/04/2024\n", "'03/04/2024' could .* --dayfirst"),
        ('a,b\n1,"1,234"\n2,"5,000"\n', "'1,234' could .* --decimal"),
        ("a;b\n1;1.234\n2;5.000\n", "'1.234' could .* --decimal"),
        ("ann,oslo\nbob,rome\ncy,lima\n", "Line 1 .* --header or --no-header"),
        ("town,2023,2024\nOslo,5,9\nRome,7,3\n", "Line 1 .* --header or --no-header"),
        ("a,b\nkg,cm\n" + "1,2\n" * 9, "Line 2 .* names or units.* --skip"),
        ("a,b\n1,2\n\n3,4,5\n6,7\n8,9\n", "Line 4 has 3 fields, expected 2"),
        ('a,b\n1,"x\ny"\n3\n6,z\n8,w\n', "Line 4 has 1 field, expected 2"),
        ('a,b\n1,x\n2,y\n3,"z\n4,x\n5,y\n', "Line 4 opens a quote"),
        ("a,b\n" + "1,2,3\n" * 4, "Line 1 has 2 fields, expected 3"),
        ("a b c\n1 2 3\n4 5\n6 7 8\n9 1 2\n", "Line 3 has 2 fields"),
        ('{"a": 1}\n{"a": \n', "Line 2 is not a complete JSON object"),
        ("<!DOCTYPE html>\n<html></html>", "HTML or XML"),
        ("", "file is empty"),
        ("\n \n", "file is empty"),
        ("a,b,c\n", "a header but no rows"),
        (np.random.default_rng(0).bytes(5000), "file is binary"),
        (gzip.compress(b"a,b\n" + b"1,2\n" * 999, mtime=0)[:-12], "truncated"),
        (compress_zstd(np.random.default_rng(0).bytes(5000))[:-12], "truncated"),
        (b"PK\x03\x04 and no more", "truncated"),
        (pd.DataFrame({"a": [1]}).to_parquet()[:-9], "truncated"),
        ("1," * 50_000 + "1\n", "more than 50,000 columns"),
        ("a,b\n1," + "x" * 1_000_001, "Line 2 has a cell longer than 1,000,000"),
        ("a,b\n" + "1,y\n" * 600 + "1," + "x" * 1_000_001, "Row 601 has a cell longer"),
        ("x" * 4_000_001, "Line 1 is longer than"),
    ],
    ids=lambda value: ascii(value[:25]),
)
def test_invalid_file_error_messages(content, message, load_content):
    with pytest.raises(InputError) as raised:
        load_content(content)
    assert re.search(message, get_cli_text(raised.value))
    assert not re.search(r"\n| --[a-z]", str(raised.value))


def test_read_error_keeps_parameter_and_hint(load_content):
    with pytest.raises(InputError, match=r"Cannot read .*table\.csv.* dayfirst=True") as raised:
        load_content("a,d\n1,03/04/2024\n")
    assert raised.value.parameter == "dayfirst"
    assert get_cli_text(raised.value.hint) == "Pass --dayfirst or --no-dayfirst."


def test_max_size_counts_decompressed_bytes(load_content):
    compressed = gzip.compress(b"a,b\n" + b"1,2\n" * 10_000)
    with pytest.raises(InputError, match=r"more than 30,000 bytes.*max_size"):
        load_content(compressed, max_size=30_000)
    assert len(load_content(compressed, max_size=50_000).frame) == 10_000


def test_oversized_archive_raises_before_writing(tmp_path):
    rows = np.random.default_rng(0).integers(48, 58, 2**18, dtype=np.uint8).tobytes()
    (tmp_path / "t.gz").write_bytes(gzip.compress(rows) * 40)
    with pytest.raises(InputError, match="max_size"):
        extract_file(tmp_path / "t.gz", tmp_path, max_size=38 * len(rows))
    assert [path.name for path in tmp_path.iterdir()] == ["t.gz"]
    assert (
        extract_file(tmp_path / "t.gz", tmp_path, max_size=80 * len(rows)).read_bytes() == rows * 40
    )


def test_multi_file_archive_error_lists_members(load_content):
    compressed = io.BytesIO()
    with zipfile.ZipFile(compressed, "w") as archive:
        archive.writestr("a.csv", "")
        archive.writestr("b.csv", "")
    with pytest.raises(InputError, match=r"2 files \('a.csv', 'b.csv'\)"):
        load_content(compressed.getvalue())


def test_other_columns_resolve_ambiguous_format(load_content):
    frame = load_content("a;b;c;d\n1.234;0,5;03/04/2024;25/04/2024\n").frame
    assert frame.iloc[0, :3].tolist() == [1234, 0.5, pd.Timestamp("2024-04-03")]


def test_skip_lines(load_content):
    assert load_content("a,b\nkg,cm\n1,2\n3,4,5\n6,7\n", skip=[2, 4]).frame["b"].tolist() == [2, 7]


def test_invalid_cell_note(load_content):
    table = load_content("a,b\n" + "".join(f"{n}.5,x\n" for n in range(30)) + "oops,x\n")
    assert table.frame["a"].isna().tolist() == [False] * 30 + [True]
    assert "first 'oops' in row 31" in table.notes[0]


@pytest.mark.parametrize(
    ("content", "names", "n_rows"),
    [
        ("1,2,a\n3,5,b\n4,1,a\n", ["column_0", "column_1", "column_2"], 3),
        ("red,yes\nblue,no\n" * 10, ["column_0", "column_1"], 20),
        ("colour,ripe\n" + "red,yes\nblue,no\n" * 10, ["colour", "ripe"], 20),
        ("0,1,2,3\n" + "0.5,1,7,2\n" * 3, ["0", "1", "2", "3"], 3),
        ("a,a,a_2,\n1,2,3,4\n", ["a", "a_3", "a_2", "column_3"], 1),
        (",a\n0,5\n1,7\n", ["column_0", "a"], 2),
        ("x,,\n" + "y,2,3\nx,4,1\n" * 3, ["column_0", "column_1", "column_2"], 7),
        ("when\n2024-01-01 10:00\n2024-01-02 11:00\n", ["when"], 2),
        ("1st,2nd\n1,2\n3,5\n", ["1st", "2nd"], 2),
        ("ham\tsee you, then\nspam\twin a prize\n" * 3, ["column_0", "column_1"], 6),
        ("size\n1.5\n2.5\n", ["size"], 2),
        ("1.5\n2.5\n", ["column_0"], 2),
        ("review\n" + "good fun\nnot for me at all\nso so really\n" * 5, ["review"], 15),
    ],
)
def test_header_detection(content, names, n_rows, load_content):
    frame = load_content(content).frame
    assert (list(frame), len(frame)) == (names, n_rows)


def test_frame_is_writable(sample_frame, load_content):
    frame = load_content(format_csv(sample_frame.dropna())).frame
    frame.loc[0, ["visits", "price"]] = [1, 2.5]
    assert frame.loc[0, ["visits", "price"]].tolist() == [1, 2.5]


@pytest.mark.parametrize("n_plain", [0, 2000])
@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1250", "Łódź Kraków Gdańsk Wrocław"),
        ("cp1251", "Москва Казань Омск"),
        ("cp1252", "Hélène François Noël"),
        ("cp1252", "José María Núñez"),
        ("cp1253", "Αθήνα Πάτρα Βόλος"),
        ("cp1254", "İstanbul Muğla Eskişehir"),
        ("cp932", "東京 大阪 名古屋 さいたま"),
        ("gbk", "北京 上海 广州 深圳"),
        ("cp949", "서울 부산 대구"),
    ],
)
def test_windows_code_pages(encoding, words, n_plain, load_content):
    names = ["London"] * n_plain + words.split() * 10
    frame = pd.DataFrame(np.random.default_rng(0).random((len(names), 12)).round(4))
    content = frame.add_prefix("x").assign(name=names).to_csv(index=False).encode(encoding)
    options = {} if encoding == "cp1252" else {"encoding": encoding}
    assert load_content(content, **options).frame["name"].tolist() == names
    try:
        message = load_content(content).notes[0]
    except InputError as error:  # Five bytes are undefined in cp1252.
        message = str(error)
    assert "encoding" in message


@pytest.mark.parametrize(
    "name", ["Temperature (°C)", "Price (£)", "Area m²", "Dose µg", "€€€€", "m³/h", "Þýðing"]
)
def test_single_symbol_detected_as_cp1252(name, load_content):
    content = f"{name},count\n" + "".join(f"{row}.5,{row}\n" for row in range(300))
    assert load_content(content.encode("cp1252")).frame.columns[0] == name


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-32"])
def test_pound_amounts_in_detected_encodings(encoding, load_content):
    content = "Price™,y\n" + "".join(f"£{row}.25,{row % 2}\n" for row in range(50))
    assert load_content(content.encode(encoding)).frame["Price™"].iloc[-1] == 49.25


def test_explicit_encoding(load_content):
    content = "town,n\nKlaipėda,1\n".encode("cp1257")
    [note] = load_content(content).notes
    assert re.match("Read as cp1252.* pass encoding", note)
    assert "pass --encoding" in get_cli_text(note)
    assert load_content(content, encoding="cp1257").frame.iloc[0, 0] == "Klaipėda"
    for invalid_encoding in ("utf-8", "hex"):
        with pytest.raises(InputError, match="encoding"):
            load_content(content, encoding=invalid_encoding)


@pytest.mark.parametrize("sep", ",;\t")
@pytest.mark.parametrize("n_lines", [3, 30, 300])
def test_separator_detection_with_multiline_cells(sep, n_lines, load_content):
    words = ["the", "quick,", "brown;", '"fox"', "it's", "over,", "lazy", "dogs."]
    lines = np.random.default_rng(0).choice(words, (12, n_lines, 15))
    texts = ["\n".join(map(" ".join, text)) for text in lines]
    frame = pd.DataFrame({"text": texts, "reply": texts[::-1], "stars": range(12)})
    assert_frame_equal(load_content(frame.to_csv(index=False, sep=sep)).frame, frame)


def test_unmatched_quotes_do_not_merge_rows(load_content):
    rows = [f"plain words\t{row}\n" for row in range(30)]
    rows[3] = rows[9] = '"Great film\t1\n'
    content = "text\tstars\n" + "".join(rows)
    with pytest.raises(InputError, match="Line 5 opens a quote"):
        load_content(content)
    assert len(load_content(content, quote="").frame) == 30


def test_invalid_paths_and_options(tmp_path):
    with pytest.raises(InputError, match="Did you mean sonar"):
        load_table("sonnar")
    with pytest.raises(InputError, match="is a directory"):
        load_table(tmp_path)
    for option in ("sep", "quote", "decimal", "encoding"):
        with pytest.raises(InputError, match=f"^{option} must be .*, got 'nonsense'"):
            ReadOptions(**{option: "nonsense"})
