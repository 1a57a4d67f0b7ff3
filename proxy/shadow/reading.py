"""From an exchange's bytes to its request and answer."""

from collections.abc import Iterable

from backends.answer import Answer
from backends.errors import BadAnswer, BadRequest, ServerError
from backends.request import Request, parse_request
from backends.responses.request import parse_as_chat
from backends.responses.wire import parse_response
from backends.wire import parse_answer
from proxy.bodies import TooLarge, decompress
from proxy.messages import Exchange, Reason
from proxy.shadow.skip import Skip

# Tokenizing takes over a hundred bytes of memory for each.
MAX_CHARACTERS = 2_000_000


def read_request(exchange: Exchange) -> Request:
    try:
        raw, endpoint = decompress(exchange.request), exchange.endpoint
        request = parse_as_chat(raw) if endpoint == "responses" else parse_request(endpoint, raw)
    except TooLarge as error:
        raise Skip(Reason.TOO_LARGE) from error
    except (BadRequest, ValueError) as error:
        raise Skip(Reason.UNREADABLE_REQUEST) from error
    _check_length(text for _, text in request.texts)
    return request


def read_answer(exchange: Exchange, request: Request) -> Answer:
    unfinished = Skip(Reason.CLIENT_LEFT if exchange.client_left else Reason.UNREADABLE_ANSWER)
    try:
        raw = decompress(exchange.answer)
        if exchange.endpoint == "responses":
            answer = parse_response(raw, streamed=exchange.streamed, limit=request.sent.get("max_tokens"))
        else:
            answer = parse_answer(raw, streamed=exchange.streamed)
    except TooLarge as error:
        raise Skip(Reason.TOO_LARGE) from error
    except ServerError as error:
        raise Skip(Reason.PRIMARY_ERROR) from error
    except (BadAnswer, ValueError) as error:
        raise unfinished from error
    if not answer.finished:
        raise unfinished
    _check_length(choice.reasoning + choice.content for choice in answer.choices)
    return answer


def _check_length(texts: Iterable[str]) -> None:
    if sum(map(len, texts)) > MAX_CHARACTERS:
        raise Skip(Reason.TOO_LARGE)
