"""Writes docs/results.md and its figures from the result files. It fits nothing.

Usage: python -m experiments.results [--results_dir=experiments/results] [--page=docs/results.md]
"""

import dataclasses
import sys
from collections import defaultdict
from pathlib import Path

import jinja2
from absl import app, flags

from experiments import datum_wise, feature_use, large_datasets, small_datasets
from experiments.papers import drawing, error_and_cost, operating_points, published, verdicts
from experiments.papers.contenders import LOOKAHEAD_EFFORT, contender
from experiments.papers.runs import Results
from experiments.papers.study import Study

_HERE = Path(__file__).parent
RESULTS_DIR, PAGE = _HERE / "results", _HERE.parent / "docs" / "results.md"
STUDIES = small_datasets.STUDY, large_datasets.STUDY, feature_use.STUDY, datum_wise.STUDY


@dataclasses.dataclass(frozen=True, kw_only=True)
class Section:
    """What the page says of one binary.

    Attributes:
        figures: the names of those that could be drawn.
        gaps: a line for each kind of run that is missing.
        effort: what the runs took, or nothing if there are none.
    """

    table: str
    figures: list[str]
    gaps: list[str]
    effort: str


def write_page(results_dir: Path, page: Path) -> None:
    """Figures go into the folder `figures` beside the page."""
    if not results_dir.is_dir():
        raise ValueError(f"{results_dir} is not a folder; name the --output_dir of the runs")
    results = {study.name: _read(study, results_dir) for study in STUDIES}
    page.parent.mkdir(parents=True, exist_ok=True)
    sections = {
        study.name: _section(study, results[study.name], page.parent / "figures") for study in STUDIES
    }
    both_sizes = Results(results["small_datasets"].records + results["large_datasets"].records)
    judged = verdicts.dmp_paper(both_sizes) + verdicts.datum_wise_paper(results["datum_wise"])
    template = jinja2.Template(
        (_HERE / "papers" / "results.md.jinja").read_text(encoding="utf-8"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    text = template.render(
        sections=sections,
        verdicts=judged,
        paper_dmp=contender("dmp_paper"),
        lookahead_effort=LOOKAHEAD_EFFORT,
        choosing_rows=f"{operating_points.CHOOSING_ROWS:,}",
        curve_rows=f"{error_and_cost.CURVE_ROWS:,}",
        curve_points=error_and_cost.CURVE_POINTS,
        margin=f"{error_and_cost.HALF_COST_MARGIN:.0%}",
        cases_shown=feature_use.CASES_SHOWN,
    )
    drawing.write(text, page)


def _read(study: Study, results_dir: Path) -> Results:
    """The page shows a study's own data sets, whatever others it was also run on."""
    records = Results.read(results_dir / study.result_file).records
    return Results(record for record in records if record["dataset"] in study.datasets)


def _section(study: Study, results: Results, folder: Path) -> Section:
    labels = list(dict.fromkeys([*study.labels, *(record["method"] for record in results.records)]))
    figures = []
    for name, draw in study.figures.items():
        if figure := draw(results, study.datasets, labels):
            folder.mkdir(exist_ok=True)
            drawing.save(figure, folder / f"{name}.png")
            figures.append(name)
    minutes = sum(record["cpu_seconds"] for record in results.records) / 60
    backends = "; ".join(sorted({record["backend"] for record in results.records}))
    return Section(
        table=study.table(results, study.datasets, labels),
        figures=figures,
        gaps=_gaps(study, results),
        effort=f"The {len(results.records)} runs took {minutes:.1f} CPU minutes ({backends})."
        if backends
        else "",
    )


def _gaps(study: Study, results: Results) -> list[str]:
    if not results.records:
        return ["nothing has been run"]
    sets_by_gap = defaultdict(list)
    for dataset in study.datasets:
        needed = min(published.repeats_needed(dataset), study.repeats)
        methods_by_count = defaultdict(list)
        for method in study.labels:
            count = len(results.of(dataset, method))
            if count < needed and (count or not results.refusal(dataset, method)):
                methods_by_count[count].append(method)
        for count, methods in sorted(methods_by_count.items()):
            who = (
                ("each method" if count else "any method") if methods == study.labels else ", ".join(methods)
            )
            gap = f"only {count} of {needed} repeats of {who}" if count else f"no run of {who}"
            sets_by_gap[gap].append(published.title(dataset))
    return [f"{gap} on {'; '.join(names)}" for gap, names in sets_by_gap.items()]


def main(argv: list[str]) -> None:
    if argv[1:]:
        sys.exit(f"error: {argv[1]!r} is not a flag; see --help")
    try:
        write_page(Path(flags.FLAGS.results_dir), Path(flags.FLAGS.page))
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {flags.FLAGS.page}", file=sys.stderr)


if __name__ == "__main__":
    flags.DEFINE_string("results_dir", str(RESULTS_DIR), "The --output_dir of the runs.")
    flags.DEFINE_string("page", str(PAGE), "The Markdown file to write.")
    app.run(main)
