"""`dmp demo`."""

import os
import sys
import textwrap
import warnings

import jax
import numpy as np

from dmp_jax import datasets
from dmp_jax.cli.fit import METHOD_HELP
from dmp_jax.cli.flags import Command, Options
from dmp_jax.cli.output import check_outputs, money, print_evaluation, tell_user
from dmp_jax.cli.saved import read_method
from dmp_jax.cli.tables import Labelled
from dmp_jax.core.aim import Aim
from dmp_jax.core.stop import Stop
from dmp_jax.core.trace import Trace
from dmp_jax.evaluation.cross_validation import judge_recipe
from dmp_jax.evaluation.held_out import evaluate
from dmp_jax.evaluation.report.flags import with_chooser
from dmp_jax.evaluation.report.formats import interval, percent
from dmp_jax.evaluation.report.wording import aim_verdict
from dmp_jax.evaluation.scope import Scope
from dmp_jax.inference.model import Model
from dmp_jax.inference.pursue import pursue
from dmp_jax.methods.recipe import Recipe
from dmp_jax.serving.model_file import save
from dmp_jax.training.splits import split_rows

_MEAN_COST = 60.0
_HELD_OUT_SHARE = 1 / 3
_SHOWN_PATIENTS = 8
_WIDTH = 110


def _demo(options: Options) -> None:
    import pandas as pd

    check_outputs(options, ["report"])
    x, y, modalities = datasets.heart()
    rows = Labelled(x, pd.Series(y, name="diagnosis"))
    split_key, key = jax.random.split(jax.random.key(options.seed or 0))
    known, new = map(rows.take, split_rows(split_key, y, share=_HELD_OUT_SHARE))
    recipe = Recipe(
        modalities=modalities,
        method=read_method(options.method),
        stop=Stop(),
        aim=Aim(mean_cost=_MEAN_COST if options.mean_cost is None else options.mean_cost, positive="disease"),
        progress=sys.stderr.isatty(),
    )
    print(
        f"The Cleveland heart table: {len(y)} patients, and {len(modalities)} tests that cost "
        f"{money(modalities.total, modalities)} Canadian dollars in all."
    )
    print(
        f"Learning from {len(known.y)} of them, aiming at a mean bill of {recipe.aim.mean_cost:g}.",
        flush=True,
    )
    model, chooser = recipe.fit(key, known.sample())
    trace, truth = pursue(model, new.x), new.y.to_numpy()
    _print_patients(model, trace, truth, new.x.index + 1)

    everything = pursue(model, new.x, Stop(require=modalities.names))
    print(f"\n{f'All {len(truth)} held-out patients':<28}{'error':>7}{'mean cost':>11}")
    for name, result in (("  choosing tests", trace), ("  buying everything", everything)):
        print(f"{name:<28}{np.mean(result.label != truth):>7.1%}{np.mean(result.cost):>11.2f}")
    held_out = evaluate(model, new.x, new.y, curves=False)
    bills = interval(held_out.cost, lambda bill: money(bill, modalities))
    print(
        f"So few patients show only that the error is {interval(held_out.error, percent)}, "
        f"and the mean bill {bills}."
    )
    print(aim_verdict(held_out), flush=True)

    if options.report:
        tell_user(f"Cross-validating on all {len(y)} patients for the report.")
        scope = Scope.of(x, by="sex", currency="C$")
        evaluation = with_chooser(judge_recipe(key, recipe, rows.sample(), scope), model, chooser, model.stop)
        stem = os.path.splitext(options.report)[0] + "_demo"
        with warnings.catch_warnings(action="ignore"):
            # The rows that the model holds are public.
            save(model, f"{stem}.dmp")
        new.x.to_csv(f"{stem}.csv", index=False)
        details = evaluation._details.replace(flags=(("data", f"{stem}.csv"),))
        evaluation.replace(_details=details).write_report(
            options.report, model_path=f"{stem}.dmp", title="The Cleveland heart table"
        )
        print()
        print_evaluation(evaluation)
        tell_user(f"Wrote {options.report}, and {stem}.dmp and {stem}.csv for its commands.")


def _print_patients(model: Model, trace: Trace, truth: np.ndarray, numbers: np.ndarray) -> None:
    """Shows patients spread evenly from the smallest bill to the largest, whether right or wrong."""
    ranks = np.linspace(0, len(truth) - 1, _SHOWN_PATIENTS).round().astype(int)
    header = f"{'patient':>7}  {'diagnosis':<14}{'truth':<9}{'bill':>6}  "
    print(
        f"\nSome held-out patients, from the smallest bill to the largest:\n\n{header}tests bought, in order"
    )
    for row in np.argsort(trace.cost, kind="stable")[ranks]:
        answer = f"{trace.label[row]} {percent(trace.probs[row, trace.class_index[row]], 0)}"
        start = (
            f"{numbers[row]:>7}  {answer:<14}{truth[row]:<9}{money(trace.cost[row], model.modalities):>6}  "
        )
        # No-break spaces keep each test's name on one line.
        tests = ", ".join(name.replace(" ", "\u00a0") for name in trace.bought[row]) or "none"
        lines = textwrap.fill(tests, _WIDTH, initial_indent=start, subsequent_indent=" " * len(header))
        print(lines.replace("\u00a0", " "))


COMMAND = Command(
    name="demo",
    summary="Show it all on the bundled heart disease table.",
    example="dmp demo --report=heart.html",
    details=(
        "Fits two thirds of the Cleveland heart table, with its real test prices. For the other patients it "
        "shows the tests bought, the bill and the diagnosis, and the error and mean cost beside those of "
        "buying everything."
    ),
    optional=("mean_cost", "method", "seed", "report"),
    own_help={
        "mean_cost": ("MONEY", f"The mean bill to aim for. Default: {_MEAN_COST:g}."),
        "report": ("FILE", "Also cross-validate on the whole table, and write an HTML report."),
        "method": METHOD_HELP,
    },
    run=_demo,
)
