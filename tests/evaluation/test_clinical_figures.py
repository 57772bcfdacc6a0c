"""Diagnostics, subgroups, each test's worth and the verdict, against scikit-learn and plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import dmp_jax as dmp
from dmp_jax.evaluation.diagnostics import called_at, diagnose
from dmp_jax.evaluation.estimates import Estimate, Resampler
from dmp_jax.evaluation.findings import Rival
from dmp_jax.evaluation.report.verdict import recommended, verdict
from support import blobs, quick_fit

PRICES = dmp.Modalities.from_groups(np.arange(6), [1, 2, 3, 5, 8, 13])
X, Y = blobs(200, seed=1)
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(Y))


@pytest.fixture(scope="module")
def model():
    return quick_fit(*blobs(), PRICES).replace(stop=dmp.Stop(confidence=0.8))


def evaluate(model, **options):
    return dmp.evaluate(model, X, Y, **{"positive": 2, "curves": False} | options)


def test_diagnostics_agree_with_their_definitions(model):
    evaluation, trace = evaluate(model, sample_weight=WEIGHTS, prevalence=0.02), dmp.pursue(model, X)
    found, ill, risk = evaluation.diagnostics, Y == 2, trace.probs[:, 2]
    assert found.auc.value == pytest.approx(metrics.roc_auc_score(ill, risk, sample_weight=WEIGHTS))
    hits, clears = 0.02 * evaluation.sensitivity.value, 0.98 * evaluation.specificity.value
    assert found.ppv.value == pytest.approx(hits / (hits + 0.98 - clears))
    assert found.npv.value == pytest.approx(clears / (clears + 0.02 - hits))
    (_, alarms), (_, right) = metrics.confusion_matrix(
        ill, risk >= 0.2, sample_weight=WEIGHTS, normalize="all"
    )
    assert found.net_benefit[found.thresholds == 0.2] == pytest.approx(right - alarms / 4)


def test_over_many_draws_the_auc_interval_covers_and_true_risks_are_calibrated():
    # The AUC of risks that are uniform and true is 5/6.
    rng, resampler = np.random.default_rng(0), Resampler(np.arange(200), np.arange(200), np.ones(200))
    covered, gaps = [], []
    for risk in rng.random((100, 200)):
        found = diagnose(resampler, risk, rng.random(200) < risk, (risk > 0.5, risk <= 0.5), None)
        covered.append(found.auc.low < 5 / 6 < found.auc.high)
        gaps.append(found.observed.value - found.predicted)
    assert 0.88 <= np.mean(covered) < 1
    assert np.abs(np.mean(gaps, axis=0)).max() < 0.025


@pytest.mark.parametrize("seed", range(5))
def test_false_alarms_at_a_sensitivity_lie_on_the_roc_curve(seed):
    rng = np.random.default_rng(seed)
    ill, sensitivity = rng.random(100) < 0.4, rng.uniform(0.3, 0.99)
    risk = (rng.normal(size=100) + ill).round(seed % 2)
    called, (alarms, found, _) = called_at(sensitivity, risk, 1.0 * ill), metrics.roc_curve(ill, risk)
    assert called[ill].mean() == pytest.approx(sensitivity)
    assert called[~ill].mean() == pytest.approx(np.interp(sensitivity, found, alarms))


def test_a_subgroup_has_its_own_rows_figures_and_a_gap_is_pointed_out(model):
    x, site = X.copy(), np.resize(np.array(["North", "south ", "north", "South", None], object), len(Y))
    south = np.isin(np.arange(len(Y)) % 5, [1, 3])
    x[south] *= -1
    by = {"site": site, "age": np.arange(len(Y))}
    evaluation = dmp.evaluate(model, x, Y, sample_weight=WEIGHTS, positive=2, by=by, curves=False)
    groups = {group.value: group for group in evaluation.subgroups}
    assert set(groups) == {"North", "south", "missing", "0 to 66", "67 to 132", "133 to 199"}
    alone = dmp.evaluate(model, x[south], Y[south], sample_weight=WEIGHTS[south], positive=2, curves=False)
    for name in ("error", "cost", "sensitivity", "specificity"):
        assert getattr(groups["south"], name).value == pytest.approx(getattr(alone, name).value)
    assert groups["south"].rows == np.count_nonzero(WEIGHTS[south])
    assert [text[:39] for text in evaluation.warnings if "differs" in text] == [
        "The model's sensitivity differs by site"
    ]


def test_a_tests_worth_is_the_result_of_forbidding_it(model):
    without = evaluate(model, curves=True).without
    for m in (0, 3):
        trace = dmp.pursue(model, X, model.stop.replace(forbid=[m]))
        assert without.error.value[m] == pytest.approx(np.mean(trace.label != Y))
        assert without.cost.value[m] == pytest.approx(trace.cost.mean())


def test_todays_panel_and_decisions_are_rivals(model):
    (panel,) = evaluate(model, practice=["4", "5"]).rivals
    trace = dmp.pursue(model, X, dmp.Stop(require=["4", "5"], budget=21))
    assert (panel.cost.value, panel.error.value) == pytest.approx((21, np.mean(trace.label != Y)))

    decisions = np.where(np.arange(len(Y)) % 4, Y, 0)
    evaluation = evaluate(model, decisions=decisions, sample_weight=WEIGHTS)
    (doctors,) = evaluation.rivals
    assert doctors.cost is None
    assert (doctors.measure, doctors.loss) == ("false alarms", 0)
    assert doctors.at_sensitivity == pytest.approx(np.average(decisions == 2, weights=WEIGHTS * (Y == 2)))
    assert verdict(evaluate(model, decisions=Y, practice=["0"])).adopt == "Keep today's practice."


@pytest.mark.parametrize(
    ("rivals", "choice"),
    [
        ({"panel": (1.0, 0.08)}, None),
        ({"panel": (1.0, 0.03)}, None),
        ({"panel": (1.0, 0.01), "flowchart": (1.0, 0.0)}, "panel"),
        ({"panel": (1.0, 0.01), "flowchart": (0.2, 0.01)}, "flowchart"),
        ({"panel": (0.2, 0.0), "fixed order": (1.0, -0.06)}, "fixed order"),
        ({"practice": (3.0, -0.1)}, None),
        ({"cheap setting": (0.9, 0.0)}, None),
    ],
)
def test_the_advice_goes_to_what_is_clearly_better_or_else_as_good_and_cheaper_or_simpler(
    model, rivals, choice
):
    evaluation = evaluate(model)

    def rival(name, multiple, lead):
        return Rival(
            cost=evaluation.cost.replace(value=multiple * evaluation.cost.value),
            error=evaluation.error,
            error_cost=evaluation.error,
            name=name,
            tests=(),
            limit=1,
            measure="error",
            at_sensitivity=None,
            loss=0.2 + lead,
            lead=Estimate(value=lead, low=lead - 0.05, high=lead + 0.05),
        )

    found = recommended(evaluation.replace(rivals=tuple(rival(name, *v) for name, v in rivals.items())))
    assert (found and found.name) == choice


def test_a_sign_stands_before_an_amount_and_a_name_after_it(model):
    assert "than the $32.00 of" in evaluate(model, currency="$").summary()
    assert "than the 32.00 EUR of" in evaluate(model, currency="EUR").summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prevalence": 5}, "above 0 and below 1"),
        ({"prevalence": 0.1, "positive": None}, "needs positive"),
        ({"by": "sex"}, "no column 'sex'"),
        ({"by": pd.DataFrame({"id": [f"p{i}" for i in range(200)]})}, "200 values"),
        ({"by": {"site": [1, 2]}}, "a value for each row"),
        ({"decisions": ["treat"] * 200}, "must be a class"),
        ({"practice": ["x-ray"]}, "x-ray"),
    ],
)
def test_mistakes_are_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(model, **options)
