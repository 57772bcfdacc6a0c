"""`dmp ask`: one live case in a terminal."""

import sys
from collections.abc import Sequence

import numpy as np

from dmp_jax.cli.flags import Command, Options, UsageError
from dmp_jax.cli.output import about, money, printable
from dmp_jax.cli.saved import MODEL_FLAGS, load_model
from dmp_jax.core.stop import Reason
from dmp_jax.evaluation.wording import percent
from dmp_jax.inference.model import Model
from dmp_jax.serving import live
from dmp_jax.tables import numerals
from dmp_jax.tables.cells import MISSING_NUMBER, category, is_missing
from dmp_jax.tables.names import fold, listed, match_names, quoted, suggestion
from dmp_jax.tables.schema import Column

_Value = float | str | None

_SHOWN_CLASSES = 5
_ENDINGS = {
    Reason.OPEN: "Stopped early, at your word.",
    Reason.CONFIDENT: "The model is confident enough.",
    Reason.NOT_WORTH_IT: "Nothing more is worth its price.",
    Reason.BUDGET: "Nothing more fits the budget.",
    Reason.MAX_STEPS: "The model allows no more purchases.",
    Reason.NOTHING_LEFT: "There is nothing more to get.",
}


class _Skip(Exception):
    """The user declines the suggestion."""


def _ask(options: Options) -> None:
    model = load_model(options)
    held = _known(options.known or (), model.schema.columns, options.decimal)
    decimal = options.decimal or ("," if model.decimal_comma else None)
    with about("--known"):
        state = live.start(model, known=held)
    _say("Type each value, or nothing if it is missing. 'skip' declines a test, and 'stop' ends the case.")
    try:
        while names := live.ask(model, state):
            _suggest(model, live.decide(model, state), names[0])
            columns = [
                model.schema.columns[j] for j in model.schema.members[model.modalities.index(names[0])]
            ]
            try:
                values = {c.name: _prompt(c, decimal) for c in columns if held.get(c.name) is None}
                state = live.tell(model, state, names[0], values)
                held |= values
            except _Skip:
                state = live.tell(model, state, names[0], None)
            except ValueError as error:
                _say(f"  {error}")
    except EOFError:
        pass
    except KeyboardInterrupt:
        # What has been paid for is still owed.
        print()
        _conclude(model, live.decide(model, state))
        raise
    _conclude(model, live.decide(model, state))


def _say(line: str = "") -> None:
    print(printable(line))


def _known(items: Sequence[str], columns: Sequence[Column], decimal: str | None) -> dict[str | int, _Value]:
    names, known = [str(column.name) for column in columns], {}
    for item in items:
        name, equals, text = (part.strip() for part in item.partition("="))
        if not equals:
            raise UsageError(f"--known: write {quoted(item)} as COLUMN=VALUE, with a point for any decimals")
        if not (found := match_names([name], names)):
            raise UsageError(f"--known: the model has no column {quoted(name)}; {suggestion(name, names)}")
        column = columns[found[name][0]]
        with about(f"--known={name}"):
            known[column.name] = _value(column, text, decimal)
    return known


def _probabilities(model: Model, decision: live.Decision) -> str:
    likeliest = np.argsort(-decision.probs, kind="stable")[:_SHOWN_CLASSES]
    return ", ".join(f"{model.classes[k]} {percent(decision.probs[k], 0)}" for k in likeliest)


def _suggest(model: Model, decision: live.Decision, name: str) -> None:
    modalities = model.modalities
    modality = modalities.index(name)
    fees = [i for i in modalities.with_needs([name]) if i >= len(modalities)]
    due = [i for i in fees if modalities.items[i] not in decision.bill and modalities.prices.ticks[i]]
    price = modalities.prices.money(np.asarray(modalities.prices.ticks)[[modality, *due]].sum())
    included = f", including {' and '.join(modalities.items[i] for i in due)}" if due else ""
    billed = " It is billed even if it has no result." if modalities.billed[modality] else ""
    _say()
    _say(f"So far: {_probabilities(model, decision)}. Spent {money(decision.cost, modalities)}.")
    _say(f"Next: {name}, for {money(price, modalities)}{included}.{billed}")


def _prompt(column: Column, decimal: str | None) -> _Value:
    """Asks until the answer makes sense."""
    choices = column.categories or ()
    hint = " / ".join(choices) if 0 < len(choices) <= 12 else "a category"
    hint = "a number" if column.categories is None else hint
    while True:
        try:
            text = input(printable(f"  {column.name} ({hint}): ")).strip()
        except EOFError:
            print()
            raise
        if not sys.stdin.isatty():
            _say(text)
        # A category that is itself called "stop" or "skip" leaves "!stop" and "!skip".
        word = "" if category(text) in choices else fold(text).removeprefix("!")
        if word in ("stop", "quit", "exit"):
            raise EOFError
        if word == "skip":
            raise _Skip
        try:
            return _value(column, text, decimal)
        except ValueError as error:
            _say(f"  {error}")


def _value(column: Column, text: str, decimal: str | None) -> _Value:
    if column.categories is not None:
        if is_missing(text):
            return None
        if (typed := category(text)) in column.categories or not column.categories:
            return typed
        started = [choice for choice in column.categories if choice.startswith(typed) and typed[0].isalpha()]
        if len(started) == 1:
            return started[0]
        raise ValueError(f"{quoted(text)} is not one of {listed(column.categories)}.")
    if fold(text) in MISSING_NUMBER:
        return None
    readings = numerals.readings(text)
    if not readings or (decimal and decimal not in readings):
        raise ValueError(
            f"{quoted(text)} is not a number. Type one such as 12{decimal or '.'}5, without a unit."
        )
    if len(readings) > 1 and "," in text and not decimal:
        raise ValueError(f"{quoted(text)} {numerals.ambiguity(readings)}. Type one of those.")
    return float(readings[decimal or next(iter(readings))])


def _conclude(model: Model, decision: live.Decision) -> None:
    lines = [
        (name, money(cost, model.modalities))
        for name, cost in (*decision.bill.items(), ("Total", decision.cost))
    ]
    width = max(len(name) for name, _ in lines)
    _say()
    _say(_ENDINGS[decision.reason])
    _say(f"Prediction: {decision.label} ({_probabilities(model, decision)})")
    _say("Bill:")
    for name, amount in lines:
        _say(f"  {name:<{width}}  {amount:>{len(lines[-1][1])}}")


COMMAND = Command(
    name="ask",
    summary="Work through one case, a test at a time.",
    example="dmp ask --model=heart.dmp --known=age=63,sex=male",
    details=(
        "Shows the next test, its price and the probabilities so far, and reads the result. It ends with "
        "the prediction and an itemised bill. The limits saved with the model apply; a flag replaces only "
        "its own."
    ),
    required=("model",),
    optional=("known", *MODEL_FLAGS),
    run=_ask,
)
