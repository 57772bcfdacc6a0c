"""Races the training loop against PyTorch's, on the same loss, optimiser and moving average."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch

import dmp_jax as dmp
from dmp_jax.core.node import take
from dmp_jax.functional import Rows, Task, prepare, train
from dmp_jax.methods.dmp.losses import LossSettings, batch_loss
from dmp_jax.methods.dmp.policy import DMPPolicy
from dmp_jax.methods.lookahead.forecaster import Forecast
from dmp_jax.methods.lookahead.learning import Examples, LossContext, joint_loss
from dmp_jax.methods.lookahead.policy import BlendedPolicy
from dmp_jax.methods.lookahead.valuer import ValuedEnsemble
from dmp_jax.training.optimizer import Loss, adamw
from experiments.timing.clock import OURS, Race, race
from experiments.timing.pursuit import EAGER
from experiments.timing.torch_networks import TorchDMP, TorchLookahead
from experiments.timing.workload import MAX_STEPS, Workload

_ROWS, _STEPS, _LEARNING_RATE = 2048, 30, 1e-3
_LOOKAHEAD_BATCH, _NOISE, _DROPOUT = 512, 0.06, 0.02


def training(workload: Workload) -> Iterator[Race]:
    split = workload.split
    task = prepare(0, split.x_train[:_ROWS], split.y_train[:_ROWS], max_steps=MAX_STEPS)
    yield _race_dmp(workload, task)
    yield _race_lookahead(workload, task.train)


def _race_dmp(workload: Workload, task: Task) -> Race:
    """The paper's objective. Ours also trains on declined and known modalities, which the peer is spared."""
    method = dmp.DMP(objective="paper")
    fitted = workload.dmp_model(method.width).policy
    assert isinstance(fitted, DMPPolicy)
    policy, rows = fitted.replace(scores_gain=False), task.train
    twin, x, labels = TorchDMP(policy), torch.tensor(rows.features), torch.tensor(rows.labels).long()

    def peer_loss(picked: Any, num_rows: int = len(rows)) -> torch.Tensor:
        return twin.loss(x[picked], labels[picked], method.penalty, num_rows)

    # The two share the heads' weights out differently, so the check leaves their penalty out.
    settings = LossSettings(objective="paper", penalty=method.penalty, limits=task.limits, num_rows=10**9)
    ours = jax.jit(batch_loss)(policy, task, None, take(rows, slice(64)), settings)
    _check_same(ours, peer_loss(slice(64), 10**9))
    rivals = {
        OURS: _our_loop(method.loss, policy, rows, task, method.batch_size),
        EAGER: _peer_loop(twin, peer_loss, len(rows), method.batch_size),
    }
    return Race("DMP, training", _STEPS * method.batch_size, "row", race(rivals, workload.rounds))


def _race_lookahead(workload: Workload, rows: Rows) -> Race:
    """On states with random masks and outcomes, which cost what gathered ones do."""
    policy, rng, count = workload.lookahead_model().policy, np.random.default_rng(0), len(rows)
    assert isinstance(policy, BlendedPolicy)
    assert isinstance(policy.forecaster, ValuedEnsemble)
    networks, outcome = policy.forecaster, rng.random((3, count), np.float32)
    members, classes = len(networks.ensemble.detail), networks.ensemble.shape[2]
    examples = Examples(
        features=rows.features,
        present=rng.random(rows.features.shape) < 0.2,
        labels=rows.labels,
        weights=rows.weights,
        prediction=np.log(rng.dirichlet(np.ones(classes), count)).astype(np.float32),
        bought=rng.integers(-1, rows.features.shape[1], count, np.int32),
        outcome=Forecast(gain=outcome[0], later_gain=outcome[1], later_cost=outcome[2]),
    )
    tensors = {
        name: torch.tensor(getattr(examples, name)).float() for name in ("features", "present", "prediction")
    }
    tensors |= {name: torch.tensor(getattr(examples, name)).long() for name in ("labels", "bought")}
    twin, outcomes = TorchLookahead(networks, MAX_STEPS), torch.tensor(outcome)[..., None]

    def peer_loss(picked: Any, noise: float = _NOISE, dropout: float = _DROPOUT) -> torch.Tensor:
        batch = {name: tensor[picked] for name, tensor in tensors.items()}
        return twin.loss(batch | {"outcome": outcomes[:, picked]}, noise, dropout)

    def context(noise: float, dropout: float) -> LossContext:
        return LossContext(
            networks=networks.with_params((None, None)),
            noise=np.full((members, rows.features.shape[1]), noise, np.float32),
            dropout=np.full(members, dropout, np.float32),
        )

    params, first = (networks.ensemble.params, networks.valuer), slice(64)
    ours = jax.jit(joint_loss)(params, context(0, 0), jax.random.key(0), take(examples, first))
    _check_same(ours, peer_loss(first, 0, 0))
    rivals = {
        OURS: _our_loop(joint_loss, params, examples, context(_NOISE, _DROPOUT), _LOOKAHEAD_BATCH),
        EAGER: _peer_loop(twin, peer_loss, count, _LOOKAHEAD_BATCH),
    }
    return Race(
        "Lookahead's networks, training", _STEPS * _LOOKAHEAD_BATCH, "row", race(rivals, workload.rounds)
    )


def _check_same(ours: Any, theirs: torch.Tensor) -> None:
    np.testing.assert_allclose(theirs.item(), ours, rtol=5e-3, err_msg="the peer has another loss")


def _our_loop(loss: Loss, params: Any, rows: Any, context: Any, batch_size: int) -> Callable[[], Any]:
    options: dict[str, Any] = {"steps": _STEPS, "batch_size": batch_size, "context": context}
    optimizer = adamw(_LEARNING_RATE, _STEPS)
    return lambda: jax.block_until_ready(train(0, loss, params, rows, optimizer=optimizer, **options))


def _peer_loop(
    twin: torch.nn.Module, loss: Callable[[Any], torch.Tensor], num_rows: int, batch_size: int
) -> Callable[[], None]:
    params = list(twin.parameters())
    optimizer = torch.optim.AdamW(params, _LEARNING_RATE, betas=(0.9, 0.99), fused=True)
    average = [param.detach().clone() for param in params]

    def run() -> None:
        for picked in torch.randint(num_rows, (_STEPS, batch_size)):
            optimizer.zero_grad()
            loss(picked).backward()
            torch.nn.utils.clip_grad_norm_(params, 2.0)
            optimizer.step()
            for kept, param in zip(average, params, strict=True):
                kept.lerp_(param.detach(), 0.1)
        # Waits for an accelerator.
        average[0].sum().item()

    return run
