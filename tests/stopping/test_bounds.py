"""The statistics behind an aim, against closed forms, simulation and MAPIE."""

import numpy as np
import pytest
from scipy import stats

from dmp_jax.stopping import bounds, thresholds


@pytest.mark.parametrize("count", [12, 20, 37, 150])
def test_a_threshold_keeps_its_share_of_new_scores_on_average_and_of_the_old_ones_always(count):
    rng, kept = np.random.default_rng(0), []
    for scores in rng.random((1500, count)):
        level = thresholds.keeping(0.9, scores, np.ones(count))
        assert np.mean(scores >= level) >= 0.9
        # A uniform score reaches a level with this probability.
        kept.append(1 - level)
    assert np.mean(kept) == pytest.approx(0.9, abs=0.006)


def test_the_answers_below_a_level_of_doubt_keep_to_the_error_on_average():
    rng, errors = np.random.default_rng(0), []
    for doubts in rng.uniform(0, 0.5, (400, 600)):
        level = thresholds.answering(0.1, doubts, rng.random(600) < doubts, np.ones(600))
        errors.append(level / 2)
    assert 0.09 < np.mean(errors) <= 0.1


@pytest.mark.parametrize("count", [0, 21, 22, 140, 1000])
def test_the_failures_allowed_are_those_of_the_exact_binomial_test(count):
    passed = [k for k in range(count) if stats.binomtest(k, count, 0.1, "less").pvalue <= 0.1]
    allowed = bounds.failures_allowed(count, 0.1, 0.1)
    assert allowed == max(passed, default=-1)
    assert bounds.upper_bound(allowed + 1, count, 0.1) > 0.1
    assert allowed < 0 or bounds.upper_bound(allowed, count, 0.1) <= 0.1


def test_the_rows_needed_are_about_the_fewest_that_pass():
    assert bounds.rows_needed(0, 0.05, 0.05) == np.ceil(np.log(0.05) / np.log(0.95))
    assert bounds.rows_needed(0.04, 0.05, 0.1) == pytest.approx(1.28**2 * 0.05 * 0.95 / 0.01**2, rel=0.25)
    assert bounds.rows_needed(0.06, 0.05, 0.1) is None


@pytest.mark.parametrize("dear_share", [0.01, 0.1, 0.5])
def test_a_mean_on_the_cap_is_seldom_passed_and_one_well_under_it_mostly_is(dear_share):
    bills = 100.0 * (np.random.default_rng(0).random((500, 1000)) < dear_share)
    mean, error = 100 * dear_share, 100 * np.sqrt(dear_share * (1 - dear_share) / 1000)
    assert np.mean([bounds.shows_mean(row, mean, 100, 0.1) for row in bills]) <= 0.1
    assert np.mean([bounds.shows_mean(row, mean + 6 * error, 100, 0.1) for row in bills]) > 0.9


def test_independent_rows_come_one_to_a_group_and_in_proportion_to_their_weights():
    rng, units, weights = (
        np.random.default_rng(0),
        np.array([0, 0, 0, 1, 2, 2]),
        np.array([1.0, 2, 1, 3, 1, 1]),
    )
    draws = [bounds.independent_rows(rng, weights, units) for _ in range(4000)]
    assert all(len(set(units[rows])) == len(rows) for rows in draws)
    assert np.bincount(np.concatenate(draws)) / 4000 == pytest.approx(weights / 4, abs=0.025)
    assert bounds.independent_rows(rng, np.ones(9), np.arange(9)).tolist() == list(range(9))
