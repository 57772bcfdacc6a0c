"""What a cell's words mean, whatever their case and spacing: nothing, a category, or yes or no."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from dmp_jax.tables.names import fold

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"})
MISSING_NUMBER = MISSING | {"none", "-", "--", "—", ".", "n.a.", "n.a", "\\n", "-nan", "nat"}
MISSING_NUMBER |= {"0000-00-00", "0000-00-00 00:00:00"}
"""These stand for a missing value only among numbers and times: "None" is a fair category."""

UNSAVED_FORMULA = "#UNSAVED FORMULA!"
"""What a workbook's cell reads as if it holds a formula and no value."""

_SPREADSHEET_ERROR = re.compile(r"#(ref|div/0|value|num|null|spill|calc)!|#name\?|#{5,}|err:5[0-9][0-9]")
_TRUTH = {
    **dict.fromkeys(["no", "n", "false", "f", "0", "negative", "neg"], False),
    **dict.fromkeys(["yes", "y", "true", "t", "1", "positive", "pos"], True),
}
# Beside yes and no there may be this many other answers, such as "unknown" and "refused".
_OTHER_ANSWERS = 3


def is_missing(cell: Any) -> bool:
    return cell is None or fold(cell) in MISSING


def category(cell: Any) -> str:
    """The cell as a category. 3, 3.0 and "3" are one category, and so are "Yes" and "yes."."""
    text = fold(cell)
    if re.fullmatch(r"-?[0-9]+\.0", text):
        return text[:-2]
    return text.rstrip(".") or text


def truth(cell: Any) -> bool | None:
    """Whether the cell says yes or no, or None if it says neither."""
    return _TRUTH.get(category(cell))


def spellings_of(answer: bool) -> list[str]:
    """The categories that say yes, or those that say no."""
    return [word for word, means in _TRUTH.items() if means is answer]


def yes_and_no(categories: Collection[str]) -> dict[str, bool]:
    """Those that mean yes or no, and which, if these are the answers to such a question."""
    others = [name for name in categories if name not in _TRUTH]
    if len(others) > _OTHER_ANSWERS or any(re.search("[0-9]", name) for name in others):
        return {}
    # Among other codes, T and F are only letters.
    answers = {n: _TRUTH[n] for n in categories if n in _TRUTH and not (others and n in ("t", "f"))}
    return answers if len(set(answers.values())) == 2 else {}


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each category the one that stands for it: itself, or the commonest word for yes or no."""
    answers = yes_and_no(counts)
    commonest = {
        answers[name]: name for name in sorted(answers, key=lambda name: (name.isalpha(), counts[name], name))
    }
    return {name: commonest[answers[name]] if name in answers else name for name in counts}


def short_codes(categories: Collection[str]) -> list[str]:
    """Those in which letter case may be the meaning, as in the genotypes AA, Aa and aa."""
    answers = {"no", *yes_and_no(categories)}
    return [name for name in categories if len(name) <= 2 and name.isalpha() and name not in answers]


def spreadsheet_error(cell: Any) -> str | None:
    """If the cell is what a failed formula leaves, the end of a message that says so."""
    if not isinstance(cell, str) or cell.lstrip()[:1] not in "#Ee":
        return None
    if cell == UNSAVED_FORMULA:
        return "is a formula with no saved value. Open the workbook in a spreadsheet, and save it again."
    if _SPREADSHEET_ERROR.fullmatch(fold(cell)):
        return "is a spreadsheet's error. Mend the formula, or leave the cell empty."
    return None
