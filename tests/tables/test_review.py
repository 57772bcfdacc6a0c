"""What `fit` says of labels and columns that look wrong, and the tables that it takes from Python."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import dmp_jax as dmp
from dmp_jax.functional import prepare
from dmp_jax.sklearn import PursuitClassifier
from dmp_jax.tables.labels import class_index, find_classes, read_labels
from support import NaiveBayes, blobs, quick_fit

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X, Y = blobs()
FRAME = pd.DataFrame(X, columns=list("abcdef"))
GLUCOSE = np.random.default_rng(0).normal(100, 15, 300)


def classes(labels):
    return find_classes(read_labels(labels, len(labels)))


def test_spellings_of_a_label_are_one_class():
    with pytest.warns(UserWarning, match="count as one class"):
        assert classes(["Yes", "Yes", "yes ", "Y", "TRUE", "1", "no", "no", "N", "0"]) == ("Yes", "no")
    assert classes(["a", "A", "y", "Y", "n", "b", "c", "d"]) == tuple("AYabcdny")
    assert [class_index(label, ("N", "Y")) for label in (True, "no", 1, "FALSE")] == [1, 0, 1, 0]
    with pytest.raises(ValueError, match="row 1 has no label"):
        classes(["ill", "", "well"])


@pytest.mark.parametrize(
    "labels",
    [GLUCOSE, GLUCOSE[:15], GLUCOSE.round().astype(int), [f"{value:.1f} mg/dL" for value in GLUCOSE]],
)
def test_a_measurement_is_refused_as_a_label(labels):
    with pytest.raises(ValueError, match=r"the label is a measurement.*name another label"):
        classes(labels)


@pytest.mark.parametrize(
    "distinct",
    [range(100), range(1, 27), np.arange(1, 11) / 2, [250, 401, 428], [f"K{i}" for i in range(50)]],
)
def test_numbered_classes_and_ratings_stay_classes(distinct):
    assert len(classes(list(distinct) * 3)) == len(distinct)


def test_a_class_of_one_row_is_named():
    with pytest.warns(UserWarning, match="only one row has the label 'we';"):
        prepare(0, X, [*np.array(["ill", "well", "other"])[Y[:-1]], "we"])


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({"n": np.arange(300)}, "'n' looks like an id"),
        ({"n": 5000 + np.random.default_rng(0).permutation(300)}, "'n' looks like an id"),
        ({"patient_id": 977 * (np.arange(300) // 3)}, "'patient_id' looks like an id"),
        ({"dose": Y + np.linspace(0, 0.5, 300)}, "'dose' alone nearly gives the label away"),
        ({"ward": np.array(["a", "b", "c"])[Y]}, "'ward' alone nearly gives"),
    ],
)
def test_an_id_or_a_record_of_the_label_is_named(column, message):
    with pytest.warns(UserWarning, match=message):
        prepare(0, FRAME.assign(**column), Y)


def test_honest_columns_of_a_table_sorted_by_label_raise_no_alarm():
    x, y, modalities = dmp.datasets.heart()
    order = np.argsort(y)
    assert prepare(0, x.iloc[order], y[order], modalities).num_classes == 2


def test_python_takes_a_providers_list_and_keeps_a_lacking_prerequisite_on_the_bill():
    rows = [
        {"name": "draw", "cost": 2},
        {"name": "plaster", "cost": 3},
        {"name": "scan", "cost": 10, "columns": "shadow", "requires": "draw"},
        {"name": "panel", "cost": 1, "columns": [*"abcdef", "ferritin"], "requires": "scan"},
        {"name": "cast", "cost": 50, "columns": "splint", "requires": "plaster"},
    ]
    with pytest.warns(UserWarning, match="no column 'shadow', 'ferritin', 'splint'.*'scan' is still charged"):
        modalities = prepare(0, FRAME, Y, dmp.Modalities.from_rows(rows)).blank.modalities
    assert (modalities.names, set(modalities.fees), modalities.total) == (("panel",), {"draw", "scan"}, 13)


def test_one_case_may_be_a_dict_and_several_a_list_of_dicts():
    model = quick_fit(FRAME, Y)
    expected = dmp.pursue(model, FRAME[:2]).probs
    assert_array_equal(dmp.pursue(model, FRAME[:2].to_dict("records")).probs, expected)
    for case in (FRAME.iloc[0].to_dict(), FRAME.iloc[0]):
        assert_array_equal(dmp.pursue(model, case).probs, expected[0])


def test_the_classifier_keeps_an_arrow_tables_names_and_kinds():
    x, y, modalities = dmp.datasets.heart()
    classifier = PursuitClassifier(modalities, method=NaiveBayes()).fit(pa.table(x), y)
    assert classifier.feature_names_in_.tolist() == list(x.columns)
    assert_array_equal(classifier.predict(pa.table(x)), dmp.pursue(classifier.model_, x).label)


def test_a_sparse_matrix_is_not_made_dense_whole():
    wide = scipy.sparse.hstack([X, scipy.sparse.csr_array((300, 19_994), dtype=np.float32)])
    modalities = dmp.Modalities.from_groups([*range(6), *[-1] * 19_994], [1] * 6)
    expected = dmp.pursue(quick_fit(X, Y), X).probs
    with pytest.warns(UserWarning, match="columns in no modality"):
        model = quick_fit(wide, Y, modalities)
    assert_array_equal(dmp.pursue(model, wide).probs, expected)
    tall = scipy.sparse.csr_array((100_000, 20_000))
    tracemalloc.start()
    try:
        assert model.schema.numbers(tall).shape == (100_000, 6)
        with pytest.raises(ValueError, match="100,000 rows of 20,000 sparse columns"):
            quick_fit(tall, np.arange(100_000) % 2, dmp.Modalities.from_groups([0] * 20_000, [1]))
        assert tracemalloc.get_traced_memory()[1] < 1e8
    finally:
        tracemalloc.stop()
