import json
import logging
import random
import re
import warnings

import httpx
import numpy as np
import pytest

import dmp_jax as dmp
from dmp_jax.service import turns
from dmp_jax.service.app import MAX_BYTES

JSON = {"Content-Type": "application/json"}
TOKEN = "a-token-of-some-length"


@pytest.fixture(scope="module")
def client():
    with httpx.Client(trust_env=False, timeout=120) as client:
        yield client


@pytest.fixture
def post(client, url):
    return lambda **case: client.post(f"{url}/api/case", json=case)


def answer(modality, values, **more):
    return {"modality": modality, "values": values, **more}


def finished(post, patient, **case):
    """Answers each round in reverse, with its number, and returns the last reply and the answers."""
    cells, answers = json.loads(patient.to_json()), []
    while not (turn := post(answers=answers, **case).raise_for_status().json())["done"]:
        answers += [
            answer(order["modality"], {name: cells[name] for name in order["columns"]}, round=len(answers))
            for order in turn["ask"][::-1]
        ]
    return turn, answers


@pytest.mark.parametrize("limits", [{}, {"budget": 20}, {"rounds": 2}, {"deadline": 1, "budget": 30}])
def test_a_case_over_http_equals_its_replay(heart, post, limits):
    x, model = heart
    x = x[:6].mask(np.random.default_rng(0).random((6, 13)) < 0.2)
    replay = dmp.pursue(model, x, model.stop.replace(**limits), stakes=np.arange(1, 7))
    for i in range(len(x)):
        turn, _ = finished(post, x.iloc[i], stakes=i + 1, **limits)
        assert (tuple(turn["bought"]), turn["cost"]) == (replay.bought[i], replay.cost[i])
        assert (turn["label"], turn["reason"], turn["time"]) == (
            replay.label[i],
            replay.why[i],
            replay.time[i],
        )
        assert sum(charge["amount"] for charge in turn["bill"]) == pytest.approx(turn["cost"])
        np.testing.assert_allclose(
            [p["probability"] for p in turn["probabilities"]], replay.probs[i], atol=1e-5
        )


def test_a_rounds_prices_add_up_to_its_bill(heart, post):
    asked = post(rounds=1).json()["ask"]
    assert sum(bool(order["fees"]) for order in asked) >= 1
    assert sum(order["price"] for order in asked) == pytest.approx(
        finished(post, heart[0].iloc[0], rounds=1)[0]["cost"]
    )


def test_a_request_can_neither_state_its_bill_nor_loosen_a_limit(post):
    dear = [answer("fluoroscopy", {"vessels": 1}), answer("thallium defect", {"thallium": "normal"})]
    refusal = post(answers=dear, budget=1000)
    assert (refusal.status_code, refusal.json()["answer"]) == (422, 1)
    assert "only 19.10 of the budget is left" in refusal.json()["error"]
    assert post(cost=0).json()["error"].startswith("cost: there is no such field")


def test_a_round_that_is_stated_must_fit_the_limits_too(post):
    two = [answer("age", {"age": 50}, round=0), answer("sex", {"sex": "male"}, round=1)]
    assert post(answers=two, rounds=2).json()["time"] == 2
    assert "would pass the case's rounds" in post(answers=two, rounds=1).json()["error"]
    together = [entry | {"round": 0} for entry in two]
    assert "would pass the case's budget" in post(answers=together, rounds=1, budget=1.5).json()["error"]


def test_a_correction_leaves_the_later_rounds_as_they_were_ordered(heart, post):
    x, _ = heart
    turn, answers = finished(post, x.iloc[5], rounds=3, stakes=1e6)
    first = [entry for entry in answers if entry["round"] == 0]
    other = json.loads(x.iloc[1].to_json())
    corrected = [entry | {"values": {name: other[name] for name in entry["values"]}} for entry in first]
    assert post(answers=corrected, rounds=3).json()["ask"] != post(answers=first, rounds=3).json()["ask"]
    again = post(answers=corrected + answers[len(first) :], rounds=3).json()
    assert (set(again["bought"]), again["cost"], again["time"]) == (set(turn["bought"]), turn["cost"], 3)
    assert again["probabilities"] != turn["probabilities"]


def test_a_call_that_timed_out_is_billed_and_its_late_answer_taken(post):
    silent = [answer("resting ECG", None, billed=True)]
    late = [*silent, answer("resting ECG", {"resting_ecg": "normal"})]
    assert [(t["cost"], t["bought"]) for t in (post(answers=a).json() for a in (silent, late))] == [
        (15.5, []),
        (15.5, ["resting ECG"]),
    ]


def test_the_line_on_why_spans_what_the_results_would_do(heart, serve, client):
    x, model = heart
    url = serve(model.replace(stop=dmp.Stop(require="chest pain", positive="disease", threshold=0.5)))
    (order,) = client.post(f"{url}/api/case", json={"explain": True}).json()["ask"]
    ill = [
        dmp.decide(model, dmp.start(model, known={"chest_pain": kind})).probs[0] for kind in set(x.chest_pain)
    ]
    assert order["why"].startswith("Every case must have it. It could move the probability of disease")
    assert order["why"].endswith(f"to between {min(ill):.0%} and {max(ill):.0%}, and change the prediction.")


