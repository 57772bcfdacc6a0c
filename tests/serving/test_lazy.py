import collections
import itertools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import dmp_jax as dmp
from dmp_jax.serving import extractors as workbench
from dmp_jax.serving import lazy
from support import blobs, quick_fit

X, Y = blobs(150, columns=4)
ITEMS = list(range(len(X)))
REQUIRES = {"head": "backbone", "tail": "backbone"}


class Pipeline:
    """Extractors that count their calls, and whose heads can only read the backbone's output."""

    def __init__(self, pack=lambda rows: X[rows, 1:], unpack=lambda output: output):
        self.calls, self.sizes, self.broken = collections.Counter(), [], lambda name, rows: False
        functions = {
            "colour": lambda rows: X[rows, 0],
            "backbone": pack,
            "head": lambda rows, shared: unpack(shared["backbone"])[:, :2],
            "tail": lambda rows, shared: unpack(shared["backbone"])[:, 2:],
        }
        self.extractors = {name: self._counted(name, function) for name, function in functions.items()}

    def _counted(self, name, function):
        def call(rows, *shared):
            if self.broken(name, rows):
                raise OSError("the disk is gone")
            self.calls.update((name, row) for row in rows)
            self.sizes.append(len(rows))
            return function(rows, *shared)

        return call

    def rows(self, name):
        return sorted(row for called, row in self.calls.elements() if called == name)


@pytest.fixture(scope="module")
def model():
    rows = [
        {"name": "colour", "cost": 0.1, "columns": [0]},
        {"name": "backbone", "cost": 5},
        {"name": "head", "cost": 1, "columns": [1, 2], "requires": "backbone"},
        {"name": "tail", "cost": 1, "columns": [3], "requires": "backbone"},
    ]
    return quick_fit(X, Y, dmp.Modalities.from_rows(rows))


@pytest.fixture(scope="module")
def replay(model):
    return dmp.pursue(model, X, dmp.Stop(confidence=np.where(np.arange(len(X)) % 3, 0.9, 0.4)))


def run(model, pipeline, **options):
    stop = dmp.Stop(confidence=np.where(np.arange(len(X)) % 3, 0.9, 0.4))
    return dmp.pursue_lazy(model, ITEMS, pipeline.extractors, stop, **options)


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda rows: X[rows, 1:], lambda array: array),
        (lambda rows: [tuple(X[row, 1:]) for row in rows], np.array),
        (lambda rows: {"pooled": jnp.asarray(X[rows, 1:]), "id": rows}, lambda output: output["pooled"]),
    ],
    ids=["array", "list", "dict"],
)
def test_extractors_and_their_backbone_run_once_and_only_where_bought(model, replay, pack, unpack):
    pipeline = Pipeline(pack, unpack)
    trace = run(model, pipeline)
    np.testing.assert_array_equal(trace.order, replay.order)
    np.testing.assert_allclose(trace.probs, replay.probs, atol=1e-5)
    for m, name in enumerate(model.modalities.names):
        assert pipeline.rows(name) == np.flatnonzero(replay.acquired[:, m]).tolist()
    assert pipeline.rows("backbone") == np.flatnonzero(replay.acquired[:, 1:].any(axis=1)).tolist()
    assert 0 < len(pipeline.rows("backbone")) < len(X)
    assert len(pipeline.sizes) <= 3 * 4


def test_no_number_of_items_or_setting_compiles_again(model):
    run(model, Pipeline())
    programs = (lazy._begin, lazy._request, lazy._receive, lazy._finish)
    before = [program._cache_size() for program in programs]
    for count in (1, 7, 65, 150):
        pipeline = Pipeline()
        dmp.pursue_lazy(model, ITEMS[:count], pipeline.extractors, dmp.Stop(budget=count), batch_size=40)
        assert max(pipeline.sizes) <= 40
    assert [program._cache_size() for program in programs] == before


