"""The page in a real browser."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

import dmp_jax as dmp
from dmp_jax.cli.main import main
from support import quick_fit

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)

MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture
def visit(browser):
    """Opens the page, and fails the test on a script error or a request to anywhere else."""
    context, noise = browser.new_context(), []

    def open_page(url, width=1100):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 700})
        page.on("pageerror", lambda error: noise.append(error))
        page.on("console", lambda message: "status of 4" in message.text or noise.append(message.text))
        page.on("request", lambda request: request.url.startswith(url + "/") or noise.append(request.url))
        page.goto(url)
        return page

    yield open_page
    context.close()
    assert noise == []


def press_enter(page):
    page.keyboard.press("Enter")
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def type_the_case(page, patient):
    """By keyboard alone, from where the page puts the focus."""
    expect(page.locator("#round")).to_be_visible()
    while page.locator("#round").is_visible():
        for _ in range(page.locator("#round .field").count()):
            name = page.evaluate("document.activeElement.labels[0].textContent")
            page.keyboard.type(patient[name.replace(" ", "_")])
            page.keyboard.press("Tab")
            page.keyboard.press("Tab")
        press_enter(page)


def bill(page):
    return dict(row.split("\t") for row in page.locator("#bill tr").all_inner_texts())


@pytest.mark.parametrize(("rounds", "width"), [(None, 1100), (2, 340)])
def test_a_heart_patient_gets_the_bill_of_dmp_predict(heart, serve, visit, tmp_path, capsys, rounds, width):
    x, model = heart
    model = model.replace(stop=model.stop.replace(rounds=rounds))
    dmp.save(model, tmp_path / "heart.dmp")
    x[3:4].to_csv(tmp_path / "patient.csv", index=False)
    assert not main(["predict", f"--model={tmp_path}/heart.dmp", f"--data={tmp_path}/patient.csv"])
    (expected,) = csv.DictReader(io.StringIO(capsys.readouterr().out))

    page = visit(serve(model), width)
    type_the_case(page, pd.read_csv(tmp_path / "patient.csv", dtype=str).iloc[0])
    assert page.locator("#answers b").all_inner_texts() == expected["bought"].split("|")
    assert len(expected["bought"].split("|")) > 3
    assert bill(page)["Total"] == expected["cost"]
    assert page.locator("#verdict").inner_text() == expected["prediction"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.emulate_media(media="print")
    assert page.locator("#verdict").is_visible()
    assert not page.locator("button:visible").count()


def test_a_person_is_queried_declines_corrects_and_finishes_early(heart, serve, visit):
    stop = dmp.Stop(require=["cholesterol", "fasting sugar"], exhaust=True, refer_above=0.01)
    page = visit(serve(heart[1].replace(stop=stop)))
    expect(page.locator("legend")).to_have_text("cholesterol7.27")
    for typed, remark in (("", "Enter the result, or decline"), ("high", "'high'"), ("23300", "far outside")):
        page.get_by_label("cholesterol").fill(typed)
        press_enter(page)
        expect(page.locator(".field [role=alert]")).to_contain_text(remark)
        assert bill(page) == {"Total": "0.00"}
    page.get_by_role("button", name="It is right").click()
    expect(page.locator("#answers li")).to_contain_text("23300 (unusual)")
    page.get_by_label("fasting sugar high").select_option("no")
    page.get_by_role("button", name="Correct cholesterol").click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_label("fasting sugar high")).to_have_value("no")
    page.get_by_label("Decline it").check()
    press_enter(page)
    assert bill(page) == {"blood draw": "2.10", "cholesterol": "5.17", "Total": "7.27"}

    before = page.locator("#probabilities").inner_text()
    page.get_by_role("button", name="Correct cholesterol").click()
    page.locator("#round").get_by_label("cholesterol").fill("233,5")
    press_enter(page)
    expect(page.locator("#answers li").first).to_contain_text("233.5")
    assert page.locator("#probabilities").inner_text() != before
    page.get_by_role("button", name="Correct fasting sugar").click()
    page.get_by_label("Decline it").uncheck()
    page.get_by_label("fasting sugar high").select_option("yes")
    press_enter(page)
    assert bill(page)["Total"] == "10.37"
    page.get_by_role("button", name="Finish now").click()
    expect(page.locator("#result")).to_contain_text("Refer this case to a person")


def test_each_kind_has_its_field_and_names_stay_text_behind_a_token(serve, visit):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(
        {
            "seen": pd.date_range("2024-01-01", periods=200),
            "called": pd.date_range("2024-01-01 08:30", periods=200, freq="h"),
            "smoker": rng.integers(2, size=200),
            MARKUP: rng.choice(["</select><b>a", "b"], 200),
            "town": [f"town {i % 70}" for i in range(200)],
            "__proto__": rng.normal(size=200),
        }
    )
    rows = [{"name": MARKUP, "cost": 1, "columns": list(x)[:-1]}]
    rows.append({"name": "long" * 30, "cost": 1, "columns": "__proto__"})
    model = quick_fit(x, rng.choice([MARKUP, "<u>well"], 200), dmp.Modalities.from_rows(rows))
    model = model.replace(stop=dmp.Stop(require=MARKUP, budget=1), label_name=MARKUP, typical_stake=100.0)
    page = visit(serve(model, "a-token-of-some-length"), 340)
    for token in ("wrong", "a-token-of-some-length"):
        page.get_by_label("token").fill(token)
        page.keyboard.press("Enter")
    page.get_by_role("button", name="Enter stakes").click()
    page.get_by_label("Amount at stake").fill("250")
    page.get_by_label("proto").fill("-0.5")
    press_enter(page)

    fields = page.locator(".field :is(input, select):visible")
    kinds = fields.evaluate_all("all => all.map(field => field.type)")
    assert kinds == ["date", "datetime-local", "select-one", "select-one", "text"]
    values = ["2024-03-21", "2024-01-02T10:30", "yes", "</select><b>a", "town 7"]
    for field, kind, value in zip(fields.all(), kinds, values, strict=True):
        (field.select_option if kind == "select-one" else field.fill)(value)
    press_enter(page)
    answers = page.locator("#answers").inner_text()
    for text in ("-0.5", "At stake: 250", "seen: 2024-03-21\n", "2024-01-02 10:30", "smoker: yes", "<b>a"):
        assert text in answers
    assert bill(page) == {MARKUP: "1", "Total": "1"}
    assert (page.title(), page.locator("img, u").count()) == (f"Predicting {MARKUP}", 0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
