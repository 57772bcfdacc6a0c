"""Learn-then-Test (Angelopoulos et al. 2021): plan on some rows, and vouch on others that chose nothing.

A *sequence* lists `Stop`s from the safest to the boldest. They are tested in turn until one fails, which is
no riskier than one test. If there are two sequences, the second is the fallback, and they share the risk.
"""

import dataclasses
import statistics
from collections.abc import Sequence

import numpy as np

from dmp_jax.core.aim import Aim
from dmp_jax.core.stop import Stop
from dmp_jax.stopping import bounds, thresholds
from dmp_jax.stopping.frontier import Frontier, Point, UnmetAim, efficient
from dmp_jax.stopping.sweep import outcome_of
from dmp_jax.stopping.trial import Part

# The part of the risk that is kept for the fallback.
_FALLBACK_SHARE = 0.2
# Under referral, the fallback starts from this share of the answers that the first sequence starts from.
_FALLBACK_ANSWERS = 0.5
# The longest sequence; each test is a pass over the rows.
_MOST_TESTS = 30
# A planned mean bill keeps this many standard errors of the planning rows under its cap, and this many of the
# vouching rows, which is about what the test by betting takes.
_PLANNING_ERRORS, _VOUCHING_ERRORS = 1.0, 3.0
# Evidence that is weaker by this share is preferred if it rests on more answers.
_NEARLY_AS_STRONG = 0.15


@dataclasses.dataclass(frozen=True, kw_only=True)
class Voucher:
    """Independent rows of equal weight that had no part in the model or the plan.

    Attributes:
        part: the rows, with the model's own policy.
        table_rows: the size of the table that they were set aside from, for the advice in a refusal.
    """

    part: Part
    table_rows: int

    def assure(self, frontier: Frontier, aim: Aim) -> Stop:
        """The boldest planned `Stop` whose demands these rows show."""
        assert aim.assurance is not None
        sequences = self._plan(frontier, aim)
        shares = [1.0] if len(sequences) == 1 else [1 - _FALLBACK_SHARE, _FALLBACK_SHARE]
        for sequence, share in zip(sequences, shares, strict=True):
            passed = None
            try:
                for stop in sequence:
                    passed = self._vouch(frontier, stop, aim, share * (1 - aim.assurance))
            except UnmetAim as unmet:
                refusal = f"with an assurance of {aim.assurance:g}, {unmet}"
            if passed is not None:
                return passed
        raise UnmetAim(
            refusal, frontier.with_thresholds(efficient(frontier.affordable(aim))[-1].candidate, aim)
        )

    def _plan(self, frontier: Frontier, aim: Aim) -> list[list[Stop]]:
        points = frontier.affordable(aim)
        if aim.mean_cost is None or _largest_bill(frontier, frontier.base) <= aim.mean_cost:
            bold = safe = efficient(points)
            if aim.specificity is None or aim.refer:
                bold = []
        else:
            # Under a hard budget the mean bill needs no test.
            safe = efficient(frontier.under_budget(aim.mean_cost).affordable(aim))
            if aim.sensitivity is not None or aim.error is not None:
                points = [
                    point for point in points if self._likely_bill(frontier, point, aim) <= aim.mean_cost
                ]
            bold = efficient(points)
            if not aim.seeks_cheapest:
                bold = [point for point in bold if point.loss < safe[-1].loss]
        if aim.specificity is not None and not aim.refer:
            cheapest = bold and frontier.cheapest(bold, self._with_margins(frontier, aim))
            bold = [cheapest] if cheapest else [point for point in bold[-1:] if point.loss < safe[-1].loss]
        safe = safe if aim.error is not None else safe[-1:]
        if aim.refer and aim.error is not None and not bold:
            return [_sequence(frontier, safe, aim, caution) for caution in (1.0, _FALLBACK_ANSWERS)]
        return [_sequence(frontier, side, aim) for side in (bold, safe) if side]

    def _likely_bill(self, frontier: Frontier, point: Point, aim: Aim) -> float:
        """The lowest mean bill that the rows are likely to show for this point."""
        assert aim.assurance is not None
        planning, vouching = len(frontier.trial.labels), len(self.part.rows)
        errors = _PLANNING_ERRORS / planning**0.5 + _VOUCHING_ERRORS / vouching**0.5
        # Even if every bill is the same, the test must allow for rare and dear cases that it has not met.
        unmet = 2 * _largest_bill(frontier, frontier.base) * -np.log1p(-aim.assurance) / vouching
        return point.bill + max(errors * frontier.bills(point.candidate)[:planning].std(), unmet)

    def _with_margins(self, frontier: Frontier, aim: Aim) -> Aim:
        """The sensitivity and specificity to plan for, if the rows are likely to show those of `aim`."""
        assert aim.assurance is not None
        ill = np.sum(self.part.rows.labels == frontier.model.classes.index(aim.positive))
        errors = statistics.NormalDist().inv_cdf((1 + aim.assurance) / 2) + _PLANNING_ERRORS
        counts = {"sensitivity": ill, "specificity": len(self.part.rows) - ill}
        shares = {name: getattr(aim, name) for name in counts}
        margins = {name: errors * np.sqrt(s * (1 - s) / max(counts[name], 1)) for name, s in shares.items()}
        return aim.replace(**{name: min(1.0, shares[name] + margins[name]) for name in counts})

    def _vouch(self, frontier: Frontier, stop: Stop, aim: Aim, risk: float) -> Stop:
        """`stop` with any thresholds that the aim needs, if the rows show every demand."""
        model, labels = frontier.model, self.part.rows.labels
        outcome = outcome_of(model, [self.part], stop)
        bills, most = model.catalog.prices.money(outcome.spent), _largest_bill(frontier, stop)
        if aim.mean_cost is not None and not bounds.shows_mean(bills, aim.mean_cost, most, risk):
            raise UnmetAim(f"the rows cannot show a mean bill of {aim.mean_cost:g}")
        if aim.error is not None:
            self._check("error", aim.error, (outcome.class_index != labels)[~outcome.referred], risk)
        if aim.sensitivity is None:
            return stop
        index = model.classes.index(aim.positive)
        scores, ill = outcome.probs[:, index].astype(np.float64), labels == index
        risk /= 1 if aim.specificity is None else 2
        found_from = self._keeping("sensitivity", aim.sensitivity, scores[ill], risk)
        if aim.specificity is None:
            return thresholds.with_thresholds(stop, aim, found_from, None)
        if not aim.refer:
            self._check("specificity", aim.specificity, scores[~ill] >= found_from, risk)
        cleared_below = 1 - self._keeping("specificity", aim.specificity, 1 - scores[~ill], risk)
        return thresholds.with_thresholds(stop, aim, found_from, cleared_below)

    def _keeping(self, name: str, share: float, scores: np.ndarray, risk: float) -> float:
        """The highest level that this share of new scores is shown to reach."""
        lost = self._check(name, share, np.zeros(len(scores), bool), risk)
        return float(np.sort(scores)[lost] * (1 - thresholds.CLEARANCE))

    def _check(self, name: str, demand: float, failed: np.ndarray, risk: float) -> int:
        """How many of these rows may fail. If more did, the refusal says what they show."""
        share, count, failures = demand if name == "error" else 1 - demand, len(failed), int(failed.sum())
        if failures <= (allowed := bounds.failures_allowed(count, share, risk)):
            return allowed
        bound = bounds.upper_bound(failures, count, risk)
        shown = f"an error of {bound:.3f}" if name == "error" else f"a {name} of {1 - bound:.3f}"
        needed = bounds.rows_needed(failures / max(count, 1), share, risk)
        advice = "More rows are unlikely to show it; ask for less"
        if needed is not None:
            rows = float(f"{self.table_rows * max(needed, count + 1) / max(count, 1):.2g}")
            advice = f"It would take a table of about {max(rows, self.table_rows + 1):,.0f} rows, or more"
        cases = {"error": "answered", "sensitivity": "positive", "specificity": "negative"}[name]
        raise UnmetAim(
            f"the {count:,} {cases} cases that were set aside to vouch can show {shown}, but not {demand:g}. "
            f"{advice}"
        )


