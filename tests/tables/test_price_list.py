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
from dmp_jax.tables.modalities import for_table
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
    "bar copied from Markdown": CLEAN.replace("|", "\\|"),
    "other headings": CLEAN.replace("name,cost,columns,requires", "Test,Cost ($),Fields,Prerequisites"),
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
    costs = read_costs(tmp_path / "prices.xlsx", "abc")
    assert costs == {"a": Decimal("0.3"), "b": Decimal("1.234"), "c": Decimal("2.5")}


def test_without_a_columns_column_each_name_is_a_column(write):
    (entry,) = read_price_list(write("name,cost\nage,1.234\n"))
    assert (entry["columns"], entry["cost"]) == (("age",), Decimal("1.234"))


def test_stated_decimal_mark_settles_a_doubt(write):
    assert read_costs(write("name;cost\nage;1.234\n"), ["age"], decimal=",") == {"age": 1234}
    # The flag may be meant for the table.
    assert read_costs(write("name;cost\nage;1.250\nsex;0.5\n"), ["age", "sex"], decimal=",") == {
        "age": 1.25,
        "sex": 0.5,
    }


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
        ("cost", "weight", "no column 'cost'"),
        ("columns", "colums", "no column 'columns'"),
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


@pytest.mark.parametrize(
    "header", ["Charge,Unit Price", "Test,Charge", "Test name,Cost ($)", "Analyte,Fee [EUR]", "Posten,Preis"]
)
def test_a_providers_header_is_understood(write, header):
    entries = read_price_list(
        write(f'Our prices\n{header}\nalbumin, $-   \nTotal protein,"$1,050"\nCRP,free\n')
    )
    assert {entry["name"]: entry["cost"] for entry in entries} == {
        "albumin": 0,
        "Total protein": 1050,
        "CRP": 0,
    }


def test_two_columns_of_prices_are_refused(write):
    with pytest.raises(ValueError, match=r"'List price', 'Net price'. Head only the right one 'cost'"):
        read_price_list(write("name,List price,Net price\nage,2,1\n"))


@pytest.mark.parametrize(("heading", "cell"), [("needed before", "scan"), ("Prerequisites", "fasting")])
def test_an_ignored_column_that_may_hold_prerequisites_is_named(write, heading, cell):
    with pytest.warns(UserWarning, match=f"the column '{heading}' is ignored"):
        entries = read_price_list(write(f"name,cost,{heading}\nscan,10,\nbiopsy,400,{cell}\n"))
    assert entries[1]["requires"] == ()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("heading", "cells", "key", "expected"),
    [
        ("delay", ["", "2", "0.5"], "delay", [0, 2, 0.5]),
        ("Delay (h)", ["-", "2 h", "1,5 hours"], "delay", [0, 2, 1.5]),
        ("delay", ["", "", ""], "delay", [0, 0, 0]),
        ("Charged", ["Per-Round", "once", ""], "charged", ["per round", "once", "once"]),
        ("if_missing", ["", "Not ordered", "billed"], "if_missing", ["declined", "not ordered", "billed"]),
    ],
)
def test_delays_and_fees_per_round_are_read(write, heading, cells, key, expected):
    rows = "".join(f'{name},1,"{cell}"\n' for name, cell in zip("abc", cells, strict=True))
    assert [entry[key] for entry in read_price_list(write(f"name,cost,{heading}\n{rows}"))] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("delay\na,1,2 h\nb,1,1 day", "gives delays in 'day', 'h'"),
        ("delay (min)\na,1,2 h", "gives delays in 'h', 'min'"),
        ("delay\na,1,2-3 days", "row 2: the delay '2-3 days' is not one number.*rename the column"),
        ("delay\na,1,-2", "row 2: the delay '-2' is negative"),
        ("charged\na,1,per round\nb,1,twice", "row 3: charged is 'twice'"),
    ],
)
def test_a_doubtful_delay_or_charge_is_refused(write, text, message):
    with pytest.raises(ValueError, match=message):
        read_price_list(write(f"name,cost,{text}\n"))


@pytest.mark.parametrize(
    ("heading", "cell"), [("charged", "insurer"), ("charged", "12.50"), ("delay", "rare")]
)
def test_an_unrelated_column_under_a_new_fields_name_is_ignored(write, heading, cell):
    with pytest.warns(UserWarning, match=f"the column '{heading}' is ignored, since it holds '{cell}'"):
        (entry,) = read_price_list(write(f"name,cost,{heading}\na,1,{cell}\n"))
    assert heading not in entry


@pytest.mark.parametrize(
    ("heading", "cell", "field"),
    [
        ("Turnaround (h)", "2", "delay"),
        ("dealy", "2", "delay"),
        ("billing", "Per round", "charged"),
        ("history", "not ordered", "if_missing"),
    ],
)
def test_a_field_under_another_heading_is_not_passed_over_in_silence(write, heading, cell, field):
    with pytest.warns(UserWarning, match=f"is ignored. If it is meant as '{field}'"):
        read_price_list(write(f"name,cost,{heading}\na,1,{cell}\n"))


@pytest.mark.parametrize("header", ["Cost center,Fee", "Price code,Charge", "VAT rate,Amount incl. VAT"])
def test_a_code_or_a_tax_is_not_taken_for_the_cost(write, header):
    assert read_price_list(write(f"Test,{header}\na,20,5\n"))[0]["cost"] == 5


def test_a_files_delays_and_charges_and_gaps_reach_the_model(write):
    text = "name,cost,columns,requires,Delay (h),charged,if_missing\n"
    text += "draw,2,,,,per round,\nz,1,z,,3,,\nx,1,x,draw,1.5,,Not ordered\n"
    with pytest.warns(UserWarning, match="no column 'z'"):
        modalities = for_table(Modalities.from_csv(write(text)), ["x"])
    assert modalities.items == ("x", "draw")
    assert modalities.delays.money(modalities.delays.ticks).tolist() == [1.5, 0]
    assert modalities.per_round == (1,)
    assert modalities.not_ordered == (0,)


@pytest.mark.parametrize(
    ("heading", "cells", "message"),
    [
        ("Currency", ["USD", "EUR"], "holds 'USD', 'EUR', and is ignored"),
        ("Setup fee", ["5", "0"], "the costs are those under 'cost'; 'Setup fee' is ignored"),
        ("Order with", ["", "a + x"], "head it 'requires'"),
        ("latency_ms", ["30", "200"], "meant as 'delay'"),
    ],
)
def test_an_ignored_column_that_would_change_the_bill_or_the_wait_is_named(write, heading, cells, message):
    with pytest.warns(UserWarning, match=message):
        read_price_list(write(f"name,cost,{heading}\na,1,{cells[0]}\nb,2,{cells[1]}\n"))
