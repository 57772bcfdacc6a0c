"""`dmp fit`."""

import dataclasses
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from dmp_jax.cli.flags import Command, Options, UsageError
from dmp_jax.cli.hosts import HOST_FLAGS, join_hosts
from dmp_jax.cli.output import about, check_outputs, print_evaluation, tell_user
from dmp_jax.cli.saved import read_method
from dmp_jax.cli.tables import SCOPE_FLAGS, read_for_fitting, tell_reading, with_notations
from dmp_jax.core.aim import Aim, capped, check_target
from dmp_jax.core.money import to_decimal
from dmp_jax.core.stop import Stop
from dmp_jax.evaluation.cross_validation import judge_recipe
from dmp_jax.evaluation.report.flags import with_chooser
from dmp_jax.evaluation.scope import Scope
from dmp_jax.methods.lookup import built_in_methods, check_method_target
from dmp_jax.methods.predictions import taken_as_predictions
from dmp_jax.methods.recipe import Recipe
from dmp_jax.serving.model_file import save
from dmp_jax.stopping.chooser import with_class
from dmp_jax.tables.labels import class_index, find_classes, read_labels
from dmp_jax.tables.modalities import Modalities
from dmp_jax.tables.names import listed, quoted

_AIM_FLAGS = tuple(field.name for field in dataclasses.fields(Aim))  # type: ignore[arg-type]
METHOD_HELP = (
    "NAME",
    f"One of {', '.join(built_in_methods())}; the default is lookahead. Settings go in brackets, as in "
    '"dmp(width=64)". Your own is module:Class.',
)


def _fit(options: Options) -> None:
    check_outputs(options, ["model", "report"], ["data", "prices"])
    if options.sensitivity is not None and (options.positive is None or not options.sensitivity):
        raise UsageError("--sensitivity must be above 0, and needs --positive, the class that must be found")
    has_use = options.sensitivity or options.report or options.metric == "auc"
    if options.positive is not None and not has_use:
        raise UsageError("--positive needs --sensitivity or --report; alone it changes nothing")
    if not options.report and (stray := [name for name in SCOPE_FLAGS if options[name].present]):
        raise UsageError(f"--{stray[0]} needs --report; alone it changes nothing")
    target = options.target or "class"
    if options.error_costs and target != "class":
        raise UsageError(f"--error_costs is for a class, and this model predicts a {target}; leave it out")
    aim = _aim(options, target)
    join_hosts(options)
    if (method := read_method(options.method)) is not None:
        with about("--method"):
            check_method_target(method, target)
    rows, modalities, notations = read_for_fitting(options)
    with about(options.data):
        classes = find_classes(read_labels(rows.y, len(rows.y))) if target == "class" else ()
    with about("--positive"):
        aim = with_class(aim, classes)
    with about("--practice"):
        modalities.with_needs(options.practice or ())
    scope = Scope.of(rows.x, **rows.scope(options))
    scope.check(classes, aim.positive)
    recipe = Recipe(
        modalities=modalities,
        method=method,
        max_steps=options.max_steps,
        error_costs=_error_costs(options.error_costs or (), classes) or None,
        aim=aim,
        stop=capped(_stop(options, modalities), aim),
        progress=sys.stderr.isatty(),
        devices=options.devices or (options.hosts and "all"),
        checkpoint=options.checkpoint,
    )

    predicted = f"{len(classes)} classes" if classes else "a number to predict"
    tell_user(f"Fitting on {len(rows.y):,} rows, {len(modalities):,} modalities and {predicted}.")
    with about(options.data):
        tell_reading(rows.x, modalities, notations)
        key, sample = jax.random.key(options.seed or 0), rows.sample(target)
        model, chooser = recipe.fit(key, sample)
        model = model.replace(expected=model.expected or chooser.expected(model.stop))
    if jax.process_index():
        return
    save(with_notations(model, notations), options.model)
    if taken := [modalities.names[m] for m in taken_as_predictions(model.policy)]:
        tell_user(f"Read as other models' predictions: {listed(taken)}.")
    if aim.assurance is not None and aim.has_demands:
        tell_user(f"Rows that were set aside vouch for the aim, at an assurance of {aim.assurance:g}.")
    if not options.report:
        tell_user(
            f"Wrote {options.model}. For its error and cost, add --report, or run dmp evaluate on new rows."
        )
        return
    tell_user(f"Wrote {options.model}. Cross-validating for the report.")
    with about(options.data):
        evaluation = with_chooser(judge_recipe(key, recipe, sample, scope), model, chooser, model.stop)
    if options.stakes:
        evaluation = evaluation.replace(
            _details=evaluation._details.replace(flags=(("stakes", options.stakes),))
        )
    evaluation.write_report(options.report, model_path=options.model, title=os.path.basename(options.data))
    print_evaluation(evaluation)
    tell_user(f"Wrote {options.report}.")


