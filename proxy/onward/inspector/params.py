"""Reading the parameters and the bodies of requests under /onward/. Bad input raises HTTPException."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import unquote

from starlette.exceptions import HTTPException
from starlette.requests import Request

from onward.json_codec import decode_json
from onward.store.queries.paging import DEFAULT_PAGE_SIZE

MAX_PAGE_SIZE = 1000  # One page is read and serialised whole, so its size is bounded.
MAX_QUERY_CHARACTERS = 200  # A search looks for a phrase, and a longer text would only make it slow.
MAX_BODY_BYTES = 64 * 1024  # A body goes into a handoff, which has space for less than this.

_WHOLE_NUMBER = re.compile(r"[0-9]{1,9}")


def read_path_param(request: Request, name: str) -> str:
    """Return a segment of the path. Routing sees the path still percent-encoded, so it is decoded here."""
    return unquote(request.path_params[name])


def parse_number(text: str, maximum: int) -> int | None:
    """Return the whole number in a text, or None unless it is from 1 to `maximum`."""
    if _WHOLE_NUMBER.fullmatch(text) and 1 <= int(text) <= maximum:
        return int(text)
    return None


def read_number(request: Request, name: str, maximum: int) -> int | None:
    """Return a parameter that must be a whole number from 1 to `maximum`, or None if it is not given."""
    if name not in request.query_params:
        return None
    number = parse_number(request.query_params[name], maximum)
    if number is None:
        raise HTTPException(400, f"`{name}` must be a whole number from 1 to {maximum}.")
    return number


def read_page(request: Request) -> tuple[int, str | None]:
    """Return the `limit` and the `cursor` of a request for one page of a list."""
    limit = read_number(request, "limit", MAX_PAGE_SIZE) or DEFAULT_PAGE_SIZE
    return limit, request.query_params.get("cursor")


def read_search_query(request: Request) -> str:
    """Return the text to search for, which is the parameter `q`."""
    query = request.query_params.get("q", "").strip()
    if not query or len(query) > MAX_QUERY_CHARACTERS:
        raise HTTPException(400, f"`q` must be the text to find, of at most {MAX_QUERY_CHARACTERS} characters.")
    return query


async def read_text_body(request: Request) -> str:
    """Return the body as text, without surrounding space."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"The body is over the limit of {MAX_BODY_BYTES} bytes.")
    try:
        return body.decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise HTTPException(400, "The body must be UTF-8.") from None


def has_json_body(request: Request) -> bool:
    """Return whether the request's Content-Type is JSON."""
    media_type = request.headers.get("content-type", "").partition(";")[0]
    return media_type.strip().lower().endswith("json")


def parse_json_body(text: str) -> Any:
    """Parse the text of a body as JSON."""
    try:
        return decode_json(text)
    except (ValueError, RecursionError):
        raise HTTPException(400, "The body is not valid JSON.") from None
