import bz2
import csv
import datetime
import decimal
import errno
import gzip
import io
import lzma
import uuid
import warnings
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dmp_jax.tables import delimited, files, streams, workbook
from dmp_jax.tables.atomic import replacing
from dmp_jax.tables.column import Column
from dmp_jax.tables.files import TableFile

CLEAN = "id,blood_sugar,pain,sick\n007,1.5,aiguë,yes\n008,,None,no\n009,1200,,no\n"
EXPECTED = {
    "id": ["007", "008", "009"],
    "blood_sugar": [1.5, None, 1200.0],
    "pain": ["aiguë", "None", None],
    "sick": ["yes", "no", "no"],
}
SEMICOLONS = CLEAN.replace(",", ";")


def read_table(path, *, expected=(), text=(), decimal=None):
    table = TableFile(path, expected=[*expected, *text], decimal=decimal)
    return table.read({name: "category" if name in text else None for name in table.names})


def values(frame):
    return {name: [None if pd.isna(value) else value for value in frame[name]] for name in frame}


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


FORMS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "decimal comma": SEMICOLONS.replace("1.5", "1,5"),
    "decimal comma and thousands": SEMICOLONS.replace("1.5", "1,5").replace("1200", "1.200"),
    "quoted decimal comma": CLEAN.replace("1.5", '"1,5"'),
    "thousands": CLEAN.replace("1200", '"1,200"'),
    "thousands by space": CLEAN.replace("1200", "1\u202f200"),
    "exponent": CLEAN.replace("1200", "+1.2E+03"),
    "full-width digits": CLEAN.replace("1.5", "\uff11\uff0e\uff15"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "sep line": "sep=;\n" + SEMICOLONS,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "decomposed accents": CLEAN.replace("ë", "e\u0308"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "title": 'The "clinic", 2024\n\nMade by,me\n' + CLEAN,
    "title with an early quote": '"Our" patients\n' + CLEAN,
    "title that is a column's name": "Sick\n" + CLEAN,
    "group names": "who,tests,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n008", "\n\n  \n,,,\n008") + ",,\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator under the header": CLEAN.replace("\n", ",\n").replace("sick,", "sick"),
    "unnamed index": "," + CLEAN.replace("\n0", "\n5,0"),
    "header in words": CLEAN.replace("blood_sugar", " Blood  Sugar").replace("id,", "ID,"),
    "words for missing": CLEAN.replace("008,", "008,NA").replace("1200,", "1200,?"),
    "none for a number": CLEAN.replace("008,", "008,None"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(write, form):
    assert values(read_table(write(FORMS[form]), expected=EXPECTED, text=["id"])) == EXPECTED


@pytest.mark.parametrize("form", ["clean", "decimal comma", "title", "group names", "unnamed index"])
def test_header_is_found_without_expected_names(write, form):
    assert values(read_table(write(FORMS[form]))) == EXPECTED | {"id": [7, 8, 9]}


def test_windows_1252_is_read_and_mentioned_wherever_its_first_accent_is(write):
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert values(read_table(write(CLEAN.encode("cp1252")), text=["id"])) == EXPECTED
    late = "a,b\n" + f"{'x' * 1000},1\n" * 1000 + "café,2\n"
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert values(read_table(write(late.encode("cp1252"))))["a"][-1] == "café"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("word", ["Rië Gémî-Daçlülâ", "℃ № ㎡", "感趁畸哀" * 5, "🔬✅" * 9])
def test_unicode_is_never_taken_for_a_code_page(write, monkeypatch, word, encoding):
    monkeypatch.setattr(delimited, "_HEAD_BYTES", 16)
    assert values(read_table(write(f"a,b\n{word},1\n".encode(encoding))))["a"] == [word]


def test_index_is_the_row_that_a_spreadsheet_shows(write):
    frame = read_table(write('Title\n\na,b\n1,"two\nlines"\n\n2,x\n'), expected=["a"])
    assert frame.index.tolist() == [4, 6]


def test_names_that_differ_only_in_case_stay_apart(write):
    assert values(read_table(write("t,T\n1,2\n"), expected=["T", "t"])) == {"t": [1], "T": [2]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,x\n2,x\nhigh,x\n", r"table.csv, row 4, column 'a': 'high' is not a number.*--categories"),
        ("a,b\npending,x\n1,x\n2,x\n", r"row 2, column 'a': 'pending' is not a number"),
        ("a,b\n1,x\n#DIV/0!,x\n", r"row 3, column 'a': '#DIV/0!'"),
        ("a,b\n1,x\n10²,x\n", r"row 3, column 'a': '10²'"),
        ("a,b\n1,x\ninf,x\n", r"row 3, column 'a': 'inf'"),
        ("a,b\n1,x\n1e999,x\n", r"row 3, column 'a': '1e999' is too large"),
        ("a;b\n5;x\n1.234;x\n", r"row 3, column 'a': '1.234' may mean 1234 or.* 1.234.*--decimal"),
        ('a,b\n"1,234",x\n', r"row 2, column 'a': '1,234' may mean"),
        ("a;b\n1,5;x\n2,5;x\n3.5;x\n", r"row 4, column 'a': '3.5' does not fit the decimal comma"),
        ("a,b\n1,x\n1,5,x\n", r"row 3: it has 3 cells and the header has 2"),
        ('a,b\n1,x\n2,"x\n3,x\n', r"row 3: a quote is not closed"),
        ("a,b,a \n1,2,3\n", r"columns 1 and 3 are both called 'a'"),
        ("", "is empty"),
        ("\n ,\n", "is empty"),
        (gzip.compress(b"a,b\n1,2\n", mtime=0)[:-9], "table.csv cannot be read or unpacked"),
        (gzip.compress(b"PAR1", mtime=0), "Unpack it first"),
        (b"\x81\x8d\x90\xff" * 9, "is not text"),
        (b"PK\x03\x04 cut short", "cannot be read as an Excel workbook"),
        (b"\xd0\xcf\x11\xe0 cut short", "cannot be read as an Excel workbook"),
        (b"PAR1 cut short", "cannot be read as Parquet"),
    ],
)
def test_mistakes_are_named(write, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(write(content), expected=["a", "b"])


def test_absent_file_and_folder_are_named(tmp_path):
    with pytest.raises(ValueError, match="does not exist"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match="is a folder"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    ("content", "mark", "number"),
    [
        ("a,b\n1.234,1\n", None, 1.234),
        ("a;b\n1.234;1\n", ".", 1.234),
        ("a;b\n1.234;1\n", ",", 1234),
        ("a;b\n1,234;0,5\n", None, 1.234),
        ("a;b\n1,234;0.5\n", None, 1234),
        ("a;b\n12,34,567.5;1\n", None, 1234567.5),
        ("a;b\n\u22121'234.5;1\n", None, -1234.5),
    ],
)
def test_decimal_mark_comes_from_the_option_or_the_rest_of_the_file(write, content, mark, number):
    assert read_table(write(content), decimal=mark)["a"].item() == number


def test_bands_and_grades_are_categories(write):
    table = {"age": ["<30", "30-40", ">40"], "stage": ["1a", "2b", "3"], "pain": ["none", "None", "-"]}
    assert values(read_table(write(pd.DataFrame(table).to_csv(index=False)))) == table


def test_short_row_ends_in_missing_cells_with_a_warning(write):
    with pytest.warns(UserWarning, match="row 3: it has 1 cells"):
        assert values(read_table(write("a,b\n1,2\n3\n4,5\n")))["b"] == [2, None, 5]


def test_only_chosen_columns_are_interpreted(write):
    table = TableFile(write("id,notes,notes,a\nNA,1,1,2\n01,<1,1,3\n"))
    assert values(table.read({"a": "number", "id": "id"})) == {"a": [2, 3], "id": ["NA", "01"]}
    with pytest.raises(ValueError, match=r"no column 'note'.*did you mean 'notes'"):
        table.read({"note": None})


def test_too_many_columns_are_refused(write, monkeypatch):
    monkeypatch.setattr(files, "MAX_COLUMNS", 3)
    with pytest.raises(ValueError, match="more than 3 columns"):
        read_table(write(CLEAN))


def test_chunks_keep_the_decimal_mark_and_the_row_numbers(write):
    table = TableFile(write("a;b\n1,5;x\n2;y\n\n1.234;1\n3;2\n4.5;3\n"))
    chunks = table.chunks({"a": None, "b": None}, rows=2)
    assert values(next(chunks)) == {"a": [1.5, 2], "b": ["x", "y"]}
    second = next(chunks)
    assert (values(second), second.index.tolist()) == ({"a": [1234, 3], "b": ["1", "2"]}, [5, 6])
    with pytest.raises(ValueError, match="row 7"):
        next(chunks)


def test_header_alone_gives_no_rows(write):
    assert values(read_table(write("a,b\n"), text=["b"])) == {"a": [], "b": []}


def test_workbook_with_a_cover_sheet_and_a_title(tmp_path):
    path = tmp_path / "table.xlsx"
    rows = [["Patients"], [], [None, *EXPECTED], [None, 7, 1.5, "aiguë", "yes"], []]
    rows += [[None, "008", None, "None", "no", None, "a note"], [None, "009", "1200", None, "no"]]
    book = save_workbook(path, cover=[["Notes", "on", "the", "data", "and", "more"]], data=rows)
    book["data"]["B4"].number_format = "000"
    book.save(path)
    frame = read_table(path, expected=EXPECTED, text=["id"])
    assert (values(frame), frame.index.tolist()) == (EXPECTED, [4, 6, 7])


def test_workbook_numbers_are_not_read_again_as_text(tmp_path):
    path = tmp_path / "table.xlsx"
    day = datetime.datetime(2024, 1, 2)
    save_workbook(path, data=[["a", "b", "c", "d"], [1.234, 1.5, True, day], ["2,5", 2.0, False, day]])
    assert values(read_table(path, text=["b"])) == {
        "a": [1.234, 2.5],
        "b": ["1.5", "2"],
        "c": ["TRUE", "FALSE"],
        "d": [day] * 2,
    }


def test_workbook_error_cell_is_named(tmp_path):
    save_workbook(tmp_path / "table.xlsx", data=[["a"], [0.5], ["#N/A"], ["#DIV/0!"]])
    with pytest.raises(ValueError, match="row 4, column 'a': '#DIV/0!'"):
        read_table(tmp_path / "table.xlsx")


def test_workbook_with_two_such_sheets_says_which_is_read(tmp_path):
    save_workbook(tmp_path / "table.xlsx", may=[["a"], [1]], june=[["a"], [2]])
    with pytest.warns(UserWarning, match="only 'may' is read"):
        assert values(read_table(tmp_path / "table.xlsx", expected=["a"])) == {"a": [1]}


def test_workbook_that_unpacks_too_large_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 100)
    save_workbook(tmp_path / "table.xlsx", data=[["a"], [1]])
    with pytest.raises(ValueError, match="unpacks to more than"):
        read_table(tmp_path / "table.xlsx")


def test_parquet_types(tmp_path):
    table = {
        "id": pa.array([2**60 + 1, None]),
        "Small": pa.array([0.5, float("nan")], pa.float32()),
        "exact": pa.array([decimal.Decimal("1.234"), None]),
        "kind": pa.array(["x", "y"]).dictionary_encode(),
        "flag": pa.array([True, None]),
        "nothing": pa.nulls(2),
    }
    pyarrow.parquet.write_table(pa.table(table), tmp_path / "table")
    frame = read_table(tmp_path / "table", expected=["small"], text=["id"])
    assert values(frame) == {
        "id": [str(2**60 + 1), None],
        "small": [0.5, None],
        "exact": [1.234, None],
        "kind": ["x", "y"],
        "flag": ["true", None],
        "nothing": [None, None],
    }
    chunks = TableFile(tmp_path / "table").chunks({"kind": "category"}, rows=1)
    assert [chunk["kind"].to_dict() for chunk in chunks] == [{1: "x"}, {2: "y"}]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(st.floats(-1e30, 1e30), st.text('x,;\t"\n|é', max_size=6)),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
    size=st.integers(1, 9),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator, mark, size):
    text = io.StringIO()
    cells = [(repr(number).replace(".", mark), f"<{word}>") for number, word in rows]
    csv.writer(text, delimiter=separator).writerows([("a", "b"), *cells])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    with warnings.catch_warnings(action="error"):
        table = TableFile(path, expected=["a", "b"], decimal=mark)
        frame = pd.concat(table.chunks({"a": "number", "b": "category"}, rows=size))
    np.testing.assert_array_equal(frame["a"], [number for number, _ in rows])
    assert frame["b"].tolist() == [word for _, word in cells]


