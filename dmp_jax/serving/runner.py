"""The transition for one live case, compiled so that an answer costs one call and one transfer each way."""

import enum
import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core import step as core
from dmp_jax.core.case import Case, Outcome, Proposal
from dmp_jax.core.node import Array, select
from dmp_jax.core.offer import find_terms
from dmp_jax.core.stop import Limits, Reason
from dmp_jax.inference.model import Model, check_model
from dmp_jax.serving.answers import AnswerReader
from dmp_jax.serving.model_file import fingerprint

Leaves = tuple[Array, ...]


class _Move(enum.IntEnum):
    ORDER = 0
    SEND = 1
    RECEIVE = 2
    CANCEL = 3


class Position(NamedTuple):
    """Where a case stands: `Limits` and `Case` as flat device arrays, and what the host needs of them.

    Attributes:
        modality: as in the next `Proposal`, as is `reason`.
        sent: as in `Clock`.
        spent: as in `Case`, as are `queue` and `settled`.
        money_left: in ticks, after what is pending.
        price: as in `Terms`, as are `ready` and `obstacle`.
        free: [M] the free modalities that the case could take, and does not hold.
    """

    limits: Leaves
    case: Leaves
    modality: int
    reason: int
    sent: int
    spent: int
    money_left: int
    queue: np.ndarray
    price: np.ndarray
    ready: np.ndarray
    obstacle: np.ndarray
    free: np.ndarray
    settled: np.ndarray


class _Programs(NamedTuple):
    begin: Callable[..., Any]
    advance: Callable[..., Any]
    finish: Callable[..., Any]


@functools.lru_cache(maxsize=32)
def _programs(model_tree: Any, limits_tree: Any, case_tree: Any) -> _Programs:
    """Functions of flat tuples, which `jit` dispatches several times faster than nested dataclasses."""

    def begin(model: Leaves, limits: Leaves, numbers: Array, known: Array, available: Array) -> Leaves:
        case = _begin(model_tree.unflatten(model), limits_tree.unflatten(limits), numbers, known, available)
        return tuple(jax.tree.leaves(case))

    def advance(
        model: Leaves, flat_limits: Leaves, flat_case: Leaves, message: Array
    ) -> tuple[Leaves, Array]:
        policy, catalog, encoder, _ = model_tree.unflatten(model)
        limits, case = limits_tree.unflatten(flat_limits), case_tree.unflatten(flat_case)
        head, billed, numbers = jnp.split(message, [3, 3 + catalog.book.num_items])
        move, modality, arrived = head.astype(jnp.int32)
        values = encoder.encode(numbers, catalog.billed)
        values = values.replace(available=jnp.full(catalog.num_modalities, arrived > 0))
        received = core.receive(
            policy, catalog, limits, case, values, modality, case.purchases, billed=billed > 0
        )
        reason = jnp.where(move == _Move.ORDER, Reason.OPEN, Reason.NOT_WORTH_IT)
        wish = Proposal(modality=modality, reason=reason, confidence=None, worth=None)
        # A live case never closes for good, since a late answer can reopen it.
        ordered = core.order(catalog, limits, case, wish).replace(reason=case.reason)
        cancelled = case.replace(queue=0 * case.queue, clock=case.clock.replace(sent=False))
        case = select(move == _Move.RECEIVE, received, select(move == _Move.CANCEL, cancelled, ordered))

        proposal = core.propose(policy, catalog, limits, case, case.purchases)
        terms, free = (
            find_terms(catalog, limits, case, case.purchases),
            core.free_to_take(catalog, limits, case),
        )
        money_left = limits.budget - case.spent - terms.reserved
        head = jnp.stack([proposal.modality, proposal.reason, case.clock.sent, case.spent, money_left])
        summary = head, case.queue, terms.price, terms.ready, terms.obstacle, free, case.settled
        return tuple(jax.tree.leaves(case)), jnp.concatenate(summary, dtype=jnp.int32)

    def finish(model: Leaves, limits: Leaves, case: Leaves) -> Outcome:
        policy, catalog, _, costs = model_tree.unflatten(model)
        outcome = core.finish(
            policy, catalog, limits_tree.unflatten(limits), case_tree.unflatten(case), costs
        )
        return outcome.replace(
            spent=None, order=None, round=None, acquired=None, declined=None, explored=None
        )

    return _Programs(jax.jit(begin), jax.jit(advance), jax.jit(finish))


