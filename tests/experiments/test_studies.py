"""The binaries, end to end, with methods that fit at once."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import dmp_jax as dmp
from experiments import datum_wise, feature_use, large_datasets, small_datasets
from experiments.papers import contenders, error_and_cost, operating_points, rescaled, runs
from support import NaiveBayes, quick_fit

ROOT = Path(__file__).parents[2]
MINE = "support:NaiveBayes"


class Refuses(dmp.functional.Method):
    def fit(self, key, task):
        raise ValueError("too many modalities")


@pytest.fixture(scope="module")
def landsat():
    return dmp.datasets.load("landsat")


@pytest.fixture
def every_set_is_landsat(landsat, monkeypatch):
    """One shape, so one compilation."""
    monkeypatch.setattr(dmp.datasets, "load", lambda name, **_: dataclasses.replace(landsat, name=name))


@pytest.fixture
def performed(monkeypatch):
    """The (data set, repeat) of each run that is really made."""
    made, perform = [], runs.Run.perform

    def counting(run):
        made.append((run.data.name, run.repeat))
        return perform(run)

    monkeypatch.setattr(runs.Run, "perform", counting)
    return made


def stored(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def a_record(repeat):
    return {"dataset": "landsat", "method": "mine", "key": "a", "repeat": repeat, "cpu_seconds": 0}


def a_run(data, method=None, **changes):
    entrant = contenders.Contender(label="mine", method=method or NaiveBayes())
    run = runs.Run(protocol=error_and_cost.PROTOCOL, data=data, contender=entrant, repeat=0, quick=False)
    return dataclasses.replace(run, **changes)


def test_the_command_takes_a_users_method_and_marks_what_it_could_not_run(tmp_path):
    (tmp_path / "data").mkdir()
    flags = [f"--methods={MINE}", "--datasets=Landsat,nus_wide", "--quick"]
    flags += [f"--data_dir={tmp_path / 'data'}", f"--output_dir={tmp_path / 'out'}"]
    done = subprocess.run(
        [sys.executable, "-m", "experiments.large_datasets", *flags],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Not a result" in done.stdout
    assert f"| NUS-WIDE | {MINE} |  | not run |" in done.stdout
    assert (tmp_path / "out" / "quick_large_datasets.png").read_bytes().startswith(b"\x89PNG")
    assert [path.name for path in (tmp_path / "out").glob("*.jsonl")] == ["quick_large_datasets.jsonl"]
    assert not any((tmp_path / "data").iterdir())


@pytest.mark.usefixtures("every_set_is_landsat")
def test_repeats_are_outermost_and_a_second_command_makes_only_what_is_missing(tmp_path, performed):
    study = dataclasses.replace(small_datasets.STUDY, figures={})
    options = {"output_dir": tmp_path, "methods": MINE, "repeats": 2, "quick": True}
    first = study.run(names=["letter", "landsat"], **options)
    assert performed == [("letter", 0), ("landsat", 0), ("letter", 1), ("landsat", 1)]

    path = tmp_path / "quick_small_datasets.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    assert [(r["dataset"], r["repeat"]) for r in stored(path)] == sorted(performed)
    path.write_text("".join(lines[:1] + lines[2:]))
    assert study.run(names=["letter", "landsat"], **options) == first
    assert performed[4:] == [("landsat", 1)]


def test_other_settings_rows_or_protocols_never_share_a_result(landsat):
    variants = [
        a_run(landsat),
        a_run(landsat, repeat=1),
        a_run(landsat, contender=contenders.contender("dmp_paper")),
        a_run(landsat, contender=dataclasses.replace(contenders.contender("dmp_paper"), large_factor=2)),
        a_run(landsat, dmp.DMP()),
        a_run(landsat, dmp.DMP(width=8)),
        a_run(dataclasses.replace(landsat, sizes=(100, 100, 100))),
        a_run(dataclasses.replace(landsat, y=landsat.y[:5000])),
        a_run(dataclasses.replace(landsat, seconds={"bands": 1.0})),
        a_run(dataclasses.replace(landsat, seconds={"bands": 1.0}, costs=2 * landsat.costs)),
        a_run(landsat, protocol=dataclasses.replace(error_and_cost.PROTOCOL, version=0)),
    ]
    assert len({run.identity for run in variants}) == len(variants)


def test_a_run_that_another_process_holds_is_left_until_that_process_is_gone(landsat, tmp_path, monkeypatch):
    held, free, path = a_run(landsat), a_run(landsat, repeat=1), tmp_path / "s.jsonl"
    made = []
    with contextlib.ExitStack() as other_process:
        other_process.enter_context(runs._lock(path, runs._short_hash(held.identity), wait=True))

        def perform(run):
            made.append(run.repeat)
            other_process.close()
            return a_record(run.repeat) | {"key": run.identity[2]}

        monkeypatch.setattr(runs.Run, "perform", perform)
        runs.complete([held, free], path)
    assert made == [1, 0]
    assert [record["repeat"] for record in stored(path)] == [0, 1]


def test_writers_at_the_same_time_lose_no_result(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda repeat: runs.add(tmp_path / "s.jsonl", [a_record(repeat)]), range(40)))
    assert [record["repeat"] for record in stored(tmp_path / "s.jsonl")] == list(range(40))


def test_a_write_that_is_cut_short_leaves_the_earlier_results(tmp_path, monkeypatch):
    def half_written(path, text, **_):
        path.write_bytes(text[: len(text) // 3].encode())
        raise KeyboardInterrupt

    runs.add(tmp_path / "s.jsonl", [a_record(0)])
    monkeypatch.setattr(Path, "write_text", half_written)
    with pytest.raises(KeyboardInterrupt):
        runs.add(tmp_path / "s.jsonl", [a_record(1)])
    assert stored(tmp_path / "s.jsonl") == [a_record(0)]


@pytest.mark.parametrize("line", ['{"dataset": "lan', "<<<<<<< HEAD", "{}", "3"])
def test_a_damaged_line_is_named_before_anything_is_fitted(landsat, tmp_path, performed, line):
    (tmp_path / "s.jsonl").write_text(f"{json.dumps(a_record(0))}\n\n{line}\n")
    with pytest.raises(ValueError, match="line 3 is damaged"):
        runs.complete([a_run(landsat)], tmp_path / "s.jsonl")
    assert not performed


def test_a_refusal_is_recorded_and_the_rest_goes_on(landsat, tmp_path):
    results = runs.complete([a_run(landsat, Refuses()), a_run(landsat, repeat=1)], tmp_path / "s.jsonl")
    assert [record["repeat"] for record in results.of("landsat")] == [1]
    assert "mine refused Landsat: too many modalities" in error_and_cost.table(results, ["landsat"], ["mine"])


def test_the_figures_are_those_of_calibrate_on_validation_rows_and_pursue_on_test_rows(landsat):
    split, record = landsat.split(0), a_run(landsat).perform()
    validation = split.x_val, split.y_val
    model = quick_fit(split.x_train, split.y_train, split.modalities, validation=validation)
    for point, limit in [("lowest", None), ("half", 0.95 * 3.996 / 2)]:
        trace = dmp.pursue(model, split.x_test, dmp.calibrate(model, *validation, mean_cost=limit))
        assert record[point] == (np.mean(trace.label != split.y_test), trace.cost.mean())


def test_a_published_baseline_is_judged_at_its_own_points_chosen_without_the_test_rows(landsat):
    split = dataclasses.replace(landsat, sizes=(300, 200, 200)).split(0)
    blind = dataclasses.replace(split, x_test=None, y_test=None)
    points, _ = contenders.contender("lars", quick=True).fit(landsat, blind, 0)
    stops = points.sweep([])
    assert [stop.tradeoff for stop in stops] == points.model.policy.tradeoffs().tolist()
    scores = {stop: operating_points.score(points.model, split.x_val, split.y_val, stop) for stop in stops}
    assert scores[points.best()] == min(scores.values())
    assert operating_points.score(points.model, split.x_val, split.y_val, points.best(0.5)).cost == 0


@pytest.mark.parametrize(
    ("name", "long_fit_error", "steps"),
    [("letter", 0.1, 1650), ("letter", 0.9, 150), ("landsat", 0.1, 530)],
)
def test_lambda_and_length_are_chosen_on_validation_rows(monkeypatch, name, long_fit_error, steps):
    tried = []

    def fit(key, x, y, modalities, *, method, **options):
        tried.append(method)
        return stand_in.replace(method=method)

    def validation_score(points):
        method = points.model.method
        return long_fit_error if method.steps > 150 else 0.2 + abs(method.penalty - 0.5)

    small = dmp.datasets.load("landsat").split(0)
    stand_in = quick_fit(small.x_val, small.y_val, small.modalities)
    monkeypatch.setattr(dmp, "fit", fit)
    monkeypatch.setattr(operating_points.OperatingPoints, "validation_score", validation_score)
    data = dmp.datasets.load(name)
    _, chosen = contenders.contender("dmp_paper").fit(data, data.split(0), 0)
    assert (chosen["penalty"], chosen["steps"], len(tried)) == (0.5, steps, 4)
    assert {(method.objective, method.initial) for method in tried} == {("paper", chosen["initial"])}


def test_the_initial_modality_is_drawn_on_landsat_and_is_the_best_group_on_ranked_sets(landsat):
    split = landsat.split(0)
    assert {contenders.initial_modality(landsat, split, repeat) for repeat in range(30)} == {0, 1, 2, 3}
    ranked = dataclasses.replace(landsat, name="forest", grouped_by_gain=True)
    assert contenders.initial_modality(ranked, ranked.split(0), 3) == 0


def test_methods_are_split_at_commas_outside_their_settings():
    found = contenders.contenders(f"FixedOrder, dmp(width=8, steps=5),{MINE},fixed_order,")
    assert [one.label for one in found] == ["FixedOrder", "dmp(width=8, steps=5)", MINE]
    assert found[1].method == dmp.DMP(width=8, steps=5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["forrest"]}, "did you mean .forest"),
        ({"names": []}, "--datasets is empty"),
        ({"methods": "lookahed"}, "did you mean .lookahead"),
        ({"methods": "dmp(width=8"}, "cannot read the settings"),
        ({"repeats": 0}, "at least 1"),
        ({"data_dir": "no/such/folder"}, "not a folder"),
        ({"names": ["forest"]}, "none of the data sets was found"),
    ],
)
def test_a_mistake_is_named_before_anything_is_fitted(tmp_path, options, message, performed):
    with pytest.raises(ValueError, match=message):
        large_datasets.STUDY.run(**{"output_dir": tmp_path, "data_dir": str(tmp_path), **options})
    assert not performed


def test_pca_reads_every_modality_and_an_adaptive_method_does_not(tmp_path):
    feature_use.STUDY.run(output_dir=tmp_path, methods=f"{MINE},pca", quick=True)
    records = {r["method"]: r for r in stored(tmp_path / "quick_feature_use.jsonl")}
    assert (records["PCA"]["cost"], records["PCA"]["subsets"]) == (4, 1)
    assert records["PCA"]["error"] < 0.25
    assert records[MINE]["subsets"] > 1
    assert records[MINE]["cost"] < 2.3
    assert (tmp_path / "quick_feature_use.png").exists()


def test_rescaling_shrunken_weights_is_a_logistic_regression_on_their_score():
    rng = np.random.default_rng(0)
    y = (rng.random(500) < 0.3).astype(int)
    x = rng.normal(size=(500, 1)) + 2 * y[:, None]
    factor, intercepts = rescaled.factor_and_intercepts(x * [-1e-4, 1e-4], y)
    peer = LogisticRegression(C=1e6).fit(x, y)
    ours = 2e-4 * factor, intercepts[1] - intercepts[0]
    np.testing.assert_allclose(ours, [peer.coef_.item(), peer.intercept_.item()], rtol=0.01)


def test_a_curve_is_read_linearly_whatever_the_order_of_its_points():
    read = datum_wise.interpolate([1.0, 0.5, 0.7, 0.7], [50, 90, 70, 90], [0.8, 0.6, 0.4])
    np.testing.assert_allclose(read, [70, 85, 90])


@pytest.mark.usefixtures("every_set_is_landsat")
def test_datum_wise_feature_use_adds_up_to_the_sparsity(tmp_path):
    datum_wise.STUDY.run(output_dir=tmp_path, names=["breast-cancer"], methods=MINE, quick=True)
    [record] = stored(tmp_path / "quick_datum_wise.jsonl")
    expected = np.maximum([0.8, 0.6, 0.4], min(record["sparsity"]))
    np.testing.assert_allclose(1 - np.mean(record["usage"], axis=0), expected, atol=1e-5)
    assert len(list(tmp_path.glob("*.png"))) == 2


def test_a_setting_changes_only_itself_in_a_named_row():
    assert contenders.contender("l1svm(points=30)").method == rescaled.RescaledL1SVM(points=30)
    assert contenders.contender("lookahead(refit=false)").method == dmp.Lookahead(effort=0.2, refit=False)
    tuned = contenders.contender("dmp_paper(width=64)", quick=True)
    assert (tuned.label, tuned.penalties) == ("dmp_paper(width=64)", (0.1, 0.5, 0.9))
    assert tuned.method == dmp.DMP(objective="paper", width=64)
