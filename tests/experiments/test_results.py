"""The verdicts and the page, on made-up results whose answers are known."""

import re

import pytest

from dmp_jax.datasets import DATUM_WISE_SETS
from experiments import datum_wise
from experiments import results as page
from experiments.papers import drawing, error_and_cost, published, runs, verdicts
from experiments.papers.published import PAPER_DMP, SPARSITIES
from experiments.papers.runs import Results

SETS = ("letter", "landsat", "forest", "forest_binary", "cifar10", "cifar10_binary", "scene")


def records(dataset, method, repeats=10, **figures):
    common = {"quick": False, "comparable": True, "note": "", "cpu_seconds": 6, "backend": "JAX"}
    return [{"dataset": dataset, "method": method, "repeat": r, **common, **figures} for r in range(repeats)]


def at(dataset, method, error, cost=0.1, **options):
    return records(
        dataset, method, lowest=[error, cost], half=[error, cost], curve=[[error, cost]], **options
    )


def dmp_sentences(found):
    return [verdict.sentence for verdict in verdicts.dmp_paper(Results(found))]


def dmp_with(errors, **options):
    return [r for name in SETS for r in at(name, PAPER_DMP, errors.get(name, 0.05), **options)]


def store(folder, found, key="a", study="small_datasets"):
    runs.add(folder / f"{study}.jsonl", [record | {"key": key} for record in found])


@pytest.mark.parametrize(
    ("errors", "sentence"),
    [
        ({"letter": 0.194}, "**Holds.**"),
        ({"letter": 0.196}, "**Does not hold.** Fails: Letter."),
        ({"forest": 0.9}, "**Holds.**"),
        ({"forest": 0.9, "forest_binary": 0.167}, "**Does not hold.** Fails: Forest."),
    ],
)
def test_dmp_must_be_within_the_papers_deviation_on_one_reading(errors, sentence):
    assert dmp_sentences(dmp_with(errors))[2].startswith(sentence)


def test_too_few_repeats_or_rows_decide_nothing():
    assert dmp_sentences([]) == ["Not run."] * 5
    assert dmp_sentences(dmp_with({}, comparable=False))[2] == "Not run."
    assert dmp_sentences(dmp_with({"letter": 0.9}, repeats=3))[2] == (
        "Not decided. Holds: Forest; CIFAR-10. Too few runs: Letter; Landsat; Scene."
    )


@pytest.mark.parametrize(("cost", "holds"), [(0.41, True), (0.42, False)])
def test_half_the_cost_is_judged_on_the_test_rows_bill(cost, holds):
    found = at("forest_binary", "Lookahead", 0.1, 19) + at("scene", "Lookahead", 0.2, cost)
    assert (dmp_sentences(found)[4] == "**Holds.**") == holds


def test_the_dmp_claim_needs_every_rival_to_hold_and_one_to_fail():
    ours = at("letter", PAPER_DMP, 0.05)
    assert "Holds" not in dmp_sentences(ours + at("letter", "DAG", 0.06))[0]
    assert (
        "Holds: Letter" in dmp_sentences(ours + at("letter", "DAG", 0.06) + at("letter", "Lptree", 0.07))[0]
    )
    assert "Fails: Letter" in dmp_sentences(ours + at("letter", "DAG", 0.04))[0]


def test_the_dmp_claim_is_judged_on_each_reading_and_at_each_cost():
    found = dmp_with({"forest_binary": 0.2})
    for name in SETS:
        found += [
            r for rival in published.error_and_cost(name) if rival != PAPER_DMP for r in at(name, rival, 0.1)
        ]
    for record in found:
        record["half"] = [0.3 if (record["dataset"], record["method"]) == ("scene", PAPER_DMP) else 0.1, 0]
        record["half"][0] -= 0.01 * (record["method"] == PAPER_DMP)
    lowest, half = dmp_sentences(found)[:2]
    assert lowest.startswith("**Does not hold.** Fails: Forest, 2 classes. Holds:")
    assert half.startswith("**Does not hold.** Fails: Scene. Holds:")


def curves(method, shift, sets=DATUM_WISE_SETS):
    """The published DWSC-Un, moved by some points."""
    found = []
    for name in sets:
        accuracy = [published.accuracy(name, "DWSC-Un", sparsity) + shift for sparsity in SPARSITIES]
        found += records(name, method, 3, sparsity=SPARSITIES, accuracy=accuracy)
    return found


