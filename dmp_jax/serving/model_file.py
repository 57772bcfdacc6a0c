"""The model file: safetensors arrays, with a JSON description of the model and a checksum. No pickle."""

import hashlib
import json
import os
import warnings
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from dmp_jax.core.node import Node
from dmp_jax.core.stop import Stop
from dmp_jax.inference.compiled import make_room
from dmp_jax.inference.forks import check_not_forked
from dmp_jax.inference.limits import resolve
from dmp_jax.inference.model import Model
from dmp_jax.serving.stored_names import is_users, stored_fields, stored_name
from dmp_jax.serving.user_classes import find_class, origin
from dmp_jax.tables.atomic import replacing

FORMAT_VERSION = 2
_METADATA_KEY = "dmp_jax"


def save(model: Model, path: str | os.PathLike[str], *, stop: Stop | None = None) -> None:
    """Writes a model to one file. A failure leaves any earlier file whole.

    Args:
        model: from `fit`. If it remembers training rows, a warning says so.
        path: where to write.
        stop: saved in place of the model's own `Stop` and `Aim`, and used by `pursue` when it is given none.
    """
    if not isinstance(model, Model):
        raise ValueError(f"save takes the model and then the path, not a {type(model).__name__}")
    model = model if stop is None else model.replace(stop=stop, aim=None, expected=None)
    resolve(model, None, 1)
    description, arrays = _flatten(model)
    header = {"format": FORMAT_VERSION, "model": description, "sha256": _checksum(description, arrays)}
    with replacing(path) as draft:
        draft.write_bytes(safetensors.numpy.save(arrays, metadata={_METADATA_KEY: json.dumps(header)}))
    if rows := model.policy.stored_rows():
        warnings.warn(
            f"{path} holds {rows} training rows, encoded but readable; share it as you would the data, "
            'or fit with the method "Lookahead(keep_rows=False)"',
            stacklevel=2,
        )


def load(path: str | os.PathLike[str]) -> Model:
    """Reads a model file. It runs no code from the file; import your own method's module first."""
    if not Path(path).is_file():
        raise ValueError(f"{path}: there is no such model file")
    check_not_forked()
    make_room()
    damaged = f"{path} is not a whole dmp_jax model file"
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header = json.loads(file.metadata()[_METADATA_KEY])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version, description, checksum = header["format"], header["model"], header["sha256"]
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError(f"{damaged}: it is cut short or of another kind; copy or fit it again") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"{path} has format version {version}, which needs a newer dmp_jax")
    if checksum != _checksum(description, arrays):
        raise ValueError(f"{damaged}: its checksum does not match, so it was altered; copy or fit it again")
    try:
        if not isinstance(model := _rebuild(description, arrays), Model):
            raise TypeError("it holds no model")
        return model.replace(policy=jax.device_put(model.policy))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    except (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"{damaged}, or its method's fields have changed: {error}") from None


def fingerprint(model: Model) -> str:
    """Identifies a model with its prices, but not its `Stop` or `Aim`, across saving, loading and releases.

    Stored live cases hold it. Fields that are None are left out, so that a later release can add one.
    """
    kept = model.replace(stop=None, aim=None, expected=None, method=None)
    return _checksum(*_flatten(kept, for_fingerprint=True))


def _checksum(description: Any, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(description).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _flatten(model: Model, *, for_fingerprint: bool = False) -> tuple[Any, dict[str, np.ndarray]]:
    arrays: dict[str, np.ndarray] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, Node):
            cls = type(value)
            fields = {name: describe(getattr(value, today)) for name, today in stored_fields(cls).items()}
            if for_fingerprint:
                fields = {name: field for name, field in fields.items() if field is not None}
            source = origin(cls) if is_users(cls) and not for_fingerprint else {}
            return {"node": stored_name(cls), "fields": fields} | source
        if isinstance(value, np.generic):
            return {"scalar": value.item(), "dtype": value.dtype.str}
        if isinstance(value, np.ndarray | jax.Array):
            name = str(len(arrays))
            # safetensors writes the buffer as it lies, so a transposed view must be copied.
            arrays[name] = np.asarray(value, order="C")
            return {"array": name}
        if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
            return {"dict": {name: describe(value[name]) for name in sorted(value)}}
        if type(value) is tuple:
            return [describe(item) for item in value]
        if type(value) is list:
            return {"list": [describe(item) for item in value]}
        if isinstance(value, Decimal):
            return {"decimal": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        raise ValueError(
            f"cannot save a {type(value).__name__}: a method and its policy may hold only numbers, text, "
            "arrays, nodes, and tuples, lists and text-keyed dicts of them"
        )

    return describe(model), arrays


def _rebuild(description: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    match description:
        case {"node": name, "fields": fields}:
            cls = find_class(name, description)
            today = stored_fields(cls)
            return cls(**{today[field]: _rebuild(value, arrays) for field, value in fields.items()})
        case {"scalar": value, "dtype": dtype}:
            if np.dtype(dtype).kind not in "biufU":
                raise TypeError(f"it holds a scalar of the type {dtype}")
            return np.dtype(dtype).type(value)
        case {"array": name}:
            return arrays[name]
        case {"dict": items}:
            return {name: _rebuild(value, arrays) for name, value in items.items()}
        case {"list": items}:
            return [_rebuild(item, arrays) for item in items]
        case {"decimal": text}:
            return Decimal(text)
        case list():
            return tuple(_rebuild(item, arrays) for item in description)
    return description