def test_odd_values_are_used_and_doubted_and_never_logged(post, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "uvicorn")
    with warnings.catch_warnings(record=True, action="always") as caught:
        values = post(known={"age": "6300", "sex": "a secret", "cholesterol": "233,5"}).json()["values"]
    assert "6300 is far outside the training range" in values[0]["doubt"]
    assert "not seen in training" in values[1]["doubt"]
    assert values[2] == {"column": "cholesterol", "value": 233.5, "text": "233.5", "doubt": None}
    assert caught == []

    def fail(self, case):
        raise KeyError(case.known)

    monkeypatch.setattr(turns.Turns, "take", fail)
    assert post(known={"sex": "a secret"}).status_code == 500
    assert "KeyError" in caplog.text
    assert "a secret" not in caplog.text


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"", 422, "must be a JSON object"),
        (b"[]", 422, "must be a JSON object"),
        (b'{"known": ', 400, "not JSON: Expecting value, at character 10"),
        (b'{"known": "\xff"}', 400, "UTF-8"),
        (b"[" * 100_000, 400, "cannot be read"),
        (b" " * MAX_BYTES + b"{}", 413, "limit of 1,000,000 bytes"),
        (b'{"model": "another"}', 409, "another model"),
        (b'{"budget": -1}', 422, "budget: Input should be greater"),
        (b'{"budget": NaN}', 422, "budget: "),
        (b'{"rounds": "2"}', 422, "rounds: Input should be a valid integer"),
        (b'{"known": {"agee": 1}}', 422, "did you mean 'age'"),
        (b'{"known": {"age": "old"}}', 422, "'old'"),
        (b'{"known": {"age": 1e999}}', 422, "'age'"),
        (b'{"known": {"age": 1%s}}' % (b"0" * 400), 422, "'age'"),
        (b'{"known": {"age": [1]}}', 422, "known.age: give a number"),
        (b'{"known": {"sex": "\\ud800"}}', 422, "known.sex: give a number"),
        (b'{"\\ud800": 1}', 422, ""),
        (b'{"answers": [{"modality": "age"}]}', 422, "answers[0].values: Field required"),
        (b'{"answers": [{"modality": "x", "values": null}]}', 422, "no modality 'x'"),
        (b'{"answers": [{"modality": "age", "values": {"sex": "male"}}]}', 422, "has no column 'sex'"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_gets_a_clear_refusal(client, url, body, status, message):
    reply = client.post(f"{url}/api/case", content=body, headers=JSON)
    assert reply.status_code == status
    assert message in reply.json()["error"]


def test_a_wrong_path_method_or_type_is_named_and_a_streamed_body_is_limited(client, url):
    replies = [
        client.get(f"{url}/docs"),
        client.get(f"{url}/api/case"),
        client.post(f"{url}/api/case", data={"age": 1}),
        client.post(f"{url}/api/case", content=iter([b" " * 100_000] * 11), headers=JSON),
    ]
    assert [reply.status_code for reply in replies] == [404, 405, 415, 413]
    assert all(reply.json()["error"] for reply in replies)


def test_no_misshapen_case_gives_a_server_error(heart, post):
    _, answers = finished(post, heart[0].iloc[0], rounds=2)
    rng, statuses = random.Random(0), set()
    oddities = [None, True, -1, 0, 2, 1e31, "", "age", "<5", "2024-01-01", "NA", [], {}, {"age": None}]
    for _ in range(150):
        case = {"answers": json.loads(json.dumps(rng.choices(answers, k=3))), "rounds": 2, "explain": True}
        entry = rng.choice(case["answers"])
        part = rng.choice([case, entry, entry["values"]])
        part[rng.choice(list(part))] = rng.choice(oddities)
        statuses.add(post(**case).status_code)
    assert statuses == {200, 422}


def test_with_a_token_only_the_empty_page_is_open(heart, serve, client):
    url = serve(heart[1], TOKEN)

    def statuses(headers):
        case = client.post(f"{url}/api/case", json={}, headers=headers)
        return case.status_code, client.get(f"{url}/api/model", headers=headers).status_code

    for wrong in ({}, {"Authorization": "Bearer other"}, {"Authorization": b"Bearer \xe9"}):
        assert statuses(wrong) == (401, 401)
    assert statuses({"Authorization": f"Bearer {TOKEN}", "Host": "ward.example"}) == (200, 200)
    for path in ("/", "/page.js", "/openapi.json", "/health"):
        assert "cholesterol" not in client.get(url + path).raise_for_status().text


def test_without_a_token_it_answers_only_to_this_machines_names(client, url):
    names = ("localhost:1", "[::1]:1", "ward.example")
    assert [client.get(f"{url}/api/model", headers={"Host": n}).status_code for n in names] == [200, 200, 403]


def test_the_descriptions_match_the_model_and_the_replies(client, url, post):
    info, described = (client.get(url + path).json() for path in ("/api/model", "/openapi.json"))
    assert (info["budget"], info["rounds"], info["classes"]) == (120, None, ["disease", "healthy"])
    assert sum(item["price"] for item in info["items"]) == pytest.approx(323.97)
    columns = {column["name"]: column for column in info["columns"]}
    assert (columns["sex"]["categories"], columns["age"]["kind"]) == (["female", "male"], "number")
    schemas = described["components"]["schemas"]
    assert set(schemas["Turn"]["properties"]) == set(post().json())
    assert set(re.findall(r"#/components/schemas/(\w+)", json.dumps(described))) <= set(schemas)


def test_a_case_that_explores_keeps_its_key_and_ends_with_its_row_of_the_log(client, serve, heart):
    x, model = heart
    url = serve(model, explore=0.5)

    def post(**case):
        return client.post(f"{url}/api/case", json=case)

    assert post().json()["key"] != post().json()["key"]
    explored = set()
    for key in range(6):
        turn, answers = finished(post, x.iloc[key], key=key)
        replay = dmp.pursue(model, x.iloc[key], explore=0.5, key=key)
        assert [tuple(turn["bought"])] == replay.bought
        assert (turn["log"]["dmp_explored"], turn["log"]["dmp_chance"]) == (replay.explored, 0.5)
        explored.add(bool(replay.explored))
    assert explored == {True, False}
    assert "needs the key" in post(answers=answers).json()["error"]
