"""A process that is forked after `load` says at once why it cannot go on."""

import multiprocessing
import types

import jax.numpy as jnp
import numpy as np
import pytest

import dmp_jax as dmp
from support import NaiveBayes, blobs, quick_fit

pytestmark = [
    pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]

X, Y = blobs(100, 3)
parent = types.SimpleNamespace()
CALLS = {
    "load": lambda: dmp.load(parent.path),
    "fit": lambda: dmp.fit(0, X, Y, method=NaiveBayes()),
    "prepare": lambda: dmp.functional.prepare(0, X, Y),
    "cross_validate": lambda: dmp.cross_validate(0, X, Y, method=NaiveBayes()),
    "pursue": lambda: dmp.pursue(parent.model, X),
    "case_inputs": lambda: dmp.functional.case_inputs(parent.model, X),
    "calibrate": lambda: dmp.calibrate(parent.model, X, Y, mean_cost=1),
    "evaluate": lambda: dmp.evaluate(parent.model, X, Y),
    "start": lambda: dmp.start(parent.model),
    "ask": lambda: dmp.ask(parent.model, parent.state),
    "tell": lambda: dmp.tell(parent.model, parent.state, "0", [1]),
    "decide": lambda: dmp.decide(parent.model, parent.state),
    "resume": lambda: dmp.resume(parent.model, parent.text),
    "pursue_lazy": lambda: dmp.pursue_lazy(parent.model, [1], dict.fromkeys("012", np.ones_like)),
    "export": lambda: dmp.export(parent.model, parent.path.with_name("exported")),
}


def call(name):
    CALLS[name]()


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    parent.path = tmp_path_factory.mktemp("forks") / "model.dmp"
    dmp.save(quick_fit(X, Y), parent.path)
    parent.model = dmp.load(parent.path)
    parent.state = dmp.start(parent.model)
    parent.text = parent.state.to_json()


@pytest.fixture
def pool(loaded):
    """One for each test, so that a worker that hangs fails only its own."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        yield pool


@pytest.mark.parametrize("name", CALLS)
def test_a_forked_worker_gives_the_remedy(pool, name):
    with pytest.raises(RuntimeError, match=r"spawn.*--preload"):
        pool.apply_async(call, [name]).get(20)


def test_so_does_one_that_is_sent_a_large_model(pool):
    model = parent.model.replace(policy=parent.model.policy.replace(means=jnp.ones((1000, 1000))))
    with pytest.raises(RuntimeError, match="spawn"):
        pool.apply_async(dmp.pursue, [model, X]).get(20)


def test_the_parent_goes_on(pool):
    assert dmp.ask(parent.model, parent.state)
