"""The picture, the page and the Python file are each followed as a reader would, and held to `pursue`."""

import ast
import re
import runpy
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import dmp_jax as dmp
from compatibility.samples import PRICE_LIST, clinic
from support import blobs, quick_fit, random_price_list, with_timing

SVG = "{http://www.w3.org/2000/svg}"
STOPS = [
    dmp.Stop(),
    dmp.Stop(budget=1.9),
    dmp.Stop(confidence=0.8, refer_above=0.25),
    dmp.Stop(tradeoff=0.05, forbid="sugar", require="lipids", positive="flu", threshold=0.2),
]
# Clicks through one case as a clerk would, from the words on the page alone.
CLERK = """({ row, columns }) => {
  const text = (id) => document.getElementById(id).textContent;
  const buttons = () => [...document.querySelectorAll("#replies button")];
  const click = (name) => buttons().find((button) => button.textContent === name).click();
  const offered = (name) => buttons().some((button) => button.textContent === name);
  document.getElementById("again").click();
  while (buttons().length) {
    const test = `${text("order")}${text("question")}`.match(/^Order ([^:(]*[^:( ])/)?.[1];
    const [, column, relation, value] = text("question").match(/^(.*) (is|above) (.*)\\?$/) ?? [];
    const isLacking = test && columns[test].every((name) => row[name] === null);
    if (isLacking && offered("Cannot be had")) click("Cannot be had");
    else if (!column) click("Done");
    else if (row[column] === null) click("Value missing");
    else click((relation === "is" ? row[column] === value : row[column] > Number(value)) ? "Yes" : "No");
  }
  return [text("question"), Number(text("bill"))];
}"""


@pytest.fixture(scope="module")
def model():
    return quick_fit(*clinic(500, 0), dmp.Modalities.from_rows(PRICE_LIST), method=dmp.Flowchart())


@pytest.fixture
def export(tmp_path):
    def export(model, format, stop=None):
        dmp.export(model, path := tmp_path / f"chart.{format}", format=format, stop=stop)
        return path

    return export


@pytest.fixture
def visit(browser):
    page, noise = browser.new_page(), []
    page.on("console", lambda message: noise.append(message.text))
    page.on("pageerror", lambda error: noise.append(error))
    page.on("request", lambda request: request.url.startswith("file:") or noise.append(request.url))
    yield lambda path: page.goto(path.as_uri()) and page
    page.close()
    assert noise == []


def records(x):
    return x.astype(object).where(x.notna(), None).to_dict("records")


def check_python(model, x, stop, path):
    decide, trace = runpy.run_path(str(path))["decide"], dmp.pursue(model, x, stop)
    for i, row in enumerate(records(x)):
        found = decide(row.__getitem__)
        expected = trace.label[i], trace.cost[i], list(trace.bought[i]), trace.referred[i]
        assert (found["label"], found["cost"], found["bought"], found["referred"]) == expected


@pytest.mark.parametrize("stop", STOPS)
def test_the_python_file_agrees_with_pursue(model, stop, export):
    check_python(model, clinic(300, 1)[0], stop, export(model, "python", stop))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(s, marks=pytest.mark.slow) for s in range(2, 16))])
def test_the_python_file_agrees_under_random_price_lists(seed, export):
    rng = np.random.default_rng(seed)
    rows, (x, y) = random_price_list(rng), blobs(400, columns=8, seed=seed)
    prices = dmp.Modalities.from_rows(with_timing(rows, rng) if seed % 2 else rows)
    x = pd.DataFrame(x.astype(float).round(1)).mask(rng.random(x.shape) < 0.2)
    model = quick_fit(x[:250], y[:250], prices, method=dmp.Flowchart())
    for stop in (dmp.Stop(), dmp.Stop(budget=round(prices.total / 2, 2)), dmp.Stop(confidence=0.7)):
        check_python(model, x[250:], stop, export(model, "python", stop))


def test_the_python_file_reads_only_what_it_buys_and_needs_only_the_standard_library(model, export):
    path, x = export(model, "python"), clinic(60, 1)[0].dropna()
    imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Import)]
    assert {name.name for node in imports for name in node.names} <= sys.stdlib_module_names
    decide = runpy.run_path(str(path))["decide"]
    columns = dict(zip(model.modalities.names, model.modalities.columns, strict=True))
    for row in records(x):
        read = []
        bought = decide(lambda column, row=row, read=read: read.append(column) or row[column])["bought"]
        assert sorted(set(read) - {"age"}) == sorted(column for name in bought for column in columns[name])
    with pytest.raises(ValueError, match="holds 'high'; give a plain number"):
        decide(lambda column: "clear" if column == "shadow" else "high")


