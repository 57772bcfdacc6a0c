import csv
import runpy
from pathlib import Path


def test_the_python_file_answers_the_rows_of_the_csv_as_predict_does(dmp, fit):
    assert fit("--method=flowchart(max_leaves=6)").status == 0
    flags = ["--model=new.dmp", "--budget=110"]
    assert dmp("export", *flags, "--format=python", "--output=chart.py").status == 0
    decide = runpy.run_path("chart.py")["decide"]
    found = [decide(row.get) for row in csv.DictReader(Path("heart.csv").read_text().splitlines())]
    expected = dmp("predict", *flags, "--data=heart.csv").rows
    assert [(f["label"], f["cost"]) for f in found] == [(e["prediction"], float(e["cost"])) for e in expected]


def test_another_method_is_no_flowchart_and_the_model_is_not_written_over(dmp):
    flags = ["export", "--model=heart.dmp", "--format=svg"]
    assert "only a flowchart" in dmp(*flags, "--output=chart.svg").error
    assert "would be lost" in dmp(*flags, "--output=heart.dmp").error
