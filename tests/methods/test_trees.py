import copy

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import ExtraTreesClassifier

from dmp_jax.methods import forest as forest_module
from dmp_jax.methods.forest import Forest, fit_forest
from dmp_jax.methods.trees import Trees, fit_boosted, fit_booster, from_booster, rounded_up
from support import blobs


def table(seed, classes=3, rows=300):
    x, y = blobs(rows, classes=classes, seed=seed)
    rng = np.random.default_rng(seed)
    # One gap is at random and one tells the class, which makes trees split on absence itself.
    x[rng.random(rows) < 0.2, 0] = np.nan
    x[(rng.random(rows) < 0.7) & (y == 1), 1] = np.nan
    return x, y, rng.uniform(0.5, 2, rows)


@jax.jit
def boosted_probs(trees, x, which=0):
    return jax.nn.softmax(jax.vmap(trees.logits, (0, None))(x, which))


@jax.jit
def forest_probs(forest, x, which=0):
    return jax.vmap(forest.probs, (0, None))(x, which)


@pytest.mark.parametrize(
    ("present", "num_classes"), [([0, 1], 2), ([0, 1, 2], 3), ([0, 2], 3), ([0, 1, 3], 4)]
)
def test_boosted_trees_give_scikit_learns_probabilities(present, num_classes):
    x, y, weights = table(0, len(present))
    booster = fit_booster(x, np.array(present)[y], weights, max_iter=8)
    new = table(1, len(present))[0]
    new[::5, 2:4] = np.nan
    probs = np.asarray(boosted_probs(Trees.stack([from_booster(booster, num_classes)]), new))
    assert_allclose(probs[:, present], booster.predict_proba(new), atol=1e-5)


def swap_children(nodes):
    nodes["left"], nodes["right"] = nodes["right"].copy(), nodes["left"].copy()


def swap_gaps(nodes):
    nodes["missing_go_to_left"] ^= 1


def drop_shrinkage(nodes):
    nodes["value"] *= 10


@pytest.mark.parametrize("change", [swap_children, swap_gaps, drop_shrinkage, None])
def test_a_booster_whose_private_fields_mean_something_else_is_refused(change):
    booster = fit_booster(*table(0), max_iter=3)
    future = copy.deepcopy(booster)
    future.decision_function = booster.decision_function
    if change is None:
        del future._baseline_prediction
    for tree in np.ravel(future._predictors) if change else ():
        change(tree.nodes)
    with pytest.raises(RuntimeError, match=r"scikit-learn .* cannot be read"):
        from_booster(future, 3)


def test_values_on_a_threshold_go_the_same_way():
    low = np.float32(1) + np.finfo(np.float32).eps
    x = np.repeat([[low], [np.nextafter(low, np.float32(2))]], 30, axis=0)
    booster = fit_booster(x, np.repeat([0, 1], 30), np.ones(60), max_iter=5)
    probs = boosted_probs(from_booster(booster, 2), x)
    assert probs[0, 0] > 0.6 > probs[-1, 0]
    assert_allclose(probs, booster.predict_proba(x), atol=1e-5)


def test_stacked_ensembles_keep_their_own_answers_and_columns():
    x, y, weights = table(0)
    columns = [np.array([4, 1]), np.arange(6)]
    boosters = [fit_booster(x[:, c], y, weights, max_iter=n) for c, n in zip(columns, (3, 8), strict=True)]
    trees = Trees.stack([from_booster(b, 3, c) for b, c in zip(boosters, columns, strict=True)])
    for which, (booster, read) in enumerate(zip(boosters, columns, strict=True)):
        assert_allclose(boosted_probs(trees, x, which), booster.predict_proba(x[:, read]), atol=1e-5)


def test_validation_rows_stop_boosting_even_with_a_class_of_their_own():
    x, y, weights = table(0)
    misleading = x, (y + 1) % 4, weights
    trees = fit_boosted(x, y, weights, 4, validation=misleading, max_iter=50, n_iter_no_change=3)
    assert trees.pool.roots.shape[1] == 3


def test_one_class_and_an_empty_column_are_no_obstacle():
    x, y, weights = table(0)
    x[:, 3] = np.nan
    assert_allclose(boosted_probs(fit_boosted(x, y * 0 + 1, weights, 3), x)[:, 1], 1)
    assert np.mean(boosted_probs(fit_boosted(x, y, weights, 3, max_iter=20), x).argmax(axis=1) == y) > 0.8


def test_an_unpruned_forest_gives_scikit_learns_probabilities(monkeypatch):
    monkeypatch.setattr(forest_module, "_FEWEST_TO_SPLIT", (2,))
    (x, y, weights), validation = table(0), table(1)
    forest, _ = fit_forest(x, y, weights, 3, validation=validation, n_estimators=8)
    peer = ExtraTreesClassifier(8, max_features=4, random_state=0).fit(x, y, sample_weight=weights)
    assert_allclose(forest_probs(forest, validation[0]), peer.predict_proba(validation[0]), atol=1e-5)


def test_pruned_forests_answer_as_they_were_judged_and_noise_gets_larger_leaves():
    x, y, weights = table(0)
    new, new_y, new_weights = table(1)
    fits = [
        fit_forest(x, labels, weights, 4, validation=(new, truth, new_weights), n_estimators=8)
        for labels, truth in [(y, new_y), (y[::-1], new_y[::-1])]
    ]
    stacked = Forest.stack([forest for forest, _ in fits])
    for which, (_, judged) in enumerate(fits):
        assert_allclose(forest_probs(stacked, new, which), judged, atol=1e-5)
    assert len(fits[1][0].pool.left) < len(fits[0][0].pool.left) / 2


def test_a_forest_keeps_within_its_leaves():
    forest, _ = fit_forest(*table(0), 3, validation=table(1), n_estimators=8, max_leaves=40)
    assert np.isinf(forest.pool.threshold[1:]).sum() <= 40


def test_sizes_round_up_by_at_most_half():
    assert [rounded_up(n, 1) for n in range(1, 14)] == [1, 2, 3, 4, 6, 6, 8, 8, 12, 12, 12, 12, 16]
