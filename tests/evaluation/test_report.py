import html
import re
import shlex

import numpy as np
import pandas as pd
import pytest

import dmp_jax as dmp
from dmp_jax.cli.main import main
from support import NaiveBayes, blobs, quick_fit

NAMES = [
    "</script><script>document.title='changed'</script>",
    '<img src=x onerror="document.title=1">',
    "</svg></style>{{ 7 * 7 }}",
    "a & b <!--",
    "long" * 40,
    "コレステロール",
]
CLASSES = np.array(["<b>ill</b> it's $(echo no)", "</td><u>well", "unsure"])
TITLE = "</title><em>clinic</em>.csv"
PRICES = dmp.Modalities.from_groups(np.arange(6), [1, 2, 3, 5, 8, 13], names=NAMES)


def table(rows, seed):
    x, y = blobs(rows, seed=seed)
    return pd.DataFrame(x.astype(float).round(3), columns=list("abcdef")), CLASSES[y]


def commands(path):
    marked_up = re.findall("<pre><code>(.*?)</code>", path.read_text("utf-8"))
    return [html.unescape(re.sub("</?span>", "", text)) for text in marked_up]


def predict(command, x, folder):
    """Runs a command from the page as a shell would read it."""
    x.to_csv(folder / "new.csv", index=False)
    assert not main([*shlex.split(command)[1:], "--output=out.csv"])
    return pd.read_csv(folder / "out.csv")


@pytest.fixture(scope="module")
def model():
    saved = dmp.Stop(confidence=0.6, tradeoff=0.01, positive=CLASSES[0], threshold=0.3)
    return quick_fit(*table(300, 0), PRICES).replace(stop=saved)


@pytest.fixture(scope="module")
def tested(model, tmp_path_factory):
    sites = {NAMES[1]: np.resize(NAMES[:3], 200)}
    evaluation, path = (
        dmp.evaluate(model, *table(200, 1), by=sites),
        tmp_path_factory.mktemp("report") / "report.html",
    )
    evaluation.write_report(path, title=TITLE, model_path="my model's.dmp")
    return evaluation, path


