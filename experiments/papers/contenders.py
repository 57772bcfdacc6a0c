"""The methods behind a table's rows: their names for `--methods`, their settings, and how each is fitted."""

import dataclasses
import re
import sys
from typing import Any, NamedTuple

import jax
import numpy as np

import dmp_jax as dmp
from dmp_jax import baselines
from dmp_jax.datasets import Dataset, Split
from dmp_jax.functional import Method
from dmp_jax.methods.lookup import method_from_text, with_settings
from experiments.papers import published
from experiments.papers.operating_points import OperatingPoints
from experiments.papers.projection import Projection
from experiments.papers.rescaled import RescaledL1SVM, RescaledLARS

_DRAWN_INITIAL = ("letter", "landsat")
# A fifth of the default's training, which makes 30 repeats of nine sets a matter of hours and not days.
LOOKAHEAD_EFFORT = 0.2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contender:
    """A method under its name in the tables. Its `repr` holds every setting, and keys its results."""

    label: str
    method: Method

    def fit(self, data: Dataset, split: Split, repeat: int) -> tuple[OperatingPoints, dict[str, Any]]:
        """The fitted model, and whatever was chosen on the way."""
        return _fit(self.method, split, repeat), {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PaperDMP(Contender):
    """DMP under the paper's protocol.

    Attributes:
        penalties: the values of λ, compared on the validation rows after short fits.
        trial_steps: the length of those fits.
        passes: the best is then fitted again, for this many passes over the rows.
        steps: the fewest and the most steps of that last fit.
        large_rows: on more training rows than this, DMP is far from settled after those steps.
        large_factor: so it then takes this many times as many.
    """

    method: dmp.DMP
    penalties: tuple[float, ...] = (0.1, 0.5, 0.9)
    trial_steps: int = 150
    passes: int = 10
    steps: tuple[int, int] = (400, 3000)
    large_rows: int = 30_000
    large_factor: int = 4

    def fit(self, data: Dataset, split: Split, repeat: int) -> tuple[OperatingPoints, dict[str, Any]]:
        method = self.method.replace(initial=initial_modality(data, split, repeat))
        trials = (method.replace(penalty=penalty, steps=self.trial_steps) for penalty in self.penalties)
        best = min((_fit(trial, split, repeat) for trial in trials), key=OperatingPoints.validation_score)
        steps = int(np.clip(self.passes * len(split.y_train) // method.batch_size, *self.steps))
        steps *= self.large_factor if len(split.y_train) > self.large_rows else 1
        if steps > self.trial_steps:
            longer = _fit(best.model.method.replace(steps=steps), split, repeat)
            best = min(best, longer, key=OperatingPoints.validation_score)
        return best, {name: getattr(best.model.method, name) for name in ("initial", "penalty", "steps")}


def initial_modality(data: Dataset, split: Split, repeat: int) -> int:
    """Drawn at random where the paper says so; otherwise the most informative group, or the cheapest."""
    if data.name in _DRAWN_INITIAL:
        return int(np.random.RandomState(repeat).randint(len(split.costs)))
    return 0 if data.grouped_by_gain else int(np.argmin(split.costs))


def _fit(method: Method, split: Split, repeat: int) -> OperatingPoints:
    model = dmp.fit(
        jax.random.key(repeat),
        split.x_train,
        split.y_train,
        split.modalities,
        method=method,
        validation=(split.x_val, split.y_val),
        progress=sys.stderr.isatty(),
    )
    return OperatingPoints(model, split)


_QUICK_DMP = {"width": 16, "steps": 150}
_QUICK_LOOKAHEAD = {"effort": 0.05, "keep_rows": False, "refit": False}
_QUICK_GRAPH = {"penalties": (0, 0.01, 0.1), "degree": 1}
_QUICK_DATUM_WISE = {"iterations": 2, "states": 200}
_DATUM_WISE_2011 = dmp.DatumWise(alpha=0.9, states=2000, masks="binomial")


class _Named(NamedTuple):
    """A method that `--methods` knows by name. `quick` holds the settings that `--quick` changes."""

    label: str
    colour: str
    method: Method
    quick: dict[str, Any]


_NAMED = {
    "dmp_paper": _Named(published.PAPER_DMP, "tab:red", dmp.DMP(objective="paper"), _QUICK_DMP),
    "dmp": _Named("DMP (default)", "tab:orange", dmp.DMP(), _QUICK_DMP),
    "lookahead": _Named("Lookahead", "tab:blue", dmp.Lookahead(effort=LOOKAHEAD_EFFORT), _QUICK_LOOKAHEAD),
    "fixed_order": _Named("FixedOrder", "tab:green", baselines.FixedOrder(), {"shortlist": 1}),
    "lptree": _Named("Lptree", "tab:brown", baselines.Lptree(), _QUICK_GRAPH),
    "dag": _Named("DAG", "tab:purple", baselines.DAG(), _QUICK_GRAPH),
    "cstc": _Named("CSTC", "tab:pink", baselines.CSTC(), {"penalties": (0.0003, 0.01), "depth": 2}),
    "astc": _Named("ASTC", "tab:cyan", baselines.ASTC(), {"depth": 2}),
    "greedy_miser": _Named("Greedy Miser", "tab:olive", baselines.GreedyMiser(), {"points": 3, "rounds": 10}),
    "datum_wise": _Named(published.UNCONSTRAINED, "tab:red", dmp.DatumWise(), _QUICK_DATUM_WISE),
    "datum_wise_con": _Named(
        published.CONSTRAINED, "tab:orange", dmp.DatumWise(constrained=True), _QUICK_DATUM_WISE
    ),
    "datum_wise_2011": _Named(
        published.UNCONSTRAINED + published.AS_IN_2011, "tab:purple", _DATUM_WISE_2011, _QUICK_DATUM_WISE
    ),
    "datum_wise_con_2011": _Named(
        published.CONSTRAINED + published.AS_IN_2011,
        "tab:brown",
        _DATUM_WISE_2011.replace(constrained=True),
        _QUICK_DATUM_WISE,
    ),
    # With the default's 12 penalties its curve would be coarser than DWSC's.
    "l1svm": _Named(published.L1_SVM, "tab:blue", RescaledL1SVM(points=40), {"points": 6}),
    "lars": _Named("LARS", "tab:green", RescaledLARS(), {"points": 6}),
    "pca": _Named("PCA", "tab:gray", Projection(), {}),
}
LABELS = {name: named.label for name, named in _NAMED.items()}
COLOURS = {named.label: named.colour for named in _NAMED.values()}


def contender(text: str, *, quick: bool = False) -> Contender:
    """One of the names above, perhaps with settings of its own, or anything that `dmp fit --method` takes."""
    typed, bracket, _ = text.partition("(")
    name = next((name for name in _NAMED if _plain(name) == _plain(typed)), None)
    if name is None:
        return Contender(label=text, method=method_from_text(text))
    label, _, method, quick_settings = _NAMED[name]
    if bracket:
        label, method, quick = text, with_settings(type(method), text, **vars(method)), False
    method = method.replace(**quick_settings) if quick else method
    if name != "dmp_paper":
        return Contender(label=label, method=method)
    assert isinstance(method, dmp.DMP)
    tuned = PaperDMP(label=label, method=method)
    return dataclasses.replace(tuned, penalties=tuned.penalties[:1], steps=(1, 1)) if quick else tuned


def contenders(text: str, *, quick: bool = False) -> list[Contender]:
    """Reads a list such as `dmp_paper,dmp(width=64,steps=500),my_module:Mine`."""
    texts, depth, start = [], 0, 0
    for index, character in enumerate(f"{text},"):
        depth += (character == "(") - (character == ")")
        if index == len(text) or (character == "," and not depth):
            texts.append(" ".join(text[start:index].split()))
            start = index + 1
    found = [contender(text, quick=quick) for text in texts if text]
    if not found:
        raise ValueError(f"--methods is empty; name some of {', '.join(_NAMED)}")
    return list({one.label: one for one in found}.values())


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
