import numpy as np
import pandas as pd
import pytest

from dmp_jax.tables import column
from dmp_jax.tables.column import UNKNOWN_CATEGORY, UnseenCategoryWarning
from dmp_jax.tables.modalities import Modalities
from dmp_jax.tables.schema import Schema

pytestmark = pytest.mark.filterwarnings("error")
NAN = np.nan


def priced(*columns):
    return Modalities.from_rows({"name": f"test {c}", "cost": 1, "columns": [c]} for c in columns)


def convert(cells, new=None):
    """The categories and numbers of a one-column table."""
    table = pd.DataFrame({"a": cells})
    learned = Schema.infer(table, priced("a"))
    return learned.columns[0].categories, learned.numbers(table if new is None else {"a": new})[:, 0]


@pytest.mark.parametrize(
    ("cells", "categories", "numbers"),
    [
        ([1.5, NAN, 3], None, [1.5, NAN, 3]),
        ([" 1.5", "?", "NA", "None", "-", "", "3"], None, [1.5, NAN, NAN, NAN, NAN, NAN, 3]),
        (pd.array([1, None, 3], "Int64"), None, [1, NAN, 3]),
        (pd.array([True, None, False], "boolean"), None, [1, NAN, 0]),
        (pd.Series([1, pd.NA, None, "2"], dtype=object), None, [1, NAN, NAN, 2]),
        (["Male", " male.", "\uff4dale", "female", None, "n/a"], ("female", "male"), [1, 1, 1, 0, NAN, NAN]),
        (["aiguë", "aigue\u0308", "a  b", "a\u00a0b"], ("a b", "aiguë"), [1, 1, 0, 0]),
        (["None", "mild", "None"], ("mild", "none"), [1, 0, 1]),
        (["None", "None", None], ("none",), [0, 0, NAN]),
        (["<30", "30-40", ">40"], ("30-40", "<30", ">40"), [1, 0, 2]),
        (pd.Categorical([3, 10, None], categories=[3, 10, 99]), ("10", "3"), [1, 0, NAN]),
    ],
)
def test_cells_become_numbers_or_codes(cells, categories, numbers):
    found, values = convert(cells)
    assert found == categories
    np.testing.assert_array_equal(values, numbers)


def test_numeric_categories_match_however_they_are_stored():
    _, values = convert(pd.Categorical([3, 10]), pd.Series([3.0, "3", "3.0", np.float32(10)], dtype=object))
    np.testing.assert_array_equal(values, [1, 1, 1, 0])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (pd.Series(["1", "2", "high"], index=[7, 8, 9]), "row 9, column 'a': 'high' is not a number"),
        ([1, np.inf], "row 1, column 'a': inf is too large"),
        (pd.Series([1, 10**400], dtype=object), "row 1, column 'a': inf is too large"),
        ([[1], [2]], "column 'a' holds lists"),
        ([1j, 2j], "complex"),
    ],
)
def test_mistakes_are_named(cells, message):
    with pytest.raises(ValueError, match=message):
        convert(cells)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([NAN, NAN], "has no values"),
        (["NA", "EU", "APAC"], "'NA' is read as missing"),
        (["AA", "Aa", "aa"], "'AA', 'Aa', 'aa' count as one category"),
        ([f"case {i}" for i in range(60)], "60 categories, most of them seen once"),
    ],
)
def test_doubtful_columns_get_a_warning(cells, message):
    with pytest.warns(UserWarning, match=message):
        convert(cells)


def test_unseen_category_is_unknown_and_not_missing():
    with pytest.warns(UnseenCategoryWarning, match="'green'"):
        _, values = convert(["red", "blue"], ["green", "RED"])
    np.testing.assert_array_equal(values, [UNKNOWN_CATEGORY, 1])


def test_too_many_categories_are_refused(monkeypatch):
    monkeypatch.setattr(column, "MAX_CATEGORIES", 2)
    with pytest.raises(ValueError, match="3 categories and the limit is 2"):
        convert(["x", "y", "z"])


def test_timestamps_keep_their_seconds_in_float32():
    _, values = convert(1.7e9 + np.arange(3))
    np.testing.assert_array_equal(np.diff(values), [1, 1])


def test_frames_are_matched_by_name():
    table = {"heart_rate": [50, 90], "notes": ["x", "y"], "age": [20, 60]}
    with pytest.warns(UserWarning, match="never used: 'notes'"):
        learned = Schema.infer(table, priced("Age", "heart rate"))
    np.testing.assert_array_equal(
        learned.numbers({"Heart Rate ": [70], "other": [9], "AGE": [40]}), [[40, 70]]
    )
    with pytest.raises(ValueError, match="lacks the priced column 'heart_rate'; did you mean 'hart_rate'"):
        learned.numbers({"hart_rate": [1], "age": [2]})


def test_arrays_are_matched_by_position():
    x = np.array([[1, "x"], [2, "y"]], object)
    learned = Schema.infer(x, priced(1, 0))
    np.testing.assert_array_equal(learned.numbers(x), [[0, 1], [1, 2]])
    with pytest.raises(ValueError, match="has 1 columns, but the model was fitted on 2"):
        learned.numbers(x[:, :1])


@pytest.mark.parametrize("names", [[2019, 2020], [0, 1]])
def test_columns_named_by_numbers_are_matched_by_them(names):
    x = pd.DataFrame([[1, 2], [3, 5]], columns=names)
    np.testing.assert_array_equal(Schema.infer(x, priced(0, 1)).numbers(x[names[::-1]]), x)


def test_lists_keep_their_kinds_and_a_mask_means_missing():
    x = pd.DataFrame({"smoker": [True, False], "pain": ["mild", "none"]})
    np.testing.assert_array_equal(Schema.infer(x, priced(0, 1)).numbers(x.values.tolist()), [[1, 0], [0, 1]])
    masked = np.ma.masked_equal([[1], [-999], [3]], -999)
    np.testing.assert_array_equal(Schema.infer(masked, priced(0)).numbers(masked), [[1], [NAN], [3]])
