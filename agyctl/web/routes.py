"""Maps each request of the review page to its handler, and each error to what the page shows."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_type_hints

import anyio
import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from agyctl.client import Client
from agyctl.web.access import SIGN_IN, Credentials, bearer
from agyctl.web.actions import Actions
from agyctl.web.notes import NoteStore
from agyctl.web.rendering import render
from agyctl.web.views import Views
from agyd.git.runner import GitError
from agyd.protocol.errors import AgydError, BadInput, Conflict

_STATUSES = {"not_found": 404, "conflict": 409, "unreachable": 503, "host_unreachable": 503, "storage": 507}


def build_app(agyd: Client, notes: NoteStore, credentials: Credentials) -> Starlette:
    """Return the application. It trusts every request, so it must be served behind a `Guard`."""
    views, actions = Views(agyd, notes), Actions(agyd, notes)

    async def empty_page(request: Request) -> Response:
        return HTMLResponse(render("page"))

    async def sign_in(request: Request) -> Response:
        credential = credentials.exchange(bearer(request.headers))
        return PlainTextResponse(credential or "This address has been used.", 200 if credential else 401)

    return Starlette(
        routes=[
            Route("/", empty_page),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
            Route(SIGN_IN, sign_in, methods=["POST"]),
            _route("GET", "/watch", views.watch),
            _route("GET", "/boards/", views.board),
            _route("GET", "/boards/{board}", views.board),
            _route("GET", "/boards/{board}/{task}", views.task),
            _route("GET", "/boards/{board}/{task}/lines", views.lines),
            _route("GET", "/boards/{board}/{task}/log", views.log),
            _route("GET", "/boards/{board}/{task}/turn", views.turn),
            _route("POST", "/boards/{board}/stop", actions.stop),
            _route("POST", "/boards/{board}/{task}/draft", actions.save_draft),
            _route("POST", "/boards/{board}/{task}/mark", actions.mark),
            _route("POST", "/boards/{board}/{task}/send", actions.send),
            _route("POST", "/boards/{board}/{task}/{verb}", actions.steer),
        ]
    )


def _route(method: str, path: str, handler: Callable[[Any], str]) -> Route:
    """Route to a blocking handler. The type of its `asked` says what it takes from the path, query and JSON body."""
    shape = get_type_hints(handler)["asked"]

    async def endpoint(request: Request) -> Response:
        try:
            try:
                body = msgspec.json.decode(await request.body() or b"{}", type=dict[str, Any])
                asked = msgspec.convert({**request.query_params, **body, **request.path_params}, shape, strict=False)
            except msgspec.DecodeError as error:
                raise BadInput(f"this request makes no sense: {error}. Go back to the board.") from None
            # A watch keeps its thread for long, so it must not count towards the limit that is shared.
            return HTMLResponse(await anyio.to_thread.run_sync(handler, asked, limiter=anyio.CapacityLimiter(math.inf)))
        except GitError as error:
            return _problem(Conflict(f"git cannot read this change: {error}"), method)
        except AgydError as error:
            return _problem(error, method)

    return Route(path, endpoint, methods=[method])


def _problem(error: AgydError, method: str) -> Response:
    page = render("problem" if method == "GET" else "message", code=error.code, text=str(error))
    return HTMLResponse(page, _STATUSES.get(error.code, 400))