@jax.jit
def _begin(parts: Any, limits: Limits, numbers: Array, known: Array, available: Array) -> Case:
    policy, catalog, encoder, _ = parts
    values = encoder.encode(numbers, catalog.billed).replace(available=available)
    return core.begin(policy, catalog, limits, values, known=known[encoder.source])


class Runner:
    """What is worth preparing once per model. Get it with `Runner.of`."""

    def __init__(self, model: Model) -> None:
        parts = model.policy, model.catalog, model.encoder, model.error_costs
        leaves, model_tree = jax.tree.flatten(parts)
        self._leaves = tuple(jax.device_put(leaves))
        self._count, self._width = len(model.modalities), len(model.schema.columns)
        limits = Limits.unlimited(self._count)
        blank = np.zeros(self._width, np.float32), np.zeros(self._width, bool), np.zeros(self._count, bool)
        case = _begin.eval_shape(parts, limits, *blank)
        self._programs = _programs(model_tree, jax.tree.structure(limits), jax.tree.structure(case))
        self._model = weakref.ref(model)
        self.reader = AnswerReader(model.schema)
        self.book = jax.device_get(model.catalog.book)
        self.free = frozenset(np.flatnonzero(self.book.free).tolist())

    @staticmethod
    def of(model: Model) -> "Runner":
        """The model's runner, kept for as long as the model lives."""
        check_model(model)
        if (runner := _RUNNERS.get(id(model))) is None:
            runner = _RUNNERS[id(model)] = Runner(model)
            weakref.finalize(model, _RUNNERS.pop, id(model), None)
        return runner

    @functools.cached_property
    def fingerprint(self) -> str:
        model = self._model()
        assert model is not None
        return fingerprint(model)

    def begin(self, limits: Limits, numbers: Array, known: Array, available: Array) -> Position:
        """Opens a case from [D] numbers, of which some are `known`, and the [M] free modalities at hand."""
        flat = tuple(jax.device_put(jax.tree.leaves(limits)))
        case = self._programs.begin(self._leaves, flat, numbers, known, available)
        # Sending an empty round changes nothing, and finds the first proposal.
        return self._advance(flat, case, (_Move.SEND, 0, 0))

    def order(self, position: Position, modality: int) -> Position:
        return self._advance(position.limits, position.case, (_Move.ORDER, modality, 0))

    def request(self, position: Position) -> Position:
        """Follows the proposals until a round is sent or none is made."""
        while not position.sent and position.reason == Reason.OPEN:
            position = self.order(position, position.modality)
        return self.send(position)

    def send(self, position: Position) -> Position:
        if position.sent or not position.queue.any():
            return position
        return self._advance(position.limits, position.case, (_Move.SEND, 0, 0))

    def cancel(self, position: Position) -> Position:
        """Takes back all that is pending."""
        return self._advance(position.limits, position.case, (_Move.CANCEL, 0, 0))

    def receive(self, position: Position, modality: int, numbers: Array, billed: Array) -> Position:
        """Takes a result from the case's [D] numbers, or with None the lack of one.

        Of the items that are due, it charges the [I] `billed`.
        """
        move = _Move.RECEIVE, modality, numbers is not None
        return self._advance(position.limits, position.case, move, numbers, billed)

    def _advance(
        self,
        limits: Leaves,
        case: Leaves,
        move: tuple[int, ...],
        numbers: Array = None,
        billed: Array = False,
    ) -> Position:
        cut = 3 + self.book.num_items
        message = np.empty(cut + self._width, np.float32)
        message[:3], message[3:cut], message[cut:] = move, billed, np.nan if numbers is None else numbers
        case, summary = self._programs.advance(self._leaves, limits, case, message)
        summary, end = np.asarray(summary), 5 + 5 * self._count
        head, by_modality = summary[:5].tolist(), summary[5:end].reshape(5, -1)
        return Position._make((limits, case, *head, *by_modality, summary[end:] > 0))

    def finish(self, position: Position) -> Outcome:
        """The answer, from what the case holds."""
        return jax.tree.map(np.asarray, self._programs.finish(self._leaves, position.limits, position.case))


_RUNNERS: dict[int, Runner] = {}
