"""Each kind of aim, judged on new rows over many draws."""

import numpy as np
import pytest
from mapie.risk_control import BinaryClassificationController
from sklearn.metrics import log_loss, roc_auc_score

import dmp_jax as dmp
from dmp_jax.functional import Advice, Method, Policy
from dmp_jax.sklearn import PursuitClassifier
from support import NaiveBayes, quick_fit

pytestmark = pytest.mark.filterwarnings("ignore:.*too few to show")

PRICES = dmp.Modalities.from_groups(range(6), [0.5, 1, 1, 2, 3, 5.25])
GRID = [dmp.Stop(tradeoff=tradeoff) for tradeoff in (None, *np.geomspace(0.001, 0.3, 25))]


def patients(rows, seed):
    rng = np.random.default_rng(seed)
    y = (rng.random(rows) < 0.25).astype(int)
    return rng.normal(size=(rows, 6)) + np.outer(y, [0.7, 0.8, 0.6, 1, 1.1, 1.3]), y


X, Y = patients(8000, 10_000)


@pytest.fixture(scope="module")
def model():
    return quick_fit(*patients(2000, 20_000), PRICES)


@pytest.fixture(scope="module")
def grid(model):
    return [dmp.pursue(model, X, stop) for stop in GRID]


def figures(model, stop=None):
    trace = dmp.pursue(model, X, stop)
    called, answered = (trace.label == 1) & ~trace.referred, ~trace.referred
    return {
        "sensitivity": np.mean((called | trace.referred)[Y == 1]),
        "specificity": np.mean(~called[Y == 0]),
        "error": np.mean((trace.label != Y)[answered]),
        "mean_cost": trace.cost.mean(),
        "referred": trace.referred.mean(),
    }


def over_draws(draws, outcome):
    found = [outcome(draw) for draw in range(draws)]
    return {name: np.array([one[name] for one in found]) for name in found[0]}


def test_a_small_table_meets_its_sensitivity_and_its_bill_on_average():
    aim = dmp.Aim(sensitivity=0.9, positive=1, mean_cost=4)
    found = over_draws(12, lambda draw: figures(quick_fit(*patients(240, draw), PRICES, aim=aim, seed=draw)))
    assert found["sensitivity"].mean() == pytest.approx(0.9, abs=0.025)
    assert found["mean_cost"].mean() == pytest.approx(4, rel=0.1)
    # Knowing nothing gives .1, and the best of this weak method's `Stop`s about .43.
    assert found["specificity"].mean() > 0.3


class RememberingPolicy(Policy):
    rows: np.ndarray
    labels: np.ndarray

    def advise(self, state, offer):
        met = (state.features[0] == self.rows[:, 0]) & state.held[0]
        logit = 9 * (met @ (2.0 * self.labels - 1)) + 0.4 * state.features.sum()
        return Advice(logits=np.array([0, 1]) * logit, scores=-offer.prices)


class Remembering(Method):
    """Knows a row that it has met from its first column alone, and so spends little on it."""

    def fit(self, key, task):
        rows = np.resize(np.concatenate([task.train.features, task.validation.features]), (300, 6))
        return RememberingPolicy(
            rows=rows, labels=np.resize(np.append(task.train.labels, task.validation.labels), 300)
        )


def test_a_method_that_remembers_its_rows_is_judged_on_rows_that_it_has_not_met():
    aim = dmp.Aim(sensitivity=0.9, positive=1, mean_cost=5)
    x, y = patients(300, 0)
    model = quick_fit(x, y, PRICES, aim=aim, method=Remembering())
    found = figures(model)
    assert found["mean_cost"] == pytest.approx(5, rel=0.2)
    assert found["sensitivity"] == pytest.approx(0.9, abs=0.07)