@pytest.fixture
def visit(browser):
    """Opens a report, and fails the test on any console message, script error or request for another file."""
    context, noise = browser.new_context(), []

    def open_page(path, width=1100):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("console", lambda message: noise.append(message.text))
        page.on("pageerror", lambda error: noise.append(error))
        page.on("request", lambda request: request.url == path.as_uri() or noise.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert noise == []


def test_the_slider_shows_figures_that_its_command_reproduces(model, tested, visit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dmp.save(model, "my model's.dmp")
    (x, y), page = table(200, 1), visit(tested[1])
    assert page.locator(".point:visible h4").inner_text() == "The chosen setting"
    seen = set()
    for tab in ("Limit the mean bill", "Cap every case"):
        page.get_by_role("button", name=tab).click()
        for key in ("Home", "ArrowRight", "PageUp", "End"):
            page.get_by_role("slider").press(key)
            point = page.locator(".point:visible")
            answers = predict(point.locator("code").inner_text(), x, tmp_path)
            assert point.locator(".error").inner_text() == f"{np.mean(answers.prediction != y):.1%}"
            assert float(point.locator(".cost").inner_text()) == pytest.approx(
                answers.cost.mean(), abs=0.0051
            )
            marker = page.locator(".marker:visible")
            seen.add((tab, marker.get_attribute("cx"), point.locator("h4").inner_text()))
    assert len({(tab, place) for tab, place, _ in seen}) == 8


def test_a_command_copied_by_keyboard_runs_and_keeps_to_its_limit(
    model, tested, visit, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    dmp.save(model, "my model's.dmp")
    page = visit(tested[1])
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Cap every case").focus()
    for key in ("Enter", "Tab", "Home", "ArrowRight", "ArrowRight", "ArrowRight", "Tab", "Enter"):
        page.keyboard.press(key)
    page.locator(".point:visible").get_by_text("Copied.").wait_for()
    limit = float(page.locator(".point:visible h4").inner_text().split()[-1])
    answers = predict(page.evaluate("navigator.clipboard.readText()"), table(200, 2)[0], tmp_path)
    assert 0 < answers.cost.max() <= limit


def test_a_phone_and_a_print_keep_the_sensitivity_and_the_dark_theme_is_dark(tested, visit):
    page = visit(tested[1], width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for media, darkest in (("screen", 40), ("print", 255)):
        page.emulate_media(media=media, color_scheme="dark")
        assert page.locator("#rivals th", has_text="Sensitivity").is_visible()
        paper = page.evaluate("getComputedStyle(document.querySelector('section')).backgroundColor")
        assert darkest - 40 < int(re.search("[0-9]+", paper)[0]) <= darkest


def test_names_stay_text(tested, visit):
    page = visit(tested[1])
    assert page.title() == f"Error and cost: {TITLE}"
    assert set(page.locator("#spend tbody th").all_inner_texts()) == set(NAMES)
    assert set(page.locator("#paths bdi").all_inner_texts()) <= set(NAMES)
    assert page.locator("#confusion tbody th").all_inner_texts() == sorted(CLASSES)
    assert page.locator("img, em, u, bdi *").count() == 0
    assert page.locator("script").count() == 1


def test_it_opens_with_the_plain_sentence(tested, visit):
    evaluation, path = tested
    text = visit(path).locator("body").inner_text()
    assert text.splitlines()[0] == evaluation.summary().splitlines()[0]
    assert "no comparison with a fixed order" in text
    assert "only exact copies of the rows that it was fitted on" in text


@pytest.mark.slow
def test_many_classes_and_modalities_fit_a_phone(tested, visit, tmp_path):
    x, y = blobs(900, columns=60, classes=40)
    evaluation = dmp.evaluate(quick_fit(x[:600], y[:600], max_steps=20), x[600:], y[600:])
    evaluation.write_report(tmp_path / "wide.html")
    for path in (tested[1], tmp_path / "wide.html"):
        page = visit(path, width=360)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    cells = page.locator("#confusion tbody td").all_inner_texts()
    assert (len(cells), sum(int(cell or 0) for cell in cells)) == (26**2, 300)
    spends = [float(cell) for cell in page.locator("#spend tbody td:last-child").all_inner_texts()]
    assert (len(spends), sum(spends)) == (25, pytest.approx(evaluation.cost.value, abs=0.13))
    assert "but not its error" in page.locator("#rivals").inner_text()


def test_in_print_tables_replace_the_sliders(tested, visit):
    page = visit(tested[1])
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    assert page.locator("input:visible").count() == 0
    assert page.locator("#tradeoff figure:visible").count() == 2
    assert page.locator(".settings code:visible").all_inner_texts() == commands(tested[1])


def test_after_cross_validation_the_flags_keep_the_saved_model_to_each_limit(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demands = {"mean_cost": 4, "sensitivity": 0.9, "positive": CLASSES[0]}
    options = {"method": NaiveBayes(), "folds": 1, "baseline": False, "progress": False}
    evaluation = dmp.cross_validate(0, *table(300, 0), PRICES, **demands, **options)
    (x, y), path = table(200, 2), tmp_path / "report.html"
    model = model.replace(stop=dmp.calibrate(model, x, y, **demands))
    dmp.save(model, "model.dmp")
    evaluation.write_report(path, model=model, validation=(x, y))
    labels = re.findall("<h4>(.*?)</h4>", path.read_text("utf-8"))
    points = list(zip(labels, commands(path), strict=True))
    for label, command in [point for i, point in enumerate(points) if i % 4 == 0 or "chosen" in point[0]]:
        answers = predict(command, x, tmp_path)
        assert np.mean(answers.prediction[y == CLASSES[0]] == CLASSES[0]) >= 0.9
        if "chosen" in label:
            assert np.array_equal(answers.cost, dmp.pursue(model, x).cost)
        else:
            spent = answers.cost.mean() if "mean bill" in label else answers.cost.max()
            assert spent <= float(label.split()[-1]) + 1e-9

    evaluation.write_report(path, cases=False)
    assert commands(path) == []
    assert 'id="cases"' not in path.read_text("utf-8")
    with pytest.raises(ValueError, match="both model and validation"):
        evaluation.write_report(path, model=model)
    with pytest.raises(ValueError, match="another price list"):
        evaluation.write_report(path, model=dmp.reprice(model, {0: 9}), validation=(x, y))


def test_a_setting_that_no_flags_can_give_is_shown_as_python(model, tmp_path):
    dmp.evaluate(model, *table(200, 1), dmp.Stop(budget=6, forbid=[0])).write_report(tmp_path / "report.html")
    assert "dmp.pursue(model, x, dmp.Stop(budget=6, forbid=(0,)))" in commands(tmp_path / "report.html")


def test_one_row_and_free_modalities_still_make_a_page(tmp_path):
    x, y = blobs()
    model = quick_fit(x, y, dmp.Modalities.from_groups(np.arange(6), np.zeros(6)))
    dmp.evaluate(model, x[:1], y[:1]).write_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "saves nothing" in page
    assert not re.search(r"\b(nan|inf)\b", page)
