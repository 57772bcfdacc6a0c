import html
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd

EVALUATE = ["evaluate", "--model=heart.dmp", "--data=heart.csv", "--budget=20"]


def test_figures_agree_with_the_predictions(dmp, predict):
    table = pd.read_csv("heart.csv").assign(count=np.arange(303) % 3)
    rows = pd.DataFrame(predict("--budget=20").rows)
    error = np.average(rows["prediction"] != table["diagnosis"], weights=table["count"])
    cost = np.average(rows["cost"].astype(float), weights=table["count"])
    table.assign(diagnosis=table["diagnosis"].str.upper()).to_csv("heart.csv", index=False)
    result = dmp(*EVALUATE, "--weight=count", "--positive=disease")
    assert f"{error:.1%} of cases wrong for a mean bill of {cost:.2f}" in result.out
    assert "sensitivity" in result.out


def test_subgroups_and_todays_practice_come_from_columns_that_are_not_for_sale(dmp):
    table = pd.read_csv("heart.csv")
    table["Site"] = np.resize(["North", "NORTH", "South"], len(table))
    table["Doctor"] = np.where(table["age"] > 55, "Disease", "healthy")
    table.to_csv("heart.csv", index=False)
    flags = ["--by=site,sex", "--decisions=doctor", "--practice=age,sex", "--currency=$", "--prevalence=0.1"]
    result = dmp(*EVALUATE, *flags, "--positive=disease", "--report=report.html")
    alarms = np.mean(table["age"][table["diagnosis"] == "healthy"] > 55)
    assert re.search(rf"Today's practice \(age and sex\) .*: {alarms:.1%} false alarms.*\$2\.00", result.out)
    page = Path("report.html").read_text(encoding="utf-8")
    groups = re.findall(r"</bdi>: <bdi>(\w+)</bdi></th><td>(\d+)", page)
    assert groups == [("North", "202"), ("South", "101"), ("female", "97"), ("male", "206")]
    assert "where 10.0% of cases are positive" in page


def test_unknown_label_is_named_with_its_row(dmp, edit):
    edit("heart.csv", ",disease", ",unsure")
    assert "heart.csv, row 3: the label 'unsure' is not one of the model's" in dmp(*EVALUATE).error


def test_report_is_written(dmp):
    result = dmp(*EVALUATE, "--report=report.html")
    assert result.status == 0, result.err
    assert "--model=heart.dmp" in Path("report.html").read_text(encoding="utf-8")


def test_the_reports_commands_repeat_the_flags_that_shaped_its_figures(dmp, predict):
    Path("today.csv").write_text("name,cost\nage,0.5\n")
    flags = ["--prices=today.csv", "--forbid=chest pain"]
    assert dmp(*EVALUATE, *flags, "--report=report.html").status == 0
    page = Path("report.html").read_text(encoding="utf-8").replace("</pre>", "\n").replace("</td>", "\n")
    text = html.unescape(re.sub("<[^>]*>", "", page))
    commands = [shlex.split(line) for line in re.findall("dmp (predict --model=.*)", text)]
    assert commands
    assert all({"--prices=today.csv", '--forbid="chest pain"'} <= set(command) for command in commands)
    assert predict('--forbid="chest pain"').rows == predict(flags[1]).rows