@pytest.mark.parametrize(
    "demands",
    [
        {"sensitivity": 0.9, "positive": 1, "mean_cost": 5},
        {"error": 0.15},
        {"error": 0.08, "refer": True, "budget": 5},
        {"sensitivity": 0.75, "specificity": 0.7, "positive": 1},
        {"sensitivity": 0.9, "specificity": 0.9, "positive": 1, "refer": True, "budget": 3},
        {"mean_cost": 5},
    ],
    ids=lambda demands: " ".join(demands),
)
def test_with_assurance_the_demands_hold_in_nearly_every_draw(model, demands):
    aim = dmp.Aim(**demands, assurance=0.9)
    found = over_draws(5, lambda draw: figures(model, dmp.calibrate(model, *patients(2100, draw), aim=aim)))
    signs = {"sensitivity": 1, "specificity": 1, "error": -1, "mean_cost": -1}
    margins = {name: sign * (found[name] - demands[name]) for name, sign in signs.items() if name in demands}
    assert np.all([margin >= 0 for margin in margins.values()], axis=0).mean() >= 0.8
    # It is not so cautious as to be useless.
    assert min(margin.mean() / demands[name] for name, margin in margins.items()) < 0.3
    assert found["referred"].mean() < 0.6
    assert aim.budget or found["mean_cost"].mean() < 0.8 * PRICES.total


def test_the_assured_threshold_is_one_that_mapie_passes_or_bolder_by_little(model, monkeypatch):
    x, y = patients(3000, 0)
    monkeypatch.setattr(
        "dmp_jax.stopping.calibration.set_aside", lambda *_: (np.arange(600), np.arange(600, 3000))
    )
    stop = dmp.calibrate(model, x, y, aim=dmp.Aim(sensitivity=0.9, positive=1, assurance=0.9))
    probs = dmp.pursue(model, x[600:], stop).probs.astype(float)
    peer = BinaryClassificationController(
        lambda rows: probs[rows[:, 0]],
        "recall",
        0.9,
        confidence_level=0.9,
        list_predict_params=np.linspace(0.001, 0.5, 500),
        fwer_method="fixed_sequence",
    ).calibrate(np.arange(2400)[:, None], y[600:])
    theirs, ill = np.max(peer.valid_predict_params), probs[y[600:] == 1, 1]
    # MAPIE's Hoeffding-Bentkus bound is the exact binomial one, or looser.
    assert 0 <= np.mean(ill >= theirs) - np.mean(ill >= stop.threshold) < 0.01


def test_assurance_in_fit_is_given_by_rows_that_the_method_never_saw():
    aim = dmp.Aim(sensitivity=0.8, positive=1, assurance=0.9)
    model = quick_fit(*patients(600, 0), PRICES, aim=aim, method=Remembering())
    assert model.aim == aim
    assert 0.8 < figures(model)["sensitivity"] < 0.96


def test_a_refusal_says_what_the_rows_show_and_how_many_it_would_take(model):
    aim = dmp.Aim(sensitivity=0.95, positive=1, assurance=0.95)
    with pytest.raises(
        ValueError, match=r"the (\d+) positive cases.*sensitivity of 0\.8.*about [34]\d0 rows"
    ) as refusal:
        dmp.calibrate(model, *patients(100, 0), aim=aim)
    count = int(str(refusal.value).split()[6])
    assert f"{0.05 ** (1 / count):.3f}" in str(refusal.value)
    with pytest.raises(ValueError, match="More rows are unlikely"):
        dmp.calibrate(model, X, Y, aim=dmp.Aim(error=0.01, assurance=0.9))
    with pytest.raises(ValueError, match="no part in the fit"):
        dmp.calibrate(model, *patients(2000, 20_000), aim=aim)


def test_copies_of_a_patient_vouch_as_one(model):
    aim, rows = (
        dmp.Aim(sensitivity=0.9, positive=1, assurance=0.9),
        np.repeat(np.flatnonzero(Y == 1)[:20], 10),
    )
    dmp.calibrate(model, X[rows], Y[rows], aim=aim)
    with pytest.raises(ValueError, match=r"the 15 positive cases"):
        dmp.calibrate(model, X[rows], Y[rows], aim=aim, groups=rows)


def test_the_cheapest_setting_that_meets_an_error_is_about_that_of_a_grid(model, grid):
    found = figures(model, dmp.calibrate(model, *patients(4000, 0), aim=dmp.Aim(error=0.14)))
    assert found["error"] == pytest.approx(0.14, abs=0.012)
    assert found["mean_cost"] <= 1.1 * min(
        t.cost.mean() for t in grid if np.mean(t.label != Y) <= found["error"]
    )
    with pytest.raises(ValueError, match=r"lowest on these rows is 0\.[01]"):
        dmp.calibrate(model, X, Y, aim=dmp.Aim(error=0.01))


