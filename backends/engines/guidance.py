"""guidance, through the bridge. It decodes under a mask, so it never weighs whole endings."""

from collections.abc import Sequence

import msgspec

from backends.dialect import Dialect
from backends.engines.openai import OpenAIServer


class _Reply(msgspec.Struct):
    choice: int


class Guidance(OpenAIServer):
    dialect = Dialect("guidance", frozenset(), frozenset(), owned_by="guidance")

    async def choose(self, context: str, endings: Sequence[str]) -> int:
        reply = await self.client.post("/choose", {"context": context, "endings": endings})
        return reply.read(_Reply).choice
