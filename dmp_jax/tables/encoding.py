"""Per-column encoding: a row's D numbers become F features, each read from one column alone."""

import statistics
import warnings
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.catalog import Values
from dmp_jax.core.node import Array, Node
from dmp_jax.tables.column import UNKNOWN_CATEGORY, Column
from dmp_jax.tables.notation import LARGEST
from dmp_jax.tables.schema import Schema

Scaling = Literal["standard", "rank"]

# A column's commonest categories each get a feature, up to this many. The rest share the all-zero code,
_ONE_HOT = 100
# unless they have rows enough to learn from, and the table still has few enough features for every method.
_ENOUGH_ROWS, _ROOM_FOR_FEATURES = 3, 1000
_NUMBER, _MISSING_FLAG, _YES_OR_NO = -2, -3, -4
# The pieces of the map from ranks to a Gaussian.
_KNOTS = 64
# In standard deviations. It keeps a wild value's square well inside float32.
_FARTHEST = 1e4


class Encoder(Node):
    """A number is scaled, a category is one-hot, and a column with gaps in training gets a missing flag.

    Attributes:
        source: [F] the column that each feature reads.
        role: [F] the category that a feature marks, or a negative code for a number, a missing flag, or
            yes and no in words, which count as the numbers 1 and 0.
        centre: [D] subtracted from a number.
        scale: [D] then divides it.
        knots: [D, Q] rising values that map to `levels`, with straight lines between; Q is 0 unless ranked.
        levels: [D, Q] the normal scores of the knots' mid-ranks.
        members: [M, D] the columns of each modality.
        bounds: [2, D] a number is clipped to these before it is scaled.
    """

    source: Array
    role: Array
    centre: Array
    scale: Array
    knots: Array
    levels: Array
    members: Array
    bounds: Array = None

    @classmethod
    def fit(cls, schema: Schema, numbers: np.ndarray, scaling: Scaling) -> "Encoder":
        """Learns from [N, D] training numbers, to standardise them or to map their ranks to a Gaussian."""
        count, ranked = len(schema.columns), scaling == "rank"
        centre, scale = np.zeros(count, np.float32), np.ones(count, np.float32)
        knots, levels = np.zeros((2, count, _KNOTS if ranked else 0), np.float32)
        bounds = np.array([[-LARGEST] * count, [LARGEST] * count], np.float32)
        features, marked = [], _marked_categories(schema.columns, numbers)
        for j, column in enumerate(schema.columns):
            values = numbers[~np.isnan(numbers[:, j]), j].astype(np.float64)
            has_gaps = len(values) < len(numbers)
            if j in marked:
                features += [(j, code) for code in marked[j]]
            else:
                features.append((j, _NUMBER if column.categories is None else _YES_OR_NO))
                if len(values) and ranked:
                    knots[j], levels[j] = _normal_scores(values)
                else:
                    if (far := column.is_far(values)).any() and not far.all():
                        # A code such as -9999 would squeeze all the other values into one.
                        values = values[~far]
                        bounds[:, j] = values.min() - np.ptp(values), values.max() + np.ptp(values)
                    # A column that never varied teaches nothing, so whatever it holds later reads as zero.
                    varies = len(values) and np.ptp(values) > 0
                    centre[j], scale[j] = (values.mean(), values.std()) if varies else (0, np.inf)
            if has_gaps:
                features.append((j, _MISSING_FLAG))
        source, role = np.array(features, np.int32).T
        return cls(
            source=source,
            role=role,
            centre=centre,
            scale=scale,
            knots=knots,
            levels=levels,
            members=schema.membership(),
            bounds=bounds,
        )

    @property
    def is_number(self) -> Array:
        """[F] which features are scaled numbers; the others are 0 or 1."""
        return (self.role == _NUMBER) | (self.role == _YES_OR_NO)

    def encode(self, numbers: Array, billed: Array) -> Values:
        """Encodes one row of [D] numbers; `billed` is `Catalog.billed`."""
        missing = jnp.isnan(numbers)
        low, high = (-LARGEST, LARGEST) if self.bounds is None else self.bounds
        filled = jnp.clip(jnp.where(missing, 0.0, numbers), low, high)
        if self.knots.shape[1]:
            scaled = jax.vmap(jnp.interp)(filled, self.knots, self.levels)
        else:
            scaled = jnp.clip((filled - self.centre) / self.scale, -_FARTHEST, _FARTHEST)
        code, gap, is_flag = filled[self.source], missing[self.source], self.role == _MISSING_FLAG
        present = is_flag | (~gap & ((self.role == _NUMBER) | (code != UNKNOWN_CATEGORY)))
        features = jnp.where(self.is_number, scaled[self.source], jnp.where(is_flag, gap, code == self.role))
        filled_cells = jnp.asarray(self.members, jnp.float32) @ (~missing).astype(jnp.float32)
        return Values(
            features=jnp.where(present, features, 0.0), present=present, available=billed | (filled_cells > 0)
        )


def _marked_categories(columns: tuple[Column, ...], numbers: np.ndarray) -> dict[int, list[int]]:
    """By column of categories, the codes that get a feature of their own."""
    counts = {
        j: np.bincount(numbers[numbers[:, j] >= 0, j].astype(int), minlength=1)
        for j, column in enumerate(columns)
        if column.kind == "category"
    }
    kept = {j: min(_ONE_HOT, max(1, int(np.count_nonzero(rows)))) for j, rows in counts.items()}
    # Each column may need one more feature, for its number or its missing flag, or both.
    room = _ROOM_FOR_FEATURES - sum(kept.values()) - 2 * len(columns)
    marked = {}
    for j, rows in counts.items():
        more = max(0, min(room, int(np.sum(rows >= _ENOUGH_ROWS)) - kept[j]))
        room -= more
        marked[j] = sorted(np.argsort(-rows, kind="stable")[: kept[j] + more].tolist())
        if pooled := rows.sum() - rows[marked[j]].sum():
            warnings.warn(
                f"column {columns[j].name!r}: only the {len(marked[j])} commonest of its "
                f"{np.count_nonzero(rows):,} categories are told apart, and the others, in {pooled:,} of "
                f"{rows.sum():,} rows, count as one; group them yourself if they differ",
                stacklevel=2,
            )
    return marked


def _normal_scores(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots at quantiles, closer together in the tails, and the normal score of each knot's mid-rank."""
    normal = statistics.NormalDist()
    ordered = np.sort(values)
    knots = np.unique(ordered)
    if len(knots) > _KNOTS:
        shares = [0, *map(normal.cdf, np.linspace(-2.8, 2.8, _KNOTS - 2)), 1]
        knots = np.unique(np.quantile(ordered, shares, method="nearest"))
    ranks = (np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right")) / 2
    levels = np.array([-1.0, 1.0] if len(knots) == 2 else [normal.inv_cdf(r / len(ordered)) for r in ranks])
    padding = (0, _KNOTS - len(knots))
    return np.pad(knots, padding, mode="edge"), np.pad(levels, padding, mode="edge")
