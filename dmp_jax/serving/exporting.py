"""Writes a model as `jax.export` artefacts, which run where this package is not installed."""

import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core import step as core
from dmp_jax.core.catalog import Values
from dmp_jax.core.node import Array, take
from dmp_jax.core.stop import Limits, Reason, Stop
from dmp_jax.inference.limits import resolve
from dmp_jax.inference.model import Model
from dmp_jax.tables.atomic import replacing
from dmp_jax.tables.schema import UNKNOWN_CATEGORY

FORMAT_VERSION = 1


def export(
    model: Model,
    folder: str | os.PathLike[str],
    *,
    stop: Stop | None = None,
    platforms: Sequence[str] | None = None,
) -> None:
    """Writes `pursue.jax`, `begin.jax`, `step.jax`, `finish.jax` and `model.json`, for any batch size.

    Args:
        model: from `fit` or `load`. If it remembers training rows, a warning says so.
        folder: made if it does not exist.
        stop: compiled in, in place of the model's own.
        platforms: such as `("cpu", "cuda", "tpu")`. The default is this machine's.
    """
    if not isinstance(model, Model):
        raise ValueError(f"export takes the model and then the folder, not a {type(model).__name__}")
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"cannot export to {folder}: it is a file; name a folder")
    one = _OneCase(model, take(resolve(model, stop, 1), 0))
    shape = jax.export.symbolic_shape(f"batch, {model.schema.width}")
    x, known = jax.ShapeDtypeStruct(shape, np.float32), jax.ShapeDtypeStruct(shape, bool)
    cases = jax.eval_shape(jax.vmap(one.begin), x, known)
    inputs = {"pursue": (x,), "begin": (x, known), "step": (cases, x), "finish": (cases,)}
    targets = [platforms] if isinstance(platforms, str) else platforms
    files = {"model.json": json.dumps(_describe(model), indent=1).encode()}
    for name, arguments in inputs.items():
        exported = jax.export.export(jax.jit(jax.vmap(getattr(one, name))), platforms=targets)(*arguments)
        files[f"{name}.jax"] = bytes(exported.serialize())
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(content)
    if rows := model.policy.stored_rows():
        warnings.warn(
            f"{folder} holds {rows} training rows, encoded but readable; share it as you would the data, "
            "or fit with Lookahead(keep_rows=False)",
            stacklevel=2,
        )


class _OneCase:
    """The exported functions, for one row. They take and give only arrays, lists and dicts."""

    def __init__(self, model: Model, limits: Limits) -> None:
        self._model, limits = jax.tree.map(jnp.asarray, (model.replace(stop=Stop()), limits))
        self._rules = self._model.policy, self._model.catalog, limits
        self._positions = np.array([column.position for column in model.schema.columns])
        self._offsets = np.array([column.offset for column in model.schema.columns], np.float32)
        row = np.zeros(model.schema.width, np.float32)
        self._tree: Any = jax.tree.structure(
            jax.eval_shape(lambda row: core.begin(*self._rules, self._values(row)), row)
        )

    def pursue(self, row: Array) -> dict[str, Array]:
        return self._answer(core.rollout(*self._rules, self._values(row))[0])

    def begin(self, row: Array, known: Array) -> dict[str, Any]:
        columns = (known & ~jnp.isnan(row))[self._positions]
        return self._ask(
            core.begin(*self._rules, self._values(row), known=columns[self._model.encoder.source])
        )

    def step(self, asked: dict[str, Any], row: Array) -> dict[str, Any]:
        case, modality, values = self._tree.unflatten(asked["case"]), asked["ask"], self._values(row)
        bought = core.buy(*self._rules[:2], case, values, jnp.maximum(modality, 0), case.purchases)
        arrived = (modality >= 0) & values.available[modality]
        declined = core.decline(case, modality)
        return self._ask(jax.tree.map(lambda b, d: jnp.where(arrived, b, d), bought, declined))

    def finish(self, asked: dict[str, Any]) -> dict[str, Array]:
        return self._answer(self._tree.unflatten(asked["case"]))

    def _values(self, row: Array) -> Values:
        return self._model.encoder.encode(row[self._positions] - self._offsets, self._model.catalog.billed)

    def _ask(self, case: core.Case) -> dict[str, Any]:
        proposal = core.propose(*self._rules, case, case.purchases)
        reason = jnp.where(case.reason == Reason.OPEN, proposal.reason, case.reason)
        return {
            "ask": jnp.where(reason == Reason.OPEN, proposal.modality, -1),
            "case": jax.tree.leaves(case.replace(reason=reason)),
        }

    def _answer(self, case: core.Case) -> dict[str, Array]:
        outcome = core.finish(*self._rules, case, self._model.error_costs)
        return {
            "class_index": outcome.class_index,
            "probs": outcome.probs,
            "cost": self._model.catalog.prices.money(outcome.spent),
            "ticks": outcome.spent,
            "order": outcome.order,
            "acquired": outcome.acquired,
            "reason": outcome.reason,
        }


def _describe(model: Model) -> dict[str, Any]:
    """All that is needed to build the input and read the output."""
    modalities, columns = model.modalities, model.schema.columns
    return {
        "version": FORMAT_VERSION,
        "width": model.schema.width,
        "columns": [
            {
                "name": column.name,
                "position": column.position,
                "codes": None
                if column.categories is None
                else {name: code for code, name in enumerate(column.categories)},
            }
            for column in columns
        ],
        "unknown_code": int(UNKNOWN_CATEGORY),
        "modalities": [
            {
                "name": name,
                "positions": [columns[j].position for j in members],
                "free": modalities.price_of([name]) == 0,
            }
            for name, members in zip(modalities.names, model.schema.members, strict=True)
        ],
        "classes": model.classes,
        "reasons": [str(reason) for reason in Reason],
        "tick": f"{modalities.prices.exact(1):f}",
    }
