import numpy as np
import pytest
from scipy.special import expit

import dmp_jax as dmp
from support import quick_fit


def rows(seed):
    """Column 0 is noise, and column 3 a dear copy of column 1."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2000, 4))
    x[:, 3], chance = x[:, 1], expit(1.5 * x[:, 1] + x[:, 2])
    return x, rng.random(2000) < chance, chance


@pytest.fixture(scope="module")
def model():
    prices = dmp.Modalities.from_groups(np.arange(4), [1, 2, 3, 9])
    return quick_fit(*rows(0)[:2], prices, method=dmp.baselines.FixedPanel())


def test_its_second_panel_has_the_two_useful_tests_and_the_true_probabilities(model):
    x, _, chance = rows(1)
    trace = dmp.pursue(model, x, dmp.Stop(tradeoff=1 / 3))
    assert set(map(tuple, trace.bought)) == {("1", "2")}
    assert np.abs(trace.probs[:, 1] - chance).mean() < 0.03


def test_no_confidence_ends_a_panel_half_way(model):
    assert set(dmp.pursue(model, rows(1)[0], dmp.Stop(tradeoff=1 / 3, confidence=0.6)).cost) == {5}
