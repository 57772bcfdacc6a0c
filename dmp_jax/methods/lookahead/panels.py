"""Searches for the best panel at each budget, and keeps as openings those that beat buying one by one.

Gain per price misses a set that is worth more than its parts, and the networks that forecast gains do not
know what the other predictors can read. So the candidates are judged by the final classifier.
"""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from dmp_jax.core.catalog import revealed
from dmp_jax.core.node import sampled, take
from dmp_jax.core.target import truth
from dmp_jax.inference.batch import map_rows
from dmp_jax.methods.lookahead.forecaster import Forecaster
from dmp_jax.methods.lookahead.openings import SLOTS, Openings
from dmp_jax.methods.lookahead.policy import PurchasePolicy
from dmp_jax.methods.lookahead.rollouts import RolloutSetup, roll_out, squared_errors, standard_error
from dmp_jax.methods.predictors.blend import Blend
from dmp_jax.methods.predictors.neighbours import most_rows
from dmp_jax.training.task import Rows, Task

# These bound the search: the modalities that it combines, the panels that it extends, and a panel's size.
_SHORTLIST, _BEAM, _LARGEST = 14, 3, 8
# How many panels for each budget the final classifier judges.
_FINALISTS = 3
# Larger budgets are not tried once buying one by one has won so many times in a row.
_PATIENCE = 3
# In standard errors of the paired difference: how clearly an opening must win.
_MARGIN = 1.0
# How many near rows judge a panel, and on how many features at most: a k-d tree is slow on more.
_NEAREST, _MOST_FEATURES = 8, 12


class Level(NamedTuple):
    """A budget in ticks, and the [M] panels that do best within it, the best first."""

    ticks: int
    panels: list[np.ndarray]


class Entry(NamedTuple):
    """An [M] panel, with its price in ticks and its squared error."""

    ticks: int
    loss: float
    panel: np.ndarray


_by_loss = operator.attrgetter("loss")


@jax.jit
def _estimates(forecaster: Forecaster, features: np.ndarray, present: np.ndarray) -> np.ndarray:
    return forecaster.target.estimate(jax.vmap(forecaster.prediction)(features, present))