@pytest.mark.parametrize(
    "odd",
    [
        "",
        "\n",
        ",,\n",
        '0,"a\nb",1\n',
        '0, "a,b",1\n',
        "0,a\n",
        "n,w,y\n",
        "Total,,9\n",
        '0,"a"b,1\n',
        '0,"a,1\n',
    ],
)
def test_long_stretches_read_by_arrow_agree_with_the_csv_module(write, monkeypatch, odd):
    rows = [f'{row},"w,""{row % 7}""",{row % 2}\n' for row in range(1300)]
    path = write("".join(["n,w,y\n", *rows[:650], odd, *rows[650:], "Source: us\n"]))

    def outcome():
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                chunks = TableFile(path).chunks({"y": "label", "n": "id", "w": None}, rows=300)
                return [chunk.to_csv() for chunk in chunks], {str(w.message) for w in caught}
            except ValueError as error:
                return str(error)

    one_by_one, regular, taken = outcome(), delimited.DelimitedSheet._regular, []
    monkeypatch.setattr(delimited, "_STRETCH_CELLS", 1)
    monkeypatch.setattr(
        delimited.DelimitedSheet, "_regular", lambda *a: taken.append(regular(*a)) or taken[-1]
    )
    assert outcome() == one_by_one
    assert any(taken)