def _aim(options: Options, target: str) -> Aim:
    try:
        aim = Aim(**{name: getattr(options, name) for name in _AIM_FLAGS if options[name].present})
        check_target(aim, target)
        return aim
    except ValueError as error:
        # The message names fields, which are flags here. A metric may be called "error" too.
        raise UsageError(re.sub(rf"(?<!one of )\b({'|'.join(_AIM_FLAGS)})\b", r"--\1", str(error))) from None


def _stop(options: Options, modalities: Modalities) -> Stop:
    """Checks now what would otherwise be refused only after the fit."""
    with about("--forbid"):
        forbidden = [modalities.index(name) for name in options.forbid or ()]
    with about("--require"):
        required = [modalities.index(name) for name in options.require or ()]
    if clash := [modalities.names[m] for m in set(forbidden) & set(modalities.with_needs(required))]:
        raise UsageError(f"--forbid rules out {listed(clash)}, which --require needs; change one of them")
    price = modalities.price_of(required)
    for flag in ("budget", "mean_cost"):
        if (limit := getattr(options, flag)) is not None and price > limit:
            raise UsageError(f"--require costs {price}, more than --{flag}={limit}; change one of them")
    book = modalities.book
    purchases = np.sum(~book.free[[m for m in modalities.with_needs(required) if m < len(modalities)]])
    if options.max_steps is not None and purchases > options.max_steps:
        raise UsageError(f"--require takes {purchases} purchases, more than --max_steps; change one of them")
    if options.budget is not None and options.budget < book.prices.money(book.full_prices).min():
        warnings.warn("--budget is below every price, so every case gets the same answer", stacklevel=2)
    return Stop(
        require=[modalities.names[m] for m in required],
        forbid=[modalities.names[m] for m in forbidden],
    )


def _error_costs(items: Sequence[str], classes: Sequence[Any]) -> dict[tuple[Any, Any], float]:
    costs = {}
    for item in items:
        pair, _, amount = item.rpartition("=")
        if ":" not in pair:
            raise UsageError(
                f"--error_costs: write {quoted(item)} as TRUTH:PREDICTION=COST, such as "
                f"{classes[0]}:{classes[1]}=20"
            )
        with about("--error_costs"):
            costs[_split_pair(pair, classes)] = float(to_decimal(amount, f"the cost of {quoted(pair)}"))
    return costs


def _split_pair(pair: str, classes: Sequence[Any]) -> tuple[Any, Any]:
    """Labels may hold colons of their own, so each colon is tried."""
    for colon in (position for position, character in enumerate(pair) if character == ":"):
        try:
            return classes[class_index(pair[:colon], classes)], classes[
                class_index(pair[colon + 1 :], classes)
            ]
        except ValueError as error:
            failure = error
    raise failure


COMMAND = Command(
    name="fit",
    summary="Learn from a table and a price list what to buy for each case.",
    example="dmp fit --data=heart.csv --prices=prices.csv --label=diagnosis --model=heart.dmp --mean_cost=50",
    details=(
        "The flags from --mean_cost to --coverage are the aim, which is saved with the model. Its demands "
        "hold on new cases on average, or with --assurance by a guarantee. Without any, it aims for the "
        "lowest error, whatever that costs."
    ),
    required=("data", "label", "model"),
    optional=(
        *("prices", "target", *_AIM_FLAGS, "error_costs", "stakes", "require", "forbid"),
        *("id", "weight", "time", "categories", "decimal", "dates", "method", "max_steps", "seed", "report"),
        *SCOPE_FLAGS,
        *("checkpoint", "devices", *HOST_FLAGS),
    ),
    own_help={
        "model": ("FILE", "Where to write the model."),
        "prices": ("FILE", "The price list: name, cost, columns, requires. Default: each column costs 1."),
        "report": ("FILE", "Cross-validate, print the error and cost, and write an HTML report."),
        "method": METHOD_HELP,
    },
    run=_fit,
)
