"""Numerical trouble is an error or a flag, and never an answer."""

import jax
import numpy as np
import optax
import pytest

import dmp_jax as dmp
from dmp_jax import functional
from support import blobs, quick_fit

X, Y = blobs(80)


@pytest.fixture(scope="module", params=["means", "reveals"])
def broken(request):
    """NaN in what classifies, or only in what values the purchases."""
    model = quick_fit(X, Y)
    return model.replace(
        policy=model.policy.replace(**{request.param: getattr(model.policy, request.param) * np.nan})
    )


@pytest.mark.parametrize(
    "use",
    [
        lambda model: dmp.pursue(model, X),
        lambda model: dmp.calibrate(model, *blobs(80, seed=1), mean_cost=2),
        lambda model: dmp.evaluate(model, *blobs(80, seed=1)),
        lambda model: dmp.ask(model, dmp.start(model)),
        lambda model: dmp.decide(model, dmp.start(model)),
        lambda model: dmp.pursue_lazy(model, [0], dict.fromkeys(model.modalities.names, lambda items: items)),
    ],
)
def test_nan_parameters_are_an_error(broken, use):
    with pytest.raises(FloatingPointError, match="not finite"):
        use(broken)


def test_inside_jit_they_are_a_flag(broken):
    trace = jax.jit(dmp.pursue)(broken, X)
    assert set(trace.why) == {"failed"}
    with pytest.raises(FloatingPointError, match="80 of 80"):
        _ = trace.label


def test_a_validation_loss_that_is_never_finite_is_an_error():
    with pytest.raises(FloatingPointError, match="never finite"):
        functional.train(
            0,
            lambda weight, context, key, batch: weight**2,
            np.float32(1),
            X,
            optimizer=optax.sgd(0.1),
            steps=20,
            batch_size=4,
            validate=lambda params, check: np.nan,
        )
