"""From an exchange's bytes to its request and answer."""

import contextlib
from collections.abc import Iterable, Iterator

from backends.answer import Answer
from backends.embeddings import Embeddings, EmbedRequest, parse_embed_request, parse_embeddings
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
    with _reading(Reason.UNREADABLE_REQUEST):
        raw, endpoint = decompress(exchange.request), exchange.endpoint
        request = parse_request(endpoint, raw) if endpoint in ("chat", "completions") else parse_as_chat(raw)
    _check_length(text for _, text in request.texts)
    return request


def read_answer(exchange: Exchange, request: Request) -> Answer:
    with _reading(_unfinished(exchange)):
        raw = decompress(exchange.answer)
        if exchange.endpoint == "responses":
            answer = parse_response(raw, streamed=exchange.streamed, limit=request.sent.get("max_tokens"))
        else:
            answer = parse_answer(raw, streamed=exchange.streamed)
    if not answer.finished:
        raise Skip(_unfinished(exchange))
    _check_length(choice.reasoning + choice.content for choice in answer.choices)
    return answer


def read_embed_request(exchange: Exchange) -> EmbedRequest:
    with _reading(Reason.UNREADABLE_REQUEST):
        request = parse_embed_request(decompress(exchange.request))
    _check_length(each for each in request.inputs if isinstance(each, str))
    return request


def read_embeddings(exchange: Exchange) -> Embeddings:
    with _reading(_unfinished(exchange)):
        return parse_embeddings(decompress(exchange.answer))


@contextlib.contextmanager
def _reading(unreadable: Reason) -> Iterator[None]:
    try:
        yield
    except TooLarge as error:
        raise Skip(Reason.TOO_LARGE) from error
    except ServerError as error:
        raise Skip(Reason.PRIMARY_ERROR) from error
    except (BadRequest, BadAnswer, ValueError) as error:
        raise Skip(unreadable) from error


def _unfinished(exchange: Exchange) -> Reason:
    return Reason.CLIENT_LEFT if exchange.client_left else Reason.UNREADABLE_ANSWER


def _check_length(texts: Iterable[str]) -> None:
    if sum(map(len, texts)) > MAX_CHARACTERS:
        raise Skip(Reason.TOO_LARGE)
