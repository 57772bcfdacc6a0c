"""Cells as people write them. A file, a data frame and a live answer must all give the same value."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dmp_jax.tables.column import UNKNOWN_CATEGORY, Column, FarValueWarning
from dmp_jax.tables.encoding import Encoder
from dmp_jax.tables.files import TableFile
from dmp_jax.tables.modalities import Modalities
from dmp_jax.tables.schema import Schema

pytestmark = pytest.mark.filterwarnings("error")
NAN = np.nan
UNIT_PRICE = Modalities.from_groups([0], [1])


def learn(cells):
    return Schema.infer(pd.DataFrame({"a": cells}), UNIT_PRICE).columns[0]


def values(column, cells):
    return column.numbers(pd.Series(cells)).astype(float) + column.offset


def seconds(*parts):
    return datetime.datetime(*parts, tzinfo=datetime.UTC).timestamp()


@pytest.fixture
def from_file(tmp_path):
    def read(cells, wanted=None, **options):
        pd.DataFrame({"a": cells, "b": "x"}).to_csv(tmp_path / "table.csv", index=False)
        table = TableFile(tmp_path / "table.csv", expected=["a"], **options)
        return table.read({"a": wanted})["a"], table.notations["a"]

    return read


@pytest.mark.parametrize(
    ("cells", "unit", "expected"),
    [
        (["27.3 kg/m2", "31 kg/m²", "", "24.5kg/m^2"], "kg/m2", [27.3, 31, NAN, 24.5]),
        (["120 mm Hg", "95 mmHg", "140 MMHG"], "mm Hg", [120, 95, 140]),
        (["5 µg/L", "7 ug/l", "6 mcg/L", "8 μg/L"], "µg/L", [5, 7, 6, 8]),
        (["5,5 x10^9/L", "7,25 10^9/L", "6 10*9/L"], "x10^9/L", [5.5, 7.25, 6]),
        (["90 mL/min/1.73 m2", ">60 mL/min/1.73m2"], "mL/min/1.73 m2", [90, 60.06]),
        (["72/min", "80 /min"], "/min", [72, 80]),
        (["36.6°C", "37.2 ℃"], "°C", [36.6, 37.2]),
        (["1 day", "2 days", "3 d"], "day", [1, 2, 3]),
        (["70 kg", "81 kgs", "64 (kg)", "90 [kg]"], "kg", [70, 81, 64, 90]),
        (["3 wks", "2 weeks"], "wks", [3, 2]),
        (['64.5"', '70"'], '"', [64.5, 70]),
        (["Rs. 1,20,000", "Rs 500"], "Rs.", [120000, 500]),
        (["5g", "10g"], "g", [5, 10]),
        (["27%", "3.5 %", "<1%"], "%", [27, 3.5, 0.999]),
        (["$1,200.50", "-$3", "($4.00)", "$ 500"], "$", [1200.5, -3, -4, 500]),
        (["$45,000", "$120,000"], "$", [45000, 120000]),
        (["1.200,50 €", "3 €"], "€", [1200.5, 3]),
        (["<10", "48", "> 200", "≤10", ">=200", "<0"], None, [9.99, 48, 200.2, 10, 200, -1e-6]),
        (["<0.01", "<0.01", "<0.01", "0.02"], None, [0.00999, 0.00999, 0.00999, 0.02]),
        (["5.9 H", "4.1", "2.8 (L)", "6.2*", "6.5 (H)"], None, [5.9, 4.1, 2.8, 6.2, 6.5]),
        (["5.9 mmol/L H", "4.1 mmol/L"], "mmol/L", [5.9, 4.1]),
        (["1.5 L", "2 L"], "L", [1.5, 2]),
        (["0,5", "1,25", "12-", "\u0663"], None, [0.5, 1.25, -12, 3]),
        (["1:30", "26:00:30", "1 days 02:00:00", "2:30 PM"], "s", [5400, 93630, 93600, 52200]),
    ],
)
def test_measurements_are_numbers_with_a_unit(from_file, cells, unit, expected):
    column, (read, notation) = learn(cells), from_file(cells)
    assert (column.kind, column.unit, notation.unit) == ("number", unit, unit)
    assert_allclose(read, expected)
    assert_allclose(values(column, cells), expected, rtol=1e-6)
    assert_allclose([column.number(column.read(cell)) + column.offset for cell in cells], expected)


MARCH_21, APRIL_3 = seconds(2024, 3, 21), seconds(2024, 4, 3)
LATER = 14.5 * 3600


@pytest.mark.parametrize(
    ("cells", "past_midnight"),
    [
        (["2024-03-21", "2024-04-03"], 0),
        (["2024/3/21", "2024.04.03"], 0),
        (["21/03/2024", "03/04/2024"], 0),
        (["3/21/2024", "4/3/2024"], 0),
        (["21.03.2024", "3. 4. 2024"], 0),
        (["21-Mar-2024", "03APR2024"], 0),
        (["March 21, 2024", "Wed, 3rd Apr 2024"], 0),
        (["2024-03-21T14:30:00Z", "2024-04-03 20:00:00+05:30"], LATER),
        (["3/21/2024 2:30 PM", "4/3/2024 14:30"], LATER),
        (["21MAR2024:14:30:00", "2024-04-03 15:30:00 GMT+1"], LATER),
        (["Thu Mar 21 14:30:00 2024", "14:30 2024-04-03"], LATER),
        (["Thu 21/03/2024", "03/04/2024 Wed"], 0),
        (["21/03/2024 - 14:30", "03/04/2024 2:30 p.m."], LATER),
        (["2024年3月21日", "2024. 04. 03."], 0),
        ([datetime.date(2024, 3, 21), datetime.datetime(2024, 4, 3)], 0),
        (pd.to_datetime(["2024-03-21", "2024-04-03"]), 0),
        (pd.to_datetime(["2024-03-21 20:00", "2024-04-03 20:00"]).tz_localize("Asia/Kolkata"), LATER),
        (np.array(["2024-03-21", "2024-04-03"], "datetime64[ns]"), 0),
    ],
)
def test_dates_are_times(from_file, cells, past_midnight):
    column, expected = learn(cells), np.array([MARCH_21, APRIL_3]) + past_midnight
    assert column.kind == "time"
    assert_array_equal(values(column, cells), expected)
    assert_array_equal(from_file(cells)[0].to_numpy().astype("datetime64[s]").astype(int), expected)
    assert column.number(column.read(cells[0])) + column.offset == expected[0]


def test_day_and_month_are_never_swapped_in_silence(from_file):
    doubtful = ["03/04/2024", "01/02/2024"]
    with pytest.raises(ValueError, match="row 2, column 'a': in '03/04/2024' the day and the month could be"):
        from_file(doubtful)
    assert from_file(doubtful, dates="day first")[0].iloc[0] == pd.Timestamp(2024, 4, 3)
    assert from_file(doubtful, dates="month first")[0].iloc[0] == pd.Timestamp(2024, 3, 4)
    with pytest.raises(ValueError, match="could be swapped"):
        learn(["2024-03-21", "2024-04-03"]).read("03/04/2024")
    with pytest.raises(ValueError, match="'3/22/2024' does not have its day first"):
        learn(["21/03/2024", "23/03/2024", "3/22/2024"])
    day_first = learn(["21/03/2024", "03/05/2024"])
    with pytest.warns(UserWarning, match="read with the day first, as in training"):
        assert day_first.read("03/04/2024") == "2024-04-03 00:00:00"
    assert_array_equal(values(day_first, ["3/21/2024", "4/3/2024"]), [MARCH_21, APRIL_3])


@pytest.mark.parametrize("order", ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m.%d.%Y"])
@pytest.mark.parametrize("form", ["{}", "{} %I %p", "%a, {}", "{} %a", "%H:%M {}", "{} - %H:%M"])
def test_one_order_holds_whatever_stands_around_the_date(order, form):
    days = pd.date_range("2024-01-01", periods=30, freq="11D")
    cells = list(days.strftime(form.format(order)))
    assert_array_equal(values(learn(cells), cells), [day.timestamp() for day in days])


def test_years_of_two_digits_get_a_century_and_a_warning():
    with pytest.warns(UserWarning, match="years of two digits"):
        assert learn(["21-Mar-55", "21/03/24"]).write_range() == "1955-03-21 to 2024-03-21"
    with pytest.warns(UserWarning, match="years of two digits"):
        assert learn(["Nov-23", "Feb-24"]).write_range() == "2023-11-01 to 2024-02-01"


def test_quarters_are_times_in_either_order():
    assert learn(["Q4 2023", "2024-Q2"]).write_range() == "2023-10-01 to 2024-04-01"


@pytest.mark.parametrize(
    "cells",
    [
        ["1a", "2b", "3"],
        ["1", "1a", "2a", "3a"],
        ["1st", "2nd", "3rd"],
        ["<=50K", ">50K"],
        ["0", "1-5", ">5"],
        ["1:40", "1:80", "1:160"],
        ["1.2.10", "1.3.11"],
        ["May", "June", "Mar 4"],
        ["neg", "trace", "1+", "2+"],
        ["SKU12", "SKU13"],
        ["12-A", "14-B"],
        ["2010-11", "2011-12", "2012-13"],
        ["2345-7", "1751-7", "6690-2"],
        ["M", "F", "T", "N"],
    ],
)
def test_codes_stay_categories(cells):
    assert (learn(cells).kind, len(learn(cells).categories)) == ("category", len(cells))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"{i} mg" for i in range(12)] + ["0.07 g"], "row 12, column 'a': '0.07 g' is in 'g', but.* 'mg'"),
        (["5mg", "10mg", "1g"], "'1g' is in 'g'"),
        (["36.6C", "37.1C", "98.6F"], "'98.6F' is in 'F'"),
        ([f"${i}" for i in range(12)] + ["€5"], "'€5' is in '€'"),
        ([f"{i}00 mL" for i in range(1, 13)] + ["1.5 L"], "'1.5 L' is in 'L'"),
        (["120", "130", "12O"], "'12O' is not a number"),
        (["900", "800", "5k"], "'5k' is not a number"),
        (["1", "2", "1½"], "'1½' is not a number"),
        (["1", "2", "5 ft 10"], "'5 ft 10' is not a number"),
        (["1", "2", "not detected"], "'not detected' is not a number.* a limit such as <0.01"),
        (["2024-03-21", "2024-03-22", "2024-02-31"], "'2024-02-31' is not a date"),
        (["2024-03-21", "2024-03-22", 45000], "45000 is a number, not a date"),
        (["1", "2", "#REF!"], "'#REF!' is a spreadsheet's error"),
    ],
)
def test_a_doubtful_cell_is_refused_by_name(cells, message):
    with pytest.raises(ValueError, match=message):
        learn(cells)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1 week", "2 months"], "2 unordered categories, since it has the units 'week', 'months'"),
        ([f"1{i}0/80" for i in range(10)], "10 unordered categories, since '100/80' is not one number"),
        (["Nov 23", "Dec 23"], "not read as times, since 'Nov 23' is no whole date"),
        (["2024-03-21 14:30 EST"], "a zone's name, such as 'EST', is ignored"),
        (["5", "6", "7 mg"], "both with and without the unit 'mg'"),
    ],
)
def test_a_doubtful_column_gets_a_warning(cells, message):
    with pytest.warns(UserWarning, match=message):
        learn(cells)


def test_new_cells_are_held_to_the_training_unit(from_file):
    in_mg, bare = learn(["5 mg", "70 mg"]), learn([5, 70])
    assert in_mg.read("20") == in_mg.read(20) == in_mg.read("20MG") == in_mg.read(decimal.Decimal(20)) == 20
    for read in (in_mg.read, lambda cell: values(in_mg, [cell]), lambda cell: from_file([cell], in_mg)):
        with pytest.raises(ValueError, match=r"'0.02 g' is in 'g', but the column's unit is 'mg'"):
            read("0.02 g")
    with pytest.raises(ValueError, match="training rows had none"):
        bare.read("20 mg")
    assert bare.replace(name="dose (mg)").read("20 mg") == 20
    with pytest.warns(FarValueWarning, match="write 0.27 as 27%"):
        values(learn(["20%", "90%"]), [0.27])


def test_typed_durations_are_seconds_whatever_their_resolution():
    column = learn(pd.to_timedelta([1, 3], "h").astype("timedelta64[ms]"))
    assert (column.unit, column.low, column.high) == ("s", 3600, 10800)
    assert column.read(datetime.timedelta(hours=2)) == column.read(np.timedelta64(2, "h")) == 7200


ANSWERS = [
    ["no", "yes"],
    ["N", "Y"],
    ["FALSE", "True"],
    [0, 1],
    [False, True],
    ["0", "yes"],
    ["neg", "Positive"],
]


@pytest.mark.parametrize("trained", ANSWERS)
def test_yes_and_no_are_two_values_in_any_spelling(trained):
    schema = Schema.infer(pd.DataFrame({"a": trained}), UNIT_PRICE)
    (column,), encoder = schema.columns, Encoder.fit(schema, np.array([[0.0], [1.0]]), "standard")
    assert column.kind == "yes/no"
    assert encoder.encode(np.ones(1), np.zeros(1, bool)).features.tolist() == [1]
    for later in ANSWERS:
        assert values(column, later).tolist() == [column.number(column.read(a)) for a in later] == [0, 1]


def test_yes_and_no_are_merged_beside_a_third_answer():
    cells = ["yes", "Y", "1", "no", "no", "FALSE", "unknown"]
    assert values(learn(cells), cells).tolist() == [2, 2, 2, 0, 0, 0, 1]
    with pytest.warns(UserWarning, match="'maybe', not seen in training"):
        assert values(learn(["no", "yes"]), ["maybe"]) == UNKNOWN_CATEGORY


def test_a_failed_formula_is_no_category():
    column = learn(["red", "blue", "#REF!"])
    assert column.categories == ("blue", "red")
    with pytest.raises(ValueError, match="row 1, column 'a': '#REF!' is a spreadsheet's error"):
        values(column, ["red", "#REF!"])


AGES = list(range(29, 78))


@pytest.mark.parametrize(
    ("cells", "usual"),
    [
        ([*AGES, 630], (29, 77)),
        ([*AGES, *[-99] * 30, 999], (29, 77)),
        ([*AGES, 150], (29, 150)),
        ([0.5, 1, 5] * 10, (0.5, 5)),
        ([0] * 99 + [250], (0, 250)),
    ],
)
def test_the_training_range_leaves_out_only_what_is_far(cells, usual):
    assert (learn(cells).low, learn(cells).high) == usual


def test_a_value_far_outside_training_is_named():
    column = learn(AGES)
    assert column.is_far([630, -99, 99, 110, 5, NAN]).tolist() == [True, True, False, False, False, False]
    on_an_array = Schema.infer(np.array(AGES)[:, None], UNIT_PRICE)
    for convert in (lambda x: values(column, x), lambda x: on_an_array.numbers(np.array(x)[:, None])):
        with pytest.warns(FarValueWarning, match="row 1, column .*630 is far outside.* 29 to 77"):
            convert([63, 630])


def test_skewed_measurements_seldom_raise_the_alarm():
    draws = np.random.default_rng(0).lognormal(size=(100, 2, 300))
    assert np.mean([learn(old).is_far(new).any() for old, new in draws]) < 0.05


@pytest.mark.parametrize("scaling", ["standard", "rank"])
@pytest.mark.parametrize("zeros", [2, 200])
def test_zeros_do_not_squeeze_long_numbers_into_one(scaling, zeros):
    x = np.array([20240115, 20240116] * 60 + [0] * zeros)[:, None]
    schema = Schema.infer(x, UNIT_PRICE)
    with pytest.warns(FarValueWarning, match="0 is far outside"):
        numbers = schema.numbers(x)
    encoder = Encoder.fit(schema, numbers, scaling)
    low, high, zero = (encoder.encode(row, np.zeros(1, bool)).features[0] for row in numbers[[0, 1, -1]])
    assert -10 < zero < low < high - 0.5


def test_many_codes_are_told_apart_or_a_warning_says_that_they_are_not():
    def width(codes):
        x = pd.DataFrame({"a": [f"K{code}" for code in codes]})
        schema = Schema.infer(x, UNIT_PRICE)
        return len(Encoder.fit(schema, schema.numbers(x), "standard").source)

    assert width(list(range(300)) * 8) == 300
    with pytest.warns(UserWarning, match="only the 998 commonest of its 1,200 categories are told apart"):
        assert width(list(range(1200)) * 8) == 998


@pytest.mark.parametrize(
    ("cells", "text"),
    [
        (["27.3 kg/m2", "31 kg/m2"], "27.3 kg/m2"),
        (["27%", "31%"], "27%"),
        (["$1,234,567", "$31"], "$1234567"),
        ([20240115, 20240116], "20240115"),
        (["1931-03-21", "1984-04-03", "2025-01-01"], "1931-03-21"),
        (["2024-03-21 14:30", "2024-04-03"], "2024-03-21 14:30"),
        (["14:30", "15:00"], "14:30:00"),
        (["Yes", "No"], "yes"),
        ([None, "red"], "missing"),
    ],
)
def test_a_number_is_written_back_in_the_users_terms(cells, text):
    column = learn(cells)
    assert column.write(column.numbers(pd.Series(cells))[0]) == text


def test_a_column_of_the_first_release_reads_as_it_did(tmp_path):
    spelled = Column(name="a", position=0, categories=("#ref!", "2024-03-21", "n", "true", "yes"))
    with pytest.warns(UserWarning, match="'no', not seen"):
        assert values(spelled, ["#REF!", "2024-03-21", "N", "TRUE", "yes", "no"]).tolist() == [
            0,
            1,
            2,
            3,
            4,
            -1,
        ]
    number = Column(name="a", position=0)
    assert values(number, ["TRUE", "1e9", "1.234"]).tolist() == pytest.approx([1, 1e9, 1.234])
    pd.DataFrame({"a": np.array([5], "timedelta64[ms]")}).to_parquet(tmp_path / "table")
    assert TableFile(tmp_path / "table").read({"a": number})["a"].item() == 5
