"""Serves the page and its files."""

from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, Response
from starlette.exceptions import HTTPException

import exl_antislop

_PAGE = Path(__file__).parents[1] / "page"
_ENGINE = Path(exl_antislop.__file__).parent
_SHARED_FILES = (*_ENGINE.glob("translate/comics/overlay.[jc]s*"), _ENGINE / "slop" / "builtin.txt")
_PAGE_FILES = {path.relative_to(_PAGE).as_posix(): path for path in _PAGE.rglob("*.*")} | {
    path.name: path for path in _SHARED_FILES
}
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".txt": "text/plain"}
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "cache-control": "no-cache",
}

router = APIRouter()


@router.get("/")
@router.get("/page/{name:path}")
async def page(request: Request) -> Response:
    """The page and its files, from a fixed list."""
    path = _PAGE_FILES.get(request.path_params.get("name", "index.html"))
    if path is None:
        raise HTTPException(404)
    return FileResponse(path, headers=_PAGE_HEADERS, media_type=_MEDIA_TYPES.get(path.suffix))
