"""A live case's state, and how an answer changes it. The rules are the transition's, put into words."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmp_jax.core.case import Outcome
from dmp_jax.core.node import Array
from dmp_jax.core.stop import Limits, Reason, Stop
from dmp_jax.inference.model import Model
from dmp_jax.serving import case_text
from dmp_jax.serving.answers import Cell
from dmp_jax.serving.runner import Position, Runner
from dmp_jax.tables.names import listed


class Opening(NamedTuple):
    """What never changes during a case."""

    model: Model
    stop: Stop
    limits: Limits
    known: dict[int, Cell]
    exploration: case_text.Exploration | None


class Answer(NamedTuple):
    """What a case was told of a modality: cells by column, or None if no result came."""

    modality: int
    cells: dict[int, Cell] | None
    billed: bool


class Progress(NamedTuple):
    """A position, the modalities bought on the way to it, and the items charged, in order."""

    position: Position
    bought: tuple[int, ...] = ()
    charged: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class State:
    """A live case. It never changes: `tell` returns a new one."""

    _opening: Opening
    _answers: tuple[Answer, ...]
    _held: frozenset[int]
    _numbers: np.ndarray
    _free: tuple[int, ...]
    """The free modalities that wait for an answer. Nothing is bought before them."""
    _now: Progress
    _round_start: Progress
    """Before any answer to the round that has been sent."""
    _rounds: tuple[np.ndarray, ...] = ()
    """The [M] members of each round that has ended."""

    def to_json(self) -> str:
        """The case as plain text, for `resume`. It holds the values that the case was told."""
        model, stop, limits, known, exploration = self._opening
        names = model.modalities.names

        def by_name(cells: dict[int, Cell]) -> dict[str, Cell]:
            return {str(model.schema.columns[j].name): cell for j, cell in cells.items()}

        stop = stop.replace(
            require=[names[m] for m in np.flatnonzero(limits.required)],
            forbid=[names[m] for m in np.flatnonzero(limits.forbidden)],
            positive=None if stop.positive is None else limits.positive,
        )
        answers = [(names[m], None if c is None else by_name(c), billed) for m, c, billed in self._answers]
        record = case_text.Record(Runner.of(model).fingerprint, stop, by_name(known), answers, exploration)
        return case_text.write(record)

    def __repr__(self) -> str:
        modalities = self._opening.model.modalities
        cost = modalities.prices.exact(self._now.position.spent)
        return f"State(bought={[modalities.names[m] for m in self._now.bought]}, cost={cost:f})"


def opened(runner: Runner, opening: Opening) -> State:
    numbers = np.full(len(opening.model.schema.columns), np.nan, np.float32)
    numbers[list(opening.known)] = [runner.reader.number(j, cell) for j, cell in opening.known.items()]
    return _begin(runner, opening, (), frozenset(opening.known), numbers)


def in_rounds(state: State) -> bool:
    return bool(state._opening.limits.in_rounds)


def still_for_sale(state: State) -> list[int]:
    """The modalities that the case may yet ask for, money and time aside."""
    book, forbidden = state._opening.model.modalities.book, state._opening.limits.forbidden
    held = state._now.position.settled[: len(forbidden)]
    barred = forbidden | held | book.needed(forbidden & ~held, False).any(axis=1)
    return [m for m in np.flatnonzero(~barred).tolist() if not _earlier(state, m)]


def lacking_columns(state: State, modality: int) -> list[int]:
    return [j for j in state._opening.model.schema.members[modality] if j not in state._held]


def held_cells(state: State) -> dict[int, Cell]:
    """All that the case was told, by column. Of a column that two panels share, the first value stands."""
    cells: dict[int, Cell] = {}
    for answer in reversed(state._answers):
        cells |= answer.cells or {}
    return cells | state._opening.known


def declined(state: State) -> list[int]:
    """The modalities that were asked for, and whose result has not come since."""
    settled = state._now.position.settled
    return sorted({a.modality for a in state._answers if a.cells is None and not settled[a.modality]})


def what_if(runner: Runner, state: State, modality: int, result: dict[int, float]) -> Outcome:
    """The case's answer if a modality showed these numbers, by column, and nothing more were bought."""
    numbers = state._numbers.copy()
    numbers[list(result)] = list(result.values())
    if modality in state._free:
        answers = (*state._answers, Answer(modality, {}, False))
        return runner.finish(_opening_position(runner, state._opening, answers, numbers))
    return runner.finish(runner.receive(state._now.position, modality, numbers, False))


