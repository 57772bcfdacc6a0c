"""A fit that is cut short goes on from its checkpoint, to the very same model."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_array_equal

import dmp_jax as dmp
from dmp_jax.functional import Advice, Method, Policy, train
from dmp_jax.training import loop
from dmp_jax.training.checkpoints import Stage
from support import blobs, quick_fit

X, Y = blobs(200, 4)


class LinearPolicy(Policy):
    weights: jax.Array

    def advise(self, state, offer):
        return Advice(logits=state.features @ self.weights, scores=-offer.prices)


def cross_entropy(weights, context, key, batch):
    noisy = batch.features + jax.random.normal(key, batch.features.shape)
    return optax.softmax_cross_entropy_with_integer_labels(noisy @ weights, batch.labels).mean()


OPTIMIZER = optax.chain(optax.add_noise(0.01, 0.5, key=0), optax.adam(0.05))


class TwoStages(Method):
    """The first stage keeps its best check, and the second gathers new rows at each."""

    def fit(self, key, task):
        options = {"optimizer": OPTIMIZER, "steps": 30, "batch_size": 16, "checks": 3}
        start = np.zeros((4, 3), np.float32)
        weights = train(key, cross_entropy, start, task.train, validate=lambda _, n: abs(n - 2), **options)

        def refresh(weights, check):
            return jax.tree.map(lambda leaf: leaf[check + (float(weights.sum()) > 0) :], task.train)

        return LinearPolicy(
            weights=train(key, cross_entropy, weights, task.train, refresh=refresh, **options)
        )


def count_calls(monkeypatch, fail_at=None):
    calls, real = [], loop._train_steps

    def counted(*arguments):
        if len(calls) == fail_at:
            raise KeyboardInterrupt
        calls.append(None)
        return real(*arguments)

    monkeypatch.setattr(loop, "_train_steps", counted)
    return calls


def assert_resumes(method, folder, fail_at):
    with pytest.MonkeyPatch.context() as patch:
        every_call = count_calls(patch)
        unbroken = quick_fit(X, Y, method=method)
    with pytest.MonkeyPatch.context() as patch:
        count_calls(patch, fail_at)
        with pytest.raises(KeyboardInterrupt):
            quick_fit(X, Y, method=method, checkpoint=folder)
    with pytest.MonkeyPatch.context() as patch:
        later_calls = count_calls(patch)
        resumed = quick_fit(X, Y, method=method, checkpoint=folder)
    jax.tree.map(assert_array_equal, resumed.policy, unbroken.policy)
    assert len(later_calls) == len(every_call) - fail_at


@pytest.mark.parametrize("fail_at", [1, 2, 4])
def test_an_interrupted_fit_repeats_no_work_and_gives_the_same_model(tmp_path, fail_at):
    assert_resumes(TwoStages(), tmp_path, fail_at)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "fail_at"), [(dmp.DMP(width=8, steps=30), 2), (dmp.Lookahead(effort=0.01), 4)]
)
def test_so_do_the_built_in_methods(tmp_path, monkeypatch, method, fail_at):
    monkeypatch.setattr("dmp_jax.methods.lookahead.closed_form.ClosedForm.fit", lambda task: None)
    assert_resumes(method, tmp_path, fail_at)


MISHAP = """
import os, pathlib, resource, signal, sys
from dmp_jax.training.checkpoints import Stage
from training.test_checkpoints import TwoStages, X, Y, quick_fit

folder, mishap, save = sys.argv[1], sys.argv[2], Stage.save

def die_before_renaming(event, arguments):
    if event == "os.rename" and "20.orbax-checkpoint-tmp" in pathlib.Path(arguments[0]).name:
        os.kill(os.getpid(), signal.SIGKILL)

def save_and_fill_the_disk(*arguments):
    save(*arguments)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))

if mishap == "kill":
    sys.addaudithook(die_before_renaming)
else:
    Stage.save = save_and_fill_the_disk
quick_fit(X, Y, method=TwoStages(), checkpoint=folder)
"""


@pytest.mark.parametrize("mishap", ["kill", "full disk"])
def test_a_write_that_fails_leaves_the_last_good_state(tmp_path, mishap, monkeypatch):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", MISHAP, tmp_path, mishap]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    if mishap == "kill":
        assert result.returncode == -9
    else:
        assert "the last whole one is kept, so free some space" in result.stderr
    unbroken, calls = quick_fit(X, Y, method=TwoStages()), count_calls(monkeypatch)
    resumed = quick_fit(X, Y, method=TwoStages(), checkpoint=tmp_path)
    assert_array_equal(resumed.policy.weights, unbroken.policy.weights)
    assert len(calls) == 5


class Diverging(Method):
    def fit(self, key, task):
        def loss(weight, context, key, batch):
            return -(weight**2)

        train(key, loss, jnp.float32(1), task.train, optimizer=optax.sgd(4.5), steps=200, batch_size=4)


def test_a_diverging_fit_keeps_its_last_finite_state(tmp_path):
    with pytest.raises(FloatingPointError, match="keeps the last good state"):
        quick_fit(X, Y, method=Diverging(), checkpoint=tmp_path)
    (saved,) = (tmp_path / "stage_1_training").iterdir()
    blank = loop._Snapshot(
        loop.TrainState.start(np.float32(0), optax.sgd(1)), np.float32(0), 0.0, np.int32(0)
    )
    state = Stage(tmp_path / "stage_1_training").restore(blank).state
    # Each step multiplies the weight by ten.
    assert state.params == pytest.approx(10.0 ** int(saved.name), rel=1e-4)


@pytest.fixture(scope="module")
def used_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("used")
    with pytest.raises(ValueError, match="initial"):
        quick_fit(X, Y, method=dmp.DMP(initial="typo"), checkpoint=folder)
    # That fit saved nothing, so the folder is still free.
    quick_fit(X, Y, method=TwoStages(), checkpoint=folder)
    return folder


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"max_steps": 2}, {"method": None}, {"sample_weight": Y + 1}]
)
def test_the_folder_of_another_fit_is_refused(used_folder, change):
    with pytest.raises(ValueError, match="other data, settings or key"):
        quick_fit(X, Y, checkpoint=used_folder, **{"method": TwoStages(), **change})


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for place in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(ValueError, match="checkpoint is"):
            quick_fit(X, Y, checkpoint=place)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