def test_a_sensitivity_with_a_specificity_costs_less_when_less_is_asked(model):
    easy, hard = (
        figures(
            model,
            dmp.calibrate(model, *patients(4000, 0), aim=dmp.Aim(sensitivity=0.8, specificity=s, positive=1)),
        )
        for s in (0.7, 0.88)
    )
    assert (easy["sensitivity"], hard["sensitivity"]) == pytest.approx((0.8, 0.8), abs=0.03)
    assert (easy["specificity"], hard["specificity"]) >= (0.67, 0.85)
    assert easy["mean_cost"] < 0.7 * hard["mean_cost"]


@pytest.mark.parametrize(
    "demands", [{"error": 0.05}, {"sensitivity": 0.95, "specificity": 0.95, "positive": 1}]
)
def test_referral_meets_demands_that_the_model_alone_cannot(model, demands):
    found = figures(
        model, dmp.calibrate(model, *patients(4000, 0), aim=dmp.Aim(**demands, refer=True, budget=5))
    )
    assert all(found[name] == pytest.approx(demands[name], abs=0.015) for name in found.keys() & demands)
    assert 0.1 < found["referred"] < 0.6


class SharpenedPolicy(Policy):
    inner: Policy
    sharpness: float

    def advise(self, state, offer):
        advice = self.inner.advise(state, offer)
        return advice.replace(logits=self.sharpness * advice.logits)


class SurerWithMoreRows(Method):
    def fit(self, key, task):
        return SharpenedPolicy(
            inner=NaiveBayes().fit(key, task), sharpness=np.float32(len(task.train) / 1000)
        )


def test_the_error_holds_under_referral_though_the_model_is_surer_than_its_folds():
    aim, method = dmp.Aim(error=0.06, refer=True, budget=5), SurerWithMoreRows()
    models = [quick_fit(*patients(1500, seed), PRICES, method=method, aim=aim) for seed in range(4)]
    assert np.mean([figures(model)["error"] for model in models]) == pytest.approx(0.06, abs=0.012)


@pytest.mark.parametrize("metric", ["auc", "log_loss"])
def test_a_metric_of_the_score_is_as_good_as_the_best_plain_tradeoff(model, grid, metric):
    def loss(trace):
        return -roc_auc_score(Y, trace.probs[:, 1]) if metric == "auc" else log_loss(Y, trace.probs)

    stop = dmp.calibrate(model, *patients(2000, 0), aim=dmp.Aim(mean_cost=3, metric=metric))
    assert loss(dmp.pursue(model, X, stop)) <= min(loss(t) for t in grid if t.cost.mean() <= 2.9) + 0.002


def test_a_mean_bill_needs_no_labels(model):
    stop = dmp.calibrate(model, patients(2000, 0)[0], None, mean_cost=4)
    assert figures(model, stop)["mean_cost"] == pytest.approx(4, rel=0.07)


def test_stakes_move_the_money_to_where_it_saves_most():
    (x, y), rng, aim = patients(2000, 0), np.random.default_rng(0), dmp.Aim(mean_cost=3)
    amounts, new_amounts = (1000 * rng.lognormal(0, 1.2, count) for count in (len(y), len(Y)))
    plain = dmp.pursue(quick_fit(x, y, PRICES, aim=aim), X)
    staked = dmp.pursue(quick_fit(x, y, PRICES, aim=aim, stakes=amounts), X, stakes=new_amounts)
    assert staked.cost.mean() == pytest.approx(3, rel=0.1)
    assert new_amounts @ (staked.label != Y) < 0.95 * new_amounts @ (plain.label != Y)