def check_open(state: State, modality: int) -> None:
    """Refuses a modality that no suggestion could have named."""
    modalities, settled = state._opening.model.modalities, state._now.position.settled
    names, name = modalities.names, modalities.names[modality]
    if settled[modality]:
        how = "has been answered" if _earlier(state, modality) else "is known"
        raise ValueError(f"{name!r} {how} already")
    if state._opening.limits.forbidden[modality]:
        raise ValueError(f"{name!r} is forbidden by this case's Stop")
    if state._free and modality not in state._free and not _earlier(state, modality):
        waiting = listed(names[m] for m in state._free)
        raise ValueError(f"the free modalities come first: answer {waiting}, or decline with None")
    start = state._round_start.position
    if not (start.ready[modality] or start.queue[modality]):
        first = next(m for m in modalities.needs[modality] if m < len(names) and not start.settled[m])
        lack = "came only in this round" if settled[first] else "the case does not hold"
        raise ValueError(f"{name!r} requires {names[first]!r}, which {lack}")


def check_unanswered(state: State, modality: int) -> None:
    if _earlier(state, modality):
        raise ValueError(f"{state._opening.model.modalities.names[modality]!r} has been declined already")


def told(runner: Runner, state: State, modality: int, cells: dict[int, Cell] | None, billed: bool) -> State:
    """The case after an answer that `check_open` allows. `billed` matters only if it brings no result."""
    cells = None if cells is None else _complete(state, modality, cells)
    held, numbers = state._held, state._numbers
    if cells is None:
        check_unanswered(state, modality)
    else:
        numbers = numbers.copy()
        for j, cell in cells.items():
            # The policy has seen a column that two panels share, so its first value stands.
            if j not in held:
                numbers[j] = runner.reader.number(j, cell)
        held = held.union(cells)
        billed = not any(earlier.billed for earlier in _earlier(state, modality))
    answer = Answer(modality, cells, billed)
    answers = (*state._answers, answer)
    if state._free:
        return _begin(runner, state._opening, answers, held, numbers)

    start, queue, rounds = state._round_start, state._round_start.position.queue, state._rounds
    prepaid = _paid_by_its_round(runner, state, modality)
    if not state._now.position.queue[modality]:
        _check_fits(runner, state, answer, prepaid)
    if not queue[modality]:
        start = _received(runner, start, answer, numbers, prepaid)
    # The round's answers are taken in the order asked, as in a table, whatever order they came in.
    # A result that was given up on, and still came within its round, is not late.
    latest = {a.modality: a._replace(billed=a.billed or a.cells is not None) for a in answers}
    now, members = start, sorted((m for m in latest if queue[m]), key=queue.__getitem__)
    if state._now.position.queue[modality] and members[-1] == modality:
        now, members = state._now, [modality]
    for member in members:
        now = _received(runner, now, latest[member], numbers)
    if not now.position.queue.any():
        rounds += (queue > 0,) * bool(queue.any())
        start = now = _with_next_round(runner, state._opening, now)
    return dataclasses.replace(
        state, _answers=answers, _held=held, _numbers=numbers, _now=now, _round_start=start, _rounds=rounds
    )


def with_round(runner: Runner, state: State, members: Sequence[int]) -> State:
    """The case with these modalities as its next round, in place of those that the model would order.

    After an earlier answer is corrected, the rounds that followed it must still stand as they were ordered.
    `to_json` does not record this.
    """
    names, position = state._opening.model.modalities.names, state._now.position
    if state._free or not in_rounds(state) or set(members) == {*np.flatnonzero(position.queue)}:
        return state
    if (position.queue != state._round_start.position.queue).any():
        waiting = listed(names[m] for m in np.flatnonzero(position.queue))
        raise ValueError(f"a new round cannot begin while the one before awaits {waiting}")
    position = runner.cancel(position)
    for count, modality in enumerate(dict.fromkeys(members), 1):
        check_open(state, modality)
        check_unanswered(state, modality)
        if (obstacle := Reason(position.obstacle[modality])) != Reason.OPEN:
            raise ValueError(f"{names[modality]!r} cannot be ordered: it would pass the case's {obstacle}")
        earlier, position = position, runner.order(position, modality)
        if count > 1 and (earlier.sent or position.sent):
            alone = members[0] if earlier.sent else modality
            raise ValueError(f"{names[alone]!r} has no delay, so it cannot share a round")
    now = state._now._replace(position=runner.send(position))
    return dataclasses.replace(state, _now=now, _round_start=now)


