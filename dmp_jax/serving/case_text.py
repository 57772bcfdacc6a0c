"""A live case as JSON: its stopping rule and all that it was told, from which the rest follows."""

import hashlib
import json
from typing import Any, NamedTuple

import numpy as np

from dmp_jax.core.money import to_decimal
from dmp_jax.core.stop import AMOUNTS, Stop
from dmp_jax.serving.answers import Cell
from dmp_jax.tables.names import quoted

FORMAT_VERSION = 2
MAX_CHARACTERS = 20_000_000
DAMAGED = "this is not a whole dmp_jax case"
_KIND = "dmp_jax case"
# JSON has no infinity, and no limit that reaches this is ever met.
_ENDLESS = 1e38


class Exploration(NamedTuple):
    """A case's chance of exploring, and the words of the key that decides whether it does."""

    chance: float
    key: tuple[int, ...]


class Record(NamedTuple):
    """What the text holds.

    Attributes:
        model: the model's fingerprint.
        stop: with modalities by name, and `positive` as an index into the classes.
        known: the values known at the start, by column.
        answers: each modality that was answered, in order; its values, or None if no result came; and
            whether it was billed.
        exploration: None if the case had no chance of exploring.
    """

    model: str
    stop: Stop
    known: dict[str, Cell]
    answers: list[tuple[str, dict[str, Cell] | None, bool]]
    exploration: Exploration | None


def write(record: Record) -> str:
    stop = record.stop
    amounts = {name: _amount(getattr(stop, name), name) for name in AMOUNTS}
    choices = {"require": stop.require, "forbid": stop.forbid, "positive": stop.positive}
    body = {
        "kind": _KIND,
        "version": FORMAT_VERSION,
        "model": record.model,
        "stop": amounts | {"exhaust": bool(np.any(stop.exhaust))} | choices,
        "known": record.known,
        "answers": [
            dict(zip(("modality", "values", "billed"), answer, strict=True)) for answer in record.answers
        ],
    }
    if record.exploration is not None:
        body["exploration"] = record.exploration._asdict()
    return json.dumps(body | {"sha256": checksum(body)})


def read(text: str | bytes) -> Record:
    if not isinstance(text, str | bytes):
        raise ValueError(f"resume takes the text from State.to_json, not a {type(text).__name__}")
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"{DAMAGED}: it is longer than the limit of {MAX_CHARACTERS:,} characters")
    try:
        body = json.loads(text, parse_int=float)
        kind, version, stated = body["kind"], body["version"], body.pop("sha256", None)
        actual = checksum(body)
    except (ValueError, KeyError, TypeError, RecursionError):
        kind = None
    if kind != _KIND:
        raise ValueError(f"{DAMAGED}: it is cut short or of another kind; pass the text from State.to_json")
    if version not in range(1, FORMAT_VERSION + 1):
        shown = f"{version:g}" if isinstance(version, float) else quoted(version)
        raise ValueError(f"this case has format version {shown}, which needs a newer dmp_jax")
    if stated != actual:
        raise ValueError(f"{DAMAGED}: its checksum does not match, so it was altered; use an earlier copy")
    match body:
        case {"model": str(model), "stop": dict(stop), "known": known, "answers": list(answers)}:
            told = [_answer(answer) for answer in answers]
            return Record(model, _stop(stop), _cells(known), told, _exploration(body.get("exploration")))
    raise _misshapen("fields")


def checksum(body: dict[str, Any]) -> str:
    """It survives a store that reorders keys, changes spacing or writes 233.0 as 233."""
    plain = json.loads(json.dumps(body), parse_int=float, parse_float=lambda text: float(text) + 0.0)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()


def _amount(value: Any, name: str) -> float | None:
    return None if value is None else min(float(to_decimal(np.ravel(value)[0], name)), _ENDLESS)


def _misshapen(part: str) -> ValueError:
    return ValueError(f"{DAMAGED}: its {part} are not as State.to_json writes them")


def _stop(fields: dict[str, Any]) -> Stop:
    """A setting that an earlier version lacked is unset."""
    amounts = {name: fields.get(name) for name in AMOUNTS}
    match fields:
        case {"exhaust": bool(exhaust), "require": list(require), "forbid": list(forbid), "positive": index}:
            if (
                all(isinstance(amount, float | None) for amount in amounts.values())
                and all(isinstance(name, str) for name in require + forbid)
                and (index is None or (isinstance(index, float) and index.is_integer() and index >= 0))
            ):
                positive = None if index is None else int(index)
                return Stop(**amounts, exhaust=exhaust, require=require, forbid=forbid, positive=positive)
    raise _misshapen("stopping settings")


def _exploration(fields: Any) -> Exploration | None:
    match fields:
        case None:
            return None
        case {"chance": float(chance), "key": [_, *_] as words}:
            if all(isinstance(word, float) and word.is_integer() and 0 <= word < 2**32 for word in words):
                return Exploration(chance, tuple(map(int, words)))
    raise _misshapen("exploration settings")


def _cells(values: Any) -> dict[str, Cell]:
    if not isinstance(values, dict) or not all(isinstance(v, float | str | None) for v in values.values()):
        raise _misshapen("values")
    return values


def _answer(answer: Any) -> tuple[str, dict[str, Cell] | None, bool]:
    match answer:
        case {"modality": str(name), "values": values}:
            return name, None if values is None else _cells(values), answer.get("billed") is True
    raise _misshapen("answers")
