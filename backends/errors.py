"""What can go wrong with an engine. A `BackendError` holds no prompt or answer, so it may be logged."""

import json


class BackendError(Exception):
    """An engine did not give what was asked for."""

    said = ""
    """The engine's own words. They may quote the request, so they are only for the one who sent it."""


class Unreachable(BackendError):
    """No connection, a broken one, or a server that says it is not ready."""


class TimedOut(BackendError):
    """No answer within the deadline."""


class Unauthorized(BackendError):
    """A 401 or 403."""


class RateLimited(BackendError):
    """A 429."""

    retry_after: float | None = None
    """The seconds that it asks for."""


class Rejected(BackendError):
    """Any other 4xx: the engine will not take this request."""


class ServerError(BackendError):
    """A 5xx, or an error inside a stream."""


class BadAnswer(BackendError):
    """A reply that is not what the API describes: garbage, a redirect, too large or cut short."""


class BadRequest(Exception):
    """A request body that cannot be read. The message may quote it: tell the client, not the log."""


class NotHonoured(Exception):
    """An engine has no way to do what a request asks."""


class ModelFilesError(Exception):
    """A model's files are missing or unreadable."""


def error_body(status: int, message: str, code: str | None = None) -> bytes:
    """An error in the shape that OpenAI clients read."""
    kind = "invalid_request_error" if status < 500 else "server_error"
    return json.dumps({"error": {"message": message, "type": kind, "param": None, "code": code}}).encode()