def _paid_by_its_round(runner: Runner, state: State, modality: int) -> np.ndarray:
    """[I] the items that a late result does not owe, such as the blood draw that it shared with others."""
    paid = np.zeros(runner.book.num_items, bool)
    for members in state._rounds:
        if members[modality]:
            billed = np.isin(np.arange(len(members)), [a.modality for a in state._answers if a.billed])
            paid, _ = runner.book.due_together(paid, members & billed, np.True_)
    return paid


def _earlier(state: State, modality: int) -> list[Answer]:
    return [answer for answer in state._answers if answer.modality == modality]


def _begin(
    runner: Runner, opening: Opening, answers: tuple[Answer, ...], held: frozenset[int], numbers: np.ndarray
) -> State:
    """Opens the case on the free answers so far. A policy sees them all at once, as it does in a table."""
    now = Progress(_opening_position(runner, opening, answers, numbers))
    answered = {answer.modality for answer in answers}
    free = tuple(m for m in np.flatnonzero(now.position.free).tolist() if m not in answered)
    now = now if free else _with_next_round(runner, opening, now)
    return State(
        _opening=opening,
        _answers=answers,
        _held=held,
        _numbers=numbers,
        _free=free,
        _now=now,
        _round_start=now,
    )


def _opening_position(
    runner: Runner, opening: Opening, answers: tuple[Answer, ...], numbers: np.ndarray
) -> Position:
    known, at_hand = np.zeros(len(numbers), bool), np.zeros(len(opening.model.modalities), bool)
    known[list(opening.known)] = True
    at_hand[[answer.modality for answer in answers if answer.cells is not None]] = True
    return runner.begin(opening.limits, numbers, known, at_hand)


def _with_next_round(runner: Runner, opening: Opening, progress: Progress) -> Progress:
    """Outside rounds nothing is ordered ahead, so that any answer may come next."""
    return (
        progress._replace(position=runner.request(progress.position))
        if opening.limits.in_rounds
        else progress
    )


def _received(
    runner: Runner, before: Progress, answer: Answer, numbers: np.ndarray, prepaid: Array = np.False_
) -> Progress:
    modality, cells, billed = answer
    due = runner.book.due(before.position.settled, modality) & billed & ~prepaid
    in_order = [item for item in (*runner.book.needs[modality].tolist(), modality) if item < len(due)]
    return Progress(
        runner.receive(before.position, modality, None if cells is None else numbers, due),
        before.bought + (modality,) * (cells is not None),
        before.charged + tuple(item for item in in_order if due[item]),
    )


def _complete(state: State, modality: int, cells: dict[int, Cell]) -> dict[int, Cell] | None:
    """Checks that the cells are the modality's, and all of them. None means that it brought nothing."""
    model = state._opening.model
    name, members = model.modalities.names[modality], model.schema.members[modality]
    billed, columns = model.modalities.billed[modality], model.schema.columns
    if stray := cells.keys() - members:
        expected = listed(columns[j].name for j in members)
        raise ValueError(f"{name!r} has no column {columns[min(stray)].name!r}; it takes {expected}")
    if billed and not cells:
        return dict.fromkeys(members)
    if absent := [columns[j].name for j in members if j not in cells and j not in state._held]:
        raise ValueError(f"the answer for {name!r} lacks {listed(absent)}; give None for a missing value")
    if billed or any(cell is not None for cell in cells.values()):
        return cells
    return None if np.isnan(state._numbers[list(members)]).all() else cells


def _check_fits(runner: Runner, state: State, answer: Answer, prepaid: np.ndarray) -> None:
    """Refuses an answer for which no room was kept, if it is past a limit."""
    model, position, modality = state._opening.model, state._now.position, answer.modality
    name, exact = model.modalities.names[modality], model.modalities.prices.exact
    beside = " beside the round that is under way" if position.queue.any() else ""
    price, most = position.price[modality], model.catalog.max_steps
    if prepaid.any():
        covered, _ = runner.book.due_together(position.settled, position.queue > 0, np.True_)
        price = runner.book.bill(runner.book.due(covered | prepaid, modality))
    if answer.billed and price > position.money_left:
        left = exact(position.money_left)
        raise ValueError(f"{name!r} costs {exact(price):f}, but only {left:f} of the budget is left{beside}")
    if answer.cells is not None and len(state._now.bought) + np.count_nonzero(position.queue) >= most:
        raise ValueError(f"{name!r} cannot be bought{beside}: the model allows {most} purchases a case")
    # A late result has had its round.
    if position.obstacle[modality] in (Reason.ROUNDS, Reason.DEADLINE) and not _earlier(state, modality):
        limit = Reason(position.obstacle[modality])
        raise ValueError(f"{name!r} cannot be ordered: it would pass the case's {limit}")