@pytest.mark.parametrize("culprit", ["colour", "backbone", "tail"])
def test_finished_work_survives_an_extractor_that_raises(model, replay, culprit):
    pipeline = Pipeline()
    pipeline.broken = lambda name, rows: name == culprit and rows[0] >= 60
    with pytest.raises(dmp.ExtractorError, match=f"'{culprit}' failed .OSError: the disk is gone") as raised:
        run(model, pipeline, batch_size=60)
    error = raised.value
    assert (error.name, type(error.__cause__)) == (culprit, OSError)
    assert set(range(60)) <= set(error.finished)
    assert set(error.failed) <= set(range(60, 120)) - set(error.finished)
    np.testing.assert_array_equal(error.trace.order, replay.order[error.finished])
    np.testing.assert_array_equal(error.trace.label, replay.label[error.finished])
    with pytest.raises(dmp.ExtractorError):
        error.resume()

    mended = Pipeline()
    np.testing.assert_array_equal(error.resume(mended.extractors).order, replay.order)
    assert set((pipeline.calls + mended.calls).values()) == {1}


def test_a_row_of_none_declines(model):
    extractors = Pipeline().extractors | {
        "head": lambda rows, shared: [None if row % 2 else X[row, 1:3] for row in rows]
    }
    trace = dmp.pursue_lazy(model, ITEMS[:4], extractors)
    assert trace.cost.tolist() == [7.1, 6.1, 7.1, 6.1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"colour": lambda rows: X[rows, :2]}, r"shape \(150, 2\).*with 1 columns"),
        ({"colour": lambda rows: X[:3, 0]}, "given 150 items"),
        ({"colour": lambda rows: None}, "given 150 items"),
        ({"colour": lambda rows: ["red"] * len(rows)}, "'red' is not a number"),
        ({"backbone": lambda rows: X[:1]}, "one entry for each"),
        ({"color": len}, "did you mean 'colour'"),
        ({"colour": 3}, "give a function"),
    ],
)
def test_a_wrong_extractor_is_named(model, change, message):
    with pytest.raises(ValueError, match=message):
        dmp.pursue_lazy(model, ITEMS, Pipeline().extractors | change)


def test_only_a_forbidden_modality_may_lack_an_extractor(model):
    extractors = {"colour": Pipeline().extractors["colour"]}
    with pytest.raises(ValueError, match="no extractor for 'head', 'tail'"):
        dmp.pursue_lazy(model, ITEMS, extractors)
    assert set(dmp.pursue_lazy(model, ITEMS, extractors, dmp.Stop(forbid=["head", "tail"])).cost) == {0.1}


def test_no_items_give_an_empty_trace(model):
    assert dmp.pursue_lazy(model, [], Pipeline().extractors).probs.shape == (0, 3)


def test_extract_prices_each_extractor_by_its_own_time(monkeypatch):
    pipeline, now = Pipeline(), [0.0]
    seconds = {"colour": 0.002, "backbone": 0.05, "head": 0.000_3, "tail": 0.0}

    def spend(name, rows):
        now[0] += seconds[name] * len(rows) + (9 if rows[0] == 0 else 0)  # A slow first call.

    pipeline.broken = spend
    monkeypatch.setattr(workbench, "perf_counter", lambda: now[0])
    x, modalities = dmp.extract(ITEMS, pipeline.extractors, requires=REQUIRES)
    assert list(x.columns) == ["colour", "head[0]", "head[1]", "tail"]
    np.testing.assert_array_equal(x, X)
    assert set(pipeline.calls.values()) == {1}
    assert (modalities.fees, modalities.costs.tolist()) == (("backbone",), [2000, 300, 1])
    assert modalities.price_of(["head", "tail"]) == 50_301


def test_extract_resumes_from_its_cache_and_redoes_a_damaged_file(tmp_path):
    first, second, third = Pipeline(), Pipeline(), Pipeline()
    first.broken = lambda name, rows: name == "colour" and 100 in rows
    with pytest.raises(OSError, match="disk"):
        dmp.extract(ITEMS, first.extractors, requires=REQUIRES, cache_dir=tmp_path)
    x, modalities = dmp.extract(ITEMS, second.extractors, requires=REQUIRES, cache_dir=tmp_path)
    np.testing.assert_array_equal(x, X)
    assert first.calls + second.calls == dict.fromkeys(itertools.product(first.extractors, ITEMS), 1)

    again = dmp.extract(ITEMS, third.extractors, requires=REQUIRES, cache_dir=tmp_path)
    assert not third.calls
    assert again[1].costs.tolist() == modalities.costs.tolist()
    for path in tmp_path.glob("colour-*"):
        path.write_bytes(path.read_bytes()[:200])
    np.testing.assert_array_equal(
        dmp.extract(ITEMS, third.extractors, requires=REQUIRES, cache_dir=tmp_path)[0], X
    )
    assert set(third.calls) == {("colour", row) for row in ITEMS}
    backwards, _ = dmp.extract(ITEMS[::-1], third.extractors, requires=REQUIRES, cache_dir=tmp_path)
    np.testing.assert_array_equal(backwards, X[::-1])


