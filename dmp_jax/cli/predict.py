"""`dmp predict`."""

import csv
import functools
import itertools
import sys
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np
from tqdm import tqdm

from dmp_jax.cli.flags import Command, Options, UsageError
from dmp_jax.cli.output import about, as_text_cell, check_outputs, money, tell_user
from dmp_jax.cli.saved import MODEL_FLAGS, load_model
from dmp_jax.cli.tables import read_for_predicting
from dmp_jax.cli.traced import pursue_briefly
from dmp_jax.core.trace import Trace
from dmp_jax.inference.devices import Devices
from dmp_jax.inference.model import Model
from dmp_jax.inference.pursue import pursue
from dmp_jax.tables.atomic import replacing

_COLUMNS = ("prediction", "confidence", "cost", "bought", "reason")
_MAX_PROBABILITY_COLUMNS = 30


def _predict(options: Options) -> None:
    check_outputs(options, ["output"], ["data", "model", "prices"])
    if options.id in _COLUMNS:
        raise UsageError(f"--id={options.id} is also a column of the output; rename it in {options.data}")
    model = load_model(options)
    if options.output is None:
        _write(options, model, sys.stdout)
        return
    with replacing(options.output) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        count = _write(options, model, file)
    tell_user(f"Wrote {count:,} predictions to {options.output}.")


def _write(options: Options, model: Model, file: TextIO) -> int:
    shown = model.classes if len(model.classes) <= _MAX_PROBABILITY_COLUMNS else ()
    header = [*([options.id] if options.id else []), *_COLUMNS, *(f"p_{label}" for label in shown)]
    writer, count = csv.writer(file, lineterminator="\n"), 0
    with tqdm(
        unit=" rows", unit_scale=True, delay=2, leave=False, disable=True if file.isatty() else None
    ) as bar:
        for number, (x, ids) in enumerate(read_for_predicting(options, model)):
            with about(options.data):
                trace = _pursue(model, x, options.devices, first=not number) if len(x) else None
            # A mistake in the first chunk, which is all of most files, leaves no output at all.
            if not number:
                writer.writerow(map(as_text_cell, header))
            if trace is not None:
                columns = [*([map(as_text_cell, ids)] if options.id else []), *_columns(model, trace)]
                writer.writerows(zip(*columns[: len(header)], strict=True))
            count += len(x)
            bar.update(len(x))
    return count


def _pursue(model: Model, x: Any, devices: Devices, *, first: bool) -> Trace:
    return pursue_briefly(model, x) if first and devices is None else pursue(model, x, devices=devices)


def _columns(model: Model, trace: Trace) -> Iterator[Any]:
    def probabilities(values: np.ndarray) -> Iterator[str]:
        return map("{:.4f}".format, values.tolist())

    @functools.cache
    def basket(order: tuple[int, ...]) -> str:
        return as_text_cell("|".join(trace.names[m] for m in itertools.takewhile(lambda m: m >= 0, order)))

    yield np.array([as_text_cell(label) for label in trace.classes], object)[trace.class_index]
    yield probabilities(trace.probs[np.arange(len(trace.probs)), trace.class_index])
    yield map(functools.cache(lambda cost: money(cost, model.modalities)), trace.cost.tolist())
    yield map(basket, map(tuple, trace.order.tolist()))
    yield trace.why.tolist()
    yield from map(probabilities, trace.probs.T[:_MAX_PROBABILITY_COLUMNS])


COMMAND = Command(
    name="predict",
    summary="Classify a table's rows, each from only what it buys.",
    example="dmp predict --model=heart.dmp --data=new.csv --id=patient --output=answers.csv",
    details=(
        "Writes CSV, a row per case: prediction, confidence, cost, bought, reason, and each class's "
        "probability. The limits saved with the model apply; a flag replaces only its own."
    ),
    required=("model", "data"),
    optional=("output", "id", *MODEL_FLAGS, "devices"),
    own_help={"id": ("COLUMN", "Copy this column into the output.")},
    run=_predict,
)
