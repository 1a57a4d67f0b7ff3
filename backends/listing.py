"""What a server says in `/v1/models`."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from backends.protocol import ServedModel


class _Meta(Struct):
    n_ctx: int | None = None


class Card(Struct):
    id: str
    owned_by: str | None = None
    root: str | None = None
    parent: str | None = None
    max_model_len: int | None = None
    meta: _Meta | None = None
    status: Any = None


class _Listing(Struct):
    data: list[Card] = []


Listing = _Listing | list[Card]
"""Some hosted APIs give the bare list."""


def cards_of(listing: Listing) -> list[Card]:
    return listing if isinstance(listing, list) else listing.data


def models_of(cards: Sequence[Card]) -> dict[str, ServedModel]:
    models = {
        card.id: ServedModel(card.id, card.root, card.max_model_len or (card.meta or _Meta()).n_ctx)
        for card in cards
    }
    for card in cards:
        if card.parent != card.id and (base := models.get(card.parent or "")):
            models[card.id] = ServedModel(card.id, card.root, base.context, base)
    return models
