"""A binary that reproduces part of a paper: its flags, and the way from them to tables and figures."""

import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import jax
from absl import app, flags
from matplotlib.figure import Figure

from dmp_jax import datasets
from dmp_jax.cli.compiled_code import compile_quickly
from dmp_jax.tables.names import suggestion
from experiments.papers import drawing
from experiments.papers.contenders import LABELS, contenders
from experiments.papers.runs import Protocol, Results, Run, complete

# The most training, validation and test rows under --quick.
_QUICK_SIZES = 1000, 300, 1000
_QUICK_WARNING = "Quick run: few rows and short training. Not a result."
_OUTPUT_DIR = "build/experiments"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Study:
    """One binary.

    Attributes:
        name: the module's, which also names its table and its result file.
        choices: the data sets that the protocol can take.
        datasets: those that it takes by default.
        methods: names for `--methods`.
        too_slow_for_quick: those that `--quick` leaves out unless they are asked for.
        repeats: the paper's number.
        table: gives Markdown from the results, the data sets and the methods' labels.
        figures: by file name, functions of the same. They give None when there is nothing to draw.
    """

    name: str
    protocol: Protocol
    choices: tuple[str, ...]
    datasets: tuple[str, ...]
    quick_datasets: tuple[str, ...]
    methods: tuple[str, ...]
    too_slow_for_quick: tuple[str, ...] = ()
    repeats: int
    table: Callable[[Results, Sequence[str], Sequence[str]], str]
    figures: Mapping[str, Callable[[Results, Sequence[str], Sequence[str]], Figure | None]]

    @property
    def labels(self) -> list[str]:
        return [LABELS[name] for name in self.methods]

    @property
    def result_file(self) -> str:
        return f"{self.name}.jsonl"

    def run(
        self,
        *,
        output_dir: Path,
        names: Sequence[str] | None = None,
        methods: str | None = None,
        repeats: int | None = None,
        data_dir: str | None = None,
        quick: bool = False,
    ) -> str:
        """Makes the runs that are missing, writes the table and the figures, and returns the table."""
        names = self._checked((self.quick_datasets if quick else self.datasets) if names is None else names)
        entrants = contenders(self._default_methods(quick) if methods is None else methods, quick=quick)
        repeats = (1 if quick else self.repeats) if repeats is None else repeats
        if repeats < 1:
            raise ValueError(f"--repeats is {repeats}; it must be at least 1")
        if data_dir is not None and not Path(data_dir).expanduser().is_dir():
            raise ValueError(f"--data_dir {data_dir} is not a folder; name the one that holds the data sets")
        output_dir.mkdir(parents=True, exist_ok=True)

        loaded = _load(names, data_dir, quick)
        runs = [
            Run(protocol=self.protocol, data=data, contender=entrant, repeat=repeat, quick=quick)
            for repeat in range(repeats)
            for data in loaded
            for entrant in entrants
        ]
        prefix, warning = ("quick_", f"**{_QUICK_WARNING}**\n\n") if quick else ("", "")
        results = complete(runs, output_dir / f"{prefix}{self.result_file}")
        labels = [entrant.label for entrant in entrants]

        text = f"{warning}{self.table(results, names, labels)}\n"
        drawing.write(text, output_dir / f"{prefix}{self.name}.md")
        for name, draw in self.figures.items():
            if figure := draw(results, names, labels):
                if quick:
                    figure.suptitle(_QUICK_WARNING, color="firebrick")
                drawing.save(figure, output_dir / f"{prefix}{name}.png")
        return text

    def _default_methods(self, quick: bool) -> str:
        return ",".join(name for name in self.methods if not (quick and name in self.too_slow_for_quick))

    def _checked(self, names: Sequence[str]) -> list[str]:
        names = list(dict.fromkeys(name.strip().lower() for name in names if name.strip()))
        if not names:
            raise ValueError(f"--datasets is empty; name some of {', '.join(self.choices)}")
        for name in names:
            if name not in self.choices:
                raise ValueError(f"{self.name} has no data set {name!r}; {suggestion(name, self.choices)}")
        return names

    def main(self) -> None:
        """Defines the flags and runs. Importing a binary defines none, so binaries can import each other."""
        # absl's --help lists the flags of the module that has this name.
        module = sys.argv[0]
        names = flags.DEFINE_list(
            "datasets",
            None,
            f"Default: {','.join(self.datasets)}. With --quick: {','.join(self.quick_datasets)}.",
            module_name=module,
        )
        methods = flags.DEFINE_string(
            "methods",
            None,
            f"Any of {', '.join(LABELS)}; with settings, dmp(width=64,steps=500); or my_module:MyMethod. "
            f"Default: {self._default_methods(False)}.",
            module_name=module,
        )
        repeats = flags.DEFINE_integer(
            "repeats", None, f"Random splits. Default: {self.repeats}. With --quick: 1.", module_name=module
        )
        data_dir = flags.DEFINE_string(
            "data_dir", None, "Holds the data sets, and is only read. Default: download.", module_name=module
        )
        output_dir = flags.DEFINE_string(
            "output_dir",
            _OUTPUT_DIR,
            "For tables, figures and the results to resume from.",
            module_name=module,
        )
        quick = flags.DEFINE_bool(
            "quick", False, "A trial, on few rows and short training.", module_name=module
        )

        def run(argv: list[str]) -> None:
            if argv[1:]:
                sys.exit(f"error: {argv[1]!r} is not a flag; write flags as --datasets=one,other")
            if quick.value:
                _compile_lightly()
            try:
                text = self.run(
                    output_dir=Path(output_dir.value).expanduser(),
                    names=names.value,
                    methods=methods.value,
                    repeats=repeats.value,
                    data_dir=data_dir.value,
                    quick=quick.value,
                )
            except (ValueError, OSError) as error:
                sys.exit(f"error: {error}")
            except KeyboardInterrupt:
                sys.exit("Stopped. The same command goes on from here.")
            print(text)
            print(f"The table and figures are in {output_dir.value}", file=sys.stderr)

        app.run(run)


def _compile_lightly() -> None:
    """Compiling is most of a quick run."""
    jax.config.update("jax_disable_most_optimizations", True)
    compile_quickly()


def _load(names: Sequence[str], data_dir: str | None, quick: bool) -> list[datasets.Dataset]:
    loaded = []
    for name in names:
        print(f"Loading {name}", file=sys.stderr)
        try:
            data = datasets.load(name, data_dir=data_dir)
        except datasets.DataNotFoundError as error:
            print(f"{name} is not run. {error}", file=sys.stderr)
            continue
        train, validation, test = map(min, data.sizes, _QUICK_SIZES)
        loaded.append(dataclasses.replace(data, sizes=(train, validation, test)) if quick else data)
    if not loaded:
        raise ValueError("none of the data sets was found; see above, and give their folder as --data_dir")
    return loaded
