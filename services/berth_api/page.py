"""/ and /web: the web page's files."""

from pathlib import Path

from litestar import Response, get
from litestar.exceptions import NotFoundException
from litestar.params import FromPath

_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
# A request can name only these, so no path of its own reaches the file system.
_FILES = {
    file.name: file
    for file in Path(__file__).with_name("web").iterdir()
    if file.suffix in _MEDIA_TYPES
}
PATHS = ("/", *(f"/web/{name}" for name in _FILES))
# With Trusted Types required and no policy allowed, a browser refuses to parse a string as markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {"Cache-Control": "no-cache", "Content-Security-Policy": _POLICY}


@get("/", include_in_schema=False, sync_to_thread=True)
def index() -> Response[bytes]:
    return _respond(_FILES["index.html"])


@get("/web/{name:str}", include_in_schema=False, sync_to_thread=True)
def asset(name: FromPath[str]) -> Response[bytes]:
    if name not in _FILES:
        raise NotFoundException
    return _respond(_FILES[name])


def _respond(file: Path) -> Response[bytes]:
    return Response(file.read_bytes(), media_type=_MEDIA_TYPES[file.suffix], headers=_HEADERS)


ROUTES = (index, asset)