@pytest.mark.parametrize("stop", STOPS)
def test_clicking_through_the_page_agrees_with_pursue(model, stop, export, visit):
    page, x = visit(export(model, "html", stop)), clinic(150, 1)[0]
    columns = dict(zip(model.modalities.names, map(list, model.modalities.columns), strict=True))
    found = page.evaluate(
        f"(cases) => cases.map({CLERK})", [{"row": r, "columns": columns} for r in records(x)]
    )
    trace = dmp.pursue(model, x, stop)
    starts = np.where(trace.referred, "Refer to a person. The best guess is ", "Answer: ")
    assert found == [
        [f"{s}{label}", cost] for s, label, cost in zip(starts, trace.label, trace.cost, strict=True)
    ]


def read_picture(path):
    """The first box's words and where its arrows lead, from the drawing's geometry."""
    groups = list(ElementTree.parse(path).getroot().iter(f"{SVG}g"))
    boxes = [group for group in groups if "box" in group.get("class")]

    def box_at(line, end):
        x, y = float(line.get(f"x{end}")), float(line.get(f"y{end}"))
        for box in boxes:
            left, top, width, height = (float(box[0].get(name)) for name in ("x", "y", "width", "height"))
            if left - 0.2 <= x <= left + width + 0.2 and top - 0.2 <= y <= top + height + 0.2:
                return box

    read = {b: {"text": " ".join(t.text for t in b if t.get("class") == "main"), "ways": {}} for b in boxes}
    for arrow in (group for group in groups if group.get("class") == "arrow"):
        for label in arrow.findall(f"{SVG}text"):
            read[box_at(arrow[0], 1)]["ways"]["".join(label.itertext())] = read[box_at(arrow[0], 2)]
    return read[boxes[0]]


def test_following_the_pictures_arrows_agrees_with_pursue(model, export):
    first, x = read_picture(export(model, "svg")), clinic(300, 1)[0]
    for row, label in zip(records(x), dmp.pursue(model, x).label, strict=True):
        box = first
        while box["ways"]:
            column, relation, value = re.fullmatch(r"(\w+) (is|above) (.*)\?", box["text"]).groups()
            if row[column] is None:
                box = box["ways"]["or no result"]
            else:
                holds = row[column] == value if relation == "is" else row[column] > float(value)
                box = box["ways"]["Yes" if holds else "No"]
        assert box["text"] == label


def test_twelve_leaves_print_on_one_a4_page_at_full_size(export, visit):
    x, y = blobs(900, classes=12)
    names = [f"serum measurement {j}" for j in range(6)]
    model = quick_fit(pd.DataFrame(x, columns=names), y, method=dmp.Flowchart())
    page = visit(export(model, "html"))
    assert page.locator(".box:not(.question)").count() == 12
    width, height = map(float, page.locator("svg").get_attribute("viewBox").split()[2:])
    assert (width, height <= 297) == (210, True)
    overflow = "(t) => t.getBBox().width - t.parentElement.firstElementChild.getBBox().width"
    assert max(page.locator(".box text").evaluate_all(f"(texts) => texts.map({overflow})")) < 0
    assert len(re.findall(rb"/Type /Page\b", page.pdf(prefer_css_page_size=True))) == 1


def test_users_text_stays_text(export, visit):
    column, test, category = "</script><b>a</b>", '""" + 1/0 #\\', "<img src=x>{{ 7 * 7 }}'"
    x = pd.DataFrame({column: [category, "plain"] * 40})
    y = pd.Series(["</text>&amp;", "'\nraise SystemExit"] * 40, name="</title><i>")
    prices = dmp.Modalities.from_rows([{"name": test, "cost": 1, "columns": [column]}])
    model = quick_fit(x, y, prices, method=dmp.Flowchart())
    check_python(model, x, None, export(model, "python"))
    picture = read_picture(export(model, "svg"))
    assert picture["text"].startswith(column)
    assert {way["text"] for way in picture["ways"].values()} == {"</text>&amp;", "' raise SystemExit"}
    page = visit(export(model, "html"))
    assert page.title() == "Flowchart for </title><i>"
    assert page.locator("#order").text_content().startswith(f"Order {test}")
    assert page.locator("img, b, i").count() == 0


def test_what_cannot_be_written_is_refused_with_the_remedy(model, export):
    with pytest.raises(ValueError, match="fit with the method Flowchart"):
        export(quick_fit(*blobs()), "svg")
    with pytest.raises(ValueError, match="one of jax, python, svg, html"):
        export(model, "pdf")
    with pytest.raises(ValueError, match="cannot show exhaust"):
        export(model, "svg", dmp.Stop(exhaust=True))
    with pytest.raises(ValueError, match="too long for the limit on rounds"):
        export(model, "svg", dmp.Stop(rounds=1))
