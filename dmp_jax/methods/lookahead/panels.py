"""Searches for the best panel at each budget, and keeps as openings those that beat buying one by one.

Gain per price misses a set that is worth more than its parts, and the networks that forecast gains do not
know what the other predictors can read. So the candidates are judged by the final classifier.
"""

import itertools
from typing import NamedTuple

import jax
import numpy as np

from dmp_jax.core.catalog import revealed
from dmp_jax.core.node import take
from dmp_jax.inference.batch import map_rows
from dmp_jax.methods.lookahead.forecaster import Forecaster
from dmp_jax.methods.lookahead.openings import SLOTS, Openings
from dmp_jax.methods.lookahead.policy import PurchasePolicy
from dmp_jax.methods.lookahead.rollouts import RolloutSetup, roll_out, squared_errors, standard_error
from dmp_jax.methods.predictors.blend import Blend
from dmp_jax.training.task import Rows

# These bound the search: the modalities that it combines, the panels that it extends, and a panel's size.
_SHORTLIST, _BEAM, _LARGEST = 14, 3, 8
# How many panels for each budget the final classifier judges.
_FINALISTS = 3
# Larger budgets are not tried once buying one by one has won so many times in a row.
_PATIENCE = 3
# In standard errors of the paired difference: how clearly an opening must win.
_MARGIN = 1.0


class Level(NamedTuple):
    """A budget in ticks, and the [M] panels that do best within it, the best first."""

    ticks: int
    panels: list[np.ndarray]


@jax.jit
def _estimates(forecaster: Forecaster, features: np.ndarray, present: np.ndarray) -> np.ndarray:
    return forecaster.target.estimate(jax.vmap(forecaster.prediction)(features, present))


def find_levels(
    rng: np.random.Generator, policy: PurchasePolicy, setup: RolloutSetup, rows: Rows
) -> list[Level]:
    """A beam search over the modalities that the policy buys most. A level with no panels ends the list."""
    book, count = setup.catalog.book, setup.catalog.num_modalities
    use = roll_out(rng, policy, setup, rows).acquired.mean(axis=(0, 1)) * ~book.free
    shortlist, shared = np.argsort(-use, kind="stable")[:_SHORTLIST], jax.device_put((policy.forecaster,))
    found: dict[bytes, tuple[int, float, np.ndarray]] = {}

    def extend(panels: list[np.ndarray]) -> list[tuple[int, float, np.ndarray]]:
        before = len(found)
        for wider in (panel | book.requirements[m, :count] for panel in panels for m in shortlist):
            ticks, fits = int(book.bill(book.items(wider))), np.sum(wider & ~book.free) <= setup.horizon
            if fits and 0 < ticks <= setup.limits.budget and wider.tobytes() not in found:
                per_row = rows.features, revealed(setup.catalog, wider) & rows.values.present
                estimates = map_rows(_estimates, shared, per_row, np.arange(len(rows)), setup.chunk)
                loss = squared_errors(estimates, rows).mean()
                found[wider.tobytes()] = ticks, float(loss), wider
        return list(found.values())[before:]

    # Every pair is tried.
    latest = extend([book.free])
    for size in range(1, _LARGEST):
        kept = [*sorted(latest, key=lambda entry: entry[1])[:_BEAM], *_front(latest, _BEAM)]
        latest = extend([panel for *_, panel in (latest if size == 1 else kept)])

    ranked = sorted(found.values(), key=lambda entry: entry[1])
    levels = [
        Level(budget, [panel for ticks, _, panel in ranked if ticks <= budget][:_FINALISTS])
        for budget, *_ in _front(ranked, SLOTS - 1)
    ]
    end = min(levels[-1].ticks * 5 // 4, int(setup.limits.budget)) + 1 if levels else 0
    return [*levels, Level(end, [])]


def _front(entries: list[tuple[int, float, np.ndarray]], most: int) -> list[tuple[int, float, np.ndarray]]:
    """By rising price, the entries that beat all cheaper ones; of those, the `most` that do so by most."""
    front, drops, best = [], [], np.inf
    for entry in sorted(entries, key=lambda entry: entry[:2]):
        if entry[1] < best:
            front.append(entry)
            drops.append(best - entry[1])
            best = entry[1]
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
