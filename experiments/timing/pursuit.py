"""Races the pursuit step against the same networks in PyTorch: in batches, and one live case at a time."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch

import dmp_jax as dmp
from dmp_jax.inference.batch import encode_rows
from dmp_jax.methods.dmp.policy import DMPPolicy
from dmp_jax.methods.lookahead.policy import BlendedPolicy, PurchasePolicy
from dmp_jax.methods.lookahead.valuer import ValuedEnsemble
from experiments.timing import torch_networks
from experiments.timing.clock import OURS, Race, race, seconds
from experiments.timing.torch_networks import TorchDMP, TorchLookahead
from experiments.timing.workload import MAX_STEPS, Workload

EAGER, DROPPING, COMPILED = "PyTorch", "PyTorch, dropping stopped rows", "torch.compile"
# The peer may split the rows into so many batches.
_PEER_PARTS, _LIVE_CASES = (16, 4, 1), 30
_MEAN_DEPTH = 0.4
# Rounding breaks a few near ties differently, and those cases then go their own way.
_AGREEMENT = 0.98


@dataclasses.dataclass(frozen=True)
class Pair:
    """A model and its twin."""

    name: str
    model: dmp.Model
    twin: Any


def pairs(workload: Workload) -> Iterator[Pair]:
    model = workload.dmp_model(dmp.DMP().width)
    assert isinstance(model.policy, DMPPolicy)
    yield Pair("DMP", model, TorchDMP(model.policy))
    model = workload.lookahead_model()
    policy = model.policy
    assert isinstance(policy, BlendedPolicy)
    assert isinstance(policy.forecaster, ValuedEnsemble)
    purchases = PurchasePolicy.of(policy.forecaster, model.catalog).replace(floor=policy.floor)
    yield Pair(
        "Lookahead's networks", model.replace(policy=purchases), TorchLookahead(policy.forecaster, MAX_STEPS)
    )


def encoded(model: dmp.Model, x: np.ndarray) -> torch.Tensor:
    """The peer is handed its inputs ready-made."""
    values = encode_rows(model.encoder, model.catalog.billed, model.schema.numbers(x))
    return torch.tensor(np.asarray(values.features))


def batches(workload: Workload) -> Iterator[Race]:
    x = workload.batch
    for pair in pairs(workload):
        # DMP's step has another shape at each depth.
        options: dict[str, Any] = {"dynamic": False, "recompile_limit": MAX_STEPS + 1}
        compiled = torch.compile(pair.twin, **options) if workload.compile_torch else None
        for depth, confidence in (("full depth", None), ("early stops", _confidence(pair.model, x))):
            yield _race_batch(workload, pair, compiled, x, depth, confidence)


def _race_batch(
    workload: Workload, pair: Pair, compiled: Any, x: np.ndarray, depth: str, confidence: float | None
) -> Race:
    stop, features = dmp.Stop(confidence=confidence, exhaust=True), encoded(pair.model, x)

    def peer(advisor: Any, count: int, drop_stopped: bool) -> list[torch.Tensor]:
        parts = [
            torch_networks.pursue(advisor, part, MAX_STEPS, confidence, drop_stopped=drop_stopped)
            for part in features.chunk(count)
        ]
        return [torch.cat(results).cpu() for results in zip(*parts, strict=True)]

    def at_best_size(drop_stopped: bool) -> Callable[[], Any]:
        sized = (functools.partial(peer, pair.twin, count, drop_stopped) for count in _PEER_PARTS)
        return min(sized, key=lambda work: min(seconds(work), seconds(work)))

    rivals: dict[str, Callable[[], Any]] = {
        OURS: lambda: dmp.pursue(pair.model, x, stop),
        EAGER: at_best_size(False),
    }
    if confidence is not None:
        rivals[DROPPING] = at_best_size(True)
    if compiled is not None:
        rivals[COMPILED] = lambda: peer(compiled, _PEER_PARTS[1], False)
    if confidence is None:
        # Choosing the other race's confidence has compiled ours, and the first call should include that.
        jax.clear_caches()
    timings = race(rivals, workload.rounds)
    trace = rivals.pop(OURS)()
    for name, rival in rivals.items():
        _check_agreement(name, trace, *rival())
    note = f"{np.mean(trace.order >= 0):.0%} of {MAX_STEPS} purchases"
    return Race(f"{pair.name}, {depth}", len(x), "row", timings, note)


def _check_agreement(name: str, trace: dmp.Trace, probs: torch.Tensor, order: torch.Tensor) -> None:
    same = (trace.order == order.numpy()).all(axis=1)
    same &= np.isclose(trace.probs, probs.numpy(), atol=1e-3).all(axis=1)
    if same.mean() < _AGREEMENT:
        raise AssertionError(
            f"{name} gives our purchases and probabilities for only {same.mean():.1%} of rows"
        )


def _confidence(model: dmp.Model, x: np.ndarray) -> float:
    """The threshold at which cases stop, on average, at 40% of the depth."""
    history = dmp.pursue(model, x[:1024], dmp.Stop(exhaust=True), history=True).history
    reached = np.maximum.accumulate(history.max(axis=2), axis=1)[:, :-1]
    return float(np.quantile(reached, _MEAN_DEPTH)) + 1e-4


def flops(workload: Workload) -> Iterator[Race]:
    """A square matrix product is given as many operations as a pursuit needs, so the ratio is the share."""
    model, x, stop = workload.dmp_model(256), workload.batch, dmp.Stop(exhaust=True)
    policy = model.policy
    assert isinstance(policy, DMPPolicy)
    gates = policy.params["kernel"].size + policy.params["recurrent"].size
    useful = 2 * len(x) * sum(gates + head.size for head in torch_networks.head_weights(policy))
    side = 1024
    count, matrix = round(useful / (2 * side**3)), np.random.default_rng(0).random((side, side), np.float32)
    on_device, tensor, product = jax.device_put(matrix), torch.tensor(matrix), jax.jit(lambda a: a @ a)
    rivals: dict[str, Callable[[], Any]] = {
        OURS: lambda: dmp.pursue(model, x, stop),
        "Matrix products, JAX": lambda: [
            product(on_device).block_until_ready() is None for _ in range(count)
        ],
        "Matrix products, PyTorch": lambda: [(tensor @ tensor)[0, 0].item() for _ in range(count)],
    }
    timings = race(rivals, workload.rounds)
    note = f"{useful / timings[OURS].median / 1e9:.0f} useful GFLOP/s"
    yield Race("DMP at width 256, full depth", len(x), "row", timings, note)


def live(workload: Workload) -> Iterator[Race]:
    """Our whole `ask` and `tell`, from raw values, against the peer's networks and one `argmax`."""
    x, stop = workload.rows(_LIVE_CASES), dmp.Stop(exhaust=True)
    for pair in pairs(workload):
        opened = dmp.start(pair.model, stop)
        rivals = {
            OURS: functools.partial(_answer_cases, pair.model, opened, x.tolist()),
            EAGER: functools.partial(_bare_steps, pair.twin, encoded(pair.model, x)),
        }
        yield Race(f"{pair.name}, live", len(x) * MAX_STEPS, "purchase", race(rivals, workload.rounds))


