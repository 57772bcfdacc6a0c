"""Comparing names as people type them, and quoting them in messages."""

import difflib
import numbers
import re
import unicodedata
from collections.abc import Iterable, Sequence


def fold(text: object) -> str:
    """The form in which two texts are compared, without regard to case, spacing or width."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def clean(cell: object) -> str:
    """A cell's text with composed accents and without padding."""
    return unicodedata.normalize("NFC", str(cell).replace("\0", "").replace("\ufeff", "")).strip()


def name_key(name: object) -> str:
    """The form in which columns' names are compared: `Chest  Pain ` and `chest_pain` are one name."""
    return fold(str(name).replace("_", " "))


def match_names(wanted: Iterable[str], present: Sequence[str]) -> dict[str, list[int]]:
    """The positions in `present` of each wanted name that is there.

    An exact spelling comes before a loose one, so that a table may hold both `a` and `A`.
    """
    wanted = dict.fromkeys(wanted)
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(present):
        if name in wanted:
            exact.setdefault(name, []).append(position)
        else:
            loose.setdefault(name_key(name), []).append(position)
    return {name: found for name in wanted if (found := exact.get(name) or loose.get(name_key(name)))}


def split_names(text: str) -> tuple[str, ...]:
    r"""The names in one cell. Markdown's `\|`, which is easily copied, separates them as `|` does."""
    return tuple(dict.fromkeys(filter(None, map(str.strip, re.split(r"\\?\|", text)))))


def quoted(text: object, limit: int = 60) -> str:
    """A user's value for a one-line message: quoted, shortened, with control characters escaped."""
    if isinstance(text, numbers.Number):
        return str(text)[:limit]
    text = str(text)
    return repr(text if len(text) <= limit else text[:limit] + "...")


def listed(names: Iterable[object], limit: int = 12) -> str:
    """The first few names, quoted, for a one-line message."""
    names = list(names)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(quoted, names[:limit])) + more


def nearest(name: object, choices: Iterable[object], *, likeness: float = 0.6) -> object | None:
    """The choice that is spelled most like `name`, if any is near."""
    spelled = {fold(choice)[:100]: choice for choice in choices}
    close = difflib.get_close_matches(fold(name)[:100], spelled, n=1, cutoff=likeness)
    return spelled[close[0]] if close else None


def suggestion(name: object, choices: Iterable[object]) -> str:
    """The end of a message about an unknown name."""
    choices = list(choices)
    close = nearest(name, choices)
    return f"the choices are {listed(choices)}" if close is None else f"did you mean {quoted(close)}?"
