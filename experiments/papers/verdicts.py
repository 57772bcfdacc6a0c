"""Whether each target, and each paper's main claim, holds in a set of results."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from dmp_jax.datasets import DATUM_WISE_SETS
from experiments.datum_wise import accuracies
from experiments.papers import published
from experiments.papers.contenders import LABELS
from experiments.papers.error_and_cost import cost_digits, half_cost
from experiments.papers.published import CONSTRAINED, L1_SVM, PAPER_DMP, SPARSITIES, UNCONSTRAINED
from experiments.papers.runs import Record, Results

# A target is met if either reading of a set meets it. The paper's claim is judged on each.
_READINGS = {
    "Letter": ("letter",),
    "Landsat": ("landsat",),
    "Forest": ("forest_binary", "forest"),
    "CIFAR-10": ("cifar10_binary", "cifar10"),
    "Scene": ("scene",),
}
# How far below its published accuracy, in points, DWSC may be and still count as reproduced.
_ALLOWED_POINTS = 3
# Two methods whose errors differ by fewer standard errors than this are called level.
_STANDARD_ERRORS = 2


@dataclasses.dataclass(frozen=True)
class Finding:
    """One comparison. `holds` is None without results, and `provisional` with fewer than are needed."""

    subject: str
    holds: bool | None = None
    evidence: str = ""
    provisional: bool = False

    @property
    def word(self) -> str:
        if self.holds is None:
            return "not run"
        return ("yes" if self.holds else "**no**") + (" (provisional)" if self.provisional else "")


@dataclasses.dataclass(frozen=True)
class Verdict:
    """A statement, which holds if each of its parts has a finding that holds."""

    statement: str
    parts: dict[str, list[Finding]]

    @property
    def findings(self) -> list[Finding]:
        return [finding for part in self.parts.values() for finding in part]

    @property
    def sentence(self) -> str:
        if all(finding.holds is None for finding in self.findings):
            return "Not run."
        held: list[str] = []
        failed: list[str] = []
        undecided: list[str] = []
        for name, part in self.parts.items():
            settled = [None if finding.provisional else finding.holds for finding in part]
            (held if any(settled) else undecided if None in settled else failed).append(name)
        opening = "**Does not hold.**" if failed else "Not decided." if undecided else "**Holds.**"
        if not failed and not undecided:
            return opening
        groups = {"Fails": failed, "Holds": held, "Too few runs": undecided}
        return " ".join(
            [opening, *(f"{word}: {'; '.join(names)}." for word, names in groups.items() if names)]
        )


def dmp_paper(results: Results) -> list[Verdict]:
    def over_sets(statement: str, find: Callable[[Results, str], Finding], *names: str) -> Verdict:
        parts = {name: [find(results, dataset) for dataset in _READINGS[name]] for name in names or _READINGS}
        return Verdict(statement, parts)

    def over_readings(statement: str, point: str) -> Verdict:
        datasets = [dataset for readings in _READINGS.values() for dataset in readings]
        return Verdict(statement, {published.title(d): [_dmp_leads(results, d, point)] for d in datasets})

    return [
        over_readings("The DMP paper's claim: at its best, DMP errs less than each of its rivals", "lowest"),
        over_readings("The same, with every method held to half of DMP's published cost", "half"),
        over_sets(
            "DMP is within the paper's standard deviation of its published error, or better", _reproduced
        ),
        over_sets("Lookahead errs less than the published DMP", _lookahead_leads),
        over_sets(
            "Lookahead does so at no more than half the published cost", _lookahead_halves, "Forest", "Scene"
        ),
    ]


def datum_wise_paper(results: Results) -> list[Verdict]:
    def over_sparsities(statement: str, find: Callable[..., Finding], *methods: str) -> Verdict:
        return Verdict(statement, {f"sparsity {at}": [find(results, *methods, at)] for at in SPARSITIES})

    claim = f"The datum-wise paper's claim: at equal sparsity, {UNCONSTRAINED} is on average as accurate as"
    close = f"is on average no more than {_ALLOWED_POINTS} points below its published accuracy"
    original = [LABELS["datum_wise_2011"], LABELS["datum_wise_con_2011"]]
    return [
        over_sparsities(f"{claim} {L1_SVM}, or more", _datum_wise_leads, UNCONSTRAINED, L1_SVM),
        over_sparsities("The same, against LARS", _datum_wise_leads, UNCONSTRAINED, LABELS["lars"]),
        over_sparsities(
            f"The same, for {original[0]} against {L1_SVM}", _datum_wise_leads, original[0], L1_SVM
        ),
        *(
            over_sparsities(f"{method} {close}", _near_published, method)
            for method in (UNCONSTRAINED, CONSTRAINED, *original)
        ),
    ]


def _comparable(results: Results, dataset: str, method: str) -> list[Record]:
    return [record for record in results.of(dataset, method) if record["comparable"]]


def _mean(records: Sequence[Record], point: str = "lowest") -> np.ndarray:
    """The error and the cost."""
    return np.mean([record[point] for record in records], axis=0)


def _finding(dataset: str, holds: bool, evidence: str, repeats: int, complete: bool = True) -> Finding:
    needed = published.repeats_needed(dataset)
    evidence += f"; repeats: {repeats}" + (f" of {needed}" if repeats < needed else "")
    return Finding(published.title(dataset), bool(holds), evidence, repeats < needed or not complete)


def _reproduced(results: Results, dataset: str) -> Finding:
    if not (records := _comparable(results, dataset, PAPER_DMP)):
        return Finding(published.title(dataset))
    error, theirs = _mean(records)[0], published.error_and_cost(dataset)[PAPER_DMP][0]
    deviation = published.dmp_deviation(dataset)
    evidence = f"{error:.3f} against {theirs:.3f} + {deviation:.3f}"
    return _finding(dataset, error <= theirs + deviation, evidence, len(records))


def _lookahead_leads(results: Results, dataset: str) -> Finding:
    if not (records := _comparable(results, dataset, LABELS["lookahead"])):
        return Finding(published.title(dataset))
    error, theirs = _mean(records)[0], published.error_and_cost(dataset)[PAPER_DMP][0]
    return _finding(dataset, error < theirs, f"{error:.3f} against {theirs:.3f}", len(records))


def _lookahead_halves(results: Results, dataset: str) -> Finding:
    if not (records := _comparable(results, dataset, LABELS["lookahead"])):
        return Finding(published.title(dataset))
    (error, cost), theirs = _mean(records, "half"), published.error_and_cost(dataset)[PAPER_DMP][0]
    most, digits = half_cost(dataset), cost_digits(dataset)
    evidence = f"{error:.3f} @ {cost:.{digits}f} against {theirs:.3f} @ {most:g}"
    return _finding(dataset, error < theirs and cost <= most, evidence, len(records))


def _dmp_leads(results: Results, dataset: str, point: str) -> Finding:
    """Against the paper's own rivals on that set, over the repeats that all of them have."""
    rivals = [method for method in published.error_and_cost(dataset) if method != PAPER_DMP]
    runs = {m: records for m in [PAPER_DMP, *rivals] if (records := _comparable(results, dataset, m))}
    if PAPER_DMP not in runs or len(runs) == 1:
        return Finding(published.title(dataset))
    shared = set.intersection(*({record["repeat"] for record in records} for records in runs.values()))
    if not shared:
        return Finding(published.title(dataset))
    runs = {m: [r for r in records if r["repeat"] in shared] for m, records in runs.items()}
    means = {m: _mean(records, point) for m, records in runs.items()}
    ours = means.pop(PAPER_DMP)
    best, digits = min(means, key=lambda method: means[method][0]), cost_digits(dataset)
    evidence = (
        f"{ours[0]:.3f} @ {ours[1]:.{digits}f} against {means[best][0]:.3f} @ {means[best][1]:.{digits}f}"
    )
    evidence += f" for {best}, the best rival"
    gaps = [one[point][0] - other[point][0] for one, other in zip(runs[PAPER_DMP], runs[best], strict=True)]
    if len(gaps) > 1 and abs(np.mean(gaps)) < _STANDARD_ERRORS * np.std(gaps, ddof=1) / len(gaps) ** 0.5:
        evidence += "; level, within two standard errors"
    if absent := [method for method in rivals if method not in means]:
        evidence += f"; no result for {', '.join(absent)}"
    leads = ours[0] < means[best][0]
    # A rival that is missing could only take the lead away.
    return _finding(dataset, leads, evidence, len(shared), complete=not (leads and absent))


