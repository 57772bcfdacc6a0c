"""Modalities that are predictions: how they are found and read, and the methods that use them."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit, softmax
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import minmax_scale

import dmp_jax as dmp
from dmp_jax.functional import prepare
from dmp_jax.methods.lookahead.trust import trusted_predictions
from dmp_jax.methods.predictions import find_predictions, taken_as_predictions
from support import blobs, quick_fit

CLASSES = 12
SIGNALS, COSTS = (2.0, 1.0, 4.0), (1, 2, 10)


def models(seed, rows=600):
    """The exact probabilities of three models. The middle one is dearer than the first, and worse."""
    rng = np.random.default_rng(seed)
    y = rng.integers(CLASSES, size=rows)
    scores = [s * (s * np.eye(CLASSES)[y] + rng.normal(size=(rows, CLASSES))) for s in SIGNALS]
    return np.hstack([softmax(score, axis=1) for score in scores]), y


PRICES = dmp.Modalities.from_groups(np.repeat(range(3), CLASSES), COSTS)


def read(x, y, modalities=None):
    """The modalities found, and the [N, J, K] probabilities that they stand for."""
    task = prepare(0, x, y, modalities, validation=(x, y), scaling="rank")
    if (found := find_predictions(task)) is None:
        return [], None
    log_probs, _ = jax.jit(jax.vmap(found.read))(task.train.features, task.train.values.present)
    return found.modalities.tolist(), np.exp(log_probs)


def test_probabilities_are_found_in_any_order_of_columns():
    x, y = models(0)
    found, probs = read(x[:, np.r_[np.random.default_rng(0).permutation(CLASSES), CLASSES:36]], y, PRICES)
    assert found == [0, 1, 2]
    assert np.abs(probs - x.reshape(-1, 3, CLASSES)).sum(axis=2).mean() < 0.1


@pytest.mark.parametrize("names", [["cat", "dog", "eel"], [10, 20, 30], ["no", "yes"]])
def test_an_answer_with_a_confidence_on_any_scale_is_calibrated(names):
    rng, names = np.random.default_rng(0), np.array(names)
    y, chance = rng.integers(len(names), size=2000), 1 / (1 + np.exp(-1.5 - rng.normal(size=2000)))
    said = np.where(rng.random(2000) < chance, y, (y + 1) % len(names))
    x = pd.DataFrame({"stars": 100 * chance**3, "answer": names[said]})
    found, probs = read(x, names[y], dmp.Modalities.from_groups([0, 0], [1]))
    assert found == [0]
    assert np.abs(probs[np.arange(2000), 0, said] - chance).mean() < 0.03


def test_measurements_and_shares_of_a_whole_are_not_predictions():
    x, y = blobs()
    x[:, :3] = np.random.default_rng(0).dirichlet(np.ones(3), len(x))
    assert read(x, y, dmp.Modalities.from_groups([0, 0, 0, 1, 1, 1], [1, 1]))[0] == []
    assert read(*dmp.datasets.heart())[0] == []


def patients(rows=300, bias=0.0):
    """Four measurements, the exact chance of illness that they give, and the illness."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 4))
    chance = expit(x @ [2, 1.5, 1, 1] + bias)
    return x, chance, (rng.random(rows) < chance).astype(int)


def symptom():
    x, chance, y = patients()
    return np.column_stack([x[:, 3], chance > 0.5]), y


def scaled_measurements():
    x, y = load_breast_cancer(return_X_y=True)
    return minmax_scale(x), y


@pytest.mark.parametrize("table", [symptom, scaled_measurements])
def test_lookahead_reads_what_only_passes_for_a_prediction_as_a_plain_column(table):
    task = prepare(0, *table(), scaling="rank")
    assert find_predictions(task) is not None
    assert trusted_predictions(task) is None


@pytest.mark.parametrize("bias", [0, -5])
def test_lookahead_trusts_a_score_that_is_as_good_as_the_whole_row(bias):
    x, chance, y = patients(bias=bias)
    task = prepare(0, np.column_stack([x, chance]), y, scaling="rank")
    assert trusted_predictions(task).modalities.tolist() == [4]


def test_lookahead_trusts_a_yes_or_no_that_comes_with_a_confidence():
    _, chance, y = patients()
    x = np.column_stack([chance > 0.5, np.abs(chance - 0.5)])
    task = prepare(0, x, y, dmp.Modalities.from_groups([0, 0], [1]), scaling="rank")
    assert trusted_predictions(task).modalities.tolist() == [0]


def test_cascade_is_a_threshold_on_each_models_confidence():
    x, stop = models(1)[0], dmp.Stop(confidence=0.8)
    trace = dmp.pursue(quick_fit(*models(0), PRICES, method=dmp.baselines.Cascade()), x, stop)
    cheap, _, dear = np.split(x, 3, axis=1)
    asked = trace.acquired[:, 2]
    assert np.mean(asked == (cheap.max(axis=1) < 0.8)) > 0.93
    assert_array_equal(trace.cost, np.where(asked, 11, 1))
    assert np.mean(trace.label == np.where(asked, dear.argmax(axis=1), cheap.argmax(axis=1))) > 0.98


@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
def test_lookahead_does_not_learn_the_classes_anew():
    model = quick_fit(*models(0, rows=200), PRICES, method=dmp.Lookahead(effort=0.2))
    # So few rows may not tell the weak middle model from luck.
    assert {0, 2} <= set(taken_as_predictions(model.policy))
    x, y = models(1, rows=500)
    for modality, budget in ((0, 1), (2, 10)):
        own = np.mean(np.split(x, 3, axis=1)[modality].argmax(axis=1) != y)
        trace = dmp.pursue(model, x, dmp.Stop(budget=budget, require=str(modality)))
        assert np.mean(trace.label != y) < own + 0.015
