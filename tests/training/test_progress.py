"""The progress bar, on a clock of the test's own."""

import itertools
import re
from unittest import mock

import jax
import numpy as np
import pytest

import dmp_jax as dmp
from dmp_jax.functional import prepare
from dmp_jax.training import progress
from dmp_jax.training.threads import side_by_side


@pytest.fixture
def line():
    with progress.bar("Fitting", True):
        yield progress._PART.get().bar.shown


def test_parts_share_one_bar_that_ends_full(line):
    with progress.part(0.5), progress.bar("inner", True):
        progress.reach(0.5)
        assert line.n == pytest.approx(0.25)
    with progress.part(0.2):
        assert line.n == pytest.approx(0.5)
    assert [line.n for _ in progress.each("ab")] == pytest.approx([0.6, 0.8])
    assert line.n == pytest.approx(1)


def test_a_long_compilation_does_not_rule_the_estimate(line):
    start = progress.time.monotonic()
    with mock.patch.object(progress, "time") as clock:
        clock.monotonic.side_effect = itertools.count(start + 600)
        for step in range(1, 21):
            progress.reach(step / 100)
    assert re.fullmatch(r"about 01:(19|20) left", line.postfix)


def test_jobs_side_by_side_keep_their_order_and_their_errors(line):
    assert side_by_side(lambda number: number**2, range(9)) == [number**2 for number in range(9)]
    assert line.n == pytest.approx(1)
    with pytest.raises(ZeroDivisionError):
        side_by_side(lambda number: 1 / number, [1, 0, 2])


@pytest.mark.parametrize("shown", [True, False])
def test_a_method_called_directly_shows_the_bar_that_its_task_asks_for(shown, capsys):
    x = np.random.default_rng(0).normal(size=(60, 3))
    dmp.baselines.FixedPanel().fit(jax.random.key(0), prepare(0, x, x[:, 0] > 0, progress=shown))
    assert ("Fitting" in capsys.readouterr().err) == shown
