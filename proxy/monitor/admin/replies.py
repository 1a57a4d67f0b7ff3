"""JSON in and out, with errors in the shape that the relay gives them."""

from typing import TypeVar

import fastapi
import msgspec
from starlette.exceptions import HTTPException

from backends.errors import error_body

T = TypeVar("T")


async def read_json(http: fastapi.Request, shape: type[T]) -> T:
    """Whatever the Content-Type, so that `curl -d` is enough."""
    try:
        return msgspec.json.decode((await http.body()).decode("utf-8-sig").strip() or "{}", type=shape)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, str(error)) from error


def json_reply(content: object) -> fastapi.Response:
    return fastapi.Response(msgspec.json.encode(content), media_type="application/json")


def error_reply(status: int, message: str) -> fastapi.Response:
    return fastapi.Response(error_body(status, message), status, media_type="application/json")