def test_under_rounds_the_bill_is_that_of_pursue():
    rows = [{"name": f"t{j}", "cost": 1, "columns": [j], "requires": ["draw"]} for j in range(6)]
    prices = dmp.Modalities.from_rows([*rows, {"name": "draw", "cost": 2, "charged": "per round"}])
    model, (x, y) = quick_fit(*patients(600, 0), prices), patients(400, 1)
    stop = dmp.calibrate(model, x, y, aim=dmp.Aim(mean_cost=6, rounds=2))
    trace, evaluation = dmp.pursue(model, x, stop), dmp.evaluate(model, x, y, stop)
    assert 5 < trace.cost.mean() <= 6
    assert trace.round.max() == 1
    assert evaluation.spend.sum() == pytest.approx(trace.cost.mean())
    assert evaluation.spend[-1] == pytest.approx(2 * trace.time.mean())
    assert evaluation.time.value == pytest.approx(trace.time.mean())
    three = dmp.pursue(model, x, stop.replace(rounds=3))
    assert (
        f"to 3 rounds takes the error from {np.mean(trace.label != y):.1%} to {np.mean(three.label != y):.1%}"
        in (evaluation.summary())
    )


def test_the_model_keeps_its_aim_and_evaluate_says_first_whether_it_held(tmp_path):
    aim = dmp.Aim(error=0.06, refer=True, budget=5)
    estimator = PursuitClassifier(PRICES, aim=aim, method=NaiveBayes()).fit(*patients(2000, 0))
    dmp.save(estimator.model_, tmp_path / "m.dmp")
    model = dmp.load(tmp_path / "m.dmp")
    assert (model.aim, model.stop.budget) == (aim, 5)
    evaluation, found = dmp.evaluate(model, X, Y, curves=False), figures(model)
    assert (evaluation.error.value, evaluation.referred.value) == pytest.approx(
        (found["error"], found["referred"])
    )

    def verdict(**changes):
        return dmp.evaluate(model.replace(aim=aim.replace(**changes)), X, Y, curves=False).summary()

    assert verdict(error=0.2).startswith(f"The aim held: error {found['error']:.1%} (asked: at most 20.0%).")
    assert verdict(error=0.01).startswith("The aim was clearly missed")
    assert verdict(error=found["error"] - 0.001).startswith(
        "The aim was missed, though by no more than chance"
    )
    assert dmp.evaluate(model, X, Y, dmp.Stop(budget=1), curves=False).summary().startswith("The model gets")


def test_cross_validation_judges_the_nearest_setting_to_an_aim_that_is_out_of_reach():
    options = {"method": NaiveBayes(), "baseline": False, "curves": False, "progress": False, "folds": 2}
    evaluation = dmp.cross_validate(0, *patients(240, 0), PRICES, aim=dmp.Aim(error=0.001), **options)
    assert evaluation.summary().startswith("The aim was clearly missed")
    assert evaluation.warnings[0].startswith("In 2 of 2 splits the aim was out of reach")


def test_rows_that_the_model_was_trained_on_are_known_one_by_one(model):
    x, y = patients(2000, 20_000)
    mixed = np.vstack([x[:300], X[:300]]), np.append(y[:300], Y[:300])
    evaluation = dmp.evaluate(model, *mixed, curves=False)
    assert 300 + 20 < evaluation.confusion.sum() < 300 + 75
    assert "They are left out" in evaluation.warnings[0]
    with pytest.warns(UserWarning, match=f"trained on {600 - evaluation.confusion.sum():.0f} of these 600"):
        dmp.calibrate(model, *mixed, mean_cost=3)


def test_new_cases_that_equal_old_ones_by_chance_are_taken_as_new():
    model = quick_fit(np.round(X[:2000] / 2), Y[:2000], PRICES)
    assert dmp.evaluate(model, np.round(X[2000:] / 2), Y[2000:], curves=False).confusion.sum() == 6000


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"sensitivity": 0.9}, "needs positive"),
        ({"specificity": 0.9}, "needs sensitivity"),
        ({"error": 5}, "below 1"),
        ({"assurance": 1}, "below 1"),
        ({"refer": True}, "refer needs"),
        ({"refer": "no", "error": 0.1}, "True or False"),
        ({"metric": "f1"}, "one of"),
        ({"metric": "auc", "error": 0.1}, "no effect"),
        ({"rounds": 1.5}, "whole number"),
        ({"budget": [1, 2]}, "one budget"),
    ],
)
def test_an_aim_that_makes_no_sense_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        dmp.Aim(**fields)


def test_a_keyword_may_not_contradict_the_aim(model):
    with pytest.raises(ValueError, match="give one"):
        dmp.calibrate(model, X, Y, aim=dmp.Aim(mean_cost=2), mean_cost=3)
