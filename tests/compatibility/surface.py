"""The public surface, as one line for each fact that a program could rely on.

After adding to it, record the additions:  python tests/compatibility/surface.py
"""

import dataclasses
import enum
import functools
import importlib.util
import inspect
import re
from pathlib import Path

import dmp_jax.sklearn
from dmp_jax.cli.main import COMMANDS
from dmp_jax.evaluation.estimates import Curve, Estimate
from dmp_jax.evaluation.result import Performance
from dmp_jax.functional import Method

RECORD = Path(__file__).with_name("surface.txt")
ROOT = Path(__file__).parents[2]
# Users get these from us and never build them, so their constructors and these members may change.
RESULTS = {
    "Case": ("clock", "queue"),
    "Catalog": ("book", "kind", "needed", "needs", "overlapping", "prices", "target", "timing"),
    "Dataset": ("grouped_by_gain", "official_test"),
    "Decision": (),
    "Evaluation": (),
    "Evidence": (),
    "ExtractorError": (),
    "Limits": (),
    "Modalities": (
        "book",
        "items",
        "needs",
        "not_ordered",
        "prices",
        "repriced",
        "requires",
        "width",
        "with_needs",
    ),
    "Model": ("decimal_comma", "encoder", "expected", "row_parts", "schema", "validation_digest"),
    "Offer": (),
    "Outcome": (),
    "Proposal": (),
    "Split": (),
    "State": (),
    "Task": ("blank",),
    "Trace": (),
}
INTERNAL = ("has_demands", "seeks_cheapest", "sweep", "thinned")


def facts():
    yield from module_facts(dmp_jax, "dmp_jax")
    yield from module_facts(dmp_jax.sklearn, "dmp_jax.sklearn")
    for part in (Curve, Estimate, Performance):
        yield from (f"the {part.__name__} in an Evaluation has {f.name}" for f in dataclasses.fields(part))
    for name, command in COMMANDS.items():
        yield f"dmp {name} needs {' '.join(sorted(command.required)) or 'nothing'}"
        yield from (f"dmp {name} --{flag}" for flag in command.flags)
    flags = re.findall(r'flags\.DEFINE_\w+\(\s*"(\w+)"', (ROOT / "experiments/papers/study.py").read_text())
    for name in ("small_datasets", "large_datasets", "feature_use", "datum_wise"):
        if (ROOT / "experiments" / f"{name}.py").exists():
            yield from (f"python -m experiments.{name} --{flag}" for flag in flags)
    if importlib.util.find_spec("dmp_jax.datasets.builders"):
        yield "dmp_jax.datasets.builders"


def module_facts(module, prefix):
    for name in module.__all__:
        value, path = getattr(module, name), f"{prefix}.{name}"
        yield path
        if inspect.ismodule(value):
            yield from module_facts(value, path)
        elif inspect.isclass(value):
            yield from class_facts(value, path)
        elif callable(value):
            yield from signature_facts(value, path)


def class_facts(cls, path):
    if issubclass(cls, enum.Enum):
        yield from (f"{path}.{member.name} = {member.value}" for member in cls)
        return
    if cls.__name__ not in RESULTS and not issubclass(cls, Exception):
        yield from signature_facts(cls, path)
    ours = [base for base in cls.__mro__ if base.__module__.startswith("dmp_jax")]
    fields = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    # scikit-learn adds its `set_*_request` methods to every estimator.
    members = {name for base in ours for name in vars(base) if not re.match(r"_|set_\w+_request", name)}
    for name in sorted((fields | members) - {*RESULTS.get(cls.__name__, ()), *INTERNAL}):
        if not name.startswith("_"):
            yield f"{path}.{name}"
            member = getattr(cls, name, None)
            if (
                name not in fields
                and inspect.isroutine(member)
                and not isinstance(member, functools.cached_property)
            ):
                yield from signature_facts(member, f"{path}.{name}")


def signature_facts(function, path):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    needed = [
        p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    ]
    yield f"{path} needs {' '.join(needed) or 'nothing'}"
    for position, parameter in enumerate(parameters):
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{path} takes {parameter.name} at {position}"
        if parameter.default is not parameter.empty:
            # A function or a sentinel prints with its address.
            free = " at 0x" in repr(parameter.default) or _is_tuning(function, parameter.default)
            default = "..." if free else repr(parameter.default)
            yield f"{path}({parameter.name}={default})"


def _is_tuning(function, default):
    """A method's numeric defaults may be improved; its choices of behaviour may not change."""
    return inspect.isclass(function) and issubclass(function, Method) and type(default) in (int, float)


def recorded():
    return set(RECORD.read_text().splitlines()) if RECORD.exists() else set()


if __name__ == "__main__":
    RECORD.write_text("".join(f"{fact}\n" for fact in sorted(recorded() | set(facts()))))
