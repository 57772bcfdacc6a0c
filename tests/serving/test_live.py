import copy
import gc
import json
import os
import pickle
import random
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import dmp_jax as dmp
from dmp_jax.serving import case_text, runner
from support import quick_fit


@pytest.fixture(scope="module")
def heart():
    x, y, modalities = dmp.datasets.heart()
    return x, quick_fit(x, y, modalities)


@pytest.fixture(scope="module")
def model(heart):
    return heart[1]


@pytest.fixture(scope="module")
def vendor():
    """A free form, a bureau that bills for "no record", and a check that needs the bureau first."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    x = pd.DataFrame(rng.normal(size=(300, 4)) + y[:, None], columns=["amount", "score", "debts", "identity"])
    x.loc[y == 1, ["score", "debts"]] = np.nan
    rows = [
        {"name": "form", "cost": 0, "columns": "amount"},
        {"name": "bureau", "cost": 0.1, "columns": "score|debts", "if_missing": "billed"},
        {"name": "check", "cost": 0.2, "columns": "identity", "requires": "bureau"},
    ]
    return quick_fit(x, np.array(["good", "fraud"])[y], dmp.Modalities.from_rows(rows))


@pytest.fixture(scope="module")
def midway(model):
    stop = dmp.Stop(budget=120, confidence=0.99, forbid="fluoroscopy", positive="disease", threshold=0.3)
    state = dmp.start(model, stop, known={"age": 63, "sex": "Male"})
    state = dmp.tell(model, state, "cholesterol", {"cholesterol": 233})
    state = dmp.tell(model, state, "resting ECG", None)
    return dmp.tell(model, state, "chest pain", {"chest_pain": "asymptomatic"})


def summary(model, state):
    answer = dmp.decide(model, state)
    return dmp.ask(model, state, top=3), answer.label, answer.probs.tolist(), answer.bill, answer.reason


def test_a_blood_draw_is_billed_once_and_itemised(model):
    state = dmp.start(model, dmp.Stop(budget=10.37, require=["cholesterol", "fasting sugar"]))
    assert dmp.ask(model, state, top=5) == ["cholesterol", "fasting sugar"]
    state = dmp.tell(model, state, "cholesterol", {"cholesterol": 233})
    state = dmp.tell(model, state, "fasting sugar", {"fasting_sugar_high": "yes"})
    answer = dmp.decide(model, state)
    assert list(answer.bill.items()) == [("blood draw", 2.10), ("cholesterol", 5.17), ("fasting sugar", 3.10)]
    assert (answer.cost, answer.reason) == (10.37, dmp.Reason.BUDGET)
    assert dmp.ask(model, state) == []


def test_known_values_are_used_and_not_billed(heart):
    x, model = heart
    known = x.iloc[1][["age", "chest_pain", "thallium"]]
    state = dmp.start(model, known=known)
    names = ["age", "chest pain", "thallium defect"]
    paid = dmp.pursue(model, x[1:2], dmp.Stop(require=names, budget=model.modalities.price_of(names)))
    answer = dmp.decide(model, state)
    np.testing.assert_allclose(answer.probs, paid.probs[0], atol=1e-6)
    assert (answer.cost, answer.bill, answer.reason) == (0, {}, dmp.Reason.OPEN)
    assert not set(names) & set(dmp.ask(model, state, top=13))


def test_a_known_value_that_is_missing_can_still_be_bought(model):
    assert dmp.ask(model, dmp.start(model, dmp.Stop(require="age"), known={"age": None})) == ["age"]


def test_a_declined_test_is_not_billed_or_asked_again(model):
    for nothing in (None, {"cholesterol": None}, {"cholesterol": float("nan")}, [""], ["-"], [pd.NA]):
        state = dmp.tell(model, dmp.start(model), "cholesterol", nothing)
        assert dmp.decide(model, state).bill == {}
        assert "cholesterol" not in dmp.ask(model, state, top=13)


def test_a_late_answer_is_billed_after_the_case_has_stopped(model):
    state = dmp.start(model, dmp.Stop(confidence=0.6))
    first, second = dmp.ask(model, state, top=2)
    assert (first, second) == ("chest pain", "age")
    state = dmp.tell(model, state, first, ["atypical ang"])
    assert dmp.decide(model, state).reason == dmp.Reason.CONFIDENT
    assert dmp.decide(model, dmp.tell(model, state, second, [41])).bill == {first: 1, second: 1}


def test_free_modalities_are_asked_for_first_unless_known(vendor):
    state = dmp.start(vendor, dmp.Stop(confidence=0.1))
    assert dmp.ask(vendor, state, top=3) == ["form"]
    assert dmp.decide(vendor, state).reason == dmp.Reason.OPEN
    with pytest.raises(ValueError, match="free modalities come first: answer 'form'"):
        dmp.tell(vendor, state, "bureau", [1, 2])
    told = dmp.tell(vendor, state, "form", {"amount": 2.0})
    assert summary(vendor, told) == summary(
        vendor, dmp.start(vendor, dmp.Stop(confidence=0.1), known={"amount": 2})
    )
    assert dmp.decide(vendor, told).bought == ()


def test_no_record_is_billed_and_informative(vendor):
    state = dmp.start(vendor, known={"amount": 0.5})
    for nothing in ({"score": None, "debts": None}, {}):
        answer = dmp.decide(vendor, dmp.tell(vendor, state, "bureau", nothing))
        assert (answer.bill, answer.label) == ({"bureau": 0.1}, "fraud")
    assert dmp.decide(vendor, dmp.tell(vendor, state, "bureau", [0, 0])).label == "good"
    declined = dmp.decide(vendor, dmp.tell(vendor, state, "bureau", None))
    assert (declined.bill, declined.reason) == ({}, dmp.Reason.NOTHING_LEFT)


def test_a_prerequisite_must_be_answered_first(vendor):
    state = dmp.start(vendor, known={"amount": 0.5})
    assert dmp.ask(vendor, state, top=2) == ["bureau"]
    with pytest.raises(ValueError, match="'check' requires 'bureau'"):
        dmp.tell(vendor, state, "check", [1])
    with pytest.raises(ValueError, match="lacks 'debts'"):
        dmp.tell(vendor, state, "bureau", {"score": 1})


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("cholesterol", {"cholesterol": 200}, "answered already"),
        ("resting ECG", None, "declined already"),
        ("age", {"age": 50}, "known already"),
        ("fluoroscopy", {"vessels": 1}, "forbidden"),
        ("blood presure", [120], "did you mean 'blood pressure'"),
        ("blood draw", None, "no modality 'blood draw'"),
        ("blood pressure", {"resting_pb": 120}, "did you mean 'resting_bp'"),
        ("blood pressure", {"resting_bp": 120, "st_depression": 1}, "has no column 'st_depression'"),
        ("blood pressure", {"resting_bp": 120, "Resting BP": 130}, "given twice"),
        ("blood pressure", {}, "lacks 'resting_bp'"),
        ("blood pressure", 120, "by column"),
        ("blood pressure", [120, 80], "2 values for 1 columns"),
        ("blood pressure", ["12O"], "finite number"),
        ("blood pressure", [float("inf")], "finite number"),
        ("blood pressure", [10**400], "finite number"),
        ("blood pressure", [[120]], "finite number"),
        ("ST slope", [["flat"]], "one category"),
    ],
)
def test_a_wrong_answer_is_refused_and_changes_nothing(model, midway, name, values, message):
    before = midway.to_json(), summary(model, midway)
    with pytest.raises(ValueError, match=message):
        dmp.tell(model, midway, name, values)
    assert (midway.to_json(), summary(model, midway)) == before


def test_an_answer_past_the_budget_is_refused(model, midway):
    state = dmp.tell(model, midway, "ST slope", ["flat"])
    with pytest.raises(ValueError, match=r"costs 102\.90, but only 24\.43 of the budget"):
        dmp.tell(model, state, "thallium defect", ["normal"])


def test_an_unseen_category_warns_once_and_is_billed(model, recwarn):
    with pytest.warns(UserWarning, match="not seen in training"):
        state = dmp.tell(model, dmp.start(model), "chest pain", ["stabbing"])
    assert dmp.decide(model, state).cost == 1
    assert summary(model, dmp.resume(model, state.to_json())) == summary(model, state)
    assert not recwarn.list


def test_another_process_resumes_a_case(model, midway, tmp_path):
    dmp.save(model, tmp_path / "model.dmp")
    script = (
        "import sys, support, dmp_jax as dmp; model = dmp.load(sys.argv[1]);"
        "print(dmp.tell(model, dmp.resume(model, sys.stdin.read()), 'blood pressure', [145]).to_json())"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "model.dmp"],
        input=midway.to_json(),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        check=True,
    )
    here = dmp.tell(model, midway, "blood pressure", [145])
    assert summary(model, dmp.resume(model, done.stdout)) == summary(model, here)


def test_a_state_can_be_pickled(model, midway):
    assert summary(model, pickle.loads(pickle.dumps(midway))) == summary(model, midway)


def test_another_model_is_refused(model, midway):
    for other in (dmp.reprice(model, {"age": 2}), model.replace(policy=jax.tree.map(abs, model.policy))):
        with pytest.raises(ValueError, match="another model"):
            dmp.resume(other, midway.to_json())
        with pytest.raises(ValueError, match="another model"):
            dmp.ask(other, midway)


def test_a_model_is_hashed_once_and_then_forgotten(model, monkeypatch):
    hashed = []
    monkeypatch.setattr(runner, "fingerprint", lambda model: hashed.append(1) or "hash")
    gc.collect()
    before, fresh = len(runner._RUNNERS), model.replace()
    for _ in range(3):
        dmp.resume(fresh, dmp.start(fresh).to_json())
    assert len(hashed) == 1
    del fresh
    gc.collect()
    assert len(runner._RUNNERS) == before


def test_the_text_is_strict_json_and_survives_a_store_that_rewrites_it(model, midway):
    def shortest(text):
        return int(float(text)) if float(text).is_integer() else float(text)

    endless = dmp.start(
        model, dmp.Stop(budget=np.inf, tradeoff=np.float32(0.1)), known={"st_depression": -0.0}
    )
    for state in (midway, endless):
        body = json.loads(state.to_json(), parse_float=shortest, parse_constant=pytest.fail)
        rewritten = json.dumps(body, sort_keys=True, indent=2)
        assert summary(model, dmp.resume(model, rewritten)) == summary(model, state)


def test_a_newer_format_is_named(model, midway):
    with pytest.raises(ValueError, match="version 3, which needs a newer"):
        dmp.resume(model, json.dumps(json.loads(midway.to_json()) | {"version": 3}))


def resumed_or_refused(model, text):
    try:
        return dmp.resume(model, text)
    except ValueError as error:
        message = str(error)
    assert any(own in message for own in ("not a whole dmp_jax case", "format version", "another model"))
    assert "\n" not in message
    assert len(message) < 600
    return None


def test_damaged_text_is_refused_or_means_the_same(model, midway):
    rng, text = random.Random(0), midway.to_json().encode()
    damaged = [text[:n] for n in range(len(text))] + [
        b"[" * 10**5,
        b"null",
        b"[]",
        b"\xff",
        b" " * (10**8 // 4),
    ]
    for _ in range(3000):
        at = rng.randrange(len(text))
        damaged.append(
            text[:at] + bytes(rng.choices(b'0129.e-"{}[],: \\\xff', k=2))[: rng.randrange(3)] + text[at + 1 :]
        )
    for bad in damaged:
        if (state := resumed_or_refused(model, bad)) is not None:
            assert state.to_json() == midway.to_json()


@pytest.mark.filterwarnings("ignore:.*not seen in training", "ignore:overflow")
def test_misshapen_text_with_a_valid_checksum_gives_a_case_or_a_clear_error(model, midway):
    junk = [None, True, -1, 0, 0.5, 7, 1e300, float("nan"), float("inf"), "", "age", "x" * 10**4, "\ud800\n"]
    junk += [
        [],
        [[]],
        ["age"],
        ["y" * 10**4],
        [1],
        {},
        {"age": []},
        {"sex": 1},
        {"modality": "age", "values": {}},
    ]
    rng, whole, refused = random.Random(0), json.loads(midway.to_json()), 0
    del whole["sha256"]
    for _ in range(1500):
        body = part = copy.deepcopy(whole)
        while True:
            key = rng.choice(list(part) if isinstance(part, dict) else range(len(part)))
            if not (isinstance(part[key], dict | list) and part[key] and rng.random() < 0.85):
                break
            part = part[key]
        if rng.random() < 0.15:
            del part[key]
        else:
            part[key] = rng.choice(junk)
        state = resumed_or_refused(model, json.dumps(body | {"sha256": case_text.checksum(body)}))
        refused += state is None
        assert state is None or np.isfinite(dmp.decide(model, state).probs).all()
    assert 500 < refused < 1500