def test_excel_97_workbook():
    frame = read_table(Path(__file__).with_name("excel97.xls"), text=["id"])
    assert frame.index.tolist() == [4, 5]
    assert values(frame) == {
        "id": ["007", "x"],
        "v": [1.234, 2.5],
        "d": [datetime.datetime(2024, 1, 2), None],
        "b": ["TRUE", None],
    }


def zipped(content, *names):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names or ("folder/table.csv", "__MACOSX/folder/._table.csv"):
            archive.writestr(name, content)
    return packed.getvalue()


@pytest.mark.parametrize(
    "pack", [gzip.compress, bz2.compress, lzma.compress, zipped, lambda data: pa.compress(data, "zstd", True)]
)
def test_compressed_text_is_read(write, pack):
    assert values(read_table(write(pack(CLEAN.encode("utf-16"))), text=["id"])) == EXPECTED


def test_an_archive_of_several_files_or_of_an_endless_line_is_refused(write, monkeypatch):
    with pytest.raises(ValueError, match=r"holds 2 files \('may.csv', 'june.csv'\)"):
        read_table(write(zipped(CLEAN, "may.csv", "june.csv")))
    monkeypatch.setattr(streams, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(ValueError, match="a line of more than 1 MiB"):
        read_table(write(gzip.compress(b"0" * (1 << 21))))


def test_a_file_that_cannot_grow_is_named(tmp_path):
    with pytest.raises(OSError, match=r"model.dmp"), replacing(tmp_path / "model.dmp"):
        raise OSError(errno.EFBIG, "File too large")


@pytest.mark.parametrize("wanted", ["number", "category", "id"])
def test_workbook_formula_without_a_value_is_named_where_it_is_needed(tmp_path, wanted):
    book = save_workbook(tmp_path / "table.xlsx", data=[["a", "b"], [1, 2], [None, 3], [2, "=A4*2"], [3, 4]])
    book["data"]["A3"].number_format = "0.0"
    book.save(tmp_path / "table.xlsx")
    table = TableFile(tmp_path / "table.xlsx")
    assert values(table.read({"a": None})) == {"a": [1, None, 2, 3]}
    with pytest.raises(ValueError, match=r"row 4, column 'b': .*formula with no saved value"):
        Column(name="b", position=0, categories=("2",), holds="category").numbers(
            cells := table.read({"b": wanted})["b"], cells.index
        )


def test_workbook_percentages_are_what_the_sheet_shows_unless_training_had_fractions(tmp_path):
    book = save_workbook(tmp_path / "table.xlsx", data=[["a"], [0.27], [1], ["5%"]])
    for cell in ("A2", "A3"):
        book["data"][cell].number_format = "0.0%"
    book.save(tmp_path / "table.xlsx")
    assert values(read_table(tmp_path / "table.xlsx")) == {"a": [27, 100, 5]}
    book["data"].delete_rows(4)
    book.save(tmp_path / "table.xlsx")
    assert values(TableFile(tmp_path / "table.xlsx").read({"a": Column(name="a", position=0)})) == {
        "a": [0.27, 1]
    }


def test_parquet_ids_keep_every_digit(tmp_path):
    long, codes = [123456789012345678, 123456789012345679], [uuid.UUID(int=1), uuid.UUID(int=2**127)]
    table = {
        "decimal": pa.array(map(decimal.Decimal, long)),
        "float": pa.array([123456789012.0, None]),
        "uuid": pa.array([code.bytes for code in codes], pa.uuid()),
        "lossy": pa.array(map(float, long)),
    }
    pyarrow.parquet.write_table(pa.table(table), tmp_path / "table")
    assert values(TableFile(tmp_path / "table").read(dict.fromkeys(["decimal", "float", "uuid"], "id"))) == {
        "decimal": list(map(str, long)),
        "float": ["123456789012", None],
        "uuid": list(map(str, codes)),
    }
    with pytest.warns(UserWarning, match="different ids may have become one"):
        TableFile(tmp_path / "table").read({"lossy": "id"})


def test_parquet_range_index_durations_and_times(tmp_path):
    table = {unit: pd.to_timedelta([1, 2], "h").as_unit(unit) for unit in ("s", "us")}
    table["when"] = pd.to_datetime(["2024-03-21 14:30", None]).tz_localize("Europe/Paris")
    pd.DataFrame(table, index=pd.RangeIndex(10, 14, 2, name="Patient")).to_parquet(tmp_path / "table")
    assert TableFile(tmp_path / "table").names == list(table)
    opened = TableFile(tmp_path / "table", expected=["patient"])
    assert values(opened.read({"patient": "id", **dict.fromkeys(table)})) == {
        "patient": ["10", "12"],
        "s": [3600, 7200],
        "us": [3600, 7200],
        "when": [datetime.datetime(2024, 3, 21, 13, 30), None],
    }
    assert values(pd.concat(opened.chunks({"patient": "id"}, rows=1))) == {"patient": ["10", "12"]}
