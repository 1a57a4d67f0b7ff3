"""How busy a relay is."""

import asyncio
import time
from typing import NoReturn

from proxy import metrics
from proxy.metrics import Tally

INTERVAL_SECONDS = 0.1


async def take_pulse(tally: Tally) -> NoReturn:
    """A timer is as late as a request would be that arrived at the same moment."""
    cpu = time.process_time()
    while True:
        due = time.perf_counter() + INTERVAL_SECONDS
        await asyncio.sleep(INTERVAL_SECONDS)
        tally.observe(metrics.LAG, (), max(time.perf_counter() - due, 0))
        before, cpu = cpu, time.process_time()
        tally.count(metrics.RELAY_CPU, (), cpu - before)
