"""Sizes Lookahead from the shape of the data, and lists the settings that validation chooses among."""

import dataclasses
import math

import numpy as np

from dmp_jax.methods.lookahead.screening import screen
from dmp_jax.methods.lookahead.trust import trusted_predictions
from dmp_jax.methods.predictions import Predictions
from dmp_jax.training.task import Task

# Training time grows with it, and random starts cover deeper states.
_LONGEST_ROLLOUT = 16
# These bound the first layer's size: over all features, and for one.
_PIECES_IN_ALL, _MOST_PIECES = 320, 32
# A modality wider than this is an embedding or an image: no single threshold in it matters.
_WIDEST_EXPANDED = 32
# A feature with fewer distinct values needs no pieces.
_FEWEST_LEVELS = 5
# The multiplications that the main training run may spend at an effort of 1.
_WORK = 1.4e12
# The usual range of rounds. A short run has fewer, so that each has about so many steps.
_ROUNDS, _FEWEST_ROUNDS, _STEPS_IN_ROUND = (8, 16), 4, 150
# On a wide table these bound the planner's steps times modalities, and the search's rows times features.
_PLANNER_WORK, _SEARCH_CELLS, _SEARCH_ROWS = 600_000, 2**20, (256, 1024)


@dataclasses.dataclass(frozen=True)
class Style:
    """One predictor's regularisation and encoding.

    Attributes:
        noise: the standard deviation added to its inputs in training.
        dropout: of its hidden units.
        detail: how strongly it reads the piece-by-piece code of each number.
        risk: a handicap in the trial, in rows' worth of squared error, so that a few lucky validation rows
            cannot choose a style that usually overfits.
    """

    noise: float
    dropout: float
    detail: float
    risk: float = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sizes:
    """How much of everything to use.

    Attributes:
        styles: the candidates, which are tried side by side.
        members: the predictors in the final ensemble.
        width: of each of them.
        trial_width: of each candidate.
        valuer_width: of the network that values purchases.
        batch_size: states in a batch.
        weight_decay: AdamW's.
        steps: of the main training run; the other runs take shares of it.
        planner_steps: of the planner's run, which takes about a twentieth of a fit's time.
        search_rows: on which the search for panels judges each.
        horizon: the most purchases in a training rollout. Random head starts cover deeper states.
        expanded: as in `Ensemble`.
        edges: as in `Ensemble`.
        predictions: as in `Ensemble`.
        screened: as in `ValuedEnsemble`.
    """

    styles: tuple[Style, ...]
    members: int
    width: int
    trial_width: int
    valuer_width: int
    batch_size: int
    weight_decay: float
    steps: int
    planner_steps: int
    search_rows: int
    horizon: int
    expanded: np.ndarray
    edges: np.ndarray
    predictions: Predictions | None
    screened: np.ndarray | None

    @classmethod
    def of(cls, task: Task, effort: float) -> "Sizes":
        num_rows, num_features = task.train.features.shape
        predictions = trusted_predictions(task)
        expanded, edges = _pieces(task, predictions)
        # What suits a table shrinks about as the standard error does.
        noise = min(0.5, 12 / num_rows**0.5)
        dropout = min(0.2, noise / 3)
        styles = (
            Style(noise, dropout, 1.0),
            Style(noise, dropout, 0.0),
            Style(noise / 10, dropout / 2, 1.0, risk=1.5),
            Style(noise * 2, dropout * 2, 0.0),
        )
        if num_rows < 8000:
            members, width, valuer_width, batch_size = 4, 48 if num_rows < 1000 else 96, 64, 256
            trial_width, steps = width, min(1200 + num_rows * 0.7, max(600, 3 * num_rows))
        else:
            members, width, valuer_width, batch_size = 1, 256, 128, 512
            trial_width, steps = 64, 7000
        inputs = 2 * num_features + edges[:, 1:].size
        outputs = 3 * task.catalog.num_modalities
        work = members * width * (inputs + 2 * width) + valuer_width * (2 * num_features + width + outputs)
        # Few classes are learned sooner, and trees then share the work.
        steps = min(steps * min(0.9, 0.45 + 0.1 * (task.num_classes or np.inf)), _WORK / (work * batch_size))
        main_steps = max(40, round(steps * effort))
        return cls(
            styles=styles,
            members=members,
            width=width,
            trial_width=trial_width,
            valuer_width=valuer_width,
            batch_size=batch_size,
            weight_decay=float(np.clip((200 / num_rows) ** 1.5, 0.05, 1.0)),
            steps=main_steps,
            planner_steps=min(
                main_steps // 2, math.ceil(effort * _PLANNER_WORK / task.catalog.num_modalities)
            ),
            search_rows=int(np.clip(_SEARCH_CELLS // num_features, *_SEARCH_ROWS)),
            horizon=min(task.horizon, _LONGEST_ROLLOUT),
            expanded=expanded,
            edges=edges,
            predictions=predictions,
            screened=screen(task),
        )

    def rounds(self, num_rows: int, most_states: int) -> int:
        """How often the main run gathers its examples afresh, given the most that a round can hold."""
        # The networks learn a round's rows by heart if those are few of the table's, or are seen twice.
        states = min((self.horizon + 1) * num_rows, most_states)
        wanted = int(np.clip(self.steps * self.batch_size // states, *_ROUNDS))
        return max(_FEWEST_ROUNDS, min(self.steps // _STEPS_IN_ROUND, wanted))

    def after_trial(self, style: Style) -> "Sizes":
        """One wide network overfits a table with no fine structure, so that gets three narrow ones."""
        # Where nothing is coded in pieces, a style that would read them can only have won by luck.
        if self.members > 1 or (style.detail and len(self.expanded)):
            return self
        return dataclasses.replace(
            self, members=3, width=96, weight_decay=0.15, expanded=self.expanded[:0], edges=self.edges[:0]
        )


def _pieces(task: Task, predictions: Predictions | None) -> tuple[np.ndarray, np.ndarray]:
    """The features to code piece by piece, and the quantiles at which their pieces meet."""
    reveals, rows = task.catalog.reveals, task.train
    sample = rows.thinned(40_000).features
    narrow = reveals[reveals.sum(axis=1) <= _WIDEST_EXPANDED].any(axis=0) & task.blank.encoder.is_number
    if predictions is not None:
        narrow &= ~predictions.unread
    levels = np.array(
        [len(np.unique(column)) if wanted else 0 for column, wanted in zip(sample.T, narrow, strict=True)]
    )
    expanded = np.flatnonzero(levels >= _FEWEST_LEVELS)
    count = min(_MOST_PIECES, _PIECES_IN_ALL // max(1, len(expanded)), len(rows) // 64, levels.max())
    if count < 3 or not len(expanded):
        return np.zeros(0, np.int32), np.zeros((0, 2), np.float32)
    edges = np.quantile(sample[:, expanded], np.linspace(0, 1, count + 1), axis=0).T
    # Tied quantiles would make a piece of no width.
    return expanded.astype(np.int32), (edges + 1e-3 * np.arange(count + 1)).astype(np.float32)
