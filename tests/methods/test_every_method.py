"""What must hold of every built-in method, those added later included."""

import functools
from decimal import Decimal

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmp_jax as dmp
from compatibility.samples import PRICE_LIST, SMALL, clinic, files_of, fit_with_every_option, stays
from dmp_jax.inference.limits import resolve
from dmp_jax.inference.pursue import _scan_rows
from dmp_jax.methods.lookup import built_in_methods
from support import accelerator_code, quick_fit

# The stored models' settings, but trained for long enough to learn.
QUICK = SMALL | {
    "dmp": {"width": 16, "steps": 200},
    "greedymiser": {"points": 3, "rounds": 15},
    "lookahead": {"effort": 0.1},
}
# The others wait for `-m slow`. They are baselines or, like the flowchart, are checked on a number below.
CHECKED_FIRST = ("lookahead", "dmp", "datumwise", "cascade")
FOR_NUMBERS = (
    *("lookahead", "flowchart"),
    *("dmp", "fixedorder", "randomorder", "fixedpanel", "lars", "astc", "cstc", "greedymiser"),
)


@pytest.fixture(params=built_in_methods())
def name(request):
    return request.param


@pytest.fixture
def method(name):
    return built_in_methods()[name](**QUICK.get(name, {}))


@pytest.fixture
def stored(name):
    return dmp.load(files_of(name)[0])


@pytest.fixture(scope="module")
def landsat():
    return dmp.datasets.load("landsat").split(0)


def slow_unless(names, quick):
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in names]


@pytest.mark.parametrize("name", slow_unless(built_in_methods(), CHECKED_FIRST))
def test_it_keeps_the_contract(method):
    dmp.testing.check_method(method)


@pytest.mark.parametrize("name", slow_unless(FOR_NUMBERS, ["flowchart"]))
def test_it_keeps_the_contract_for_a_number(method):
    dmp.testing.check_method(method, target="number")


@pytest.mark.parametrize("name", sorted(built_in_methods().keys() - FOR_NUMBERS))
def test_any_other_refuses_a_number_by_name(method):
    x = clinic(40, 1)[0]
    with pytest.raises(ValueError, match=f"{type(method).__name__} cannot predict a number.*Lookahead"):
        quick_fit(x, np.arange(40.0), method=method, target="number")


def test_its_pursuit_lowers_for_cuda_and_tpu(stored):
    scan = functools.partial(_scan_rows, history=False)
    code = accelerator_code(scan, stored, np.zeros((8, 6), np.float32), resolve(stored, None, 8))
    assert "stablehlo.while" in code
    assert "callback" not in code


@pytest.mark.parametrize("name", ["dag", "l1svm", "lookahead"])
def test_prices_in_another_currency_change_no_purchase(stored):
    x, stop = clinic(12, 1)[0], dmp.Stop(forbid="sugar")
    in_cents = dmp.reprice(stored, {row["name"]: 100 * Decimal(row["cost"]) for row in PRICE_LIST})
    assert_array_equal(dmp.pursue(in_cents, x, stop).order, dmp.pursue(stored, x, stop).order)


@pytest.mark.slow
def test_it_takes_every_option_of_fit_at_once(name):
    x, y = clinic(200, 2)
    trace = dmp.pursue(fit_with_every_option(name), x)
    assert trace.order.shape[1] == 3
    assert trace.cost.max() <= 4
    assert np.mean(trace.label != y) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("name", FOR_NUMBERS)
def test_it_takes_every_option_at_once_for_a_number(name):
    (x, days), model = stays(200, 2), fit_with_every_option(name, "number")
    stop = dmp.calibrate(model, *stays(200, 3), aim=dmp.Aim(mean_cost=3, coverage=0.8), require="sugar")
    trace = dmp.pursue(model, x, stop)
    assert trace.cost.max() <= 4
    assert np.mean((trace.value - days) ** 2) < days.var()
    assert 0.7 < np.mean((trace.low <= days) & (days <= trace.high)) < 0.9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_serves_every_way_of_use(stored):
    (x, y), model = clinic(60, 2), dmp.reprice(stored, {"scan": 0.9})
    stop = dmp.calibrate(model, x, y, mean_cost=2.5, sensitivity=0.6, positive="flu", require="lipids")
    trace = dmp.pursue(model, x, stop, history=True, devices=jax.devices()[:1])
    assert trace.cost.mean() <= 2.5
    assert np.mean(trace.label[y == "flu"] == "flu") >= 0.6
    assert_allclose(trace.history.sum(axis=2), 1, atol=1e-5)
    evaluation = dmp.evaluate(model, x, y, stop, curves=False)
    assert evaluation.error.value == pytest.approx(np.mean(trace.label != y))

    columns = dict(zip(model.modalities.names, map(list, model.modalities.columns), strict=True))
    extractors = {name: lambda rows, own=own: x.loc[rows, own] for name, own in columns.items()}
    assert_array_equal(dmp.pursue_lazy(model, range(len(x)), extractors, stop).order, trace.order)
    state = dmp.start(model, stop)
    while names := dmp.ask(model, state):
        state = dmp.tell(model, state, names[0], x.loc[0, columns[names[0]]])
    decision = dmp.decide(model, state)
    assert (decision.label, decision.bought) == (trace.label[0], trace.bought[0])


@pytest.mark.slow
def test_made_to_buy_three_of_landsats_four_bands_it_still_classifies(method, landsat):
    rows = np.random.default_rng(0).permutation(len(landsat.y_train))[:700]
    model = quick_fit(landsat.x_train[rows], landsat.y_train[rows], landsat.modalities, method=method)
    trace = dmp.pursue(model, landsat.x_test[::4], dmp.Stop(budget=3, exhaust=True))
    assert trace.acquired.shape[1] == 4
    assert np.all(trace.acquired.sum(axis=1) == 3)
    assert np.mean(trace.label != landsat.y_test[::4]) < 0.35
