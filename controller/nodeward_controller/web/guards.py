"""What every request passes through: limits, safe headers, and every error as an RFC 9457 problem."""

import contextlib
import logging
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from http import HTTPStatus

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from nodeward_common.api.resources import Problem
from nodeward_common.text import one_line
from nodeward_controller.enrollment.proofs import Denied, Unproven
from nodeward_controller.model.errors import Explained, Forbidden, Invalid, NotFound, Refused, TooOften, UnknownName
from nodeward_controller.model.nodes import selection
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.store.database import StoreError, Unanswered
from nodeward_controller.web.auth import Caller, Role

log = logging.getLogger(__name__)

MAX_BODY = 4 * 1024 * 1024
MOST_STREAMS = 256
MOST_STREAMS_EACH = 64

_STATUSES: dict[type[Exception], HTTPStatus] = {
    Invalid: HTTPStatus.BAD_REQUEST,
    web.RequestPayloadError: HTTPStatus.BAD_REQUEST,
    ConnectionResetError: HTTPStatus.BAD_REQUEST,  # the client left in the middle of its body
    Forbidden: HTTPStatus.FORBIDDEN,
    Unproven: HTTPStatus.UNAUTHORIZED,
    Denied: HTTPStatus.FORBIDDEN,
    TooOften: HTTPStatus.TOO_MANY_REQUESTS,
    NotFound: HTTPStatus.NOT_FOUND,
    Refused: HTTPStatus.CONFLICT,
    SchedulerError: HTTPStatus.BAD_GATEWAY,
    Unanswered: HTTPStatus.GATEWAY_TIMEOUT,
    StoreError: HTTPStatus.SERVICE_UNAVAILABLE,
}
_SAFE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class OpenStreams:
    def __init__(self) -> None:
        self._open: Counter[str] = Counter()

    @contextlib.contextmanager
    def one_more(self, caller: Caller) -> Iterator[None]:
        if self._open[caller.name] >= MOST_STREAMS_EACH or self._open.total() >= MOST_STREAMS:
            text = f"too many open streams: the limit is {MOST_STREAMS_EACH} for a token, and {MOST_STREAMS} in all"
            raise web.HTTPTooManyRequests(text=text, headers={"Retry-After": "5"})
        self._open[caller.name] += 1
        try:
            yield
        finally:
            self._open[caller.name] -= 1


@contextlib.contextmanager
def within_confinement(caller: Caller, path: Mapping[str, str]) -> Iterator[None]:
    """What is beyond a token is answered just as what does not exist, and no error suggests its name."""
    only = caller.confinement
    try:
        if "cluster" in path and not only.has_cluster(path["cluster"]):
            raise selection.unknown("cluster", [path["cluster"]], ())
        if "pool" in path and only.pool not in (None, path["pool"]):
            raise selection.unknown("pool", [path["pool"]], ())
        yield
    except UnknownName as error:
        if only.pool or (only.cluster and error.kind == "cluster"):
            raise NotFound(f"{error.without_hint} for {caller.name}, who is confined to {only}") from None
        raise (NotFound(error.without_hint) if caller.role is Role.REPORTER else error) from None


async def add_safe_headers(_request: web.Request, response: web.StreamResponse) -> None:
    for name, value in _SAFE_HEADERS.items():
        response.headers.setdefault(name, value)  # the dashboard has a policy of its own
    response.headers["Server"] = "nodeward"


def is_safe_to_log(record: logging.LogRecord) -> bool:
    """aiohttp quotes a request that it cannot parse, and so perhaps a token. The client has had its 400."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))


@web.middleware
async def within_limits(request: web.Request, handler: Handler) -> web.StreamResponse:
    if (size := request.content_length or 0) > MAX_BODY:  # before any of it is read
        raise web.HTTPRequestEntityTooLarge(MAX_BODY, size, text=f"the body is over the limit of {MAX_BODY:,} bytes")
    if not all(text.isprintable() for text in (*request.match_info.values(), *request.query.values())):
        raise Invalid("the URL has a character that cannot be printed")
    return await handler(request)


@web.middleware
async def as_problems(request: web.Request, handler: Handler) -> web.StreamResponse:
    headers, cause = {}, None
    try:
        return await handler(request)
    except web.HTTPException as error:
        status, detail = HTTPStatus(error.status), error.text or error.reason
        kept = ("Allow", "Retry-After", "WWW-Authenticate")
        headers = {name: error.headers[name] for name in kept if name in error.headers}
    except tuple(_STATUSES) as error:
        status, detail = next(status for kind, status in _STATUSES.items() if isinstance(error, kind)), str(error)
        cause = error.reason.as_cause() if isinstance(error, Explained) else None
        if isinstance(error, TooOften):
            headers = {"Retry-After": str(math.ceil(error.retry_after))}
        elif isinstance(error, Unproven):
            headers = {"WWW-Authenticate": "Bearer"}
    except Exception:
        log.exception("%s %s has crashed", request.method, request.path)
        status, detail = HTTPStatus.INTERNAL_SERVER_ERROR, "internal error; the controller's log has the details"
    problem = Problem(title=status.phrase, status=status, detail=one_line(detail, 2000), cause=cause)
    return web.Response(
        text=problem.model_dump_json(exclude_none=True),
        status=status,
        headers=headers,
        content_type="application/problem+json",
    )
