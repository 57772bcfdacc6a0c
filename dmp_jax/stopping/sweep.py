"""Every way in which a model could stop on some rows, from one pass per operating point.

`confidence`, and the `tradeoff` of a policy that gives its `worth`, only cut a case's path short. So one
recorded path per row answers for all their values.
"""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from dmp_jax.core.case import Outcome
from dmp_jax.core.node import Array, Node, concatenate, take
from dmp_jax.core.stop import Stop
from dmp_jax.inference.batch import Batch, blocks, chunk_size
from dmp_jax.inference.limits import resolve
from dmp_jax.inference.model import Model
from dmp_jax.inference.stakes import staked
from dmp_jax.stopping.trial import Part, Trial

NUMBER_FIELDS = ("value", "low", "high", "deviation")
# The values tried of `confidence` and of `tradeoff`, and of `confidence` beside each `tradeoff`.
_CUTS, _CUTS_IN_COMBINATION = 48, 20
# In rounds each value of `tradeoff` takes a pass of its own, so fewer are tried.
_CUTS_IN_ROUNDS = 10
# Rounding differs between batches, so a threshold keeps this far, relatively, from every recorded value.
_CLEARANCE = 2e-6


class Paths(Node):
    """B cases run as far as `stop` lets them. Entry t of a row is its state after t purchases.

    Attributes:
        confidence: [B, T + 1] the highest tested so far; inf from the case's last state on.
        worth: [B, T + 1] the lowest tested so far.
        spent: [B, T + 1] in ticks.
        answers: [B, T + 1, A] as `answers_of` gives them.
    """

    confidence: Array
    worth: Array
    spent: Array
    answers: Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Candidate:
    """A `Stop`, and where it ends each row's path.

    Attributes:
        stop: the setting.
        paths: shared by the candidates of one operating point.
        steps: [B] the entry of each row's path at which it ends.
    """

    stop: Stop
    paths: Paths
    steps: np.ndarray

    def pick(self, per_state: np.ndarray) -> np.ndarray:
        """Selects the last state of each of the first n rows from their [n, T + 1, ...] values."""
        return per_state[np.arange(len(per_state)), self.steps[: len(per_state)]]


def batches(model: Model, part: Part, stop: Stop, size: int | None = None) -> Iterator[Batch]:
    """Opens the part's cases under `stop`, a block at a time."""
    count = len(part.rows)
    limits, size = staked(resolve(model, stop, count), part.stakes), size or chunk_size(count)
    for rows in blocks(count, size):
        yield Batch(part.policy, model.catalog, take(limits, rows), take(part.rows.values, rows), size)


def outcome_of(model: Model, parts: Iterable[Part], stop: Stop, size: int | None = None) -> Array:
    """How the parts' rows end under `stop`. `stopped_at` is left out, as only some policies have one."""
    outcomes = [batch.run(model.error_costs) for part in parts for batch in batches(model, part, stop, size)]
    return concatenate([outcome.replace(stopped_at=None) for outcome in outcomes])


def answers_of(outcome: Outcome) -> np.ndarray:
    """[B, A] the classes' probabilities, or a number's `NUMBER_FIELDS`."""
    if outcome.probs is not None:
        return outcome.probs
    return np.stack([getattr(outcome, name) for name in NUMBER_FIELDS], axis=1)


def record_paths(model: Model, part: Part, stop: Stop, size: int) -> Paths:
    """Runs rows under `stop`, classifying each case in every state on its way."""
    paths = concatenate([_record(model, batch) for batch in batches(model, part, stop, size)])
    confidence, worth = paths.confidence, paths.worth
    if part.stakes is not None:
        # These are the values at which a case of the typical stake would stop where this one does.
        scaled = np.maximum(1 - (1 - confidence) * part.stakes[:, None], np.finfo(np.float32).eps)
        confidence, worth = np.where(confidence > 0, scaled, confidence), worth * part.stakes[:, None]
    return paths.replace(
        confidence=np.maximum.accumulate(confidence, axis=1), worth=np.minimum.accumulate(worth, axis=1)
    )


def _record(model: Model, batch: Batch) -> Paths:
    shape = len(batch.open), model.catalog.max_steps + 1
    paths = Paths(
        confidence=np.full(shape, np.inf, np.float32),
        worth=np.full(shape, np.inf, np.float32),
        spent=np.zeros(shape, np.int32),
        answers=np.zeros((*shape, len(model.classes or NUMBER_FIELDS)), np.float32),
    )
    while len(reached := batch.open):
        index, outcome = batch.index, batch.finish(model.error_costs, reached)
        paths.spent[reached, index], paths.answers[reached, index] = outcome.spent, answers_of(outcome)
        if batch.done:
            break
        proposals = batch.advance()
        went_on = np.isin(reached, batch.open)
        tested = np.where(
            proposals.confidence == 0, model.target.confidence_of(outcome), proposals.confidence
        )
        paths.confidence[batch.open, index] = tested[went_on]
        paths.worth[batch.open, index] = proposals.worth[went_on]
    return paths


def _ends(outcome: Outcome) -> Paths:
    """Paths of the last state alone, for a `Stop` that nothing cuts short. Classifying is most of a pass."""
    never = np.full((len(outcome.spent), 1), np.inf, np.float32)
    spent, answers = outcome.spent[:, None], answers_of(outcome)[:, None]
    return Paths(confidence=never, worth=never, spent=spent, answers=answers)


