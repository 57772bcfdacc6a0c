"""`dmp serve`: live cases over HTTP."""

import importlib.util
import ipaddress
import os
import re

import jax

from dmp_jax.cli.flags import Command, Options, UsageError
from dmp_jax.cli.output import tell_user
from dmp_jax.cli.saved import MODEL_FLAGS, load_model

_LOOPBACK, _PORT = "127.0.0.1", 8000
_SHORTEST_TOKEN = 16


def _serve(options: Options) -> None:
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise ValueError('dmp serve needs its extra; in the project\'s folder, run: pip install ".[serve]"')
    from dmp_jax.service.server import listen, serve

    address, token = _address(options.host), _token()
    if token is None and not address.is_loopback:
        raise UsageError(
            f"--host={address} lets other machines in, so it needs a token; set the environment variable "
            f"DMP_TOKEN to a secret of at least {_SHORTEST_TOKEN} characters"
        )
    model = load_model(options)
    if folder := jax.config.values["jax_compilation_cache_dir"]:
        # Workers are new processes, which learn of the command's cache only through the environment.
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    with listen(str(address), _PORT if options.port is None else options.port) as listener:
        host = f"[{address}]" if address.version == 6 else address
        tell_user(f"Serving {options.model} at http://{host}:{listener.getsockname()[1]}/ until Ctrl-C.")
        settings = {name: getattr(options, name) for name in ("decimal", "dates", "explore")}
        serve(listener, model, options.workers or 1, token, **settings)


def _address(host: str | None) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    try:
        return ipaddress.ip_address(_LOOPBACK if host in (None, "localhost") else str(host))
    except ValueError:
        raise UsageError(
            f"--host={host}: write one of this machine's IP addresses, or 0.0.0.0 for all"
        ) from None


def _token() -> str | None:
    """It is no flag, since every user of a machine can see a command line."""
    token = os.environ.get("DMP_TOKEN")
    if token is not None and not re.fullmatch(f"[!-~]{{{_SHORTEST_TOKEN},}}", token):
        raise UsageError(
            f"DMP_TOKEN must be at least {_SHORTEST_TOKEN} ASCII characters, with no spaces; make one with: "
            'python -c "import secrets; print(secrets.token_urlsafe())"'
        )
    return token


COMMAND = Command(
    name="serve",
    summary="Take live cases through a web page and a JSON API.",
    example="dmp serve --model=heart.dmp --port=8000",
    details=(
        "The page is at /, and /openapi.json describes the API. The server keeps no cases and logs no "
        "values. If the environment variable DMP_TOKEN is set, requests must carry that token. The limits "
        "saved with the model apply; a flag replaces only its own."
    ),
    required=("model",),
    optional=("port", "host", "workers", "explore", *MODEL_FLAGS),
    run=_serve,
)
