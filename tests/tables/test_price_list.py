import random
import warnings
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

from dmp_jax import Modalities
from dmp_jax.datasets.bundled import BUNDLED
from dmp_jax.tables import price_list
from dmp_jax.tables.price_list import read_costs, read_price_list

CLEAN = """name,cost,columns,requires,if_missing
blood draw,2.10,,,
lipids,1250.5,hdl|ldl,blood draw,
crédit,0,score,,billed
"""
EXPECTED = [
    {"name": "blood draw", "cost": Decimal("2.1"), "columns": (), "requires": (), "if_missing": "declined"},
    {
        "name": "lipids",
        "cost": Decimal("1250.5"),
        "columns": ("hdl", "ldl"),
        "requires": ("blood draw",),
        "if_missing": "declined",
    },
    {"name": "crédit", "cost": Decimal(0), "columns": ("score",), "requires": (), "if_missing": "billed"},
]
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "prices.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


FORMS = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "euros": SEMICOLONS.replace("2.10", "2,10\u00a0€").replace("1250.5", "1.250,50 €"),
    "dollars": CLEAN.replace("2.10", "$2.10").replace("1250.5", '"$ 1,250.50"'),
    "currency code": CLEAN.replace("2.10", "CHF 2.10").replace("1250.5", "CHF 1'250.50"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "title and blank rows": "Prices, 2024\n\n" + CLEAN.replace("\nlipids", "\n,,,\n\nlipids"),
    "case and spaces": CLEAN.replace("name,cost", " Name ,PRICE")
    .replace("if_missing", "If missing")
    .replace("hdl|ldl,blood draw", " hdl | ldl |, Blood  Draw ")
    .replace("billed", "Billed"),
    "reversed": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    "uneven rows": CLEAN.replace("2.10,,,", "2.10").replace("billed", "billed,,"),
    "notes": CLEAN.replace("\n", ",notes\n"),
    "dash for nothing": CLEAN.replace("score,", "score,-"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_list(write, form):
    assert read_price_list(write(FORMS[form])) == EXPECTED


def test_workbook_costs_are_the_decimals_that_excel_shows(tmp_path):
    book = openpyxl.Workbook()
    for row in [["name", "cost"], ["a", 0.1 + 0.2], ["b", 1.234], ["c", "2,5"]]:
        book.active.append(row)
    book.save(tmp_path / "prices.xlsx")
    costs = read_costs(tmp_path / "prices.xlsx")
    assert costs == {"a": Decimal("0.3"), "b": Decimal("1.234"), "c": Decimal("2.5")}


def test_without_a_columns_column_each_name_is_a_column(write):
    (entry,) = read_price_list(write("name,cost\nage,1.234\n"))
    assert (entry["columns"], entry["cost"]) == (("age",), Decimal("1.234"))


def test_stated_decimal_mark_settles_a_doubt(write):
    assert read_costs(write("name;cost\nage;1.234\n"), decimal=",") == {"age": 1234}
    # The flag may be meant for the table.
    assert read_costs(write("name;cost\nage;1.250\nsex;0.5\n"), decimal=",") == {"age": 1.25, "sex": 0.5}


def test_total_row_is_pointed_out(write):
    with pytest.warns(UserWarning, match="row 5: 'Total' has no columns and nothing requires it"):
        read_price_list(write(CLEAN + "Total,1252.6\n"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2.10", "-2.10", "prices.csv, row 2: the cost '-2.10' is negative"),
        ("2.10", "-$2.10", "row 2: .* is negative"),
        ("2.10", "about 2", "row 2: the cost 'about 2' is not a number"),
        ("2.10", "2k", "row 2: the cost '2k' is not a number"),
        ("2.10", "NaN", "row 2: the cost 'NaN' is not a number"),
        ("2.10", "", "row 2: the cost is empty"),
        ("1250.5", '"1250,5"', "row 3: the cost '1250,5' does not fit the decimal point"),
        ("2.10,,,\nlipids,", "$2.10,,,\nlipids,€", r"costs in '\$', '€'"),
        ("lipids", "", "row 3: the name is empty"),
        ("lipids", "hdl|ldl", r"row 3: the name 'hdl\|ldl' holds"),
        ("lipids", "Blood Draw", "row 3: 'Blood Draw' is also the name of row 2"),
        (
            "ldl,blood draw",
            "ldl,blod draw",
            r"row 3: 'lipids' requires 'blod draw'.*did you mean 'blood draw'",
        ),
        ("billed", "yes", "row 4: if_missing is 'yes'"),
        ("cost", "amount", "no column 'cost'"),
        ("requires", "required", "no column 'requires'"),
        ("if_missing", "cost", "more than one column called 'cost'"),
        (CLEAN, "name,cost\n", "no rows"),
        (CLEAN, "name;cost\na;1\nb;1.234\n", "row 3: the cost '1.234' may mean 1234 or"),
        (CLEAN, 'name,cost\nb,"1,234"\n', "row 2: the cost '1,234' may mean 1234 or"),
    ],
)
def test_mistakes_are_named(write, old, new, message):
    with pytest.raises(ValueError, match=message):
        read_price_list(write(CLEAN.replace(old, new)))


def test_too_many_rows_are_refused(write, monkeypatch):
    monkeypatch.setattr(price_list, "MAX_ROWS", 2)
    with pytest.raises(ValueError, match="more than 2 rows"):
        read_price_list(write(CLEAN))


def test_damaged_lists_give_a_sound_result_or_our_own_error(write):
    rng = random.Random(0)
    pieces = [*',;\t|"\n\r-.$€ \0', "e999", "1.234", "\ufeff", "sep=;\n", "name", "cost", "9" * 300, "\u0663"]
    accepted = 0
    for _ in range(600):
        content = rng.choice(list(FORMS.values()))
        content = bytearray(content.encode() if isinstance(content, str) else content)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(content) + 1)
            insert = rng.choice([b"", rng.randbytes(1), *[rng.choice(pieces).encode()] * 3])
            content[at : at + rng.choice([0, 0, 1, 4, 200])] = insert
        path = write(content)
        try:
            with warnings.catch_warnings(action="ignore"):
                entries = read_price_list(path)
        except ValueError as error:
            message = str(error)
        else:
            accepted += 1
            names = [entry["name"] for entry in entries]
            assert 0 < len(set(names)) == len(names)
            assert all(entry["cost"].is_finite() and entry["cost"] >= 0 for entry in entries)
            assert all(set(entry["requires"]) <= set(names) for entry in entries)
            continue
        assert message.startswith(str(path))
        assert message.isprintable()
    assert 50 < accepted < 550


def test_a_data_frames_records_are_the_same_list():
    path = BUNDLED / "heart" / "prices.csv"
    from_frame = Modalities.from_rows(pd.read_csv(path).assign(if_missing=np.nan).to_dict("records"))
    from_file = Modalities.from_csv(path)
    assert (from_frame.items, from_frame.requires) == (from_file.items, from_file.requires)
    assert (from_frame.columns, from_frame.total) == (from_file.columns, from_file.total)