@pytest.mark.parametrize(
    ("found", "claim", "target"),
    [
        (curves("DWSC-Un", -2.9) + curves("L1-SVM", -3), "**Holds", "**Holds"),
        (curves("DWSC-Un", -3.1) + curves("L1-SVM", -3), "**Does not", "**Does not"),
        (curves("DWSC-Un", 9, DATUM_WISE_SETS[1:]) + curves("L1-SVM", 0), "Not decided", "Not decided"),
    ],
)
def test_datum_wise_is_judged_on_the_mean_of_all_14_sets(found, claim, target):
    judged = verdicts.datum_wise_paper(Results(found))
    assert judged[0].sentence.startswith(claim)
    assert judged[3].sentence.startswith(target)


def test_the_2011_settings_are_judged_apart_against_the_same_published_figures():
    found = curves("DWSC-Un", 5) + curves("DWSC-Un (2011)", -4) + curves("L1-SVM", 0)
    said = {verdict.statement: verdict.sentence[:7] for verdict in verdicts.datum_wise_paper(Results(found))}
    assert [word for statement, word in said.items() if "Un (2011)" in statement] == ["**Does "] * 2
    assert [word for statement, word in said.items() if "Un is" in statement] == ["**Holds"] * 2


@pytest.mark.parametrize("methods", [["DWSC-Un"], ["DWSC-Un (2011)"], ["DWSC-Un (2011)", "DWSC-Un"]])
def test_each_published_accuracy_is_marked_once(methods):
    found = [record for method in methods for record in curves(method, 0, ["wine"])]
    lines = datum_wise.curves_figure(Results(found), ["wine"], methods).axes[0].lines
    marks = [line.get_xydata()[0].tolist() for line in lines if len(line.get_xdata()) == 1]
    assert marks == [[0.8, 76.21], [0.6, 80.18], [0.4, 83.23]]


def test_a_table_gives_the_sample_deviation_the_repeats_and_what_is_not_comparable():
    found = at("miniboone", PAPER_DMP, 0.1, 40, repeats=2, comparable=False, note="A subset.")
    found[1]["lowest"] = [0.2, 42]
    text = error_and_cost.table(Results(found), ["miniboone"], [PAPER_DMP, "DAG"])
    assert (
        "| MiniBooNE (not comparable) | DMP (paper) | 0.082 ± 0.042 @ 42.0 | 0.150 ± 0.071 | 41.0 ± 1.4 |"
        in text
    )
    assert "| 2 |\n|  | DAG | 0.089 @ 50.0 | not run |" in text
    assert text.endswith("MiniBooNE: A subset.")


def test_the_page_says_what_has_not_been_run(tmp_path):
    page.write_page(tmp_path, tmp_path / "results.md")
    text = (tmp_path / "results.md").read_text()
    assert text.count("nothing has been run") == 4
    assert "Holds" not in text
    assert "![" not in text

    store(tmp_path, at("letter", PAPER_DMP, 0.05, repeats=2))
    store(tmp_path, at("letter", PAPER_DMP, 0.9), study="large_datasets")
    page.write_page(tmp_path, tmp_path / "results.md")
    text = (tmp_path / "results.md").read_text()
    assert "only 2 of 10 repeats of DMP (paper) on Letter" in text
    assert "no run of any method on Landsat" in text
    assert "| Letter | yes (provisional) | 0.050 against 0.164 + 0.031; repeats: 2 of 10 |" in text
    assert [(tmp_path / link).exists() for link in re.findall(r"\((figures/.*)\)", text)] == [True]


@pytest.mark.parametrize(("quick", "message"), [(True, "--quick"), (False, "two settings")])
def test_the_page_never_pools_quick_results_or_other_settings(tmp_path, quick, message):
    store(tmp_path, at("letter", PAPER_DMP, 0.05))
    store(tmp_path, at("letter", PAPER_DMP, 0.05, quick=quick), "b")
    with pytest.raises(ValueError, match=message):
        page.write_page(tmp_path, tmp_path / "results.md")


def test_the_page_in_the_docs_is_that_of_the_result_files(tmp_path, monkeypatch):
    monkeypatch.setattr(drawing, "save", lambda figure, path: None)
    page.write_page(page.RESULTS_DIR, tmp_path / "results.md")
    expected = (tmp_path / "results.md").read_text(encoding="utf-8")
    assert page.PAGE.read_text(encoding="utf-8") == expected, "run python -m experiments.results"