def _sequence(frontier: Frontier, points: Sequence[Point], aim: Aim, caution: float = 1.0) -> list[Stop]:
    """What to test of `efficient` points. A sensitivity's sequence is its thresholds, so it takes one."""
    best = points[-1].candidate
    if aim.sensitivity is not None:
        return [best.stop]
    if aim.error is None:
        return _thinned([point.candidate.stop for point in points])
    if not aim.refer:
        return _thinned([point.candidate.stop for point in reversed(points)])
    # Few answers show little, so the sequence starts where the evidence is expected to be strongest.
    doubts, wrong = frontier.doubts(best)
    order = np.argsort(doubts, kind="stable")
    expected = (wrong + doubts * (wrong.sum() + 1) / (doubts.sum() + 1)) / 2
    evidence = np.cumsum(aim.error - expected[order]) / np.sqrt(np.arange(1, len(order) + 1))
    start = np.flatnonzero(evidence >= evidence.max() - _NEARLY_AS_STRONG * abs(evidence.max()))[-1]
    levels = np.unique(doubts[order][int(caution * start) :]) * (1 + thresholds.CLEARANCE)
    return _thinned([best.stop.replace(refer_above=min(1.0, level)) for level in levels.tolist()])


def _thinned(stops: list[Stop]) -> list[Stop]:
    return [stops[i] for i in np.unique(np.linspace(0, len(stops) - 1, _MOST_TESTS).round().astype(int))]


def _largest_bill(frontier: Frontier, stop: Stop) -> float:
    model = frontier.model
    book = model.catalog.book
    # A fee that is charged per round may be paid with every purchase.
    ticks = book.due_together(book.costless, np.ones(book.num_modalities, bool), np.False_)[1]
    most = float(book.prices.money(ticks))
    return most if stop.budget is None else min(most, float(stop.budget))