def test_categories_and_gaps_go_from_extract_through_fit_to_lazy_pursuit(tmp_path):
    extractors = {
        "../kind": lambda rows: [None if row < 40 else ["abc"[Y[row]], X[row, 0]] for row in rows],
        "size": lambda rows: pd.DataFrame({"size": X[rows, 1]}),
    }
    x, modalities = dmp.extract(ITEMS, extractors, cache_dir=tmp_path / "cache")
    pd.testing.assert_frame_equal(dmp.extract(ITEMS, extractors, cache_dir=tmp_path / "cache")[0], x)
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]
    model = quick_fit(x, Y, modalities)
    assert [column.categories for column in model.schema.columns] == [("a", "b", "c"), None, None]
    trace = dmp.pursue_lazy(model, ITEMS, extractors)
    np.testing.assert_allclose(trace.probs, dmp.pursue(model, x).probs, atol=1e-5)
    assert trace.acquired[:, 0].tolist() == [row >= 40 for row in ITEMS]


@pytest.mark.parametrize(
    ("items", "options", "message"),
    [
        (ITEMS, {"requires": {"head": "backbon"}}, "did you mean 'backbone'"),
        (ITEMS, {"requires": {"head": "tail", "tail": "head"}}, "cycle"),
        (ITEMS, {"batch_size": 0}, "batch_size"),
        ([], {}, "no items"),
        ("photo.jpg", {}, "must be a list"),
    ],
)
def test_extract_refuses_a_mistake_before_any_work(items, options, message):
    pipeline = Pipeline()
    with pytest.raises(ValueError, match=message):
        dmp.extract(items, pipeline.extractors, **options)
    assert not pipeline.calls


@pytest.fixture(scope="module")
def lipids():
    x = pd.DataFrame({"hdl": X[:, 0], "ldl": X[:, 1], "kind": np.array(["red", "green", "blue"])[Y]})
    rows = [
        {"name": "panel", "cost": 1, "columns": "hdl|ldl"},
        {"name": "kind", "cost": 2, "columns": "kind"},
    ]
    model = quick_fit(x, Y, dmp.Modalities.from_rows(rows))
    x.loc[::2, "kind"] = None
    kinds = {"kind": lambda rows: [None if row % 2 == 0 else x["kind"][row] for row in rows]}
    return model, x, kinds


def test_a_frame_is_matched_by_loose_names_and_one_text_column_may_hold_none(lipids):
    model, x, kinds = lipids
    panel = {"panel": lambda rows: x.loc[rows, ["ldl", "hdl"]].rename(columns=str.upper)}
    trace, expected = dmp.pursue_lazy(model, ITEMS, panel | kinds), dmp.pursue(model, x)
    np.testing.assert_array_equal(trace.order, expected.order)
    np.testing.assert_allclose(trace.probs, expected.probs, atol=1e-5)


def test_a_frame_with_only_some_of_the_names_is_refused(lipids):
    model, x, kinds = lipids
    panel = {"panel": lambda rows: x.loc[rows, ["ldl", "hdl"]].rename(columns={"hdl": "good"})}
    with pytest.raises(dmp.ExtractorError, match="must return one column 'hdl'"):
        dmp.pursue_lazy(model, ITEMS, panel | kinds)


def test_a_frames_names_keep_its_columns_apart_from_extract_to_lazy_pursuit(tmp_path):
    def lipids(rows):
        frame = pd.DataFrame({"hdl": X[rows, 0], "ldl": X[rows, 1]})
        return frame[["ldl", "hdl"]] if rows[0] % 64 or len(rows) > 32 else frame

    for _ in range(2):
        x, modalities = dmp.extract(ITEMS, {"lipids": lipids}, cache_dir=tmp_path)
        assert list(x.columns) == ["lipids[hdl]", "lipids[ldl]"]
        np.testing.assert_array_equal(x, X[:, :2])
    model = quick_fit(x, Y, modalities)
    trace = dmp.pursue_lazy(model, ITEMS, {"lipids": lipids})
    np.testing.assert_allclose(trace.probs, dmp.pursue(model, x).probs, atol=1e-5)