def planned_budgets(model: Model, base: Stop) -> list[float]:
    """The prices of the policy's `panels`, with what `base` requires, that are below its own budget."""
    prices = {
        model.modalities.price_of([*np.flatnonzero(panel).tolist(), *base.require])
        for panel in model.policy.panels()
    }
    # In rounds, a fee may be paid more than once.
    fits = not resolve(model, base, 1).in_rounds.any()
    return sorted(price for price in prices if fits and (base.budget is None or price < base.budget))


def sweep(model: Model, trial: Trial, base: Stop) -> Iterator[Candidate]:
    """Yields variations of `base` in `confidence` and `tradeoff`, from buying nothing to the lowest error."""
    size = chunk_size(min(len(part.rows) for part in trial.parts))

    def run(tradeoff: float) -> tuple[Stop, Paths]:
        stop = base.replace(confidence=None, tradeoff=tradeoff or None)
        held_out, own, learned = (
            [record_paths(model, part, stop, size) for part in parts]
            for parts in (trial.held_out, trial.own, trial.learned)
        )
        for fold, paths in enumerate(list(learned)):
            held_out[fold], learned[fold] = (_aligned(p, paths, own[0]) for p in (held_out[fold], paths))
        return stop, concatenate(held_out + own + learned)

    # A panel can be worth more than its parts, which no tradeoff would find.
    for budget in planned_budgets(model, base):
        stop = base.replace(confidence=None, tradeoff=None, budget=budget)
        yield _cut(stop, _ends(outcome_of(model, trial.parts, stop, size)))
    operating_points = [float(tradeoff) for tradeoff in model.policy.tradeoffs()]
    for point in operating_points:
        stop, paths = run(point)
        yield from _by_confidence(stop, paths, _CUTS)
        if point < max(operating_points):
            continue
        worths = paths.worth[(paths.confidence < np.inf) & (paths.worth > point)]
        if resolve(model, base, 1).in_rounds.any():
            # A tradeoff ends a round early and not the case, so it changes the rest of the path.
            for tradeoff in _cuts(worths, _CUTS_IN_ROUNDS, np.inf):
                yield from _by_confidence(*run(tradeoff), _CUTS_IN_COMBINATION)
            continue
        confidences = _cuts(paths.confidence, _CUTS_IN_COMBINATION, 1.0)
        for tradeoff in _cuts(worths, _CUTS, np.inf):
            worthwhile = paths.worth >= np.float32(tradeoff)
            for confidence in (None, *confidences):
                yield _cut(stop.replace(confidence=confidence, tradeoff=tradeoff), paths, worthwhile)


def _aligned(paths: Paths, learned: Paths, own: Paths) -> Paths:
    """A fold's `paths`, with confidence and worth on the scale of the model's `own`.

    Each fit has its own scale. Two values correspond if, as limits, they let the two policies spend the same
    on rows that they have learned from.
    """
    aligned = {}
    for name, sign in (("confidence", 1), ("worth", -1)):
        (levels, spent), (own_levels, own_spent) = (
            _spending(p, sign * getattr(p, name)) for p in (learned, own)
        )
        values = sign * getattr(paths, name)
        if len(levels) and len(own_levels):
            halfway = np.interp(values, levels, spent - np.diff(spent, prepend=0) / 2)
            matched = own_levels[np.searchsorted(own_spent[:-1], halfway)]
            aligned[name] = sign * np.where(np.isfinite(values), matched, values)
    return paths.replace(**aligned)


def _spending(paths: Paths, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct [B, T + 1] values, rising, and the mean bill for the purchases made at up to each."""
    made = ((paths.confidence < np.inf) & np.isfinite(values))[:, :-1]
    levels, ranks = np.unique(values[:, :-1][made], return_inverse=True)
    return levels, np.cumsum(np.bincount(ranks, np.diff(paths.spent)[made])) / len(values)


def _by_confidence(stop: Stop, paths: Paths, count: int) -> Iterator[Candidate]:
    for confidence in (None, 0.0, *_cuts(paths.confidence, count, 1.0)):
        yield _cut(stop.replace(confidence=confidence), paths)


def _cut(stop: Stop, paths: Paths, worthwhile: np.ndarray | bool = True) -> Candidate:
    unsure = paths.confidence < np.float32(np.inf if stop.confidence is None else stop.confidence)
    return Candidate(stop=stop, paths=paths, steps=(unsure & worthwhile).sum(axis=1, dtype=np.int16))


def _cuts(values: np.ndarray, count: int, most: float) -> list[float]:
    """Short decimals in the gaps between the values, spread evenly by rank."""
    ordered = np.sort(values[np.isfinite(values) & (values > 0)]).astype(np.float64)
    gaps = np.flatnonzero(ordered[1:] > ordered[:-1] * (1 + 4 * _CLEARANCE))
    if not len(gaps):
        return []
    nearest = np.searchsorted(gaps, np.linspace(0, len(ordered), count)).clip(max=len(gaps) - 1)
    cuts = [_shortest_between(*ordered[gap : gap + 2]) for gap in np.unique(gaps[nearest])]
    return [cut for cut in cuts if cut <= most]


def _shortest_between(low: float, high: float) -> float:
    roundings = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
    return next(cut for cut in roundings if low * (1 + _CLEARANCE) < cut < high * (1 - _CLEARANCE))