def _near_published(results: Results, method: str, sparsity: float) -> Finding:
    pairs, complete = [], True
    for dataset in DATUM_WISE_SETS:
        if (theirs := published.accuracy(dataset, method, sparsity)) is None:
            continue
        ours = accuracies(results, dataset, method, [sparsity])
        complete &= len(ours) >= published.repeats_needed(dataset)
        pairs += [(ours.mean(), theirs)] if len(ours) else []
    return _averaged(sparsity, pairs, _ALLOWED_POINTS, complete)


def _datum_wise_leads(results: Results, method: str, rival: str, sparsity: float) -> Finding:
    pairs, complete = [], True
    for dataset in DATUM_WISE_SETS:
        ours, theirs = (_by_repeat(results, dataset, one, sparsity) for one in (method, rival))
        shared = [(ours[repeat], theirs[repeat]) for repeat in ours if repeat in theirs]
        complete &= len(shared) >= published.repeats_needed(dataset)
        pairs += [tuple(np.mean(shared, axis=0))] if shared else []
    return _averaged(sparsity, pairs, 0, complete)


def _by_repeat(results: Results, dataset: str, method: str, sparsity: float) -> dict[int, float]:
    repeats = [record["repeat"] for record in results.of(dataset, method)]
    return dict(zip(repeats, accuracies(results, dataset, method, [sparsity])[:, 0], strict=True))


def _averaged(sparsity: float, pairs: Sequence[Sequence[float]], allowed: float, complete: bool) -> Finding:
    """Judges each set's (our accuracy, the other) by their means."""
    subject = f"Sparsity {sparsity}"
    if not pairs:
        return Finding(subject)
    ours, theirs = np.transpose(pairs)
    evidence = (
        f"{ours.mean():.1f} against {theirs.mean():.1f}; ahead on {np.sum(ours > theirs)} of {len(ours)} sets"
    )
    return Finding(subject, bool(ours.mean() >= theirs.mean() - allowed), evidence, not complete)
