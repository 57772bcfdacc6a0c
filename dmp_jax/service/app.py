"""The HTTP routes, who may use them, and the form of a refusal."""

import hmac
import importlib.metadata
import importlib.resources
import ipaddress
import logging
import traceback
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dmp_jax.inference.model import Model
from dmp_jax.service.messages import Case, ModelInfo, Refusal, Turn
from dmp_jax.service.turns import CaseError, Turns

MAX_BYTES = 1_000_000

_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_REMEDIES = {
    400: "the body cannot be read as JSON in UTF-8",
    404: "there is no such path; /openapi.json lists them",
    405: "this path does not take this method; see /openapi.json",
    413: f"the body is longer than the limit of {MAX_BYTES:,} bytes",
}
_ACCESS: dict[int | str, dict[str, Any]] = {
    401: {"model": Refusal, "description": "The server has a token, and the request lacks it."},
    403: {"model": Refusal, "description": "The server has no token, and was not addressed as this machine."},
}
_BAD_CASE: dict[int | str, dict[str, Any]] = {
    400: {"model": Refusal, "description": "The body is not JSON."},
    409: {"model": Refusal, "description": "The case was started with another model or other prices."},
    413: {"model": Refusal, "description": f"The body is longer than {MAX_BYTES:,} bytes."},
    415: {"model": Refusal, "description": "The Content-Type is not application/json."},
    422: {"model": Refusal, "description": "A field or a value is wrong, or an answer is past a limit."},
}


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def make_app(model: Model, token: str | None = None, **options: Any) -> FastAPI:
    """The service, with its code compiled. `options` are those of `Turns`."""
    turns = Turns(model, **options)
    turns.warm_up()
    app = FastAPI(
        title="dmp serve",
        summary="Live cases of one model. The server keeps none, so any worker can take the next turn.",
        version=importlib.metadata.version("dmp_jax"),
        # The framework's own pages load scripts from other sites, and its telemetry records values.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        middleware=[Middleware(_size_limit)],
        exception_handlers={HTTPException: _refuse_request, RequestValidationError: _refuse_body},
    )
    api = APIRouter(prefix="/api", dependencies=[Depends(_gate(token))], responses=_ACCESS)

    @api.get("/model", operation_id="describe_model")
    async def describe_model() -> ModelInfo:
        """The classes, the price list, the columns and the server's limits."""
        return turns.info

    # Being `async`, turns run one at a time. They take milliseconds, and threads would only contend.
    @api.post("/case", operation_id="take_turn", response_model=Turn, responses=_BAD_CASE)
    async def take_turn(case: Case) -> Any:
        """Takes all of a case's answers so far. Gives what to get next, the prediction and the bill."""
        if case.model not in (None, turns.info.model):
            return _refusal(409, "this case was started with another model or other prices; start it again")
        try:
            return turns.take(case)
        except CaseError as error:
            return _refusal(422, str(error), **error.place)
        except Exception as error:
            # An error's message may quote a value, so only its kind and its place are logged.
            frames = "".join(traceback.format_tb(error.__traceback__))
            logging.getLogger("uvicorn.error").error("%s in a turn:\n%s", type(error).__name__, frames)
            return _refusal(
                500, "the model could not answer this case; the server's log says where it failed"
            )

    @app.get("/health", operation_id="check_health")
    async def check_health() -> dict[str, bool]:
        """Answers once a worker is ready. It needs no token."""
        return {"ready": True}

    app.include_router(api)
    for path, (name, kind) in _FILES.items():
        app.get(path, include_in_schema=False)(_file(name, kind))
    return app


def _file(name: str, kind: str) -> Callable[[], Awaitable[Response]]:
    """The page's files are the same for every model, so they need no token."""
    content = (importlib.resources.files(__package__) / "templates" / name).read_bytes()

    async def send() -> Response:
        return Response(content, media_type=kind, headers=_PAGE_HEADERS)

    return send


def _size_limit(app: ASGIApp) -> ASGIApp:
    """Stops reading at the limit. Starlette's own would refuse in plain text, without naming it."""

    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > MAX_BYTES:
                raise HTTPException(413)
            return message

        await app(scope, counted, send)

    return limited


def _gate(token: str | None) -> Callable[..., Awaitable[None]]:
    bearer = HTTPBearer(auto_error=False, description="The server's DMP_TOKEN, if it has one.")

    async def check(
        request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)]
    ) -> None:
        if token is None:
            # Another site can point its own name at this machine, and so reach it through a browser here.
            if not is_loopback(request.url.hostname or ""):
                raise HTTPException(403, "address this server as localhost, or start it with DMP_TOKEN set")
        elif given is None or not hmac.compare_digest(given.credentials.encode(), token.encode()):
            message = "send the server's token in the header 'Authorization: Bearer TOKEN'"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    return check


def _refusal(status: int, message: str, headers: Any = None, **place: Any) -> Response:
    text = message.encode(errors="replace").decode()
    return JSONResponse(Refusal(error=text, **place).model_dump(exclude_none=True), status, headers)


async def _refuse_request(_: Request, error: HTTPException) -> Response:
    return _refusal(error.status_code, _REMEDIES.get(error.status_code, error.detail), error.headers)


async def _refuse_body(request: Request, error: RequestValidationError) -> Response:
    problem = error.errors()[0]
    if isinstance(error.body, bytes):
        return _refusal(415, "send the case as JSON, with the header 'Content-Type: application/json'")
    if problem["type"] == "json_invalid":
        return _refusal(
            400, f"the body is not JSON: {problem['ctx']['error']}, at character {problem['loc'][1]}"
        )
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:60]}" for part in problem["loc"][1:])
    if not path:
        return _refusal(422, "the body must be a JSON object; {} starts a case")
    unknown = problem["type"] == "extra_forbidden"
    complaint = "there is no such field; see /openapi.json" if unknown else problem["msg"]
    return _refusal(422, f"{path[1:]}: {complaint.removeprefix('Value error, ')}")
