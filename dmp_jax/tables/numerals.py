"""Numbers as people write them: with either decimal mark, thousands marks, a unit or a limit.

The patterns only take a cell apart and check its thousands marks, which pandas and Arrow do not: told of
thousands commas, they read `1,5` as 15.
"""

import functools
import re
import unicodedata
from typing import NamedTuple

from dmp_jax.tables.names import fold

MARK_NAMES = {".": "point", ",": "comma"}

_OTHER_MARK = {".": ",", ",": "."}
_TO_ASCII = str.maketrans(
    {chr(0xFF01 + i): chr(0x21 + i) for i in range(94)}  # Full-width forms.
    | dict.fromkeys("\u00a0\u2009\u202f", " ")
    | {"\u2212": "-", "\u2013": "-", "\u2019": "'", "≤": "<=", "≥": ">="}
)


def _pattern(mark: str) -> str:
    other, mark = re.escape(_OTHER_MARK[mark]), re.escape(mark)
    thousands = rf"[1-9][0-9]{{0,2}}(?:(?:{other}[0-9]{{3}})+|(?:[ '][0-9]{{3}})+)"
    lakhs = rf"[1-9][0-9]?(?:{other}[0-9]{{2}})+{other}[0-9]{{3}}"
    plain = rf"(?:[0-9]+(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][+-]?[0-9]{{1,3}})?"
    return rf"[+-]?(?:{plain}|(?:{thousands}|{lakhs})(?:{mark}[0-9]*)?)"


PATTERNS = {mark: _pattern(mark) for mark in MARK_NAMES}
"""By decimal mark, the regular expression of a number, for both `re` and Arrow. `1.234` matches both."""

GROUPING = {mark: (_OTHER_MARK[mark], " ", "'") for mark in MARK_NAMES}
"""By decimal mark, the characters that may set thousands apart."""

# A currency is written as its sign, with or without a country (US$), or as a code in capitals (EUR).
_SIGNS = r"[$¢-¥\u0e3f\u20a0-\u20c0]"
CURRENCY = rf"(?:[A-Z]{{0,2}}{_SIGNS}|[A-Z]{{3}}|kr\.?|zł|Kč|Fr\.?|Rs\.?)"
# Before a number in a table, other capitals begin a code, as in ICD 10 or SKU123.
_LEADING_CURRENCY = rf"[A-Z]{{0,2}}{_SIGNS}|USD|EUR|GBP|CHF|CAD|AUD|JPY|CNY|INR|SEK|NOK|DKK|PLN|BRL|Rs\.?"
# A unit begins with a letter or a sign, or as in 1/min, /100 WBC and 10^9/L.
_UNIT_START = (
    rf"[^\W\d_²³¹¼-¾⁰-⁹⅐-⅞]|[%‰°℃℉\"\u3380-\u33df]|{_SIGNS}"
    r"|1?/ ?(?=(?:100 ?)?[^\W\d_])|\*? ?10(?=[\^*Ee³⁶⁹¹])"
)
_AMOUNT = re.compile(
    rf"(?P<limit>[<>]=?|=[<>])? ?(?P<sign>[+-]?)(?P<before>{_LEADING_CURRENCY})? ?(?P<bracket>\()?"
    rf"(?P<currency>{_SIGNS})?(?P<numeral>[+-]?[.,]?[0-9](?:[0-9.,']| (?=[0-9]{{3}}))*+(?:[eE][+-]?[0-9]+)?+)"
    rf"(?P<minus>-(?!\w))?(?(bracket)\)) ?(?P<unit>(?:{_UNIT_START}).{{0,24}}?)?"
    # Laboratories flag a result as high or low.
    r"(?: ?\*+| ?\((?:HH?|LL?)\)|(?(unit) (?:HH?|LL?)))?"
)
_BRACKETED_UNIT = re.compile(r"(?<=[0-9]) ?[(\[](?![HL]+\))([^\W\d_][^()]*|%)[)\]]$")
# A second number, as in "5 ft 10" or "2 to 4", or an ordinal's ending.
_NO_UNIT = re.compile(r"(?<![x×*/])(?<!per) [0-9]|^(st|nd|rd|th)$")
_UNIT_SYNONYMS = {
    **dict.fromkeys(["y", "yr", "year"], "year"),
    **dict.fromkeys(["mo", "month"], "month"),
    **dict.fromkeys(["wk", "week"], "week"),
    **dict.fromkeys(["d", "day"], "day"),
    **dict.fromkeys(["h", "hr", "hour"], "h"),
    **dict.fromkeys(["min", "minute"], "min"),
    **dict.fromkeys(["s", "sec", "second"], "s"),
}


class Amount(NamedTuple):
    """A cell such as `<0.01 ng/mL`, taken apart."""

    numeral: str  # Its sign, digits and marks.
    unit: str
    beyond: int  # -1 if it says "less than", 1 if "more than", and otherwise 0.
    is_limit: bool


def to_ascii(text: str) -> str:
    """Replaces typographic signs, and other scripts' digits. NFKC would also turn 10² into 102."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFC", text).translate(_TO_ASCII)
    return "".join(str(unicodedata.decimal(character, character)) for character in text)


def split_amount(text: str) -> Amount | None:
    """Takes apart a cell that has been through `to_ascii`, or gives None if it is not one amount."""
    parts = len(text) < 100 and _AMOUNT.fullmatch(_BRACKETED_UNIT.sub(r" \1", text))
    if not parts:
        return None
    units = [unit for unit in parts.group("before", "currency", "unit") if unit]
    if len(units) > 1 or (units and _NO_UNIT.search(units[0])):
        return None
    sign = parts["sign"] + "-" * bool(parts["bracket"]) + (parts["minus"] or "")
    limit = parts["limit"] or ""
    return Amount(sign + parts["numeral"], "".join(units), {"<": -1, ">": 1}.get(limit, 0), bool(limit))


@functools.lru_cache(maxsize=1024)
def unit_key(unit: str) -> str:
    """The form in which units are compared: `mm Hg` is `mmHg`, `µg` is `ug`, and `days` is `day`."""
    key = re.sub(r"[ ^*]|^[x×](?= ?10)|\.$", "", fold(unit)).replace("\u03bc", "u").replace("mcg", "ug")
    key = re.sub(r"^(hr|yr|lb|kg|km|mg|ml|wk|mo|[a-z]{3,})s$", r"\1", key)
    return _UNIT_SYNONYMS.get(key, key)


def readings(text: str) -> dict[str, str]:
    """By each decimal mark under which `text` is a number, that number as Python would write it."""
    text = to_ascii(text).strip()
    return {
        mark: text.translate(dict.fromkeys(map(ord, GROUPING[mark]))).replace(",", ".")
        for mark, pattern in PATTERNS.items()
        if re.fullmatch(pattern, text)
    }


def ambiguity(both: dict[str, str]) -> str:
    """Words the two `readings` of a number such as `1.234`."""
    whole, fraction = sorted(both.values(), key=lambda number: "." in number)
    return f"may mean {whole} or, with three decimals, {fraction}"
