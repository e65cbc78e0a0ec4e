"""Serving the routes: tokens, validation, and every error as an RFC 9457 problem."""

import contextlib
import functools
import logging
import os
from collections.abc import AsyncIterator
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, generate_latest
from pydantic import BaseModel, ValidationError

from nodeward_common.config import ConfigError, explain_invalid
from nodeward_common.resources import Problem
from nodeward_common.text import one_line
from nodeward_controller.config import Address
from nodeward_controller.model.errors import Invalid, NotFound, Refused
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.store.database import StoreError
from nodeward_controller.web import actions, activity, dashboard, lifecycle, maintenance, openapi, overview, queries
from nodeward_controller.web.auth import Caller, Forbidden, Tokens
from nodeward_controller.web.metrics import Metrics
from nodeward_controller.web.routing import Backend, Call, Route, Stream

log = logging.getLogger(__name__)

ROUTES = [*queries.routes, *overview.routes, *activity.routes, *actions.routes, *lifecycle.routes, *maintenance.routes]

_OPEN_PATHS = ("/", "/healthz", "/readyz")
_OPEN_FOLDER = "/static/"
_COMPRESS_FROM = 16 * 1024
_MAX_BODY = 4 * 1024 * 1024
_STATUSES: dict[type[Exception], HTTPStatus] = {
    Invalid: HTTPStatus.BAD_REQUEST,
    Forbidden: HTTPStatus.FORBIDDEN,
    NotFound: HTTPStatus.NOT_FOUND,
    Refused: HTTPStatus.CONFLICT,
    SchedulerError: HTTPStatus.BAD_GATEWAY,
    StoreError: HTTPStatus.SERVICE_UNAVAILABLE,
}


@contextlib.asynccontextmanager
async def serve(address: Address, backend: Backend, tokens: Tokens) -> AsyncIterator[None]:
    runner = web.AppRunner(_Server(backend, tokens).application(), access_log=None, shutdown_timeout=1.0)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host, address.port).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise ConfigError(f"cannot listen on {address}: {cause}") from None
        log.info("serving the API on http://%s", address)
        yield
    finally:
        await runner.cleanup()


class _Server:
    def __init__(self, backend: Backend, tokens: Tokens) -> None:
        self._backend = backend
        self._tokens = tokens
        self._registry = CollectorRegistry()
        self._registry.register(Metrics(backend))

    def application(self) -> web.Application:
        app = web.Application(middlewares=[_as_problems, self._behind_tokens], client_max_size=_MAX_BODY)
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/openapi.json", self._openapi)
        for route in ROUTES:
            app.router.add_route(route.method, route.path, functools.partial(self._dispatch, route, route.input))
        dashboard.add_routes(app)
        return app

    @web.middleware
    async def _behind_tokens(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in _OPEN_PATHS and not request.path.startswith(_OPEN_FOLDER):
            self._caller(request)
        return await handler(request)

    def _caller(self, request: web.Request) -> Caller:
        if caller := self._tokens.identify(request.headers.get("Authorization", "")):
            return caller
        raise web.HTTPUnauthorized(
            text="the token is missing or not known; send `Authorization: Bearer TOKEN`",
            headers={"WWW-Authenticate": "Bearer"},
        )

    async def _dispatch(self, route: Route, model: type[BaseModel], request: web.Request) -> web.StreamResponse:
        caller = self._caller(request)
        caller.require(route.role)
        try:
            if route.method == "GET":
                given = model.model_validate(dict(request.query))
            elif request.query:  # such as ?dry_run=true, which must not be passed over
                raise Invalid("options belong in the JSON body, not in the query")
            else:
                given = model.model_validate_json((await request.read()).strip() or b"{}")
        except ValidationError as error:
            raise Invalid("; ".join(explain_invalid(error, model)[:10])) from None
        result = await route.handler(
            Call(self._backend, caller, request.match_info, given, request.path, request.headers)
        )
        if isinstance(result, Stream):
            return await self._stream(request, result)
        text = result.model_dump_json()
        response = web.json_response(text=text, status=openapi.status_of(route, type(result)))
        if len(text) >= _COMPRESS_FROM:
            response.enable_compression()
        return response

    async def _stream(self, request: web.Request, stream: Stream) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
        with contextlib.suppress(ConnectionError, StoreError):  # the client resumes where it was
            await response.prepare(request)
            async with contextlib.aclosing(stream.chunks) as chunks:
                async for chunk in chunks:
                    await response.write(chunk.encode())
        return response

    async def _healthz(self, _request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, _request: web.Request) -> web.Response:
        if self._backend.store.problem:
            raise web.HTTPServiceUnavailable(text="the database cannot be written")
        return web.Response(text="ok\n")

    async def _metrics(self, _request: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(self._registry), headers=headers)

    async def _openapi(self, _request: web.Request) -> web.Response:
        return web.json_response(openapi.document(ROUTES))


@web.middleware
async def _as_problems(request: web.Request, handler: Handler) -> web.StreamResponse:
    headers = {}
    try:
        return await handler(request)
    except web.HTTPException as error:
        status, detail = HTTPStatus(error.status), error.text or error.reason
        headers = {name: error.headers[name] for name in ("Allow", "WWW-Authenticate") if name in error.headers}
    except tuple(_STATUSES) as error:
        status, detail = next(status for kind, status in _STATUSES.items() if isinstance(error, kind)), str(error)
    except Exception:
        log.exception("%s %s has crashed", request.method, request.path)
        status, detail = HTTPStatus.INTERNAL_SERVER_ERROR, "internal error; the controller's log has the details"
    problem = Problem(title=status.phrase, status=status, detail=one_line(detail, 2000))
    return web.Response(
        text=problem.model_dump_json(), status=status, headers=headers, content_type="application/problem+json"
    )
