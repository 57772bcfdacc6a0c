import re

import pandas as pd
import pytest

ASK = ["ask", "--model=heart.dmp"]
BLOOD = ["--require=cholesterol,fasting sugar", "--budget=10.37"]


def bill(result):
    return dict(re.findall(r"  (.+?) +([0-9.]+)\n", result.out.partition("Bill:")[2]))


def test_bill_is_itemised_and_the_fee_is_charged_once(dmp):
    result = dmp(*ASK, *BLOOD, typed="233\nyes\n")
    assert "Next: cholesterol, for 7.27, including blood draw." in result.out
    assert re.search(r"So far: \w+ \d+%, \w+ \d+%. Spent 7.27.\nNext: fasting sugar, for 3.10.", result.out)
    assert bill(result) == {
        "blood draw": "2.10",
        "cholesterol": "5.17",
        "fasting sugar": "3.10",
        "Total": "10.37",
    }


def test_typing_errors_are_asked_again(dmp):
    clean, sloppy = (
        dmp(*ASK, *BLOOD, typed="233.5\nyes\n"),
        dmp(*ASK, *BLOOD, typed="2e\n1,234\n233,5\nja\n Y\n"),
    )
    for complaint in ("'2e' has a unit", "'1,234' may mean", "'ja' is not one of 'no', 'yes'"):
        assert complaint in sloppy.out
    assert sloppy.out.partition("Prediction")[2] == clean.out.partition("Prediction")[2]


@pytest.mark.parametrize("declined", ["", "skip", "NA"])
@pytest.mark.parametrize("ending", ["", "stop\n"])
def test_declined_test_is_not_billed_and_the_case_can_end_early(dmp, declined, ending):
    result = dmp(*ASK, *BLOOD, typed=f"{declined}\nno\n{ending}")
    assert (result.status, "Stopped early" in result.out) == (0, True)
    assert bill(result) == {"blood draw": "2.10", "fasting sugar": "3.10", "Total": "5.20"}


def test_interrupt_still_shows_the_bill(dmp, monkeypatch):
    answers = ["233"]

    def interrupted(prompt):
        if answers:
            return answers.pop()
        raise KeyboardInterrupt

    monkeypatch.setattr("builtins.input", interrupted)
    result = dmp(*ASK, *BLOOD)
    assert (result.status, bill(result)["Total"]) == (130, "7.27")


def test_known_values_are_not_asked_or_billed(dmp):
    result = dmp(*ASK, *BLOOD, "--known=Cholesterol=233,sex=Male", typed="yes\n")
    assert "Next: cholesterol" not in result.out
    assert "cholesterol" not in bill(result)
    assert "'mail' is not one of" in dmp(*ASK, "--known=sex=mail").error


def test_live_case_agrees_with_the_table(dmp, predict, monkeypatch):
    patient, expected = pd.read_csv("heart.csv", dtype=str).iloc[1], predict("--budget=120").rows[1]
    monkeypatch.setattr("builtins.input", lambda prompt: patient[prompt.split()[0]])
    result = dmp(*ASK, "--budget=120")
    assert "|".join(re.findall("Next: (.+?), for", result.out)) == expected["bought"]
    assert f"Prediction: {expected['prediction']} " in result.out
    assert bill(result)["Total"] == expected["cost"]


def test_a_round_is_named_before_its_results_are_asked_for(dmp):
    result = dmp(*ASK, "--require=cholesterol,fasting sugar", "--budget=10.37", "--rounds=1", typed="233\n\n")
    assert result.out.count("Order together, for 10.37 in all: cholesterol, fasting sugar.") == 1
    assert "The case has had all its rounds." in result.out


def test_a_doubtful_case_is_referred_and_high_stakes_buy_more(dmp):
    result = dmp(*ASK, "--confidence=0.5", "--refer_above=0.1")
    assert ("Next:" in result.out, "Refer this case to a person. Best guess: " in result.out) == (False, True)
    assert "Next:" in dmp(*ASK, "--confidence=0.5", "--stakes=10").out
    assert "--stakes=-1: write a number" in dmp(*ASK, "--stakes=-1").error
