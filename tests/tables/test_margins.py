"""Rows that are no cases are skipped by name, and no case is."""

import pytest

from dmp_jax.tables import blocks
from dmp_jax.tables.column import Column
from dmp_jax.tables.files import TableFile

pytestmark = pytest.mark.filterwarnings("error")
HEADER = "id,age,sugar,pain,sick\n"
AGES = [30 + 3 * i for i in range(12)]
ROWS = [f"P{i},{age},{4 + i / 4},{('mild', 'bad')[i % 2]},{i % 2}\n" for i, age in enumerate(AGES)]
BODY = "".join(ROWS)
FIT = {"age": None, "sugar": None, "pain": None, "sick": "label"}
PREDICT = {
    "age": "number",
    "sugar": "number",
    "pain": Column(name="pain", position=3, categories=("average",)),
}


@pytest.fixture
def table(tmp_path):
    def table(text):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return TableFile(tmp_path / "table.csv", expected=FIT)

    return table


@pytest.mark.parametrize("wanted", [FIT, PREDICT], ids=["fit", "predict"])
@pytest.mark.parametrize(
    ("text", "named"),
    [
        (BODY + "Total,558,64.5,,6\n", r"row 14 \('Total'\)"),
        (BODY + ",558,64.5,,6\n", r"row 14 \('558'\)"),
        (BODY + "Итого,558,64.5,n=12,6\n", "row 14"),
        (BODY + "Everyone,46.5,5.375,mild,0.5\n", "row 14"),
        (BODY + "Source: us\nSource: us\n", "rows 14 .*, 15"),
        (BODY + ",558,64.5,Grand total:,6\n", "row 14"),
        (BODY + "Mean,46.5,5.4,,0.5\nSD,10.8,0.9,,0.5\nn,12,12,,12\n", "rows 14 .*, 15 .*, 16"),
        (BODY + "\n,30,,,\n,46.5,,,\n", "rows 15 .*, 16"),
        (BODY + "Source: clinic export,,,,\n", "row 14"),
        (
            BODY + "\nValues were measured at rest\n* estimated\nExported by:,Ann Lee\n",
            "rows 15 .*, 16 .*, 17",
        ),
        (BODY + "Total,558,64.5,,6\nShare,,,,50%\n", "rows 14 .*, 15"),
        (BODY + "\nNotes,,,,\n1. Age in years,,,,\n", "rows 15 .*, 16"),
        ("".join([*ROWS[:6], "Total ward A,225,27.75,,3\n", *ROWS[6:]]), "row 8"),
        (BODY + "(12 rows affected)\n", "row 14"),
        (",years,[mmol/L],-,class\n" + BODY, "row 2"),
        (",years,10^9/L,,\n" + BODY, "row 2"),
        ("--,---,-----,----,----\n" + BODY, "row 2"),
        ("Total,558,64.5,,6\n" + BODY, "row 2"),
        ("".join([*ROWS[:3], "Subtotal,99,12.75,,1\n", *ROWS[3:]]), "row 5"),
        ("".join([*ROWS[:3], HEADER, *ROWS[3:]]), "row 5"),
    ],
)
def test_margins_are_skipped_and_named(table, wanted, text, named):
    with pytest.warns(UserWarning, match=f"table.csv: skipped {named}"):
        assert table(HEADER + text).read(wanted)["age"].tolist() == AGES


@pytest.mark.parametrize(
    "last",
    [
        "P12,,,,\n",
        "P12,47,5.4,mild,1\n",
        "Max,50,5,mild,1\n",
        "Mary Ann Lee,50,,,\n",
        "Total hip,50,5,mild,1\n",
        ",50,5,average,1\n",
        "\nP12,30,,,\n",
        "\n,31,,,\n",
        ",,<0.1,,\n",
    ],
)
def test_an_unusual_last_case_is_kept(table, last):
    assert len(table(HEADER + BODY + last).read(PREDICT)) == len(AGES) + 1


@pytest.mark.parametrize("text", [",30-63,,,0/1\n" + BODY, BODY + "Mean (SD),46 (11),5 (1),,\n"])
def test_a_margin_that_is_not_recognised_is_refused_with_the_right_advice(table, text):
    with pytest.raises(ValueError, match="If the row holds units, a total or a note, delete it"):
        table(HEADER + text).read(FIT)


def test_a_row_of_dashes_for_units_is_no_case_to_learn_from(table):
    with pytest.warns(UserWarning, match="skipped row 2"):
        assert table(HEADER + ",-,-,,\n" + BODY).read(FIT)["age"].tolist() == AGES


def test_a_row_of_units_gives_the_units_and_is_checked_against_training(table):
    opened = table(HEADER + ",years,(mmol/L),,\n" + BODY)
    with pytest.warns(UserWarning, match="skipped row 2"):
        opened.read(FIT)
    assert [opened.notations[name].unit for name in ("age", "sugar")] == ["years", "mmol/L"]
    trained = Column(name="sugar", position=2, holds="number", unit="mg/dL")
    with (
        pytest.warns(UserWarning, match="skipped"),
        pytest.raises(ValueError, match="'mmol/L', but was in 'mg/dL'"),
    ):
        opened.read({"sugar": trained})


@pytest.mark.parametrize("copies", [16, 17, 25])
def test_the_foot_is_found_wherever_a_batch_ends(table, monkeypatch, copies):
    monkeypatch.setattr(blocks, "_BATCH_CELLS", 50)
    opened = table(HEADER + BODY * copies + "Total,1,1,,1\nSource: us,,,,\n")
    with pytest.warns(UserWarning, match="skipped rows"):
        assert sum(map(len, opened.chunks(FIT, rows=67))) == 12 * copies
