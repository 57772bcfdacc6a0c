"""Tells users' classes of one name apart, so that a model never loads as another's."""

import hashlib
import inspect
import warnings
from collections.abc import Mapping
from typing import Any

from dmp_jax.core.node import Node
from dmp_jax.serving.stored_names import classes_stored_as, is_users


def origin(cls: type[Node]) -> dict[str, str]:
    """Where a class was defined, and a hash of what it does: one place can define several, as a loop does."""
    behaviour = [
        (name, _behaviour(member))
        for base in cls.__mro__[:-1]
        if is_users(base)
        for name, member in vars(base).items()
        if not name.startswith("__")
    ]
    code = hashlib.sha256(repr(behaviour).encode()).hexdigest()[:16]
    return {"defined": f"{cls.__module__}.{cls.__qualname__}", "code": code}


def find_class(name: str, stored: Mapping[str, Any]) -> type[Node]:
    """The class of this stored name that best fits its `origin`, which format version 1 does not hold."""
    classes = classes_stored_as(name)
    if not classes:
        raise ValueError(
            f"the model uses the class {name.removeprefix('user.')}; "
            "import the module that defines it before loading"
        )
    origins = {cls: origin(cls) for cls in classes}
    # Code may be edited where it stands, or moved unchanged.
    for parts in (("defined", "code"), ("defined",), ("code",)):
        if fitting := [c for c in classes if all(origins[c][part] == stored.get(part) for part in parts)]:
            return fitting[-1]
    places = sorted({found["defined"] for found in origins.values()})
    if len(places) > 1:
        raise ValueError(f"the model's class could be any of {' and '.join(places)}; import only its own")
    if "defined" in stored:
        warnings.warn(
            f"the model was saved with {stored['defined']}, and is loaded as {places[0]}, whose code differs",
            stacklevel=2,
        )
    return classes[-1]


def _behaviour(member: Any) -> Any:
    """A plain value, or a function's instructions with the plain values that it reads."""
    if not inspect.isfunction(member):
        return member if isinstance(member, bool | int | float | str) else None
    code, enclosed = member.__code__, inspect.getclosurevars(member).nonlocals.values()
    values = [value for value in (*code.co_consts, *enclosed) if not callable(value)]
    return code.co_code, code.co_names, [_behaviour(value) for value in values]
