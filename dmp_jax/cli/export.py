"""`dmp export`."""

from dmp_jax.cli.flags import Command, Options
from dmp_jax.cli.output import check_outputs, tell_user
from dmp_jax.cli.saved import STOP_FLAGS, load_model
from dmp_jax.serving.exporting import export


def _export(options: Options) -> None:
    format = options.format or "jax"
    if format != "jax":
        check_outputs(options, ["output"], ["model", "prices"])
    export(load_model(options), options.output, format=format)
    tell_user(f"Wrote {options.output}.")


COMMAND = Command(
    name="export",
    summary="Write a model in a form that runs without this package.",
    example="dmp export --model=heart.dmp --format=svg --output=chart.svg",
    details=(
        "A model fitted with --method=flowchart can be a picture for an A4 page (svg), a page to click "
        "through (html) or plain Python (python). Any model can be a folder of JAX programs (jax). The "
        "limits saved with the model apply; a flag replaces only its own."
    ),
    required=("model", "output"),
    optional=("format", *STOP_FLAGS, "prices", "decimal", "method"),
    own_help={"output": ("PATH", "The file to write or, for jax, the folder.")},
    run=_export,
)
