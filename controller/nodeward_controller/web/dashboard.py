"""Serving the dashboard: the files of `static/`, which hold no data and so need no token."""

from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

_FILES = Path(__file__).with_name("static")
# The host's own table of types may be wrong, and a browser refuses a module that comes as text/plain.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # the browser itself refuses to parse a string as markup
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # so that an upgrade never mixes old modules with new ones
}


def add_routes(app: web.Application) -> None:
    """One route for each file, so that no path from a request ever reaches the file system."""
    app.router.add_get("/", _serving(_FILES / "index.html"))
    for file in sorted(_FILES.rglob("*")):
        if file.suffix in _TYPES:
            app.router.add_get(f"/static/{file.relative_to(_FILES).as_posix()}", _serving(file))


def _serving(file: Path) -> Handler:
    headers = {**_HEADERS, "Content-Type": f"{_TYPES[file.suffix]}; charset=utf-8"}

    async def serve(_request: web.Request) -> web.StreamResponse:
        return web.FileResponse(file, headers=headers)

    return serve