def start(workload: Workload) -> Iterator[Race]:
    """Opening a live case, with nothing known and with one value, against telling it one value."""
    x = workload.rows(10 * _LIVE_CASES)[:, 0].tolist()
    for name, model in (
        ("DMP", workload.dmp_model(dmp.DMP().width)),
        ("Lookahead", workload.lookahead_model()),
    ):
        yield Race(f"{name}, start", len(x), "call", race(_openings(model, x), workload.rounds))


def _openings(model: dmp.Model, values: list[float]) -> dict[str, Callable[[], Any]]:
    opened, name = dmp.start(model), model.modalities.names[0]
    return {
        OURS: lambda: [dmp.start(model) for _ in values],
        "start, with a known value": lambda: [dmp.start(model, known={0: value}) for value in values],
        "tell": lambda: [dmp.tell(model, opened, name, [value]) for value in values],
    }


def _answer_cases(model: dmp.Model, opened: dmp.State, rows: list[list[float]]) -> None:
    column = {name: j for j, name in enumerate(model.modalities.names)}
    for row in rows:
        state = opened
        while names := dmp.ask(model, state):
            state = dmp.tell(model, state, names[0], [row[column[names[0]]]])


@torch.inference_mode()
def _bare_steps(twin: Any, features: torch.Tensor) -> None:
    blank = torch.zeros_like(features[:1])
    opened = twin([], blank, blank, blank, 0)
    for row in features.split(1):
        held, (state, _, scores) = blank, opened
        for step in range(1, MAX_STEPS + 1):
            new = torch.zeros_like(row)
            new[0, int(scores.masked_fill(held > 0, -torch.inf).argmax())] = 1
            held = held + new
            state, _, scores = twin(state, row, held, new, step)
