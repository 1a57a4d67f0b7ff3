"""The worker's pipeline, called directly, for tests that need the evidence itself."""

import asyncio
import json
import time

import httpx
import structlog

from proxy.config.sources import load_settings
from proxy.messages import Body, Exchange
from proxy.shadow.worker import work
from tests.support.running import CHAT, SMOL


class _Done(Exception):
    pass


def results_of(primary, reference, bodies, at_once=8):
    """Send each body to the primary, and give the result of its shadow."""
    results = []

    class Inbox:
        def pool(self, pair, kind):
            return None

        async def serve(self, pair, handle, window):
            turn = asyncio.Semaphore(at_once)

            async def exchange(http, body):
                async with turn:
                    request = json.dumps({"model": SMOL} | body).encode()
                    reply = await http.post(
                        CHAT, content=request, headers={"Content-Type": "application/json"}
                    )
                    answer, streamed = Body(reply.raise_for_status().content), bool(body.get("stream"))
                    return await handle(
                        Exchange("id", "m", "chat", Body(request), answer, streamed, time.time(), "")
                    )

            async with httpx.AsyncClient(
                base_url=primary, timeout=300, limits=httpx.Limits(max_keepalive_connections=0)
            ) as http:
                results.extend(await asyncio.gather(*(exchange(http, body) for body in bodies)))
            raise _Done

    try:
        with structlog.testing.capture_logs():
            asyncio.run(work(load_settings({"primary": primary, "references": [reference]}, {}), {}, Inbox()))
    except* _Done:
        pass
    return results