def find_levels(
    rng: np.random.Generator, policy: PurchasePolicy, setup: RolloutSetup, task: Task, num_rows: int
) -> list[Level]:
    """A beam search over the modalities that the policy buys most. A level with no panels ends the list."""
    book, count = setup.catalog.book, setup.catalog.num_modalities
    judged = sampled(len(task.train), num_rows)
    rows = take(task.train, judged)
    use = roll_out(rng, policy, setup, rows).acquired.mean(axis=(0, 1)) * ~book.free
    shortlist, shared = np.argsort(-use, kind="stable")[:_SHORTLIST], jax.device_put((policy.forecaster,))
    found: dict[bytes, Entry] = {}

    def widened(panels: list[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
        for wider in (panel | book.requirements[m, :count] for panel in panels for m in shortlist):
            ticks, fits = int(book.bill(book.items(wider))), np.sum(wider & ~book.free) <= setup.horizon
            if fits and 0 < ticks <= setup.limits.budget:
                yield ticks, wider

    def extend(panels: list[np.ndarray]) -> list[Entry]:
        before = len(found)
        for ticks, wider in widened(panels):
            if wider.tobytes() not in found:
                per_row = rows.features, revealed(setup.catalog, wider) & rows.values.present
                estimates = map_rows(_estimates, shared, per_row, np.arange(len(rows)), setup.chunk)
                loss = squared_errors(estimates, rows).mean()
                found[wider.tobytes()] = Entry(ticks, float(loss), wider)
        return list(found.values())[before:]

    # Every pair is tried.
    latest = singles = extend([book.free])
    for size in range(1, _LARGEST):
        kept = [*sorted(latest, key=_by_loss)[:_BEAM], *_front(latest, _BEAM)]
        latest = extend([panel for *_, panel in (latest if size == 1 else kept)])

    # The networks miss fine structure that the vote can read, so near rows judge one more chain of panels.
    others = np.setdiff1d(sampled(len(task.train), most_rows(rows)), judged)
    if singles and len(others) >= len(rows):
        stored = take(task.train, others)

        def near_loss(panel: np.ndarray) -> float:
            return loss_of_near_rows(stored, rows, revealed(setup.catalog, panel), task.num_estimates)

        for entry in grow_chain(min(singles, key=_by_loss).panel, widened, near_loss):
            name = entry.panel.tobytes()
            found[name] = min(found.get(name, entry), entry, key=_by_loss)

    ranked = sorted(found.values(), key=_by_loss)
    levels = [
        Level(budget, [panel for ticks, _, panel in ranked if ticks <= budget][:_FINALISTS])
        for budget, *_ in _front(ranked, SLOTS - 1)
    ]
    end = min(levels[-1].ticks * 5 // 4, int(setup.limits.budget)) + 1 if levels else 0
    return [*levels, Level(end, [])]


def grow_chain(
    panel: np.ndarray,
    widened: Callable[[list[np.ndarray]], Iterable[tuple[int, np.ndarray]]],
    loss_of: Callable[[np.ndarray], float],
) -> Iterator[Entry]:
    """Widens the panel by its best addition, again and again, while that lowers the loss."""
    least = np.inf
    for _ in range(1, _LARGEST):
        tried = [
            Entry(ticks, loss_of(wider), wider) for ticks, wider in widened([panel]) if any(wider != panel)
        ]
        if not tried or (best := min(tried, key=_by_loss)).loss >= least:
            return
        yield best
        _, least, panel = best


def loss_of_near_rows(stored: Rows, rows: Rows, read: np.ndarray, num_estimates: int) -> float:
    """The squared error on `rows` of the mean of the `stored` ones that are nearest on these [F] features."""
    from scipy.spatial import KDTree

    if not 0 < read.sum() <= _MOST_FEATURES:
        return np.inf
    _, near = KDTree(stored.features[:, read]).query(rows.features[:, read], _NEAREST)
    shares = stored.weights[near] / stored.weights[near].sum(axis=1, keepdims=True)
    estimates = np.einsum("nk,nke->ne", shares, truth(stored.labels[near], num_estimates))
    return float(squared_errors(estimates, rows).mean())


def _front(entries: list[Entry], most: int) -> list[Entry]:
    """By rising price, the entries that beat all cheaper ones; of those, the `most` that do so by most."""
    front, drops, best = [], [], np.inf
    for entry in sorted(entries, key=lambda entry: entry[:2]):
        if entry.loss < best:
            front.append(entry)
            drops.append(best - entry.loss)
            best = entry.loss
    return [front[place] for place in sorted(np.argsort(drops)[-most:])]


def choose_openings(
    policy: PurchasePolicy, blend: Blend, setup: RolloutSetup, levels: list[Level], validation: Rows
) -> Openings:
    """For each level: nothing, one of its panels, or the opening of the level before and then free choice."""
    book, nothing = setup.catalog.book, np.zeros(setup.catalog.num_modalities, bool)

    def losses(opening: np.ndarray, budgets: np.ndarray) -> np.ndarray:
        """[N] the final classifier's squared errors under [N] hard budgets."""
        opened = policy.replace(openings=Openings.of(book, [0], [opening]))
        found = roll_out(np.random.default_rng(0), opened, setup, validation, budgets=budgets)
        last = take(found, (slice(None), -1))
        return squared_errors(blend.estimates(validation, last.present, last.acquired), validation)

    chosen: list[np.ndarray] = []
    for level, following in itertools.pairwise(levels):
        if len(chosen) >= _PATIENCE and not np.any(chosen[-_PATIENCE:]):
            break
        budgets = np.linspace(level.ticks, following.ticks - 1, len(validation)).round()
        candidates = [*level.panels, *[panel for panel in chosen if panel.any()][-1:]]
        plain = losses(nothing, budgets)
        gains = np.array([plain - losses(panel, budgets) for panel in candidates])
        sure = gains.mean(axis=1) - _MARGIN * standard_error(gains.T)
        chosen.append(candidates[sure.argmax()] if sure.max() > 0 else nothing)
    return Openings.of(book, [level.ticks for level in levels], chosen)
