"""Keys for what is stored, so that it is used again only under the settings that it came from."""

import hashlib

import msgspec
from yarl import URL

from proxy.config.settings import Settings

Names = tuple[str, str]
"""A model and a reference."""

_BACKEND = {"spec", "model", "models", "mode", "device", "args"}
_INTENT = {"model", "revision", "chat_template", "chat_template_kwargs", "defaults", "replica_header"}


class Setups:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._templates = {
            route.chat_template: route.chat_template.read_bytes()
            for route in settings.routes.values()
            if route.chat_template
        }
        self._pairs: dict[Names, int] = {}
        primaries = [route.primary.spec for route in settings.routes.values()]
        self.controls = _hash(primaries)
        queue = settings.queue and URL(settings.queue)
        self.books = _hash(queue.host, queue.port, queue.path.strip("/")) if queue else None

    def pair(self, names: Names) -> int:
        """Evidence about another primary, or about another intent, says nothing about this one."""
        if names not in self._pairs:
            route = self._settings.route_for(names[0])
            backends = [route.primary, *(each for each in route.references if each.name == names[1])]
            self._pairs[names] = _hash(
                names,
                route.model_dump(mode="json", include=_INTENT),
                route.chat_template and self._templates[route.chat_template],
                [each.model_dump(mode="json", include=_BACKEND) for each in backends],
                bool(route.references),
            )
        return self._pairs[names]


def _hash(*values: object) -> int:
    digest = hashlib.blake2b(msgspec.msgpack.encode(values, order="deterministic"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
